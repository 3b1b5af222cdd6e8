"""Runs one statement of `db.sql()`: a read on a snapshot, a write in a transaction."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from decimal import DecimalException
from time import perf_counter
from typing import Any, TypeVar

from partiql.engine.dynamodb.partiql.dialect import ValidatedStatement
from partiql.engine.dynamodb.partiql.write_plan import returned_rows
from partiql.engine.errors import REFUSALS, DynamoDBError, refuse
from partiql.engine.executor.operators import Batches
from partiql.engine.executor.row_shapes import NO_ROWS, RowShape
from partiql.engine.executor.run import MAIN
from partiql.engine.executor.spill import BATCH, Budget, Spool
from partiql.engine.explain import explain
from partiql.engine.expressions.paths import flat_name
from partiql.engine.planner.ddl import kind_of, run_definition, written_database
from partiql.engine.planner.plan import PreparedStatement, is_read
from partiql.engine.result import Batch, Rows
from partiql.engine.statement import Statement
from partiql.engine.statement_cache import parse_afresh
from partiql.engine.tables.local import SchemaChangedError
from partiql.engine.tables.writes import Write
from partiql.engine.values.model import Json
from partiql.grammar import statements as ast
from partiql.grammar.syntax_errors import MALFORMED

R = TypeVar("R", bound=Rows)
_FAILURES = (DynamoDBError, RecursionError, MemoryError, DecimalException)
_GATHERED_BATCHES = 4
_WAITING_BYTES = 2**20


def run(statement: Statement, result: Callable[..., R]) -> R:
    """`result` makes the object that holds the rows, from the arguments that `Rows` takes."""
    node = statement.template.statement
    plan: PreparedStatement | None = statement.workspace.plans.get(statement.template)
    try:
        if plan and plan.get and (found := _get(statement, plan, result)):
            return found
        if plan and plan.lone_writer and (written := _write_alone(statement, plan, result)):
            return written
        if type(node) is ast.Select or is_read(node):
            return statement.database.with_current_schema(lambda: _read(statement, result))
        if isinstance(node, ast.Explain):
            return _explain(statement, result)
        if isinstance(node, ast.Definition):
            statement.check_arguments()
            statement.is_done = True  # It changes attached databases, and so takes no snapshots.
            columns, items = run_definition(statement, node)
            return result(kind_of(node), list(zip(items)), None, RowShape(columns=columns))
        if isinstance(node, ast.Control):
            return result(_control(statement, node), [])
        if isinstance(node, ast.Copy):
            return statement.database.with_current_schema(lambda: _copy(statement, result))
        statement.written = MAIN if statement.strict else written_database(statement, node)
        if statement.written != MAIN:
            statement.backend = statement.database.snapshot()
        return statement.backend_of(statement.written).atomically(lambda: _write(statement, result))
    except _FAILURES as error:
        statement.finish()
        raise statement.located(error) from error.__cause__


def _get(statement: Statement, plan: PreparedStatement, result: Callable[..., R]) -> R | None:
    """One key needs no snapshot. None if the plan proves to be out of date.

    A dropped table's space is never reused, so finding an item proves that the plan still holds.
    """
    if statement.strict or len(statement.parameters) != statement.template.parameter_count:
        return None
    if plan.checks.may_refuse_read and not plan.was_accepted:
        return None
    started, stats = perf_counter(), statement.stats
    if (rows := plan.get.rows(statement, statement.database)) is None:  # type: ignore[union-attr, arg-type]
        return None
    if not (rows or plan.is_current(statement)):
        stats.read_units = 0.0
        return None
    statement.plan, statement.is_done = plan, True
    stats.seconds = perf_counter() - started
    return result("SELECT", rows, None, plan.shape, statement)


def _read(statement: Statement, result: Callable[..., R]) -> R:
    """The first rows are read now, so most statements fail here, and release their snapshot."""
    started = perf_counter()
    statement.backend, statement.is_done = statement.database.snapshot(), False
    batches: Iterator[Batch]
    try:
        if statement.strict:
            checked, _ = _accepted(statement)
            kind, shape = "SELECT", _strict_shape(statement, checked)
            batches = _forwarded(statement, checked)
        else:
            plan = statement.prepare()
            kind, shape, batches = plan.kind, plan.shape, plan.root.rows(statement)
        first, has_more = _gather(batches, BATCH)
        # Only the last item can settle a suspected name. And a result that may not keep its
        # snapshot waits in a spool.
        if has_more and (statement.read_refusal() or not statement.backend.pin()):
            batches = Spool(Budget(_WAITING_BYTES), batches).batches()
            statement.finish()
        if (statement.is_done or not has_more) and (refusal := statement.read_refusal()):
            raise refusal
    except BaseException:
        statement.finish()
        raise
    statement.stats.seconds += perf_counter() - started
    if has_more:
        return result(kind, first, _later(statement, batches), shape, statement)
    statement.finish()
    return result(kind, first, None, shape, statement)


def _copy(statement: Statement, result: Callable[..., R]) -> R:
    if statement.strict:
        _accepted(statement)
    if (outside := statement.workspace.outside) is None:
        hint = "To write a file, open the database with connect(files=True)."
        raise refuse("COPY needs access to files", statement.node.span, hint)
    rows, plan = _read(statement, result), statement.plan
    assert plan and plan.copy
    (location, options), columns = plan.copy, None if rows.open_columns else rows.columns
    with rows:
        count = outside.write(
            rows.items(), location, columns, rows.key_names, statement.notes.append, options
        )
    statement.stats.items_returned = count
    return result("COPY", [], None, NO_ROWS, statement)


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


def _later(statement: Statement, batches: Iterator[Batch]) -> Iterator[Batch]:
    has_more = True
    try:
        while has_more:
            started = perf_counter()
            rows, has_more = _gather(batches, 1)
            if not has_more and (refusal := statement.read_refusal()):
                raise refusal
            statement.stats.seconds += perf_counter() - started
            if not has_more:
                statement.finish()
            yield rows
    except _FAILURES as error:
        raise statement.located(error) from error.__cause__
    finally:
        statement.finish()


def _write_alone(
    statement: Statement, plan: PreparedStatement, result: Callable[..., R]
) -> R | None:
    """One write needs no transaction. None if there is more to do, or the plan is out of date."""
    writer = plan.lone_writer
    if writer is None or statement.strict or statement.on_write:
        return None
    if len(statement.parameters) != statement.template.parameter_count:
        return None
    started = perf_counter()
    statement.adopt(plan)
    try:
        if not (write := writer.lone_write(statement)):
            return None
        rows = writer.write_one(write, statement)
    except SchemaChangedError:
        return None
    except REFUSALS:
        if statement.stats.write_units or plan.is_current(statement):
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
    statement.finish()
    return result(kind, next(returned, []) if returned else [], returned, shape, statement)


def _explain(statement: Statement, result: Callable[..., R]) -> R:
    # The plan shows the statement's literals, and the text after EXPLAIN is cut out by position.
    statement.template = parse_afresh(statement.text, extended=True)[0]
    statement.backend = statement.database.snapshot()
    lines = explain(statement, _forwarded)
    statement.finish()
    statement.warnings = None if statement.stats.items_read else []
    rows = [({"plan": {"S": line}},) for line in lines]
    return result("EXPLAIN", rows, None, RowShape(columns=("plan",)), statement)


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
        return RowShape(columns=tuple(map(flat_name, checked.columns)))
    if not (checked.kind == "SELECT" or checked.returning):
        return NO_ROWS
    table = statement.backend.describe(checked.table)
    index = table.index(checked.index) if checked.index else None
    is_whole = not checked.returning or checked.returning.scope == "ALL"
    keys = table.entry_key_names(index or table.primary) if is_whole else ()
    return RowShape(open_columns=True, key_names=keys)


def _strict_write(
    statement: Statement, checked: ValidatedStatement, write: Write | None
) -> Batches:
    """ExecuteStatement does not say what it changed, so where we can, we write the item."""
    backend = statement.backend
    if not (write and (backend.is_exact or statement.on_write)):
        yield from _forwarded(statement, checked)
        return
    change = backend.write(write, statement.stats, needs_old=True)
    statement.unread = (None, [change.old]) if change.old else None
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
        # A nested path comes back under its last name, so only an empty row tells anything of it.
        are_names_kept = not (any(items) and any(path.steps for path in checked.columns))
        if items and checked.kind == "SELECT" and are_names_kept:
            statement.unread = statement.unread or (None, items)
        yield list(zip(items))
        if not response.get("NextToken"):
            return
        request = {**request, "NextToken": response["NextToken"]}
