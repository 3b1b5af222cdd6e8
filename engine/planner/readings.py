"""The other readings of a condition, by which a write tells an item that matches only by default.

Our logic has two values, and takes an absent attribute for NULL. A write binds its statement again
as SQL would read it, and again as DynamoDB would, and takes only the items that all agree on.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from partiql.engine.executor.subqueries import Subquery
from partiql.engine.expressions.bound import Column, IsNull, NotNull, Outer, SetCall
from partiql.engine.expressions.evaluate import is_predicate, is_volatile
from partiql.engine.expressions.three_valued import ThreeValued, equates_attributes
from partiql.engine.planner import logical
from partiql.engine.planner.logical import Block, sources_in
from partiql.engine.planner.scope import Environment, member_of
from partiql.engine.values.model import TRUE
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Node, Path, children, map_children, rewrite, walk

_CONNECTIVES = (nodes.And, nodes.Or, nodes.Not)
_NEVER_UNKNOWN = ("attribute_exists", "attribute_not_exists", "attribute_type")
_PADDING = nodes.Constant({"NULL": False})
"""Stands in a subquery's rows for a value that is absent because an outer join had no match."""


class Reading:
    """The extended dialect's own. It notes the tests that another reading might see otherwise."""

    def __init__(self) -> None:
        self.negated: list[tuple[Expr, int]] = []
        """Each test that SQL might call unknown where it matters, with the depth of its query."""
        self.null_tests: list[tuple[Expr, int]] = []

    def condition(self, term: Expr, depth: int, environment: Environment) -> Expr:
        self._note(term, depth, is_filter=True)
        return term

    def finish(self, block: Block, depth: int, environment: Environment) -> None:
        """Called once a block's clauses are bound, before they are restated over its groups."""
        for output in block.outputs:
            self._note(output.expr, depth, is_filter=False)

    def _note(self, expr: Expr, depth: int, is_filter: bool) -> None:
        self.negated += [(test, depth) for test in _doubtful(expr, is_filter)]
        self.null_tests += [(node, depth) for node in walk(expr) if isinstance(node, IsNull)]


class Repeatable(Reading):
    """Our own reading without what is random, so that two runs can be compared."""

    def condition(self, term: Expr, depth: int, environment: Environment) -> Expr:
        if any(map(is_volatile, walk(term))):
            return nodes.Constant(TRUE)
        return self._read(term, depth, environment, is_filter=True)

    def finish(self, block: Block, depth: int, environment: Environment) -> None:
        for output in block.outputs:
            steady = rewrite(
                output.expr, lambda n: nodes.Constant({"N": "0"}) if is_volatile(n) else None
            )
            output.expr = (
                steady if output.spreads else self._read(steady, depth, environment, False)
            )
        if any(map(is_volatile, walk(*block.order_by))):
            block.limit = block.offset = None

    def _read(self, expr: Expr, depth: int, environment: Environment, is_filter: bool) -> Expr:
        return expr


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
        if is_filter or not (unmatched := _unmatched(theirs, environment)):
            return theirs
        is_padding = nodes.And((nodes.Is(theirs, "MISSING"), nodes.Or(unmatched)))
        return nodes.Case(None, (is_padding,), (_PADDING,), theirs)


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
        case IsNull(operand) if not _may_hide_padding(operand, environment):
            return nodes.Or((nodes.Is(operand, "NULL"), *_unmatched(operand, environment)))
        case nodes.Is(operand, "MISSING") | nodes.Call("attribute_not_exists", (operand,)):
            if _is_derived(operand, environment):
                return nodes.Or((expr, nodes.Compare("=", operand, _PADDING)))
    return expr


def _is_derived(expr: Expr, environment: Environment) -> bool:
    return any(isinstance(environment.sources[n], logical.QuerySource) for n in sources_in(expr))


def _unmatched(expr: Expr, environment: Environment) -> tuple[Expr, ...]:
    """For each source of the expression that an outer join may leave out, the test that it did."""
    sources = (environment.sources[number] for number in sorted(sources_in(expr)))
    wholes = (member_of(source, (), Path(source.alias)) for source in sources if source.is_optional)
    return tuple(nodes.Is(whole, "MISSING") for whole in wholes)


def _may_hide_padding(expr: Expr, environment: Environment) -> bool:
    """Whether an outer join's absent values reach it unmarked, by a star or an outer query."""
    for node in walk(expr):
        if isinstance(node, Outer) and (value := environment.outer_values.get(node.slot)):
            if _unmatched(value, environment) or _may_hide_padding(value, environment):
                return True
        elif isinstance(node, Column):
            source = environment.sources[node.source]
            is_starred = (
                isinstance(source, logical.QuerySource)
                and node.steps[:1] not in source.columns.values()
            )
            if is_starred and _has_outer_join(source.query):  # type: ignore[attr-defined]
                return True
    return False


def _has_outer_join(query: logical.Query) -> bool:
    match query:
        case Block(sources=sources):
            inner = (s.query for s in sources if isinstance(s, logical.QuerySource))
            return any(source.is_optional for source in sources) or any(map(_has_outer_join, inner))
        case logical.Combined(operands=operands):
            return any(map(_has_outer_join, operands))
        case logical.Common(query=inner):
            return _has_outer_join(inner)
    return False
