"""The right side of IN, ANY and ALL, arranged once so that each row takes one lookup."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable
from functools import cached_property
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
from partiql.engine.values.times import LAST_SECOND, Time, from_epoch

KeySet = Callable[[Iterable[Hashable]], Container[Hashable]]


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
        if type(value) is Time:
            keys, has_other_text = self._instants
            if (found := value.seconds() in keys) or not has_other_text:
                return found
            raise Mistyped(1, "ISO 8601 times")
        if Time in self.types:
            if type(value) in NUMBERS and value > LAST_SECOND:
                from_epoch(value)  # It refuses milliseconds.
            if type(value) is str and value not in self.keys:
                value = as_instant(value)
            if type(value) not in NUMBERS | {Time} and type(value) not in self.types:
                raise Mistyped(0, "an ISO 8601 time")
        elif type(value) in TIMES:
            return any(equal(value, member) for member in self.values)
        return hash_key(value) in self.keys

    @cached_property
    def _instants(self) -> tuple[Container[Hashable], bool]:
        """The members' keys where they stand beside a time, and whether some text is no time."""
        for member in self.values:
            if type(member) in NUMBERS and member > LAST_SECOND:
                from_epoch(member)  # It refuses milliseconds.
        keys = self._make_set(map(hash_key, map(as_instant, self.values)))
        return keys, any(type(as_instant(member)) is str for member in self.values)

    @cached_property
    def _extremes(self) -> list[Any]:
        """The least and the greatest member of each type, which settle any ALL or ANY."""
        ends: dict[type, list[Any]] = {}
        for member in self.values:
            for own in (member, as_instant(member)):  # Text sorts as text, and also as times.
                pair = ends.setdefault(type(own), [member, member])
                rank = (lambda v: sort_key(as_instant(v))) if own is not member else sort_key
                pair[:] = min(pair[0], member, key=rank), max(pair[1], member, key=rank)
        return [member for pair in ends.values() for member in pair]

    def any_passes(self, symbol: str, value: Any) -> bool | None:
        """`value > ANY (...)` and its like. ALL is the negation of the opposite test."""
        answer: bool | None = False
        for member in self._extremes:
            if symbol == "<>":
                passes = None if (found := equal(value, member)) is None else not found
            else:
                passes = ordered(symbol, True, value, member)
            if passes:
                return True
            answer = None if passes is None else answer
        return answer
