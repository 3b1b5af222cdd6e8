"""Copies tables from one database to another."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import islice

from partiql.engine.errors import DuplicateItemException
from partiql.engine.tables.schema import Table
from partiql.formats.datasets import Confirm, Database, has_table
from partiql.formats.errors import TransferError, counted
from partiql.formats.exporting import create_statement, find_table, late_indexes
from partiql.grammar.tokens import quote_name

_KEYS_AT_ONCE = 1000


class Copy:
    """Making one checks it against the target, and asks what must be asked. `run` writes."""

    def __init__(
        self,
        source: Database,
        target: Database,
        names: Sequence[str],
        replace: bool,
        confirm: Confirm,
    ) -> None:
        self._source = source
        self._target = target
        self._replace = replace
        self._tables = [find_table(source, name) for name in dict.fromkeys(names)]
        self._existing = {table.name for table in self._tables if has_table(target, table.name)}
        for table in self._tables:
            if table.name in self._existing:
                self._check(table, confirm)

    def run(self) -> dict[str, int]:
        """The number of items copied to each table. To a local target it is all or nothing."""
        counts: dict[str, int] = {}
        with nullcontext() if self._target.is_remote else self._target.transaction():
            for table in self._tables:
                try:
                    counts[table.name] = self._copy(table)
                except BaseException as error:
                    if self._target.is_remote:
                        complete = f" Complete: {', '.join(counts)}." * bool(counts)
                        error.add_note(f"It stopped in the table {table.name}.{complete}")
                    raise
        return counts

    def _check(self, table: Table, confirm: Confirm) -> None:
        if layout(table) != layout(self._target.schema(table.name)):
            raise TransferError(f"the target has a table {table.name} with other keys or indexes")
        # A local target finds a taken key as it loads, and then takes everything back.
        if self._target.is_remote and (taken := sum(self._taken_keys(table))):
            if not self._replace:
                raise _would_overwrite(counted(taken, "item"), table)
            confirm(f"Overwrite {counted(taken, 'item')} in {table.name}?")

    def _taken_keys(self, table: Table) -> Iterator[int]:
        name, columns = quote_name(table.name), list(map(quote_name, table.primary.key_names))
        same_key = " AND ".join(f"t.{column} = k.{column}" for column in columns)
        keys = self._source.sql(f"SELECT {', '.join(columns)} FROM {name}")
        count = f"SELECT VALUE COUNT(*) FROM ? k JOIN {name} t ON {same_key}"
        while batch := list(islice(keys, _KEYS_AT_ONCE)):
            yield next(self._target.sql(count, [batch]))

    def _copy(self, table: Table) -> int:
        target, is_new = self._target, table.name not in self._existing
        drops, creations = late_indexes(table) if is_new else ([], [])
        if not has_table(target, table.name):
            for statement in (create_statement(self._source, table), *drops):
                target.sql(statement)
        # An empty table has nothing to lose, and puts without a condition can go in batches.
        is_empty = is_new and not any(target.sql(f"SELECT * FROM {quote_name(table.name)} LIMIT 1"))
        items = self._source.items(table.name)
        try:
            count = target.load(table.name, items, self._replace or is_empty)
        except DuplicateItemException:
            if target.is_remote:
                raise
            raise _would_overwrite("items", table) from None
        for statement in creations:
            target.sql(statement)
        return count


def _would_overwrite(items: str, table: Table) -> TransferError:
    return TransferError(f"{items} of {table.name} would be overwritten; --replace allows that")


def layout(table: Table) -> set[object]:
    return {index.definition for index in (table.primary, *table.all_indexes)}
