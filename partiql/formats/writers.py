"""Writes items as JSON, JSON lines, DynamoDB JSON lines or CSV.

The shell prints results with these too, so this module imports little.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import IO, Any, TextIO

import msgspec
from msgspec import Raw
from msgspec.json import encode

from partiql.engine.values.model import Item, Value
from partiql.formats.escapes import escape_controls, guard_formula


def write_json(
    items: Iterable[Item], out: TextIO, columns: Sequence[str], open_columns: bool
) -> int:
    count = 0
    for count, item in enumerate(items, 1):
        out.write(("[\n  " if count == 1 else ",\n  ") + json_text(_plain_map(item, columns)))
    out.write("\n]\n" if count else "[]\n")
    return count


def write_json_lines(
    items: Iterable[Item], out: TextIO, columns: Sequence[str], open_columns: bool
) -> int:
    return write_lines((json_text(_plain_map(item, columns)) for item in items), out)


def write_dynamodb_json(
    items: Iterable[Item], out: TextIO, columns: Sequence[str], open_columns: bool
) -> int:
    records = ({"Item": _places(item, columns) | item} for item in items)
    return write_lines(map(json_text, records), out)


def write_lines(lines: Iterable[str], out: TextIO) -> int:
    count = 0
    for line in lines:
        out.write(line + "\n")
        count += 1
    return count


def json_text(data: object) -> str:
    """One line of JSON, with binary as base64."""
    return escape_controls(encode(data).decode())


def plain(value: Value) -> Any:
    """A value for `json_text`. Numbers keep their digits and sets their order."""
    (tag,) = value
    content = value[tag]
    match tag:
        case "N":
            return Raw(content)
        case "M":
            return _plain_map(content)
        case "L":
            return list(map(plain, content))
        case "NS":
            return list(map(Raw, content))
        case "NULL":
            return None
    return content


def _plain_map(members: Item, first: Sequence[str] = ()) -> dict[str, Any]:
    result = _places(members, first) if first else {}
    for name, member in members.items():
        result[name] = member["S"] if "S" in member else plain(member)
    return result


def _places(item: Item, first: Sequence[str]) -> dict[str, Any]:
    """A dict that holds the places of the attributes that come first."""
    places: dict[str, Any] = {}
    for name in first:
        if name in item:
            places[name] = None
    return places


TOTAL = r"(?:grand )?totals?:?"

_SPOOL_BYTES = 8 << 20
_BATCH_ROWS = 256
# Any separator that a spreadsheet might split on.
_has_syntax = re.compile(r'[",;|\t\r\n]').search
_FIGURES = r"[-\u2212－(]?[\d.,．\s\u2019]++(?:e[-+]?\d++)?[-)]?"
_may_be_misread = re.compile(
    rf"\s*+(?:[\[{{]|(?:{_FIGURES}|true|false|{TOTAL})\s*+\Z)", re.IGNORECASE
).match


def write_csv(
    items: Iterable[Item], out: TextIO, columns: Sequence[str], open_columns: bool
) -> int:
    from tempfile import SpooledTemporaryFile

    items, survey = iter(items), _Survey(columns)
    with SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        survey.read(items, spool, to_the_end=open_columns)
        rows = chain(_replayed(spool), map(_cells, items))
        names, header = list(survey.names), survey.header()
        # A row of one empty cell is spelt out, or readers would skip it as a blank line.
        lines: Iterable[str] = (",".join([row.get(n, "") for n in names]) or '""' for row in rows)
        if out.isatty():
            header, lines = escape_controls(header), map(escape_controls, lines)
        if names:
            out.write(header + "\n")
        return write_lines(lines, out)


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
        self._always_quoted: set[str] = set()
        """The columns with text whose quotes tell nothing, so that only the heading can."""

    def read(self, items: Iterator[Item], spool: IO[bytes], to_the_end: bool) -> None:
        """Known columns need not wait for the last row, only until each has shown a value."""
        empty = set(self.names)
        while batch := list(islice(items, _BATCH_ROWS)):
            for item in batch:
                self.names.update(item)
                for name in item.keys() - self._evident:
                    if text := item[name].get("S"):
                        (self._doubtful if _may_be_misread(text) else self._evident).add(name)
                        if needs_quotes(text):
                            self._always_quoted.add(name)
            rows = list(map(_cells, batch))
            spool.write(msgspec.json.encode(rows) + b"\n")
            empty = {name for name in empty if not any(row.get(name) for row in rows)}
            if not (to_the_end or empty):
                return

    def header(self) -> str:
        marked = self._doubtful - self._evident
        names = list(self.names)
        if names and names[0] in marked and all(n in marked or needs_quotes(n) for n in names):
            # One stays bare, to show that not everything is put in quotes.
            spare = [n for n in names if not needs_quotes(n)] or names
            marked.discard(min(spare, key=self._always_quoted.__contains__))
        headings = ((guard_formula(name), name in marked) for name in self.names)
        return ",".join(_quoted(text) if mark else _field(text) for text, mark in headings)


def _replayed(spool: IO[bytes]) -> Iterator[dict[str, str]]:
    spool.seek(0)
    return chain.from_iterable(map(msgspec.json.decode, spool))


def _cells(item: Item) -> dict[str, str]:
    return {name: _cell(value) for name, value in item.items()}


def _cell(value: Value) -> str:
    (tag,) = value
    match tag:
        case "S":
            return _text_cell(value[tag])
        case "N":
            return str(value[tag])
        case "B":
            return _text_cell(json_text(value[tag]).strip('"'))
        case "NULL":
            return ""
    return _field(json_text(plain(value)))


def _text_cell(text: str) -> str:
    text = guard_formula(text)
    return _quoted(text) if is_quoted_as_text(text) else text


def _field(text: str) -> str:
    return _quoted(text) if needs_quotes(text) else text


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


Writer = Callable[[Iterable[Item], TextIO, Sequence[str], bool], int]
"""Takes the first columns and whether the items bring more, and returns the number of items."""

WRITERS: dict[str, Writer] = {
    "json": write_json,
    "jsonl": write_json_lines,
    "dynamodb-json": write_dynamodb_json,
    "csv": write_csv,
}
