"""A small boto3 test in process, beside moto: a client, a table, 50 writes, 50 reads."""

from collections.abc import Iterator
from typing import Any

import partiql
from benchmarks.data import CREATE_TABLE, Dataset, Row, key_of, to_item
from benchmarks.measure import Side, race
from benchmarks.moto_client import moto_client, offline
from benchmarks.options import Options
from benchmarks.report import Line, comparison, print_table


def run(options: Options) -> None:
    print_table("A boto3 test: a client, a table, 50 writes, 50 reads", _lines(options))


def _lines(options: Options) -> Iterator[Line]:
    import boto3

    from partiql.sdk import intercept_boto3

    rows = list(Dataset(50).rows())
    items, keys = list(map(to_item, rows)), list(map(key_of, rows))

    def small_test(client: Any) -> list[Row]:
        client.create_table(**CREATE_TABLE)
        for item in items:
            client.put_item(TableName="app", Item=item)
        return [
            partiql.item_to_python(client.get_item(TableName="app", Key=k)["Item"]) for k in keys
        ]

    def attached() -> list[Row]:
        with partiql.connect() as db:
            return small_test(db.boto3_client())

    def intercepted() -> list[Row]:
        with partiql.connect() as db, intercept_boto3(db):
            return small_test(boto3.client("dynamodb"))

    def with_moto() -> list[Row]:
        with moto_client() as client:
            return small_test(client)

    ours = [Side("db.boto3_client()", lambda _: attached)]
    ours.append(Side("intercept_boto3(db)", lambda _: intercepted))
    with offline():
        seconds = race([Side("moto", lambda _: with_moto), *ours], range(options.rounds * 3))
    for side in ours:
        yield comparison(side.name, seconds[side.name], "moto", seconds["moto"], target=3)
