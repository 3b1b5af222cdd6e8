"""From a parsed HTTP request to its reply."""

import logging
import re
from functools import lru_cache

from msgspec import Struct

from partiql.database import Database
from partiql.engine.api.arns import current_region
from partiql.engine.errors import InternalServerError
from partiql.server.guard import ForeignRequest, Guard
from partiql.server.wire import CONTENT_TYPE, Reply, exchange, refusal

_JSON_TYPES = (CONTENT_TYPE.encode(), b"application/json")
_SIGNED_REGION = re.compile(rb"/[0-9]{8}/([A-Za-z0-9_-]{1,63})/")
_HEADER_NAMES = re.compile(rb"[A-Za-z0-9_, -]*")
_EXPOSED = "x-amzn-RequestId, x-amz-crc32"


class Request(Struct):
    method: bytes
    headers: dict[bytes, bytes]
    """By lower-case name."""
    body: bytes
    keep_alive: bool


def route(db: Database, guard: Guard, request: Request) -> tuple[Reply, dict[str, str]]:
    """The reply and its headers."""
    sent = request.headers
    origin = sent.get(b"origin")
    try:
        guard.check(sent.get(b"host"), origin)
    except ForeignRequest as error:
        reply = refusal(error)
        return reply, reply.headers()
    try:
        reply = _dispatch(db, request)
    except Exception:
        logging.getLogger(__name__).exception("A request failed; this is a bug in partiql")
        reply = refusal(InternalServerError("Internal server error; see the server's output"))
    headers = reply.headers()
    if origin is not None:
        headers |= _cors_headers(origin, request)
    return reply, headers


def _dispatch(db: Database, request: Request) -> Reply:
    sent = request.headers
    if request.method == b"POST":
        content_type = sent.get(b"content-type", b"")
        if _is_json(content_type) or not request.body:
            target = sent.get(b"x-amz-target", b"").decode("latin-1")
            return exchange(db, target, request.body, _region(sent.get(b"authorization")))
    elif request.method == b"GET":
        return Reply(200, b"healthy: dynamodb.us-east-1.amazonaws.com ", content_type="text/plain")
    elif request.method == b"OPTIONS" and b"origin" in sent:
        return Reply(200, b"")
    return Reply(404, b"<UnknownOperationException/>\n", content_type="text/xml")


@lru_cache(maxsize=16)
def _is_json(content_type: bytes) -> bool:
    return content_type.partition(b";")[0].strip().lower() in _JSON_TYPES


def _region(authorization: bytes | None) -> str | None:
    if authorization is None:
        return None
    match = _SIGNED_REGION.search(authorization)
    return match[1].decode() if match else current_region.get()


def _cors_headers(origin: bytes, request: Request) -> dict[str, str]:
    headers = {
        "Access-Control-Allow-Origin": origin.decode(),
        "Access-Control-Expose-Headers": _EXPOSED,
        "Vary": "Origin",
    }
    if request.method == b"OPTIONS":
        wanted = request.headers.get(b"access-control-request-headers", b"")
        headers["Access-Control-Allow-Methods"] = "GET, POST"
        headers["Access-Control-Max-Age"] = "600"
        if _HEADER_NAMES.fullmatch(wanted):
            headers["Access-Control-Allow-Headers"] = wanted.decode()
    return headers
