"""DynamoDB's plan for a SELECT: gets, queries or one scan, with the refusals that need a schema."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby, pairwise

from msgspec import Struct

from partiql.engine.dynamodb import key_rules
from partiql.engine.dynamodb.key_rules import check_key_values, check_no_path_into_key
from partiql.engine.dynamodb.key_rules import wrong_key_type as wrong_key_type
from partiql.engine.dynamodb.partiql.dialect import ValidatedStatement, refuse_at
from partiql.engine.dynamodb.partiql.prepare import check_not_composite, current_plan, find_index
from partiql.engine.dynamodb.prepared_get import PreparedGet
from partiql.engine.errors import ValidationException, refuse
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.expressions.paths import flat_name, value_at
from partiql.engine.limits import MAX_BRANCHES
from partiql.engine.storage.keys import KeyRange, encode_key, key_range
from partiql.engine.tables.backend import Backend
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Args, Item
from partiql.grammar import nodes
from partiql.grammar.nodes import Path, attribute_names, walk


class KeyedRead(Struct):
    """A keyed branch with its values: one get or one query."""

    range: KeyRange
    filter: Predicate
    is_get: bool
    refusal: ValidationException | None
    """Why it cannot be read. AWS raises that only after the pages of other branches (recorded)."""


def plan_read(backend: Backend, statement: ValidatedStatement) -> ReadPlan:
    return current_plan(backend, statement, ReadPlan)


class ReadPlan:
    """All that the statement and the schema decide. `keyed_reads` adds what the values decide."""

    def __init__(self, statement: ValidatedStatement, table: Table) -> None:
        self.statement = statement
        self.table = table
        self.index = index = find_index(table, statement.index, statement.table_span)
        check_not_composite(index)
        self.branches, self.keyed = key_rules.keyed_branches(statement.where, index)
        filtered = (attribute_names(branch.filter.condition) for branch in self.branches)
        self._filter_faults = [
            key_rules.filter_fault(table, index, names, reversed(index.key_names))
            for names in filtered
        ]
        self.filter = Predicate(statement.where)
        """The filter of a scan."""
        self.unprojected = table.unprojected(index, attribute_names(*statement.columns))
        self.fetches = bool(self.unprojected) and index.local
        """Whether it reads the table's items, for the attributes that a local index lacks."""
        self.project = _flat_projection(statement.columns)
        needed = (*attribute_names(*statement.columns), *table.entry_key_names(index))
        self.attributes = frozenset(needed) if statement.columns else None
        only = self.branches[0] if self.keyed and len(self.branches) == 1 else None
        self.key = only.key if only and only.filter.condition is None else None
        """Set if the condition names one whole key and nothing else."""
        slots = self.key.slots() if self.key and not statement.order_by else None
        self.get = PreparedGet(table, list(slots.values())) if slots else None
        if index is table.primary:
            self._check_no_path_into_key()

    def keyed_reads(self, args: Args) -> list[KeyedRead] | None:
        """The reads in ascending key order; None for a scan."""
        reads = self._bind_branches(args)
        if reads is None and self.keyed and self.index.name is None:
            check_no_path_into_key(self.statement.where, self.table)
        if self.statement.order_by:
            self._check_order(reads)
        if reads is not None and len(reads) > 1:
            _sort_and_check(reads)
        lacks_columns = self.unprojected and self.index.is_global
        if lacks_columns and not (reads and all(read.refusal for read in reads)):
            raise key_rules.not_projected(self.index, self.unprojected)
        return reads

    def sole_key(self, args: Args) -> bytes | ValidationException | None:
        """The one key that a SELECT in a batch or a transaction must name; None if it does not.

        For a key that is empty or too long it returns the refusal, which those calls report later.
        """
        if self.get and (key := self.get.key(args)):
            return key
        reads = self._bind_branches(args) if self.index.name is None else None
        if reads and len(reads) > 1:
            _sort_and_check(reads)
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
        """A keyed read overlooks a path such as `pk.part` inside `NOT (a AND b)`."""
        for node in walk(self.statement.where, skip=nodes.Not if self.keyed else ()):
            if isinstance(node, nodes.Not) and not isinstance(node.operand, nodes.And):
                check_no_path_into_key(node.operand, self.table)
            elif isinstance(node, Path):
                check_no_path_into_key(node, self.table)

    def _bind_branches(self, args: Args) -> list[KeyedRead] | None:
        index, reads = self.index, []
        for branch, fault in zip(self.branches, self._filter_faults, strict=True):
            if (tests := branch.tests(args)) is None:
                return None
            partition, sort = tests
            # A wrong type is reported for the sort key first, and an empty value for it last.
            of_sort = sort and check_key_values(index, index.sort[0], sort, branch.sort[0])
            own = check_key_values(index, index.partition[0], partition, branch.partition[0])
            refusal = own or of_sort or (ValidationException(fault) if fault else None)
            keys = key_range([partition[0][1]], sort)
            reads.append(KeyedRead(keys, branch.filter, branch.key is not None, refusal))
        return reads if self.keyed else None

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


def _sort_and_check(reads: list[KeyedRead]) -> None:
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
    """PartiQL gives `SELECT a.b` as `{"b": ...}`, where a classic projection keeps the nesting."""
    if not columns:
        return None
    named = [(flat_name(path), path) for path in columns]
    return lambda item: {name: value for name, path in named if (value := value_at(item, path))}
