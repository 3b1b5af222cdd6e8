"""Finds the files that a glob or a dataset's folder stands for, and the values in their paths."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from urllib.parse import unquote

from partiql.engine.values.model import Item
from partiql.engine.values.numbers import is_normal
from partiql.formats.errors import TransferError, shown

MAX_GLOB_FILES = 10_000
MAX_GLOB_ENTRIES = 200_000

_has_wildcard = re.compile(r"[*?[]").search
_partition = re.compile(r"([^=]+)=(.*)", re.DOTALL).fullmatch
_NO_VALUE = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_LOGS = ("_delta_log", ".hoodie")


def is_glob(location: str) -> bool:
    return bool(_has_wildcard(location)) and not os.path.lexists(os.path.expanduser(location))


def matches(location: str) -> list[Path]:
    """The path of that name or else, in order, the files that match it as a glob."""
    if "://" in location:
        raise TransferError(f"{shown(location)} is a URL; download it, and name the copy")
    if "\0" in location or not location:
        raise TransferError(f"{shown(location)} is no file's name")
    path = Path(os.path.expanduser(location))
    if not is_glob(location):
        return [path]
    if not (files := _files(glob("", path.parts), location)):
        raise TransferError(f"no file matches {shown(location)}")
    return files


def dataset_files(folder: Path) -> list[Path]:
    """The files of a dataset as Spark, DuckDB or pandas write it; none for any other folder."""
    if logs := [name for name in _LOGS if (folder / name).exists()]:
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


def partition_values(paths: Sequence[Path]) -> dict[Path, Item]:
    """The attributes that folders such as `year=2026` give each file, with one type for each."""
    found = {path: _partitions(path) for path in paths}
    texts = {name for each in found.values() for name in each if not is_normal(each[name])}
    return {
        path: {name: {"S" if name in texts else "N": value} for name, value in each.items()}
        for path, each in found.items()
    }


def _partitions(path: Path) -> dict[str, str]:
    parts = filter(None, map(_partition, path.parent.parts))
    return {unquote(part[1]): unquote(part[2]) for part in parts if part[2] not in _NO_VALUE}


def _files(paths: list[str], location: str) -> list[Path]:
    found = {os.path.realpath(path): path for path in paths if os.path.isfile(path)}
    if len(found) > MAX_GLOB_FILES:
        raise TransferError(f"{shown(location)} matches over {MAX_GLOB_FILES:,} files")
    return sorted(map(Path, found.values()))


def glob(root: str, parts: Sequence[str]) -> list[str]:
    """As `glob.glob`, whose search has no limit and whose `**` follows links in circles."""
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
