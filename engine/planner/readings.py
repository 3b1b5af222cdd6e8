"""The other readings of a condition, by which a write tells an item that matches only by default.

Our logic has two values, and takes an absent attribute for NULL. A write binds its statement again
as SQL would read it, and again as DynamoDB would, and takes only the items that all agree on.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from partiql.engine.errors import refuse
from partiql.engine.executor.operators import Output
from partiql.engine.executor.subqueries import Subquery
from partiql.engine.expressions.bound import Column, IsNull, NotNull, Outer, SetCall
from partiql.engine.expressions.evaluate import is_predicate, is_volatile
from partiql.engine.expressions.three_valued import ThreeValued, equates_attributes
from partiql.engine.planner import logical
from partiql.engine.planner.logical import Block, sources_in
from partiql.engine.planner.scope import Environment, member_of
from partiql.engine.values.model import TRUE
from partiql.grammar import nodes
from partiql.grammar.nodes import (
    Expr,
    Node,
    Path,
    all_of,
    children,
    conjuncts,
    map_children,
    rewrite,
    walk,
)

MAX_NESTED_TESTS = 8
"""The other readings look at an operand twice, so each level doubles their work."""

_CONNECTIVES = (nodes.And, nodes.Or, nodes.Not)
_NEVER_UNKNOWN = ("attribute_exists", "attribute_not_exists", "attribute_type")
_PADDING = nodes.Constant({"NULL": False})
"""Stands in a subquery's rows for a value that is absent because an outer join had no match."""
_PADDED_STAR = "\0padded"
"""A column that says the same of a star, whose names are unknown when it has no match."""


class Reading:
    """The extended dialect's own. It notes the tests that another reading might see otherwise."""

    def __init__(self) -> None:
        self.negated: list[tuple[Expr, int]] = []
        """Each test that SQL might call unknown where it matters, with the depth of its query."""
        self.null_tests: list[tuple[Expr, int]] = []

    def condition(self, term: Expr, depth: int, environment: Environment) -> Expr:
        return self._read(term, depth, environment, is_filter=True)

    def value(self, expr: Any, depth: int, environment: Environment) -> Any:
        return self._read(expr, depth, environment, is_filter=False)

    def handed_on(self, expr: Expr, environment: Environment) -> Expr:
        """A value on its way into another query."""
        return expr

    def finish(self, block: Block, depth: int, environment: Environment) -> None:
        """Read all that follows WHERE, once it is restated over the groups and windows."""

        def values(exprs: Any) -> Any:
            return type(exprs)(self.value(expr, depth, environment) for expr in exprs)

        block.having, block.qualify = (
            all_of([self.condition(term, depth, environment) for term in conjuncts(clause)])
            for clause in (block.having, block.qualify)
        )
        block.order_by, block.distinct_on = values(block.order_by), values(block.distinct_on)
        if grouping := block.grouping:
            grouping.keys, grouping.calls = values(grouping.keys), values(grouping.calls)
        for window in block.windows:
            window.partition, window.order_by = values(window.partition), values(window.order_by)
            window.calls = values(window.calls)
        for output in (output for output in block.outputs if not output.spreads):
            output.expr = self.handed_on(self.value(output.expr, depth, environment), environment)

    def _read(self, expr: Expr, depth: int, environment: Environment, is_filter: bool) -> Expr:
        self.negated += [(test, depth) for test in _doubtful(expr, is_filter)]
        self.null_tests += [(node, depth) for node in walk(expr) if isinstance(node, IsNull)]
        return expr


class Repeatable(Reading):
    """Our own reading without what is random, so that two runs can be compared."""

    def condition(self, term: Expr, depth: int, environment: Environment) -> Expr:
        _check_nesting(term)
        if not any(map(is_volatile, walk(term))):
            return super().condition(term, depth, environment)
        # Any draw might have been ours, so at both extremes it must hold here if it does for us.
        agreements = [
            nodes.Or((nodes.Not(drawn), self._read(drawn, depth, environment, is_filter=True)))
            for drawn in (_with_draw(term, "0"), _with_draw(term, "0.999999999"))
        ]
        return nodes.And(tuple(agreements))

    def value(self, expr: Any, depth: int, environment: Environment) -> Any:
        _check_nesting(expr)
        return super().value(_with_draw(expr, "0"), depth, environment)

    def finish(self, block: Block, depth: int, environment: Environment) -> None:
        if any(map(is_volatile, walk(*block.order_by))):
            block.limit = block.offset = None
        super().finish(block, depth, environment)


class AsSql(Repeatable):
    """A negated test of an absent, NULL or mistyped operand is unknown, and so matches nothing.

    The conditions at `spared_depth` are left alone: a whole key keeps DynamoDB's rule.
    """

    def __init__(self, spared_depth: int = -1) -> None:
        super().__init__()
        self._spared_depth = spared_depth

    def _read(self, expr: Expr, depth: int, environment: Environment, is_filter: bool) -> Expr:
        is_same = depth == self._spared_depth or not any(_doubtful(expr, is_filter))
        read: Expr = expr if is_same else _three_valued(expr)
        return read


class AsDynamoDB(Repeatable):
    """An absent attribute is not NULL. The unmatched side of an outer join still is."""

    def _read(self, expr: Expr, depth: int, environment: Environment, is_filter: bool) -> Expr:
        theirs: Expr = as_dynamodb(expr, environment)
        return theirs

    def handed_on(self, expr: Expr, environment: Environment) -> Expr:
        return _padded(expr, environment)

    def finish(self, block: Block, depth: int, environment: Environment) -> None:
        super().finish(block, depth, environment)
        stars = [output.expr for output in block.outputs if output.spreads]
        if tests := tuple(test for star in stars for test in _unmatched(star, environment)):
            mark = nodes.Case(None, (nodes.Or(tests),), (nodes.Constant(TRUE),), nodes.Missing())
            block.outputs.append(Output(_PADDED_STAR, mark, mark))


def _with_draw(expr: Expr, number: str) -> Expr:
    draw = nodes.Constant({"N": number})
    steady: Expr = rewrite(expr, lambda node: draw if is_volatile(node) else None)
    return steady


def _check_nesting(expr: Node, depth: int = 0) -> None:
    depth += isinstance(expr, Expr) and is_predicate(expr) and not isinstance(expr, _CONNECTIVES)
    if depth > MAX_NESTED_TESTS:
        message = f"In a write, tests lie at most {MAX_NESTED_TESTS} deep in other tests' operands"
        raise refuse(message, expr.span)
    for child in children(expr):
        _check_nesting(child, depth)


def _doubtful(expr: Node, is_filter: bool, is_negated: bool = False) -> Iterator[Expr]:
    """The tests whose being unknown, and not false, could change a result.

    In a filter that is so only under a negation. As a value it is always so.
    """
    match expr:
        case nodes.Not(operand, times):
            yield from _doubtful(operand, is_filter, is_negated != bool(times % 2))
            if isinstance(operand, Column | Outer | nodes.Case):  # a boolean, or else unknown
                yield operand
            return
        case nodes.And(terms) | nodes.Or(terms):
            for term in terms:
                yield from _doubtful(term, is_filter, is_negated)
            return
        case nodes.Compare("<>"):
            is_negated = not is_negated
    if isinstance(expr, Expr) and _can_be_unknown(expr):
        is_null_equality = equates_attributes(expr) and not isinstance(expr.right, NotNull)  # type: ignore[attr-defined]
        if is_negated or not is_filter or is_null_equality:
            yield expr
    elif is_negated and isinstance(expr, Expr) and not is_predicate(expr) and not _is_exists(expr):
        yield expr
    filters = expr.tests if isinstance(expr, nodes.Case) and not expr.subject else ()
    filters += (expr.filter,) if isinstance(expr, SetCall) and expr.filter else ()
    for child in children(expr):
        yield from _doubtful(child, any(child is test for test in filters))


def _is_exists(expr: Expr) -> bool:
    return isinstance(expr, Subquery) and expr.use == "exists"


def _can_be_unknown(expr: Expr) -> bool:
    if isinstance(expr, nodes.Call):
        return is_predicate(expr) and expr.name not in _NEVER_UNKNOWN
    return isinstance(expr, nodes.Compare | nodes.Between | nodes.In | nodes.Like)


def _three_valued(expr: Any) -> Any:
    if isinstance(expr, Expr) and is_predicate(expr):
        return ThreeValued(_inside_logic(expr), span=expr.span)
    return map_children(expr, _three_valued)


def _inside_logic(expr: Any) -> Any:
    return map_children(expr, _inside_logic if isinstance(expr, _CONNECTIVES) else _three_valued)


def as_dynamodb(expr: Any, environment: Environment) -> Any:
    expr = map_children(expr, as_dynamodb, environment)
    match expr:
        case IsNull(operand):
            return nodes.Is(_padded(operand, environment), "NULL")
        case nodes.Is(operand, "MISSING") | nodes.Call("attribute_not_exists", (operand,)):
            if _may_pad(operand, environment):
                return nodes.Or((expr, nodes.Compare("=", operand, _PADDING)))
        case nodes.Call("attribute_exists", (operand,)) if _may_pad(operand, environment):
            return nodes.And((expr, nodes.Compare("<>", operand, _PADDING)))
        case Subquery(bindings=bindings):
            return replace(expr, bindings=tuple(_padded(value, environment) for value in bindings))
    return expr


def _padded(expr: Expr, environment: Environment) -> Expr:
    if not (unmatched := _unmatched(expr, environment)):
        return expr
    is_padding = nodes.And((nodes.Is(expr, "MISSING"), nodes.Or(unmatched)))
    return nodes.Case(None, (is_padding,), (_PADDING,), expr)


def _may_pad(expr: Expr, environment: Environment) -> bool:
    """Whether it reads the optional side of a join, or what another query has handed on."""
    sources = (environment.sources[number] for number in sources_in(expr))
    return any(isinstance(node, Outer) for node in walk(expr)) or any(
        source.is_optional or isinstance(source, logical.QuerySource) for source in sources
    )


def _unmatched(expr: Expr, environment: Environment) -> tuple[Expr, ...]:
    """For each source of the expression that an outer join may leave out, the test that it did."""
    tests: list[Expr] = []
    for column in dict.fromkeys(node for node in walk(expr) if isinstance(node, Column)):
        source = environment.sources[column.source]
        if source.is_optional:
            tests.append(nodes.Is(member_of(source, (), Path(source.alias)), "MISSING"))
        if _PADDED_STAR in source.columns and column.steps[:1] not in source.columns.values():
            tests.append(member_of(source, (_PADDED_STAR,), Path(source.alias)))
    return tuple(tests)
