"""Fills in the variables of a CloudFormation, SAM or Serverless template from their defaults."""

import re
from decimal import Decimal
from typing import Any

from partiql.engine.values.model import Json
from partiql.formats.errors import ContentError

_MAX_WORK = 1_000_000
_INNERMOST_VARIABLE = re.compile(r"\$\{([^${}]*+)\}")
_DEFAULT_STAGE = "dev"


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

    def __init__(self, document: Any) -> None:
        self._document = document
        self._work = 0

    def resources(self) -> Json:
        serverless = lookup(self._document, "resources")
        parts = serverless if isinstance(serverless, list) else [serverless]
        found = [lookup(part, "Resources") for part in (self._document, *parts)]
        return {name: r for part in found if isinstance(part, dict) for name, r in part.items()}

    def resolve(self, value: Any) -> Any:
        self._spend(len(value) + 1 if isinstance(value, str) else 1)
        match value:
            case str():
                return self._interpolate(value, {})
            case list():
                return list(map(self.resolve, value))
            case {"Ref": str(name)} if (default := self._variable(name, {})) is not None:
                return default
            case {"Fn::Sub": str(text)}:
                return self.resolve(text)
            case {"Fn::Sub": [str(text), dict(local)]}:
                return self._interpolate(text, local)
            case {"Fn::Join": [str(separator), list(parts)]}:
                parts = self.resolve(parts)
                if all(isinstance(part, str) for part in parts):
                    self._spend(len(separator) * len(parts))
                    return separator.join(parts)
            case dict():
                return {name: self.resolve(member) for name, member in value.items()}
        return value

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
            return str(value) if isinstance(value, str | Decimal) else variable[0]

        filled = _INNERMOST_VARIABLE.sub(spelt, text)
        return filled if filled == text else self.resolve(filled)

    def _variable(self, expression: str, local: Json) -> Any:
        """The first of `a, b, 'fallback'` that has a value."""
        for choice in map(str.strip, expression.split(",")):
            if choice[:1] in ("'", '"') or choice.isdecimal():
                return choice.strip("'\"")
            if choice == "sls:stage":
                value = lookup(self._document, "provider", "stage") or _DEFAULT_STAGE
            elif choice.startswith("self:"):
                value = lookup(self._document, *choice.removeprefix("self:").split("."))
                if value is None and choice == "self:provider.stage":
                    value = _DEFAULT_STAGE
            else:
                value = local.get(choice, self._parameter_default(choice))
            if value is not None and is_settled(value := self.resolve(value)):
                return value
        return None

    def _parameter_default(self, name: str) -> Any:
        parameter = lookup(self._document, "Parameters", name)
        # The default of such a parameter says where its value is kept, not what it is.
        is_indirect = str(lookup(parameter, "Type")).startswith("AWS::SSM::")
        return None if is_indirect else lookup(parameter, "Default")
