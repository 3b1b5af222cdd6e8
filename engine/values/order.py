"""Comparing plain values: keys that hash as the values are equal, and one order over all types."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from partiql.engine.errors import ValidationException
from partiql.engine.values.model import KEY_TYPES, Value
from partiql.engine.values.plain import MISSING, NUMBERS, load, tag_of
from partiql.engine.values.times import Interval, Time, iso_moment, parse_interval

OWN_KEYS = frozenset([str, int, Decimal, bytes])
"""The types that are their own hash keys. A boolean is not, since `True == 1` in Python."""

_ORDER = ("BOOL", "N", "INTERVAL", "S", "B", "L", "M", "NS", "SS", "BS", "NULL")
_RANKS = {tag: rank for rank, tag in enumerate(_ORDER)} | {"MISSING": len(_ORDER) - 1}
_BOOLEAN_KEYS = (("BOOL", False), ("BOOL", True))


def hash_key(value: Any) -> Hashable:
    """Equal exactly where the values are. NULL and an absent value both give None."""
    kind = type(value)
    if kind in OWN_KEYS or kind is frozenset:
        return value  # type: ignore[no-any-return]
    if kind is bool:
        return _BOOLEAN_KEYS[value]
    if kind is list:
        return "L", *[m if type(m) in OWN_KEYS else hash_key(m) for m in value]
    if kind is dict:
        return "M", frozenset([(name, hash_key(member)) for name, member in value.items()])
    if kind is Time:
        return value.seconds()  # type: ignore[no-any-return]
    return ("INTERVAL", value.length()) if kind is Interval else None


def hash_keys(columns: Sequence[Sequence[Any]], length: int) -> Sequence[Hashable]:
    """For each row, a key that is equal exactly where the values of all its columns are."""
    keys = [c if OWN_KEYS.issuperset(map(type, c)) else list(map(hash_key, c)) for c in columns]
    if len(keys) == 1:
        return keys[0]
    return list(zip(*keys, strict=True)) if keys else [()] * length


def as_instant(value: Any) -> Any:
    """ISO 8601 text as a time, and any other value as it is. Text beside a time is read so."""
    if type(value) is str and (moment := iso_moment(value)):
        return Time(moment)
    return value


def as_interval(value: Any) -> Any:
    """Text such as `24 hours` as an interval, and any other value as it is."""
    if type(value) is str:
        with suppress(ValidationException):
            return parse_interval(value)
    return value


def distinct_keys(columns: Sequence[Sequence[Any]], are_timed: bool) -> Sequence[Hashable]:
    """The keys for `count(DISTINCT x)` and its like. With `are_timed`, ISO 8601 text is a time."""
    if are_timed:
        columns = [list(map(as_instant, column)) for column in columns]
    return hash_keys(columns, len(columns[0]))


def member_keys(members: Sequence[Any]) -> list[Hashable]:
    """The `hash_key` of each. If there is a time among them, ISO 8601 text is read as one too."""
    return list(map(hash_key, map(as_instant, members) if Time in map(type, members) else members))


def sort_key(value: Any) -> tuple[int, Any]:
    """Booleans, numbers and times, intervals, text, binary, lists, maps, sets, then NULL."""
    kind = type(value)
    if kind is Time:
        return _RANKS["N"], value.seconds()
    if kind is Interval:
        return _RANKS["INTERVAL"], value.length()
    rank = _RANKS[tag_of(value)]
    if kind is list:
        return rank, list(map(sort_key, value))
    if kind is dict:
        return rank, sorted((name, sort_key(member)) for name, member in value.items())
    if kind is frozenset:
        return rank, sorted(value)
    return rank, 0 if value is None or value is MISSING else value


def are_own_sort_keys(kinds: set[type]) -> bool:
    """Python compares such values in our order, and several times as fast as their `sort_key`."""
    return kinds <= NUMBERS or kinds == {str} or kinds == {bytes}


def sort_keys(column: Sequence[Any], kinds: set[type] | None = None) -> Sequence[Any]:
    """Keys that order these values among themselves. `kinds` are their types, if known."""
    kinds = kinds or set(map(type, column))
    if are_own_sort_keys(kinds):
        return column
    if kinds == {Time}:
        return [time.moment for time in column]
    return list(map(sort_key, map(as_instant, column) if Time in kinds else column))


def sorted_values(values: Sequence[Any]) -> list[Any]:
    if (keys := sort_keys(values)) is values:
        return sorted(values)
    return [values[place] for place in sorted(range(len(values)), key=keys.__getitem__)]


def comparable(value: Value | None, tag: str) -> Any:
    """What Python orders as DynamoDB does, if a wire value has this ordered type; else None."""
    return load(value) if value and tag in value and tag in KEY_TYPES else None


def identity(value: Value) -> Hashable:
    """The `hash_key` of a wire value."""
    return hash_key(load(value))
