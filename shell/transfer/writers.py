"""Writes items as JSON, JSON lines, DynamoDB JSON lines or CSV.

The shell prints results with these too, so the module imports little.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, TextIO

import msgspec

from partiql.shell.transfer.escapes import escape_controls, guard_formula

Value = dict[str, Any]
Item = dict[str, Value]
Writer = Callable[[Iterable[Item], TextIO, Sequence[str], bool], int]
Cells = dict[str, str]

_SPOOL_BYTES = 8 << 20
_SPOOL_ROWS = 256
# Any separator that a spreadsheet might split on, or padding that it might trim.
_needs_quotes = re.compile(r'[",;|\t\r\n]|^\s|\s\Z').search
NUMBER = r"[-\u2212]?(?:(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?"
TOTAL = r"(?:grand )?totals?:?"
_may_be_misread = re.compile(f"{NUMBER}|true|false|{TOTAL}|[\\[{{].*", re.IGNORECASE).fullmatch


def write_json(
    items: Iterable[Item], out: TextIO, columns: Sequence[str], open_columns: bool
) -> int:
    count = 0
    for count, item in enumerate(items, 1):
        out.write(("[\n  " if count == 1 else ",\n  ") + _plain_object(item, columns))
    out.write("\n]\n" if count else "[]\n")
    return count


def write_json_lines(
    items: Iterable[Item], out: TextIO, columns: Sequence[str], open_columns: bool
) -> int:
    return _write_lines((_plain_object(item, columns) for item in items), out)


def write_dynamodb_json(
    items: Iterable[Item], out: TextIO, columns: Sequence[str], open_columns: bool
) -> int:
    return _write_lines((json_text({"Item": _in_order(item, columns)}) for item in items), out)


def write_csv(
    items: Iterable[Item], out: TextIO, columns: Sequence[str], open_columns: bool
) -> int:
    rows = ({name: _cell(value) for name, value in item.items()} for item in items)
    if not open_columns:
        return _write_table(rows, out, columns)
    with _spooled(rows) as (names, replayed):
        return _write_table(replayed, out, list(dict.fromkeys([*columns, *names])))


WRITERS: dict[str, Writer] = {
    "json": write_json,
    "jsonl": write_json_lines,
    "dynamodb-json": write_dynamodb_json,
    "csv": write_csv,
}


def json_text(data: object) -> str:
    """One line of JSON, with binary as base64."""
    return escape_controls(msgspec.json.encode(data).decode())


def _write_lines(lines: Iterable[str], out: TextIO) -> int:
    count = 0
    for line in lines:
        out.write(line + "\n")
        count += 1
    return count


def _in_order(item: Item, first: Sequence[str]) -> Item:
    return {name: item[name] for name in first if name in item} | item


def _plain_object(item: Item, first: Sequence[str]) -> str:
    return json_text(_plain({"M": _in_order(item, first)}))


def _plain(value: Value) -> Any:
    """A value for the JSON encoder. Numbers keep their digits and sets their order."""
    ((tag, content),) = value.items()
    match tag:
        case "N":
            return msgspec.Raw(content)
        case "M":
            return {name: _plain(member) for name, member in content.items()}
        case "L":
            return list(map(_plain, content))
        case "NS":
            return list(map(msgspec.Raw, content))
        case "NULL":
            return None
    return content


def _cell(value: Value) -> str:
    ((tag, content),) = value.items()
    match tag:
        case "S":
            return _text_cell(content)
        case "N":
            return str(content)
        case "B":
            return _text_cell(json_text(content).strip('"'))
        case "NULL":
            return ""
    text = json_text(_plain(value))
    return _quoted(text) if _needs_quotes(text) else text


def _text_cell(text: str) -> str:
    """Quotes tell an import that text which looks like something else is text."""
    text = guard_formula(text)
    return _quoted(text) if _needs_quotes(text) or _may_be_misread(text) else text


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _write_table(rows: Iterable[Cells], out: TextIO, columns: Sequence[str]) -> int:
    # A row of one empty cell is spelt out, or readers would skip it as a blank line.
    lines: Iterable[str] = (",".join([row.get(n, "") for n in columns]) or '""' for row in rows)
    header = ",".join(map(_text_cell, columns))
    if out.isatty():
        header, lines = escape_controls(header), map(escape_controls, lines)
    if columns:
        out.write(header + "\n")
    return _write_lines(lines, out)


@contextmanager
def _spooled(rows: Iterator[Cells]) -> Iterator[tuple[Iterable[str], Iterator[Cells]]]:
    """Every name in the rows, and the rows again. Many rows wait on disk."""
    from tempfile import SpooledTemporaryFile

    names: Cells = {}
    with SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        while batch := list(islice(rows, _SPOOL_ROWS)):
            for row in batch:
                names.update(row)
            spool.write(msgspec.json.encode(batch) + b"\n")
        spool.seek(0)
        yield names, (row for line in spool for row in msgspec.json.decode(line))
