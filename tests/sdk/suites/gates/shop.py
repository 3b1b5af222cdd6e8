"""The application of the suite beside it."""

import boto3

client = boto3.client("dynamodb")
client.describe_limits()


def key(name):
    return {"id": {"S": name}}


def save(name):
    client.put_item(TableName="pets", Item=key(name) | {"kind": {"S": "dog"}})


def save_all(names):
    with boto3.resource("dynamodb").Table("owners").batch_writer() as batch:
        for name in names:
            batch.put_item(Item={"id": name})


def load(name):
    return client.get_item(TableName="pets", Key=key(name)).get("Item")  # stale


def wait_for(name):
    while not client.get_item(TableName="pets", Key=key(name)).get("Item"):
        pass


def names():
    pages = client.get_paginator("scan").paginate(TableName="pets", ConsistentRead=True)
    return sorted(item["id"]["S"] for page in pages for item in page["Items"])  # scan


def dogs():
    return client.execute_statement(  # one page
        Statement="SELECT * FROM pets.by_kind WHERE kind = 'dog'"
    )["Items"]


def adopt(name):
    check = {"TableName": "pets", "Key": key(name), "ConditionExpression": "attribute_exists(id)"}
    put = {"TableName": "owners", "Item": key(name)}
    client.transact_write_items(TransactItems=[{"ConditionCheck": check}, {"Put": put}])
    client.batch_execute_statement(Statements=[{"Statement": "DELETE FROM owners WHERE id = 'x'"}])


def follow(arn):
    streams = boto3.client("dynamodbstreams")
    shard = streams.describe_stream(StreamArn=arn)["StreamDescription"]["Shards"][-1]["ShardId"]
    start = streams.get_shard_iterator(StreamArn=arn, ShardId=shard, ShardIteratorType="LATEST")
    streams.get_records(ShardIterator=start["ShardIterator"])
