"""Rows and plans on a terminal. This chooses what to show, and rich draws it."""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import cache

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.pretty import pretty_repr
from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from partiql import Item, Value
from partiql.formats.writers import batches
from partiql.grammar.printer import value_to_sql
from partiql.grammar.tokens import quote_string
from partiql.shell.render.plain import ResultColumns, spell, text_width, value_lines
from partiql.shell.render.terminal import Color, one_line

SCREENFUL = 100
"""The rows of one grid. rich needs them all before it draws any."""

NARROWEST_CUT = 12
"""Text that is cut to fewer characters tells too little."""

_LONG_FRACTION, _KEPT_DIGITS = 10, 6
_COLORS = {"N": Color.NUMBER, "BOOL": Color.CONSTANT, "NULL": Color.DIM}

_Rows = dict[int, Item]
"""By their numbers in the result, from 1."""


def table(items: Iterable[Item], columns: ResultColumns, width: int) -> Iterator[RenderableType]:
    """A grid for each screenful. Where it is too wide, each kind of item gets a grid of its own."""
    columns = columns._replace(find_keys=cache(columns.find_keys))
    for rows in _screenfuls(items):
        whole = _Grid(rows, columns)
        if whole.width <= width:
            yield whole.draw(width)
        elif list(rows) == [1]:
            yield from _blocks(rows, columns, width)  # A single row has the screen to itself.
        else:
            yield from _fitted(rows, columns, width)


def vertical(items: Iterable[Item], columns: ResultColumns, width: int) -> Iterator[RenderableType]:
    for rows in _screenfuls(items):
        yield from _blocks(rows, columns, width)


LAYOUTS = {"table": table, "vertical": vertical}


def new_grid(headed: bool = True) -> Table:
    return Table(box=box.SQUARE, show_header=headed, border_style=Color.DIM)


def grid_width(columns: Sequence[int], padding: int = 1) -> int:
    """The room that columns of these widths take, with the rules and spaces between them."""
    return sum(columns) + (1 + 2 * padding) * len(columns) + 1


def cell(value: Value | None, is_key: bool = False) -> Text:
    """A value on one line, which rich cuts if its column is narrowed."""
    if value is None:
        return Text()
    (tag,) = value
    if tag == "N":
        return Text(value[tag] if is_key else _rounded(value[tag]), Color.NUMBER, justify="right")
    text = one_line(spell(value)[:2000])  # No screen is wider, and measuring takes time.
    return Text(text, _COLORS.get(tag, Color.PLAIN), no_wrap=True, overflow="ellipsis")


def plan(lines: Iterable[str]) -> Iterator[RenderableType]:
    """EXPLAIN as trees. An operator's inputs are indented by two, and its details by four."""
    roots: list[Tree] = []
    parents: list[tuple[int, Tree, Group]] = []
    is_verdict = False
    for line in lines:
        text, indent = one_line(line.lstrip(" ")), len(line) - len(line.lstrip(" "))
        is_verdict = is_verdict or not text  # Sentences follow the first empty line.
        while parents and parents[-1][0] >= indent:
            parents.pop()
        if parents and (is_verdict or indent - parents[-1][0] > 2):
            parents[-1][2].renderables.append(Padding(Text(text), (0, 0, 0, 2), expand=False))
            continue
        label = Group(title := Text(text))
        if not is_verdict:
            title.stylize(Color.KEY, 0, len(text.partition(" ")[0]))
        if parents:
            node = parents[-1][1].add(label)
        else:
            roots.append(node := Tree(label, guide_style=Color.DIM))
        parents.append((indent, node, label))
    return iter(roots)


def _fitted(rows: _Rows, columns: ResultColumns, width: int) -> Iterator[RenderableType]:
    entities = _entities(rows) if columns.is_open else [rows]
    is_reordered = [number for entity in entities for number in entity] != list(rows)
    grids = [_Grid(entity, columns, is_reordered) for entity in entities]
    if not any(grid.fits(width) for grid in grids):
        yield from _blocks(rows, columns, width)
        return
    for entity, grid in zip(entities, grids, strict=True):
        yield from [grid.draw(width)] if grid.fits(width) else _blocks(entity, columns, width)


class _Grid:
    """Rows as cells. Text may be cut to make them fit, but never a key or a number."""

    def __init__(self, rows: _Rows, columns: ResultColumns, is_numbered: bool = False) -> None:
        self._columns = columns
        self._numbers = [Text(str(number), Color.DIM) for number in rows] if is_numbered else []
        self._cells = {
            name: [cell(item.get(name), _is_key(name, columns)) for item in rows.values()]
            for name in columns.of(rows.values()) or [""]  # Empty maps are rows too.
        }
        self._widths = {
            name: max(text_width(columns.heading(name)), *(text.cell_len for text in cells))
            for name, cells in self._cells.items()
        }
        self._number_widths = [text.cell_len for text in self._numbers[-1:]]
        self.width = grid_width([*self._number_widths, *self._widths.values()])

    def fits(self, width: int, padding: int = 0) -> bool:
        least = [
            whole if self._stays_whole(name) else min(whole, NARROWEST_CUT)
            for name, whole in self._widths.items()
        ]
        return grid_width([*self._number_widths, *least], padding) <= width

    def draw(self, width: int) -> Table:
        grid, is_cut = new_grid(self._columns.are_headed), self.width > width
        if is_cut and not self.fits(width, padding=1):
            grid.padding = 0
            is_cut = grid_width([*self._number_widths, *self._widths.values()], 0) > width
        if self._numbers:
            grid.add_column("#", justify="right", no_wrap=True, header_style=Color.DIM)
        for name in self._cells:
            grid.add_column(
                Text(self._columns.heading(name)),
                header_style=Color.KEY if _is_key(name, self._columns) else Color.BOLD,
                no_wrap=is_cut and self._stays_whole(name),  # rich narrows only the others.
                overflow="fold",
            )
        for row in zip(*filter(None, [self._numbers, *self._cells.values()]), strict=True):
            grid.add_row(*row)
        if is_cut:
            grid.caption, grid.caption_style = r"\x shows all", Color.DIM
            grid.caption_justify = "right"
        return grid

    def _stays_whole(self, name: str) -> bool:
        has_number = any(text.justify == "right" for text in self._cells[name])
        return has_number or _is_key(name, self._columns) or name in self._columns.find_keys()


def _is_key(name: str, columns: ResultColumns) -> bool:
    return columns.is_open and name in columns.first


def _screenfuls(items: Iterable[Item]) -> Iterator[_Rows]:
    for count, batch in enumerate(batches(items, SCREENFUL)):
        yield dict(enumerate(batch, count * SCREENFUL + 1))


def _entities(rows: _Rows) -> list[_Rows]:
    """Rows grouped by their attributes, such as the orders apart from the addresses.

    An item joins the first group with whose first item it shares half its attributes. Those that
    every item has, such as the key and `type`, tell nothing and are not counted.
    """
    common = set.intersection(*map(set, rows.values()))
    entities: list[tuple[set[str], _Rows]] = []
    for number, item in rows.items():
        names = item.keys() - common
        for first, entity in entities:
            if 2 * len(names & first) >= len(names | first):
                entity[number] = item
                break
        else:
            entities.append((names, {number: item}))
    return [entity for _, entity in entities]


def _rounded(number: str) -> str:
    """`≈3.333333` for a long fraction. A small number keeps six digits after its zeros."""
    if len(number.partition(".")[2]) <= _LONG_FRACTION:
        return number
    exact = Decimal(number)
    text = f"{exact:.{_KEPT_DIGITS - min(exact.adjusted() + 1, 0)}f}"
    return number if Decimal(text) == exact else f"≈{text}"


def _blocks(rows: _Rows, columns: ResultColumns, width: int) -> Iterator[RenderableType]:
    """A block for each row, in which every value is whole."""
    headings = {name: columns.heading(name) for name in columns.of(rows.values())}
    name_width = min(max(map(text_width, headings.values()), default=1), width // 2 - 2)
    for number, item in rows.items():
        block = Table(
            box=box.MINIMAL,
            show_header=False,
            show_edge=False,
            pad_edge=False,
            border_style=Color.DIM,
        )
        block.add_column(width=name_width, overflow="fold")
        block.add_column(overflow="fold")
        for name in columns.of([item]):
            heading = Text(headings[name], Color.KEY if _is_key(name, columns) else Color.BOLD)
            block.add_row(heading, _whole(item.get(name), width - name_width - 3))
        yield Group(Text(f"── row {number} ".ljust(min(width, 80), "─"), Color.DIM), block)


def _whole(value: Value | None, width: int) -> Text:
    if value is None:
        return Text()
    (tag,) = value
    if tag in ("M", "L"):
        return Text(pretty_repr(_outline(value), max_width=width, indent_size=2))
    return Text("\n".join(value_lines(value)), _COLORS.get(tag, Color.PLAIN))


class _AsPartiql(str):
    """Makes rich's pretty printer spell a value as PartiQL does."""

    def __repr__(self) -> str:
        return one_line(str(self))


def _outline(value: Value) -> object:
    if "M" in value:
        return {_AsPartiql(quote_string(name)): _outline(v) for name, v in value["M"].items()}
    return list(map(_outline, value["L"])) if "L" in value else _AsPartiql(value_to_sql(value))
