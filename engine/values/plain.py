"""Conversion between DynamoDB's JSON form and plain Python values."""

from collections.abc import Mapping, Set
from decimal import Decimal
from typing import Any

from partiql.engine.errors import ValidationException
from partiql.engine.values.model import KEY_TYPES, Item, Value, type_of
from partiql.engine.values.validation import MAX_DEPTH, TOO_DEEP

_SMALL = 10**200  # `str` refuses a very long int, which `Decimal` takes


def to_python(value: Value) -> Any:
    """A canonical value as str, int, Decimal, bytes, bool, None, list, dict or set."""
    (tag,) = value
    content = value[tag]
    if tag == "S":
        return content
    if tag == "N":
        return Decimal(content) if "." in content else int(content)
    if tag == "M":
        return item_to_python(content)
    if tag == "L":
        return [v["S"] if "S" in v else to_python(v) for v in content]
    if tag == "NS":
        return {to_python({"N": member}) for member in content}
    if tag == "SS" or tag == "BS":
        return set(content)
    return None if tag == "NULL" else content


def item_to_python(item: Item) -> dict[str, Any]:
    return {name: v["S"] if "S" in v else to_python(v) for name, v in item.items()}


def from_python(value: Any, depth: int = 0) -> Value:
    """The DynamoDB form of a plain value, still to be checked. A float is its shortest decimal."""
    if isinstance(value, str):
        return {"S": value}
    if type(value) is int and -_SMALL < value < _SMALL:
        return {"N": str(value)}
    if isinstance(value, bool):
        return {"BOOL": value}
    if isinstance(value, (dict, list)):
        return _container(value, depth)
    if isinstance(value, (int, Decimal)):
        return {"N": str(Decimal(value))}
    if isinstance(value, float):
        return {"N": float.__repr__(value)}
    if value is None:
        return {"NULL": True}
    if isinstance(value, (bytes, bytearray, memoryview)):
        return {"B": bytes(value)}
    return _container(value, depth)


def _container(value: Any, depth: int) -> Value:
    if depth > MAX_DEPTH + 1:
        raise ValidationException(TOO_DEEP)
    depth += 1
    if isinstance(value, (list, tuple)):
        return {"L": [{"S": v} if type(v) is str else from_python(v, depth) for v in value]}
    if isinstance(value, (dict, Mapping)):
        pairs = value.items()
        return {"M": {k: {"S": v} if type(v) is str else from_python(v, depth) for k, v in pairs}}
    if isinstance(value, Set):
        return set_of([from_python(member, depth) for member in value])
    raise ValidationException(f"DynamoDB has no type for a Python {type(value).__name__}")


def set_of(members: list[Value]) -> Value:
    """The set of these values, still to be checked for repeats."""
    tags = set(map(type_of, members))
    if len(tags) != 1 or (tag := tags.pop()) not in KEY_TYPES:
        raise ValidationException(
            "A set needs at least one member, and only strings, only numbers or only binaries"
        )
    return {f"{tag}S": sorted(member[tag] for member in members)}
