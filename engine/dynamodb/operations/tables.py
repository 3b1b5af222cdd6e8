"""CreateTable, DescribeTable, ListTables, DeleteTable and UpdateTable."""

from itertools import islice

from msgspec.structs import replace

from partiql.engine.dynamodb import replicas
from partiql.engine.dynamodb.definitions import (
    BILLING_MODE,
    DEFINITIONS,
    ENCRYPTION,
    GLOBAL,
    GLOBAL_INDEX,
    KEY_PAIR,
    LOCAL,
    LOCAL_INDEX,
    STREAM,
    TABLE_NAME,
    THROUGHPUTS,
    VECTOR,
    VECTOR_INDEX,
    check_defined,
    check_global_key,
    check_included,
    check_projection,
    check_vector_index,
    check_vector_indexes,
    declared_types,
    defined_names,
    key_types,
    make_index,
    make_vector_index,
)
from partiql.engine.dynamodb.descriptions import find_table, table_description
from partiql.engine.dynamodb.operations.backups import back_up_deleted_table
from partiql.engine.dynamodb.operations.control import Control, reads
from partiql.engine.dynamodb.operations.policies import check_policy, remove_policy, save_policy
from partiql.engine.dynamodb.operations.streams import close_stream, open_stream
from partiql.engine.dynamodb.operations.tags import TAG_LIST, check_tags, save_tags
from partiql.engine.dynamodb.settings import (
    PROVISIONED,
    READ,
    WRITE,
    billing_mode,
    check_ceilings,
    check_class_and_encryption,
    check_decrease,
    check_index_units,
    check_name_free,
    check_no_units,
    check_units_change,
    configured,
    index_settings,
    new_table,
)
from partiql.engine.dynamodb.shapes import (
    FLAG,
    NAME,
    Shape,
    Violations,
    constraint_error,
    control_request,
    first_repeat,
    integer,
    list_of,
    required,
    structure,
    text,
    unsupported,
)
from partiql.engine.errors import (
    LimitExceededException,
    ResourceInUseException,
    ResourceNotFoundException,
    ValidationException,
    invalid,
)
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


def _across_accounts(*members: str) -> dict[str, Shape]:
    why = "is not supported: it replicates across accounts, and a database is one account"
    return {member: unsupported(text(), f"{member} {why}") for member in members}


def _table_request(**members: Shape) -> Shape:
    return control_request(_refusal, TableName=TABLE_NAME, **members)


def _refusal(faults: Violations, request: Json) -> ValidationException:
    """These operations have their own words for an absent name (recorded on AWS)."""
    if "TableName" in request:
        return constraint_error(faults)
    return ValidationException(
        "The parameter 'TableName' is required but was not present in the request"
    )


CREATE_TABLE = _table_request(
    AttributeDefinitions=required(DEFINITIONS),
    BillingMode=BILLING_MODE,
    **THROUGHPUTS,
    KeySchema=KEY_PAIR,
    GlobalSecondaryIndexes=list_of(GLOBAL_INDEX),
    LocalSecondaryIndexes=list_of(LOCAL_INDEX),
    StreamSpecification=STREAM,
    SSESpecification=ENCRYPTION,
    Tags=TAG_LIST,
    TableClass=text(),
    DeletionProtectionEnabled=FLAG,
    ResourcePolicy=text(),
    **_across_accounts("GlobalTableSourceArn", "GlobalTableSettingsReplicationMode"),
    VectorIndexes=list_of(VECTOR_INDEX),
)

_INDEX_UPDATE = structure(
    Update=structure(IndexName=required(NAME), **THROUGHPUTS),
    Create=GLOBAL_INDEX,
    Delete=structure(IndexName=required(NAME)),
)
_VECTOR_UPDATES = "VectorIndexUpdates"
_INDEX_LISTS = {"GlobalSecondaryIndexUpdates": GLOBAL, _VECTOR_UPDATES: VECTOR}
_VECTOR_UPDATE = structure(Create=VECTOR_INDEX, Delete=structure(IndexName=required(NAME)))
_CHANGES = {
    "BillingMode": BILLING_MODE,
    **THROUGHPUTS,
    "GlobalSecondaryIndexUpdates": list_of(_INDEX_UPDATE),
    _VECTOR_UPDATES: list_of(_VECTOR_UPDATE),
    "StreamSpecification": STREAM,
    "SSESpecification": ENCRYPTION,
    "TableClass": text(),
    "DeletionProtectionEnabled": FLAG,
    **replicas.GROUP_CHANGES,
    **replicas.DISASSOCIATION_PROTECTION,
}
UPDATE_TABLE = _table_request(
    AttributeDefinitions=DEFINITIONS,
    **_CHANGES,
    **_across_accounts("GlobalTableSettingsReplicationMode"),
)

_NOT_IN_DELETE_REPLY = (
    "KeySchema",
    "AttributeDefinitions",
    "CreationDateTime",
    GLOBAL,
    LOCAL,
    VECTOR,
)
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
    table = new_table(request, backend.clock.now())
    tags = check_tags(request.get("Tags", []))
    policy = check_policy(request["ResourcePolicy"]) if "ResourcePolicy" in request else None
    view_type = request.get("StreamSpecification", {}).get("StreamViewType")
    check_name_free(backend.store, table.name, ResourceInUseException)
    created = open_stream(backend.store, table, view_type) if view_type else table
    save_table(backend.store, created)
    save_tags(backend.store, table.primary.space, tags)
    if policy:
        save_policy(backend, table.primary.space, policy)
    return {"TableDescription": table_description(backend, created)}


def describe_table(backend: LocalBackend, request: Json) -> Json:
    return {"Table": table_description(backend, find_table(backend, request["TableName"]))}


def list_tables(backend: LocalBackend, request: Json) -> Json:
    limit = request.get("Limit", 100)
    low = just_after(request.get("ExclusiveStartTableName", "").encode())
    names = [key.decode() for key, _ in islice(entries(backend.store, CATALOG, low), limit + 1)]
    response: Json = {"TableNames": names[:limit]}
    if len(names) > limit:
        response["LastEvaluatedTableName"] = names[limit - 1]
    return response


def delete_table(backend: LocalBackend, request: Json) -> Json:
    table = find_table(backend, request["TableName"])
    if replicas.regional_settings(table).get("DeletionProtectionEnabled"):
        raise ValidationException(
            "Resource cannot be deleted as it is currently protected against deletion. "
            "Disable deletion protection first."
        )
    whole = table_description(backend, table) | {"TableStatus": "DELETING"}
    description = {name: part for name, part in whole.items() if name not in _NOT_IN_DELETE_REPLY}
    if region := replicas.replica_region(table):
        save_table(backend.store, replicas.without_replica(table, region))
    elif regions := replicas.other_regions(table):
        # After a day AWS would leave the items to those regions, but here all share one copy.
        raise ValidationException(
            "Replica cannot be deleted because it has acted as a source region for new "
            "replica(s) being added to the table in the last 24 hours."
        ).at(None, f"Delete the replicas in {', '.join(regions)} first.")
    else:
        _remove(backend.store, table)
        backend.vector_cache.forget_dropped(backend.store)
    return {"TableDescription": description}


def _remove(store: Store, table: Table) -> None:
    back_up_deleted_table(store, table)
    save_tags(store, table.primary.space, {})
    remove_policy(store, table.primary.space)
    remove_table(store, close_stream(store, table))


def update_table(backend: LocalBackend, request: Json) -> Json:
    _check_update(request)
    before = find_table(backend, request["TableName"])
    dropped = _dropped_indexes(backend, before, request)
    table = _updated(backend, before, request)
    save_table(backend.store, table)
    description = table_description(backend, table)
    # The change is complete, but the reply has the passing statuses of AWS's.
    is_switched = billing_mode(table.settings) != billing_mode(before.settings)
    if is_switched or any(map(request.get, (PROVISIONED, *_INDEX_LISTS))):
        description["TableStatus"] = "UPDATING"
    old_names = {index.name for index in before.all_indexes}
    for kind in _INDEX_LISTS.values():
        for index in description.get(kind, ()):
            if index["IndexName"] not in old_names:
                index["IndexStatus"] = "CREATING"
    for kind, index in dropped:
        description.setdefault(kind, []).append(index | {"IndexStatus": "DELETING"})
    return {"TableDescription": description}


OPERATIONS = {
    "CreateTable": Control(CREATE_TABLE, create_table, writes=True),
    "DescribeTable": Control(_table_request(), describe_table),
    "ListTables": reads(list_tables, Limit=integer(1, 100), ExclusiveStartTableName=NAME),
    "DeleteTable": Control(_table_request(), delete_table, writes=True),
    "UpdateTable": Control(UPDATE_TABLE, update_table, writes=True),
}


def _dropped_indexes(backend: LocalBackend, table: Table, request: Json) -> list[tuple[str, Json]]:
    """The descriptions of the indexes that the request deletes, each with the name of its list."""
    return [
        (kind, index)
        for member, kind in _INDEX_LISTS.items()
        for update in request.get(member, ())
        if "Delete" in update
        for index in table_description(backend, table).get(kind, ())
        if index["IndexName"] == update["Delete"]["IndexName"]
    ]


def _check_update(request: Json) -> None:
    """Refuse what is wrong for any table."""
    changes = [member for member in _CHANGES if request.get(member, []) != []]
    if not changes:
        raise ValidationException(_NOTHING_TO_CHANGE)
    for member, title in _ONLY_ALONE.items():
        if member in changes and len(changes) > 1:
            raise invalid(f"{title} modification must be the only operation in the request")
    if 0 < len(replicas.GROUP_CHANGES.keys() & changes) < len(changes):
        raise invalid("Replica modification must be the only operation in the request")
    check_class_and_encryption(request)
    if request.get("BillingMode") == "PAY_PER_REQUEST" and PROVISIONED in request:
        raise invalid(f"{PROVISIONED} cannot be specified when BillingMode is PAY_PER_REQUEST")
    if request.get("BillingMode") == "PROVISIONED" and PROVISIONED not in request:
        raise invalid(f"{PROVISIONED} must be specified when BillingMode is PROVISIONED")

    if {} in request.get("GlobalSecondaryIndexUpdates", ()):
        members = ", ".join(f"GlobalSecondaryIndexUpdate.{verb}" for verb in _INDEX_UPDATE.members)
        raise invalid(f"One of {members} must not be null")
    if any(len(update) > 1 for update in request.get("GlobalSecondaryIndexUpdates", ())):
        raise invalid(
            "Only one global secondary index action is allowed per "
            "GlobalSecondaryIndexUpdate object"
        )
    actions = _actions(request, *_INDEX_UPDATE.members)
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
    updates = request.get("GlobalSecondaryIndexUpdates", ())
    return [update[verb] for update in updates for verb in verbs if verb in update]


def _updated(backend: LocalBackend, before: Table, request: Json) -> Table:
    store, table, now = backend.store, before, backend.clock.now()
    if not request.keys().isdisjoint(replicas.GROUP_CHANGES):
        table = replicas.with_group_changes(table, request, now)
        needs_stream = replicas.REPLICAS in table.settings and not table.stream
        return open_stream(store, table, "NEW_AND_OLD_IMAGES") if needs_stream else table
    if (protected := request.get("DisassociationProtectionEnabled")) is not None:
        return replicas.with_disassociation_protection(table, protected)
    if (protected := request.get("DeletionProtectionEnabled")) is not None:
        return replicas.with_regional_settings(table, DeletionProtectionEnabled=protected or None)

    mode = request.get("BillingMode", billing_mode(table.settings))
    _check_throughput(table, request, mode)
    check_decrease(backend, table.settings, request)
    definitions = request.get("AttributeDefinitions", [])
    vector_updates = request.get(_VECTOR_UPDATES, [])
    if len(_actions(request, "Create", "Delete") + vector_updates) > 1:
        raise LimitExceededException(
            "Subscriber limit exceeded: Only 1 online index can be created or deleted "
            "simultaneously per table"
        )
    for action in _actions(request, "Update"):
        _check_index_update(backend, table, action, mode)
    for action in _actions(request, "Create"):
        _check_new_index(table, action, definitions, mode)
        table = _add_index(store, table, action, definitions)
    for action in _actions(request, "Delete"):
        index = _global_index(table, action["IndexName"], "delete")
        drop_index(store, index)
        table = replace(table, indexes=tuple(kept for kept in table.indexes if kept is not index))
    for update in vector_updates:
        if action := update.get("Create"):
            table = _add_vector_index(store, table, action, definitions, mode)
        else:
            table = _drop_vector_index(backend, table, update["Delete"]["IndexName"])
    check_vector_indexes(table, mode)
    if stream := request.get("StreamSpecification"):
        table = _switch_stream(store, table, stream.get("StreamViewType"))
    return configured(table, request, mode, _actions(request, "Create", "Update"), before, now)


def _check_throughput(table: Table, request: Json, mode: str) -> None:
    check_no_units(request, mode)
    if mode == "PROVISIONED" != billing_mode(table.settings):
        provisioned = [action for action in _actions(request, "Update") if PROVISIONED in action]
        settled = {action["IndexName"] for action in provisioned + _actions(request, "Delete")}
        for index in table.indexes:
            if index.is_global and index.name not in settled:
                raise invalid(f"{PROVISIONED} must be specified for index: {index.name}")
    check_units_change(table.settings, request)
    check_ceilings(request, mode, is_new=False)


def _check_index_update(backend: LocalBackend, table: Table, action: Json, mode: str) -> None:
    name = action["IndexName"]
    index = _global_index(table, name, "update")
    if action.keys().isdisjoint(THROUGHPUTS):
        raise invalid(f"One of {', '.join(THROUGHPUTS)} must be specified for index: {name}")
    check_index_units(action, mode, is_new=False)
    check_units_change(index_settings(table, index), action)
    check_decrease(backend, index_settings(table, index), action)
    check_ceilings(action, mode, is_new=False)


def _check_new_index(table: Table, action: Json, definitions: list[Json], mode: str) -> None:
    if not definitions:
        raise invalid(f"AttributeDefinitions is not specified for index: {action['IndexName']}")
    check_defined([action], definitions)
    check_global_key(action["KeySchema"])
    check_projection(action["Projection"])
    if mode == "PROVISIONED" and PROVISIONED not in action:
        raise invalid(f"Both {READ} and {WRITE} must be specified for index: {action['IndexName']}")
    check_index_units(action, mode)
    check_ceilings(action, mode, is_new=True)
    if sum(index.is_global for index in table.indexes) >= MAX_GLOBAL_INDEXES:
        raise LimitExceededException(
            "Subscriber limit exceeded: Number of global secondary indexes exceeds per-table "
            f"limit of {MAX_GLOBAL_INDEXES}"
        )
    _check_no_clash(table, action, declared_types(definitions))


def _check_no_clash(table: Table, action: Json, declared: dict[str, str]) -> None:
    existing = key_types(table)
    for name in defined_names(action):
        if existing.get(name, declared[name]) != declared[name]:
            raise invalid(
                f"Attributes cannot be redefined. {name} is a key attribute of type "
                f"{existing[name]}, and is now declared as {declared[name]}."
            )
    if any(index.name == action["IndexName"] for index in table.all_indexes):
        raise ValidationException("Attempting to create an index which already exists")


def _add_index(store: Store, table: Table, action: Json, definitions: list[Json]) -> Table:
    index = make_index(action, declared_types(definitions))
    check_included(replace(table, indexes=(*table.indexes, index)))
    return replace(table, indexes=(*table.indexes, filled_index(store, table, index)))


def _add_vector_index(
    store: Store, table: Table, action: Json, definitions: list[Json], mode: str
) -> Table:
    types = key_types(table) | declared_types(definitions)
    check_vector_index(action, types)
    check_projection(action["Projection"])
    _check_no_clash(table, action, types)
    index = make_vector_index(action, types)
    wanted = replace(table, vector_indexes=(*table.vector_indexes, index))
    check_vector_indexes(wanted, mode)
    check_included(wanted)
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
