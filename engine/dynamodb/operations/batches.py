"""BatchGetItem, BatchWriteItem and BatchExecuteStatement.

The classic calls hand a throttled entry back as unprocessed, and fail only if all entries are
throttled. A statement gets its error in its own response.
"""

from collections.abc import Callable, Iterable, Sized
from copy import deepcopy
from typing import TypeVar

from msgspec import Struct, msgpack

from partiql.engine import errors, limits
from partiql.engine.dynamodb import responses
from partiql.engine.dynamodb.expressions.parameters import (
    check_not_mixed,
    read_clauses,
)
from partiql.engine.dynamodb.partiql import plans
from partiql.engine.dynamodb.partiql.dialect import ValidatedStatement, check_parameters, prepare
from partiql.engine.dynamodb.partiql.plans import plan_read, plan_write
from partiql.engine.dynamodb.responses import cancellation_reason, with_capacities
from partiql.engine.dynamodb.shapes import first_repeat
from partiql.engine.errors import REFUSALS, THROTTLED, DynamoDBError, ValidationException
from partiql.engine.storage.records import copy_item
from partiql.engine.tables.arns import table_name_of
from partiql.engine.tables.capacity import Capacity
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Table
from partiql.engine.tables.writes import Write, item_too_large, key_write, put_write
from partiql.engine.values.model import Args, Item, Json
from partiql.engine.values.validation import Rules, check_item

T = TypeVar("T")

KEY_NEEDED = "Select statements within {} must specify the primary key in the where clause."


def attempt(work: Callable[..., T], *arguments: object) -> T | DynamoDBError:
    try:
        return work(*arguments)
    except REFUSALS as error:
        return error.detached()


def describe_all(backend: LocalBackend, table_names: Iterable[str]) -> dict[str, Table]:
    """Each table, by the name or ARN that the request gives for it."""
    return {given: backend.describe(table_name_of(given)) for given in dict.fromkeys(table_names)}


def check_distinct(keys: Iterable[tuple[Table, bytes]], message: str) -> None:
    named = [(table.name, key) for table, key in keys]
    if len(set(named)) < len(named):
        raise ValidationException(message)


_LEGACY_WORDING = Rules(legacy_wording=True)
_DUPLICATE_KEYS = "Provided list of item keys contains duplicates"


def batch_get_item(backend: LocalBackend, request: Json) -> Json:
    asked: dict[str, Json] = request["RequestItems"]
    _check_count([gets["Keys"] for gets in asked.values()], limits.MAX_BATCH_GETS, "BatchGetItem")
    check_not_mixed(asked.values())
    clauses = {given: read_clauses(gets) for given, gets in asked.items()}
    keys = [(given, check_item(key)[0]) for given, gets in asked.items() for key in gets["Keys"]]

    found: dict[str, list[Item]] = {given: [] for given in asked}
    unprocessed: Json = {}
    capacity = Capacity.if_wanted(request)
    with backend.snapshot() as view:
        try:
            tables = describe_all(view, asked)
        except errors.ResourceNotFoundException:
            # AWS finds a repeated key before it looks for the table (AWS-checked tests).
            if first_repeat(msgpack.encode(key, order="sorted") for key in keys):
                raise ValidationException(_DUPLICATE_KEYS) from None
            raise
        places = [(tables[given], tables[given].encode_key(key)) for given, key in keys]
        check_distinct(places, _DUPLICATE_KEYS)
        for given, table in tables.items():
            clauses[given].check_paths(table)
        budget, throttled = limits.MAX_BATCH_RESPONSE_BYTES, 0
        for (given, key), (table, place) in zip(keys, places, strict=True):
            is_read = False
            if budget >= 0:
                consistent = bool(asked[given].get("ConsistentRead"))
                try:
                    size, item = view.reader.get(
                        view.store, table, place, capacity, consistent, budget=budget
                    )
                    budget -= size
                    is_read = budget >= 0
                except THROTTLED:
                    throttled += 1
                    if throttled == len(keys):
                        raise
            if not is_read:
                unprocessed.setdefault(given, {**asked[given], "Keys": []})["Keys"].append(key)
            elif item is not None:
                found[given].append(clauses[given].project(item))
    response = {"Responses": found, "UnprocessedKeys": copy_item(unprocessed)}
    return with_capacities(response, request, capacity, asked)


def batch_write_item(backend: LocalBackend, request: Json) -> Json:
    asked: dict[str, list[Json]] = request["RequestItems"]
    _check_count(list(asked.values()), limits.MAX_BATCH_WRITES, "BatchWriteItem")
    entries = [(given, e, _checked_item(e)) for given, listed in asked.items() for e in listed]
    unprocessed: Json = {}
    capacity = Capacity.if_wanted(request)

    def write_all() -> list[tuple[str, Write]]:
        tables = describe_all(backend, asked)
        writes = [(given, _write(tables[given], e, *item)) for given, e, item in entries]
        check_distinct(((write.table, write.key) for _, write in writes), _DUPLICATE_KEYS)
        applied: list[tuple[str, Write]] = []
        for (given, write), (_, entry, _) in zip(writes, entries, strict=True):
            try:
                backend.apply(backend.evaluate(write), capacity)
                applied.append((given, write))
            except THROTTLED:
                if not applied and write is writes[-1][1]:
                    raise
                unprocessed.setdefault(given, []).append(deepcopy(entry))
        return applied

    metrics = responses.all_collection_metrics(request, backend.atomically(write_all))
    response = {"UnprocessedItems": unprocessed, **metrics}
    return with_capacities(response, request, capacity, asked)


def _check_count(lists: list[Sized], limit: int, operation: str) -> None:
    if sum(map(len, lists)) > limit:
        raise ValidationException(f"Too many items requested for the {operation} call")


def _checked_item(entry: Json) -> tuple[Item, int]:
    """The item of a put or the key of a delete, with its size."""
    put, delete = entry.get("PutRequest"), entry.get("DeleteRequest")
    if put is not None and delete is None:
        item, size = check_item(put["Item"], _LEGACY_WORDING)
        if size > limits.MAX_ITEM_BYTES:
            raise item_too_large()
        return item, size
    if put is None and delete is not None:
        return check_item(delete["Key"], _LEGACY_WORDING)
    raise ValidationException(
        "A WriteRequest must contain exactly one of PutRequest and DeleteRequest"
    )


def _write(table: Table, entry: Json, item: Item, size: int) -> Write:
    if entry.get("PutRequest") is None:
        return key_write("delete", table, item)
    try:
        return put_write(table, item, size)
    except ValidationException:
        # If the fault is in the item's key, a batch words it as GetItem would (recorded).
        table.encode_key({n: item[n] for n in table.primary.key_names if n in item})
        raise


class _BatchStatement(Struct):
    """A statement that has passed the checks that need no table."""

    request: Json
    response: Json
    statement: ValidatedStatement
    args: Args
    parameters_size: int
    role: str | None = None
    """Either "read" or "write", once its table and its key have passed their first checks."""
    item: tuple[Table, bytes] | None = None
    write: Write | None = None

    def plan(self, backend: LocalBackend) -> None:
        if self.statement.kind == "SELECT":
            read = plan_read(backend, self.statement)
            key, self.role = read.single_key(self.args), "read"
            if key is None:
                raise ValidationException(KEY_NEEDED.format("BatchExecuteStatement"))
            self.response["TableName"] = read.table.name
            if not isinstance(key, bytes):
                raise key
            self.item = read.table, key
        else:
            plan = plan_write(backend, self.statement)
            item = plan.item_or_key(self.args)
            self.role, self.response["TableName"] = "write", plan.table.name
            self.write = plan.write(item, self.args, self.parameters_size, self.request)
            self.item = plan.table, self.write.key

    def run(self, backend: LocalBackend, capacity: Capacity | None) -> None:
        if self.write:
            change = attempt(backend.evaluate, self.write)
            if isinstance(change, DynamoDBError):
                self.response["Error"] = cancellation_reason(change)
                return
            backend.apply(change, capacity)
            for row in plans.returned_rows(self.statement.returning, self.write.actions, change):
                self.response["Item"] = row
        elif self.item:
            consistent = bool(self.request.get("ConsistentRead"))
            if item := backend.reader.get(backend.store, *self.item, capacity, consistent)[1]:
                project = self.statement.columns and plan_read(backend, self.statement).project
                self.response["Item"] = project(item) if project else item


def batch_execute_statement(backend: LocalBackend, request: Json) -> Json:
    replies: list[Json] = [{} for _ in request["Statements"]]
    entries = []
    for sent, response in zip(request["Statements"], replies, strict=True):
        try:
            parameters, size = check_parameters(sent.get("Parameters"))
            _, statement, args = prepare(backend, sent["Statement"], parameters)
            entries.append(_BatchStatement(sent, response, statement, args, size))
        except REFUSALS as error:
            response["Error"] = cancellation_reason(error)
    if any(entry.statement.kind != "SELECT" for entry in entries):
        report = backend.atomically(lambda: _run_statements(backend, entries, request))
    else:
        with backend.snapshot() as view:
            report = _run_statements(view, entries, request)
    return {"Responses": replies} | ({"ConsumedCapacity": report} if report else {})


def _run_statements(
    backend: LocalBackend, entries: list[_BatchStatement], request: Json
) -> list[Json]:
    """Fill in the response of each. Returns the consumed capacity, if that was asked for."""
    for entry in entries:
        if error := attempt(entry.plan, backend):
            entry.response["Error"] = cancellation_reason(error)
    if {"read", "write"} <= {entry.role for entry in entries}:
        raise ValidationException(
            "Read and write requests together in the same batch is not supported."
        )
    check_distinct((entry.item for entry in entries if entry.item), _DUPLICATE_KEYS)

    capacity = Capacity.if_wanted(request)
    for entry in entries:
        try:
            entry.run(backend, capacity)
        except (*THROTTLED, errors.TransactionConflictException) as fault:
            code = fault.code.removesuffix("Exception").replace("Throttling", "ThrottlingError")
            entry.response["Error"], entry.write = {"Code": code, "Message": fault.message}, None
    if capacity is None:
        return []
    for entry in entries:
        # AWS counts a failed write in its table's total, but not under `Table` (recorded).
        if entry.write and "Error" in entry.response:
            capacity.charge_unlisted(
                entry.write.table, responses.failure_units(backend, entry.write)
            )
    used = [entry.response.get("TableName") for entry in entries]
    return sorted(capacity.report(request), key=lambda table: used.index(table["TableName"]))
