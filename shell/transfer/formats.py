"""Chooses the reader for a file by its content."""

import re
from collections.abc import Callable

from partiql.shell.transfer.csv_files import read_csv
from partiql.shell.transfer.datasets import Dataset, Options
from partiql.shell.transfer.errors import ContentError
from partiql.shell.transfer.json_files import read_json
from partiql.shell.transfer.records import starts_ion_record
from partiql.shell.transfer.sources import Source

Reader = Callable[[Source, Options], list[Dataset]]

_HEAD_CHARACTERS = 1 << 16
_starts_json = re.compile(r'(?://.*\s+)*+(?:\{|\[\s*+(?:[-{\["\]0-9/]|\Z))|/\*').match
_starts_yaml = re.compile(r"(?:#.*\s+)*+(?:---|[\w'\"]+:\s)").match
_defines_tables = re.compile(
    r"^(?:AWSTemplateFormatVersion:|Transform:|frameworkVersion:|(?:[Rr]esources|provider):\s*$)"
    r"|^ *KeySchema:",
    re.MULTILINE,
).search


def _read_ion(source: Source, options: Options) -> list[Dataset]:
    from partiql.shell.transfer.ion_files import read_ion

    return read_ion(source, options)


def _read_yaml(source: Source, options: Options) -> list[Dataset]:
    from partiql.shell.transfer.yaml_files import read_yaml

    return read_yaml(source, options)


READERS: dict[str, Reader] = {
    "json": read_json,
    "jsonl": read_json,
    "dynamodb-json": read_json,
    "csv": read_csv,
    "tsv": read_csv,
    "ion": _read_ion,
    "yaml": _read_yaml,
}


def read_file(source: Source, options: Options) -> list[Dataset]:
    """What the file holds. Its items are not read yet."""
    with source.blamed():
        return READERS[options.format or _detect(source)](source, options)


def _detect(source: Source) -> str:
    suffix = source.path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise ContentError("this is a spreadsheet's own format; save the sheet as CSV")
    if suffix == ".sql":
        raise ContentError("this is a script; run it with .read, or with partiql DATABASE FILE")
    with source.text() as text:
        head = text.read(_HEAD_CHARACTERS).lstrip()
    if head.startswith("```"):
        raise ContentError("it starts with a Markdown code fence; remove the lines with ```")
    if starts_ion_record(head):
        return "ion"
    if not head or _starts_json(head):
        return "json"
    if suffix in (".yml", ".yaml") or (_starts_yaml(head) and _defines_tables(head)):
        return "yaml"
    return "csv"
