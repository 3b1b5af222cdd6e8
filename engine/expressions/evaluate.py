"""Compiled expressions in the shapes that callers need: for an item, a row or a batch of rows."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import compress
from operator import itemgetter
from typing import Any, TypeVar

from partiql.engine.errors import DynamoDBError
from partiql.engine.expressions import bound
from partiql.engine.expressions.analysis import constant, is_written_value
from partiql.engine.expressions.bound import Field
from partiql.engine.expressions.compiler import Program
from partiql.engine.values.model import TRUE, Args, Item
from partiql.engine.values.plain import load
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr

T = TypeVar("T")
Row = tuple[Any, ...]
OverBatch = Callable[[Any, Any], list[Any]]
"""A function of some rows and of the run's arguments."""


class Predicate:
    """A condition on wire items, compiled on first use. Without a condition, every item passes."""

    def __init__(self, condition: Expr | None) -> None:
        self.condition = condition

    @cached_property
    def test(self) -> Callable[[Item, Args], Any]:
        program = Program(None)
        return program.function("item, args", f"return {self._truth(program)}")

    @cached_property
    def flags(self) -> Callable[[Sequence[Item], Args], list[Any]]:
        """Gives for each item whether it passes."""
        program = Program(None)
        loop = "found = []", f"for item in items: found.append({self._truth(program)})"
        return program.function("items, args", *loop, "return found")

    def _truth(self, program: Program) -> str:
        return program.truth(self.condition or nodes.Constant(TRUE))

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(nodes.attribute_names(self.condition))

    def passing(self, items: list[Item], args: Args) -> list[Item]:
        return items if self.condition is None else list(compress(items, self.flags(items, args)))


def compile_for_item(expr: Expr) -> Callable[[Item, Args], Any]:
    """A function that gives the plain value for one wire item."""
    program = Program(None)
    return program.function("item, args", f"return {program.value(expr)}")


def compile_fixed(expr: Expr) -> Callable[[Args], Any]:
    """A function that gives the value of an expression that reads no row."""
    if type(expr) is bound.Outer:
        return itemgetter(expr.slot)
    if type(expr) in (nodes.Parameter, nodes.Literal, nodes.Constant):
        return lambda args: load(constant(expr, args))
    if type(expr) is bound.RowOf and all(map(is_written_value, expr.members)):
        return lambda args: tuple([load(constant(member, args)) for member in expr.members])
    program = Program(())
    return program.function("args", f"return {program.value(expr)}")


def compile_column(expr: Expr, layout: Sequence[Field], reports: bool = True) -> OverBatch:
    """A function that gives the expression's value for each row."""
    if type(expr) is bound.ColumnRef:
        place = layout.index(expr.field)
        return lambda rows, args: [row[place] for row in rows]
    program = Program(layout, reports)
    return _over_batch(program, "", program.value(expr))


def compile_rows(exprs: Sequence[Expr], layout: Sequence[Field]) -> OverBatch:
    """A function that gives a tuple of the expressions' values for each row."""
    program = Program(layout)
    return _over_batch(program, "", program.values(exprs))


def compile_keys(exprs: Sequence[Expr], layout: Sequence[Field]) -> OverBatch:
    """A function that gives each row a key, which is equal where the expressions' values are."""
    program = Program(layout, reports=False)
    keys = [program.key_of(*program.named(expr)) for expr in exprs]
    return _over_batch(program, "", keys[0] if len(keys) == 1 else f"({', '.join(keys)})")


def compile_join_keys(
    exprs: Sequence[Expr], null_matches: Sequence[bool], layout: Sequence[Field]
) -> OverBatch:
    """As `compile_keys`, but a row gets None if it has a NULL that matches nothing."""
    program = Program(layout)
    keys = [program.held(program.key_of(*program.named(expr))) for expr in exprs]
    if len(keys) == 1 and not null_matches[0]:
        return _over_batch(program, "", keys[0][0])
    pairs = list(zip(keys, null_matches, strict=True))
    tests = " and ".join(f"{first} is not None" for (first, _), matches in pairs if not matches)
    key = "".join(f"{first if matches else name}, " for (first, name), matches in pairs)
    return _over_batch(program, "", f"({key}) if {tests or True} else None")


def _over_batch(
    program: Program, test: str, value: str, parameters: str = "rows, args"
) -> Callable[..., list[Any]]:
    step = f" if {test}: found.append({value})" if test else f" found.append({value})"
    return program.function(
        parameters, "found = []", f"for {program.row} in rows:", step, "return found"
    )


class Selection:
    """Keeps the rows that pass all the terms, with the fields of `kept`.

    A slip counts only for a row that passes the other terms. So `total > 10 AND type = 'Order'`
    says nothing of another entity, whose `total` is text.
    """

    def __init__(self, terms: Sequence[Expr], layout: Sequence[Field], kept: Sequence[Field]):
        self._terms, self._layout = terms, layout
        self._keep = self._compiled(nodes.And(tuple(terms)), kept)

    def _compiled(self, condition: Expr, kept: Sequence[Field]) -> Any:
        program = Program(self._layout)
        return _over_batch(
            program, program.truth(condition), program.variables(kept), "rows, args, report"
        )

    @cached_property
    def _each_term(self) -> list[Any]:
        return [self._compiled(term, ()) for term in self._terms]

    def __call__(self, rows: Any, args: Any) -> list[Row]:
        if len(self._terms) == 1:
            return self._keep(rows, args, args.report)  # type: ignore[no-any-return]
        findings: list[bound.Slip | bound.Default] = []
        kept: list[Row] = self._keep(rows, args, findings.append)
        last = None
        for finding in findings:
            if finding.row != last or last is None:
                self._report_if_alone(last := finding.row, args)
        return kept

    def _report_if_alone(self, row: Row, args: Any) -> None:
        """Report a row's slips, unless another term rejects the row without any slip."""
        findings: list[bound.Slip | bound.Default] = []
        for keep in self._each_term:
            before = len(findings)
            try:
                if not keep((row,), args, findings.append) and len(findings) == before:
                    return
            except DynamoDBError:  # As for `1 / n` after `n <> 0`, which has rejected the row.
                return
        for finding in findings:
            args.report(finding)


def remembered(args: Any, name: object, slots: Sequence[int], derive: Callable[[], T]) -> T:
    """Calls `derive` once in a run, and again only if the outer value in one of `slots` changes.

    The value is kept in the run under `name`, since threads share the plan.
    """
    current = [args[slot] for slot in slots]
    known: tuple[list[Any], T] | None = args.derived.get(name)
    if known is None or any(map(_differs, known[0], current)):
        args.derived[name] = None  # The old value's memory is given back first.
        known = args.derived[name] = current, derive()
    return known[1]


def once_per_run(derive: Callable[[Any], T], slots: Sequence[int] = ()) -> Callable[[Any], T]:
    return lambda args: remembered(args, derive, slots, partial(derive, args))


def _differs(old: Any, new: Any) -> bool:
    """Python's `==` takes `[1]` for `[True]`, so lists and maps are compared by identity."""
    if old is new:
        return False
    return type(old) is not type(new) or type(old) in (list, dict) or old != new
