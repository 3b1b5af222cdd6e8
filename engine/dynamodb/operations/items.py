"""The operations on one item."""

from functools import partial

from partiql.engine.dynamodb import members
from partiql.engine.dynamodb.expressions.clauses import Clauses, make_write
from partiql.engine.dynamodb.expressions.parameters import read_attributes, read_clauses
from partiql.engine.dynamodb.members import reworded
from partiql.engine.dynamodb.prepared_get import PreparedGet
from partiql.engine.dynamodb.responses import add_capacity, collection_metrics
from partiql.engine.dynamodb.shapes import (
    FLAG,
    RETURN_CAPACITY,
    RETURN_ON_FAILURE,
    Shape,
    check_request,
    structure,
)
from partiql.engine.errors import Reason, ValidationException
from partiql.engine.statement_cache import keep_plan
from partiql.engine.storage.records import copy_item
from partiql.engine.tables.arns import table_name_of
from partiql.engine.tables.capacity import Capacity
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import load_table
from partiql.engine.tables.writes import Change, WriteKind
from partiql.engine.values.model import Item, Json

_TABLE_BYTES = 10_000
"""About how much memory a table's schema takes."""

_WRITE = {
    "TableName": members.TABLE,
    "ConditionalOperator": members.CONDITIONAL_OPERATOR,
    "ReturnConsumedCapacity": RETURN_CAPACITY,
    "ReturnValues": members.RETURN_VALUES,
    "ReturnItemCollectionMetrics": members.RETURN_METRICS,
    "ReturnValuesOnConditionCheckFailure": RETURN_ON_FAILURE,
    "Expected": members.EXPECTED,
    "ConditionExpression": members.EXPRESSION,
    **members.PLACEHOLDERS,
}
PUT_ITEM = structure(members.report_all, **_WRITE, Item=members.ATTRIBUTES)
DELETE_ITEM = structure(members.report_all, **_WRITE, Key=members.ATTRIBUTES)
UPDATE_ITEM = structure(
    members.report_update,
    **{"ReturnValues": members.RETURN_VALUES} | _WRITE,  # AWS reports this one first (recorded)
    Key=members.ATTRIBUTES,
    AttributeUpdates=members.ATTRIBUTE_UPDATES,
    UpdateExpression=members.EXPRESSION,
)
GET_ITEM = structure(
    members.report_all,
    TableName=members.TABLE,
    ReturnConsumedCapacity=RETURN_CAPACITY,
    Key=members.ATTRIBUTES,
    ConsistentRead=FLAG,
    AttributesToGet=members.ATTRIBUTES_TO_GET,
    **members.PROJECTION,
)


def get_item(backend: LocalBackend, request: Json) -> Json:
    name = table_name_of(check_request(GET_ITEM, request)["TableName"])
    prepared: PreparedGet | None = backend.plans.get(("GetItem", name))
    if prepared and (items := prepared.items(backend, request["Key"], request)) is not None:
        clauses = read_clauses(request)
        if clauses.containers:
            clauses.check_paths(backend.describe(name))
        return {"Item": clauses.project(items[0])} if items else {}
    key, _ = read_attributes(request, "Key")
    clauses = read_clauses(request)
    capacity = Capacity.if_wanted(request)
    with backend.store.snapshot() as store:
        table = load_table(store, name)
        encoded = table.encode_key(key)
        clauses.check_paths(table)
        _, item = backend.reader.get(
            store, table, encoded, capacity, bool(request.get("ConsistentRead"))
        )
    if not (prepared and prepared.table is table):
        prepared = PreparedGet(table, table.primary.key_names)
        keep_plan(backend.plans, ("GetItem", name), prepared, _TABLE_BYTES)
    response = {"Item": clauses.project(item)} if item else {}
    if capacity:
        add_capacity(response, request, capacity)
    return response


def _write_item(kind: WriteKind, shape: Shape, backend: LocalBackend, request: Json) -> Json:
    name = None
    try:
        name = table_name_of(check_request(shape, request)["TableName"])
        wanted = request.get("ReturnValues") or "NONE"
        if kind != "update" and wanted not in ("NONE", "ALL_OLD"):
            raise ValidationException("ReturnValues can only be ALL_OLD or NONE")
        item, size = read_attributes(request, "Item" if kind == "put" else "Key")
        clauses = read_clauses(request)
    except ValidationException as error:
        raise reworded(error, shape, request, of_members=name is None) from None
    capacity = Capacity.if_wanted(request)

    try:
        change = backend.write_item(
            name,
            lambda table: make_write(kind, item, size, clauses, request, table),
            capacity,
            wanted != "NONE",
        )
    except ValidationException as error:
        # The legacy form has its own words for a mistyped operand (known only from emulators).
        if clauses.legacy and error.reason is Reason.OPERAND_TYPE:
            raise ValidationException("Type mismatch for attribute to update") from None
        raise
    response: Json = {}
    if wanted != "NONE" and (attributes := _returned(change, wanted, clauses)):
        response["Attributes"] = copy_item(attributes)
    if change.table.indexes and (metrics := collection_metrics(request, change.table, item)):
        response["ItemCollectionMetrics"] = metrics
    if capacity:
        add_capacity(response, request, capacity)
    return response


put_item = partial(_write_item, "put", PUT_ITEM)
update_item = partial(_write_item, "update", UPDATE_ITEM)
delete_item = partial(_write_item, "delete", DELETE_ITEM)


def _returned(change: Change, wanted: str, clauses: Clauses) -> Item | None:
    item = change.old if wanted.endswith("OLD") else change.new
    if item is None or wanted.startswith("ALL"):
        return item
    return clauses.update.targets.apply(item) if clauses.update else None
