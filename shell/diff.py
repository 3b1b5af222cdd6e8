"""`partiql diff`: what differs between two databases, or between a template and a database."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from heapq import merge
from itertools import groupby
from pathlib import Path
from typing import Any

from msgspec.structs import replace

import partiql
from partiql import Database, Index, Item, from_python, to_python
from partiql.formats.datasets import has_table
from partiql.formats.definitions import EXPIRY, STREAM
from partiql.formats.errors import counted
from partiql.formats.migration import present_settings
from partiql.grammar.printer import key_to_sql
from partiql.grammar.statements import VectorDefinition
from partiql.grammar.tokens import quote_name
from partiql.shell.arguments import LOCATIONS, Parser, open_database
from partiql.shell.errors import ShellError
from partiql.shell.render.changes import ChangeRow, change_of, show_changes
from partiql.shell.render.output import Output
from partiql.shell.render.terminal import STATUS, note

_TEMPLATES = (".json", ".yaml", ".yml", ".template")

_EXAMPLES = """\
examples:
  partiql diff before.db after.db                       every table
  partiql diff shop.db dynamodb://eu-west-1 orders --format jsonl
  partiql diff template.yaml dynamodb://eu-west-1       has it drifted?

The exit status is 0 if they are the same, 1 if they differ and 2 for trouble."""


def main(words: Sequence[str]) -> int:
    given = _parse(words)
    counts: Counter[str] = Counter()

    def counting(rows: Iterator[ChangeRow]) -> Iterator[ChangeRow]:
        for row in rows:
            counts[row.change if row.key else "definition"] += 1
            yield row

    with ExitStack() as opened:
        a, b = (_open(location, given, opened) for location in (given.a, given.b))
        templates = [db for db, name in ((a, given.a), (b, given.b)) if _is_template(name)]
        # An account has many tables that are no business of one template.
        listed = (name for db in templates or (a, b) for name in db.table_names())
        tables = list(dict.fromkeys(given.tables or sorted(listed)))
        for table in given.tables:
            if not (has_table(a, table) or has_table(b, table)):
                raise ShellError(f"Neither side has a table {table}")
        with_items = not (templates or given.definitions)
        rows = (row for table in tables for row in _compare(a, b, table, with_items))
        with STATUS:
            show_changes(counting(rows), Output(given.format, paged=False), "table")
    if counts:
        note(_summary(counts))
    return int(bool(counts))


def _parse(words: Sequence[str]) -> Namespace:
    description = "Compare definitions and items: what would turn A into B?"
    parser = Parser("partiql diff", description, _EXAMPLES)
    add = parser.add_argument
    add("a", metavar="A", help=f"{LOCATIONS}; or a template, ending in {', '.join(_TEMPLATES)}")
    add("b", metavar="B", help="likewise")
    add("tables", nargs="*", default=[], metavar="TABLE", help="default: all")
    add("--definitions", action="store_true", help="compare no items")
    parser.add_parameter_option()
    parser.add_format_option()
    parser.add_remote_options()
    return parser.parse(words)


def _is_template(location: str) -> bool:
    return "://" not in location and Path(location).suffix.lower() in _TEMPLATES


def _open(location: str, given: Namespace, opened: ExitStack) -> Database:
    if not _is_template(location):
        db = opened.enter_context(open_database(location, given, read_only=True))
        return opened.enter_context(db.snapshot())
    db = opened.enter_context(partiql.connect())
    for warning in db.import_files(location, parameters=dict(given.parameters)).warnings:
        note(warning)
    return db


def _compare(a: Database, b: Database, table: str, with_items: bool) -> Iterator[ChangeRow]:
    label = {"table": table}
    old, new = (_definition(db, table) if has_table(db, table) else None for db in (a, b))
    if old != new:
        yield ChangeRow(label, {}, *_differing(old, new), change_of(old, new))
    # Items can be paired only by the same key.
    if not (with_items and old and new and old["key"] == new["key"]):
        return
    names = a.schema(table).primary.key_names
    sides = merge(_in_key_order(a, table, 0), _in_key_order(b, table, 1))
    for number, (_, found) in enumerate(groupby(sides, lambda entry: entry[0])):
        STATUS.report("comparing", table, number, None)
        items = {side: item for _, side, item in found}
        old, new = items.get(0), items.get(1)
        if old != new:
            key = {name: (old or new or {})[name] for name in names}
            yield ChangeRow(label, key, *_differing(old, new), change_of(old, new))


def _in_key_order(db: Database, table: str, side: int) -> Iterator[tuple[list[Any], int, Item]]:
    """A local table is stored in this order. A remote one is sorted, on disk if it is large."""
    names = db.schema(table).primary.key_names
    order = ", ".join(map(quote_name, names))
    for item in db.sql(f"SELECT * FROM {quote_name(table)} ORDER BY {order}").items():
        yield [to_python(item[name]) for name in names], side, item


def _differing(old: Item | None, new: Item | None) -> tuple[Item | None, Item | None]:
    """Where both sides have it, only the attributes in which they differ."""
    if old is None or new is None:
        return old, new
    return (
        {name: value for name, value in old.items() if new.get(name) != value},
        {name: value for name, value in new.items() if old.get(name) != value},
    )


def _definition(db: Database, name: str) -> Item:
    """What decides how a table behaves. Capacity is left out, since auto scaling moves it."""
    table, settings = db.schema(name), present_settings(db, name, {EXPIRY: True})
    parts = {"key": _index_text(table.primary)}
    parts |= {f"index {index.name}": _index_text(index) for index in table.all_indexes}
    parts |= {"stream": settings[STREAM], "ttl": settings[EXPIRY]}
    return {part: from_python(text) for part, text in parts.items() if text}


def _index_text(index: Index) -> str:
    """Lists whose order means nothing are sorted, so that equal indexes have equal texts."""
    key = replace(index.as_written(), included=tuple(sorted(index.included)))
    if isinstance(key, VectorDefinition):
        key = replace(key, filters=tuple(sorted(key.filters, key=lambda each: each.name)))
    return f"LOCAL {key_to_sql(key)}" if index.local else key_to_sql(key)


def _summary(counts: Counter[str]) -> str:
    return ", ".join(
        f"{counted(count, kind)} different"
        if kind == "definition"
        else f"{counted(count, 'item')} {kind}"
        for kind, count in sorted(counts.items())
    )
