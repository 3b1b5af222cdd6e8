"""These pass only under chaos."""

import unittest

import boto3
import pytest

from partiql.sdk import intercept_boto3


def write(key):
    boto3.resource("dynamodb").Table("pets").put_item(Item={"id": key, "kind": key})


def is_in_index(key):
    request = {
        "TableName": "pets",
        "IndexName": "by_kind",
        "KeyConditionExpression": "kind = :kind",
        "ExpressionAttributeValues": {":kind": {"S": key}},
    }
    pages = boto3.client("dynamodb").get_paginator("query").paginate(**request)
    return bool(pages.build_full_result()["Items"])


def set_up():
    boto3.client("dynamodb").create_table(
        TableName="pets",
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": n, "AttributeType": "S"} for n in ("id", "kind")],
        GlobalSecondaryIndexes=[
            {
                "IndexName": "by_kind",
                "KeySchema": [{"AttributeName": "kind", "KeyType": "HASH"}],
                "Projection": {"ProjectionType": "ALL"},
            }
        ],
        BillingMode="PAY_PER_REQUEST",
    )
    write("old")


def check():
    assert is_in_index("old")
    write("new")
    assert not is_in_index("new")


@pytest.fixture
def pets(partiql_boto3):
    set_up()


def test_a_fixture(pets):
    check()


@pytest.mark.usefixtures("partiql_boto3")
class Case(unittest.TestCase):
    def setUp(self):
        set_up()

    def test_unittest(self):
        check()


@intercept_boto3
class Decorated(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        set_up()

    async def test_a_decorated_class(self):
        check()


@intercept_boto3
def test_a_decorated_function():
    set_up()
    assert not is_in_index("old")
