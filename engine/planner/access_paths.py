"""Chooses how to read one table: by key, by a range of the table or an index, or by a scan."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from partiql.engine.executor.joins import Pairing
from partiql.engine.executor.key_ranges import (
    Branch,
    cover,
    has_one_value,
    is_answered,
    narrowed_by,
)
from partiql.engine.executor.operators import Audit, Extend, Filter, Operator
from partiql.engine.executor.scan import KeyLookup, KeyQuery, Scan, VectorSearch
from partiql.engine.executor.sort import Sort
from partiql.engine.planner.scope import Binding
from partiql.engine.tables.schema import Index
from partiql.grammar.nodes import Expr, Path, all_of
from partiql.grammar.statements import Ordering


class Candidate:
    """One index, and how far a scan's conditions narrow it.

    `given` are equalities that a join will supply values for, and will itself enforce.
    """

    def __init__(
        self, scan: Scan, index: Index, given: Sequence[Expr] = (), order: Sequence[Ordering] = ()
    ) -> None:
        self.scan = scan
        self.index = index
        self.order = list(map(scan.read.with_paths, order))
        self.terms = [*scan.answered, *scan.terms]
        self._tests = list(map(scan.read.with_paths, self.terms))
        self.condition = all_of([*self._tests, *given])
        self.branches: list[Branch] = cover(self.condition, index.key_names)
        narrowed = [narrowed_by(branch, index) for branch in self.branches]
        equated = min(count for count, _ in narrowed)
        self.keyed = equated >= len(index.partition)
        self.is_lookup = index.name is None and equated == len(index.key)
        depth = min(count + ranged for count, ranged in narrowed)
        self.used = index.key_names[:depth] if self.keyed else ()
        self.own_names = set(index.key_names) - set(scan.table.primary.key_names)

    @property
    def hides_nothing(self) -> bool:
        """Whether the index holds every match. It lacks the items without its key attributes, so
        each branch of the condition must demand those."""
        return self.index.complete and all(
            self.own_names <= {found.name for found in branch} for branch in self.branches
        )

    @property
    def covers(self) -> bool:
        """Whether the index has every attribute that the statement uses."""
        if (names := self.scan.attributes) is None:
            return self.index.projection == "ALL"
        read = self.scan.read
        only_guarded = {guard.field.path for guard in read.guards} - read.attributes.keys()
        needed = [name for name in names if (name,) not in only_guarded]
        return not self.scan.table.unprojected(self.index, needed)

    def direction(self, is_joined: bool = False) -> bool | None:
        """Whether to read backwards to give the wanted order; None if the key cannot give it."""
        fixed = {name for name in self.used if has_one_value(self.branches, name)}
        keys = [name for name in self.index.key_names if name not in fixed]
        terms = [
            term
            for term in self.order
            if not (isinstance(term.expr, Path) and not term.expr.steps and term.expr.name in fixed)
        ]
        if self.index.name is None and not is_joined:  # A join may give an item many rows.
            del terms[len(keys) :]  # The table's key is unique, so no later term matters.
        if [term.expr for term in terms] != [Path(name) for name in keys[: len(terms)]]:
            return None
        directions = {term.descending for term in terms}
        return None if len(directions) > 1 else any(directions)

    def beats(self, other: Candidate) -> bool:
        if not self.keyed or not other.keyed:
            is_sparser = other.index.name is None and bool(self.own_names) and self.covers
            return self.keyed or (not other.keyed and is_sparser)
        if other.is_lookup:
            return False
        if other.index.is_global and len(self.used) != len(other.used):
            return len(self.used) > len(other.used)
        if set(self.used) != set(other.used):
            return set(self.used) > set(other.used)
        return (self.covers, self._gives_order()) > (other.covers, other._gives_order())

    def _gives_order(self) -> bool:
        return bool(self.order) and self.direction() is not None

    def access(self) -> Scan:
        scan, pairs = self.scan, list(zip(self.terms, self._tests, strict=True))
        kind = KeyLookup if self.is_lookup else KeyQuery if self.keyed else Scan
        return kind(
            scan.read,
            [term for term, test in pairs if not is_answered(test, self.used)],
            scan.output,
            self.index,
            [term for term, test in pairs if is_answered(test, self.used)],
            self.branches if self.keyed else (),
            fetch=not (scan.read.source.index or self.covers),
        )


def best_of(first: Candidate, others: Iterable[Candidate]) -> Candidate:
    for candidate in others:
        if candidate.hides_nothing and candidate.beats(first):
            first = candidate
    return first


def best_candidate(
    scan: Scan, binding: Binding, given: Sequence[Expr] = (), order: Sequence[Ordering] = ()
) -> Candidate:
    named, backend = scan.read.source.index, scan.backend(binding.run)
    first = Candidate(scan, named or scan.table.primary, given, order)
    indexes = () if named else scan.table.indexes
    allowed = (index for index in indexes if backend.may_choose(index, binding.is_write))
    return best_of(first, [Candidate(scan, index, given, order) for index in allowed])


def _ordered_input(plan: Operator) -> Operator | None:
    """The input whose order an operator's rows keep."""
    if isinstance(plan, Pairing) and plan.kind in ("INNER", "LEFT"):
        return plan.left
    return plan.input if isinstance(plan, Filter | Extend | Audit) else None


def choose_access_paths(
    plan: Operator, binding: Binding, order: Sequence[Ordering] = ()
) -> Operator:
    """`order` is that of a sort above. Of two indexes that narrow alike, one that has it wins."""
    if type(plan) is Scan and plan.index:
        return best_candidate(plan, binding, order=order).access()

    def chosen(own: Operator) -> Operator:
        passed_on = order if own is _ordered_input(plan) else ()
        return choose_access_paths(
            own, binding, plan.terms if isinstance(plan, Sort) else passed_on
        )

    return plan.with_inputs(chosen)


def drop_sorts(plan: Operator, binding: Binding) -> Operator:
    """A table that is read in the order of its key, forwards or backwards, needs no sort."""
    plan = plan.with_inputs(partial(drop_sorts, binding=binding))
    return (isinstance(plan, Sort) and _in_order(plan.input, plan.terms, binding)) or plan


def _in_order(
    plan: Operator, order: list[Ordering], binding: Binding, is_joined: bool = False
) -> Operator | None:
    if below := _ordered_input(plan):
        found = _in_order(below, order, binding, is_joined or isinstance(plan, Pairing))
        return found and plan.with_inputs(lambda own: found if own is below else own)
    if not isinstance(plan, Scan) or isinstance(plan, VectorSearch) or not plan.index:
        return None
    if not (plan.branches or plan.backend(binding.run).scans_in_order):
        return None
    reverse = Candidate(plan, plan.index, order=order).direction(is_joined)
    return None if reverse is None else replace(plan, in_order=True, reverse=reverse)
