"""Key ranges: what a key condition selects within one partition."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec import Struct

from partiql.engine.storage.keys import after_all, encode_key, encode_prefix
from partiql.engine.values.model import Value

KeyTest = tuple[str, Value]
"""One of `=`, `<`, `<=`, `>`, `>=` and `begins_with`, with its value. BETWEEN is two."""


class KeyRange(Struct, frozen=True):
    """The keys from `low` up to, but without, `high`.

    `equal` holds the leading key values that are fixed. `lower` and `upper` are the tests on the
    next key attribute that set the two ends; `=` and `begins_with` can set both.
    """

    equal: Sequence[Value]
    low: bytes
    high: bytes
    lower: KeyTest | None = None
    upper: KeyTest | None = None

    def __contains__(self, key: bytes) -> bool:
        return self.low <= key < self.high


def key_range(equal: Sequence[Value], tests: Iterable[KeyTest] = ()) -> KeyRange:
    """The keys that start with the `equal` values and pass every test. It may be empty."""
    stem = b"".join(map(encode_key, equal))
    low, high = stem, _past(stem)
    lower = upper = None
    for test in tests:
        operator, value = test
        start = stem + (encode_prefix(value) if operator == "begins_with" else encode_key(value))
        end = _past(start)
        if operator[0] != "<" and (bound := end if operator == ">" else start) >= low:
            low, lower = bound, test
        if operator[0] != ">" and (bound := start if operator == "<" else end) <= high:
            high, upper = bound, test
    return KeyRange(equal, low, high, lower, upper)


def merge_ranges(ranges: Iterable[KeyRange]) -> list[KeyRange]:
    """The same keys as ascending ranges that share none."""
    merged: list[KeyRange] = []
    for following in sorted(ranges, key=lambda r: (r.low, len(r.equal))):
        if following.low >= following.high:
            continue
        if not merged or following.low >= merged[-1].high:
            merged.append(following)
        elif following.high > (last := merged[-1]).high:
            merged[-1] = KeyRange(last.equal, last.low, following.high, last.lower, following.upper)
    return merged


def _past(prefix: bytes) -> bytes:
    bound = after_all(prefix)
    assert bound is not None, "an encoded partition key holds a byte below 0xff"
    return bound
