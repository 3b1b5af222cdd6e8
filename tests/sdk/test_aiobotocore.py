"""aioboto3 and aiobotocore in process.

Each release of aiobotocore pins a few older releases of botocore, and the other tests take the
newest botocore as their standard. So these have an environment of their own: `make test-aio`.
"""

import asyncio
from decimal import Decimal

import pytest

from partiql.sdk import NetworkBlockedError, intercept_boto3
from tests.server.support import GET, KEY, PUT

get_session = pytest.importorskip("aiobotocore.session").get_session
AioConfig = pytest.importorskip("aiobotocore.config").AioConfig


@pytest.mark.parametrize("route", ["direct", "encoded"])
def test_a_client_gets_answers_errors_and_retries(pets, sealed, route):
    async def handler(**_):
        heard.append(1)

    @intercept_boto3(pets)
    async def use():
        async with get_session().create_client("dynamodb") as client:
            if route == "encoded":
                client.meta.events.register("before-send", handler)
            pets.fail_next("PutItem", "ThrottlingException", times=2)
            assert (await client.put_item(**PUT))["ResponseMetadata"]["RetryAttempts"] == 2
            assert (await client.get_item(**GET))["Item"] == KEY
            with pytest.raises(client.exceptions.ConditionalCheckFailedException):
                await client.put_item(**PUT, ConditionExpression="attribute_not_exists(pk)")
            await client.get_waiter("table_exists").wait(TableName="pets")
            pages = client.get_paginator("scan").paginate(TableName="pets")
            return [page["Items"] async for page in pages]

    heard = []
    assert asyncio.run(use()) == [[KEY]]
    assert bool(heard) == (route == "encoded")


def test_the_patch_that_suites_make_for_moto_does_no_harm(pets, sealed, monkeypatch):
    async def for_moto(response, model):
        return {"headers": response.headers, "status_code": 200, "body": response.content + b""}

    @intercept_boto3(pets)
    async def use():
        async with get_session().create_client("dynamodb") as client:
            with pytest.raises(client.exceptions.ResourceNotFoundException):
                await client.describe_table(TableName="absent")
            assert "Signature=" in await client.generate_presigned_url("get_item", GET)
            return (await client.list_tables())["TableNames"]

    monkeypatch.setattr("aiobotocore.endpoint.convert_to_response_dict", for_moto)
    assert asyncio.run(use()) == ["pets"]


@pytest.mark.parametrize("is_served", [False, True])
def test_the_httpx_backend_under_trio(pets, partiql_server, is_served):
    trio = pytest.importorskip("trio")
    config = AioConfig(
        http_session_cls=pytest.importorskip("aiobotocore.httpxsession").HttpxSession
    )

    @intercept_boto3(pets, allow=[partiql_server] * is_served)
    async def use():
        options = {"endpoint_url": partiql_server, "config": config}
        async with get_session().create_client("dynamodb", **options) as client:
            pets.fail_next("PutItem", "ThrottlingException")
            await client.put_item(**PUT)
            await client.get_waiter("table_exists").wait(TableName="pets")
            return (await client.get_item(**GET))["Item"]

    assert trio.run(use) == KEY


def test_a_waiter_passes_simulated_time(pets, sealed):
    @intercept_boto3(pets)
    async def use():
        async with get_session().create_client("dynamodb") as client:
            await client.delete_table(TableName="pets")
            await asyncio.wait_for(client.get_waiter("table_not_exists").wait(TableName="pets"), 10)

    with pets.simulate(delays=100), pets.record() as calls:
        asyncio.run(use())
    assert len(calls) == 1 + 6


def test_other_services_are_blocked(pets, sealed):
    @intercept_boto3(pets)
    async def use():
        async with get_session().create_client("s3") as client:
            await client.list_buckets()

    with pytest.raises(NetworkBlockedError):
        asyncio.run(use())


def test_an_allowed_endpoint_is_reached_with_the_sessions_keys(pets, other_service):
    @intercept_boto3(pets, allow=[other_service.url])
    async def use():
        session = get_session()
        session.set_credentials("mine", "secret")
        async with session.create_client("kinesis", endpoint_url=other_service.url) as client:
            await client.list_streams()

    asyncio.run(use())
    assert other_service.keys == ["mine"]


def test_the_resource_of_aioboto3(pets, sealed):
    aioboto3 = pytest.importorskip("aioboto3")

    @intercept_boto3(pets)
    async def use():
        async with aioboto3.Session().resource("dynamodb") as dynamodb:
            table = await dynamodb.Table("pets")
            async with table.batch_writer() as batch:
                await batch.put_item(Item={"pk": "a", "age": 3})
            return (await table.get_item(Key={"pk": "a"}))["Item"]

    assert asyncio.run(use()) == {"pk": "a", "age": Decimal(3)}
