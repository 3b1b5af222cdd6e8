"""Writing and reading times in DuckDB's `%` formats and in PostgreSQL's templates.

Both become a list of literal text and fields. The C library is never asked, since its answers
depend on the machine's locale and time zone.
"""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from partiql.engine.errors import ValidationException
from partiql.engine.values import times

MAX_FORMAT = 1000

_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = ["January", "February", "March", "April", "May", "June", "July", "August"]
_MONTHS += ["September", "October", "November", "December"]


class _TimeField(NamedTuple):
    part: str
    """What reading it tells, such as `month`."""
    write: Callable[[datetime], str]
    pattern: str
    read: Callable[[str], Any] = int
    is_fraction: bool = False


Layout = list[str | _TimeField]


def _number(part: str, width: int, get: Callable[[datetime], int]) -> _TimeField:
    return _TimeField(part, lambda moment: str(get(moment)).zfill(width), f"[0-9]{{1,{width}}}")


def _short_year(part: str, first: int, get: Callable[[datetime], int]) -> _TimeField:
    """Two digits stand for one of the hundred years from `first` on."""
    field = _number(part, 2, lambda t: get(t) % 100)
    return field._replace(read=lambda digits: first + (int(digits) - first) % 100)


def _fraction(width: int) -> _TimeField:
    def write(moment: datetime) -> str:
        return f"{moment.microsecond:06}000"[:width]

    pattern = f"[0-9]{{1,{width}}}"
    return _TimeField("microsecond", write, pattern, lambda s: int(s.ljust(6, "0")[:6]), True)


def _name(part: str, names: Sequence[str], get: Callable[[datetime], int]) -> _TimeField:
    """The names are numbered from 1."""
    numbers = {name.lower(): number for number, name in enumerate(names, 1)}
    return _TimeField(
        part, lambda t: names[get(t) - 1], "|".join(names), lambda s: numbers[s.lower()]
    )


def _day_of_year(moment: datetime) -> int:
    return moment.timetuple().tm_yday


def _week_from(first_day: int, moment: datetime) -> int:
    """The days before the year's first Sunday (7) or Monday (1) are in week 0."""
    return (_day_of_year(moment) + 6 - (moment.isoweekday() - first_day) % 7) // 7


def _iso_day_of_year(moment: datetime) -> int:
    return (moment.isocalendar().week - 1) * 7 + moment.isoweekday()


_ZONE = _TimeField("zone", lambda t: "UTC", r"[A-Za-z][\w/+-]*|[+-][\d:]+", times.read_zone)
_DIRECTIVES = {
    "Y": _number("year", 4, lambda t: t.year),
    "y": _short_year("year", 1969, lambda t: t.year),
    "m": _number("month", 2, lambda t: t.month),
    "d": _number("day", 2, lambda t: t.day),
    "H": _number("hour", 2, lambda t: t.hour),
    "I": _number("hour12", 2, lambda t: t.hour % 12 or 12),
    "M": _number("minute", 2, lambda t: t.minute),
    "S": _number("second", 2, lambda t: t.second),
    "g": _fraction(3),
    "f": _fraction(6),
    "n": _fraction(9),
    "j": _number("day_of_year", 3, _day_of_year),
    "G": _number("iso_year", 4, lambda t: t.isocalendar().year),
    "V": _number("iso_week", 2, lambda t: t.isocalendar().week),
    "u": _number("weekday", 1, datetime.isoweekday),
    "w": _number("weekday", 1, lambda t: t.isoweekday() % 7),
    "U": _number("sunday_week", 2, lambda t: _week_from(7, t)),
    "W": _number("monday_week", 2, lambda t: _week_from(1, t)),
    "A": _name("weekday", _DAYS, datetime.isoweekday),
    "a": _name("weekday", [day[:3] for day in _DAYS], datetime.isoweekday),
    "B": _name("month", _MONTHS, lambda t: t.month),
    "b": _name("month", [month[:3] for month in _MONTHS], lambda t: t.month),
    "p": _name("half", ["AM", "PM"], lambda t: 1 + t.hour // 12),
    "q": _number("quarter", 1, lambda t: (t.month + 2) // 3),
    "s": _TimeField("epoch", lambda t: str(times.epoch_microseconds(t) // 10**6), "-?[0-9]{1,12}"),
    "z": _ZONE._replace(write=lambda t: "+00", pattern=r"Z|[+-]\d\d(?::?\d\d)?"),
    "Z": _ZONE,
}
_SHORTHANDS = {"%c": "%Y-%m-%d %H:%M:%S", "%h": "%b"}
_SHORTHANDS |= {"%x": "%Y-%m-%d", "%F": "%Y-%m-%d", "%X": "%H:%M:%S", "%T": "%H:%M:%S"}

_SAME_AS = "YYYY:Y IYYY:G Q:q MM:m IW:V DDD:j DD:d ID:u HH24:H HH12:I HH:I MI:M SS:S MS:g US:f OF:z"
_WORDS = {pair[:-2]: _DIRECTIVES[pair[-1]] for pair in _SAME_AS.split()} | {
    "YY": _short_year("year", 1970, lambda t: t.year),
    "IY": _short_year("iso_year", 1970, lambda t: t.isocalendar().year),
    "IDDD": _number("iso_day_of_year", 3, _iso_day_of_year),
    "WW": _number("year_week", 2, lambda t: (_day_of_year(t) + 6) // 7),
    "W": _number("month_week", 1, lambda t: (t.day + 6) // 7),
    "D": _number("weekday", 1, lambda t: t.isoweekday() % 7 + 1)._replace(
        read=lambda s: int(s) - 1
    ),
    **dict.fromkeys(
        ("SSSS", "SSSSS"),
        _TimeField(
            "day_second", lambda t: str(t.hour * 3600 + t.minute * 60 + t.second), r"\d{1,5}"
        ),
    ),
    **{f"FF{width}": _fraction(width) for width in range(1, 7)},
}
_WORDS |= {word.lower(): field for word, field in _WORDS.items()}
_NAMES = {"Month": "B", "Mon": "b", "Day": "A", "Dy": "a", "AM": "p", "PM": "p", "TZ": "Z"}


def _in_case(field: _TimeField, case: Callable[[str], str]) -> _TimeField:
    return field._replace(write=lambda moment: case(field.write(moment)))


# The letter case of a word such as `Mon` sets that of the result.
_WORDS |= {
    case(word): _in_case(_DIRECTIVES[letter], case)
    for word, letter in _NAMES.items()
    for case in (str, str.upper, str.lower)
}
# PostgreSQL's words that we lack. Each must be refused, and not read as a run of shorter ones.
_LACKING = "Y,YYY YYY Y IYY I CC J RM BC AD B.C. A.D. A.M. P.M. TZH TZM TH SP FX TM"


def _check_length(layout: str) -> None:
    if len(layout) > MAX_FORMAT:
        raise ValidationException(f"A time's format has over {MAX_FORMAT:,} characters")


def _unpadded(field: _TimeField) -> _TimeField:
    if field.is_fraction:
        return field
    return field._replace(write=lambda moment: field.write(moment).lstrip("0") or "0")


@lru_cache(maxsize=64)
def from_format(written: str) -> Layout:
    _check_length(written)
    pieces = re.split(r"(%-?.?)", re.sub("%.", lambda m: _SHORTHANDS.get(m[0], m[0]), written))
    hint = "Write it as in '%Y-%m-%d %H:%M:%S'."
    if len(pieces) == 1:
        raise ValidationException(f"The format {written[:40]!r} has no % directive").with_hint(hint)
    layout: Layout = [pieces[0]]
    for directive, text in zip(pieces[1::2], pieces[2::2], strict=True):
        field = _DIRECTIVES.get(directive[1:].removeprefix("-"))
        if not (field or directive == "%%"):
            raise ValidationException(f"Unknown directive in a format: {directive}").with_hint(hint)
        layout += [(_unpadded(field) if "-" in directive else field) if field else "%", text]
    return layout


@lru_cache(maxsize=64)
def from_template(template: str) -> Layout:
    """Letters that are not understood are refused, where PostgreSQL would copy them."""
    _check_length(template)
    lacking = [case(word) for word in _LACKING.split() for case in (str, str.lower)]
    known = "|".join(map(re.escape, sorted([*_WORDS, *lacking], key=len, reverse=True)))
    layout: Layout = []
    for match in re.finditer(rf'(FM|fm)?({known})|"([^"\\]*)"|([^A-Za-z09"\\])|.', template, re.S):
        unpadded, word, quoted, other = match.groups()
        if field := _WORDS.get(word):
            layout.append(_unpadded(field) if unpadded else _padded(field, word))
        elif quoted is not None or other:
            layout.append(other or quoted)
        else:
            words = ", ".join(word for word in _WORDS if word.isupper())
            hint = f"It takes {words}, FM, and other text in double quotes."
            rest = template[match.start() :][:40]
            raise ValidationException(f"Cannot read the template at {rest!r}").with_hint(hint)
    return layout


def _padded(field: _TimeField, word: str) -> _TimeField:
    """PostgreSQL fills the name of a month or a day up to nine characters."""
    if word.lower() not in ("month", "day"):
        return field
    return _in_case(field, lambda name: name.ljust(9))


def format_by_layout(moment: datetime, layout: Layout) -> str:
    return "".join([part if type(part) is str else part.write(moment) for part in layout])  # type: ignore[union-attr]


def parse_by_layout(written: str, layout: Layout) -> times.Time | None:
    """None if the text does not fit. Any run of spaces matches any other."""
    pieces = [
        r"\s*".join(map(re.escape, re.split(r"\s+", part)))
        if isinstance(part, str)
        else rf"\s*+((?>{part.pattern}))"
        for part in layout
    ]
    match = len(written) <= MAX_FORMAT and re.fullmatch(
        "".join(pieces), written.strip(), re.I | re.A
    )
    if not match:
        return None
    fields = (part for part in layout if not isinstance(part, str))
    try:
        parts = {f.part: f.read(text) for f, text in zip(fields, match.groups(), strict=True)}
        return times.timestamp(_assembled(parts), "zone" in parts or "epoch" in parts)
    except (ValueError, OverflowError, ValidationException):
        return None


def _assembled(parts: dict[str, Any]) -> datetime:
    if "epoch" in parts:
        return times.from_epoch(parts["epoch"]).replace(microsecond=parts.get("microsecond", 0))
    hour, minute, second = (parts.get(name, 0) for name in ("hour", "minute", "second"))
    if "hour12" in parts:
        if not 1 <= parts["hour12"] <= 12:
            raise ValueError
        hour = parts["hour12"] % 12 + 12 * (parts.get("half") == 2)
    if "day_second" in parts:
        hour, (minute, second) = parts["day_second"] // 3600, divmod(parts["day_second"] % 3600, 60)
    day, fraction = _day(parts), parts.get("microsecond", 0)
    return datetime(*day.timetuple()[:3], hour, minute, second, fraction, parts.get("zone", UTC))


def _day(parts: dict[str, Any]) -> date:
    year, weekday = parts.get("year", parts.get("iso_year", 1900)), parts.get("weekday")
    if weekday is not None and not 0 <= weekday <= 7:
        raise ValueError
    if "iso_day_of_year" in parts:
        week, days = divmod(parts["iso_day_of_year"] - 1, 7)
        return date.fromisocalendar(parts.get("iso_year", year), week + 1, days + 1)
    if "iso_week" in parts and "day" not in parts:
        days = 1 if weekday is None else weekday or 7
        return date.fromisocalendar(parts.get("iso_year", year), parts["iso_week"], days)
    new_year, number = date(year, 1, 1), parts.get("day_of_year")
    for name, first in (("sunday_week", 7), ("monday_week", 1)):
        if name in parts and "day" not in parts:
            start = 1 + (first - new_year.isoweekday()) % 7 + 7 * (parts[name] - 1)
            number = max(start, 1) if weekday is None else start + (weekday - first) % 7
    if "year_week" in parts and "day" not in parts:
        number = 7 * parts["year_week"] - 6
    if number is None:
        month = parts.get("month", 3 * parts.get("quarter", 1) - 2)
        return date(year, month, parts.get("day", 7 * parts.get("month_week", 1) - 6))
    if (found := new_year + timedelta(number - 1)).year != year:
        raise ValueError
    return found
