"""A small test through boto3, beside moto. Its clients can reach nothing but loopback."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from operator import itemgetter
from typing import Any
from unittest.mock import patch

import partiql
from benchmarks.data import CREATE_TABLE, Dataset, Row, key_of, to_item
from benchmarks.measure import Job, Side, race, timed
from benchmarks.report import Line, comparison

ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def offline() -> Any:
    return patch.dict(os.environ, ENVIRONMENT)


@contextmanager
def moto_client() -> Iterator[Any]:
    # Imported late: their many objects slow the garbage collector for whatever runs after.
    import boto3
    from moto import mock_aws
    from moto.core.models import botocore_stubber

    def ask_moto(event_name: str, request: Any, **_: Any) -> Any:
        """moto answers only AWS's addresses. It gets a copy, so a miss would stay on loopback."""
        addressed = copy(request)
        addressed.url = "https://dynamodb.us-east-1.amazonaws.com/"
        return botocore_stubber(event_name, addressed)

    # By default moto also discards boto3's session, and so reloads the service model each time.
    with offline(), mock_aws(config={"core": {"reset_boto3_session": False}}):
        client = boto3.client("dynamodb")
        client.meta.events.unregister("before-send", botocore_stubber)
        client.meta.events.register("before-send", ask_moto)
        yield client


ROWS = list(Dataset(50).rows())
ITEMS, KEYS = list(map(to_item, ROWS)), list(map(key_of, ROWS))


def small_test(client: Any) -> list[Row]:
    client.create_table(**CREATE_TABLE)
    for item in ITEMS:
        client.put_item(TableName="app", Item=item)
    return [client.get_item(TableName="app", Key=key)["Item"] for key in KEYS]


def attached() -> list[Row]:
    with partiql.connect() as db:
        return small_test(db.boto3_client())


def trial(number: int) -> tuple[float, list[Row]]:
    """The best of a few runs, since the first one in a process loads botocore's model."""
    with offline():
        return min((timed(attached, time.process_time) for _ in range(5)), key=itemgetter(0))


def beside_moto(rounds: int, target: float) -> Iterator[Line]:
    import boto3

    from partiql.sdk import intercept_boto3

    def intercepted() -> list[Row]:
        with partiql.connect() as db, intercept_boto3(db):
            return small_test(boto3.client("dynamodb"))

    def with_moto() -> list[Row]:
        with moto_client() as client:
            return small_test(client)

    def side(name: str, job: Job) -> Side:
        return Side(name, lambda _: job, lambda _, got: list(map(partiql.item_to_python, got)))

    ours = [side("db.boto3_client()", attached), side("intercept_boto3(db)", intercepted)]
    with offline():
        seconds = race([side("moto", with_moto), *ours], range(rounds * 3))
    for each in ours:
        what = f"a boto3 test of a table, 50 writes and 50 reads: {each.name}"
        yield comparison(what, seconds[each.name], "moto", seconds["moto"], target)
