"""The one write path: condition, new item, limits, then the table and its indexes."""

from __future__ import annotations

from typing import Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from partiql.engine.errors import (
    INVALID,
    ConditionalCheckFailedException,
    DuplicateItemException,
    Reason,
    ValidationException,
)
from partiql.engine.expressions.analysis import constant
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.expressions.updates import CompiledUpdate, target_of
from partiql.engine.limits import MAX_ITEM_BYTES, MAX_LOCAL_INDEXES
from partiql.engine.storage.records import decode_record, encode_record
from partiql.engine.storage.store import Store, entries
from partiql.engine.tables.schema import Index, Table, VectorIndex, check_index_key
from partiql.engine.tables.vectors import check_vector, entry_of, fits_index, log_change, start_log
from partiql.engine.values.model import Args, Item
from partiql.engine.values.validation import (
    ITEM_TOO_LARGE,
    NESTING,
    UPDATE_TOO_LARGE,
    Rules,
    check_changes,
    check_item,
)
from partiql.grammar.nodes import Action, Expr

CONDITION_FAILED = "The conditional request failed"
DUPLICATE_KEY = "Duplicate primary key exists in table"
_CLASSIC_UPDATE = Rules(max_bytes=MAX_ITEM_BYTES)
_PARTIQL_UPDATE = Rules(max_bytes=MAX_ITEM_BYTES, too_deep=NESTING)
_ALWAYS_FITS = MAX_ITEM_BYTES // (1 + MAX_LOCAL_INDEXES)
"""An item of this size is within the limit even with a whole copy in each local index."""

AnyIndex = TypeVar("AnyIndex", bound=Index)
WriteKind = Literal["put", "update", "delete", "check"]
Existence = Literal["any", "required", "forbidden", "skip"]


class Write(Struct):
    """A conditional write of one item, checked against the schema but not yet against the data.

    Make one with `put_write` or `key_write`.
    """

    kind: WriteKind
    table: Table
    key: bytes
    item: Item
    """The whole item of a put; otherwise its key."""
    size: int = 0
    existence: Existence = "any"
    """PartiQL's rules: UPDATE requires the item, INSERT forbids it, DELETE skips an absent one."""
    predicate: Predicate | None = None
    args: Args = ()
    update: CompiledUpdate | None = None
    return_old_on_failure: bool = False

    @property
    def is_blind(self) -> bool:
        """Whether it can be made without reading the item that it replaces."""
        is_conditional = self.kind != "put" or self.existence != "any" or self.predicate
        return not (is_conditional or self.table.all_indexes or self.table.stream)

    @property
    def condition(self) -> Expr | None:
        return self.predicate.condition if self.predicate else None

    @property
    def actions(self) -> tuple[Action, ...]:
        return self.update.actions if self.update else ()


class Change(Struct):
    """An item before and after a write. `new is old` when the write leaves it alone."""

    table: Table
    key: bytes
    old: Item | None
    old_size: int
    new: Item | None
    new_size: int
    entries: list[IndexChange] | None = None
    """What `index_changes` has worked out, if it has been asked."""


class IndexEntry(Struct):
    """What an index holds of one item."""

    key: bytes
    item: Item
    size: int

    def record(self, item: Item | None, its_record: bytes) -> bytes:
        """An entry that holds the whole item shares the table's record, which saves memory."""
        return its_record if self.item is item else encode_record(self.item, self.size)


IndexChange = tuple[Index, IndexEntry | None, IndexEntry | None]
"""An index, with an item's old and new entry in it."""


def put_write(table: Table, item: Item, size: int, existence: Existence = "any") -> Write:
    """A put of an item and size that come from `check_item`."""
    key = table.encode_item_key(item)
    if table.all_indexes:
        _check_indexed(table, item, update=False)
    if size > _ALWAYS_FITS and _is_too_large(table, item, size):
        raise item_too_large()
    return Write("put", table, key, item, size, existence)


def _is_too_large(table: Table, item: Item, size: int) -> bool:
    """An item shares the size limit with its entries in local indexes (AWS-checked tests)."""
    local = (_entry(i, held, b"", item, size) for i, held in table.projections if i.local)
    return size + sum(entry.size for entry in local if entry) > MAX_ITEM_BYTES


def _check_indexed(table: Table, written: Item, update: bool) -> None:
    for keyed in table.indexes_by_name:
        check_index_key(keyed, written, update)
    for index in table.vector_indexes:
        check_vector(index, written)


def item_too_large() -> ValidationException:
    return ValidationException(ITEM_TOO_LARGE).because(Reason.ITEM_TOO_LARGE)


def key_write(
    kind: WriteKind,
    table: Table,
    key: Item,
    existence: Existence = "any",
    predicate: Predicate | None = None,
    args: Args = (),
    update: CompiledUpdate | None = None,
) -> Write:
    """An update, delete or condition check of the item with this canonical key."""
    encoded = table.encode_key(key)
    if update:
        check_actions(table, update, args)
    return Write(kind, table, encoded, key, 0, existence, predicate, args, update)


def check_actions(table: Table, update: CompiledUpdate, args: Args) -> None:
    """Refuse what an update may not do to any item of the table."""
    if table.constrained_names.isdisjoint(update.names):
        return
    written = {}
    for action in update.actions:
        target = target_of(action)
        if target.name in table.primary.key_names:
            raise ValidationException(
                f"{INVALID}Cannot update attribute {target.name}. This attribute is part of the key"
            ).at(target.span)
        is_whole_value = table.all_indexes and action.verb == "SET" and not target.steps
        if is_whole_value and action.value and (value := constant(action.value, args)):
            written[target.name] = value
    if written:
        _check_indexed(table, written, update=True)


def evaluate(write: Write, record: bytes | None) -> Change:
    """What the write would do to the stored record. Nothing is changed."""
    old: Item | None
    if record is not None:
        if write.existence == "forbidden":
            raise DuplicateItemException(DUPLICATE_KEY)
        old_size, old = decode_record(record)
    elif write.existence == "required":
        raise ConditionalCheckFailedException(CONDITION_FAILED)
    elif write.existence == "skip":
        return Change(write.table, write.key, None, 0, None, 0)
    else:
        old_size, old = 0, None
    if write.predicate and not write.predicate.test(old or {}, write.args):
        members = {"Item": old} if old and write.return_old_on_failure else {}
        raise ConditionalCheckFailedException(CONDITION_FAILED, **members)

    new: Item | None
    if write.kind == "put":
        new, size = write.item, write.size
    elif write.kind == "update" and not (old is None and _only_removes(write.actions)):
        new, size = _updated(write, old, old_size)
    elif write.kind == "delete":
        new, size = None, 0
    else:
        new, size = old, old_size
    return Change(write.table, write.key, old, old_size, new, size)


def _only_removes(actions: tuple[Action, ...]) -> bool:
    """Such an update does not create a missing item (AWS-checked tests)."""
    return bool(actions) and all(action.verb in ("REMOVE", "DELETE") for action in actions)


def _updated(write: Write, old: Item | None, size: int) -> tuple[Item, int]:
    if old is None:
        old, size = check_item(write.item)
    if (update := write.update) is None:
        return dict(old), size
    after = update.changes(old, write.args)
    rules = _PARTIQL_UPDATE if write.existence == "required" else _CLASSIC_UPDATE
    new, size = check_changes(old, size, after, rules)
    if not write.table.constrained_names.isdisjoint(after):
        changed = {
            name: value for name in after if (value := new.get(name)) and value != old.get(name)
        }
        _check_indexed(write.table, changed, update=True)
        for index in write.table.indexes:
            is_changed = not changed.keys().isdisjoint(index.key_names)
            if index.is_composite and is_changed and (fault := index.size_fault(new)):
                raise ValidationException(fault)
    if size > _ALWAYS_FITS and _is_too_large(write.table, new, size):
        raise ValidationException(UPDATE_TOO_LARGE)
    return new, size


def store_change(store: Store, change: Change) -> None:
    """Write a change to its table and the indexes, but not to the stream."""
    table = change.table
    if change.new is None:
        store.delete(table.primary.space, change.key)
    else:
        record = encode_record(change.new, change.new_size)
        store.put(table.primary.space, change.key, record)
    for index, old, new in index_changes(change) if table.all_indexes else ():
        if old and not (new and new.key == old.key):
            store.delete(index.space, old.key)
        if new:
            store.put(index.space, new.key, new.record(change.new, record))
        if type(index) is VectorIndex:
            for key in {entry.key for entry in (old, new) if entry}:
                log_change(store, index, key)


def index_changes(change: Change) -> list[IndexChange]:
    """The indexes whose entry differs after the change."""
    if change.entries is None:
        before, after, change.entries = change.old, change.new, []
        for index, held in change.table.projections:
            if held and before and after and [*map(before.get, held)] == [*map(after.get, held)]:
                continue
            old = _entry(index, held, change.key, before, change.old_size) if before else None
            new = _entry(index, held, change.key, after, change.new_size) if after else None
            if old != new:
                change.entries.append((index, old, new))
    return change.entries


def filled_index(store: Store, table: Table, index: AnyIndex) -> AnyIndex:
    """Enter a table's items in a new index. That comes back marked as incomplete if an item has a
    value that it cannot hold, such as a number for a string key."""
    complete, held = True, table.projected(index)
    for key, record in entries(store, table.primary.space):
        size, item = decode_record(record)
        if entry := _entry(index, held, key, item, size):
            store.put(index.space, entry.key, entry.record(item, record))
        elif not _can_hold(index, item):
            complete = False
    if isinstance(index, VectorIndex):
        start_log(store, index)
    return replace(index, complete=complete)


def _can_hold(index: Index, item: Item) -> bool:
    """Whether those of the index's attributes that the item has are valid."""
    if index.size_fault(item) or (isinstance(index, VectorIndex) and not fits_index(index, item)):
        return False
    return all(index.can_hold(a, item[a.name]) for a in index.key if a.name in item)


def _entry(
    index: Index, held: frozenset[str] | None, key: bytes, item: Item, size: int
) -> IndexEntry | None:
    """None if the item is not in the index. `held` names the attributes that the index projects."""
    if type(index) is VectorIndex:
        if (found := entry_of(index, item)) is None:
            return None
        index_key, item = found
        held = held or frozenset(item)
    elif (encoded := index.encode(item)) is None:
        return None
    else:
        index_key = encoded
    if held is not None:
        item, size = check_item({name: value for name, value in item.items() if name in held})
    return IndexEntry(index_key + key, item, size)


def predict(write: Write, old: Item | None) -> Change:
    """What the write would do to this item. Raises as the write would."""
    return evaluate(write, None if old is None else encode_record(*check_item(old)))
