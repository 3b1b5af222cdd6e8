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


def _statements(db: partiql.Database, table: partiql.Table) -> Iterator[str]:
    name = quote_name(table.name)
    yield next(db.sql(f"SHOW CREATE TABLE {name}"))["statement"]
    # An index would refuse the items that it cannot hold, so it comes after them, as it once did.
    latecomers = [index for index in table.indexes if not index.complete]
    for index in latecomers:
        yield f"DROP INDEX {quote_name(str(index.name))} ON {name}"
    for item in all_items(db, table.name):
        yield f"INSERT INTO {name} VALUE {value_to_sql({'M': table.key_of(item) | item})}"
    for index in latecomers:
        yield f"CREATE INDEX {quote_name(str(index.name))} ON {name} {_definition(index)}"


def _definition(index: partiql.Index) -> str:
    types = {"S": "STRING", "N": "NUMBER", "B": "BINARY"}
    parts = [f"{quote_name(key.name)} {types[key.type]}" for key in index.key]
    if (width := len(index.partition)) > 1:
        parts[:width] = [f"({', '.join(parts[:width])})"]
    included = f"({', '.join(map(quote_name, index.included))})"
    projection = {"ALL": "ALL", "KEYS_ONLY": "KEYS"}.get(index.projection, included)
    return f"({', '.join(parts)}) PROJECT {projection}"
