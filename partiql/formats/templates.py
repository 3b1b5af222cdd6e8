"""Evaluates the variables and conditions of a CloudFormation, SAM or Serverless template."""

import os
import re
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

from partiql.engine.values.model import Json
from partiql.formats.errors import ContentError, shown
from partiql.formats.files import Source

_MAX_WORK = 1_000_000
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


def lookup(data: Any, *path: str) -> Any:
    """What nested maps hold at a path, or None."""
    for name in path:
        data = data.get(name) if isinstance(data, dict) else None
    return data


def is_settled(value: Any) -> bool:
    """Whether no variable or function is left in a value."""
    if isinstance(value, dict):
        is_call = any(name == "Ref" or name.startswith("Fn::") for name in value)
        return not is_call and is_settled(list(value.values()))
    if isinstance(value, list):
        return all(map(is_settled, value))
    return not (isinstance(value, str) and "${" in value)


class Template:
    """What it cannot settle stays as it is.

    It reads no environment variable, and no file outside the template's folder.
    """

    def __init__(self, source: Source, document: Any) -> None:
        self._source = source
        self._document = document
        self._is_serverless = bool(lookup(document, "provider"))
        self._parameters = {"AWS::Partition": "aws", **source.options.parameters}
        self._work = 0
        self._unknown: dict[str, None] = {}
        self._properties: dict[int, Any] = {}
        self._files: dict[str, Any] = {}
        # Each section may use those above it.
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
        """Each resource is resolved once, since every table asks about every function."""
        if (key := id(resource)) not in self._properties:
            self._properties[key] = self._resolve(resource.get("Properties") or {})
        return {} if self._properties[key] is _NO_VALUE else self._properties[key]

    def exists(self, resource: Json) -> bool | None:
        """Whether its condition holds; None if that cannot be settled."""
        return (
            self._holds({"Condition": resource["Condition"]}) if "Condition" in resource else True
        )

    def missing_in(self, value: Any) -> list[str]:
        """The parameters that a value waits for."""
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
        """A part of the template, which may be given as a variable."""
        if isinstance(value := self._at(value), str) and not is_settled(value):
            self._source.note(f"left out {shown(value)}, which has no known value")
        return value

    def _at(self, data: Any, *path: str) -> Any:
        """As `lookup`, where a variable may stand for any map or list on the way."""
        data = self._interpolate(data, {}) if isinstance(data, str) else data
        if isinstance(data, list) and path:
            data = {str(position): each for position, each in enumerate(data)}
        return self._at(lookup(data, path[0]), *path[1:]) if path else data

    def _expanded(self, members: Json) -> Json:
        """With each `Fn::ForEach` whose collection is known replaced by what it gives."""
        pairs: list[tuple[str, Any]] = []
        for name, value in members.items():
            is_loop = name.startswith("Fn::ForEach::") and isinstance(value, list)
            match [*value[:1], self._resolve(value[1:2]), *value[2:]] if is_loop else None:
                case [str(identifier), [list(values)], dict(body)] if is_settled(values):
                    for each in map(spelt, values):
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
                return separator.join(map(spelt, parts))
            case {"Fn::Split": [str(separator), str(text)]} if separator and is_settled(text):
                return text.split(separator)
            case {"Fn::Select": [position, list(choices)]} if _is_scalar(position):
                return {str(n): each for n, each in enumerate(choices)}.get(str(position), value)
            case {"Fn::FindInMap": [name, top, second, *rest]} if is_settled([name, top, second]):
                found = lookup(self._mappings, *map(spelt, (name, top, second)))
                found = lookup(rest[0], "DefaultValue") if found is None and rest else found
                return value if found is None else found
        return value

    def _holds(self, condition: Any) -> bool | None:
        """In three-valued logic, so that an unknown part matters only where it decides."""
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
                return spelt(sides[0]) == spelt(sides[1]) if is_settled(sides) else None
        return {"true": True, "false": False}.get(spelt(self._resolve(condition)))

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MAX_WORK:
            raise ContentError("the template's variables expand without end")

    def _interpolate(self, text: str, local: Json) -> Any:
        """Text with its variables filled in. A map or a list that it stands for is not resolved."""
        self._spend(len(text))
        whole = _INNERMOST_VARIABLE.fullmatch(text)
        if whole and (value := self.variable(whole[1], local)) is not None:
            return None if value is _NO_VALUE else value

        def fill(variable: re.Match[str]) -> str:
            value = self._resolve(self.variable(variable[1], local))
            return spelt(value) if _is_scalar(value) else variable[0]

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
            if value is not None and (is_settled(value) or not isinstance(value, str)):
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
        kind = str(lookup(declared, "Type"))
        # The default of an SSM parameter says where its value is kept, not what it is.
        if value is None and not kind.startswith("AWS::SSM::"):
            value = lookup(declared, "Default")
        is_list = isinstance(value, str) and "List" in kind
        return [part.strip() for part in str(value).split(",")] if is_list else value

    def _stage_parameter(self, name: str) -> Any:
        """Version 3 of Serverless keeps these under `params`, and version 4 under `stages`."""
        for stage in (spelt(self.variable("sls:stage", {})), "default"):
            for path in (("params", stage, name), ("stages", stage, "params", name)):
                if (value := self._at(self._document, *path)) is not None:
                    return value
        return None

    def _file(self, name: str) -> Any:
        """What a YAML or JSON file holds: None if it is missing, and no value if it is not read."""
        from partiql.formats.yaml_reader import load_yaml

        if name not in self._files:
            own = self._source
            path = own.path.parent / name.replace("\0", "")
            is_inside = Path(os.path.realpath(path)).is_relative_to(own.path.parent.resolve())
            if not (is_inside and path.suffix.lower() in (".yml", ".yaml", ".json")):
                own.note(f"did not read {shown(name)}, as it is no YAML or JSON in this folder")
                self._files[name] = _NO_VALUE
            elif path.is_file():
                with (source := Source(path, str(path), own.options, own.progress)).blamed():
                    self._files[name] = load_yaml(source)
        return self._files.get(name)


def _parameter_name(variable: str) -> str:
    source, _, name = variable.partition(":")
    return name if source in _SERVERLESS_SOURCES and name else variable


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | Decimal | bool)


def spelt(value: Any) -> str:
    """CloudFormation compares and joins values as text, in which a boolean is lower case."""
    text = str(value)
    return text.lower() if text in ("True", "False") else text
