"""Functions of strings. Positions count characters, from 1."""

import binascii
import re
import zlib
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.functions.function import Function, typed
from partiql.engine.expressions.operators import (
    MAX_TEXT,
    Mistyped,
    as_stored,
    as_text,
    bounded_text,
    check_text_length,
    check_value_count,
    is_unknown,
    join,
    round_to,
    whole_number,
)
from partiql.engine.values.plain import MISSING, NUMBERS

MAX_EDIT_CELLS = 1_000_000
"""The product of the lengths of two strings that `levenshtein` compares."""
_GZIP = zlib.MAX_WBITS | 16


def _length(value: Any) -> int:
    if type(value := as_stored(value)) not in (str, list, frozenset):
        raise Mistyped(0, "text, a list or a set")
    return len(value)


def _substring(content: str, start: int, length: int | None = None) -> str:
    if length is not None and length < 0:
        raise ValidationException("SUBSTRING cannot take a negative length")
    return content[max(start - 1, 0) : None if length is None else max(start - 1 + length, 0)]


def _trim(strip: Callable[[str, str], str], content: str, characters: str = " ") -> str:
    # Python searches the characters for each one that it cuts, so repeats would cost dearly.
    return strip(content, "".join(set(characters)))


def _overlay(content: str, new: str, start: int, length: int | None = None) -> str:
    rest = start + (len(new) if length is None else length)
    return bounded_text(_substring(content, 1, max(start - 1, 0)) + new + _substring(content, rest))


def _replace(content: str, old: str, new: str) -> str:
    if not old:
        return content
    check_text_length(content.count(old) * len(new))
    return bounded_text(content.replace(old, new))


def _translate(content: str, old: str, new: str) -> str:
    # Backwards, so that the first mention of a character wins.
    return content.translate({ord(old[n]): new[n : n + 1] for n in reversed(range(len(old)))})


def _repeat(content: str, count: int) -> str:
    check_text_length(len(content) * count)
    return content * count if content and count > 0 else ""


def _pad(on_left: bool, content: str, length: int, fill: str = " ") -> str:
    if (missing := length - len(content)) <= 0:
        return content[: max(length, 0)]
    if not fill:
        raise ValidationException("An empty string cannot pad anything")
    check_text_length(length)
    padding = (fill * (missing // len(fill) + 1))[:missing]
    return padding + content if on_left else content + padding


def _parts(content: str, separator: str) -> list[str]:
    return content.split(separator) if separator else [content]


def _split(content: str, separator: str) -> list[str]:
    check_value_count(len(parts := _parts(content, separator)))
    return parts


def _split_part(content: str, separator: str, position: int) -> Any:
    parts = _parts(content, separator)
    return parts[position - (position > 0)] if 0 < abs(position) <= len(parts) else MISSING


def _concat(*values: Any) -> str:
    for position, value in enumerate(values):
        if type(value) in (list, dict, frozenset, bytes):
            raise Mistyped(position, "text")
    return join(values, "")


def _concat_ws(separator: Any, *values: Any) -> Any:
    if type(separator) is not str and not is_unknown(separator):
        raise Mistyped(0, "text")
    return separator if is_unknown(separator) else join(values, separator)


def _unpack(name: str, window: int, packed: bytes) -> str | bytes:
    """The limit stops a small input that would fill the memory. A gzip file may have parts."""
    whole = b""
    while True:
        reader = zlib.decompressobj(window)
        try:
            whole += reader.decompress(packed, MAX_TEXT + 1 - len(whole))
        except zlib.error:
            break
        if len(whole) > MAX_TEXT:
            raise ValidationException(f"{name} unpacks at most {MAX_TEXT:,} bytes")
        if not reader.eof:
            break
        if not (packed := reader.unused_data):
            try:
                return whole.decode()
            except UnicodeDecodeError:
                return whole
    raise ValidationException(f"{name} met bytes that are damaged or in another format")


def _printf(layout: str, *values: Any) -> str:
    check_text_length(sum(len(value) for value in values if type(value) is str))
    remaining = iter(values)

    def fill(directive: re.Match[str]) -> str:
        if directive[0] == "%%":
            return "%"
        flags, width, places, kind = directive.groups("")
        if not kind:
            raise ValidationException("printf takes %s, %d and %f, as in '%-8s %05d %,.2f'")
        if (value := next(remaining, None)) is None:
            raise ValidationException("printf has more directives than values")
        least = int(width or 0)
        if kind == "s":
            text = as_text(value)[: int(places) if places else None]
        else:
            text = _figures(as_stored(value), kind, flags, places)
            if "0" in flags and "-" not in flags:  # Zeros on the right would change the number.
                return text.zfill(least)
        return text.ljust(least) if "-" in flags else text.rjust(least)

    pattern = r"%%|%(?:([-+0,]{0,4})([1-9][0-9]{0,2})?(?:\.([0-9]{1,2}))?([sdf]))?"
    return re.sub(pattern, fill, layout)


def _figures(number: Any, kind: str, flags: str, places: str) -> str:
    """A number for `%d` or `%f`. As in C, the 3 of `%.3d` is the least number of digits."""
    if kind == "d" and whole_number(number) is None:
        raise ValidationException("%d takes a whole number")
    if type(number) not in NUMBERS:
        raise ValidationException("%f takes a number")
    rounded = Decimal(round_to(Decimal(number), 0 if kind == "d" else int(places or 6)))
    digits = format(rounded.copy_abs(), ",f" if "," in flags else "f")
    sign = "-" if rounded.is_signed() and number else "+" if "+" in flags else ""
    return sign + (digits.zfill(int(places or 0)) if kind == "d" else digits)


def _initcap(content: str) -> str:
    return "".join(
        own.lower() if before.isalnum() else own.upper()
        for before, own in zip(" " + content, content, strict=False)
    )


def _character(code: int) -> str:
    if not 0 <= code <= 0x10FFFF or 0xD800 <= code <= 0xDFFF:
        raise ValidationException(f"{code} is not the code of a character")
    return chr(code)


def _levenshtein(first: str, second: str) -> int:
    if len(first) * len(second) > MAX_EDIT_CELLS:
        raise ValidationException(
            f"levenshtein takes strings whose lengths multiply to {MAX_EDIT_CELLS:,} at most"
        )
    if not (first and second):
        return len(first + second)
    row = list(range(len(second) + 1))
    for n, own in enumerate(first, 1):
        above, row = row, [n]
        for m, other in enumerate(second):
            row.append(min(above[m] + (own != other), above[m + 1] + 1, row[m] + 1))
    return row[-1]


def _digest(algorithm: str, content: bytes) -> str:
    import hashlib

    return hashlib.new(algorithm, content, usedforsecurity=False).hexdigest()


def _from_base64(written: str) -> bytes:
    try:
        return binascii.a2b_base64(written, strict_mode=True)
    except ValueError:
        raise ValidationException(f"{written[:40]!r} is not base64") from None


TEXT_FUNCTIONS = [
    typed("lower(s: text) -> text", "In lower case.", str.lower, "lcase"),
    typed("upper(s: text) -> text", "In upper case.", str.upper, "ucase"),
    typed("initcap(s: text) -> text", "With a capital to start each word.", _initcap),
    typed("length(x) -> int", "The characters of a string, or the members of a list or set.",
        _length, "len"),
    typed("char_length(s: text) -> int", "The number of characters.", len, "character_length"),
    typed("octet_length(s: binary) -> int", "The number of bytes.", len, "strlen"),
    typed("bit_length(s: binary) -> int", "The number of bits.", lambda s: 8 * len(s)),
    typed("substring(s: text, start: int, length?: int) -> text", "The part from a position on.",
        _substring, "substr"),
    typed("left(s: text, n: int) -> text", "The first `n` characters, or all but the last `-n`.",
        lambda s, n: s[:n]),
    typed("right(s: text, n: int) -> text", "The last `n` characters, or all but the first `-n`.",
        lambda s, n: s[-n:] if n else ""),
    typed("trim(s: text, characters?: text) -> text", "Without spaces, or these, at either end.",
        partial(_trim, str.strip), "btrim"),
    typed("ltrim(s: text, characters?: text) -> text", "Likewise, at the start.",
        partial(_trim, str.lstrip)),
    typed("rtrim(s: text, characters?: text) -> text", "Likewise, at the end.",
        partial(_trim, str.rstrip)),
    typed("lpad(s: text, length: int, fill?: text) -> text", "Filled on the left, or cut, to fit.",
        partial(_pad, True)),
    typed("rpad(s: text, length: int, fill?: text) -> text", "Filled on the right, or cut, to fit.",
        partial(_pad, False)),
    typed("strpos(s: text, part: text) -> int", "Where the part first starts, or 0.",
        lambda s, part: s.find(part) + 1, "instr"),
    typed("starts_with(s: text, prefix: text) -> boolean", "Whether it has the prefix.",
        str.startswith, "prefix"),
    typed("ends_with(s: text, suffix: text) -> boolean", "Whether it has the suffix.",
        str.endswith, "suffix"),
    typed("replace(s: text, old: text, new: text) -> text", "With every `old` replaced.", _replace),
    typed("translate(s: text, old: text, new: text) -> text",
        "With each character of `old` replaced by its partner in `new`.", _translate),
    typed("overlay(s: text, new: text, start: int, length?: int) -> text",
        "With `new` written over a part.", _overlay),
    typed("repeat(s: text, n: int) -> text", "The string, `n` times.", _repeat),
    typed("reverse(s: text) -> text", "The characters backwards.", lambda s: s[::-1]),
    typed("split(s: text, separator: text) -> list of text", "The parts between separators.",
        _split, "string_split str_split string_to_array"),
    typed("split_part(s: text, separator: text, n: int) -> text",
        "Part `n`, from the end if negative; absent if there is none.", _split_part),
    Function("concat(x, ...) -> text", "The values joined, without NULL and absent ones.", _concat,
        skips_absent=True),
    Function("concat_ws(separator: text, x, ...) -> text",
        "Likewise, with a separator between them.", _concat_ws, handles_absence=True),
    typed("printf(format: text, x, ...) -> text", "Fills in directives, as in `'%-8s %05d %,.2f'`.",
        _printf),
    typed("ascii(s: text) -> int", "The code point of the first character.",
        lambda s: ord(s[0]) if s else 0, "unicode"),
    typed("chr(code: int) -> text", "The character with this code point.", _character),
    typed("levenshtein(a: text, b: text) -> int", "How many edits turn one into the other.",
        _levenshtein),
    typed("md5(s: binary) -> text", "The MD5 digest, in hexadecimal.", partial(_digest, "md5")),
    typed("sha256(s: binary) -> text", "The SHA-256 digest, likewise.", partial(_digest, "sha256")),
    typed("hex(s: binary) -> text", "The bytes in hexadecimal.",
        lambda s: bounded_text(s.hex().upper())),
    typed("to_base64(s: binary) -> text", "The bytes in base64.",
        lambda s: bounded_text(binascii.b2a_base64(s, newline=False).decode()), "base64"),
    typed("from_base64(s: text) -> binary", "The bytes that base64 stands for.", _from_base64),
    typed("gunzip(b: binary)", "Unpacks gzip: to text if that is UTF-8, and else to binary.",
        partial(_unpack, "gunzip", _GZIP)),
    typed("zlib_decompress(b: binary)", "Likewise for zlib's format.",
        partial(_unpack, "zlib_decompress", zlib.MAX_WBITS)),
]  # fmt: skip
