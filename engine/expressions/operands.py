"""DynamoDB's rules for the operands of each operator, shared by PartiQL and classic expressions."""

from base64 import b64encode
from collections.abc import Callable, Iterator
from functools import partial

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.analysis import constant, is_predicate
from partiql.engine.expressions.functions import FUNCTIONS
from partiql.engine.expressions.paths import describe_path
from partiql.engine.limits import MAX_IN_OPERANDS, MAX_OPERATORS
from partiql.engine.values.model import KEY_TYPES, TYPES, Args, Value, type_of
from partiql.engine.values.order import comparable
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Node

Check = Callable[[Args], None]
"""A rule that depends on values, so that a cached tree must pass it on every run."""

TOO_MANY_OPERATORS = (
    f"The expression contains too many operators; operator count: {MAX_OPERATORS + 1}"
)
PARTIQL_TYPE_LIST = "{N,BS,L,B,NULL,M,S,SS,NS,BOOL}"
CLASSIC_TYPE_LIST = "{S,SS,N,NS,B,BS,BOOL,NULL,L,M}"


def operand_checks(node: Node, type_list: str = PARTIQL_TYPE_LIST) -> Iterator[Check]:
    """Judge one operator or call: raise what its form decides, and yield the rest, in order."""
    match node:
        case nodes.Compare(symbol, left, right):
            _check_distinct(symbol, left, (right,))
            if symbol not in ("=", "<>"):
                yield from _types(symbol, (left, right), KEY_TYPES)
        case nodes.Between(operand, low, high):
            _check_distinct("BETWEEN", operand, (low, high))
            yield from _types("BETWEEN", (operand, low, high), KEY_TYPES)
            yield partial(_check_bounds, node)
        case nodes.In(operand, nodes.ListExpr(members) | nodes.BagExpr(members)):
            if len(members) > MAX_IN_OPERANDS:
                raise ValidationException(
                    "The IN operator is provided with too many operands; "
                    f"number of operands: {len(members)}"
                ).at(node.span)
            _check_distinct("IN", operand, members)
        case nodes.Is(operand, "MISSING"):
            check_is_path("attribute_not_exists", operand)
        case nodes.Not(operand):
            yield from _types("NOT", (operand,), ("BOOL",))
        case nodes.And(terms) | nodes.Or(terms):
            yield from _types(type(node).__name__.upper(), terms, ("BOOL",))
        case nodes.Sign(symbol):
            raise wrong_operand_count(symbol, 1).at(node.span)
        case nodes.Arithmetic(symbol, left, right):
            yield from _types(symbol, (left, right), ("N",))
        case nodes.Call():
            yield from _call_checks(node, type_list)


def wrong_operand_count(name: str, count: int) -> ValidationException:
    return ValidationException(
        "Incorrect number of operands for operator or function; "
        f"operator or function: {name}, number of operands: {count}"
    )


def _call_checks(call: nodes.Call, type_list: str) -> Iterator[Check]:
    name, arguments = call.name, call.arguments
    if len(arguments) != FUNCTIONS[name].least:
        raise wrong_operand_count(name, len(arguments)).at(call.span)
    if name in ("attribute_exists", "attribute_not_exists", "if_not_exists"):
        check_is_path(name, arguments[0])
    elif name == "list_append":
        yield from _types(name, arguments, ("L",))
    else:
        _check_distinct(name, arguments[0], arguments[1:])
    if name == "begins_with":
        yield from _types(name, arguments, ("S", "B"))
    elif name == "size":
        yield from _types(name, arguments, ("S", "B", "L", "M", "SS", "NS", "BS"))
    elif name == "attribute_type":
        yield from _types(name, arguments[1:], ("S",))
        yield partial(_check_type_name, arguments[1], type_list)


def _types(name: str, operands: tuple[Expr, ...], allowed: tuple[str, ...]) -> Iterator[Check]:
    for operand in operands:
        if is_predicate(operand):
            _check_type(name, operand, allowed, "BOOL")
        elif isinstance(operand, nodes.Arithmetic | nodes.Call):
            result = operand.name if isinstance(operand, nodes.Call) else "size"
            _check_type(name, operand, allowed, {"size": "N", "list_append": "L"}.get(result))
        elif not isinstance(operand, nodes.Path):
            yield partial(_check_value_type, name, operand, allowed)


def _check_value_type(name: str, operand: Expr, allowed: tuple[str, ...], args: Args) -> None:
    if value := constant(operand, args):
        _check_type(name, operand, allowed, type_of(value))


def _check_type(name: str, operand: Expr, allowed: tuple[str, ...], tag: str | None) -> None:
    if tag and tag not in allowed:
        raise ValidationException(
            "Incorrect operand type for operator or function; "
            f"operator or function: {name}, operand type: {tag}"
        ).at(operand.span)


def check_is_path(name: str, operand: Expr) -> None:
    if not isinstance(operand, nodes.Path):
        raise ValidationException(
            f"Operator or function requires a document path; operator or function: {name}"
        ).at(operand.span)


def _check_distinct(name: str, first: Expr, others: tuple[Expr, ...]) -> None:
    if isinstance(first, nodes.Path) and first in others:
        raise ValidationException(
            "The first operand must be distinct from the remaining operands for this operator or "
            f"function; operator: {name}, first operand: {describe_path(first)}"
        ).at(first.span)


def _check_type_name(operand: Expr, type_list: str, args: Args) -> None:
    if (value := constant(operand, args)) and value["S"] not in TYPES:
        raise ValidationException(
            f"Invalid attribute type name found; type: {value['S']}, valid types: {type_list}"
        ).at(operand.span)


def _check_bounds(between: nodes.Between, args: Args) -> None:
    low, high = constant(between.low, args), constant(between.high, args)
    if low is None or high is None:
        return
    if (tag := type_of(low)) not in high:
        rule = "same data type for lower and upper bounds"
    elif comparable(low, tag) > comparable(high, tag):
        rule = "upper bound to be greater than or equal to lower bound"
    else:
        return
    raise ValidationException(
        f"The BETWEEN operator requires {rule}; lower bound operand: {_describe(low)}, "
        f"upper bound operand: {_describe(high)}"
    ).at(between.low.span)


def _describe(value: Value) -> str:
    ((tag, content),) = value.items()
    return f"AttributeValue: {{{tag}:{b64encode(content).decode() if tag == 'B' else content}}}"


def operator_count(node: Node) -> int:
    """What one node, without its operands, counts towards the limit on operators."""
    match node:
        case nodes.And(terms) | nodes.Or(terms):
            return len(terms) - 1
        case nodes.Not(_, times):
            return times
    return isinstance(
        node, nodes.Compare | nodes.Between | nodes.In | nodes.Is | nodes.Call | nodes.Arithmetic
    )
