"""Evaluates the variables and conditions of a CloudFormation, SAM or Serverless template."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from partiql.engine.values.model import Json
from partiql.formats.errors import ContentError

_MAX_WORK = 1_000_000
_INNERMOST_VARIABLE = re.compile(r"\$\{([^${}]*+)\}")
_DEFAULT_STAGE = "dev"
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
    """It reads no other file and no environment variable. What it cannot settle stays as it is."""

    def __init__(self, document: Any, parameters: Mapping[str, str]) -> None:
        self._document = document
        self._parameters = {"AWS::Partition": "aws", **parameters}
        self._work = 0
        self._unknown: dict[str, None] = {}
        self.resources = self._section("Resources")
        self._declared = self._section("Parameters")
        self._conditions = self._section("Conditions")
        self._mappings = self._section("Mappings")

    def takes(self, parameter: str) -> bool:
        """Whether the template declares or mentions a parameter."""
        if parameter in self._declared or parameter.startswith("AWS::"):
            return True
        if parameter == "stage" and lookup(self._document, "provider"):
            return True
        mention = rf"[:{{, '](?:{re.escape(parameter)})'?\s*[,}}]"
        return re.search(mention, str(self._document)) is not None

    def properties(self, resource: Json) -> Any:
        properties = self._resolve(resource.get("Properties") or {})
        return {} if properties is _NO_VALUE else properties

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
        serverless = lookup(self._document, "resources")
        parts = serverless if isinstance(serverless, list) else [serverless]
        found = [lookup(part, name) for part in (self._document, *parts)]
        return {k: v for part in found if isinstance(part, dict) for k, v in part.items()}

    def _resolve(self, value: Any) -> Any:
        self._spend(len(value) + 1 if isinstance(value, str) else 1)
        match value:
            case str():
                return self._interpolate(value, {})
            case list():
                return [each for each in map(self._resolve, value) if each is not _NO_VALUE]
            case {"Ref": "AWS::NoValue"}:
                return _NO_VALUE
            case {"Ref": str(name)} if (default := self._variable(name, {})) is not None:
                return default
            case {"Fn::If": [name, if_true, if_false]}:
                holds = self._holds({"Condition": name})
                return value if holds is None else self._resolve(if_true if holds else if_false)
            case {"Fn::Sub": str(text)}:
                return self._resolve(text)
            case {"Fn::Sub": [str(text), dict(local)]}:
                return self._interpolate(text, local)
            case dict():
                members = {name: self._resolve(member) for name, member in value.items()}
                return self._call({n: m for n, m in members.items() if m is not _NO_VALUE})
        return value

    def _call(self, value: Json) -> Any:
        """Apply a function whose arguments are resolved. Any other map stays as it is."""
        match value:
            case {"Fn::Join": [str(separator), list(parts)]} if all(map(_is_scalar, parts)):
                self._spend(len(separator) * len(parts))
                return separator.join(map(_spelt, parts))
            case {"Fn::Split": [str(separator), str(text)]} if separator and is_settled(text):
                return text.split(separator)
            case {"Fn::Select": [position, list(choices)]} if _is_scalar(position):
                return {str(n): each for n, each in enumerate(choices)}.get(str(position), value)
            case {"Fn::FindInMap": [name, top, second, *rest]} if is_settled([name, top, second]):
                found = lookup(self._mappings, *map(_spelt, (name, top, second)))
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
                return _spelt(sides[0]) == _spelt(sides[1]) if is_settled(sides) else None
        return {"true": True, "false": False}.get(_spelt(self._resolve(condition)))

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MAX_WORK:
            raise ContentError("the template's variables expand without end")

    def _interpolate(self, text: str, local: Json) -> Any:
        whole = _INNERMOST_VARIABLE.fullmatch(text)
        if whole and (value := self._variable(whole[1], local)) is not None:
            return value

        def spelt(variable: re.Match[str]) -> str:
            value = self._variable(variable[1], local)
            return _spelt(value) if _is_scalar(value) else variable[0]

        filled = _INNERMOST_VARIABLE.sub(spelt, text)
        return filled if filled == text else self._resolve(filled)

    def _variable(self, expression: str, local: Json) -> Any:
        """The first of `a, b, 'fallback'` that has a value."""
        for choice in map(str.strip, expression.split(",")):
            if choice[:1] in ("'", '"') or choice.isdecimal() or choice in ("true", "false"):
                return choice.strip("'\"")
            value = local[choice] if choice in local else self._named(choice)
            if value is not None and is_settled(value := self._resolve(value)):
                return value
        if value is None and not choice.startswith("self:"):
            self._unknown[_parameter_name(choice)] = None
        return None

    def _named(self, name: str) -> Any:
        declared = self._declared.get(name)
        kind = str(lookup(declared, "Type"))
        value = self._parameters.get(name, self._parameters.get(_parameter_name(name)))
        if value is None and name in ("sls:stage", "self:provider.stage"):
            stage = lookup(self._document, "provider", "stage")
            return self._parameters.get("stage") or stage or _DEFAULT_STAGE
        if value is None and name.startswith("self:"):
            return lookup(self._document, *name.removeprefix("self:").split("."))
        # The default of an SSM parameter says where its value is kept, not what it is.
        if value is None and not kind.startswith("AWS::SSM::"):
            value = lookup(declared, "Default")
        is_list = isinstance(value, str) and "List" in kind
        return [part.strip() for part in str(value).split(",")] if is_list else value


def _parameter_name(variable: str) -> str:
    source, _, name = variable.partition(":")
    return name if source in _SERVERLESS_SOURCES and name else variable


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | Decimal | bool)


def _spelt(value: Any) -> str:
    """CloudFormation compares and joins values as text, in which a boolean is lower case."""
    text = str(value)
    return text.lower() if text in ("True", "False") else text
