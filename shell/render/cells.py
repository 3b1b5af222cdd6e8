"""Values as people read them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rich.cells import cell_len

from partiql.formats.model import Value
from partiql.grammar.printer import value_to_sql
from partiql.grammar.tokens import NUMBER, quote_string
from partiql.shell.render.terminal import Color, Screen, one_line

_could_mislead = re.compile(
    rf"\s|['\[{{]|<<|x'|(?:|-?{NUMBER}|null|true|false)\Z", re.IGNORECASE
).match
_COLORS = {"N": Color.NUMBER, "BOOL": Color.CONSTANT, "NULL": Color.DIM}


class Cell(NamedTuple):
    text: str
    width: int
    color: Color = Color.PLAIN


ABSENT = Cell("", 0)


def text_cell(text: str, color: Color = Color.PLAIN) -> Cell:
    text = one_line(text)
    return Cell(text, _width(text), color)


def value_cell(value: Value) -> Cell:
    return text_cell(_spell(value), _color(value))


class CellColumn:
    """The cells of one attribute in many rows. An object for each would double a grid's cost."""

    def __init__(self, values: list[Value | None]) -> None:
        self._values = values
        self._texts = [one_line(_spell(value)) if value else "" for value in values]
        self._widths = list(map(_width, self._texts))
        self.width = max(self._widths)

    def padded(self, width: int, screen: Screen) -> list[str]:
        """Each cell filled up to the width, with numbers on the right."""
        texts = self._texts
        if screen.colored:
            pairs = zip(texts, self._values, strict=True)
            texts = [screen.paint(text, _color(value)) if value else text for text, value in pairs]
        return [
            " " * (width - used) + text if value and "N" in value else text + " " * (width - used)
            for text, used, value in zip(texts, self._widths, self._values, strict=True)
        ]


def value_lines(value: Value, width: int | None) -> list[Cell]:
    """A value over several lines: text at its own line ends, and a wide collection by member."""
    cell = value_cell(value)
    if "S" in value:
        return list(map(text_cell, _spell(value).split("\n")))
    if width is None or cell.width <= width or cell.color:
        return [cell]
    return list(map(text_cell, _outline("", value, "", width)))


def _width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def _color(value: Value) -> Color:
    (tag,) = value
    return _COLORS.get(tag, Color.PLAIN)


def _spell(value: Value) -> str:
    """A literal, except that text goes without quotes unless it could pass for something else."""
    text: str | None = value.get("S")
    if text is None or _could_mislead(text) or text[-1].isspace():
        return value_to_sql(value)
    return text


def _outline(label: str, value: Value, comma: str, width: int) -> Iterator[str]:
    ((tag, content),) = value.items()
    literal = value_to_sql(value)
    line = label + literal + comma
    if tag not in ("M", "L") or not content or text_cell(line).width <= width:
        yield line
        return
    if tag == "M":
        members = [(f"{quote_string(name)}: ", member) for name, member in content.items()]
    else:
        members = [("", member) for member in content]
    yield label + literal[0]
    for place, (name, member) in enumerate(members, 1):
        lines = _outline(name, member, "," if place < len(members) else "", width - 2)
        yield from ("  " + line for line in lines)
    yield literal[-1] + comma
