"""Shows a statement's result, and the footer that sums it up."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from time import perf_counter

from partiql import Item, Result
from partiql.formats.errors import counted
from partiql.shell.render.output import Output
from partiql.shell.render.terminal import Color, advise, note

ITEM_WRITES = {"INSERT": "inserted", "UPSERT": "upserted", "UPDATE": "updated", "DELETE": "deleted"}
READS = ("SELECT", "SUMMARIZE", "EXPLAIN", "SHOW", "DESCRIBE")
"""How the kinds of statement that always answer with rows begin."""

_PLAIN_TEXT = ("EXPLAIN", "SHOW CREATE TABLE")


class TimedResult:
    """A result being read. It keeps the time that rows took to come, and not to be shown."""

    def __init__(self, result: Result, seconds: float) -> None:
        self.result = result
        self.seconds = seconds
        self.rows = 0
        self.is_finished = False

    def __iter__(self) -> Iterator[Item]:
        started = perf_counter()
        for item in self.result.items():
            self.seconds += perf_counter() - started
            self.rows += 1
            yield item
            started = perf_counter()
        self.seconds += perf_counter() - started
        self.is_finished = True


def show_rows(result: Result, items: Iterator[Item], output: Output) -> bool:
    """Write the rows, and say whether there were any."""
    first = next(items, None)
    if first is not None:
        items = chain([first], items)
    elif not result.kind.startswith(READS):
        return False
    if output.is_for_people and result.kind.startswith(_PLAIN_TEXT):
        lines = (value["S"] for item in items for value in item.values())
        output.text(lines, wrapped=result.kind.startswith("EXPLAIN"))
    elif output.format == "table" and result.kind == "SUMMARIZE":
        from partiql.shell.render.summary import summary

        output.draw(partial(summary, items))
    else:
        columns = result.key_names if result.open_columns else result.columns
        output.rows(items, columns, result.open_columns, result.headings)
    return first is not None


def show_warnings(result: Result) -> None:
    if skipped := result.stats.items_skipped:
        note(f"Skipped {counted(skipped, 'item')} that no longer matched.", Color.WARNING)
    for warning in result.warnings:
        advise("warning", warning)
    if result.kind != "INSERT" and (difference := result.plan.difference()):
        advise("note", difference)


def show_footer(timed: TimedResult, with_time: bool, with_units: bool) -> None:
    result = timed.result
    parts = [_outcome(timed), _duration(timed.seconds) if with_time else "", result.plan.access]
    if result.stats.items_read > max(result.stats.items_returned, result.stats.items_written):
        parts.append(f"{result.stats.items_read:,} read")
    units = {"RCU": result.stats.read_units, "WCU": result.stats.write_units}
    parts += [f"{used:,.10g} {unit}" for unit, used in units.items() if used and with_units]
    if (result.kind == "SELECT" or result.kind in ITEM_WRITES) and result.plan.refusal():
        parts.append("extended")  # DynamoDB would refuse it, and EXPLAIN says why.
    note(" · ".join(filter(None, parts)))


def _outcome(timed: TimedResult) -> str:
    kind = timed.result.kind
    if kind == "CREATE TABLE" and (count := timed.result.stats.items_written):
        return f"{kind} with {counted(count, 'item')}"
    if kind in ITEM_WRITES:
        return f"{counted(timed.result.rowcount, 'item')} {ITEM_WRITES[kind]}"
    is_report = kind.startswith(_PLAIN_TEXT) or (kind == "SUMMARIZE" and timed.rows)
    if is_report or not kind.startswith(READS):
        return kind
    rows = counted(timed.rows, "row")
    return rows if timed.is_finished else f"stopped after {rows}"


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"
