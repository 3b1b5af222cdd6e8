import pytest

from partiql.engine.values.plain import from_python
from tests.dynamodb.app_table import KEY, ONE, STORED, plain, refusal, stored, typed
from tests.dynamodb.builders import INV

N = {"N": "1"}


def condition(operator, *operands):
    return {"ComparisonOperator": operator, "AttributeValueList": list(map(from_python, operands))}


@pytest.mark.parametrize(
    ("name", "test", "matches"),
    [
        ("m", condition("EQ", {"k": 1}), True),
        ("m.k", condition("EQ", 1), False),
        ("absent", condition("NE", 1), True),
        ("n", condition("LT", 5), False),
        ("n", condition("LE", 5), True),
        ("n", condition("GT", 5), False),
        ("n", condition("GE", 5), True),
        ("n", condition("NULL"), False),
        ("n", condition("NOT_NULL"), True),
        ("l", condition("CONTAINS", 2), True),
        ("ss", condition("NOT_CONTAINS", "x"), False),
        ("s", condition("BEGINS_WITH", "te"), True),
        ("n", condition("IN", 4, 5), True),
        ("n", condition("BETWEEN", 6, 10), False),
    ],
)
def test_operators(app, name, test, matches):
    assert app.scan(TableName="app", ScanFilter={name: test})["Count"] == matches


def test_a_legacy_query(app):
    def query(joiner):
        return app.query(
            TableName="app",
            KeyConditions={"pk": condition("EQ", "a"), "sk": condition("BETWEEN", 1, 2)},
            QueryFilter={"n": condition("EQ", 5), "s": condition("NULL")},
            ConditionalOperator=joiner,
            AttributesToGet=["n", "m.k"],
        )["Items"]

    assert plain(query("OR")) == [{"n": 5}]
    assert query("AND") == query(None) == []


@pytest.mark.parametrize(
    ("expected", "message"),
    [
        ({}, "Value must be provided when Exists is null for Attribute: a"),
        (
            {"Value": N, **condition("EQ", 1)},
            "Value and AttributeValueList cannot be used together for Attribute: a",
        ),
        (
            {"Exists": False, **condition("NULL")},
            "Exists and ComparisonOperator cannot be used together for Attribute: a",
        ),
        (
            {"AttributeValueList": [N]},
            "AttributeValueList can only be used with a ComparisonOperator for Attribute: a",
        ),
        (condition("IN"), "Invalid number of argument(s) for the IN ComparisonOperator"),
        (condition("NULL", 1), "Invalid number of argument(s) for the NULL ComparisonOperator"),
        (condition("LT", {"x"}), "ComparisonOperator LT is not valid for SS AttributeValue type"),
        (condition("IN", 1, "x"), "AttributeValues inside AttributeValueList must be of same type"),
    ],
)
def test_refused_expectations(app, expected, message):
    got = refusal(app.delete_item, TableName="absent", Key=KEY, Expected={"a": expected})
    assert got == ONE + INV + message


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (
            {"QueryFilter": {"a": condition("BETWEEN", 10, 9)}},
            "lower bound is greater than the upper",
        ),
        ({"ConditionalOperator": "OR"}, "cannot be used without Filter or Expected"),
        ({"AttributesToGet": ["a", "a"]}, f"{INV}Duplicate value in attribute name: a"),
        (
            {"KeyConditions": {"pk": condition("NE", "a")}},
            "constraint is not an indexable operation",
        ),
        (
            {"QueryFilter": {"sk": condition("NULL")}},
            "QueryFilter can only contain non-primary key",
        ),
        (
            {"AttributesToGet": ["a"], "FilterExpression": "a = b"},
            "Non-expression parameters: {AttributesToGet} "
            "Expression parameters: {FilterExpression}",
        ),
    ],
)
def test_refused_queries(app, members, message):
    request = {"TableName": "app", "KeyConditions": {"pk": condition("EQ", "a")}, **members}
    assert message in refusal(app.query, **request)


def update(db, name, action, value, key=KEY, **more):
    change = {"Action": action, "Value": None if value is None else from_python(value)}
    return db.update_item(TableName="app", Key=key, AttributeUpdates={name: change}, **more)


@pytest.mark.parametrize(
    ("name", "action", "value", "result"),
    [
        ("a.b", None, 1, 1),
        ("n", "ADD", 1, 6),
        ("l", "ADD", [3], [1, 2, 3]),
        ("ss", "DELETE", {"x"}, {"y"}),
        ("s", "DELETE", None, None),
    ],
)
def test_attribute_updates(app, name, action, value, result):
    update(app, name, action, value, Expected={"n": {"Value": {"N": "5"}}, "z": {"Exists": False}})
    assert stored(app) == [{n: v for n, v in (STORED | {name: result}).items() if v is not None}]


@pytest.mark.parametrize(
    ("action", "value", "message"),
    [
        (
            "PUT",
            None,
            f"{ONE}{INV}Only DELETE action is allowed when no attribute value is specified",
        ),
        ("DELETE", "x", f"{ONE}{INV}DELETE action with value is not supported for the type S"),
        ("ADD", "x", f"{ONE}{INV}ADD action is not supported for the type S"),
        ("ADD", 1, "Type mismatch for attribute to update"),
    ],
)
def test_refused_attribute_updates(app, action, value, message):
    assert refusal(update, db=app, name="s", action=action, value=value) == message


def test_deletions_create_no_item_but_still_test_the_condition(app):
    request = {
        "db": app,
        "name": "s",
        "action": "DELETE",
        "value": None,
        "key": typed(pk="z", sk=1),
    }
    assert update(**request, ReturnValues="ALL_NEW") == {}
    refusal(update, "ConditionalCheckFailedException", **request, Expected={"n": {"Value": N}})
    assert stored(app) == [STORED]
