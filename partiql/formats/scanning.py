"""Reads the items of a file, a glob or a folder where they are, for `FROM 'file'`."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from partiql.engine.values.model import Item
from partiql.formats.datasets import Keys, Options
from partiql.formats.errors import TransferError, listed, shown
from partiql.formats.files import Source, no_progress, read_errors, refuse_database
from partiql.formats.readers import is_manifest, read_path

MAX_GLOB_FILES = 10_000
MAX_GLOB_ENTRIES = 200_000

_has_wildcard = re.compile(r"[*?[]").search


def read_items(
    location: str, attributes: frozenset[str] | None, warn: Callable[[str], object] | None = None
) -> Iterator[list[Item]]:
    """Batches of canonical items. Attributes other than `attributes` may be left out.

    `warn` is told of the readers' choices. Every fault is a TransferError.
    """

    def source_of(path: Path) -> Source:
        if path.exists() and not path.is_file():
            raise TransferError(f"{path} is no regular file; save what it gives, or import it")
        refuse_database(path)
        return Source(path, str(path), options.encoding, no_progress)

    options = Options(attributes=attributes, hint="A query takes no options; import the file.")
    with read_errors():
        paths = _matches(location)
    for path in paths:
        with read_errors():
            datasets = read_path(path, options, source_of)
        if datasets and not any(dataset.batches for dataset in datasets):
            raise TransferError(f"{path} defines a table, but holds no items")
        if len(tables := {dataset.table: None for dataset in datasets}) > 1:
            raise TransferError(
                f"{path} holds several tables ({listed(map(str, tables))}); import it to query them"
            )
        for dataset in datasets:
            with dataset.source.blamed(options.hint):
                for batch in dataset.read(Keys()):
                    while warn and dataset.notes:
                        warn(f"In {dataset.source.name}, {dataset.notes.pop(0)}.")
                    yield batch.items


def _matches(location: str) -> list[Path]:
    """The path of that name or else, in order, the files that match it as a glob."""
    if "://" in location:
        raise TransferError(f"{shown(location)} is a URL; download it, and name the copy")
    if "\0" in location or not location:
        raise TransferError(f"{shown(location)} is no file's name")
    location = os.path.expanduser(location)
    if os.path.lexists(location) or not _has_wildcard(location):
        return [Path(location)]
    found = {os.path.realpath(path): path for path in _glob(location) if os.path.isfile(path)}
    if not found:
        raise TransferError(f"no file matches {shown(location)}")
    if len(found) > MAX_GLOB_FILES:
        raise TransferError(f"{shown(location)} matches over {MAX_GLOB_FILES:,} files")
    paths = sorted(map(Path, found.values()))
    if manifest := next(filter(is_manifest, paths), None):
        raise TransferError(
            f"{shown(location)} matches {manifest}; to read that export, name its folder"
        )
    return paths


def _glob(pattern: str) -> list[str]:
    """As `glob.glob`, whose search has no limit and whose `**` follows links in circles."""
    seen = 0

    def entries(folder: str) -> Iterator[os.DirEntry[str]]:
        nonlocal seen
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder or ".") as listing:
            for entry in listing:
                if (seen := seen + 1) > MAX_GLOB_ENTRIES:
                    raise TransferError(
                        f"{shown(pattern)} searches over {MAX_GLOB_ENTRIES:,} names; narrow it"
                    )
                yield entry

    parts, paths = Path(pattern).parts, [""]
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
