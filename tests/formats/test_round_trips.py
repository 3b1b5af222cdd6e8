import csv
import io
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import partiql
from partiql.formats.exporting import write_dump
from partiql.formats.writers import WRITERS, needs_quotes
from partiql.grammar.scripts import split_script
from partiql.shell.cli import main
from partiql.shell.transfer import run_export

texts = st.text(max_size=6) | st.text("'\"=-+@,;.\r\n\t 019e[]{}\\`\u2212", max_size=5)
names = texts.filter(bool) | st.sampled_from(["Item", "Items", "S", "M", "Keys", "PutRequest"])
numbers = st.builds(
    lambda digits, exponent: Decimal(f"{digits}e{exponent}"),
    st.integers(1 - 10**38, 10**38 - 1),
    st.integers(-130, 87),
)
binaries = st.binary(max_size=4)


def documents(leaves):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
        max_leaves=6,
    )


plain_values = documents(texts | numbers | st.booleans() | st.none())
sets = st.one_of(st.sets(each, min_size=1, max_size=3) for each in (texts, numbers, binaries))
any_values = documents(texts | numbers | st.booleans() | st.none() | binaries | sets)


def tables(values):
    return st.lists(st.dictionaries(names, values, max_size=4), max_size=4)


def fill(work, rows):
    work.reset()
    work.create("id:S")
    items = [partiql.from_python(row | {"id": str(n)})["M"] for n, row in enumerate(rows)]
    work.db.load("data", items)
    return work.items()


def through_file(work, format, *options):
    run_export(work.db, ["data", "data", "--format", format])
    work.reset()
    work.create("id:S")
    work.run("data", *options)
    return work.items()


def through_script(work):
    out = io.StringIO()
    write_dump(work.db, out)
    work.reset()
    for piece in split_script(out.getvalue()):
        work.db.sql(piece.text)
    return work.items()


@settings(max_examples=35)
@given(tables(any_values))
def test_dynamodb_json_and_a_dump_keep_every_type(work, rows):
    items = fill(work, rows)
    assert through_file(work, "dynamodb-json") == items
    assert through_script(work) == items


@settings(max_examples=25)
@given(tables(plain_values), st.sampled_from(["json", "jsonl"]))
def test_plain_json_keeps_what_json_has(work, rows, format):
    assert fill(work, rows) == through_file(work, format)


LOOK_ALIKES = [
    *(
        "[1,2]",
        '{"a": 1}',
        '[{"S":"a"}]',
        "[]",
        " [1,\n2]",
        "true",
        " TRUE",
        "Total",
        "null",
        "NA",
        "#N/A",
        "a;b",
    ),
    *("12", " 12", "1,5", "1,234", "1,234.5", "1 234", "1.234,5", "1e5", "(12)", "12-", "１２"),
]
cells = texts.filter(bool) | st.sampled_from(LOOK_ALIKES)


@settings(max_examples=100)
@given(
    st.lists(st.sampled_from(LOOK_ALIKES) | cells, min_size=1, max_size=3),
    st.dictionaries(st.sampled_from(["n", "12", "total"]), numbers | st.booleans(), max_size=2),
    st.sampled_from([{}, {"l": [1, "a"]}, {"m": {"a": 1}}, {"s": "a;b"}, {"s": "word"}]),
    st.sampled_from(["v", "Unit price", "2024"])
    | names.filter(lambda name: not needs_quotes(name)),
)
def test_csv_keeps_text_numbers_booleans_and_documents(work, column, scalars, others, name):
    items = fill(work, [scalars | others | {name: text} for text in column])
    assert through_file(work, "csv") == items


@pytest.mark.parametrize("text", LOOK_ALIKES)
def test_csv_marks_text_in_a_way_that_other_readers_do_not_see(work, text):
    items = fill(work, [{"v": text}])
    assert through_file(work, "csv") == items
    with open("data", newline="", encoding="utf-8") as file:
        assert list(csv.DictReader(file)) == [{"id": "0", "v": text}]


def test_csv_gives_a_column_of_mixed_types_back_as_text(work):
    fill(work, [{"a": "12", "b": "[1,2]"}, {"a": 13, "b": [3, 4]}])
    through_file(work, "csv")
    assert [(row["a"], row["b"]) for row in work.rows()] == [("12", "[1,2]"), ("13", "[3,4]")]


def test_csv_keeps_text_that_looks_like_something_else(work):
    items = fill(work, [{"zip": "12345", "flag": "true", "l": "[1]", "sum": "=1+1", "n": -1}])
    run_export(work.db, ["data", "data.csv"])
    work.reset()
    work.run("data.csv", "--key", "id")
    assert work.items() == items


def test_a_dump_keeps_items_that_an_index_cannot_hold(work):
    items = fill(work, [{"tag": 1, "k": 1}, {"tag": "a", "k": 2}])
    work.db.sql("CREATE INDEX by_tag ON data (tag STRING) PROJECT KEYS")
    work.db.sql('CREATE INDEX "by-all" ON data ((tag STRING, k NUMBER), id STRING) PROJECT (x)')
    schema = next(work.db.sql("SHOW CREATE TABLE data"))
    assert through_script(work) == items
    assert next(work.db.sql("SHOW CREATE TABLE data")) == schema


@pytest.mark.parametrize("key", [1, "a"])
@pytest.mark.parametrize("text", ["[1,2]", "1,5"])
def test_the_first_column_of_a_query_comes_back_as_text(tmp_path, key, text):
    path, location = tmp_path / "rows.csv", str(tmp_path / "copy.db")
    item = partiql.from_python({"x": text, "id": key})["M"]
    with path.open("w", encoding="utf-8") as out:
        WRITERS["csv"]([item], out, ["x", "id"], False)
    assert main(["import", location, str(path), "--key", "id"]) == 0
    with partiql.connect(location) as db:
        assert list(db.sql('SELECT * FROM "rows"').items()) == [item]


def test_csv_does_not_guess_where_quotes_cannot_mark_text(work):
    items = fill(work, [{"a,b": "[1,2]"}])
    with pytest.raises(partiql.TransferError, match="may be JSON or text"):
        through_file(work, "csv")
    work.run("data", "--text", "a,b")
    assert work.items() == items


@pytest.mark.parametrize(
    ("value", "loss"), [({1}, "a set into a list"), ({"m": [b"a"]}, "binary into text")]
)
def test_a_csv_export_tells_once_of_a_type_that_it_loses(work, value, loss):
    fill(work, [{"l": [1], "v": value}] * 200)
    summary = run_export(work.db, ["data", "data.csv"])
    assert summary.count("turned") == 1 and f"{loss} in the attribute 'v'" in summary
