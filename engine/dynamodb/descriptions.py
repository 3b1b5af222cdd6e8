"""Tables and indexes as responses describe them. Each part is a copy for the caller."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from partiql.engine.dynamodb import settings
from partiql.engine.dynamodb.definitions import GLOBAL, LOCAL, VECTOR, key_types
from partiql.engine.dynamodb.replicas import regional_settings, replication_description
from partiql.engine.dynamodb.settings import ON_DEMAND, PROVISIONED, SWITCHED, index_settings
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
    """What DescribeTable gives. It counts items, so it needs a snapshot or a transaction."""
    stored, size = table.settings, measure(backend, table, table.primary)
    description = {
        "TableName": table.name,
        "TableArn": table_arn(table.name),
        "TableId": stored["TableId"],
        "TableStatus": "ACTIVE",
        "CreationDateTime": moment(stored["CreationDateTime"]),
        "KeySchema": key_schema(table.primary),
        "AttributeDefinitions": attribute_definitions(table),
        "ItemCount": size.items,
        "TableSizeBytes": size.bytes,
        "DeletionProtectionEnabled": "DeletionProtectionEnabled" in regional_settings(table),
        **_throughput(stored, backend.clock.now()),
        **encryption_description(table),
        **replication_description(backend, table),
    }
    if SWITCHED in stored:
        description["BillingModeSummary"] = {
            "BillingMode": settings.billing_mode(stored),
            SWITCHED: moment(stored[SWITCHED]),
        }
    if "TableClass" in stored:
        description["TableClassSummary"] = {"TableClass": stored["TableClass"]}
        if (changed := stored.get(settings.CLASS_CHANGED)) is not None:
            description["TableClassSummary"]["LastUpdateDateTime"] = moment(changed)
    if "RestoreSummary" in stored and settings.is_waiting(backend, stored["CreationDateTime"]):
        description["RestoreSummary"] = restore_summary(table)
    if table.stream:
        description["StreamSpecification"] = stream_specification(table.stream.view_type)
    if label := stored.get("LatestStreamLabel"):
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
    if attribute := table.settings.get(settings.TTL_ATTRIBUTE):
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
        **settings.requested_throughput(index_settings(table, index)),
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
    if index.local:
        return description
    description["IndexStatus"] = "ACTIVE"
    if not isinstance(index, VectorIndex):
        description |= _throughput(index_settings(table, index), backend.clock.now())
    return description


def _throughput(stored: Json, now: float) -> Json:
    units = stored.get(PROVISIONED, {settings.READ: 0, settings.WRITE: 0})
    times = {name: moment(at) for name, at in units.items() if name.endswith("DateTime")}
    decreases = settings.decreases_today(units, now)
    description = {
        PROVISIONED: units | times | {"NumberOfDecreasesToday": decreases},
        settings.WARM: settings.warm_throughput(stored) | {"Status": "ACTIVE"},
    }
    if ON_DEMAND in stored:
        description[ON_DEMAND] = dict(stored[ON_DEMAND])
    return description


def require_table(backend: LocalBackend, name: str) -> Table:
    """The control plane names a missing table in its message, which the data plane does not."""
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
    space, now = index.space, time.monotonic()
    expiry, cached = backend.counts.get(space, (now, None))
    size, scale = Size(0, 0), 0.0
    for page in all_pages(backend.store, space):
        if table.vector_indexes and index is table.primary:
            page.size = billed_bytes(table, page.records)
        size = size.plus(page)
        scale = max(size.items / EXACT_ITEMS, size.bytes / EXACT_BYTES)
        if scale > 1 and expiry > now:
            return Size(*cached)
    if not backend.transaction_depth():  # A count that is made in a transaction may be rolled back.
        backend.counts.pop(space, None)
        if scale > 1:
            backend.counts[space] = now + min(scale * _SECONDS_KEPT, _MOST_SECONDS_KEPT), size
    return size
