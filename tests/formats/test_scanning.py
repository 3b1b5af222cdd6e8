"""`read_chunks`, which is behind `FROM 'file'`."""

import gzip
import json
import os
import re
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import partiql
from partiql.engine.values.plain import MISSING
from partiql.formats import json_reader, readers, scanning
from partiql.formats.scanning import read_chunks
from tests.formats.test_csv import ROWS, SAVED_AS
from tests.formats.test_json import FORMS, PLAIN, lines
from tests.formats.test_s3_exports import FOLDER, export, line

ARRAY_VALUES = st.text('{}[],"', max_size=4) | st.sampled_from([1, [{"a": 1}, {}], {"c": {}}])


def rows(location, *names, warn=print, **options):
    """The rows of a file, cut down to `names` if there are any."""
    chunks = read_chunks(location, frozenset(names) or None, warn, options)
    if not names:
        return [partiql.item_to_python(item) for chunk in chunks for item in chunk.stored]
    paths = [(name,) for name in names]
    found = [row for chunk in chunks for row in zip(*chunk.columns(paths), strict=True)]
    return [{n: v for n, v in zip(names, row, strict=True) if v is not MISSING} for row in found]


def refusal(location, *names, **options):
    with pytest.raises(partiql.TransferError) as error:
        rows(location, *names, **options)
    return str(error.value)


@pytest.mark.parametrize("form", FORMS)
def test_every_json_form_needs_no_key(work, form):
    work.write("data", FORMS[form])
    assert rows("data") == PLAIN
    assert rows("data", "n", "absent") == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize("form", sorted(SAVED_AS.keys() - {"key in capitals"}))
def test_every_csv_form_needs_no_key(work, form):
    work.write("data", SAVED_AS[form])
    assert rows("data") == ROWS
    assert rows("data", "price") == [{"price": row["price"]} for row in ROWS]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id;tags\n1;a,b,c\n2;d,e,f\n", [{"id": 1, "tags": "a,b,c"}, {"id": 2, "tags": "d,e,f"}]),
        ("Prices, in euros\nid;n\n1;2,5\n", [{"id": 1, "n": Decimal("2.5")}]),
        ("name\nAnn\nBo\n", [{"name": "Ann"}, {"name": "Bo"}]),
        ("city,2023\nOslo,5\n", [{"city": "Oslo", "2023": 5}]),
        ("a,b,c\nx,,\ny,,\n", [{"a": "x"}, {"a": "y"}]),
        ("a,b\n", []),
        ("city,2026-01\nOslo,5\n", [{"city": "Oslo", "2026-01": 5}]),
        (",0\n0,5\n", [{"column1": 0, "0": 5}]),
        ("id,1\n7,5\n", [{"id": 7, "1": 5}]),
        ("", []),
        ('{"user": {"name": "Ann"}}', [{"user": {"name": "Ann"}}]),
        ('{"point": {"n": 1}}', [{"point": {"n": 1}}]),
        ('{}\n{"a": 1}', [{}, {"a": 1}]),
    ],
)
def test_the_shape_settles_what_a_key_would(work, content, expected):
    assert rows(work.write("data", content)) == expected


def test_a_skipped_title_is_told(work):
    told = []
    rows(work.write("data", "Report\nid,a\n1,2\n"), warn=told.append)
    assert told == ["In data, skipped 1 row above the header."]
    rows(work.write("data", "city,2023\nOslo,5\n"), warn=told.append)
    assert "header, despite 2023 (read_csv('data', header => false) reads" in told[1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2\n3,4\n", "line 1: the first row is no header"),
        ("a,b\n1,x,y\n2,x,y\n", "line 2: this row has 3 cells"),
        ('{"a": 1}\n\n{"a": 1, "a": 2}\n', "line 3, attribute 'a': it appears twice"),
        ('{"a": 1}\n\n{"a": 1e999}\n', "line 3, attribute 'a': Number overflow"),
        ('{"a": 1}\n{"a": \n', "not valid JSON"),
        ('{"Items": [{"a": 1}], "Items": []}', "appears twice"),
        ("Resources: {T: {Type: AWS::Serverless::SimpleTable}}", "holds no items"),
        ({name: [{"PutRequest": {"Item": {}}}] for name in "ab"}, "holds several tables"),
    ],
)
def test_a_fault_is_named(work, content, message):
    name = work.write("data.yml" if "Resources" in content else "data", content)
    assert message in refusal(name)
    assert message in refusal(name, "a")


def test_what_first_appears_on_the_last_line_counts(work):
    work.write("data", lines([{"n": 1, "m": {"n": 5}}] * 5000) + '{"n": 0.10, "late": true}')
    assert rows("data", "n", "late")[-2:] == [{"n": 1}, {"n": Decimal("0.1"), "late": True}]


def test_a_wanted_value_is_read_as_an_import_would(work):
    work.write("data", '{"a": [{"n": 1.50e1}], "b": {"type": "Buffer", "data": [104]}}')
    assert rows("data", "a") == [{"a": [{"n": 15}]}]
    assert rows("data", "b") == [{"b": b"h"}]


def test_only_what_is_wanted_is_decoded(work):
    work.write("data", '{"a": 1.50, "b": 1e999}\n')
    assert rows("data", "a") == [{"a": Decimal("1.5")}]
    assert list(partiql.connect(files=True).sql("SELECT VALUE count(*) FROM 'data'")) == [1]


SPELLINGS = ["1.50", "-0.0", "1e2", "1e999", "7" * 39, '"a"', '"\\ud800"', "true", "null", "NaN"]
SPELLINGS += ['{"": 1}', '{"a": 1, "a": 2}', "[" * 30 + "]" * 30, "[" * 40 + "]" * 40, "[]", "{}"]
TYPED_SPELLINGS = ['{"S": "a"}', '{"S": 1}', '{"N": "1.50"}', '{"N": "7"}', '{"N": "x"}', '"S"']
TYPED_SPELLINGS += ['{"BOOL": true}', '{"S": "a", "N": "1"}', "{}", '{"M": {"a": {"N": "1"}}}']


@settings(max_examples=80)
@given(st.data(), st.booleans())
def test_columns_give_what_whole_items_give(work, data, is_typed):
    def answer(query):
        try:
            return repr(list(partiql.connect(files=True).sql(query)))
        except partiql.TransferError as error:
            return str(error)

    nestings = st.sampled_from(["%s"] if is_typed else ["%s", "[%s]", '{"a": %s}', '{"b": [%s]}'])
    spelt = st.builds(
        str.__mod__, nestings, st.sampled_from([SPELLINGS, TYPED_SPELLINGS][is_typed])
    )
    cells = data.draw(st.lists(spelt, min_size=1, max_size=2))
    work.write("data", "".join(f'{{"a": {cell}}}\n' for cell in cells))
    file = "read_json('data', format => 'dynamodb-json')" if is_typed else "'data'"
    query = f"SELECT t.a, t.a.a AS b, t.a[0] AS c, t.a.b[0] AS d FROM {file} t"
    assert answer(query) == answer(f"{query} WHERE size(t) >= 0")


names = st.sampled_from(["a", "b", "Item", 'q"', "é", "Buffer"])
values = st.recursive(
    st.none() | st.integers(-9, 9) | st.sampled_from([0.5, "a", "Buffer", ":"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=70)
@given(st.lists(st.dictionaries(names, values)), st.sets(names), st.booleans(), st.booleans())
def test_blocks_and_the_cursor_agree(work, monkeypatch, records, wanted, is_wrapped, is_ascii):
    monkeypatch.setattr(json_reader, "_BLOCK_BYTES", 20)
    monkeypatch.setattr(json_reader, "_QUERY_BLOCK_BYTES", 40)
    records = [{"id": 1} | record for record in records]
    records = [{"Item": record} for record in records] if is_wrapped else records
    work.write("lines", lines(records, ensure_ascii=is_ascii))
    assert rows("lines", *wanted) == rows(work.write("array", records), *wanted)


def test_a_glob_reads_each_match_in_order(work):
    work.write("logs/b.csv", "id\n2\n")
    work.write("logs/a.json.gz", gzip.compress(b'{"id": 1}'))
    work.write("logs/old/c.json", {"id": 3})
    work.write("logs/.hidden", {"id": 9})
    work.write("odd[1].json", {"id": 4})
    os.symlink("..", "logs/old/loop")
    assert rows("logs/*") == [{"id": 1}, {"id": 2}]
    assert rows("logs/**") == [{"id": 1}, {"id": 2}, {"id": 3}]
    assert rows(f"{work.folder}/**/?.json") == [{"id": 3}]
    assert rows("odd[1].json") == [{"id": 4}]
    assert "no file matches" in refusal("logs/*.ion")


@pytest.mark.parametrize("limit", ["MAX_GLOB_FILES", "MAX_GLOB_ENTRIES"])
def test_a_glob_has_limits(work, monkeypatch, limit):
    monkeypatch.setattr(readers, limit, 2)
    for name in "abc":
        work.write(name, {"id": 1})
    assert "over 2 " in refusal("*")


def test_an_exports_folder_is_read_by_its_manifest(work):
    manifest = export(work, {"a.json.gz": [line(1)], "b.json.gz": [line(2)]})
    assert rows("AWSDynamoDB", "id") == [{"id": 1}, {"id": 2}]
    assert "name its folder" in refusal(f"{FOLDER}/**")
    work.write(manifest, json.dumps({"dataFileS3Key": "a.json.gz", "itemCount": 2}))
    assert "the manifest says 2" in refusal(FOLDER)


def test_only_files_are_read(work):
    work.db.save("shop.db")
    os.mkfifo("pipe")
    assert "is a database" in refusal("shop.db")
    assert "no regular file" in refusal("pipe")
    assert "No such file" in refusal("absent.csv")
    assert "is a URL" in refusal("s3://bucket/orders.json")


def hinted_calls(location, **options):
    """The options of each call that the refusal advises."""
    with pytest.raises(partiql.TransferError) as error:
        rows(location, **options)
    calls = re.findall(rf"read_(\w+)\('{location}', (.+?)\) ", error.value.hint)
    words = {"true": True, "false": False}
    return [eval(f"dict(format={f!r}, {given.replace('=>', '=')})", words) for f, given in calls]


@pytest.mark.parametrize(
    ("name", "content", "readings"),
    [
        ("data", 'a\n"1,234"\n', [[1234], [Decimal("1.234")], ["1,234"]]),
        ("data", 'b\ta\n1\t"x\n2\ty"\n', [['"x', 'y"'], ["x\n2\ty"]]),
        ("data", b"a\n\xe9\n", [["é"]]),
        ("data.json", b'{"a": "\xe9"}', [["é"]]),
    ],
)
def test_a_hint_shows_the_call_that_mends_the_query(work, name, content, readings):
    calls = hinted_calls(work.write(name, content))[: len(readings)]
    assert [[row["a"] for row in rows(name, **call)] for call in calls] == readings


def test_a_hint_keeps_the_options_that_were_given(work):
    work.write("data", b'a,b,\xe9\n"1,234","2,345",x\n')
    call = hinted_calls("data", encoding="cp1252", text="a")[-1]
    assert rows("data", **call) == [{"a": "1,234", "b": "2,345", "é": "x"}]


@pytest.mark.parametrize(
    "first",
    [
        "1,Ann,3.5",
        "1,Ann,NA",
        ",Ann,1.5",
        "x,2026-01-01,y",
        "u1,Ann,y",
        "Ann,ann@example.com,y",
        "x,TRUE,y",
    ],
)
def test_a_row_of_data_is_not_taken_for_a_header(work, first):
    work.write("data", f"{first}\n{first.replace('1', '2').replace('NA', '4').replace('y', 'z')}\n")
    as_data, as_header = hinted_calls("data")
    assert [len(rows("data", **call)) for call in (as_data, as_header)] == [2, 1]
    assert "column2" in rows("data", **as_data)[0]


def test_options_are_those_of_an_import(work):
    work.write("data", "x:y:z\n1:-:007\n2:5:-9\n")
    options = {"separator": ":", "header": True, "columns": "a,b,c", "null": ["-", -9]}
    assert rows("data", **options) == [{"a": 1, "b": None, "c": "007"}, {"a": 2, "b": 5, "c": None}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delim": ";"}, "no option 'delim'"),
        ({"table": "t"}, "no option 'table'"),
        ({"format": "json", "header": True}, "no option 'header'"),
        ({"header": "yes"}, "header cannot be 'yes'"),
        ({"decimal": ";"}, "decimal cannot be ';'"),
        ({"null": [None]}, "null cannot be"),
        ({"encoding": "rot13"}, "no known text encoding"),
        ({"separator": ", "}, "one character"),
    ],
)
def test_a_wrong_option_is_named(work, options, message):
    assert message in refusal(work.write("data", "a\n1\n"), **options)


def test_a_query_may_ask_for_the_files_name(work):
    work.write("a.csv", "n\n1\n")
    work.write("b.json", {"n": 2})
    assert rows("?.*", "filename", filename=True) == [{"filename": "a.csv"}, {"filename": "b.json"}]
    work.write("own", "filename\nx\n")
    (call,) = hinted_calls("own", filename=True)
    assert rows("own", **call) == [{"filename": "x", "filename_": "own"}]


@pytest.mark.parametrize("location", ["logs/a.csv", "logs/*.csv", "logs"])
def test_a_version_changes_with_the_files(work, monkeypatch, location):
    def settled_version():
        with monkeypatch.context() as patch:
            patch.setattr(scanning.time, "time_ns", lambda: 2**62)
            return scanning.file_version(location)

    path = work.folder / work.write("logs/a.csv", "n\n1\n")
    before, status = settled_version(), path.stat()
    assert before is not None and before == settled_version()
    monkeypatch.setattr(scanning.time, "time_ns", lambda: status.st_ctime_ns + 1000)
    assert scanning.file_version(location) is None
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_text("n\n2\n")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (after := settled_version()) != before
    work.write("logs/b.csv", "n\n3\n")
    assert (settled_version() == after) == (location == "logs/a.csv")
    assert scanning.file_version("absent") is None


def test_a_statement_joins_a_file_with_a_table(work):
    work.write("orders.jsonl", lines([{"by": 1, "total": 0.1}, {"by": 1, "total": 0.2}]))
    db = partiql.connect(files=True)
    db.import_files(work.write("people.csv", "id,name\n1,Ann\n"), key="id")
    result = db.sql(
        """SELECT p.name, SUM(o.total) AS spent
        FROM 'orders.jsonl' o JOIN people p ON p.id = o."by" GROUP BY p.name"""
    )
    assert result.to_arrow().to_pylist() == [{"name": "Ann", "spent": Decimal("0.3")}]


def test_a_column_that_is_not_used_still_settles_the_decimal_mark(work):
    work.write("data", "a;b\n1.234;2,5\n")
    assert rows("data", "a") == [{"a": 1234}]


@settings(max_examples=80)
@given(
    st.lists(
        st.fixed_dictionaries({"a": st.integers(0, 9), "b": ARRAY_VALUES}), min_size=1, max_size=12
    ),
    st.sampled_from([None, 1]),
    st.integers(20, 200),
)
def test_an_array_reads_the_same_in_blocks_of_any_size(work, monkeypatch, records, indent, size):
    monkeypatch.setattr(json_reader, "_QUERY_BLOCK_BYTES", size)
    text = json.dumps(records, indent=indent)
    assert rows(work.write("data", text), "a") == [{"a": record["a"]} for record in records]
    assert "not valid JSON" in refusal(work.write("data", text[:-1]), "a")
    assert "not valid JSON" in refusal(work.write("data", text[:-1] + ",]"), "a")
