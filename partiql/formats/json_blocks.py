"""Decodes JSON lines and arrays a block at a time, for as long as they are unremarkable.

msgspec is several times as fast as `json_cursor`, and can skip attributes, but it tells no line
numbers and overlooks repeated names. So at the first block that it refuses or might misread, the
cursor takes over. All that is special about a JSON file is decided there.
"""

from collections.abc import Generator, Sequence
from decimal import Decimal
from operator import attrgetter, itemgetter
from typing import Any, TypedDict

from msgspec import Raw, defstruct
from msgspec.json import Decoder, encode

from partiql.engine.errors import DynamoDBError
from partiql.engine.values.model import FALSE, TRUE, Item, Json
from partiql.engine.values.numbers import check_numbers
from partiql.engine.values.plain import check_plain, check_plain_item
from partiql.formats.datasets import Batch, Check, check_batch
from partiql.formats.errors import ContentError
from partiql.formats.files import Source
from partiql.formats.json_cursor import BUFFER_TYPE
from partiql.formats.records import WRAPPERS, unwrapped

_BLOCK_BYTES = 1 << 15
_QUERY_BLOCK_BYTES = 120_000
"""A query keeps little of each line, and its operators work best on many rows at once."""
_LONGEST_LINE = 1 << 19
_DOUBTS = (ValueError, ArithmeticError, RecursionError, ContentError)
_BUFFER = encode(BUFFER_TYPE)
_decode_value = Decoder(float_hook=Decimal).decode
_split_array = Decoder(list[Raw]).decode
_decode_lines = Decoder(dict, float_hook=Decimal).decode_lines


def read_lines(
    source: Source, is_wrapped: bool, check: Check
) -> Generator[Batch, None, int | None]:
    """Returns the line at which the cursor must go on, or None at the end of the file."""
    if not source.is_utf8:
        return 1
    projection = _projection(source, is_wrapped, check)
    line = 1
    with source.content() as content:
        while block := content.read(_QUERY_BLOCK_BYTES if projection else _BLOCK_BYTES):
            block += (rest := content.readline(_LONGEST_LINE))
            if len(rest) == _LONGEST_LINE:
                return line
            line_ends = block.count(b"\n")
            if projection and (items := projection.items(block)):
                yield Batch(items, (), ())
            elif found := _whole_records(block, line, line_ends):
                yield check_batch(source, *found, check)
            else:
                return line
            line += line_ends
    return None


def read_array(
    source: Source, is_wrapped: bool, check: Check
) -> Generator[Batch, None, int | None]:
    """For a query. Returns how many records the cursor must skip, or None if none are left."""
    if not (source.is_utf8 and (projection := _projection(source, is_wrapped, check))):
        return 0
    count = 0
    with source.content() as content:
        block = content.read(_QUERY_BLOCK_BYTES)
        while block:
            if more := content.read(_QUERY_BLOCK_BYTES):
                cut = _last_element(block)
                before, comma, gap = block[:cut].rpartition(b",")
                if not comma or gap.strip():
                    return count
                block, more = before + b"]", b"[" + block[cut:] + more
            try:
                items = projection.items(b"\n".join(_split_array(block)))
            except _DOUBTS:
                items = None
            if not items:
                return count
            yield Batch(items, (), ())
            count, block = count + len(items), more
    return None


def _last_element(block: bytes) -> int:
    """Where the last object of an array that is cut short starts.

    Braces in strings can mislead this, but then what stands before that place is no valid JSON.
    """
    depth, end = block.count(b"{") - block.count(b"}"), len(block)
    while (start := block.rfind(b"{", 0, end)) > 0:
        depth, end = depth + block.count(b"}", start, end) - 1, start
        if depth == 0:
            return start
    return 0


def _projection(source: Source, is_wrapped: bool, check: Check) -> "_Projection | None":
    attributes = source.options.attributes
    # msgspec cannot pick out a name that JSON has to escape.
    if attributes is None or any(b"\\" in encode(name) for name in attributes):
        return None
    return _Projection(attributes, is_wrapped, check)


def _whole_records(
    block: bytes, line: int, line_ends: int
) -> tuple[list[Json], Sequence[int]] | None:
    """The attributes of each record in a block, and its line; None in case of doubt."""
    try:
        records = _decode_lines(block)
        # Of a repeated name only one member is left, so a colon would be missing.
        if _BUFFER in block or encode(records).count(b":") != block.count(b":"):
            return None
        if not all(map(WRAPPERS.isdisjoint, records)):
            records = list(map(unwrapped, records))
    except _DOUBTS:
        return None
    lines: Sequence[int] = range(line, line + line_ends + (not block.endswith(b"\n")))
    if len(records) != len(lines):
        lines = [number for number, text in enumerate(block.split(b"\n"), line) if text.strip()]
    return (records, lines) if len(records) == len(lines) else None


class _Projection:
    """Decodes only some attributes, and measures nothing."""

    def __init__(self, attributes: frozenset[str], is_wrapped: bool, check: Check) -> None:
        self._names = attributes
        self._spellings = list(map(encode, attributes))
        self._is_wrapped = is_wrapped
        self._check = check
        # A wrapper where none is expected fails to decode, since it is not null.
        fields: dict[str, Any] = dict.fromkeys(attributes, Any) | dict.fromkeys(WRAPPERS, None)
        part = TypedDict("part", fields, total=False)  # type: ignore[misc]
        record: Any = part
        if is_wrapped:
            record = defstruct("wrapper", [("Item", part)], forbid_unknown_fields=True)
        # A fraction is wanted as text, which is quicker to keep than to make of a Decimal.
        self._decoder = Decoder(record, float_hook=Raw if check is check_plain_item else Decimal)

    def items(self, block: bytes) -> list[Item] | None:
        """None in case of doubt, or of a fault, which the whole records will then name."""
        try:
            records: list[Json] = self._decoder.decode_lines(block)
            if self._is_wrapped:
                records = list(map(attrgetter("Item"), records))
            if sum(map(block.count, self._spellings)) > sum(map(len, records)):
                return None  # A name may be repeated.
            if self._check is check_plain_item:
                for name in self._names:
                    _convert(name, records)
                return records
            return None if _BUFFER in block else [self._check(each)[0] for each in records]
        except (*_DOUBTS, DynamoDBError):
            return None


def _convert(name: str, records: list[Json]) -> None:
    """Make one plain attribute canonical. Most have one type, and are converted as a column."""
    having = [record for record in records if name in record]
    column = list(map(itemgetter(name), having))
    kinds = set(map(type, column))
    if kinds <= {str}:
        values = [{"S": text} for text in column]
    elif kinds == {bool}:
        values = [TRUE if flag else FALSE for flag in column]
    elif kinds <= {int, Raw}:
        values = [{"N": text} for text in check_numbers(encode(column)[1:-1].decode())]
    elif _BUFFER in (encoded := encode(column)):
        raise ValueError("only the cursor reads a buffer")
    else:
        plain = _decode_value(encoded)
        values = [{"S": v} if type(v) is str else check_plain(v)[0] for v in plain]
    for record, value in zip(having, values, strict=True):
        record[name] = value
