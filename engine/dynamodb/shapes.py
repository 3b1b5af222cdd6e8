"""Shapes, which are AWS's word for the type and the constraints of a request or of a member.

`requests.py` declares them. This module finds the constraints that a request breaks, and words
them as AWS does.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import cached_property, partial
from math import isfinite
from typing import Any, Literal, TypeVar

from msgspec import Struct, json
from msgspec.structs import replace

from partiql.engine import errors
from partiql.engine.errors import Reason, SerializationException, ValidationException
from partiql.engine.tables.arns import table_name_of
from partiql.engine.values.model import Json
from partiql.engine.values.validation import text_size

T = TypeVar("T")

NAME_PATTERN = re.compile("[a-zA-Z0-9_.-]+")

_TYPE_TESTS = {
    "String": "isinstance({0}, str)",
    "Boolean": "type({0}) is bool",
    "Integer": "type({0}) is int or is_number({0})",
    "Timestamp": "is_number({0})",
    "List": "type({0}) is list or isinstance({0}, (list, tuple))",
    "Map": "isinstance({0}, dict)",
    "Structure": "isinstance({0}, dict)",
}


class Violation(Struct, frozen=True):
    """A constraint that a value breaks."""

    shape: Shape
    value: Any
    constraint: str
    path: tuple[str, ...] = ()
    """From the request to the value. A list index or map key has a dot in front, so that it keeps
    its letter case: `("RequestItems", ".Orders", ".member", "Keys")`."""

    @property
    def member(self) -> str:
        """The top-level member of the request that holds the value."""
        return self.path[0]

    @property
    def text(self) -> str:
        if self.shape.wording:
            return self.shape.wording
        shown, path = "", self.path
        if self.value is None or not self.shape.terse:
            shown = " null" if self.value is None else f" '{_short(self.shape.echo(self.value))}'"
            path = tuple(step[0].lower() + step[1:] for step in path)
        place = ".".join(step.removeprefix(".") for step in path)
        return f"Value{shown} at '{place}' failed to satisfy constraint: {self.constraint}"


Violations = list[Violation]
ControlAccess = Literal["reads", "writes"] | None
Refusal = Callable[[Violations, Json], ValidationException]


class Shape(Struct, frozen=True, dict=True):
    """One member. `least` and `most` bound its length or, for an integer, its value."""

    kind: str
    least: int | None = None
    most: int | None = None
    length: Callable[[Any], int] = len
    choices: tuple[str, ...] = ()
    pattern: re.Pattern[str] | None = None
    arn_fault: Callable[[str], str | None] | None = None
    """Set if an ARN may stand for the text. It gives the constraint that an ARN breaks."""
    element: Shape | None = None
    keys: Shape | None = None
    """The constraints on the keys of a map."""
    members: dict[str, Shape] = {}
    required: bool = False
    terse: bool = False
    """Report a given value in the newer form, `Value at 'Member'`, which does not echo it."""
    echo: Callable[[Any], str] = str
    """How a message quotes the value."""
    wording: str | None = None
    """The whole text of its violation, where that names neither the value nor the member."""
    unsupported: str | None = None
    """Why a request that uses this member is refused, whatever it holds."""

    @cached_property
    def violations(self) -> Callable[[Any], Violations]:
        """Lists the constraints that a value breaks. A wrong type or an unknown member raises."""
        return _ShapeCompiler().function(self)


def _list_all(faults: Violations, request: Json) -> ValidationException:
    return constraint_error(faults)


class RequestShape(Shape, frozen=True):
    refusal: Refusal = _list_all
    """Makes the error for a request's violations. Some operations report only one of them."""
    control: ControlAccess = None
    """Set for the control plane, which works on tables and their settings rather than on items."""

    @property
    def is_on_items(self) -> bool:
        return self.kind == "Structure" and not self.control


text = partial(Shape, "String")
integer = partial(Shape, "Integer")


def enum(*choices: str, **more: Any) -> Shape:
    return Shape("String", choices=choices, **more)


def list_of(
    element: Shape, least: int | None = None, most: int | None = None, **more: Any
) -> Shape:
    return Shape("List", least, most, element=element, **more)


def map_of(element: Shape, least: int | None = None, most: int | None = None, **more: Any) -> Shape:
    return Shape("Map", least, most, element=element, **more)


def structure(**members: Shape) -> Shape:
    return Shape("Structure", members=members)


def required(shape: Shape) -> Shape:
    return replace(shape, required=True)


def _request(
    control: ControlAccess, refusal: Refusal = _list_all, /, **members: Shape
) -> RequestShape:
    return RequestShape("Structure", members=members, refusal=refusal, control=control)


on_items = partial(_request, None)
reads = partial(_request, "reads")
writes = partial(_request, "writes")


def check_request(shape: RequestShape, request: Json) -> Json:
    """Refuse a request that breaks its shape's constraints, and otherwise return it.

    Parts of a control-plane request get stored, so it comes back as a copy made of plain types,
    without nulls, and with a name in `TableName` where it had an ARN.
    """
    if shape.control:
        request = _plain(shape, request)
        if isinstance(request.get("TableName"), str):
            request["TableName"] = table_name_of(request["TableName"])
    if faults := shape.violations(request):
        raise shape.refusal(faults, request)
    return request


def constraint_error(faults: Violations) -> ValidationException:
    noun = "error" if len(faults) == 1 else "errors"
    listed = "; ".join(fault.text for fault in faults)
    error = ValidationException(f"{len(faults)} validation {noun} detected: {listed}")
    is_bad_name = any(fault.member == "TableName" for fault in faults)
    return error.because(Reason.TABLE_NAME if is_bad_name else None)


class _ShapeCompiler:
    """Writes the checks of a shape as one Python function, since every request pays for them.

    A loop over the shape would take three times as long. Only shapes become source, and never
    anything from a request. For `structure(Limit=integer(1))` the function ends:

        if "Limit" in v and (vv := v["Limit"]) is not None:
            if not (type(vv) is int or is_number(vv)): raise wrong_type("Integer", vv)
            if not vv >= 1: found.append(Violation(shape, vv, "Member must ...", ("Limit",)))
        return found
    """

    def __init__(self) -> None:
        self._globals: dict[str, Any] = {
            "__name__": __name__,
            "Violation": Violation,
            "wrong_type": wrong_type,
            "is_number": _is_number,
            "unknown_member": _unknown_member,
            "key_violations": _key_violations,
            "under": _under,
        }

    def function(self, shape: Shape) -> Callable[[Any], Violations]:
        body = ["found = []", *self._value(shape, "v", ""), "return found"]
        exec("\n".join(["def violations(v):", *_indented(body)]), self._globals)
        function: Callable[[Any], Violations] = self._globals["violations"]
        return function

    def _name_of(self, constant: object) -> str:
        self._globals[name := f"c{len(self._globals)}"] = constant
        return name

    def _value(self, shape: Shape, v: str, path: str) -> Iterator[str]:
        """The checks of the variable `v`. `path` is the source of the steps that lead to it."""
        if shape.kind not in _TYPE_TESTS:
            yield "pass"
            return
        yield f"if not ({_TYPE_TESTS[shape.kind].format(v)}): raise wrong_type({shape.kind!r}, {v})"
        rules = [
            f"if not {test}: {self._report(shape, v, repr(f'Member must {rule}'), path)}"
            for test, rule in self._rules(shape, v)
        ]
        if shape.arn_fault:
            yield f"if {v}.startswith('arn:'):"
            yield f"    if fault := {self._name_of(shape.arn_fault)}({v}):"
            yield f"        {self._report(shape, v, 'fault', path)}"
            rules = ["else:", *_indented(rules)]
        yield from rules
        if shape.kind == "Structure":
            yield from self._members(shape, v, path)
        elif shape.element and shape.element.kind in _TYPE_TESTS:
            yield from self._elements(shape, shape.element, v, path)

    def _rules(self, shape: Shape, v: str) -> Iterator[tuple[str, str]]:
        """Each constraint, as the source of a test and in AWS's words."""
        is_integer = shape.kind == "Integer"
        amount = v if is_integer else f"{self._name_of(shape.length)}({v})"
        measure = "value" if is_integer else "length"
        if (least := shape.least) is not None:
            yield f"{amount} >= {least}", f"have {measure} greater than or equal to {least}"
        if (most := shape.most) is not None:
            yield f"{amount} <= {most}", f"have {measure} less than or equal to {most}"
        if pattern := shape.pattern:
            test = f"{self._name_of(pattern.fullmatch)}({v})"
            yield test, f"satisfy regular expression pattern: {pattern.pattern}"
        if choices := shape.choices:
            yield f"{v} in {choices}", f"satisfy enum value set: [{', '.join(choices)}]"

    def _members(self, shape: Shape, v: str, path: str) -> Iterator[str]:
        knows_all = self._name_of(frozenset(shape.members).issuperset)
        yield f"if not {knows_all}({v}): raise unknown_member({self._name_of(shape)}, {v})"
        for name, member in shape.members.items():
            yield f"if {name!r} in {v} and ({v}v := {v}[{name!r}]) is not None:"
            if member.required or not (member.element or member).members:
                yield from _indented(self._value(member, f"{v}v", f"{path}{name!r},"))
            else:  # An optional structure is seldom given, so it is compiled on first use.
                yield f"    if own := {self._name_of(member)}.violations({v}v):"
                yield f"        found += under(({path}{name!r},), own)"
            if member.required:
                absent = repr("Member must not be null")
                yield f"else: {self._report(member, 'None', absent, f'{path}{name!r},')}"

    def _elements(self, shape: Shape, element: Shape, v: str, path: str) -> Iterator[str]:
        if shape.keys:
            yield f"found += key_violations({self._name_of(shape.keys)}, {v}, ({path}))"
        if shape.kind == "List":
            yield f"for {v}k, {v}v in enumerate({v}, 1):"
        else:
            yield f"for {v}k, {v}v in {v}.items():"
            yield f"    if not isinstance({v}k, str): raise wrong_type('Map', {v})"
        yield from _indented(self._value(element, f"{v}v", f"{path}f'.{{{v}k}}', '.member',"))

    def _report(self, shape: Shape, v: str, constraint: str, path: str) -> str:
        return f"found.append(Violation({self._name_of(shape)}, {v}, {constraint}, ({path})))"


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _under(path: tuple[str, ...], found: Violations) -> Violations:
    return [replace(violation, path=path + violation.path) for violation in found]


def _is_number(value: object) -> bool:
    if isinstance(value, float):
        return isfinite(value)
    return isinstance(value, int) and not isinstance(value, bool)


def _unknown_member(shape: Shape, given: Json) -> ValidationException:
    unknown = next(name for name in given if name not in shape.members)
    return ValidationException(
        f"Unknown parameter {unknown!r}; must be one of: {', '.join(shape.members)}"
    )


def _key_violations(keys: Shape, given: Json, path: tuple[str, ...]) -> Violations:
    """AWS quotes the whole map and lists every rule for its keys (recorded for BatchGetItem)."""
    if not any(map(keys.violations, given)):
        return []
    try:
        echo = json.encode(given).decode()
    except (TypeError, ValueError, RecursionError):
        echo = "{...}"  # The values are not checked yet, and a caller's may not be JSON.
    constraint = (
        f"Map keys must satisfy constraint: [Member must have length less than or equal to "
        f"{keys.most}, Member must have length greater than or equal to {keys.least}, Member must "
        f"satisfy regular expression pattern: {NAME_PATTERN.pattern}]"
    )
    return [Violation(keys, echo, constraint, path)]


def _short(echo: str) -> str:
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
    """A copy without nulls or subclasses such as enums, and with timestamps as epoch seconds.

    What has the wrong type or no shape is left as it is, for `violations` to refuse.
    """
    if shape and shape.unsupported and value:
        raise errors.UnknownOperationException(shape.unsupported)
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
