"""Sends the DynamoDB calls of code that makes its own boto3 clients to a database in process."""

from partiql.sdk.decorator import intercept_boto3
from partiql.sdk.interception import NetworkBlockedError

__all__ = ["NetworkBlockedError", "intercept_boto3"]
