"""Runs one statement of `db.sql()`: a read on a snapshot, a write in a transaction."""

from __future__ import annotations

from functools import partial
from time import perf_counter
from typing import Any

from partiql.engine.errors import REFUSALS, refuse
from partiql.engine.execution import Execution
from partiql.engine.executor.operators import Batches
from partiql.engine.executor.row_shapes import NO_ROWS, RowShape
from partiql.engine.executor.run import MAIN
from partiql.engine.executor.spill import BATCH, Budget, Spool
from partiql.engine.explain import explain
from partiql.engine.expressions.evaluate import Row
from partiql.engine.planner.ddl import kind_of, run_definition, written_database
from partiql.engine.planner.plan import PreparedStatement, is_read
from partiql.engine.request import FAILURES
from partiql.engine.result import Answer, BaseResult
from partiql.engine.strict import accepted, start_strictly
from partiql.engine.tables.local import LocalBackend, SchemaChangedError
from partiql.grammar import statements as ast
from partiql.grammar.syntax_errors import MALFORMED

_GATHERED_BATCHES = 4
_WAITING_BYTES = 2**20


def execute(run: Execution) -> Answer:
    request = run.request
    statement, plan = request.template.statement, run.workspace.plans.get(request.template)
    try:
        if plan and plan.is_of_one_item and (answer := _one_item(run, plan)):
            return answer
        if type(statement) is ast.Select or is_read(statement):
            return run.database.with_current_schema(lambda: _read(run))
        if isinstance(statement, ast.Copy):
            return run.database.with_current_schema(lambda: _copy(run))
        if isinstance(statement, ast.Explain):
            return _explain(run)
        if isinstance(statement, ast.Control):
            return Answer(_control(run, statement), [])
        is_definition = isinstance(statement, ast.Definition)
        written = MAIN if request.strict and not is_definition else written_database(run, statement)
        work = partial(_define, run, statement) if is_definition else partial(_write, run, written)
        if written == MAIN or not run.database.transactions.depth():
            return work()
        if not isinstance(attached := run.workspace.attached[written], LocalBackend):
            hint = "ROLLBACK could not undo this. Run it before BEGIN or after COMMIT."
            message = "A transaction cannot write to an attached remote database"
            raise refuse(message, statement.span, hint)
        return run.database.transactions.atomically(work, attached.transactions)
    except FAILURES as error:
        run.finish()
        raise request.located(error) from error.__cause__


def _one_item(run: Execution, plan: PreparedStatement) -> Answer | None:
    """A get or a write of one item needs no snapshot, no transaction and no look at the catalog.

    None leaves the statement to the general way: its values are unusual, or the plan is out of
    date. A dropped table's space is never reused, so finding an item proves the plan current.
    """
    request, started = run.request, perf_counter()
    if request.strict or len(request.parameters) != request.template.parameter_count:
        return None
    run[:], run.plan = request.parameters, plan
    run += request.literals
    rows = _one_get(run, plan) if plan.get else _one_write(run, plan)
    if rows is None:
        return None
    run.stats.seconds = perf_counter() - started
    return Answer(plan.kind, rows, plan.shape, run)


def _one_get(run: Execution, plan: PreparedStatement) -> list[Row] | None:
    if plan.checks.may_refuse_read and not plan.is_valid_on_dynamodb:
        return None
    rows = plan.get.rows(run)  # type: ignore[union-attr]
    if rows == [] and not plan.is_current(run):
        run.stats.read_units = 0.0
        return None
    return rows


def _one_write(run: Execution, plan: PreparedStatement) -> list[Row] | None:
    writer = plan.single_writer
    if writer is None or run.on_write:
        return None
    run.adopt(plan)
    try:
        write = writer.single_write(run)
        return writer.write_one(write, run) if write else None
    except SchemaChangedError:
        return None
    except REFUSALS:
        if run.stats.write_units or plan.is_current(run):
            raise
        return None


def _started(run: Execution) -> tuple[str, RowShape, Batches]:
    """The kind of a read or a write, and its rows, which do the work as they are taken."""
    if run.request.strict:
        return start_strictly(run)
    plan = run.prepare()
    return plan.kind, plan.shape, plan.root.rows(run)


def _read(run: Execution) -> Answer:
    """The first rows are read at once, so most reads fail or release their snapshot here."""
    started = perf_counter()
    run.start()
    try:
        kind, shape, batches = _started(run)
        first, has_more = _gather(batches, BATCH)
        # The remaining rows wait in a spool in two cases: a suspected name can be settled only by
        # the last item, or too many snapshots are open for this one to last.
        if has_more and (run.read_refusal() or not run.backend.pin()):
            batches = Spool(Budget(_WAITING_BYTES), batches).batches()
            run.finish()
        if not (has_more and run.uses_snapshots) and (refusal := run.read_refusal()):
            raise refusal
    except BaseException:
        run.finish()
        raise
    run.stats.seconds += perf_counter() - started
    if not has_more:
        run.finish()
    return Answer(kind, first, shape, run, _later(run, batches) if has_more else None)


def _gather(batches: Batches, enough: int) -> tuple[list[Row], bool]:
    """Some rows, and whether there may be more. Small batches, as of several keys, are joined."""
    rows: list[Row] = []
    for count, batch in enumerate(filter(None, batches), 1):
        rows += batch
        if len(rows) >= enough or count >= _GATHERED_BATCHES:
            return rows, True
    return rows, False


def _later(run: Execution, batches: Batches) -> Batches:
    has_more = True
    try:
        while has_more:
            started = perf_counter()
            rows, has_more = _gather(batches, 1)
            if not has_more and (refusal := run.read_refusal()):
                raise refusal
            run.stats.seconds += perf_counter() - started
            if not has_more:
                run.finish()
            yield rows
    except FAILURES as error:
        raise run.request.located(error) from error.__cause__
    finally:
        run.finish()


def _define(run: Execution, statement: Any) -> Answer:
    run[:] = run.request.checked_slots()
    columns, items = run_definition(run, statement)
    return Answer(kind_of(statement), list(zip(items)), RowShape(columns=columns))


def _write(run: Execution, database: str) -> Answer:
    run.start(database)
    return run.backend_of(database).atomically(lambda: _write_rows(run))


def _write_rows(run: Execution) -> Answer:
    started = perf_counter()
    kind, shape, batches = _started(run)
    returned = Spool(run.budget, batches).batches()
    run.stats.seconds = perf_counter() - started
    run.finish()
    if shape is NO_ROWS:
        return Answer(kind, [], shape, run)
    return Answer(kind, next(returned, []), shape, run, returned)


def _copy(run: Execution) -> Answer:
    if run.request.strict:
        accepted(run)
    if (outside := run.workspace.outside) is None:
        hint = "To write a file, open the database with connect(files=True)."
        raise refuse("COPY needs access to files", run.request.statement.span, hint)
    with BaseResult(_read(run)) as rows:
        assert run.plan and run.plan.copy
        (location, options), columns = run.plan.copy, None if rows.open_columns else rows.columns
        run.stats.items_returned = outside.write(
            rows.items(), location, columns, rows.key_names, run.notes.append, options
        )
    return Answer("COPY", [], NO_ROWS, run)


def _explain(run: Execution) -> Answer:
    run.request.reparse()
    with run.on_snapshot():
        lines = explain(run)
    run.warnings = None if run.stats.items_read else []
    rows = [({"plan": {"S": line}},) for line in lines]
    return Answer("EXPLAIN", rows, RowShape(columns=("plan",)), run)


def _control(run: Execution, control: ast.Control) -> str:
    if run.request.strict:
        hint = "DynamoDB takes a whole transaction in one ExecuteTransaction request."
        raise refuse(f"{MALFORMED}Unexpected keyword", control.span, hint)
    transactions = run.backend.transactions
    depth = transactions.depth()
    if bool(depth) == (control.verb == "BEGIN"):
        raise refuse(f"{'A' if depth else 'No'} transaction is open", control.span)
    if control.verb == "BEGIN":
        transactions.begin()
        return "BEGIN"
    try:
        if control.verb == "COMMIT":
            transactions.commit()
    finally:
        transactions.rollback(depth - 1)
    return control.verb
