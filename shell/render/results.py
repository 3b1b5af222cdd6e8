"""Shows a statement's result, and the footer that sums it up."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from time import perf_counter

from partiql import Database, DynamoDBError, Item, Result, Stats
from partiql.formats.errors import counted
from partiql.grammar.tokens import quote_name
from partiql.shell.render.output import Output
from partiql.shell.render.terminal import Color, advise, note

ITEM_WRITES = {
    "INSERT": "inserted",
    "UPSERT": "upserted",
    "UPDATE": "updated",
    "DELETE": "deleted",
    "TRUNCATE": "deleted",
}
READS = ("SELECT", "SUMMARIZE", "EXPLAIN", "SHOW", "DESCRIBE")
"""How the kinds of statement that always answer with rows begin."""

_PLAIN_TEXT = ("EXPLAIN", "SHOW CREATE TABLE")


class TimedResult:
    """A result being read. It keeps the time that rows took to come, and not to be shown."""

    def __init__(self, items: Iterator[Item], seconds: float) -> None:
        self._items = items
        self.seconds = seconds
        self.rows = 0
        self.is_finished = False

    def __iter__(self) -> Iterator[Item]:
        started = perf_counter()
        for item in self._items:
            self.seconds += perf_counter() - started
            self.rows += 1
            yield item
            started = perf_counter()
        self.seconds += perf_counter() - started
        self.is_finished = True


def show_rows(result: Result, items: Iterator[Item], output: Output, db: Database) -> bool:
    """Write the rows, and say whether there were any."""
    if result.kind == "CREATE TEMP TABLE":
        output.copied_keys.update(_key_names(result, db, output))
    first = next(items, None)
    if first is not None:
        items = chain([first], items)
    elif not result.kind.startswith(READS):
        return False
    if result.kind.startswith(_PLAIN_TEXT) and output.is_for_people:
        lines = (value["S"] for item in items for value in item.values())
        if result.kind == "EXPLAIN" and output.width:
            from partiql.shell.render.grids import plan

            output.draw(lambda width: plan(lines))
        else:
            output.text(lines)
    elif result.kind == "SUMMARIZE" and output.next_format == "table" and first:
        _show_summary(result, list(items), output, db)
    else:
        columns = result.key_names if result.open_columns else result.columns
        find_keys = partial(_key_names, result, db, output)
        output.rows(items, columns, result.open_columns, result.headings, find_keys)
    return first is not None


def _show_summary(result: Result, rows: list[Item], output: Output, db: Database) -> None:
    from partiql.shell.render.summary import entity_views, summary

    views = []
    if any(row["type"]["S"] == "entity" for row in rows):
        table = result.plan.access_paths[0].table
        (holder, name), source = db.locate(table), quote_table(db, table)
        keys = holder.schema(name).primary.key_names
        views = entity_views(rows, source, keys, {table, *db.view_names(), *db.attached})
    output.draw(partial(summary, rows, views))


def quote_table(db: Database, table: str) -> str:
    """A table's name for a statement. A dot may follow a database's name, or be part of its own."""
    parts = [table] if db.locate(table)[0] is db else table.split(".", 1)
    return ".".join(map(quote_name, parts))


def _key_names(result: Result, db: Database, output: Output) -> list[str]:
    names: list[str] = []
    with suppress(DynamoDBError):
        for path in result.plan.access_paths:
            holder, name = db.locate(path.table)
            table = holder.schema(name)
            index = table.index(path.index or "") or table.primary
            names += output.copied_keys if table.is_keyless else table.entry_key_names(index)
    return names


def show_warnings(result: Result) -> bool:
    """Write the warnings and notes, and say whether there was a warning."""
    if skipped := result.stats.items_skipped:
        note(f"Skipped {counted(skipped, 'item')} that no longer matched.", Color.WARNING)
    for warning in (warnings := result.warnings):
        advise("warning", warning)
    if result.kind != "INSERT" and (difference := result.plan.difference()):
        advise("note", difference)
    return bool(skipped or warnings)


def show_footer(result: Result, timed: TimedResult, with_time: bool, with_units: bool) -> None:
    stats = result.stats
    parts = [_outcome(result, timed), _duration(timed.seconds) * with_time, result.plan.access]
    if stats.items_read > max(stats.items_returned, stats.items_written):
        parts.append(f"{stats.items_read:,} read")
    if with_units:
        parts += units_used(stats)
    if (result.kind == "SELECT" or result.kind in ITEM_WRITES) and result.plan.refusal():
        parts.append("extended")  # DynamoDB would refuse it, and EXPLAIN says why.
    note(" · ".join(filter(None, parts)))


def units_used(stats: Stats) -> list[str]:
    units = {"RCU": stats.read_units, "WCU": stats.write_units}
    return [f"{used:,.10g} {unit}" for unit, used in units.items() if used]


def written(result: Result) -> str:
    """What a write has done, such as `37 items updated`."""
    if result.kind == "COPY":
        return f"{counted(result.stats.items_returned, 'row')} copied"
    items = counted(result.stats.items_written, "item")
    if result.kind in ITEM_WRITES:
        return f"{items} {ITEM_WRITES[result.kind]}"
    return f"{result.kind} with {items}" if result.stats.items_written else result.kind


def _outcome(result: Result, timed: TimedResult) -> str:
    kind = result.kind
    if not kind.startswith(READS):
        return written(result)
    if kind.startswith(_PLAIN_TEXT) or (kind == "SUMMARIZE" and timed.rows):
        return kind
    rows = counted(timed.rows, "row")
    return rows if timed.is_finished else f"stopped after {rows}"


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"
