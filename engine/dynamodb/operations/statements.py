"""ExecuteStatement, and BatchExecuteStatement, whose statements succeed or fail one by one."""

from typing import Any

from msgspec import Struct

from partiql.engine.dynamodb.atomic import (
    DUPLICATE_KEYS,
    attempt,
    cancellation_reason,
    check_distinct,
    failure_units,
)
from partiql.engine.dynamodb.partiql.dialect import ValidatedStatement
from partiql.engine.dynamodb.partiql.paging import Pager
from partiql.engine.dynamodb.partiql.prepare import PARAMETERS, STATEMENT, check_parameters, prepare
from partiql.engine.dynamodb.partiql.read_plan import ReadPlan, plan_read
from partiql.engine.dynamodb.partiql.write_plan import WritePlan, plan_write, returned_rows
from partiql.engine.dynamodb.shapes import (
    FLAG,
    RETURN_CAPACITY,
    RETURN_ON_FAILURE,
    check_request,
    integer,
    list_of,
    required,
    structure,
    text,
)
from partiql.engine.errors import (
    REFUSALS,
    THROTTLED,
    DynamoDBError,
    ResourceNotFoundException,
    TransactionConflictException,
    ValidationException,
)
from partiql.engine.limits import MAX_BATCH_STATEMENTS
from partiql.engine.statement_cache import lookup
from partiql.engine.tables.capacity import Capacity
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Table
from partiql.engine.tables.writes import Write
from partiql.engine.values.model import Args, Json

EXECUTE_STATEMENT = structure(
    Statement=STATEMENT,
    Parameters=PARAMETERS,
    Limit=integer(1),
    ReturnConsumedCapacity=RETURN_CAPACITY,
    ReturnValuesOnConditionCheckFailure=RETURN_ON_FAILURE,
    ConsistentRead=FLAG,
    NextToken=text(1, 32768),
)
_is_unpaged = frozenset(("Limit", "NextToken")).isdisjoint

_BATCH_KEY_NEEDED = (
    "Select statements within BatchExecuteStatement must specify the primary key in the where "
    "clause."
)


def execute_statement(backend: LocalBackend, request: Json) -> Json:
    written = check_request(EXECUTE_STATEMENT, request)["Statement"]
    given = request.get("Parameters") or ()
    try:
        template, literals = parsed = lookup(written)
    except ValidationException:
        check_parameters(given)  # A bad parameter is reported before a syntax error.
        raise
    plan = backend.plans.get(id(template.checked))
    if type(plan) is ReadPlan and plan.get and _is_unpaged(request):
        items = plan.get.items(backend, [*given, *literals] if literals else given, request)
        if items is not None:
            return {"Items": list(map(plan.project, items)) if plan.project else items}

    parameters, size = check_parameters(given)
    template, statement, args = prepare(backend, written, parameters, False, parsed)
    try:
        if statement.kind != "SELECT":
            return _write(backend, statement, plan, args, size, request)
        with backend.snapshot() as view:
            return Pager(view, plan_read(view, statement), args, request).page()
    except DynamoDBError as error:
        template.relocate(error, written)
        raise


def _write(
    backend: LocalBackend,
    statement: ValidatedStatement,
    last: Any,
    args: Args,
    size: int,
    request: Json,
) -> Json:
    """`last` is the statement's last plan, if it has had one."""

    def make(table: Table) -> Write:
        plan: WritePlan = (
            last if last and last.table is table else plan_write(backend, statement, table)
        )
        return plan.bind(args, size, request)

    capacity = Capacity.if_wanted(request)
    try:
        change = backend.write_item(statement.table, make, capacity, True)
    except ResourceNotFoundException:
        plan_write(backend, statement)  # It reports other faults first, and adds a hint.
        raise
    response: Json = {"Items": returned_rows(statement.returning, statement.actions, change)}
    if capacity:
        (response["ConsumedCapacity"],) = capacity.report(request)
    return response


def _echo_batch(statements: list[Any]) -> str:
    entries = (
        f"BatchStatementRequest(statement={entry.get('Statement')}, parameters=null, "
        "consistentRead=null, returnValuesOnConditionCheckFailure=null)"
        for entry in statements
        if isinstance(entry, dict)
    )
    return f"[{', '.join(entries)}]"


_BATCH_ENTRY = structure(
    Statement=STATEMENT,
    Parameters=PARAMETERS,
    ConsistentRead=FLAG,
    ReturnValuesOnConditionCheckFailure=RETURN_ON_FAILURE,
)
BATCH_EXECUTE_STATEMENT = structure(
    Statements=required(list_of(_BATCH_ENTRY, 1, MAX_BATCH_STATEMENTS, echo=_echo_batch)),
    ReturnConsumedCapacity=RETURN_CAPACITY,
)


class _BatchEntry(Struct):
    """A statement, and how far it has come. It has a `role` once its table and key are sound."""

    request: Json
    response: Json = {}
    statement: ValidatedStatement | None = None
    args: Args = ()
    parameters_size: int = 0
    role: str | None = None
    item: tuple[Table, bytes] | None = None
    write: Write | None = None


def batch_execute_statement(backend: LocalBackend, request: Json) -> Json:
    check_request(BATCH_EXECUTE_STATEMENT, request)
    entries = [_BatchEntry(entry) for entry in request["Statements"]]
    for entry in entries:
        try:
            text = entry.request["Statement"]
            parameters, entry.parameters_size = check_parameters(entry.request.get("Parameters"))
            _, entry.statement, entry.args = prepare(backend, text, parameters)
        except REFUSALS as error:
            entry.response["Error"] = cancellation_reason(error)
    if any(entry.statement and entry.statement.kind != "SELECT" for entry in entries):
        return backend.atomically(lambda: _run_batch(backend, entries, request))
    with backend.snapshot() as view:
        return _run_batch(view, entries, request)


def _run_batch(backend: LocalBackend, entries: list[_BatchEntry], request: Json) -> Json:
    for entry in entries:
        if entry.statement and (error := attempt(_plan_entry, backend, entry, entry.statement)):
            entry.response["Error"] = cancellation_reason(error)
    if {"read", "write"} <= {entry.role for entry in entries}:
        raise ValidationException(
            "Read and write requests together in the same batch is not supported."
        )
    check_distinct((entry.item for entry in entries if entry.item), DUPLICATE_KEYS)

    capacity = Capacity.if_wanted(request)
    for entry in entries:
        try:
            if entry.write:
                _write_entry(backend, entry, entry.write, capacity)
            elif entry.item:
                _read_entry(backend, entry, *entry.item, capacity)
        except (*THROTTLED, TransactionConflictException) as error:
            code = cancellation_reason(error)["Code"].replace("Throttling", "ThrottlingError")
            entry.response["Error"], entry.write = {"Code": code, "Message": error.message}, None
    response: Json = {"Responses": [entry.response for entry in entries]}
    if capacity:
        for entry in entries:
            # AWS counts a failed write in its table's total, but in no part (recorded).
            if entry.write and "Error" in entry.response:
                capacity.charge_unlisted(entry.write.table, failure_units(backend, entry.write))
        if report := capacity.report(request):
            used = [entry.response.get("TableName") for entry in entries]
            report.sort(key=lambda table: used.index(table["TableName"]))
            response["ConsumedCapacity"] = report
    return response


def _plan_entry(backend: LocalBackend, entry: _BatchEntry, statement: ValidatedStatement) -> None:
    if statement.kind == "SELECT":
        read = plan_read(backend, statement)
        key = read.sole_key(entry.args)
        entry.role = "read"
        if key is None:
            raise ValidationException(_BATCH_KEY_NEEDED)
        entry.response["TableName"] = read.table.name
        if not isinstance(key, bytes):
            raise key
        entry.item = read.table, key
        return
    plan = plan_write(backend, statement)
    subject = plan.subject(entry.args)
    entry.role, entry.response["TableName"] = "write", plan.table.name
    entry.write = plan.write(subject, entry.args, entry.parameters_size, entry.request)
    entry.item = plan.table, entry.write.key


def _read_entry(
    backend: LocalBackend, entry: _BatchEntry, table: Table, key: bytes, capacity: Capacity | None
) -> None:
    assert entry.statement
    consistent = bool(entry.request.get("ConsistentRead"))
    if item := backend.reader.get(backend.store, table, key, capacity, consistent)[1]:
        project = plan_read(backend, entry.statement).project
        entry.response["Item"] = project(item) if project else item


def _write_entry(
    backend: LocalBackend, entry: _BatchEntry, write: Write, capacity: Capacity | None
) -> None:
    assert entry.statement
    change = attempt(backend.evaluate, write)
    if isinstance(change, DynamoDBError):
        entry.response["Error"] = cancellation_reason(change)
        return
    backend.apply(change, capacity)
    for row in returned_rows(entry.statement.returning, write.actions, change):
        entry.response["Item"] = row
