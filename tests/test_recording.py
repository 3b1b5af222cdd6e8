"""`db.record()`."""

import pytest

import partiql
from tests.test_docs import blocks

T = {"TableName": "my.orders"}


@pytest.fixture
def db():
    with partiql.connect() as db:
        db.sql('CREATE TABLE "my.orders" (id NUMBER PRIMARY KEY)')
        db.sql('CREATE INDEX by_state ON "my.orders" (st STRING)')
        items = [
            {"id": {"N": str(n)}, "st": {"S": "open" if n < 3 else "done"}, "who": {"S": f"c{n}"}}
            for n in range(10)
        ]
        db.load("my.orders", items)
        yield db


def summary(call):
    names = "operation index access items_read items_returned read_units write_units error"
    return tuple(getattr(call, name) for name in names.split())


def test_each_call_has_its_path_and_its_cost(db):
    key = {"id": {"N": "1"}}
    by_state = """SELECT * FROM "my.orders".by_state WHERE st = 'open'"""
    with db.record() as calls:
        db.get_item(**T, Key=key)
        db.execute_statement(by_state)
        db.execute_statement('SELECT * FROM "my.orders" WHERE id = 1', ConsistentRead=True)
        db.batch_get_item(RequestItems={"my.orders": {"Keys": [key, {"id": {"N": "99"}}]}})
        with pytest.raises(partiql.ConditionalCheckFailedException):
            db.put_item(**T, Item=key, ConditionExpression="attribute_not_exists(id)")
        db.transact_write_items(TransactItems=[{"Delete": {**T, "Key": key}}])
        db.describe_table(**T)
    db.scan(**T)
    assert {call.table for call in calls} == {"my.orders"}
    assert list(map(summary, calls)) == [
        ("GetItem", None, "get", 1, 1, 0.5, 0, None),
        ("ExecuteStatement", "by_state", "query", 3, 3, 0.5, 0, None),
        ("ExecuteStatement", None, "get", 1, 1, 1, 0, None),
        ("BatchGetItem", None, "get", 1, 1, 1, 0, None),
        ("PutItem", None, "put", 0, 0, 0, 1, "ConditionalCheckFailedException"),
        ("TransactWriteItems", None, "delete", 0, 0, 0, 3, None),
        ("DescribeTable", None, None, 0, 0, 0, 0, None),
    ]


def test_statements_of_the_extended_dialect_are_counted_as_they_are_read(db):
    with db.record() as calls:
        list(db.sql("""SELECT count(*) FROM "my.orders" WHERE st = 'open'"""))
        list(db.sql("""SELECT * FROM "my.orders" WHERE who = 'c1'"""))
        db.sql('UPDATE "my.orders" SET n = 1 WHERE id = 1')
        with pytest.raises(partiql.ValidationException):
            db.sql("SELEC")
    assert [(c.table, c.index, c.access, c.items_returned, c.error) for c in calls] == [
        ("my.orders", "by_state", "query", 1, None),
        ("my.orders", None, "scan", 1, None),
        ("my.orders", None, "update", 0, None),
        (None, None, None, 0, "ValidationException"),
    ]
    assert [call.items_read for call in calls[:2]] == [3, 10]
    assert "CREATE INDEX by_who" in calls[1].advice


@pytest.mark.parametrize(("name", "advice"), [("who", "CREATE INDEX by_who"), ("st", "by_state")])
def test_a_scan_names_the_index_that_would_avoid_it(db, name, advice):
    with db.record() as calls:
        db.scan(
            **T,
            FilterExpression="#n = :v",
            ExpressionAttributeNames={"#n": name},
            ExpressionAttributeValues={":v": {"S": "c1"}},
        )
        db.execute_statement(f'SELECT * FROM "my.orders" WHERE {name} = ?', [{"S": "c1"}])
        db.scan(**T)
    assert [(call.access, call.items_read) for call in calls] == [("scan", 10)] * 3
    assert advice in calls[0].advice and advice in calls[1].advice and calls[2].advice is None
    assert "Query the index by_" in calls[0].advice


def test_blocks_nest_and_simulated_errors_are_listed(db):
    heard = []
    with db.record(heard.append) as outer:
        db.list_tables()
        db.fail_next("Scan", "ThrottlingException")
        with db.record() as inner, pytest.raises(partiql.ThrottlingException):
            db.scan(**T)
    assert heard == outer and len(outer) == 2
    assert repr(inner) == "[Call(operation='Scan', table='my.orders', error='ThrottlingException')]"


def test_the_examples_of_the_manual():
    exec("".join(blocks("simulation.md", "python")), {})


def test_a_scan_that_tests_the_key_is_told_to_query(db):
    with db.record() as calls:
        db.scan(**T, FilterExpression="id = :v", ExpressionAttributeValues={":v": {"N": "1"}})
    assert calls[0].advice == "To avoid a scan, Query the table."


def test_names_that_look_like_a_plan_do_not_confuse_it(db):
    db.sql('CREATE TABLE "my.orders.by_state" (id NUMBER PRIMARY KEY)')
    with db.record() as calls:
        db.sql("""SELECT * FROM "my.orders" WHERE st = 'open'""")
    assert (calls[0].table, calls[0].index) == ("my.orders", "by_state")


@pytest.mark.parametrize("is_legacy", [True, False])
def test_any_form_of_filter_gets_advice(db, is_legacy):
    db.sql('UPDATE "my.orders" SET "tuple" = ? WHERE id = 1', [b"\xff"])
    value = {"B": b"\xff"}
    legacy = {"ScanFilter": {"tuple": {"ComparisonOperator": "EQ", "AttributeValueList": [value]}}}
    modern = {
        "FilterExpression": "#t = :v AND (NOT contains(who, :v) OR size(m.l[0]) IN (:n))",
        "ExpressionAttributeNames": {"#t": "tuple"},
        "ExpressionAttributeValues": {":v": value, ":n": {"N": "-1"}},
    }
    with db.record() as calls:
        db.scan(**T, **(legacy if is_legacy else modern))
    assert "CREATE INDEX by_tuple" in calls[0].advice
