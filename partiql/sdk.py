"""Real boto3 clients that reach a database in this process, without a socket."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from threading import Lock
from typing import Any
from unittest.mock import patch

from partiql.database import Database
from partiql.engine.tables.arns import current_region
from partiql.wire import exchange

try:
    import boto3
    from botocore.awsrequest import AWSResponse
    from botocore.credentials import (
        Credentials,
        DeferredRefreshableCredentials,
        RefreshableCredentials,
    )
    from botocore.endpoint import Endpoint
    from botocore.httpsession import URLLib3Session
    from botocore.parsers import JSONParser
    from botocore.session import Session
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("This needs boto3: pip install boto3") from error

SERVICES = ("dynamodb", "dynamodbstreams")

_DUMMY = "partiql"
_NEVER_CONTACTED = "http://127.0.0.1"
_USER_SETTINGS = ("profile", "config_file", "credentials_file", "csm_enabled", "ca_bundle")
_session_lock = Lock()


class NetworkBlockedError(RuntimeError):
    """Under `intercept_boto3`, a client of another service tried to send a request."""


def make_client(db: Database, service: str = "dynamodb") -> Any:
    if service not in SERVICES:
        raise ValueError(f"service must be {' or '.join(map(repr, SERVICES))}, not {service!r}")
    with _session_lock:
        client = _session().client(service, **_client_options())
    _attach(db, client)
    return client


def make_resource(db: Database) -> Any:
    with _session_lock:
        resource = _session().resource("dynamodb", **_client_options())
    _attach(db, resource.meta.client)
    return resource


@contextmanager
def intercept_boto3(db: Database) -> Iterator[Database]:
    """Send the DynamoDB calls of every botocore client, old or new, in any thread, to `db`.

    Meanwhile botocore looks up no credentials and sends nothing, for any service.
    """
    if db.is_remote:
        raise ValueError("intercept_boto3() needs a database in memory or on file")
    make_request, get_setting = Endpoint.make_request, Session.get_config_variable

    def route_request(endpoint: Any, model: Any, request: dict[str, Any]) -> Any:
        if model.service_model.service_name in SERVICES:
            return _respond(db, model, request)
        return make_request(endpoint, model, request)  # A mock of that service may yet take it.

    def setting_or_default(session: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        setting = get_setting(session, name, *args, **kwargs)
        return current_region.get() if name == "region" and not setting else setting

    with (
        patch.object(Endpoint, "make_request", route_request),
        patch.object(URLLib3Session, "send", _refuse_to_send),
        patch.object(Session, "get_config_variable", setting_or_default),
        patch.object(Session, "get_credentials", lambda _: Credentials(_DUMMY, _DUMMY)),
        # An older client may hold credentials that fetch themselves when they are first read.
        patch.object(RefreshableCredentials, "refresh_needed", lambda *_: False),
        patch.object(DeferredRefreshableCredentials, "refresh_needed", lambda *_: False),
    ):
        yield db


@cache
def _session() -> Any:
    """Shared, since loading the service model is most of a client's cost. It reads none of the
    user's AWS files, so no profile there can break it."""
    settings = dict.fromkeys(_USER_SETTINGS, (None, None, None, None))
    settings["defaults_mode"] = (None, None, "legacy", None)  # type: ignore[assignment]
    return boto3.Session(botocore_session=Session(session_vars=settings))


def _client_options() -> dict[str, str]:
    return {
        "region_name": current_region.get(),
        "endpoint_url": _NEVER_CONTACTED,
        "aws_access_key_id": _DUMMY,
        "aws_secret_access_key": _DUMMY,
    }


def _attach(db: Database, client: Any) -> None:
    # Last and least specific, so that the user's own handlers and Stubber come first.
    client.meta.events.register_last("before-call.*.*", partial(_respond, db))


def _respond(db: Database, model: Any, params: dict[str, Any], **_: Any) -> tuple[Any, Any]:
    """Stand in for signing, sending and retrying. botocore still serializes and parses."""
    region = params["context"]["client_region"] or current_region.get()
    reply = exchange(db, params["headers"]["X-Amz-Target"], params["body"], region)
    headers = dict(line.split(": ") for line in reply.header_lines().decode().splitlines())
    response = AWSResponse(params["url"], reply.status, headers, _Body(reply.body))
    received = {"status_code": reply.status, "headers": response.headers, "body": reply.body}
    parser = JSONParser()
    parsed = parser.parse(received, model.output_shape)
    parsed["ResponseMetadata"]["RetryAttempts"] = 0
    if reply.error and (shape := model.service_model.shape_for_error_code(reply.error.code)):
        parsed |= parser.parse(received, shape)
    return response, parsed


class _Body:
    def __init__(self, content: bytes) -> None:
        self._content = content

    def stream(self) -> Iterator[bytes]:
        yield self._content


def _refuse_to_send(_: Any, request: Any) -> None:
    address = request.url.partition("?")[0]
    raise NetworkBlockedError(f"Only DynamoDB is served here; nothing was sent to {address}")
