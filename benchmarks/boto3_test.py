"""boto3 in process: a small test beside moto, and a large answer beside botocore's parser."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import partiql
from benchmarks.data import CREATE_TABLE, Dataset, Row, key_of, to_item
from benchmarks.measure import Side, in_turn, race
from benchmarks.moto_client import moto_client, offline
from benchmarks.options import Options
from benchmarks.report import Line, comparison, print_table

QUERIES = 20


def run(options: Options) -> None:
    print_table("A boto3 test: a client, a table, 50 writes, 50 reads", _small_test(options))
    print_table("A Query of 100 items through boto3", _query(options))


def _small_test(options: Options) -> Iterator[Line]:
    import boto3

    from partiql.sdk import intercept_boto3

    rows = list(Dataset(50).rows())
    items, keys = list(map(to_item, rows)), list(map(key_of, rows))

    def small_test(client: Any) -> list[Row]:
        client.create_table(**CREATE_TABLE)
        for item in items:
            client.put_item(TableName="app", Item=item)
        return [client.get_item(TableName="app", Key=key)["Item"] for key in keys]

    def attached() -> list[Row]:
        with partiql.connect() as db:
            return small_test(db.boto3_client())

    def intercepted() -> list[Row]:
        with partiql.connect() as db, intercept_boto3(db):
            return small_test(boto3.client("dynamodb"))

    def with_moto() -> list[Row]:
        with moto_client() as client:
            return small_test(client)

    def side(name: str, job: Any) -> Side:
        return Side(name, lambda _: job, lambda _, got: list(map(partiql.item_to_python, got)))

    ours = [side("db.boto3_client()", attached), side("intercept_boto3(db)", intercepted)]
    with offline():
        seconds = race([side("moto", with_moto), *ours], range(options.rounds * 3))
    for each in ours:
        yield comparison(each.name, seconds[each.name], "moto", seconds["moto"], target=15)


def _query(options: Options) -> Iterator[Line]:
    """A handler that looks at the HTTP request makes botocore serialize and parse, as it does for
    a server or for moto. To time another version, run this file with that one on PYTHONPATH."""
    data = Dataset(100)
    request = {
        "TableName": "app",
        "KeyConditionExpression": "pk = :pk",
        "ExpressionAttributeValues": {":pk": key_of(data.row(0))["pk"]},
    }

    def side(name: str, client: Any) -> Side:
        query = partial(client.query, **request)
        return Side(name, lambda _: in_turn([query] * QUERIES), lambda _, got: got[-1]["Items"])

    with data.fill(partiql.connect()) as db:
        parsing = db.boto3_client()
        parsing.meta.events.register("before-call", lambda **_: None)
        ours, theirs = side("db.boto3_client()", db.boto3_client()), side("JSON, parsed", parsing)
        seconds = race([theirs, ours], range(options.rounds * 3), QUERIES)
    yield comparison(ours.name, seconds[ours.name], theirs.name, seconds[theirs.name], target=8)
