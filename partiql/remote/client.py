"""Sends requests within the rate limits, retries them where that is safe, and turns botocore's
errors into ours.

botocore's own retries are off. After a lost reply it would send `SET n = n + 1` twice.
"""

import json
import secrets
from base64 import b64encode
from collections import Counter
from collections.abc import Callable
from typing import Any, Literal, Protocol, TypeVar

from botocore import exceptions as sdk

from partiql.engine import errors
from partiql.engine.dynamodb.requests import ITEM_OPERATIONS, READ_VERBS
from partiql.engine.errors import DynamoDBError, EndpointError, OutcomeUnknownError
from partiql.engine.statement_cache import lookup
from partiql.engine.storage.transactions import CLOSED
from partiql.engine.values.model import Item, Json
from partiql.grammar.statements import Select
from partiql.remote.endpoint import RENEW_CREDENTIALS, Endpoint
from partiql.remote.rate_limit import Backoff, RateLimiter, RequestGroup, back_off

T = TypeVar("T")

MAX_WIRE_BYTES = 15_900_000
"""DynamoDB's 16 MB for one request, less room for what surrounds the items."""

_ATTEMPTS = 8
_FIRST_CONTACT_ATTEMPTS = 3
_WITH_TOKEN = ("TransactWriteItems", "ExecuteTransaction")


_FailureKind = Literal["refused", "throttled", "busy", "expired", "unsent", "lost"]
"""A request is `busy` if other work that will end was in its way, such as a transaction. It is
`lost` if no proper reply came. Only a lost request may have been applied."""

# These are error codes, and the shorter codes that a cancelled transaction gives as reasons.
_THROTTLED = {
    "ProvisionedThroughputExceededException",
    "ProvisionedThroughputExceeded",
    "ThrottlingException",
    "ThrottlingError",
    "RequestLimitExceeded",
}
_BUSY = {
    "LimitExceededException",
    "ReplicatedWriteConflictException",
    "TransactionConflictException",
    "TransactionConflict",
    "TransactionInProgressException",
}
_EXPIRED = {"ExpiredTokenException", "ExpiredToken"}
_NEVER_CONNECTED = (sdk.EndpointConnectionError, sdk.ConnectTimeoutError, sdk.ProxyConnectionError)
_BROKEN = (sdk.ConnectionError, sdk.HTTPClientError, sdk.ChecksumError, sdk.IncompleteReadError)


class _ForeignReply(Exception):
    """A success that is not in DynamoDB's protocol, as a web server or a captive portal gives."""


class UnitMeter(Protocol):
    """Follows the capacity that a connection's requests for items use, on any thread."""

    def check(self) -> None:
        """Called before each request. A DynamoDBError from here stops the statement."""

    def charge(self, units: float) -> None: ...


BeforeWrites = Callable[[str, list[tuple[Item | None, Item | None]]], object]
"""Is called with a table's name and each old and new item, just before the writes are sent. If it
raises, they are not sent. A write may still fail after the call."""

ProgressListener = Callable[[str, str, int, int | None], object]
"""Is called with "reading", "writing" or "waiting", the table, the items done and their total."""


class Client:
    """One connection's way to its endpoint. docs/remote.md describes the options."""

    def __init__(
        self,
        url: str,
        *,
        read_only: bool = False,
        profile: str | None = None,
        max_rcu: float | None = None,
        max_wcu: float | None = None,
        progress: ProgressListener = lambda activity, table, done, total: None,
        meter: UnitMeter | None = None,
        before_writes: BeforeWrites | None = None,
    ) -> None:
        self.reads, self.writes = RateLimiter("max_rcu", max_rcu), RateLimiter("max_wcu", max_wcu)
        self.endpoint = Endpoint(url, profile)
        self.read_only, self.meter = read_only, meter
        self.progress, self.before_writes = progress, before_writes
        self._control = RateLimiter()
        """For the operations on tables, which use no capacity but can be throttled."""
        self._has_answered = False
        self._is_closed = False

    def send(
        self,
        operation: str,
        request: Json,
        group: RequestGroup | None = None,
        units: float = 1,
        repeatable: bool = False,
        sizing: Callable[[], Json] = dict,
    ) -> Json:
        """Send a request that is expected to cost `units`, and return its reply.

        A write whose reply is lost goes again only if it is `repeatable` or has a token. `sizing`
        gives more members before each try, so that a throttled page can shrink.
        """
        if self._is_closed:
            raise errors.StorageError(CLOSED)
        writes = is_write(operation, request)
        if writes:
            self.check_writable()
        if writes and operation in _WITH_TOKEN:
            # botocore would make a new token for each try.
            request, repeatable = {"ClientRequestToken": secrets.token_hex(16), **request}, True
        limiter, meter = self._control, None
        if operation in ITEM_OPERATIONS:
            limiter, meter = self.writes if writes else self.reads, self.meter
        if meter:
            meter.check()
        group = group or RequestGroup()
        limiter.reserve(units, group.stop)
        try:
            response = self._send_with_retries(
                operation, lambda: request | sizing(), writes, repeatable, limiter, group
            )
        except KeyboardInterrupt as interrupt:
            if writes:
                interrupt.add_note(f"{operation} was under way, so its outcome is unknown.")
            raise
        limiter.settle(units, used := units_of(response) or units)
        if meter:
            meter.charge(used)
        if response.get("UnprocessedItems") or response.get("UnprocessedKeys"):
            limiter.slow_down()
        else:
            limiter.speed_up()
            group.progress += 1
        return response

    def send_charged(self, operation: str, request: Json, *args: Any, **options: Any) -> Json:
        """Like `send`, but asks the endpoint for the cost. A forwarded request must not do so."""
        return self.send(operation, request | {"ReturnConsumedCapacity": "TOTAL"}, *args, **options)

    def send_batch(
        self,
        entries: list[T],
        send: Callable[[list[T]], list[T]],
        limiter: RateLimiter,
        group: RequestGroup,
    ) -> None:
        """Call `send`, which returns the entries left unprocessed, until there are none."""
        backoff = Backoff(limiter, group)
        while left := send(entries):
            group.progress += len(entries) - len(left)
            entries = left
            if not backoff.wait():
                raise errors.ProvisionedThroughputExceededException(
                    "The endpoint keeps leaving items unprocessed"
                )

    def check_writable(self) -> None:
        if self.read_only:
            raise errors.ReadOnlyError(f"{self.endpoint.location} is open read-only")

    def close(self) -> None:
        self._is_closed = True
        self.endpoint.close()

    def _send_with_retries(
        self,
        operation: str,
        request: Callable[[], Json],
        writes: bool,
        repeatable: bool,
        limiter: RateLimiter,
        group: RequestGroup,
    ) -> Json:
        counts: Counter[_FailureKind] = Counter()
        backoff, may_be_applied = Backoff(limiter, group), False
        try:
            while True:
                session = self.endpoint.session
                try:
                    with limiter.slot(group.stop):
                        return self._send_once(operation, request())
                except (sdk.BotoCoreError, sdk.ClientError, _ForeignReply) as cause:
                    failure, error = _classify(cause), _our_error(cause, operation, self.endpoint)
                counts[failure] += 1
                may_be_applied |= writes and failure == "lost"
                if failure == "throttled":
                    limiter.slow_down()
                if failure in ("throttled", "busy"):
                    if not backoff.wait():
                        raise error
                elif failure == "expired":
                    if counts[failure] > 1:
                        raise error.with_hint(RENEW_CREDENTIALS)
                    self.endpoint.renew(session)
                elif failure == "refused":
                    # Had an earlier try with this token been applied, this one would succeed.
                    may_be_applied &= not isinstance(error, errors.TransactionCanceledException)
                    raise error
                elif (may_be_applied and not repeatable) or counts[failure] >= self._attempts():
                    raise error
                else:
                    back_off(counts[failure] - 1, group.stop)
        except Exception as last:
            if not may_be_applied:
                raise
            reason = str(last) or str(error)
        raise OutcomeUnknownError(f"The outcome of {operation} is unknown: {reason}").with_hint(
            "Read the data to see whether it was applied."
        )

    def _attempts(self) -> int:
        """A wrong address should fail quickly, and a long job should outlast a short outage."""
        return _ATTEMPTS if self._has_answered else _FIRST_CONTACT_ATTEMPTS

    def _send_once(self, operation: str, request: Json) -> Json:
        response: Json = self.endpoint.method(operation)(**request)
        if "json" not in response["ResponseMetadata"]["HTTPHeaders"].get("content-type", ""):
            raise _ForeignReply(f"{self.endpoint.location} answered, but not as DynamoDB")
        self._has_answered = True
        return response


def units_of(response: Json) -> float:
    """The capacity that a reply says was consumed, or 0."""
    consumed = response.get("ConsumedCapacity", [])
    entries = consumed if isinstance(consumed, list) else [consumed]
    return float(sum(entry.get("CapacityUnits", 0) for entry in entries))


def wire_size(part: object) -> int:
    """The bytes of the JSON that botocore sends, where a letter outside ASCII takes 6 or 12."""
    return len(_to_json(part))


def _as_text(value: object) -> str:
    return b64encode(value).decode() if isinstance(value, bytes) else str(value)


_to_json = json.JSONEncoder(default=_as_text).encode


def is_write(operation: str, request: Json) -> bool:
    """An unknown operation or a statement that does not parse counts as a write, to be safe."""
    if "Execute" not in operation:
        return not operation.startswith(READ_VERBS)
    member = "TransactStatements" if operation == "ExecuteTransaction" else "Statements"
    entries = [request] if operation == "ExecuteStatement" else request.get(member)
    return not (isinstance(entries, list | tuple) and all(map(_is_select, entries)))


def is_plain_put(operation: str, request: Json) -> bool:
    """Whether a request leaves the same data, and gives the same reply, if it is sent twice."""
    return operation == "BatchWriteItem" or (
        operation == "PutItem"
        and request.keys().isdisjoint(("ConditionExpression", "Expected"))
        and request.get("ReturnValues", "NONE") == "NONE"
    )


def _is_select(entry: object) -> bool:
    text = entry.get("Statement") if isinstance(entry, dict) else None
    try:
        return isinstance(text, str) and isinstance(lookup(text)[0].statement, Select)
    except DynamoDBError:
        return False


def _classify(cause: Exception) -> _FailureKind:
    if isinstance(cause, _NEVER_CONNECTED):
        return "unsent"
    if not isinstance(cause, sdk.ClientError):
        return "lost" if isinstance(cause, (*_BROKEN, _ForeignReply)) else "refused"
    response = cause.response
    status = response["ResponseMetadata"]["HTTPStatusCode"]
    reasons = {each.get("Code") for each in response.get("CancellationReasons", ())} - {"None"}
    codes = reasons or {response["Error"].get("Code")}
    if codes <= _EXPIRED:
        return "expired"
    if codes <= _BUSY:
        return "busy"
    if codes <= _THROTTLED | _BUSY or status == 429:
        return "throttled"
    return "lost" if status >= 500 else "refused"


def _our_error(cause: Exception, operation: str, endpoint: Endpoint) -> DynamoDBError:
    if isinstance(cause, sdk.ParamValidationError):
        return errors.ValidationException(str(cause))
    if not isinstance(cause, sdk.ClientError):
        return EndpointError(endpoint.without_credentials(str(cause)))
    members = dict(cause.response)
    details, status = members.pop("Error"), members.pop("ResponseMetadata")["HTTPStatusCode"]
    code, message = details.get("Code") or "", details.get("Message")
    message = message or f"{endpoint.location} refused {operation}"
    if not code.isidentifier():
        return EndpointError(f"{endpoint.location} answered HTTP {status}, and not as DynamoDB")
    members.pop("message", None)
    members.pop("Message", None)
    if not hasattr(errors, code) or code in ("AccessDeniedException", "ExpiredTokenException"):
        message = endpoint.without_credentials(message)
    error = errors.error_class(code)(message, **members)
    error.status = status
    return error
