"""Rejects most records of a scan on their bytes, before any is decoded.

The prefilter only ever drops records that the condition would; the condition still decides.
"""

import re
from collections.abc import Iterator
from os.path import commonprefix

from partiql.engine.expressions.analysis import constant
from partiql.engine.expressions.operators import MIRRORED
from partiql.engine.storage.records import AFTER_TEXT, attribute_bytes, before_text
from partiql.engine.values.model import KEY_TYPES, Args, Value, type_of
from partiql.grammar.nodes import Between, Call, Compare, Expr, In, ListExpr, Path, conjuncts

_MAX_CHOICES = 8
_MAX_BOUND = 24
_MAX_TERMS = 4


def prefilter(records: list[bytes], condition: Expr, args: Args) -> list[bytes]:
    for term in conjuncts(condition)[:_MAX_TERMS]:
        for pattern in _patterns(term, args):
            if records and len(pattern) < 2000:
                records = list(filter(re.compile(pattern).search, records))
    return records


def _patterns(term: Expr, args: Args) -> Iterator[bytes]:
    """Regular expressions that the record of every item which passes the term matches."""
    match term:
        case Call("begins_with" | "contains", (Path(), part)):
            if (value := constant(part, args)) and "S" in value:
                yield re.escape(value["S"].encode())
        case In(Path(name, ()), ListExpr(members)) if 0 < len(members) <= _MAX_CHOICES:
            choices = [_equal(name, constant(member, args)) for member in members]
            if all(choices):
                yield b"|".join(choices)
        case Compare(symbol, Path() as path, other):
            yield from _comparison(path, (symbol, constant(other, args)))
        case Compare(symbol, other, Path() as path):
            yield from _comparison(path, (MIRRORED[symbol], constant(other, args)))
        case Between(Path() as path, low, high):
            yield from _comparison(path, (">=", constant(low, args)), ("<=", constant(high, args)))


def _comparison(path: Path, *tests: tuple[str, Value | None]) -> Iterator[bytes]:
    """Bounds of two types, as on a BETWEEN, pass no item, so any pattern will do for them."""
    if not isinstance(name := path.parts[-1], str):
        return
    tag, bounds, limits = "", b"", []
    for symbol, value in tests:
        if symbol == "=":
            yield from filter(None, [_equal(name, value)])
        elif value and symbol != "<>" and type_of(value) in ("S", "N"):
            tag = type_of(value)
            ordered = _number if tag == "N" else _text
            limits.append(value[tag].encode())
            bounds += b"(?=%b)" % ordered(limits[-1], symbol[0] == ">")
    if len(limits) == 2 and (tag == "S" or _whole_digits(limits[0]) == _whole_digits(limits[1])):
        # All that lies between them starts as both do, and that is quicker to test.
        shared = commonprefix(limits)[:_MAX_BOUND]  # noqa: RUF071  These are no paths.
        bounds = b"(?=%b)%b" % (re.escape(shared), bounds)
    if bounds:
        yield before_text(name, tag) + bounds


def _equal(name: str, value: Value | None) -> bytes:
    is_scalar = value is not None and type_of(value) in (*KEY_TYPES, "BOOL")
    return re.escape(attribute_bytes(name, value)) if value and is_scalar else b""


def _text(bound: bytes, above: bool) -> bytes:
    """Matches every text at or above the bound, or else at or below it, and a few more."""
    pattern = b""
    for byte in reversed(bound[:_MAX_BOUND]):
        if above:
            past = b"[\\x%02x-\\xff]" % (byte + 1)
        else:
            past = AFTER_TEXT + (b"|[\\x00-\\x%02x]" % (byte - 1) if byte else b"")
        pattern = b"(?:%b|\\x%02x%b)" % (past, byte, pattern)
    return pattern


def _number(bound: bytes, above: bool) -> bytes:
    """Normal forms sort by sign, then by the count of whole digits, then as text."""
    if bound.startswith(b"-"):
        negative = b"-" + _number(bound[1:], not above)
        return b"(?:[0-9]|%b)" % negative if above else negative
    digits = _whole_digits(bound)
    alike = b"(?=[0-9]{%d}(?![0-9]))%b" % (digits, _text(bound, above))
    if above:
        return b"(?:[0-9]{%d}|%b)" % (digits + 1, alike)
    return b"(?:-|(?![0-9]{%d})|%b)" % (digits, alike)


def _whole_digits(number: bytes) -> int:
    return len(number.partition(b".")[0])
