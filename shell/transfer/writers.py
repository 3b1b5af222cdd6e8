"""The formats for programs. The shell prints results with these too, so they import little."""

from collections.abc import Callable, Iterable, Sequence
from typing import TextIO

from partiql.shell.transfer.csv_writer import write_csv
from partiql.shell.transfer.items import Item
from partiql.shell.transfer.json_writers import write_dynamodb_json, write_json, write_json_lines

Writer = Callable[[Iterable[Item], TextIO, Sequence[str], bool], int]
"""Takes the first columns and whether the items bring more, and returns the number of items."""

WRITERS: dict[str, Writer] = {
    "json": write_json,
    "jsonl": write_json_lines,
    "dynamodb-json": write_dynamodb_json,
    "csv": write_csv,
}
