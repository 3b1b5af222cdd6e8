"""A repeated get or keyed write takes a prepared way, which must answer as a first call does."""

import pytest

import partiql

ONE, A = {"N": "1"}, {"S": "a"}
ITEM = {"id": ONE, "sk": A, "n": {"N": "5"}}
KEYS = [
    {"id": ONE, "sk": A},
    {"id": {"N": "1.00"}, "sk": {"S": "a", "N": None}},
    {"id": {"N": "2"}, "sk": A},
    {"id": {"N": "1x"}, "sk": A},
    {"id": ONE, "sk": {"S": "a", "N": "1"}},
    {"id": ONE, "sk": A, "n": {"N": "5"}},
    {"id": ONE},
    {"id": ONE, "n": {"N": "5"}},
    {"id": {"N": 1}, "sk": A},
    {"id": ONE, "sk": {"S": b"a"}},
    {"id": ONE, "sk": {"S": ""}},
    {"id": ONE, "sk": {"S": "x" * 1025}},
    {"id": ONE, "sk": {"S": "\ud800"}},
    {"id": "1", "sk": None},
]


def statement(text, **more):
    return lambda db, key: db.execute_statement(
        f"{text} WHERE id = ? AND sk = ?", [*key.values()], **more
    )


def get(**more):
    return lambda db, key: db.get_item(TableName="app", Key=key, **more)


def batch(db, key):
    entry = {
        "Statement": "SELECT n FROM app WHERE id = ? AND sk = ?",
        "Parameters": [*key.values()],
    }
    return db.batch_execute_statement(Statements=[entry])


CALLS = {
    "get": get(),
    "projected get": get(ProjectionExpression="n"),
    "charged get": get(ReturnConsumedCapacity="TOTAL"),
    "select": statement("SELECT * FROM app"),
    "projected select": statement("SELECT n, absent FROM app"),
    "limited select": statement("SELECT * FROM app", Limit=1),
    "charged select": statement("SELECT * FROM app", ReturnConsumedCapacity="TOTAL"),
    "batch": batch,
    "update": statement("UPDATE app SET n = 5"),
}


def outcome(call, db, key):
    try:
        return call(db, key)
    except partiql.DynamoDBError as error:
        return type(error), error.message, error.hint


@pytest.fixture
def db(call):
    db = partiql.connect()
    db.sql("CREATE TABLE app (id NUMBER, sk STRING, PRIMARY KEY (id, sk))")
    db.put_item(TableName="app", Item=ITEM)
    call(db, KEYS[0])
    return db


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_later_call_answers_as_a_first_one_does(db, call):
    for key in KEYS:
        assert outcome(call, db, key) == outcome(call, db.copy(), key), key


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_table_that_was_dropped_or_made_again_is_noticed(db, call):
    for key in ("", "id NUMBER, sk STRING, PRIMARY KEY (id, sk)", "n NUMBER PRIMARY KEY"):
        db.sql("DROP TABLE IF EXISTS app")
        if key:
            db.sql(f"CREATE TABLE app ({key})")
            db.put_item(TableName="app", Item=ITEM | {"n": {"N": "6"}})
        fresh = db.copy()
        assert outcome(call, db, KEYS[0]) == outcome(call, fresh, KEYS[0])


def test_a_keyed_write_fares_alone_as_in_a_batch():
    """A batch checks the key and the actions in stages, and a lone write at once."""
    db = partiql.connect()
    db.sql("CREATE TABLE app (id NUMBER, sk STRING, PRIMARY KEY (id, sk))")
    db.put_item(TableName="app", Item=ITEM)
    for change in ("n = n + 1", "sk = 'b'", "n = absent", "n.m = 1"):
        for rest in ("", "AND n = 4", "AND sk.part = 1"):
            entry = {"Statement": f"UPDATE app SET {change} WHERE id = 1 AND sk = 'a' {rest}"}
            alone, staged = db.copy(), db.copy()
            (answer,) = staged.batch_execute_statement(Statements=[entry])["Responses"]
            result = outcome(lambda db, entry: db.execute_statement(**entry), alone, entry)
            assert result == {"Items": []} or result[1] == answer["Error"]["Message"]
            assert alone.scan(TableName="app") == staged.scan(TableName="app")
