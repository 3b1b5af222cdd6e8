"""DynamoDB's wire protocol without a socket: JSON bodies to and from the engine's requests.

The HTTP server and boto3 in process both come through here.
"""

import re
import secrets
import time
from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import datetime
from functools import cache, lru_cache
from ipaddress import ip_address
from itertools import count
from typing import Any
from wsgiref.handlers import format_date_time
from zlib import crc32

import msgspec
from msgspec import Struct

from partiql.engine.dynamodb.operations.registry import request_shape
from partiql.engine.dynamodb.requests import ITEM_OPERATIONS, OPERATIONS
from partiql.engine.dynamodb.shapes import Shape, wrong_type
from partiql.engine.errors import (
    DynamoDBError,
    SerializationException,
    UnknownOperationException,
    ValidationException,
)
from partiql.engine.tables.arns import current_region
from partiql.engine.values.model import SET_TYPES, Json
from partiql.operations import Operations

CONTENT_TYPE = "application/x-amz-json-1.0"

TARGETS = {
    f"DynamoDB{'Streams' if module == 'streams' else ''}_20120810.{operation}": operation
    for operation, module in OPERATIONS.items()
}
_HEADER_LINES = (
    "Content-Type: %s\r\nContent-Length: %d\r\nServer: partiql\r\nDate: %s\r\n"
    "x-amzn-RequestId: %s\r\nx-amz-crc32: %d\r\n"
)
_REQUEST_ID_PREFIX = secrets.token_hex(18).upper()
_request_numbers = count(10**15)

Convert = Callable[[Any], Any]

_decode = msgspec.json.Decoder().decode
_date = lru_cache(maxsize=1)(format_date_time)
_encode = msgspec.json.Encoder().encode
_find_binary_tag = re.compile(rb'B(?<="B)(?:"|S"|\\u0053)').search
"""Finds "B" or "BS", unless the B is spelled with an escape. The rare letter comes first."""

# The service model gives these no output, and AWS sends no body at all.
_WITHOUT_BODY = frozenset({"TagResource", "UntagResource"})
# dynamodb-admin sends the text of its form's fields, and could create no table without this.
_NUMBERS_SENT_AS_TEXT = {"ReadCapacityUnits", "WriteCapacityUnits"}
_CONTENT_TYPES: dict[str, tuple[type[Any], str]] = {
    **dict.fromkeys(("S", "N"), (str, "String")),
    **dict.fromkeys(("BOOL", "NULL"), (bool, "Boolean")),
    **dict.fromkeys(("L", "SS", "NS", "BS"), (list, "List")),
    "B": (bytes, "Blob"),
    "M": (dict, "Map"),
}
_MODEL_NAMESPACE = "com.amazonaws.dynamodb.v20120810"
_NAMESPACES = {
    "ValidationException": "com.amazon.coral.validate",
    "SerializationException": "com.amazon.coral.service",
    "UnknownOperationException": "com.amazon.coral.service",
    "AccessDeniedException": "com.amazon.coral.service",
    "ExpiredTokenException": "com.amazon.coral.service",
    "UnrecognizedClientException": "com.amazon.coral.service",
    "MissingAuthenticationTokenException": "com.amazon.coral.service",
}
_CAPITAL_MESSAGE = {
    "IdempotentParameterMismatchException",
    "TransactionCanceledException",
    "TransactionInProgressException",
}


class MissingAuthenticationTokenException(DynamoDBError): ...


class Reply(Struct):
    """A response, and for the log what led to it."""

    status: int
    body: bytes
    error: DynamoDBError | None = None
    operation: str | None = None
    request: Json | None = None
    content_type: str = CONTENT_TYPE
    more_headers: bytes = b""
    summary: str = ""

    def headers(self) -> dict[str, str]:
        """As botocore reports them, by lower-case name."""
        lines = self.header_lines().decode().splitlines()
        return {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}

    def header_lines(self) -> bytes:
        body = self.body
        values = self.content_type, len(body), _date(int(time.time())), _request_id(), crc32(body)
        return (_HEADER_LINES % values).encode() + self.more_headers


def headers_without_body() -> dict[str, str]:
    """For an answer that is handed over in process, and so has no length or checksum."""
    return {
        "content-type": CONTENT_TYPE,
        "server": "partiql",
        "date": _date(int(time.time())),
        "x-amzn-requestid": _request_id(),
    }


def _request_id() -> str:
    return f"{_REQUEST_ID_PREFIX}{next(_request_numbers)}"


def exchange(db: Operations, target: str, body: bytes, region: str | None) -> Reply:
    """Answer one request. `target` is its X-Amz-Target; `region` is None if it is not signed."""
    operation = TARGETS.get(target)
    try:
        # DynamoDB finds a malformed body first of all, and an empty one last.
        document = parse_body(body) if body else None
        if operation is None:
            raise UnknownOperationException
        if region is None:
            raise MissingAuthenticationTokenException("Request is missing Authentication Token")
        request = to_request(operation, document or parse_body(body), body)
        previous = current_region.set(region)
        try:
            response = db.call(operation, request)
        except (SerializationException, ValidationException):
            check_value_types(operation, request)
            raise
        finally:
            current_region.reset(previous)
        return Reply(200, encode_response(operation, response), None, operation, request)
    except DynamoDBError as error:
        return refusal(error, operation or target)


def refusal(error: DynamoDBError, operation: str | None = None) -> Reply:
    """A StorageError goes out under its own name with status 400, which no SDK retries."""
    return Reply(error.status, encode_error(error), error.detached(), operation)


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
    may_hold_binary = b"\\u0042" in body or _find_binary_tag(body) is not None
    request: Json = _request_converter(operation, may_hold_binary)(document)
    return request


def check_value_types(operation: str, request: Json) -> None:
    """Refuse wrong JSON types inside attribute values, which outrank every other fault.

    The engine finds them too, but later and in Python's terms, so only a refusal pays for this.
    """
    _request_converter(operation, True)(request)


def encode_response(operation: str, response: Json) -> bytes:
    if operation in _WITHOUT_BODY:
        return b""
    # The operations on items are the busy ones, and their responses have no timestamps.
    return _encode(response if operation in ITEM_OPERATIONS else _epoch_seconds(response))


def encode_error(error: DynamoDBError) -> bytes:
    body = {"__type": f"{_NAMESPACES.get(error.code, _MODEL_NAMESPACE)}#{error.code}"}
    if error.message:
        # A message may quote a file name that is not Unicode.
        message = error.message.encode(errors="backslashreplace").decode()
        body["Message" if error.code in _CAPITAL_MESSAGE else "message"] = message
    return _encode(body | error.members)


@cache
def _request_converter(operation: str, into_values: bool) -> Convert:
    return _structure_converter(request_shape(operation), into_values)


def _converter(shape: Shape, into_values: bool) -> Convert | None:
    """None where nothing can need changing, so that most of a request is never visited."""
    if shape.kind == "Structure":
        return _structure_converter(shape, into_values)
    if shape.kind == "AttributeValue":
        return _read_value if into_values else None
    convert = _converter(shape.element, into_values) if shape.element else None
    if convert is None:
        return None
    if shape.kind == "List":
        return lambda sent: [*map(convert, sent)] if type(sent) is list else sent
    return lambda sent: {k: convert(v) for k, v in sent.items()} if type(sent) is dict else sent


def _structure_converter(shape: Shape, into_values: bool) -> Convert:
    members = {name: _converter(member, into_values) for name, member in shape.members.items()}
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


def _read_value(root: Any) -> Any:
    """Check types and decode binary in place, without recursion: the depth is yet unchecked."""
    values = [root]
    for value in values:
        if value is None:
            continue  # The engine refuses it, with another kind of error.
        if type(value) is not dict:
            raise wrong_type("Structure", value)
        for tag, content in value.items():
            if content is None or tag not in _CONTENT_TYPES:
                continue
            if not isinstance(content, _CONTENT_TYPES[tag][0]):
                value[tag] = _converted(tag, content)
            elif tag == "M":
                values += content.values()
            elif tag == "L":
                values += content
            elif tag in SET_TYPES:
                value[tag] = [_converted(tag[0], member) for member in content]
    return root


def _converted(tag: str, content: Any) -> Any:
    wanted, kind = _CONTENT_TYPES[tag]
    if content is None or type(content) is wanted:
        return content
    if tag == "B" and type(content) is str:
        return _from_base64(content)
    raise wrong_type(kind, content)


def _from_base64(text: str) -> bytes:
    if len(text) % 4:
        raise SerializationException(
            f"Base64 encoded length is expected a multiple of 4 bytes but found: {len(text)}"
        )
    try:
        data = b64decode(text, validate=True)
    except ValueError:
        raise SerializationException("A binary value is not valid Base64") from None
    # Only the last group can have stray bits, as `YR==` has. The misspelling is AWS's.
    if b64encode(data[-(len(data) % 3 or 3) :]).decode() != text[-4:]:
        raise SerializationException("Invalid last non-pad Base64 character dectected")
    return data


def _from_digits(sent: Any) -> Any:
    return int(sent) if type(sent) is str and re.fullmatch("[0-9]{1,18}", sent) else sent


def _epoch_seconds(node: Any) -> Any:
    if isinstance(node, dict):
        return {name: _epoch_seconds(child) for name, child in node.items()}
    if isinstance(node, list):
        return [_epoch_seconds(child) for child in node]
    return node.timestamp() if isinstance(node, datetime) else node


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
