"""The stored form of an item: the MessagePack array `[size, item]`.

Records are immutable and the same in memory and on file. The size has a fixed width, so a page
is measured without decoding, and a page of records is decoded in one call, whole or in part.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import lru_cache
from operator import itemgetter
from typing import Any, TypedDict

from msgspec import Raw, Struct, defstruct, msgpack

from partiql.engine.values.model import Item, Value
from partiql.engine.values.plain import load, load_item

_encode = msgpack.Encoder().encode
_pack_header = struct.Struct(">HI").pack
_PAIR_AND_UINT32 = 0x92CE
_pack_array = struct.Struct(">BI").pack
_ARRAY32 = 0xDD
_item = itemgetter(1)

_TEXT_HEADER = rb"(?s:[\xa0-\xbf]|\xd9.|\xda..|\xdb....)"
AFTER_TEXT = rb"(?![\x00-\x7f])"
"""A pattern that holds where an attribute's text ends: a name, a value or nothing follows."""

decode_record: Callable[[bytes], tuple[int, Item]] = msgpack.Decoder().decode
_split_record = msgpack.Decoder(tuple[int, dict[str, Raw]]).decode


def encode_record(item: Item, size: int) -> bytes:
    return _pack_header(_PAIR_AND_UINT32, size) + _encode(item)


def record_sizes(records: Sequence[bytes]) -> tuple[int, ...]:
    headers = struct.pack("6s" * len(records), *records)  # It cuts each record to six bytes.
    return struct.unpack(">" + "2xI" * len(records), headers)


def as_item(stored: bytes | Item) -> Item:
    """A local table gives an item as its record, and any other source gives the item itself."""
    return decode_record(stored)[1] if isinstance(stored, bytes) else stored


def decode_items(records: Sequence[bytes], only: frozenset[str] | None = None) -> list[Item]:
    """Decode records. Attributes outside `only` may be left out, which is quicker."""
    if only is not None and not only:
        return [{} for _ in records]
    return list(map(_item, _page_decoder(only)(_as_array(records))))


class Cell(Struct, frozen=True, gc=False):
    """A wire value with a field for each tag, which is decoded much faster than a dict."""

    S: Any = None
    N: Any = None
    BOOL: Any = None
    M: dict[str, Cell] | None = None
    L: list[Cell] | None = None
    NULL: Any = None
    B: Any = None
    SS: Any = None
    NS: Any = None
    BS: Any = None


NO_CELL = Cell()
"""Stands for an attribute that the item lacks."""


class _CellRecord(Struct, array_like=True, gc=False):
    size: int
    item: dict[str, Cell]


_decode_to_cells = msgpack.Decoder(_CellRecord).decode


def load_stored(stored: bytes | Item, sets: type = set) -> dict[str, Any]:
    """A stored item as plain values. A record skips the wire form, which is quicker."""
    if type(stored) is bytes:
        return _load_cells(_decode_to_cells(stored).item, sets)
    return load_item(stored, sets)  # type: ignore[arg-type]


def _load_cells(cells: dict[str, Any], sets: type) -> dict[str, Any]:
    """Replaces each cell of the map by its plain value."""
    for name, cell in cells.items():
        if (text := cell.S) is not None:
            cells[name] = text
        elif text := cell.N:
            cells[name] = Decimal(text) if "." in text else int(text)
        elif (flag := cell.BOOL) is not None:
            cells[name] = flag
        elif members := cell.M:
            cells[name] = _load_cells(members.copy(), sets)
        else:
            cells[name] = load_cell(cell, sets)
    return cells


def load_cell(cell: Cell, sets: type = frozenset) -> Any:
    if (elements := cell.L) is not None:
        values = []
        for element in elements:  # Before Python 3.12, a comprehension costs a call.
            values.append(element.S or load_cell(element, sets))
        return values
    if (members := cell.M) is not None:
        return _load_cells(members.copy(), sets)
    if cell.NULL or cell.BOOL is not None:
        return cell.BOOL
    for tag in Cell.__struct_fields__:
        if (content := getattr(cell, tag)) is not None:
            break
    return load({tag: content}, sets)


class CellBatch:
    """Some attributes of some records, as cells. ValueError means that a name is too odd."""

    def __init__(self, records: Sequence[bytes], names: tuple[str, ...]) -> None:
        self._records = _cell_decoder(names)(_as_array(records))
        self._numbers = {name: number for number, name in enumerate(names)}

    def cells(self, name: str) -> list[Cell]:
        return _picker(self._numbers[name], "")(self._records)

    def contents(self, name: str) -> tuple[str, list[Any]]:
        """The tag of the first record's cell, if that is N, or else S. Then the content under that
        tag in each cell, which is None for a value of another type."""
        number = self._numbers[name]
        tag = "N" if _picker(number, ".N")(self._records[:1])[0] else "S"
        return tag, _picker(number, f".{tag}")(self._records)


@lru_cache(maxsize=256)
def _picker(number: int, tag: str) -> Callable[[Any], list[Any]]:
    """Python 3.11 reads a slot that source code names three times as fast as `attrgetter` does."""
    return eval(f"lambda records: [record.item.a{number:d}{tag} for record in records]")  # type: ignore[no-any-return]


def decode_except(record: bytes, skipped: set[str]) -> Item:
    """A record's item, with an empty value for each of the skipped attributes that it has."""
    return {
        name: {} if name in skipped else msgpack.decode(raw)
        for name, raw in _split_record(record)[1].items()
    }


def copy_item(item: Item) -> Item:
    """A deep copy, for a caller. Computed items share values with cached statements."""
    return decode_record(encode_record(item, 0))[1]


def attribute_bytes(name: str, value: Value) -> bytes:
    """Bytes that a record holds if some map in it gives `name` this value, which has no map."""
    return _encode(name) + _encode(value)


def before_text(name: str, tag: str) -> bytes:
    """A pattern for what stands before the text of an S or N that some map calls `name`."""
    return re.escape(attribute_bytes(name, {tag: ""})[:-1]) + _TEXT_HEADER


def _as_array(records: Sequence[bytes]) -> bytes:
    return b"".join([_pack_array(_ARRAY32, len(records)), *records])


@lru_cache(maxsize=256)
def _cell_decoder(names: tuple[str, ...]) -> Callable[[bytes], Any]:
    """Raises ValueError for a name with a character that msgspec forbids, such as a quote."""
    fields = {f"a{number}": name for number, name in enumerate(names)}
    item = defstruct("item", [(f, Cell, NO_CELL) for f in fields], rename=fields, gc=False)
    record = defstruct("record", [("size", int), ("item", item)], array_like=True, gc=False)
    return msgpack.Decoder(list[record]).decode  # type: ignore[valid-type]


@lru_cache(maxsize=256)
def _page_decoder(only: frozenset[str] | None) -> Callable[[bytes], Any]:
    if only is None:
        return decode_record
    part = TypedDict("part", dict.fromkeys(only, Any), total=False)  # type: ignore[misc]
    return msgpack.Decoder(list[tuple[int, part]]).decode
