"""An application that makes its client when it is imported."""

import boto3

client = boto3.client("dynamodb")


def create(name):
    client.create_table(
        TableName=name,
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
        BillingMode="PAY_PER_REQUEST",
    )


def drop(name):
    client.delete_table(TableName=name)


def tables():
    return set(client.list_tables()["TableNames"])


def put(table, key):
    client.put_item(TableName=table, Item={"id": {"S": key}})


def keys(table):
    return {item["id"]["S"] for item in client.scan(TableName=table)["Items"]}
