"""BatchGetItem and BatchWriteItem.

A throttled entry is handed back as unprocessed. A batch fails only if all its entries are.
"""

from collections.abc import Sized
from copy import deepcopy

from msgspec import Struct, msgpack

from partiql.engine.dynamodb import members
from partiql.engine.dynamodb.atomic import DUPLICATE_KEYS, check_distinct, describe_all
from partiql.engine.dynamodb.expressions.parameters import check_not_mixed, read_clauses
from partiql.engine.dynamodb.responses import add_capacities, add_collection_metrics
from partiql.engine.dynamodb.shapes import (
    FLAG,
    ITEM,
    RETURN_CAPACITY,
    Violations,
    check_request,
    constraint_error,
    first_repeat,
    list_of,
    map_of,
    required,
    structure,
)
from partiql.engine.errors import THROTTLED, ResourceNotFoundException, ValidationException
from partiql.engine.limits import (
    MAX_BATCH_GETS,
    MAX_BATCH_RESPONSE_BYTES,
    MAX_BATCH_WRITES,
    MAX_ITEM_BYTES,
)
from partiql.engine.storage.records import copy_item
from partiql.engine.tables.capacity import Capacity
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Table
from partiql.engine.tables.writes import Write, item_too_large, key_write, put_write
from partiql.engine.values.model import Item, Json
from partiql.engine.values.validation import Rules, check_item

_LEGACY_WORDING = Rules(legacy_wording=True)


def _report_names_first(faults: Violations, request: Json) -> ValidationException:
    """BatchGetItem lists the faults of `RequestItems` before a bad enum (recorded on AWS)."""
    return constraint_error(sorted(faults, key=lambda fault: fault.member != "RequestItems"))


def _report_enums_alone(faults: Violations, request: Json) -> ValidationException:
    """BatchWriteItem looks at `RequestItems` only if its enums are sound (recorded on AWS)."""
    return constraint_error([fault for fault in faults if fault.member != "RequestItems"] or faults)


_GETS = structure(
    Keys=required(list_of(ITEM, 1, MAX_BATCH_GETS, terse=True)),
    ConsistentRead=FLAG,
    AttributesToGet=members.ATTRIBUTES_TO_GET,
    **members.PROJECTION,
)
BATCH_GET_ITEM = structure(
    _report_names_first,
    ReturnConsumedCapacity=RETURN_CAPACITY,
    RequestItems=required(map_of(_GETS, 1, MAX_BATCH_GETS, terse=True, keys=members.TABLE)),
)
_WRITE = structure(
    PutRequest=structure(Item=members.ATTRIBUTES), DeleteRequest=structure(Key=members.ATTRIBUTES)
)
BATCH_WRITE_ITEM = structure(
    _report_enums_alone,
    ReturnConsumedCapacity=RETURN_CAPACITY,
    ReturnItemCollectionMetrics=members.RETURN_METRICS,
    RequestItems=required(
        map_of(
            list_of(_WRITE, 1, MAX_BATCH_WRITES, terse=True),
            1,
            MAX_BATCH_WRITES,
            terse=True,
            keys=members.TABLE,
        )
    ),
)


class _Entry(Struct):
    is_put: bool
    item: Item
    size: int


def batch_get_item(backend: LocalBackend, request: Json) -> Json:
    asked: dict[str, Json] = check_request(BATCH_GET_ITEM, request)["RequestItems"]
    _check_count([gets["Keys"] for gets in asked.values()], MAX_BATCH_GETS, "BatchGetItem")
    check_not_mixed(asked.values())
    clauses = {given: read_clauses(gets) for given, gets in asked.items()}
    keys = [(given, check_item(key)[0]) for given, gets in asked.items() for key in gets["Keys"]]

    found: dict[str, list[Item]] = {given: [] for given in asked}
    unprocessed: Json = {}
    capacity = Capacity.if_wanted(request)
    with backend.snapshot() as view:
        try:
            tables = describe_all(view, asked)
        except ResourceNotFoundException:
            # AWS finds a repeated key before it looks for the table (AWS-checked tests).
            if first_repeat(msgpack.encode(key, order="sorted") for key in keys):
                raise ValidationException(DUPLICATE_KEYS) from None
            raise
        places = [(tables[given], tables[given].encode_key(key)) for given, key in keys]
        check_distinct(places, DUPLICATE_KEYS)
        for given, table in tables.items():
            clauses[given].check_paths(table)
        budget, throttled = MAX_BATCH_RESPONSE_BYTES, 0
        for (given, key), (table, place) in zip(keys, places, strict=True):
            is_read = False
            if budget >= 0:
                consistent = bool(asked[given].get("ConsistentRead"))
                try:
                    size, item = view.reader.get(
                        view.store, table, place, capacity, consistent, budget=budget
                    )
                    budget -= size
                    is_read = budget >= 0
                except THROTTLED:
                    throttled += 1
                    if throttled == len(keys):
                        raise
            if not is_read:
                unprocessed.setdefault(given, {**asked[given], "Keys": []})["Keys"].append(key)
            elif item is not None:
                found[given].append(clauses[given].project(item))
    response = {"Responses": found, "UnprocessedKeys": copy_item(unprocessed)}
    if capacity:
        add_capacities(response, request, capacity, asked)
    return response


def batch_write_item(backend: LocalBackend, request: Json) -> Json:
    asked: dict[str, list[Json]] = check_request(BATCH_WRITE_ITEM, request)["RequestItems"]
    _check_count(list(asked.values()), MAX_BATCH_WRITES, "BatchWriteItem")
    entries = [(given, _entry(entry)) for given, listed in asked.items() for entry in listed]
    requests = [entry for listed in asked.values() for entry in listed]
    unprocessed: Json = {}
    capacity = Capacity.if_wanted(request)

    def write_all() -> list[tuple[str, Write]]:
        tables = describe_all(backend, asked)
        writes = [(given, _write(tables[given], entry)) for given, entry in entries]
        check_distinct(((write.table, write.key) for _, write in writes), DUPLICATE_KEYS)
        applied: list[tuple[str, Write]] = []
        for (given, write), entry in zip(writes, requests, strict=True):
            try:
                backend.apply(backend.evaluate(write), capacity)
                applied.append((given, write))
            except THROTTLED:
                if not applied and write is writes[-1][1]:
                    raise
                unprocessed.setdefault(given, []).append(deepcopy(entry))
        return applied

    response: Json = {"UnprocessedItems": unprocessed}
    add_collection_metrics(response, request, backend.atomically(write_all))
    if capacity:
        add_capacities(response, request, capacity, asked)
    return response


def _check_count(lists: list[Sized], limit: int, operation: str) -> None:
    if sum(map(len, lists)) > limit:
        raise ValidationException(f"Too many items requested for the {operation} call")


def _entry(entry: Json) -> _Entry:
    put, delete = entry.get("PutRequest"), entry.get("DeleteRequest")
    if put is not None and delete is None:
        item, size = check_item(put["Item"], _LEGACY_WORDING)
        if size > MAX_ITEM_BYTES:
            raise item_too_large()
        return _Entry(True, item, size)
    if put is None and delete is not None:
        return _Entry(False, *check_item(delete["Key"], _LEGACY_WORDING))
    raise ValidationException(
        "A WriteRequest must contain exactly one of PutRequest and DeleteRequest"
    )


def _write(table: Table, entry: _Entry) -> Write:
    if not entry.is_put:
        return key_write("delete", table, entry.item)
    try:
        return put_write(table, entry.item, entry.size)
    except ValidationException:
        # In a batch, AWS refuses the key of a put in the words for a `Key` (recorded).
        table.encode_key({n: entry.item[n] for n in table.primary.key_names if n in entry.item})
        raise
