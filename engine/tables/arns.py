"""Amazon Resource Names. A database is one account, and answers in whatever region is asked."""

import re
from contextvars import ContextVar
from typing import NamedTuple

from partiql.engine.errors import ONE_ERROR, AccessDeniedException, ValidationException

ACCOUNT = "123456789012"

current_region: ContextVar[str] = ContextVar("current_region", default="us-east-1")
current_address: ContextVar[str] = ContextVar("current_address", default="localhost")
"""The host and port by which the caller reached the database."""

_ARN = (
    r"arn:aws[a-z-]*:dynamodb:([^:]*):([^:]*):table/([^/]+)"
    r"(?:/(index|stream|backup|export|import)/([^/]+))?"
)
_ARN_FORMAT = (
    "Valid ARN format is 'arn:<awsPartition>:<vendor>:<region>:<subscriber>:resourceType/"
    "resourceName', where Resource name must have length less than or equal to 255, Resource name "
    "must have length greater than or equal to 3, Resource name must satisfy regular expression "
    "pattern: [a-zA-Z0-9_.-]+"
)


class Arn(NamedTuple):
    """A table or, with a `kind`, its index, stream, backup, export or import `name`."""

    text: str
    region: str
    account: str
    table: str
    kind: str
    name: str

    def check_region(self) -> None:
        if self.region != current_region.get():
            raise ValidationException(f"{ONE_ERROR}Invalid AWS region in '{self.text}'")

    def check_account(self) -> None:
        if self.account != ACCOUNT:
            raise AccessDeniedException(f"Access is denied: {self.text} is in another account")

    @property
    def is_ours(self) -> bool:
        return self.account == ACCOUNT and self.region == current_region.get()


def parse_arn(text: str) -> Arn | None:
    match = re.fullmatch(_ARN, text)
    return Arn(text, *match.groups("")) if match else None


def table_arn(table: str, region: str | None = None) -> str:
    return f"arn:aws:dynamodb:{region or current_region.get()}:{ACCOUNT}:table/{table}"


def stream_arn(table: str, label: str) -> str:
    return f"{table_arn(table)}/stream/{label}"


def table_arn_fault(text: str, other_regions: bool = True) -> str | None:
    """For a text that starts with `arn:` in place of a table's name, the constraint that it breaks,
    if any."""
    match = re.fullmatch(r"arn:aws[a-z-]*:dynamodb:([^:]*):[^:]*:([^/]+)/[\w.-]{3,255}", text, re.A)
    if not match:
        return _ARN_FORMAT
    if match[2] != "table":
        return "Invalid resource type"
    return None if other_regions or match[1] == current_region.get() else "Invalid AWS region"


def table_name_of(name_or_arn: str) -> str:
    """The name in a table's ARN. Other text comes back as it is, for the name rules to judge."""
    if not name_or_arn.startswith("arn:") or not (arn := parse_arn(name_or_arn)) or arn.kind:
        return name_or_arn
    arn.check_region()
    arn.check_account()
    return arn.table
