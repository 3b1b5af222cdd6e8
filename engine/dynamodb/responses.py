"""The parts that the responses of several operations have, such as the consumed capacity."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TypeVar

from partiql.engine.errors import DynamoDBError, TransactionCanceledException, ValidationException
from partiql.engine.storage.records import copy_item
from partiql.engine.tables.arns import table_name_of
from partiql.engine.tables.capacity import Capacity, write_units
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Table
from partiql.engine.tables.vectors import billed_size
from partiql.engine.tables.writes import Write
from partiql.engine.values.model import Item, Json
from partiql.engine.values.order import identity

T = TypeVar("T")


def first_page(entries: Iterable[T], limit: int) -> tuple[list[T], T | None]:
    """One page of a listing, and its last entry if more entries follow."""
    found = list(islice(entries, limit + 1))
    return found[:limit], found[limit - 1] if len(found) > limit else None


def wants_old_on_failure(request: Json) -> bool:
    return request.get("ReturnValuesOnConditionCheckFailure") == "ALL_OLD"


def with_capacity(response: Json, request: Json, capacity: Capacity) -> Json:
    """Add `ConsumedCapacity` for one table, under its ARN if the request named it by that."""
    (report,) = capacity.report(request)
    report["TableName"] = request.get("TableName", report["TableName"])
    return response | {"ConsumedCapacity": report}


def with_capacities(
    response: Json,
    request: Json,
    capacity: Capacity | None,
    table_names: Iterable[str],
    also_as: str | None = None,
) -> Json:
    """For a batch or a transaction. Each table is reported by the name or ARN in `table_names`."""
    if capacity is None:
        return response
    given = {table_name_of(name): name for name in table_names}
    reports = [r | {"TableName": given[r["TableName"]]} for r in capacity.report(request, also_as)]
    return response | {"ConsumedCapacity": reports}


def collection_metrics(table: Table, key: Item) -> Json | None:
    """The metrics of an item's collection. Only a table with a local index has collections."""
    if not any(index.local for index in table.indexes):
        return None
    name = table.primary.key_names[0]
    return {"ItemCollectionKey": copy_item({name: key[name]}), "SizeEstimateRangeGB": [0.0, 1.0]}


def all_collection_metrics(request: Json, writes: Iterable[tuple[str, Write]]) -> Json:
    """For a batch or a transaction. Each write comes with the name or ARN given for its table."""
    found: dict[str, dict[object, Json]] = {}
    for table, write in writes if request.get("ReturnItemCollectionMetrics") == "SIZE" else ():
        if write.kind != "check" and (metrics := collection_metrics(write.table, write.item)):
            (partition,) = metrics["ItemCollectionKey"].values()
            found.setdefault(table, {})[identity(partition)] = metrics
    listed = {table: list(collections.values()) for table, collections in found.items()}
    return {"ItemCollectionMetrics": listed} if listed else {}


def cancellation_reason(error: DynamoDBError) -> Json:
    """An error as a cancellation reason, or as the `Error` of a batch entry."""
    is_invalid = isinstance(error, ValidationException)
    code = "ValidationError" if is_invalid else error.code.removesuffix("Exception")
    return {"Code": code, "Message": error.message, **error.members}


def all_or_cancel(outcomes: Sequence[T | DynamoDBError]) -> list[T]:
    """The outcomes if none is an error; otherwise cancel, with a reason for each."""
    passed = [outcome for outcome in outcomes if not isinstance(outcome, DynamoDBError)]
    if len(passed) == len(outcomes):
        return passed
    reasons = [
        cancellation_reason(o) if isinstance(o, DynamoDBError) else {"Code": "None"}
        for o in outcomes
    ]
    raise TransactionCanceledException(
        "Transaction cancelled, please refer cancellation reasons for specific reasons "
        f"[{', '.join(entry['Code'] for entry in reasons)}]",
        CancellationReasons=reasons,
    )


def failure_units(backend: LocalBackend, write: Write) -> float:
    """What a write costs that fails its condition."""
    stored = backend.evaluate(Write("check", write.table, write.key, write.item))
    if write.table.vector_indexes:
        return write_units(max(billed_size(write.table, i or {}) for i in (stored.old, write.item)))
    return write_units(max(stored.old_size, write.size))
