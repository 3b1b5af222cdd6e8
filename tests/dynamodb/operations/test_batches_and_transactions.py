import pytest

import partiql
from tests.dynamodb.app_table import (
    ARN,
    FAIL,
    KEY,
    ONE,
    STORED,
    create_app,
    nested,
    refusal,
    stored,
    typed,
    values,
)
from tests.dynamodb.builders import INV, in_region

CAPACITY = (
    f"Value 'x' at 'returnConsumedCapacity' {FAIL} satisfy enum value set: [INDEXES, TOTAL, NONE]"
)
BAD_SET = {"v": {"SS": ["b", "a", "b"]}}


def keys(count):
    return [typed(pk="b", sk=sk) for sk in range(count)]


def puts(*items):
    return [{"PutRequest": {"Item": item}} for item in items]


def action(name, table="app", **members):
    return {name: {"TableName": table, "Item" if name == "Put" else "Key": KEY, **members}}


@pytest.mark.parametrize(
    ("asked", "capacity", "message"),
    [
        (
            {"!": {"Keys": [{"k": {"B": b"a"}}]}},
            "x",
            """2 validation errors detected: Value '{"!":{"Keys":[{"k":{"B":"YQ=="}}]}}' at """
            "'requestItems' failed to satisfy constraint: Map keys must satisfy constraint: "
            "[Member must have length less than or equal to 255, Member must have length greater "
            "than or equal to 3, Member must satisfy regular expression pattern: [a-zA-Z0-9_.-]+]; "
            + CAPACITY,
        ),
        (
            {"app": {"Keys": keys(60)}, "absent": {"Keys": keys(41)}},
            None,
            "Too many items requested for the BatchGetItem call",
        ),
        (
            {"app": {"Keys": [KEY]}, ARN: {"Keys": [typed(pk="a", sk=1.0)]}},
            None,
            "Provided list of item keys contains duplicates",
        ),
    ],
)
def test_refused_batch_gets(app, asked, capacity, message):
    got = refusal(app.batch_get_item, RequestItems=asked, ReturnConsumedCapacity=capacity)
    assert got == message


@pytest.mark.parametrize(
    ("asked", "capacity", "message"),
    [
        ({"!": puts(KEY)}, "x", ONE + CAPACITY),
        (None, None, f"{ONE}Value null at 'requestItems' {FAIL} not be null"),
        (
            {"app": puts(*keys(26))},
            None,
            f"{ONE}Value at 'RequestItems.app.member' {FAIL} have length less than or equal to 25",
        ),
        (
            {"app": puts(*keys(25)), "absent": puts(KEY)},
            None,
            "Too many items requested for the BatchWriteItem call",
        ),
        ({"app": puts(BAD_SET)}, None, f"{INV}Input collection [b, a, b] contains duplicates."),
        (
            {"app": puts(*keys(2), typed(pk="a"))},
            None,
            "The provided key element does not match the schema",
        ),
        (
            {"app": [{}]},
            None,
            "A WriteRequest must contain exactly one of PutRequest and DeleteRequest",
        ),
    ],
)
def test_refused_batch_writes(app, asked, capacity, message):
    got = refusal(app.batch_write_item, RequestItems=asked, ReturnConsumedCapacity=capacity)
    assert got == message
    assert stored(app) == [STORED]


def test_a_batch_get_leaves_what_is_past_its_size_for_a_retry(app):
    app.load("app", [key | typed(v="x" * 300 * 1024) for key in keys(100)])
    gets = {"Keys": keys(100), "ProjectionExpression": "sk", "ConsistentRead": True}
    first = app.batch_get_item(RequestItems={ARN: gets})
    assert first["UnprocessedKeys"] == {ARN: gets | {"Keys": keys(100)[52:]}}
    second = app.batch_get_item(RequestItems=first["UnprocessedKeys"])
    assert second["UnprocessedKeys"] == {}
    assert first["Responses"][ARN] + second["Responses"][ARN] == [typed(sk=n) for n in range(100)]


def test_metrics_come_once_for_each_collection(app):
    response = app.batch_write_item(
        RequestItems={"app": puts(KEY, *keys(2))}, ReturnItemCollectionMetrics="SIZE"
    )
    assert response["ItemCollectionMetrics"] == {
        "app": [
            {"ItemCollectionKey": typed(pk=pk), "SizeEstimateRangeGB": [0.0, 1.0]} for pk in "ab"
        ]
    }


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([{}], f"{ONE}Value '' at 'transactItems' failed to satisfy constraint: TransactWriteReq"),
        (None, f"{ONE}Value null at 'transactItems' {FAIL} not be null"),
        ([action("Put") | action("Delete")], "TransactItems can only contain one of"),
        (
            [action("Update")],
            f"{ONE}Value null at 'transactItems.1.member.update.updateExpression'",
        ),
        ([action("Put", Item=BAD_SET | typed(**{"": 1}))], "Empty attribute name"),
        (
            [action("Put", Item=BAD_SET, ConditionExpression="")],
            f'{INV}Input collection ["a", "b",',
        ),
        ([action("Delete", Key=BAD_SET, ConditionExpression="")], "Invalid ConditionExpression"),
        ([action("Put", "absent", Item=typed(v="x" * 409_600))], "Item size has exceeded"),
        (
            [action("Update", "absent", UpdateExpression="SET v = :v", **values(v="x" * 400_000))]
            * 11,
            "Transaction payload size cannot exceed 4MB. Payload Size: 44",
        ),
        (
            [action("Delete", Key={}), action("Put", Item=KEY | typed(g=""))],
            "One or more parameter values are not valid.",
        ),
        (
            [action("Delete", Key={}), action("Put"), action("Delete", ARN)],
            "Transaction request cannot include multiple operations on one item",
        ),
    ],
)
def test_transactions_refused_outright(app, actions, message):
    assert refusal(app.transact_write_items, TransactItems=actions).startswith(message)
    assert stored(app) == [STORED]


def test_every_action_gives_its_reason(app):
    first, second = keys(2)
    deep = {"ExpressionAttributeValues": {":v": nested(31)}}
    actions = [
        action("Put", Item=first),
        action("Update", Key=KEY | typed(pk="z"), UpdateExpression="REMOVE pk"),
        action("ConditionCheck", Key=second, ConditionExpression="n = s"),
        action("Update", UpdateExpression="SET m.v = :v", **deep),
    ]
    message = refusal(
        app.transact_write_items, "TransactionCanceledException", TransactItems=actions
    )
    assert message.endswith("[None, ValidationError, ConditionalCheckFailed, ValidationError]")
    assert stored(app) == [STORED]


def test_a_token_is_bound_by_success_and_a_replay_only_reads(db):
    def add(amount):
        sent = {"ExpressionAttributeValues": {":n": {"N": amount}}}
        return db.transact_write_items(
            TransactItems=[action("Update", ARN, UpdateExpression="ADD n :n", **sent)],
            ClientRequestToken="once",
            ReturnConsumedCapacity="TOTAL",
        )["ConsumedCapacity"]

    create_app(db)
    with pytest.raises(partiql.TransactionCanceledException):
        add("1e100")
    assert add("1") == [{"TableName": ARN, "CapacityUnits": 2.0, "WriteCapacityUnits": 2.0}]
    assert add("1.0") == [{"TableName": ARN, "CapacityUnits": 2.0, "ReadCapacityUnits": 2.0}]
    refusal(add, "IdempotentParameterMismatchException", amount="2")
    assert stored(db) == [STORED | {"n": 6}]


def test_an_empty_projection_is_kept_by_a_batch_but_not_by_a_transaction(app):
    nothing = {"ProjectionExpression": "nothing"}
    batch = app.batch_get_item(RequestItems={"app": {"Keys": [KEY], **nothing}})
    assert batch["Responses"] == {"app": [{}]}
    assert app.transact_get_items(TransactItems=[action("Get", **nothing)]) == {"Responses": [{}]}


def test_a_read_transaction_is_limited_in_size(app):
    app.load("app", [key | typed(v="x" * 400_000) for key in keys(11)])
    gets = [action("Get", Key=key) for key in keys(11)]
    assert len(app.transact_get_items(TransactItems=gets[:10])["Responses"]) == 10
    assert refusal(app.transact_get_items, TransactItems=gets).startswith(
        "Payload in response is too large"
    )


@pytest.mark.parametrize(
    ("region", "code"),
    [("us-west-2", "ValidationException"), ("eu-west-2", "TransactionCanceledException")],
)
def test_the_region_decides_how_an_oversized_update_is_refused(app, region, code):
    update = action("Update", UpdateExpression="SET v = :v", **values(v="x" * 409_600))
    with in_region(region):
        refusal(app.transact_write_items, code, TransactItems=[update])
