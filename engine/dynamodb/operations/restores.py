"""Making a table from a copy of another's items, with the overrides of a restore."""

from msgspec.structs import replace

from partiql.engine.dynamodb.operations.definitions import GLOBAL, LOCAL
from partiql.engine.dynamodb.operations.descriptions import (
    attribute_definitions,
    index_definitions,
    key_schema,
    table_description,
)
from partiql.engine.dynamodb.operations.sizes import Size, pages
from partiql.engine.dynamodb.operations.table_requests import (
    BILLING_MODE,
    ENCRYPTION,
    GLOBAL_INDEX,
    LOCAL_INDEX,
    THROUGHPUTS,
    UNSUPPORTED_LIST,
)
from partiql.engine.dynamodb.operations.tables import check_name_free, new_table
from partiql.engine.dynamodb.operations.throughput import (
    ON_DEMAND,
    PROVISIONED,
    billing_mode,
    requested_throughput,
)
from partiql.engine.dynamodb.shapes import NAME, list_of, required
from partiql.engine.errors import TableAlreadyExistsException, ValidationException
from partiql.engine.storage.store import Store
from partiql.engine.tables.arns import table_arn
from partiql.engine.tables.catalog import save_table
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Table
from partiql.engine.tables.writes import fill_index
from partiql.engine.values.model import Json

# Each override, with the member of CreateTable that it stands for.
_OVERRIDES = {
    "BillingModeOverride": ("BillingMode", BILLING_MODE),
    "GlobalSecondaryIndexOverride": (GLOBAL, list_of(GLOBAL_INDEX)),
    "LocalSecondaryIndexOverride": (LOCAL, list_of(LOCAL_INDEX)),
    "ProvisionedThroughputOverride": (PROVISIONED, THROUGHPUTS[PROVISIONED]),
    "OnDemandThroughputOverride": (ON_DEMAND, THROUGHPUTS[ON_DEMAND]),
    "SSESpecificationOverride": ("SSESpecification", ENCRYPTION),
}
RESTORE_TARGET = {
    "TargetTableName": required(NAME),
    **{name: shape for name, (_, shape) in _OVERRIDES.items()},
    "VectorIndexOverride": UNSUPPORTED_LIST,
}


def copy_items(store: Store, origin: str, target: str) -> Size:
    """Copy one space to another, a page at a time."""
    size = Size(0, 0)
    for page in pages(store, origin):
        for key, record in zip(page.keys, page.records, strict=True):
            store.put(target, key, record)
        size = size.plus(page)
    return size


def restore_table(
    backend: LocalBackend, origin: Table, space: str, request: Json, summary: Json
) -> Json:
    """Make the target like `origin`, with the items in `space`. Needs a transaction."""
    store = backend.store
    check_name_free(store, request["TargetTableName"], TableAlreadyExistsException)
    table = new_table(_definition(origin, request))
    copy_items(store, space, table.primary.space)
    filled = (replace(index, complete=fill_index(store, table, index)) for index in table.indexes)
    table = replace(table, indexes=tuple(filled))
    save_table(store, table)
    summary |= {"SourceTableArn": table_arn(origin.name), "RestoreInProgress": True}
    progress = {"TableStatus": "CREATING", "RestoreSummary": summary}
    return {"TableDescription": table_description(backend, table) | progress}


def _definition(origin: Table, request: Json) -> Json:
    """The CreateTable request for a table like `origin`, with the overrides."""
    overrides = {member: request[key] for key, (member, _) in _OVERRIDES.items() if key in request}
    definition = {
        "TableName": request["TargetTableName"],
        "KeySchema": key_schema(origin.primary),
        "BillingMode": billing_mode(origin.settings),
        **requested_throughput(origin.settings),
        **index_definitions(origin),
    }
    if key := origin.settings.get("KMSMasterKeyId"):
        definition["SSESpecification"] = {"Enabled": True, "KMSMasterKeyId": key}
    if overrides.get("BillingMode") not in (None, definition["BillingMode"]):
        for owner in (definition, *definition.get(GLOBAL, ())):
            owner.pop(PROVISIONED, None)
            owner.pop(ON_DEMAND, None)
    for kind in (GLOBAL, LOCAL):
        _check_no_new_index(overrides.get(kind, []), definition.get(kind, []))
    definition = {name: value for name, value in (definition | overrides).items() if value != []}

    keyed = (definition, *definition.get(GLOBAL, ()), *definition.get(LOCAL, ()))
    used = {element["AttributeName"] for owner in keyed for element in owner["KeySchema"]}
    needed = [each for each in attribute_definitions(origin) if each["AttributeName"] in used]
    return definition | {"AttributeDefinitions": needed}


def _check_no_new_index(wanted: list[Json], existing: list[Json]) -> None:
    keys = {index["IndexName"]: index["KeySchema"] for index in existing}
    for index in wanted:
        if keys.get(index["IndexName"]) != index["KeySchema"]:
            raise ValidationException(
                f"Index {index['IndexName']} does not match a secondary index that existed in the "
                "source table and cannot be created during the restore operation"
            )
