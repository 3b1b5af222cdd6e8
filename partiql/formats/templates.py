"""Finds the tables of a CloudFormation, SAM or Serverless template, and evaluates its variables."""

import os
import re
from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import json

from partiql.engine.dynamodb.definitions import GLOBAL
from partiql.engine.dynamodb.settings import ON_DEMAND, PROVISIONED
from partiql.engine.values.model import Json
from partiql.formats.datasets import Dataset
from partiql.formats.definitions import (
    CAPACITY,
    EXPIRY,
    LAYOUT,
    LAYOUT_PARTS,
    SETTINGS,
    STREAM,
    as_boolean,
    description_in,
    is_resolved,
    key_definition,
    layout_of,
    maps_in,
    member_at,
    table_from,
    template_text,
)
from partiql.formats.errors import ContentError, listed, shown
from partiql.formats.files import InputFile
from partiql.formats.yaml_values import load_yaml

_GLOBAL_TABLE, _SIMPLE_TABLE = "AWS::DynamoDB::GlobalTable", "AWS::Serverless::SimpleTable"
_TABLE_TYPES = ("AWS::DynamoDB::Table", _GLOBAL_TABLE, _SIMPLE_TABLE)
_NESTED_TYPES = ("AWS::CloudFormation::Stack", "AWS::Serverless::Application")
_MAX_WORK = 1_000_000
"""The values and characters that evaluating may visit, since variables can refer to each other."""
_INNERMOST_VARIABLE = re.compile(r"\$\{([^${}]*+)\}")
_file_variable = re.compile(r"file\(\s*['\"]?(.+?)['\"]?\s*\)(?::(.*))?").fullmatch
_PROVIDER_DEFAULTS = {"stage": "dev", "region": "us-east-1"}
_PROVIDER_VARIABLES = {
    **dict.fromkeys(("sls:stage", "self:provider.stage"), "stage"),
    **dict.fromkeys(("aws:region", "self:provider.region"), "region"),
}
_SERVERLESS_SOURCES = ("opt", "param", "env", "sls", "aws")
"""`--parameter stage=prod` serves for `${opt:stage}`, and likewise for the others."""
_NO_VALUE = object()
"""`AWS::NoValue`, which removes the property or the element that it stands for."""


class StackTemplate:
    """Evaluates variables, conditions and functions. One that has no known value stays as written.

    It reads no environment variable, and no file outside the template's folder.
    """

    def __init__(self, source: InputFile, document: Any) -> None:
        self._source = source
        self._document = document
        self._is_serverless = bool(member_at(document, "provider"))
        self._parameters = {"AWS::Partition": "aws", **source.options.parameters}
        self._work = 0
        self._unknown: dict[str, None] = {}
        self._properties: dict[int, Any] = {}
        self._files: dict[str, Any] = {}
        # Reading a section can look into any of them, so they all start empty.
        self._declared = self._mappings = self._conditions = dict[str, Any]()
        self._declared = self._section("Parameters")
        self._mappings = self._section("Mappings")
        self._conditions = self._section("Conditions")
        self.resources = self._section("Resources")

    def takes(self, parameter: str) -> bool:
        """Whether the template declares or mentions a parameter."""
        if parameter in self._declared or parameter.startswith("AWS::"):
            return True
        if parameter in _PROVIDER_DEFAULTS and self._is_serverless:
            return True
        mention = rf"[:{{, '](?:{re.escape(parameter)})'?\s*[,}}]"
        return re.search(mention, str([self._document, self._files])) is not None

    def properties(self, resource: Json) -> Any:
        """They are cached, since the stream events of each table look at every Lambda function."""
        if (key := id(resource)) not in self._properties:
            self._properties[key] = self._resolve(resource.get("Properties") or {})
        return {} if self._properties[key] is _NO_VALUE else self._properties[key]

    def exists(self, resource: Json) -> bool | None:
        """Whether its condition holds; None if that depends on an unknown variable."""
        return "Condition" not in resource or self._holds({"Condition": resource["Condition"]})

    def missing_in(self, value: Any) -> list[str]:
        """The parameters that the user must give before a value can be resolved."""
        self._unknown = {}
        self._resolve(value)
        return list(self._unknown)

    def _section(self, name: str) -> Json:
        """Serverless keeps CloudFormation's sections under `resources`, once or as a list."""
        serverless = self._at(self._document, "resources")
        parts = serverless if isinstance(serverless, list) else [serverless]
        found = [self._at(self._part(part), name) for part in (self._document, *parts)]
        maps = [part for part in map(self._part, found) if isinstance(part, dict)]
        members = {name: value for part in maps for name, value in part.items()}
        return {name: self._part(value) for name, value in self._expanded(members).items()}

    def _part(self, value: Any) -> Any:
        """A section or a resource, which may be given as a variable, such as `${file(db.yml)}`."""
        if isinstance(value := self._at(value), str) and not is_resolved(value):
            self._source.note(f"left out {shown(value)}, which has no known value")
        return value

    def _at(self, data: Any, *path: str) -> Any:
        """As `member_at`, where a variable may stand for any map or list on the way."""
        data = self._interpolate(data, {}) if isinstance(data, str) else data
        if isinstance(data, list) and path:
            data = {str(position): each for position, each in enumerate(data)}
        return self._at(member_at(data, path[0]), *path[1:]) if path else data

    def _expanded(self, members: Json) -> Json:
        """The members, with each `Fn::ForEach` over a known list replaced by its results."""
        pairs: list[tuple[str, Any]] = []
        for name, value in members.items():
            is_loop = name.startswith("Fn::ForEach::") and isinstance(value, list)
            match [*value[:1], self._resolve(value[1:2]), *value[2:]] if is_loop else None:
                case [str(identifier), [list(values)], dict(body)] if is_resolved(values):
                    for each in map(template_text, values):
                        pairs += self._expanded(self._filled(body, identifier, each)).items()
                case _:
                    pairs.append((name, value))
        if len(expanded := dict(pairs)) < len(pairs):
            raise ContentError("Fn::ForEach gives two things the same name")
        return expanded

    def _filled(self, body: Any, identifier: str, value: str) -> Any:
        """The body of a loop, for one value. `&{Name}` takes only its letters and digits."""
        self._spend(len(body) + body.count(identifier) * len(value) if isinstance(body, str) else 1)
        fill = partial(self._filled, identifier=identifier, value=value)
        if isinstance(body, str):
            plain = re.sub("[^A-Za-z0-9]", "", value)
            return body.replace(f"${{{identifier}}}", value).replace(f"&{{{identifier}}}", plain)
        if body == {"Ref": identifier}:
            return value
        if isinstance(body, dict):
            return {fill(name): fill(member) for name, member in body.items()}
        return list(map(fill, body)) if isinstance(body, list) else body

    def _resolve(self, value: Any) -> Any:
        self._spend(1)
        match value:
            case str():
                value = self._interpolate(value, {})
                return value if isinstance(value, str) else self._resolve(value)
            case None:
                return _NO_VALUE
            case list():
                return [each for each in map(self._resolve, value) if each is not _NO_VALUE]
            case {"Ref": "AWS::NoValue"}:
                return _NO_VALUE
            case {"Ref": str(name)} if (default := self.variable(name, {})) is not None:
                return self._resolve(default)
            case {"Fn::If": [name, if_true, if_false]}:
                holds = self._holds({"Condition": name})
                return value if holds is None else self._resolve(if_true if holds else if_false)
            case {"Fn::Sub": str(text)}:
                return self._resolve(text)
            case {"Fn::Sub": [str(text), dict(local)]}:
                return self._resolve(self._interpolate(text, local))
            case dict():
                members = {name: self._resolve(v) for name, v in self._expanded(value).items()}
                return self._call({n: m for n, m in members.items() if m is not _NO_VALUE})
        return value

    def _call(self, value: Json) -> Any:
        """Apply a function whose arguments are resolved. Any other map stays as it is."""
        match value:
            case {"Fn::Join": [str(separator), list(parts)]} if all(map(_is_scalar, parts)):
                self._spend(len(separator) * len(parts))
                return separator.join(map(template_text, parts))
            case {"Fn::Split": [str(separator), str(text)]} if separator and is_resolved(text):
                return text.split(separator)
            case {"Fn::Select": [position, list(choices)]} if _is_scalar(position):
                return {str(n): each for n, each in enumerate(choices)}.get(str(position), value)
            case {"Fn::FindInMap": [name, top, second, *rest]} if is_resolved([name, top, second]):
                found = member_at(self._mappings, *map(template_text, (name, top, second)))
                found = member_at(rest[0], "DefaultValue") if found is None and rest else found
                return value if found is None else found
        return value

    def _holds(self, condition: Any) -> bool | None:
        """None if it is unknown. As in SQL, `unknown OR true` is true."""
        self._spend(1)
        match condition:
            case {"Condition": str(name)} | {"Fn::Condition": str(name)}:
                return self._holds(self._conditions.get(name))
            case {"Fn::Not": [inner]}:
                return None if (holds := self._holds(inner)) is None else not holds
            case {"Fn::And": list(parts)} | {"Fn::Or": list(parts)}:
                deciding, results = "Fn::Or" in condition, set(map(self._holds, parts))
                if deciding in results:
                    return deciding
                return None if None in results else not deciding
            case {"Fn::Equals": [left, right]}:
                sides = [self._resolve(left), self._resolve(right)]
                if not is_resolved(sides):
                    return None
                return template_text(sides[0]) == template_text(sides[1])
        return {"true": True, "false": False}.get(template_text(self._resolve(condition)))

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MAX_WORK:
            raise ContentError("the template's variables expand without end")

    def _interpolate(self, text: str, local: Json) -> Any:
        """Text with its variables filled in.

        Text that is just one variable may give a map or a list, which is still to be resolved.
        """
        self._spend(len(text))
        whole = _INNERMOST_VARIABLE.fullmatch(text)
        if whole and (value := self.variable(whole[1], local)) is not None:
            return None if value is _NO_VALUE else value

        def fill(variable: re.Match[str]) -> str:
            value = self._resolve(self.variable(variable[1], local))
            return template_text(value) if _is_scalar(value) else variable[0]

        filled = text if whole else _INNERMOST_VARIABLE.sub(fill, text)
        return filled if filled == text else self._interpolate(filled, {})

    def variable(self, expression: str, local: Json) -> Any:
        """The first of `a, b, 'fallback'` that has a value."""
        for choice in map(str.strip, expression.split(",")):
            if choice[:1] in ("'", '"') or choice.isdecimal() or choice in ("true", "false"):
                return choice.strip("'\"")
            if choice == "null":
                return _NO_VALUE
            if file := _file_variable(choice):
                if (content := self._file(file[1])) is _NO_VALUE:
                    return None  # The file may hold a value, so the fallback could be wrong.
                value = self._at(content, *filter(None, (file[2] or "").split(".")))
            else:
                value = self._at(local[choice] if choice in local else self._named(choice))
            if value is not None and (is_resolved(value) or not isinstance(value, str)):
                return value
        if value is None and not (file or choice.startswith("self:")):
            self._unknown[_parameter_name(choice)] = None
        return None

    def _named(self, name: str) -> Any:
        value = self._parameters.get(name, self._parameters.get(_parameter_name(name)))
        if name == "AWS::Region" and self._is_serverless:
            name = "aws:region"
        if value is None and (setting := _PROVIDER_VARIABLES.get(name)):
            given = self._parameters.get(setting) or self._at(self._document, "provider", setting)
            return given or _PROVIDER_DEFAULTS[setting]
        if value is None and name.startswith("self:"):
            return self._at(self._document, *name.removeprefix("self:").split("."))
        if value is None and name.startswith("param:"):
            return self._stage_parameter(_parameter_name(name))
        declared = self._declared.get(name)
        kind = str(member_at(declared, "Type"))
        # The default of an SSM parameter says where its value is kept, not what it is.
        if value is None and not kind.startswith("AWS::SSM::"):
            value = member_at(declared, "Default")
        is_list = isinstance(value, str) and "List" in kind
        return [part.strip() for part in str(value).split(",")] if is_list else value

    def _stage_parameter(self, name: str) -> Any:
        """Version 3 of Serverless keeps these under `params`, and version 4 under `stages`."""
        for stage in (template_text(self.variable("sls:stage", {})), "default"):
            for path in (("params", stage, name), ("stages", stage, "params", name)):
                if (value := self._at(self._document, *path)) is not None:
                    return value
        return None

    def _file(self, name: str) -> Any:
        """What a YAML or JSON file holds; None if it is missing, `_NO_VALUE` if it is refused."""
        if name not in self._files:
            own = self._source
            path = own.path.parent / name.replace("\0", "")
            is_inside = Path(os.path.realpath(path)).is_relative_to(own.path.parent.resolve())
            if not (is_inside and path.suffix.lower() in (".yml", ".yaml", ".json")):
                own.note(f"did not read {shown(name)}, as it is no YAML or JSON in this folder")
                self._files[name] = _NO_VALUE
            elif path.is_file():
                source = InputFile(path, str(path), own.options, own.progress)
                with source.locating_errors():
                    self._files[name] = load_yaml(source)
        return self._files.get(name)


def _parameter_name(variable: str) -> str:
    source, _, name = variable.partition(":")
    return name if source in _SERVERLESS_SOURCES and name else variable


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | Decimal | bool)


# The tables of a template.


def read(source: InputFile) -> list[Dataset]:
    """The tables of a YAML file."""
    document = load_yaml(source)
    if description := description_in(document):
        return [table_from(source, description)]
    if not (tables := tables_in_template(source, document)):
        raise ContentError("; ".join(["this YAML defines no DynamoDB table", *source.notes]))
    return tables


def tables_in_template(source: InputFile, document: Any) -> list[Dataset]:
    """Gives no tables if the document is not a template."""
    source.line = 0
    template, resources = StackTemplate(source, document), {}
    for name, resource in template.resources.items():
        if member_at(resource, "Type") in _TABLE_TYPES:
            resources[name] = resource
        elif name.startswith("Fn::ForEach") and any(kind in str(resource) for kind in _TABLE_TYPES):
            raise _unresolved(name, template.missing_in({name: resource}))
        elif name == "Fn::Transform" or member_at(resource, "Type") in _NESTED_TYPES:
            source.note(f"left out any tables of {shown(name)}; import its own template")
    if not resources and member_at(document, "AWSTemplateFormatVersion"):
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


def _table_in_template(
    source: InputFile, template: StackTemplate, name: str, resource: Json
) -> Dataset:
    properties = template.properties(resource)
    if not (isinstance(properties, dict) and is_resolved(dict.fromkeys(properties))):
        raise _unresolved(f"the properties of {name}", template.missing_in(properties))
    properties = dict(properties)
    if as_boolean(member_at(properties, EXPIRY, "Enabled")) is False:
        del properties[EXPIRY]
    if member_at(properties, STREAM, "ResourcePolicy"):
        properties["StreamSpecification.ResourcePolicy"] = properties[STREAM].pop("ResourcePolicy")
    deciding = {member: properties.get(member) for member in ("PrimaryKey", STREAM, EXPIRY)}
    for member, value in (deciding | layout_of(properties)).items():
        if not is_resolved(value):
            raise _unresolved(f"{member} of {name}", template.missing_in(value))
    if resource["Type"] == _SIMPLE_TABLE:
        properties |= _simple_key(properties.pop("PrimaryKey", {}))
    elif resource["Type"] == _GLOBAL_TABLE:
        properties = _in_one_region(properties, template.variable("AWS::Region", {}))
    # A setting that a template does not mention is off. An unknown one stays as the table has it.
    description = {"TableName": name, **dict.fromkeys(SETTINGS), **properties}
    table = table_from(source, description)
    table.resource, table.stream_events = name, _stream_events(template, name, table.table)
    if table.table is None:
        table.name_parameters = template.missing_in(member_at(resource, "Properties", "TableName"))
    if template.exists(resource) is None:
        source.note(f"the condition of {name} has no known value, and was taken as true")
    understood = ("TableName", *LAYOUT, *CAPACITY, *SETTINGS)
    for owner in (properties, *maps_in(properties.get(GLOBAL))):
        if others := [member for member in owner if member not in (*understood, *LAYOUT_PARTS)]:
            source.note(f"left out {listed(others)} of {name}")
        if unknown := [m for m in (*CAPACITY, *SETTINGS) if not is_resolved(owner.get(m))]:
            source.note(f"left out what has no known value in {listed(unknown)} of {name}")
    return table


def _unresolved(what: str, parameters: list[str]) -> ContentError:
    if not parameters:
        return ContentError(f"{what} depends on a variable or function that cannot be evaluated")
    options = " ".join(f"--parameter {name}=VALUE" for name in parameters)
    return ContentError(f"{what} depends on a variable that has no default; give {options}")


def _simple_key(key: Any) -> Json:
    if (kind := member_at(key, "Type") or "String") not in ("String", "Number", "Binary"):
        raise ContentError(f"{shown(str(kind))} is not a type for a key")
    return key_definition([(member_at(key, "Name") or "id", kind[0])])


def _in_one_region(table: Json, region: Any) -> Json:
    """A global table's properties as those of a plain one, in this region or else its first."""
    replicas = maps_in(table.get("Replicas")) or [{}]
    replica = next((each for each in replicas if each.get("Region") == region), replicas[0])
    own = {str(index.get("IndexName")): index for index in maps_in(replica.get(GLOBAL))}
    indexes = [
        each | own.get(str(each.get("IndexName")), {}) for each in maps_in(table.get(GLOBAL))
    ]
    plain = _with_throughput(table | replica) | {GLOBAL: list(map(_with_throughput, indexes))}
    spent = ("Region", "Replicas") if len(replicas) == 1 and "Region" in replica else ("Region",)
    return {member: value for member, value in plain.items() if member not in spent}


def _with_throughput(owner: Json) -> Json:
    """A global table gives reads and writes apart. Capacity that scales starts at its minimum."""
    plain, units, ceilings = dict(owner), {}, {}
    for side in ("Read", "Write"):
        if given := plain.pop(f"{side}{PROVISIONED}Settings", None):
            least = member_at(given, f"{side}CapacityAutoScalingSettings", "MinCapacity")
            name = f"{side}CapacityUnits"
            units[name] = member_at(given, name) or least or given
        if given := plain.pop(f"{side}{ON_DEMAND}Settings", None):
            ceilings[f"Max{side}RequestUnits"] = member_at(given, f"Max{side}RequestUnits") or given
    return {PROVISIONED: units, ON_DEMAND: ceilings} | plain


# The functions that a template attaches to a table's stream.

_FUNCTION_MEMBERS = ("FunctionName", "Handler", "CodeUri")


def _stream_events(template: StackTemplate, resource: str, table: str | None) -> list[Json]:
    """Those of the table with this logical ID and name, for its setting `STREAM_EVENTS`.

    Nothing is refused here, since an import needs none of it. A trigger checks what it uses.
    """
    stream = rf"\W{re.escape(resource)}\W+StreamArn|:table/{re.escape(table or resource)}/stream/"
    events = []
    for name, source in _event_sources(template):
        if not re.search(stream, str([source.get("Stream") or source.get("EventSourceArn")])):
            continue
        function = template.resources.get(name)
        properties = template.properties(function) if isinstance(function, dict) else {}
        filters = member_at(source.get("FilterCriteria"), "Filters") or []
        events.append(
            {
                "Function": name,
                **{member: _text(properties, member) for member in _FUNCTION_MEMBERS},
                "Patterns": list(map(_pattern, filters if type(filters) is list else [filters])),
                **({"BatchSize": str(source["BatchSize"])} if "BatchSize" in source else {}),
            }
        )
    return events


def _event_sources(template: StackTemplate) -> Iterator[tuple[str, Json]]:
    """The logical ID of each function that has an event source, and that source's properties."""
    for name, resource in template.resources.items():
        kind = member_at(resource, "Type")
        if kind == "AWS::Serverless::Function" and template.exists(resource) is not False:
            events = member_at(template.properties(resource), "Events")
            for event in events.values() if isinstance(events, dict) else ():
                if isinstance(source := member_at(event, "Properties"), dict):
                    yield name, source
        elif kind == "AWS::Lambda::EventSourceMapping" and template.exists(resource) is not False:
            source = template.properties(resource)
            words = re.findall(r"\w+", str(member_at(source, "FunctionName")))
            if isinstance(source, dict):
                yield next(filter(template.resources.__contains__, words), name), source


def _text(properties: Any, member: str) -> str:
    return value if isinstance(value := member_at(properties, member), str) else ""


def _pattern(entry: Any) -> str:
    """Whatever is not text is kept as JSON too, so that the trigger can show it in its refusal."""
    pattern = member_at(entry, "Pattern")
    return pattern if isinstance(pattern, str) else json.encode([entry]).decode()
