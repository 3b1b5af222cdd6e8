"""boto3 and PynamoDB, by every route: over HTTP, attached to a database, and intercepted."""

from datetime import datetime
from decimal import Decimal

import boto3
import pytest
from boto3.dynamodb.conditions import Attr, Key
from pynamodb import attributes, indexes, models
from pynamodb.connection import Connection
from pynamodb.exceptions import PutError, TransactWriteError
from pynamodb.transactions import TransactWrite

from partiql.sdk import intercept_boto3
from tests.server.support import GET, KEY, PUT, TABLE, server_thread

NOBODY_LISTENS = "http://127.0.0.1:1"


@pytest.fixture(params=["http", "intercepted"])
def endpoint(request, partiql_db):
    if request.param == "http":
        with server_thread(partiql_db) as server:
            yield server.url
    else:
        with intercept_boto3(partiql_db):
            yield NOBODY_LISTENS


@pytest.fixture(params=["http", "attached"])
def aws(request, partiql_db):
    """A resource and a client of the streams."""
    if request.param == "http":
        with server_thread(partiql_db) as server:
            yield (
                boto3.resource("dynamodb", endpoint_url=server.url),
                boto3.client("dynamodbstreams", endpoint_url=server.url),
            )
    else:
        yield partiql_db.boto3_resource(), partiql_db.boto3_client("dynamodbstreams")


def keys(partition, sort):
    return [
        {"AttributeName": partition, "KeyType": "HASH"},
        {"AttributeName": sort, "KeyType": "RANGE"},
    ]


def index(name, partition, sort):
    projection = {"ProjectionType": "ALL"}
    return [{"IndexName": name, "KeySchema": keys(partition, sort), "Projection": projection}]


def test_key_conditions_on_a_table_and_both_kinds_of_index(aws):
    types = {"shop": "S", "sku": "S", "price": "N", "colour": "S"}
    table = aws[0].create_table(
        TableName="stock",
        KeySchema=keys("shop", "sku"),
        AttributeDefinitions=[{"AttributeName": k, "AttributeType": v} for k, v in types.items()],
        LocalSecondaryIndexes=index("by_price", "shop", "price"),
        GlobalSecondaryIndexes=index("by_colour", "colour", "price"),
        BillingMode="PAY_PER_REQUEST",
    )
    table.wait_until_exists()
    assert isinstance(table.creation_date_time, datetime)
    with table.batch_writer() as batch:
        for n in range(30):
            colour = "red" if n % 10 == 0 else "blue"
            item = {"sku": f"{n:02}", "price": Decimal(30 - n) / 2, "colour": colour, "raw": b"\0"}
            batch.put_item({"shop": "north" if n < 20 else "south", **item})

    def skus(condition, **more):
        return [i["sku"] for i in table.query(KeyConditionExpression=condition, **more)["Items"]]

    north = Key("shop").eq("north")
    assert skus(north & Key("sku").between("03", "05")) == ["03", "04", "05"]
    assert skus(north & Key("sku").begins_with("1"), FilterExpression=Attr("price").gt(9)) == [
        "10",
        "11",
    ]
    assert skus(north & Key("price").lte(6), IndexName="by_price") == ["19", "18"]
    assert skus(Key("colour").eq("red"), IndexName="by_colour") == ["20", "10", "00"]
    assert table.get_item(Key={"shop": "north", "sku": "00"})["Item"]["raw"] == b"\0"


def test_streams(aws):
    resource, streams = aws
    specification = {"StreamEnabled": True, "StreamViewType": "NEW_IMAGE"}
    table = resource.create_table(**TABLE, StreamSpecification=specification)
    table.put_item(Item={"pk": "a", "raw": b"\xff"})
    stream = {"StreamArn": table.latest_stream_arn}
    (shard,) = streams.describe_stream(**stream)["StreamDescription"]["Shards"]
    iterator = streams.get_shard_iterator(
        **stream, ShardId=shard["ShardId"], ShardIteratorType="TRIM_HORIZON"
    )["ShardIterator"]
    (record,) = streams.get_records(ShardIterator=iterator)["Records"]
    assert record["dynamodb"]["NewImage"] == {**KEY, "raw": {"B": b"\xff"}}
    assert isinstance(record["dynamodb"]["ApproximateCreationDateTime"], datetime)


def test_errors_are_the_clients_own_classes_with_their_members(endpoint, pets):
    client = boto3.client("dynamodb", endpoint_url=endpoint)
    client.put_item(**PUT)
    with pytest.raises(client.exceptions.ConditionalCheckFailedException) as caught:
        client.delete_item(
            **GET,
            ConditionExpression="attribute_exists(nick)",
            ReturnValuesOnConditionCheckFailure="ALL_OLD",
        )
    response = caught.value.response
    assert response["Item"] == KEY
    assert response["Error"]["Message"] == "The conditional request failed"
    metadata = response["ResponseMetadata"]
    assert (metadata["HTTPStatusCode"], metadata["RetryAttempts"]) == (400, 0)
    assert metadata["RequestId"] == metadata["HTTPHeaders"]["x-amzn-requestid"]


def test_pynamodb(endpoint, partiql_db):
    class ByViews(indexes.GlobalSecondaryIndex):
        class Meta:
            projection = indexes.AllProjection()

        views = attributes.NumberAttribute(hash_key=True)

    class Thread(models.Model):
        class Meta:
            table_name = "threads"
            host = endpoint
            billing_mode = "PAY_PER_REQUEST"

        forum = attributes.UnicodeAttribute(hash_key=True)
        subject = attributes.UnicodeAttribute(range_key=True)
        views = attributes.NumberAttribute(default=0)
        version = attributes.VersionAttribute()
        by_views = ByViews()

    assert not Thread.exists()
    Thread.create_table(wait=True)
    for subject in "abc":
        Thread("news", subject).save()
    thread, stale = Thread.get("news", "b"), Thread.get("news", "b")
    thread.update([Thread.views.add(5)])
    with pytest.raises(PutError, match="ConditionalCheckFailedException"):
        stale.save()
    with (
        pytest.raises(TransactWriteError) as caught,
        TransactWrite(connection=Connection(host=endpoint)) as transaction,
    ):
        transaction.save(Thread("news", "d"))
        transaction.save(stale)
    assert [r and r.code for r in caught.value.cancellation_reasons] == [
        None,
        "ConditionalCheckFailed",
    ]
    assert [t.subject for t in Thread.query("news", Thread.subject > "a", page_size=1)] == [*"bc"]
    assert [t.subject for t in Thread.by_views.query(5)] == ["b"]
    assert partiql_db.scan(TableName="threads")["Count"] == Thread.count("news") == 3


def test_the_server_tells_sts_clients_its_account(partiql_db):
    with server_thread(partiql_db) as server:
        identity = boto3.client("sts", endpoint_url=server.url).get_caller_identity()
    assert identity["Account"] == "123456789012"


def test_boto3_retries_a_lost_reply_and_only_a_transaction_is_applied_once(aws, pets):
    client = aws[0].meta.client
    add = {
        "TableName": "pets",
        "Key": {"pk": "a"},
        "UpdateExpression": "ADD n :n",
        "ExpressionAttributeValues": {":n": 1},
    }
    counts = []
    for operation in "TransactWriteItems", "UpdateItem":
        pets.fail_next(operation, "OutcomeUnknownError")
    for write in (
        lambda: client.transact_write_items(TransactItems=[{"Update": dict(add)}]),
        lambda: client.update_item(**add),
    ):
        assert write()["ResponseMetadata"]["RetryAttempts"] == 1
        counts.append(pets.get_item(**GET)["Item"]["n"]["N"])
    assert counts == ["1", "3"]
