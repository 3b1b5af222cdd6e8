"""The open blocks of `intercept_boto3`, and the changes to botocore that last while any is open.

The changes are made to classes, so they reach the clients and sessions that already exist.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from inspect import isawaitable, iscoroutinefunction
from pkgutil import resolve_name
from threading import RLock
from typing import Any
from urllib.parse import urlsplit

from botocore.credentials import Credentials, EnvProvider
from botocore.exceptions import ProfileNotFound

from partiql.botocore_adapter.clients import DUMMY_KEY, SERVICES, share_caches
from partiql.botocore_adapter.environment import restore_environment, shield_children, users_setting
from partiql.botocore_adapter.transport import (
    ROUTE,
    InProcessEndpoint,
    find_endpoint,
    simulated_wait,
    unencoded_request,
)
from partiql.engine.tables.arns import current_region
from partiql.engine.values.model import Json
from partiql.operations import Operations

Origin = tuple[str, str | None, int]
"""A URL's scheme, host and port."""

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
"""The methods that are replaced; None for one that its class only inherited."""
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
    try:
        with _lock:
            if not _blocks:
                _install_patches()
            _blocks = (block, *_blocks) if outermost else (*_blocks, block)
            _update_environment()
        if not outermost:
            for observer in observers:
                observer(database())
        yield
    finally:
        with _lock:
            _blocks = tuple(other for other in _blocks if other is not block)
            if not _blocks:
                _remove_patches()
            _update_environment()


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
    """Raises rather than let a block open from which a call could get out."""
    for owner, path, name, replacement, is_needed in _patched_methods():
        if (original := getattr(owner, name, None)) is not None:
            _originals.append((owner, name, vars(owner).get(name)))
            setattr(owner, name, _method(replacement, original))
        elif is_needed:
            raise RuntimeError(
                f"boto3 cannot be intercepted, since {path} has no {name} in this version. "
                "Upgrade partiql-engine, or install an earlier version of that package"
            )


def _remove_patches() -> None:
    while _originals:
        owner, name, original = _originals.pop()
        if original:
            setattr(owner, name, original)
        else:
            delattr(owner, name)


def _method(replacement: Callable[..., Any], original: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: replacement(original, *args, **kwargs)


@cache
def _patched_methods() -> list[tuple[Any, str, str, Callable[..., Any], bool]]:
    """Each class, or None if it is gone, with its path, a method, its replacement, and whether
    that is needed to keep calls in the process. A replacement is passed the original first."""
    needed: dict[str, Callable[..., Any]] = {
        "botocore.endpoint:Endpoint.make_request": _make_request,
        "botocore.httpsession:URLLib3Session.send": _send,
        "botocore.session:Session.get_config_variable": _setting,
        "botocore.session:Session.get_scoped_config": _profile,
        "botocore.session:Session.get_credentials": _credentials,
        # An older client may hold credentials that fetch new ones when they are read.
        "botocore.credentials:RefreshableCredentials.refresh_needed": lambda *_: False,
    }
    for_speed: dict[str, Callable[..., Any]] = {
        "botocore.client:BaseClient._resolve_endpoint_ruleset": _find_endpoint,
        "botocore.client:BaseClient._convert_to_request_dict": _build_request,
        "botocore.client:BaseClient._register_handlers": _new_client,
        "botocore.client:ClientCreator._create_methods": _client_methods,
        "botocore.loaders:Loader.load_data_with_path": _load_model_file,
        "botocore.loaders:Loader.list_available_services": _load_model_file,
        "botocore.waiter:Waiter.wait": _wait,
    }
    if _find("aiobotocore.session"):
        # aiobotocore overrides these methods with coroutines.
        needed["aiobotocore.httpsession:AIOHTTPSession.send"] = _awaited(_send)
        needed["aiobotocore.session:AioSession.get_credentials"] = _aio_credentials
        if _find("aiobotocore.httpxsession"):
            needed["aiobotocore.httpxsession:HttpxSession.send"] = _awaited(_send)
        for_speed |= {
            "aiobotocore.client:AioBaseClient._resolve_endpoint_ruleset": _awaited(_find_endpoint),
            "aiobotocore.client:AioBaseClient._convert_to_request_dict": _awaited(_build_request),
            "aiobotocore.waiter:AIOWaiter.wait": _awaited(_wait),
        }
    return [
        (_find(path), path, name, replacement, method in needed)
        for method, replacement in (needed | for_speed).items()
        for path, name in [method.rsplit(".", 1)]
    ]


def _find(path: str) -> Any:
    try:
        return resolve_name(path if ":" in path else f"{path}:")
    except (ImportError, AttributeError):
        return None


def _database_for(service_model: Any, endpoint_url: str) -> Operations | None:
    blocks = _blocks
    if not blocks or service_model.service_name not in SERVICES:
        return None
    return None if _is_allowed(endpoint_url) else blocks[-1].database()


def _new_client(original: Any, client: Any) -> None:
    if client.meta.service_model.service_name in SERVICES:
        share_caches(client)
    original(client)


def _find_endpoint(original: Any, client: Any, *args: Any, **kwargs: Any) -> Any:
    db = _database_for(client.meta.service_model, client.meta.endpoint_url)
    return find_endpoint(db, partial(original, client), *args, **kwargs)


def _build_request(original: Any, *args: Any, **kwargs: Any) -> Any:
    return unencoded_request(*args, **kwargs) or original(*args, **kwargs)


def _make_request(original: Any, endpoint: Any, model: Any, request: Json) -> Any:
    db = request["context"].get(ROUTE) or _database_for(model.service_model, endpoint.host)
    if db is None:
        # A mock of that service, such as moto's, may still answer the request.
        return original(endpoint, model, request)
    return _stand_in_for(endpoint.__class__)(endpoint, db, request).make_request(model, request)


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
            "To let an endpoint through, name it in allow=, in pytest's partiql_allow setting, or "
            "in the server's --allow."
        )
    return original(http_session, request)


def _wait(original: Any, waiter: Any, **params: Any) -> Any:
    client = getattr(getattr(waiter._operation_method, "_client_method", None), "__self__", None)
    # A client from `db.boto3_client()` is already routed to its own database.
    if client is None or "get_waiter" in vars(client):
        return original(waiter, **params)
    db = _database_for(client.meta.service_model, client.meta.endpoint_url)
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


async def _aio_credentials(original: Any, session: Any) -> Any:
    from aiobotocore.credentials import AioCredentials

    return session._credentials or AioCredentials(*_default_keys(session))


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


def _awaited(replacement: Callable[..., Any]) -> Callable[..., Any]:
    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        result = replacement(*args, **kwargs)
        return await result if isawaitable(result) else result

    return coroutine
