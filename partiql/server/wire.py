"""DynamoDB's wire protocol without a socket: HTTP and in-process boto3 both come through here."""

import secrets
from itertools import count
from zlib import crc32

from msgspec import Struct

from partiql.database import Database
from partiql.engine.api.arns import current_region
from partiql.engine.api.operations import OPERATIONS
from partiql.engine.errors import DynamoDBError, UnknownOperationException
from partiql.engine.values.model import Json
from partiql.server.bodies import encode_error, encode_response, parse_body, to_request

CONTENT_TYPE = "application/x-amz-json-1.0"

TARGETS = {
    f"DynamoDB{'Streams' if module == 'streams' else ''}_20120810.{operation}": operation
    for operation, module in OPERATIONS.items()
}
_REQUEST_ID_PREFIX = secrets.token_hex(18).upper()
_request_numbers = count()


class MissingAuthenticationTokenException(DynamoDBError): ...


class Reply(Struct):
    """A response, and for the log what led to it."""

    status: int
    body: bytes
    error: DynamoDBError | None = None
    operation: str | None = None
    request: Json | None = None
    content_type: str = CONTENT_TYPE

    def headers(self) -> dict[str, str]:
        return {
            "Content-Type": self.content_type,
            "Content-Length": str(len(self.body)),
            "x-amzn-RequestId": f"{_REQUEST_ID_PREFIX}{next(_request_numbers):016X}",
            "x-amz-crc32": str(crc32(self.body)),
        }


def exchange(db: Database, target: str, body: bytes, region: str | None) -> Reply:
    """Answer one request. `target` is its X-Amz-Target; `region` is None if it is not signed."""
    operation, request = TARGETS.get(target), None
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
        finally:
            current_region.reset(previous)
        return Reply(200, encode_response(operation, response), None, operation, request)
    except DynamoDBError as error:
        return refusal(error, operation, request)


def refusal(
    error: DynamoDBError, operation: str | None = None, request: Json | None = None
) -> Reply:
    """A StorageError goes out under its own name with status 400, which no SDK retries."""
    # Its traceback leads back to the frame that holds the reply, a cycle that keeps the body.
    error.__traceback__ = None
    return Reply(error.status, encode_error(error), error, operation, request)
