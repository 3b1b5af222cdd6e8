"""Arithmetic, `||`, LIKE and CAST on values."""

import re
from collections.abc import Callable, Iterable, Sequence
from decimal import ROUND_HALF_UP, Context, Decimal, DecimalException
from functools import lru_cache

from partiql.engine.errors import ValidationException
from partiql.engine.expressions import times
from partiql.engine.values.model import FALSE, NULL, TRUE, Value, members_of, type_of
from partiql.engine.values.numbers import EXACT, OVERFLOW, ROUNDED, check_number, number_text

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
        "TIMESTAMP": "TIMESTAMP TIMESTAMPTZ DATETIME",
    }.items()
    for name in names.split()
}
"""The tag that each name stands for. INT, DATE and TIMESTAMP are forms of numbers and strings."""

_WIDE = Context(prec=EXACT.prec, Emax=EXACT.Emax, Emin=EXACT.Emin)
_starts_as_date = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9]|$)").match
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


def whole(count: int) -> Value:
    return {"N": str(count)}


def text(content: str) -> Value:
    check_text_length(len(content))
    return {"S": content}


def bounded(container: Value) -> Value:
    """Refuse a computed list or map that has grown past all use, as one that repeats itself can."""
    level, count = [container], 0
    for _ in range(MAX_NESTING + 1):
        inner: list[Value] = []
        for value in level:
            inner += value.get("L") or value.get("M", {}).values()
            check_value_count(count + len(inner))
        if not inner:
            return container
        level, count = inner, count + len(inner)
    raise ValidationException(f"A computed list or map is over {MAX_NESTING} levels deep")


def check_text_length(length: int) -> None:
    if length > MAX_TEXT:
        raise ValidationException(f"A computed string is longer than {MAX_TEXT:,} characters")


def check_value_count(count: int) -> None:
    if count > MAX_VALUES:
        raise ValidationException(f"A computed list or map holds over {MAX_VALUES:,} values")


def round_to(value: Decimal, places: int, mode: str = ROUND_HALF_UP) -> Decimal:
    return value.quantize(Decimal(f"1e{-max(-200, min(places, 200))}"), mode, _WIDE)


def calculate(left: Value | None, symbol: str, right: Value | None) -> Value | None:
    if left is None or right is None:
        return None
    if symbol == "||":
        if {*left, *right} <= {"S", "N"}:
            return text("".join([*left.values(), *right.values()]))
        if "L" in left and "L" in right:
            return bounded({"L": left["L"] + right["L"]})
    elif "N" in left and "N" in right:
        if right["N"] == "0" and symbol in "/%":
            raise ValidationException("Division by zero")
        return number(_ARITHMETIC[symbol], Decimal(left["N"]), Decimal(right["N"]))
    elif symbol in "+-" and all("N" in v or _starts_as_date(v.get("S", "")) for v in (left, right)):
        return _calculate_days(left, symbol, right)
    return NULL if NULL in (left, right) else None


def _calculate_days(left: Value, symbol: str, right: Value) -> Value | None:
    """A date plus or minus days, or the days between two dates."""
    if symbol == "+" and "N" in left:
        left, right = right, left
    if "S" in left and times.is_date_text(left["S"]):
        if "." not in right.get("N", "."):
            days = int(right["N"]) * (1 if symbol == "+" else -1)
            return times.shift(left, times.Interval(0, days * times.DAY))
        if symbol == "-" and "S" in right and times.is_date_text(right["S"]):
            return whole((times.parse_time(left["S"]) - times.parse_time(right["S"])).days)
    hint = "Add an INTERVAL, or measure with date_diff('second', earlier, later)."
    raise ValidationException(f"{symbol} on a time needs a unit").at(None, hint)


def like(
    value: Value | None, pattern: Value | None, escape: Value | None, fold: bool = False
) -> bool:
    """With `fold` it is ILIKE, which ignores letter case."""
    if not (value and pattern and "S" in value and "S" in pattern):
        return False
    if escape and len(escape.get("S", "")) != 1:
        raise ValidationException("ESCAPE takes a string of one character")
    regex = _like_regex(pattern["S"], escape["S"] if escape else None, fold)
    return regex.fullmatch(value["S"]) is not None


@lru_cache(maxsize=64)
def _like_regex(pattern: str, escape: str | None, fold: bool) -> re.Pattern[str]:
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
    flags = re.DOTALL | re.IGNORECASE if fold else re.DOTALL
    return re.compile(first + middle + (f".*{rest[-1]}" if rest else ""), flags)


def cast(value: Value | None, type_name: str, sizes: Sequence[int] = ()) -> Value | None:
    """As in DuckDB, only a decimal's sizes have an effect: VARCHAR(3) cuts nothing off."""
    if value is None or value == NULL:
        return value
    try:
        converted = _convert(value, TYPE_NAMES[type_name])
    except (KeyError, ValueError, ValidationException) as error:
        source = type_of(value)
        shown = repr(value["S"][:40]) if source == "S" else f"a value of type {source}"
        hint = None
        if source == "N" and isinstance(error, ValidationException):
            shown, hint = value["N"][:40], error.hint
        elif source in ("L", "M") and TYPE_NAMES[type_name] == "S":
            hint = "Use to_json."
        raise ValidationException(f"Cannot cast {shown} to {type_name}").at(None, hint) from None
    if sizes and type_name in ("DECIMAL", "DEC", "NUMERIC", "NUMBER"):
        return _fit_decimal(Decimal(converted["N"]), *sizes[:2])
    return converted


def as_text(value: Value) -> str:
    content: str = (value if "S" in value else cast(value, "STRING") or value)["S"]
    return content


def join(values: Iterable[Value | None], separator: str) -> Value:
    """The text of all the values that are neither NULL nor absent."""
    texts = [as_text(value) for value in values if value and "NULL" not in value]
    check_text_length(sum(map(len, texts)) + len(separator) * (len(texts) - 1))
    return {"S": separator.join(texts)}


def _convert(value: Value, target: str) -> Value:
    source = type_of(value)
    if target == source:
        return value
    if target == "INT":
        if source == "S" and re.fullmatch(
            r"[+-]?0(x[0-9a-f]{1,31}|b[01]{1,126})", value["S"], re.I
        ):
            return whole(int(value["S"], 0))
        return whole(int(_convert(value, "N")["N"].partition(".")[0]))
    if target in ("DATE", "TIMESTAMP") and (moment := times.read_time(value)):
        return text(moment.date().isoformat() if target == "DATE" else times.timestamp_text(moment))
    if target == "L" and (members := members_of(value)) is not None:
        return {"L": members}
    return _CASTS[source, target](value[source])


def _fit_decimal(value: Decimal, precision: int, scale: int = 0) -> Value:
    fitted = number(lambda: round_to(value, scale))
    if fitted["N"] != "0" and Decimal(fitted["N"]).adjusted() >= precision - scale:
        raise ValidationException(f"{fitted['N']} does not fit DECIMAL({precision}, {scale})")
    return fitted


_BOOLEAN_WORDS = dict.fromkeys(("true", "t", "yes", "y", "1"), TRUE)
_BOOLEAN_WORDS |= dict.fromkeys(("false", "f", "no", "n", "0"), FALSE)
_CASTS: dict[tuple[str, str], Callable[..., Value]] = {
    ("S", "N"): lambda content: {"N": check_number(content.strip())},
    ("S", "B"): lambda content: {"B": content.encode()},
    ("S", "BOOL"): lambda content: _BOOLEAN_WORDS[content.lower()],
    ("N", "S"): lambda content: {"S": content},
    ("N", "BOOL"): lambda content: {"BOOL": content != "0"},
    ("B", "S"): lambda content: {"S": content.decode()},
    ("BOOL", "S"): lambda content: {"S": str(content).lower()},
    ("BOOL", "N"): lambda content: {"N": str(int(content))},
}
