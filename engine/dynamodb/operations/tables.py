"""CreateTable, DescribeTable, ListTables, DeleteTable and UpdateTable."""

from msgspec.structs import replace

from partiql.engine import errors
from partiql.engine.dynamodb import definitions, replicas, settings
from partiql.engine.dynamodb.definitions import (
    GLOBAL,
    INDEX_UPDATES,
    LOCAL,
    VECTOR,
    declared_types,
    key_types,
    online_indexes,
    updated_indexes,
)
from partiql.engine.dynamodb.descriptions import require_table, table_description
from partiql.engine.dynamodb.operations import resources
from partiql.engine.dynamodb.operations.backups import back_up_deleted_table
from partiql.engine.dynamodb.operations.streams import close_stream, open_stream
from partiql.engine.dynamodb.requests import GROUP_CHANGES, TABLE_CHANGES, THROUGHPUTS
from partiql.engine.dynamodb.responses import first_page
from partiql.engine.dynamodb.settings import PROVISIONED, READ, WRITE, billing_mode, index_settings
from partiql.engine.dynamodb.shapes import first_repeat
from partiql.engine.errors import ResourceNotFoundException, ValidationException, invalid
from partiql.engine.limits import MAX_GLOBAL_INDEXES
from partiql.engine.storage.keys import just_after
from partiql.engine.storage.store import Store, entries
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import (
    CATALOG,
    NOT_FOUND,
    Index,
    Table,
    drop_index,
    remove_table,
    save_table,
)
from partiql.engine.tables.writes import filled_index
from partiql.engine.values.model import Json

_GLOBAL_UPDATES, _VECTOR_UPDATES = INDEX_UPDATES.values()
_VERBS = ("Update", "Create", "Delete")
_OMITTED = ("KeySchema", "AttributeDefinitions", "CreationDateTime", GLOBAL, LOCAL, VECTOR)
"""What the reply to DeleteTable lacks on AWS (AWS-checked tests)."""
_ONLY_ALONE = {
    "DeletionProtectionEnabled": "DeletionProtection",
    "TableClass": "TableClass",
    "SSESpecification": "Server-Side Encryption",
    "DisassociationProtectionEnabled": "DisassociationProtection",
}
_NOTHING_TO_CHANGE = (
    "At least one of ProvisionedThroughput, BillingMode, UpdateStreamEnabled, "
    "GlobalSecondaryIndexUpdates, SSESpecification, ReplicaUpdates, MultiAccountReplicaReady, "
    "ReplicaTransitRoleArn, MultiRegionConsistency, DeletionProtectionEnabled, "
    "OnDemandThroughput, WarmThroughput or TableClass is required"
)


def create_table(backend: LocalBackend, request: Json) -> Json:
    table = settings.new_table(request, backend.clock.now())
    tags, policy = resources.check_tags(request.get("Tags", [])), request.get("ResourcePolicy")
    policy = None if policy is None else resources.check_policy(policy)
    if backend.store.get(CATALOG, table.name.encode()):
        raise errors.ResourceInUseException(f"Table already exists: {table.name}")
    if view_type := request.get("StreamSpecification", {}).get("StreamViewType"):
        table = open_stream(backend.store, table, view_type)
    save_table(backend.store, table)
    resources.attach(backend, table.primary.space, tags, policy)
    return {"TableDescription": table_description(backend, table)}


def describe_table(backend: LocalBackend, request: Json) -> Json:
    return {"Table": table_description(backend, require_table(backend, request["TableName"]))}


def list_tables(backend: LocalBackend, request: Json) -> Json:
    low = just_after(request.get("ExclusiveStartTableName", "").encode())
    found = (key.decode() for key, _ in entries(backend.store, CATALOG, low))
    names, last = first_page(found, request.get("Limit", 100))
    return {"TableNames": names} | ({"LastEvaluatedTableName": last} if last else {})


def delete_table(backend: LocalBackend, request: Json) -> Json:
    table = require_table(backend, request["TableName"])
    if replicas.regional_settings(table).get("DeletionProtectionEnabled"):
        raise ValidationException(
            "Resource cannot be deleted as it is currently protected against deletion. "
            "Disable deletion protection first."
        )
    whole = table_description(backend, table) | {"TableStatus": "DELETING"}
    description = {name: part for name, part in whole.items() if name not in _OMITTED}
    if region := replicas.replica_region(table):
        save_table(backend.store, replicas.without_replica(table, region))
    elif regions := replicas.other_regions(table):
        # AWS lets a table with replicas be deleted after a day, since they keep the items. Ours
        # have no copy of the items.
        raise ValidationException(
            "Replica cannot be deleted because it has acted as a source region for new "
            "replica(s) being added to the table in the last 24 hours."
        ).with_hint(f"Delete the replicas in {', '.join(regions)} first.")
    else:
        back_up_deleted_table(backend.store, table)
        resources.detach(backend.store, table.primary.space)
        remove_table(backend.store, close_stream(backend.store, table))
        backend.vector_cache.forget_dropped(backend.store)
    return {"TableDescription": description}


def update_table(backend: LocalBackend, request: Json) -> Json:
    _check_update(request)
    before = require_table(backend, request["TableName"])
    dropped = updated_indexes(request, "Delete")
    old = table_description(backend, before) if dropped else {}
    table = _updated(backend, before, request)
    save_table(backend.store, table)
    description = table_description(backend, table)
    # The change is already complete, but the reply says that it is under way, as AWS's does.
    is_switched = billing_mode(table.settings) != billing_mode(before.settings)
    if is_switched or any(map(request.get, (PROVISIONED, *INDEX_UPDATES.values()))):
        description["TableStatus"] = "UPDATING"
    added = updated_indexes(request, "Create")
    for index in online_indexes(description):
        if index["IndexName"] in added:
            index["IndexStatus"] = "CREATING"
    for kind in INDEX_UPDATES:
        for index in old.get(kind, ()):
            if index["IndexName"] in dropped:
                description.setdefault(kind, []).append(index | {"IndexStatus": "DELETING"})
    return {"TableDescription": description}


def _check_update(request: Json) -> None:
    """The checks of an UpdateTable request that need no table."""
    changes = [member for member in TABLE_CHANGES if request.get(member, []) != []]
    if not changes:
        raise ValidationException(_NOTHING_TO_CHANGE)
    for member, title in _ONLY_ALONE.items():
        if member in changes and len(changes) > 1:
            raise invalid(f"{title} modification must be the only operation in the request")
    if 0 < len(GROUP_CHANGES.keys() & changes) < len(changes):
        raise invalid("Replica modification must be the only operation in the request")
    settings.check_class_and_encryption(request)
    if request.get("BillingMode") == "PAY_PER_REQUEST" and PROVISIONED in request:
        raise invalid(f"{PROVISIONED} cannot be specified when BillingMode is PAY_PER_REQUEST")
    if request.get("BillingMode") == "PROVISIONED" and PROVISIONED not in request:
        raise invalid(f"{PROVISIONED} must be specified when BillingMode is PROVISIONED")

    if {} in request.get(_GLOBAL_UPDATES, ()):
        members = ", ".join(f"GlobalSecondaryIndexUpdate.{verb}" for verb in _VERBS)
        raise invalid(f"One of {members} must not be null")
    if any(len(update) > 1 for update in request.get(_GLOBAL_UPDATES, ())):
        raise invalid(
            "Only one global secondary index action is allowed per "
            "GlobalSecondaryIndexUpdate object"
        )
    actions = _actions(request, *_VERBS)
    if name := first_repeat(action["IndexName"] for action in actions):
        raise invalid(
            "Only one global secondary index update per index is allowed simultaneously. "
            f"Index: {name}"
        )

    if any(len(update) != 1 for update in request.get(_VECTOR_UPDATES, ())):
        raise invalid("Exactly one of Create and Delete must be given in each VectorIndexUpdate")

    stream = request.get("StreamSpecification")
    if stream and stream["StreamEnabled"] != ("StreamViewType" in stream):
        raise invalid(
            "If stream is being enabled then UpdateViewType is required"
            if stream["StreamEnabled"]
            else "If stream is being disabled, then UpdateViewType must not be specified"
        )


def _actions(request: Json, *verbs: str) -> list[Json]:
    """The request's actions of these kinds on global indexes."""
    updates = request.get(_GLOBAL_UPDATES, ())
    return [update[verb] for update in updates for verb in verbs if verb in update]


def _updated(backend: LocalBackend, before: Table, request: Json) -> Table:
    store, table, now = backend.store, before, backend.clock.now()
    if not request.keys().isdisjoint(GROUP_CHANGES):
        table = replicas.with_group_changes(table, request, now)
        needs_stream = replicas.REPLICAS in table.settings and not table.stream
        return open_stream(store, table, "NEW_AND_OLD_IMAGES") if needs_stream else table
    if (protected := request.get("DisassociationProtectionEnabled")) is not None:
        return replicas.with_disassociation_protection(table, protected)
    if (protected := request.get("DeletionProtectionEnabled")) is not None:
        return replicas.with_regional_settings(table, DeletionProtectionEnabled=protected or None)

    mode = request.get("BillingMode", billing_mode(table.settings))
    _check_throughput(table, request, mode)
    settings.check_decrease(backend, table.settings, request)
    defined = request.get("AttributeDefinitions", [])
    vector_updates = request.get(_VECTOR_UPDATES, [])
    if len(_actions(request, "Create", "Delete") + vector_updates) > 1:
        raise errors.LimitExceededException(
            "Subscriber limit exceeded: Only 1 online index can be created or deleted "
            "simultaneously per table"
        )
    for action in _actions(request, "Update"):
        _check_index_update(backend, table, action, mode)
    for action in _actions(request, "Create"):
        _check_new_index(table, action, defined, mode)
        table = _add_index(store, table, action, defined)
    for action in _actions(request, "Delete"):
        index = _global_index(table, action["IndexName"], "delete")
        drop_index(store, index)
        table = replace(table, indexes=tuple(kept for kept in table.indexes if kept is not index))
    for update in vector_updates:
        if action := update.get("Create"):
            table = _add_vector_index(store, table, action, defined, mode)
        else:
            table = _drop_vector_index(backend, table, update["Delete"]["IndexName"])
    definitions.check_vector_indexes(table, mode)
    if stream := request.get("StreamSpecification"):
        table = _switch_stream(store, table, stream.get("StreamViewType"))
    return settings.configured(
        table, request, mode, _actions(request, "Create", "Update"), before, now
    )


def _check_throughput(table: Table, request: Json, mode: str) -> None:
    settings.check_no_units(request, mode)
    if mode == "PROVISIONED" != billing_mode(table.settings):
        provisioned = [action for action in _actions(request, "Update") if PROVISIONED in action]
        settled = {action["IndexName"] for action in provisioned + _actions(request, "Delete")}
        for index in table.indexes:
            if index.is_global and index.name not in settled:
                raise invalid(f"{PROVISIONED} must be specified for index: {index.name}")
    settings.check_units_change(table.settings, request)
    settings.check_ceilings(request, mode, is_new=False)


def _check_index_update(backend: LocalBackend, table: Table, action: Json, mode: str) -> None:
    name = action["IndexName"]
    index = _global_index(table, name, "update")
    if action.keys().isdisjoint(THROUGHPUTS):
        raise invalid(f"One of {', '.join(THROUGHPUTS)} must be specified for index: {name}")
    settings.check_index_units(action, mode, is_new=False)
    settings.check_units_change(index_settings(table, index), action)
    settings.check_decrease(backend, index_settings(table, index), action)
    settings.check_ceilings(action, mode, is_new=False)


def _check_new_index(table: Table, action: Json, defined: list[Json], mode: str) -> None:
    if not defined:
        raise invalid(f"AttributeDefinitions is not specified for index: {action['IndexName']}")
    definitions.check_defined([action], defined)
    definitions.check_global_key(action["KeySchema"])
    definitions.check_projection(action["Projection"])
    if mode == "PROVISIONED" and PROVISIONED not in action:
        raise invalid(f"Both {READ} and {WRITE} must be specified for index: {action['IndexName']}")
    settings.check_index_units(action, mode)
    settings.check_ceilings(action, mode, is_new=True)
    if sum(index.is_global for index in table.indexes) >= MAX_GLOBAL_INDEXES:
        raise errors.LimitExceededException(
            "Subscriber limit exceeded: Number of global secondary indexes exceeds per-table "
            f"limit of {MAX_GLOBAL_INDEXES}"
        )
    _check_no_clash(table, action, declared_types(defined))


def _check_no_clash(table: Table, action: Json, declared: dict[str, str]) -> None:
    existing = key_types(table)
    for name in definitions.defined_names(action):
        if existing.get(name, declared[name]) != declared[name]:
            raise invalid(
                f"Attributes cannot be redefined. {name} is a key attribute of type "
                f"{existing[name]}, and is now declared as {declared[name]}."
            )
    if any(index.name == action["IndexName"] for index in table.all_indexes):
        raise ValidationException("Attempting to create an index which already exists")


def _add_index(store: Store, table: Table, action: Json, defined: list[Json]) -> Table:
    index = definitions.make_index(action, declared_types(defined))
    definitions.check_included(replace(table, indexes=(*table.indexes, index)))
    return replace(table, indexes=(*table.indexes, filled_index(store, table, index)))


def _add_vector_index(
    store: Store, table: Table, action: Json, defined: list[Json], mode: str
) -> Table:
    types = key_types(table) | declared_types(defined)
    definitions.check_vector_index(action, types)
    definitions.check_projection(action["Projection"])
    _check_no_clash(table, action, types)
    index = definitions.make_vector_index(action, types)
    wanted = replace(table, vector_indexes=(*table.vector_indexes, index))
    definitions.check_vector_indexes(wanted, mode)
    definitions.check_included(wanted)
    return replace(table, vector_indexes=(*table.vector_indexes, filled_index(store, table, index)))


def _drop_vector_index(backend: LocalBackend, table: Table, name: str) -> Table:
    if (index := table.vector_index(name)) is None:
        raise _no_index(table, name)
    drop_index(backend.store, index)
    backend.vector_cache.forget_dropped(backend.store)
    return replace(table, vector_indexes=tuple(i for i in table.vector_indexes if i is not index))


def _global_index(table: Table, name: str, verb: str) -> Index:
    if (index := table.index(name)) is None:
        raise _no_index(table, name)
    if index.local:
        raise ValidationException(
            f"Cannot {verb} an index that is not a GlobalSecondaryIndex: {name}"
        )
    return index


def _no_index(table: Table, name: str) -> ResourceNotFoundException:
    return ResourceNotFoundException(f"{NOT_FOUND}: Index {name} for table {table.name}")


def _switch_stream(store: Store, table: Table, view_type: str | None) -> Table:
    if bool(view_type) == bool(table.stream):
        state = "already has an enabled stream" if view_type else "has no stream to disable"
        raise ValidationException(f"Table {state}: TableName: {table.name}")
    if replicas.REPLICAS in table.settings:
        raise ValidationException(f"The stream cannot be changed while {table.name} has replicas")
    return open_stream(store, table, view_type) if view_type else close_stream(store, table)
