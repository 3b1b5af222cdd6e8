"""Keeps web pages away from a server that checks no credentials."""

import re
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import ip_address

from partiql.engine.errors import AccessDeniedException

_SITE = re.compile(
    r"(?:[a-z][a-z0-9+.-]*://)?(?P<host>[a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::[0-9]{1,5})?"
)


class ForeignRequest(AccessDeniedException):
    status = 403

    @property
    def code(self) -> str:
        return AccessDeniedException.__name__


class Guard:
    """A browser names the page in `Origin`, and in `Host` the name by which it found us, which
    is foreign if the page's own name has been pointed at this machine (DNS rebinding)."""

    def __init__(self, allowed: Iterable[str], check_host: bool) -> None:
        self._origins = {check_site(site) for site in allowed}
        self._hosts = {_host_of(site) for site in self._origins}
        self._check_host = check_host
        self.check = lru_cache(maxsize=64)(self._check)

    def _check(self, host: bytes | None, origin: bytes | None) -> None:
        if origin is not None:
            site = origin.decode("latin-1").lower()
            names = {site, site.partition("://")[2]}
            if not _SITE.fullmatch(site) or self._origins.isdisjoint(names):
                raise _foreign("Origin", site)
        if host is not None and self._check_host:
            site = host.decode("latin-1").lower()
            name = _host_of(site)
            if not is_loopback(name) and name not in self._hosts:
                raise _foreign("Host", site)


def check_site(text: str) -> str:
    """An origin or a host name, in the form that browsers send."""
    site = text.lower().removesuffix("/")
    if not _SITE.fullmatch(site):
        raise ValueError(f"{text!r} is not an origin or host name, such as http://localhost:3000")
    return site


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def _host_of(site: str) -> str:
    match = _SITE.fullmatch(site)
    return match["host"].strip("[]") if match else ""


def _foreign(header: str, site: str) -> ForeignRequest:
    return ForeignRequest(
        f"The {header} {site[:200]!r} is refused. To accept it, name it with --allow-origin"
    )
