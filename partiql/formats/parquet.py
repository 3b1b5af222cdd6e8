"""Reads Parquet files a row group at a time, and turns their Arrow columns into plain values."""

import json
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import partial, reduce
from itertools import islice
from typing import Any, BinaryIO
from uuid import UUID

from partiql.engine.values.model import Json
from partiql.engine.values.numbers import number_text
from partiql.engine.values.plain import MISSING
from partiql.formats.arrow import JSON_TEXT, MARK, SET, library
from partiql.formats.datasets import Content, Dataset, from_columns, records_of
from partiql.formats.errors import ContentError, shown
from partiql.formats.files import MAX_COLUMNS, InputFile, RecordTooLong
from partiql.formats.json_values import DECODER

MAX_FOOTER_BYTES = 64 << 20
MAX_GROUP_BYTES = 1 << 30
MAX_LIST_VALUES = 50_000_000
MAX_ROWS_PER_BYTE = 10_000

_BATCH_ROWS, _BATCH_VALUES, _BATCH_BYTES = 2048, 100_000, 16 << 20
"""What a batch should hold, going by the averages of its row group."""
_MAX_BATCH_VALUES, _MAX_BATCH_BYTES = 4_000_000, 1 << 30
"""What one column of a batch may really hold, in case a few rows are far above the average."""
_SPLIT = "write it with smaller row groups"
_UNKNOWN = {"BSON", "GEOMETRY", "GEOGRAPHY", "UNDEFINED"}
"""Parquet's types that are stored as bytes, and have no counterpart."""
_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_LATEST_SECOND = 10**12
"""In the year 33658. Arrow cannot spell times much beyond it, and may silently wrap them round."""


def read(source: InputFile) -> list[Dataset]:
    source.unit = "row"
    return [Dataset(source, lambda keys: _content(source))]


def _content(source: InputFile) -> Content:
    attributes, size, row = source.options.attributes, source.path.stat().st_size, 1
    with source.path.open("rb") as handle, _arrow_errors():
        open_file = _open(handle, size)
        file = open_file()
        total_rows = file.metadata.num_rows
        names = [n for n in file.schema_arrow.names if attributes is None or n in attributes]
        # Read as nanoseconds, an INT96 time wraps round outside the years 1677 to 2262. So a file
        # that has such times is also read in microseconds.
        has_int96 = any(leaf.physical_type == "INT96" for leaf in file.schema)
        files = [file, open_file(coerce_int96_timestamp_unit="us")] if has_int96 else [file]
        convert = _Converter(file).columns
        for group in range(file.num_row_groups):
            count = _rows_at_once(file.metadata.row_group(group))
            readers = [each.iter_batches(count, [group], names, False) for each in files]
            for same_batch in zip(*readers, strict=True):
                source.line = 0
                columns = reduce(_best_times, map(convert, same_batch))
                rows = range(row, row := row + same_batch[0].num_rows)
                yield from from_columns(source, same_batch[0].schema.names, columns, rows)
                source.progress(source.name, size * (row - 1) // max(total_rows, 1), size)


def _best_times(fine: Any, coarse: Any) -> Any:
    """Given a value read in nanoseconds and in microseconds, keep each time that did not wrap."""
    if isinstance(fine, list):
        return list(map(_best_times, fine, coarse))
    if isinstance(fine, dict):
        return dict(zip(coarse, map(_best_times, fine.values(), coarse.values()), strict=True))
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
    dictionaries = set()
    for group in groups:
        chunks = _chunks(group)
        if sum(chunk.total_uncompressed_size for chunk in chunks) > MAX_GROUP_BYTES:
            raise ContentError(f"a row group unpacks to over {MAX_GROUP_BYTES >> 30} GB; {_SPLIT}")
        if sum(chunk.num_values - group.num_rows for chunk in chunks) > MAX_LIST_VALUES:
            raise ContentError(
                f"a row group's lists hold over {MAX_LIST_VALUES:,} values; {_SPLIT}"
            )
        dictionaries |= {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page}
    # These columns stay dictionaries, since one long text in every row could fill the memory.
    return partial(
        parquet.ParquetFile,
        handle,
        metadata=metadata,
        read_dictionary=list(dictionaries),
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


class _Converter:
    """Gives the plain values of Arrow columns, or refuses a type by its name."""

    def __init__(self, file: Any) -> None:
        self._pa, self._compute = library("pyarrow"), library("pyarrow.compute")
        self._is_from_duckdb = (file.metadata.created_by or "").startswith("DuckDB")
        leaves = ((leaf.path, _annotation(leaf)) for leaf in file.schema)
        self._leaves = [leaf for leaf in leaves if leaf[1] in ("INTERVAL", "ENUM", *_UNKNOWN)]
        self._annotations: set[str] = set()
        """Parquet's own types in the current column, since Arrow gives some of them as bytes."""

    def columns(self, batch: Any) -> list[list[Any]]:
        columns = []
        for field, array in zip(batch.schema, batch.columns, strict=True):
            own = f"{field.name}."
            self._annotations = {kind for path, kind in self._leaves if f"{path}.".startswith(own)}
            try:
                columns.append(self._members(field, array))
            except ContentError as error:
                raise ContentError(str(error), field.name) from None
        return columns

    def _members(self, field: Any, array: Any) -> list[Any]:
        """A null in a column or a struct is an absent attribute, while NaN is NULL."""
        return _where_valid(array, self._values(field, array), MISSING)

    def _values(self, field: Any, array: Any) -> list[Any]:
        pa, type, metadata = self._pa, array.type, field.metadata or {}
        if pa.types.is_dictionary(type):
            return self._looked_up(field, array)
        if isinstance(type, pa.BaseExtensionType) or b"ARROW:extension:name" in metadata:
            return self._extension(field, array)
        if pa.types.is_struct(type):
            if str(type).startswith("struct<metadata: binary not null, value: binary"):
                raise _no_type("Parquet's VARIANT")
            columns = map(self._members, type, array.flatten())
            return _where_valid(array, records_of([f.name for f in type], columns, len(array)))
        if pa.types.is_map(type):
            entries = array.cast(pa.list_(pa.struct([type.key_field, type.item_field])))
            as_map = partial(_map, type.key_field.name, type.item_field.name)
            return [each if each is None else as_map(each) for each in self._values(field, entries)]
        if pa.types.is_nested(type):
            if len(flat := array.flatten()) > _MAX_BATCH_VALUES:
                raise RecordTooLong
            elements = iter(self._values(type.value_field, flat))
            gather = _set if metadata.get(MARK) == SET else list
            lengths = self._compute.list_value_length(array).to_pylist()
            return [None if n is None else gather(islice(elements, n)) for n in lengths]
        if metadata.get(MARK) == JSON_TEXT:
            return [each and _document(each) for each in array.to_pylist()]
        return self._times(array) if pa.types.is_temporal(type) else self._scalars(array)

    def _looked_up(self, field: Any, array: Any) -> list[Any]:
        """Rows share one Python value, so a long text that repeats takes its memory only once."""
        used = array.indices.drop_null().unique()
        if array.type.value_type in (self._pa.string(), self._pa.binary()):
            lengths = self._compute.binary_length(array.dictionary).take(array.indices)
            if (self._compute.sum(lengths).as_py() or 0) > _MAX_BATCH_BYTES:
                raise RecordTooLong
        values = self._values(field, array.dictionary.take(used))
        by_index = dict(zip(used.to_pylist(), values, strict=True))
        return list(map(by_index.get, array.indices.to_pylist()))

    def _extension(self, field: Any, array: Any) -> list[Any]:
        """A type that no imported library knows is named only in the field's metadata."""
        metadata, storage = field.metadata or {}, getattr(array, "storage", array)
        name = getattr(array.type, "extension_name", None) or metadata[b"ARROW:extension:name"]
        name = name if isinstance(name, str) else name.decode()
        if name == "arrow.uuid":
            return [each and str(UUID(bytes=each)) for each in storage.to_pylist()]
        if name == "arrow.json":
            return [each and _document(each) for each in storage.to_pylist()]
        if name != "pandas.period":
            raise _no_type(f"the Arrow extension {shown(name)}")
        freq = (
            getattr(array.type, "freq", None)
            or json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
        )
        period = partial(library("pandas").Period, freq=freq)
        return [None if n is None else str(period(ordinal=n)) for n in storage.to_pylist()]

    def _scalars(self, array: Any) -> list[Any]:
        pa, type = self._pa, array.type
        if pa.types.is_floating(type):
            # As text, a float32 is its own shortest decimal, and not that of a float64.
            texts = array.cast(pa.float32() if type == pa.float16() else type).cast(pa.string())
            return [None if each in (None, "nan") else Decimal(each) for each in texts.to_pylist()]
        if pa.types.is_decimal(type):  # Arrow's own way to make Decimals is far slower.
            return [each and Decimal(each) for each in array.cast(pa.string()).to_pylist()]
        values: list[Any] = array.to_pylist()
        if type == pa.binary(12) and "INTERVAL" in self._annotations:
            return [each and _duration(3, *struct.unpack("<3I", each)) for each in values]
        if type in (pa.binary(), pa.large_binary()):
            if unknown := self._annotations & _UNKNOWN:
                raise _no_type(f"Parquet's {min(unknown)}")
            if "ENUM" in self._annotations:
                return [None if each is None else each.decode() for each in values]
        return values

    def _times(self, array: Any) -> list[Any]:
        pa, type = self._pa, array.type
        counts = array.view(pa.int64() if type.bit_width == 64 else pa.int32()).to_pylist()
        if pa.types.is_duration(type):
            return [None if n is None else _duration(_DIGITS[type.unit], 0, 0, n) for n in counts]
        is_instant = pa.types.is_timestamp(type)
        texts = (array.cast(pa.timestamp(type.unit)) if is_instant else array).cast(pa.string())
        zone = "Z" if is_instant and type.tz else ""
        # Infinity is the largest count. In nanoseconds that is also pandas' last valid time.
        unit, largest = getattr(type, "unit", "s"), 2 ** (type.bit_width - 1) - 1
        infinities = {largest: "infinity", -largest: "-infinity"}
        infinities = infinities if unit != "ns" or self._is_from_duckdb else {}

        def iso(count: int | None, text: str) -> str | None:
            if count is None or count in infinities:
                return infinities.get(count or 0)
            if text[0] == "<" or abs(count) > _LATEST_SECOND * 10 ** _DIGITS[unit]:
                raise ContentError(f"{count} is out of the range of an Arrow {type}")
            whole, _, fraction = text.partition(".")
            return (text if fraction.strip("0") else whole).replace(" ", "T") + zone

        return list(map(iso, counts, texts.to_pylist()))


def _annotation(leaf: Any) -> str:
    return str("INTERVAL" if leaf.converted_type == "INTERVAL" else leaf.logical_type.type)


def _where_valid(array: Any, values: list[Any], other: Any = None) -> list[Any]:
    if not array.null_count:
        return values
    pairs = zip(values, array.is_valid().to_pylist(), strict=True)
    return [value if is_valid else other for value, is_valid in pairs]


def _duration(digits: int, months: int, days: int, count: int) -> str:
    """ISO 8601 text, such as `P1M2DT3.5S`. The seconds are `count` with so many decimal digits."""
    date = f"{months}M" * bool(months) + f"{days}D" * bool(days)
    time = f"T{number_text(Decimal(f'{abs(count)}e-{digits}'))}S" if count or not date else ""
    return f"{'-' * (count < 0)}P{date}{time}"


def _map(key: str, value: str, entries: list[Json]) -> Json:
    members = {_name(entry[key]): entry.get(value) for entry in entries}
    if len(members) < len(entries):
        raise ContentError("a map has the same key twice")
    return members


def _name(key: Any) -> str:
    if isinstance(key, list | dict | None):
        raise _no_type("a map whose keys are lists, structs or NaN")
    if isinstance(key, bool):
        return str(key).lower()
    try:
        return key.decode() if isinstance(key, bytes) else str(key)
    except UnicodeError:
        raise _no_type("a map whose keys are binary and no text") from None


def _set(members: Iterable[Any]) -> Any:
    """The value as a set, or as a list if another program has since added what a set cannot
    hold."""
    listed = list(members)
    is_set = listed and all(isinstance(each, str | bytes | int | Decimal) for each in listed)
    return frozenset(listed) if is_set and len(set(listed)) == len(listed) else listed


def _document(text: Any) -> Any:
    try:
        return DECODER.decode(text)
    except (ValueError, TypeError, ArithmeticError):
        raise ContentError("this column is marked as JSON, but holds something else") from None


def _no_type(what: str) -> ContentError:
    return ContentError(f"DynamoDB has no type for {what}; select the other columns in a query")
