"""Sends the DynamoDB calls of code that makes its own boto3 clients to a database in process."""

import partiql.sdk_client  # noqa: F401  (It says what to install if boto3 is missing.)
from partiql.sdk.decorator import intercept_boto3
from partiql.sdk.interception import NetworkBlockedError

__all__ = ["NetworkBlockedError", "intercept_boto3"]
