import gc
import tracemalloc
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

import partiql
from partiql.engine import execution, statement_cache
from partiql.engine.statement_cache import lookup
from partiql.grammar.printer import value_to_sql


def shop(key="NUMBER"):
    db = partiql.connect()
    db.sql(f"CREATE TABLE shop (id {key} PRIMARY KEY)")
    return db


def test_each_database_keeps_its_own_plan():
    numbers, texts = shop(), shop("STRING")
    numbers.sql("INSERT INTO shop VALUE {'id': 1}")
    texts.sql("INSERT INTO shop VALUE {'id': 'a'}")
    with patch.object(execution, "PreparedStatement", wraps=execution.PreparedStatement) as planned:
        for _ in range(5):
            for db, key in ((numbers, 1), (texts, "a")):
                assert list(db.sql("SELECT id FROM shop WHERE id = ? LIMIT 3", [key])) == [
                    {"id": key}
                ]
    assert planned.call_count == 2


@pytest.mark.parametrize(
    "text",
    [
        "DELETE FROM shop WHERE id <> {}",
        "DELETE FROM shop WHERE attribute_exists({})",
        "SELECT * FROM shop WHERE name = {} AND nope(1)",
        "SELECT * FROM shop WHERE name = {} ORDER BY ID LIMIT 1",
        "SELECT * FROM shop WHERE id > {}",
        "UPDATE shop SET n = CAST({} AS NUMBER) WHERE id = 1",
        "EXPLAIN SELECT * FROM shop WHERE name = {}",
    ],
)
def test_a_statement_is_answered_as_if_no_other_had_come_before(text):
    def outcome(literal):
        try:
            result = db.sql(text.format(literal))
            return list(result), result.warnings
        except partiql.DynamoDBError as error:
            return error.message, error.hint, repr(error.span)

    db = shop()
    db.sql("INSERT INTO shop VALUE {'id': 1}, {'id': 2, 'name': 'x'}")
    statement_cache.clear()
    alone = outcome("'b'")
    statement_cache.clear()
    assert outcome("'a long secret'") != alone
    assert outcome("'b'") == alone


def test_long_lists_do_not_fill_the_memory(monkeypatch):
    monkeypatch.setattr(statement_cache, "MAX_CACHE_BYTES", 1_000_000)
    db = shop()
    db.sql("SELECT * FROM shop WHERE id IN (1, 2) LIMIT 1")
    tracemalloc.start()
    try:
        for count in range(200, 225):
            db.sql(f"SELECT * FROM shop WHERE id IN {list(range(count))} LIMIT 1")
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 3_000_000
    finally:
        tracemalloc.stop()


NAMES = st.text("a':,{ é", min_size=1, max_size=3)
SCALARS = st.one_of(
    st.none(), st.booleans(), st.integers(), NAMES, st.decimals(-9, 9, places=2).filter(bool)
)
VALUES = st.recursive(
    SCALARS | st.sets(NAMES, min_size=1),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)


@given(
    st.dictionaries(NAMES, VALUES, max_size=3), st.integers(0, 60), st.sampled_from(" ,'}]:-1<e.x")
)
def test_an_item_read_as_one_literal_is_what_the_parser_makes_of_it(item, place, slip):
    def outcome(start, text):
        try:
            db.execute_statement(f"{start} shop VALUE {text}")
            return list(db.sql("DELETE FROM shop RETURNING *").items())
        except partiql.DynamoDBError as error:
            return error.message

    db, clean = shop(), value_to_sql(partiql.from_python({"id": 1} | item))
    assert len(lookup(f"INSERT INTO shop VALUE {clean}")[1]) == 1
    for text in (clean, clean[:place] + slip + clean[place:], clean[:place] + clean[place + 1 :]):
        # A comment keeps the statement from the quick reader.
        assert outcome("INSERT    INTO", text) == outcome("INSERT/**/INTO", text)


@pytest.mark.parametrize("start", ["insert  into shop\n\tvalue\n", "INSERT INTO shop VALUES"])
def test_an_item_is_one_literal_however_the_statement_is_spaced(start):
    db, text = shop(), start + "{'id': 1,\n 'a': 2}"
    assert len(lookup(text, extended=True)[1]) == 1
    db.sql(text)
    assert list(db.sql("SELECT * FROM shop")) == [{"id": 1, "a": 2}]


def test_an_item_with_binary_or_exponents_is_one_literal_too():
    db, text = shop(), "INSERT INTO shop VALUE {'id': 1E+2, 'n': -.5e-1, 'b': <<x'00fF'>>}"
    assert len(lookup(text, extended=True)[1]) == 1
    with pytest.raises(partiql.ValidationException):
        db.execute_statement(text)
    db.sql(text)
    assert list(db.sql("DELETE FROM shop RETURNING *").items()) == [
        {"id": {"N": "100"}, "n": {"N": "-0.05"}, "b": {"BS": [b"\0\xff"]}}
    ]
