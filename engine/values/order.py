"""Comparing values: DynamoDB's order of scalars, and one total order over all types."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from partiql.engine.values.model import KEY_TYPES, Value, members_of

Column = Sequence[Value | None]

_RANK = {
    tag: n for n, tag in enumerate(("BOOL", "N", "S", "B", "L", "M", "NS", "SS", "BS", "NULL"))
}


def comparable(value: Value | None, tag: str) -> Any:
    """What Python orders as DynamoDB does, if the value has this ordered type; else None."""
    if value is None or tag not in value or tag not in KEY_TYPES:
        return None
    return Decimal(value["N"]) if tag == "N" else value[tag]


def sort_key(value: Value | None) -> tuple[int, Any]:
    """Booleans, numbers, strings, binaries, lists, maps, sets, then NULL and absent alike."""
    if value is None:
        return _RANK["NULL"], True
    ((tag, content),) = value.items()
    if tag == "N":
        content = Decimal(content)
    elif tag == "M":
        content = sorted((name, sort_key(member)) for name, member in content.items())
    elif isinstance(content, list):
        content = list(map(sort_key, members_of(value) or ()))
    return _RANK[tag], content


def identity(value: Value) -> Hashable:
    """A hashable that is equal exactly where the values are."""
    (pair,) = value.items()
    tag, content = pair
    if type(content) is str:
        return pair
    if tag == "M":
        return tag, frozenset((name, identity(member)) for name, member in content.items())
    if tag == "L":
        return tag, tuple(map(identity, content))
    return (tag, tuple(content)) if isinstance(content, list) else pair


def identities(
    columns: Sequence[Column], length: int, absent: Hashable = None
) -> Sequence[Hashable]:
    """For each row, a hashable that is equal exactly where the values of all columns are."""
    found = [
        [absent if v is None else v["S"] if "S" in v else identity(v) for v in column]
        for column in columns
    ]
    if len(found) == 1:
        return found[0]
    return list(zip(*found, strict=True)) if found else [()] * length


def sort_keys(column: Column) -> list[Any]:
    """Keys that order these values among themselves as `sort_key` does."""
    return bare_keys(column) or list(map(sort_key, column))


def bare_keys(column: Column) -> list[Any] | None:
    """If all are strings or all numbers: keys that compare much faster than `sort_key`'s pairs."""
    values: Any = column
    with suppress(KeyError, TypeError):
        return [value["S"] for value in values]
    with suppress(KeyError, TypeError):
        texts = [value["N"] for value in values]
        if "." not in "".join(texts):
            return list(map(int, texts))
        # Floats keep up to 15 digits apart, and in order.
        return list(map(float if max(map(len, texts)) <= 15 else Decimal, texts))
    return None
