import datetime
import sys
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings

import partiql
from partiql.formats import arrow, parquet
from partiql.shell.transfer import run_export
from tests.formats.test_round_trips import fill, numbers, tables, texts, through_file
from tests.formats.test_scanning import refusal, rows


def items_of(*rows):
    return [partiql.from_python(row)["M"] for row in rows]


def column(*values):
    return arrow.to_arrow(["v"], items_of(*({"v": value} for value in values)))["v"]


@pytest.mark.parametrize(
    ("values", "type"),
    [
        ([-(2**63), None, 2**63 - 1], pa.int64()),
        ([2**63], pa.decimal128(38, 0)),
        ([Decimal("0.1"), 12], pa.decimal128(38, 1)),
        ([10**37, Decimal("0.25")], pa.decimal256(40, 2)),
        ([b"a", None], pa.binary()),
        ([None], pa.null()),
        ([[1], []], pa.list_(pa.int64())),
        ([{"a": "x"}], pa.struct({"a": pa.string()})),
    ],
)
def test_a_column_has_the_type_that_holds_it_exactly(values, type):
    assert (column(*values).type, column(*values).to_pylist()) == (type, values)


def test_what_no_type_holds_is_json_text():
    assert column(1, "1", [True]).to_pylist() == ["1", '"1"', "[true]"]
    assert column([1, "a"]).to_pylist() == [["1", '"a"']]
    assert column(10**80).to_pylist() == [str(10**80)]
    assert column({}).to_pylist() == ["{}"]


def test_pandas_keeps_numbers_exact():
    frame = arrow.to_pandas(
        ["none", "big"],
        items_of({"big": 2**62 + 1, "d": Decimal("0.1"), "mixed": 1}, {"mixed": "a"}),
    )
    assert list(frame.columns) == ["none", "big", "d", "mixed"]
    assert (frame.big[0], frame.d[0], list(frame.mixed)) == (2**62 + 1, Decimal("0.1"), [1, "a"])
    assert frame.big.isna()[1]
    assert list(arrow.to_pandas(["a"], []).columns) == ["a"]


@settings(max_examples=15)
@given(tables(texts | numbers))
def test_mixed_text_and_numbers_come_back(work, table):
    assert fill(work, table) == through_file(work, "parquet")


def test_every_type_comes_back(work):
    row = {"b": b"\xff", "ns": {1, 2}, "m": {"ss": {"a"}, "l": [{"x": Decimal("0.5")}, None, 1]}}
    assert fill(work, [row, {"ok": True, "l": []}]) == through_file(work, "parquet")


def test_duckdb_reads_an_export(work):
    import duckdb

    fill(work, [{"price": Decimal("0.1"), "at": {"city": "Oslo"}}] * 3)
    run_export(work.db, ["data", "out.parquet"])
    query = "SELECT \"at\".city, sum(price) FROM 'out.parquet' GROUP BY 1"
    assert duckdb.sql(query).fetchall() == [("Oslo", Decimal("0.3"))]


def test_the_types_of_other_programs(work):
    noon = datetime.datetime(2026, 3, 1, 12)
    columns = {
        "id": pa.array([1], pa.uint8()),
        "f": pa.array([0.1], pa.float32()),
        "utc": pa.array([noon], pa.timestamp("ns", "Asia/Tokyo")),
        "naive": pa.array([noon.replace(microsecond=5000)], pa.timestamp("ms")),
        "day": pa.array([noon.date()]),
        "map": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
        "kind": pa.array(["a"]).dictionary_encode(),
        "vector": pa.array([[1.5, 2]], pa.list_(pa.float64(), 2)),
        "none": pa.array([None], pa.string()),
    }
    pq.write_table(pa.table(columns), "data")
    work.run("data", "--key", "id")
    assert work.rows() == [
        {
            "id": 1,
            "f": Decimal("0.1"),
            "utc": "2026-03-01T12:00:00Z",
            "naive": "2026-03-01T12:00:00.005",
            "day": "2026-03-01",
            "map": {"k": 1},
            "kind": "a",
            "vector": [Decimal("1.5"), 2],
        }
    ]
    db = partiql.connect(files=True)
    assert list(db.sql("SELECT kind, absent FROM 'data'").items()) == [{"kind": {"S": "a"}}]
    assert list(db.sql("SELECT VALUE count(*) FROM 'data'")) == [1]


def test_a_fault_names_its_row(work):
    pq.write_table(pa.table({"id": [1, 2], "x": [1.0, float("inf")]}), "data")
    assert "data, row 2, attribute 'x'" in work.refused("data", "--key", "id")
    whole = (work.folder / "data").read_bytes()
    assert "cut short" in work.refusal(whole[:-1])
    assert "not valid Parquet" in work.refusal(whole[:5] + bytes(100) + whole[105:])


@pytest.mark.parametrize(
    "limit",
    ["MAX_FOOTER_BYTES", "MAX_GROUP_BYTES", "MAX_LIST_VALUES", "MAX_ROWS_PER_BYTE", "MAX_COLUMNS"],
)
def test_a_file_past_a_limit_is_refused_by_its_metadata(work, monkeypatch, limit):
    pq.write_table(pa.table({"id": [1], "l": [[1, 2]]}), "data")
    monkeypatch.setattr(parquet, limit, 0)
    assert "over 0" in work.refused("data", "--key", "id")


@pytest.mark.parametrize("limit", ["_MAX_BATCH_BYTES", "_MAX_BATCH_VALUES"])
def test_a_row_is_measured_before_it_is_unpacked(work, monkeypatch, limit):
    pq.write_table(pa.table({"id": [1], "l": [["text"] * 100]}), "data")
    monkeypatch.setattr(parquet, limit, 99)
    assert "attribute 'l': this record is far too large" in work.refused("data", "--key", "id")


def test_a_missing_extra_gives_the_command(work, monkeypatch):
    work.create()
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(partiql.TransferError, match="pip install pyarrow"):
        run_export(work.db, ["data", "out.parquet"])
    assert not (work.folder / "out.parquet").exists()


def from_duckdb(work, expression):
    import duckdb

    duckdb.sql(f"COPY (SELECT 1 AS id, {expression} AS v) TO '{work.folder}/data' (FORMAT parquet)")
    return "data", "--key", "id"


def test_int96_times_neither_wrap_nor_lose_digits(work):
    far = pa.array([datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1)])
    columns = {"id": [1, 2], "far": far, "l": pa.array([[1], None], pa.list_(pa.timestamp("ns")))}
    pq.write_table(pa.table(columns), "data", use_deprecated_int96_timestamps=True)
    work.run("data", "--key", "id")
    assert work.rows() == [
        {"id": 1, "far": "9999-12-31T00:00:00", "l": ["1970-01-01T00:00:00.000000001"]},
        {"id": 2, "far": "0001-01-01T00:00:00"},
    ]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("['infinity'::TIMESTAMP, '-infinity', NULL]", ["infinity", "-infinity", None]),
        (
            "{'d': '-infinity'::DATE, 'n': 'infinity'::TIMESTAMP_NS}",
            {"d": "-infinity", "n": "infinity"},
        ),
        ("[INTERVAL '14 months 2 days 3.5 seconds', INTERVAL '0 days']", ["P14M2DT3.5S", "PT0S"]),
        ("MAP {'k'::BLOB: MAP {true: MAP {1.5: 1}}}", {"k": {"true": {"1.5": 1}}}),
        ("'nan'::DOUBLE", None),
        ("{'x': 'nan'::FLOAT, 'y': NULL::INT}", {"x": None}),
        ("['{\"a\": 1}'::JSON]", [{"a": 1}]),
        ("'00000000-0000-0000-0000-000000000001'::UUID", "00000000-0000-0000-0000-000000000001"),
    ],
)
def test_duckdbs_types(work, expression, value):
    work.run(*from_duckdb(work, expression))
    assert work.rows() == [{"id": 1, "v": value}]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("MAP {'\\xFF'::BLOB: 1}", "keys are binary"),
        ("MAP {[1]: 1}", "keys are lists"),
        ("TIMESTAMP '200000-01-01'", "out of the range"),
        ("TIME '24:00:00'", "out of the range"),
        ("1::VARIANT", "VARIANT"),
    ],
)
def test_a_type_without_a_counterpart_is_named(work, expression, message):
    refusal = work.refused(*from_duckdb(work, expression))
    assert "attribute 'v'" in refusal and message in refusal
    assert rows("data", "id") == [{"id": 1}]


def test_pandas_types(work):
    import pandas

    months, late = (
        pandas.period_range("2026-01", periods=1, freq="M"),
        pandas.to_timedelta(["-1.5s"]),
    )
    pandas.DataFrame(
        {"month": months, "late": late, "bin": pandas.interval_range(0, 1)}
    ).to_parquet("data")
    assert rows("data", "month", "late") == [{"month": "2026-01", "late": "-PT1.5S"}]
    assert "extension 'pandas.interval'" in refusal("data")


def test_an_extension_that_no_library_has_registered_is_named(work):
    field = pa.field("v", pa.int64(), metadata={"ARROW:extension:name": "acme.money"})
    pq.write_table(pa.table([[1]], schema=pa.schema([field])), "data")
    assert "extension 'acme.money'" in refusal("data")


SALES = [
    {"id": 1, "year": 2025, "city": "a/b c"},
    {"id": 2, "year": 2026, "city": "007"},
    {"id": 3, "year": 2026},
]


def test_a_partitioned_dataset_keeps_its_partition_columns(work):
    pq.write_to_dataset(pa.Table.from_pylist(SALES), "sales", partition_cols=["year", "city"])
    work.write("sales/_SUCCESS", "")
    files = list(map(str, sorted(work.folder.glob("sales/*/*/*.parquet"))))
    assert rows("sales") == rows("sales/**/*.parquet") == SALES
    assert rows("sales", "year") == [{"year": row["year"]} for row in SALES]
    assert rows(files[0]) == SALES[:1]
    work.run("sales", "--key", "id")
    work.run(*files, "--key", "id", "--table", "listed")
    assert work.rows("sales") == work.rows("listed") == SALES
    work.write("sales/_delta_log/0.json", "{}")
    assert "Delta" in refusal("sales")


def test_text_files_may_be_partitioned_too(work):
    work.write("logs/day=1/a.csv", "n\n5\n")
    work.write("logs/day=2/a.csv", "n\n6\n")
    work.run("logs", "--key", "day:S")
    assert work.rows("logs") == [{"day": "1", "n": 5}, {"day": "2", "n": 6}]
    assert rows("logs/day=1/*") == [{"day": 1, "n": 5}]
    assert rows("logs/day=1/a.csv") == [{"n": 5}]
