"""Functions of dates and times. Each takes ISO 8601 text or epoch seconds too, in UTC."""

from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from functools import partial
from operator import attrgetter
from typing import Any

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.functions import time_formats
from partiql.engine.expressions.functions.function import Function, overloaded, typed
from partiql.engine.expressions.operators import Mistyped, as_stored
from partiql.engine.values import times
from partiql.engine.values.numbers import EXACT, Number
from partiql.engine.values.plain import NUMBERS
from partiql.engine.values.times import MICROSECOND, MICROSECONDS_IN, MONTHS_IN, Interval, Time

_MONDAY = datetime(2000, 1, 3, tzinfo=UTC)
"""Where DuckDB starts its buckets, so that weeks start on Mondays."""

_PARTS: dict[str, Callable[[datetime], Number]] = {
    "millennium": lambda t: (t.year + 999) // 1000,
    "century": lambda t: (t.year + 99) // 100,
    "decade": lambda t: t.year // 10,
    "quarter": lambda t: (t.month + 2) // 3,
    "week": lambda t: t.isocalendar().week,
    **{name: attrgetter(name) for name in ("year", "month", "day", "hour", "minute", "second")},
    "millisecond": lambda t: t.second * 1000 + t.microsecond // 1000,
    "microsecond": lambda t: t.second * times.SECOND + t.microsecond,
    **dict.fromkeys(("dow", "dayofweek", "weekday"), lambda t: t.isoweekday() % 7),
    **dict.fromkeys(("doy", "dayofyear"), lambda t: t.timetuple().tm_yday),
    "isodow": datetime.isoweekday,
    "isoyear": lambda t: t.isocalendar().year,
    "yearweek": lambda t: t.isocalendar().year * 100 + t.isocalendar().week,
    "epoch": times.epoch_seconds,
    **dict.fromkeys(("timezone", "timezone_hour", "timezone_minute"), lambda t: 0),
}


_INTERVAL_PARTS: dict[str, Callable[[Interval], Number]] = {
    "year": lambda i: _towards_zero(i.months, 12),
    "month": lambda i: i.months - 12 * _towards_zero(i.months, 12),
    "day": lambda i: _towards_zero(i.microseconds, times.DAY),
    "hour": lambda i: _count_within(i, "hour", 24),
    "minute": lambda i: _count_within(i, "minute", 60),
    "second": lambda i: _count_within(i, "second", 60),
    "epoch": lambda i: times.in_seconds(i.length() + _towards_zero(i.months, 12) * _YEAR_EXCESS),
}
_YEAR_EXCESS: int = 21 * times.DAY // 4
"""In `epoch`, a year has 365.25 days, which is this much more than twelve months of 30."""


def _count_within(interval: Interval, unit: str, cycle: int) -> int:
    count = _towards_zero(interval.microseconds, MICROSECONDS_IN[unit])
    return count - cycle * _towards_zero(count, cycle)


def _time(value: Any, position: int) -> Time:
    """For a function that needs a time's form as well as its instant."""
    if (time := times.read_time(value)) is None:
        raise Mistyped(position, "a time")
    return time


def _date_part(name: str, value: Any, position: int = 1) -> Number:
    parts: dict[str, Any] = _INTERVAL_PARTS if type(value) is Interval else _PARTS
    if not (part := parts.get(name) or parts.get(times.unit_named(name) or name.lower())):
        hint = f"The parts are {', '.join(parts)}."
        raise ValidationException(f"{name[:40]!r} is not a part of a time").with_hint(hint)
    if (subject := value if type(value) is Interval else times.read_moment(value)) is None:
        raise Mistyped(position, "a time")
    return part(subject)  # type: ignore[no-any-return]


def _part(name: str, help: str, aliases: str = "") -> Function:
    return typed(f"{name}(t: time) -> int", help, _PARTS[name], aliases)


def _month_number(moment: datetime) -> int:
    return moment.year * 12 + moment.month - 1


def _month_start(month_number: int) -> datetime:
    year, month = divmod(month_number, 12)
    if year < 1:
        raise times.outside_calendar()
    return datetime(year, month + 1, 1, tzinfo=UTC)


def _date_trunc(unit: str, value: Any, zone: tzinfo | None = None) -> Time:
    """The start of a day on some local clock is still a reading of that clock."""
    if type(value) is str:  # Its layout does not matter here, and takes long to read.
        moment = times.parse_time(value)
        has_zone = moment.tzinfo is not None
    else:
        time = _time(value, 1)
        moment, has_zone = time.moment, time.form.has_zone
    return times.timestamp(_truncate(unit, times.to_utc(moment), zone), has_zone or bool(zone))


def _truncate(unit: str, moment: datetime, zone: tzinfo | None = None) -> datetime:
    if zone:
        local = _wall_clock(moment, zone)
        start = _truncate(unit, local.replace(tzinfo=UTC))
        # An hour that the clocks repeat stays the one that it was.
        fold = local.fold if MICROSECONDS_IN.get(unit, times.DAY) < times.DAY else 0
        return times.to_utc(start.replace(tzinfo=zone, fold=fold))
    if months := MONTHS_IN.get(unit):
        return _month_start(_month_number(moment) // months * months)
    return moment - (moment - _MONDAY) % (MICROSECONDS_IN[unit] * MICROSECOND)


def _bucket(width: Interval, moment: datetime, origin: datetime = _MONDAY) -> Time:
    if min(width.months, width.microseconds) != 0 or not width.length():
        raise ValidationException("A bucket is a positive number of months, or of shorter units")
    if width.months:
        own = _month_number(moment)
        return Time(_month_start(own - (own - _month_number(origin)) % width.months))
    excess = (moment - origin) // MICROSECOND % width.microseconds
    return Time(times.add_interval(moment, Interval(0, -excess)))


def _towards_zero(amount: int, size: int) -> int:
    return amount // size if amount >= 0 else -(-amount // size)


def _boundaries_between(unit: str, start: datetime, end: datetime) -> int:
    if months := MONTHS_IN.get(unit):
        return _month_number(end) // months - _month_number(start) // months
    if unit == "week":  # DuckDB counts runs of seven days, and not Mondays
        return _towards_zero(end.toordinal() - start.toordinal(), 7)
    size = MICROSECONDS_IN[unit]
    return times.epoch_microseconds(end) // size - times.epoch_microseconds(start) // size


def _units_between(unit: str, start: datetime, end: datetime) -> int:
    if unit in MICROSECONDS_IN:
        return _towards_zero((end - start) // MICROSECOND, MICROSECONDS_IN[unit])
    if start > end:
        return -_units_between(unit, end, start)
    months = _month_number(end) - _month_number(start)
    return (months - (times.add_interval(start, Interval(months, 0)) > end)) // MONTHS_IN[unit]


def _wall_clock(moment: datetime, zone: tzinfo) -> datetime:
    try:
        return moment.astimezone(zone).replace(tzinfo=None)
    except OverflowError:
        raise times.outside_calendar() from None


def _at_time_zone(zone: tzinfo, value: Any) -> Time:
    time = _time(value, 1)
    if not time.form.has_zone:
        # Like PostgreSQL, take the later of two readings when the clocks skip or repeat an hour.
        readings = (time.moment.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
        return Time(max(map(times.to_utc, readings)))
    if zone is UTC:  # It keeps its Z, so that `AT TIME ZONE 'UTC' AT TIME ZONE z` suits every form.
        return times.timestamp(time.moment)
    return Time(times.to_utc(_wall_clock(time.moment, zone)), times.WALL_CLOCK)


def _epoch_in(places: int, value: Any) -> Time | int:
    """From a count of small units to a time, or from a time or an interval to such a count."""
    if type(stored := as_stored(value)) in NUMBERS:
        return Time(times.from_epoch(EXACT.scaleb(stored, -places)))
    return int(EXACT.scaleb(_date_part("epoch", value, 0), 6)) // 10 ** (6 - places)  # type: ignore[no-any-return]


def _make(form: times.Form, *fields: Number) -> Time:
    try:
        moment = datetime(*map(int, fields), tzinfo=UTC)  # type: ignore[misc,arg-type]
    except (ValueError, OverflowError):
        raise ValidationException(f"There is no time {', '.join(map(str, fields))}") from None
    fraction = int(EXACT.multiply(EXACT.remainder(fields[-1], 1), times.SECOND))
    return Time(moment + fraction * MICROSECOND, form)


def _strftime(*operands: Any) -> str:
    # DuckDB also takes SQLite's order, with the format first.
    place = int(type(operands[0]) is str and "%" in operands[0])
    if type(layout := operands[1 - place]) is not str:
        raise Mistyped(1 - place, "text")
    if (moment := times.read_moment(operands[place])) is None:
        raise Mistyped(place, "a time")
    return time_formats.format_by_layout(moment, time_formats.from_format(layout))


def _try_strptime(written: str, formats: Any) -> Time | None:
    for one in formats if type(formats) is list else [formats]:
        if type(one) is not str:
            raise Mistyped(1, "text, or a list of texts")
        if time := time_formats.parse_by_layout(written, time_formats.from_format(one)):
            return time
    return None


def _strptime(written: str, formats: Any) -> Time:
    return _fitting(written, _try_strptime(written, formats), "try_strptime gives NULL instead.")


def _read_template(written: str, template: str) -> Time:
    return _fitting(
        written, time_formats.parse_by_layout(written, time_formats.from_template(template))
    )


def _fitting(written: str, time: Time | None, hint: str | None = None) -> Time:
    if time is None:
        raise ValidationException(f"{written[:40]!r} does not fit the format").with_hint(hint)
    return time


def _subtract(value: Any, interval: Interval) -> Time:
    return _time(value, 0).plus(interval.negated())


def _last_day(moment: datetime) -> Time:
    return times.date_of(moment.replace(day=times.last_day_of(moment.year, moment.month)))


def _interval(amount: Any, unit: str) -> Interval:
    """`INTERVAL amount unit`, where the amount may be a number or its text."""
    if type(amount) is str:
        return times.parse_interval(f"{amount} {unit}")
    if type(amount) not in NUMBERS:
        raise Mistyped(0, "a number")
    return times.interval_of(amount, unit)


DATE_FUNCTIONS = [
    Function("now() -> time", "When the statement began. In a result, it is epoch seconds.",
        lambda clock: Time(clock.moment, times.EPOCH_SECONDS), reads_clock=True),
    Function("current_timestamp() -> timestamp", "The same, as a timestamp. Needs no brackets.",
        lambda clock: clock, "utcnow", reads_clock=True),
    Function("current_date() -> date", "Its date in UTC. Needs no brackets.",
        lambda clock: times.date_of(clock.moment), "today", reads_clock=True),
    overloaded(
        typed("to_timestamp(t: time) -> timestamp", "Epoch seconds or text as a timestamp in UTC.",
            Time, "from_unixtime"),
        typed("to_timestamp(s: text, template: text) -> timestamp", "Or read as by `to_date`.",
            lambda s, template: times.timestamp(_read_template(s, template).moment))),
    typed("to_iso(t: time) -> text", "As ISO 8601 text in UTC, which compares as text does.",
        lambda t: Time(t).stored()),
    typed("epoch(t) -> number", "A time as epoch seconds, or an interval as seconds.",
        lambda t: _date_part("epoch", t, 0), "to_epoch unix_timestamp"),
    typed("epoch_ms(x) -> time", "Epoch milliseconds as a timestamp, or a time as milliseconds.",
        partial(_epoch_in, 3)),
    typed("epoch_us(x) -> time", "Likewise for microseconds.", partial(_epoch_in, 6)),
    typed("date(t: time) -> date", "The date alone, as `CAST(t AS DATE)`.", times.date_of),
    typed("make_date(year: int, month: int, day: int) -> date", "A date from its parts.",
        partial(_make, times.DATE)),
    typed("make_timestamp(year: int, month: int, day: int, hour: int, minute: int, second: number)"
        " -> timestamp", "A time from its parts.", partial(_make, times.ZONELESS)),
    typed("to_interval(n, unit: unit) -> interval", "`INTERVAL n unit`.", _interval),
    typed("date_trunc(unit: unit, t, zone?: zone) -> timestamp",
        "The start of the year, week, hour and so on, by the clocks of UTC or of a zone.",
        _date_trunc, "datetrunc"),
    typed("time_bucket(width: interval, t: time, origin?: time) -> timestamp",
        "The start of the bucket, such as of `'15 minutes'`.", _bucket, "date_bin"),
    typed("last_day(t: time) -> date", "The last day of the month.", _last_day),
    typed("date_part(part: text, t) -> number",
        "One part of a time or an interval, as `EXTRACT(part FROM t)`.",
        _date_part, "datepart"),
    _part("year", "The year."),
    _part("quarter", "The quarter, 1 to 4."),
    _part("month", "The month, 1 to 12."),
    _part("week", "The ISO week, 1 to 53.", "weekofyear"),
    _part("isoyear", "The year that the ISO week belongs to."),
    _part("yearweek", "Both together, such as 202609."),
    _part("day", "The day of the month.", "dayofmonth"),
    _part("dayofweek", "0 for Sunday to 6 for Saturday.", "weekday"),
    _part("isodow", "1 for Monday to 7 for Sunday."),
    _part("dayofyear", "1 to 366."),
    _part("hour", "0 to 23."),
    _part("minute", "0 to 59."),
    _part("second", "0 to 59, without the fraction."),
    typed("dayname(t: time) -> text", "Such as `Monday`.", lambda t: _strftime(Time(t), "%A")),
    typed("monthname(t: time) -> text", "Such as `March`.", lambda t: _strftime(Time(t), "%B")),
    overloaded(
        typed("date_add(t, by: interval) -> time", "`t + INTERVAL`.",
            lambda t, by: _time(t, 0).plus(by), "dateadd"),
        typed("date_add(unit: unit, n: number, t) -> time", "Or `t` plus `n` units.",
            lambda unit, n, t: _time(t, 2).plus(times.interval_of(n, unit)))),
    typed("date_subtract(t, by: interval) -> time", "`t - INTERVAL`.", _subtract),
    typed("date_diff(unit: unit, start: time, end: time) -> int",
        "How many boundaries of the unit lie between them.", _boundaries_between, "datediff"),
    overloaded(
        typed("date_sub(t, by: interval) -> time", "`t - INTERVAL`.", _subtract, "datesub"),
        typed("date_sub(unit: unit, start: time, end: time) -> int",
            "Or how many whole units fit between two times.", _units_between)),
    typed("timezone(zone: zone, t) -> timestamp", "`t AT TIME ZONE zone`.", _at_time_zone),
    typed("strftime(t, format) -> text", "Written in a format such as `'%d %b %Y'`.", _strftime),
    typed("strptime(s: text, format) -> timestamp", "Read in a format, or in one of a list.",
        _strptime),
    typed("try_strptime(s: text, format) -> timestamp", "Likewise, but NULL if it does not fit.",
        _try_strptime),
    typed("to_char(t: time, template: text) -> text",
        "Written in a PostgreSQL template such as `'YYYY-MM-DD HH24:MI'`.",
        lambda t, template: time_formats.format_by_layout(t, time_formats.from_template(template))),
    typed("to_date(s: text, template: text) -> date", "Read in such a template.",
        lambda s, template: times.date_of(_read_template(s, template).moment)),
]  # fmt: skip
