"""Aggregates and window functions: against DuckDB, and their limits."""

import os
from datetime import datetime, timedelta
from decimal import Decimal
from random import Random

import pytest

from partiql import ValidationException, connect
from partiql.engine.expressions import windows
from partiql.engine.expressions.aggregates import AGGREGATES
from partiql.engine.expressions.windows import (
    DEFAULT_FRAME,
    Edge,
    Extent,
    Partition,
    window_function,
)
from tests.expressions.oracle import ABSENT, comparable, duck, literal, plain, value

ROUNDS = int(os.environ.get("PARTIQL_TEST_ROUNDS", "30")) // 3
EDGES = ("UNBOUNDED PRECEDING", "PRECEDING", "CURRENT ROW", "FOLLOWING", "UNBOUNDED FOLLOWING")
CONSTANTS = {"0.3": Decimal("0.3"), "[0, 0.5, 1]": [0, 0.5, 1], "'-'": "-"}
CONSTANTS |= {str(n): n for n in range(-1, 4)}

# These do not depend on the order of rows, so they can be compared where the sort leaves ties.
UNORDERED = [
    *(f"{name}(n)" for name in ["count", "sum", "avg", "min", "max", "median", "var_pop"]),
    *(f"{name}(d)" for name in ["sum", "product", "stddev", "stddev_pop", "variance"]),
    *(f"{name}(s)" for name in ["min", "max", "median", "approx_count_distinct"]),
    *(f"{name}(b)" for name in ["bool_and", "bool_or", "count_if"]),
    *(f"{name}(d; n)" for name in ["corr", "covar_pop", "covar_samp", "regr_slope"]),
    *["max_by(s; u)", "min_by(n; u)", "quantile_cont(n; 0.3)", "quantile_disc(s; 0.3)"],
    "quantile_disc(n; [0, 0.5, 1])",
]
ORDERED = ["array_agg(n)", "string_agg(s)", "string_agg(n; '-')", "any_value(n)"]
ORDERED += ["first(n)", "last(n)"]
RANKING = ["rank()", "dense_rank()", "percent_rank()", "cume_dist()"]
OF_VALUES = ["lag(n)", "lead(s)", "lag(n; 2; u)", "lead(n; -1)", "lag(n; 0)", "first_value(n)"]
OF_VALUES += ["last_value(s)", "nth_value(n; 2)"]


def evaluate_window(name, columns, order, frame, length, **options):
    partition = Partition(length, columns, lambda: order, frame or DEFAULT_FRAME, **options)
    return window_function(name, partition.ignore_nulls)(partition)


def random_table(random):
    def sometimes(*choices):
        return random.choice(choices) if random.random() < 0.8 else None

    rows = [
        {
            "u": u,
            "k": sometimes(*range(8)),
            "t": sometimes(*(datetime(2024, 1, 28) + timedelta(hours=17 * n) for n in range(60))),
            "n": sometimes(*range(-2, 12)),
            "d": sometimes(*(Decimal(n) / 4 for n in range(-9, 9))),
            "s": sometimes(*"abcde"),
            "b": sometimes(True, True, False),
            "f": random.random() < 0.7,
        }
        for u in random.sample(range(100), random.choice([1, 3, 14, 14]))
    ]
    listed = ", ".join(f"({', '.join(map(literal, row.values()))})" for row in rows)
    types = "u::INT u, k::INT k, t::TIMESTAMP t, n::INT n, d::DOUBLE d, s::TEXT s, b::BOOL b, f"
    return rows, f"(SELECT {types} FROM (VALUES {listed}) v({', '.join(rows[0])}))"


def column(rows, name, random):
    """NULL and absent must make no difference, so it has some of each."""
    plains = [row[name] if name in row else CONSTANTS[name] for row in rows]
    return [value(random.choice([None, ABSENT]) if own is None else own) for own in plains]


def parse(call):
    name, _, listed = call.removesuffix(")").partition("(")
    return name, listed.split("; ") if listed else []


@pytest.mark.parametrize("call", UNORDERED + ORDERED)
def test_aggregates_agree_with_duckdb(call):
    random, (name, arguments) = Random(call), parse(call)
    for _ in range(ROUNDS // 2):
        rows, table = random_table(random)
        columns, accumulator = (
            [column(rows, a, random) for a in arguments],
            AGGREGATES[name].start(),
        )
        middle = random.randrange(len(rows))
        for part in (slice(middle), slice(middle, None)):
            accumulator.add(*(own[part] for own in columns))
            ours = accumulator.result()
        (theirs,) = duck().execute(f"SELECT {call.replace(';', ',')} FROM {table}").fetchone()
        assert comparable(plain(ours)) == comparable(theirs), table


def random_frame(random, unit, key):
    first = random.randrange(4)
    offsets = ["1 day", "1 month", "30 hours"] if (unit, key) == ("RANGE", "t") else [0, 1, 2, 5]
    if unit == "RANGE" and key != "t":
        offsets = [1, 2, 3, 5]  # DuckDB's answer for RANGE ... 0 PRECEDING varies from run to run.
    texts, bounds = [], []
    for kind in (EDGES[first], EDGES[random.randint(max(first, 1), 4)]):
        offset = random.choice(offsets) if kind in ("PRECEDING", "FOLLOWING") else ""
        texts.append(f"INTERVAL '{offset}' {kind}" if " " in str(offset) else f"{offset} {kind}")
        bounds.append(Edge(kind, value(offset)))
    return f"{unit} BETWEEN {texts[0]} AND {texts[1]}", Extent(unit, *bounds)


@pytest.mark.parametrize("call", UNORDERED + ORDERED + RANKING + OF_VALUES + ["ntile(3)"])
def test_windows_agree_with_duckdb(call, monkeypatch):
    monkeypatch.setattr(windows, "_CHUNK", 4)
    random, (name, arguments) = Random(call), parse(call)
    for _ in range(ROUNDS):
        rows, table = random_table(random)
        unit = random.choice(["ROWS", "RANGE", "GROUPS"])
        may_tie = call in RANKING or (call in UNORDERED and unit != "ROWS")
        key = random.choice("kt") if may_tie else "u"
        descending, nulls_first = random.random() < 0.5, random.random() < 0.5
        known = sorted((r for r in rows if r[key] is not None), key=lambda r: r[key])
        known, nulls = known[:: -1 if descending else 1], [r for r in rows if r[key] is None]
        rows = nulls + known if nulls_first else known + nulls
        framing, frame = random_frame(random, unit, key) if random.random() < 0.9 else ("", None)
        distinct = call in UNORDERED and random.random() < 0.3
        is_filtered = name in AGGREGATES and call[:4] not in "first last" and random.random() < 0.3
        ignore_nulls = call in OF_VALUES and random.random() < 0.5

        ours = evaluate_window(
            name,
            [column(rows, argument, random) for argument in arguments],
            [(column(rows, key, random), descending)],
            frame,
            len(rows),
            distinct=distinct,
            included=[row["f"] for row in rows] if is_filtered else None,
            ignore_nulls=ignore_nulls,
        )
        query = f"""
            SELECT u, {name}({"DISTINCT " * distinct}{", ".join(arguments)}
                {"IGNORE NULLS" * ignore_nulls}) {"FILTER (WHERE f)" * is_filtered}
            OVER (ORDER BY {key} {"DESC" * descending} NULLS {"FIRST" if nulls_first else "LAST"}
                {framing}) FROM {table}"""
        theirs = dict(duck().execute(query).fetchall())
        expected = [theirs[row["u"]] for row in rows]
        assert comparable(list(map(plain, ours))) == comparable(expected), query


def aggregate(name, *columns):
    accumulator = AGGREGATES[name].start()
    accumulator.add(*([value(own) for own in plains] for plains in columns))
    return plain(accumulator.result())


@pytest.mark.parametrize("name", AGGREGATES)
def test_an_aggregate_of_no_rows(name):
    counts = name in ("count", "approx_count_distinct")
    assert aggregate(name, *[[]] * AGGREGATES[name].least) == (0 if counts else None)


def test_results_that_floats_would_spoil_or_duckdb_leaves_open():
    assert aggregate("variance", [10**30 + 1, 10**30 + 2, 10**30 + 3]) == 1
    assert aggregate("sum", [0.1, 0.2, 10**37]) == Decimal(f"{10**37}.3")
    assert aggregate("mode", ["b", "a", None, None, None, "a", "b"]) == "b"
    assert aggregate("histogram", [2, 1, 2, ABSENT]) == {"1": 1, "2": 2}
    assert aggregate("max_by", ["a", "b"], [1, 1]) == "a"
    assert aggregate("max", [True, 5, "a"]) == "a"


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("sum", [[1, "2"]], "SUM needs numbers, but met text"),
        ("stddev", [[1, [2]]], "needs numbers"),
        ("bool_and", [[1]], "needs booleans"),
        ("quantile_cont", [[1, "a"], [0.5, 0.5]], "needs numbers"),
        ("quantile_disc", [[1], [95]], "from 0 to 1"),
        ("string_agg", [["x" * 400_000] * 11], "longer than"),
    ],
)
def test_aggregates_refuse(name, columns, message):
    with pytest.raises(ValidationException, match=message):
        aggregate(name, *columns)


@pytest.mark.parametrize("call", ["product(1e120)", "product(1e120) OVER ()"])
def test_an_aggregate_that_overflows_is_refused(call):
    with pytest.raises(ValidationException, match="overflow"):
        connect().sql(f"SELECT {call} FROM range(6) r")


def rows_between(start, end, unit="ROWS"):
    return Extent(unit, Edge("PRECEDING", value(start)), Edge("FOLLOWING", value(end)))


class Counting(list):
    """A column that counts the values that are read from it."""

    reads = 0

    def __getitem__(self, index):
        found = super().__getitem__(index)
        self.reads += len(found) if isinstance(index, slice) else 1
        return found


@pytest.mark.parametrize("unit", ["ROWS", "RANGE", "GROUPS"])
@pytest.mark.parametrize("name", ["sum", "min", "median", "stddev", "last", "first_value"])
def test_a_wide_frame_reads_each_row_only_a_few_times(name, unit):
    values = Counting(map(value, range(400)))
    list(evaluate_window(name, [values], [(values, False)], rows_between(99, 99, unit), 400))
    assert values.reads < 10 * 400


def test_work_that_grows_with_the_square_of_the_rows_is_refused(monkeypatch):
    monkeypatch.setattr(windows, "MAX_WINDOW_WORK", 1000)
    values = list(map(value, range(100)))
    assert len(list(evaluate_window("array_agg", [values], [], None, 100))) == 100
    with pytest.raises(ValidationException, match="over 1,000 values"):
        list(evaluate_window("array_agg", [values], [(values, False)], None, 100))


@pytest.mark.parametrize(
    ("keys", "frame", "message"),
    [
        ([1], rows_between(-1, 1), "whole number"),
        ([1], rows_between(None, 1, "GROUPS"), "whole number"),
        ([1], rows_between("-1 day", 1, "RANGE"), "positive"),
        ([True], rows_between(1, 1, "RANGE"), "numbers or times"),
        (["2026-01-01T01:00Z", "2026-01-01T02:00+09:00"], rows_between(1, 1, "RANGE"), "not sort"),
    ],
)
def test_bad_frames(keys, frame, message):
    keys = list(map(value, keys))
    with pytest.raises(ValidationException, match=message):
        list(evaluate_window("count", [keys], [(keys, False)], frame, len(keys)))
