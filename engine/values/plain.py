"""Conversion between DynamoDB's JSON form and plain Python values."""

from collections.abc import Iterable, Mapping, Set
from decimal import Decimal
from typing import Any

from partiql.engine.errors import ValidationException
from partiql.engine.limits import MAX_DEPTH, MAX_DIGITS, MAX_NAME_BYTES
from partiql.engine.values.model import (
    FALSE,
    KEY_TYPES,
    NULL,
    SET_TYPES,
    TRUE,
    Item,
    Value,
    type_of,
)
from partiql.engine.values.numbers import check_number, number_size
from partiql.engine.values.validation import TOO_DEEP, Rules, check_item, check_value, text_size

_EXACT = 10**MAX_DIGITS
_SMALL = 10**200  # `str` refuses a very long int, which `Decimal` takes


def to_python(value: Value) -> Any:
    """A canonical value as str, int, Decimal, bytes, bool, None, list, dict or set."""
    if "M" in value:
        return item_to_python(value["M"])
    return item_to_python({"": value})[""]


def item_to_python(item: Item) -> dict[str, Any]:
    # The common types are converted in this loop, since a call would cost more than they do.
    plain: dict[str, Any] = {}
    for name, value in item.items():
        if "S" in value:
            plain[name] = value["S"]
        elif "N" in value:
            text = value["N"]
            plain[name] = Decimal(text) if "." in text else int(text)
        elif "BOOL" in value:
            plain[name] = value["BOOL"]
        elif "M" in value:
            plain[name] = item_to_python(value["M"])
        elif "L" in value:
            plain[name] = members = []
            for member in value["L"]:
                members.append(member["S"] if "S" in member else to_python(member))
        else:
            ((tag, content),) = value.items()
            if tag in SET_TYPES:
                content = {to_python({tag[0]: member}) for member in content}
            plain[name] = None if tag == "NULL" else content
    return plain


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
    if type(value).__module__ == "numpy" and hasattr(value, "ndim"):
        return _from_numpy(value, depth)
    raise ValidationException(f"DynamoDB has no type for a Python {type(value).__name__}")


def _from_numpy(value: Any, depth: int) -> Value:
    """A scalar or an array. A float32 is its own shortest decimal, not that of a float64."""
    if value.ndim:
        return _container(list(value), depth - 1)
    if value.dtype.kind in "biUSO":
        return from_python(value.item(), depth)
    if value.dtype.kind in "uf":
        return {"N": str(value)}
    raise ValidationException(f"DynamoDB has no type for a numpy {value.dtype}")


def check_plain_item(attributes: dict[str, Any], depth: int = 0) -> tuple[Item, int]:
    """What `check_item` would make of `from_python`'s values, in one walk."""
    try:
        names = "".join(attributes)
    except TypeError:
        return check_item(attributes)  # It refuses a name that is no string.
    size = len(names) if names.isascii() else text_size(names)
    if "" in attributes or size > MAX_NAME_BYTES:
        check_item(dict.fromkeys(attributes, NULL))  # It knows which names are refused, and how.
    item = attributes.copy()
    return item, _check_members(item, attributes.items(), depth, size)


def check_plain(value: Any) -> tuple[Value, int]:
    """A plain value's canonical form and size."""
    holder = [value]
    size = _check_members(holder, ((0, value),), 0, 0)
    return holder[0], size


def _check_members(container: Any, members: Iterable[Any], depth: int, size: int) -> int:
    """Make the members of our own copy of a map or list canonical, and add up their sizes.

    What JSON holds is converted here, and all else by the two walks.
    """
    for place, value in members:
        kind = type(value)
        if kind is str:
            container[place] = {"S": value}
            size += len(value) if value.isascii() else text_size(value)
        elif kind is int and -_EXACT < value < _EXACT:
            container[place] = {"N": (normal := str(value))}
            size += number_size(normal)
        elif kind is Decimal or kind is float:
            container[place] = {"N": (normal := check_number(str(value)))}
            size += number_size(normal)
        elif kind is bool or value is None:
            container[place] = NULL if value is None else TRUE if value else FALSE
            size += 1
        elif kind is dict and depth < MAX_DEPTH:
            attributes, inner = check_plain_item(value, depth + 1)
            container[place] = {"M": attributes}
            size += 3 + inner + len(value)
        elif kind is list and depth < MAX_DEPTH:
            container[place] = {"L": (elements := value.copy())}
            size = _check_members(elements, enumerate(value), depth + 1, size + 3 + len(value))
        else:
            rules = Rules(max_depth=MAX_DEPTH - depth)
            container[place], inner = check_value(from_python(value, depth), rules)
            size += inner
    return size


def set_of(members: list[Value]) -> Value:
    """The set of these values, still to be checked for repeats."""
    tags = set(map(type_of, members))
    if len(tags) != 1 or (tag := tags.pop()) not in KEY_TYPES:
        raise ValidationException(
            "A set needs at least one member, and only strings, only numbers or only binaries"
        )
    return {f"{tag}S": sorted(member[tag] for member in members)}
