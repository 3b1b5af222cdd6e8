"""Writes items as CSV.

Quotes mean nothing to other readers, so they can tell an import which text only looks like
something else. A cell such as `[1,2]` needs them anyway, and there the heading's quotes tell.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import IO, TextIO

import msgspec

from partiql.shell.transfer.escapes import escape_controls, guard_formula
from partiql.shell.transfer.items import Item, Value
from partiql.shell.transfer.json_writers import json_text, plain, write_lines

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
