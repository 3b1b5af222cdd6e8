"""Binding times and intervals. Neither is a type, so only an expression's form shows one."""

from __future__ import annotations

import re
from collections.abc import Sequence

from partiql.engine.errors import refuse
from partiql.engine.expressions.functions import FUNCTIONS
from partiql.engine.expressions.operators import TYPE_NAMES
from partiql.engine.planner.lineage import defining
from partiql.engine.planner.scope import Environment
from partiql.grammar import nodes
from partiql.grammar.nodes import Call, Expr

_TIMES = ("date", "timestamp")
_SHIFTS = ("date_add", "date_subtract")
_AS_TEXT = ("to_iso", "from_unixtime")
"""These are asked for their text, as in `to_iso(ttl) >= '2026'`."""


def as_instants(operands: Sequence[Expr], environment: Environment) -> Sequence[Expr]:
    """The operands of a comparison, as epoch seconds if a computed time meets only its like.

    As text, `2026-03-01T00:00:00Z` would differ from the date `2026-03-01`. An attribute is never
    converted, so that a key range can still answer its comparison.
    """
    sources = [defining(operand, environment) for operand in operands]
    if any(map(_is_time, sources)) and all(_is_time(s) or _is_given(s) for s in sources):
        return [Call("epoch", (operand,), span=operand.span) for operand in operands]
    return operands


def _is_time(expr: Expr) -> bool:
    match expr:
        case nodes.Cast(_, name):
            return TYPE_NAMES[nodes.base_type(name)].lower() in _TIMES
        case Call(name) if name not in _AS_TEXT:
            return FUNCTIONS[name].result_type in _TIMES or FUNCTIONS[name].names[0] in _SHIFTS
        case nodes.Arithmetic("+" | "-", left, nodes.Constant() | nodes.Literal()):
            return _is_time(left)
    return False


def _is_given(expr: Expr) -> bool:
    if isinstance(expr, Call):
        return expr.name in ("now", *_AS_TEXT)
    return isinstance(expr, nodes.Constant | nodes.Literal | nodes.Parameter)


def is_interval(expr: Expr) -> bool:
    if isinstance(expr, nodes.Arithmetic):
        return expr.operator == "*" and nodes.Interval in (type(expr.left), type(expr.right))
    return isinstance(expr, nodes.Interval) or (
        isinstance(expr, nodes.Cast) and expr.type == "INTERVAL"
    )


def multiplied(product: nodes.Arithmetic) -> nodes.Interval:
    """`n * INTERVAL '2 days'` as `INTERVAL (n * 2) days`."""
    interval, factor = product.left, product.right
    if not isinstance(interval, nodes.Interval):
        interval, factor = factor, interval
    assert isinstance(interval, nodes.Interval)
    amount, unit = interval.amount, interval.unit
    if isinstance(amount, nodes.Constant):
        if not (
            found := re.fullmatch(r" *([0-9.]+) *([A-Za-z]+) *", f"{amount.value['S']} {unit}")
        ):
            raise refuse("Only an interval of one unit can be multiplied", interval.span)
        amount, unit = nodes.Cast(nodes.Constant({"S": found[1]}), "NUMBER"), found[2]
    return nodes.Interval(nodes.Arithmetic("*", factor, amount, span=product.span), unit)
