"""Writes items as Arrow tables, Parquet files and pandas frames.

An Arrow column has one type, so we look at all the items first. What no Arrow type holds exactly
becomes JSON text. A field's metadata marks such text and sets, so that an import restores them.
"""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from importlib import import_module
from tempfile import TemporaryFile
from typing import Any, BinaryIO

from partiql.engine.values.model import NULL, SET_TYPES, Item, Value, wire_members
from partiql.engine.values.plain import to_python
from partiql.formats.errors import TransferError
from partiql.formats.files import MAX_COLUMNS
from partiql.formats.writers import BatchFile, batches, json_text

MAX_FIELDS = 1000
"""A map with more names than this is data rather than a structure, and becomes JSON text."""

_USES = {"pyarrow": "Parquet and Arrow need", "pandas": "A data frame, or its periods, needs"}
MARK, JSON_TEXT, SET = b"partiql", b"json", b"set"
_BATCH_ROWS = 512
_GROUP_ROWS, _GROUP_BYTES = 100_000, 64 << 20
_INT64 = range(-(2**63), 2**63)
_DECIMAL128_DIGITS, _DECIMAL256_DIGITS = 38, 76


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        package = name.partition(".")[0]
        extra = 'the extra "arrow"' if package == "pyarrow" else package
        raise TransferError(f"{_USES[package]} {extra}: run pip install {package}") from None


def to_arrow(columns: Sequence[str], items: Iterable[Item]) -> Any:
    """A `pyarrow.Table` with these columns, and then any others that the items have."""
    builder, rows = _ArrowBuilder(columns), list(items)
    builder.add(rows)
    return builder.table(rows)


def write_parquet(items: Iterable[Item], out: BinaryIO, columns: Sequence[str]) -> int:
    """The schema depends on every item, so they wait in a temporary file. Returns their number."""
    pa, parquet = library("pyarrow"), library("pyarrow.parquet")
    builder, count = _ArrowBuilder(columns), 0
    with TemporaryFile() as file:
        spool = BatchFile[list[Item]](file)
        for batch in batches(items, _BATCH_ROWS):
            builder.add(batch)
            spool.add(batch)
            count += len(batch)
        with parquet.ParquetWriter(out, builder.schema, compression="zstd") as writer:
            for group in _row_groups(map(builder.table, spool)):
                writer.write_table(pa.concat_tables(group))
    return count


def _row_groups(tables: Iterable[Any]) -> Iterator[list[Any]]:
    group, rows, size = [], 0, 0
    for table in tables:
        group.append(table)
        rows, size = rows + table.num_rows, size + table.nbytes
        if rows >= _GROUP_ROWS or size >= _GROUP_BYTES:
            yield group
            group, rows, size = [], 0, 0
    if group:
        yield group


def to_pandas(columns: Sequence[str], items: Iterable[Item]) -> Any:
    """A `pandas.DataFrame` of Python values. Through Arrow, large integers could become floats."""
    pandas = library("pandas")
    rows = list(items)
    names = dict.fromkeys([*columns, *(name for row in rows for name in row)])
    series = {}
    for name in names:
        values = [to_python(row.get(name, NULL)) for row in rows]
        present = [value for value in values if value is not None]
        kinds = set(map(type, present))
        is_full = len(present) == len(values)
        dtype: str | None = "object"
        if kinds == {int} and min(present) in _INT64 and max(present) in _INT64:
            dtype = "int64" if is_full else "Int64"
        elif kinds == {bool}:
            dtype = "bool" if is_full else "boolean"
        elif kinds == {str}:
            dtype = None  # pandas chooses the type, which differs between its versions.
        series[name] = pandas.Series(values, dtype=dtype)
    return pandas.DataFrame(series, index=pandas.RangeIndex(len(rows)))


class _ArrowBuilder:
    """Finds the Arrow schema that holds a run of items, and then converts them."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._arrow = library("pyarrow")
        self._columns = {name: _ArrowType() for name in columns}

    def add(self, items: list[Item]) -> None:
        _add_members(self._columns, items)
        if len(self._columns) > MAX_COLUMNS:
            raise TransferError(
                f"the items have over {MAX_COLUMNS:,} attribute names, which is too many for "
                "columns; use JSON"
            )

    @cached_property
    def schema(self) -> Any:
        """Ask for it once every item has been added."""
        pa = self._arrow
        return pa.schema([kind.field(pa, name) for name, kind in self._columns.items()])

    def table(self, items: list[Item]) -> Any:
        pa = self._arrow
        arrays = [
            pa.array([_cell(item.get(name, NULL), kind) for item in items], field.type)
            for field, (name, kind) in zip(self.schema, self._columns.items(), strict=True)
        ]
        return pa.Table.from_arrays(arrays, schema=self.schema)


class _ArrowType:
    """Finds the Arrow type for the values of a column, a struct's member or a list's elements."""

    def __init__(self) -> None:
        self.tags: set[str] = set()
        self.whole_digits = self.scale = 0
        self.fits_int64 = True
        self.members: dict[str, _ArrowType] = {}
        self.element: _ArrowType | None = None
        self.tag: str | None = None
        """The one type of the values, once `field` has chosen it; None for JSON text."""

    def add(self, values: list[Value]) -> None:
        values = [value for value in values if "NULL" not in value]
        self.tags.update(*values)
        if len(self.tags) != 1 or not values:
            return
        if "N" in self.tags:
            for value in values:
                whole, _, fraction = value["N"].lstrip("-").partition(".")
                self.whole_digits = max(self.whole_digits, len(whole.lstrip("0")))
                self.scale = max(self.scale, len(fraction))
                if fraction or (len(whole) > 18 and int(value["N"]) not in _INT64):
                    self.fits_int64 = False
        elif "M" in self.tags and len(self.members) <= MAX_FIELDS:
            _add_members(self.members, [value["M"] for value in values])
        elif self.tags <= {"L", *SET_TYPES}:
            self.element = self.element or _ArrowType()
            self.element.add([each for value in values for each in wire_members(value) or ()])

    def field(self, pa: Any, name: str) -> Any:
        if not self.tags:
            return pa.field(name, pa.null())
        type = self._type(pa) if len(self.tags) == 1 else None
        if type is None:
            return pa.field(name, pa.string(), metadata={MARK: JSON_TEXT})
        (self.tag,) = self.tags
        return pa.field(name, type, metadata={MARK: SET} if self.tag in SET_TYPES else None)

    def _type(self, pa: Any) -> Any:
        if self.element:
            return pa.list_(self.element.field(pa, "element"))
        if "M" in self.tags:
            # Parquet has no struct without fields.
            if not 0 < len(self.members) <= MAX_FIELDS:
                return None
            return pa.struct([kind.field(pa, name) for name, kind in self.members.items()])
        if "N" not in self.tags:
            return {"S": pa.string, "B": pa.binary, "BOOL": pa.bool_}[next(iter(self.tags))]()
        digits = self.whole_digits + self.scale
        if self.fits_int64:
            return pa.int64()
        if digits <= _DECIMAL128_DIGITS:
            return pa.decimal128(_DECIMAL128_DIGITS, self.scale)
        return pa.decimal256(digits, self.scale) if digits <= _DECIMAL256_DIGITS else None


def _add_members(types: dict[str, _ArrowType], maps: list[Item]) -> None:
    columns: dict[str, list[Value]] = {}
    for members in maps:
        for name, value in members.items():
            columns.setdefault(name, []).append(value)
    for name, values in columns.items():
        types.setdefault(name, _ArrowType()).add(values)


def _cell(value: Value, kind: _ArrowType) -> Any:
    if "NULL" in value:
        return None
    if kind.tag is None:
        return json_text(value)
    content = value[kind.tag]
    if kind.tag == "N":
        return int(content) if kind.fits_int64 else Decimal(content)
    if kind.tag == "M":
        return {name: _cell(member, kind.members[name]) for name, member in content.items()}
    if kind.element:
        return [_cell(each, kind.element) for each in wire_members(value) or ()]
    return content
