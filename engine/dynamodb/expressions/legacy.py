"""Translates the legacy parameters into the trees that expressions give."""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from partiql.engine.dynamodb.expressions.clauses import (
    NO_CLAUSES,
    Clauses,
    Projection,
    UpdateClause,
)
from partiql.engine.dynamodb.shapes import first_repeat
from partiql.engine.errors import ValidationException, invalid
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.values.model import KEY_TYPES, SET_TYPES, TYPES, Json, Value, type_of
from partiql.engine.values.order import comparable
from partiql.engine.values.validation import check_name_size, check_value, text_size
from partiql.grammar import nodes
from partiql.grammar.nodes import Action, Call, Expr, Parameter, Path


class _Operator(NamedTuple):
    build: Callable[..., Expr]
    arity: int | None = 1
    """How many values it takes; None for one or more."""
    types: tuple[str, ...] = KEY_TYPES
    indexable: bool = False


def _comparison(symbol: str, types: tuple[str, ...] = KEY_TYPES) -> _Operator:
    return _Operator(
        lambda path, value: nodes.Compare(symbol, path, value), 1, types, symbol != "<>"
    )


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
    "NOT_NULL": _Operator(_function("attribute_exists"), 0),
    "NULL": _Operator(_function("attribute_not_exists"), 0),
    "CONTAINS": _Operator(_function("contains"), 1, _SCALARS),
    "NOT_CONTAINS": _Operator(_not_contains, 1, _SCALARS),
    "BEGINS_WITH": _Operator(_function("begins_with"), 1, ("S", "B"), indexable=True),
    "IN": _Operator(lambda path, *values: nodes.In(path, nodes.ListExpr(values)), None),
    "BETWEEN": _Operator(nodes.Between, 2, indexable=True),
}


def translate_legacy(request: Json) -> Clauses:
    translator = _Translator(NO_CLAUSES)
    projection = _projection(names) if (names := request.get("AttributesToGet")) else None
    actions = tuple(translator.action(*entry) for entry in _entries(request, "AttributeUpdates"))
    terms = [translator.expectation(*entry) for entry in _entries(request, "Expected")]
    terms += [translator.test(*entry) for entry in _entries(request, "QueryFilter", "ScanFilter")]
    joiner = request.get("ConditionalOperator")
    if joiner and not terms:
        raise ValidationException("ConditionalOperator cannot be used without Filter or Expected")
    if joiner and len(terms) < 2:
        raise ValidationException(
            "ConditionalOperator can only be used when Filter or Expected has two or more elements"
        )
    condition = nodes.Or(tuple(terms)) if joiner == "OR" else nodes.all_of(terms)
    clauses = Clauses(
        update=UpdateClause(actions) if actions else None,
        condition=Predicate(condition) if condition else None,
        projection=projection,
        args=translator.args,
        sizes=translator.sizes,
        legacy=True,
    )
    return with_key_conditions(clauses, request)


def with_key_conditions(clauses: Clauses, request: Json) -> Clauses:
    """Add a request's `KeyConditions`, if it has any, to its other clauses."""
    if not (entries := _entries(request, "KeyConditions")):
        return clauses
    translator = _Translator(clauses)
    condition = nodes.all_of([translator.test(*entry) for entry in entries])
    if not all(_OPERATORS[test["ComparisonOperator"]].indexable for _, test in entries):
        raise invalid("Attempted conditional constraint is not an indexable operation")
    return replace(clauses, key_condition=condition, args=translator.args, sizes=translator.sizes)


def _entries(request: Json, *members: str) -> list[tuple[Path, Json]]:
    maps = [request.get(member) or {} for member in members]
    return [(_attribute(name), entry) for given in maps for name, entry in given.items()]


def _attribute(name: str) -> Path:
    if not text_size(name):
        raise invalid("Empty attribute name")
    check_name_size(name)
    return Path(name)


def _projection(names: list[str]) -> Projection:
    paths = list(map(_attribute, names))
    if name := first_repeat(names):
        raise invalid(f"Duplicate value in attribute name: {name}")
    return Projection(paths)


class _Translator:
    """Gathers the values of the entries that it translates, as the arguments of their trees."""

    def __init__(self, earlier: Clauses) -> None:
        self.args = [*earlier.args]
        self.sizes = [*earlier.sizes]

    def action(self, target: Path, update: Json) -> Action:
        verb = update.get("Action") or "PUT"
        if update.get("Value") is None:
            if verb != "DELETE":
                raise invalid("Only DELETE action is allowed when no attribute value is specified")
            return Action("REMOVE", target)
        operand = self._operand(update["Value"])
        tag = type_of(self.args[operand.slot])
        if verb == "DELETE" and tag not in SET_TYPES:
            raise invalid(f"DELETE action with value is not supported for the type {tag}")
        if verb == "ADD" and tag not in ("N", "L", *SET_TYPES):
            raise invalid(f"ADD action is not supported for the type {tag}")
        return Action("SET" if verb == "PUT" else verb, target, operand)

    def expectation(self, path: Path, expected: Json) -> Expr:
        if fault := _expectation_fault(expected):
            raise invalid(f"{fault} for Attribute: {path.name}")
        value = expected.get("Value")
        implied = "NULL" if value is None else "EQ"
        values = expected.get("AttributeValueList") if value is None else [value]
        operator = expected.get("ComparisonOperator") or implied
        return self.test(path, {"ComparisonOperator": operator, "AttributeValueList": values})

    def test(self, path: Path, condition: Json) -> Expr:
        operands = [self._operand(value) for value in condition.get("AttributeValueList") or ()]
        name = condition["ComparisonOperator"]
        _check_values(name, [self.args[operand.slot] for operand in operands])
        return _OPERATORS[name].build(path, *operands)

    def _operand(self, sent: Any) -> Parameter:
        value, size = check_value(sent)
        self.args.append(value)
        self.sizes.append(size)
        return Parameter(slot=len(self.args) - 1)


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
