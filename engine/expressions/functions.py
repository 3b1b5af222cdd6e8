"""The functions of values: DynamoDB's own, then those of the extended dialect."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import ROUND_CEILING, ROUND_DOWN, ROUND_FLOOR, ROUND_HALF_UP, Decimal
from typing import Any, NamedTuple

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.operators import (
    MAX_TEXT,
    bounded,
    calculate,
    number,
    text,
    text_too_long,
)
from partiql.engine.values.model import NULL, TRUE, Value, type_of
from partiql.engine.values.numbers import EXACT, ROUNDED
from partiql.grammar.nodes import NULL_OR_UNMATCHED, UNQUALIFIED

Operand = Value | None


class Function(NamedTuple):
    apply: Callable[..., Any]
    least: int
    most: int


def _begins_with(value: Operand, prefix: Operand) -> bool:
    if value is None or prefix is None or (tag := type_of(prefix)) not in ("S", "B"):
        return False
    return tag in value and value[tag].startswith(prefix[tag])


def _contains(whole: Operand, part: Operand) -> bool:
    if whole is None or part is None:
        return False
    ((tag, content),) = whole.items()
    if tag == "L":
        return part in content
    return tag in ("S", "B", "SS", "NS", "BS") and tag[0] in part and part[tag[0]] in content


def _size(value: Operand) -> Operand:
    if value is None or (tag := type_of(value)) in ("N", "BOOL", "NULL"):
        return None
    return _whole(len(value["S"].encode("utf-16-le")) // 2 if tag == "S" else len(value[tag]))


def _list_append(first: Operand, second: Operand) -> Operand:
    if first and second and "L" in first and "L" in second:
        return {"L": first["L"] + second["L"]}
    return None


PREDICATES = {
    "attribute_exists": Function(lambda value: value is not None, 1, 1),
    "attribute_not_exists": Function(lambda value: value is None, 1, 1),
    "attribute_type": Function(
        lambda value, tag: bool(value and tag and tag.get("S") in value), 2, 2
    ),
    "begins_with": Function(_begins_with, 2, 2),
    "contains": Function(_contains, 2, 2),
}
CONDITION_FUNCTIONS = {**PREDICATES, "size": Function(_size, 1, 1)}
UPDATE_FUNCTIONS = {
    "list_append": Function(_list_append, 2, 2),
    "if_not_exists": Function(lambda value, default: value or default, 2, 2),
}


def _typed(types: str, compute: Callable[..., Operand], optional: int = 0) -> Function:
    """A function of strings (S), numbers (N) and whole numbers (I).

    It is NULL if an argument is NULL, and absent if one is absent or has another type.
    """

    def apply(*values: Operand) -> Operand:
        if NULL in values:
            return None if None in values else NULL
        operands = [_operand(value, kind) for value, kind in zip(values, types, strict=False)]
        return None if None in operands else compute(*operands)

    return Function(apply, len(types) - optional, len(types))


def _operand(value: Operand, kind: str) -> str | Decimal | int | None:
    content: str | None = value.get("S" if kind == "S" else "N") if value else None
    if content is None or kind == "S":
        return content
    return Decimal(content) if kind == "N" else None if "." in content else int(content)


def _whole(count: int) -> Value:
    return {"N": str(count)}


def _substring(content: str, start: int, length: int | None = None) -> Value:
    if length is not None and length < 0:
        raise ValidationException("SUBSTRING cannot take a negative length")
    return text(content[max(start - 1, 0) : None if length is None else max(start - 1 + length, 0)])


def _replace(content: str, old: str, new: str) -> Value:
    if old and content.count(old) * len(new) > MAX_TEXT:
        raise text_too_long()
    return text(content.replace(old, new) if old else content)


def _split(content: str, separator: str) -> list[str]:
    return content.split(separator) if separator else [content]


def _split_part(content: str, separator: str, position: int) -> Operand:
    parts = _split(content, separator)
    return text(parts[position - (position > 0)]) if 0 < abs(position) <= len(parts) else None


def _concat(*values: Operand) -> Operand:
    joined: Operand = text("")
    for value in values:
        joined = calculate(joined, "||", value)
    return joined


def _rounding(mode: str) -> Function:
    context = ROUNDED.copy()
    context.prec, context.rounding = EXACT.prec, mode

    def to_places(value: Decimal, places: int = 0) -> Value:
        return number(context.quantize, value, Decimal(f"1e{-max(-200, min(places, 200))}"))

    return _typed("NI", to_places, optional=1)


def _power(base: Decimal, exponent: Decimal) -> Value:
    if not base and exponent <= 0:
        raise ValidationException("Zero has only positive powers")
    if base < 0 and exponent != exponent.to_integral_value():
        raise ValidationException("A negative number has no real root")
    return number(ROUNDED.power, base, exponent)


_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def _to_iso(seconds: Decimal) -> Value:
    try:
        moment = _EPOCH + int(EXACT.scaleb(seconds, 6)) * _MICROSECOND
    except OverflowError:
        raise ValidationException(
            f"{seconds:.6g} seconds is outside the years 1 to 9999; divide milliseconds by 1000"
        ) from None
    whole, _, fraction = moment.replace(tzinfo=None).isoformat().partition(".")
    return text(f"{whole}{'.' if fraction else ''}{fraction.removesuffix('000')}Z")


def _to_epoch(written: str) -> Value:
    try:
        moment = datetime.fromisoformat(written)
    except ValueError:
        raise ValidationException(f"{written[:40]!r} is not an ISO 8601 time") from None
    elapsed = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
    return number(EXACT.scaleb, Decimal(elapsed // _MICROSECOND), -6)


def _is_null_or_unmatched(value: Operand, *unmatched: Operand) -> Value:
    return {"BOOL": value == NULL or (value is None and TRUE in unmatched)}


def _only_one(name: Value, *candidates: Operand) -> Operand:
    found = [candidate for candidate in candidates if candidate]
    if len(found) > 1:
        raise ValidationException(f"{name['S']} is ambiguous: put its table's alias before it")
    return found[0] if found else None


_EXTENDED = {
    "lower": _typed("S", lambda s: text(s.lower())),
    "upper": _typed("S", lambda s: text(s.upper())),
    "length char_length character_length": _typed("S", lambda s: _whole(len(s))),
    "octet_length": _typed("S", lambda s: _whole(len(s.encode()))),
    "substring substr": _typed("SII", _substring, optional=1),
    "trim": _typed("SS", lambda s, cut=" ": text(s.strip(cut)), optional=1),
    "ltrim": _typed("SS", lambda s, cut=" ": text(s.lstrip(cut)), optional=1),
    "rtrim": _typed("SS", lambda s, cut=" ": text(s.rstrip(cut)), optional=1),
    "replace": _typed("SSS", _replace),
    "strpos instr": _typed("SS", lambda s, part: _whole(s.find(part) + 1)),
    "split": _typed("SS", lambda s, by: {"L": [text(part) for part in _split(s, by)]}),
    "split_part": _typed("SSI", _split_part),
    "concat": Function(_concat, 1, 100),
    "abs": _typed("N", lambda n: number(EXACT.abs, n)),
    "sign": _typed("N", lambda n: _whole((n > 0) - (n < 0))),
    "round": _rounding(ROUND_HALF_UP),
    "floor": _rounding(ROUND_FLOOR),
    "ceil ceiling": _rounding(ROUND_CEILING),
    "trunc": _rounding(ROUND_DOWN),
    "mod": Function(lambda left, right: calculate(left, "%", right), 2, 2),
    "power pow": _typed("NN", _power),
    "sqrt": _typed("N", lambda n: _power(n, Decimal("0.5"))),
    "to_iso from_unixtime": _typed("N", _to_iso),
    "to_epoch unix_timestamp": _typed("S", _to_epoch),
    "now": Function(lambda: _whole(int(time.time())), 0, 0),
    "type_of": Function(lambda value: text(type_of(value) if value else "MISSING"), 1, 1),
    "list_append": Function(lambda *lists: (both := _list_append(*lists)) and bounded(both), 2, 2),
    "nullif": Function(lambda value, other: NULL if value and value == other else value, 2, 2),
    NULL_OR_UNMATCHED: Function(_is_null_or_unmatched, 2, 100),
    UNQUALIFIED: Function(_only_one, 1, 100),
}
FUNCTIONS = {
    **CONDITION_FUNCTIONS,
    **UPDATE_FUNCTIONS,
    **{name: function for names, function in _EXTENDED.items() for name in names.split()},
}
