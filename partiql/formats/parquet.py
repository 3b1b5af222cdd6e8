"""Reads and writes Parquet files, a row group at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from tempfile import TemporaryFile
from typing import Any, BinaryIO

from partiql.engine.values.model import Item
from partiql.engine.values.plain import check_plain_item
from partiql.formats.arrow import Survey, library
from partiql.formats.arrow_values import Converter
from partiql.formats.datasets import Batch, Dataset, check_batch
from partiql.formats.errors import ContentError
from partiql.formats.files import MAX_COLUMNS, RecordTooLong, Source
from partiql.formats.writers import Spool, batches

MAX_FOOTER_BYTES = 64 << 20
MAX_GROUP_BYTES = 1 << 30
MAX_LIST_VALUES = 50_000_000
MAX_ROWS_PER_BYTE = 10_000

_BATCH_ROWS = 2048
_BATCH_VALUES = 100_000
_SPLIT = "write it with smaller row groups"
_WRITTEN_BATCH_ROWS = 512
_BATCH_BYTES = 16 << 20
_WRITTEN_GROUP_ROWS = 100_000
_WRITTEN_GROUP_BYTES = 64 << 20


def read(source: Source) -> list[Dataset]:
    source.unit = "row"
    return [Dataset(source, lambda keys: _batches(source))]


def _batches(source: Source) -> Iterator[Batch]:
    attributes, size, row = source.options.attributes, source.path.stat().st_size, 1
    with source.path.open("rb") as handle, _arrow_errors():
        open_file = _open(handle, size)
        file = open_file()
        names = [n for n in file.schema_arrow.names if attributes is None or n in attributes]
        # Read as nanoseconds, an INT96 time wraps round outside the years 1677 to 2262.
        has_int96 = any(leaf.physical_type == "INT96" for leaf in file.schema)
        files = [file, open_file(coerce_int96_timestamp_unit="us")] if has_int96 else [file]
        convert = Converter(file).records
        for group in range(file.num_row_groups):
            count = _rows_at_once(file.metadata.row_group(group))
            readings = [each.iter_batches(count, [group], names, False) for each in files]
            for same_batch in zip(*readings, strict=True):
                source.line = 0
                rows = reduce(_unwrapped_times, map(convert, same_batch))
                yield check_batch(source, rows, range(row, row + len(rows)), check_plain_item)
                row += len(rows)
                source.progress(
                    source.name, size * (row - 1) // (file.metadata.num_rows or 1), size
                )


def _unwrapped_times(fine: Any, coarse: Any) -> Any:
    """Of a value read in nanoseconds and in microseconds, the first wherever it is right."""
    if isinstance(fine, list):
        return list(map(_unwrapped_times, fine, coarse))
    if isinstance(fine, dict):
        return dict(zip(coarse, map(_unwrapped_times, fine.values(), coarse.values()), strict=True))
    return fine if isinstance(fine, str) and fine[:19] == coarse[:19] else coarse


def _open(handle: BinaryIO, size: int) -> Callable[..., Any]:
    """Checks the limits, and returns a function that opens the file."""
    parquet = library("pyarrow.parquet")
    handle.seek(max(size - 8, 0))
    footer, magic = int.from_bytes(handle.read(4), "little"), handle.read(4)
    if magic != b"PAR1":
        raise ContentError("it does not end as a Parquet file does; is it cut short, or packed?")
    if footer > MAX_FOOTER_BYTES:
        raise ContentError(f"its metadata is over {MAX_FOOTER_BYTES >> 20} MB long")
    metadata = parquet.read_metadata(handle)
    if metadata.num_columns > MAX_COLUMNS:
        raise ContentError(f"it has over {MAX_COLUMNS:,} columns")
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    if sum(group.num_rows for group in groups) > size * MAX_ROWS_PER_BYTE:
        raise ContentError(f"it claims over {MAX_ROWS_PER_BYTE:,} rows for each of its bytes")
    repeated = set()
    for group in groups:
        chunks = _chunks(group)
        if sum(chunk.total_uncompressed_size for chunk in chunks) > MAX_GROUP_BYTES:
            raise ContentError(f"a row group unpacks to over {MAX_GROUP_BYTES >> 30} GB; {_SPLIT}")
        if sum(chunk.num_values - group.num_rows for chunk in chunks) > MAX_LIST_VALUES:
            raise ContentError(
                f"a row group's lists hold over {MAX_LIST_VALUES:,} values; {_SPLIT}"
            )
        repeated |= {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page}
    # Unpacked, a dictionary's one long text could fill the memory many times over.
    return partial(
        parquet.ParquetFile,
        handle,
        metadata=metadata,
        read_dictionary=list(repeated),
        buffer_size=1 << 20,
        pre_buffer=False,
    )


def _chunks(group: Any) -> list[Any]:
    return list(map(group.column, range(group.num_columns)))


def _rows_at_once(group: Any) -> int:
    chunks, rows = _chunks(group), group.num_rows
    by_bytes = _BATCH_BYTES * rows // (1 + sum(chunk.total_uncompressed_size for chunk in chunks))
    by_values = _BATCH_VALUES * rows // (1 + sum(chunk.num_values for chunk in chunks))
    return int(max(1, min(_BATCH_ROWS, by_bytes, by_values)))


@contextmanager
def _arrow_errors() -> Iterator[None]:
    pa = library("pyarrow")
    try:
        yield
    except MemoryError:
        raise RecordTooLong from None
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise ContentError(f"not valid Parquet: {error}") from None


def write(items: Iterable[Item], out: BinaryIO, columns: Sequence[str]) -> int:
    """The schema depends on every item, so they wait in a temporary file. Returns their number."""
    pa, parquet = library("pyarrow"), library("pyarrow.parquet")
    survey, count = Survey(columns), 0
    with TemporaryFile() as file:
        spool = Spool[list[Item]](file)
        for batch in batches(items, _WRITTEN_BATCH_ROWS):
            survey.add(batch)
            spool.add(batch)
            count += len(batch)
        with parquet.ParquetWriter(out, survey.schema, compression="zstd") as writer:
            for group in _groups(map(survey.table, spool)):
                writer.write_table(pa.concat_tables(group))
    return count


def _groups(tables: Iterable[Any]) -> Iterator[list[Any]]:
    group, rows, size = [], 0, 0
    for table in tables:
        group.append(table)
        rows, size = rows + table.num_rows, size + table.nbytes
        if rows >= _WRITTEN_GROUP_ROWS or size >= _WRITTEN_GROUP_BYTES:
            yield group
            group, rows, size = [], 0, 0
    if group:
        yield group
