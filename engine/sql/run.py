"""Runs one statement of `db.sql()`, or says what it would do."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from time import perf_counter
from typing import Any

from partiql.engine.errors import DynamoDBError, ResourceNotFoundException, ValidationException
from partiql.engine.sql.access import Access
from partiql.engine.sql.context import Selection
from partiql.engine.sql.ddl import KINDS, named_table, run_definition
from partiql.engine.sql.operators import Batches, Run
from partiql.engine.sql.plan import BoundPlan, Compiled, compile_statement
from partiql.engine.sql.result import Plan, Preview, Result, RowShape
from partiql.engine.sql.strict import StrictPlan, forward
from partiql.engine.sql.verdict import Verdict, judge
from partiql.engine.sql.writes import WriteOne, Writer
from partiql.engine.statements.cache import Template, literal_value, lookup, parse_afresh
from partiql.engine.statements.first_pass import EXTENSION, refuse
from partiql.engine.statements.prepare import check_parameters, wrong_parameter_count
from partiql.engine.tables.source import Read, Source, Stats
from partiql.engine.values.model import Item, Value
from partiql.engine.values.plain import from_python
from partiql.grammar import statements as ast
from partiql.grammar.syntax_errors import MALFORMED

MAX_STATEMENT = 4_000_000


class _Statement:
    """One text with its parameters, on its way to a result."""

    def __init__(self, source: Source, text: str, params: Sequence[Any], strict: bool) -> None:
        if not isinstance(text, str):
            raise ValidationException(f"A statement is a str, not {type(text).__name__}")
        if len(text) > MAX_STATEMENT:
            raise ValidationException(f"A statement holds at most {MAX_STATEMENT:,} characters")
        self.source, self.text, self.strict = source, text, strict
        self.parameters = _parameters(text, params) if params != () else []
        self.template, self.literals = lookup(text)
        self.stats = Stats()

    def run(self) -> Result:
        statement = self.template.statement
        if isinstance(statement, ast.Explain):
            return self._explain()
        if isinstance(statement, ast.Definition):
            self._args()
            return run_definition(self.source, statement)
        if isinstance(statement, ast.Control):
            return self._control(statement)
        if isinstance(statement, ast.Select):
            return self._read()
        return self.source.atomically(self._write)

    def preview(self) -> Preview:
        statement = self.template.statement
        if isinstance(statement, ast.DropTable):
            with suppress(ResourceNotFoundException):
                table = named_table(self.source, statement.table)
                read = Read(table, table.primary, attributes=frozenset())
                return Preview("DROP TABLE", table.name, count=lambda: self._count(read))
        if isinstance(statement, ast.Definition):
            return Preview(KINDS[type(statement)])
        if isinstance(statement, ast.Control | ast.Explain):
            return Preview(statement.verb if isinstance(statement, ast.Control) else "EXPLAIN")

        verdict = self._strict_verdict() if self.strict else None
        compiled = compile_statement(self.source, self.template)
        step, run = compiled.step, self._new_run()
        scans = [access.table.name for access in compiled.accesses() if type(access) is Access]
        if verdict:
            scans = [compiled.tables[0].name] if verdict.action.startswith("scan") else []

        def count() -> int:
            with self.source.snapshot:
                compiled.start(counting := self._new_run())
                return step.count(counting) if isinstance(step, Writer) else 0

        name = compiled.tables[0].name if compiled.tables else None
        plan = BoundPlan(compiled, run, self.text, self.parameters)
        return Preview(compiled.kind, name, isinstance(step, WriteOne), tuple(scans), count, plan)

    def _count(self, read: Read) -> int:
        return sum(map(len, self.source.read(read, self.stats)))

    def _read(self) -> Result:
        with self.source.snapshot:
            kind, selection, batches, plan = self._plan()
            # The first rows are read now, so that most results are one snapshot, and fail here.
            stream = _timed(self.source, batches, self.stats, self.template, self.text)
            first = next(stream, [])
        return Result(kind, chain([first], stream), selection.shape, plan, self.stats)

    def _write(self) -> Result:
        started = perf_counter()
        kind, selection, batches, plan = self._plan()
        rows = list(batches)
        self.stats.seconds = perf_counter() - started
        return Result(kind, rows, selection.shape, plan, self.stats)

    def _plan(self) -> tuple[str, Selection, Batches, Plan]:
        if self.strict:
            verdict = self._strict_verdict()
            assert verdict.statement
            # Here the two dialects' writes are the same, and ours can count what it changed.
            if verdict.statement.kind == "SELECT" or not self.source.is_local:
                selection = forward(self.source, verdict.statement, self.text, self.parameters)
                batches = selection.step.rows(Run(self.source, [], self.stats))
                plan = StrictPlan(verdict, self._extended_plan(self.template, self.text))
                return verdict.statement.kind, selection, batches, plan
        run = self._new_run()
        compiled = compile_statement(self.source, self.template)
        bound = BoundPlan(compiled, run, self.text, self.parameters)
        return compiled.kind, compiled.selection, compiled.rows(run), bound

    def _strict_verdict(self) -> Verdict:
        verdict = judge(self.source, self.text, self.parameters)
        if verdict.refusal:
            raise verdict.refusal
        return verdict

    def _extended_plan(self, template: Template, text: str) -> Plan | None:
        """A strict statement borrows its advice and hints from the extended plan, if it has one."""
        try:
            compiled = compile_statement(self.source, template)
            return BoundPlan(compiled, self._new_run(), text, self.parameters)
        except ValidationException:
            return None

    def _explain(self) -> Result:
        self.template, self.literals = parse_afresh(self.text)
        explain = self.template.statement
        assert isinstance(explain, ast.Explain)
        text = self.text[explain.statement.span.offset :]
        with self.source.snapshot:
            run = self._new_run()
            compiled = Compiled(self.source, self.template, explain.statement, choose=True)
            plan: Plan = BoundPlan(compiled, run, text, self.parameters)
            verdict = judge(self.source, text, self.parameters)
            if self.strict:
                plan = StrictPlan(verdict, plan)
            lines = str(plan).splitlines()
            if explain.analyze and not (self.strict and verdict.refusal):
                lines += ["", self._analysis(compiled, run, verdict, text)]
        lines += ["", f"DynamoDB: {verdict}"]
        hints = [verdict.refusal.hint] if verdict.refusal else []
        lines += [f"  {hint}" for hint in (*hints, *plan.advice()) if hint and hint != EXTENSION]
        rows: list[Item] = [{"plan": {"S": line}} for line in lines]
        return Result("EXPLAIN", [rows], RowShape(["plan"]), plan, self.stats)

    def _analysis(self, compiled: Compiled, run: Run, verdict: Verdict, text: str) -> str:
        step, stats, started = compiled.step, self.stats, perf_counter()
        outcome = "items returned"
        if self.strict and verdict.statement and compiled.kind == "SELECT":
            step = forward(self.source, verdict.statement, text, self.parameters).step
        compiled.start(run)
        if isinstance(step, Writer):
            count, outcome = step.count(run), "items that would be written"
        else:
            count = sum(map(len, step.rows(run)))
        stats.seconds = perf_counter() - started
        figures = [f"{outcome}: {count:,}", f"capacity units: {stats.read_units:,g}"]
        if not self.strict:
            figures.insert(0, f"items read: {stats.items_read:,}")
        return f"Ran: {', '.join(figures)}, time: {stats.seconds * 1000:,.2f} ms"

    def _control(self, control: ast.Control) -> Result:
        if self.strict:
            hint = "DynamoDB takes a whole transaction in one ExecuteTransaction request."
            raise refuse(f"{MALFORMED}Unexpected keyword", control.span, hint)
        depth = self.source.depth()
        if bool(depth) == (control.verb == "BEGIN"):
            raise refuse(f"{'A' if depth else 'No'} transaction is open", control.span)
        if control.verb == "BEGIN":
            self.source.begin()
            return Result("BEGIN")
        try:
            if control.verb == "COMMIT":
                self.source.commit()
        finally:
            self.source.rollback(depth - 1)
        return Result(control.verb)

    def _new_run(self) -> Run:
        return Run(self.source, self._args(), self.stats)

    def _args(self) -> list[Value]:
        template, parameters = self.template, self.parameters
        surplus = len(parameters) - template.parameter_count
        if surplus < 0 or (surplus and not isinstance(template.statement, ast.Select)):
            raise wrong_parameter_count(template.statement)
        if all(self.literals):
            return [*parameters[: template.parameter_count], *self.literals]
        return [*parameters[: template.parameter_count], *_lenient_literals(template)]


def run_sql(source: Source, text: str, params: Sequence[Any], strict: bool) -> Result:
    statement = _Statement(source, text, params, strict)
    try:
        return statement.run()
    except DynamoDBError as error:
        statement.template.relocate(error, text)
        raise
    except RecursionError:
        raise ValidationException("The statement is nested too deeply") from None


def preview_sql(source: Source, text: str, params: Sequence[Any], strict: bool) -> Preview:
    statement = _Statement(source, text, params, strict)
    statement.template, statement.literals = parse_afresh(text)
    try:
        return statement.preview()
    except RecursionError:
        raise ValidationException("The statement is nested too deeply") from None


def _parameters(text: str, params: Sequence[Any] | None) -> list[Value]:
    if isinstance(params, str | bytes | Mapping) or not isinstance(params, Sequence | None):
        raise ValidationException(
            f"Parameters come in a list or tuple, not as a {type(params).__name__}"
        )
    return check_parameters(text, [from_python(value) for value in params or ()])


def _lenient_literals(template: Template) -> Iterator[Value]:
    """Raise for the literal that is out of range. Negative zero is just zero here."""
    for literal in template.literals:
        try:
            value = literal_value(literal.text, literal.sign and "+")
            yield value if value == {"N": "0"} else literal_value(literal.text, literal.sign)
        except ValidationException as error:
            raise error.at(literal.span) from None


def _timed(
    source: Source, batches: Batches, stats: Stats, template: Template, text: str
) -> Batches:
    """Each batch that has rows, read in one snapshot and added to the statement's time."""
    while True:
        started = perf_counter()
        try:
            with source.snapshot:
                batch = next(filter(None, batches), None)
        except DynamoDBError as error:
            template.relocate(error, text)
            raise
        finally:
            stats.seconds += perf_counter() - started
        if batch is None:
            return
        yield batch
