"""The AWS settings that a child process inherits while boto3 is intercepted.

The patches do not reach a child. So it gets keys that AWS refuses, and a configuration file that
has none of the user's profiles and gives DynamoDB an endpoint where nothing listens. An endpoint
in a file ranks below any in the environment or in code, so a child can still be sent to a server.
"""

import atexit
import os
import shlex
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from partiql.botocore_adapter.clients import DUMMY_KEY
from partiql.botocore_adapter.transport import DEAD_ENDPOINT
from partiql.engine.tables.arns import current_region

_KEYS = {"AWS_ACCESS_KEY_ID": DUMMY_KEY, "AWS_SECRET_ACCESS_KEY": DUMMY_KEY}
_FILES = {
    "config_file": ("AWS_CONFIG_FILE", "~/.aws/config"),
    "credentials_file": ("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
}
"""By botocore's name for the setting: its variable, and its default."""
_FOLDER_PREFIX = "partiql-child-"
_USERS = "PARTIQL_USERS_"
"""Prefixes the variables that keep the user's own paths. Workers of pytest-xdist inherit them."""

_replaced: dict[str, tuple[str | None, str]] = {}
"""For each variable that was changed: the user's value, and ours."""


def shield_children(keep_keys: bool) -> None:
    """`keep_keys` leaves the environment's keys, which an allowed endpoint may want."""
    if not _replaced:
        profile = os.environ.get("AWS_DEFAULT_PROFILE") or os.environ.get("AWS_PROFILE")
        for setting, (variable, default) in _FILES.items():
            _replace(_USERS + variable, users_setting(setting, os.environ.get(variable, default)))
            _replace(variable, os.path.join(_folder(profile or "default"), setting))
    for variable, dummy in _KEYS.items():
        if keep_keys:
            _restore(variable)
        elif variable not in _replaced:
            _replace(variable, dummy)


def restore_environment() -> None:
    for variable in list(_replaced):
        _restore(variable)


def users_setting(setting: str, value: str) -> str:
    """This process goes on reading the user's own files, for the region and other settings."""
    if setting in _FILES and _FOLDER_PREFIX in str(value):
        variable, default = _FILES[setting]
        return os.environ.get(_USERS + variable, default)
    return value


def _replace(variable: str, value: str) -> None:
    _replaced[variable] = os.environ.get(variable), value
    os.environ[variable] = value


def _restore(variable: str) -> None:
    if variable not in _replaced:
        return
    users, ours = _replaced.pop(variable)
    # Any other value was set since by someone else, such as pytest's monkeypatch.
    if os.environ.get(variable) == ours:
        if users is None:
            del os.environ[variable]
        else:
            os.environ[variable] = users


@cache
def _folder(profile: str) -> str:
    """It holds the configuration file. The credentials file is left missing."""
    settings = (
        f"services = nowhere\nregion = {current_region.get()}\n"
        f"aws_access_key_id = {DUMMY_KEY}\naws_secret_access_key = {DUMMY_KEY}\n"
    )
    names = {"default", "default" if profile == "default" else f"profile {shlex.quote(profile)}"}
    endpoints = "".join(
        f"{service} =\n  endpoint_url = {DEAD_ENDPOINT}\n"
        for service in ("dynamodb", "dynamodb_streams")
    )
    text = "".join(f"[{name}]\n{settings}" for name in names) + f"[services nowhere]\n{endpoints}"
    folder = TemporaryDirectory(prefix=_FOLDER_PREFIX)
    atexit.register(folder.cleanup)
    Path(folder.name, "config_file").write_text(text, "utf-8")
    return folder.name
