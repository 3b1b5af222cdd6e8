"""Values as people read them."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from rich.cells import cell_len, set_cell_size

from partiql import Value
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
    """The cells of one column in many rows. An object for each would double a grid's cost."""

    def __init__(self, texts: Iterable[str], types: list[str]) -> None:
        self._texts = list(map(one_line, texts))
        self._types = types
        self._widths = list(map(_width, self._texts))
        self.width = max(self._widths)

    @classmethod
    def of_values(cls, values: list[Value | None]) -> Self:
        types = [next(iter(value)) if value else "" for value in values]
        return cls([_spell(value) if value else "" for value in values], types)

    @classmethod
    def of_texts(cls, texts: Iterable[str], type: str = "S") -> Self:
        """Text that is shown as it is, in the place and colour of a value of this type."""
        texts = list(texts)
        return cls(texts, [type] * len(texts))

    @property
    def number_width(self) -> int:
        pairs = zip(self._widths, self._types, strict=True)
        return max((width for width, type in pairs if type == "N"), default=0)

    def spread(self, heights: list[int]) -> "CellColumn":
        """Each cell followed by enough empty ones to have this height."""
        cells = [
            (text if line == 0 else "", type)
            for text, type, height in zip(self._texts, self._types, heights, strict=True)
            for line in range(height)
        ]
        return CellColumn([text for text, _ in cells], [type for _, type in cells])

    def padded(self, width: int, screen: Screen) -> list[str]:
        """Each cell filled up to the width, with numbers on the right. A terminal cuts it there."""
        texts, types = self._texts, self._types
        if screen.width is not None and self.width > width:
            texts = [cut(text, width) for text in texts]
        if screen.colored:
            colors = (_COLORS.get(type, Color.PLAIN) for type in types)
            texts = list(map(screen.paint, texts, colors))
        return [
            " " * (width - used) + text if type == "N" else text + " " * (width - used)
            for text, used, type in zip(texts, self._widths, types, strict=True)
        ]


def cut(text: str, width: int, kept_end: int = 0) -> str:
    """Text that is too wide is made exactly as wide, with a mark where a part is left out."""
    if _width(text) <= width:
        return text
    end = set_cell_size(text[: -kept_end - 1 : -1], kept_end)[::-1]
    return set_cell_size(text[: 4 * width], width - kept_end - 1) + "…" + end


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
