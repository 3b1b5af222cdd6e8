"""Turns the Arrow columns of a Parquet file into plain values, or refuses their type by name."""

import json
import struct
from collections.abc import Iterable
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any
from uuid import UUID

from partiql.engine.values.model import Json
from partiql.engine.values.numbers import number_text
from partiql.formats.arrow import JSON_TEXT, MARK, SET, library
from partiql.formats.datasets import ABSENT, from_columns
from partiql.formats.errors import ContentError, shown
from partiql.formats.files import RecordTooLong
from partiql.formats.json_cursor import DECODER

_MAX_BATCH_BYTES = 1 << 30
_MAX_BATCH_VALUES = 4_000_000
"""In one column of one batch, whose number of rows was chosen to stay far below this."""
_UNKNOWN = {"BSON", "GEOMETRY", "GEOGRAPHY", "UNDEFINED"}
"""Parquet's types that are stored as bytes, and have no counterpart."""
_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_LATEST_SECOND = 10**12
"""In the year 33658. Arrow spells no time much beyond it, and may wrap round without a word."""


class Converter:
    def __init__(self, file: Any) -> None:
        self._pa, self._compute = library("pyarrow"), library("pyarrow.compute")
        self._is_from_duckdb = (file.metadata.created_by or "").startswith("DuckDB")
        leaves = ((leaf.path, _annotation(leaf)) for leaf in file.schema)
        self._leaves = [leaf for leaf in leaves if leaf[1] in ("INTERVAL", "ENUM", *_UNKNOWN)]
        self._annotations: set[str] = set()
        """Parquet's types for the column in hand. Arrow gives some of them as mere bytes."""

    def records(self, batch: Any) -> list[Json]:
        columns = []
        for field, array in zip(batch.schema, batch.columns, strict=True):
            own = f"{field.name}."
            self._annotations = {kind for path, kind in self._leaves if f"{path}.".startswith(own)}
            try:
                columns.append(self._members(field, array))
            except ContentError as error:
                raise ContentError(str(error), field.name) from None
        return from_columns(batch.schema.names, columns, batch.num_rows)

    def _members(self, field: Any, array: Any) -> list[Any]:
        """A null in a column or a struct is an absent attribute, while NaN is NULL."""
        return _where_valid(array, self._values(field, array), ABSENT)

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
            return _where_valid(array, from_columns([f.name for f in type], columns, len(array)))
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
    try:
        return (
            key.decode()
            if isinstance(key, bytes)
            else str(key).lower()
            if isinstance(key, bool)
            else str(key)
        )
    except UnicodeError:
        raise _no_type("a map whose keys are binary and no text") from None


def _set(members: Iterable[Any]) -> Any:
    """A list, if another program has since put in it what a set cannot hold."""
    listed = list(members)
    is_set = listed and all(isinstance(each, str | bytes | int | Decimal) for each in listed)
    return set(listed) if is_set and len(set(listed)) == len(listed) else listed


def _document(text: Any) -> Any:
    try:
        return DECODER.decode(text)
    except (ValueError, TypeError, ArithmeticError):
        raise ContentError("this column is marked as JSON, but holds something else") from None


def _no_type(what: str) -> ContentError:
    return ContentError(f"DynamoDB has no type for {what}; select the other columns in a query")
