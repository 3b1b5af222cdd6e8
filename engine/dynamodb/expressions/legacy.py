"""Translates the legacy parameters, such as `Expected`, into the trees that expressions give."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from partiql.engine.dynamodb.shapes import first_repeat
from partiql.engine.errors import ValidationException, invalid
from partiql.engine.values.model import KEY_TYPES, SET_TYPES, TYPES, Json, Value, type_of
from partiql.engine.values.order import comparable
from partiql.engine.values.validation import check_name_size, check_value, text_size
from partiql.grammar import nodes
from partiql.grammar.nodes import Action, Call, Expr, Node, Parameter, Path


class _LegacyOperator(NamedTuple):
    build: Callable[..., Expr]
    arity: int | None = 1
    """How many values it takes; None for one or more."""
    types: tuple[str, ...] = KEY_TYPES
    indexable: bool = False
    """Whether `KeyConditions` may use it."""


def _comparison(symbol: str, types: tuple[str, ...] = KEY_TYPES) -> _LegacyOperator:
    return _LegacyOperator(partial(nodes.Compare, symbol), 1, types, symbol != "<>")


def _function(name: str) -> Callable[..., Expr]:
    return lambda *operands: Call(name, operands)


def _not_contains(path: Path, value: Expr) -> Expr:
    """Unlike `NOT contains(...)`, it is false for a missing attribute (AWS-checked tests)."""
    return nodes.And(
        (Call("attribute_exists", (path,)), nodes.Not(Call("contains", (path, value))))
    )


_SCALARS = (*KEY_TYPES, "BOOL", "NULL")
_OPERATORS = {
    "EQ": _comparison("=", TYPES),
    "NE": _comparison("<>", TYPES),
    "LT": _comparison("<"),
    "LE": _comparison("<="),
    "GT": _comparison(">"),
    "GE": _comparison(">="),
    "NOT_NULL": _LegacyOperator(_function("attribute_exists"), 0),
    "NULL": _LegacyOperator(_function("attribute_not_exists"), 0),
    "CONTAINS": _LegacyOperator(_function("contains"), 1, _SCALARS),
    "NOT_CONTAINS": _LegacyOperator(_not_contains, 1, _SCALARS),
    "BEGINS_WITH": _LegacyOperator(_function("begins_with"), 1, ("S", "B"), indexable=True),
    "IN": _LegacyOperator(lambda path, *values: nodes.In(path, nodes.ListExpr(values)), None),
    "BETWEEN": _LegacyOperator(nodes.Between, 2, indexable=True),
}


def translate_legacy(request: Json, args: list[Value]) -> dict[str, tuple[Node, ...]]:
    """The trees, each under the name of the expression that would give it.

    Their values are appended to `args`.
    """
    trees: dict[str, tuple[Node, ...]] = {}
    if names := request.get("AttributesToGet"):
        trees["ProjectionExpression"] = tuple(map(_attribute, names))
        if name := first_repeat(names):
            raise invalid(f"Duplicate value in attribute name: {name}")
    if entries := _entries(request, "AttributeUpdates"):
        trees["UpdateExpression"] = tuple(_action(*entry, args) for entry in entries)
    terms = [_expectation(*entry, args) for entry in _entries(request, "Expected")]
    terms += [_test(*entry, args) for entry in _entries(request, "QueryFilter", "ScanFilter")]
    joiner = request.get("ConditionalOperator")
    if joiner and not terms:
        raise ValidationException("ConditionalOperator cannot be used without Filter or Expected")
    if joiner and len(terms) < 2:
        raise ValidationException(
            "ConditionalOperator can only be used when Filter or Expected has two or more elements"
        )
    if condition := nodes.Or(tuple(terms)) if joiner == "OR" else nodes.all_of(terms):
        trees["ConditionExpression"] = (condition,)
    if entries := _entries(request, "KeyConditions"):
        trees["KeyConditionExpression"] = (nodes.And(tuple(_test(*e, args) for e in entries)),)
        if not all(_OPERATORS[test["ComparisonOperator"]].indexable for _, test in entries):
            raise invalid("Attempted conditional constraint is not an indexable operation")
    return trees


def _entries(request: Json, *members: str) -> list[tuple[Path, Json]]:
    maps = [request.get(member) or {} for member in members]
    return [(_attribute(name), entry) for given in maps for name, entry in given.items()]


def _attribute(name: str) -> Path:
    if not text_size(name):
        raise invalid("Empty attribute name")
    check_name_size(name)
    return Path(name)


def _action(target: Path, update: Json, args: list[Value]) -> Action:
    verb = update.get("Action") or "PUT"
    if update.get("Value") is None:
        if verb != "DELETE":
            raise invalid("Only DELETE action is allowed when no attribute value is specified")
        return Action("REMOVE", target)
    operand = _operand(update["Value"], args)
    tag = type_of(args[operand.slot])
    if verb == "DELETE" and tag not in SET_TYPES:
        raise invalid(f"DELETE action with value is not supported for the type {tag}")
    if verb == "ADD" and tag not in ("N", "L", *SET_TYPES):
        raise invalid(f"ADD action is not supported for the type {tag}")
    return Action("SET" if verb == "PUT" else verb, target, operand)


def _expectation(path: Path, expected: Json, args: list[Value]) -> Expr:
    if fault := _expectation_fault(expected):
        raise invalid(f"{fault} for Attribute: {path.name}")
    value = expected.get("Value")
    values = expected.get("AttributeValueList") if value is None else [value]
    operator = expected.get("ComparisonOperator") or ("NULL" if value is None else "EQ")
    return _test(path, {"ComparisonOperator": operator, "AttributeValueList": values}, args)


def _test(path: Path, condition: Json, args: list[Value]) -> Expr:
    operands = [_operand(value, args) for value in condition.get("AttributeValueList") or ()]
    name = condition["ComparisonOperator"]
    _check_values(name, [args[operand.slot] for operand in operands])
    return _OPERATORS[name].build(path, *operands)


def _operand(sent: Any, args: list[Value]) -> Parameter:
    args.append(check_value(sent)[0])
    return Parameter(slot=len(args) - 1)


def _expectation_fault(expected: Json) -> str | None:
    exists, operator = expected.get("Exists"), expected.get("ComparisonOperator")
    has_value = expected.get("Value") is not None
    has_list = expected.get("AttributeValueList") is not None
    if has_value and has_list:
        return "Value and AttributeValueList cannot be used together"
    if operator:
        if exists is not None:
            return "Exists and ComparisonOperator cannot be used together"
        if not (has_value or has_list or _OPERATORS[operator].arity == 0):
            return f"Value or AttributeValueList must be used with ComparisonOperator: {operator}"
    elif has_list:
        return "AttributeValueList can only be used with a ComparisonOperator"
    elif exists is False and has_value:
        return "Value cannot be used when Exists is false"
    elif exists is not False and not has_value:
        return f"Value must be provided when Exists is {'true' if exists else 'null'}"
    return None


def _check_values(name: str, values: list[Value]) -> None:
    operator = _OPERATORS[name]
    if len(values) != operator.arity and not (values and operator.arity is None):
        raise invalid(f"Invalid number of argument(s) for the {name} ComparisonOperator")
    tags = list(map(type_of, values))
    for tag in tags:
        if tag not in operator.types:
            raise invalid(f"ComparisonOperator {name} is not valid for {tag} AttributeValue type")
    if len(set(tags)) > 1:
        raise invalid("AttributeValues inside AttributeValueList must be of same type")
    if name == "BETWEEN" and comparable(values[0], tags[0]) > comparable(values[1], tags[0]):
        raise invalid(
            "The BETWEEN condition was provided a range where the lower bound is greater than the "
            "upper bound"
        )
