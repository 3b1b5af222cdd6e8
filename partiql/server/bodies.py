"""DynamoDB's JSON bodies to and from the shape of boto3's low-level client."""

import re
from base64 import b64decode
from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any

import msgspec

from partiql.engine.api.operations import request_shape
from partiql.engine.api.shapes import Shape
from partiql.engine.errors import DynamoDBError, SerializationException
from partiql.engine.values.model import Json

Convert = Callable[[Any], Any]

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode

# The busy operations, whose responses need not be searched for timestamps.
_WITHOUT_TIMESTAMPS = frozenset(
    {
        *("GetItem", "PutItem", "UpdateItem", "DeleteItem", "Query", "Scan"),
        *("BatchGetItem", "BatchWriteItem", "TransactGetItems", "TransactWriteItems"),
        *("ExecuteStatement", "BatchExecuteStatement", "ExecuteTransaction"),
    }
)
# dynamodb-admin sends the text of its form's fields, and could create no table without this.
_NUMBERS_SENT_AS_TEXT = {"ReadCapacityUnits", "WriteCapacityUnits"}
_MODEL_NAMESPACE = "com.amazonaws.dynamodb.v20120810"
_NAMESPACES = {
    "ValidationException": "com.amazon.coral.validate",
    "SerializationException": "com.amazon.coral.service",
    "UnknownOperationException": "com.amazon.coral.service",
    "AccessDeniedException": "com.amazon.coral.service",
    "MissingAuthenticationTokenException": "com.amazon.coral.service",
}
_CAPITAL_MESSAGE = {
    "IdempotentParameterMismatchException",
    "TransactionCanceledException",
    "TransactionInProgressException",
}


def parse_body(body: bytes) -> Json:
    try:
        document = _decode(body)
    except (ValueError, RecursionError):
        raise SerializationException from None
    if type(document) is not dict:
        raise SerializationException
    return document


def to_request(operation: str, document: Json, body: bytes) -> Json:
    """Drop unknown and null members and decode binary. Wrong types are the engine's to refuse."""
    # The last test is for a tag that is spelled with an escape.
    may_hold_binary = b'"B"' in body or b'"BS"' in body or b"\\u00" in body
    request: Json = _request_converter(operation, may_hold_binary)(document)
    return request


def encode_response(operation: str, response: Json) -> bytes:
    return _encode(response if operation in _WITHOUT_TIMESTAMPS else _epoch_seconds(response))


def encode_error(error: DynamoDBError) -> bytes:
    body = {"__type": f"{_NAMESPACES.get(error.code, _MODEL_NAMESPACE)}#{error.code}"}
    if error.message:
        # A message may quote a file name that is not Unicode.
        message = error.message.encode(errors="backslashreplace").decode()
        body["Message" if error.code in _CAPITAL_MESSAGE else "message"] = message
    return _encode(body | error.members)


@cache
def _request_converter(operation: str, binary: bool) -> Convert:
    return _structure_converter(request_shape(operation), binary)


def _converter(shape: Shape, binary: bool) -> Convert | None:
    """None where nothing can need changing, so that most of a request is never visited."""
    if shape.kind == "Structure":
        return _structure_converter(shape, binary)
    if shape.kind == "AttributeValue":
        return _decode_binary if binary else None
    convert = _converter(shape.element, binary) if shape.element else None
    if convert is None:
        return None
    if shape.kind == "List":
        return lambda sent: [*map(convert, sent)] if type(sent) is list else sent
    return lambda sent: {k: convert(v) for k, v in sent.items()} if type(sent) is dict else sent


def _structure_converter(shape: Shape, binary: bool) -> Convert:
    members = {name: _converter(member, binary) for name, member in shape.members.items()}
    members |= dict.fromkeys(_NUMBERS_SENT_AS_TEXT & members.keys(), _from_digits)

    def convert_structure(sent: Any) -> Any:
        if type(sent) is not dict:
            return sent
        kept = {}
        for name, content in sent.items():
            if content is not None and name in members:
                convert = members[name]
                kept[name] = convert(content) if convert else content
        return kept

    return convert_structure


def _decode_binary(root: Any) -> Any:
    """Decode in place, without recursion: the depth has not been checked yet."""
    values = [root]
    for value in values:
        if type(value) is not dict:
            continue
        for tag, content in value.items():
            if tag == "B":
                value[tag] = _from_base64(content)
            elif tag == "BS" and type(content) is list:
                value[tag] = [*map(_from_base64, content)]
            elif tag == "L" and type(content) is list:
                values += content
            elif tag == "M" and type(content) is dict:
                values += content.values()
    return root


def _from_base64(text: Any) -> Any:
    if type(text) is not str:
        return text
    if len(text) % 4:
        raise SerializationException(
            f"Base64 encoded length is expected a multiple of 4 bytes but found: {len(text)}"
        )
    try:
        return b64decode(text, validate=True)
    except ValueError:
        raise SerializationException("A binary value is not valid Base64") from None


def _from_digits(sent: Any) -> Any:
    return int(sent) if type(sent) is str and re.fullmatch("[0-9]{1,18}", sent) else sent


def _epoch_seconds(node: Any) -> Any:
    if isinstance(node, dict):
        return {name: _epoch_seconds(child) for name, child in node.items()}
    if isinstance(node, list):
        return [_epoch_seconds(child) for child in node]
    return node.timestamp() if isinstance(node, datetime) else node
