"""The functions that DynamoDB itself has."""

from typing import Any

from partiql.engine.expressions.functions.function import Function
from partiql.engine.expressions.operators import Mistyped, as_stored, bounded, is_unknown
from partiql.engine.expressions.signatures import by_name
from partiql.engine.values.order import member_keys
from partiql.engine.values.plain import MISSING, noun, tag_of
from partiql.engine.values.times import Time

_SIZED = (str, bytes, list, dict, frozenset)


def _begins_with(value: Any, prefix: Any) -> bool | None:
    if type(value) is str and type(prefix) is str:
        return value.startswith(prefix)
    if is_unknown(value) or is_unknown(prefix):
        return None
    value, prefix = as_stored(value), as_stored(prefix)
    if type(prefix) not in (str, bytes):
        raise Mistyped(1, "text or binary")
    if type(value) is not type(prefix):
        raise Mistyped(0, noun(type(prefix)))
    return value.startswith(prefix)  # type: ignore[no-any-return]


def _contains(container: Any, part: Any) -> bool | None:
    if is_unknown(container) or part is MISSING:
        return None
    if type(container) is list:
        if type(part) is str and Time not in map(type, container):  # the usual case, and quicker
            return part in container
        *keys, key = member_keys([*container, part])
        return key in keys
    container, part = as_stored(container), as_stored(part)
    if part is None:
        return None
    if type(container) not in (str, bytes, frozenset):
        raise Mistyped(0, "text, a list or a set")
    if tag_of(container)[0] != tag_of(part):
        raise Mistyped(0, f"something that can hold {noun(type(part))}")
    return part in container


def _size(value: Any) -> Any:
    if is_unknown(value := as_stored(value)):
        return MISSING
    if type(value) not in _SIZED:
        raise Mistyped(0, "text, binary, a list, a set or a map")
    is_wide = type(value) is str and not value.isascii()
    return len(value.encode("utf-16-le")) // 2 if is_wide else len(value)


def _list_append(*lists: Any) -> Any:
    for position, value in enumerate(lists):
        if is_unknown(value):
            return MISSING
        if type(value) is not list:
            raise Mistyped(position, "a list")
    return bounded(lists[0] + lists[1])


PREDICATES = by_name([
    Function("attribute_exists(path) -> boolean", "Whether the attribute is there, even as NULL.",
        lambda value: value is not MISSING, handles_absence=True),
    Function("attribute_not_exists(path) -> boolean", "Whether the attribute is absent.",
        lambda value: value is MISSING, handles_absence=True),
    Function("attribute_type(path, tag: text) -> boolean", "Whether it has a type such as `'SS'`.",
        lambda value, tag: value is not MISSING and tag_of(value) == tag),
    Function("begins_with(x, prefix) -> boolean", "Whether a string or binary has the prefix.",
        _begins_with, has_two_values=True),
    Function("contains(x, part) -> boolean", "Whether a string, binary, list or set has the part.",
        _contains, has_two_values=True),
])  # fmt: skip
CONDITION_FUNCTIONS = PREDICATES | by_name([
    Function("size(x) -> int", "Members, bytes of a binary, or UTF-16 units of a string.", _size),
])  # fmt: skip
UPDATE_FUNCTIONS = by_name([
    Function("list_append(a: list, b: list) -> list", "One list after the other.", _list_append),
    Function("if_not_exists(path, default)", "The attribute, or the default if it is absent.",
        lambda value, default: default if value is MISSING else value, handles_absence=True),
])  # fmt: skip
