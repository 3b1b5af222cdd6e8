"""From a parsed HTTP request to its reply: who may ask, and what each method and path does."""

import logging
import re
import zlib
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote

from msgspec import Struct, json

from partiql.database import Database
from partiql.engine.errors import (
    AccessDeniedException,
    DynamoDBError,
    InternalServerError,
    ValidationException,
)
from partiql.engine.tables.arns import ACCOUNT, current_address, current_region
from partiql.server.tenants import CONTROLS, Tenants, control
from partiql.wire import CONTENT_TYPE, Reply, exchange, is_loopback, refusal

MAX_BODY_BYTES = 16 * 1024 * 1024
"""DynamoDB's own limit. A compressed body must keep to it when unpacked, too."""

_JSON_TYPES = (CONTENT_TYPE.encode(), b"application/json")
_SIGNED_REGION = re.compile(rb"/[0-9]{8}/([A-Za-z0-9_-]{1,63})/")
_SIGNED_KEY = re.compile(rb"Credential=(.+?)/[0-9]{8}/")
_GIVEN_KEY = re.compile(rb"[?&]key=([^&]+)")
_HEADER_NAMES = re.compile(rb"[A-Za-z0-9_, -]*")
_SITE = re.compile(
    r"(?:[a-z][a-z0-9+.-]*://)?(?P<host>[a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::[0-9]{1,5})?"
)
_ZLIB_FORMATS = {b"gzip": 16 + zlib.MAX_WBITS, b"deflate": zlib.MAX_WBITS}
_MAX_GZIP_MEMBERS = 256
_MAX_UNPACKED_REPLY = 4096
_ACCEPTED_ENCODING = re.compile(rb"(?:^|,) *(gzip|deflate)\b(?! *; *q=0\.?0* *(?:,|$))")
# Infrastructure tools ask STS for the account's number, and build ARNs and ids from it.
_CALLER_IDENTITY = (
    '<GetCallerIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/">'
    f"<GetCallerIdentityResult><Arn>arn:aws:iam::{ACCOUNT}:root</Arn><UserId>{ACCOUNT}</UserId>"
    f"<Account>{ACCOUNT}</Account></GetCallerIdentityResult></GetCallerIdentityResponse>"
).encode()


class HttpError(DynamoDBError):
    """A request that is refused before any operation is looked at."""


class MalformedRequest(HttpError): ...


class RequestTimeout(HttpError):
    status = 408


class RequestEntityTooLarge(HttpError):
    status = 413

    def __init__(self) -> None:
        super().__init__(f"The request is over {MAX_BODY_BYTES} bytes")


class ForeignRequest(HttpError):
    status = 403

    def __init__(self, header: str, site: str) -> None:
        super().__init__(
            f"The {header} {site[:200]!r} is refused. To accept it, name it with --allow-origin"
        )

    @property
    def code(self) -> str:
        return AccessDeniedException.__name__


class Request(Struct):
    method: bytes
    url: bytes
    headers: dict[bytes, bytes]
    """By lower-case name."""
    body: bytes
    keep_alive: bool


class OriginGuard:
    """Keeps web pages away from a server that checks no credentials.

    A browser names the page in `Origin`, and in `Host` the name by which it found us, which is
    foreign if the page's own name has been pointed at this machine (DNS rebinding).
    """

    def __init__(self, allowed: Iterable[str], check_host: bool) -> None:
        self._origins = {check_site(site) for site in allowed}
        self._hosts = {_host_of(site) for site in self._origins}
        self._check_host = check_host
        self.check = lru_cache(maxsize=64)(self._check)

    def _check(self, host: bytes | None, origin: bytes | None) -> None:
        if origin is not None:
            site = origin.decode("latin-1").lower()
            names = {site, site.partition("://")[2]}
            if not _SITE.fullmatch(site) or self._origins.isdisjoint(names):
                raise ForeignRequest("Origin", site)
        if host is not None and self._check_host:
            site = host.decode("latin-1").lower()
            name = _host_of(site)
            if not is_loopback(name) and name not in self._hosts:
                raise ForeignRequest("Host", site)


class Router:
    def __init__(
        self,
        tenants: Tenants,
        guard: OriginGuard,
        expires: bool = False,
        describes: bool = False,
    ) -> None:
        """`expires` is whether items are deleted on time, and `describes` whether a log is kept."""
        self._tenants = tenants
        self._guard = guard
        self._expires = expires
        self._exchange = _exchange_and_describe if describes else exchange

    def route(self, request: Request) -> Reply:
        origin = request.headers.get(b"origin")
        try:
            self._guard.check(request.headers.get(b"host"), origin)
            reply = self._dispatch(request)
        except ForeignRequest as error:
            return refusal(error)
        except DynamoDBError as error:
            reply = refusal(error)
        except Exception:
            logging.getLogger(__name__).exception("A request failed; this is a bug in partiql")
            reply = refusal(InternalServerError("Internal server error; see the server's output"))
        if origin is not None:
            reply.more_headers = _cors_headers(origin, request)
        if len(reply.body) > _MAX_UNPACKED_REPLY:
            _pack(reply, request.headers.get(b"accept-encoding", b"").lower())
        return reply

    def _dispatch(self, request: Request) -> Reply:
        method, sent, body = request.method, request.headers, request.body
        path = request.url.partition(b"?")[0]
        if path == b"/" and method == b"POST":
            if _is_json(sent.get(b"content-type", b"")) or not body:
                target = sent.get(b"x-amz-target", b"").decode("latin-1")
                if target.endswith(".DescribeEndpoints") and b"host" in sent:
                    current_address.set(sent[b"host"].decode("latin-1"))
                if b"content-encoding" in sent:
                    body = _unpack(body, sent[b"content-encoding"].strip().lower())
                tenant = self._tenants.get(self._access_key(request))
                tenant.bytes_received += len(body)
                region = _region(sent.get(b"authorization"))
                return self._exchange(tenant.db, target, body, region)
            if b"Action=GetCallerIdentity" in body.split(b"&", 2):
                return Reply(200, _CALLER_IDENTITY, None, "GetCallerIdentity", None, "text/xml")
        elif path == b"/" and method in (b"GET", b"HEAD"):
            healthy = b"healthy: dynamodb.us-east-1.amazonaws.com "
            return Reply(200, healthy, content_type="text/plain")
        elif (method, path) in CONTROLS:
            answer = control(self._tenants, self._access_key(request), path, body, self._expires)
            return Reply(200, json.encode(answer), operation=path[1:].decode())
        elif method == b"OPTIONS" and b"origin" in sent:
            return Reply(200, b"")
        return Reply(404, b"<UnknownOperationException/>\n", content_type="text/xml")

    def _access_key(self, request: Request) -> str:
        if not self._tenants.is_isolated:
            return ""
        if given := _GIVEN_KEY.search(request.url):
            return unquote(given[1])
        if signed := _SIGNED_KEY.search(request.headers.get(b"authorization", b"")):
            return signed[1].decode(errors="replace")
        raise ValidationException(
            "Under --isolate each access key has its own database: add ?key=ACCESS_KEY to the URL"
        )


def _exchange_and_describe(db: Database, target: str, body: bytes, region: str | None) -> Reply:
    with db.record() as calls:
        reply = exchange(db, target, body, region)
    for call in calls:
        if call.request is reply.request:
            reply.summary = f"{call.access or ''} {call.source}".strip()
    return reply


def check_site(text: str) -> str:
    """An origin or a host name, in the form that browsers send."""
    site = text.lower().removesuffix("/")
    if not _SITE.fullmatch(site):
        raise ValueError(f"{text!r} is not an origin or host name, such as http://localhost:3000")
    return site


def _host_of(site: str) -> str:
    match = _SITE.fullmatch(site)
    return match["host"].strip("[]") if match else ""


@lru_cache(maxsize=16)
def _is_json(content_type: bytes) -> bool:
    return content_type.partition(b";")[0].strip().lower() in _JSON_TYPES


def _region(authorization: bytes | None) -> str | None:
    if authorization is None:
        return None
    match = _SIGNED_REGION.search(authorization)
    return match[1].decode() if match else current_region.get()


def _unpack(body: bytes, encoding: bytes) -> bytes:
    """AWS answers 500 to an unknown or broken encoding, as ScyllaDB Alternator's tests observed."""
    if encoding in (b"", b"identity"):
        return body
    if encoding not in _ZLIB_FORMATS:
        raise InternalServerError("The Content-Encoding must be gzip or deflate")
    unpacked = bytearray()
    for _ in range(_MAX_GZIP_MEMBERS if encoding == b"gzip" else 1):
        member = zlib.decompressobj(_ZLIB_FORMATS[encoding])
        try:
            unpacked += member.decompress(body, MAX_BODY_BYTES + 1 - len(unpacked))
        except zlib.error:
            break
        if len(unpacked) > MAX_BODY_BYTES:
            raise RequestEntityTooLarge
        if not member.eof:
            break
        if not (body := member.unused_data):
            return bytes(unpacked)
    raise InternalServerError(f"The body cannot be unpacked as {encoding.decode()}")


def _pack(reply: Reply, accepted: bytes) -> None:
    """AWS compresses a reply of over 4 KB, as ScyllaDB Alternator's tests observed."""
    if encodings := _ACCEPTED_ENCODING.findall(accepted):
        encoding = max(encodings)  # gzip, if both are accepted
        reply.body = zlib.compress(reply.body, 1, _ZLIB_FORMATS[encoding])
        reply.more_headers += b"Content-Encoding: %s\r\n" % encoding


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
