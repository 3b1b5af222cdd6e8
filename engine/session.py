"""Runs one statement of `db.sql()`: a read on a snapshot, a write in a transaction."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, TypeVar

from partiql.engine.dynamodb.partiql.dialect import ValidatedStatement
from partiql.engine.dynamodb.partiql.write_plan import returned_rows
from partiql.engine.errors import REFUSALS, DynamoDBError, refuse
from partiql.engine.executor.operators import Batches
from partiql.engine.executor.scan import Get
from partiql.engine.executor.spill import BATCH, Spool
from partiql.engine.explain import explain
from partiql.engine.expressions.paths import flat_name
from partiql.engine.planner.ddl import KINDS, run_definition
from partiql.engine.planner.plan import NO_ROWS, PreparedStatement, RowShape, is_read
from partiql.engine.result import Batch, Rows
from partiql.engine.statement import Statement
from partiql.engine.statement_cache import parse_afresh
from partiql.engine.tables.local import SchemaChangedError
from partiql.engine.tables.writes import Write
from partiql.engine.values.model import Json
from partiql.grammar import statements as ast
from partiql.grammar.syntax_errors import MALFORMED

R = TypeVar("R", bound=Rows)
_FAILURES = (DynamoDBError, RecursionError, MemoryError)
_GATHERED_BATCHES = 4


def run(statement: Statement, result: Callable[..., R]) -> R:
    """`result` makes the object that holds the rows, from the arguments that `Rows` takes."""
    node = statement.template.statement
    plan: PreparedStatement | None = statement.database.plans.get(statement.template)
    try:
        if plan and plan.get and (found := _get(statement, plan, plan.get, result)):
            return found
        if plan and plan.lone_writer and (written := _write_alone(statement, plan, result)):
            return written
        if type(node) is ast.Select or is_read(node):
            return statement.database.with_current_schema(lambda: _read(statement, result))
        if isinstance(node, ast.Explain):
            return _explain(statement, result)
        if isinstance(node, ast.Definition):
            statement.check_arguments()
            columns, items = run_definition(statement.backend, node)
            return result(KINDS[type(node)], list(zip(items)), None, RowShape(columns))
        if isinstance(node, ast.Control):
            return result(_control(statement, node), [])
        return statement.database.atomically(lambda: _write(statement, result))
    except _FAILURES as error:
        raise statement.located(error) from error.__cause__


def _get(
    statement: Statement, plan: PreparedStatement, get: Get, result: Callable[..., R]
) -> R | None:
    """One key needs no snapshot. None if the plan proves to be out of date.

    A dropped table's space is never reused, so finding an item proves that the plan still holds.
    """
    if statement.strict or len(statement.parameters) != statement.template.parameter_count:
        return None
    started, stats = perf_counter(), statement.stats
    rows = get.row(statement)
    if not (stats.items_read or plan.is_current(statement.database)):
        stats.read_units = 0.0
        return None
    statement.plan, statement.is_done = plan, True
    if plan.projection:
        rows = plan.projection.project(rows, statement)
    if plan.slips.may_refuse_read and not plan.was_accepted:
        plan.slips.check_read(statement, is_complete=True)
    stats.seconds = perf_counter() - started
    return result("SELECT", rows, None, plan.shape, statement)


def _read(statement: Statement, result: Callable[..., R]) -> R:
    """The first rows are read now, so most statements fail here, and release their snapshot."""
    started = perf_counter()
    statement.backend = snapshot = statement.database.snapshot()
    batches: Iterator[Batch]
    try:
        if statement.strict:
            checked, _ = _accepted(statement)
            kind, shape = "SELECT", _strict_shape(statement, checked)
            batches = _forwarded(statement, checked)
        else:
            plan = statement.prepare()
            kind, shape = plan.kind, plan.shape
            batches = plan.root.records(statement) or plan.root.rows(statement)
        first, has_more = _gather(batches, BATCH)
        is_sure = (
            statement.strict
            or not plan.slips.may_refuse_read
            or plan.slips.check_read(statement, not has_more)
        )
    except BaseException:
        snapshot.close()
        raise
    statement.stats.seconds += perf_counter() - started
    if has_more:
        return result(kind, first, _later(statement, batches, is_sure), shape, statement)
    statement.is_done = True
    snapshot.close()
    return result(kind, first, None, shape, statement)


def _gather(batches: Iterator[Batch], enough: int) -> tuple[Batch, bool]:
    """Some rows, and whether there may be more. Small batches, as of several keys, are joined."""
    rows: list[Any] = []
    count = 0
    for batch in batches:
        if batch:
            rows += batch
            count += 1
            if len(rows) >= enough or count >= _GATHERED_BATCHES:
                return rows, True
    return rows, False


def _later(statement: Statement, batches: Iterator[Batch], is_sure: bool) -> Iterator[Batch]:
    has_more = True
    with statement.backend:
        while has_more:
            started = perf_counter()
            try:
                rows, has_more = _gather(batches, 1)
                if not (has_more or is_sure) and statement.plan:
                    statement.plan.slips.check_read(statement, is_complete=True)
            except _FAILURES as error:
                raise statement.located(error) from error.__cause__
            statement.stats.seconds += perf_counter() - started
            statement.is_done = not has_more
            yield rows


def _write_alone(
    statement: Statement, plan: PreparedStatement, result: Callable[..., R]
) -> R | None:
    """One write needs no transaction. None if there is more to do, or the plan is out of date."""
    writer = plan.lone_writer
    if writer is None or statement.strict or statement.on_write:
        return None
    if len(statement.parameters) != statement.template.parameter_count:
        return None
    started, statement.plan = perf_counter(), plan
    try:
        if not (write := writer.lone_write(statement)):
            return None
        rows = writer.write_one(write, statement)
    except SchemaChangedError:
        return None
    except REFUSALS:
        if statement.stats.write_units or plan.is_current(statement.database):
            raise
        return None
    statement.stats.seconds, statement.is_done = perf_counter() - started, True
    return result(plan.kind, rows, None, plan.shape, statement)


def _write(statement: Statement, result: Callable[..., R]) -> R:
    started = perf_counter()
    if statement.strict:
        checked, write = _accepted(statement)
        kind, shape = str(checked.kind), _strict_shape(statement, checked)
        batches = _strict_write(statement, checked, write)
    else:
        plan = statement.prepare()
        kind, shape, batches = plan.kind, plan.shape, plan.root.rows(statement)
    returned = None
    if shape is NO_ROWS:
        for _ in batches:
            pass
    else:
        returned = Spool(statement.budget, batches).batches()
    statement.stats.seconds = perf_counter() - started
    statement.is_done = True
    return result(kind, next(returned, []) if returned else [], returned, shape, statement)


def _explain(statement: Statement, result: Callable[..., R]) -> R:
    # The plan shows the statement's literals, and the text after EXPLAIN is cut out by position.
    statement.template = parse_afresh(statement.text, extended=True)[0]
    with statement.database.snapshot() as statement.backend:
        lines = explain(statement, _forwarded)
    statement.backend, statement.is_done = statement.database, True
    statement.warnings = None if statement.stats.items_read else []
    rows = [({"plan": {"S": line}},) for line in lines]
    return result("EXPLAIN", rows, None, RowShape(("plan",)), statement)


def _control(statement: Statement, control: ast.Control) -> str:
    if statement.strict:
        hint = "DynamoDB takes a whole transaction in one ExecuteTransaction request."
        raise refuse(f"{MALFORMED}Unexpected keyword", control.span, hint)
    backend = statement.backend.transactions
    depth = backend.depth()
    if bool(depth) == (control.verb == "BEGIN"):
        raise refuse(f"{'A' if depth else 'No'} transaction is open", control.span)
    if control.verb == "BEGIN":
        backend.begin()
        return "BEGIN"
    try:
        if control.verb == "COMMIT":
            backend.commit()
    finally:
        backend.rollback(depth - 1)
    return control.verb


# With `strict`, a statement is in DynamoDB's dialect.


def _accepted(statement: Statement) -> tuple[ValidatedStatement, Write | None]:
    verdict = statement.dry_run()
    if verdict.refusal:
        raise verdict.refusal
    assert verdict.statement
    return verdict.statement, verdict.write


def _strict_shape(statement: Statement, checked: ValidatedStatement) -> RowShape:
    if checked.columns:
        return RowShape(tuple(map(flat_name, checked.columns)))
    if not (checked.kind == "SELECT" or checked.returning):
        return NO_ROWS
    table = statement.backend.describe(checked.table)
    index = table.index(checked.index) if checked.index else None
    is_whole = not checked.returning or checked.returning.scope == "ALL"
    return RowShape((), True, table.entry_key_names(index or table.primary) if is_whole else ())


def _strict_write(
    statement: Statement, checked: ValidatedStatement, write: Write | None
) -> Batches:
    """ExecuteStatement does not say what it changed, so where we can, we write the item."""
    backend = statement.backend
    if not (write and (backend.is_local or statement.on_write)):
        yield from _forwarded(statement, checked)
        return
    change = backend.write(write, statement.stats, needs_old=True)
    statement.first_batches[0] = [change.old] if change.old else []
    if statement.on_write and change.new is not change.old:
        statement.on_write(change.table.name, change.old, change.new)
    yield list(zip(returned_rows(checked.returning, checked.actions, change)))


def _forwarded(statement: Statement, checked: ValidatedStatement | None = None) -> Batches:
    """Sends it as ExecuteStatement, for each of its pages."""
    checked, stats = checked or _accepted(statement)[0], statement.stats
    request: Json = {"Statement": statement.own_text, "ReturnConsumedCapacity": "TOTAL"}
    if statement.parameters:
        request["Parameters"] = statement.parameters
    if checked.kind == "SELECT" and checked.index is None:
        request["ConsistentRead"] = True
    while True:
        response = statement.backend.call("ExecuteStatement", request)
        units = response.get("ConsumedCapacity", {}).get("CapacityUnits", 0.0)
        if checked.kind == "SELECT":
            stats.read_units += units
        else:
            stats.write_units += units
            stats.items_written = 1
        items = response.get("Items", [])
        if items and checked.kind == "SELECT" and not any(path.steps for path in checked.columns):
            statement.first_batches.setdefault(0, items)  # It spares the warnings a second read.
        yield list(zip(items))
        if not response.get("NextToken"):
            return
        request = {**request, "NextToken": response["NextToken"]}
