"""Writes items as JSON, JSON lines, DynamoDB JSON lines, CSV or TSV.

The shell prints results with these too, so this module imports little.
"""

import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import IO, Any, NamedTuple, Protocol, TextIO

import msgspec
from msgspec import Raw

from partiql.engine.values.model import NULL, Item, Value
from partiql.formats.errors import ContentError
from partiql.formats.escapes import escape_controls, escape_json, guard_formula

TOTAL = r"(?:grand )?totals?:?"

_SPOOL_BYTES = 8 << 20
_BATCH_ROWS = 128
# Any separator that a spreadsheet might split on.
_has_syntax = re.compile(r'[",;|\t\r\n]').search
_FIGURES = r"[-\u2212－(]?[\d.,．\s\u2019]++(?:e[-+]?\d++)?[-)]?"
_may_be_misread = re.compile(
    rf"\s*+(?:[\[{{]|(?:{_FIGURES}|true|false|null|{TOTAL})\s*+\Z)", re.IGNORECASE
).match
_BLANKS = (NULL, {"S": ""}, {"B": b""})
_encode_lines = msgspec.json.Encoder().encode_lines


class Style(NamedTuple):
    header: bool = True
    """CSV and TSV: whether the first row names the columns."""
    formula_guard: bool = True
    """CSV and TSV: whether text that a spreadsheet would run gets an apostrophe before it."""
    keep_types: bool = False
    """Plain JSON: raise TypeLost rather than write a set as a list, or binary as text."""


class TypeLost(ContentError):
    """A value that plain JSON has no type for."""


class Writer(Protocol):
    def __call__(
        self,
        items: Iterable[Item],
        out: TextIO,
        columns: Sequence[str],
        open_columns: bool,
        style: Style = ...,
    ) -> int:
        """Returns the number of items. `columns` come first; if open, the items bring more."""


_USUAL = Style()


def write_json(
    items: Iterable[Item],
    out: TextIO,
    columns: Sequence[str],
    open_columns: bool,
    style: Style = _USUAL,
) -> int:
    count = 0
    for batch in batches(items):
        lines = _json_lines(_plain_items(batch, columns, style.keep_types))
        out.write((",\n  " if count else "[\n  ") + lines[:-1].replace("\n", ",\n  "))
        count += len(batch)
    out.write("\n]\n" if count else "[]\n")
    return count


def write_json_lines(
    items: Iterable[Item],
    out: TextIO,
    columns: Sequence[str],
    open_columns: bool,
    style: Style = _USUAL,
) -> int:
    return _write(
        items, out, lambda batch: _json_lines(_plain_items(batch, columns, style.keep_types))
    )


def write_dynamodb_json(
    items: Iterable[Item],
    out: TextIO,
    columns: Sequence[str],
    open_columns: bool,
    style: Style = _USUAL,
) -> int:
    def lines(batch: list[Item]) -> str:
        return _json_lines([{"Item": item} for item in _in_order(batch, columns)])

    return _write(items, out, lines)


def batches(items: Iterable[Item], size: int = _BATCH_ROWS) -> Iterator[list[Item]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def _write(items: Iterable[Item], out: TextIO, lines: Callable[[list[Item]], str]) -> int:
    count = 0
    for batch in batches(items):
        out.write(lines(batch))
        count += len(batch)
    return count


def _json_lines(records: Sequence[object]) -> str:
    return escape_json(_encode_lines(records))


def json_text(value: Value) -> str:
    """A value as plain JSON. Numbers keep their digits, sets are lists and binary is base64."""
    return _json_lines([_plain(value, False)])[:-1]


def _in_order(items: list[Item], first: Sequence[str]) -> list[Item]:
    """Copies of the items, in which the attributes `first` come first."""
    places, names = dict.fromkeys(first, NULL), set(first)
    return [
        places | item
        if names <= item.keys()
        else {name: NULL for name in first if name in item} | item
        for item in items
    ]


def _plain_items(items: list[Item], first: Sequence[str], keep_types: bool) -> list[Any]:
    records: list[Any] = _in_order(items, first)
    try:
        for record in records:
            for name, value in record.items():
                record[name] = value["S"] if "S" in value else _plain(value, keep_types)
    except TypeLost as error:
        raise TypeLost(str(error), name) from None
    return records


def _plain(value: Value, keep_types: bool) -> Any:
    if "N" in value:
        return Raw(value["N"])
    if "BOOL" in value:
        return value["BOOL"]
    if "M" in value:
        members = {}
        for name, member in value["M"].items():
            members[name] = member["S"] if "S" in member else _plain(member, keep_types)
        return members
    if "L" in value:
        return [each["S"] if "S" in each else _plain(each, keep_types) for each in value["L"]]
    ((tag, content),) = value.items()
    if tag == "NULL":
        return None
    if keep_types and tag != "S":
        raise TypeLost("binary into text" if tag == "B" else "a set into a list")
    return list(map(Raw, content)) if tag == "NS" else content


def write_csv(
    items: Iterable[Item],
    out: TextIO,
    columns: Sequence[str],
    open_columns: bool,
    style: Style = _USUAL,
    separator: str = ",",
) -> int:
    """Quotes mean nothing to other readers, so they can tell an import which cells are text.

    Text that looks like another type is quoted. So is the heading of a column with no other text,
    since a cell such as `[1,2]` has to be quoted whatever its type.
    """
    from tempfile import SpooledTemporaryFile

    guard = guard_formula if style.formula_guard else str
    rest, survey = iter(items), _Survey(columns)
    with SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        surveyed = survey.read(rest, spool, to_the_end=open_columns)
        names = list(survey.names)

        def lines(batch: list[Item]) -> str:
            rows = ([_cell(item.get(name, NULL), guard) for name in names] for item in batch)
            return _csv_lines(rows, separator, out)

        if names and style.header:
            out.write(_csv_lines([survey.headings(guard)], separator, out))
        return _write(chain(surveyed, rest), out, lines)


def needs_quotes(text: str) -> bool:
    """Whether a reader might split or trim the text."""
    return _has_syntax(text) is not None or text != text.strip()


def is_quoted_as_text(text: str) -> bool:
    return needs_quotes(text) or _may_be_misread(text) is not None


class _Survey:
    """What the header must say about the rows."""

    def __init__(self, columns: Sequence[str]) -> None:
        self.names: dict[str, object] = dict.fromkeys(columns)
        self._doubtful: set[str] = set()
        """The columns with text that an import might take for something else."""
        self._evident: set[str] = set()
        """The columns with text that can be nothing else."""

    def read(self, items: Iterator[Item], spool: IO[bytes], to_the_end: bool) -> Iterator[Item]:
        """Returns the items taken. Known columns wait only until each has shown a value."""
        empty, taken = set(self.names), Spool(spool)
        for batch in batches(items):
            for item in batch:
                self.names.update(item)
                for name in item.keys() - self._evident:
                    if text := item[name].get("S"):
                        (self._doubtful if _may_be_misread(text) else self._evident).add(name)
            taken.add(batch)
            empty = {name for name in empty if all(i.get(name, NULL) in _BLANKS for i in batch)}
            if not (to_the_end or empty):
                break
        return chain.from_iterable(taken)

    def headings(self, guard: Callable[[str], str]) -> list[str]:
        marked = self._doubtful - self._evident
        if all(name in marked or needs_quotes(name) for name in self.names):
            # With every heading in quotes, an import would take them for mere habit.
            marked.discard(next(iter(self.names)))
        return [(_quoted if name in marked else _field)(guard(name)) for name in self.names]


class Spool:
    """Keeps batches of items in a file, for a format whose header depends on them all."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._lengths: list[int] = []

    def add(self, batch: list[Item]) -> None:
        self._lengths.append(self._file.write(msgspec.msgpack.encode(batch)))

    def __iter__(self) -> Iterator[list[Item]]:
        self._file.seek(0)
        return (msgspec.msgpack.decode(self._file.read(length)) for length in self._lengths)


def _csv_lines(rows: Iterable[list[str]], separator: str, out: TextIO) -> str:
    # A row of one empty cell is spelt out, or readers would skip it as a blank line.
    text = "".join([(separator.join(row) or '""') + "\n" for row in rows])
    return escape_controls(text) if out.isatty() else text


def _cell(value: Value, guard: Callable[[str], str]) -> str:
    ((tag, content),) = value.items()
    match tag:
        case "S" | "B":
            text = guard(content if tag == "S" else b64encode(content).decode())
            return _quoted(text) if is_quoted_as_text(text) else text
        case "N":
            return str(content)
        case "BOOL":
            return "true" if content else "false"
        case "NULL":
            return ""
    return _field(json_text(value))


def _field(text: str) -> str:
    return _quoted(text) if needs_quotes(text) else text


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


WRITERS: dict[str, Writer] = {
    "json": write_json,
    "jsonl": write_json_lines,
    "dynamodb-json": write_dynamodb_json,
    "csv": write_csv,
    "tsv": partial(write_csv, separator="\t"),
}
