"""Saying what a statement would do: EXPLAIN, and `db.preview()`. Neither ever writes."""

from __future__ import annotations

from contextlib import nullcontext, suppress
from time import perf_counter

from partiql.engine.dynamodb.partiql.first_pass import EXTENSION
from partiql.engine.errors import ResourceNotFoundException
from partiql.engine.sql.access import Access
from partiql.engine.sql.ddl import KINDS, named_table
from partiql.engine.sql.operators import Run, Step
from partiql.engine.sql.plan import BoundPlan, Compiled, compile_statement
from partiql.engine.sql.result import Plan, Preview, Result, RowShape
from partiql.engine.sql.statement import Statement
from partiql.engine.sql.strict import StrictPlan, forward
from partiql.engine.sql.verdict import judge
from partiql.engine.sql.writes import WriteOne, Writer
from partiql.engine.statement_cache import parse_afresh
from partiql.engine.values.model import Item
from partiql.grammar import statements as ast


def explain(statement: Statement) -> Result:
    source, parameters = statement.source, statement.parameters
    statement.template, statement.literals = parse_afresh(statement.text)
    node = statement.template.statement
    assert isinstance(node, ast.Explain)
    text = statement.text[node.statement.span.offset :]
    with source.snapshot() if source.is_local else nullcontext(source) as source:
        statement.source = source
        run = statement.new_run()
        compiled = Compiled(source, statement.template, node.statement, choose=True)
        verdict = judge(source, text, parameters)
        plan: Plan = BoundPlan(compiled, run, text, parameters)
        step = compiled.step
        if statement.strict:
            plan = StrictPlan(verdict, plan)
            if verdict.statement and compiled.kind == "SELECT":
                step = forward(source, verdict.statement, text, parameters).step
        lines = str(plan).splitlines()
        if node.analyze and not (statement.strict and verdict.refusal):
            lines += ["", _analysis(compiled, step, run)]
    lines += ["", f"DynamoDB: {verdict}"]
    advice = plan.advice()
    hints = [verdict.refusal.hint, advice and "It would also scan."] if verdict.refusal else []
    lines += [f"  {hint}" for hint in (*hints, *advice) if hint and hint != EXTENSION]
    rows: list[Item] = [{"plan": {"S": line}} for line in lines]
    return Result("EXPLAIN", [rows], RowShape(["plan"]), plan, statement.stats)


def _analysis(compiled: Compiled, step: Step, run: Run) -> str:
    stats, started = run.stats, perf_counter()
    count = _count(compiled, step, run)
    stats.seconds = perf_counter() - started
    outcome = "items that would be written" if isinstance(step, Writer) else "items returned"
    # ExecuteStatement does not say how many items it read.
    figures = [f"items read: {stats.items_read:,}"] if step is compiled.step else []
    figures += [f"{outcome}: {count:,}", f"capacity units: {stats.read_units:,.10g}"]
    return f"Ran: {', '.join(figures)}, time: {stats.seconds * 1000:,.2f} ms"


def _count(compiled: Compiled, step: Step, run: Run) -> int:
    compiled.start(run)
    return step.count(run) if isinstance(step, Writer) else sum(map(len, step.rows(run)))


def preview(statement: Statement) -> Preview:
    source, node = statement.source, statement.template.statement
    if isinstance(node, ast.DropTable):
        with suppress(ResourceNotFoundException):
            table = named_table(source, node.table)
            scan, run = Access(table, table.primary, attributes=frozenset()), statement.new_run()
            return Preview("DROP TABLE", table.name, count=lambda: sum(map(len, scan.rows(run))))
    if isinstance(node, ast.Definition):
        return Preview(KINDS[type(node)])
    if isinstance(node, ast.Control | ast.Explain):
        return Preview(node.verb if isinstance(node, ast.Control) else "EXPLAIN")

    verdict = statement.accepted() if statement.strict else None
    compiled = compile_statement(source, statement.template)
    scans = [access.table.name for access in compiled.accesses() if type(access) is Access]
    if verdict:
        scans = [compiled.tables[0].name] if verdict.action.startswith("scan") else []
    return Preview(
        compiled.kind,
        compiled.tables[0].name if compiled.tables else None,
        isinstance(compiled.step, WriteOne),
        tuple(scans),
        lambda: statement.attempt(lambda _: _count(compiled, compiled.step, statement.new_run())),
        BoundPlan(compiled, statement.new_run(), statement.text, statement.parameters),
    )
