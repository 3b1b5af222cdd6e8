"""CreateTable, DescribeTable, ListTables and DeleteTable."""

import os
import time
from itertools import islice

from partiql.engine.dynamodb.operations.definitions import (
    GLOBAL,
    check_included,
    check_schema,
    invalid,
    table_from_description,
)
from partiql.engine.dynamodb.operations.descriptions import table_description
from partiql.engine.dynamodb.operations.settings import (
    check_class_and_encryption,
    configured,
    with_settings,
)
from partiql.engine.dynamodb.operations.stream_lifecycle import close_stream, open_stream
from partiql.engine.dynamodb.operations.table_requests import (
    BILLING_MODE,
    DEFINITIONS,
    ENCRYPTION,
    GLOBAL_INDEX,
    KEY_PAIR,
    LOCAL_INDEX,
    STREAM,
    TABLE_NAME,
    THROUGHPUTS,
    UNSUPPORTED_LIST,
    UNSUPPORTED_TEXT,
    find_table,
    read_request,
    read_table_request,
)
from partiql.engine.dynamodb.operations.tags import TAG_LIST, check_tags, save_tags
from partiql.engine.dynamodb.operations.throughput import (
    PROVISIONED,
    READ,
    WRITE,
    check_ceilings,
    check_index_units,
    check_no_units,
)
from partiql.engine.dynamodb.shapes import FLAG, NAME, integer, list_of, required, structure, text
from partiql.engine.errors import DynamoDBError, ResourceInUseException, ValidationException
from partiql.engine.storage.keys import just_after
from partiql.engine.storage.store import Store, entries
from partiql.engine.tables.catalog import CATALOG, remove_table, save_table
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Json

CREATE_TABLE = structure(
    TableName=TABLE_NAME,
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
    ResourcePolicy=UNSUPPORTED_TEXT,
    GlobalTableSourceArn=UNSUPPORTED_TEXT,
    GlobalTableSettingsReplicationMode=UNSUPPORTED_TEXT,
    VectorIndexes=UNSUPPORTED_LIST,
)
DESCRIBE_TABLE = DELETE_TABLE = structure(TableName=TABLE_NAME)
LIST_TABLES = structure(Limit=integer(1, 100), ExclusiveStartTableName=NAME)


def create_table(backend: LocalBackend, request: Json) -> Json:
    request = read_table_request(CREATE_TABLE, request)
    table = new_table(request)
    tags = check_tags(request.get("Tags", []))
    view_type = request.get("StreamSpecification", {}).get("StreamViewType")

    def create() -> Json:
        check_name_free(backend.store, table.name, ResourceInUseException)
        created = open_stream(backend.store, table, view_type) if view_type else table
        save_table(backend.store, created)
        save_tags(backend.store, table.primary.space, tags)
        return {"TableDescription": table_description(backend, created)}

    return backend.atomically(create)


def describe_table(backend: LocalBackend, request: Json) -> Json:
    name = read_table_request(DESCRIBE_TABLE, request)["TableName"]
    with backend.snapshot:
        return {"Table": table_description(backend, find_table(backend, name))}


def list_tables(backend: LocalBackend, request: Json) -> Json:
    request = read_request(LIST_TABLES, request)
    limit = request.get("Limit", 100)
    low = just_after(request.get("ExclusiveStartTableName", "").encode())
    with backend.snapshot:
        names = [key.decode() for key, _ in islice(entries(backend.store, CATALOG, low), limit + 1)]
    response: Json = {"TableNames": names[:limit]}
    if len(names) > limit:
        response["LastEvaluatedTableName"] = names[limit - 1]
    return response


def delete_table(backend: LocalBackend, request: Json) -> Json:
    name = read_table_request(DELETE_TABLE, request)["TableName"]

    def delete() -> Json:
        table = find_table(backend, name)
        if table.settings.get("DeletionProtectionEnabled"):
            raise ValidationException(
                "Resource cannot be deleted as it is currently protected against deletion. "
                "Disable deletion protection first."
            )
        description = table_description(backend, table) | {"TableStatus": "DELETING"}
        save_tags(backend.store, table.primary.space, {})
        remove_table(backend.store, close_stream(backend.store, table))
        return {"TableDescription": description}

    return backend.atomically(delete)


def new_table(request: Json) -> Table:
    """Check a CreateTable request as a whole and make its table, without a stream or tags."""
    mode = request.get("BillingMode", "PROVISIONED")
    indexes = request.get(GLOBAL, [])
    check_no_units(request, mode)
    if mode == "PROVISIONED" and PROVISIONED not in request:
        raise invalid(f"{READ} and {WRITE} must both be specified when BillingMode is {mode}")
    check_schema(request)
    table = table_from_description(request)
    check_included(table)
    for index in indexes:
        check_index_units(index, mode)
    _check_stream(request.get("StreamSpecification", {}))
    for owner in (request, *indexes):
        check_ceilings(owner, mode, is_new=True)
    check_class_and_encryption(request)
    table = with_settings(table, TableId=_random_uuid(), CreationDateTime=time.time())
    return configured(table, request, mode, indexes)


def check_name_free(store: Store, name: str, refusal: type[DynamoDBError]) -> None:
    if store.get(CATALOG, name.encode()) is not None:
        raise refusal(f"Table already exists: {name}")


def _check_stream(stream: Json) -> None:
    enabled = stream.get("StreamEnabled", False)
    if enabled != ("StreamViewType" in stream):
        raise invalid(
            "Table is being created with a stream enabled, UpdateViewType is required"
            if enabled
            else "Table is being created with a stream disabled, UpdateViewType should not be "
            "specified"
        )


def _random_uuid() -> str:
    """Importing `uuid` would cost more than creating a table does."""
    digits = os.urandom(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"
