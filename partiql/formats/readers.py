"""Chooses the reader for a file by its content, and finds the files of an export's folder."""

import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import Any

from partiql.formats.csv_reader import read_csv
from partiql.formats.errors import ContentError, TransferError, shown
from partiql.formats.files import Source
from partiql.formats.json_cursor import open_json
from partiql.formats.json_reader import read_json
from partiql.formats.model import Dataset, Options
from partiql.formats.records import INCREMENTAL, starts_ion_record
from partiql.formats.templates import lookup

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
    from partiql.formats.ion_reader import read_ion

    return read_ion(source, options)


def _read_yaml(source: Source, options: Options) -> list[Dataset]:
    from partiql.formats.yaml_reader import read_yaml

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


_FILES = "manifest-files.json"
_SUMMARY = "manifest-summary.json"
_MAX_ITEMS = 10**18


def is_export(path: Path) -> bool:
    return path.is_dir() or (path.name in (_FILES, _SUMMARY) and path.exists())


def read_export(
    path: Path, source_of: Callable[[Path], Source], read: Callable[[Source], list[Dataset]]
) -> list[Dataset]:
    folder = _export_folder(path if path.is_dir() else path.parent)
    table = _table_name(source_of(folder / _SUMMARY))
    manifest = source_of(folder / _FILES)
    with manifest.blamed(), open_json(manifest) as cursor:
        files = []
        while cursor.peek():
            files.append(_data_file(folder, cursor.value()))
    datasets = []
    for file, count in files:
        for dataset in read(source_of(file)):
            dataset.table, dataset.promised_items = table, count
            datasets.append(dataset)
    return datasets


def _export_folder(folder: Path) -> Path:
    """The export's own folder, given that or one that `aws s3 sync` left above it."""
    for above in ("", "*/", "AWSDynamoDB/*/"):
        if len(found := sorted(folder.glob(above + _FILES))) == 1:
            return found[0].parent
        if found:
            raise TransferError(
                f"{folder} holds several exports; name one, as in {found[0].parent}"
            )
    raise TransferError(
        f"{folder} has no {_FILES}, so it is no S3 export; name the files to import"
    )


def _table_name(source: Source) -> str:
    """The exported table's name; without a summary, the folder's."""
    summary = None
    with source.blamed():
        if source.path.exists():
            with open_json(source) as cursor:
                summary = cursor.value()
        source.line = 0
        if lookup(summary, "exportType") == "INCREMENTAL_EXPORT":
            raise ContentError(INCREMENTAL)
    return str(lookup(summary, "tableArn") or source.path.resolve().parent.name).rpartition("/")[2]


def _data_file(folder: Path, entry: Any) -> tuple[Path, int | None]:
    """A manifest's entry as a file in the folder, and the number of items in it."""
    key, count = lookup(entry, "dataFileS3Key"), lookup(entry, "itemCount")
    if not isinstance(key, str) or not key.isprintable():
        raise ContentError("this entry has no dataFileS3Key")
    path = PurePosixPath(key)
    file = folder / "data" / path.name
    if ".." in path.parts or not file.resolve().is_relative_to(folder.resolve()):
        raise ContentError(f"{shown(key)} is outside the export's folder")
    if not file.is_file():
        raise ContentError(f"the export is incomplete: {file} is missing")
    is_count = isinstance(count, Decimal) and count.is_finite() and 0 <= count < _MAX_ITEMS
    return file, int(count) if is_count else None
