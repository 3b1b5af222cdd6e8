"""Where a Query gives a key to continue from, and which start keys it takes."""

from itertools import product

import pytest

import partiql
from tests.dynamodb.app_table import create_table, plain, refusal, typed, values

SORT_KEYS = ["b", "d", "da", "f"]
CONDITIONS = {
    "": lambda sk, v: True,
    " AND sk = :v": lambda sk, v: sk == v,
    " AND sk < :v": lambda sk, v: sk < v,
    " AND sk <= :v": lambda sk, v: sk <= v,
    " AND sk > :v": lambda sk, v: sk > v,
    " AND :v <= sk": lambda sk, v: sk >= v,
    " AND sk BETWEEN :v AND :v": lambda sk, v: sk == v,
    " AND begins_with(sk, :v)": lambda sk, v: sk.startswith(v),
}


@pytest.fixture(scope="module")
def db():
    with partiql.connect() as db:
        schema = [
            {"AttributeName": "pk", "KeyType": "HASH"},
            {"AttributeName": "sk", "KeyType": "RANGE"},
        ]
        same = {"IndexName": "same", "KeySchema": schema, "Projection": {"ProjectionType": "ALL"}}
        create_table(db, "app", {"pk": "S", "sk": "S"}, "pk", "sk", GlobalSecondaryIndexes=[same])
        db.load("app", [typed(pk=pk, sk=sk, n=n) for pk in "pq" for n, sk in enumerate(SORT_KEYS)])
        yield db


def request(condition, value="d", forward=True, **more):
    operands = values(p="p", v=value) if condition else values(p="p")
    expression = {"KeyConditionExpression": f"pk = :p{condition}", "ScanIndexForward": forward}
    return {"TableName": "app", **expression, **operands, **more}


@pytest.mark.parametrize("condition", CONDITIONS)
def test_every_key_that_a_page_gives_is_taken_back(db, condition):
    for value, forward, limit, index in product("bcdf", (True, False), (1, 2), (None, "same")):
        asked, found = request(condition, value, forward, Limit=limit, IndexName=index), []
        while True:
            page = db.query(**asked)
            found += [item["sk"] for item in plain(page["Items"])]
            if "LastEvaluatedKey" not in page:
                break
            asked["ExclusiveStartKey"] = page["LastEvaluatedKey"]
        wanted = [sk for sk in SORT_KEYS if CONDITIONS[condition](sk, value)]
        assert found == (wanted if forward else wanted[::-1])


@pytest.mark.parametrize(
    ("condition", "forward", "limit", "refused"),
    [
        (" AND sk = :v", False, 1, "exclusive start key is invalid"),
        (" AND sk <= :v", True, 2, "does not match the range key predicate"),
        (" AND :v <= sk", False, 3, "does not match the range key predicate"),
        (" AND begins_with(sk, :v)", False, 2, "outside query boundaries"),
        (" AND :v <= sk", True, 1, None),
        (" AND begins_with(sk, :v)", True, 1, None),
    ],
)
def test_only_a_table_has_a_last_possible_key(db, condition, forward, limit, refused):
    asked, key = request(condition, "d", forward, Limit=limit), typed(pk="p", sk="d")
    assert db.query(**asked).get("LastEvaluatedKey") == (None if refused else key)
    assert db.query(**asked, IndexName="same")["LastEvaluatedKey"] == key
    db.query(**asked, IndexName="same", ExclusiveStartKey=key)
    if refused:
        assert refused in refusal(db.query, **asked, ExclusiveStartKey=key)


@pytest.mark.parametrize(
    ("condition", "sk", "message"),
    [
        ("", "d", "outside query boundaries"),
        (" AND sk > :v", "f", "at most one row"),
        (" AND sk > :v", "b", "does not match the range key predicate"),
    ],
)
def test_start_key_in_another_partition(db, condition, sk, message):
    start = typed(pk="other", sk=sk)
    assert message in refusal(db.query, **request(condition, ExclusiveStartKey=start))


@pytest.mark.parametrize("condition", [condition for condition in CONDITIONS if condition])
def test_every_bound_is_held_to_the_size_of_a_sort_key(db, condition):
    db.query(**request(condition, "x" * 1024))
    assert "size limit of 1024 bytes" in refusal(db.query, **request(condition, "x" * 1025))


def test_key_conditions_go_with_a_filter_expression_but_no_other_legacy_member(db):
    def equal(value):
        return {"ComparisonOperator": "EQ", "AttributeValueList": [{"S": value}]}

    asked = {"TableName": "app", "FilterExpression": "n > :n", **values(n=2)}
    for pk in "pq":
        found = db.query(**asked, KeyConditions={"pk": equal(pk)})["Items"]
        assert plain(found) == [{"pk": pk, "sk": "f", "n": 3}]
    for more in ({"AttributesToGet": ["n"]}, {"KeyConditionExpression": "pk = :n"}):
        message = refusal(db.query, **asked, KeyConditions={"pk": equal("p")}, **more)
        assert message.startswith("Can not use both")
