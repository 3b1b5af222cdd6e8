"""CPU time of a small boto3 test in process, beside moto: a client, a table, 50 writes, 50 reads.

python -m benchmarks.boto3_test
"""

import os
import sys
import time
from collections.abc import Callable
from copy import copy
from statistics import median
from typing import Any

import boto3
from moto import mock_aws
from moto.core.models import botocore_stubber

import partiql
from benchmarks.http_server import TABLE, item, key
from partiql.sdk import intercept_boto3

ITEMS, ROUNDS = 50, 15
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def small_test(client: Any) -> list[Any]:
    client.create_table(**TABLE)
    for n in range(ITEMS):
        client.put_item(TableName="bench", Item=item(n))
    return [client.get_item(TableName="bench", Key=key(n))["Item"] for n in range(ITEMS)]


def attached() -> list[Any]:
    with partiql.connect() as db:
        return small_test(db.boto3_client())


def intercepted() -> list[Any]:
    with partiql.connect() as db, intercept_boto3(db):
        return small_test(boto3.client("dynamodb"))


def with_moto() -> list[Any]:
    # By default moto also discards boto3's session, and so reloads the service model each time.
    with mock_aws(config={"core": {"reset_boto3_session": False}}):
        client = boto3.client("dynamodb")
        client.meta.events.unregister("before-send", botocore_stubber)
        client.meta.events.register("before-send", ask_moto)
        return small_test(client)


def ask_moto(event_name: str, request: Any, **_: Any) -> Any:
    """moto answers only AWS's addresses. It gets a copy, so a miss would stay on loopback."""
    addressed = copy(request)
    addressed.url = "https://dynamodb.us-east-1.amazonaws.com/"
    return botocore_stubber(event_name, addressed)


def main() -> None:
    os.environ.update(ENVIRONMENT)
    runs: dict[str, Callable[[], list[Any]]] = {
        "moto": with_moto,
        "db.boto3_client()": attached,
        "intercept_boto3(db)": intercepted,
    }
    spent: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            before = time.process_time()
            items = run()
            spent[name].append(time.process_time() - before)
            if items != [item(n) for n in range(ITEMS)]:
                sys.exit(f"{name} returned other items than were written")
    for name, times in spent.items():
        ratio = median(spent["moto"]) / median(times)
        print(f"{name:22}{median(times) * 1000:7.1f} ms{ratio:6.1f}x")


if __name__ == "__main__":
    main()
