"""Points in time and intervals. Neither is a type: both are read from text or numbers."""

import re
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from partiql.engine.errors import ValidationException
from partiql.engine.values.model import Value
from partiql.engine.values.numbers import EXACT, ROUNDED, number_text

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
SECOND = 1_000_000
DAY = 86_400 * SECOND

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


class Interval(NamedTuple):
    """Months are kept apart because they differ in length."""

    months: int
    microseconds: int

    def times(self, factor: int) -> "Interval":
        return Interval(self.months * factor, self.microseconds * factor)


def read_time(value: Value) -> datetime | None:
    """The time in UTC that ISO 8601 text or epoch seconds stand for; None for another type."""
    if "S" in value:
        return to_utc(parse_time(value["S"]))
    return from_epoch(Decimal(value["N"])) if "N" in value else None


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
    raise ValidationException(f"{written[:40]!r} is not an ISO 8601 time").at(None, hint)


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


def from_epoch(seconds: Decimal) -> datetime:
    try:
        return EPOCH + int(EXACT.scaleb(seconds, 6)) * MICROSECOND
    except ArithmeticError:
        raise ValidationException(
            f"{seconds:.6g} seconds is outside the years 1 to 9999; divide milliseconds by 1000"
        ).at(None, "epoch_ms(x) reads milliseconds.") from None


def epoch_microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // MICROSECOND


def epoch_seconds(moment: datetime) -> Decimal:
    return EXACT.scaleb(Decimal(epoch_microseconds(moment)), -6)


def timestamp_text(moment: datetime) -> str:
    """Such as 2026-03-01T00:00:00Z, of a time in UTC. A time without a zone gets no Z."""
    written = moment.isoformat().removesuffix("+00:00")
    if moment.microsecond:
        written = written.removesuffix("000")
    return f"{written}Z" if moment.tzinfo else written


def is_date_text(written: str) -> bool:
    """Whether text that `parse_time` takes has no time of day."""
    return len(written.strip()) <= len("2026-03-01")


def unit_named(name: str) -> str | None:
    """The full name of a unit, from any of its spellings."""
    name = name.strip().lower()
    return _UNITS.get(name) or _UNITS.get(name.removesuffix("s"))


def read_unit(name: str) -> str:
    if (unit := unit_named(name)) is None:
        hint = f"The units are {', '.join(_UNIT_SPELLINGS)}."
        raise ValidationException(f"{name[:40]!r} is not a unit of time").at(None, hint)
    return unit


def interval_of(amount: Decimal, unit: str) -> Interval:
    """As in DuckDB, parts of a year round to months, and parts of a month count 30 days to one."""
    if amount.adjusted() > 20:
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
    sign = -1 if rest.endswith(" ago") else 1
    rest = rest.removesuffix(" ago")
    terms: list[Interval] = []
    while len(written) <= _MAX_WRITTEN and (match := re.match(_INTERVAL_TERM, rest)):
        minus, hours, minutes, seconds, amount, unit = match.groups("")
        parts = {unit: amount} if unit else {"h": hours, "m": minutes, "s": seconds or "0"}
        for name, count in parts.items():
            term = interval_of(Decimal(count), read_unit(name))
            terms.append(term.times(-1 if minus == "-" else 1))
        rest = rest[match.end() :]
    if rest or not terms:
        hint = "Write it as in INTERVAL '1 day 2 hours'."
        raise ValidationException(f"{written[:40]!r} is not an interval").at(None, hint)
    return Interval(*map(sum, zip(*terms, strict=True))).times(sign)


def read_interval(value: Value) -> Interval | None:
    """From its text, or from a number of days."""
    if "S" in value:
        return parse_interval(value["S"])
    return interval_of(Decimal(value["N"]), "day") if "N" in value else None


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


def shift(value: Value, interval: Interval) -> Value | None:
    """A later time in the same form, so that it compares with values stored beside the first."""
    if "S" not in value:
        moment = read_time(value)
        return {"N": number_text(epoch_seconds(add_interval(moment, interval)))} if moment else None
    written = value["S"]
    moment = add_interval(parse_time(written), interval)
    if is_date_text(written) and not interval.microseconds % DAY:
        return {"S": moment.date().isoformat()}
    if not (layout := re.fullmatch(_LAYOUT, written)):
        return {"S": timestamp_text(to_utc(moment))}
    separator, old_fraction, zone = layout.groups("")
    fraction = f"{moment.microsecond:06}{old_fraction[6:]}".rstrip("0")
    fraction = fraction.ljust(len(old_fraction) or 3 * bool(fraction), "0")
    whole = moment.isoformat(separator)[:19]
    return {"S": f"{whole}.{fraction}{zone}" if fraction else whole + zone}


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
    raise ValidationException(f"Unknown time zone: {name[:40]!r}").at(None, hint)


@lru_cache(maxsize=1)
def _zone_names() -> dict[str, str]:
    from zoneinfo import available_timezones

    return {name.lower(): name for name in available_timezones()}
