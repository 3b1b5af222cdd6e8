"""Reads a table's definition from create-table input, describe-table output or a Workbench model.

A template's table comes here too, once `templates.py` has evaluated its variables.
"""

from collections.abc import Iterable
from typing import Any

from partiql.engine.dynamodb.definitions import GLOBAL, LOCAL, VECTOR
from partiql.engine.dynamodb.requests import MAX_RECOVERY_DAYS
from partiql.engine.dynamodb.settings import ON_DEMAND, PROVISIONED
from partiql.engine.values.model import Json
from partiql.formats.datasets import Dataset, TableDefinition
from partiql.formats.errors import ContentError
from partiql.formats.files import InputFile

STREAM, EXPIRY = "StreamSpecification", "TimeToLiveSpecification"
PROTECTION, RECOVERY = "DeletionProtectionEnabled", "PointInTimeRecoverySpecification"
SETTINGS = (STREAM, EXPIRY, PROTECTION, RECOVERY, "TableClass", "Tags")
LAYOUT = ("KeySchema", "AttributeDefinitions", GLOBAL, LOCAL, VECTOR)
LAYOUT_PARTS = (
    *("AttributeName", "AttributeType", "KeyType", "IndexName", "KeySchema", "Projection"),
    *("VectorAttribute", "Dimensions", "DistanceFunction", "SearchSchema"),
)
"""The members of a key or an index that belong to the layout. Others are read-only, or settings."""
CAPACITY = ("BillingMode", PROVISIONED, ON_DEMAND)

_UNITS = {
    PROVISIONED: ("ReadCapacityUnits", "WriteCapacityUnits"),
    ON_DEMAND: ("MaxReadRequestUnits", "MaxWriteRequestUnits"),
}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
"""The spellings of YAML 1.1, which CloudFormation reads."""


def description_in(document: Any) -> Json | None:
    """The table of create-table input or of describe-table output."""
    match document:
        case {"Table": {"KeySchema": _} as table} | {"TableDescription": {"KeySchema": _} as table}:
            return {STREAM: None, **table}
        case {"KeySchema": list(), "AttributeDefinitions": list()}:
            return {STREAM: None, **document}
    return None


def model_description(table: Any) -> Json:
    """A Workbench model's table as create-table takes it. Indexes get the table's capacity."""
    capacity = {PROVISIONED: member_at(table, "ProvisionedCapacitySettings", PROVISIONED)}
    own = _model_key(table) | capacity
    indexes = [
        {"Projection": {"ProjectionType": "ALL"}} | index | _model_key(index) | capacity
        for index in maps_in(table.get(GLOBAL))
    ]
    attributes = {str(a): a for owner in (own, *indexes) for a in owner["AttributeDefinitions"]}
    return own | {
        "TableName": table.get("TableName"),
        "BillingMode": table.get("BillingMode"),
        "AttributeDefinitions": list(attributes.values()),
        GLOBAL: indexes,
    }


def _model_key(owner: Any) -> Json:
    parts = [member_at(owner, "KeyAttributes", role) for role in ("PartitionKey", "SortKey")]
    if not parts[0]:
        raise ContentError("a table or index of this model has no KeyAttributes.PartitionKey")
    return key_definition(
        (member_at(part, "AttributeName"), member_at(part, "AttributeType"))
        for part in parts
        if part
    )


def table_from(source: InputFile, description: Json) -> Dataset:
    source.line, name = 0, description.get("TableName")
    definition = TableDefinition(layout_of(description), settings_of(description))
    is_named = isinstance(name, str) and is_resolved(name)
    return Dataset(source, table=name if is_named else None, definition=definition)


def key_definition(key: Iterable[tuple[Any, Any]]) -> Json:
    """The part of a CreateTable request for a key, given the name and the type of each part."""
    parts = list(zip(key, ("HASH", "RANGE"), strict=False))
    return {
        "KeySchema": [{"AttributeName": name, "KeyType": role} for (name, _), role in parts],
        "AttributeDefinitions": [{"AttributeName": n, "AttributeType": t} for (n, t), _ in parts],
    }


def layout_of(description: Json) -> Json:
    """The keys and indexes as CreateTable takes them. What is wrong stays, for it to refuse."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(cleaned, value))
        if not (isinstance(value, dict) and is_resolved(dict.fromkeys(value))):
            return value
        part = {name: value[name] for name in LAYOUT_PARTS if name in value}
        if member_at(part, "Projection", "NonKeyAttributes") == []:
            part["Projection"] = {"ProjectionType": part["Projection"].get("ProjectionType")}
        if size := _whole(part.get("Dimensions")):
            part["Dimensions"] = size
        return part

    return {name: cleaned(description[name]) for name in LAYOUT if description.get(name)}


def settings_of(description: Json) -> Json:
    """The settings that a description states, in a form that can be compared.

    A setting that is off is None or empty. One that holds an unknown variable is left out.
    """
    stream, expiry, protection, recovery, table_class, tags = map(description.get, SETTINGS)
    has_stream = as_boolean(member_at(stream, "StreamEnabled")) is not False
    has_expiry = as_boolean(member_at(expiry, "Enabled"))
    days = _whole(member_at(recovery, "RecoveryPeriodInDays")) or MAX_RECOVERY_DAYS
    if isinstance(tags, dict) and is_resolved(dict.fromkeys(tags)):  # A SimpleTable's form.
        tags = [{"Key": key, "Value": value} for key, value in tags.items()]
    named = [tag for tag in maps_in(tags) if isinstance(tag.get("Key"), str)]
    values = {tag["Key"]: tag.get("Value", "") for tag in named if is_resolved(tag["Key"])}
    settings: Json = {
        STREAM: member_at(stream, "StreamViewType") if has_stream else None,
        EXPIRY: member_at(expiry, "AttributeName") if has_expiry else None,
        PROTECTION: bool(as_boolean(protection)),
        RECOVERY: days if as_boolean(member_at(recovery, "PointInTimeRecoveryEnabled")) else None,
        "TableClass": None if table_class == "STANDARD" else table_class,
        "Tags": {key: template_text(v) if is_resolved(v) else None for key, v in values.items()},
    }
    known = {member: is_resolved(description.get(member)) for member in SETTINGS}
    # A tag whose value is unknown gets None above, so that the other tags are still applied.
    known["Tags"] = isinstance(tags, list | None) and len(values) == len(tags or ())
    stated = {m: settings[m] for m in SETTINGS if m in description and known[m]}
    return stated | _capacity(description)


def _capacity(description: Json) -> Json:
    """The throughput of each global index by its name, and that of the table under None."""
    owners: dict[str | None, Json] = {None: description}
    owners |= {str(index.get("IndexName")): index for index in maps_in(description.get(GLOBAL))}
    summary = description.get("BillingModeSummary") or description
    is_on_demand = member_at(summary, "BillingMode") == "PAY_PER_REQUEST"
    deciding = [ON_DEMAND] if is_on_demand else CAPACITY
    if not is_resolved([owner.get(member) for owner in owners.values() for member in deciding]):
        return {}

    def units(owner: Json, kind: str) -> Json:
        return {name: n for name in _UNITS[kind] if (n := _whole(member_at(owner, kind, name)))}

    has_units = all(len(units(owner, PROVISIONED)) == 2 for owner in owners.values())
    kind = PROVISIONED if has_units and not is_on_demand else ON_DEMAND
    found = {name: units(owner, kind) for name, owner in owners.items()}
    return {"Capacity": {name: {kind: each} if each else {} for name, each in found.items()}}


def maps_in(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _whole(number: Any) -> int | None:
    """In a template, any number may be text."""
    return int(text) if (text := str(number)).isdecimal() and len(text) < 19 else None


def as_boolean(flag: Any) -> bool | None:
    return _BOOLEANS.get(str(flag).lower())


def member_at(data: Any, *path: str) -> Any:
    """What nested maps hold at a path, or None."""
    for name in path:
        data = data.get(name) if isinstance(data, dict) else None
    return data


def is_resolved(value: Any) -> bool:
    """Whether a value holds no template variable or function, such as `${stage}` or `Ref`."""
    if isinstance(value, dict):
        is_call = any(name == "Ref" or name.startswith("Fn::") for name in value)
        return not is_call and is_resolved(list(value.values()))
    if isinstance(value, list):
        return all(map(is_resolved, value))
    return not (isinstance(value, str) and "${" in value)


def template_text(value: Any) -> str:
    """CloudFormation compares and joins values as text, in which a boolean is lower case."""
    text = str(value)
    return text.lower() if text in ("True", "False") else text
