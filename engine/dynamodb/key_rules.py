"""DynamoDB's rules for the keys in a read.

A Query's key condition must select one range. PartiQL splits a WHERE clause into branches that each
do, or else it scans. Both have the same rules for what a filter or a path may name.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from partiql.engine.errors import INVALID, Reason, ValidationException, invalid, refuse
from partiql.engine.expressions.analysis import is_written_value
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.expressions.key_predicates import KeyCondition, WholeKey, key_condition, split
from partiql.engine.limits import MAX_SORT_BYTES
from partiql.engine.storage.keys import KeyRange, KeyTest, key_range
from partiql.engine.tables.schema import TYPE_WORDS, Index, KeyAttribute, Table, empty_key_error
from partiql.engine.values.model import KEY_TYPES, Args, Item, type_of
from partiql.grammar import nodes
from partiql.grammar.nodes import Between, Call, Compare, Expr, Node, Parameter, Path

# Filters and paths

_PATH_INTO_KEY = (
    "Key attributes must be scalars; list random access '[]' and map lookup '.' are not allowed: "
)


def check_not_stepped_into(table: Table, containers: Collection[str]) -> None:
    """Refuse a classic path such as `pk.part`. `containers` are the attributes stepped into."""
    for index in (table.primary, *table.indexes):
        for name in filter(containers.__contains__, index.key_names):
            kind = "IndexKey" if index.name else "Key"
            raise ValidationException(f"{_PATH_INTO_KEY}{kind}: {name}")


def check_no_path_into_key(condition: Node | None, table: Table, separator: str = " ") -> None:
    """The same in PartiQL, where only the table's key counts and a write's message has a colon."""
    for node in nodes.walk(condition):
        if isinstance(node, Path) and node.steps and node.name in table.primary.key_names:
            raise refuse(f"{_PATH_INTO_KEY}Key{separator}{node.name}", node.span)


def filter_fault(
    table: Table,
    index: Index,
    names: list[str],
    keys: Iterable[str],
    member: str = "Filter Expression",
) -> str | None:
    """Why a keyed read cannot filter on these names: one is a key, or is not in the index.

    `keys` are the index's, in the order that they are reported. A scan may filter on anything.
    """
    for key in filter(names.__contains__, keys):
        return f"{member} can only contain non-primary key attributes: Primary key attribute: {key}"
    if lacking := table.unprojected(index, names):
        return (
            f"{INVALID}Secondary index {index.name} does not project one or more filter "
            f"attributes: [{', '.join(lacking)}]"
        )
    return None


def not_projected(index: Index, lacking: list[str]) -> ValidationException:
    return invalid(f"Global secondary index {index.name} does not project [{', '.join(lacking)}]")


# The key condition of a Query. The order of the checks is that of AWS-checked tests.

_NOT_SUPPORTED = "Query key condition not supported"
_INVALID_CONDITION = "Invalid condition in KeyConditionExpression: "


def query_conditions(condition: Expr) -> dict[str, KeyCondition]:
    """The condition on each attribute. This makes the checks that need no table."""
    conditions = {}
    for term in nodes.conjuncts(condition):
        match term:
            case Compare("=" | "<" | "<=" | ">" | ">=") | Between() | Call("begins_with"):
                continue
        raise _invalid_key_condition("Invalid operator used in KeyConditionExpression")
    for term in nodes.conjuncts(condition):
        if (found := key_condition(term)) is None:
            raise _invalid_key_condition(_operand_fault(term))
        if found.name in conditions:
            raise _invalid_key_condition(
                "KeyConditionExpressions must only contain one condition per key"
            )
        conditions[found.name] = found
    return conditions


def _invalid_key_condition(fault: str) -> ValidationException:
    return ValidationException(f"Invalid KeyConditionExpression: {fault}")


def _operand_fault(term: Expr) -> str:
    """Why a term whose operator is allowed does not test one top-level attribute against values."""
    operands = list(nodes.children(term))
    paths = [operand for operand in operands if isinstance(operand, Path)]
    if not all(isinstance(operand, Path | Parameter) for operand in operands):
        return "KeyConditionExpressions cannot contain nested operations"
    if len(paths) > 1:
        return f"{_INVALID_CONDITION}Multiple attribute names used in one condition"
    if not paths:
        return f"{_INVALID_CONDITION}No key attribute specified"
    if paths[0] is operands[0] or isinstance(term, Compare):
        return "KeyConditionExpressions cannot have conditions on nested attributes"
    name = "BETWEEN" if isinstance(term, Between) else "begins_with"
    return f"{_INVALID_CONDITION}{name} operator must have the key attribute as its first operand"


def query_range(index: Index, conditions: dict[str, KeyCondition], args: Args) -> KeyRange:
    """The keys that a Query selects. This makes the checks that need the index."""
    tests = [(a, conditions[a.name].bind(args)) for a in _named_attributes(index, conditions)]
    equal = {}
    for attribute, own in tests:
        if attribute.type not in own[0][1]:  # The two bounds of a BETWEEN have one type.
            raise invalid("Condition parameter type does not match schema type")
        if own[0][0] == "=":
            equal[attribute.name] = own[0][1]
    last, last_tests = tests[-1]
    _check_leading_equalities(index, last.name, conditions, equal)
    for attribute, own in tests:
        for _, value in own:
            if error := empty_key_error(attribute.name, value):
                raise error
    keys = key_range(list(equal.values()), () if last.name in equal else last_tests)
    if max(len(keys.low), len(keys.high)) > MAX_SORT_BYTES:
        # A bound counts towards the size limit too. The two of a BETWEEN are not added up.
        for _, bound in last_tests:
            if fault := index.size_fault(equal | {last.name: bound}):
                raise ValidationException(fault)
    return keys


def _named_attributes(index: Index, tested: Collection[str]) -> list[KeyAttribute]:
    """The key attributes that are tested, in key order. No other attribute may be."""
    if len(tested) == 2 and len(index.key) == 1:
        raise ValidationException(_NOT_SUPPORTED)
    if len(tested) > len(index.key):
        raise ValidationException(
            f"The number of query conditions ({len(tested)}) exceeds the number of key attributes "
            f"defined in the schema ({len(index.key)})"
        )
    named = [attribute for attribute in index.key if attribute.name in tested]
    tests_other = len(named) < len(tested) or not named
    needed = index.key if tests_other else () if index.is_composite else index.partition
    for attribute in needed:
        if attribute.name not in tested:
            if index.is_composite and attribute in index.partition:
                raise _unequal_partition([a.name for a in index.partition if a.name not in tested])
            raise ValidationException(
                f"Query condition missed key schema element: {attribute.name}"
            )
    return named


def _check_leading_equalities(
    index: Index, last: str, tested: Collection[str], equal: Item
) -> None:
    """Every partition attribute needs `=`, and so does every sort attribute before `last`."""
    if unequal := [attribute.name for attribute in index.partition if attribute.name not in equal]:
        if index.is_composite:
            raise _unequal_partition(unequal)
        raise ValidationException(_NOT_SUPPORTED)
    if len(index.sort) < 2:
        return
    names = index.key_names
    if skipped := [name for name in names[: names.index(last)] if name not in equal]:
        later = next(name for name in names[names.index(skipped[-1]) + 1 :] if name in tested)
        raise ValidationException(
            f"RANGE key attributes {', '.join(skipped)} must have equality conditions specified in "
            f"the query because a condition is present on key attribute {later}"
        )


def _unequal_partition(names: list[str]) -> ValidationException:
    return ValidationException(
        f"HASH key attributes {', '.join(names)} must have equality conditions specified in "
        "the query"
    )


# PartiQL's WHERE clause. These rules were recorded on AWS in 2026.

_MAX_SPLITS = 1000
"""DynamoDB refuses more than 50 keyed branches, so the list of them is cut off well past that."""


class KeyedBranch(NamedTuple):
    """A branch of a WHERE clause with `=` on the partition key: one get or one query."""

    partition: list[KeyCondition]
    sort: list[KeyCondition]
    filter: Predicate
    key: WholeKey | None
    """Set for a get, which names one item of the table itself. An index has only queries."""

    def tests(self, args: Args) -> tuple[list[KeyTest], list[KeyTest]] | None:
        """The tests of the partition key and of the sort key; None if DynamoDB scans instead.

        It takes a repeated condition, as in `sk = 1 AND sk = 1`, but not `sk > 1 AND sk < 5`.
        """
        partition, sort = self.partition[0].bind(args), self.sort[0].bind(args) if self.sort else []
        for conditions, tests in ((self.partition, partition), (self.sort, sort)):
            for repeated in conditions[1:]:
                if repeated.bind(args) != tests:
                    return None
        return partition, sort


def keyed_branches(where: Expr | None, index: Index) -> tuple[list[KeyedBranch], bool]:
    """The branches as written, up to the first that is not keyed, and whether all are keyed."""
    branches, is_all = _leading_branches(where, index, None)
    if len(branches) == _MAX_SPLITS:
        # The list was cut short. All members of an IN split alike, so one of each shows the rest.
        is_all = _leading_branches(where, index, 1)[1]
    return branches, is_all


def is_keyed(where: Expr | None, index: Index, args: Args) -> bool:
    """Whether DynamoDB would read by key with these values, rather than scan."""
    branches, is_all = keyed_branches(where, index)
    return is_all and all(branch.tests(args) for branch in branches)


def _leading_branches(
    where: Expr | None, index: Index, most_members: int | None
) -> tuple[list[KeyedBranch], bool]:
    keys, branches = index.key_names, list[KeyedBranch]()
    alternatives = partial(_alternatives, keys, most_members)
    for branch in split(where, partial(_recognise, keys), alternatives, first=_MAX_SPLITS):
        partition = [found for found in branch.conditions if found.name == keys[0]]
        sort = [found for found in branch.conditions if found.name != keys[0]]
        if not partition or any(_is_on_key(term, keys) for term in branch.rest):
            return branches, False
        key = branch.whole_key(keys) if index.name is None else None
        branches.append(KeyedBranch(partition, sort, Predicate(nodes.all_of(branch.rest)), key))
    return branches, True


def _recognise(keys: tuple[str, ...], term: Expr) -> list[KeyCondition]:
    found = key_condition(term)
    return [found] if found and found.name in (keys if found.is_equality else keys[1:]) else []


def _alternatives(
    keys: tuple[str, ...], most_members: int | None, term: Expr
) -> Sequence[Expr] | None:
    """DynamoDB splits an IN list on a key, and an OR that tests a key anywhere outside a NOT."""
    match term:
        case nodes.Or(terms) if _mentions_key(term, keys):
            return terms
        case nodes.In(Path(name, ()) as path, nodes.ListExpr(members) | nodes.BagExpr(members)):
            if name in keys and all(map(is_written_value, members)):
                return [Compare("=", path, m, span=term.span) for m in members[:most_members]]
    return None


def _mentions_key(expr: Expr, keys: tuple[str, ...]) -> bool:
    if isinstance(expr, nodes.And | nodes.Or):
        return any(_mentions_key(term, keys) for term in expr.terms)
    return not isinstance(expr, nodes.Not) and _is_on_key(expr, keys)


def _is_on_key(term: Expr, keys: tuple[str, ...]) -> bool:
    """Whether a term tests a key against values, as `sk <> 1` does and `sk = other` does not."""
    match term:
        case nodes.Not(operand) | nodes.In(operand) | nodes.Is(operand):
            return _is_on_key(operand, keys)
        case Compare() | Between() | Call():
            operands = [child for child in nodes.children(term) if isinstance(child, Expr)]
            subjects = [operand for operand in operands if not is_written_value(operand)]
            return len(subjects) == 1 and _is_on_key(subjects[0], keys)
    return isinstance(term, Path) and not term.steps and term.name in keys


def check_key_values(
    index: Index, attribute: KeyAttribute, tests: list[KeyTest], condition: KeyCondition
) -> ValidationException | None:
    """Refuse a value of the wrong type. The refusal of an empty or too long one is returned.

    The caller holds that back while it can read other branches, as AWS does.
    """
    for _, value in tests:
        if index.can_hold(attribute, value):
            continue
        span = condition.tests[0][1].span
        if (tag := type_of(value)) not in KEY_TYPES:
            message = f"Key value must be of type S, N, or B. Key name: {attribute.name}"
            raise refuse(f"{message}, Key type: {tag}", span).because(Reason.KEY_TYPE)
        if tag != attribute.type:
            raise wrong_key_type(attribute).at(span)
        if too_long := index.size_fault({attribute.name: value}):
            return ValidationException(too_long)
        return empty_key_error(attribute.name, value)
    return None


def wrong_key_type(attribute: KeyAttribute) -> ValidationException:
    message = "Key attribute's data type should match its data type in table's schema: Key "
    hint = f"{attribute.name} is a {TYPE_WORDS[attribute.type]}."
    return ValidationException(message + attribute.name).with_hint(hint).because(Reason.KEY_TYPE)
