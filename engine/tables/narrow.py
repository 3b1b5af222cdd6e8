"""What scans remember of a block: its records' sizes, and those records cut down to the
attributes that scans keep asking for. A write to the block ends both."""

from array import array
from collections.abc import Sequence
from sys import getsizeof

from partiql.engine.storage.records import decode_items, encode_record, record_sizes
from partiql.engine.storage.store import Block

_MOST_KINDS = 8
_SHARE = 0.75
"""The narrow records of a block take at most this much of the memory of its whole ones."""
_POINTER = 8
_AT_ONCE = 64
"""Decoding copies the records, and a block of large ones may hold hundreds of megabytes."""


class _Notes:
    def __init__(self, block: Block) -> None:
        self.sizes = array("I", record_sizes(block.values))
        # Replaced and never changed, since readers hold no lock. The oldest come first.
        self.kinds: dict[frozenset[str], _Kind] = {}


class _Kind:
    """One set of attributes. `records` is None until it is asked for again, or if it is too big."""

    def __init__(self) -> None:
        self.records: list[bytes] | None = None
        self.cost = 0
        self.was_made = False


def block_sizes(block: Block) -> Sequence[int]:
    return _notes(block).sizes


def narrow_records(block: Block, names: frozenset[str], is_start: bool) -> list[bytes] | None:
    """The block's records with only these attributes; None if they are not worth keeping.

    Making them costs more than a scan, so that waits until a second one starts on the block.
    """
    notes = _notes(block)
    if (kind := notes.kinds.get(names)) is None:
        notes.kinds = dict([*notes.kinds.items(), (names, _Kind())][-_MOST_KINDS:])
        return None
    if is_start and not kind.was_made:
        kind.was_made = True
        _make(block, notes, names, kind)
    return kind.records


def _make(block: Block, notes: _Notes, names: frozenset[str], kind: _Kind) -> None:
    distinct: dict[bytes, bytes] = {}
    parts = (block.values[at : at + _AT_ONCE] for at in range(0, len(block.values), _AT_ONCE))
    encoded = (encode_record(item, 0) for part in parts for item in decode_items(part, names))
    records = [distinct.setdefault(record, record) for record in encoded]
    cost = sum(map(getsizeof, distinct)) + _POINTER * len(records)
    room = _SHARE * sum(map(len, block.values)) - cost
    if room < 0:
        return
    others = [(other, held) for other, held in notes.kinds.items() if other != names]
    while sum(held.cost for _, held in others) > room:
        del others[0]
    kind.records, kind.cost = records, cost
    notes.kinds = dict([*others, (names, kind)])


def _notes(block: Block) -> _Notes:
    if block.notes is None:
        block.notes = _Notes(block)
    notes: _Notes = block.notes
    return notes
