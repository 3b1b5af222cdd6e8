"""The clients of `Database.boto3_client()` and `Database.boto3_resource()`."""

from contextlib import suppress
from functools import cache, partial
from threading import Lock
from typing import Any

import boto3
from botocore.config import Config
from botocore.handlers import BUILTIN_HANDLERS
from botocore.session import Session

from partiql.botocore_adapter.transport import (
    DEAD_ENDPOINT,
    InProcessEndpoint,
    find_endpoint,
    simulated_wait,
    unencoded_request,
)
from partiql.engine.tables.arns import current_region
from partiql.engine.values.model import Json
from partiql.operations import Operations

SERVICES = ("dynamodb", "dynamodbstreams")
DUMMY_KEY = "partiql"

_USER_SETTINGS = ("profile", "config_file", "credentials_file", "csm_enabled", "ca_bundle")

_session_lock = Lock()
_service_models: dict[int, Any] = {}
_event_names: dict[str, str] = {}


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


def share_caches(client: Any) -> None:
    """Give a new client what earlier ones worked out, to speed up its first calls."""
    with suppress(AttributeError):  # These are botocore's private names, which may change.
        model = client.meta.service_model
        description = id(model._service_description)
        client.meta._service_model = _service_models.setdefault(description, model)
        client.meta.events._alias_name_cache = _event_names


def _attach(db: Operations, client: Any) -> None:
    share_caches(client)
    endpoint = client._endpoint

    def build_request(*args: Any, **kwargs: Any) -> Any:
        return unencoded_request(client, *args, **kwargs) or serialize(*args, **kwargs)

    def send_request(model: Any, request: Json) -> Any:
        return InProcessEndpoint(endpoint, db, request).make_request(model, request)

    def get_waiter(waiter_name: str) -> Any:
        waiter = type(client).get_waiter(client, waiter_name)
        waiter.wait = partial(simulated_wait, db, type(waiter).wait, waiter)
        return waiter

    client.get_waiter = get_waiter
    endpoint.make_request = send_request
    with suppress(AttributeError):  # Without these shortcuts, botocore serializes each call.
        serialize = client._convert_to_request_dict
        client._resolve_endpoint_ruleset = partial(
            find_endpoint, db, client._resolve_endpoint_ruleset
        )
        client._convert_to_request_dict = build_request


@cache
def _session() -> Any:
    """Shared, since loading the service model is most of a client's cost. It reads none of the
    user's AWS files, so no profile there can break it."""
    settings: Json = dict.fromkeys(_USER_SETTINGS, (None, None, None, None))
    settings["defaults_mode"] = (None, None, "legacy", None)
    session = Session(session_vars=settings, include_builtin_handlers=False)
    # Each client copies the session's handlers, and nearly all are for other services or for docs.
    for event, handler, *_ in BUILTIN_HANDLERS:
        kind, service, *_ = f"{event}.*".split(".")
        if kind != "docs" and service.startswith(("*", "dynamodb")):
            session.register(event, handler)
    return boto3.Session(botocore_session=session)


def _client_options(retries: bool) -> Json:
    return {
        "region_name": current_region.get(),
        "endpoint_url": DEAD_ENDPOINT,
        "aws_access_key_id": DUMMY_KEY,
        "aws_secret_access_key": DUMMY_KEY,
        "config": Config(proxies={}, retries=None if retries else {"total_max_attempts": 1}),
    }
