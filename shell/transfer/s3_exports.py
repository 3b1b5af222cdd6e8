"""Finds the data files of an export to S3 by its manifests."""

from collections.abc import Callable
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import Any

from partiql.shell.transfer.datasets import Dataset
from partiql.shell.transfer.errors import ContentError, TransferError, shown
from partiql.shell.transfer.json_text import open_json
from partiql.shell.transfer.records import INCREMENTAL
from partiql.shell.transfer.sources import Source
from partiql.shell.transfer.templates import lookup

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
