"""The open blocks of `intercept_boto3`, and the changes to botocore that last while any is open.

The changes are made to classes, so they reach the clients and sessions that already exist.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from inspect import isawaitable, iscoroutinefunction
from threading import RLock
from typing import Any
from urllib.parse import urlsplit

from botocore.client import BaseClient, ClientCreator
from botocore.credentials import Credentials, EnvProvider, RefreshableCredentials
from botocore.endpoint import Endpoint
from botocore.exceptions import ProfileNotFound
from botocore.httpsession import URLLib3Session
from botocore.loaders import Loader
from botocore.session import Session
from botocore.waiter import Waiter

from partiql.botocore_adapter.clients import DUMMY_KEY, SERVICES, share_caches
from partiql.botocore_adapter.environment import restore_environment, shield_children, users_setting
from partiql.botocore_adapter.transport import (
    ROUTE,
    InProcessEndpoint,
    direct_request,
    route_to,
    simulated_wait,
)
from partiql.engine.tables.arns import current_region
from partiql.engine.values.model import Json
from partiql.operations import Operations

Origin = tuple[str, str | None, int]
"""A URL's scheme, host and port."""
Patch = tuple[type, str, Callable[..., Any]]
"""A class, the name of a method, and its replacement, which is passed the original first."""

_DEFAULT_PORTS = {"http": 80, "https": 443}


class NetworkBlockedError(RuntimeError):
    """Under `intercept_boto3`, a client of another service tried to send a request."""


@dataclass(eq=False)
class _Block:
    database: Callable[[], Operations]
    allowed: frozenset[Origin]


_lock = RLock()
_blocks: tuple[_Block, ...] = ()
"""For the whole process, the innermost last. It is replaced whole, so readers need no lock."""
_originals: list[tuple[type, str, Any]] = []
_loaded: dict[tuple[Any, ...], Any] = {}
"""What botocore has read or built from its model files, for all sessions."""

observers: list[Callable[[Operations], None]] = []
"""Each is told the database of every block that opens. pytest's options use this."""


@contextmanager
def intercepting(
    database: Callable[[], Operations], allowed: frozenset[Origin], outermost: bool = False
) -> Iterator[None]:
    """Open a block. `database` is asked at each call. Blocks may close in any order.

    An `outermost` block goes beneath those that are open, and so serves only when they are not.
    """
    global _blocks
    block = _Block(database, allowed)
    with _lock:
        if not _blocks:
            _install_patches()
        _blocks = (block, *_blocks) if outermost else (*_blocks, block)
        _update_environment()
    try:
        if not outermost:
            for observer in observers:
                observer(database())
        yield
    finally:
        with _lock:
            _blocks = tuple(other for other in _blocks if other is not block)
            _update_environment()
            if not _blocks:
                _remove_patches()


def intercepted_databases() -> list[Operations]:
    return [block.database() for block in _blocks]


def parse_allowed(urls: str | Iterable[str]) -> frozenset[Origin]:
    origins = set()
    for url in [urls] if isinstance(urls, str) else urls:
        origin = scheme, host, _ = _origin(url)
        if scheme not in _DEFAULT_PORTS or not host:
            raise ValueError(f"Name an endpoint to allow as in http://127.0.0.1:9000, not {url!r}")
        origins.add(origin)
    return frozenset(origins)


def _origin(url: str) -> Origin:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme, 0)


def _is_allowed(url: str) -> bool:
    return any(block.allowed and _origin(url) in block.allowed for block in _blocks)


def _update_environment() -> None:
    if _blocks:
        shield_children(keep_keys=any(block.allowed for block in _blocks))
    else:
        restore_environment()


def _install_patches() -> None:
    for owner, name, replacement in _patches():
        original = vars(owner)[name]
        _originals.append((owner, name, original))
        setattr(owner, name, _method(replacement, original))


def _method(replacement: Callable[..., Any], original: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: replacement(original, *args, **kwargs)


def _remove_patches() -> None:
    while _originals:
        setattr(*_originals.pop())


@cache
def _patches() -> list[Patch]:
    patches: list[Patch] = [
        (BaseClient, "_resolve_endpoint_ruleset", _find_endpoint),
        (BaseClient, "_convert_to_request_dict", _build_request),
        (Endpoint, "make_request", _make_request),
        (URLLib3Session, "send", _send),
        (Waiter, "wait", _wait),
        (Session, "get_config_variable", _setting),
        (Session, "get_scoped_config", _profile),
        (Session, "get_credentials", _credentials),
        # An older client may hold credentials that fetch new ones when they are read.
        (RefreshableCredentials, "refresh_needed", lambda *_: False),
        # These only make new sessions and clients cheaper.
        (BaseClient, "_register_handlers", _new_client),
        (Loader, "load_data_with_path", _load_model_file),
        (Loader, "list_available_services", _load_model_file),
        (ClientCreator, "_create_methods", _client_methods),
    ]
    with suppress(ImportError):
        patches += _aiobotocore_patches()
    return patches


def _database_for(client: Any) -> Operations | None:
    blocks = _blocks
    if not blocks or client.meta.service_model.service_name not in SERVICES:
        return None
    return None if _is_allowed(client.meta.endpoint_url) else blocks[-1].database()


def _new_client(original: Any, client: Any) -> None:
    if client.meta.service_model.service_name in SERVICES:
        share_caches(client)
    original(client)


def _find_endpoint(original: Any, client: Any, *args: Any, **kwargs: Any) -> Any:
    db = _database_for(client)
    return original(client, *args, **kwargs) if db is None else route_to(db, *args, **kwargs)


def _build_request(original: Any, *args: Any, **kwargs: Any) -> Any:
    return direct_request(*args, **kwargs) or original(*args, **kwargs)


def _make_request(original: Any, endpoint: Any, model: Any, request: Json) -> Any:
    if ROUTE not in request["context"]:
        return original(endpoint, model, request)  # A mock of that service may yet take it.
    stand_in = _stand_in_for(endpoint.__class__)
    return stand_in(endpoint, request["context"]).make_request(model, request)


@cache
def _stand_in_for(endpoint_class: Any) -> type[InProcessEndpoint]:
    if not iscoroutinefunction(endpoint_class._send):
        return InProcessEndpoint
    from partiql.botocore_adapter.aio import AioInProcessEndpoint

    return AioInProcessEndpoint


def _send(original: Any, http_session: Any, request: Any) -> Any:
    if not _is_allowed(request.url):
        raise NetworkBlockedError(
            f"Only DynamoDB is served here; nothing was sent to {request.url.partition('?')[0]}. "
            "To let an endpoint through, name it in allow= or in pytest's partiql_allow setting."
        )
    return original(http_session, request)


def _wait(original: Any, waiter: Any, **params: Any) -> Any:
    client = getattr(getattr(waiter._operation_method, "_client_method", None), "__self__", None)
    # A client that is attached to one database has made its own arrangement.
    db = _database_for(client) if client and "get_waiter" not in vars(client) else None
    return simulated_wait(db, original, waiter, **params) if db else original(waiter, **params)


def _setting(original: Any, session: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    setting = users_setting(name, original(session, name, *args, **kwargs))
    return current_region.get() if name == "region" and not setting else setting


def _profile(original: Any, session: Any) -> Any:
    try:
        return original(session)
    except ProfileNotFound:
        return {}


def _credentials(original: Any, session: Any) -> Any:
    return session._credentials or Credentials(*_default_keys(session))


def _default_keys(session: Any) -> tuple[str, str, str | None]:
    """Dummy keys, unless an allowed endpoint may want those of the environment or the profile."""
    if not any(block.allowed for block in _blocks):
        return DUMMY_KEY, DUMMY_KEY, None
    if "profile" not in session.instance_variables() and (found := EnvProvider().load()):
        return found.access_key, found.secret_key, found.token
    profile = session.get_scoped_config()
    return (
        profile.get("aws_access_key_id", DUMMY_KEY),
        profile.get("aws_secret_access_key", DUMMY_KEY),
        profile.get("aws_session_token"),
    )


def _load_model_file(original: Any, loader: Any, *args: Any, **kwargs: Any) -> Any:
    """Every new session would read the same files again, which takes longer than most tests."""
    key = (original, *loader.search_paths, *args, *kwargs.values())
    if key not in _loaded:
        _loaded[key] = original(loader, *args, **kwargs)
    return _loaded[key]


def _client_methods(original: Any, creator: Any, service_model: Any) -> Any:
    key = (original, type(creator), service_model.service_name, service_model.api_version)
    if key not in _loaded:
        _loaded[key] = original(creator, service_model)
    return dict(_loaded[key])


def _aiobotocore_patches() -> list[Patch]:
    """The same changes for the methods that aiobotocore overrides with coroutines."""
    from aiobotocore.client import AioBaseClient
    from aiobotocore.credentials import AioCredentials
    from aiobotocore.httpsession import AIOHTTPSession
    from aiobotocore.session import AioSession
    from aiobotocore.waiter import AIOWaiter

    async def credentials(original: Any, session: Any) -> Any:
        return session._credentials or AioCredentials(*_default_keys(session))

    patches: list[Patch] = [
        (AioBaseClient, "_resolve_endpoint_ruleset", _awaited(_find_endpoint)),
        (AioBaseClient, "_convert_to_request_dict", _awaited(_build_request)),
        (AIOHTTPSession, "send", _awaited(_send)),
        (AIOWaiter, "wait", _awaited(_wait)),
        (AioSession, "get_credentials", credentials),
    ]
    with suppress(ImportError):
        from aiobotocore.httpxsession import HttpxSession

        patches.append((HttpxSession, "send", _awaited(_send)))
    return patches


def _awaited(replacement: Callable[..., Any]) -> Callable[..., Any]:
    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        result = replacement(*args, **kwargs)
        return await result if isawaitable(result) else result

    return coroutine
