"""Request and response bodies, without a socket."""

import gc
import json
import time
import tracemalloc

import pytest

import partiql
from partiql.wire import exchange
from tests.server.support import GET, KEY, PUT, TABLE


def call(db, operation, request, region="us-east-1", service="DynamoDB"):
    body = request if isinstance(request, bytes) else json.dumps(request).encode()
    reply = exchange(db, f"{service}_20120810.{operation}", body, region)
    return reply.status, json.loads(reply.body)


def test_binary_is_decoded_in_values_and_nowhere_else(pets):
    sent = {
        **KEY,
        "B": {"S": "AAEC"},
        "deep": {"M": {"B": {"L": [{"B": "AAEC"}, {"BS": ["", "/w=="]}]}}},
    }
    assert call(pets, "PutItem", {**PUT, "Item": sent}) == (200, {})
    stored = pets.get_item(**GET)["Item"]
    assert stored["B"] == {"S": "AAEC"}
    assert stored["deep"]["M"]["B"]["L"] == [{"B": b"\0\1\2"}, {"BS": [b"", b"\xff"]}]
    assert call(pets, "GetItem", GET) == (200, {"Item": sent})


@pytest.mark.parametrize(
    ("sent", "stored"),
    [(rb'{"\u0042":"AA=="}', {"B": b"\0"}), (rb'{"B\u0053":["AA=="]}', {"BS": [b"\0"]})],
)
def test_a_binary_tag_may_be_spelled_with_an_escape(pets, sent, stored):
    call(pets, "PutItem", b'{"TableName":"pets","Item":{"pk":{"S":"a"},"x":%b}}' % sent)
    assert pets.get_item(**GET)["Item"]["x"] == stored


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"B": "AAAAA"}, "Base64 encoded length is expected a multiple of 4 bytes but found: 5"),
        ({"BS": ["A A="]}, "not valid Base64"),
        ({"B": "éééé"}, "not valid Base64"),
        ({"B": 5}, "NUMBER_VALUE cannot be converted to Blob"),
        ({"N": 5}, "NUMBER_VALUE cannot be converted to String"),
        ({"L": [{"SS": [True]}]}, "TRUE_VALUE cannot be converted to String"),
        ({"BOOL": "x"}, "STRING_VALUE cannot be converted to Boolean"),
        ({"M": {"a": {"S": {}}}}, "Start of structure or map found where not expected"),
        ({"SS": "a"}, "Unexpected field type"),
        ("a", "Unexpected field type"),
    ],
)
@pytest.mark.parametrize("table", ["pets", "!"])
def test_a_value_that_cannot_be_read_outranks_other_faults(pets, table, value, message):
    status, body = call(pets, "PutItem", {"TableName": table, "Item": {**KEY, "x": value}})
    assert (status, body["__type"]) == (400, "com.amazon.coral.service#SerializationException")
    assert message in body["message"]


def test_unknown_and_null_members_are_ignored_at_any_depth(pets):
    put = {"PutRequest": {"Item": KEY, "Novel": 1}, "DeleteRequest": None}
    request = {"RequestItems": {"pets": [put]}, "Novel": {}, "ReturnConsumedCapacity": None}
    assert call(pets, "BatchWriteItem", request) == (200, {"UnprocessedItems": {}})
    assert pets.get_item(**GET)["Item"] == KEY


def test_capacity_may_come_as_text_but_no_other_number(pets):
    throughput = {"ReadCapacityUnits": "3", "WriteCapacityUnits": "4"}
    table = {**TABLE, "TableName": "birds", "BillingMode": None}
    _, body = call(pets, "CreateTable", {**table, "ProvisionedThroughput": throughput})
    assert body["TableDescription"]["ProvisionedThroughput"]["WriteCapacityUnits"] == 4
    _, body = call(pets, "ListTables", {"Limit": "3"})
    assert body["message"] == "STRING_VALUE cannot be converted to Integer"


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"null", b'{"a": "\xff"}', b'{"a": "\\ud800"}', b"[" * 100_000]
)
def test_a_body_that_is_no_json_object(pets, body):
    refusal = {"__type": "com.amazon.coral.service#SerializationException"}
    assert call(pets, "ListTables", body) == (400, refusal)


@pytest.mark.parametrize(
    ("service", "operation"),
    [("DynamoDB", "Teleport"), ("DynamoDB", "GetRecords"), ("DynamoDBStreams", "Scan")],
)
def test_unknown_operations(pets, service, operation):
    refusal = {"__type": "com.amazon.coral.service#UnknownOperationException"}
    assert call(pets, operation, {}, service=service) == (400, refusal)


def test_errors_are_spelled_as_in_the_service_model(pets):
    pets.put_item(**PUT)
    put = {
        **PUT,
        "ConditionExpression": "attribute_not_exists(pk)",
        "ReturnValuesOnConditionCheckFailure": "ALL_OLD",
    }
    assert call(pets, "PutItem", put)[1] == {
        "__type": "com.amazonaws.dynamodb.v20120810#ConditionalCheckFailedException",
        "message": "The conditional request failed",
        "Item": KEY,
    }
    cancelled = call(pets, "TransactWriteItems", {"TransactItems": [{"Put": put}]})[1]
    assert cancelled.keys() == {"__type", "Message", "CancellationReasons"}
    assert call(pets, "GetItem", {})[1]["__type"] == "com.amazon.coral.validate#ValidationException"


def test_timestamps_are_epoch_seconds_and_arns_name_the_signed_region(pets):
    table = call(pets, "DescribeTable", {"TableName": "pets"}, "eu-west-1")[1]["Table"]
    assert table["CreationDateTime"] == pytest.approx(time.time(), abs=86_400)
    assert ":eu-west-1:" in table["TableArn"]
    assert ":us-east-1:" in pets.describe_table(TableName="pets")["Table"]["TableArn"]


def test_a_storage_error_keeps_its_name_and_is_no_server_error(tmp_path):
    with partiql.connect(tmp_path / "a.db") as db:
        db.create_table(**TABLE)
    with partiql.connect(tmp_path / "a.db", read_only=True) as db:
        status, body = call(db, "PutItem", PUT)
    assert (status, body["__type"].partition("#")[2]) == (400, "ReadOnlyError")
    assert "read-only" in body["message"]


LARGE = {"S": "x" * 300_000}
TAKEN = {"Statement": "INSERT INTO pets VALUE {'pk': 'a', 'v': ?}", "Parameters": [LARGE]}


@pytest.mark.parametrize(
    ("operation", "sent"),
    [
        ("PutItem", {**PUT, "Item": {**KEY, "v": LARGE, "n": {"N": "x"}}}),
        ("PutItem", {**PUT, "Item": {**KEY, "v": LARGE, "n": {"N": 1}}}),
        ("ExecuteStatement", {**TAKEN, "Statement": "INSERT pets"}),
        ("BatchExecuteStatement", {"Statements": [TAKEN]}),
        ("ExecuteTransaction", {"TransactStatements": [TAKEN]}),
    ],
)
def test_a_refused_request_is_freed_at_once(pets, operation, sent):
    pets.put_item(TableName="pets", Item={"pk": {"S": "a"}})
    assert "Error" in str(answer := call(pets, operation, sent)) or answer[0] == 400
    gc.disable()
    tracemalloc.start()
    try:
        call(pets, operation, sent)
        assert tracemalloc.get_traced_memory()[0] < 100_000
    finally:
        tracemalloc.stop()
        gc.enable()
