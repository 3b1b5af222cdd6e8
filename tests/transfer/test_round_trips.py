import io
from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st

import partiql
from partiql.grammar.scripts import split_script
from partiql.shell.transfer.commands import dump, run_export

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
    dump(work.db, out)
    work.reset()
    for piece in split_script(out.getvalue()):
        work.db.sql(piece.text)
    return work.items()


@settings(max_examples=60)
@given(tables(any_values))
def test_dynamodb_json_and_a_dump_keep_every_type(work, rows):
    items = fill(work, rows)
    assert through_file(work, "dynamodb-json") == items
    assert through_script(work) == items


@settings(max_examples=40)
@given(tables(plain_values), st.sampled_from(["json", "jsonl"]))
def test_plain_json_keeps_what_json_has(work, rows, format):
    assert fill(work, rows) == through_file(work, format)


@settings(max_examples=100)
@given(st.lists(texts.filter(bool), min_size=1, max_size=3), numbers, st.booleans(), names)
def test_csv_keeps_text_numbers_and_booleans(work, column, number, flag, name):
    items = fill(work, [{"n": number, "ok": flag, "l": [number], name: text} for text in column])
    # CSV has no way to say that "1,5" or "[1,2]" is text.
    is_ambiguous = name != "id" and any("," in t or t.strip()[:1] in "[{" for t in column)
    assert through_file(work, "csv", *([f"--text={name}"] if is_ambiguous else [])) == items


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
