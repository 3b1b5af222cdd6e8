"""BatchExecuteStatement: each statement succeeds or fails by itself."""

from typing import Any

from msgspec import Struct

from partiql.engine.dynamodb.operations.atomic import (
    DUPLICATE_KEYS,
    attempt,
    check_distinct,
    reason,
)
from partiql.engine.dynamodb.partiql.dialect import Checked
from partiql.engine.dynamodb.partiql.prepare import PARAMETERS, STATEMENT, check_parameters, prepare
from partiql.engine.dynamodb.partiql.read_plan import plan_read
from partiql.engine.dynamodb.partiql.write_plan import check_returning, plan_write, returned_rows
from partiql.engine.dynamodb.shapes import (
    FLAG,
    RETURN_CAPACITY,
    RETURN_ON_FAILURE,
    check_request,
    list_of,
    required,
    structure,
)
from partiql.engine.errors import REFUSALS, DynamoDBError, ValidationException
from partiql.engine.storage.records import decode_record
from partiql.engine.tables.capacity import Capacity, read_units, write_units
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Table
from partiql.engine.tables.writes import Write
from partiql.engine.values.model import Args, Json

_KEY_NEEDED = (
    "Select statements within BatchExecuteStatement must specify the primary key in the where "
    "clause."
)


def _echo(statements: list[Any]) -> str:
    entries = (
        f"BatchStatementRequest(statement={entry.get('Statement')}, parameters=null, "
        "consistentRead=null, returnValuesOnConditionCheckFailure=null)"
        for entry in statements
        if isinstance(entry, dict)
    )
    return f"[{', '.join(entries)}]"


_ENTRY = structure(
    Statement=STATEMENT,
    Parameters=PARAMETERS,
    ConsistentRead=FLAG,
    ReturnValuesOnConditionCheckFailure=RETURN_ON_FAILURE,
)
BATCH_EXECUTE_STATEMENT = structure(
    Statements=required(list_of(_ENTRY, 1, 25, echo=_echo)), ReturnConsumedCapacity=RETURN_CAPACITY
)


class _Entry(Struct):
    """A statement, and how far it has come. It has a `role` once its table and key are sound."""

    request: Json
    response: Json = {}
    statement: Checked | None = None
    args: Args = ()
    role: str | None = None
    item: tuple[Table, bytes] | None = None
    write: Write | None = None


def batch_execute_statement(backend: LocalBackend, request: Json) -> Json:
    check_request(BATCH_EXECUTE_STATEMENT, request)
    entries = [_Entry(entry) for entry in request["Statements"]]
    for entry in entries:
        try:
            text = entry.request["Statement"]
            parameters = check_parameters(text, entry.request.get("Parameters"))
            _, entry.statement, entry.args = prepare(backend, text, parameters)
        except REFUSALS as error:
            entry.response["Error"] = reason(error)
    if any(entry.statement and entry.statement.kind != "SELECT" for entry in entries):
        return backend.atomically(lambda: _run(backend, entries, request))
    with backend.snapshot:
        return _run(backend, entries, request)


def _run(backend: LocalBackend, entries: list[_Entry], request: Json) -> Json:
    for entry in entries:
        if entry.statement and (error := attempt(_plan, backend, entry, entry.statement)):
            entry.response["Error"] = reason(error)
    if {"read", "write"} <= {entry.role for entry in entries}:
        raise ValidationException(
            "Read and write requests together in the same batch is not supported."
        )
    check_distinct((entry.item for entry in entries if entry.item), DUPLICATE_KEYS)

    capacity = Capacity()
    for entry in entries:
        if entry.write:
            _write(backend, entry, entry.write, capacity)
        elif entry.item:
            _read(backend, entry, *entry.item, capacity)
    response: Json = {"Responses": [entry.response for entry in entries]}
    if Capacity.if_wanted(request):
        for entry in entries:
            if entry.write and "Error" in entry.response:
                capacity.charge_unlisted(entry.write.table, _failure_units(backend, entry.write))
        if report := capacity.report(request):
            used = [entry.response.get("TableName") for entry in entries]
            report.sort(key=lambda table: used.index(table["TableName"]))
            response["ConsumedCapacity"] = report
    return response


def _plan(backend: LocalBackend, entry: _Entry, statement: Checked) -> None:
    if statement.kind == "SELECT":
        read = plan_read(backend, statement)
        leg = read.sole_get(entry.args)
        entry.role = "read"
        if leg is None:
            raise ValidationException(_KEY_NEEDED)
        entry.response["TableName"] = read.table.name
        entry.item = read.table, leg.key()
        return
    check_returning(statement.kind, statement.returning)
    plan = plan_write(backend, statement)
    subject = plan.subject(entry.args)
    entry.role, entry.response["TableName"] = "write", plan.table.name
    entry.write = plan.write(subject, entry.args)
    entry.write.return_old_on_failure = (
        entry.request.get("ReturnValuesOnConditionCheckFailure") == "ALL_OLD"
    )
    entry.item = plan.table, entry.write.key


def _read(
    backend: LocalBackend, entry: _Entry, table: Table, key: bytes, capacity: Capacity
) -> None:
    assert entry.statement
    size = 0
    if record := backend.store.get(table.primary.space, key):
        size, item = decode_record(record)
        project = plan_read(backend, entry.statement).project
        entry.response["Item"] = project(item) if project else item
    capacity.charge(table, read_units(size, bool(entry.request.get("ConsistentRead"))))


def _write(backend: LocalBackend, entry: _Entry, write: Write, capacity: Capacity) -> None:
    assert entry.statement
    change = attempt(backend.evaluate, write)
    if isinstance(change, DynamoDBError):
        entry.response["Error"] = reason(change)
        return
    capacity.charge_write(backend.apply(change))
    for row in returned_rows(entry.statement.returning, write.actions, change):
        entry.response["Item"] = row


def _failure_units(backend: LocalBackend, write: Write) -> float:
    record = backend.store.get(write.table.primary.space, write.key)
    return write_units(max(decode_record(record)[0] if record else 0, write.size))
