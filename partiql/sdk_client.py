"""Makes a botocore client talk to a database in this process, without a socket.

botocore still runs each call, and so emits its own events. Three of its steps are replaced:
finding the endpoint, building the request and sending it. A call then takes one of two routes:

- Direct: the validated parameters go to the engine, and its answer comes back as it is.
- Encoded: botocore serializes and parses as it does for HTTP, and only the socket is missing. This
  serves the calls that need its conversions, and clients whose handlers look at the HTTP messages.
"""

from collections.abc import Callable
from functools import cache, partial
from threading import Lock
from typing import Any, NamedTuple

import msgspec

from partiql.engine.errors import DynamoDBError, OutcomeUnknownError
from partiql.engine.tables.arns import current_region
from partiql.engine.values.model import Json
from partiql.operations import Operations
from partiql.wire import WITHOUT_TIMESTAMPS, Reply, encode_response, exchange, refusal, to_request

try:
    import boto3
    from botocore.awsrequest import AWSResponse
    from botocore.config import Config
    from botocore.endpoint import Endpoint
    from botocore.exceptions import ConnectionClosedError, ParamValidationError
    from botocore.handlers import BUILTIN_HANDLERS
    from botocore.hooks import first_non_none_response
    from botocore.parsers import JSONParser
    from botocore.session import Session
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("This needs boto3: pip install boto3") from error

SERVICES = ("dynamodb", "dynamodbstreams")
DUMMY_KEY = "partiql"
ROUTE = "partiql"
"""The entry in botocore's context of a call that holds the database which is to answer it."""

# Nothing can listen on port 0, and moto, which claims AWS's host names, leaves this one alone.
_NOWHERE = "http://127.0.0.1:0"
_HTTP_EVENTS = (
    *("before-call", "request-created", "before-sign", "before-send"),
    *("before-parse", "response-received", "needs-retry"),
)
# What these libraries register for those events makes no difference to a call in process.
_KNOWN_LIBRARIES = {"botocore", "boto3", "aiobotocore", "moto", "pynamodb"}
_USER_SETTINGS = ("profile", "config_file", "credentials_file", "csm_enabled", "ca_bundle")

_pack, _unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode
_session_lock = Lock()


def make_client(db: Operations, service: str, retries: bool) -> Any:
    if service not in SERVICES:
        raise ValueError(f"service must be {' or '.join(map(repr, SERVICES))}, not {service!r}")
    with _session_lock:
        client = _session().client(service, **_client_options(retries))
    _attach(db, client)
    return client


def make_resource(db: Operations, retries: bool) -> Any:
    with _session_lock:
        resource = _session().resource("dynamodb", **_client_options(retries))
    _attach(db, resource.meta.client)
    return resource


def route_to(db: Operations, model: Any, params: Json, context: Json, **_: Any) -> Any:
    """Stands in for the endpoint rules."""
    context[ROUTE] = db
    context["auth_type"] = "none"  # Nothing checks a signature, so no credentials are needed.
    return _NOWHERE, {}, {}


def direct_request(
    client: Any,
    api_params: Json,
    operation_model: Any,
    endpoint_url: str,
    context: Json | None = None,
    *_: Any,
    **__: Any,
) -> Json | None:
    """Stands in for the serializer. None means that botocore must build the request."""
    validator = getattr(client._serializer, "_param_validator", None)
    if not (context and ROUTE in context and validator):
        return None
    if not _can_go_direct(client.meta.events._emitter, operation_model):
        return None
    report = validator.validate(api_params, operation_model.input_shape)
    if report.has_errors():
        raise ParamValidationError(report=report.generate_report())
    try:
        # A deep copy in plain types, so that the engine keeps nothing that the caller can change.
        params = _unpack(_pack(api_params))
    except (TypeError, ValueError, OverflowError):
        return None  # Such as a subclass of str, or a lone surrogate.
    return {"params": params, "url": endpoint_url, "headers": {}, "context": context}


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


class InProcessEndpoint(Endpoint):  # type: ignore[misc]
    """Stands in for a client's endpoint during one call."""

    response_class = AWSResponse

    def __init__(self, endpoint: Any, context: Json) -> None:
        super().__init__(
            endpoint.host,
            endpoint._endpoint_prefix,
            endpoint._event_emitter,
            endpoint._response_parser_factory,
            endpoint.http_session,
        )
        self._db: Operations = context[ROUTE]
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
            # The body is for the headers, which give its length and checksum.
            reply = Reply(200, encode_response(operation, parsed))
        except DynamoDBError as error:
            reply = refusal(error)
        finally:
            current_region.reset(previous)
        try:
            headers = _headers(reply)
        except ConnectionClosedError as lost:
            return Attempt(number, model, request, None, lost)
        if reply.error:
            parsed = self._parse_error(model, reply, headers)
        parsed["ResponseMetadata"] = {
            "RequestId": headers["x-amzn-requestid"],
            "HTTPStatusCode": reply.status,
            "HTTPHeaders": headers,
            "RetryAttempts": number - 1,
        }
        return Attempt(number, model, request, (self._http_response(reply, headers), parsed))

    def _parse_error(self, model: Any, reply: Reply, headers: dict[str, str]) -> Json:
        parser = JSONParser()
        received = {"status_code": reply.status, "headers": headers, "body": reply.body}
        parsed: Json = parser.parse(received, model.output_shape)
        Endpoint._add_modeled_error_fields(self, received, parsed, model, parser)
        return parsed

    def _send(self, request: Any) -> Any:
        target, body = request.headers["X-Amz-Target"].decode(), request.body
        reply = exchange(self._db, target, body, self._region)
        return self._http_response(reply, _headers(reply))

    def _http_response(self, reply: Reply, headers: dict[str, str]) -> Any:
        response = self.response_class(_NOWHERE, reply.status, headers, None)
        response._content = reply.body
        return response

    def _needs_retry(self, *attempt: Any) -> Any:
        return self._skip_delay(self._ask_retry_handlers(Attempt(*attempt)))

    def _ask_retry_handlers(self, attempt: Attempt) -> Any:
        return self._event_emitter.emit(
            _event_name("needs-retry", attempt.model),
            response=attempt.response,
            endpoint=self,
            operation=attempt.model,
            attempts=attempt.number,
            caught_exception=attempt.exception,
            request_dict=attempt.request,
        )

    def _skip_delay(self, answers: Any) -> bool:
        """Whether to retry. The delay passes on the simulation's clock, and nobody sleeps."""
        delay = first_non_none_response(answers)
        return delay is not None and delay is not False


def _headers(reply: Reply) -> dict[str, str]:
    """Receive a reply's headers. The server would hang up in place of a reply that is lost."""
    if isinstance(reply.error, OutcomeUnknownError):
        raise ConnectionClosedError(endpoint_url=_NOWHERE)
    lines = (line.partition(": ") for line in reply.header_lines().decode().splitlines())
    return {name.lower(): value for name, _, value in lines}


def _event_name(event: str, model: Any) -> str:
    return f"{event}.{model.service_model.service_id.hyphenize()}.{model.name}"


def _can_go_direct(emitter: Any, model: Any) -> bool:
    # The emitter empties this cache whenever a handler is added or removed.
    answer: bool | None = emitter._lookup_cache.get(model)
    if answer is None:
        find = emitter._handlers.prefix_search
        handlers = [h for event in _HTTP_EVENTS for h in find(_event_name(event, model))]
        answer = emitter._lookup_cache[model] = (
            set(map(_library_of, handlers)) <= _KNOWN_LIBRARIES and model.name in WITHOUT_TIMESTAMPS
        )
    return answer


def _library_of(handler: Callable[..., Any]) -> str:
    function = handler.func if isinstance(handler, partial) else handler
    return str(getattr(function, "__module__", "")).partition(".")[0]


def _attach(db: Operations, client: Any) -> None:
    endpoint = client._endpoint
    serialize = client._convert_to_request_dict

    def build_request(*args: Any, **kwargs: Any) -> Any:
        return direct_request(client, *args, **kwargs) or serialize(*args, **kwargs)

    def send_request(model: Any, request: Json) -> Any:
        return InProcessEndpoint(endpoint, request["context"]).make_request(model, request)

    client._resolve_endpoint_ruleset = partial(route_to, db)
    client._convert_to_request_dict = build_request
    endpoint.make_request = send_request


@cache
def _session() -> Any:
    """Shared, since loading the service model is most of a client's cost. It reads none of the
    user's AWS files, so no profile there can break it."""
    settings: Json = dict.fromkeys(_USER_SETTINGS, (None, None, None, None))
    settings["defaults_mode"] = (None, None, "legacy", None)
    session = Session(session_vars=settings)
    # Each client copies the session's handlers, and nearly all of them are for other services.
    for event, handler, *_ in BUILTIN_HANDLERS:
        service = f"{event.removeprefix('docs.*')}.*".split(".")[1]
        if not service.startswith(("*", "dynamodb")):
            session.unregister(event, handler)
    return boto3.Session(botocore_session=session)


def _client_options(retries: bool) -> Json:
    return {
        "region_name": current_region.get(),
        "endpoint_url": _NOWHERE,
        "aws_access_key_id": DUMMY_KEY,
        "aws_secret_access_key": DUMMY_KEY,
        "config": Config(proxies={}, retries=None if retries else {"total_max_attempts": 1}),
    }
