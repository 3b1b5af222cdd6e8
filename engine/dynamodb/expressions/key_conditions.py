"""The key condition of a Query: its form, then the range that it selects in an index."""

from partiql.engine.errors import ValidationException, invalid
from partiql.engine.expressions.operators import MIRRORED
from partiql.engine.limits import MAX_SORT_BYTES
from partiql.engine.storage.keys import KeyRange, KeyTest, key_range
from partiql.engine.tables.schema import Index, KeyAttribute, empty_key_error
from partiql.engine.values.model import Args, Item
from partiql.grammar import nodes
from partiql.grammar.nodes import Between, Call, Compare, Expr, Parameter, Path

KeyTests = dict[str, list[KeyTest]]
"""The tests on each attribute that a key condition names: two for BETWEEN, otherwise one."""

_NOT_SUPPORTED = "Query key condition not supported"
_INVALID = "Invalid KeyConditionExpression: "
_INVALID_CONDITION = f"{_INVALID}Invalid condition in KeyConditionExpression: "


def key_tests(condition: Expr | None, args: Args) -> KeyTests:
    """Check what can be checked without the table."""
    terms = [_operator_and_operands(term) for term in nodes.conjuncts(condition)]
    tests: KeyTests = {}
    for operator, operands in terms:
        paths, values = [], []
        for operand in operands:
            if type(operand) is Path:
                paths.append(operand)
            elif type(operand) is Parameter:
                values.append(args[operand.slot])
            else:
                raise ValidationException(
                    f"{_INVALID}KeyConditionExpressions cannot contain nested operations"
                )
        if len(paths) > 1:
            raise ValidationException(
                f"{_INVALID_CONDITION}Multiple attribute names used in one condition"
            )
        if not paths:
            raise ValidationException(f"{_INVALID_CONDITION}No key attribute specified")
        (path,) = paths
        if path is not operands[0]:
            if operator not in MIRRORED:
                raise ValidationException(
                    f"{_INVALID_CONDITION}{operator} operator must have the key attribute as its "
                    "first operand"
                )
            operator = MIRRORED[operator]
        if path.steps:
            raise ValidationException(
                f"{_INVALID}KeyConditionExpressions cannot have conditions on nested attributes"
            )
        if path.name in tests:
            raise ValidationException(
                f"{_INVALID}KeyConditionExpressions must only contain one condition per key"
            )
        operators = (">=", "<=") if operator == "BETWEEN" else (operator,)
        tests[path.name] = list(zip(operators, values, strict=True))
    return tests


def _operator_and_operands(term: Expr) -> tuple[str, tuple[Expr, ...]]:
    match term:
        case Compare(symbol, left, right) if symbol != "<>":
            return symbol, (left, right)
        case Between(operand, low, high):
            return "BETWEEN", (operand, low, high)
        case Call("begins_with", arguments):
            return "begins_with", arguments
    raise ValidationException(f"{_INVALID}Invalid operator used in KeyConditionExpression")


def selected_range(index: Index, tests: KeyTests) -> KeyRange:
    """Check the tests against the index. The order of the checks is that of AWS-checked tests."""
    named = _named_attributes(index, tests)
    values = [(attribute, value) for attribute in named for _, value in tests[attribute.name]]
    for attribute, value in values:
        if attribute.type not in value:
            raise invalid("Condition parameter type does not match schema type")
    equal = {
        name: own[0][1] for name in index.key_names if (own := tests.get(name)) and own[0][0] == "="
    }
    _check_leading_equalities(index, named[-1].name, tests, equal)
    for attribute, value in values:
        if error := empty_key_error(attribute.name, value):
            raise error
    last = named[-1].name
    keys = key_range(list(equal.values()), () if last in equal else tests[last])
    if max(len(keys.low), len(keys.high)) > MAX_SORT_BYTES:
        # A bound counts towards the size limit too; of the two of a BETWEEN, only the longer.
        for _, bound in tests[last]:
            if fault := index.size_fault(equal | {last: bound}):
                raise ValidationException(fault)
    return keys


def _named_attributes(index: Index, tests: KeyTests) -> list[KeyAttribute]:
    """The key attributes that the tests name, in key order. No other attribute may be named."""
    if len(tests) == 2 and len(index.key) == 1:
        raise ValidationException(_NOT_SUPPORTED)
    if len(tests) > len(index.key):
        raise ValidationException(
            f"The number of query conditions ({len(tests)}) exceeds the number of key attributes "
            f"defined in the schema ({len(index.key)})"
        )
    named = [attribute for attribute in index.key if attribute.name in tests]
    has_stranger = len(named) < len(tests) or not named
    needed = index.key if has_stranger else () if index.is_composite else index.partition
    for attribute in needed:
        if attribute.name not in tests:
            if index.is_composite and attribute in index.partition:
                raise _unequal_partition([a.name for a in index.partition if a.name not in tests])
            raise ValidationException(
                f"Query condition missed key schema element: {attribute.name}"
            )
    return named


def _check_leading_equalities(index: Index, last: str, tests: KeyTests, equal: Item) -> None:
    """Every partition attribute needs `=`, and so does every sort attribute before `last`."""
    if unequal := [attribute.name for attribute in index.partition if attribute.name not in equal]:
        raise (
            _unequal_partition(unequal)
            if index.is_composite
            else ValidationException(_NOT_SUPPORTED)
        )
    if len(index.sort) < 2:
        return
    names = index.key_names
    if skipped := [name for name in names[: names.index(last)] if name not in equal]:
        later = next(name for name in names[names.index(skipped[-1]) + 1 :] if name in tests)
        raise ValidationException(
            f"RANGE key attributes {', '.join(skipped)} must have equality conditions specified in "
            f"the query because a condition is present on key attribute {later}"
        )


def _unequal_partition(names: list[str]) -> ValidationException:
    return ValidationException(
        f"HASH key attributes {', '.join(names)} must have equality conditions specified in "
        "the query"
    )
