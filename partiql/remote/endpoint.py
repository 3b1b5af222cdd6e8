"""From a URL and a profile to boto3's clients, and the credentials that they sign with."""

import re
from contextlib import suppress
from ipaddress import ip_address
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import boto3
from botocore.config import Config
from botocore.credentials import Credentials, EnvProvider
from botocore.exceptions import BotoCoreError
from botocore.session import Session

from partiql.engine.errors import EndpointError, UnknownOperationException

WORKERS = 16
"""The most requests that one statement has under way."""

_SERVICES = ("dynamodb", "dynamodbstreams")
_DEFAULT_REGION = "us-east-1"
_REGION_IN_HOST = re.compile(r"\.([a-z]+(?:-[a-z]+)+-[0-9]+)\.")
_DUMMY = Credentials("partiql", "partiql")
_CONFIG = Config(
    # The SDK would send a write again whose reply was lost. Only this mode raises on a bad CRC.
    retries={"mode": "legacy", "total_max_attempts": 1},
    connect_timeout=5,
    read_timeout=30,
    max_pool_connections=2 * WORKERS,
)


class Endpoint:
    def __init__(self, url: str, profile: str | None) -> None:
        parts = _split(url)
        self.location = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        """The URL without its credentials."""
        try:
            self._session = Session(profile=profile)
            self._clients = self._connect(parts)
        except (BotoCoreError, ValueError) as error:
            raise EndpointError(f"Cannot open {self.location}: {error}") from None

    def _connect(self, parts: SplitResult) -> list[Any]:
        session, host = self._session, parts.hostname or ""
        options: dict[str, Any] = {"region_name": host, "config": _CONFIG}
        if parts.scheme != "dynamodb":
            named = _REGION_IN_HOST.search(host)
            region = named[1] if named else session.get_config_variable("region")
            options |= {"endpoint_url": self.location, "region_name": region or _DEFAULT_REGION}
        if _is_loopback(host):
            options["config"] = _CONFIG.merge(Config(proxies={}, defaults_mode="legacy"))
            session.get_component("credential_provider").remove("iam-role")
            if not session.profile:
                keys = EnvProvider().load() or _DUMMY
                session.set_credentials(keys.access_key, keys.secret_key, keys.token)
        if parts.username:
            session.set_credentials(unquote(parts.username), unquote(parts.password or ""))
        if session.get_credentials() is None:
            raise EndpointError(
                f"No AWS credentials were found for {self.location}. Choose a profile, or set "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        factory = boto3.Session(botocore_session=session)
        return [factory.client(service, **options) for service in _SERVICES]

    def method(self, operation: str) -> Any:
        for client in self._clients:
            for name, served in client.meta.method_to_api_mapping.items():
                if served == operation:
                    return getattr(client, name)
        raise UnknownOperationException(f"{operation} is not supported")

    def without_credentials(self, text: str) -> str:
        """An endpoint that rejects a signature may quote the request, session token and all."""
        with suppress(Exception):  # Keys that cannot be fetched were in no request.
            for secret in filter(None, self._session.get_credentials().get_frozen_credentials()):
                text = re.sub(rf"(?<!\w){re.escape(secret.strip())}(?!\w)", "***", text)
        return text

    def close(self) -> None:
        for client in self._clients:
            client.close()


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


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
