"""A GetItem tries the table of the one before it first. That must never change its answer."""

import pytest

import partiql

ITEM = {"id": {"N": "1"}, "sk": {"S": "a"}, "n": {"N": "5"}}
KEYS = [
    {"id": {"N": "1"}, "sk": {"S": "a"}},
    {"id": {"N": "1.00"}, "sk": {"S": "a", "N": None}},
    {"id": {"N": "2"}, "sk": {"S": "a"}},
    {"id": {"N": "1"}, "sk": {"S": "a", "N": "1"}},
    {"id": {"N": "1"}, "sk": {"S": "a"}, "n": {"N": "5"}},
    {"id": {"N": "1"}, "n": {"N": "5"}},
    {"id": {"N": 1}, "sk": {"S": "a"}},
    {"id": {"N": "1"}, "sk": {"S": "\ud800"}},
    {"id": "1", "sk": None},
]


def outcome(db, key):
    try:
        return db.get_item(TableName="app", Key=key)
    except partiql.DynamoDBError as error:
        return type(error), error.message


@pytest.fixture
def db():
    db = partiql.connect()
    db.sql("CREATE TABLE app (id NUMBER, sk STRING, PRIMARY KEY (id, sk))")
    db.put_item(TableName="app", Item=ITEM)
    assert outcome(db, KEYS[0]) == {"Item": ITEM}
    return db


@pytest.mark.parametrize("key", KEYS, ids=ascii)
def test_a_later_get_answers_as_a_first_one_does(db, key):
    assert outcome(db, key) == outcome(db.copy(), key)


def test_a_table_that_was_made_again_is_read(db):
    db.sql("DROP TABLE app")
    assert outcome(db, KEYS[0])[0] is partiql.ResourceNotFoundException
    db.sql("CREATE TABLE app (n NUMBER PRIMARY KEY)")
    db.put_item(TableName="app", Item=ITEM)
    assert outcome(db, KEYS[0])[0] is partiql.ValidationException
    assert outcome(db, {"n": {"N": "5"}}) == {"Item": ITEM}
