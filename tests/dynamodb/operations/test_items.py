from copy import deepcopy

import pytest

from tests.dynamodb.app_table import (
    ARN,
    FAIL,
    KEY,
    ONE,
    STORED,
    nested,
    refusal,
    stored,
    typed,
    values,
)
from tests.dynamodb.builders import INV

PATTERN = f"{FAIL} satisfy regular expression pattern: [a-zA-Z0-9_.-]+"
SHORT = f"{FAIL} have length greater than or equal to"
ENUM = f"{FAIL} satisfy enum value set:"
CAPACITY = f"Value 'x' at 'returnConsumedCapacity' {ENUM} [INDEXES, TOTAL, NONE]"
NEW_ENUM = "Failed to satisfy constraint: Member must satisfy enum value set:"
RETURNS = f"{NEW_ENUM} [ALL_OLD, UPDATED_OLD, ALL_NEW, UPDATE_NEW, NONE]"
OLD_RETURNS = (
    f"Value 'x' at 'returnValues' {ENUM} [ALL_NEW, UPDATED_OLD, ALL_OLD, NONE, UPDATED_NEW]"
)
TOO_DEEP = (
    "Nesting Levels have exceeded supported limits: Attributes in the item have nested levels "
    "beyond supported limit"
)
BAD_ENUMS = {"ReturnValues": "x", "ReturnConsumedCapacity": "x"}
FOREIGN = ARN.replace("us-east-1", "eu-west-1")


@pytest.mark.parametrize(
    ("operation", "members", "message"),
    [
        ("get", {"TableName": ""}, f"{ONE}Value at 'TableName' {SHORT} 1"),
        ("put", {"TableName": "!", **BAD_ENUMS}, f"{ONE}Value '!' at 'tableName' {SHORT} 3"),
        ("get", {"TableName": "app\n"}, f"{ONE}Value 'app\n' at 'tableName' {PATTERN}"),
        (
            "update",
            {"TableName": "!"},
            f"2 validation errors detected: Value '!' at 'tableName' {PATTERN}; "
            f"Value '!' at 'tableName' {SHORT} 3",
        ),
        ("delete", {"TableName": FOREIGN}, f"{ONE}Invalid AWS region in '{FOREIGN}'"),
        ("put", BAD_ENUMS, f"2 validation errors detected: {CAPACITY}; {RETURNS}"),
        ("update", BAD_ENUMS, ONE + RETURNS),
        ("delete", {"ConditionalOperator": "x"}, f"{ONE}{NEW_ENUM} [ALL, OR]"),
        (
            "update",
            {"Key": None, **BAD_ENUMS},
            f"3 validation errors detected: {CAPACITY}; {OLD_RETURNS}; "
            f"Value null at 'key' {FAIL} not be null",
        ),
        ("put", {"Item": {"v": nested(62)}}, ONE + TOO_DEEP),
        ("put", {"Item": {"v": nested(63)}}, TOO_DEEP),
        ("put", {"Item": {"v": nested(5000)}, "ReturnValues": "x"}, ONE + OLD_RETURNS),
        (
            "delete",
            {"Expected": {"v": {"Value": nested(63)}}, "ReturnValues": "ALL_NEW"},
            "ReturnValues can only be ALL_OLD or NONE",
        ),
        ("put", {"ReturnValues": "ALL_NEW"}, f"{ONE}ReturnValues can only be ALL_OLD or NONE"),
        ("delete", {"Key": {"pk": {"BS": []}}}, f"{ONE}{INV}Binary sets should not be empty"),
        ("get", {"Key": {"pk": {"BS": []}}}, f"{INV}Binary sets should not be empty"),
        (
            "put",
            {"Item": {"pk": {}}},
            "Supplied AttributeValue is empty, must contain exactly one of the supported datatypes",
        ),
        (
            "put",
            {"Item": KEY | typed(v="x" * 409_600)},
            "Item size has exceeded the maximum allowed size",
        ),
        (
            "update",
            {
                "UpdateExpression": "SET s = if_not_exists(s, :v)",
                "ConditionExpression": "attribute_not_exists(pk)",
                **values(v="x" * 409_600),
            },
            "Item size to update has exceeded the maximum allowed size",
        ),
        (
            "update",
            {"UpdateExpression": "SET v = :v", "ExpressionAttributeValues": {":v": nested(32)}},
            ONE + TOO_DEEP,
        ),
        (
            "get",
            {"ExpressionAttributeNames": {"#a": "a"}, "Key": {"pk": {}}},
            "ExpressionAttributeNames can only be specified when using expressions",
        ),
    ],
    ids=lambda part: str(part)[:20] if isinstance(part, str) else "",
)
def test_refusals(app, operation, members, message):
    request = {"TableName": "app", "Item" if operation == "put" else "Key": KEY, **members}
    assert refusal(getattr(app, f"{operation}_item"), **request) == message
    assert stored(app) == [STORED]


def test_wrong_types_and_unknown_members(app):
    assert refusal(app.get_item, "SerializationException", TableName=5, Key=KEY) == (
        "NUMBER_VALUE cannot be converted to String"
    )
    assert refusal(app.scan, "SerializationException", TableName="app", Limit=float("inf"))
    assert "'Limit'" in refusal(app.get_item, TableName="app", Key=KEY, Limit=1)


def test_a_table_given_by_arn_is_reported_by_it(app):
    assert app.get_item(TableName=ARN, Key=KEY, ReturnConsumedCapacity="TOTAL") == {
        "Item": typed(**STORED),
        "ConsumedCapacity": {"TableName": ARN, "CapacityUnits": 0.5},
    }


@pytest.mark.parametrize(
    ("wanted", "text", "attributes"),
    [
        ("UPDATED_OLD", "SET m.k = n, fresh = n", {"m": {"k": 1}}),
        ("UPDATED_NEW", "SET m.j = n REMOVE s", {"m": {"j": 5}}),
        ("UPDATED_NEW", "REMOVE s", None),
        ("UPDATED_NEW", None, None),
        ("ALL_OLD", "REMOVE s", STORED),
    ],
)
def test_return_values(app, wanted, text, attributes):
    response = app.update_item(TableName="app", Key=KEY, UpdateExpression=text, ReturnValues=wanted)
    assert response == ({"Attributes": typed(**attributes)} if attributes else {})


def test_a_response_shares_nothing_with_its_request(app):
    request = {"TableName": "app", "Key": typed(pk="b", sk=1), **values(v="x")}
    before = deepcopy(request)
    response = app.update_item(
        **request,
        UpdateExpression="SET a = :v, b = :v",
        ReturnValues="ALL_NEW",
        ReturnItemCollectionMetrics="SIZE",
    )
    response["ItemCollectionMetrics"]["ItemCollectionKey"]["pk"].clear()
    response["Attributes"]["pk"].clear()
    response["Attributes"]["a"].clear()
    assert request == before
    assert response["Attributes"]["b"] == {"S": "x"}


@pytest.mark.parametrize(
    "update",
    [
        {"UpdateExpression": "REMOVE a.b, l[0]"},
        {"UpdateExpression": "REMOVE a DELETE ss :s", **values(s={"x"})},
    ],
)
def test_an_update_that_only_removes_creates_nothing(app, update):
    request = {"TableName": "app", "Key": typed(pk="new", sk=1), **update}
    assert app.update_item(**request, ReturnValues="ALL_NEW") == {}
    app.transact_write_items(TransactItems=[{"Update": request}])
    assert stored(app) == [STORED]


@pytest.mark.parametrize(("path", "named"), [("sk[0]", "Key: sk"), ("g.part", "IndexKey: g")])
def test_no_path_may_step_into_a_key(app, path, named):
    get = {"TableName": "app", "Key": KEY, "ProjectionExpression": path}
    condition = {"TableName": "app", "ConditionExpression": f"attribute_not_exists({path})"}
    gets = {"app": {"Keys": [KEY], "ProjectionExpression": path}}
    for message in (
        refusal(app.get_item, **get),
        refusal(app.batch_get_item, RequestItems=gets),
        refusal(app.transact_get_items, TransactItems=[{"Get": get}]),
        refusal(app.put_item, Item=KEY, **condition),
        refusal(app.delete_item, Key=KEY, **condition),
        refusal(app.scan, TableName="app", ProjectionExpression=path),
    ):
        assert message.endswith(f"are not allowed: {named}")
