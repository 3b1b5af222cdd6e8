"""Shows the rows of SUMMARIZE as a report: the entities, the attributes and the hot keys."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from rich.bar import Bar
from rich.console import RenderableType
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from partiql import Item
from partiql.formats.errors import counted
from partiql.grammar.printer import value_to_sql
from partiql.grammar.tokens import RESERVED, quote_name, quote_string
from partiql.shell.render.grids import NARROWEST_CUT, cell, grid_width, new_grid
from partiql.shell.render.terminal import Color, key_label, one_line

_VARIES = "…"
"""In the pattern of an entity's keys, this stands for the data between the labels."""
_BAR_WIDTH = 5
_WIDTH_FOR_BARS = range(100, 2000)
"""A narrower screen needs the room for names, and a pipe gets only figures."""

_Cells = dict[str, list[Text]]
"""By the headings of their columns."""


def summary(rows: list[Item], views: list[str], width: int) -> Iterator[RenderableType]:
    totals = _of_type(rows, "total")
    items, size = (sum(_count(row, name) for row in totals) for name in ("items", "bytes"))
    yield Text(f"{counted(items, 'item')}, {_size(size)}", Color.BOLD)
    if entities := _of_type(rows, "entity"):
        yield _entities(entities, width)
    # With BY, each group has a total, and then its attributes, whose types are in capitals.
    for is_attribute, group in groupby(rows, lambda row: row["type"]["S"].isupper()):
        section = list(group)
        if is_attribute:
            yield from _attributes(section, items, width)
        for total in (row for row in _of_type(section, "total") if "group" in row):
            items, name = _count(total, "items"), one_line(value_to_sql(total["group"]))
            title = f"\n{name}: {counted(items, 'item')}, {_size(_count(total, 'bytes'))}"
            yield Text(title, Color.BOLD)
    if largest := _of_type(rows, "item"):
        yield _largest("largest items", largest, width)
    for index, group in groupby(_of_type(rows, "partition"), lambda row: row.get("index")):
        title = "largest partitions" + (f" of {index['S']}" if index else "")
        yield _largest(title, list(group), width)
    if views:
        yield Text("To query one entity by name:", Color.DIM)
        # rich wraps no bare segment, so each statement can be copied as one line.
        yield from (Segments([Segment(one_line(view) + "\n")]) for view in views)


def entity_views(rows: list[Item], source: str, keys: Sequence[str], taken: set[str]) -> list[str]:
    """A CREATE VIEW for each entity, which gives exactly its items. `taken` are names in use."""
    patterns = [row["key"]["S"].split(" / ") for row in _of_type(rows, "entity")]
    statements = []
    for pattern in patterns if len(patterns) > 1 else ():
        tests = _tests(keys, pattern)
        # `ORDER#…` also matches the keys of `ORDER#…#ITEM#…`, which are another entity.
        for other in patterns:
            if other != pattern and all(map(_covers, pattern, other)):
                further = [test for test in _tests(keys, other) if test not in tests]
                tests.append(f"NOT ({' AND '.join(further)})")
        labels = re.findall(r"[^\W_]+", " ".join(pattern).lower())
        name = "_".join(dict.fromkeys(labels)) or "other"
        while name in taken or name in RESERVED:
            name += "_items"
        taken.add(name)
        query = f"SELECT * FROM {source} WHERE {' AND '.join(tests)}"
        statements.append(f"CREATE VIEW {quote_name(name)} AS {query};")
    return statements


def _tests(keys: Sequence[str], pattern: list[str]) -> list[str]:
    tests = []
    for name, part in zip(map(quote_name, keys), pattern, strict=True):
        prefix, varies, rest = part.partition(_VARIES)
        if not varies:
            tests.append(f"{name} = {quote_string(part)}")
        elif rest:
            like = quote_string(part.replace("_", "!_").replace(_VARIES, "%"))
            tests.append(f"{name} LIKE {like}" + " ESCAPE '!'" * ("_" in part))
        elif prefix:
            tests.append(f"begins_with({name}, {quote_string(prefix)})")
    return tests


def _covers(part: str, other: str) -> bool:
    return bool(re.fullmatch(".*".join(map(re.escape, part.split(_VARIES))), other))


def _entities(rows: list[Item], width: int) -> Table:
    cells = {
        "entity": [_name(row["key"]["S"]) for row in rows],
        "items": [_figure(f"{_count(row, 'items'):,}") for row in rows],
        "indexes": [_listed(row, "indexes") for row in rows],
        "attributes": [_listed(row, "attributes") for row in rows],
    }
    if not any(cells["indexes"]):
        del cells["indexes"]
    return _grid(cells, width, 2, {"items": _shares(rows, "items")})


def _attributes(rows: list[Item], total: int, width: int) -> Iterator[Table]:
    distinct = (
        f"{'~' * ('estimated' in row)}{_count(row, 'distinct'):,}" if "distinct" in row else ""
        for row in rows
    )
    cells = {
        "attribute": [_name(row["attribute"]["S"]) for row in rows],
        "type": [Text(row["type"]["S"]) for row in rows],
        "items": [_figure(f"{_count(row, 'items'):,}") for row in rows],
        "distinct": list(map(_figure, distinct)),
    }
    shares = [_count(row, "items") / total for row in rows]
    # The names stay whole. If they leave no room for the values, those get a grid of their own.
    for values in (("min", "max", "example"), ("min", "max")):
        wider = cells | _values(rows, values)
        if _least_width(wider, len(cells), width) <= width:
            yield _grid(wider, width, len(cells), {"items": shares})
            return
    yield _grid(cells, width, len(cells), {"items": shares})
    if ranged := [row for row in rows if "min" in row]:
        names = [_name(row["attribute"]["S"]) for row in ranged]
        yield _grid({"attribute": names} | _values(ranged, ("min", "max")), width, 1, {})


def _values(rows: list[Item], names: Sequence[str]) -> _Cells:
    return {name: [cell(row.get(name)) for row in rows] for name in names}


def _largest(title: str, rows: list[Item], width: int) -> Table:
    cells = {one_line(title): [_name(key_label(row["key"]["M"])) for row in rows]}
    if rows[0]["type"]["S"] == "partition":
        cells["items"] = [_figure(f"{_count(row, 'items'):,}") for row in rows]
    cells["size"] = [_figure(_size(_count(row, "bytes"))) for row in rows]
    return _grid(cells, width, len(cells), {"size": _shares(rows, "bytes")})


def _grid(cells: _Cells, width: int, kept: int, bars: dict[str, list[float]]) -> Table:
    """The first `kept` columns are not narrowed. If even they are too wide, the first one wraps."""
    grid, columns = new_grid(), list[Sequence[RenderableType]]()
    has_room = _least_width(cells, kept, width) <= width
    for place, (heading, column) in enumerate(cells.items()):
        is_whole = place < kept and (place > 0 or has_room)
        grid.add_column(Text(heading), no_wrap=is_whole, overflow="fold")
        columns.append(column)
        if heading in bars and width in _WIDTH_FOR_BARS:
            grid.add_column(width=_BAR_WIDTH, no_wrap=True)
            least = 1 / (8 * _BAR_WIDTH - 1)  # The smallest share still shows.
            columns.append([Bar(1, 0, max(part, least), color="cyan") for part in bars[heading]])
    for row in zip(*columns, strict=True):
        grid.add_row(*row)
    return grid


def _least_width(cells: _Cells, kept: int, width: int) -> int:
    widths = [max(len(name), *(text.cell_len for text in cells[name])) for name in cells]
    narrowed = [min(each, NARROWEST_CUT) for each in widths[kept:]]
    return grid_width(widths[:kept] + narrowed + [_BAR_WIDTH] * (width in _WIDTH_FOR_BARS))


def _of_type(rows: Iterable[Item], type: str) -> list[Item]:
    return [row for row in rows if row["type"]["S"] == type]


def _count(row: Item, name: str) -> int:
    return int(row[name]["N"])


def _shares(rows: list[Item], name: str) -> list[float]:
    most = max(1, *(_count(row, name) for row in rows))
    return [_count(row, name) / most for row in rows]


def _name(text: str) -> Text:
    return Text(one_line(text))


def _figure(text: str) -> Text:
    return Text(text, Color.NUMBER, justify="right")


def _listed(row: Item, name: str) -> Text:
    return _name(", ".join(member["S"] for member in row[name]["L"]))


def _size(size: int) -> str:
    """In DynamoDB's units, where a KB is 1,024 bytes."""
    for power, unit in ((3, "GB"), (2, "MB"), (1, "KB")):
        if size >= 1024**power:
            return f"{size / 1024**power:,.1f} {unit}"
    return f"{size} B"
