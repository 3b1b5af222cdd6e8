"""Key order: each key value becomes bytes that sort as DynamoDB sorts the value.

No encoded value is a prefix of another, so those of a composite key are simply joined.
"""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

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
    sign, rest = (
        ("-", encoded[1:].translate(_INVERT)) if encoded[:1] == _NEGATIVE else ("", encoded[1:])
    )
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
