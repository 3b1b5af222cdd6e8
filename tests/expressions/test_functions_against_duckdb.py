"""Scalar functions give what DuckDB gives, on seeded random arguments."""

import os
from datetime import datetime, timedelta
from decimal import Decimal
from random import Random

import pytest

from partiql.engine.values.times import MICROSECONDS_IN, MONTHS_IN
from tests.expressions.oracle import call, comparable, duck, literal

ROUNDS = int(os.environ.get("PARTIQL_TEST_ROUNDS", "30"))


def one_of(*choices):
    return lambda random: random.choice(choices)


def word(random):
    return "".join(random.choices("aabbc A1é日", k=random.randrange(7)))


def moment(random):
    day = datetime(random.choice([1969, 1999, 2000, 2023, 2024, 2024]), random.randint(1, 12), 1)
    day += timedelta(random.choice([-2, -1, -1, 0, 1, random.randrange(28)]))
    seconds = random.choice([0, random.randrange(86400), random.randrange(86400_000) / 1000])
    return day + timedelta(seconds=seconds)


def decimal(random):
    return Decimal(random.randint(-99999, 99999)).scaleb(-random.randint(1, 3))


def numbers(random):
    return [*random.choices([1, 2, 3, 4, None], k=random.randrange(5)), random.randint(1, 4)]


def positive(random):
    return abs(decimal(random)) + 2


def day(random):
    return moment(random).date()


small = one_of(*range(-8, 9))
natural = one_of(*range(1, 9))
piece = one_of("a", "b", "ab", " ", "é日")
unit = one_of(*MONTHS_IN, *MICROSECONDS_IN)
part = one_of(*MONTHS_IN, *MICROSECONDS_IN, "dow", "isodow", "doy", "isoyear", "yearweek", "epoch")
interval = one_of(
    *["1 month", "-13 MONTHS", "3 DAYS", "1 year 2 months", "1.5 hours", "2 weeks ago", "90 min"],
    *["1 day 02:30:15.5", "1.5 months", "0.3 years", "1 quarter", "250 ms", "-01:30", "1.5 days"],
)
pattern = one_of("a+", "(a)(b)?", "b*", "^.", r"\w$", "[^a]", "日|é", "", r"\d", "a*?")
zone = one_of("Asia/Tokyo", "America/New_York", "Europe/London", "Australia/Lord_Howe")
layout = one_of(*(f"<%{code}>" for code in [*"aAwudbhBmyYGHIpMSfgnzjUWVcxXT%", "-d", "-j", "-y"]))

CASES = [
    *((name, word) for name in ["lower", "upper", "length", "reverse", "trim", "md5", "sha256"]),
    *((name, word) for name in ["ascii", "hex", "strlen", "bit_length", "to_json"]),
    *((name, word, small) for name in ["left", "right", "repeat"]),
    *((name, word, piece) for name in ["ltrim", "rtrim", "strpos", "starts_with", "ends_with"]),
    *((name, word, small, piece) for name in ["lpad", "rpad"]),
    *((name, word, word, word) for name in ["replace", "translate", "greatest", "least"]),
    ("substring", word, natural, natural),
    ("string_split", word, piece),
    ("concat_ws", piece, word, one_of(None, "x"), small),
    ("concat", word, one_of(None, "x"), small),
    ("levenshtein", one_of("kitten", "", "abc"), one_of("sitting", "", "cab")),
    *((name, word, pattern) for name in ["regexp_matches", "regexp_full_match", "regexp_extract"]),
    ("regexp_extract_all", word, pattern),
    ("regexp_split_to_array", word, one_of("a+", "[ 1]", "", "b|c")),
    ("printf", one_of("%s|%d|%f", "%-5s %04d %.1f%%", "%5s%+d %9.2f", "%.1s %,d %,.3f"), word,
        one_of(-5, 0, 1234567), one_of(1234.5678, -0.26)),
    ("regexp_matches", word, pattern, one_of("i", "c", "l")),
    ("regexp_extract", word, one_of("(a)(b)?", "(.)(.)"), one_of(0, 1, 2)),
    ("regexp_replace", word, pattern, one_of("-", r"<\0>", r"\\", ""), one_of("", "g", "gi")),
    ("regexp_replace", word, one_of("(a)(b)?", "(.)(.)"), one_of(r"\2\1"), one_of("", "g")),
    *((name, decimal) for name in ["abs", "sign", "floor", "ceil", "trunc", "round", "sin"]),
    *((name, positive) for name in ["sqrt", "ln", "log", "log2", "radians"]),
    *((name, positive, positive) for name in ["log", "mod", "atan2"]),
    ("round", decimal, one_of(-2, -1, 0, 1, 2)),
    ("power", positive, small),
    ("exp", small),
    ("gcd", small, small),
    ("greatest", one_of(None, 3), one_of(None, 2), one_of(None, 10)),
    *((name, moment) for name in ["year", "quarter", "month", "week", "day", "dayofweek", "hour"]),
    *((name, moment) for name in ["second", "dayname", "monthname", "last_day", "epoch"]),
    *((name, moment) for name in ["epoch_ms", "epoch_us", "yearweek"]),
    ("epoch_ms", one_of(0, -1, 1798761600123)),
    ("date_part", part, moment),
    ("date_trunc", unit, moment),
    *((name, unit, moment, moment) for name in ["date_diff", "date_sub"]),
    ("date_sub", one_of("month", "year"), day, day),
    ("date_add({}, INTERVAL {})", moment, interval),
    ("date_add({}, INTERVAL {})", day, interval),
    ("time_bucket(INTERVAL {}, {})", one_of("5 minutes", "7 days", "5 months", "3 days"), moment),
    ("timezone({}, {})::TIMESTAMP", zone, moment),
    ("timezone({}, {}::TIMESTAMPTZ)", zone, lambda random: f"{moment(random)}+02:00"),
    ("timezone({}, {}::TIMESTAMP)::TIMESTAMP", one_of("America/New_York"),
        one_of("2024-03-10 02:30:00", "2024-11-03 01:30:00")),
    ("strftime", moment, layout),
    ("strptime", one_of("5/3/2024 7:08", "29/02/2024 23:59"), one_of("%-d/%m/%Y %H:%M")),
    ("make_date", one_of(1, 2024), natural, natural),
    *((name, numbers) for name in ["length", "list_sort", "list_reverse", "list_sum", "list_avg"]),
    *((name, numbers) for name in ["list_min", "list_max", "list_count", "to_json"]),
    *((name, numbers, small) for name in ["list_extract", "list_contains", "list_position"]),
    *((name, numbers, numbers) for name in ["list_concat", "list_has_any", "list_has_all"]),
    ("list_sort", numbers, one_of("DESC", "asc")),
    ("list_slice", numbers, small, small),
    ("array_to_string", numbers, piece),
    *((name, small, small, small) for name in ["range", "generate_series"]),
    ("json_extract_string", one_of('{"a": [1, {"b": "x"}], "c d": null}'),
        one_of("$.a", "$.a[0]", "$.a[-1].b", "$.a[5]", '$."c d"', "a", "$.z.y", "$",
            "/a/1/b", "/c d", "/a/9")),
]  # fmt: skip


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].partition("(")[0])
def test_function(case):
    template, *makers = case
    name, random = template.partition("(")[0], Random(template)
    if template == name:
        template += f"({', '.join(['{}'] * len(makers))})"
    rows = [[make(random) for make in makers] for _ in range(ROUNDS)]
    calls = [template.format(*map(literal, row)) for row in rows]
    theirs = duck().execute(f"SELECT {', '.join(calls)}").fetchone()
    ours = [call(name, *row) for row in rows]
    answers = zip(calls, comparable(ours), comparable(list(theirs)), strict=True)
    assert [(text, own, other) for text, own, other in answers if own != other] == []
