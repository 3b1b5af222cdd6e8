"""Request members and their constraints as data, and `check_request`, which enforces them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import cached_property
from math import isfinite
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from msgspec import Meta, Struct, ValidationError, convert, defstruct, json
from msgspec.structs import replace

from partiql.engine.errors import (
    Reason,
    SerializationException,
    UnknownOperationException,
    ValidationException,
)
from partiql.engine.tables.arns import table_name_of
from partiql.engine.values.model import Json
from partiql.engine.values.validation import text_size

T = TypeVar("T")

NAME_PATTERN = re.compile("[a-zA-Z0-9_.-]+")

_FAILED = "failed to satisfy constraint: "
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


class Violation(NamedTuple):
    """A broken constraint, and the top-level member of the request that holds it."""

    member: str
    text: str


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
    keys: Shape | None = None
    """The constraints on the keys of a map."""
    unsupported: str | None = None
    """Why a request that uses this member is refused, whatever it holds."""
    refusal: Callable[[list[Violation], Json], ValidationException] | None = None
    """For a whole request: the error for its violations, unless that simply lists them all."""
    stored: bool = False
    """For a whole request: parts of it may be stored, so the operation gets a plain copy."""

    @cached_property
    def msgspec_type(self) -> Any:
        """The same constraints as a type that msgspec checks in one call."""
        if self.kind == "Structure":
            fields = [
                (name, member.msgspec_type)
                if member.required
                else (name, member.msgspec_type | None, None)
                for name, member in self.members.items()
            ]
            return defstruct("Request", fields, kw_only=True, forbid_unknown_fields=True)
        if self.choices:
            return Literal[self.choices]
        if self.kind == "Integer":
            return Annotated[int, Meta(ge=self.least, le=self.most)]
        element: Any = self.element and self.element.msgspec_type
        key: Any = self.keys.msgspec_type if self.keys else str
        plain = {**_PLAIN_TYPES, "List": list[element], "Map": dict[key, element]}[self.kind]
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


def structure(
    refusal: Callable[[list[Violation], Json], ValidationException] | None = None,
    /,
    **members: Shape,
) -> Shape:
    """Members in the order that their faults are reported."""
    return Shape("Structure", members=members, refusal=refusal)


def control_request(**members: Shape) -> Shape:
    """The request of a control-plane operation: one on tables or their settings, not on items."""
    return Shape("Structure", members=members, stored=True)


def unsupported(shape: Shape, why: str) -> Shape:
    return replace(shape, unsupported=why)


def required(shape: Shape) -> Shape:
    return replace(shape, required=True)


FLAG = Shape("Boolean")
TIMESTAMP = Shape("Timestamp")
VALUE = Shape("AttributeValue")
ITEM = map_of(VALUE)
NAME = text(3, 255, pattern=NAME_PATTERN)
RETURN_CAPACITY = enum("INDEXES", "TOTAL", "NONE")
RETURN_ON_FAILURE = enum("ALL_OLD", "NONE")


def check_request(shape: Shape, request: Json) -> Json:
    """Refuse a request that breaks its shape's constraints, and otherwise return it.

    A control-plane request comes back as a plain copy whose `TableName` is not an ARN.
    """
    if shape.stored:
        request = _plain(shape, request)
        if isinstance(request.get("TableName"), str):
            request["TableName"] = table_name_of(request["TableName"])
    else:
        try:
            # This passes nearly every valid request, and quickly.
            convert(request, shape.msgspec_type)
            return request
        except (ValidationError, UnicodeError):
            pass
    if faults := violations(shape, request):
        raise shape.refusal(faults, request) if shape.refusal else constraint_error(faults)
    return request


def constraint_error(faults: list[Violation]) -> ValidationException:
    errors = "error" if len(faults) == 1 else "errors"
    listed = "; ".join(fault.text for fault in faults)
    error = ValidationException(f"{len(faults)} validation {errors} detected: {listed}")
    is_bad_name = any(fault.member == "TableName" for fault in faults)
    return error.because(Reason.TABLE_NAME if is_bad_name else None)


def violations(shape: Shape, value: Any, path: tuple[str, ...] = ()) -> list[Violation]:
    """Every broken constraint. A wrong type or an unknown member is raised at once."""
    if not _has_type(shape, value):
        raise wrong_type(shape.kind, value)
    if shape.subject:
        value = shape.subject(value)
    faults = [_fault(shape, value, path, rule) for rule in _broken_rules(shape, value)]
    if shape.keys and any(violations(shape.keys, key, path) for key in value):
        faults.append(_key_fault(shape.keys, value, path))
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


def _fault(shape: Shape, value: Any, path: tuple[str, ...], rule: str) -> Violation:
    """A step of `path` that starts with a dot is no member name, and keeps its case."""
    member, shown = path[0], ""
    if shape.wording:
        return Violation(member, shape.wording)
    if value is None or not shape.terse:
        shown = " null" if value is None else f" '{shorten(shape.echo(value))}'"
        path = tuple(step[0].lower() + step[1:] for step in path)
    place = ".".join(step.removeprefix(".") for step in path)
    return Violation(member, f"Value{shown} at '{place}' {_FAILED}Member must {rule}")


def _key_fault(keys: Shape, value: Json, path: tuple[str, ...]) -> Violation:
    """AWS quotes the whole map and lists every rule for its keys (recorded for BatchGetItem)."""
    assert keys.pattern
    try:
        echo = shorten(json.encode(value).decode())
    except (TypeError, ValueError, RecursionError):
        echo = "{...}"  # the values are not checked yet, and a caller's may not be JSON
    member = path[0]
    return Violation(
        member,
        f"Value '{echo}' at '{member[0].lower()}{member[1:]}' {_FAILED}Map keys must satisfy "
        f"constraint: [Member must have length less than or equal to {keys.most}, Member must "
        f"have length greater than or equal to {keys.least}, Member must satisfy regular "
        f"expression pattern: {keys.pattern.pattern}]",
    )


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


def first_repeat(values: Iterable[T]) -> T | None:
    seen = set()
    for value in values:
        if value in seen:
            return value
        seen.add(value)
    return None


def _plain(shape: Shape | None, value: Any) -> Any:
    """A copy without nulls or subclasses, and with timestamps as epoch seconds.

    What has the wrong type or no shape is left as it is, for `violations` to refuse.
    """
    if shape and shape.unsupported and value:
        raise UnknownOperationException(shape.unsupported)
    match shape and shape.kind, value:
        case "Structure", dict() if shape:
            return {
                name: _plain(shape.members.get(name), content)
                for name, content in value.items()
                if content is not None
            }
        case "List", list() | tuple() if shape:
            return [_plain(shape.element, element) for element in value]
        case "String", str():
            text_size(value)  # refuses an unpaired surrogate
            return str.__str__(value)
        case "Timestamp", datetime():
            return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
        case "Timestamp", str():
            try:
                return _plain(shape, datetime.fromisoformat(value))
            except ValueError:
                raise SerializationException("STRING_VALUE cannot be converted to Date") from None
        case kind, int() | float() if not isinstance(value, bool):
            if not -(2**63) <= value < 2**63:
                raise SerializationException(f"NUMBER_VALUE cannot be converted to {kind}")
            return int(value) if kind == "Integer" else value
    return value
