"""Checks a call before its arguments are bound: its name, their number, and its clauses."""

from __future__ import annotations

from msgspec.structs import replace

from partiql.engine.errors import refuse
from partiql.engine.expressions.aggregates import AGGREGATES
from partiql.engine.expressions.analysis import is_fixed
from partiql.engine.expressions.functions import FUNCTIONS, Function, did_you_mean
from partiql.engine.expressions.signatures import Declaration
from partiql.engine.expressions.windows import WINDOW_FUNCTIONS
from partiql.engine.planner.scope import Clause
from partiql.engine.values import times
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Call, Expr, Path

_TAKE_A_UNIT = ("date_add", "date_diff", "date_trunc", "date_part", "date_sub")
_ORDERED_SETS = ("percentile_", "quantile_", "mode")
_NO_FUNCTIONS = {
    **dict.fromkeys(("rollup", "cube", "grouping sets"), "It belongs in GROUP BY."),
    "grouping": "It belongs in the select list, HAVING or ORDER BY of a query with GROUP BY.",
    "unnest": "It belongs in the select list, or in FROM: FROM orders o, o.lines AS line.",
    "columns": "Name the attributes, or use * EXCLUDE (...).",
    **dict.fromkeys(("any", "some", "all"), "It follows a comparison, as in x > ALL (SELECT ...)."),
}
"""For the words that look like functions where the binder does not expect them, a hint."""
_TAKE_A_LAMBDA = ("list_transform", "list_filter", "array_transform", "array_filter", "list_apply")
_FRAME_SIDES = (
    "UNBOUNDED PRECEDING",
    "PRECEDING",
    "CURRENT ROW",
    "FOLLOWING",
    "UNBOUNDED FOLLOWING",
)


def without_shorthand(call: Call) -> Expr | None:
    """Spells out `date_trunc(month, t)` and `coll_sum(DISTINCT l)`. None for any other call."""
    span = call.span
    match call.name, call.arguments:
        case name, (Path(unit, ()), _, *_) if name in _TAKE_A_UNIT and times.unit_named(unit):
            if name in ("date_trunc", "date_part") or len(call.arguments) == 3:
                text = nodes.Constant({"S": unit}, span=span)
                return replace(call, arguments=(text, *call.arguments[1:]))
        case name, (values,) if call.distinct and name.startswith("coll_"):
            return Call(name, (Call("list_distinct", (values,), span=span),), span=span)
    return None


def function_of(call: Call) -> Function:
    """The scalar function that a call names. Refuses a wrong number of arguments."""
    if (function := FUNCTIONS.get(call.name)) is None:
        raise _unknown_function(call)
    if call.distinct:
        raise refuse(f"DISTINCT belongs in an aggregate, not in {call.name}", call.span)
    _check_count(call, function)
    return function


def checked_set_call(
    whole: ast.CallWithClauses, clause: Clause
) -> tuple[Call, tuple[ast.Ordering, ...]]:
    """Checks the call of an aggregate or a window function. Gives it with its own ORDER BY."""
    call, order_by = whole.call, whole.order_by
    assert isinstance(call, Call)
    written = call
    if whole.within_group and order_by and call.name.startswith(_ORDERED_SETS):
        call, order_by = _ordered_set(call, order_by), ()
    name = call.name
    declared: Declaration | None = AGGREGATES.get(name) or WINDOW_FUNCTIONS.get(name)
    if declared is None:
        if name not in FUNCTIONS:
            raise _unknown_function(written)
        raise refuse(f"{name} is neither an aggregate nor a window function", call.span)
    _check_set_call(whole, name, clause)
    if name == "count" and not call.distinct and call.arguments in ((), (nodes.Star(),)):
        return replace(call, arguments=()), order_by
    _check_count(replace(written, arguments=call.arguments), declared)
    return call, order_by


def whole_window(window: ast.Window, clause: Clause) -> ast.Window:
    """`OVER (w ROWS 2 PRECEDING)` with the clauses of the named window `w` filled in."""
    named = dict(clause.windows or {})
    while window.base:
        if (base := named.pop(window.base, None)) is None:
            raise refuse(f"No window is called {window.base}", window.span)
        if window.partition or (window.order_by and base.order_by) or (window.frame and base.frame):
            raise refuse(f"A window may add to {window.base}, but not change it", window.span)
        order_by, frame = window.order_by or base.order_by, window.frame or base.frame
        window = ast.Window(base.base, base.partition, order_by, frame, span=window.span)
    return window


def check_frame(frame: ast.Frame) -> None:
    """Takes a frame whose offsets have been bound."""
    first, last = _FRAME_SIDES.index(frame.start.kind), _FRAME_SIDES.index(frame.end.kind)
    if first > last or first == 4 or last == 0:
        raise refuse("A frame cannot start after its end", frame.span)
    if not all(is_fixed(side.offset) for side in (frame.start, frame.end) if side.offset):
        raise refuse("The offset of a frame must be the same for every row", frame.span)


def _ordered_set(call: Call, order_by: tuple[ast.Ordering, ...]) -> Call:
    """`percentile_cont(p) WITHIN GROUP (ORDER BY x)` as `quantile_cont(x, p)`."""
    if len(order_by) > 1:
        raise refuse(f"{call.name} takes one term in WITHIN GROUP", call.span)
    shares = call.arguments
    if order_by[0].descending and shares:
        if call.name.endswith("disc"):
            hint = f"Use -{call.name}(p) WITHIN GROUP (ORDER BY -x)."
            raise refuse(f"{call.name} in descending order is not supported", call.span, hint)
        shares = (nodes.Arithmetic("-", nodes.Constant({"N": "1"}), shares[0]), *shares[1:])
    name = call.name.replace("percentile", "quantile")
    return replace(call, name=name, arguments=(order_by[0].expr, *shares))


def _check_set_call(whole: ast.CallWithClauses, name: str, clause: Clause) -> None:
    span, title = whole.span, name.upper()
    if name in WINDOW_FUNCTIONS and not whole.over:
        raise refuse(f"{title} needs a window", span, f"Write {name}(...) OVER (ORDER BY ...).")
    if whole.over and clause.windows is None:
        is_filter = clause.name in ("WHERE", "HAVING")
        hint = "To test a window function, use QUALIFY." if is_filter else None
        raise refuse(f"A window function cannot stand in {clause.name}", span, hint)
    if not (whole.over or clause.takes_aggregates):
        hint = "To test a group, use HAVING." if clause.name == "WHERE" else None
        raise refuse(f"{title} cannot stand in {clause.name}", span, hint)
    is_distinct = isinstance(whole.call, Call) and whole.call.distinct
    if name in WINDOW_FUNCTIONS and (whole.filter or is_distinct):
        raise refuse(f"FILTER and DISTINCT belong in an aggregate, not in {name}", span)
    if whole.over and whole.order_by and not whole.within_group:
        hint = "Put ORDER BY inside OVER (...)."
        raise refuse("ORDER BY among a window function's arguments is not supported", span, hint)
    if whole.ignore_nulls and not whole.over:
        raise refuse("IGNORE NULLS belongs in a window function", span, "Use FILTER (WHERE ...).")


def _check_count(call: Call, declared: Declaration) -> None:
    least, most, given = declared.least, declared.most, len(call.arguments)
    if not least <= given <= most:
        wanted = f"{least} to {most}" if least < most else str(least)
        message = f"{call.name} takes {wanted} argument{'s' * (most != 1)}, not {given}"
        raise refuse(message, call.span, f"It is {declared.signature}.")


def _unknown_function(call: Call) -> Exception:
    if hint := _NO_FUNCTIONS.get(call.name):
        return refuse(f"{call.name.upper()} is not supported here", call.span, hint)
    if call.name in _TAKE_A_LAMBDA:
        hint = "Use a path such as l[*].name, or (SELECT VALUE ... FROM t.l x WHERE ...)."
    elif close := did_you_mean(call.name):
        hint = f"Did you mean {close}?"
    return refuse(f"Unrecognized function: {call.name}", call.span, hint)
