"""ExecuteTransaction: all reads, or all writes and EXISTS checks; all or nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from partiql.engine.dynamodb.operations.atomic import (
    all_or_cancel,
    attempt,
    is_replay,
    read_all,
    write_all,
)
from partiql.engine.dynamodb.partiql.branches import distinct_tests
from partiql.engine.dynamodb.partiql.dialect import Checked
from partiql.engine.dynamodb.partiql.prepare import PARAMETERS, STATEMENT, check_parameters, prepare
from partiql.engine.dynamodb.partiql.read_plan import WRONG_KEY_TYPE, ReadPlan, plan_read
from partiql.engine.dynamodb.partiql.write_plan import WritePlan, check_returning, plan_write
from partiql.engine.dynamodb.shapes import (
    RETURN_CAPACITY,
    RETURN_ON_FAILURE,
    check_request,
    list_of,
    required,
    structure,
    text,
)
from partiql.engine.errors import DynamoDBError, ResourceNotFoundException, ValidationException
from partiql.engine.expressions.evaluate import constant
from partiql.engine.expressions.paths import compile_projection
from partiql.engine.tables.capacity import Capacity
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import KEY_MISMATCH, NOT_VALID, Table
from partiql.engine.tables.writes import Write
from partiql.engine.values.model import Args, Json, Value
from partiql.engine.values.validation import ITEM_TOO_LARGE

T = TypeVar("T")

_KEY_NEEDED = (
    "Select statements within ExecuteTransaction must specify the primary key in the where clause."
)
_ENTRY = structure(
    Statement=STATEMENT,
    Parameters=PARAMETERS,
    ReturnValuesOnConditionCheckFailure=RETURN_ON_FAILURE,
)
EXECUTE_TRANSACTION = structure(
    TransactStatements=required(list_of(_ENTRY, 1, 100)),
    ClientRequestToken=text(1, 36),
    ReturnConsumedCapacity=RETURN_CAPACITY,
)


class _Step(NamedTuple):
    statement: Checked
    args: Args
    request: Json


def execute_transaction(backend: LocalBackend, request: Json) -> Json:
    check_request(EXECUTE_TRANSACTION, request)
    entries = request["TransactStatements"]
    parameters = [
        check_parameters(entry["Statement"], entry.get("Parameters")) for entry in entries
    ]
    capacity = Capacity.if_wanted(request)
    with backend.snapshot:
        steps = list(_steps(backend, entries, parameters))
        if steps[0].statement.kind == "SELECT":
            responses = _read(backend, steps, capacity)
            return _respond(responses, request, capacity, "ReadCapacityUnits")

    def write() -> Json:
        writes = _plan_all(_write, backend, steps)
        content = [[entry["Statement"] for entry in entries], parameters]
        if is_replay(
            backend.store, "ExecuteTransaction", request.get("ClientRequestToken"), content
        ):
            if capacity:
                read_all(backend, [(write.table, write.key) for write in writes], capacity)
            return _respond([], request, capacity, "ReadCapacityUnits")
        write_all(backend, writes, capacity)
        return _respond([], request, capacity, "WriteCapacityUnits")

    return backend.atomically(write)


def _respond(responses: list[Json], request: Json, capacity: Capacity | None, units: str) -> Json:
    if capacity is None:
        return {"Responses": responses}
    return {"Responses": responses, "ConsumedCapacity": capacity.report(request, units)}


def _steps(
    backend: LocalBackend, entries: list[Json], parameters: list[list[Value]]
) -> Iterator[_Step]:
    reads = set()
    for number, entry in enumerate(entries):
        with _blaming(number):
            _, statement, args = prepare(
                backend, entry["Statement"], parameters[number], in_transaction=True
            )
            _check_form(backend, statement, args)
        reads.add(statement.kind == "SELECT")
        if len(reads) > 1:
            raise ValidationException(
                "ExecuteTransaction API does not support both read and write operations in the "
                "same request."
            )
        yield _Step(statement, args, entry)


@contextmanager
def _blaming(number: int) -> Iterator[None]:
    try:
        yield
    except ValidationException as error:
        raise ValidationException(
            f"Validation failed in TransactStatements[{number}]: {error.message}"
        ).at(None, error.hint) from None


def _check_form(backend: LocalBackend, statement: Checked, args: Args) -> None:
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
    if statement.kind == "SELECT" and not _names_only_key(plan_read(backend, statement), args):
        raise ValidationException(_KEY_NEEDED)
    if statement.kind == "EXISTS" and not _is_item_check(plan_write(backend, statement), args):
        raise ValidationException(
            "EXISTS() must contain a single item read with additional condition"
        )


def _names_only_key(plan: ReadPlan, args: Args) -> bool:
    """Whether a SELECT equates the whole key and nothing else, whatever the types of its values."""
    names = plan.index.key_names
    if not plan.keyed or len(plan.branches) > 1 or plan.branches[0].filter:
        return False
    partition, sort, _ = plan.branches[0]
    tests = [distinct_tests(part, args) for part in (partition, sort)[: len(names)]]
    return all(test and test[0][0] == "=" for test in tests)


def _is_item_check(plan: WritePlan, args: Args) -> bool:
    """A second value for a key is a further condition; the same value again is not."""
    equalities = plan.equalities.values()
    if plan.statement.order_by or not all(equalities):
        return False
    return plan.condition is not None or any(
        constant(other, args) != constant(first, args)
        for first, *others in equalities
        for other in others
    )


def _read_key(backend: LocalBackend, step: _Step) -> tuple[Table, bytes]:
    plan = plan_read(backend, step.statement)
    try:
        leg = plan.sole_get(step.args)
    except ValidationException as error:
        if error.message.startswith((WRONG_KEY_TYPE, "Key value must be")):
            raise ValidationException(KEY_MISMATCH) from None
        raise
    assert leg
    return plan.table, leg.key()


def _read(backend: LocalBackend, steps: list[_Step], capacity: Capacity | None) -> list[Json]:
    items = read_all(backend, _plan_all(_read_key, backend, steps), capacity)
    responses: list[Json] = []
    for step, item in zip(steps, items, strict=True):
        if item is not None and step.statement.columns:
            item = compile_projection(step.statement.columns)(item)
        responses.append({} if item is None else {"Item": item})
    return responses


def _plan_all(
    plan: Callable[[LocalBackend, _Step], T], backend: LocalBackend, steps: list[_Step]
) -> list[T]:
    outcomes = [attempt(plan, backend, step) for step in steps]
    for outcome in outcomes:
        if isinstance(outcome, DynamoDBError) and outcome.message.startswith(
            (NOT_VALID, ITEM_TOO_LARGE)
        ):
            raise outcome  # an empty key or an oversized item refuses the request outright
    return all_or_cancel(outcomes)


def _write(backend: LocalBackend, step: _Step) -> Write:
    plan = plan_write(backend, step.statement)
    write = plan.write(plan.subject(step.args, in_transaction=True), step.args)
    write.return_old_on_failure = (
        step.request.get("ReturnValuesOnConditionCheckFailure") == "ALL_OLD"
    )
    return write
