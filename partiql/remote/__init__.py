"""Real DynamoDB and compatible endpoints, as a backend."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

from partiql.engine.errors import EndpointError

if TYPE_CHECKING:
    from partiql.remote.backend import RemoteBackend
    from partiql.remote.client import BeforeWrites, ProgressListener, UnitMeter


def open_remote(
    url: str,
    *,
    read_only: bool = False,
    profile: str | None = None,
    eventual: bool = False,
    max_rcu: float | None = None,
    max_wcu: float | None = None,
    progress: ProgressListener = lambda activity, table, done, total: None,
    meter: UnitMeter | None = None,
    before_writes: BeforeWrites | None = None,
) -> RemoteBackend:
    """Prepare to reach `dynamodb://REGION` or an http(s) URL. Nothing is sent to it yet."""
    if find_spec("boto3") is None:
        raise EndpointError("A remote database needs boto3: pip install boto3")
    from partiql.remote.backend import RemoteBackend
    from partiql.remote.client import Client
    from partiql.remote.endpoint import Endpoint
    from partiql.remote.rate_limit import RateLimiter

    limiters = RateLimiter("max_rcu", max_rcu), RateLimiter("max_wcu", max_wcu)
    client = Client(Endpoint(url, profile), *limiters, read_only, progress, meter, before_writes)
    return RemoteBackend(client, eventual)
