"""Functions of dates and times, which are ISO 8601 text or epoch seconds, and are read in UTC."""

from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import partial
from operator import attrgetter

from partiql.engine.errors import ValidationException
from partiql.engine.expressions import times
from partiql.engine.expressions.functions import time_formats
from partiql.engine.expressions.functions.function import Function, Operand, overloaded, typed
from partiql.engine.expressions.operators import cast, text, whole
from partiql.engine.expressions.times import MICROSECOND, MICROSECONDS_IN, MONTHS_IN, Interval
from partiql.engine.values.model import NULL, Value
from partiql.engine.values.numbers import EXACT

_MONDAY = datetime(2000, 1, 3, tzinfo=UTC)
"""Where DuckDB starts its buckets, so that weeks start on Mondays."""

_PARTS: dict[str, Callable[[datetime], int | Decimal]] = {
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


def _date_part(name: str, moment: datetime) -> Decimal:
    if not (part := _PARTS.get(name) or _PARTS.get(times.unit_named(name) or name.lower())):
        hint = f"The parts are {', '.join(_PARTS)}."
        raise ValidationException(f"{name[:40]!r} is not a part of a time").at(None, hint)
    return Decimal(part(moment))


def _part(name: str, help: str, aliases: str = "") -> Function:
    return typed(f"{name}(t: time) -> int", help, _PARTS[name], aliases)


def _month_number(moment: datetime) -> int:
    return moment.year * 12 + moment.month - 1


def _month_start(month_number: int) -> datetime:
    year, month = divmod(month_number, 12)
    if year < 1:
        raise times.outside_calendar()
    return datetime(year, month + 1, 1, tzinfo=UTC)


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


def _bucket(width: Interval, moment: datetime, origin: datetime = _MONDAY) -> datetime:
    if min(width) != 0 or max(width) == 0:
        raise ValidationException("A bucket is a positive number of months, or of shorter units")
    if width.months:
        own = _month_number(moment)
        return _month_start(own - (own - _month_number(origin)) % width.months)
    excess = (moment - origin) // MICROSECOND % width.microseconds
    return times.add_interval(moment, Interval(0, -excess))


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


def _at_time_zone(zone: tzinfo, value: Value) -> datetime | None:
    moment = times.parse_time(value["S"]) if "S" in value else times.read_time(value)
    if moment is None:
        return None
    if moment.tzinfo:
        # UTC keeps its Z, so that `AT TIME ZONE 'UTC' AT TIME ZONE z` suits every form.
        return times.to_utc(moment) if zone is UTC else _wall_clock(moment, zone)
    # Like DuckDB, take the later of two readings when the clocks skip or repeat an hour.
    return max(times.to_utc(moment.replace(tzinfo=zone, fold=fold)) for fold in (0, 1))


def _epoch_in(places: int, value: Value) -> Operand:
    """From text to a count of small units, or from such a count to text."""
    if "N" in value:
        moment = times.from_epoch(EXACT.scaleb(Decimal(value["N"]), -places))
        return text(times.timestamp_text(moment))
    if not (written := times.read_time(value)):
        return None
    return whole(times.epoch_microseconds(written) // 10 ** (6 - places))


def _make(*fields: int | Decimal) -> datetime:
    try:
        moment = datetime(*map(int, fields), tzinfo=UTC)  # type: ignore[misc,arg-type]
    except (ValueError, OverflowError):
        raise ValidationException(f"There is no time {', '.join(map(str, fields))}") from None
    return moment + int(EXACT.remainder(fields[-1], 1) * times.SECOND) * MICROSECOND


def _strftime(value: Value, layout: Value) -> str | None:
    if "%" in value.get("S", ""):  # DuckDB also takes SQLite's order
        value, layout = layout, value
    moment = times.read_time(value)
    return time_formats.write(moment, layout["S"]) if moment and "S" in layout else None


def _try_strptime(written: str, layouts: Value) -> datetime | Operand:
    for layout in layouts.get("L", [layouts]):
        if "S" not in layout:
            return None
        if moment := time_formats.read(written, layout["S"]):
            return moment
    return NULL


def _strptime(written: str, layouts: Value) -> datetime | Operand:
    if (moment := _try_strptime(written, layouts)) is NULL:
        hint = "try_strptime gives NULL instead."
        raise ValidationException(f"{written[:40]!r} does not fit the format").at(None, hint)
    return moment


def _read_template(written: str, template: str) -> datetime | Operand:
    return _strptime(written, text(time_formats.from_template(template)))


def _subtract(value: Value, interval: Interval) -> Operand:
    return times.shift(value, interval.times(-1))


def _last_day(moment: datetime) -> date:
    return moment.date() + timedelta(times.last_day_of(moment.year, moment.month) - moment.day)


DATE_FUNCTIONS = [
    Function("now() -> int", "When the statement began, in whole epoch seconds.",
        lambda clock: cast(clock, "INT"), reads_clock=True),
    Function("current_timestamp() -> timestamp", "The same moment as text. Needs no brackets.",
        lambda clock: cast(cast(clock, "INT"), "TIMESTAMP"), "utcnow", reads_clock=True),
    Function("current_date() -> date", "Its date in UTC. Needs no brackets.",
        lambda clock: cast(clock, "DATE"), "today", reads_clock=True),
    overloaded(
        typed("to_timestamp(t: time) -> timestamp", "Epoch seconds, or other text, as text in UTC.",
            lambda t: t, "to_iso from_unixtime"),
        typed("to_timestamp(s: text, template: text) -> timestamp", "Or read as by `to_date`.",
            _read_template)),
    typed("epoch(t: time) -> number", "As epoch seconds.", times.epoch_seconds,
        "to_epoch unix_timestamp"),
    typed("epoch_ms(x)", "Epoch milliseconds as text, or text as epoch milliseconds.",
        partial(_epoch_in, 3)),
    typed("epoch_us(x)", "Likewise for microseconds.", partial(_epoch_in, 6)),
    typed("date(t: time) -> date", "The date alone, as `CAST(t AS DATE)`.", lambda t: t),
    typed("make_date(year: int, month: int, day: int) -> date", "A date from its parts.", _make),
    typed("make_timestamp(year: int, month: int, day: int, hour: int, minute: int, second: number)"
        " -> timestamp", "A time from its parts.", _make),
    typed("date_trunc(unit: unit, t: time, zone?: zone) -> timestamp",
        "The start of the year, week, hour and so on, by the clocks of UTC or of a zone.",
        _truncate, "datetrunc"),
    typed("time_bucket(width: interval, t: time, origin?: time) -> timestamp",
        "The start of the bucket, such as of `'15 minutes'`.", _bucket, "date_bin"),
    typed("last_day(t: time) -> date", "The last day of the month.", _last_day),
    typed("date_part(part: text, t: time) -> number", "One part, as `EXTRACT(part FROM t)`.",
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
    typed("dayname(t: time) -> text", "Such as `Monday`.", lambda t: time_formats.write(t, "%A")),
    typed("monthname(t: time) -> text", "Such as `March`.", lambda t: time_formats.write(t, "%B")),
    overloaded(
        typed("date_add(t, by: interval)", "`t + INTERVAL`.", times.shift, "dateadd"),
        typed("date_add(unit: unit, n: number, t)", "Or `t` plus `n` units.",
            lambda unit, n, t: times.shift(t, times.interval_of(n, unit)))),
    typed("date_subtract(t, by: interval)", "`t - INTERVAL`.", _subtract),
    typed("date_diff(unit: unit, start: time, end: time) -> int",
        "How many boundaries of the unit lie between them.", _boundaries_between, "datediff"),
    overloaded(
        typed("date_sub(t, by: interval)", "`t - INTERVAL`.", _subtract, "datesub"),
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
        lambda t, template: time_formats.write(t, time_formats.from_template(template))),
    typed("to_date(s: text, template: text) -> date", "Read in such a template.", _read_template),
]  # fmt: skip
