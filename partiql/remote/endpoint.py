"""Makes boto3's clients for a URL and a profile, and finds the credentials that they sign with."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import RLock
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import boto3
from botocore import xform_name
from botocore.config import Config
from botocore.credentials import Credentials, EnvProvider
from botocore.exceptions import BotoCoreError, ClientError
from botocore.session import Session

from partiql.engine.errors import EndpointError, UnknownOperationException
from partiql.engine.storage.locks import synchronized
from partiql.remote.rate_limit import WORKERS
from partiql.wire import is_loopback

RENEW_CREDENTIALS = "Sign in again, as with `aws sso login`, or replace the expired keys."

_SERVICES = ("dynamodb", "dynamodbstreams")
_DEFAULT_REGION = "us-east-1"
_REGION_IN_HOST = re.compile(r"\.([a-z]+(?:-[a-z]+)+-[0-9]+)\.")
_DUMMY = Credentials("partiql", "partiql")
_CONFIG = Config(
    # The SDK's own retries would apply a write twice if its reply was lost. The legacy mode is
    # the only one that raises when a reply has a bad checksum.
    retries={"mode": "legacy", "total_max_attempts": 1},
    connect_timeout=5,
    read_timeout=30,
    max_pool_connections=2 * WORKERS,
)


class Endpoint:
    def __init__(self, url: str, profile: str | None) -> None:
        self._url, self._profile = _split(url), profile
        self._lock = RLock()
        self.location = _without_keys(self._url)
        """The URL in use, without any credentials."""
        self._open()
        if self._url.scheme == "dynamodb":
            # AWS_ENDPOINT_URL, or a profile's `endpoint_url`, sends a region's requests elsewhere.
            config = Config(ignore_configured_endpoint_urls=True)
            usual = self.session.create_client("dynamodb", self._url.hostname, config=config)
            if (in_use := self._clients[0].meta.endpoint_url) != usual.meta.endpoint_url:
                self.location = _without_keys(urlsplit(in_use))

    def method(self, operation: str) -> Any:
        """The boto3 method of an operation, such as `put_item` for PutItem."""
        # botocore refreshes credentials as it signs. Done here, a failure to get them cannot be
        # taken for a failure of the request.
        with self._reporting("Cannot get credentials for", RENEW_CREDENTIALS):
            self.session.get_credentials().get_frozen_credentials()
        for client in self._clients:
            if client.meta.method_to_api_mapping.get(name := xform_name(operation)) == operation:
                return getattr(client, name)
        raise UnknownOperationException(f"{operation} is not supported")

    @synchronized
    def renew(self, expired: Session) -> None:
        """Look for credentials again, unless another thread just has. botocore reads keys from a
        file or the environment only once, though a login tool may since have replaced them."""
        if self.session is expired:
            self._open()

    def without_credentials(self, text: str) -> str:
        """An endpoint that rejects a signature may quote the request, session token and all."""
        with suppress(Exception):  # Keys that cannot be fetched were in no request.
            keys = self.session.get_credentials().get_frozen_credentials()
            for secret in filter(None, keys):
                text = re.sub(rf"(?<!\w){re.escape(secret.strip())}(?!\w)", "***", text)
        return text

    def close(self) -> None:
        for client in self._clients:
            client.close()

    def _open(self) -> None:
        with self._reporting("Cannot open"):
            session = Session(profile=self._profile)
            self._clients = self._connect(session)
            self.session = session

    def _connect(self, session: Session) -> list[Any]:
        url, host = self._url, self._url.hostname or ""
        options: dict[str, Any] = {"region_name": host, "config": _CONFIG}
        if url.scheme != "dynamodb":
            named = _REGION_IN_HOST.search(host)
            region = named[1] if named else session.get_config_variable("region")
            options |= {"endpoint_url": self.location, "region_name": region or _DEFAULT_REGION}
        if is_loopback(host):  # A local server needs no proxy, real keys or metadata service.
            options["config"] = _CONFIG.merge(Config(proxies={}, defaults_mode="legacy"))
            session.get_component("credential_provider").remove("iam-role")
            if not (session.profile or url.username):
                keys = EnvProvider().load() or _DUMMY
                session.set_credentials(keys.access_key, keys.secret_key, keys.token)
        if url.username:
            session.set_credentials(unquote(url.username), unquote(url.password or ""))
        if session.get_credentials() is None:
            raise EndpointError(
                f"No AWS credentials were found for {self.location}. Choose a profile, or set "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        factory = boto3.Session(botocore_session=session)
        return [factory.client(service, **options) for service in _SERVICES]

    @contextmanager
    def _reporting(self, failure: str, hint: str | None = None) -> Iterator[None]:
        try:
            yield
        except RuntimeError:  # botocore has no class of its own for this.
            message = f"The credentials for {self.location} have expired"
            raise EndpointError(message).with_hint(RENEW_CREDENTIALS) from None
        except (BotoCoreError, ClientError, OSError, ValueError) as error:
            raise EndpointError(f"{failure} {self.location}: {error}").with_hint(hint) from None


def _without_keys(url: SplitResult) -> str:
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def _split(url: str) -> SplitResult:
    """A URL that is refused is not repeated, since there is no telling which part is secret."""
    with suppress(ValueError):
        parts = urlsplit(url)
        is_aws = parts.scheme == "dynamodb" and parts.port is None and parts.path in ("", "/")
        is_http = parts.scheme in ("http", "https") and parts.port != 0 and "@" not in parts.path
        if (is_aws or is_http) and parts.hostname and not (parts.query or parts.fragment):
            return parts
    raise EndpointError(
        "A remote database is dynamodb://REGION, http://HOST[:PORT] or https://HOST[:PORT]"
    )
