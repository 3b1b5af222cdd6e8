"""Reads a table's definition from create-table input, describe-table output or a template."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from partiql.engine.values.model import Json
from partiql.formats.datasets import Dataset
from partiql.formats.errors import ContentError, listed, shown
from partiql.formats.files import Source
from partiql.formats.templates import Template, is_settled, lookup

T = TypeVar("T")

_TABLE_TYPES = ("AWS::DynamoDB::Table", "AWS::DynamoDB::GlobalTable")
_SIMPLE_TABLE = "AWS::Serverless::SimpleTable"
_SETTINGS = ("StreamSpecification", "TimeToLiveSpecification")
_SETTING_PARTS = ("StreamViewType", "StreamEnabled", "Enabled", "Name", "Type")
_YES, _NO = ("true", "yes", "on"), ("false", "no", "off")
"""The spellings of a boolean in YAML 1.1, which CloudFormation reads."""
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


class _VectorAttribute(Struct):
    AttributeName: str


class _SearchElement(Struct):
    AttributeName: str
    SearchSchemaElementType: str


class _VectorIndex(Struct, omit_defaults=True):
    IndexName: str
    VectorAttribute: _VectorAttribute
    Dimensions: Any
    DistanceFunction: str
    Projection: _Projection
    SearchSchema: list[_SearchElement] = []

    def __post_init__(self) -> None:
        # In a template, any number may be text.
        if not (text := str(self.Dimensions)).isdecimal():
            raise ValueError(f"Dimensions must be a whole number, not {shown(text)}")
        self.Dimensions = int(text)


class _Table(Struct, omit_defaults=True):
    """The keys and indexes. What else a description has is read-only, or means nothing here."""

    KeySchema: list[_Key]
    AttributeDefinitions: list[Attribute]
    GlobalSecondaryIndexes: list[_Index] = []
    LocalSecondaryIndexes: list[_Index] = []
    VectorIndexes: list[_VectorIndex] = []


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
    template = Template(document, parameters)
    resources = {
        name: resource
        for name, resource in template.resources.items()
        if lookup(resource, "Type") in (*_TABLE_TYPES, _SIMPLE_TABLE)
    }
    if not resources and lookup(document, "AWSTemplateFormatVersion"):
        raise ContentError("this template defines no DynamoDB table")
    tables = [
        _table_in_template(source, template, name, resource)
        for name, resource in resources.items()
        if template.exists(resource) is not False
    ]
    if resources and not tables:
        raise ContentError(
            f"the condition of each table ({listed(resources)}) is false; change that with "
            "--parameter"
        )
    for table in tables:
        table.parameters = frozenset(filter(template.takes, parameters))
    return tables


def _table_in_template(source: Source, template: Template, name: str, resource: Json) -> Dataset:
    properties = shaped(template.properties(resource), Json)
    if not is_settled(dict.fromkeys(properties)):
        raise _unsettled(f"the properties of {name}", template.missing_in(properties))
    for member in (*_Table.__struct_fields__, "PrimaryKey", *_SETTINGS):
        if not is_settled(deciding := _deciding(member, properties.get(member))):
            raise _unsettled(f"{member} of {name}", template.missing_in(deciding))
    if resource["Type"] == _SIMPLE_TABLE:
        properties |= _simple_key(properties)
    table = table_from(source, {"TableName": name} | properties)
    table.resource = name
    if table.table is None:
        table.name_waits_for = template.missing_in(lookup(resource, "Properties", "TableName"))
    if template.exists(resource) is None:
        table.notes.append(f"the condition of {name} has no known value, and was taken as true")
    return table


def _deciding(member: str, value: Any) -> Any:
    """The part of a property that changes how the table behaves. Capacity may stay unknown."""
    if isinstance(value, list):
        return [_deciding(member, each) for each in value]
    if not isinstance(value, dict):
        return value
    if member == "TimeToLiveSpecification" and _is_off(value.get("Enabled")):
        return None
    wanted = (*_Index.__struct_fields__, *_Key.__struct_fields__, "AttributeType", *_SETTING_PARTS)
    wanted += _VectorIndex.__struct_fields__
    return {n: part for n, part in value.items() if n in wanted or not is_settled({n: None})}


def _unsettled(what: str, parameters: list[str]) -> ContentError:
    if not parameters:
        return ContentError(f"{what} depends on a variable or function that cannot be evaluated")
    options = " ".join(f"--parameter {name}=VALUE" for name in parameters)
    return ContentError(f"{what} depends on a variable that has no default; give {options}")


def table_from(source: Source, description: Json) -> Dataset:
    source.line = 0
    given = {name: value for name, value in description.items() if value is not None}
    request = msgspec.to_builtins(shaped(given, _Table))
    _add_billing(request, description)
    stream = description.get("StreamSpecification")
    view = lookup(stream, "StreamViewType")
    if view and not _is_off(lookup(stream, "StreamEnabled")):
        request["StreamSpecification"] = {"StreamEnabled": True, "StreamViewType": view}
    expiry = description.get("TimeToLiveSpecification")
    expires = str(lookup(expiry, "Enabled")).lower() in _YES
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
    return str(flag).lower() in _NO


def _settled_text(value: Any) -> str | None:
    return value if isinstance(value, str) and is_settled(value) else None
