"""The formats for people, where they go to a file or a pipe: table, vertical and markdown.

Nothing is cut or coloured there, so padding does all the work. A table of rich would give the
same grid, but takes a millisecond for each row, and a redirected result may have millions.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from rich.cells import cell_len

from partiql import Item, Value
from partiql.formats.writers import batches
from partiql.grammar.printer import value_to_sql
from partiql.grammar.tokens import NUMBER
from partiql.shell.render.terminal import one_line

MEASURED_ROWS = 500
"""How many rows are read, to size the columns, before any is written."""

_WIDEST_PADDING = 500
"""One huge value must not pad every row."""
_markdown_syntax = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_could_mislead = re.compile(
    rf"\s|['\[{{≈]|<<|x'|(?:|-?{NUMBER}|null|true|false)\Z", re.IGNORECASE
).match


class ResultColumns(NamedTuple):
    first: Sequence[str]
    is_open: bool
    """Whether the rows bring further columns, as with `SELECT *`."""
    headings: Mapping[str, str] = {}
    """What to call the columns that have no name of their own."""
    find_keys: Callable[[], Sequence[str]] = tuple
    """Gives the key attributes of the tables that were read, which may take a request."""
    are_headed: bool = True

    def heading(self, name: str) -> str:
        return one_line(self.headings.get(name, name))

    def of(self, items: Iterable[Iterable[str]]) -> list[str]:
        return list(dict.fromkeys(chain(self.first, *items)))


def spell(value: Value) -> str:
    """A literal, except that text goes without quotes unless it could pass for something else."""
    text: str | None = value.get("S")
    if text is None or _could_mislead(text) or text[-1].isspace():
        return value_to_sql(value)
    return text


def value_lines(value: Value) -> list[str]:
    """Text keeps its own line ends. In any other value they are spelt out."""
    return list(map(one_line, spell(value).split("\n") if "S" in value else [spell(value)]))


def text_width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def table(items: Iterable[Item], columns: ResultColumns) -> Iterator[str]:
    """A grid, which starts anew when later rows need wider or further columns."""
    widths: dict[str, int] = {}
    for batch in batches(items, MEASURED_ROWS):
        earlier, widths, padded = widths, {}, []
        for name in columns.of([earlier, *batch]) or [""]:  # Empty maps are rows too.
            least = earlier.get(name, text_width(columns.heading(name)))
            widths[name], cells = _padded([item.get(name) for item in batch], least)
            padded.append(cells)
        if widths != earlier:
            if earlier:
                yield _rule("└┴┘", earlier)
            yield _rule("┌┬┐", widths)
            if columns.are_headed:
                yield _row(_filled(columns.heading(name), widths[name]) for name in widths)
                yield _rule("├┼┤", widths)
        yield from map(_row, zip(*padded, strict=True))
    if widths:
        yield _rule("└┴┘", widths)


def vertical(items: Iterable[Item], columns: ResultColumns) -> Iterator[str]:
    """A block for each row, with a line or more for each attribute."""
    width = number = 0
    for batch in batches(items, MEASURED_ROWS):
        headings = {name: columns.heading(name) for name in columns.of(batch)}
        width = min(max([width, *map(text_width, headings.values())]), _WIDEST_PADDING)
        for item in batch:
            number += 1
            yield f"── row {number} ".ljust(40, "─")
            for name in columns.of([item]):
                lines = value_lines(item[name]) if name in item else [""]
                for place, line in enumerate(lines):
                    yield f"{_filled('' if place else headings[name], width)} │ {line}".rstrip(" ")


def markdown(items: Iterable[Item], columns: ResultColumns) -> Iterator[str]:
    """A pipe table. It has one header, so with open columns every row is read first."""
    names = columns.first
    if columns.is_open:
        items = list(items)
        names = columns.of(items)
    if names:
        yield _markdown_row(map(columns.heading, names))
        yield "|" + " --- |" * len(names)
    for item in items:
        yield _markdown_row(one_line(spell(item[name])) if name in item else "" for name in names)


LAYOUTS = {"table": table, "vertical": vertical, "markdown": markdown}


def _padded(values: list[Value | None], least: int) -> tuple[int, list[str]]:
    """The width of a column, and its cells filled up to that, with numbers on the right."""
    texts = [one_line(spell(value)) if value else "" for value in values]
    used = list(map(text_width, texts))
    width = max(least, min(max(used), _WIDEST_PADDING))
    return width, [
        " " * (width - own) + text if value and "N" in value else text + " " * (width - own)
        for text, own, value in zip(texts, used, values, strict=True)
    ]


def _filled(text: str, width: int) -> str:
    return text + " " * (width - text_width(text))


def _row(cells: Iterable[str]) -> str:
    return f"│ {' │ '.join(cells)} │"


def _rule(corners: str, widths: dict[str, int]) -> str:
    left, joint, right = tuple(corners)
    return left + joint.join("─" * (width + 2) for width in widths.values()) + right


def _markdown_row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(_markdown_syntax.sub(r"\\\g<0>", cell) for cell in cells) + " |"
