"""Key order: each key value becomes bytes that sort as DynamoDB sorts the value.

No encoded value is a prefix of another, so those of a composite key are simply joined.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any

from msgspec import Struct

from partiql.engine.values.model import Value
from partiql.engine.values.numbers import number_text

_END = b"\x00\x01"
_NEGATIVE, _ZERO, _POSITIVE = b"\x01", b"\x02", b"\x03"
_EXPONENT_BIAS = 0x8000
_INVERT = bytes(range(255, -1, -1))


def encode_bytes(data: bytes) -> bytes:
    return data.replace(b"\x00", b"\x00\xff") + _END


def encode_text(text: str) -> bytes:
    return text.encode().replace(b"\x00", b"\x00\xff") + _END


def encode_number(text: str) -> bytes:
    """A sign, an exponent, then the significant digits; all inverted below zero."""
    if text[0] == "-":
        return _NEGATIVE + encode_number(text[1:])[1:].translate(_INVERT)
    whole, _, fraction = text.partition(".")
    if whole != "0":
        digits, exponent = (whole + fraction).rstrip("0"), len(whole)
    elif fraction:
        digits = fraction.lstrip("0")
        exponent = len(digits) - len(fraction)
    else:
        return _ZERO
    return b"%b%b%b\x00" % (_POSITIVE, (exponent + _EXPONENT_BIAS).to_bytes(2), digits.encode())


ENCODERS: dict[str, Callable[[Any], bytes]] = {
    "S": encode_text,
    "N": encode_number,
    "B": encode_bytes,
}

# Each matches one encoded value, for splitting a key without its item.
ENCODED_PATTERNS = {
    "S": rb".*?\x00\x01",
    "B": rb".*?\x00\x01",
    "N": rb"(?:\x01..[^\xff]*\xff|\x02|\x03..[^\x00]*\x00)",
}


def encode_key(value: Value) -> bytes:
    ((tag, content),) = value.items()
    return ENCODERS[tag](content)


def decode_keys(position: bytes, tags: Sequence[str]) -> list[Value]:
    """The values of these types that were encoded one after the other."""
    found = re.match(b"".join(b"(%b)" % ENCODED_PATTERNS[tag] for tag in tags), position, re.S)
    assert found
    return [_decode(tag, part) for tag, part in zip(tags, found.groups(), strict=True)]


def _decode(tag: str, encoded: bytes) -> Value:
    if tag != "N":
        data = encoded.removesuffix(_END).replace(b"\x00\xff", b"\x00")
        return {tag: data.decode() if tag == "S" else data}
    sign = "-" if encoded.startswith(_NEGATIVE) else ""
    rest = encoded[1:].translate(_INVERT) if sign else encoded[1:]
    exponent = int.from_bytes(rest[:2]) - _EXPONENT_BIAS
    return {"N": number_text(Decimal(f"{sign}0.{rest[2:-1].decode()}e{exponent}"))}


def encode_prefix(value: Value) -> bytes:
    """The bytes that start every key which begins with this S or B."""
    return encode_key(value).removesuffix(_END)


def after_all(prefix: bytes) -> bytes | None:
    """The first key past all that start with `prefix`; None if there is none."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1]) if stem else None


def just_after(key: bytes) -> bytes:
    return key + b"\x00"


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
