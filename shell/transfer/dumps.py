"""Writes a script that recreates tables with their items."""

from collections.abc import Iterator, Sequence
from typing import TextIO

import partiql
from partiql.grammar.printer import value_to_sql
from partiql.grammar.tokens import quote_name
from partiql.shell.transfer.escapes import escape_controls
from partiql.shell.transfer.exporter import all_items, find_table


def dump(db: partiql.Database, out: TextIO, tables: Sequence[str] = ()) -> None:
    """Dump these tables, or all. The script is one transaction, so half a dump loads nothing."""
    schemas = [find_table(db, name) for name in dict.fromkeys(tables or db.table_names())]
    is_terminal = out.isatty()
    out.write("BEGIN;\n")
    for table in schemas:
        for statement in _statements(db, table):
            out.write(f"{escape_controls(statement) if is_terminal else statement};\n")
    out.write("COMMIT;\n")


def create_statement(db: partiql.Database, table: partiql.Table) -> str:
    return str(next(db.sql(f"SHOW CREATE TABLE {quote_name(table.name)}"))["statement"])


def late_indexes(table: partiql.Table) -> tuple[list[str], list[str]]:
    """An index would refuse the items that it cannot hold, so it comes after them, as it once did.

    Gives the statements that drop such indexes, and those that make them again.
    """
    late = {
        f"{quote_name(str(index.name))} ON {quote_name(table.name)}": _definition(index)
        for index in table.indexes
        if not index.complete
    }
    return [f"DROP INDEX {i}" for i in late], [f"CREATE INDEX {i} {late[i]}" for i in late]


def _statements(db: partiql.Database, table: partiql.Table) -> Iterator[str]:
    name, (drops, creations) = quote_name(table.name), late_indexes(table)
    yield create_statement(db, table)
    yield from drops
    for item in all_items(db, table.name):
        yield f"INSERT INTO {name} VALUE {value_to_sql({'M': table.key_of(item) | item})}"
    yield from creations


def _definition(index: partiql.Index) -> str:
    types = {"S": "STRING", "N": "NUMBER", "B": "BINARY"}
    parts = [f"{quote_name(key.name)} {types[key.type]}" for key in index.key]
    if (width := len(index.partition)) > 1:
        parts[:width] = [f"({', '.join(parts[:width])})"]
    included = f"({', '.join(map(quote_name, index.included))})"
    projection = {"ALL": "ALL", "KEYS_ONLY": "KEYS"}.get(index.projection, included)
    return f"({', '.join(parts)}) PROJECT {projection}"
