"""The types of boto3's objects, for type checkers alone.

They come from boto3-stubs or types-boto3, whichever is installed, and are `Any` without either.
A star import of a missing package defines nothing, which is what lets one stand in for the other.
"""

# mypy: ignore-errors
# ruff: noqa: F403

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mypy_boto3_dynamodb import *
    from mypy_boto3_dynamodbstreams import *
    from types_boto3_dynamodb import *
    from types_boto3_dynamodbstreams import *
