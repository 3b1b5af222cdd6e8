"""Plain Python values, and their conversion from and to DynamoDB's JSON form.

Between a scan and a result, a value is a `str`, `int`, `Decimal`, `bytes`, `bool`, `None`, `list`,
`dict` or `frozenset`, a `Time` or an `Interval`, or `MISSING`. Such values are never changed in
place, so plans and kept columns may share them. A caller gets copies, from `export`.
"""

from collections.abc import Iterable, Mapping, Set
from decimal import Decimal
from types import NoneType
from typing import Any

from partiql.engine.errors import ValidationException
from partiql.engine.limits import MAX_DEPTH, MAX_DIGITS, MAX_NAME_BYTES
from partiql.engine.values.model import FALSE, KEY_TYPES, NULL, TRUE, Item, Value, type_of
from partiql.engine.values.numbers import check_number, number_size, number_text
from partiql.engine.values.times import Interval, Time
from partiql.engine.values.validation import TOO_DEEP, Rules, check_item, check_value, text_size

MISSING: Any = ...
"""The value of a path that leads nowhere. Ellipsis is a constant in compiled code, and pickles."""
MissingType = type(MISSING)

NUMBERS = frozenset([int, Decimal])
UNKNOWNS = frozenset([NoneType, MissingType])
TIMES = frozenset([Time, Interval])
UNSHARED = frozenset([str, int, bytes, bool, NoneType])
"""The types that `export` leaves as they are."""

_TAGS: dict[type, str] = {str: "S", int: "N", Decimal: "N", bytes: "B", bool: "BOOL"}
_TAGS |= {NoneType: "NULL", list: "L", dict: "M", MissingType: "MISSING"}
_NOUNS: dict[type, str] = {str: "text", int: "a number", Decimal: "a number", bytes: "binary"}
_NOUNS |= {bool: "a boolean", NoneType: "NULL", list: "a list", dict: "a map", frozenset: "a set"}
_NOUNS |= {MissingType: "absent", Time: "a time", Interval: "an interval"}
_LONG = 16
"""A longer list may be a vector, whose numbers are then converted without a call for each."""
_EXACT = 10**MAX_DIGITS
_SMALL = 10**200  # `str` refuses a very long int, which `Decimal` takes


def noun(kind: type) -> str:
    """What a message calls a value of this type, as in "total is text"."""
    return _NOUNS[kind]


def tag_of(value: Any) -> str:
    """DynamoDB's name for the type that a value would be stored as, or MISSING."""
    if type(value) is frozenset:
        return tag_of(next(iter(value))) + "S"
    return _TAGS.get(type(value)) or tag_of(value.stored())


def load(value: Value | None, sets: type = frozenset) -> Any:
    """A canonical value as a plain one. None, for an absent value, gives MISSING."""
    if value is None:
        return MISSING
    ((tag, content),) = value.items()
    if tag == "S":
        return content
    if tag == "N":
        return Decimal(content) if "." in content else int(content)
    if tag == "M":
        return load_item(content, sets)
    if tag == "L":
        if len(content) > _LONG and all(texts := [member.get("N") for member in content]):
            return [Decimal(text) if "." in text else int(text) for text in texts]
        return [member["S"] if "S" in member else load(member, sets) for member in content]
    if tag == "NS":
        return sets([Decimal(text) if "." in text else int(text) for text in content])
    return sets(content) if tag in ("SS", "BS") else None if tag == "NULL" else content


def load_item(item: Item, sets: type = frozenset) -> dict[str, Any]:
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
            plain[name] = load_item(value["M"], sets)
        else:
            plain[name] = load(value, sets)
    return plain


def dump(value: Any) -> Value:
    """The canonical form of a plain value. A computed number may be too long to be stored."""
    kind = type(value)
    if kind is str:
        return {"S": value}
    if kind in NUMBERS:
        return {"N": number_text(value)}
    if kind is dict:
        return {"M": {name: dump(member) for name, member in value.items()}}
    if kind is list:
        return {"L": list(map(dump, value))}
    if kind is frozenset:
        members = sorted(value)
        tag = tag_of(members[0])
        return {f"{tag}S": list(map(number_text, members)) if tag == "N" else members}
    if kind in TIMES:
        return dump(value.stored())
    return {"NULL": True} if value is None else {_TAGS[kind]: value}


def export(value: Any) -> Any:
    """A plain value for a caller: a copy, with numbers in normal form and times as stored."""
    kind = type(value)
    if kind in UNSHARED:
        return value
    if kind is Decimal:
        text = str(value)
        if text[-1] != "0" and "." in text and "E" not in text:
            return value
        text = number_text(value)
        return Decimal(text) if "." in text else int(text)
    if kind is dict:
        return {name: v if type(v) in UNSHARED else export(v) for name, v in value.items()}
    if kind is list:
        return [member if type(member) in UNSHARED else export(member) for member in value]
    return set(map(export, value)) if kind is frozenset else export(value.stored())


def to_python(value: Value) -> Any:
    """A canonical value as str, int, Decimal, bytes, bool, None, list, dict or set."""
    return load(value, set)


def item_to_python(item: Item) -> dict[str, Any]:
    return load_item(item, set)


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
    """A Python dict as a checked item with its size: `from_python` and `check_item` in one walk."""
    try:
        names = "".join(attributes)
    except TypeError:
        return check_item(attributes)  # It refuses a name that is no string.
    size = len(names) if names.isascii() else text_size(names)
    if "" in attributes or size > MAX_NAME_BYTES:
        check_item(dict.fromkeys(attributes, NULL))  # This raises DynamoDB's error for the name.
    item = attributes.copy()
    return item, _check_members(item, attributes.items(), depth, size)


def check_plain(value: Any) -> tuple[Value, int]:
    """A plain value's canonical form and size."""
    holder = [value]
    size = _check_members(holder, ((0, value),), 0, 0)
    return holder[0], size


def _check_members(container: Any, members: Iterable[Any], depth: int, size: int) -> int:
    """Make the members of our own copy of a map or list canonical, and add up their sizes.

    The types of JSON are converted here. Others go through `from_python` and `check_value`.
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
