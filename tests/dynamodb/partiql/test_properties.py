from contextlib import suppress

from hypothesis import given, reject, settings
from hypothesis import strategies as st

import partiql
from partiql.engine import statement_cache as cache
from partiql.grammar.printer import value_to_sql
from tests.dynamodb.partiql.strategies import (
    KEYS,
    conditions,
    database,
    items,
    literal,
    numbers,
    texts,
)


def pages(db, statement, **options):
    response = db.execute_statement(statement, **options)
    yield from response["Items"]
    if "NextToken" in response:
        yield from pages(db, statement, **{**options, "NextToken": response["NextToken"]})


@settings(max_examples=150)
@given(st.lists(items, min_size=10, max_size=40), st.sampled_from(list(KEYS)), st.data())
def test_a_planned_read_gives_what_a_scan_gives_at_any_page_size(rows, source, data):
    db = database(rows)
    condition, limit = data.draw(conditions(*KEYS[source])), data.draw(st.integers(1, 12))
    try:
        planned = list(pages(db, f"SELECT * FROM {source} WHERE {condition}", Limit=limit))
    except partiql.ValidationException:
        reject()
    forced = f"SELECT * FROM {source} WHERE ({condition}) OR never = 1"
    assert db.sql(forced, strict=True).plan.access == f"scan {source}"
    assert planned == list(pages(db, forced))


writes = st.one_of(
    items.map(lambda row: f"INSERT INTO app VALUE {value_to_sql(partiql.from_python(row))}"),
    st.builds(
        "{} WHERE pk = '{}' AND sk = {}".format,
        st.sampled_from(["DELETE FROM app", "UPDATE app REMOVE g", "UPDATE app REMOVE h SET x = 1"])
        | st.builds(
            "UPDATE app SET {} = {}".format,
            st.sampled_from("ghx"),
            (texts | numbers).map(literal) | st.sampled_from(["x", "h + 1"]),
        ),
        texts,
        numbers,
    ),
)


@given(
    st.lists(items, min_size=15, max_size=30),
    st.lists(st.lists(writes, min_size=1, max_size=3), min_size=10, max_size=30),
)
def test_indexes_equal_a_rebuild_after_random_writes(rows, transactions):
    db = database(rows)
    for statements in transactions:
        with suppress(partiql.DynamoDBError):
            db.execute_transaction(TransactStatements=[{"Statement": text} for text in statements])
    rebuilt = database(list(db.sql("SELECT * FROM app")))
    for index in ("by_h", "by_g", "inverse"):
        everything = f"SELECT * FROM app.{index}"
        assert list(pages(db, everything)) == list(pages(rebuilt, everything))


SHAPES = [
    "SELECT * FROM app WHERE pk = @ AND sk BETWEEN @ AND @",
    "SELECT x /* it's @ */ FROM app -- don't\n WHERE pk IN [@, @] AND sk = -@ LIMIT @",
    "SELECT x[@], @ FROM app WHERE pk = @ AND pk = @ ORDER BY sk",
    "SELECT sk FROM app WHERE x = <<@, @>> OR attribute_type(x, @) OR x = {@: [@]}",
    "SELECT sk + @, COUNT(*) FROM app WHERE x LIKE @ GROUP BY sk + @ ORDER BY @",
    "SELECT * FROM app WHERE pk = @ AND sk = @ AND nosuch(@) = ?",
    "INSERT INTO app VALUE {'pk': @, 'sk': @, @: @}",
    "UPDATE app SET x = h + @, sk = @ WHERE pk = @ AND sk = @",
    "UPDATE app SET x = set_add(x, <<@>>) WHERE pk = @ AND sk = @ AND x[@] <> @",
    "DELETE FROM app WHERE pk = @ AND sk = @ AND @ < h",
]
FILLERS = [
    "'a'",
    "'ab'",
    "'N'",
    "'it''s\n'",
    "''",
    "0",
    "1",
    "2",
    "2.0",
    "0.0",
    "100",
    "1e200",
    "1e",
    '"x"',
    "'",
]


def outcome(run):
    try:
        return run()
    except partiql.DynamoDBError as error:
        return error.response, error.hint, str(error.span)


@settings(max_examples=150)
@given(st.lists(items, max_size=8), st.sampled_from(SHAPES), st.booleans(), st.data())
def test_cached_and_uncached_execution_agree(rows, shape, extended, data):
    def run(db, text):
        return outcome(lambda: list(db.sql(text)) if extended else db.execute_statement(text))

    parts = shape.split("@")
    fillers = st.sampled_from(FILLERS[:2] * 4 + FILLERS[5:8] * 4 + FILLERS)
    chosen = [data.draw(fillers) for _ in parts[1:]]
    statements = []
    for _ in range(6):
        chosen[data.draw(st.integers(0, len(chosen) - 1))] = data.draw(fillers)
        statements.append("".join(p + f for p, f in zip(parts, [*chosen, ""], strict=True)))

    warm, cold = database(rows), database(rows)
    cached = [run(warm, text) for text in statements * 2]
    for text, answer in zip(statements * 2, cached, strict=True):
        cache.clear()
        assert run(cold, text) == answer, text


def test_texts_of_one_shape_are_parsed_once():
    first, _ = cache.lookup("SELECT * FROM app WHERE pk = 'a' /* isn't */ AND sk > -1 AND l[0] = 1")
    same, values = cache.lookup(
        "SELECT * FROM app WHERE pk = 'b''c' /* isn't */ AND sk > -2.50 AND l[0] = 3"
    )
    other, _ = cache.lookup("SELECT * FROM app WHERE pk = 'a' /* isn't */ AND sk > -1 AND l[1] = 1")
    assert same is first and other is not first
    assert values == [{"S": "b'c"}, {"N": "-2.5"}, {"N": "3"}]
