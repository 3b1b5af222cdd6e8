"""UpdateTable."""

from msgspec.structs import replace

from partiql.engine.dynamodb.operations.definitions import (
    MAX_GLOBAL_INDEXES,
    check_defined,
    check_global_key,
    check_included,
    check_projection,
    declared_types,
    first_repeat,
    invalid,
    key_types,
    make_index,
)
from partiql.engine.dynamodb.operations.descriptions import index_settings, table_description
from partiql.engine.dynamodb.operations.settings import check_class_and_encryption, configured
from partiql.engine.dynamodb.operations.stream_lifecycle import close_stream, open_stream
from partiql.engine.dynamodb.operations.table_requests import (
    BILLING_MODE,
    DEFINITIONS,
    ENCRYPTION,
    GLOBAL_INDEX,
    STREAM,
    TABLE_NAME,
    THROUGHPUTS,
    UNSUPPORTED_FLAG,
    UNSUPPORTED_LIST,
    UNSUPPORTED_TEXT,
    find_table,
    read_table_request,
)
from partiql.engine.dynamodb.operations.throughput import (
    PROVISIONED,
    billing_mode,
    check_ceilings,
    check_index_units,
    check_no_units,
    check_units_change,
)
from partiql.engine.dynamodb.shapes import FLAG, NAME, list_of, required, structure, text
from partiql.engine.errors import (
    LimitExceededException,
    ResourceNotFoundException,
    ValidationException,
)
from partiql.engine.storage.store import Store
from partiql.engine.tables.catalog import NOT_FOUND, save_table
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Index, Table
from partiql.engine.tables.writes import fill_index
from partiql.engine.values.model import Json

_INDEX_UPDATE = structure(
    Update=structure(IndexName=required(NAME), **THROUGHPUTS),
    Create=GLOBAL_INDEX,
    Delete=structure(IndexName=required(NAME)),
)
_CHANGES = {
    "BillingMode": BILLING_MODE,
    **THROUGHPUTS,
    "GlobalSecondaryIndexUpdates": list_of(_INDEX_UPDATE),
    "StreamSpecification": STREAM,
    "SSESpecification": ENCRYPTION,
    "TableClass": text(),
    "DeletionProtectionEnabled": FLAG,
}
UPDATE_TABLE = structure(
    TableName=TABLE_NAME,
    AttributeDefinitions=DEFINITIONS,
    **_CHANGES,
    ReplicaUpdates=UNSUPPORTED_LIST,
    MultiRegionConsistency=UNSUPPORTED_TEXT,
    GlobalTableWitnessUpdates=UNSUPPORTED_LIST,
    GlobalTableSettingsReplicationMode=UNSUPPORTED_TEXT,
    DisassociationProtectionEnabled=UNSUPPORTED_FLAG,
    VectorIndexUpdates=UNSUPPORTED_LIST,
)

_ONLY_ALONE = {
    "DeletionProtectionEnabled": "DeletionProtection",
    "TableClass": "TableClass",
    "SSESpecification": "Server-Side Encryption",
}
_NOTHING_TO_CHANGE = (
    "At least one of ProvisionedThroughput, BillingMode, UpdateStreamEnabled, "
    "GlobalSecondaryIndexUpdates, SSESpecification, ReplicaUpdates, MultiAccountReplicaReady, "
    "ReplicaTransitRoleArn, MultiRegionConsistency, DeletionProtectionEnabled, "
    "OnDemandThroughput, WarmThroughput or TableClass is required"
)


def update_table(backend: LocalBackend, request: Json) -> Json:
    request = read_table_request(UPDATE_TABLE, request)
    _check_request(request)

    def update() -> Json:
        table = _updated(backend.store, find_table(backend, request["TableName"]), request)
        save_table(backend.store, table)
        return {"TableDescription": table_description(backend, table)}

    return backend.atomically(update)


def _check_request(request: Json) -> None:
    """Refuse what is wrong for any table."""
    changes = [member for member in _CHANGES if request.get(member, []) != []]
    if not changes:
        raise ValidationException(_NOTHING_TO_CHANGE)
    for member, title in _ONLY_ALONE.items():
        if member in changes and len(changes) > 1:
            raise invalid(f"{title} modification must be the only operation in the request")
    check_class_and_encryption(request)
    check_no_units(request, request.get("BillingMode"))
    if request.get("BillingMode") == "PROVISIONED" and PROVISIONED not in request:
        raise invalid(f"{PROVISIONED} must be specified when BillingMode is PROVISIONED")

    if {} in request.get("GlobalSecondaryIndexUpdates", ()):
        members = ", ".join(f"GlobalSecondaryIndexUpdate.{verb}" for verb in _INDEX_UPDATE.members)
        raise invalid(f"One of {members} must not be null")
    actions = _actions(request, *_INDEX_UPDATE.members)
    if name := first_repeat(action["IndexName"] for action in actions):
        raise invalid(
            "Only one global secondary index update per index is allowed simultaneously. "
            f"Index: {name}"
        )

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


def _updated(store: Store, table: Table, request: Json) -> Table:
    mode = request.get("BillingMode", billing_mode(table.settings))
    _check_throughput(table, request, mode)
    if len(_actions(request, "Create", "Delete")) > 1:
        raise LimitExceededException(
            "Subscriber limit exceeded: Only 1 online index can be created or deleted "
            "simultaneously per table"
        )
    for action in _actions(request, "Update"):
        _check_index_update(table, action, mode)
    for action in _actions(request, "Create"):
        _check_new_index(table, action, request.get("AttributeDefinitions", []), mode)
        table = _add_index(store, table, action, request["AttributeDefinitions"])
    for action in _actions(request, "Delete"):
        index = _global_index(table, action["IndexName"], "delete")
        store.drop(index.space)
        table = replace(table, indexes=tuple(kept for kept in table.indexes if kept is not index))
    if stream := request.get("StreamSpecification"):
        table = _switch_stream(store, table, stream.get("StreamViewType"))
    return configured(table, request, mode, _actions(request, "Create", "Update"))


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


def _check_index_update(table: Table, action: Json, mode: str) -> None:
    name = action["IndexName"]
    index = _global_index(table, name, "update")
    if action.keys().isdisjoint(THROUGHPUTS):
        raise invalid(f"One of {', '.join(THROUGHPUTS)} must be specified for index: {name}")
    check_index_units(action, mode, is_new=False)
    check_units_change(index_settings(table, index), action)
    check_ceilings(action, mode, is_new=False)


def _check_new_index(table: Table, action: Json, definitions: list[Json], mode: str) -> None:
    if not definitions:
        raise invalid(f"AttributeDefinitions is not specified for index: {action['IndexName']}")
    check_defined([action], definitions)
    check_global_key(action["KeySchema"])
    check_projection(action["Projection"])
    check_index_units(action, mode)
    check_ceilings(action, mode, is_new=True)
    if sum(index.is_global for index in table.indexes) >= MAX_GLOBAL_INDEXES:
        raise LimitExceededException(
            "Subscriber limit exceeded: Number of global secondary indexes exceeds per-table "
            f"limit of {MAX_GLOBAL_INDEXES}"
        )
    if table.index(action["IndexName"]):
        raise ValidationException("Attempting to create an index which already exists")


def _add_index(store: Store, table: Table, action: Json, definitions: list[Json]) -> Table:
    index = make_index(action, declared_types(definitions) | key_types(table))
    check_included(replace(table, indexes=(*table.indexes, index)))
    index = replace(index, complete=fill_index(store, table, index))
    return replace(table, indexes=(*table.indexes, index))


def _global_index(table: Table, name: str, verb: str) -> Index:
    if (index := table.index(name)) is None:
        raise ResourceNotFoundException(f"{NOT_FOUND}: Index {name} for table {table.name}")
    if index.local:
        raise ValidationException(
            f"Cannot {verb} an index that is not a GlobalSecondaryIndex: {name}"
        )
    return index


def _switch_stream(store: Store, table: Table, view_type: str | None) -> Table:
    if bool(view_type) == bool(table.stream):
        state = "already has an enabled stream" if view_type else "has no stream to disable"
        raise ValidationException(f"Table {state}: TableName: {table.name}")
    return open_stream(store, table, view_type) if view_type else close_stream(store, table)
