"""What the operators do to plain values: tests, arithmetic, `||`, containers and CAST.

Compiled code does the common cases itself, such as two numbers, and calls these for the rest. A
test gives None for unknown. An operand of a type that makes no sense raises `Mistyped`.
"""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache
from types import NoneType
from typing import Any

from partiql.engine.errors import ValidationException
from partiql.engine.values import times
from partiql.engine.values.numbers import EXACT, ROUNDED, Number, check_number, number_text
from partiql.engine.values.order import OWN_KEYS, as_interval, hash_key
from partiql.engine.values.plain import MISSING, NUMBERS, TIMES, MissingType, load, noun, tag_of
from partiql.engine.values.times import Interval, Time

MAX_TEXT = 4 * 1024 * 1024
MAX_VALUES = 250_000
MAX_NESTING = 200

TYPE_NAMES = {
    name: tag
    for tag, names in {
        "NULL": "NULL",
        "BOOL": "BOOL BOOLEAN",
        "S": "STRING TEXT VARCHAR CHAR CHARACTER BPCHAR NVARCHAR UUID",
        "N": "NUMERIC NUMBER DECIMAL DEC FLOAT REAL DOUBLE FLOAT4 FLOAT8",
        "INT": "INT INTEGER BIGINT SMALLINT TINYINT HUGEINT LONG INT2 INT4 INT8 INT64",
        "B": "BLOB BINARY BYTEA VARBINARY",
        "L": "LIST ARRAY",
        "M": "STRUCT TUPLE MAP",
        "DATE": "DATE",
        "TIMESTAMP": "TIMESTAMP DATETIME",
        "TIMESTAMPTZ": "TIMESTAMPTZ",
        "INTERVAL": "INTERVAL",
    }.items()
    for name in names.split()
}
"""The tag that each name stands for. INT and the times are no stored types."""

MIRRORED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
ARITHMETIC = {
    "+": EXACT.add,
    "-": EXACT.subtract,
    "*": EXACT.multiply,
    "/": ROUNDED.divide,
    "%": EXACT.remainder,
}

_OTHER_TYPES = (bool, NoneType, MissingType, list, dict, frozenset, Time, Interval)
ORDERED_WITH: dict[type, frozenset[type]] = {
    **dict.fromkeys(_OTHER_TYPES, frozenset()),
    **dict.fromkeys(NUMBERS, NUMBERS),
    str: frozenset([str]),
    bytes: frozenset([bytes]),
}
"""For each type, the types with which Python's own `<` gives the right answer."""
EQUATED_WITH = ORDERED_WITH | {bool: frozenset([bool])}
"""Likewise for `==`."""

_WIDE = Context(prec=EXACT.prec, Emax=EXACT.Emax, Emin=EXACT.Emin)
_starts_as_date = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9]|$)").match


class Mistyped(Exception):
    """The operand at `position` is not what the operator or function needs, such as "a number".

    If the operand is the list of an IN or an ANY, `member` is the one at fault.
    """

    def __init__(self, position: int, needed: str, member: Any = None) -> None:
        self.position = position
        self.needed = needed
        self.member = member


def is_unknown(value: Any) -> bool:
    return value is None or value is MISSING


def as_stored(value: Any) -> Any:
    """A time or an interval as its text or number, for an operator that knows neither."""
    return value.stored() if type(value) in TIMES else value


# Tests


def equal(left: Any, right: Any) -> bool | None:
    """SQL's `=`. Values of two types differ."""
    if left is None or right is None or left is MISSING or right is MISSING:
        return None
    if type(left) in TIMES or type(right) in TIMES:
        left, right = _beside_time(left, right)
        return bool(left == right)
    return hash_key(left) == hash_key(right)


def equal_as_stored(left: Any, right: Any) -> bool | None:
    """DynamoDB's `=`, where NULL equals NULL. None means false for an absent or mistyped value."""
    if type(left) in TIMES or type(right) in TIMES:
        return equal(left, right)
    if left is MISSING or tag_of(left) != tag_of(right):
        return None
    return hash_key(left) == hash_key(right)


def same(left: Any, right: Any) -> bool:
    """IS NOT DISTINCT FROM."""
    if is_unknown(left) or is_unknown(right):
        return is_unknown(left) and is_unknown(right)
    return bool(equal(left, right))


def ordered(symbol: str, takes_booleans: bool, left: Any, right: Any) -> bool | None:
    """`<` and its like. SQL orders booleans, and DynamoDB does not."""
    if left is None or right is None or left is MISSING or right is MISSING:
        return None
    if type(left) in TIMES or type(right) in TIMES:
        left, right = _beside_time(left, right)
    elif type(left) not in (EQUATED_WITH if takes_booleans else ORDERED_WITH)[type(right)]:
        has_order = type(right) in OWN_KEYS
        raise Mistyped(0, noun(type(right)) if has_order else "a number or text")
    return ORDERINGS[symbol](left, right)


def between(takes_booleans: bool, value: Any, low: Any, high: Any) -> bool | None:
    """Either bound can make it false, also if the other is NULL or of another type."""
    try:
        above = ordered(">=", takes_booleans, value, low)
    except Mistyped:
        if ordered("<=", takes_booleans, value, high) is False:
            return False
        raise
    below = above is not False and ordered("<=", takes_booleans, value, high)
    return False if above is False or below is False else above and below


def _beside_time(left: Any, right: Any) -> tuple[Any, Any]:
    """Two operands, of which one is a time or an interval, as values that Python compares."""
    kind = type(left) if type(left) in TIMES else type(right)
    measure = _moment if kind is Time else _length
    one, two = measure(left), measure(right)
    if one is None or two is None:
        raise Mistyped(int(two is None), "an ISO 8601 time" if kind is Time else "an interval")
    return one, two


def _moment(value: Any) -> Any:
    if type(value) is Time:
        return value.moment
    if type(value) is str:
        return times.iso_moment(value)
    return times.from_epoch(value) if type(value) in NUMBERS else None


def _length(value: Any) -> int | None:
    value = as_interval(value)
    return value.length() if type(value) is Interval else None


def has_type(tag: str, value: Any) -> bool:
    if tag == "INT":
        return whole_number(as_stored(value)) is not None
    return tag_of(value) == tag


def like(ignores_case: bool, value: Any, pattern: Any, escape: Any = MISSING) -> bool | None:
    if is_unknown(value) or is_unknown(pattern):
        return None
    value = as_stored(value)
    if type(value) is not str or type(pattern) is not str:
        raise Mistyped(int(type(value) is str), "text")
    return like_matcher(ignores_case, pattern, escape)(value) is not None


def like_matcher(ignores_case: bool, pattern: str, escape: Any) -> Callable[[str], object]:
    if escape is not MISSING and (type(escape) is not str or len(escape) != 1):
        raise ValidationException("ESCAPE takes a string of one character")
    return _like_regex(pattern, escape, ignores_case).fullmatch


@lru_cache(maxsize=64)
def _like_regex(pattern: str, escape: str, ignores_case: bool) -> re.Pattern[str]:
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
    flags = re.DOTALL | re.IGNORECASE if ignores_case else re.DOTALL
    return re.compile(first + middle + (f".*{rest[-1]}" if rest else ""), flags)


# Arithmetic and ||


def whole_number(value: Any) -> int | None:
    """The int that a value equals, if any. Arithmetic can give a whole number as a Decimal."""
    if type(value) is Decimal and value == (whole := int(value)):
        return whole
    return value if type(value) is int else None


def round_to(value: Number, places: int, mode: str = ROUND_HALF_UP) -> Number:
    if type(value) is int and places >= 0:
        return value
    return Decimal(value).quantize(_unit(max(-200, min(places, 200))), mode, _WIDE)


@lru_cache(maxsize=32)
def _unit(places: int) -> Decimal:
    return Decimal(f"1e{-places}")


def calculate(symbol: str, left: Any, right: Any) -> Any:
    """One of `+`, `-`, `*`, `/` and `%`."""
    if left is MISSING or right is MISSING:
        return MISSING
    if left is None or right is None:
        return None
    if type(left) in NUMBERS and type(right) in NUMBERS:
        if not right and symbol in "/%":
            raise ValidationException("Division by zero")
        return ARITHMETIC[symbol](left, right)
    if type(left) is Interval or type(right) is Interval:
        return _calculate_interval(symbol, left, right)
    stored = as_stored(left), as_stored(right)
    if type(stored[0]) in NUMBERS and type(stored[1]) in NUMBERS:  # as in `now() - 60`
        return calculate(symbol, *stored)
    for position, value in enumerate(stored):
        is_time = symbol in "+-" and type(value) is str and _starts_as_date(value)
        if not (is_time or type(value) in NUMBERS):
            raise Mistyped(position, "a number")
    return _calculate_times(symbol, left, right)


def _calculate_interval(symbol: str, left: Any, right: Any) -> Any:
    position = int(type(left) is Interval)  # of the other operand
    other, interval = (right, left) if position else (left, right)
    if symbol == "*" or (symbol == "/" and position):
        if type(other) not in NUMBERS:
            raise Mistyped(position, "a number")
        return interval.times(other if symbol == "*" else calculate("/", 1, other))
    if symbol not in "+-" or (symbol == "-" and position and type(other) is not Interval):
        raise Mistyped(1, "an interval" if symbol == "-" else "a number")
    if type(other) is Interval:
        return left.plus(right if symbol == "+" else right.negated())
    if (time := times.read_time(other)) is None:
        raise Mistyped(position, "a time")
    return time.plus(interval if symbol == "+" else interval.negated())


def _calculate_times(symbol: str, left: Any, right: Any) -> Any:
    """A date plus or minus days, the days between two dates, or the interval between two times."""
    if symbol == "+" and type(left) in NUMBERS:
        left, right = right, left
    time = times.read_time(left)
    assert time
    if time.form.kind == "date" and (days := whole_number(right)) is not None:
        return time.plus(times.interval_of(days if symbol == "+" else -days, "day"))
    if symbol == "-" and type(right) not in NUMBERS and (earlier := times.read_time(right)):
        between = time.moment - earlier.moment
        if time.form.kind == earlier.form.kind == "date":
            return between.days
        return Interval(0, between // times.MICROSECOND)
    hint = "Add an INTERVAL, or measure with date_diff('second', earlier, later)."
    raise ValidationException(f"{symbol} on a time needs a unit").with_hint(hint)


def signed(symbol: str, value: Any) -> Any:
    if type(value) is Interval:
        return value.negated() if symbol == "-" else value
    if is_unknown(value):
        return value
    if type(value := as_stored(value)) not in NUMBERS:
        raise Mistyped(0, "a number")
    if symbol == "+":
        return value
    return -value if type(value) is int else EXACT.minus(value)


def concatenate(left: Any, right: Any) -> Any:
    if left is MISSING or right is MISSING:
        return MISSING
    if left is None or right is None:
        return None
    if type(left) is list and type(right) is list:
        return bounded(left + right)
    for position, value in enumerate((left, right)):
        if type(as_stored(value)) not in (str, int, Decimal):
            raise Mistyped(position, "text")
    return bounded_text(as_text(left) + as_text(right))


# Containers


def members_of(value: Any) -> list[Any] | None:
    """The elements of a list, or the members of a set in order; None for any other value."""
    return value if type(value) is list else sorted(value) if type(value) is frozenset else None


def subscript(base: Any, index: Any) -> Any:
    """A map's member or a list's element."""
    if type(index := as_stored(index)) is str:
        return base.get(index, MISSING) if type(base) is dict else MISSING
    if type(base) is list and (place := whole_number(index)) is not None:
        return base[place] if 0 <= place < len(base) else MISSING
    return MISSING


def make_list(members: Iterable[Any]) -> list[Any]:
    return bounded([None if member is MISSING else member for member in members])  # type: ignore[no-any-return]


def make_map(names: Sequence[Any], members: Sequence[Any]) -> dict[str, Any]:
    names = list(map(as_stored, names))
    if not all(type(name) is str for name in names):
        raise ValidationException("The names in a map must be strings")
    if len(set(names)) < len(names):
        raise ValidationException("A map names one attribute twice")
    pairs = zip(names, members, strict=True)
    return bounded({name: member for name, member in pairs if member is not MISSING})  # type: ignore[no-any-return]


def make_set(members: Iterable[Any]) -> frozenset[Any]:
    known = [as_stored(member) for member in members if member is not MISSING]
    if len(tags := set(map(tag_of, known))) != 1 or not tags <= {"S", "N", "B"}:
        raise ValidationException(
            "A set needs at least one member, and only strings, only numbers or only binaries"
        )
    return frozenset(known)


def bounded(container: Any) -> Any:
    """Refuse a huge computed list or map. A recursion on `[x, x]` doubles one in each round."""
    level, count = [container], 0
    for _ in range(MAX_NESTING + 1):
        inner: list[Any] = []
        for value in level:
            if type(value) is list or type(value) is dict:
                inner += value.values() if type(value) is dict else value
                check_value_count(count + len(inner))
        if not inner:
            return container
        level, count = inner, count + len(inner)
    raise ValidationException(f"A computed list or map is over {MAX_NESTING} levels deep")


def bounded_text(content: str) -> str:
    check_text_length(len(content))
    return content


def check_text_length(length: int) -> None:
    if length > MAX_TEXT:
        raise ValidationException(f"A computed string is longer than {MAX_TEXT:,} characters")


def check_value_count(count: int) -> None:
    if count > MAX_VALUES:
        raise ValidationException(f"A computed list or map holds over {MAX_VALUES:,} values")


# CAST


def cast(type_name: str, sizes: Sequence[int], value: Any) -> Any:
    """As in DuckDB, only a decimal's sizes have an effect: VARCHAR(3) cuts nothing off."""
    if is_unknown(value):
        return value
    try:
        converted = _convert(value, TYPE_NAMES[type_name])
    except (KeyError, ValueError, ValidationException) as error:
        shown, hint = repr(value[:40]) if type(value) is str else noun(type(value)), None
        if type(value) in NUMBERS and isinstance(error, ValidationException):
            shown, hint = number_text(value)[:40], error.hint
        elif type(value) in (list, dict) and TYPE_NAMES[type_name] == "S":
            hint = "Use to_json."
        raise ValidationException(f"Cannot cast {shown} to {type_name}").with_hint(hint) from None
    if sizes and type_name in ("DECIMAL", "DEC", "NUMERIC", "NUMBER"):
        return _fit_decimal(converted, *sizes[:2])
    return converted


def try_cast(type_name: str, sizes: Sequence[int], value: Any) -> Any:
    try:
        return cast(type_name, sizes, value)
    except ValidationException:
        return None


def as_text(value: Any) -> str:
    return value if type(value) is str else cast("STRING", (), value)


def join(values: Iterable[Any], separator: str) -> str:
    """The text of all the values that are neither NULL nor absent."""
    texts = [as_text(value) for value in values if value is not None and value is not MISSING]
    check_text_length(sum(map(len, texts)) + len(separator) * (len(texts) - 1))
    return separator.join(texts)


def _convert(value: Any, target: str) -> Any:
    if target == "DATE" and (moment := times.read_moment(value)):
        return times.date_of(moment)
    if target.startswith("TIMESTAMP") and (time := times.read_time(value)):
        return times.timestamp(time.moment, time.form.has_zone or target == "TIMESTAMPTZ")
    if target == "INTERVAL" and type(value) in (str, Interval):
        return times.read_interval(value)
    if (source := tag_of(value := as_stored(value))) == target:
        return value
    if target == "INT":
        if source == "S" and re.fullmatch(r"[+-]?0(x[0-9a-f]{1,31}|b[01]{1,126})", value, re.I):
            return int(value, 0)
        return int(_convert(value, "N"))
    if target == "L" and (members := members_of(value)) is not None:
        return members
    return _CASTS[source, target](value)


def _fit_decimal(value: Number, precision: int, scale: int = 0) -> Number:
    fitted = round_to(value, scale)
    if fitted and Decimal(fitted).adjusted() >= precision - scale:
        shown = number_text(fitted)
        raise ValidationException(f"{shown} does not fit DECIMAL({precision}, {scale})")
    return fitted


_BOOLEAN_WORDS = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
_BOOLEAN_WORDS |= dict.fromkeys(("false", "f", "no", "n", "0"), False)
_CASTS: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("S", "N"): lambda content: load({"N": check_number(content.strip())}),
    ("S", "B"): str.encode,
    ("S", "BOOL"): lambda content: _BOOLEAN_WORDS[content.lower()],
    ("N", "S"): number_text,
    ("N", "BOOL"): bool,
    ("B", "S"): bytes.decode,
    ("BOOL", "S"): lambda content: str(content).lower(),
    ("BOOL", "N"): int,
}
