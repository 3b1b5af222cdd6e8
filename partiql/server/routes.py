"""From a parsed HTTP request to its reply."""

import logging
import re
from functools import lru_cache

from msgspec import Struct

from partiql.database import Database
from partiql.engine.errors import InternalServerError
from partiql.engine.tables.arns import current_address, current_region
from partiql.server.guard import ForeignRequest, Guard
from partiql.server.wire import CONTENT_TYPE, Reply, exchange, refusal

_JSON_TYPES = (CONTENT_TYPE, b"application/json")
_SIGNED_REGION = re.compile(rb"/[0-9]{8}/([A-Za-z0-9_-]{1,63})/")
_HEADER_NAMES = re.compile(rb"[A-Za-z0-9_, -]*")


class Request(Struct):
    method: bytes
    headers: dict[bytes, bytes]
    """By lower-case name."""
    body: bytes
    keep_alive: bool


def route(db: Database, guard: Guard, request: Request) -> Reply:
    sent = request.headers
    origin = sent.get(b"origin")
    try:
        guard.check(sent.get(b"host"), origin)
    except ForeignRequest as error:
        return refusal(error)
    try:
        reply = _dispatch(db, request)
    except Exception:
        logging.getLogger(__name__).exception("A request failed; this is a bug in partiql")
        reply = refusal(InternalServerError("Internal server error; see the server's output"))
    if origin is not None:
        reply.more_headers = _cors_headers(origin, request)
    return reply


def _dispatch(db: Database, request: Request) -> Reply:
    sent = request.headers
    if request.method == b"POST":
        content_type = sent.get(b"content-type", b"")
        if _is_json(content_type) or not request.body:
            target = sent.get(b"x-amz-target", b"").decode("latin-1")
            if target.endswith(".DescribeEndpoints") and b"host" in sent:
                current_address.set(sent[b"host"].decode("latin-1"))
            return exchange(db, target, request.body, _region(sent.get(b"authorization")))
    elif request.method == b"GET":
        return Reply(200, b"healthy: dynamodb.us-east-1.amazonaws.com ", content_type=b"text/plain")
    elif request.method == b"OPTIONS" and b"origin" in sent:
        return Reply(200, b"")
    return Reply(404, b"<UnknownOperationException/>\n", content_type=b"text/xml")


@lru_cache(maxsize=16)
def _is_json(content_type: bytes) -> bool:
    return content_type.partition(b";")[0].strip().lower() in _JSON_TYPES


def _region(authorization: bytes | None) -> str | None:
    if authorization is None:
        return None
    match = _SIGNED_REGION.search(authorization)
    return match[1].decode() if match else current_region.get()


def _cors_headers(origin: bytes, request: Request) -> bytes:
    lines = [
        b"Access-Control-Allow-Origin: " + origin,
        b"Access-Control-Expose-Headers: x-amzn-RequestId, x-amz-crc32",
        b"Vary: Origin",
    ]
    if request.method == b"OPTIONS":
        wanted = request.headers.get(b"access-control-request-headers", b"")
        lines += [b"Access-Control-Allow-Methods: GET, POST", b"Access-Control-Max-Age: 600"]
        if _HEADER_NAMES.fullmatch(wanted):
            lines.append(b"Access-Control-Allow-Headers: " + wanted)
    return b"".join(line + b"\r\n" for line in lines)
