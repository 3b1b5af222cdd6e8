"""Dates, timestamps and intervals. They exist only while a statement computes.

An item holds a time as ISO 8601 text or as epoch seconds. A `Time` remembers which, so that a TTL
plus a day is again epoch seconds, and a date plus a day is again a date.
"""

from __future__ import annotations

import re
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import lru_cache, reduce
from typing import Any, Literal

from msgspec import Struct

from partiql.engine.errors import ValidationException
from partiql.engine.values.numbers import EXACT, ROUNDED, Number

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
SECOND = 1_000_000
DAY = 86_400 * SECOND
LAST_SECOND = 253_402_300_799
"""The end of the year 9999. A larger count since 1970 can only be milliseconds."""

MONTHS_IN = {"millennium": 12_000, "century": 1200, "decade": 120, "year": 12}
MONTHS_IN |= {"quarter": 3, "month": 1}
MICROSECONDS_IN = {"week": 7 * DAY, "day": DAY, "hour": 3600 * SECOND, "minute": 60 * SECOND}
MICROSECONDS_IN |= {"second": SECOND, "millisecond": 1000, "microsecond": 1}

_UNIT_SPELLINGS = {
    "millennium": "millennia mil",
    "century": "centuries cent",
    "decade": "dec",
    "year": "y yr",
    "quarter": "qtr",
    "month": "mon",
    "week": "w weekofyear",
    "day": "d dayofmonth",
    "hour": "h hr",
    "minute": "m min",
    "second": "s sec",
    "millisecond": "ms msec",
    "microsecond": "us usec",
}
_UNITS = {name: unit for unit, more in _UNIT_SPELLINGS.items() for name in (unit, *more.split())}

# The patterns are compiled on first use, since most programs never meet a date.
_LOOSE_TIME = r"(\d{4})[-/](\d\d?)[-/](\d\d?)(?:[T ]+(\d\d?)(:[\d:.]+))? *(Z|UTC|[+-][\d:]+)?"
_LAYOUT = r"\d{4}-\d\d-\d\d([T ])[\d:]+(?:\.(\d+))?(Z|[+-][\d:]+)?"
_AMOUNT = r"[+-]?(?:\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
_INTERVAL_TERM = rf" *(?:([+-]?)(\d{{1,9}}):(\d\d?)(?::({_AMOUNT}))?|({_AMOUNT}) *([a-z]+)),?"
_MAX_WRITTEN = 200


class Form(Struct, frozen=True, gc=False):
    """How a time is written when it leaves the engine."""

    kind: Literal["epoch", "date", "timestamp"]
    has_zone: bool = True
    """False for a reading of some local clock, which AT TIME ZONE turns into an instant."""
    separator: str = "T"
    fraction: str = ""
    """The digits after the seconds in the text that it was read from. They set the places."""
    suffix: str = "Z"


EPOCH_SECONDS = Form("epoch")
DATE = Form("date", has_zone=False)
TIMESTAMP = Form("timestamp")
ZONELESS = Form("timestamp", has_zone=False)
WALL_CLOCK = Form("timestamp", has_zone=False, suffix="")


class Time(Struct, frozen=True, gc=False):
    """A date or a timestamp. `moment` has the offset that was written, or else UTC's."""

    moment: datetime
    form: Form = TIMESTAMP

    def seconds(self) -> Number:
        return epoch_seconds(self.moment)

    def stored(self) -> str | Number:
        """What it is in a result or an item."""
        moment, form = self.moment, self.form
        if form.kind == "epoch":
            return epoch_seconds(moment)
        written = moment.isoformat(form.separator)
        if form.kind == "date":
            return written[:10]
        if not (moment.microsecond or form.fraction):
            return written[:19] + form.suffix
        digits = f"{moment.microsecond:06}{form.fraction[6:]}".rstrip("0")
        places = len(form.fraction) or (3 if len(digits) <= 3 else 6)
        return f"{written[:19]}.{digits.ljust(places, '0')}{form.suffix}"

    def plus(self, interval: Interval) -> Time:
        is_finer = self.form.kind == "date" and interval.microseconds % DAY
        return Time(add_interval(self.moment, interval), ZONELESS if is_finer else self.form)


class Interval(Struct, frozen=True, gc=False):
    """Months are kept apart because they differ in length."""

    months: int
    microseconds: int

    def plus(self, other: Interval) -> Interval:
        return Interval(self.months + other.months, self.microseconds + other.microseconds)

    def times(self, factor: Number) -> Interval:
        months = interval_of(ROUNDED.multiply(factor, self.months), "month")
        return months.plus(interval_of(ROUNDED.multiply(factor, self.microseconds), "microsecond"))

    def negated(self) -> Interval:
        return Interval(-self.months, -self.microseconds)

    def length(self) -> int:
        """In microseconds. As in PostgreSQL, a month counts as 30 days in a comparison."""
        return self.months * 30 * DAY + self.microseconds

    def stored(self) -> str:
        """Text that `parse_interval` reads back, such as `1 month 2 days 03:00:00`."""
        years, months = divmod(abs(self.months), 12)
        days, rest = divmod(abs(self.microseconds), DAY)
        long, short = "-" * (self.months < 0), "-" * (self.microseconds < 0)
        counts = ((long, years, "year"), (long, months, "month"), (short, days, "day"))
        words = [f"{sign}{n} {unit}{'s' * (n != 1)}" for sign, n, unit in counts if n]
        if rest or not words:
            clock = (EPOCH + rest * MICROSECOND).time().isoformat()
            words.append(short + (clock.rstrip("0") if "." in clock else clock))
        return " ".join(words)


def read_time(value: Any) -> Time | None:
    """The time that a value stands for, with its form; None for a value of another type."""
    if type(value) is str:
        return _time_of_text(value)
    if type(value) is int or type(value) is Decimal:
        return Time(from_epoch(value), EPOCH_SECONDS)
    return value if type(value) is Time else None


def read_moment(value: Any) -> datetime | None:
    """As `read_time`, but only the instant, in UTC."""
    if type(value) is str:
        return to_utc(parse_time(value))
    time = read_time(value)
    return to_utc(time.moment) if time else None


def _time_of_text(written: str) -> Time:
    moment = parse_time(written)
    has_zone = moment.tzinfo is not None
    if len(written.strip()) <= len("2026-03-01"):
        return Time(to_utc(moment), DATE)
    if not (layout := re.fullmatch(_LAYOUT, written)):
        return Time(to_utc(moment), TIMESTAMP if has_zone else ZONELESS)
    form = Form("timestamp", has_zone, *layout.groups(""))
    return Time(moment if has_zone else to_utc(moment), form)


@lru_cache(4096)
def iso_moment(written: str) -> datetime | None:
    """The instant of text that stands beside a time; None unless it starts as 2026-03-01 does.

    Such texts sort nearly as their instants do, so a key range can hold all that match. A year or
    a month alone stands for its start.
    """
    if written[4:8:3] != "--":
        if not re.fullmatch(r"[0-9]{4}(-[0-9]{2})?", written):
            return None
        written = f"{written}-01-01"[:10]
    try:
        moment = datetime.fromisoformat(written)
    except ValueError:
        return None
    return moment if moment.tzinfo else to_utc(moment)


def timestamp(moment: datetime, has_zone: bool = True) -> Time:
    return Time(to_utc(moment), TIMESTAMP if has_zone else ZONELESS)


def date_of(moment: datetime) -> Time:
    """The date in UTC."""
    moment = to_utc(moment)
    return Time(datetime(moment.year, moment.month, moment.day, tzinfo=UTC), DATE)


def parse_time(written: str) -> datetime:
    """The time as it is written: with its own offset, or with none."""
    # Python would take the digits of an epoch for a date and a time without separators.
    if len(written) > 8 and written[:9].isdigit():
        hint = "If it counts seconds, CAST it to NUMBER first."
    else:
        try:
            return datetime.fromisoformat(written)
        except ValueError:
            hint = "Read other layouts with strptime, or pass over them with TRY_CAST."
        if match := re.fullmatch(_LOOSE_TIME, written[:_MAX_WRITTEN].strip().upper()):
            year, month, day, hour, rest, zone = match.groups("")
            clock = f"{hour:0>2}{rest}{zone.replace('UTC', 'Z')}"
            try:
                return datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{clock}")
            except ValueError:
                pass
    raise ValidationException(f"{written[:40]!r} is not an ISO 8601 time").with_hint(hint)


def to_utc(moment: datetime) -> datetime:
    """A time without an offset is in UTC already."""
    if moment.tzinfo is UTC:
        return moment
    if moment.tzinfo is None:
        return datetime.combine(moment, moment.time(), UTC)  # several times faster than `replace`
    try:
        return moment.astimezone(UTC)
    except OverflowError:
        raise outside_calendar() from None


def outside_calendar() -> ValidationException:
    return ValidationException("The time is outside the years 1 to 9999")


def from_epoch(seconds: Number) -> datetime:
    try:
        return EPOCH + int(EXACT.scaleb(seconds, 6)) * MICROSECOND
    except ArithmeticError:
        raise ValidationException(
            f"{Decimal(seconds):.6g} seconds is outside the years 1 to 9999. Are they milliseconds?"
        ).with_hint("For milliseconds, use epoch_ms(x).") from None


def epoch_microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // MICROSECOND


def epoch_seconds(moment: datetime) -> Number:
    since = moment - EPOCH
    seconds = since.days * 86_400 + since.seconds
    return in_seconds(seconds * SECOND + since.microseconds) if since.microseconds else seconds


def in_seconds(microseconds: int) -> Number:
    return EXACT.scaleb(microseconds, -6) if microseconds % SECOND else microseconds // SECOND


def unit_named(name: str) -> str | None:
    """The full name of a unit, from any of its spellings."""
    name = name.strip().lower()
    return _UNITS.get(name) or _UNITS.get(name.removesuffix("s"))


@lru_cache(maxsize=64)
def read_unit(name: str) -> str:
    if (unit := unit_named(name)) is None:
        hint = f"The units are {', '.join(_UNIT_SPELLINGS)}."
        raise ValidationException(f"{name[:40]!r} is not a unit of time").with_hint(hint)
    return unit


def interval_of(amount: Number, unit: str) -> Interval:
    """As in DuckDB, parts of a year round to months, and parts of a month count 30 days to one."""
    if not -(10**21) < amount < 10**21:
        raise outside_calendar()
    if unit in MICROSECONDS_IN:
        return Interval(0, round(ROUNDED.multiply(amount, MICROSECONDS_IN[unit])))
    months = ROUNDED.multiply(amount, MONTHS_IN[unit])
    if MONTHS_IN[unit] >= 12:
        return Interval(round(months), 0)
    return Interval(int(months), round(ROUNDED.multiply(ROUNDED.remainder(months, 1), 30 * DAY)))


@lru_cache(maxsize=256)
def parse_interval(written: str) -> Interval:
    """Such as `3 DAYS`, `1 year 2 months`, `1 day 02:30:00` or `2 hours ago`."""
    rest = written.strip().lower()
    is_ago, rest = rest.endswith(" ago"), rest.removesuffix(" ago")
    terms: list[Interval] = []
    while len(written) <= _MAX_WRITTEN and (match := re.match(_INTERVAL_TERM, rest)):
        minus, hours, minutes, seconds, amount, unit = match.groups("")
        parts = {unit: amount} if unit else {"h": hours, "m": minutes, "s": seconds or "0"}
        for name, count in parts.items():
            term = interval_of(Decimal(count), read_unit(name))
            terms.append(term.negated() if minus == "-" else term)
        rest = rest[match.end() :]
    if rest or not terms:
        hint = "Write it as in INTERVAL '1 day 2 hours'."
        raise ValidationException(f"{written[:40]!r} is not an interval").with_hint(hint)
    total = reduce(Interval.plus, terms)
    return total.negated() if is_ago else total


def read_interval(value: Any) -> Interval | None:
    """From itself, its text or a number of days; None for a value of another type."""
    if type(value) is str:
        return parse_interval(value)
    if type(value) is int or type(value) is Decimal:
        return interval_of(value, "day")
    return value if type(value) is Interval else None


def last_day_of(year: int, month: int) -> int:
    return 31 if month == 12 else (date(year, month + 1, 1) - timedelta(days=1)).day


def add_interval(moment: datetime, interval: Interval) -> datetime:
    """Months go first, and a day past the end of the month becomes its last."""
    try:
        if interval.months:
            year, month = divmod(moment.year * 12 + moment.month - 1 + interval.months, 12)
            moment = moment.replace(year, month + 1, min(moment.day, last_day_of(year, month + 1)))
        return moment + interval.microseconds * MICROSECOND
    except (OverflowError, ValueError):
        raise outside_calendar() from None


@lru_cache(maxsize=64)
def read_zone(name: str) -> tzinfo:
    """From an IANA name in any letter case, or an offset east of UTC such as +09:00."""
    if name.upper() in ("UTC", "Z", "GMT", "ETC/UTC"):
        return UTC
    if offset := re.fullmatch(r"([+-])([01]?\d)(?::?([0-5]\d))?", name):
        sign, hours, minutes = offset.groups("0")
        return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
    from zoneinfo import ZoneInfo

    if known := _zone_names().get(name.lower()):
        return ZoneInfo(known)
    hint = "Write a name such as 'Europe/London', or an offset such as '+09:00'."
    raise ValidationException(f"Unknown time zone: {name[:40]!r}").with_hint(hint)


@lru_cache(maxsize=1)
def _zone_names() -> dict[str, str]:
    from zoneinfo import available_timezones

    return {name.lower(): name for name in available_timezones()}
