"""Turns decoded JSON records, plain or DynamoDB JSON, into checked items."""

import re
from base64 import b64decode
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial
from typing import Any

from partiql.engine.errors import DynamoDBError
from partiql.engine.values.model import TYPES, Item, Json, Value
from partiql.engine.values.plain import check_plain_item
from partiql.engine.values.validation import check_item
from partiql.formats.datasets import Check, Keys
from partiql.formats.errors import ContentError, shown

WRAPPERS = frozenset({"Item", "PutRequest", "DeleteRequest"})
"""The members that can stand around a record's attributes."""
RESPONSE_MEMBERS = {"ConsumedCapacity", "ResponseMetadata", "$metadata"}
"""What the AWS CLI and the SDKs put beside the data of a response."""

starts_ion_record = re.compile(r"\$ion_1_0\b|\{\s*Item\s*:").match

_CONTENT_TYPES: dict[str, type] = {
    **dict.fromkeys(("S", "N", "B"), str),
    **dict.fromkeys(("L", "SS", "NS", "BS"), list),
    **dict.fromkeys(("BOOL", "NULL"), bool),
    "M": dict,
}
_TAGS = {tag: tag for tag in TYPES}
_PIPELINE_TAGS = {
    **{tag[0].lower() + tag[1:]: tag for tag in TYPES},
    **{tag.lower(): tag for tag in TYPES},
    **dict.fromkeys(("nULLValue", "nullValue"), "NULL"),
}
"""AWS Data Pipeline and EMR write the Java SDK's field names: `s`, `sS`, `bOOL`, `nULLValue`."""
_CHANGES = "holds changes rather than items"
INCREMENTAL = f"this is an incremental export, which {_CHANGES}; import a full export"


def refuse_other_than_items(record: Any) -> None:
    """Name the kinds of file whose records could be mistaken for items."""
    match record:
        case {"Keys": dict(), "Metadata": dict()} if _all_maps(record):
            raise ContentError(INCREMENTAL)
        case {"Records": [{"dynamodb": {"Keys": _}}, *_]} | {"eventID": _, "dynamodb": {"Keys": _}}:
            raise ContentError(f"this is a stream's output, which {_CHANGES}")
        case {"DeleteRequest": dict(), **rest} if not rest:
            raise ContentError(f"this is a DeleteRequest, so the file {_CHANGES}")
        case {"Statement": str(), **rest} if rest.keys() <= {"Parameters"}:
            raise ContentError("this file holds PartiQL statements rather than items")
        case {"TransactItems": list(), **rest} if not rest:
            raise ContentError(f"this is a transaction, which {_CHANGES}")


def unwrapped(record: Any) -> Json:
    """A record's attributes, without any `Item` or `PutRequest` around them."""
    if not isinstance(record, dict):
        raise ContentError('an item must be an object, such as {"id": 1}')
    if len(record) == 1 and isinstance(request := record.get("PutRequest"), dict):
        record = request
    item = record.get("Item")
    if (
        isinstance(item, dict)
        and record.keys() - RESPONSE_MEMBERS == {"Item"}
        and not _is_key(item)
    ):
        return item
    attributes: Json = record
    if len(attributes) == 1 and "DeleteRequest" in attributes:
        refuse_other_than_items(attributes)
    return attributes


def choose_check(first: Json, keys: Keys, is_typed: bool = False) -> Check:
    """The first item settles whether all are plain or DynamoDB JSON.

    With a key that is no guess: a plain item's key is no map, and a typed item has only maps.
    Without one, as in a query of the file, each of the maps must also name a type.
    """
    for tags in (_TAGS, _PIPELINE_TAGS):
        if all(_names_type(value, tags) for value in first.values()):
            return partial(_check_typed, tags)
    if is_typed or (keys.primary and _all_maps(first)):
        return partial(_check_typed, _TAGS)
    binary_keys = [name for name, kind in keys.types.items() if kind == "B"]
    return partial(_check_with_binary, binary_keys) if binary_keys else check_plain_item


def _check_typed(tags: Mapping[str, str], attributes: Json) -> tuple[Item, int]:
    return check_item({name: typed_value(value, tags) for name, value in attributes.items()})


def _check_with_binary(names: list[str], attributes: Json) -> tuple[Item, int]:
    """Plain JSON can only spell a binary key as base64 text."""
    decoded = {name: binary(text) for name in names if type(text := attributes.get(name)) is str}
    return check_plain_item(attributes | decoded)


def converted(attributes: Json, convert: Callable[[Any], Value]) -> Item:
    item = {}
    for name, value in attributes.items():
        try:
            item[name] = convert(value)
        except (ContentError, DynamoDBError) as error:
            raise ContentError(str(error), name) from None
    return item


def typed_value(value: Any, tags: Mapping[str, str] = _TAGS) -> Value:
    """A value of DynamoDB JSON, with its base64 decoded. `check_item` judges the rest."""
    try:
        ((spelling, content),) = value.items()
    except (AttributeError, ValueError):
        raise ContentError(
            'in DynamoDB JSON, which this file is, a value names one type, as in {"S": "text"}'
        ) from None
    if (tag := tags.get(spelling)) is None:
        raise ContentError(f"{shown(spelling)} is none of the types {', '.join(TYPES)}")
    if _CONTENT_TYPES[tag] is not (content_type := type(content)):
        if tag == "N" and content_type in (int, Decimal):
            return {"N": str(content)}
        if tag == "B" and content_type is bytes:
            return {"B": content}
        raise ContentError(f"this is no valid value of the type {tag}")
    match tag:
        case "S" | "N":
            pass
        case "M":
            content = {name: typed_value(member, tags) for name, member in content.items()}
        case "L":
            content = [typed_value(element, tags) for element in content]
        case "B":
            content = binary(content)
        case "BS" | "NS":
            content = [typed_value({tag[0]: member})[tag[0]] for member in content]
    return {tag: content}


def binary(text: str) -> bytes:
    try:
        return b64decode(text, validate=True)
    except ValueError:
        raise ContentError(f"binary must be base64, and {shown(text)} is not") from None


def _names_type(value: Any, tags: Mapping[str, str]) -> bool:
    if not isinstance(value, dict) or len(value) != 1:
        return False
    ((spelling, content),) = value.items()
    if (tag := tags.get(spelling)) is None:
        return False
    # People write {"N": 1} by hand, but {"n": 1} is far more likely to be a map.
    is_loose = (spelling, type(content)) in (("N", Decimal), ("B", bytes))
    return is_loose or type(content) is _CONTENT_TYPES[tag]


def _all_maps(record: Json) -> bool:
    return all(isinstance(value, dict) for value in record.values())


def _is_key(value: Json) -> bool:
    """Whether `{"Item": value}` is a whole item, whose key happens to be named Item."""
    return len(value) == 1 and any(type(value.get(tag)) is str for tag in "SNB")
