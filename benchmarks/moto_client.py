"""A boto3 client that moto answers in this process, and that can reach nothing but loopback."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any
from unittest.mock import patch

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
