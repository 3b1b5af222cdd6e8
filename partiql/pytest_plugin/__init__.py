"""Fixtures for testing code that uses DynamoDB.

pytest loads this on every run, so the engine and boto3 are imported only by a fixture in use.
"""

from __future__ import annotations

from collections.abc import Iterator

import pytest

import partiql


@pytest.fixture
def partiql_db() -> Iterator[partiql.Database]:
    """A new, empty database in memory."""
    with partiql.connect() as db:
        yield db


@pytest.fixture
def partiql_boto3(partiql_db: partiql.Database) -> Iterator[partiql.Database]:
    """`partiql_db`, which every boto3 DynamoDB client and PynamoDB model reaches meanwhile."""
    from partiql.sdk import intercept_boto3

    with intercept_boto3(partiql_db):
        yield partiql_db
