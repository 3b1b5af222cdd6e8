"""The right side of IN, ANY and ALL, arranged once so that each row takes one lookup."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

from partiql.engine.expressions.operators import (
    EQUATED_WITH,
    Mistyped,
    equal,
    is_unknown,
    ordered,
)
from partiql.engine.values.order import OWN_KEYS, as_instant, hash_key, sort_key
from partiql.engine.values.plain import MISSING, NUMBERS, TIMES, UNKNOWNS, tag_of
from partiql.engine.values.times import LAST_SECOND, Interval, Time, from_epoch

KeySet = Callable[[Iterable[Hashable]], Container[Hashable]]
_RANK = itemgetter(0)


class Members:
    """The members of a list, a set or a subquery.

    A subquery brings its own `keys` and `make_set`, whose sets can spill to a file.
    """

    def __init__(self, values: Any, keys: Any = None, make_set: KeySet = set) -> None:
        self.values = values
        self._make_set = make_set
        self.types = set(map(type, values))
        if keys is None:
            keys = {v if type(v) in OWN_KEYS else hash_key(v) for v in values}
        self.keys = keys
        self.has_null = not self.types.isdisjoint(UNKNOWNS)
        alike = OWN_KEYS & frozenset().union(*map(EQUATED_WITH.__getitem__, self.types))
        self.direct = frozenset() if self.types & TIMES else alike
        """The types for which `value in keys` is DynamoDB's whole answer."""
        self.direct_in_sql = frozenset() if self.has_null else self.direct

    def holds(self, value: Any) -> bool | None:
        """SQL's IN, which is unknown if the value might be a member that is NULL."""
        if not self.types:
            return False
        if is_unknown(value):
            return None
        return self._has(value) or (None if self.has_null else False)

    def holds_row(self, row: list[Any]) -> bool | None:
        return self.holds(None if any(map(is_unknown, row)) else row)

    def holds_as_stored(self, value: Any) -> bool | None:
        """DynamoDB's IN. None means false by default: no member has the value's type."""
        if value is MISSING or (value is None and type(None) not in self.types):
            return None if self.types else False
        if self._has(value):
            return True
        is_comparable = type(value) in TIMES or not self.types or tag_of(value) in self._tags
        return False if is_comparable else None

    @cached_property
    def _tags(self) -> set[str]:
        return set(map(tag_of, self.values))

    def _has(self, value: Any) -> bool:
        if self._reads_intervals(value):
            return bool(_any_passes(equal, value, self.values))
        if type(value) is Time:
            keys, misfit = self._instants
            if (found := value.seconds() in keys) or misfit is None:
                return found
            raise Mistyped(1, "an ISO 8601 time", misfit)
        if Time in self.types:
            if type(value) in NUMBERS and value > LAST_SECOND:
                from_epoch(value)  # It refuses milliseconds.
            if type(instant := as_instant(value)) is Time:
                # Such text equals the same text, or a time. It never equals a number.
                return value in self.keys or instant.seconds() in self._times
            if type(value) not in NUMBERS and hash_key(value) not in self.keys:
                raise Mistyped(0, "an ISO 8601 time")
        return hash_key(value) in self.keys

    def _reads_intervals(self, value: Any) -> bool:
        """Whether an interval meets another type. Text such as '24 hours' is then read as one, so
        its key and its order as text are of no use."""
        if type(value) is Interval:
            return not self.types <= UNKNOWNS | {Interval}
        return Interval in self.types

    @cached_property
    def _times(self) -> Container[Hashable]:
        return self._make_set(each.seconds() for each in self.values if type(each) is Time)

    @cached_property
    def _instants(self) -> tuple[Container[Hashable], Any]:
        """The members' keys where they stand beside a time, and the first that cannot be one."""
        for member in self.values:
            if type(member) in NUMBERS and member > LAST_SECOND:
                from_epoch(member)  # It refuses milliseconds.
        keys = self._make_set(map(hash_key, map(as_instant, self.values)))
        fitting = NUMBERS | UNKNOWNS | {Time}
        misfits = (each for each in self.values if type(as_instant(each)) not in fitting)
        return keys, next(misfits, None)

    @cached_property
    def _extremes(self) -> list[Any]:
        """The least and the greatest member of each type, which settle any ALL or ANY.

        ISO 8601 text has two orders, as text and as times, so it has the ends of both.
        """
        ends: dict[tuple[type, type], list[tuple[Any, Any]]] = {}
        for member in self.values:
            for reading in (member, as_instant(member)):
                ranked = sort_key(reading), member
                pair = ends.setdefault((type(member), type(reading)), [ranked, ranked])
                pair[:] = min(pair[0], ranked, key=_RANK), max(pair[1], ranked, key=_RANK)
        return [member for pair in ends.values() for _, member in pair]

    def any_passes(self, symbol: str, value: Any) -> bool | None:
        """`value > ANY (...)` and its like. ALL is the negation of the opposite test."""
        test = _differ if symbol == "<>" else partial(ordered, symbol, True)
        members = self.values if self._reads_intervals(value) else self._extremes
        return _any_passes(test, value, members)


def _differ(left: Any, right: Any) -> bool | None:
    return None if (found := equal(left, right)) is None else not found


def _any_passes(
    test: Callable[[Any, Any], bool | None], value: Any, members: Iterable[Any]
) -> bool | None:
    """As in an OR, a member that passes decides, even if a mistyped one comes before it."""
    answer: bool | None = False
    mistyped = None
    for member in members:
        try:
            if passes := test(value, member):
                return True
            answer = None if passes is None else answer
        except Mistyped as slip:
            mistyped = Mistyped(1, slip.needed, member) if slip.position else slip
    if mistyped:
        raise mistyped
    return answer
