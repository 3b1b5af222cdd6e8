import pytest

from partiql import DynamoDBError
from partiql.engine.values.validation import check_item

BINARIES = [b"\xff", b"\0", b"\0"]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"L": [{"M": {"": {"S": "x"}}}]}, "Empty attribute name"),
        ({"SS": ["b", "a", "b"]}, 'Input collection ["a", "b", "b"] contains duplicates.'),
        (
            {"BS": BINARIES},
            'Input collection ["AA==","/w==","AA=="]of type BS contains duplicates.',
        ),
        ({"NS": ["1", "1.0"]}, "Input collection contains duplicates."),
        ({"S": "a", "N": "1"}, "must contain exactly one of the supported datatypes"),
        ({"S": "\ud800"}, "Text holds an unpaired surrogate"),
        ([1], "got list"),
    ],
)
def test_refused(value, message):
    with pytest.raises(DynamoDBError) as refusal:
        check_item({"v": value})
    assert refusal.value.message.endswith(message)


@pytest.mark.parametrize(
    "update",
    [
        "SET s = :v",
        "SET m.a = :v, m.b = :v, l[0] = :v",
        "SET fresh = :v REMOVE s, absent, l[1]",
        "SET m = :v ADD n :n",
    ],
)
@pytest.mark.parametrize("exists", [True, False])
def test_an_update_keeps_the_size_that_a_put_would_measure(db, update, exists):
    def table_bytes():
        return db.describe_table(TableName="app")["Table"]["TableSizeBytes"]

    db.sql("CREATE TABLE app (id STRING PRIMARY KEY)")
    if exists or "[" in update:
        db.sql("INSERT INTO app VALUE {'id': 'é', 's': 'x', 'n': 99, 'm': {'a': 1}, 'l': [1, 2]}")
    values = {":v": {"L": [{"S": "日本語"}]}, ":n": {"N": "1"}}
    item = db.update_item(
        TableName="app",
        Key={"id": {"S": "é"}},
        UpdateExpression=update,
        ExpressionAttributeValues={name: v for name, v in values.items() if name in update},
        ReturnValues="ALL_NEW",
    )["Attributes"]
    assert table_bytes() == check_item(item)[1]
