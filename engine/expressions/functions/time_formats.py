"""Writing and reading times in DuckDB's `%` formats, to which PostgreSQL's templates translate."""

import re
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from operator import methodcaller

from partiql.engine.errors import ValidationException
from partiql.engine.expressions import times

MAX_FORMAT = 1000

_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = ["January", "February", "March", "April", "May", "June", "July", "August"]
_MONTHS += ["September", "October", "November", "December"]


def _padded(width: int, get: Callable[[datetime], object]) -> Callable[[datetime], str]:
    return lambda moment: str(get(moment)).zfill(width)


# The C library's strftime differs between systems and locales, so only week numbers come from it.
_DIRECTIVES: dict[str, Callable[[datetime], str]] = {
    "Y": _padded(4, lambda t: t.year),
    "y": _padded(2, lambda t: t.year % 100),
    "m": _padded(2, lambda t: t.month),
    "d": _padded(2, lambda t: t.day),
    "H": _padded(2, lambda t: t.hour),
    "I": _padded(2, lambda t: t.hour % 12 or 12),
    "M": _padded(2, lambda t: t.minute),
    "S": _padded(2, lambda t: t.second),
    "g": _padded(3, lambda t: t.microsecond // 1000),
    "f": _padded(6, lambda t: t.microsecond),
    "n": _padded(9, lambda t: t.microsecond * 1000),
    "j": _padded(3, lambda t: t.timetuple().tm_yday),
    "G": _padded(4, lambda t: t.isocalendar().year),
    "V": _padded(2, lambda t: t.isocalendar().week),
    "u": _padded(1, datetime.isoweekday),
    "w": _padded(1, lambda t: t.isoweekday() % 7),
    "U": methodcaller("strftime", "%U"),
    "W": methodcaller("strftime", "%W"),
    "A": lambda t: _DAYS[t.weekday()],
    "a": lambda t: _DAYS[t.weekday()][:3],
    "B": lambda t: _MONTHS[t.month - 1],
    "b": lambda t: _MONTHS[t.month - 1][:3],
    "p": lambda t: "AM" if t.hour < 12 else "PM",
    "q": lambda t: str((t.month + 2) // 3),
    "s": lambda t: str(times.epoch_microseconds(t) // times.SECOND),
    "z": lambda t: "+00",
    "Z": lambda t: "UTC",
    "%": lambda t: "%",
}
_SHORTHANDS = {"%c": "%Y-%m-%d %H:%M:%S", "%h": "%b"}
_SHORTHANDS |= {"%x": "%Y-%m-%d", "%F": "%Y-%m-%d", "%X": "%H:%M:%S", "%T": "%H:%M:%S"}


_TEMPLATE_WORDS = {"YYYY": "Y", "YY": "y", "IYYY": "G", "Q": "q", "MM": "m", "Month": "B"}
_TEMPLATE_WORDS |= {"Mon": "b", "IW": "V", "DDD": "j", "DD": "d", "ID": "u", "Day": "A", "Dy": "a"}
_TEMPLATE_WORDS |= {"HH24": "H", "HH12": "I", "HH": "I", "MI": "M", "SS": "S", "MS": "g", "US": "f"}
_TEMPLATE_WORDS |= {"AM": "p", "PM": "p", "TZ": "Z", "OF": "z"}


def _check_length(layout: str) -> None:
    if len(layout) > MAX_FORMAT:
        raise ValidationException(f"A time's format has over {MAX_FORMAT:,} characters")


@lru_cache(maxsize=64)
def _pieces(layout: str) -> list[str]:
    """Plain text, with a directive at each odd index."""
    _check_length(layout)
    pieces = re.split(r"(%-?.?)", re.sub("%.", lambda m: _SHORTHANDS.get(m[0], m[0]), layout))
    hint = "Write it as in '%Y-%m-%d %H:%M:%S'."
    if len(pieces) == 1:
        raise ValidationException(f"The format {layout[:40]!r} has no % directive").at(None, hint)
    for directive in pieces[1::2]:
        if directive[1:].removeprefix("-") not in _DIRECTIVES:
            raise ValidationException(f"Unknown directive in a format: {directive}").at(None, hint)
    return pieces


def write(moment: datetime, layout: str) -> str:
    pieces = _pieces(layout).copy()
    for n in range(1, len(pieces), 2):
        written = _DIRECTIVES[pieces[n][-1]](moment)
        pieces[n] = (written.lstrip("0") or "0") if "-" in pieces[n] else written
    return "".join(pieces)


def read(written: str, layout: str) -> datetime | None:
    """The time in UTC, or None if the text does not fit."""
    pieces = _pieces(layout).copy()
    pieces[1::2] = [piece.replace("-", "").replace("g", "f") for piece in pieces[1::2]]
    if len(written := written.strip()) > MAX_FORMAT:
        return None
    if "%z" in pieces:  # Python wants the minutes of an offset
        written = re.sub(r"(?<=:\d\d)([.\d]* ?[+-]\d\d)$", r"\g<1>00", written)
    try:
        return times.to_utc(datetime.strptime(written, "".join(pieces)))
    except (ValueError, re.error):
        return None


@lru_cache(maxsize=64)
def from_template(template: str) -> str:
    """Letters that are not understood are refused, where PostgreSQL would copy them."""
    _check_length(template)
    # The letter case of a name such as `Mon` sets that of the result, so only one is taken.
    words = _TEMPLATE_WORDS | {
        word.lower(): code for word, code in _TEMPLATE_WORDS.items() if code not in "BbAapZ"
    }

    def translate(match: re.Match[str]) -> str:
        unpadded, word, quoted = match.groups()
        if word:
            return f"%{'-' * bool(unpadded)}{words[word]}"
        if quoted is not None:
            return quoted.replace("%", "%%")
        hint = f"It takes {', '.join(_TEMPLATE_WORDS)}, FM, and other text in double quotes."
        raise ValidationException(f"Cannot read the template at {match[0][:40]!r}").at(None, hint)

    known = "|".join(sorted(words, key=len, reverse=True))
    return re.sub(rf'(FM)?({known})|"([^"]*)"|[A-Za-z%09]+', translate, template)
