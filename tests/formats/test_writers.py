import csv
import io
import json

import pytest

from partiql.formats import writers
from partiql.formats.writers import WRITERS

ITEM = {"n": {"N": "-" + "9" * 38}, "id": {"S": "a"}, "b": {"B": b"\xff"}, "s": {"NS": ["1", "2"]}}


def written(format, items, columns=(), open_columns=True, terminal=False):
    out = io.StringIO()
    out.isatty = lambda: terminal
    assert WRITERS[format](iter(items), out, columns, open_columns) == len(items)
    return out.getvalue()


def test_json_has_exact_numbers_and_the_key_first():
    line = f'{{"id":"a","n":-{"9" * 38},"b":"/w==","s":[1,2]}}'
    assert written("jsonl", [ITEM], ["id"]) == line + "\n"
    assert written("json", [ITEM, ITEM], ["id"]) == f"[\n  {line},\n  {line}\n]\n"
    assert written("json", []) == "[]\n"


@pytest.mark.parametrize("format", WRITERS)
def test_no_control_reaches_a_terminal(format):
    text = "\x1b\x7f\x9b\u202e\u2066"
    output = written(format, [{text: {"S": text}}], terminal=format in ("csv", "tsv"))
    assert output.replace("\n", "").isprintable()
    if format == "jsonl":
        assert json.loads(output) == {text: text}


def test_csv_has_the_columns_of_every_row(monkeypatch):
    monkeypatch.setattr(writers, "_SPOOL_BYTES", 100)
    items = [{"id": {"N": str(n)}} for n in range(600)] + [{"late": {"S": "x\ny"}}]
    rows = list(csv.reader(io.StringIO(written("csv", items, ["first"]))))
    assert (rows[0], rows[600], rows[601]) == (
        ["first", "id", "late"],
        ["", "599", ""],
        ["", "", "x\ny"],
    )


def test_csv_keeps_a_row_that_has_no_value():
    assert written("csv", [{}, {"a": {"NULL": True}}], ["a"], False) == 'a\n""\n""\n'


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@a", "\t=1", "\r=1", " =1", "＝1"])
def test_csv_guards_formulas_but_not_numbers(text):
    output = written("csv", [{text: {"S": text}, "n": {"N": "-1"}}])
    rows = list(csv.reader(io.StringIO(output, newline="")))
    assert rows == [["'" + text, "n"], ["'" + text, "-1"]]


def test_a_named_csv_column_is_marked_as_text_however_late_it_starts():
    items = [{"id": {"N": str(n)}, "late": {"NULL": True}} for n in range(1000)]
    items.append({"id": {"N": "1000"}, "late": {"S": "[1,2]"}})
    out = io.StringIO()
    assert WRITERS["csv"](items, out, ["id", "late"], False) == 1001
    assert out.getvalue().splitlines()[::1001] == ['id,"late"', '1000,"[1,2]"']
