"""Turns a location into datasets: finds its files, and chooses each one's reader by its content.

A location is a file, a glob, or the folder of an export to S3, of dynamodump or of a dataset.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from msgspec.structs import replace

from partiql.engine.values.model import Item
from partiql.engine.values.numbers import is_normal
from partiql.formats.datasets import Dataset
from partiql.formats.definitions import member_at
from partiql.formats.errors import INCREMENTAL, ContentError, TransferError, shown
from partiql.formats.files import ION_RECORD_START, InputFile, plain_name, read_errors
from partiql.formats.json_values import open_json

OpenInput = Callable[[Path], InputFile]

READERS = {
    **dict.fromkeys(("json", "jsonl", "dynamodb-json"), "json_reader"),
    **dict.fromkeys(("csv", "tsv"), "csv_reader"),
    "parquet": "parquet",
    "ion": "ion_reader",
    "yaml": "templates",
}
"""The module whose `read` takes each format. It is imported when needed, to start quickly."""

_PARQUET_MAGIC = b"PAR1\x15"
"""It includes the first byte of a page or a footer, so that a CSV heading `PAR1` does not match."""
_other_format = re.compile(
    rb"(?P<Avro>Obj\x01)|(?P<ORC>ORC[\0-\x1f])|(?P<Arrow>ARROW1\0)|(?P<tar>.{257}ustar[\0 ])"
    rb"|(?P<LZ4>\x04\"M\x18)|(?P<Snappy>\xff\x06\0\0sNaPpY)|(?P<RAR>Rar!\x1a)",
    re.DOTALL,
).match
_HEAD_CHARACTERS = 1 << 16
_starts_json = re.compile(r'(?>(?://.*\s+)*)(?:\{|\[\s*+(?:[-{\["\]0-9/]|\Z))|/\*').match
_starts_yaml = re.compile(r"(?>(?:#.*\s+)*)(?:---|[\w'\"]+:\s)").match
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
MAX_GLOB_FILES = 10_000
MAX_GLOB_ENTRIES = 200_000
_has_wildcard = re.compile(r"[*?[]").search
_partition = re.compile(r"([^=]+)=(.*)", re.DOTALL).fullmatch
_NULL_PARTITIONS = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_TABLE_LOGS = ("_delta_log", ".hoodie")


def read_locations(locations: Sequence[str], open_input: OpenInput) -> Iterator[list[Dataset]]:
    """What each file, folder or match of a glob holds. Its items are not read yet."""
    with read_errors():
        paths = [path for location in locations for path in matches(location)]
        is_dataset = any(map(_is_glob, locations))
        if is_dataset and (found := [*filter(is_manifest, paths)]):
            raise TransferError(f"a glob matches {found[0]}; to read that export, name its folder")
        partitions = _partition_values(paths)
        # One text file in a folder such as date=2026-01-01 is more likely a backup than a part.
        is_dataset |= any(each != partitions[paths[0]] for each in partitions.values())
        for path in paths:
            if path.is_dir() or is_manifest(path):
                yield _read_folder(path if path.is_dir() else path.parent, open_input)
            else:
                is_part = is_dataset or path.suffix == ".parquet"
                yield _read_file(open_input(path), partition=partitions[path] if is_part else {})


def _read_folder(folder: Path, open_input: OpenInput) -> list[Dataset]:
    if export := _export_folder(folder):
        return _read_export(export, open_input)
    if schemas := sorted(folder.glob(_DUMP_SCHEMA)) or sorted(folder.glob(f"*/{_DUMP_SCHEMA}")):
        return [each for schema in schemas for each in _read_dump(schema, open_input)]
    if not (partitions := _partition_values(_dataset_files(folder))):
        raise TransferError(
            f"{folder} has no {_FILES} or {_DUMP_SCHEMA}, so it is no export to S3 and no "
            f"dynamodump folder, nor is it a dataset; name its files, as in {folder / '*.json'}"
        )
    return [
        dataset
        for path, values in partitions.items()
        for dataset in _read_file(open_input(path), table=folder.resolve().name, partition=values)
    ]


def is_manifest(path: Path) -> bool:
    return path.name in (_FILES, _SUMMARY) and path.exists()


def _read_file(source: InputFile, **known: Any) -> list[Dataset]:
    """`known` are fields of the datasets that the file's folder gives, such as the table."""
    with source.locating_errors():
        reader = READERS[source.options.format or _detect(source)]
        datasets = import_module(f"partiql.formats.{reader}").read(source)
    return [replace(dataset, **known) for dataset in datasets]


def _detect(source: InputFile) -> str:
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
    if ION_RECORD_START.match(head):
        return "ion"
    if not head or _starts_json(head):
        return "json"
    if suffix in (".yml", ".yaml") or (_starts_yaml(head) and _defines_tables(head)):
        return "yaml"
    return "csv"


def _read_export(folder: Path, open_input: OpenInput) -> list[Dataset]:
    """An export to S3, whose manifest lists its data files."""
    table = _table_name(open_input(folder / _SUMMARY))
    manifest = open_input(folder / _FILES)
    with manifest.locating_errors(), open_json(manifest) as cursor:
        files = []
        while cursor.peek():
            files.append(_data_file(folder, cursor.value()))
    return [
        dataset
        for file, count in files
        for dataset in _read_file(open_input(file), table=table, promised_items=count)
    ]


def _read_dump(schema: Path, open_input: OpenInput) -> list[Dataset]:
    """One table of dynamodump: its description, and a page of scan output in each data file."""
    datasets = _read_file(open_input(schema))
    if len(datasets) != 1 or not datasets[0].definition:
        raise TransferError(f"{schema} describes no table, so its folder is not dynamodump's")
    for page in sorted(schema.parent.glob("data/*.json")):
        datasets += _read_file(open_input(page), table=datasets[0].table)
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


def _table_name(source: InputFile) -> str:
    """The exported table's name; without a summary, the folder's."""
    summary = None
    with source.locating_errors():
        if source.path.exists():
            with open_json(source) as cursor:
                summary = cursor.value()
        source.line = 0
        if member_at(summary, "exportType") == "INCREMENTAL_EXPORT":
            raise ContentError(INCREMENTAL)
    arn_or_folder = member_at(summary, "tableArn") or source.path.resolve().parent.name
    return str(arn_or_folder).rpartition("/")[2]


def _data_file(folder: Path, entry: Any) -> tuple[Path, int | None]:
    """A manifest's entry as a file in the folder, and the number of items in it."""
    key, count = member_at(entry, "dataFileS3Key"), member_at(entry, "itemCount")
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


# Globs and datasets.


def _is_glob(location: str) -> bool:
    return bool(_has_wildcard(location)) and not os.path.lexists(os.path.expanduser(location))


def matches(location: str) -> list[Path]:
    """The path of that name or else, in order, the files that match it as a glob."""
    if "://" in location:
        raise TransferError(f"{shown(location)} is a URL; download it, and name the copy")
    if "\0" in location or not location:
        raise TransferError(f"{shown(location)} is no file's name")
    path = Path(os.path.expanduser(location))
    if not _is_glob(location):
        return [path]
    if not (files := _files(glob("", path.parts), location)):
        raise TransferError(f"no file matches {shown(location)}")
    return files


def _dataset_files(folder: Path) -> list[Path]:
    """The files of a dataset as Spark, DuckDB or pandas write it; none for any other folder."""
    if logs := [name for name in _TABLE_LOGS if (folder / name).exists()]:
        raise TransferError(
            f"{folder} is a Delta or Hudi table, and only its {logs[0]} knows which of the files "
            "are current; export it as Parquet"
        )
    # Names such as _SUCCESS and _temporary belong to the program that wrote it.
    files = [
        path
        for path in _files(glob(str(folder), ["**"]), str(folder))
        if not any(part[0] == "_" and "=" not in part for part in path.relative_to(folder).parts)
    ]
    return files if all(path.suffix == ".parquet" or _partitions(path) for path in files) else []


def _partition_values(paths: Sequence[Path]) -> dict[Path, Item]:
    """The attributes that folders such as `year=2026` give each file, with one type for each."""
    found = {path: _partitions(path) for path in paths}
    texts = {name for each in found.values() for name in each if not is_normal(each[name])}
    return {
        path: {name: {"S" if name in texts else "N": value} for name, value in each.items()}
        for path, each in found.items()
    }


def _partitions(path: Path) -> dict[str, str]:
    parts = filter(None, map(_partition, path.parent.parts))
    return {unquote(part[1]): unquote(part[2]) for part in parts if part[2] not in _NULL_PARTITIONS}


def _files(paths: list[str], location: str) -> list[Path]:
    found = {os.path.realpath(path): path for path in paths if os.path.isfile(path)}
    if len(found) > MAX_GLOB_FILES:
        raise TransferError(f"{shown(location)} matches over {MAX_GLOB_FILES:,} files")
    return sorted(map(Path, found.values()))


def glob(root: str, parts: Sequence[str]) -> list[str]:
    """As `glob.glob`, but the search has a limit, and `**` follows no links, which could loop."""
    seen, paths = 0, [root]

    def entries(folder: str) -> Iterator[os.DirEntry[str]]:
        nonlocal seen
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder or ".") as listing:
            for entry in listing:
                if (seen := seen + 1) > MAX_GLOB_ENTRIES:
                    pattern = shown(os.path.join(root, *parts))
                    raise TransferError(f"{pattern} searches over {MAX_GLOB_ENTRIES:,} names")
                yield entry

    for part in (*parts, "*") if parts[-1] == "**" else parts:
        if part == "**":
            for folder in paths:  # The list grows as subfolders are found.
                paths += [
                    os.path.join(folder, entry.name)
                    for entry in entries(folder)
                    if entry.is_dir(follow_symlinks=False) and not entry.name.startswith(".")
                ]
        elif _has_wildcard(part):
            paths = [
                os.path.join(folder, entry.name)
                for folder in paths
                for entry in entries(folder)
                if fnmatch(entry.name, part) and (part[0] == "." or entry.name[0] != ".")
            ]
        else:
            paths = [os.path.join(folder, part) for folder in paths]
    return paths
