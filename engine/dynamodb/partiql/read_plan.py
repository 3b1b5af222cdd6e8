"""DynamoDB's plan for a SELECT: gets, queries or one scan, with the refusals that need a schema."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby, pairwise

from msgspec import Struct

from partiql.engine.dynamodb.partiql.branches import Branch, distinct_tests, keyed_branches
from partiql.engine.dynamodb.partiql.dialect import ValidatedStatement
from partiql.engine.dynamodb.partiql.first_pass import refuse_at
from partiql.engine.dynamodb.partiql.prepare import (
    check_single_attribute_keys,
    current_plan,
    find_index,
)
from partiql.engine.dynamodb.path_rules import (
    PATH_INTO_KEY,
    key_in_filter,
    not_projected,
    unprojected_in_filter,
)
from partiql.engine.dynamodb.prepared_get import PreparedGet
from partiql.engine.errors import Reason, ValidationException, refuse
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.expressions.key_predicates import WholeKey
from partiql.engine.expressions.paths import flat_name, value_at
from partiql.engine.limits import MAX_BRANCHES
from partiql.engine.storage.keys import KeyRange, KeyTest, encode_key, key_range
from partiql.engine.tables.backend import Backend
from partiql.engine.tables.schema import TYPE_WORDS, Index, KeyAttribute, Table, empty_key_error
from partiql.engine.values.model import KEY_TYPES, Args, Item, type_of
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Node, Path, attribute_names, walk

WRONG_KEY_TYPE = "Key attribute's data type should match its data type in table's schema: Key "


class KeyedRead(Struct):
    """A keyed branch with its values: one get or one query."""

    range: KeyRange
    filter: Predicate
    is_get: bool
    refusal: ValidationException | None
    """Why it cannot be read. AWS holds that back while other branches can be (recorded)."""


def plan_read(backend: Backend, statement: ValidatedStatement) -> ReadPlan:
    return current_plan(backend, statement, ReadPlan)


class ReadPlan:
    """All that the statement and the schema decide. `keyed_reads` adds what the values decide."""

    def __init__(self, statement: ValidatedStatement, table: Table) -> None:
        self.statement = statement
        self.table = table
        self.index = index = find_index(table, statement.index, statement.table_span)
        check_single_attribute_keys(index)
        self.branches, self.keyed = keyed_branches(statement.where, index)
        self.filter = Predicate(statement.where)
        """The filter of a scan."""
        self.unprojected = table.unprojected(index, attribute_names(*statement.columns))
        self.fetches = bool(self.unprojected) and index.local
        self.project = _flat_projection(statement.columns)
        needed = (*attribute_names(*statement.columns), *table.entry_key_names(index))
        self.attributes = frozenset(needed) if statement.columns else None
        only = self.branches[0] if self.keyed and len(self.branches) == 1 else None
        self.key = only.key if only and only.filter.condition is None else None
        """Set if the condition names one whole key and nothing else."""
        slots = None if statement.order_by else key_slots(self.key)
        self.get = PreparedGet(table, list(slots.values())) if slots else None
        if index is table.primary:
            self._check_no_path_into_key()

    def keyed_reads(self, args: Args) -> list[KeyedRead] | None:
        """The reads in ascending key order; None for a scan."""
        reads = self._bind_branches(args)
        if reads is None and self.keyed and self.index.name is None:
            check_no_path_into_key(self.statement.where, self.table, " ")
        if self.statement.order_by:
            self._check_order(reads)
        if reads is not None and len(reads) > 1:
            _sort_apart(reads)
        if (
            self.unprojected
            and self.index.is_global
            and not (reads and all(x.refusal for x in reads))
        ):
            raise not_projected(self.index, self.unprojected)
        return reads

    def sole_key(self, args: Args) -> bytes | ValidationException | None:
        """For a batch or a transaction, whose reads must name one whole key and nothing else.

        A key that is empty or too long gives its refusal, since those calls report that later.
        """
        if self.get and (key := self.get.key(args)):
            return key
        reads = self._bind_branches(args) if self.index.name is None else None
        if reads and len(reads) > 1:
            _sort_apart(reads)
        if not reads or self.key is None:
            return None
        if self.statement.order_by:
            self._check_order(reads)
        return reads[0].refusal or reads[0].range.low

    def in_order(self, reads: list[KeyedRead]) -> tuple[list[KeyedRead], bool]:
        """The reads as ORDER BY has them read, and whether each is read backwards."""
        if not self.statement.order_by:
            return reads, False
        descending = {
            term.expr.name: term.descending
            for term in reversed(self.statement.order_by)
            if isinstance(term.expr, Path)
        }
        names = self.index.key_names
        backwards = descending.get(names[-1], True) if self.index.sort else True
        partitions = [list(run) for _, run in groupby(reads, lambda read: read.range.equal[0])]
        if descending.get(names[0]):
            partitions.reverse()
        return [read for run in partitions for read in (run[::-1] if backwards else run)], backwards

    def _check_no_path_into_key(self) -> None:
        for node in walk(self.statement.where, skip=nodes.Not if self.keyed else ()):
            if isinstance(node, nodes.Not) and not isinstance(node.operand, nodes.And):
                check_no_path_into_key(node.operand, self.table, " ")
            elif isinstance(node, Path):
                check_no_path_into_key(node, self.table, " ")

    def _bind_branches(self, args: Args) -> list[KeyedRead] | None:
        reads = []
        for branch in self.branches:
            if (read := self._bind(branch, args)) is None:
                return None
            reads.append(read)
        return reads if self.keyed else None

    def _bind(self, branch: Branch, args: Args) -> KeyedRead | None:
        index = self.index
        partition, sort = distinct_tests(branch.partition, args), distinct_tests(branch.sort, args)
        if partition is None or sort is None:
            return None
        for _, value in sort:
            check_key_type(index.sort[0], value, branch.sort[0].tests[0][1])
        check_key_type(index.partition[0], partition[0][1], branch.partition[0].tests[0][1])

        refusal = _value_refusal(index, index.partition[0], partition)
        refusal = refusal or (_value_refusal(index, index.sort[0], sort) if sort else None)
        return KeyedRead(
            key_range([partition[0][1]], sort),
            branch.filter,
            branch.key is not None,
            refusal or self._filter_refusal(branch.filter.condition),
        )

    def _filter_refusal(self, condition: Expr | None) -> ValidationException | None:
        if condition is None:
            return None
        names = attribute_names(condition)
        for key in reversed(self.index.key_names):
            if key in names:
                return key_in_filter(key)
        return unprojected_in_filter(self.table, self.index, names)

    def _check_order(self, reads: list[KeyedRead] | None) -> None:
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
        if reads is None:
            raise refuse(
                "Must have at least one non-optional hash key condition in WHERE clause when using "
                "ORDER BY clause.",
                span,
                hint,
            )
        partitions = {encode_key(read.range.equal[0]) for read in reads}
        if len(partitions) > 1 and Path(self.index.key_names[0]) not in terms:
            raise refuse(
                "Must have hash key in ORDER BY clause when more than one hash key condition "
                "specified in WHERE clause.",
                span,
                hint,
            )


def key_slots(key: WholeKey | None) -> dict[str, int] | None:
    """The argument that holds each key attribute, if the condition gives exactly one for each."""
    slots = {}
    for name, (first, *others) in key.values.items() if key else ():
        if others or not isinstance(first, nodes.Slot):
            return None
        slots[name] = first.slot
    return slots


def check_no_path_into_key(condition: Node | None, table: Table, separator: str) -> None:
    for node in walk(condition):
        if isinstance(node, Path) and node.steps and node.name in table.primary.key_names:
            raise refuse(f"{PATH_INTO_KEY}Key{separator}{node.name}", node.span)


def check_key_type(attribute: KeyAttribute, value: Item, written: Expr) -> None:
    if attribute.type in value:
        return
    if (tag := type_of(value)) in KEY_TYPES:
        raise wrong_key_type(attribute).at(written.span)
    raise refuse(
        f"Key value must be of type S, N, or B. Key name: {attribute.name}, Key type: {tag}",
        written.span,
    ).because(Reason.KEY_TYPE)


def wrong_key_type(attribute: KeyAttribute) -> ValidationException:
    hint = f"{attribute.name} is a {TYPE_WORDS[attribute.type]}."
    return (
        ValidationException(WRONG_KEY_TYPE + attribute.name).at(None, hint).because(Reason.KEY_TYPE)
    )


def _value_refusal(
    index: Index, attribute: KeyAttribute, tests: list[KeyTest]
) -> ValidationException | None:
    for _, value in tests:
        if not index.can_hold(attribute, value):
            too_long = index.size_fault({attribute.name: value})
            return (
                ValidationException(too_long)
                if too_long
                else empty_key_error(attribute.name, value)
            )
    return None


def _sort_apart(reads: list[KeyedRead]) -> None:
    """Sort the reads by key, and refuse them if they overlap or are too many."""
    reads.sort(key=lambda read: read.range.low)
    hint = "The extended dialect has no such limit."
    if any(one.range.high > two.range.low for one, two in pairwise(reads)):
        message = "Overlapping conditions with range keys are not supported in where clause"
        raise ValidationException(message).at(None, hint)
    if len(reads) > MAX_BRANCHES:
        message = "Too many decomposed read operations for a given query."
        raise ValidationException(message).at(None, hint)


def _flat_projection(columns: tuple[Path, ...]) -> Callable[[Item], Item] | None:
    if not columns:
        return None
    named = [(flat_name(path), path) for path in columns]
    return lambda item: {name: value for name, path in named if (value := value_at(item, path))}
