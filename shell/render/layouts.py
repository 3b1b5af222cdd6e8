"""The formats for people: table, vertical and markdown.

rich measures the text. Its own tables are not used, because they need every row in advance and
take about a millisecond for each.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, repeat, zip_longest
from typing import NamedTuple

from rich.cells import cell_len, chop_cells

from partiql import Item, Value
from partiql.shell.render.cells import (
    ABSENT,
    Cell,
    CellColumn,
    cut,
    text_cell,
    value_cell,
    value_lines,
)
from partiql.shell.render.terminal import Color, Screen, indent_of

MEASURED_ROWS = 500
"""How many rows are read, to size the columns, before any is shown."""

_WIDEST_PADDING = 500
_NARROWEST_CUT = 4
_ROOMY_CUT = 14
"""A grid gives up the spaces beside its rules before it cuts text to less than this."""
_markdown_syntax = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


class Columns(NamedTuple):
    first: Sequence[str]
    is_open: bool
    """Whether the rows bring further columns. If so, the first ones are the key."""
    headings: Mapping[str, str] = {}
    """What to call the columns that have no name of their own."""
    are_headed: bool = True

    def is_key(self, name: str) -> bool:
        return self.is_open and name in self.first

    def heading(self, name: str) -> Cell:
        color = Color.KEY if self.is_key(name) else Color.BOLD
        return text_cell(self.headings.get(name, name), color)

    def of(self, items: Iterable[Iterable[str]]) -> list[str]:
        return list(dict.fromkeys(chain(self.first, *items)))


def table(items: Iterator[Item], columns: Columns, screen: Screen) -> Iterator[str]:
    """A grid, which starts anew when later rows need more room.

    On a terminal its cells are cut to fit. It turns vertical where that would leave too little,
    and for a single row, which is then all on the screen.
    """
    current: _Grid | None = None
    needs: dict[str, _Need] = {}
    shown = 0
    while batch := list(islice(items, MEASURED_ROWS)):
        names = columns.of([needs, *batch]) or [""]  # Empty maps are rows too.
        cells = {name: CellColumn.of_values([item.get(name) for item in batch]) for name in names}
        needs = {name: _need(name, cells[name], columns, needs.get(name)) for name in names}
        fitted = _Grid(needs, screen)
        if current is None or fitted.widths != current.widths:
            if current:
                yield current.rule("└┴┘")
            if not fitted.fits or (fitted.cuts and shown + len(batch) == 1):
                yield from vertical(chain(batch, items), columns, screen, shown + 1)
                return
            current = fitted
            yield from current.head(columns)
        yield from current.body(cells)
        shown += len(batch)
    if current:
        yield current.rule("└┴┘", r" \x shows all " * current.cuts)


def grid(cells: dict[str, CellColumn], columns: Columns, screen: Screen) -> list[str]:
    """One grid of cells that are all at hand. Its first columns are the last to be cut."""
    needs = {name: _need(name, cells[name], columns) for name in cells}
    needs |= {name: needs[name]._replace(vital=needs[name].whole) for name in columns.first}
    fitted = _Grid(needs, screen)
    return [*fitted.head(columns), *fitted.body(cells), fitted.rule("└┴┘")]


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
        yield _markdown_line(map(columns.heading, names))
        yield "|" + " --- |" * len(names)
    for item in items:
        yield _markdown_line(value_cell(item[name]) if name in item else ABSENT for name in names)


LAYOUTS = {"table": table, "vertical": vertical, "markdown": markdown}


class _Need(NamedTuple):
    """The room that a column asks for."""

    whole: int
    vital: int
    """The width of what is of little use when cut, as a number is."""
    is_key: bool

    def width(self, cap: int) -> int:
        """When text is cut at `cap`. A key gets more, and what is vital more still."""
        return max(min(self.whole, cap * 2 if self.is_key else cap), min(self.vital, cap * 3))


def _need(name: str, cells: CellColumn, columns: Columns, earlier: _Need | None = None) -> _Need:
    earlier = earlier or _Need(columns.heading(name).width, 0, columns.is_key(name))
    # One huge value must not pad every row.
    whole = max(earlier.whole, min(cells.width, _WIDEST_PADDING))
    return _Need(whole, max(earlier.vital, cells.number_width), earlier.is_key)


class _Grid:
    """The widths of the columns on one screen, and the lines that are drawn with them."""

    def __init__(self, needs: dict[str, _Need], screen: Screen) -> None:
        self._needs = needs
        self._screen = screen
        self._margin = " "
        if self._spare(_ROOMY_CUT) < 0:
            self._margin = ""
        widest = screen.width or max(need.whole for need in needs.values())
        caps = range(max(widest, _NARROWEST_CUT), _NARROWEST_CUT - 1, -1)
        cap = next((cap for cap in caps if self._spare(cap) >= 0), _NARROWEST_CUT)
        spare = self._spare(cap)
        self.fits = spare >= 0
        self.widths: dict[str, int] = {}
        for name, need in needs.items():
            extra = max(0, min(spare, need.width(cap + 1) - need.width(cap)))
            self.widths[name] = need.width(cap) + extra
            spare -= extra
        self.cuts = any(self.widths[name] < need.whole for name, need in needs.items())

    def head(self, columns: Columns) -> list[str]:
        if not columns.are_headed:
            return [self.rule("┌┬┐")]
        headings = [(columns.heading(name), width) for name, width in self.widths.items()]
        starts = Counter(cut(heading.text, width) for heading, width in headings)
        padded = []
        for heading, width in headings:
            text = cut(heading.text, width)
            if starts[text] > 1:  # Only their ends tell OrderDate from OrderState.
                text = cut(heading.text, width, kept_end=width // 2)
            padded.append(self._screen.paint(text, heading.color) + " " * (width - heading.width))
        return [self.rule("┌┬┐"), *self._lines([padded]), self.rule("├┼┤")]

    def body(self, cells: dict[str, CellColumn]) -> list[str]:
        padded = [cells[name].padded(width, self._screen) for name, width in self.widths.items()]
        return self._lines(zip(*padded, strict=True))

    def rule(self, corners: str, caption: str = "") -> str:
        left, joint, right = tuple(corners)
        spans = ("─" * (width + 2 * len(self._margin)) for width in self.widths.values())
        line = joint.join(spans)
        if len(line) > len(caption) > 0:
            line = line[: -len(caption)] + caption
        return self._screen.paint(left + line + right, Color.DIM)

    def _spare(self, cap: int) -> int:
        """The room left on the screen when text is cut at `cap`."""
        if self._screen.width is None:
            return 0
        frame = 1 + 2 * len(self._margin)
        used = sum(need.width(cap) + frame for need in self._needs.values()) + 1
        return self._screen.width - used

    def _lines(self, rows: Iterable[Iterable[str]]) -> list[str]:
        bar, margin = self._screen.paint("│", Color.DIM), self._margin
        between = margin + bar + margin
        return [f"{bar}{margin}{between.join(row)}{margin}{bar}" for row in rows]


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
