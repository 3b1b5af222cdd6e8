"""DynamoDB's wire protocol without a socket: HTTP and in-process boto3 both come through here."""

import secrets
from functools import lru_cache
from itertools import count
from time import time
from wsgiref.handlers import format_date_time
from zlib import crc32

from msgspec import Struct

from partiql.database import Database
from partiql.engine.dynamodb.operations.registry import OPERATIONS
from partiql.engine.errors import (
    DynamoDBError,
    SerializationException,
    UnknownOperationException,
    ValidationException,
)
from partiql.engine.tables.arns import current_region
from partiql.engine.values.model import Json
from partiql.server.bodies import (
    check_value_types,
    encode_error,
    encode_response,
    parse_body,
    to_request,
)

CONTENT_TYPE = b"application/x-amz-json-1.0"

TARGETS = {
    f"DynamoDB{'Streams' if module == 'streams' else ''}_20120810.{operation}": operation
    for operation, module in OPERATIONS.items()
}
_HEADERS = (
    b"Content-Type: %b\r\nContent-Length: %d\r\nServer: partiql\r\nDate: %b\r\n"
    b"x-amzn-RequestId: " + secrets.token_hex(18).upper().encode() + b"%d\r\nx-amz-crc32: %d\r\n%b"
)
_request_numbers = count(10**15)


class MissingAuthenticationTokenException(DynamoDBError): ...


class Reply(Struct):
    """A response, and for the log what led to it."""

    status: int
    body: bytes
    error: DynamoDBError | None = None
    operation: str | None = None
    request: Json | None = None
    content_type: bytes = CONTENT_TYPE
    more_headers: bytes = b""

    def header_lines(self) -> bytes:
        body, date, number = self.body, _http_date(int(time())), next(_request_numbers)
        values = self.content_type, len(body), date, number, crc32(body), self.more_headers
        return _HEADERS % values


@lru_cache(maxsize=1)
def _http_date(second: int) -> bytes:
    return format_date_time(second).encode()


def exchange(db: Database, target: str, body: bytes, region: str | None) -> Reply:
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
