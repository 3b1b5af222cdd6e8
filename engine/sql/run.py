"""Runs one statement of `db.sql()`."""

from __future__ import annotations

from contextlib import suppress
from itertools import chain
from time import perf_counter

from partiql.engine.dynamodb.partiql.first_pass import refuse
from partiql.engine.errors import ValidationException
from partiql.engine.sql.ddl import run_definition
from partiql.engine.sql.explain import explain
from partiql.engine.sql.operators import BATCH, Batches, Run
from partiql.engine.sql.plan import BoundPlan, compile_statement
from partiql.engine.sql.result import NO_PLAN, Plan, Result, RowShape
from partiql.engine.sql.statement import Statement
from partiql.engine.sql.strict import StrictPlan, forward
from partiql.engine.values.model import Item
from partiql.grammar import statements as ast
from partiql.grammar.syntax_errors import MALFORMED

_GATHERED_UNITS = 128  # up to 1 MB, or that many keys


def run_statement(statement: Statement) -> Result:
    node = statement.template.statement
    if isinstance(node, ast.Select):
        statement.source = statement.source.snapshot()
        return statement.source.with_current_schema(lambda: _read(statement))
    if isinstance(node, ast.Explain):
        return explain(statement)
    if isinstance(node, ast.Definition):
        statement.new_run()  # refuses parameters
        return run_definition(statement.source, node)
    if isinstance(node, ast.Control):
        return _control(statement, node)
    return statement.source.atomically(lambda: _write(statement))


def _read(statement: Statement) -> Result:
    """The first rows are read now, so that most statements fail here."""
    kind, batches, shape, plan = _start(statement)
    first, more = _gather(statement, batches)
    rows = chain([first], _later(statement, batches)) if more else [first]
    return Result(kind, rows, shape, plan, statement.stats)


def _gather(statement: Statement, batches: Batches) -> tuple[list[Item], bool]:
    """Some rows, and whether there may be more. Small batches, as of several keys, are joined."""
    stats, started = statement.stats, perf_counter()
    enough = stats.read_units + _GATHERED_UNITS
    rows: list[Item] = []
    try:
        for batch in batches:
            rows += batch
            if len(rows) >= BATCH or (rows and stats.read_units >= enough):
                return rows, True
        return rows, False
    finally:
        stats.seconds += perf_counter() - started


def _later(statement: Statement, batches: Batches) -> Batches:
    more = True
    while more:
        rows, more = statement.attempt(lambda _: _gather(statement, batches))
        yield rows


def _write(statement: Statement) -> Result:
    started = perf_counter()
    kind, batches, shape, plan = _start(statement)
    rows = list(batches)
    statement.stats.seconds = perf_counter() - started
    return Result(kind, rows, shape, plan, statement.stats)


def _start(statement: Statement) -> tuple[str, Batches, RowShape, Plan]:
    source = statement.source
    if statement.strict:
        verdict = statement.accepted()
        assert verdict.statement
        # The two dialects' writes are the same, and locally ours can count what it changed.
        if verdict.statement.kind == "SELECT" or not source.is_local:
            step, shape = forward(source, verdict.statement, statement.text, statement.parameters)
            batches = step.rows(Run(source, [], statement.stats))
            return verdict.statement.kind, batches, shape, StrictPlan(verdict, _adviser(statement))
    run = statement.new_run()
    compiled = compile_statement(source, statement.template)
    plan = BoundPlan(compiled, run, statement.text, statement.parameters)
    return compiled.kind, compiled.rows(run), compiled.selection.shape, plan


def _adviser(statement: Statement) -> Plan:
    """A strict statement borrows its advice and hints from the extended plan, if it has one."""
    with suppress(ValidationException):
        compiled = compile_statement(statement.source, statement.template)
        return BoundPlan(compiled, statement.new_run(), statement.text, statement.parameters)
    return NO_PLAN


def _control(statement: Statement, control: ast.Control) -> Result:
    if statement.strict:
        hint = "DynamoDB takes a whole transaction in one ExecuteTransaction request."
        raise refuse(f"{MALFORMED}Unexpected keyword", control.span, hint)
    source = statement.source.transactions
    depth = source.depth()
    if bool(depth) == (control.verb == "BEGIN"):
        raise refuse(f"{'A' if depth else 'No'} transaction is open", control.span)
    if control.verb == "BEGIN":
        source.begin()
        return Result("BEGIN")
    try:
        if control.verb == "COMMIT":
            source.commit()
    finally:
        source.rollback(depth - 1)
    return Result(control.verb)
