"""BatchGetItem and BatchWriteItem."""

from collections.abc import Sized
from typing import NamedTuple

from msgspec import json

from partiql.engine.dynamodb.expressions import members
from partiql.engine.dynamodb.expressions.parameters import check_not_mixed, read_clauses
from partiql.engine.dynamodb.expressions.reports import add_capacities, add_collection_metrics
from partiql.engine.dynamodb.operations.atomic import DUPLICATE_KEYS, check_distinct
from partiql.engine.dynamodb.shapes import (
    FLAG,
    ITEM,
    NAME,
    NAME_PATTERN,
    RETURN_CAPACITY,
    check_request,
    constraint_error,
    list_of,
    map_of,
    required,
    shorten,
    structure,
    violations,
)
from partiql.engine.errors import ValidationException
from partiql.engine.storage.records import copy_item, decode_record
from partiql.engine.tables.arns import table_name_of
from partiql.engine.tables.capacity import Capacity, read_units
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Table
from partiql.engine.tables.writes import Write, check_item_size, key_write, put_write
from partiql.engine.values.model import Item, Json
from partiql.engine.values.validation import Rules, check_item

MAX_GETS = 100
MAX_WRITES = 25
MAX_RESPONSE_BYTES = 16_000_000
"""Decimal, since AWS documents that of 100 items of 300 KB, 52 are returned."""

_OLDER = Rules(older=True)

_GETS = structure(
    Keys=required(list_of(ITEM, 1, MAX_GETS, terse=True)),
    ConsistentRead=FLAG,
    AttributesToGet=members.ATTRIBUTES_TO_GET,
    **members.PROJECTION,
)
BATCH_GET_ITEM = structure(
    ReturnConsumedCapacity=RETURN_CAPACITY,
    RequestItems=required(map_of(_GETS, 1, MAX_GETS, terse=True)),
)
_WRITE = structure(
    PutRequest=structure(Item=members.ATTRIBUTES), DeleteRequest=structure(Key=members.ATTRIBUTES)
)
BATCH_WRITE_ITEM = structure(
    ReturnConsumedCapacity=RETURN_CAPACITY,
    ReturnItemCollectionMetrics=members.RETURN_METRICS,
    RequestItems=required(
        map_of(list_of(_WRITE, 1, MAX_WRITES, terse=True), 1, MAX_WRITES, terse=True)
    ),
)


class _Entry(NamedTuple):
    is_put: bool
    item: Item
    size: int


def batch_get_item(backend: LocalBackend, request: Json) -> Json:
    faults = [] if BATCH_GET_ITEM.accepts(request) else violations(BATCH_GET_ITEM, request)
    asked: dict[str, Json] = request.get("RequestItems") or {}
    if faults := _table_name_faults(asked) + faults:
        raise constraint_error(faults)
    _check_count([gets["Keys"] for gets in asked.values()], MAX_GETS, "BatchGetItem")
    check_not_mixed(asked.values())
    clauses = {given: read_clauses(gets) for given, gets in asked.items()}
    keys = [(given, check_item(key)[0]) for given, gets in asked.items() for key in gets["Keys"]]

    found: dict[str, list[Item]] = {given: [] for given in asked}
    unprocessed: Json = {}
    capacity = Capacity.if_wanted(request)
    with backend.snapshot:
        tables = _describe_all(backend, asked)
        places = [(tables[given], tables[given].encode_key(key)) for given, key in keys]
        check_distinct(places, DUPLICATE_KEYS)
        total = 0
        for (given, key), (table, place) in zip(keys, places, strict=True):
            record = None if unprocessed else backend.store.get(table.primary.space, place)
            size, item = (0, None) if record is None else decode_record(record)
            total += size
            if total > MAX_RESPONSE_BYTES:
                unprocessed.setdefault(given, {**asked[given], "Keys": []})["Keys"].append(key)
                continue
            if item is not None:
                found[given].append(clauses[given].project(item))
            if capacity:
                capacity.charge(table, read_units(size, bool(asked[given].get("ConsistentRead"))))
    response = {"Responses": found, "UnprocessedKeys": copy_item(unprocessed)}
    if capacity:
        add_capacities(response, request, capacity, asked)
    return response


def batch_write_item(backend: LocalBackend, request: Json) -> Json:
    check_request(BATCH_WRITE_ITEM, request)
    asked: dict[str, list[Json]] = request["RequestItems"]
    if faults := _table_name_faults(asked):
        raise constraint_error(faults)
    _check_count(list(asked.values()), MAX_WRITES, "BatchWriteItem")
    entries = [(given, _entry(entry)) for given, listed in asked.items() for entry in listed]
    capacity = Capacity.if_wanted(request)

    def write_all() -> list[tuple[str, Write]]:
        tables = _describe_all(backend, asked)
        writes = [(given, _write(tables[given], entry)) for given, entry in entries]
        check_distinct(((write.table, write.key) for _, write in writes), DUPLICATE_KEYS)
        for _, write in writes:
            change = backend.apply(backend.evaluate(write))
            if capacity:
                capacity.charge_write(change)
        return writes

    response: Json = {"UnprocessedItems": {}}
    add_collection_metrics(response, request, backend.atomically(write_all))
    if capacity:
        add_capacities(response, request, capacity, asked)
    return response


def _table_name_faults(asked: Json) -> list[str]:
    if all(NAME.accepts(table_name_of(given)) for given in asked):
        return []
    try:
        echo = shorten(json.encode(asked).decode())
    except (TypeError, ValueError, RecursionError):
        echo = "{...}"  # the values are not checked yet, and a caller's may be no JSON
    return [
        f"Value '{echo}' at 'requestItems' failed to satisfy constraint: Map keys must satisfy "
        f"constraint: [Member must have length less than or equal to {NAME.most}, Member must "
        f"have length greater than or equal to {NAME.least}, Member must satisfy regular "
        f"expression pattern: {NAME_PATTERN.pattern}]"
    ]


def _check_count(lists: list[Sized], limit: int, operation: str) -> None:
    if sum(map(len, lists)) > limit:
        raise ValidationException(f"Too many items requested for the {operation} call")


def _describe_all(backend: LocalBackend, asked: Json) -> dict[str, Table]:
    return {given: backend.describe(table_name_of(given)) for given in asked}


def _entry(entry: Json) -> _Entry:
    put, delete = entry.get("PutRequest"), entry.get("DeleteRequest")
    if put is not None and delete is None:
        item, size = check_item(put["Item"], _OLDER)
        check_item_size(size)
        return _Entry(True, item, size)
    if put is None and delete is not None:
        return _Entry(False, *check_item(delete["Key"], _OLDER))
    raise ValidationException(
        "A WriteRequest must contain exactly one of PutRequest and DeleteRequest"
    )


def _write(table: Table, entry: _Entry) -> Write:
    is_put, item, size = entry
    if not is_put:
        return key_write("delete", table, item)
    # Here the key of a put is refused in the words for a `Key`.
    table.encode_key({name: item[name] for name in table.primary.key_names if name in item})
    return put_write(table, item, size)
