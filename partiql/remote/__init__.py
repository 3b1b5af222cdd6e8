"""Real DynamoDB and compatible endpoints, as a backend."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from partiql.engine.errors import EndpointError

if TYPE_CHECKING:
    from partiql.remote.backend import RemoteBackend


def open_remote(url: str, *, eventual: bool = False, **options: Any) -> RemoteBackend:
    """Prepare to reach `dynamodb://REGION` or an http(s) URL. Nothing is sent to it yet."""
    if find_spec("boto3") is None:
        raise EndpointError("A remote database needs boto3: pip install boto3")
    from partiql.remote.backend import RemoteBackend
    from partiql.remote.client import Client

    return RemoteBackend(Client(url, **options), eventual)
