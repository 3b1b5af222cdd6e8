"""Writes items as JSON, JSON lines or DynamoDB JSON lines."""

from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from msgspec import Raw
from msgspec.json import encode

from partiql.shell.transfer.escapes import escape_controls
from partiql.shell.transfer.items import Item, Value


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
