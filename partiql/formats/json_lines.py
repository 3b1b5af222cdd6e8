"""Decodes JSON lines a block at a time, for as long as they are unremarkable.

msgspec is several times as fast as `json_cursor`, and can skip attributes, but it tells no line
numbers and overlooks repeated names. So at the first block that it refuses or might misread, the
cursor takes over. All that is special about a JSON file is decided there.
"""

from collections.abc import Callable, Generator, Sequence
from decimal import Decimal
from operator import attrgetter
from typing import Any, TypedDict

import msgspec

from partiql.engine.errors import DynamoDBError
from partiql.engine.values.model import Json
from partiql.engine.values.numbers import check_number
from partiql.engine.values.plain import check_plain, check_plain_item
from partiql.formats.errors import ContentError
from partiql.formats.files import Source
from partiql.formats.json_cursor import BUFFER_TYPE
from partiql.formats.model import Batch, Check, check_batch
from partiql.formats.records import WRAPPERS, unwrapped

Decode = Callable[[bytes], list[Json]]
"""Gives the attributes of each record in a block, or raises one of `_DOUBTS`."""

_BLOCK_BYTES = 1 << 15
_LONGEST_LINE = 1 << 19
_DOUBTS = (ValueError, ArithmeticError, RecursionError, ContentError)
_BUFFER = msgspec.json.encode(BUFFER_TYPE)
_decode_whole = msgspec.json.Decoder(dict, float_hook=Decimal).decode_lines


def read_lines(
    source: Source, attributes: frozenset[str] | None, is_wrapped: bool, check: Check
) -> Generator[Batch, None, int | None]:
    """Returns the line at which the cursor must go on, or None at the end of the file."""
    if not source.is_utf8:
        return 1
    decoders = [*_partial_decoder(attributes, is_wrapped), _whole_records]
    line = 1
    with source.content() as content:
        while block := content.read(_BLOCK_BYTES):
            rest = content.readline(_LONGEST_LINE)
            block += rest
            if len(rest) == _LONGEST_LINE or _BUFFER in block:
                return line
            records, line_ends = _decoded(block, decoders), block.count(b"\n")
            lines: Sequence[int] = range(line, line + line_ends + (block[-1:] != b"\n"))
            if records is not None and len(records) != len(lines):
                lines = [n for n, text in enumerate(block.split(b"\n"), line) if text.strip()]
            if records is None or len(records) != len(lines):
                return line
            if attributes is None or check is not check_plain_item:
                yield check_batch(source, records, lines, check)
            elif _convert_in_place(records):
                yield Batch(records, (), lines)
            else:
                return line
            line += line_ends
    return None


def _convert_in_place(records: list[Json]) -> bool:
    """For a query, which needs no sizes. False if a value is refused."""
    try:
        for record in records:
            for name, value in record.items():
                if (kind := type(value)) is str:
                    record[name] = {"S": value}
                elif kind is int or kind is Decimal:
                    record[name] = {"N": check_number(str(value))}
                else:
                    record[name] = check_plain(value)[0]
    except DynamoDBError:
        return False
    return True


def _decoded(block: bytes, decoders: list[Decode]) -> list[Json] | None:
    for decode in decoders:
        try:
            return decode(block)
        except _DOUBTS:
            continue
    return None


def _whole_records(block: bytes) -> list[Json]:
    records = _decode_whole(block)
    # Of a repeated name only one member is left, so a colon would be missing.
    if msgspec.json.encode(records).count(b":") != block.count(b":"):
        raise ValueError("a name may be repeated")
    if all(map(WRAPPERS.isdisjoint, records)):
        return records
    return list(map(unwrapped, records))


def _partial_decoder(attributes: frozenset[str] | None, is_wrapped: bool) -> list[Decode]:
    """One that skips the other attributes, unless a name is one that JSON has to escape."""
    if attributes is None or not all(name.isprintable() for name in attributes):
        return []
    spellings = [msgspec.json.encode(name) for name in attributes]
    if any(b"\\" in spelling for spelling in spellings):
        return []
    # A wrapper where none is expected fails to decode, since it is not null.
    fields: dict[str, Any] = dict.fromkeys(attributes, Any) | dict.fromkeys(WRAPPERS, None)
    part = TypedDict("part", fields, total=False)  # type: ignore[misc]
    record: Any = part
    if is_wrapped:
        record = msgspec.defstruct("wrapper", [("Item", record)], forbid_unknown_fields=True)
    decode_lines = msgspec.json.Decoder(record, float_hook=Decimal).decode_lines

    def decode(block: bytes) -> list[Json]:
        records: list[Json] = decode_lines(block)
        if is_wrapped:
            records = list(map(attrgetter("Item"), records))
        if sum(map(block.count, spellings)) > sum(map(len, records)):
            raise ValueError("a name may be repeated")
        return records

    return [decode]
