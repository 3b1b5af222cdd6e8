"""Makes a botocore client talk to a database in this process, without a socket.

botocore still runs each call, and so emits its own events. Three of its steps are replaced:
finding the endpoint, building the request and sending it. A call then takes one of two routes:

- Direct: the validated parameters go to the engine, and its answer comes back as it is.
- Encoded: botocore serializes and parses as it does for HTTP, and only the socket is missing. This
  serves the calls that need its conversions, and clients whose handlers look at the HTTP messages.
"""

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial
from itertools import chain, repeat
from types import SimpleNamespace
from typing import Any, NamedTuple

from botocore.awsrequest import AWSResponse, HeadersDict
from botocore.endpoint import Endpoint
from botocore.exceptions import ConnectionClosedError
from botocore.hooks import first_non_none_response
from botocore.parsers import JSONParser

from partiql.botocore_adapter.parameters import checked_copy
from partiql.engine.dynamodb.requests import ITEM_OPERATIONS
from partiql.engine.errors import DynamoDBError, OutcomeUnknownError
from partiql.engine.tables.arns import current_region
from partiql.engine.values.model import Json
from partiql.operations import Operations
from partiql.wire import (
    Reply,
    exchange,
    headers_without_body,
    refusal,
    to_request,
)

ROUTE = "partiql"
"""The entry in botocore's context of a call that holds the database which is to answer it."""

# Nothing can listen on port 0, and moto, which claims AWS's host names, leaves this one alone.
DEAD_ENDPOINT = "http://127.0.0.1:0"
_HTTP_EVENTS = (
    *("before-call", "request-created", "before-sign", "before-send"),
    *("before-parse", "response-received", "needs-retry", "after-call"),
)
# What these libraries register for those events makes no difference to a call in process.
_KNOWN_LIBRARIES = {"botocore", "boto3", "aiobotocore", "moto", "pynamodb"}
_UNENCODED = Reply(200, b"")


def find_endpoint(
    db: Operations | None, rules: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    """Stands in for the endpoint `rules`, and notes which database is to answer the call."""
    context = args[2] if len(args) > 2 else kwargs.get("request_context")
    # A presigned URL is for someone else to call, so it is made as usual.
    if db is None or context is None or context.get("is_presign_request"):
        return rules(*args, **kwargs)
    context[ROUTE] = db
    return DEAD_ENDPOINT, {}, {}


def unencoded_request(
    client: Any,
    api_params: Json,
    operation_model: Any,
    endpoint_url: str,
    context: Json | None = None,
    *_: Any,
    **__: Any,
) -> Json | None:
    """Stands in for the serializer. None means that botocore must build the request."""
    if not (context and ROUTE in context and operation_model.name in ITEM_OPERATIONS):
        return None
    if _has_http_handler(client, operation_model):
        return None
    if (params := checked_copy(api_params, operation_model)) is None:
        return None
    return {"url": endpoint_url, "headers": {}, "body": b"", "context": context, "params": params}


def simulated_wait(db: Operations, wait: Callable[..., Any], waiter: Any, **params: Any) -> Any:
    """Runs a waiter. Under simulated delays its pauses pass on the simulation's clock.

    Otherwise it sleeps, since it can only be waiting for another thread or process.
    """
    if not db._simulates_delays:
        return wait(waiter, **params)
    config = params.pop("WaiterConfig", {})
    pauses = chain([0], repeat(config.get("Delay", waiter.config.delay)))

    def poll(**request: Any) -> Any:
        db.pass_time(next(pauses))
        return waiter._operation_method(**request)

    stand_in = copy(waiter)
    stand_in._operation_method = poll
    return wait(stand_in, **params, WaiterConfig={**config, "Delay": 0})


def is_encoded(request: Json) -> bool:
    return "params" not in request


class Attempt(NamedTuple):
    """One try at a call. The fields are the arguments of botocore's `Endpoint._needs_retry`."""

    number: int
    model: Any
    request: Json
    response: tuple[Any, Json] | None
    exception: Exception | None = None

    @property
    def failed(self) -> bool:
        return self.response is None or self.response[0].status_code != 200

    def result(self) -> Any:
        if self.exception:
            raise self.exception
        return self.response


class LazyResponse(AWSResponse):  # type: ignore[misc]
    """botocore's HTTP response, which most calls never look into."""

    url = DEAD_ENDPOINT

    def __init__(self, reply: Reply, headers: dict[str, str] | None = None) -> None:
        if isinstance(reply.error, OutcomeUnknownError):
            # A simulation has lost the reply, so the client sees a closed connection.
            raise ConnectionClosedError(endpoint_url=DEAD_ENDPOINT)
        self.status_code = reply.status
        self._content = reply.body
        self.plain_headers = headers or reply.headers()

    @cached_property
    def headers(self) -> Any:
        return HeadersDict(self.plain_headers)

    @cached_property
    def raw(self) -> Any:
        """aiobotocore up to 2.20 takes the headers from here."""
        pairs = [(name.encode(), value.encode()) for name, value in self.plain_headers.items()]
        return SimpleNamespace(raw_headers=pairs)

    def as_dict(self, model: Any) -> Json:
        """What botocore's parsers take."""
        return {
            "status_code": self.status_code,
            "headers": self.headers,
            "body": self._content,
            "context": {"operation_name": model.name},
        }


class InProcessEndpoint(Endpoint):  # type: ignore[misc]
    """Stands in for a client's endpoint during one call."""

    response_class = LazyResponse

    def __init__(self, endpoint: Any, db: Operations, request: Json) -> None:
        super().__init__(
            endpoint.host,
            endpoint._endpoint_prefix,
            endpoint._event_emitter,
            endpoint._response_parser_factory,
            endpoint.http_session,
        )
        context, request["url"] = request["context"], DEAD_ENDPOINT
        context["auth_type"] = "none"  # Nothing checks a signature, so no credentials are needed.
        self._db = db
        self._region: str = context["client_region"] or current_region.get()

    def make_request(self, model: Any, request: Json) -> Any:
        if is_encoded(request):
            return self._send_request(request, model)
        attempt = self._attempt(1, model, request)
        while attempt.failed and self._needs_retry(*attempt):
            attempt = self._attempt(attempt.number + 1, model, request)
        return attempt.result()

    def _attempt(self, number: int, model: Any, request: Json) -> Attempt:
        operation = model.name
        previous = current_region.set(self._region)
        try:
            parsed = self._db.call(operation, to_request(operation, request["params"], b""))
            reply = _UNENCODED
        except DynamoDBError as error:
            reply = refusal(error)
        finally:
            current_region.reset(previous)
        try:
            response = self.response_class(reply, None if reply.error else headers_without_body())
        except ConnectionClosedError as lost:
            return Attempt(number, model, request, None, lost)
        headers = response.plain_headers
        if reply.error:
            parsed = self._parse(model, response.as_dict(model))
        parsed["ResponseMetadata"] = {
            "RequestId": headers["x-amzn-requestid"],
            "HTTPStatusCode": reply.status,
            "HTTPHeaders": headers,
            "RetryAttempts": number - 1,
        }
        return Attempt(number, model, request, (response, parsed))

    def _parse(self, model: Any, received: Json) -> Json:
        parser = JSONParser()
        parsed: Json = parser.parse(received, model.output_shape)
        Endpoint._add_modeled_error_fields(self, received, parsed, model, parser)
        return parsed

    def _send(self, request: Any) -> Any:
        target, body = request.headers["X-Amz-Target"].decode(), request.body
        return self.response_class(exchange(self._db, target, body, self._region))

    def _needs_retry(self, *attempt: Any) -> Any:
        return self._skip_delay(self._ask_retry_handlers(Attempt(*attempt)))

    def _ask_retry_handlers(self, attempt: Attempt) -> Any:
        return self._event_emitter.emit(
            event_name("needs-retry", attempt.model),
            response=attempt.response,
            endpoint=self,
            operation=attempt.model,
            attempts=attempt.number,
            caught_exception=attempt.exception,
            request_dict=attempt.request,
        )

    def _skip_delay(self, answers: Any) -> bool:
        """Whether to retry. The delay passes on the simulation's clock, and nobody sleeps."""
        for handler, _ in answers:
            # After a throttle, the adaptive retry mode would wait before each later request.
            if hasattr(limiter := getattr(handler, "__self__", None), "on_sending_request"):
                limiter._enabled = False  # type: ignore[union-attr]
        delay = first_non_none_response(answers)
        if delay is None or delay is False:
            return False
        self._db.pass_time(delay)
        return True


def event_name(event: str, model: Any) -> str:
    return f"{event}.{model.service_model.service_id.hyphenize()}.{model.name}"


def _has_http_handler(client: Any, model: Any) -> bool:
    """Whether the user listens to an event that carries HTTP messages."""
    try:
        emitter = client.meta.events._emitter
        # The emitter empties this cache whenever a handler is added or removed.
        found: bool | None = emitter._lookup_cache.get(model)
        if found is None:
            found = emitter._lookup_cache[model] = any(
                _library_of(handler) not in _KNOWN_LIBRARIES
                for event in _HTTP_EVENTS
                for handler in emitter._handlers.prefix_search(event_name(event, model))
            )
    except AttributeError:
        return True  # The user has replaced `meta.events`, so anything may listen.
    return found


def _library_of(handler: Callable[..., Any]) -> str:
    function = handler.func if isinstance(handler, partial) else handler
    return str(getattr(function, "__module__", "")).partition(".")[0]
