"""Reads a table's definition from create-table input, describe-table output or a template."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from partiql.engine.values.model import Json
from partiql.formats.errors import ContentError, shown
from partiql.formats.files import Source
from partiql.formats.model import Dataset
from partiql.formats.templates import Template, is_settled, lookup

T = TypeVar("T")

_TABLE_TYPES = ("AWS::DynamoDB::Table", "AWS::DynamoDB::GlobalTable")
_SIMPLE_TABLE = "AWS::Serverless::SimpleTable"
_CAPACITIES = ("ReadCapacityUnits", "WriteCapacityUnits")


class Attribute(Struct):
    AttributeName: str
    AttributeType: str


class _Key(Struct):
    AttributeName: str
    KeyType: str


class _Projection(Struct, omit_defaults=True):
    ProjectionType: str
    NonKeyAttributes: list[str] = []


class _Index(Struct, omit_defaults=True):
    IndexName: str
    KeySchema: list[_Key]
    Projection: _Projection


class _Table(Struct, omit_defaults=True):
    """The keys and indexes. What else a description has is read-only, or means nothing here."""

    KeySchema: list[_Key]
    AttributeDefinitions: list[Attribute]
    GlobalSecondaryIndexes: list[_Index] = []
    LocalSecondaryIndexes: list[_Index] = []


def description_in(document: Any) -> Json | None:
    """The table of create-table input or of describe-table output."""
    match document:
        case {"Table": {"KeySchema": _} as table} | {"TableDescription": {"KeySchema": _} as table}:
            return dict(table)
        case {"KeySchema": list(), "AttributeDefinitions": list()}:
            return dict(document)
    return None


def tables_in(source: Source, document: Any, parameters: Mapping[str, str]) -> list[Dataset]:
    """The tables that a document defines; none if it is not that kind of document."""
    source.line = 0
    if description := description_in(document):
        return [table_from(source, description)]
    template = Template(document)
    tables = []
    for name, resource in template.resources().items():
        if (kind := lookup(resource, "Type")) in (*_TABLE_TYPES, _SIMPLE_TABLE):
            properties = shaped(template.resolve(resource.get("Properties") or {}), Json)
            if kind == _SIMPLE_TABLE:
                properties |= _simple_key(properties)
            tables.append(table_from(source, {"TableName": name} | properties))
            tables[-1].resource = name
    if not tables and lookup(document, "AWSTemplateFormatVersion"):
        raise ContentError("this template defines no DynamoDB table")
    return tables


def table_from(source: Source, description: Json) -> Dataset:
    source.line = 0
    given = {name: value for name, value in description.items() if value is not None}
    request = msgspec.to_builtins(shaped(given, _Table))
    if not is_settled(request):
        raise ContentError("a table's keys or indexes depend on a variable that has no default")
    _add_billing(request, description)
    stream = description.get("StreamSpecification")
    view = lookup(stream, "StreamViewType")
    if view and is_settled(view) and not _is_off(lookup(stream, "StreamEnabled")):
        request["StreamSpecification"] = {"StreamEnabled": True, "StreamViewType": view}
    expiry = description.get("TimeToLiveSpecification")
    expires = not _is_off(lookup(expiry, "Enabled"))
    return Dataset(
        source,
        table=_settled_text(description.get("TableName")),
        definition=request,
        time_to_live=_settled_text(lookup(expiry, "AttributeName")) if expires else None,
    )


def key_definition(key: list[Attribute]) -> Json:
    """The part of a CreateTable request that makes these the partition key and the sort key."""
    return {
        "KeySchema": [
            {"AttributeName": attribute.AttributeName, "KeyType": role}
            for attribute, role in zip(key, ("HASH", "RANGE"), strict=False)
        ],
        "AttributeDefinitions": msgspec.to_builtins(key),
    }


def shaped(data: Any, shape: type[T]) -> T:
    try:
        return msgspec.convert(data, shape)
    except msgspec.ValidationError as error:
        raise ContentError(f"cannot read a table's definition: {error}") from None


def _simple_key(properties: Json) -> Json:
    key = shaped(properties.get("PrimaryKey", {"Name": "id", "Type": "String"}), dict[str, str])
    name, kind = key.get("Name", "id"), key.get("Type", "String")
    if kind not in ("String", "Number", "Binary"):
        raise ContentError(f"{shown(kind)} is not a type for a key")
    return key_definition([Attribute(name, kind[0])])


def _add_billing(request: Json, description: Json) -> None:
    """Provisioned where the table and each global index have plain figures, else on demand."""
    mode = description.get("BillingMode") or lookup(
        description, "BillingModeSummary", "BillingMode"
    )
    described = [description, *(description.get("GlobalSecondaryIndexes") or ())]
    capacities = list(map(_capacity, described))
    if mode == "PAY_PER_REQUEST" or not all(capacities):
        request["BillingMode"] = "PAY_PER_REQUEST"
        return
    requested = [request, *request.get("GlobalSecondaryIndexes", ())]
    for part, capacity in zip(requested, capacities, strict=True):
        part["ProvisionedThroughput"] = capacity


def _capacity(description: Json) -> dict[str, int] | None:
    units = {name: str(lookup(description, "ProvisionedThroughput", name)) for name in _CAPACITIES}
    if all(text.isdecimal() and len(text) < 19 and int(text) for text in units.values()):
        return {name: int(text) for name, text in units.items()}
    return None


def _is_off(flag: Any) -> bool:
    return str(flag).lower() == "false"


def _settled_text(value: Any) -> str | None:
    return value if isinstance(value, str) and is_settled(value) else None
