"""A whole statement's plan: made once for a template and its tables, then bound for each run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from operator import is_

from partiql.engine.dynamodb.partiql.first_pass import refuse
from partiql.engine.errors import DynamoDBError, ResourceNotFoundException, ValidationException
from partiql.engine.sql.access import Access
from partiql.engine.sql.advice import advice
from partiql.engine.sql.context import Context, Selection
from partiql.engine.sql.joins import Bind
from partiql.engine.sql.operators import Batches, Run, Step
from partiql.engine.sql.plan_writes import plan_change, plan_insert
from partiql.engine.sql.result import Plan, RowShape
from partiql.engine.sql.select import plan_select
from partiql.engine.sql.verdict import Verdict, judge
from partiql.engine.sql.writes import WriteOne, Writer
from partiql.engine.statement_cache import Template
from partiql.engine.tables.backend import Backend
from partiql.engine.values.model import NULL, Args, Value
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Node
from partiql.grammar.printer import LABEL


class Compiled:
    """With `choose` off every read is a plain scan, which any choice must agree with."""

    def __init__(self, source: Backend, template: Template, statement: Node, choose: bool) -> None:
        context = Context(source, template, not isinstance(statement, ast.Select), choose)
        match statement:
            case ast.Select():
                self.selection = plan_select(context, statement)
            case ast.Insert():
                self.selection = _returning(plan_insert(context, statement))
            case ast.Update() | ast.Delete():
                self.selection = _returning(plan_change(context, statement))
            case _:
                hint = "For the value of an expression, put SELECT before it."
                raise refuse("This is an expression, not a statement", statement.span, hint)
        self.step = step = self.selection.step
        self.kind = step.verb if isinstance(step, Writer) else "SELECT"
        self.tables, self.extras, self.reads = context.tables, context.extras, context.reads
        self._names = [table.name for table in self.tables]

    def is_current(self, source: Backend) -> bool:
        try:
            return all(map(is_, map(source.describe, self._names), self.tables))
        except ResourceNotFoundException:
            return False

    def start(self, run: Run) -> None:
        """Work out the extra arguments."""
        for extra in self.extras:
            run.args.append(extra.compute(run) if extra.compute else NULL)
        for read in self.reads if self.extras else ():
            if outer := [other.guard for other in self.reads if other.depth < read.depth]:
                read.guard.check_uncorrelated(outer, run)

    def rows(self, run: Run) -> Batches:
        self.start(run)
        yield from self.step.rows(run)

    def accesses(self) -> Iterator[Access]:
        pending = [self.step, *(extra.plan for extra in self.extras if extra.plan)]
        while pending:
            step = pending.pop(0)
            if isinstance(step, Access):
                yield step
            pending[:0] = [step.input] if isinstance(step, Bind) else step.inputs()


def compile_statement(source: Backend, template: Template) -> Compiled:
    compiled: Compiled | None = template.compiled
    if compiled is None or not compiled.is_current(source):
        compiled = template.compiled = Compiled(source, template, template.statement, choose=True)
    return compiled


def _returning(writer: Writer) -> Selection:
    if writer.returning is None:
        return Selection(writer)
    keys = writer.table.primary.key_names if writer.returning.scope == "ALL" else ()
    return Selection(writer, RowShape(open_columns=True, key_names=keys))


class BoundPlan(Plan):
    """A plan with the values of one run. Everything about it is worked out when asked for."""

    def __init__(self, compiled: Compiled, run: Run, text: str, parameters: list[Value]) -> None:
        self._compiled = compiled
        self._run = run
        self._given = len(run.args)
        self._text = text
        self._parameters = parameters

    @property
    def access(self) -> str:
        step = self._compiled.step
        paths = [access.summary for access in self._compiled.accesses()]
        if isinstance(step, WriteOne) or (isinstance(step, Writer) and not paths):
            paths.insert(
                0, f"{'key lookup' if isinstance(step, WriteOne) else 'put'} {step.table.name}"
            )
        return ", ".join(dict.fromkeys(paths))

    def __str__(self) -> str:
        args = self._shown_args()
        lines = list(_tree(self._compiled.step, args))
        for extra in self._compiled.extras:
            if extra.plan:
                lines += [f"{extra.label.strip('()').title()}:", *_tree(extra.plan, args, "  ")]
        return "\n".join(lines)

    def verdict(self) -> Verdict:
        return judge(self._run.source, self._text, self._parameters)

    def refusal(self) -> DynamoDBError | None:
        return self.verdict().refusal

    def advice(self) -> list[str]:
        """A write gets none: DynamoDB cannot find the items of one by any index."""
        args, reads = self._shown_args(), self._compiled.reads
        needs = [read.need for read in reads if read.depth or self._compiled.kind == "SELECT"]
        return list(dict.fromkeys(line for need in needs for line in advice(need, args)))

    def empty_hint(self) -> str | None:
        if len(self._run.args) < len(self._shown_args()):
            return None
        reads = (read for read in self._compiled.reads if read.need.join_keys is None)
        with suppress(ValidationException):
            return next(filter(None, (read.guard.empty_hint(self._run) for read in reads)), None)
        return None

    def _shown_args(self) -> list[Value]:
        later = [{LABEL: extra.label} for extra in self._compiled.extras]
        return self._run.args[: self._given] + later


def _tree(step: Step, args: Args, indent: str = "") -> Iterator[str]:
    title, *details = step.explain(args)
    yield indent + title
    yield from (f"{indent}    {detail}" for detail in details)
    for child in step.inputs():
        yield from _tree(child, args, f"{indent}  ")
