"""However an item is written, it is stored with the size that it has as a whole."""

import pytest

import partiql
from partiql.engine.storage.records import decode_record
from partiql.engine.storage.store import entries
from partiql.engine.values.validation import check_item
from tests.dynamodb.app_table import create_table, refusal, typed
from tests.dynamodb.builders import index

NESTED = {"M": {"町": {"L": [{"N": "1.50"}, {"NS": ["2", "1e1"]}, {"S": "東京"}]}}}
INSERT = "INSERT INTO app VALUE {'id': ?, '名前': ?, 'l': [1.0, {'k': <<'b', 'a'>>}], 'n': ?}"


@pytest.mark.parametrize(
    ("statement", "parameters"),
    [
        ("INSERT INTO app VALUE {'id': ?}", [{"S": "b"}]),
        ("INSERT INTO app VALUE {'id': 'b', 'e': ?}", [{"S": ""}]),
        (INSERT, [{"S": "b"}, NESTED, {"N": "-00.10"}]),
        ("UPDATE app SET n = ?, \"新\" = ? WHERE id = 'a'", [NESTED, NESTED]),
        ("UPDATE app REMOVE \"名前\", absent SET n = n + 1000 WHERE id = 'a'", None),
        ("UPDATE app SET l[1].k = ? REMOVE l[0] WHERE id = 'a'", [NESTED]),
    ],
)
@pytest.mark.parametrize("call", ["alone", "batch", "transaction"])
def test_the_stored_size_is_that_of_the_whole_item(statement, parameters, call):
    db = partiql.connect()
    db.sql("CREATE TABLE app (id STRING PRIMARY KEY)")
    db.execute_statement(INSERT, [{"S": "a"}, NESTED, {"N": "7"}])
    before = db.scan(TableName="app")["Items"]
    request = {"Statement": statement, "Parameters": parameters}
    if call == "alone":
        db.execute_statement(**request)
    elif call == "batch":
        db.batch_execute_statement(Statements=[request])
    else:
        db.execute_transaction(TransactStatements=[request])
    assert db.scan(TableName="app")["Items"] != before
    for _, record in entries(db._backend.store, db.schema("app").primary.space):
        size, item = decode_record(record)
        assert (item, size) == check_item(item)


def test_every_local_index_that_holds_an_item_counts_towards_its_size():
    db = partiql.connect()
    indexes = [index(name, f"pk / {name}") for name in ("one", "two")]
    types = dict.fromkeys(("pk", "sk", "one", "two"), "S")
    create_table(db, "app", types, "pk", "sk", LocalSecondaryIndexes=indexes)
    db.put_item(TableName="app", Item=typed(pk="a", sk="b", one="c", v="x" * 150_000))
    update = "UPDATE app SET two = 'd' WHERE pk = 'a' AND sk = 'b'"
    assert refusal(db.execute_statement, Statement=update).startswith("Item size to update")
