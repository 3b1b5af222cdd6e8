"""Prints values and expressions as PartiQL text that parses back to them."""

from collections.abc import Iterable, Sequence
from typing import Any

from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Action, Expr, Node
from partiql.grammar.tokens import quote_name, quote_string

_OR, _AND, _NOT, _PREDICATE, _SUM, _PRODUCT, _SIGN, _TERM = range(8)

TYPE_NOUNS = {
    "S": "string",
    "N": "number",
    "B": "binary",
    "BOOL": "boolean",
    "NULL": "null",
    "L": "list",
    "M": "map",
    "SS": "string set",
    "NS": "number set",
    "BS": "binary set",
}
"""What messages and the shell call each of DynamoDB's types."""


def value_to_sql(value: dict[str, Any]) -> str:
    """A value in DynamoDB's JSON form as a literal. Binary needs the extended dialect."""
    ((tag, content),) = value.items()
    match tag:
        case "S":
            return quote_string(content)
        case "N":
            return str(content)
        case "B":
            return f"x'{content.hex()}'"
        case "BOOL":
            return "true" if content else "false"
        case "NULL":
            return "NULL"
        case "L":
            return f"[{', '.join(map(value_to_sql, content))}]"
        case "M":
            pairs = (f"{quote_string(name)}: {value_to_sql(v)}" for name, v in content.items())
            return f"{{{', '.join(pairs)}}}"
    return f"<<{', '.join(value_to_sql({tag[0]: member}) for member in content)}>>"


def to_sql(expr: Node, args: Sequence[dict[str, Any] | None] = (), within: int = _OR) -> str:
    """An expression as text. Slots show their value in `args`, or else as they were typed."""
    level, text = _print(expr, args)
    return f"({text})" if level < within else text


def action_to_sql(action: Action, args: Sequence[dict[str, Any] | None] = ()) -> str:
    target = to_sql(action.target)
    if action.value is None:
        return f"REMOVE {target}"
    value = to_sql(action.value, args)
    if action.verb != "SET":
        value = f"set_{action.verb.lower()}({target}, {value})"
    return f"SET {target} = {value}"


def _print(expr: Node, args: Sequence[dict[str, Any] | None]) -> tuple[int, str]:
    def listed(members: Iterable[Node], within: int = _OR, separator: str = ", ") -> str:
        return separator.join([to_sql(member, args, within) for member in members])

    while isinstance(expr, Expr) and (shown := expr.shown()) is not expr:
        if isinstance(shown, str):
            return _TERM, shown
        expr = shown
    match expr:
        case nodes.Not(operand, 1) if isinstance(test := operand.shown(), nodes.Is):
            return _PREDICATE, f"{to_sql(test.operand, args, _SUM)} IS NOT {test.type}"
        case nodes.Not(nodes.Same(left, right), 1):
            return _PREDICATE, listed((left, right), _SUM, " IS DISTINCT FROM ")
        case nodes.Or(terms):
            return _OR, listed(terms, _AND, " OR ")
        case nodes.And(terms):
            return _AND, listed(terms, _NOT, " AND ")
        case nodes.Not(operand, times):
            return _NOT, "NOT " * times + to_sql(operand, args, _PREDICATE)
        case nodes.Compare(operator, left, right):
            return _PREDICATE, listed((left, right), _SUM, f" {operator} ")
        case nodes.Between(operand, low, high):
            bounds = listed((low, high), _SUM, " AND ")
            return _PREDICATE, f"{to_sql(operand, args, _SUM)} BETWEEN {bounds}"
        case nodes.In(operand, choices):
            return _PREDICATE, listed((operand, choices), _SUM, " IN ")
        case nodes.Is(operand, type_name):
            return _PREDICATE, f"{to_sql(operand, args, _SUM)} IS {type_name}"
        case nodes.Same(left, right):
            return _PREDICATE, listed((left, right), _SUM, " IS NOT DISTINCT FROM ")
        case nodes.Interval(amount, unit):
            text = to_sql(amount, args)
            text = (
                text if isinstance(amount, nodes.Constant) and "S" in amount.value else f"({text})"
            )
            return _TERM, f"INTERVAL {text} {unit}".strip()
        case nodes.Like(operand, pattern, escape, ignores_case):
            ending = f" ESCAPE {to_sql(escape, args, _SUM)}" if escape else ""
            return _PREDICATE, listed(
                (operand, pattern), _SUM, " ILIKE " if ignores_case else " LIKE "
            ) + ending
        case nodes.Arithmetic(operator, left, right):
            level = _PRODUCT if operator in "*/%" else _SUM
            return level, f"{to_sql(left, args, level)} {operator} {to_sql(right, args, level + 1)}"
        case nodes.Sign(operator, operand):
            return _SIGN, operator + to_sql(operand, args, _TERM)
        case nodes.Slot(slot=slot) if 0 <= slot < len(args) and (value := args[slot]):
            return _SIGN if "N" in value else _TERM, value_to_sql(value)
        case nodes.Literal(text, sign):
            return _SIGN if sign else _TERM, sign + text
        case nodes.Constant(value):
            return _TERM, value_to_sql(value)
        case nodes.Path(name, steps):
            tail = (f".{quote_name(s)}" if isinstance(s, str) else f"[{s}]" for s in steps)
            return _TERM, quote_name(name) + "".join(tail)
        case nodes.Subscript(base, nodes.Constant({"S": name})) if not isinstance(base, nodes.Path):
            return _TERM, f"{to_sql(base, args, _TERM)}.{quote_name(name)}"
        case nodes.Subscript(base, index):
            return _TERM, f"{to_sql(base, args, _TERM)}[{to_sql(index, args)}]"
        case nodes.Star(base, in_brackets):
            return _TERM, to_sql(base, args, _TERM) + (
                "[*]" if in_brackets else ".*"
            ) if base else "*"
        case nodes.ListExpr(members):
            return _TERM, f"[{listed(members)}]"
        case nodes.BagExpr(members):
            return _TERM, f"<<{listed(members)}>>"
        case nodes.MapExpr(names, members):
            pairs = [listed(pair, _OR, ": ") for pair in zip(names, members, strict=True)]
            return _TERM, f"{{{', '.join(pairs)}}}"
        case nodes.Call(name, arguments, distinct):
            return _TERM, f"{name}({'DISTINCT ' * distinct}{listed(arguments)})"
        case nodes.Cast(operand, type_name, is_try):
            return _TERM, f"{'TRY_' * is_try}CAST({to_sql(operand, args)} AS {type_name})"
        case nodes.Case(subject, tests, results, otherwise):
            words = ["CASE", *([to_sql(subject, args)] if subject else [])]
            words += [f"WHEN {listed(b, _OR, ' THEN ')}" for b in zip(tests, results, strict=True)]
            words += ["ELSE", to_sql(otherwise, args)] if otherwise else []
            return _TERM, " ".join([*words, "END"])
        case nodes.IonLiteral(text):
            return _TERM, f"`{text}`"
        case nodes.Missing():
            return _TERM, "MISSING"
        case nodes.Parameter(name):
            return _TERM, f":{name}" if name else "?"
        case ast.Ordering(term, descending, nulls_first):
            nulls = {None: "", True: " NULLS FIRST", False: " NULLS LAST"}[nulls_first]
            return _TERM, to_sql(term, args) + " DESC" * descending + nulls
        case ast.CallWithClauses(call, order_by, within_group, ignore_nulls, condition, over):
            text, order = to_sql(call, args), f"ORDER BY {listed(order_by)}"
            inside = (
                f" {order}" * bool(order_by and not within_group) + " IGNORE NULLS" * ignore_nulls
            )
            text = f"{text[:-1]}{inside})" + f" WITHIN GROUP ({order})" * within_group
            text += f" FILTER (WHERE {to_sql(condition, args)})" if condition else ""
            return _TERM, text + (f" OVER ({to_sql(over, args)})" if over else "")
        case ast.Window(base, partition, order_by, frame):
            words = [quote_name(base)] if base else []
            words += [f"PARTITION BY {listed(partition)}"] if partition else []
            words += [f"ORDER BY {listed(order_by)}"] if order_by else []
            return _TERM, " ".join([*words, *([to_sql(frame, args)] if frame else [])])
        case ast.Frame(unit, start, end):
            return _TERM, f"{unit} BETWEEN {listed((start, end), _OR, ' AND ')}"
        case ast.FrameBound(kind, offset):
            return _TERM, f"{to_sql(offset, args, _SUM)} {kind}" if offset else kind
    return _TERM, "(SELECT ...)"
