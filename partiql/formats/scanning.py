"""Reads the items of a file, a glob or a folder where they are, for `FROM 'file'`."""

import os
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any

from partiql.engine.tables.chunks import Chunk
from partiql.engine.values.model import Item
from partiql.engine.values.plain import MISSING
from partiql.formats.datasets import ColumnBatch, Content, Keys
from partiql.formats.errors import TransferError, listed
from partiql.formats.files import InputFile, no_progress, read_errors, refuse_database
from partiql.formats.options import query_options
from partiql.formats.readers import glob, is_manifest, matches, read_locations

_CHUNK_ITEMS, _CHUNK_BYTES = 256, 1 << 20
_FINE_TICK_NS = 50_000_000
_COARSE_TICK_NS = 2_000_000_000
"""Some file systems keep whole seconds, and FAT only every other one."""


def read_chunks(
    location: str,
    attributes: frozenset[str] | None,
    warn: Callable[[str], object],
    options: Mapping[str, Any],
) -> Iterator[Chunk]:
    """The items at a location, numbered from 1. Others than `attributes` may be left out.

    `warn` is told of the readers' choices. Every fault is a TransferError.
    """
    checked, count = query_options(location, attributes, options), 0

    def open_input(path: Path) -> InputFile:
        if path.exists() and not path.is_file():
            raise TransferError(f"{path} is no regular file; save what it gives, or import it")
        refuse_database(path)
        return InputFile(path, str(path), checked, no_progress)

    for datasets in read_locations([location], open_input):
        if datasets and not any(dataset.content for dataset in datasets):
            raise TransferError(f"{datasets[0].source.name} defines a table, but holds no items")
        if len(tables := {dataset.table: None for dataset in datasets}) > 1:
            raise TransferError(
                f"{location} holds several tables ({listed(map(str, tables))}); import it to "
                "query them"
            )
        for dataset in datasets:
            source = dataset.source
            with source.locating_errors():
                for part in _gathered(dataset.read(Keys())):
                    while source.notes:
                        warn(f"In {source.name}, {source.notes.pop(0)}.")
                    size = part.count if isinstance(part, ColumnBatch) else len(part)
                    numbers = range(count + 1, (count := count + size) + 1)
                    if isinstance(part, ColumnBatch):
                        absent = dict.fromkeys(attributes or (), [MISSING] * size)
                        yield Chunk((), numbers, plain=absent | part.values)
                    else:
                        yield Chunk(part, numbers)


def _gathered(content: Content) -> Iterator[list[Item] | ColumnBatch]:
    """Columns as they come, and items in lists that take little memory."""
    items, size = list[Item](), 0
    for part in content:
        is_full = len(items) == _CHUNK_ITEMS or size > _CHUNK_BYTES
        if items and (is_full or type(part) is ColumnBatch):
            yield items
            items, size = [], 0
        if isinstance(part, ColumnBatch):
            yield part
        else:
            items.append(part[0])
            size += part[1]
    if items:
        yield items


def file_version(location: str) -> Hashable | None:
    """A token that changes whenever what `read_chunks` gives may have; None if none can tell.

    A second write within one tick of the clock leaves a file's times as they are, so a file that
    has only just changed has no version.
    """
    now, version = time.time_ns(), []
    try:
        with read_errors():
            for name in _names(location):
                status = os.stat(name)
                times = status.st_mtime_ns, status.st_ctime_ns
                tick = _FINE_TICK_NS if max(times) % 10**7 else _COARSE_TICK_NS
                if now - max(times) < tick or (os.path.islink(name) and os.path.isdir(name)):
                    return None
                version.append((name, status.st_dev, status.st_ino, status.st_size, *times))
    except TransferError:
        return None
    return tuple(version)


def file_size(location: str) -> int:
    """The bytes of all the files at a location."""
    with read_errors():
        return sum(map(os.path.getsize, filter(os.path.isfile, _names(location))))


def _names(location: str) -> Iterator[str]:
    for match in matches(location):
        path = str(match.parent if is_manifest(match) else match)
        yield from sorted(glob(path, ["**"])) if os.path.isdir(path) else [path]
