"""What a vector index stores: its entries, and a log of the latest changes to them.

An entry is the projected item, with the vector as a binary of 32-bit floats. That is also how
DynamoDB sizes it. Nothing here needs numpy, so any installation can keep an index up to date.
"""

import os
import struct
from collections.abc import Iterator, Sequence
from decimal import Decimal

from partiql.engine.errors import INVALID, ValidationException
from partiql.engine.storage.records import decode_except
from partiql.engine.storage.store import Store
from partiql.engine.tables.schema import Table, VectorIndex, wrong_key_type
from partiql.engine.values.distances import floats
from partiql.engine.values.model import Item, Value, type_of
from partiql.engine.values.numbers import number_text
from partiql.engine.values.validation import check_item, text_size

LOG_LENGTH = 10_000
"""A matrix in memory that has fallen further behind than this is loaded again."""
_TOKEN_BYTES = 8
_FLOAT_BYTES = 4
# Recorded on AWS: these messages have a full stop where all others have a colon.
_INVALID = INVALID.replace(":", ".")


def pack(elements: Sequence[Value]) -> bytes | None:
    """The elements as 32-bit floats; None if one is no number or is beyond their range."""
    try:
        return struct.pack(f"<{len(elements)}f", *floats(elements))
    except (KeyError, OverflowError):
        return None


def unpack(packed: bytes) -> tuple[float, ...]:
    return struct.unpack(f"<{len(packed) // _FLOAT_BYTES}f", packed)


def as_compared(value: Value) -> Value:
    """A value as a search condition sees it. AWS documents that numbers are 64-bit floats there."""
    return {"N": number_text(Decimal(repr(float(value["N"]))))} if "N" in value else value


def filters_of(index: VectorIndex, entry: Item) -> Item:
    """What a search condition is tested on."""
    return {a.name: as_compared(entry[a.name]) for a in index.filters if a.name in entry}


def partition_key(index: VectorIndex, item: Item) -> bytes | None:
    """The start of the keys of the item's partition; None without a valid HASH attribute."""
    return index.encode({name: as_compared(item[name]) for name in index.key_names if name in item})


def check_not_vector_index(table: Table, name: str, operation: str, end: str = "") -> None:
    """AWS calls a PartiQL SELECT a scan. For Query and Scan its message ends in a full stop."""
    if table.vector_index(name):
        message = f"{operation} operation not supported on this index type{end}"
        raise ValidationException(message).at(
            None, f"{name} is a vector index, which can only be searched for the nearest items."
        )


def check_vector(index: VectorIndex, written: Item) -> bytes | None:
    """Refuse a vector or an inline filter that the index cannot hold. Returns the packed vector."""
    for attribute in index.filters:
        if (value := written.get(attribute.name)) and attribute.type not in value:
            raise wrong_key_type(index, attribute, value)
    if (value := written.get(index.attribute)) is None:
        return None
    elements = value.get("L", ())
    if len(elements) == index.dimensions and (packed := pack(elements)):
        return packed
    fault = _vector_fault(index.attribute, value, index.dimensions)
    raise ValidationException(f"{_INVALID}{fault} IndexName: {index.name}")


def _vector_fault(name: str, value: Value, dimensions: int) -> str:
    expected = "Expected: 32-bit floating point number"
    if (elements := value.get("L")) is None:
        return f"Invalid type for parameter {name}, {expected} list"
    if len(elements) != dimensions:
        return f"Invalid size for parameter {name}, Expected: {dimensions}, Actual: {len(elements)}"
    place, element = next(each for each in enumerate(elements) if not pack(each[1:]))
    if "N" in element:  # AWS's words for this one are unrecorded.
        return f"Invalid value for parameter {name}[{place}], {expected}, Actual: {element['N']}."
    return f"Invalid type for parameter {name}[{place}], {expected}, Actual: {type_of(element)}."


def fits(index: VectorIndex, item: Item) -> bool:
    """Whether the vector and the inline filters are right, of those that the item has."""
    try:
        check_vector(index, item)
    except ValidationException:
        return False
    return True


def entry_of(index: VectorIndex, item: Item) -> tuple[bytes, Item] | None:
    """The item's partition, and the item with its vector packed; None if it is not in the index.

    An item that is older than the index may break its rules, and is left out.
    """
    if (partition := partition_key(index, item)) is None:
        return None
    try:
        packed = check_vector(index, item)
    except ValidationException:
        return None
    return (partition, item | {index.attribute: {"B": packed}}) if packed else None


def billed_size(table: Table, item: Item) -> int:
    """An item's size for write units and `TableSizeBytes`, where an indexed vector counts for
    4 bytes a dimension (recorded on AWS). The vectors themselves are not looked at."""
    dimensions = {index.attribute: index.dimensions for index in table.vector_indexes}
    size = check_item({name: value for name, value in item.items() if name not in dimensions})[1]
    return size + sum(
        text_size(name) + _FLOAT_BYTES * count for name, count in dimensions.items() if name in item
    )


def billed_bytes(table: Table, records: list[bytes]) -> int:
    """The billed size of these records together, without the cost of decoding their vectors."""
    vectors = {index.attribute for index in table.vector_indexes}
    return sum(billed_size(table, decode_except(record, vectors)) for record in records)


# The log lets a matrix in memory follow the index without reading all of it. A record's key is a
# counter. Its value is a random token, then the key of the entry that changed. A rollback or a copy
# may use a number twice but never a token, so two states that share a record share all before it.


def start_log(store: Store, index: VectorIndex) -> None:
    """Begin the log afresh, after entries were written without it."""
    store.drop(index.log_space)
    store.put(index.log_space, bytes(8), os.urandom(_TOKEN_BYTES))


def log_change(store: Store, index: VectorIndex, key: bytes) -> None:
    last, _, _ = store.range(index.log_space, b"", None, True, 1)
    number = int.from_bytes(last[0]) + 1 if last else 0
    store.put(index.log_space, number.to_bytes(8), os.urandom(_TOKEN_BYTES) + key)
    if number >= LOG_LENGTH:
        store.delete(index.log_space, (number - LOG_LENGTH).to_bytes(8))


def read_log(store: Store, index: VectorIndex) -> Iterator[bytes]:
    """The log's records, newest first."""
    high, limit, more = None, 2, True
    while more:
        numbers, records, more = store.range(index.log_space, b"", high, True, limit)
        yield from records
        high, limit = numbers[-1] if numbers else None, limit * 8


def logged_key(record: bytes) -> bytes:
    return record[_TOKEN_BYTES:]
