"""ExecuteTransaction: all reads, or all writes and EXISTS checks; all or nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from partiql.engine.api.atomic import all_or_cancel, attempt, is_replay, read_all, write_all
from partiql.engine.api.shapes import (
    RETURN_CAPACITY,
    RETURN_ON_FAILURE,
    check_request,
    list_of,
    required,
    structure,
    text,
)
from partiql.engine.errors import DynamoDBError, ResourceNotFoundException, ValidationException
from partiql.engine.expressions.paths import compile_projection
from partiql.engine.statements.dialect import Checked
from partiql.engine.statements.prepare import PARAMETERS, STATEMENT, check_parameters, prepare
from partiql.engine.statements.read_plan import WRONG_KEY_TYPE, plan_read
from partiql.engine.statements.write_plan import check_returning, plan_write
from partiql.engine.tables.capacity import Capacity
from partiql.engine.tables.local import LocalSource
from partiql.engine.tables.schema import KEY_MISMATCH, NOT_VALID, Table
from partiql.engine.tables.writes import Write
from partiql.engine.values.model import Args, Json, Value
from partiql.engine.values.validation import ITEM_TOO_LARGE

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


def execute_transaction(source: LocalSource, request: Json) -> Json:
    check_request(EXECUTE_TRANSACTION, request)
    entries = request["TransactStatements"]
    parameters = [
        check_parameters(entry["Statement"], entry.get("Parameters")) for entry in entries
    ]
    capacity = Capacity.if_wanted(request)
    with source.snapshot:
        steps = list(_steps(source, entries, parameters))
        if steps[0].statement.kind == "SELECT":
            responses = _read(source, steps, capacity)
            return _respond(responses, request, capacity, "ReadCapacityUnits")

    def write() -> Json:
        writes = _writes(source, steps)
        content = [[entry["Statement"] for entry in entries], parameters]
        if is_replay(
            source.store, "ExecuteTransaction", request.get("ClientRequestToken"), content
        ):
            if capacity:
                read_all(source, [(write.table, write.key) for write in writes], capacity)
            return _respond([], request, capacity, "ReadCapacityUnits")
        write_all(source, writes, capacity)
        return _respond([], request, capacity, "WriteCapacityUnits")

    return source.atomically(write)


def _respond(responses: list[Json], request: Json, capacity: Capacity | None, units: str) -> Json:
    if capacity is None:
        return {"Responses": responses}
    return {"Responses": responses, "ConsumedCapacity": capacity.report(request, units)}


def _steps(
    source: LocalSource, entries: list[Json], parameters: list[list[Value]]
) -> Iterator[_Step]:
    reads = set()
    for number, entry in enumerate(entries):
        with _blaming(number):
            _, statement, args = prepare(source, entry["Statement"], parameters[number])
            _check_form(source, statement, args)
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


def _check_form(source: LocalSource, statement: Checked, args: Args) -> None:
    if statement.kind == "EXISTS" and statement.index:
        raise ValidationException("Operations on indices are not supported in transactions")
    try:
        source.describe(statement.table)
    except ResourceNotFoundException:
        return
    check_returning(statement.kind, statement.returning)
    if statement.returning:
        raise ValidationException("RETURNING clause is not supported in ExecuteTransaction.")
    if statement.index:
        raise ValidationException("Reads on indices are not supported within transactions.")
    if statement.kind == "SELECT" and _read_key(source, statement, args) is None:
        raise ValidationException(
            "Select statements within ExecuteTransaction must specify the primary key in the "
            "where clause."
        )
    if statement.kind == "EXISTS":
        plan = plan_write(source, statement)
        repeats = any(len(values) > 1 for values in plan.equalities.values())
        if not all(plan.equalities.values()) or not (plan.condition or repeats):
            raise ValidationException(
                "EXISTS() must contain a single item read with additional condition"
            )


def _read_key(
    source: LocalSource, statement: Checked, args: Args
) -> tuple[Table, bytes] | DynamoDBError | None:
    """The item that a SELECT names, or the reason to cancel; None if it names no single one."""
    try:
        plan = plan_read(source, statement)
        leg = plan.sole_get(args)
    except ResourceNotFoundException as error:
        return error
    except ValidationException as error:
        if error.message.startswith((WRONG_KEY_TYPE, "Key value must be")):
            return ValidationException(KEY_MISMATCH)
        raise
    return (plan.table, leg.key()) if leg else None


def _read(source: LocalSource, steps: list[_Step], capacity: Capacity | None) -> list[Json]:
    named = [_read_key(source, step.statement, step.args) for step in steps]
    items = read_all(source, all_or_cancel([key for key in named if key is not None]), capacity)
    responses: list[Json] = []
    for step, item in zip(steps, items, strict=True):
        if item is not None and step.statement.columns:
            item = compile_projection(step.statement.columns)(item)
        responses.append({} if item is None else {"Item": item})
    return responses


def _writes(source: LocalSource, steps: list[_Step]) -> list[Write]:
    outcomes = [attempt(_write, source, step) for step in steps]
    for outcome in outcomes:
        if isinstance(outcome, DynamoDBError) and outcome.message.startswith(
            (NOT_VALID, ITEM_TOO_LARGE)
        ):
            raise outcome  # an empty key or an oversized item refuses the request outright
    return all_or_cancel(outcomes)


def _write(source: LocalSource, step: _Step) -> Write:
    plan = plan_write(source, step.statement)
    write = plan.write(plan.subject(step.args, in_transaction=True), step.args)
    write.return_old_on_failure = (
        step.request.get("ReturnValuesOnConditionCheckFailure") == "ALL_OLD"
    )
    return write
