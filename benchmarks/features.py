"""The work that is measured, each piece spelt in PartiQL, as a classic request and by hand."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from benchmarks import by_hand
from benchmarks.by_hand import GET, WHERE_KEY, ByHand
from benchmarks.data import ATTRIBUTES, PRICES, Row, key_of, to_item
from benchmarks.measure import Job

Rows = list[Row]
Request = tuple[str, Row]
"""A method of the low-level client, and its arguments."""


@dataclass(frozen=True)
class Feature:
    """A call is about `width` rows, picked at random, which give it its keys and values."""

    name: str
    statement: str
    parameters: Callable[..., list[Any]]
    by_hand: str | Callable[[ByHand, Rows], Job]
    """A SELECT that takes the same parameters, or what stages the job."""
    classic: Callable[..., Request] | None = None
    """None for what only the extended dialect has."""
    calls: int = 1
    width: int = 1
    ordered: bool = False
    effect: Literal["reads", "adds", "changes"] = "reads"
    together: Literal["batch", "transaction"] | None = None
    """How the statement is sent, if it runs once for each row."""


def _key(row: Row) -> list[Any]:
    return [row["pk"], row["sk"]]


def _price_band(row: Row) -> list[Any]:
    low = int(row["price"]) // (PRICES // 100) * (PRICES // 100)
    return [low, low + PRICES // 100 - 1]


def _nothing(row: Row) -> list[Any]:
    return []


def _request(method: str, values: Row | None = None, **arguments: Any) -> Request:
    if values:
        arguments["ExpressionAttributeValues"] = to_item({f":{k}": v for k, v in values.items()})
    return method, {"TableName": "app", **arguments}


def _update(row: Row) -> Request:
    values = {"price": row["price"]}
    return _request("update_item", values, Key=key_of(row), UpdateExpression="SET price = :price")


def _put_by_hand(statement: str, hand: ByHand, rows: Rows) -> Job:
    return partial(hand.put, statement, *hand.entry(rows[0]))


def _update_by_hand(hand: ByHand, rows: Rows) -> Job:
    update = f"UPDATE app SET item = json_set(item, '$.price', json(?)) {WHERE_KEY}"
    changes = [(hand.dumps(hand.encode(row)["price"]), *_key(row)) for row in rows]
    if len(changes) == 1:
        return partial(hand.db.execute, update, changes[0])
    return partial(hand.run_many, update, changes)


def _rewrite_by_hand(hand: ByHand, rows: Rows) -> Job:
    key, price = _key(rows[0]), hand.encode(rows[0])["price"]
    return lambda: hand.put(by_hand.PUT, *key, hand.items(GET, key)[0] | {"price": price})


def _report(name: str, statement: str, select: str, ordered: bool = False) -> Feature:
    return Feature(name, statement, _nothing, select, ordered=ordered)


def _alike(name: str, select: str) -> Feature:
    """A report that both sides spell the same, but for how they reach an attribute."""
    return _report(name, select.format(kind="kind", price="price"), select)


POINT_READ = Feature(
    "point read",
    f"SELECT * FROM app {WHERE_KEY}",
    _key,
    GET,
    lambda row: _request("get_item", Key=key_of(row)),
    calls=1000,
)
QUERY = Feature(
    "query of a partition",
    "SELECT * FROM app WHERE pk = ?",
    lambda row: [row["pk"]],
    "SELECT item FROM app WHERE pk = ? ORDER BY sk",
    lambda row: _request("query", {"pk": row["pk"]}, KeyConditionExpression="pk = :pk"),
    calls=50,
    ordered=True,
)
EQUALITY_SCAN = Feature(
    "scan, 1% equal to a string",
    "SELECT * FROM app WHERE kind = ?",
    lambda row: [row["kind"]],
    "SELECT item FROM app WHERE {kind} = ?",
    lambda row: _request("scan", {"kind": row["kind"]}, FilterExpression="kind = :kind"),
)
RANGE_SCAN = Feature(
    "scan, 1% in a numeric range",
    "SELECT * FROM app WHERE price BETWEEN ? AND ?",
    _price_band,
    "SELECT item FROM app WHERE {price} BETWEEN ? AND ?",
    lambda row: _request(
        "scan",
        dict(zip(("low", "high"), _price_band(row), strict=True)),
        FilterExpression="price BETWEEN :low AND :high",
    ),
)
INDEX_QUERY = replace(
    EQUALITY_SCAN,
    name="index query",
    statement='SELECT * FROM "app"."by_kind_price" WHERE kind = ?',
    classic=lambda row: _request(
        "query", {"k": row["kind"]}, IndexName="by_kind_price", KeyConditionExpression="kind = :k"
    ),
    calls=5,
)
IN_LIST = Feature(
    "IN list of 20 partitions",
    f"SELECT * FROM app WHERE pk IN ({', '.join('?' * 20)}) AND sk = ?",
    lambda *rows: [*(row["pk"] for row in rows), rows[0]["sk"]],
    f"SELECT item FROM app WHERE pk IN ({', '.join('?' * 20)}) AND sk = ?",
    calls=50,
    width=20,
)
INSERT = Feature(
    "insert",
    "INSERT INTO app VALUE {" + ", ".join(f"'{name}': ?" for name in ATTRIBUTES) + "}",
    lambda row: [row[name] for name in ATTRIBUTES],
    partial(_put_by_hand, by_hand.INSERT),
    lambda row: _request("put_item", Item=to_item(row)),
    calls=200,
    effect="adds",
)
UPDATE = Feature(
    "update",
    f"UPDATE app SET price = ? {WHERE_KEY}",
    lambda row: [row["price"], *_key(row)],
    _update_by_hand,
    _update,
    calls=200,
    effect="changes",
)
REWRITE = replace(UPDATE, name="update, by hand as a read and a write", by_hand=_rewrite_by_hand)
DELETE = Feature(
    "delete",
    f"DELETE FROM app {WHERE_KEY}",
    _key,
    lambda hand, rows: partial(hand.db.execute, by_hand.DELETE, _key(rows[0])),
    lambda row: _request("delete_item", Key=key_of(row)),
    calls=200,
    effect="changes",
)
BATCH = replace(
    INSERT,
    name="batch of 25 inserts",
    by_hand=lambda hand, rows: partial(hand.put_many, list(map(hand.entry, rows))),
    classic=lambda *rows: batch_write([{"PutRequest": {"Item": to_item(row)}} for row in rows]),
    calls=10,
    width=25,
    together="batch",
)
TRANSACTION = replace(
    UPDATE,
    name="transaction of 10 updates",
    classic=lambda *rows: (
        "transact_write_items",
        {"TransactItems": [{"Update": _update(row)[1]} for row in rows]},
    ),
    calls=20,
    width=10,
    together="transaction",
)
GROUP_BY = _report(
    "GROUP BY with SUM",
    "SELECT kind, SUM(price) AS total FROM app GROUP BY kind",
    "SELECT {kind} AS kind, SUM({price}) AS total FROM app GROUP BY 1",
)
ORDER_BY = _report(
    "ORDER BY",
    "SELECT pk, sk, price FROM app ORDER BY price, pk, sk",
    "SELECT pk, sk, {price} AS price FROM app ORDER BY 3, pk, sk",
    ordered=True,
)
ORDER_ITEMS = _report(
    "ORDER BY of whole items",
    "SELECT * FROM app ORDER BY price, pk, sk",
    "SELECT item FROM app ORDER BY {price}, pk, sk",
    ordered=True,
)
REPORTS = (
    GROUP_BY,
    ORDER_BY,
    _report(
        "top 10",
        "SELECT * FROM app ORDER BY price DESC, pk, sk LIMIT 10",
        "SELECT item FROM app ORDER BY {price} DESC, pk, sk LIMIT 10",
        ordered=True,
    ),
    _report("DISTINCT", "SELECT DISTINCT kind FROM app", "SELECT DISTINCT {kind} AS kind FROM app"),
    _report(
        "join by key, 10% of the items",
        "SELECT a.sk, b.kind FROM app a JOIN app b ON b.pk = a.pk AND b.sk = 'order#0000000'"
        " WHERE a.price < 1000",
        "SELECT a.sk, json_extract(b.item, '$.kind') AS kind FROM app a JOIN app b"
        " ON b.pk = a.pk AND b.sk = 'order#0000000' WHERE json_extract(a.item, '$.price') < 1000",
    ),
    _report(
        "join on an attribute",
        "SELECT a.sk, b.pk FROM app a JOIN app b ON b.price = a.price WHERE a.kind = 'kind-7'",
        "WITH b AS MATERIALIZED (SELECT pk, {price} AS price FROM app),"
        " a AS MATERIALIZED (SELECT sk, {price} AS price FROM app WHERE {kind} = 'kind-7')"
        " SELECT a.sk, b.pk FROM a JOIN b USING (price)",
    ),
    _alike(
        "window, the top 3 of each kind",
        "SELECT * FROM (SELECT pk, sk, row_number() OVER (PARTITION BY {kind}"
        " ORDER BY {price} DESC, pk, sk) AS place FROM app) t WHERE place <= 3",
    ),
    _alike(
        "set operation, EXCEPT",
        "SELECT {price} AS price FROM app WHERE {kind} < 'kind-2'"
        " EXCEPT SELECT {price} AS price FROM app WHERE {kind} >= 'kind-2'",
    ),
    _report(
        "correlated subquery, 1% of the items",
        "SELECT a.sk, (SELECT MAX(b.price) FROM app b WHERE b.pk = a.pk) AS most"
        " FROM app a WHERE a.kind = 'kind-7'",
        "SELECT a.sk, (SELECT MAX({price}) FROM app b WHERE b.pk = a.pk) AS most"
        " FROM app a WHERE {kind} = 'kind-7'",
    ),
    _alike(
        "WITH, read twice",
        "WITH t AS (SELECT pk, SUM({price}) AS spent FROM app GROUP BY pk)"
        " SELECT pk, spent FROM t WHERE spent * 2 > (SELECT MAX(spent) FROM t)",
    ),
)
READS = (POINT_READ, QUERY, EQUALITY_SCAN, RANGE_SCAN)
WRITES = (INSERT, UPDATE, DELETE, BATCH, TRANSACTION)


def batch_write(writes: Rows) -> Request:
    return "batch_write_item", {"RequestItems": {"app": writes}}
