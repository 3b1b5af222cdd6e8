import gzip
import json
from decimal import Decimal

import pytest

from partiql.formats import files, json_values

PLAIN = [{"id": "a", "n": 1}, {"id": "b", "n": 2}]
TYPED = [{"id": {"S": "a"}, "n": {"N": "1"}}, {"id": {"S": "b"}, "n": {"N": "2"}}]
PUTS = [{"PutRequest": {"Item": item}} for item in TYPED]


def lines(records, end="\n", **options):
    return "".join(json.dumps(record, **options) + end for record in records)


FORMS = {
    "array": PLAIN,
    "lines": lines(PLAIN),
    "indented objects": lines(PLAIN, indent=2),
    "BOM, CRLF and blank lines": "\ufeff" + lines(PLAIN, "\r\n \r\n"),
    "typed array": TYPED,
    "typed lines": lines(TYPED),
    "export lines": lines({"Item": item} for item in TYPED),
    "gzip": gzip.compress(lines({"Item": item} for item in TYPED).encode()),
    "scan": {"Count": 2, "Items": TYPED, "ScannedCount": 2, "ConsumedCapacity": None},
    "scan pages": lines({"Items": [item], "LastEvaluatedKey": {}} for item in TYPED),
    "document client's scan": {"Items": PLAIN, "$metadata": {}},
    "batch": {"data": PUTS},
    "batch input": {"RequestItems": {"data": PUTS}, "ReturnConsumedCapacity": "NONE"},
    "batches": lines({"data": [put]} for put in PUTS),
    "puts": PUTS,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_items(work, form):
    assert work.load(FORMS[form]) == PLAIN


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("chunk", [1, 3, 7])
def test_a_buffer_may_end_anywhere(work, form, chunk, monkeypatch):
    monkeypatch.setattr(json_values, "_CHUNK", chunk)
    assert work.load(FORMS[form]) == PLAIN


@pytest.mark.parametrize(
    "wrap",
    [
        lambda items: items,
        lambda items: {"Count": len(items), "Items": items},
        lambda items: {"data": [{"PutRequest": {"Item": item}} for item in items]},
        lambda items: {"RequestItems": {"data": [{"PutRequest": {"Item": i}} for i in items]}},
    ],
)
def test_a_document_may_be_longer_than_a_record(work, wrap, monkeypatch):
    monkeypatch.setattr(files, "MAX_RECORD_CHARACTERS", 300)
    monkeypatch.setattr(json_values, "_CHUNK", 50)
    assert len(work.load(wrap([{"id": {"N": str(n)}} for n in range(100)]))) == 100


def test_numbers_stay_exact(work):
    digits = "1234567890123456789012345678901234567.8"
    (row,) = work.load(f'{{"id": {"9" * 38}, "x": {digits}, "tiny": 1e-130}}')
    assert row == {"id": 10**38 - 1, "x": Decimal(digits), "tiny": Decimal("1e-130")}
    assert work.key() == "id:N"


@pytest.mark.parametrize(
    "record",
    [
        {"id": "a", "sizes": {"S": "small"}, "grade": {"N": "1"}},
        {"id": "a", "Items": [{"id": {"S": "b"}}]},
        {"id": "a", "Item": {"id": "b"}},
        {"id": "a", "Keys": {}, "Metadata": {}},
        {"id": "a", "Statement": "SELECT"},
    ],
)
def test_a_plain_item_may_look_like_something_else(work, record):
    assert work.load(record) == [record]


def test_a_key_may_be_named_item(work):
    assert work.load({"Item": {"S": "a"}}, key="Item") == [{"Item": "a"}]


def test_jsonl_takes_every_object_as_an_item(work):
    assert work.load({"Statement": "a"}, "--format", "jsonl", key="Statement") == [
        {"Statement": "a"}
    ]


def test_binary_is_base64(work):
    typed = {"id": {"B": "/w=="}, "l": {"L": [{"M": {"s": {"BS": ["AA=="]}}}]}}
    assert work.load(typed) == [{"id": b"\xff", "l": [{"s": {b"\0"}}]}]
    assert work.load({"id": "AA=="})[0] == {"id": b"\0"}


def test_a_batch_fills_several_tables(work):
    work.run(work.write("b.json", {"one": PUTS, "two": PUTS[:1]}), "--key", "id")
    assert (work.rows("one"), work.rows("two")) == (PLAIN, PLAIN[:1])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ('{"id": "b", "n": 1, "n": 2}', "line 2, attribute 'n': it appears twice"),
        ('{"id": "b", "n": 1, "n": true}', "line 2, attribute 'n': it appears twice"),
        ('{"id": "b", "n": Infinity}', "line 2, attribute 'n': The parameter cannot be converted"),
        ('{"id": "b", "n": [1e999999999999]}', "line 2, attribute 'n': Number overflow"),
        ('{"id": "b", "n": 1e99999999999999999999}', "line 2: a number's exponent"),
        ('{"id": "b", "n": %s}' % ("7" * 39), "line 2, attribute 'n': Attempting to store more"),
        ('{"id": "b", "s": "\\ud800"}', "line 2, attribute 's'"),
        ('{"id": "b", "": 1}', "line 2, attribute '': Empty attribute name"),
        ('{"id": 2}', "line 2, attribute 'id': One or more parameter values were invalid: Type"),
        ('{"id": ""}', "line 2, attribute 'id'"),
        ('{"id": {"S": "b"}}', "line 2, attribute 'id'"),
        ('{"ID": "b"}', "line 2, attribute 'id': the key is missing; this item has 'ID'"),
        ('{"id": "a"}', "line 2: duplicate key: id = 'a'"),
        ('{"id": "b",\n"n": 1,}', "line 3: not valid JSON: JSON allows no comma before '}'"),
        ('{"id": "b', "line 2: not valid JSON: Unterminated string"),
        ("// note", "line 2: not valid JSON: JSON allows no comment"),
        ("5", "line 2: an item must be an object"),
    ],
)
def test_a_bad_plain_record_is_named(work, second, message):
    assert f"data, {message}" in work.refusal('{"id": "a"}\n' + second)


@pytest.mark.parametrize(
    "value",
    [{"NS": ["5.0", "5"]}, {"B": "not base64"}, {"z": "a"}, {"S": 1}, {"SS": [1]}, {}, "bare"],
)
def test_a_bad_typed_value_is_named(work, value):
    content = lines([{"Item": TYPED[0]}, {"Item": {"id": {"S": "b"}, "bad": value}}])
    assert work.refusal(content).startswith("data, line 2, attribute 'bad': ")


def test_lines_are_counted_across_buffers(work):
    records = [{"id": n, "padding": "x" * 50} for n in range(3000)] + [{"id": 0}]
    assert "line 12003: duplicate key" in work.refusal({"Items": records})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"Metadata": {}, "Keys": TYPED[0], "NewImage": TYPED[0]}, "incremental export"),
        ({"Records": [{"dynamodb": {"Keys": TYPED[0]}}]}, "changes rather than items"),
        ({"data": [*PUTS, {"DeleteRequest": {"Key": TYPED[0]}}]}, "DeleteRequest"),
        ([{"Statement": "DELETE FROM t", "Parameters": []}], "statements rather than items"),
        (lines([{"Items": TYPED}, {"id": "c"}]), "began as scan output"),
        ('{"Items": [], "Items": [{"id": 1}]}', "appears twice"),
        ('[{"id": 1}', "at the end of the line or file"),
        ('```json\n{"id": 1}\n```', "code fence"),
        (gzip.compress(lines(PLAIN).encode(), mtime=0)[:-9], "gzip data is damaged"),
        ('{"id": "é"}'.encode("cp1252"), "--encoding"),
    ],
)
def test_other_files_are_refused_by_name(work, content, message):
    assert message in work.refusal(content)


@pytest.mark.parametrize(
    "start", ['{"id": "', '[{"id": "', "id\n", 'id\n"', '$ion_1_0 {Item:{id:"']
)
def test_an_endless_record_is_refused(work, start):
    assert "far too large" in work.refusal(start + "x" * (files.MAX_RECORD_CHARACTERS + 1))


def test_a_record_of_countless_values_is_refused_unread(work):
    assert "far too large" in work.refusal('{"id": 1, "l": [' + "1," * 1_500_000 + "1]}")


def test_the_densest_item_is_still_read(work):
    assert len(work.load({"id": 1, "s": "," * 409_000})[0]["s"]) == 409_000


@pytest.mark.parametrize("depth", [40, 100_000])
def test_deep_nesting_is_refused(work, depth):
    assert "nested" in work.refusal('{"id": 1, "l": ' + "[" * depth + "]" * depth + "}")


def test_a_gzip_bomb_is_refused(work):
    assert "unpack it first" in work.refusal(gzip.compress(b" " * 10_000_000))


def test_a_gzip_bomb_is_refused_before_any_row_is_parsed(work):
    assert "unpack it first" in work.refusal(gzip.compress(b"id\n1,2\n" + b"1\n" * 5_000_000))


def test_data_pipeline_spells_the_types_its_own_way(work):
    record = {
        "id": {"s": "a"},
        "m": {"m": {"n": {"n": "1"}, "l": {"l": [{"bOOL": True}, {"nULLValue": True}]}}},
        "ss": {"sS": ["x"]},
        "b": {"b": "AA=="},
    }
    expected = {"id": "a", "m": {"n": 1, "l": [True, None]}, "ss": {"x"}, "b": b"\0"}
    assert work.load(lines([record])) == [expected]


def test_a_buffer_of_node_is_binary(work):
    buffer, other = ({"type": "Buffer", "data": data} for data in ([104, 105], [256]))
    plain = lines([{"id": 1, "l": [buffer, other]}])
    assert work.load(plain) == [{"id": 1, "l": [b"hi", other]}]
    typed = lines([{"id": {"N": "1"}, "b": {"B": buffer}, "bs": {"BS": [buffer]}}])
    assert work.load(typed, "--replace") == [{"id": 1, "b": b"hi", "bs": {b"hi"}}]


def test_a_file_may_turn_remarkable_after_many_plain_lines(work):
    plain = lines({"id": n, "padding": "x" * 50} for n in range(2000))
    assert "line 2003: duplicate key" in work.refusal(plain + '{"id":\n-1}\n{"id": 7}')
    assert "line 2002: duplicate key" in work.refusal(plain + '\n{"id": 7}')
    assert len(work.load(plain + '{"id":\n-1, "a": 1, "a": 1}')) == 2001


def test_nan_as_python_writes_it_is_null(work):
    content = lines([{"id": 1, "n": float("nan"), "l": [float("nan")], "s": "NaN"}])
    assert work.load(content) == [{"id": 1, "n": None, "l": [None], "s": "NaN"}]
