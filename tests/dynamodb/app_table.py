"""A small table, and short ways to write requests and the messages that refuse them."""

import pytest

import partiql
from partiql.engine.values.plain import from_python, item_to_python
from tests.dynamodb.builders import index, key

ONE = "1 validation error detected: "
FAIL = "failed to satisfy constraint: Member must"
ARN = "arn:aws:dynamodb:us-east-1:123456789012:table/app"


def typed(**plain):
    return {name: from_python(value) for name, value in plain.items()}


def values(**plain):
    return {"ExpressionAttributeValues": {f":{n}": v for n, v in typed(**plain).items()}}


def plain(items):
    return [item_to_python(item) for item in items]


def nested(depth):
    value = {"S": "x"}
    for _ in range(depth):
        value = {"M": {"d": value}}
    return value


KEY = typed(pk="a", sk=1)
STORED = {"pk": "a", "sk": 1, "n": 5, "s": "text", "l": [1, 2], "ss": {"x", "y"}, "m": {"k": 1}}


def create_table(db, name, types, partition, sort="", **more):
    db.create_table(
        TableName=name,
        KeySchema=key(f"{partition} / {sort}"),
        AttributeDefinitions=[{"AttributeName": n, "AttributeType": t} for n, t in types.items()],
        BillingMode="PAY_PER_REQUEST",
        **more,
    )


def create_app(db, **more):
    keys = {"ProjectionType": "KEYS_ONLY"}
    create_table(
        db,
        "app",
        {"pk": "S", "sk": "N", "g": "S", "h": "N", "r1": "N", "r2": "S"},
        "pk",
        "sk",
        LocalSecondaryIndexes=[index("local", "pk / r1", keys)],
        GlobalSecondaryIndexes=[index("by_g", "g", keys), index("multi", "g h / r1 r2", keys)],
        **more,
    )
    db.put_item(TableName="app", Item=typed(**STORED))
    return db


def stored(db):
    return plain(db.scan(TableName="app")["Items"])


def refusal(operation, code="ValidationException", **request):
    """The message. A second try must fare the same, whatever the first left in a cache."""
    messages = set()
    for _ in range(2):
        with pytest.raises(partiql.DynamoDBError) as caught:
            operation(**request)
        assert caught.value.code == code
        messages.add(caught.value.message)
    (message,) = messages
    return message
