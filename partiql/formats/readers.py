"""Finds what a path holds: chooses a file's reader by its content, and lists a folder's files."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any

from partiql.engine.values.model import Item
from partiql.formats.datasets import Dataset
from partiql.formats.errors import ContentError, TransferError, shown
from partiql.formats.files import Source, plain_name, read_errors
from partiql.formats.json_cursor import open_json
from partiql.formats.locations import dataset_files, is_glob, matches, partition_values
from partiql.formats.records import INCREMENTAL, starts_ion_record
from partiql.formats.templates import lookup

SourceOf = Callable[[Path], Source]

READERS = {
    "json": "json_reader",
    "jsonl": "json_reader",
    "dynamodb-json": "json_reader",
    "csv": "csv_reader",
    "tsv": "csv_reader",
    "parquet": "parquet",
    "ion": "ion_reader",
    "yaml": "definitions",
}
"""The module whose `read` takes each format. It is imported when needed, to start quickly."""

_PARQUET_MAGIC = b"PAR1\x15"
"""With the first byte of a page or a footer, so that no CSV heading matches."""
_other_format = re.compile(
    rb"(?P<Avro>Obj\x01)|(?P<ORC>ORC[\0-\x1f])|(?P<Arrow>ARROW1\0)|(?P<tar>.{257}ustar[\0 ])"
    rb"|(?P<LZ4>\x04\"M\x18)|(?P<Snappy>\xff\x06\0\0sNaPpY)|(?P<RAR>Rar!\x1a)",
    re.DOTALL,
).match
_HEAD_CHARACTERS = 1 << 16
_starts_json = re.compile(r'(?://.*\s+)*+(?:\{|\[\s*+(?:[-{\["\]0-9/]|\Z))|/\*').match
_starts_yaml = re.compile(r"(?:#.*\s+)*+(?:---|[\w'\"]+:\s)").match
_defines_tables = re.compile(
    r"^(?:AWSTemplateFormatVersion:|Transform:|frameworkVersion:|(?:[Rr]esources|provider):\s*$)"
    r"|^ *KeySchema:",
    re.MULTILINE,
).search


_is_terraform = re.compile(r'^resource\s+"aws_dynamodb_table"', re.MULTILINE).search
_TERRAFORM = (
    "this is a Terraform file, which only Terraform can evaluate; run partiql serve, give the aws "
    'provider dummy keys and endpoints { dynamodb = "http://127.0.0.1:8000" }, likewise for iam, '
    "kms and sts, and run terraform apply with -target, since other resources would go to AWS"
)

_FILES = "manifest-files.json"
_SUMMARY = "manifest-summary.json"
_DUMP_SCHEMA = "schema.json"
_MAX_ITEMS = 10**18


def read_locations(locations: Sequence[str], source_of: SourceOf) -> Iterator[list[Dataset]]:
    """What each file, folder or match of a glob holds. Its items are not read yet."""
    with read_errors():
        paths = [path for location in locations for path in matches(location)]
        if (is_set := any(map(is_glob, locations))) and (found := [*filter(is_manifest, paths)]):
            raise TransferError(f"a glob matches {found[0]}; to read that export, name its folder")
        partitions = partition_values(paths)
        # One text file in a folder such as date=2026-01-01 is more likely a backup than a part.
        is_set |= any(each != partitions[paths[0]] for each in partitions.values())
        for path in paths:
            if path.is_dir() or is_manifest(path):
                yield _read_folder(path if path.is_dir() else path.parent, source_of)
            else:
                is_part = is_set or path.suffix == ".parquet"
                yield _read_part(source_of(path), partitions[path] if is_part else {})


def _read_folder(folder: Path, source_of: SourceOf) -> list[Dataset]:
    if export := _export_folder(folder):
        return _read_export(export, source_of)
    if schemas := sorted(folder.glob(_DUMP_SCHEMA)) or sorted(folder.glob(f"*/{_DUMP_SCHEMA}")):
        return [each for schema in schemas for each in _read_dump(schema, source_of)]
    if not (partitions := partition_values(dataset_files(folder))):
        raise TransferError(
            f"{folder} has no {_FILES} or {_DUMP_SCHEMA}, so it is no export to S3 and no "
            f"dynamodump folder, nor is it a dataset; name its files, as in {folder / '*.json'}"
        )
    return [
        replace(each, table=folder.resolve().name)
        for path, values in partitions.items()
        for each in _read_part(source_of(path), values)
    ]


def _read_part(source: Source, partition: Item) -> list[Dataset]:
    return [replace(each, partition=partition) for each in read_file(source)]


def is_manifest(path: Path) -> bool:
    return path.name in (_FILES, _SUMMARY) and path.exists()


def read_file(source: Source) -> list[Dataset]:
    with source.blamed():
        reader = READERS[source.options.format or _detect(source)]
        datasets: list[Dataset] = import_module(f"partiql.formats.{reader}").read(source)
        return datasets


def _detect(source: Source) -> str:
    suffix = plain_name(source.path).suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise ContentError("this is a spreadsheet's own format; save the sheet as CSV")
    if suffix == ".sql":
        raise ContentError("this is a script; run it with .read, or with partiql DATABASE FILE")
    if source.path.name.lower().endswith((".tf", ".tf.json", ".tfstate", ".tofu")):
        raise ContentError(_TERRAFORM)
    with source.content() as content:
        if content.peek().startswith(_PARQUET_MAGIC):
            return "parquet"
        if other := _other_format(content.peek()):
            raise ContentError(f"{other.lastgroup} files are not read; unpack or convert it first")
    with source.text() as text:
        head = text.read(_HEAD_CHARACTERS).lstrip()
    if head.startswith("```"):
        raise ContentError("it starts with a Markdown code fence; remove the lines with ```")
    if _is_terraform(head):
        raise ContentError(_TERRAFORM)
    if starts_ion_record(head):
        return "ion"
    if not head or _starts_json(head):
        return "json"
    if suffix in (".yml", ".yaml") or (_starts_yaml(head) and _defines_tables(head)):
        return "yaml"
    return "csv"


def _read_export(folder: Path, source_of: SourceOf) -> list[Dataset]:
    """An export to S3, whose manifest lists its data files."""
    table = _table_name(source_of(folder / _SUMMARY))
    manifest = source_of(folder / _FILES)
    with manifest.blamed(), open_json(manifest) as cursor:
        files = []
        while cursor.peek():
            files.append(_data_file(folder, cursor.value()))
    datasets = []
    for file, count in files:
        for dataset in read_file(source_of(file)):
            dataset.table, dataset.promised_items = table, count
            datasets.append(dataset)
    return datasets


def _read_dump(schema: Path, source_of: SourceOf) -> list[Dataset]:
    """One table of dynamodump: its description, and a page of scan output in each data file."""
    datasets = read_file(source_of(schema))
    if len(datasets) != 1 or not datasets[0].definition:
        raise TransferError(f"{schema} describes no table, so its folder is not dynamodump's")
    for page in sorted(schema.parent.glob("data/*.json")):
        datasets += [replace(each, table=datasets[0].table) for each in read_file(source_of(page))]
    return datasets


def _export_folder(folder: Path) -> Path | None:
    """The export's own folder, given that or one that `aws s3 sync` left above it."""
    for above in ("", "*/", "AWSDynamoDB/*/"):
        if len(found := sorted(folder.glob(above + _FILES))) == 1:
            return found[0].parent
        if found:
            raise TransferError(
                f"{folder} holds several exports; name one, as in {found[0].parent}"
            )
    return None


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
