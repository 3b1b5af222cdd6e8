"""Reads a table's definition from create-table input, describe-table output or a template."""

from collections.abc import Iterable
from typing import Any

from partiql.engine.values.model import Json
from partiql.formats.datasets import Dataset, Definition
from partiql.formats.errors import ContentError, listed, shown
from partiql.formats.files import Source
from partiql.formats.templates import Template, is_settled, lookup, spelt
from partiql.stream_events import stream_events

GLOBAL, LOCAL, VECTOR = "GlobalSecondaryIndexes", "LocalSecondaryIndexes", "VectorIndexes"
PROVISIONED, ON_DEMAND = "ProvisionedThroughput", "OnDemandThroughput"
STREAM, EXPIRY = "StreamSpecification", "TimeToLiveSpecification"
PROTECTION, RECOVERY = "DeletionProtectionEnabled", "PointInTimeRecoverySpecification"
SETTINGS = (STREAM, EXPIRY, PROTECTION, RECOVERY, "TableClass", "Tags")

_GLOBAL_TABLE, _SIMPLE_TABLE = "AWS::DynamoDB::GlobalTable", "AWS::Serverless::SimpleTable"
_TABLE_TYPES = ("AWS::DynamoDB::Table", _GLOBAL_TABLE, _SIMPLE_TABLE)
_NESTED_TYPES = ("AWS::CloudFormation::Stack", "AWS::Serverless::Application")
_LAYOUT = ("KeySchema", "AttributeDefinitions", GLOBAL, LOCAL, VECTOR)
_UNITS = {
    PROVISIONED: ("ReadCapacityUnits", "WriteCapacityUnits"),
    ON_DEMAND: ("MaxReadRequestUnits", "MaxWriteRequestUnits"),
}
_CAPACITY = ("BillingMode", *_UNITS)
_LAYOUT_PARTS = (
    *("AttributeName", "AttributeType", "KeyType", "IndexName", "KeySchema", "Projection"),
    *("VectorAttribute", "Dimensions", "DistanceFunction", "SearchSchema"),
)
_YES, _NO = ("true", "yes", "on"), ("false", "no", "off")
"""The spellings of a boolean in YAML 1.1, which CloudFormation reads."""
_RECOVERY_DAYS = 35


def read(source: Source) -> list[Dataset]:
    """The tables of a YAML file."""
    from partiql.formats.yaml_reader import load_yaml

    if not (tables := tables_in(source, load_yaml(source))):
        raise ContentError("; ".join(["this YAML defines no DynamoDB table", *source.notes]))
    return tables


def description_in(document: Any) -> Json | None:
    """The table of create-table input or of describe-table output."""
    match document:
        case {"Table": {"KeySchema": _} as table} | {"TableDescription": {"KeySchema": _} as table}:
            return {STREAM: None, **table}
        case {"KeySchema": list(), "AttributeDefinitions": list()}:
            return {STREAM: None, **document}
    return None


def tables_in(source: Source, document: Any) -> list[Dataset]:
    """The tables that a document defines; none if it is not that kind of document."""
    source.line = 0
    if description := description_in(document):
        return [table_from(source, description)]
    template, resources = Template(source, document), {}
    for name, resource in template.resources.items():
        if lookup(resource, "Type") in _TABLE_TYPES:
            resources[name] = resource
        elif name.startswith("Fn::ForEach") and any(kind in str(resource) for kind in _TABLE_TYPES):
            raise _unsettled(name, template.missing_in({name: resource}))
        elif name == "Fn::Transform" or lookup(resource, "Type") in _NESTED_TYPES:
            source.note(f"left out any tables of {shown(name)}; import its own template")
    if not resources and lookup(document, "AWSTemplateFormatVersion"):
        raise ContentError("; ".join(["this template defines no DynamoDB table", *source.notes]))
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
        table.parameters = frozenset(filter(template.takes, source.options.parameters))
    return tables


def _table_in_template(source: Source, template: Template, name: str, resource: Json) -> Dataset:
    properties = template.properties(resource)
    if not (isinstance(properties, dict) and is_settled(dict.fromkeys(properties))):
        raise _unsettled(f"the properties of {name}", template.missing_in(properties))
    properties = dict(properties)
    if _is(_NO, lookup(properties, EXPIRY, "Enabled")):
        del properties[EXPIRY]
    if lookup(properties, STREAM, "ResourcePolicy"):
        properties["StreamSpecification.ResourcePolicy"] = properties[STREAM].pop("ResourcePolicy")
    deciding = {member: properties.get(member) for member in ("PrimaryKey", STREAM, EXPIRY)}
    for member, value in (deciding | _layout(properties)).items():
        if not is_settled(value):
            raise _unsettled(f"{member} of {name}", template.missing_in(value))
    if resource["Type"] == _SIMPLE_TABLE:
        properties |= _simple_key(properties.pop("PrimaryKey", {}))
    elif resource["Type"] == _GLOBAL_TABLE:
        properties = _in_one_region(properties, template.variable("AWS::Region", {}))
    # What a template does not mention is off. What it leaves unknown stays as the table has it.
    description = {"TableName": name, **dict.fromkeys(SETTINGS), **properties}
    table = table_from(source, description)
    table.resource, table.stream_events = name, stream_events(template, name, table.table)
    if table.table is None:
        table.name_waits_for = template.missing_in(lookup(resource, "Properties", "TableName"))
    if template.exists(resource) is None:
        source.note(f"the condition of {name} has no known value, and was taken as true")
    understood = ("TableName", *_LAYOUT, *_CAPACITY, *SETTINGS)
    for owner in (properties, *_maps(properties.get(GLOBAL))):
        if others := [member for member in owner if member not in (*understood, *_LAYOUT_PARTS)]:
            source.note(f"left out {listed(others)} of {name}")
        if unknown := [m for m in (*_CAPACITY, *SETTINGS) if not is_settled(owner.get(m))]:
            source.note(f"left out what has no known value in {listed(unknown)} of {name}")
    return table


def _unsettled(what: str, parameters: list[str]) -> ContentError:
    if not parameters:
        return ContentError(f"{what} depends on a variable or function that cannot be evaluated")
    options = " ".join(f"--parameter {name}=VALUE" for name in parameters)
    return ContentError(f"{what} depends on a variable that has no default; give {options}")


def _simple_key(key: Any) -> Json:
    if (kind := lookup(key, "Type") or "String") not in ("String", "Number", "Binary"):
        raise ContentError(f"{shown(str(kind))} is not a type for a key")
    return key_definition([(lookup(key, "Name") or "id", kind[0])])


def _in_one_region(table: Json, region: Any) -> Json:
    """A global table's properties as those of a plain one, in this region or else its first."""
    replicas = _maps(table.get("Replicas")) or [{}]
    replica = next((each for each in replicas if each.get("Region") == region), replicas[0])
    own = {str(index.get("IndexName")): index for index in _maps(replica.get(GLOBAL))}
    indexes = [each | own.get(str(each.get("IndexName")), {}) for each in _maps(table.get(GLOBAL))]
    plain = _with_throughput(table | replica) | {GLOBAL: list(map(_with_throughput, indexes))}
    spent = ("Region", "Replicas") if len(replicas) == 1 and "Region" in replica else ("Region",)
    return {member: value for member, value in plain.items() if member not in spent}


def _with_throughput(owner: Json) -> Json:
    """A global table gives reads and writes apart. Capacity that scales starts at its minimum."""
    plain, units, ceilings = dict(owner), {}, {}
    for side in ("Read", "Write"):
        if given := plain.pop(f"{side}{PROVISIONED}Settings", None):
            least = lookup(given, f"{side}CapacityAutoScalingSettings", "MinCapacity")
            units[f"{side}CapacityUnits"] = lookup(given, f"{side}CapacityUnits") or least or given
        if given := plain.pop(f"{side}{ON_DEMAND}Settings", None):
            ceilings[f"Max{side}RequestUnits"] = lookup(given, f"Max{side}RequestUnits") or given
    return {PROVISIONED: units, ON_DEMAND: ceilings} | plain


def table_from(source: Source, description: Json) -> Dataset:
    source.line, name = 0, description.get("TableName")
    definition = Definition(_layout(description), settings_of(description))
    is_named = isinstance(name, str) and is_settled(name)
    return Dataset(source, table=name if is_named else None, definition=definition)


def key_definition(key: Iterable[tuple[Any, Any]]) -> Json:
    """The part of a CreateTable request for a key, given the name and the type of each part."""
    parts = list(zip(key, ("HASH", "RANGE"), strict=False))
    return {
        "KeySchema": [{"AttributeName": name, "KeyType": role} for (name, _), role in parts],
        "AttributeDefinitions": [{"AttributeName": n, "AttributeType": t} for (n, t), _ in parts],
    }


def _layout(description: Json) -> Json:
    """The keys and indexes as CreateTable takes them. It is left to judge what is wrong."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(cleaned, value))
        if not (isinstance(value, dict) and is_settled(dict.fromkeys(value))):
            return value
        part = {name: value[name] for name in _LAYOUT_PARTS if name in value}
        if lookup(part, "Projection", "NonKeyAttributes") == []:
            part["Projection"] = {"ProjectionType": part["Projection"].get("ProjectionType")}
        if size := _whole(part.get("Dimensions")):
            part["Dimensions"] = size
        return part

    return {name: cleaned(description[name]) for name in _LAYOUT if description.get(name)}


def settings_of(description: Json) -> Json:
    """Each setting that a description states and that is known, in a form that can be compared."""
    stream, expiry, protection, recovery, table_class, tags = map(description.get, SETTINGS)
    has_stream = not _is(_NO, lookup(stream, "StreamEnabled"))
    days = _whole(lookup(recovery, "RecoveryPeriodInDays")) or _RECOVERY_DAYS
    if isinstance(tags, dict) and is_settled(dict.fromkeys(tags)):  # As a SimpleTable has them.
        tags = [{"Key": key, "Value": value} for key, value in tags.items()]
    named = [tag for tag in _maps(tags) if isinstance(tag.get("Key"), str)]
    values = {tag["Key"]: tag.get("Value", "") for tag in named if is_settled(tag["Key"])}
    settings: Json = {
        STREAM: lookup(stream, "StreamViewType") if has_stream else None,
        EXPIRY: lookup(expiry, "AttributeName") if _is(_YES, lookup(expiry, "Enabled")) else None,
        PROTECTION: _is(_YES, protection),
        RECOVERY: days if _is(_YES, lookup(recovery, "PointInTimeRecoveryEnabled")) else None,
        "TableClass": None if table_class == "STANDARD" else table_class,
        "Tags": {key: spelt(v) if is_settled(v) else None for key, v in values.items()},
    }
    known = {member: is_settled(description.get(member)) for member in SETTINGS}
    # A tag whose value alone is unknown has None for it, so that the others still count.
    known["Tags"] = isinstance(tags, list | None) and len(values) == len(tags or ())
    stated = {m: settings[m] for m in SETTINGS if m in description and known[m]}
    return stated | _capacity(description)


def _capacity(description: Json) -> Json:
    """The throughput members of the table, under None, and of each global index, by its name."""
    owners: dict[str | None, Json] = {None: description}
    owners |= {str(index.get("IndexName")): index for index in _maps(description.get(GLOBAL))}
    summary = description.get("BillingModeSummary") or description
    is_on_demand = lookup(summary, "BillingMode") == "PAY_PER_REQUEST"
    deciding = [ON_DEMAND] if is_on_demand else _CAPACITY
    if not is_settled([owner.get(member) for owner in owners.values() for member in deciding]):
        return {}

    def units(owner: Json, kind: str) -> Json:
        return {name: n for name in _UNITS[kind] if (n := _whole(lookup(owner, kind, name)))}

    has_units = all(len(units(owner, PROVISIONED)) == 2 for owner in owners.values())
    kind = PROVISIONED if has_units and not is_on_demand else ON_DEMAND
    found = {name: units(owner, kind) for name, owner in owners.items()}
    return {"Capacity": {name: {kind: each} if each else {} for name, each in found.items()}}


def _maps(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _whole(number: Any) -> int | None:
    """In a template, any number may be text."""
    return int(text) if (text := str(number)).isdecimal() and len(text) < 19 else None


def _is(spellings: tuple[str, ...], flag: Any) -> bool:
    return str(flag).lower() in spellings
