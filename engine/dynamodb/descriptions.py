"""Tables and indexes as responses describe them. No part is shared with the catalog."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from partiql.engine.dynamodb.definitions import GLOBAL, LOCAL, VECTOR, key_types
from partiql.engine.dynamodb.replicas import regional_settings, replication_description
from partiql.engine.dynamodb.settings import (
    CLASS_CHANGED,
    ON_DEMAND,
    PROVISIONED,
    READ,
    SWITCHED,
    TTL_ATTRIBUTE,
    WARM,
    WRITE,
    billing_mode,
    decreases_today,
    index_settings,
    is_waiting,
    requested_throughput,
    warm_throughput,
)
from partiql.engine.errors import ResourceNotFoundException
from partiql.engine.tables.arns import ACCOUNT, current_region, stream_arn, table_arn
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.reads import Page, all_pages
from partiql.engine.tables.schema import NOT_FOUND, Index, Table, VectorIndex
from partiql.engine.tables.vectors import billed_bytes
from partiql.engine.values.model import Json

EXACT_ITEMS = 10_000
EXACT_BYTES = 16 * 1024 * 1024
# Writes keep no totals, so DescribeTable counts. Counting a large table is slow, so its count is
# cached for longer: 10 seconds just past the limits above, and 17 minutes for a million items.
# AWS documents that its own figures lag by up to six hours.
_SECONDS_KEPT = 10
_MOST_SECONDS_KEPT = 6 * 3600


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def table_description(backend: LocalBackend, table: Table) -> Json:
    """Call it inside a snapshot or a transaction."""
    settings, size = table.settings, measure(backend, table, table.primary)
    description = {
        "TableName": table.name,
        "TableArn": table_arn(table.name),
        "TableId": settings["TableId"],
        "TableStatus": "ACTIVE",
        "CreationDateTime": moment(settings["CreationDateTime"]),
        "KeySchema": key_schema(table.primary),
        "AttributeDefinitions": attribute_definitions(table),
        "ItemCount": size.items,
        "TableSizeBytes": size.bytes,
        "DeletionProtectionEnabled": "DeletionProtectionEnabled" in regional_settings(table),
        **_throughput(settings, backend.clock.now()),
        **encryption_description(table),
        **replication_description(backend, table),
    }
    if SWITCHED in settings:
        description["BillingModeSummary"] = {
            "BillingMode": billing_mode(settings),
            SWITCHED: moment(settings[SWITCHED]),
        }
    if "TableClass" in settings:
        description["TableClassSummary"] = {"TableClass": settings["TableClass"]}
        if CLASS_CHANGED in settings:
            description["TableClassSummary"]["LastUpdateDateTime"] = moment(settings[CLASS_CHANGED])
    if "RestoreSummary" in settings and is_waiting(backend, settings["CreationDateTime"]):
        description["RestoreSummary"] = restore_summary(table)
    if table.stream:
        description["StreamSpecification"] = stream_specification(table.stream.view_type)
    if label := settings.get("LatestStreamLabel"):
        description["LatestStreamLabel"] = label
        description["LatestStreamArn"] = stream_arn(table.name, label)
    return description | _by_kind(table, partial(_index_description, backend, table))


def restore_summary(table: Table) -> Json:
    """AWS describes a restore only until the table is active (AWS-checked tests)."""
    stored: Json = table.settings["RestoreSummary"]
    return stored | {
        "RestoreDateTime": moment(stored["RestoreDateTime"]),
        "RestoreInProgress": True,
    }


def key_schema(index: Index) -> list[Json]:
    return [
        {"AttributeName": attribute.name, "KeyType": kind}
        for kind, attributes in (("HASH", index.partition), ("RANGE", index.sort))
        for attribute in attributes
    ]


def attribute_definitions(table: Table) -> list[Json]:
    types = key_types(table)
    return [{"AttributeName": name, "AttributeType": types[name]} for name in sorted(types)]


def index_definitions(table: Table) -> Json:
    """The lists of indexes as CreateTable would take them."""
    return _by_kind(table, partial(_index_definition, table))


def stream_specification(view_type: str) -> Json:
    return {"StreamEnabled": True, "StreamViewType": view_type}


def time_to_live_description(table: Table) -> Json:
    if attribute := table.settings.get(TTL_ATTRIBUTE):
        return {"TimeToLiveStatus": "ENABLED", "AttributeName": attribute}
    return {"TimeToLiveStatus": "DISABLED"}


def encryption_description(table: Table) -> Json:
    if (key := table.settings.get("KMSMasterKeyId")) is None:
        return {}
    if not key.startswith("arn:"):
        resource = key if key.startswith("alias/") else f"key/{key}"
        key = f"arn:aws:kms:{current_region.get()}:{ACCOUNT}:{resource}"
    return {"SSEDescription": {"Status": "ENABLED", "SSEType": "KMS", "KMSMasterKeyArn": key}}


def _by_kind(table: Table, describe: Callable[[Index], Json]) -> Json:
    lists: Json = {}
    for index in table.all_indexes:
        kind = VECTOR if isinstance(index, VectorIndex) else LOCAL if index.local else GLOBAL
        lists.setdefault(kind, []).append(describe(index))
    return lists


def _index_definition(table: Table, index: Index) -> Json:
    projection: Json = {"ProjectionType": index.projection}
    if index.included:
        projection["NonKeyAttributes"] = list(index.included)
    if isinstance(index, VectorIndex):
        return _vector_definition(index) | {"Projection": projection}
    return {
        "IndexName": index.name,
        "KeySchema": key_schema(index),
        "Projection": projection,
        **requested_throughput(index_settings(table, index)),
    }


def _vector_definition(index: VectorIndex) -> Json:
    elements = [
        {
            "AttributeName": element.name,
            "SearchSchemaElementType": "HASH" if element in index.partition else "INLINE_FILTER",
        }
        for element in index.search_schema
    ]
    return {
        "IndexName": index.name,
        "VectorAttribute": {"AttributeName": index.attribute},
        "Dimensions": index.dimensions,
        "DistanceFunction": index.distance,
        **({"SearchSchema": elements} if elements else {}),
    }


def _index_description(backend: LocalBackend, table: Table, index: Index) -> Json:
    size = measure(backend, table, index)
    description = _index_definition(table, index) | {
        "IndexArn": f"{table_arn(table.name)}/index/{index.name}",
        "ItemCount": size.items,
        "IndexSizeBytes": size.bytes,
    }
    if isinstance(index, VectorIndex):
        description["IndexStatus"] = "ACTIVE"
    elif index.is_global:
        throughput = _throughput(index_settings(table, index), backend.clock.now())
        description |= {"IndexStatus": "ACTIVE", **throughput}
    return description


def _throughput(settings: Json, now: float) -> Json:
    units = settings.get(PROVISIONED, {READ: 0, WRITE: 0})
    times = {name: moment(at) for name, at in units.items() if name.endswith("DateTime")}
    description = {
        PROVISIONED: units | times | {"NumberOfDecreasesToday": decreases_today(units, now)},
        WARM: warm_throughput(settings) | {"Status": "ACTIVE"},
    }
    if ON_DEMAND in settings:
        description[ON_DEMAND] = dict(settings[ON_DEMAND])
    return description


def find_table(backend: LocalBackend, name: str) -> Table:
    try:
        return backend.describe(name)
    except ResourceNotFoundException:
        raise ResourceNotFoundException(f"{NOT_FOUND}: Table: {name} not found") from None


class Size(NamedTuple):
    items: int
    bytes: int

    def plus(self, page: Page) -> "Size":
        return Size(self.items + len(page.keys), self.bytes + page.size)


def measure(backend: LocalBackend, table: Table, index: Index) -> Size:
    """Count a table or an index. A large one may get a cached count. Needs a snapshot."""
    space = index.space
    now = time.monotonic()
    known: dict[str, tuple[float, Size]] = {
        name: entry for name, entry in backend.counts.copy().items() if entry[0] > now
    }
    size, scale = Size(0, 0), 0.0
    for page in all_pages(backend.store, space):
        if table.vector_indexes and index is table.primary:
            page.size = billed_bytes(table, page.records)
        size = size.plus(page)
        scale = max(size.items / EXACT_ITEMS, size.bytes / EXACT_BYTES)
        if scale > 1 and space in known:
            return known[space][1]
    if not backend.transaction_depth():  # A count that is made in a transaction may be rolled back.
        backend.counts.pop(space, None)
        if scale > 1:
            backend.counts[space] = now + min(scale * _SECONDS_KEPT, _MOST_SECONDS_KEPT), size
    return size
