"""The optional parts of a response: consumed capacity, item collection metrics, the old item."""

from collections.abc import Iterable
from typing import Any

from partiql.engine.storage.records import copy_item
from partiql.engine.tables.arns import table_name_of
from partiql.engine.tables.capacity import Capacity
from partiql.engine.tables.schema import Table
from partiql.engine.tables.writes import Write
from partiql.engine.values.model import Item, Json
from partiql.engine.values.order import identity


def wants_old_on_failure(request: Json) -> bool:
    return request.get("ReturnValuesOnConditionCheckFailure") == "ALL_OLD"


def wanted_reports(request: Json) -> list[Any]:
    """A token that is sent again must ask for the same ones (AWS-checked tests)."""
    options = map(request.get, ("ReturnConsumedCapacity", "ReturnItemCollectionMetrics"))
    return [option for option in options if option not in (None, "NONE")]


def add_capacity(response: Json, request: Json, capacity: Capacity) -> None:
    """Complete the response of an operation on one table."""
    (report,) = capacity.report(request)
    response["ConsumedCapacity"] = {**report, "TableName": request["TableName"]}


def add_capacities(
    response: Json,
    request: Json,
    capacity: Capacity,
    tables: Iterable[str],
    also_as: str | None = None,
) -> None:
    """Complete the response of a batch or transaction. A table given by ARN is reported by it."""
    spelled = {table_name_of(given): given for given in tables}
    response["ConsumedCapacity"] = [
        {**report, "TableName": spelled[report["TableName"]]}
        for report in capacity.report(request, also_as)
    ]


def collection_metrics(request: Json, table: Table, key: Item) -> Json | None:
    """The metrics of the written item's collection, if they are wanted and it has any."""
    if request.get("ReturnItemCollectionMetrics") != "SIZE":
        return None
    if not any(index.local for index in table.indexes):
        return None
    name = table.primary.key_names[0]
    return {
        "ItemCollectionKey": copy_item({name: key[name]}),
        "SizeEstimateRangeGB": [0.0, 1.0],
    }


def add_collection_metrics(
    response: Json, request: Json, writes: Iterable[tuple[str, Write]]
) -> None:
    """Complete the response of a batch or transaction, given each write's table as spelled."""
    if request.get("ReturnItemCollectionMetrics") != "SIZE":
        return
    seen = set()
    for table, write in writes:
        if write.kind != "check" and (
            metrics := collection_metrics(request, write.table, write.item)
        ):
            collection = table, *map(identity, metrics["ItemCollectionKey"].values())
            if collection not in seen:
                seen.add(collection)
                response.setdefault("ItemCollectionMetrics", {}).setdefault(table, []).append(
                    metrics
                )
