"""What a boto3 client in process does besides answering: events, validation and retries."""

import json
import time
from collections import UserDict
from decimal import Decimal
from enum import StrEnum
from io import BytesIO
from zlib import crc32

import boto3
import pytest
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.exceptions import (
    ClientError,
    ConnectionClosedError,
    ParamValidationError,
    WaiterError,
)
from botocore.hooks import HierarchicalEmitter
from botocore.parsers import JSONParser
from botocore.regions import EndpointRulesetResolver
from botocore.retries.bucket import TokenBucket
from botocore.serialize import JSONSerializer
from botocore.stub import Stubber
from pynamodb.attributes import UnicodeAttribute
from pynamodb.models import Model

from partiql.sdk import intercept_boto3
from tests.server.support import GET, KEY, PUT, TABLE

THROTTLED = "ProvisionedThroughputExceededException"
EVENTS = [
    *("provide-client-params", "before-parameter-build", "before-call", "before-sign"),
    *("request-created", "before-send", "before-parse", "response-received", "needs-retry"),
    "after-call",
]


@pytest.fixture(params=["attached", "intercepted"])
def client(request, pets):
    with intercept_boto3(pets):
        yield pets.boto3_client() if request.param == "attached" else boto3.client("dynamodb")


@pytest.fixture(params=["direct", "encoded"])
def retrying(request, pets, monkeypatch):
    """Makes a client with a retry configuration, which must not sleep."""

    def make(**retries):
        client = boto3.client("dynamodb", config=Config(retries=retries))
        if request.param == "encoded":
            client.meta.events.register("before-send", lambda **_: None)
        return client

    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("slept"))
    monkeypatch.setattr(TokenBucket, "acquire", lambda _: pytest.fail("waited for a token"))
    with intercept_boto3(pets):
        yield make


def test_item_calls_use_no_endpoint_rules_serializer_or_parser(client, pets, monkeypatch):
    class Pet(Model):
        class Meta:
            table_name = "pets"

        pk = UnicodeAttribute(hash_key=True)

    monkeypatch.setattr(EndpointRulesetResolver, "construct_endpoint", None)
    monkeypatch.setattr(JSONSerializer, "serialize_to_request", None)
    monkeypatch.setattr(JSONParser, "parse", None)
    client.put_item(**PUT)
    assert pets.boto3_resource().Table("pets").scan()["Items"] == [{"pk": "a"}]
    assert Pet.get("a").pk == "a"


@pytest.mark.parametrize("event", EVENTS)
def test_a_handler_runs_from_when_it_is_registered(client, event):
    heard = []
    client.put_item(**PUT)
    client.meta.events.register(f"{event}.dynamodb.GetItem", lambda **given: heard.append(given))
    assert client.get_item(**GET)["Item"] == KEY
    assert len(heard) == 1


def test_handlers_see_and_change_real_messages(client):
    def rename(params, **_):
        params["body"] = json.dumps(json.loads(params["body"]) | {"TableName": "pets"}).encode()

    def look(http_response, **_):
        seen.append((json.loads(http_response.content), http_response.headers["Content-Type"]))

    seen = []
    client.meta.events.register("before-call.dynamodb.PutItem", rename)
    client.meta.events.register("after-call.dynamodb.GetItem", look)
    client.put_item(TableName="other", Item=KEY)
    client.get_item(**GET)
    assert seen == [({"Item": KEY}, "application/x-amz-json-1.0")]


def test_a_handler_may_answer_in_place_of_the_database(client):
    def fail_once(request, **_):
        client.meta.events.unregister("before-send", fail_once)
        response = AWSResponse(request.url, 500, {}, None)
        response._content = b"{}"
        return response

    client.meta.events.register("before-send", fail_once)
    assert client.put_item(**PUT)["ResponseMetadata"]["RetryAttempts"] == 1


def test_a_client_whose_events_were_replaced_still_works(client):
    client.meta.events = HierarchicalEmitter()
    client.put_item(**PUT)
    assert client.get_item(**GET)["Item"] == KEY


def test_a_presigned_url_is_made_as_usual(client):
    assert "Signature=" in client.generate_presigned_url("get_item", GET)


def test_a_stubber_comes_before_the_database(client):
    with Stubber(client) as stubber:
        stubber.add_response("put_item", {}, PUT)
        client.put_item(**PUT)
    assert "Item" not in client.get_item(**GET)


@pytest.mark.parametrize(
    "change",
    [
        {"TableName": ""},
        {"TableName": b"pets"},
        {"Unknown": 1},
        {"ConditionExpression": None},
        {"Item": UserDict(KEY)},
        *(
            {"Item": KEY | {"x": value}}
            for value in (
                *({"N": 1}, {"N": Decimal(1)}, {"SS": {"a"}}, {"S": None}, {"BOOL": 1}, "a"),
                *({"Z": "a"}, {"L": [{"M": {1: {"S": "a"}}}]}, {"B": memoryview(b"a")}),
            )
        ),
    ],
)
def test_botocore_refuses_what_it_always_refuses(client, change):
    with pytest.raises(ParamValidationError):
        client.put_item(**PUT | change)


class Kind(StrEnum):
    DOG = "dog"


class Name(str): ...


@pytest.mark.parametrize(
    ("sent", "stored"),
    [
        ({"S": Kind.DOG}, {"S": "dog"}),
        ({"S": Name("rex")}, {"S": "rex"}),
        ({"B": "é"}, {"B": "é".encode()}),
        ({"B": bytearray(b"a")}, {"B": b"a"}),
        ({"L": ({"SS": ("b", "a")},)}, {"L": [{"SS": ["a", "b"]}]}),
    ],
    ids=str,
)
def test_botocore_converts_what_it_always_converts(client, sent, stored):
    client.put_item(TableName="pets", Item=KEY | {"x": sent})
    assert repr(client.get_item(**GET)["Item"]["x"]) == repr(stored)


def test_values_that_cannot_be_sent_fail_as_over_http(client):
    with pytest.raises(ClientError, match="SerializationException"):
        client.put_item(TableName="pets", Item={"pk": {"S": "\ud800"}})
    with pytest.raises(TypeError):
        client.put_item(TableName="pets", Item=KEY | {"x": {"B": BytesIO(b"a")}})


@pytest.mark.parametrize("mode", ["legacy", "standard", "adaptive"])
def test_retries_follow_the_clients_configuration(retrying, pets, mode):
    client = retrying(mode=mode, total_max_attempts=3)
    pets.fail_next("PutItem", THROTTLED, times=2)
    assert client.put_item(**PUT)["ResponseMetadata"]["RetryAttempts"] == 2
    pets.fail_next("PutItem", "InternalServerError", times=3)
    with pytest.raises(client.exceptions.InternalServerError, match="reached max retries: 2"):
        client.put_item(**PUT)
    with pytest.raises(client.exceptions.ConditionalCheckFailedException) as refused:
        client.put_item(**PUT, ConditionExpression="attribute_not_exists(pk)")
    assert refused.value.response["ResponseMetadata"]["RetryAttempts"] == 0


def test_a_lost_reply_is_a_closed_connection_and_its_retry_writes_again(retrying, pets):
    client, failures = retrying(total_max_attempts=3), []
    client.meta.events.register("after-call-error", lambda **given: failures.append(given))
    one = {"ExpressionAttributeValues": {":one": {"N": "1"}}}
    with pets.simulate(lost_replies=1), pytest.raises(ConnectionClosedError):
        client.update_item(**GET, UpdateExpression="ADD n :one", **one)
    assert client.get_item(**GET)["Item"]["n"] == {"N": "3"}
    assert len(failures) == 1


def test_capacity_refills_during_the_delays_that_are_skipped(retrying, pets):
    client = retrying(mode="legacy")
    throughput = {"ReadCapacityUnits": 1, "WriteCapacityUnits": 1}
    pets.update_table(TableName="pets", BillingMode="PROVISIONED", ProvisionedThroughput=throughput)
    with pets.simulate(capacity=True):
        replies = [client.put_item(**PUT) for _ in range(5)]
    assert any(reply["ResponseMetadata"]["RetryAttempts"] for reply in replies)


def test_a_waiter_passes_simulated_time_in_place_of_sleeping(client, pets, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: seconds and pytest.fail("slept"))
    with pets.simulate(delays=50), pets.record() as calls:
        client.create_table(**TABLE | {"TableName": "toys"})
        with pytest.raises(WaiterError):
            brief = {"Delay": 1, "MaxAttempts": 2}
            client.get_waiter("table_exists").wait(TableName="toys", WaiterConfig=brief)
        client.get_waiter("table_exists").wait(TableName="toys")
        assert len(calls) == 1 + 2 + 4  # It asks every 20 seconds.
        client.put_item(TableName="toys", Item=KEY)
        table = pets.boto3_resource().Table("toys")
        table.delete()
        table.wait_until_not_exists()


def test_only_an_answer_that_a_handler_sees_has_a_length_and_a_checksum(client):
    client.put_item(**PUT)
    direct = client.get_item(**GET)["ResponseMetadata"]["HTTPHeaders"]
    client.meta.events.register("after-call", lambda **_: None)
    headers = client.get_item(**GET)["ResponseMetadata"]["HTTPHeaders"]
    body = json.dumps({"Item": KEY}, separators=(",", ":")).encode()
    assert (headers["content-length"], headers["x-amz-crc32"]) == (f"{len(body)}", f"{crc32(body)}")
    assert headers.keys() - direct.keys() == {"content-length", "x-amz-crc32"}
