import re
import shlex
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from partiql.formats import csv_layout, csv_reader
from partiql.formats.errors import TransferError
from partiql.formats.scanning import read_chunks

ROWS = [
    {"id": 1, "name": "Añn", "price": Decimal("1234.5"), "ok": True},
    {"id": 2, "name": "B, b", "price": Decimal("-2.25")},
]
BODY = '1,Añn,1234.5,true\n2,"B, b",-2.25,\n'
CLEAN = "id,name,price,ok\n" + BODY

SAVED_AS = {
    "clean": CLEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": "id\tname\tprice\tok\n1\tAñn\t1234.5\tTRUE\n2\tB, b\t-2.25\t\n",
    "semicolons": "id;name;price;ok\n1;Añn;1234.5;True\n2;B, b;-2.25;\n",
    "decimal commas": "id;name;price;ok\n1;Añn;1.234,5;true\n2;B, b;-2,25;\n",
    "spaced thousands": "id;name;price;ok\n1;Añn;1\u00a0234,5;true\n2;B, b;\u22122,25;\n",
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "exponents": CLEAN.replace("1234.5", "1.2345E+03"),
    "sep line": "sep=:\nid:name:price:ok\n1:Añn:1234.5:true\n2:B, b:-2.25:\n",
    "title": "Prices; in euros,,,\n,,,\n" + CLEAN,
    "comments": "# Exported: today\n# Source: the shop\n" + CLEAN,
    "blank rows": "\n" + CLEAN.replace("\n", "\n  \n,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "padded": 'id , name, price, ok\n1  , Añn , 1234.5, true\n2  , "B, b", -2.25, \n',
    "key in capitals": "ID,name,price,ok\n" + BODY,
    "all quoted": '"id","name","price","ok"\n"1","Añn","1234.5","true"\n"2","B, b","-2.25",""\n',
    "rows quoted": 'id,name,price,ok\n"1","Añn","1234.5","true"\n"2","B, b","-2.25",""\n',
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it(work, form):
    assert work.load(SAVED_AS[form]) == ROWS


def test_another_encoding_is_named(work):
    assert "--encoding" in work.refusal(CLEAN.encode("utf-16"))
    assert work.load(CLEAN.encode("utf-16"), "--encoding", "utf-16") == ROWS


def column(cells, separator=","):
    return f"id{separator}v\n" + "".join(f"{n}{separator}{c}\n" for n, c in enumerate(cells))


def values(rows):
    return [row.get("v") for row in rows]


@pytest.mark.parametrize(
    "cells",
    [
        ["12", "007"],
        ["12", "+4930123"],
        ["1e5", "12E3", "12"],
        ["1" * 40, "12"],
        ["1", "true"],
        ["1", "inf"],
        ["NA", "Ann"],
        ["1_000", "١٢"],
        ["192.168.100.200", "10.100.100.100"],
        ["555 123 456"],
        ["[1]", "[1"],
        [" a ", "'tis"],
        [*map(str, range(9000)), "none"],
    ],
    ids=lambda cells: cells[-1],
)
def test_a_column_stays_text(work, cells):
    assert values(work.load(column(cells))) == cells


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["9" * 38, "", "-0.50", " 3 "], [10**38 - 1, None, Decimal("-0.5"), 3]),
        (["1e5", "2.5"], [100000, Decimal("2.5")]),
        (["TRUE", "False"], [True, False]),
        (['"12"', '"13"'], ["12", "13"]),
        (["'=1+1", "'-5", "''=x"], ["=1+1", "-5", "'=x"]),
        (['"a\r\n\r\nb"'], ["a\r\n\r\nb"]),
        (['"[{""S"":""a""}]"', '"{""k"":{""NS"":[""1""]}}"', "[]"], [["a"], {"k": {1}}, []]),
        (['"{""SS"":[""a""]}"'], [{"a"}]),
        (['"[{""S"":""a""}]"', "[1.5]"], [[{"S": "a"}], [Decimal("1.5")]]),
    ],
)
def test_a_column_has_one_type(work, cells, expected):
    assert repr(values(work.load(column(cells)))) == repr(expected)


def test_the_summary_says_what_was_skipped_and_why_numbers_are_text(work):
    work.load("Report\n" + column(["1", "2", "12b"]))
    assert work.summary.endswith(
        "In data, skipped 1 row above the header; 'v' is text because line 5 has '12b'."
    )


@pytest.mark.parametrize(("cell", "separator"), [('"1,234"', ","), ("1,234", ";"), ("1.234", ";")])
def test_an_ambiguous_number_needs_a_choice(work, cell, separator):
    content, text = column(["5", cell], separator), cell.strip('"')
    assert f"line 3, attribute 'v': '{text}' is ambiguous" in work.refusal(content)
    mark, other = (",", ".") if "," in cell else (".", ",")
    assert values(work.load(content, "--decimal", mark)) == [5, Decimal("1.234")]
    assert values(work.load(content, "--decimal", other, "--replace")) == [5, 1234]
    assert values(work.load(content, "--text", "v", "--replace")) == ["5", text]


def test_one_column_settles_the_decimal_mark_of_another(work):
    assert work.load("id;a;b\n1;1.234;2,5\n") == [{"id": 1, "a": 1234, "b": Decimal("2.5")}]


def test_keys_take_the_types_of_the_table(work):
    work.create("id:S,n:N")
    assert work.load("ID,N\n12,007\n", key="id,n") == [{"id": "12", "n": 7}]
    assert "line 2, attribute 'n'" in work.refusal("id,n\n1,x\n", key="id,n")


def test_keys_of_indexes_take_their_types_too(work):
    work.db.sql("CREATE TABLE data (id BINARY PRIMARY KEY, zip STRING, GLOBAL INDEX by_zip (zip))")
    assert work.load("id,Zip\n'+w==,12345\n") == [{"id": b"\xfb", "zip": "12345"}]


def test_a_header_in_another_case_follows_the_table(work):
    work.load(CLEAN)
    assert work.load("ID,NAME,PRICE,OK\n" + BODY, "--replace") == ROWS


def test_a_new_key_takes_its_type_from_the_whole_column(work):
    work.load("id\n1\n2\nx\n")
    assert work.key() == "id:S"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,a,a\n1,2,3\n", "line 1: the header has 2 columns named 'a'"),
        ("ID,Id\n1,2\n", "line 1: the header has 2 columns named 'id'"),
        ("id,\n1,2\n", "line 2: this row has 2 cells, but the header has 1"),
        ("id,a\n1,2\n2,3,4\n", "line 3: this row has 3 cells, but the header has 2"),
        ("id,a\n1,2\n2\n", "line 3: this row has 1 cell, but the header has 2"),
        ('id,a\n1,"x\n2,y\n', "line 2: a quote opens here and never closes"),
        ('id,a\n1,"x"y\n', "line 2: text follows a closing quote"),
        ('id,a\n1,"x\ny"\n,z\n', "line 4, attribute 'id': the key is missing"),
        ("key;a\n1;2\n", "line 1: the header must name the key, 'id', but has 'key', 'a'"),
        ("field,label\nid,ID\nname,Name\n", "line 1: this row is as full as line 2"),
        ("id,a\n1,2\nid,a\n", "line 3: this row repeats the header"),
        ("id,a\n1,2\n2,3\nTotal,5\n", "line 4: the last row looks like totals"),
        ("id,a\n1,2\n2,(3)\n", "line 3, attribute 'a': '(3)' is ambiguous"),
        ('id,a\n1,"1,2"\n', "line 2, attribute 'a': '1,2' is ambiguous"),
    ],
)
def test_a_fault_is_named(work, content, message):
    assert f"data, {message}" in work.refusal(content)


def test_text_must_name_a_column(work):
    assert "--text names 'nmae'" in work.refusal(CLEAN, "--text", "nmae")


def test_format_overrides_the_content(work):
    assert work.load("{a},id\nx,1\n", "--format", "csv") == [{"id": 1, "{a}": "x"}]


@pytest.mark.parametrize(
    "encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-8-sig", "gb18030"]
)
@pytest.mark.parametrize("content", ["name,id\na,1\n", '{"name": "a", "id": 1}'])
def test_a_byte_order_mark_is_no_text(work, encoding, content):
    saved = ("\ufeff" + content).encode(encoding.removesuffix("-sig"))
    assert work.load(saved, "--encoding", encoding) == [{"id": 1, "name": "a"}]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["100", "null", "null"], [100, None, None]),
        (["NULL", "true"], [None, True]),
        (["null", '[{""S"":""a""}]', "{}"], [None, ["a"], {}]),
        (["null", "Ann"], ["null", "Ann"]),
        (["null"], ["null"]),
    ],
)
def test_the_console_writes_null_as_a_word(work, cells, expected):
    content = '"id","v"\n' + "".join(f'"{n}","{cell}"\n' for n, cell in enumerate(cells))
    assert work.load(content) == [{"id": n, "v": value} for n, value in enumerate(expected)]


def test_null_is_text_in_a_key_and_where_asked(work):
    rows = work.load("id,v\n1,null\nnull,2\n", "--text", "v")
    assert rows == [{"id": "1", "v": "null"}, {"id": "null", "v": "2"}]


def test_the_consoles_older_headings_give_the_types(work):
    content = (
        '"id (S)","v (N)","v (S)","ok (BOOL)","no (NULL)","ss (SS)","ns (NS)","m (M)"\n'
        '"1","007",,"true","true","{ ""a"", ""b"" }","{ 1, 2 }","{ ""k"" : { ""N"" : ""1"" } }"\n'
        '"2",,"12",,,,,\n'
    )
    assert work.load(content) == [
        {"id": "1", "v": 7, "ok": True, "no": None, "ss": {"a", "b"}, "ns": {1, 2}, "m": {"k": 1}},
        {"id": "2", "v": "12"},
    ]
    assert "no value of the type BOOL" in work.refusal("id (S),ok (BOOL)\n3,maybe\n")
    assert work.load("id,Size (S)\n1,2\n", "--replace")[0] == {"id": "1", "Size (S)": 2}


@pytest.mark.parametrize("separator", "\t|")
def test_stray_quotes_that_pair_up_need_a_choice(work, separator):
    content = column(['"Open', "b", '36"', "d"], separator)
    assert "line 2: a quote opens here and closes on line 4" in work.refusal(content)
    assert len(work.load(content, "--quotes", "enclose")) == 2
    rows = work.load(content, "--quotes", "literal", "--replace")
    assert values(rows) == ['"Open', "b", '36"', "d"]


def test_a_cell_of_several_lines_is_no_stray_quote(work):
    assert values(work.load(column(['"a\nb"'], "\t"))) == ["a\nb"]
    assert "--quotes literal" in work.refusal('id\ta\tb\n1\t"Open\t36"\n')
    assert "--quotes literal" in work.refusal('id\ta\n1\t"Big" screen\n')


@pytest.mark.parametrize("content", [BODY, CLEAN, SAVED_AS["semicolons"].partition("\n")[2]])
def test_columns_stand_in_for_a_header(work, content):
    assert work.load(content, "--columns", "id, name,price,ok") == ROWS


def test_columns_must_fit_the_rows(work):
    assert "give --columns" in work.refusal(BODY)
    assert "line 1: this row has 4 cells, but the list of columns has 2" in work.refusal(
        BODY, "--columns", "id,a"
    )


@pytest.mark.parametrize("cell", ["$12.50", "12 €", "5%", "12 kg"])
def test_the_summary_names_amounts_that_are_text(work, cell):
    assert values(work.load(column([cell]))) == [cell]
    assert f"'v' is text because line 2 has '{cell}'" in work.summary


def test_dates_that_are_not_iso_stay_text_with_a_note(work):
    assert work.load("id,day,iso\n1,14/03/2026,2026-03-14\n")[0]["day"] == "14/03/2026"
    assert "'day' has dates such as '14/03/2026'" in work.summary
    assert "iso" not in work.summary


@pytest.mark.parametrize("separator", ",;")
def test_a_stray_quote_swallows_no_rows_between_commas_either(work, separator):
    content = 'id,name\nA9,"Open\nA10,b\nA11,36"\nA12,d\n'.replace(",", separator)
    assert "line 2: a quote opens here and closes on line 4" in work.refusal(content)
    assert len(work.load(content, "--quotes", "literal")) == 4


def test_an_address_of_several_lines_is_one_cell(work):
    rows = work.load('id,address\n1,"12 Main St\nSpringfield, IL"\n')
    assert rows == [{"id": 1, "address": "12 Main St\nSpringfield, IL"}]


def test_typed_headings_take_null_and_a_column_that_was_added(work):
    rows = work.load("id (S),pay (N),ok (BOOL),s (S),added\n007,null,null,null,5\n")
    assert rows == [{"id": "007", "pay": None, "ok": None, "s": "null", "added": 5}]


@pytest.mark.parametrize("mark", ["NA", "N/A", "n/a", "#N/A", "NaN", "nan", " NA"])
def test_the_usual_marks_are_null_among_numbers_and_booleans(work, mark):
    rows = work.load(f"id,n,ok,s\n1,9,true,a\n2,{mark},{mark},{mark}\n3,100,{mark},b\n")
    assert rows[1] == {"id": 2, "n": None, "ok": None, "s": mark}
    assert [row["n"] for row in rows] == [9, None, 100]


@pytest.mark.parametrize("mark", ["-", "--", "\\N", "no data"])
def test_another_mark_is_named_with_the_option_that_reads_it(work, mark):
    content = f"id,v,s\n1,9,a\n2,{mark},{mark}\n3,{mark},b\n4,{mark},c\n"
    work.load(content)
    option = shlex.split(re.search(r"\((.+) reads that as NULL", work.summary)[1])
    assert work.load(content, *option, "--replace")[:2] == [
        {"id": 1, "v": 9, "s": "a"},
        {"id": 2, "v": None, "s": None},
    ]


def test_null_leaves_an_item_out_of_an_index(work):
    work.db.sql("CREATE TABLE data (id STRING PRIMARY KEY, v NUMBER, GLOBAL INDEX by_v (v))")
    assert work.load("id,v\nNA,NA\nb,2\n") == [{"id": "NA"}, {"id": "b", "v": 2}]


@pytest.mark.parametrize(
    ("content", "label"),
    [(",id,zip,n\n0,a,007,1.5\n1,b,12,\n", 0), ('"","id","zip","n"\n"1","a","12",1.5\n', "1")],
    ids=["pandas", "R"],
)
def test_a_column_without_a_heading_is_named_by_its_place(work, content, label):
    first = work.load(content)[0]
    assert (first["column1"], type(first["zip"]), first["n"]) == (label, str, Decimal("1.5"))
    assert work.load(content, "--columns", "row,id,zip,n", "--replace")[0]["row"] == label


def test_without_a_header_the_columns_are_numbered(work):
    assert work.load("1;a,b\n", "--no-header", "--separator", ";", key="column1") == [
        {"column1": 1, "column2": "a,b"}
    ]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (['"1,234.5"'], [Decimal("1234.5")]),
        (['"4,779,736"', '"710,231"'], [4779736, 710231]),
        (['"1.234,5"'], [Decimal("1234.5")]),
        (["5", "1 234"], [5, 1234]),
        (["5", "1.234.567"], [5, 1234567]),
    ],
)
def test_a_number_with_one_meaning_is_read(work, cells, expected):
    assert values(work.load(column(cells))) == expected


def test_thousands_in_one_column_settle_another_between_commas(work):
    assert work.load('id,a,v\n1,"4,779,736","1,234"\n')[0]["v"] == 1234
    assert "ambiguous" in work.refusal('id,a,v\n2,1.5,"1,234"\n')


CELLS = ["1", "-20", "0.50", "1.234", "007", "NA", "a", "'=a", "", " ", '""', '"1"', '"a,b"', "\0"]
CELLS += ['"a""b"', '5"', '"x\n"', '"1,234.5"', "true", "[1]", '"', "1,2", "\r"]


@settings(max_examples=100)
@given(
    st.lists(st.lists(st.sampled_from(CELLS), min_size=2, max_size=2), max_size=6),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(4, 40),
)
def test_the_shortcuts_agree_with_the_csv_module(work, monkeypatch, rows, end, size):
    def outcome(**options):
        try:
            found = read_chunks("data", None, print, {"format": "csv", "header": True, **options})
            return [item for chunk in found for item in chunk.stored]
        except TransferError as error:
            return str(error)

    work.write("data", "".join(",".join(row) + end for row in [["x", "y"], ["0", "0"], *rows]))
    with monkeypatch.context() as patch:
        patch.setattr(csv_layout, "_split", lambda *_: None)
        patch.setattr(csv_reader, "_MAX_KEPT_BYTES", 0)
        plain = outcome(null="unused")  # With a mark to look for, each cell goes to its parser.
    with monkeypatch.context() as patch:
        patch.setattr(csv_layout, "_BLOCK_CHARACTERS", size)
        assert outcome() == plain
