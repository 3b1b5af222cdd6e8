"""Chooses how to read one table: by key, by a range of the table or an index, or by a scan."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct

from partiql.engine.dynamodb.partiql.branches import keyed_branches
from partiql.engine.executor.key_ranges import (
    Branch,
    cover,
    equated_slots,
    has_one_value,
    is_answered,
    narrowed_by,
)
from partiql.engine.executor.scan import Get, KeyLookup, Query, Scan
from partiql.engine.tables.schema import Index, Table
from partiql.grammar.nodes import Expr, Path, all_of, attribute_names, conjuncts
from partiql.grammar.statements import Ordering


class TableRead(Struct):
    """What a statement wants from one table."""

    table: Table
    named: Index | None = None
    condition: Expr | None = None
    attributes: frozenset[str] | None = None
    """What the operators above look at; None for all."""
    order: list[Ordering] = []
    join_keys: Expr | None = None
    """Equalities that a join will supply values for, and will itself enforce."""
    is_plain: bool = False
    """Whether the statement has only clauses that DynamoDB runs, and so must mean the same."""
    is_written: bool = False
    """Whether its items are the ones that an UPDATE or DELETE takes."""
    notes: list[str] = []
    """Why a vector index that has the wanted order is not used."""


class Candidate:
    """One index, and how far the condition narrows it."""

    def __init__(self, read: TableRead, index: Index) -> None:
        self.read = read
        self.index = index
        terms = conjuncts(read.condition) + conjuncts(read.join_keys)
        self.branches: list[Branch] = cover(all_of(terms), index.key_names)
        narrowed = [narrowed_by(branch, index) for branch in self.branches]
        self.given = min(count for count, _ in narrowed)
        self.keyed = self.given >= len(index.partition)
        depth = min(count + ranged for count, ranged in narrowed)
        self.used = index.key_names[:depth] if self.keyed else ()
        self.own_names = set(index.key_names) - set(read.table.primary.key_names)

    @property
    def hides_nothing(self) -> bool:
        """An index is sparse, so every branch must demand the attributes that make it so."""
        return self.index.complete and all(
            self.own_names <= {found.name for found in branch} for branch in self.branches
        )

    @property
    def covers(self) -> bool:
        if self.read.attributes is None:
            return self.index.projection == "ALL"
        names = [*self.read.attributes, *attribute_names(self.read.condition)]
        return not self.read.table.unprojected(self.index, names)

    def direction(self) -> bool | None:
        """Whether to read backwards to give the wanted order; None if the key cannot give it."""
        fixed = {name for name in self.used if has_one_value(self.branches, name)}
        keys = [name for name in self.index.key_names if name not in fixed]
        terms = [
            term
            for term in self.read.order
            if not (isinstance(term.expr, Path) and not term.expr.steps and term.expr.name in fixed)
        ]
        if self.index.name is None:
            del terms[len(keys) :]  # the table's key is unique, so no later term matters
        if [term.expr for term in terms] != [Path(name) for name in keys[: len(terms)]]:
            return None
        directions = {term.descending for term in terms}
        return None if len(directions) > 1 else any(directions)

    def beats(self, other: Candidate) -> bool:
        if not self.keyed or not other.keyed:
            is_sparser = other.index.name is None and bool(self.own_names) and self.covers
            return self.keyed or (not other.keyed and is_sparser)
        if other.index.name is None and other.given == len(other.index.key):
            return False
        if other.index.is_global and len(self.used) != len(other.used):
            return len(self.used) > len(other.used)
        if set(self.used) != set(other.used):
            return set(self.used) > set(other.used)
        return (self.covers, self._gives_order()) > (other.covers, other._gives_order())

    def _gives_order(self) -> bool:
        return bool(self.read.order) and self.direction() is not None


def best_candidate(read: TableRead, may_choose: Callable[[Index], bool]) -> Candidate:
    best = Candidate(read, read.named or read.table.primary)
    for index in () if read.named else filter(may_choose, read.table.indexes):
        candidate = Candidate(read, index)
        if candidate.hides_nothing and candidate.beats(best):
            best = candidate
    return best


def choose_access(
    read: TableRead, may_choose: Callable[[Index], bool], scans_in_order: bool
) -> Scan:
    best = best_candidate(read, may_choose)
    table, index = read.table, best.index
    is_lookup = index.name is None and best.given == len(index.key)
    rest = [term for term in conjuncts(read.condition) if not is_answered(term, best.used)]
    kind = KeyLookup if is_lookup else Query if best.keyed else Scan
    if is_lookup and equated_slots(best.branches, index):
        kind = Get
    access = kind(
        table,
        index,
        best.branches if best.keyed else [],
        filter=all_of(rest),
        attributes=read.attributes,
        condition=None if read.join_keys else read.condition,
    )
    access.fetch = _fetches_named(read, index) if read.named else not best.covers
    if read.order and (best.keyed or scans_in_order) and (reverse := best.direction()) is not None:
        access.in_order, access.reverse = True, reverse
    return access


def plain_scan(read: TableRead) -> Scan:
    """The read that any choice must agree with."""
    index = read.named or read.table.primary
    return Scan(read.table, index, filter=read.condition, fetch=_fetches_named(read, index))


def _fetches_named(read: TableRead, index: Index) -> bool:
    """As on DynamoDB, `*` is what the index holds, and its scan takes the rest for absent. Where
    DynamoDB would refuse to look further, we fetch."""
    if read.table.unprojected(index, list(read.attributes or ())):
        return True
    lacking = read.table.unprojected(index, attribute_names(read.condition))
    return bool(lacking) and (not read.is_plain or keyed_branches(read.condition, index)[1])
