"""The options of an import, which a query gives as in `read_csv('a.csv', null => '-')`."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, ValidationError, convert

from partiql.formats.errors import Fix, TransferError, shown
from partiql.grammar.tokens import quote_string

Format = Literal["json", "jsonl", "dynamodb-json", "csv", "tsv", "parquet", "ion", "yaml"]
Overwrite = Literal["replace", "merge"] | None
"""What an item does to one that has its key. With None, it is refused."""
_Name = Annotated[str, Meta(min_length=1)]

_typed_name = re.compile(r"(.+?)(?::([SNB]))?", re.DOTALL).fullmatch
_ANY_QUERY = {"format": "jsonl", "encoding": "cp1252", "filename": True}
_CSV_QUERY = _ANY_QUERY | {
    "format": "tsv",
    "separator": ";",
    "header": False,
    "columns": ("id", "name"),
    "decimal": ",",
    "quotes": "literal",
    "text": "zip",
    "null": "-",
}
"""The options that a query takes, each with an example of its value."""


class Options(Struct, frozen=True):
    """What the user said about the files. `partiql import --help` explains each."""

    table: str | None = None
    key: Mapping[str, str | None] = {}
    """The partition key and the sort key, each with its type if one was given."""
    replace: bool = False
    merge: bool = False
    yes: bool = False
    """Whether a table's definition may change in any way, when there is nobody to ask."""
    parameters: Mapping[str, str] = {}
    format: Format | None = None
    encoding: str = "UTF-8"
    separator: str | None = None
    header: bool | None = None
    columns: tuple[_Name, ...] = ()
    decimal: Literal[".", ","] | None = None
    quotes: Literal["enclose", "literal"] | None = None
    text: tuple[str, ...] = ()
    null: tuple[str, ...] = ()
    filename: _Name | None = None
    """The attribute in which each item gets the name of its file."""
    query: str | None = None
    """The location that a query names; None in an import."""
    attributes: frozenset[str] | None = None
    """What a query will look at; None for all. A reader may give more."""

    def __post_init__(self) -> None:
        if self.replace and self.merge:
            raise TransferError("give either replace or merge, but not both")
        if self.separator is not None and not re.fullmatch(r'[^"\r\n\0]', self.separator):
            raise TransferError(f"a separator is one character, not {shown(self.separator)}")
        try:
            "".encode(self.encoding)
        except (LookupError, ValueError):
            raise TransferError(f"{shown(self.encoding)} is no known text encoding") from None

    @property
    def overwrite(self) -> Overwrite:
        return "merge" if self.merge else "replace" if self.replace else None

    def advice(self, fixes: Iterable[Fix]) -> str:
        """The fixes as this user would type them: as flags, or as calls in a query."""
        spelt = self._as_call if self.query else _as_flag
        return ", or ".join(f"{spelt(fix.option, fix.value)} {fix.purpose}" for fix in fixes)

    def _as_call(self, option: str, value: Any) -> str:
        location, usual = self.query or "", Options()
        given = {n: v for n in _CSV_QUERY if (v := getattr(self, n)) != getattr(usual, n)}
        given[option] = (*given.get(option, ()), value) if option in ("text", "null") else value
        format = self.format or ("json" if re.search(r"\.(nd)?json", location) else "csv")
        function = {"jsonl": "json", "dynamodb-json": "json", "tsv": "csv"}.get(format, format)
        arguments = [f"{name} => {_literal(v)}" for name, v in given.items() if v != function]
        return f"read_{function}({', '.join([quote_string(location), *arguments])})"


def _as_flag(option: str, value: Any) -> str:
    if isinstance(value, bool):
        return f"--{option}" if value else f"--no-{option}"
    text = value if isinstance(value, str) else ",".join(value)
    return f"--{option}{'=' if text.startswith('-') else ' '}{shlex.quote(text)}"


def _literal(value: Any) -> str:
    if isinstance(value, tuple):
        return _literal(value[0]) if len(value) == 1 else f"[{', '.join(map(_literal, value))}]"
    return quote_string(value) if isinstance(value, str) else str(value).lower()


def query_options(location: str, names: frozenset[str] | None, given: Mapping[str, Any]) -> Options:
    known = _CSV_QUERY if given.get("format") in (None, "csv", "tsv") else _ANY_QUERY
    fields: dict[str, Any] = {"query": location, "attributes": names}
    for name, value in given.items():
        if name not in known:
            refusal = TransferError(f"there is no option {shown(name)} for this format")
            raise refusal.with_hint(f"The options are {', '.join(known)}.")
        if name in ("columns", "text", "null") and not isinstance(value, list):
            value = parse_names(str(value)) if name == "columns" else [value]
        if name == "null":
            value = [str(mark) if type(mark) is int else mark for mark in value]
        if name == "filename" and isinstance(value, bool):
            value = name if value else None
        try:
            fields[name] = getattr(convert({name: value}, Options), name)
        except ValidationError:
            refusal = TransferError(f"the option {name} cannot be {shown(str(given[name]))}")
            raise refusal.with_hint(f"Write it as in {name} => {_literal(known[name])}.") from None
    return Options(**fields)


def parse_names(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(","))
    if not all(names):
        raise TransferError("expected names with commas between them, as in id,name")
    return names


def parse_key(given: str | Sequence[str]) -> dict[str, str | None]:
    """Read `pk,sk:N`, or the same as a list."""
    names = parse_names(given) if isinstance(given, str) else given
    key = {part[1]: part[2] for part in map(_typed_name, names) if part}
    if len(key) != len(names) or len(key) > 2:
        raise TransferError("expected a partition key and perhaps a sort key, as in pk,sk")
    return key
