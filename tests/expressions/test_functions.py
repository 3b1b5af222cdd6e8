"""What DuckDB cannot say about functions: absent values, the forms of times, limits and names."""

import runpy
import subprocess
import sys
from decimal import Decimal, DecimalException
from pathlib import Path
from random import Random

import pytest

from partiql import FUNCTION_NAMES, ValidationException
from partiql.engine.expressions.functions import FAMILIES, FUNCTIONS, did_you_mean, patterns
from partiql.engine.expressions.operators import (
    TYPE_NAMES,
    Mistyped,
    calculate,
    cast,
    concatenate,
    like,
)
from partiql.engine.values.plain import dump, tag_of
from partiql.engine.values.times import Interval, read_time
from tests.expressions.oracle import ABSENT, call, plain, value

DOCS = Path(__file__).parents[2] / "docs"
NOON = "2026-03-01T12:00:00Z"


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("lpad", ["a", None], None),
        ("lpad", [ABSENT, None], ABSENT),
        ("starts_with", [None, "a"], None),
        ("begins_with", ["a", "b"], False),
        ("contains", [["a"], 1], False),
        ("contains", [[1], True], False),
        ("attribute_exists", [ABSENT], False),
        ("greatest", [ABSENT, 1, None], 1),
        ("ifnull", [ABSENT, 2], 2),
        ("if", [None, 1, 2], 2),
        ("overlay", ["hello", "XX", 2, 3], "hXXo"),
        ("initcap", ["o'NEIL of 2nd-street"], "O'Neil Of 2nd-Street"),
        ("log", [2, 8], 3),
        ("log2", [1024], 10),
        ("printf", ["%.2f", 10**30], f"{10**30}.00"),
        ("printf", ["%-05d|%-06.1f|%05s", 3, 2, "a"], "3    |2.0   |    a"),
        ("printf", ["%.3d|%+05d|%06.1f|%0d", -7, 7, -2, 1], "-007|+0007|-002.0|1"),
        ("power", [0, 0], 1),
        ("list_concat", [[1], None, {2}], [1, 2]),
        ("list_concat", [None, None], None),
        ("list_concat", [[1], ABSENT], ABSENT),
        ("array_append", [[1], None], [1, None]),
        ("array_append", [None, [1]], [[1]]),
        ("array_append", [[1], ABSENT], ABSENT),
        ("cardinality", [{"a": 1}], 1),
        ("coll_sum", [{1, 2}], 3),
        ("coll_count", [[1, None]], 1),
        ("coll_every", [[]], None),
        ("keys", [{"b": 1, "a": 2}], ["a", "b"]),
        ("item_size", [{"id": "abc", "n": 12}], 8),
        ("to_json", [{"n": Decimal(f"0.{'3' * 38}"), "s": {b"a"}}],
            f'{{"n":0.{"3" * 38},"s":["YQ=="]}}'),
        ("from_json", [f'[1.10, 1e2, {10**37 + 1}]'], [Decimal("1.1"), 100, 10**37 + 1]),
        ("json_extract", [{"a": [{"b": 2}]}, "$.a[0].b"], 2),
        ("date_trunc", ["month", "2026-03-31T23:30:00-05:00"], "2026-04-01T00:00:00Z"),
        ("date_trunc", ["DAYS", 1772366400], "2026-03-01T00:00:00Z"),
        ("date_trunc", ["day", NOON, "Asia/Tokyo"], "2026-02-28T15:00:00Z"),
        ("date_trunc", ["hour", "2024-11-03T06:30Z", "US/Eastern"], "2024-11-03T06:00:00Z"),
        ("to_timestamp", [" 2026/3/1 9:05 UTC"], "2026-03-01T09:05:00Z"),
        ("timezone", ["asia/tokyo", NOON], "2026-03-01T21:00:00"),
        ("timezone", ["-05:30", 0], "1969-12-31T18:30:00"),
        ("timezone", ["Asia/Tokyo", "2026-03-01 21:00"], NOON),
        ("timezone", ["UTC", NOON], NOON),
        ("strftime", ["%Y", "0001-01-01"], "0001"),
        ("strptime", ["1 mar 2026 13:00 +01", ["%Y", "%d %b %Y %H:%M %z"]], NOON),
        ("try_strptime", ["soon", "%Y"], None),
        ("to_char", [NOON, 'FMDD Mon yyyy "Q"Q HH24:MI'], "1 Mar 2026 Q1 12:00"),
        ("to_date", ["01/03/2026", "DD/MM/YYYY"], "2026-03-01"),
        ("make_timestamp", [2026, 3, 1, 12, 0, 0.5], "2026-03-01T12:00:00.500Z"),
        ("date_add", ["month", -1, "2026-03-31"], "2026-02-28"),
        ("date_sub", [NOON, "1 hour"], "2026-03-01T11:00:00Z"),
    ],
)  # fmt: skip
def test_results(name, arguments, expected):
    assert call(name, *arguments) == expected


@pytest.mark.parametrize(
    ("name", "arguments", "position"),
    [
        ("lpad", [7, 3], 0),
        ("lpad", ["a", 1.5], 1),
        ("year", [True], 0),
        ("begins_with", [1, "b"], 0),
        ("contains", [{"a"}, 1], 0),
        ("greatest", [1, "a"], 1),
        ("list_concat", [None, "a"], 1),
    ],
)
def test_a_function_tells_which_argument_is_mistyped(name, arguments, position):
    with pytest.raises(Mistyped) as caught:
        call(name, *arguments)
    assert caught.value.position == position


@pytest.mark.parametrize(
    ("name", "expected"),
    [("current_timestamp", NOON), ("current_date", "2026-03-01"), ("now", 1772366400)],
)
def test_the_forms_of_the_clock(name, expected):
    assert plain(FUNCTIONS[name].apply(read_time(NOON))) == expected


@pytest.mark.parametrize(
    ("before", "interval", "after"),
    [
        ("2026-01-31", "1 month", "2026-02-28"),
        ("2026-01-31", "1 hour", "2026-01-31T01:00:00Z"),
        (NOON, "1 day", "2026-03-02T12:00:00Z"),
        (NOON, "5 ms", "2026-03-01T12:00:00.005Z"),
        ("2026-03-01T12:00:00.000Z", "1 day", "2026-03-02T12:00:00.000Z"),
        ("2026-03-01T12:00:00.123456789Z", "1 s", "2026-03-01T12:00:01.123456789Z"),
        ("2026-03-01 12:00:00", "1 day", "2026-03-02 12:00:00"),
        ("2026-01-31T23:00:00-05:00", "1 month", "2026-02-28T23:00:00-05:00"),
        (1769817600, "1 month", 1772236800),
    ],
)
def test_an_interval_keeps_the_form_of_the_time(before, interval, after):
    assert call("date_add", before, interval) == after


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("year", [1772366400000], "milliseconds"),
        ("date_add", [1772366400000, "1 day"], "milliseconds"),
        ("epoch", ["1701011200000"], "not an ISO 8601 time"),
        ("year", ["03/01/2026"], "not an ISO 8601 time"),
        ("date_add", ["9999-12-31", "1 day"], "years 1 to 9999"),
        ("date_add", [NOON, "1"], "not an interval"),
        ("date_trunc", ["fortnight", NOON], "not a unit"),
        ("timezone", ["Mars/Olympus", NOON], "Unknown time zone"),
        ("strftime", [NOON, "YYYY-MM"], "no % directive"),
        ("to_char", [1234, "999,999"], "template"),
        ("lpad", ["a", 10**12], "longer than"),
        ("repeat", ["ab", 10**30], "longer than"),
        ("range", [10**30], "250,000 values"),
        ("levenshtein", ["a" * 2000, "b" * 2000], "at most"),
        ("regexp_matches", ["a", "(a"], "Invalid regular expression: missing"),
        ("regexp_matches", ["a", "a" * 10_001], "10,000 characters"),
        ("regexp_matches", ["a" * 400_000, "[ab]{1000}c"], "too large"),
        ("regexp_replace", ["a" * 1000, "", "b" * 100_000, "g"], "longer than"),
        ("from_json", ["[" * 100_000], "Nesting"),
        ("from_json", ["[" + "0," * 250_000 + "0]"], "250,000 values"),
        ("from_json", ["1e999"], "overflow"),
        ("from_json", ["{'a': 1}"], "cannot be read as JSON"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_refusals(name, arguments, message, capfd):
    with pytest.raises(ValidationException, match=message):
        call(name, *arguments)
    assert capfd.readouterr().err == ""


def test_a_regular_expression_does_not_backtrack():
    assert not call("regexp_matches", "a" * 10_000 + "!", "^(a+)+$")


def test_finding_all_matches_has_a_deadline(monkeypatch):
    monkeypatch.setattr(patterns, "MAX_MATCHING_SECONDS", -1)
    with pytest.raises(ValidationException, match="took over"):
        call("regexp_replace", "a" * 100, "a*b|a", "", "g")


AWKWARD = [
    *map(value, [ABSENT, None, True, 0, 1, -1, 2, 0.5, 10**125, -(10**125), Decimal("1e-130")]),
    *map(value, ["", "a", "%", "\\", "é\0", "day", "1 day", "UTC", "Asia/Tokyo", "%Y%Y", "$.a"]),
    *map(value, ["0001-01-01", "9999-12-31T23:59:59-01:00", "9999-12-31", NOON, "millennium"]),
    *map(value, [b"\xff", [], [None], [1, "a", [2]], {}, {"a": 1}, {1, 2}, {"a"}]),
    *(10**599 - 1, read_time(NOON), read_time(0), Interval(1, 0), Interval(0, -1)),
]
RESULT_TAGS = {"boolean": "BOOL", "binary": "B", "list": "L", "map": "M"}
RESULT_TAGS |= dict.fromkeys(("int", "number"), "N")
RESULT_TAGS |= dict.fromkeys(("text", "date", "timestamp", "interval"), "S")


@pytest.mark.parametrize(
    "name", sorted({f.names[0] for f in FUNCTIONS.values()} & {*FUNCTION_NAMES})
)
def test_any_operands_give_the_declared_type_or_a_refusal(name):
    function, random = FUNCTIONS[name], Random(name)
    clock = [read_time(NOON)] * function.reads_clock
    for _ in range(600 if function.most > 1 else 100):
        count = random.randint(function.least, min(function.most, function.least + 3))
        operands = random.choices(AWKWARD, k=count)
        try:
            result = function.apply(*clock, *operands)
        except (ValidationException, Mistyped, DecimalException):  # Compiled code handles these.
            continue
        if result is not None and result is not ABSENT:
            (tag,) = dump(result)
            assert tag == RESULT_TAGS.get(function.result_type, tag), operands


def test_any_cast_gives_a_value_or_a_refusal():
    for name, tag in TYPE_NAMES.items():
        for operand in AWKWARD[2:]:
            try:
                found = tag_of(cast(name, (), operand))
            except ValidationException:
                continue
            assert found == {"INT": "N", "TIMESTAMPTZ": "S"}.get(
                tag, RESULT_TAGS.get(tag.lower(), tag)
            )


@pytest.mark.parametrize(
    ("given", "target", "expected"),
    [
        ("2026-03-01T23:00:00-05:00", ["DATE", ()], "2026-03-02"),
        ("2026-3-1", ["TIMESTAMP", ()], "2026-03-01T00:00:00Z"),
        (1772366400, ["TIMESTAMPTZ", ()], NOON),
        (1.255, ["DECIMAL", (10, 2)], Decimal("1.26")),
        ("abc", ["VARCHAR", (2,)], "abc"),
        ("-0x1F", ["INT8", ()], -31),
        (-0.5, ["INT", ()], 0),
        ("Yes", ["BOOLEAN", ()], True),
    ],
)
def test_casts(given, target, expected):
    assert plain(cast(*target, value(given))) == expected


@pytest.mark.parametrize(
    ("given", "target"),
    [("2026-02-30", ["DATE", ()]), (1772366400000, ["DATE", ()]), (99.999, ["DECIMAL", (4, 2)])],
)
def test_casts_that_cannot_be_made(given, target):
    with pytest.raises(ValidationException):
        cast(*target, value(given))


def test_operators_on_dates_and_lists():
    def result(left, symbol, right):
        return plain(calculate(symbol, value(left), value(right)))

    assert result("2026-03-01", "-", 7) == "2026-02-22"
    assert result(1, "+", "2026-02-28") == "2026-03-01"
    assert result("2026-03-01", "-", "2026-01-01") == 59
    assert result(NOON, "-", "2026-02-28") == "1 day 12:00:00"
    assert concatenate([1], [2]) == [1, 2]
    with pytest.raises(Mistyped):
        result("other text", "-", 1)
    with pytest.raises(ValidationException, match="needs a unit"):
        result(NOON, "+", 1)


def test_ilike():
    assert like(True, "Émile", "é%LE")
    assert not like(False, "Émile", "é%LE")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("lenght", "length"),
        ("DATE_FORMAT", "strftime"),
        ("rownumber", "row_number"),
        ("coalese", "coalesce"),
        ("regex_replace", "regexp_replace"),
        ("from_timestamp", None),
        ("to_unixtime", "epoch"),
        ("unhex", None),
        ("cosh", None),
        ("list_value", None),
        ("date_trunk", "date_trunc"),
        ("sha1", None),
        ("list_filter", None),
    ],
)
def test_did_you_mean(typed, meant):
    assert did_you_mean(typed) == meant


def test_no_name_is_declared_twice():
    assert sum(map(len, FAMILIES.values())) == len(FUNCTION_NAMES)


def test_importing_loads_no_heavy_library():
    code = "import partiql, sys; partiql.connect(); print({'re2', 'zoneinfo'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_tables_in_the_docs_are_current():
    page = (DOCS / "functions.md").read_text("utf-8")
    with_tables = runpy.run_path(str(DOCS / "make_function_tables.py"))["with_tables"]
    assert with_tables(page) == page, "Run: python docs/make_function_tables.py"
    assert all(f"`{name}`" in page or f"`{name}(" in page for name in FUNCTION_NAMES)
