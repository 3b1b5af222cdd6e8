"""Arithmetic, `||`, LIKE and CAST on values."""

import re
from collections.abc import Callable
from decimal import Decimal, DecimalException
from functools import lru_cache

from partiql.engine.errors import ValidationException
from partiql.engine.values.model import FALSE, NULL, TRUE, Value, members_of, type_of
from partiql.engine.values.numbers import EXACT, OVERFLOW, ROUNDED, check_number, number_text

MAX_TEXT = 4 * 1024 * 1024
MAX_VALUES = 250_000

TYPE_NAMES = {
    name: tag
    for tag, names in {
        "NULL": "NULL",
        "BOOL": "BOOL BOOLEAN",
        "S": "STRING TEXT VARCHAR CHAR CHARACTER",
        "N": "NUMERIC NUMBER DECIMAL DEC FLOAT REAL DOUBLE",
        "INT": "INT INTEGER BIGINT SMALLINT",
        "B": "BLOB BINARY",
        "L": "LIST",
        "M": "STRUCT TUPLE MAP",
    }.items()
    for name in names.split()
}

_ARITHMETIC = {
    "+": EXACT.add,
    "-": EXACT.subtract,
    "*": EXACT.multiply,
    "/": ROUNDED.divide,
    "%": EXACT.remainder,
}


def number(compute: Callable[..., Decimal], *operands: Decimal | int) -> Value:
    """The result of a computation. It may have more digits than an item can store."""
    try:
        return {"N": number_text(compute(*operands))}
    except DecimalException:
        raise ValidationException(OVERFLOW) from None


def text(content: str) -> Value:
    if len(content) > MAX_TEXT:
        raise text_too_long()
    return {"S": content}


def bounded(container: Value) -> Value:
    """Refuse a computed list or map that has grown past all use, as one that repeats itself can."""
    pending, count = [container], 0
    while pending:
        value = pending.pop()
        members = value.get("L") or value.get("M", {}).values()
        if (count := count + len(members)) > MAX_VALUES:
            raise ValidationException(f"A computed list or map holds over {MAX_VALUES:,} values")
        pending += members
    return container


def text_too_long() -> ValidationException:
    return ValidationException(f"A computed string is longer than {MAX_TEXT:,} characters")


def calculate(left: Value | None, symbol: str, right: Value | None) -> Value | None:
    if left is None or right is None:
        return None
    if symbol == "||":
        if {*left, *right} <= {"S", "N"}:
            return text("".join([*left.values(), *right.values()]))
    elif "N" in left and "N" in right:
        if right["N"] == "0" and symbol in "/%":
            raise ValidationException("Division by zero")
        return number(_ARITHMETIC[symbol], Decimal(left["N"]), Decimal(right["N"]))
    return NULL if NULL in (left, right) else None


def like(value: Value | None, pattern: Value | None, escape: Value | None) -> bool:
    if not (value and pattern and "S" in value and "S" in pattern):
        return False
    if escape and len(escape.get("S", "")) != 1:
        raise ValidationException("ESCAPE takes a string of one character")
    return (
        _like_regex(pattern["S"], escape["S"] if escape else None).fullmatch(value["S"]) is not None
    )


@lru_cache(maxsize=64)
def _like_regex(pattern: str, escape: str | None) -> re.Pattern[str]:
    pieces: list[list[str]] = [[]]
    characters = iter(pattern)
    for character in characters:
        if character == escape:
            if (escaped := next(characters, None)) is None:
                raise ValidationException("A LIKE pattern cannot end in its ESCAPE character")
            pieces[-1].append(re.escape(escaped))
        elif character == "%":
            pieces.append([])
        else:
            pieces[-1].append("." if character == "_" else re.escape(character))
    first, *rest = map("".join, pieces)
    # Each middle piece takes its first match and never gives it back, so nothing backtracks.
    middle = "".join(f"(?>.*?{piece})" for piece in rest[:-1] if piece)
    return re.compile(first + middle + (f".*{rest[-1]}" if rest else ""), re.DOTALL)


def cast(value: Value | None, type_name: str) -> Value | None:
    if value is None or value == NULL:
        return value
    target, source = TYPE_NAMES[type_name], type_of(value)
    if target == "INT":
        whole = (cast(value, "NUMBER") or value)["N"].partition(".")[0]
        return {"N": "0" if whole == "-0" else whole}
    if target == source:
        return value
    if target == "L" and (members := members_of(value)) is not None:
        return {"L": members}
    content = value[source]
    try:
        return _CASTS[source, target](content)
    except (KeyError, UnicodeError, ValidationException):
        shown = repr(content[:40]) if source == "S" else f"a value of type {source}"
        raise ValidationException(f"Cannot cast {shown} to {type_name}") from None


_CASTS: dict[tuple[str, str], Callable[..., Value]] = {
    ("S", "N"): lambda content: {"N": check_number(content.strip())},
    ("S", "B"): lambda content: {"B": content.encode()},
    ("S", "BOOL"): lambda content: {"true": TRUE, "false": FALSE}[content.lower()],
    ("N", "S"): lambda content: {"S": content},
    ("N", "BOOL"): lambda content: {"BOOL": content != "0"},
    ("B", "S"): lambda content: {"S": content.decode()},
    ("BOOL", "S"): lambda content: {"S": str(content).lower()},
    ("BOOL", "N"): lambda content: {"N": str(int(content))},
}
