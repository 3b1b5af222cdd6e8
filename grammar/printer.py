"""Prints values and expressions as PartiQL text that parses back to them."""

from collections.abc import Iterable, Sequence
from typing import Any

from partiql.grammar import nodes
from partiql.grammar.nodes import Action, Expr
from partiql.grammar.tokens import quote_name, quote_string

LABEL = "label"
"""The tag of an argument that has only a name so far, such as a subquery's result."""

_OR, _AND, _NOT, _PREDICATE, _SUM, _PRODUCT, _SIGN, _TERM = range(8)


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


def to_sql(expr: Expr, args: Sequence[dict[str, Any] | None] = (), within: int = _OR) -> str:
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


def _print(expr: Expr, args: Sequence[dict[str, Any] | None]) -> tuple[int, str]:
    def listed(members: Iterable[Expr], within: int = _OR, separator: str = ", ") -> str:
        return separator.join([to_sql(member, args, within) for member in members])

    while (shown := expr.shown()) is not expr:
        expr = shown
    match expr:
        case nodes.Not(operand, 1) if isinstance(test := operand.shown(), nodes.Is):
            return _PREDICATE, f"{to_sql(test.operand, args, _SUM)} IS NOT {test.type}"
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
        case nodes.Like(operand, pattern, escape):
            ending = f" ESCAPE {to_sql(escape, args, _SUM)}" if escape else ""
            return _PREDICATE, listed((operand, pattern), _SUM, " LIKE ") + ending
        case nodes.Arithmetic(operator, left, right):
            level = _PRODUCT if operator in "*/%" else _SUM
            return level, f"{to_sql(left, args, level)} {operator} {to_sql(right, args, level + 1)}"
        case nodes.Sign(operator, operand):
            return _SIGN, operator + to_sql(operand, args, _TERM)
        case nodes.Slot(slot=slot) if 0 <= slot < len(args) and (value := args[slot]):
            return _SIGN if "N" in value else _TERM, value.get(LABEL) or value_to_sql(value)
        case nodes.Literal(text, sign):
            return _SIGN if sign else _TERM, sign + text
        case nodes.Constant(value):
            return _TERM, value_to_sql(value)
        case nodes.Path(name, steps):
            tail = (f".{quote_name(s)}" if isinstance(s, str) else f"[{s}]" for s in steps)
            return _TERM, quote_name(name) + "".join(tail)
        case nodes.Subscript(base, index):
            return _TERM, f"{to_sql(base, args, _TERM)}[{to_sql(index, args)}]"
        case nodes.Star(base):
            return _TERM, f"{to_sql(base, args, _TERM)}.*" if base else "*"
        case nodes.ListExpr(members):
            return _TERM, f"[{listed(members)}]"
        case nodes.BagExpr(members):
            return _TERM, f"<<{listed(members)}>>"
        case nodes.MapExpr(names, members):
            pairs = [listed(pair, _OR, ": ") for pair in zip(names, members, strict=True)]
            return _TERM, f"{{{', '.join(pairs)}}}"
        case nodes.Call(nodes.NULL_OR_UNMATCHED, (operand, *_)):
            return _print(nodes.Is(operand, "NULL"), args)
        case nodes.Call(nodes.UNQUALIFIED, (_, nodes.Path(_, (str() as name, *steps)), *_)):
            return _print(nodes.Path(name, tuple(steps)), args)
        case nodes.Call(name, arguments, distinct):
            return _TERM, f"{name}({'DISTINCT ' * distinct}{listed(arguments)})"
        case nodes.Cast(operand, type_name):
            return _TERM, f"CAST({to_sql(operand, args)} AS {type_name})"
        case nodes.Case(subject, tests, results, otherwise):
            words = ["CASE", *([to_sql(subject, args)] if subject else [])]
            words += [f"WHEN {listed(b, _OR, ' THEN ')}" for b in zip(tests, results, strict=True)]
            words += ["ELSE", to_sql(otherwise, args)] if otherwise else []
            return _TERM, " ".join([*words, "END"])
        case nodes.IonLiteral(text):
            return _TERM, f"`{text}`"
        case nodes.Missing():
            return _TERM, "MISSING"
    return _TERM, "?" if isinstance(expr, nodes.Parameter) else "(SELECT ...)"
