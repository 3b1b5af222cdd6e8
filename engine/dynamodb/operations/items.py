"""The operations on one item."""

from functools import partial

from partiql.engine.dynamodb.expressions.parameters import read_attributes, read_clauses
from partiql.engine.dynamodb.prepared_get import PreparedGet
from partiql.engine.dynamodb.requests import is_very_deep
from partiql.engine.dynamodb.responses import collection_metrics, with_capacity
from partiql.engine.errors import ONE_ERROR, Reason, ValidationException
from partiql.engine.statement_cache import keep_plan
from partiql.engine.storage.records import copy_item
from partiql.engine.tables.arns import table_name_of
from partiql.engine.tables.capacity import Capacity
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import load_table
from partiql.engine.tables.writes import WriteKind
from partiql.engine.values.model import Json

_TABLE_BYTES = 10_000
"""About how much memory a table's schema takes."""


def get_item(backend: LocalBackend, request: Json) -> Json:
    name = table_name_of(request["TableName"])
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
    return with_capacity(response, request, capacity) if capacity else response


def _write_item(kind: WriteKind, backend: LocalBackend, request: Json) -> Json:
    name, wanted = table_name_of(request["TableName"]), request.get("ReturnValues") or "NONE"
    try:
        if kind != "update" and wanted not in ("NONE", "ALL_OLD"):
            raise ValidationException("ReturnValues can only be ALL_OLD or NONE")
        item, size = read_attributes(request, "Item" if kind == "put" else "Key")
        clauses = read_clauses(request)
    except ValidationException as error:
        # Since 2026, AWS puts a prefix on most faults that it finds without the table (recorded).
        if error.reason is Reason.NOT_ONE_TYPE or is_very_deep(request):
            raise
        raise ValidationException(ONE_ERROR + error.message).because(error.reason) from None

    capacity = Capacity.if_wanted(request)
    try:
        make = partial(clauses.write, kind, item, size, request)
        change = backend.write_item(name, make, capacity, wanted != "NONE")
    except ValidationException as error:
        # The legacy form has its own words for a mistyped operand (known only from emulators).
        if clauses.legacy and error.reason is Reason.OPERAND_TYPE:
            raise ValidationException("Type mismatch for attribute to update") from None
        raise

    response: Json = {}
    if wanted != "NONE":
        returned = change.old if wanted.endswith("OLD") else change.new
        if returned and wanted.startswith("UPDATED"):
            returned = clauses.update.targets.apply(returned) if clauses.update else None
        if returned:
            response["Attributes"] = copy_item(returned)
    wants_metrics = request.get("ReturnItemCollectionMetrics") == "SIZE"
    if wants_metrics and (metrics := collection_metrics(change.table, item)):
        response["ItemCollectionMetrics"] = metrics
    return with_capacity(response, request, capacity) if capacity else response


put_item = partial(_write_item, "put")
update_item = partial(_write_item, "update")
delete_item = partial(_write_item, "delete")
