"""Reads a NoSQL Workbench model: tables, with the items of each and of its facets."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from partiql.shell.transfer.datasets import Dataset, Json, Keys
from partiql.shell.transfer.definitions import Attribute, key_definition, shaped, table_from
from partiql.shell.transfer.errors import ContentError
from partiql.shell.transfer.items import Item, Value
from partiql.shell.transfer.json_text import Step, open_json
from partiql.shell.transfer.records import converted, typed_value, unwrapped
from partiql.shell.transfer.sources import Source


class _KeyAttributes(Struct):
    PartitionKey: Attribute
    SortKey: Attribute | None = None

    def definition(self) -> Json:
        return key_definition([key for key in (self.PartitionKey, self.SortKey) if key])


class _Index(Struct):
    IndexName: str
    KeyAttributes: _KeyAttributes
    Projection: Json = msgspec.field(default_factory=lambda: {"ProjectionType": "ALL"})


class _Table(Struct):
    TableName: str
    KeyAttributes: _KeyAttributes
    GlobalSecondaryIndexes: list[_Index] = []
    BillingMode: str | None = None
    ProvisionedCapacitySettings: Json = {}


def is_model(document: Json) -> bool:
    return "ModelName" in document and isinstance(document.get("DataModel"), list)


def tables_in_model(source: Source, model: Json) -> list[Dataset]:
    source.line = 0
    datasets = []
    for position, table in enumerate(shaped(model["DataModel"], list[_Table])):
        datasets.append(table_from(source, _description(table)))
        datasets[-1].items = partial(_items, source, position)
    return datasets


def _description(table: _Table) -> Json:
    """The table as create-table takes it. A model gives its indexes the table's capacity."""
    capacity = {
        "ProvisionedThroughput": table.ProvisionedCapacitySettings.get("ProvisionedThroughput")
    }
    own = table.KeyAttributes.definition() | capacity
    indexes: list[Json] = [
        index.KeyAttributes.definition()
        | {"IndexName": index.IndexName, "Projection": index.Projection, **capacity}
        for index in table.GlobalSecondaryIndexes
    ]
    attributes = {
        tuple(attribute.values()): attribute
        for part in (own, *indexes)
        for attribute in part["AttributeDefinitions"]
    }
    return own | {
        "TableName": table.TableName,
        "BillingMode": table.BillingMode,
        "AttributeDefinitions": list(attributes.values()),
        "GlobalSecondaryIndexes": indexes,
    }


def _items(source: Source, position: int, keys: Keys) -> Iterator[Item]:
    """An item that several facets show is given once."""
    seen = set()
    for record in _records(source, position):
        item = converted(unwrapped(record), _value)
        if (spelling := repr(sorted(item.items()))) not in seen:
            seen.add(spelling)
            yield item


def _value(value: Any) -> Value:
    """Workbench saves a map that was typed in with its type as `{"M": {"M": {...}}}`."""
    try:
        return typed_value(value)
    except ContentError:
        match value:
            case {"M": {"M": dict()} as inner} | {"L": {"L": list()} as inner}:
                return typed_value(inner)
        raise


def _records(source: Source, position: int) -> Iterator[Any]:
    holders: list[list[Step]] = [[], ["TableFacets", ...]]
    for holder in holders:
        with open_json(source) as cursor:
            yield from cursor.values_at(["DataModel", position, *holder, "TableData", ...])
