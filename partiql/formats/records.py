"""Turns decoded records, plain or DynamoDB JSON, into items."""

import re
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any

from partiql.engine.errors import DynamoDBError
from partiql.engine.values.model import Item, Value
from partiql.engine.values.plain import from_python
from partiql.formats.errors import ContentError, shown
from partiql.formats.model import Keys

RESPONSE_MEMBERS = {"ConsumedCapacity", "ResponseMetadata", "$metadata"}
"""What the AWS CLI and the SDKs put beside the data of a response."""

starts_ion_record = re.compile(r"\$ion_1_0\b|\{\s*Item\s*:").match

_CONTENT_TYPES: dict[str, type] = {
    **dict.fromkeys(("S", "N", "B"), str),
    **dict.fromkeys(("L", "SS", "NS", "BS"), list),
    **dict.fromkeys(("BOOL", "NULL"), bool),
    "M": dict,
}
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


def items_from(records: Iterable[Any], keys: Keys, typed: bool = False) -> Iterator[Item]:
    """The first record settles whether all are plain or DynamoDB JSON.

    That is no guess: a plain item has a key, which is no map, and a typed one has only maps.
    """
    binary_keys = [name for name, kind in keys.types.items() if kind == "B"]
    convert: Callable[[Any], Value] | None = None
    for record in records:
        attributes = unwrapped(record)
        if convert is None:
            convert = typed_value if typed or _all_maps(attributes) else from_python
        item = converted(attributes, convert)
        for name in binary_keys:
            # Plain JSON can only spell binary as base64 text.
            if convert is not typed_value and "S" in item.get(name, ()):
                item |= converted({name: {"B": attributes[name]}}, typed_value)
        yield item


def unwrapped(record: Any) -> dict[str, Any]:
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
    attributes: dict[str, Any] = record
    if len(attributes) == 1 and "DeleteRequest" in attributes:
        refuse_other_than_items(attributes)
    return attributes


def converted(attributes: dict[str, Any], convert: Callable[[Any], Value]) -> Item:
    item = {}
    for name, value in attributes.items():
        try:
            item[name] = convert(value)
        except (ContentError, DynamoDBError) as error:
            raise ContentError(str(error), name) from None
    return item


def typed_value(value: Any) -> Value:
    """A value of DynamoDB JSON, with its base64 decoded. The database checks the rest."""
    try:
        ((tag, content),) = value.items()
    except (AttributeError, ValueError):
        raise ContentError(
            'in DynamoDB JSON, which this file is, a value names one type, as in {"S": "text"}'
        ) from None
    if _CONTENT_TYPES.get(tag) != (content_type := type(content)):
        if tag == "N" and content_type is Decimal:
            return {"N": str(content)}
        if tag in _CONTENT_TYPES:
            raise ContentError(f"this is no valid value of the type {tag}")
        raise ContentError(f"{shown(tag)} is none of the types {', '.join(_CONTENT_TYPES)}")
    match tag:
        case "M":
            return {"M": {name: typed_value(member) for name, member in content.items()}}
        case "L":
            return {"L": list(map(typed_value, content))}
        case "B":
            return {"B": binary(content)}
        case "BS" | "NS":
            return {tag: [typed_value({tag[0]: member})[tag[0]] for member in content]}
    return {tag: content}


def binary(text: str) -> bytes:
    try:
        return b64decode(text, validate=True)
    except ValueError:
        raise ContentError(f"binary must be base64, and {shown(text)} is not") from None


def _all_maps(record: dict[str, Any]) -> bool:
    return all(isinstance(value, dict) for value in record.values())


def _is_key(value: dict[str, Any]) -> bool:
    """Whether `{"Item": value}` is a whole item, whose key happens to be named Item."""
    return len(value) == 1 and any(type(value.get(tag)) is str for tag in "SNB")
