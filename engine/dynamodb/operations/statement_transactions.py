"""ExecuteTransaction: all reads, or all writes and EXISTS checks; all or nothing."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from msgspec import Struct

from partiql.engine.dynamodb.atomic import all_or_cancel, attempt, is_replay, read_all, write_all
from partiql.engine.dynamodb.partiql.dialect import ValidatedStatement
from partiql.engine.dynamodb.partiql.prepare import PARAMETERS, STATEMENT, check_parameters, prepare
from partiql.engine.dynamodb.partiql.read_plan import plan_read
from partiql.engine.dynamodb.partiql.write_plan import WritePlan, check_returning, plan_write
from partiql.engine.dynamodb.responses import wanted_reports
from partiql.engine.dynamodb.shapes import (
    RETURN_CAPACITY,
    RETURN_ON_FAILURE,
    check_request,
    list_of,
    required,
    structure,
    text,
)
from partiql.engine.errors import (
    DynamoDBError,
    Reason,
    ResourceNotFoundException,
    ValidationException,
)
from partiql.engine.expressions.paths import compile_projection
from partiql.engine.limits import MAX_TRANSACTION_ACTIONS
from partiql.engine.tables.capacity import Capacity
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import KEY_MISMATCH, Table
from partiql.engine.tables.writes import Write
from partiql.engine.values.model import Args, Json, Value

T = TypeVar("T")

_KEY_NEEDED = (
    "Select statements within ExecuteTransaction must specify the primary key in the where clause."
)
_TOO_LARGE = "Transaction request cannot be larger than 4 MB"
_REFUSED_OUTRIGHT = (Reason.EMPTY_KEY, Reason.ITEM_TOO_LARGE)
"""These refuse the request, where other faults cancel it (inferred from TransactWriteItems)."""
_ENTRY = structure(
    Statement=STATEMENT,
    Parameters=PARAMETERS,
    ReturnValuesOnConditionCheckFailure=RETURN_ON_FAILURE,
)
EXECUTE_TRANSACTION = structure(
    TransactStatements=required(list_of(_ENTRY, 1, MAX_TRANSACTION_ACTIONS)),
    ClientRequestToken=text(1, 36),
    ReturnConsumedCapacity=RETURN_CAPACITY,
)


class _Action(Struct):
    statement: ValidatedStatement
    args: Args
    parameters_size: int
    request: Json


def execute_transaction(backend: LocalBackend, request: Json) -> Json:
    check_request(EXECUTE_TRANSACTION, request)
    entries = request["TransactStatements"]
    checked = [check_parameters(entry.get("Parameters")) for entry in entries]
    capacity = Capacity.if_wanted(request)
    with backend.snapshot() as view:
        actions = list(_actions(view, entries, checked))
        if actions[0].statement.kind == "SELECT":
            responses = _read_actions(view, actions, capacity)
            return _respond(responses, request, capacity, "ReadCapacityUnits")

    def write() -> Json:
        writes = _plan_all(_action_write, backend, actions)
        content = [[entry["Statement"] for entry in entries], [values for values, _ in checked]]
        content += wanted_reports(request)
        if is_replay(backend, "ExecuteTransaction", request.get("ClientRequestToken"), content):
            if capacity:
                read_all(backend, [(write.table, write.key) for write in writes], capacity)
            return _respond([], request, capacity, "ReadCapacityUnits")
        write_all(backend, writes, capacity, _TOO_LARGE)
        return _respond([], request, capacity, "WriteCapacityUnits")

    return backend.atomically(write)


def _respond(responses: list[Json], request: Json, capacity: Capacity | None, units: str) -> Json:
    if capacity is None:
        return {"Responses": responses}
    return {"Responses": responses, "ConsumedCapacity": capacity.report(request, units)}


def _actions(
    backend: LocalBackend, entries: list[Json], checked: list[tuple[list[Value], int]]
) -> Iterator[_Action]:
    reads = set()
    for number, entry in enumerate(entries):
        parameters, size = checked[number]
        try:
            _, statement, args = prepare(
                backend, entry["Statement"], parameters, in_transaction=True
            )
            _check_form(backend, statement, args)
        except ValidationException as error:
            raise ValidationException(
                f"Validation failed in TransactStatements[{number}]: {error.message}"
            ).at(None, error.hint) from None
        reads.add(statement.kind == "SELECT")
        if len(reads) > 1:
            raise ValidationException(
                "ExecuteTransaction API does not support both read and write operations in the "
                "same request."
            )
        yield _Action(statement, args, size, entry)


def _check_form(backend: LocalBackend, statement: ValidatedStatement, args: Args) -> None:
    if statement.kind in ("INSERT", "UPDATE", "DELETE") and not statement.returning:
        return
    if statement.kind == "EXISTS" and statement.index:
        raise ValidationException("Operations on indices are not supported in transactions")
    try:
        backend.describe(statement.table)
    except ResourceNotFoundException:
        return
    check_returning(statement.kind, statement.returning)
    if statement.returning:
        raise ValidationException("RETURNING clause is not supported in ExecuteTransaction.")
    if statement.index:
        raise ValidationException("Reads on indices are not supported within transactions.")
    if statement.kind == "SELECT":
        key = plan_read(backend, statement).key
        if key is None or not key.is_consistent(args):
            raise ValidationException(_KEY_NEEDED)
    if statement.kind == "EXISTS" and not _is_item_check(plan_write(backend, statement), args):
        raise ValidationException(
            "EXISTS() must contain a single item read with additional condition"
        )


def _is_item_check(plan: WritePlan, args: Args) -> bool:
    """EXISTS needs a whole key and a further condition. A second value for a key counts as one."""
    if plan.statement.order_by or plan.key is None:
        return False
    return plan.key.rest is not None or not plan.key.is_consistent(args)


def _read_key(backend: LocalBackend, action: _Action) -> tuple[Table, bytes]:
    plan = plan_read(backend, action.statement)
    try:
        key = plan.sole_key(action.args)
    except ValidationException as error:
        if error.reason is Reason.KEY_TYPE:
            raise ValidationException(KEY_MISMATCH) from None
        raise
    if not isinstance(key, bytes):
        raise key or ValidationException(_KEY_NEEDED)
    return plan.table, key


def _read_actions(
    backend: LocalBackend, actions: list[_Action], capacity: Capacity | None
) -> list[Json]:
    items = read_all(backend, _plan_all(_read_key, backend, actions), capacity, _TOO_LARGE)
    responses: list[Json] = []
    for action, item in zip(actions, items, strict=True):
        if item is not None and action.statement.columns:
            item = compile_projection(action.statement.columns)(item)
        responses.append({} if item is None else {"Item": item})
    return responses


def _plan_all(
    plan: Callable[[LocalBackend, _Action], T], backend: LocalBackend, actions: list[_Action]
) -> list[T]:
    outcomes = [attempt(plan, backend, action) for action in actions]
    for outcome in outcomes:
        if isinstance(outcome, DynamoDBError) and outcome.reason in _REFUSED_OUTRIGHT:
            raise outcome
    return all_or_cancel(outcomes)


def _action_write(backend: LocalBackend, action: _Action) -> Write:
    plan = plan_write(backend, action.statement)
    subject = plan.subject(action.args, in_transaction=True)
    return plan.write(subject, action.args, action.parameters_size, action.request)
