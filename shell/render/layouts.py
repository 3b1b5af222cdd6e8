"""The formats for people: table, vertical and markdown.

rich measures the text. Its own tables are not used, because they need every row in advance and
take about a millisecond for each.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, repeat, zip_longest
from typing import NamedTuple

from rich.cells import cell_len, chop_cells

from partiql.formats.model import Item, Value
from partiql.shell.render.cells import ABSENT, Cell, CellColumn, text_cell, value_cell, value_lines
from partiql.shell.render.terminal import Color, Screen, indent_of

MEASURED_ROWS = 500
"""How many rows are read, to size the columns, before any is shown."""

_WIDEST_PADDING = 500
_markdown_syntax = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


class Columns(NamedTuple):
    first: Sequence[str]
    is_open: bool
    """Whether the rows bring further columns. If so, the first ones are the key."""

    def heading(self, name: str) -> Cell:
        return text_cell(name, Color.KEY if self.is_open and name in self.first else Color.BOLD)

    def of(self, items: Iterable[Iterable[str]]) -> list[str]:
        return list(dict.fromkeys(chain(self.first, *items)))


def table(items: Iterator[Item], columns: Columns, screen: Screen) -> Iterator[str]:
    """A grid. It starts anew when later rows need more room, and turns vertical when too wide."""
    grid = _Grid(columns, {}, screen)
    shown = 0
    while batch := list(islice(items, MEASURED_ROWS)):
        names = columns.of([grid.widths, *batch]) or [""]  # Empty maps are rows too.
        cells = {name: CellColumn([item.get(name) for item in batch]) for name in names}
        wider = grid.widened(cells)
        if not shown or wider.widths != grid.widths:
            if shown:
                yield grid.rule("└┴┘")
            if screen.width is not None and wider.width > screen.width:
                yield from vertical(chain(batch, items), columns, screen, shown + 1)
                return
            grid = wider
            yield from grid.head()
        yield from grid.body(cells)
        shown += len(batch)
    if shown:
        yield grid.rule("└┴┘")


def vertical(
    items: Iterator[Item], columns: Columns, screen: Screen, start: int = 1
) -> Iterator[str]:
    """A block for each row, with a line or more for each attribute."""
    name_width = 0
    while batch := list(islice(items, MEASURED_ROWS)):
        headings = {name: columns.heading(name) for name in columns.of(batch)}
        name_width = max([name_width, *(heading.width for heading in headings.values())])
        name_width = min(name_width, (screen.width or _WIDEST_PADDING) // 2)
        for number, item in enumerate(batch, start):
            title = f"── row {number} ".ljust(min(screen.width or 40, 80), "─")
            yield screen.paint(title, Color.DIM)
            for name in columns.of([item]):
                yield from _attribute_lines(headings[name], item.get(name), name_width, screen)
        start += len(batch)


def markdown(items: Iterator[Item], columns: Columns, screen: Screen) -> Iterator[str]:
    """A pipe table. It has one header, so with open columns every row is read first."""
    names = columns.first
    if columns.is_open:
        held = list(items)
        names, items = columns.of(held), iter(held)
    if names:
        yield _markdown_line(map(text_cell, names))
        yield "|" + " --- |" * len(names)
    for item in items:
        yield _markdown_line(value_cell(item[name]) if name in item else ABSENT for name in names)


LAYOUTS = {"table": table, "vertical": vertical, "markdown": markdown}


class _Grid:
    def __init__(self, columns: Columns, widths: dict[str, int], screen: Screen) -> None:
        self.widths = widths
        self.width = sum(widths.values()) + 3 * len(widths) + 1
        self._columns = columns
        self._screen = screen
        self._bar = screen.paint("│", Color.DIM)

    def widened(self, cells: dict[str, CellColumn]) -> "_Grid":
        """The narrowest grid that holds both these cells and the earlier ones."""
        widths = dict(self.widths)
        for name, column in cells.items():
            widest = column.width
            if self._screen.width is None:
                widest = min(widest, _WIDEST_PADDING)  # One huge value must not pad every row.
            widths[name] = max(widest, widths.get(name) or text_cell(name).width)
        return _Grid(self._columns, widths, self._screen)

    def head(self) -> list[str]:
        headings = zip(map(self._columns.heading, self.widths), self.widths.values(), strict=True)
        padded = [
            self._screen.paint(heading.text, heading.color) + " " * (width - heading.width)
            for heading, width in headings
        ]
        return [self.rule("┌┬┐"), *self._lines([padded]), self.rule("├┼┤")]

    def body(self, cells: dict[str, CellColumn]) -> list[str]:
        padded = [cells[name].padded(width, self._screen) for name, width in self.widths.items()]
        return self._lines(zip(*padded, strict=True))

    def rule(self, corners: str) -> str:
        left, joint, right = tuple(corners)
        spans = ("─" * (width + 2) for width in self.widths.values())
        return self._screen.paint(left + joint.join(spans) + right, Color.DIM)

    def _lines(self, rows: Iterable[Iterable[str]]) -> list[str]:
        bar, between = self._bar, f" {self._bar} "
        return [f"{bar} {between.join(row)} {bar}" for row in rows]


def _attribute_lines(
    heading: Cell, value: Value | None, name_width: int, screen: Screen
) -> Iterator[str]:
    bar = screen.paint("│", Color.DIM)
    room = screen.width and max(screen.width - name_width - 3, 2)
    cells = value_lines(value, room) if value else []
    sides = _wrapped([heading], name_width), _wrapped(cells, room)
    for label, cell in zip_longest(*sides, fillvalue=ABSENT):
        left = screen.paint(label.text, label.color) + " " * (name_width - label.width)
        yield f"{left} {bar} {screen.paint(cell.text, cell.color)}".rstrip(" ")


def _wrapped(cells: list[Cell], width: int | None) -> Iterator[Cell]:
    for cell in cells:
        if width is None or cell.width <= width:
            yield cell
            continue
        # What continues a member of a map or list must not pass for the next member.
        indent = indent_of(cell.text)[: width // 4]
        hanging = indent + indent[:2]
        lines = _wrap(cell.text.removeprefix(indent), width - len(hanging))
        for margin, line in zip(chain([indent], repeat(hanging)), lines, strict=False):
            yield text_cell(margin + line.rstrip(" "), cell.color)


def _wrap(text: str, width: int) -> Iterator[str]:
    """Break between words, and inside those that are longer than a line."""
    line, used = "", 0
    for word in re.findall(r" *[^ ]+ ?", text):
        if line and used + cell_len(word.rstrip(" ")) > width >= cell_len(word):
            yield line
            line, used = "", 0
        line, used = line + word, used + cell_len(word)
        if used - word.endswith(" ") > width:
            *full, line = chop_cells(line, width)
            yield from full
            used = cell_len(line)
    if line.strip(" "):
        yield line


def _markdown_line(cells: Iterable[Cell]) -> str:
    return "| " + " | ".join(_markdown_syntax.sub(r"\\\g<0>", cell.text) for cell in cells) + " |"
