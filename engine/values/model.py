"""Values in DynamoDB's JSON form, such as `{"N": "1.5"}`.

Inside the engine every value is canonical: numbers are normalised, sets are sorted and binary is
`bytes`. So `==` is DynamoDB's equality. Values are never changed in place, and None means absent.
"""

from collections.abc import Sequence
from typing import Any

Value = dict[str, Any]
Item = dict[str, Value]
Args = Sequence[Value]
Json = dict[str, Any]

TYPES = ("S", "N", "B", "BOOL", "NULL", "L", "M", "SS", "NS", "BS")
KEY_TYPES = ("S", "N", "B")
SET_TYPES = ("SS", "NS", "BS")

TRUE: Value = {"BOOL": True}
FALSE: Value = {"BOOL": False}
NULL: Value = {"NULL": True}


def type_of(value: Value) -> str:
    (tag,) = value
    return tag


def wire_members(value: Value | None) -> list[Value] | None:
    """The elements of a list or the members of a set; None for any other value."""
    if value is None:
        return None
    ((tag, content),) = value.items()
    if tag in SET_TYPES:
        return [{tag[0]: member} for member in content]
    return content if tag == "L" else None
