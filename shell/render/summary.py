"""Shows the rows of SUMMARIZE as a report: attributes, entity types, and what is largest."""

import textwrap
from collections.abc import Iterable, Iterator
from itertools import groupby

from partiql import Item
from partiql.formats.errors import counted
from partiql.grammar.printer import value_to_sql
from partiql.shell.render.cells import CellColumn, text_cell
from partiql.shell.render.layouts import Columns, grid
from partiql.shell.render.terminal import Color, Screen, key_text, one_line

_BAR_WIDTH = 5
_EIGHTHS = " ▏▎▍▌▋▊▉"
_NARROWEST_LIST = 24


def summary(items: Iterable[Item], screen: Screen) -> Iterator[str]:
    total: Item = {}
    for place, (section, group) in enumerate(groupby(items, _section)):
        rows = list(group)
        if section == "total":
            total = rows[-1]
        if place and section != "attribute":
            yield ""
        match section:
            case "total":
                yield from (screen.paint(_total(row), Color.BOLD) for row in rows)
                continue
            case "attribute":
                cells = _attributes(rows, _count(total, "items"), screen)
            case "entity":
                cells = _entities(rows, screen)
            case _:
                cells = _largest(rows, section, screen)
        yield from grid(cells, Columns(list(cells)[:1], is_open=True), screen)


def _section(row: Item) -> str:
    """The types of attributes are in capitals."""
    type: str = row["type"]["S"]
    return "attribute" if type.isupper() else type


def _total(row: Item) -> str:
    group = f"{one_line(value_to_sql(row['group']))}: " if "group" in row else ""
    return f"{group}{counted(_count(row, 'items'), 'item')}, {_size(_count(row, 'bytes'))}"


def _attributes(rows: list[Item], total: int, screen: Screen) -> dict[str, CellColumn]:
    counts = [_count(row, "items") for row in rows]
    distinct = [
        f"{'~' * ('estimated' in row)}{_count(row, 'distinct'):,}" if "distinct" in row else ""
        for row in rows
    ]
    return {
        "attribute": CellColumn.of_texts(row["attribute"]["S"] for row in rows),
        "type": CellColumn.of_texts(row["type"]["S"] for row in rows),
        "items": _with_bars(map("{:,}".format, counts), counts, total, screen),
        "distinct": CellColumn.of_texts(distinct, "N"),
        **{
            name: CellColumn.of_values([row.get(name) for row in rows])
            for name in ("min", "max", "example")
        },
    }


def _entities(rows: list[Item], screen: Screen) -> dict[str, CellColumn]:
    counts = [_count(row, "items") for row in rows]
    cells = {
        "entity type": CellColumn.of_texts(row["key"]["S"] for row in rows),
        "items": _with_bars(map("{:,}".format, counts), counts, max(counts), screen),
        "indexes": CellColumn.of_texts(_listed(row, "indexes") for row in rows),
    }
    # The attributes tell what an entity is, so they are wrapped rather than cut.
    lists = [[_listed(row, "attributes")] for row in rows]
    if screen.width:
        used = sum(max(column.width, text_cell(name).width) + 3 for name, column in cells.items())
        room = max(screen.width - used - 4, _NARROWEST_LIST)
        lists = [textwrap.wrap(text, room) or [""] for (text,) in lists]
    heights = list(map(len, lists))
    cells = {name: column.spread(heights) for name, column in cells.items()}
    return cells | {"attributes": CellColumn.of_texts(line for lines in lists for line in lines)}


def _largest(rows: list[Item], noun: str, screen: Screen) -> dict[str, CellColumn]:
    sizes = [_count(row, "bytes") for row in rows]
    cells = {f"largest {noun}s": CellColumn.of_texts(key_text(row["key"]["M"]) for row in rows)}
    if noun == "partition":
        cells["items"] = CellColumn.of_texts((f"{_count(row, 'items'):,}" for row in rows), "N")
    return cells | {"size": _with_bars(map(_size, sizes), sizes, max(sizes), screen)}


def _with_bars(texts: Iterable[str], amounts: list[int], whole: int, screen: Screen) -> CellColumn:
    if screen.width is not None:
        bars = (_bar(amount / (whole or 1)) for amount in amounts)
        texts = (f"{text} {bar}" for text, bar in zip(texts, bars, strict=True))
    return CellColumn.of_texts(texts, "N")


def _bar(share: float) -> str:
    """It is rounded down, so only the whole fills it. The least share still shows."""
    full, part = divmod(max(int(share * _BAR_WIDTH * 8), 1), 8)
    return ("█" * full + _EIGHTHS[part].strip()).ljust(_BAR_WIDTH)


def _count(row: Item, name: str) -> int:
    return int(row[name]["N"])


def _listed(row: Item, name: str) -> str:
    return ", ".join(member["S"] for member in row[name]["L"])


def _size(size: int) -> str:
    """In DynamoDB's units, where a KB is 1,024 bytes."""
    for power, unit in ((3, "GB"), (2, "MB"), (1, "KB")):
        if size >= 1024**power:
            return f"{size / 1024**power:,.1f} {unit}"
    return f"{size} B"
