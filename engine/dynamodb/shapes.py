"""Request members and their constraints as data, and the check that reads them."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import datetime
from functools import cached_property
from math import isfinite
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, ValidationError, convert, defstruct
from msgspec.structs import replace

from partiql.engine.errors import SerializationException, ValidationException
from partiql.engine.values.model import Json

NAME_PATTERN = re.compile("[a-zA-Z0-9_.-]+")

_TYPES: dict[str, Any] = {
    "String": str,
    "Integer": (int, float),
    "Boolean": bool,
    "Timestamp": (int, float, datetime, str),
    "List": (list, tuple),
    "Map": dict,
    "Structure": dict,
    "AttributeValue": object,  # `check_value` judges these, in each operation's own order
}
_PLAIN_TYPES: dict[str, Any] = {
    "String": str,
    "Boolean": bool,
    "Timestamp": int | float | str,
    "AttributeValue": Any,
}


class Shape(Struct, frozen=True, dict=True):
    """One member. `least` and `most` bound its length or, for an integer, its value."""

    kind: str
    least: int | None = None
    most: int | None = None
    choices: tuple[str, ...] = ()
    pattern: re.Pattern[str] | None = None
    element: Shape | None = None
    members: dict[str, Shape] = {}
    required: bool = False
    terse: bool = False
    """Report a given value in the newer form, `Value at 'Member'`, which does not echo it."""
    echo: Callable[[Any], str] = str
    wording: str | None = None
    """The whole text of its fault, where that names neither the value nor the member."""
    subject: Callable[[Any], Any] | None = None
    """The part of the value that the constraints concern, such as the name in an ARN."""

    def accepts(self, value: Any) -> bool:
        """A quick yes for nearly every valid value. After a no, `violations` decides."""
        try:
            convert(value, self._type)
        except (ValidationError, UnicodeError):
            return False
        return True

    @cached_property
    def _type(self) -> Any:
        """The same constraints as a type that msgspec checks in one call."""
        if self.kind == "Structure":
            fields = [
                (name, member._type) if member.required else (name, member._type | None, None)
                for name, member in self.members.items()
            ]
            return defstruct("Request", fields, kw_only=True, forbid_unknown_fields=True)
        if self.choices:
            return Literal[self.choices]
        if self.kind == "Integer":
            return Annotated[int, Meta(ge=self.least, le=self.most)]
        element: Any = self.element and self.element._type
        plain = {**_PLAIN_TYPES, "List": list[element], "Map": dict[str, element]}[self.kind]
        pattern = self.pattern and rf"\A(?:{self.pattern.pattern})\Z"
        return Annotated[plain, Meta(min_length=self.least, max_length=self.most, pattern=pattern)]


def text(least: int | None = None, most: int | None = None, **more: Any) -> Shape:
    return Shape("String", least, most, **more)


def integer(least: int | None = None, most: int | None = None, **more: Any) -> Shape:
    return Shape("Integer", least, most, **more)


def enum(*choices: str, **more: Any) -> Shape:
    return Shape("String", choices=choices, **more)


def list_of(
    element: Shape, least: int | None = None, most: int | None = None, **more: Any
) -> Shape:
    return Shape("List", least, most, element=element, **more)


def map_of(element: Shape, least: int | None = None, most: int | None = None, **more: Any) -> Shape:
    return Shape("Map", least, most, element=element, **more)


def structure(**members: Shape) -> Shape:
    """Members in the order that their faults are reported."""
    return Shape("Structure", members=members)


def required(shape: Shape) -> Shape:
    return replace(shape, required=True)


FLAG = Shape("Boolean")
TIMESTAMP = Shape("Timestamp")
VALUE = Shape("AttributeValue")
ITEM = map_of(VALUE)
NAME = text(3, 255, pattern=NAME_PATTERN)
RETURN_CAPACITY = enum("INDEXES", "TOTAL", "NONE")
RETURN_ON_FAILURE = enum("ALL_OLD", "NONE")


def check_request(shape: Shape, request: Json) -> None:
    if not shape.accepts(request) and (faults := violations(shape, request)):
        raise constraint_error(faults)


def constraint_error(faults: list[str]) -> ValidationException:
    errors = "error" if len(faults) == 1 else "errors"
    return ValidationException(f"{len(faults)} validation {errors} detected: {'; '.join(faults)}")


def violations(shape: Shape, value: Any, path: tuple[str, ...] = ()) -> list[str]:
    """Every broken constraint. A wrong type or an unknown member is raised at once."""
    if not _has_type(shape, value):
        raise wrong_type(shape.kind, value)
    if shape.subject:
        value = shape.subject(value)
    faults = [_fault(shape, value, path, rule) for rule in _broken_rules(shape, value)]
    if shape.kind == "Structure":
        if not value.keys() <= shape.members.keys():
            unknown = next(name for name in value if name not in shape.members)
            raise ValidationException(
                f"Unknown parameter {unknown!r}; must be one of: {', '.join(shape.members)}"
            )
        for name, member in shape.members.items():
            if (content := value.get(name)) is not None:
                faults += violations(member, content, (*path, name))
            elif member.required:
                faults.append(_fault(member, None, (*path, name), "not be null"))
    elif shape.element and shape.element is not VALUE:
        for place, content in value.items() if shape.kind == "Map" else enumerate(value, 1):
            faults += violations(shape.element, content, (*path, f".{place}", ".member"))
    return faults


def _has_type(shape: Shape, value: Any) -> bool:
    if not isinstance(value, _TYPES[shape.kind]):
        return False
    if shape.kind == "Integer":
        return isfinite(value) if isinstance(value, float) else type(value) is not bool
    return shape.kind != "Map" or all(isinstance(key, str) for key in value)


def _broken_rules(shape: Shape, value: Any) -> list[str]:
    rules = []
    if shape.least is not None or shape.most is not None:
        measure, amount = ("value", value) if shape.kind == "Integer" else ("length", len(value))
        if shape.least is not None and amount < shape.least:
            rules.append(f"have {measure} greater than or equal to {shape.least}")
        if shape.most is not None and amount > shape.most:
            rules.append(f"have {measure} less than or equal to {shape.most}")
    if shape.pattern and not shape.pattern.fullmatch(value):
        rules.append(f"satisfy regular expression pattern: {shape.pattern.pattern}")
    if shape.choices and value not in shape.choices:
        rules.append(f"satisfy enum value set: [{', '.join(shape.choices)}]")
    return rules


def _fault(shape: Shape, value: Any, path: tuple[str, ...], rule: str) -> str:
    """A step of `path` that starts with a dot is no member name, and keeps its case."""
    if shape.wording:
        return shape.wording
    shown = ""
    if value is None or not shape.terse:
        shown = " null" if value is None else f" '{shorten(shape.echo(value))}'"
        path = tuple(step[0].lower() + step[1:] for step in path)
    place = ".".join(step.removeprefix(".") for step in path)
    return f"Value{shown} at '{place}' failed to satisfy constraint: Member must {rule}"


def shorten(echo: str) -> str:
    """Keep a refusal small, however large the value that it quotes."""
    return echo if len(echo) <= 20_000 else f"{echo[:200]}..."


def wrong_type(kind: str, value: object) -> SerializationException:
    if isinstance(value, dict):
        return SerializationException("Start of structure or map found where not expected")
    if isinstance(value, list):
        return SerializationException("Start of list found where not expected")
    if kind in ("List", "Map", "Structure") or not isinstance(value, str | int | float):
        return SerializationException("Unexpected field type")
    if isinstance(value, bool):
        found = "TRUE" if value else "FALSE"
    else:
        found = "STRING" if isinstance(value, str) else "NUMBER"
    return SerializationException(f"{found}_VALUE cannot be converted to {kind}")
