"""Puts items into a table, and copies tables from one database to another."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from msgspec.structs import replace

from partiql.engine.errors import DuplicateItemException, ValidationException
from partiql.engine.planner.ddl import create_table_sql
from partiql.engine.tables.backend import WriteListener
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Item
from partiql.engine.values.plain import item_to_python
from partiql.engine.values.validation import CheckedItems
from partiql.formats.datasets import Confirm, DatabaseLike, has_table
from partiql.formats.errors import TransferError, counted
from partiql.formats.exporting import late_indexes, table_schema
from partiql.formats.options import Overwrite
from partiql.formats.writers import batches
from partiql.grammar.tokens import quote_name

WAYS_TO_OVERWRITE = (
    "give --merge to set these attributes and keep the others, or --replace to replace whole items"
)
_KEYS_AT_ONCE = 1000
_REQUESTS_AT_ONCE = 16


class Written(NamedTuple):
    items: int
    overwritten: int = 0
    """How many of them met an item with their key."""


def put_items(
    db: DatabaseLike,
    table: str,
    items: Iterable[Item] | CheckedItems,
    overwrite: Overwrite,
    on_write: WriteListener | None = None,
) -> Written:
    """Puts the items into a table. Locally an error is about the last item that was taken. Remotely
    the overwritten items are not counted."""
    overwritten = 0

    def count_old(table: str, old: Item | None, new: Item | None) -> None:
        nonlocal overwritten
        overwritten += old is not None
        if on_write:
            on_write(table, old, new)

    listener = count_old if overwrite and not db.is_remote else on_write
    if overwrite != "merge":
        return Written(db.load(table, items, bool(overwrite), on_write=listener), overwritten)
    plain = (item for item, _ in items.pairs) if isinstance(items, CheckedItems) else items
    merge = partial(_merge, db, db.schema(table), listener)
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        merged: Iterator[int] = map(merge, plain)
        if db.is_remote and not db.in_transaction:
            merged = chain.from_iterable(pool.map(merge, each) for each in batches(plain))
        return Written(sum(merged), overwritten)


def _merge(db: DatabaseLike, table: Table, on_write: WriteListener | None, item: Item) -> int:
    """One UpdateItem, so that what another writer does to the other attributes is never lost."""
    key = {name: item[name] for name in table.primary.key_names if name in item}
    request = {"TableName": table.name, "Key": key, "ReturnValues": "ALL_OLD"}
    if updates := {name: {"Value": item[name]} for name in item if name not in key}:
        request["AttributeUpdates"] = updates
    old = db.call("UpdateItem", request).get("Attributes")
    if on_write:
        on_write(table.name, old, (old or {}) | item)
    return 1


class TableCopy:
    """A copy of some tables. Creating it checks the target and asks the questions, and `run`
    writes."""

    def __init__(
        self,
        source: DatabaseLike,
        target: DatabaseLike,
        names: Sequence[str],
        overwrite: Overwrite,
        confirm: Confirm,
        where: str | None = None,
        new_name: str | None = None,
        is_import: bool = False,
    ) -> None:
        """An import brings the target's indexes up to date itself, and asks in any database."""
        self._source = source
        self._target = target
        self._overwrite = overwrite
        self._where = where
        self.warnings: dict[str, None] = {}
        """Likely slips in the condition, such as a name that no item has."""
        tables = [table_schema(source, name) for name in dict.fromkeys(names)]
        self._tables = {table.name: replace(table, name=new_name or table.name) for table in tables}
        """Each table as the target is to have it, by its name in the source."""
        self._taken: dict[str, int] = {}
        """The number of keys that are taken, for each table that the target has."""
        for name, table in self._tables.items():
            if not has_table(target, table.name):
                continue
            if not is_import and layout(table) != layout(target.schema(table.name)):
                raise TransferError(f"the target's table {table.name} has other keys or indexes")
            # A local target finds a taken key as it loads, and then takes everything back.
            taken = sum(self._taken_keys(name, table)) if target.is_remote or is_import else 0
            if taken and not overwrite:
                raise _would_overwrite(counted(taken, "item"), table)
            if taken:
                verb = "Update" if overwrite == "merge" else "Overwrite"
                confirm(f"{verb} {counted(taken, 'item')} in {table.name}?")
            self._taken[name] = taken

    def run(self, on_write: WriteListener | None = None) -> dict[str, Written]:
        """What was copied of each table. To a local target it is all or nothing."""
        written: dict[str, Written] = {}
        with nullcontext() if self._target.is_remote else self._target.transaction():
            for name, table in self._tables.items():
                try:
                    written[name] = self._copy(name, table, on_write)
                except BaseException as error:
                    if self._target.is_remote:
                        complete = f" Complete: {', '.join(written)}." if written else ""
                        error.add_note(f"It stopped in the table {table.name}.{complete}")
                    raise
        return written

    def _select(self, name: str, columns: str = "*") -> Iterator[Item]:
        # The line break ends a comment that the condition may close with.
        where = f" WHERE ({self._where}\n)" if self._where is not None else ""
        try:
            result = self._source.sql(f"SELECT {columns} FROM {quote_name(name)}{where}")
        except ValidationException as error:
            error.add_note(f"The condition was: {self._where}")
            raise
        yield from result.items()
        self.warnings |= dict.fromkeys(result.warnings)

    def _taken_keys(self, name: str, table: Table) -> Iterator[int]:
        columns = list(map(quote_name, table.primary.key_names))
        same_key = " AND ".join(f"t.{column} = k.{column}" for column in columns)
        count = f"SELECT VALUE COUNT(*) FROM ? k JOIN {quote_name(table.name)} t ON {same_key}"
        for batch in batches(self._select(name, ", ".join(columns)), _KEYS_AT_ONCE):
            yield next(self._target.sql(count, [list(map(item_to_python, batch))]))

    def _copy(self, name: str, table: Table, on_write: WriteListener | None) -> Written:
        target, is_new, overwrite = self._target, name not in self._taken, self._overwrite
        items = self._source.items(name) if self._where is None else self._select(name)
        items = chain([*islice(items, 1)], items)  # A wrong condition fails before a table is made.
        drops, creations = late_indexes(table) if is_new else ([], [])
        if not has_table(target, table.name):
            for statement in (create_table_sql(table), *drops):
                target.sql(statement)
        if is_new and not any(target.sql(f"SELECT * FROM {quote_name(table.name)} LIMIT 1")):
            # Nothing can be lost, and puts without a condition or a listener go in batches.
            items = _announced(table.name, items, on_write) if on_write else items
            overwrite, on_write = "replace", None
        try:
            written = put_items(target, table.name, items, overwrite, on_write)
        except DuplicateItemException:
            if target.is_remote:
                raise
            raise _would_overwrite("items", table) from None
        for statement in creations:
            target.sql(statement)
        return Written(written.items, written.overwritten or self._taken.get(name, 0))


def _announced(table: str, items: Iterable[Item], on_write: WriteListener) -> Iterator[Item]:
    for item in items:
        on_write(table, None, item)
        yield item


def _would_overwrite(items: str, table: Table) -> TransferError:
    return TransferError(f"{items} of {table.name} would be overwritten; {WAYS_TO_OVERWRITE}")


def layout(table: Table) -> set[object]:
    return {index.definition for index in (table.primary, *table.all_indexes)}
