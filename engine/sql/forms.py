"""What the extended dialect refuses in a statement, whatever the tables."""

from partiql.engine.dynamodb.partiql.first_pass import AGGREGATES, refuse
from partiql.engine.expressions.functions import FUNCTIONS
from partiql.engine.expressions.operators import TYPE_NAMES
from partiql.grammar import nodes
from partiql.grammar.nodes import SIZED, Expr, Node, Path, walk
from partiql.grammar.printer import to_sql
from partiql.grammar.statements import Select
from partiql.grammar.syntax_errors import near_miss

FUNCTION_NAMES = tuple(
    sorted(name for name in (*FUNCTIONS, *AGGREGATES, "coalesce", "exists") if name[0] != "$")
)
"""Every function and aggregate that a statement can call."""

_NEVER_BOOLEAN = (nodes.Literal, nodes.Arithmetic, nodes.Sign, nodes.ListExpr, nodes.MapExpr)


def is_aggregate(node: Node) -> bool:
    return isinstance(node, nodes.Call) and node.name in AGGREGATES


def has_aggregate(*roots: Node | None) -> bool:
    return any(map(is_aggregate, walk(*roots, skip=Select)))


def check_select(select: Select, outer: frozenset[str]) -> None:
    """`outer` holds the aliases of the enclosing statements, which are out of reach."""
    for column in select.columns:
        expr = column.expr.base if isinstance(column.expr, nodes.Star) else column.expr
        if expr:
            check_expression(expr, "the select list", aggregates=True)
    for source in select.sources:
        if isinstance(source.source, nodes.Call | nodes.Subscript | nodes.ListExpr | nodes.BagExpr):
            check_expression(source.source, "FROM")
        check_condition(source.on, "ON")
    check_condition(select.where, "WHERE")
    check_condition(select.having, "HAVING")
    for term in select.order_by:
        check_expression(term.expr, "ORDER BY", aggregates=True)
        _check_not_a_string(term.expr, "ORDER BY")
    for key in select.group_by:
        _check_not_a_string(key, "GROUP BY")
    for clause, count in (("LIMIT", select.limit), ("OFFSET", select.offset)):
        if count:
            check_expression(count, clause)
            check_no_names(count, clause)

    tables = {id(source.source) for source in select.sources}
    for node in walk(*nodes.children(select), skip=Select):
        if isinstance(node, Path) and node.name in outer and node.steps and id(node) not in tables:
            hint = "Use a JOIN, or IN (SELECT ...)."
            raise refuse(f"A subquery cannot refer to the outer {node.name}", node.span, hint)


def check_condition(condition: Expr | None, clause: str) -> None:
    if condition:
        check_expression(condition, clause, aggregates=clause == "HAVING")
        _check_is_condition(condition)


def _check_not_a_string(expr: Expr, clause: str) -> None:
    is_position = isinstance(expr, nodes.Literal) and expr.text.isdigit()
    if isinstance(expr, nodes.Slot) and not is_position:
        raise refuse(f"{clause} a constant does nothing", expr.span, "A name takes double quotes.")


def check_expression(expr: Expr, clause: str, aggregates: bool = False) -> None:
    """Subqueries are checked when they are planned."""
    counted = None
    for node in walk(expr, skip=Select):
        match node:
            case nodes.Call(name, arguments) if name in AGGREGATES:
                if not aggregates or has_aggregate(*arguments):
                    place = "another aggregate" if aggregates else clause
                    hint = "To test a group, use HAVING." if clause == "WHERE" else None
                    raise refuse(f"{name.upper()} cannot stand in {place}", node.span, hint)
                _check_count(node, 1, 1)
                if name == "count" and not node.distinct:
                    counted = arguments[0]
            case nodes.Call():
                _check_call(node)
            case nodes.Star(base) if base or node is not counted:
                raise refuse("* stands only in the select list and in COUNT(*)", node.span)
            case nodes.IonLiteral():
                hint = "Write \"name\" or 'text'."
                raise refuse("Ion literals, in backticks, are not supported", node.span, hint)
            case nodes.Is(_, name) | nodes.Cast(_, name) if name not in _types_for(node):
                hint = f"The types are {', '.join(_types_for(node))}."
                if name.endswith(SIZED):
                    hint = "A type takes no size. Use round() or substring()."
                raise refuse(f"Unknown type: {name}", node.span, hint)
            case nodes.Compare(_, nodes.Missing(), _) | nodes.Compare(_, _, nodes.Missing()):
                raise refuse("MISSING must be compared using IS operator", node.span)
            case nodes.Compare("<" | "<=" | ">" | ">=", nodes.ListExpr(), _):
                hint = "For (a, b) > (x, y), write a > x OR (a = x AND b > y)."
                raise refuse("Lists have no order in a condition", node.span, hint)
            case nodes.And(terms) | nodes.Or(terms):
                for term in terms:
                    _check_is_condition(term)
            case nodes.Not(operand):
                _check_is_condition(operand)


def _check_is_condition(expr: Expr) -> None:
    if isinstance(expr, _NEVER_BOOLEAN):
        raise refuse(f"{to_sql(expr)[:60]} is not a condition", expr.span)


def check_no_names(expr: Expr, clause: str) -> None:
    """Refuse an attribute where there is no item to take it from."""
    for node in walk(expr, skip=Select):
        if isinstance(node, Path):
            message = f"{as_typed(node)} names an attribute, but {clause} has no item"
            raise refuse(message, node.span, string_hint(node))


def is_quoted(path: Path) -> bool:
    return path.span.length >= len(path.name) + 2


def as_typed(path: Path) -> str:
    text = to_sql(path)
    return f'"{text}"' if is_quoted(path) and text == path.name else text


def string_hint(path: Path) -> str:
    text = path.name.replace("'", "''")
    return f"Strings take single quotes: '{text}'."


def _types_for(node: Node) -> list[str]:
    if isinstance(node, nodes.Is):
        return ["MISSING", *TYPE_NAMES]
    return [name for name in TYPE_NAMES if name != "NULL"]


def _check_call(call: nodes.Call) -> None:
    if call.distinct:
        raise refuse(f"DISTINCT belongs in an aggregate, not in {call.name}", call.span)
    if call.name == "coalesce":
        _check_count(call, 1, 100)
    elif call.name == "exists" and len(call.arguments) == 1 and type(call.arguments[0]) is Select:
        pass
    elif call.name in FUNCTIONS and call.name in FUNCTION_NAMES:
        _check_count(call, FUNCTIONS[call.name].least, FUNCTIONS[call.name].most)
    else:
        close = near_miss(call.name, set(FUNCTION_NAMES) - {call.name})
        close = {"exists": "attribute_exists", "ifnull": "coalesce"}.get(call.name, close)
        hint = f"Did you mean {close}?" if close else None
        raise refuse(f"Unrecognized function: {call.name}", call.span, hint)


def _check_count(call: nodes.Call, least: int, most: int) -> None:
    if not least <= len(call.arguments) <= most:
        wanted = f"{least} to {most}" if least < most else str(least)
        raise refuse(
            f"{call.name} takes {wanted} argument{'s' * (most != 1)}, not {len(call.arguments)}",
            call.span,
        )
