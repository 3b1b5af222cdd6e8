"""Tables and indexes as responses describe them. Every part is built afresh."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from partiql.engine.dynamodb.operations.definitions import GLOBAL, LOCAL, key_types
from partiql.engine.dynamodb.operations.sizes import measure
from partiql.engine.dynamodb.operations.throughput import (
    ON_DEMAND,
    PROVISIONED,
    READ,
    WARM,
    WRITE,
    billing_mode,
    decreases_today,
    requested_throughput,
)
from partiql.engine.tables.arns import ACCOUNT, current_region, stream_arn, table_arn
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Index, Table
from partiql.engine.values.model import Json

SWITCHED = "LastUpdateToPayPerRequestDateTime"


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def table_description(backend: LocalBackend, table: Table) -> Json:
    """Call it inside a snapshot or a transaction."""
    settings, size = table.settings, measure(backend, table.primary.space)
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
        "DeletionProtectionEnabled": settings.get("DeletionProtectionEnabled", False),
        **_throughput(settings),
        **encryption_description(table),
    }
    if SWITCHED in settings:
        description["BillingModeSummary"] = {
            "BillingMode": billing_mode(settings),
            SWITCHED: moment(settings[SWITCHED]),
        }
    if "TableClass" in settings:
        description["TableClassSummary"] = {"TableClass": settings["TableClass"]}
    if table.stream:
        description["StreamSpecification"] = stream_specification(table.stream.view_type)
    if label := settings.get("LatestStreamLabel"):
        description["LatestStreamLabel"] = label
        description["LatestStreamArn"] = stream_arn(table.name, label)
    return description | _by_kind(table, partial(_index_description, backend, table))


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
    """The two lists of indexes as CreateTable would take them."""
    return _by_kind(table, partial(_index_definition, table))


def index_settings(table: Table, index: Index) -> Json:
    settings: Json = table.settings.get("Indexes", {}).get(index.name, {})
    return settings


def stream_specification(view_type: str) -> Json:
    return {"StreamEnabled": True, "StreamViewType": view_type}


def encryption_description(table: Table) -> Json:
    if (key := table.settings.get("KMSMasterKeyId")) is None:
        return {}
    if not key.startswith("arn:"):
        resource = key if key.startswith("alias/") else f"key/{key}"
        key = f"arn:aws:kms:{current_region.get()}:{ACCOUNT}:{resource}"
    return {"SSEDescription": {"Status": "ENABLED", "SSEType": "KMS", "KMSMasterKeyArn": key}}


def _by_kind(table: Table, describe: Callable[[Index], Json]) -> Json:
    lists: Json = {}
    for index in table.indexes:
        lists.setdefault(LOCAL if index.local else GLOBAL, []).append(describe(index))
    return lists


def _index_definition(table: Table, index: Index) -> Json:
    projection: Json = {"ProjectionType": index.projection}
    if index.included:
        projection["NonKeyAttributes"] = list(index.included)
    return {
        "IndexName": index.name,
        "KeySchema": key_schema(index),
        "Projection": projection,
        **requested_throughput(index_settings(table, index)),
    }


def _index_description(backend: LocalBackend, table: Table, index: Index) -> Json:
    size = measure(backend, index.space)
    description = _index_definition(table, index) | {
        "IndexArn": f"{table_arn(table.name)}/index/{index.name}",
        "ItemCount": size.items,
        "IndexSizeBytes": size.bytes,
    }
    if index.is_global:
        description |= {"IndexStatus": "ACTIVE", **_throughput(index_settings(table, index))}
    return description


def _throughput(settings: Json) -> Json:
    units = settings.get(PROVISIONED, {READ: 0, WRITE: 0})
    times = {name: moment(at) for name, at in units.items() if name.endswith("DateTime")}
    # A new on-demand table on AWS is warm for 12,000 reads and 4,000 writes a second.
    warm = {"ReadUnitsPerSecond": units[READ] or 12000, "WriteUnitsPerSecond": units[WRITE] or 4000}
    description = {
        PROVISIONED: units | times | {"NumberOfDecreasesToday": decreases_today(units)},
        WARM: warm | settings.get(WARM, {}) | {"Status": "ACTIVE"},
    }
    if ON_DEMAND in settings:
        description[ON_DEMAND] = dict(settings[ON_DEMAND])
    return description
