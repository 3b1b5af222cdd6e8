"""DynamoDB's plan for a SELECT: gets, queries or one scan, with the refusals that need a schema."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby, pairwise

from msgspec import Struct

from partiql.engine.dynamodb.partiql.branches import Branch, distinct_tests, keyed_branches
from partiql.engine.dynamodb.partiql.dialect import Checked
from partiql.engine.dynamodb.partiql.first_pass import refuse, refuse_at
from partiql.engine.dynamodb.partiql.prepare import (
    check_single_attribute_keys,
    current_plan,
    find_index,
)
from partiql.engine.errors import INVALID, ValidationException
from partiql.engine.expressions.paths import flat_name, value_at
from partiql.engine.storage.keys import encode_key
from partiql.engine.tables.backend import Backend
from partiql.engine.tables.ranges import KeyRange, KeyTest, key_range
from partiql.engine.tables.schema import (
    NOT_VALID,
    TYPE_WORDS,
    Index,
    KeyAttribute,
    Table,
    empty_key_fault,
)
from partiql.engine.values.model import KEY_TYPES, Args, Item, type_of
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Node, Path, attribute_names, walk

MAX_BRANCHES = 50
WRONG_KEY_TYPE = "Key attribute's data type should match its data type in table's schema: Key "
PATH_INTO_KEY = (
    "Key attributes must be scalars; list random access '[]' and map lookup '.' are not allowed: "
    "Key"
)


class Leg(Struct):
    """A keyed branch with its values."""

    range: KeyRange
    filter: Expr | None
    is_get: bool
    fault: str | None
    """Why reading it is refused. That is held back while other legs can be read."""

    def key(self) -> bytes:
        """The encoded key of a get."""
        if self.fault:
            raise ValidationException(self.fault)
        return self.range.low


def plan_read(backend: Backend, statement: Checked) -> ReadPlan:
    return current_plan(backend, statement, ReadPlan)


class ReadPlan:
    """All that the statement and the schema decide. `legs` adds what the values decide."""

    def __init__(self, statement: Checked, table: Table) -> None:
        self.statement = statement
        self.table = table
        self.index = index = find_index(table, statement.index, statement.table_span)
        check_single_attribute_keys(index)
        self.branches, self.keyed = keyed_branches(statement.where, index)
        self.unprojected = table.unprojected(index, attribute_names(*statement.columns))
        self.fetches = bool(self.unprojected) and index.local
        self.project = _flat_projection(statement.columns)
        needed = (*attribute_names(*statement.columns), *table.entry_key_names(index))
        self.attributes = frozenset(needed) if statement.columns else None
        self._key_values = self._sole_key()
        if index is table.primary:
            self._check_no_path_into_key()

    def whole_key(self, args: Args) -> Item | None:
        """The key, still unchecked, if the statement is one plain get."""
        if self._key_values is None:
            return None
        key = {}
        for name, slot in self._key_values:  # a comprehension would cost a call
            key[name] = args[slot]
        return key

    def legs(self, args: Args) -> list[Leg] | None:
        """The reads in ascending key order; None for a scan."""
        legs = self._keyed_legs(args)
        if legs is None and self.keyed and self.index.name is None:
            check_no_path_into_key(self.statement.where, self.table, " ")
        if self.statement.order_by:
            self._check_order(legs)
        if legs is not None and len(legs) > 1:
            legs.sort(key=lambda leg: leg.range.low)
            _check_apart(legs)
        if self.unprojected and self.index.is_global and not (legs and all(x.fault for x in legs)):
            raise ValidationException(
                f"{INVALID}Global secondary index {self.index.name} does not project "
                f"[{', '.join(self.unprojected)}]"
            )
        return legs

    def sole_get(self, args: Args) -> Leg | None:
        """The read of a batch or transaction, which must name one whole key and nothing else."""
        legs = self._keyed_legs(args) if self.index.name is None else None
        if not legs or len(legs) > 1 or not legs[0].is_get or legs[0].filter:
            return None
        if self.statement.order_by:
            self._check_order(legs)
        return legs[0]

    def in_order(self, legs: list[Leg]) -> tuple[list[Leg], bool]:
        """The legs as ORDER BY has them read, and whether each is read backwards."""
        if not self.statement.order_by:
            return legs, False
        descending = {
            term.expr.name: term.descending
            for term in reversed(self.statement.order_by)
            if isinstance(term.expr, Path)
        }
        names = self.index.key_names
        backwards = descending.get(names[-1], True) if self.index.sort else True
        partitions = [list(run) for _, run in groupby(legs, lambda leg: leg.range.equal[0])]
        if descending.get(names[0]):
            partitions.reverse()
        return [leg for run in partitions for leg in (run[::-1] if backwards else run)], backwards

    def _sole_key(self) -> list[tuple[str, int]] | None:
        if not self.keyed or len(self.branches) > 1 or self.index.name or self.statement.order_by:
            return None
        partition, sort, rest = self.branches[0]
        values = [
            (condition.name, value.slot)
            for condition in partition + sort
            if condition.is_equality and isinstance(value := condition.tests[0][1], nodes.Slot)
        ]
        is_whole = tuple(name for name, _ in values) == self.index.key_names
        return values if is_whole and len(partition + sort) == len(values) and not rest else None

    def _check_no_path_into_key(self) -> None:
        for node in walk(self.statement.where, skip=nodes.Not if self.keyed else ()):
            if isinstance(node, nodes.Not) and not isinstance(node.operand, nodes.And):
                check_no_path_into_key(node.operand, self.table, " ")
            elif isinstance(node, Path):
                check_no_path_into_key(node, self.table, " ")

    def _keyed_legs(self, args: Args) -> list[Leg] | None:
        legs = []
        for branch in self.branches:
            if (leg := self._leg(branch, args)) is None:
                return None
            legs.append(leg)
        return legs if self.keyed else None

    def _leg(self, branch: Branch, args: Args) -> Leg | None:
        index = self.index
        partition, sort = distinct_tests(branch.partition, args), distinct_tests(branch.sort, args)
        if partition is None or sort is None:
            return None
        for _, value in sort:
            check_key_type(index.sort[0], value, branch.sort[0].tests[0][1])
        check_key_type(index.partition[0], partition[0][1], branch.partition[0].tests[0][1])

        is_whole = sort[0][0] == "=" if sort else not index.sort
        fault = _value_fault(index, index.partition[0], partition)
        fault = fault or (_value_fault(index, index.sort[0], sort) if sort else None)
        return Leg(
            key_range([partition[0][1]], sort),
            branch.filter,
            is_whole and index.name is None,
            fault or self._filter_fault(branch.filter),
        )

    def _filter_fault(self, condition: Expr | None) -> str | None:
        if condition is None:
            return None
        names = attribute_names(condition)
        for key in reversed(self.index.key_names):
            if key in names:
                return (
                    "Filter Expression can only contain non-primary key attributes: "
                    f"Primary key attribute: {key}"
                )
        if lacking := self.table.unprojected(self.index, names):
            return (
                f"{INVALID}Secondary index {self.index.name} does not project one or more filter "
                f"attributes: [{', '.join(lacking)}]"
            )
        return None

    def _check_order(self, legs: list[Leg] | None) -> None:
        terms = [term.expr for term in self.statement.order_by]
        span = terms[0].span
        hint = "DynamoDB never sorts: it only reads one key's items forwards or backwards."
        if self.statement.where is None:
            raise refuse(
                "Must have WHERE clause in the statement when using ORDER BY clause.", span, hint
            )
        for term in terms:
            if not isinstance(term, Path) or term.steps:
                kind = term.text.strip("'") if isinstance(term, nodes.Literal) else "PATH"
                raise refuse_at(
                    f"Argument to ORDER BY must be of type VariableReference. Type: {kind}",
                    term.span,
                    hint,
                )
            if term.name not in self.index.key_names:
                raise refuse(
                    f"Attribute {term.name} in ORDER BY clause must be part of the primary key",
                    term.span,
                    hint,
                )
        if legs is None:
            raise refuse(
                "Must have at least one non-optional hash key condition in WHERE clause when using "
                "ORDER BY clause.",
                span,
                hint,
            )
        partitions = {encode_key(leg.range.equal[0]) for leg in legs}
        if len(partitions) > 1 and Path(self.index.key_names[0]) not in terms:
            raise refuse(
                "Must have hash key in ORDER BY clause when more than one hash key condition "
                "specified in WHERE clause.",
                span,
                hint,
            )


def check_no_path_into_key(condition: Node | None, table: Table, separator: str) -> None:
    for node in walk(condition):
        if isinstance(node, Path) and node.steps and node.name in table.primary.key_names:
            raise refuse(f"{PATH_INTO_KEY}{separator}{node.name}", node.span)


def check_key_type(attribute: KeyAttribute, value: Item, written: Expr) -> None:
    if attribute.type in value:
        return
    if (tag := type_of(value)) in KEY_TYPES:
        raise wrong_key_type(attribute).at(written.span)
    raise refuse(
        f"Key value must be of type S, N, or B. Key name: {attribute.name}, Key type: {tag}",
        written.span,
    )


def wrong_key_type(attribute: KeyAttribute) -> ValidationException:
    hint = f"{attribute.name} is a {TYPE_WORDS[attribute.type]}."
    return ValidationException(WRONG_KEY_TYPE + attribute.name).at(None, hint)


def _value_fault(index: Index, attribute: KeyAttribute, tests: list[KeyTest]) -> str | None:
    for _, value in tests:
        if not index.can_hold(attribute, value):
            empty = empty_key_fault(value)
            if empty:
                return f"{NOT_VALID}{empty} Key: {attribute.name}"
            return index.size_fault({attribute.name: value})
    return None


def _check_apart(legs: list[Leg]) -> None:
    hint = "The extended dialect has no such limit."
    if any(one.range.high > two.range.low for one, two in pairwise(legs)):
        message = "Overlapping conditions with range keys are not supported in where clause"
        raise ValidationException(message).at(None, hint)
    if len(legs) > MAX_BRANCHES:
        message = "Too many decomposed read operations for a given query."
        raise ValidationException(message).at(None, hint)


def _flat_projection(columns: tuple[Path, ...]) -> Callable[[Item], Item] | None:
    if not columns:
        return None
    named = [(flat_name(path), path) for path in columns]
    return lambda item: {name: value for name, path in named if (value := value_at(item, path))}
