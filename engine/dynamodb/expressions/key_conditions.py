"""The key condition of a Query: its form, then the range that it selects in an index."""

from partiql.engine.errors import INVALID, ValidationException
from partiql.engine.expressions.evaluate import MIRRORED
from partiql.engine.limits import MAX_SORT_BYTES
from partiql.engine.tables.ranges import KeyRange, KeyTest, key_range
from partiql.engine.tables.schema import Index, empty_key_error
from partiql.engine.values.model import Args
from partiql.grammar import nodes
from partiql.grammar.nodes import Between, Call, Compare, Expr, Path, Slot

KeyTests = dict[str, list[KeyTest]]
"""The tests on each attribute that a key condition names: two for BETWEEN, otherwise one."""

_INVALID = "Invalid KeyConditionExpression: "
_INVALID_CONDITION = f"{_INVALID}Invalid condition in KeyConditionExpression: "


def key_tests(condition: Expr | None, args: Args) -> KeyTests:
    """Check what can be checked without the table."""
    terms = [_operator_and_operands(term) for term in nodes.conjuncts(condition)]
    tests: KeyTests = {}
    for operator, operands in terms:
        paths = [operand for operand in operands if isinstance(operand, Path)]
        values = [args[operand.slot] for operand in operands if isinstance(operand, Slot)]
        if len(paths) + len(values) < len(operands):
            raise ValidationException("KeyConditionExpressions cannot contain nested operations")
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
        case Compare(operator) | Call(operator):
            pass
        case _:
            operator = type(term).__name__.upper()
    raise ValidationException(f"Invalid operator used in KeyConditionExpression: {operator}")


def selected_range(index: Index, tests: KeyTests) -> KeyRange:
    named = _named_attributes(index, tests)
    for attribute in index.key[: len(named)]:
        for _, value in tests[attribute.name]:
            if attribute.type not in value:
                raise ValidationException(
                    f"{INVALID}Condition parameter type does not match schema type"
                )
            if error := empty_key_error(attribute.name, value):
                raise error
    equal = {name: tests[name][0][1] for name in named if tests[name][0][0] == "="}
    keys = key_range(list(equal.values()), () if named[-1] in equal else tests[named[-1]])
    if len(keys.low) > MAX_SORT_BYTES and (fault := index.size_fault(equal)):
        raise ValidationException(fault)
    return keys


def _named_attributes(index: Index, tests: KeyTests) -> list[str]:
    """The leading run of the index's key that the tests name, all but its last with `=`."""
    if len(tests) > len(index.key):
        raise ValidationException(
            f"The number of query conditions ({len(tests)}) exceeds the number of key attributes "
            f"defined in the schema ({len(index.key)})"
        )
    named = [name for name in index.key_names if name in tests]
    partition = index.key_names[: len(index.partition)]
    needed = index.key_names if len(named) < len(tests) else partition
    for name in needed:
        if name not in tests:
            raise ValidationException(f"Query condition missed key schema element: {name}")
    for name in index.key_names[: max(index.key_names.index(named[-1]), len(partition))]:
        if name in tests and tests[name][0][0] == "=":
            continue
        if name in partition:
            raise ValidationException("Query key condition not supported")
        later = next(n for n in index.key_names[index.key_names.index(name) + 1 :] if n in tests)
        raise ValidationException(
            f"RANGE key attributes {name} must have equality conditions specified in the query "
            f"because a condition is present on key attribute {later}"
        )
    return named
