"""Splits CSV text into rows, and into blocks of cells that can be read a column at a time.

A cell stays as it is written, with its quotes, since those can mark it as text.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from partiql.formats.errors import ContentError, Fix, counted
from partiql.formats.files import MAX_COLUMNS, MAX_RECORD_CHARACTERS, RecordMeter, Source, lines_of

_BLOCK_CHARACTERS = 1 << 15
_LITERAL = Fix("quotes", "literal", "if quotes in this file are ordinary text")


class Malformed(ContentError):
    """Text that is no CSV in this dialect."""


class Dialect(NamedTuple):
    separator: str
    padded: bool = True
    """Whether spaces around cells are layout, as they are if the header has them too."""


class Row(NamedTuple):
    line: int
    cells: list[str]
    next_line: int


class Block(NamedTuple):
    lines: Sequence[int]
    """The line on which each row starts."""
    cells: list[str]
    """Those of one row after another."""

    def column(self, position: int) -> list[str]:
        return self.cells[position :: len(self.cells) // len(self.lines)]


def unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if cell.startswith('"') else cell


def is_blank(cell: str) -> bool:
    return cell == '""' or not cell.strip()


def rows(source: Source, dialect: Dialect, start: int) -> Iterator[Row]:
    """The rows from line `start` on that are not blank."""
    with source.text() as text:
        found = _parse(source, dialect, islice(lines_of(text), start - 1, None), start, 0)
        yield from (row for row in found if not all(map(is_blank, row.cells)))


def blocks(source: Source, dialect: Dialect, header: Row, width: int) -> Iterator[Block]:
    """The rows below the header that are not blank. Each must have `width` cells."""
    line, headings = header.next_line, dialect.separator.join(header.cells)
    may_split = not dialect.padded and source.options.quotes != "literal"
    with source.text() as text:
        next(islice(lines_of(text), line - 1, line - 1), None)
        while chunk := text.read(_BLOCK_CHARACTERS):
            chunk += text.readline(MAX_RECORD_CHARACTERS + 1)
            is_usual = may_split and len(chunk) < 2 * _BLOCK_CHARACTERS and headings not in chunk
            if is_usual and (cells := _split(chunk, dialect.separator, width)):
                yield Block(range(line, line := line + len(cells) // (width + 1)), cells)
                continue
            own = io.StringIO(chunk, newline="").readlines()
            end, starts, cells = line + len(own), [], []
            # The chunk's last row may go on past it, in a cell of several lines.
            for row in _parse(source, dialect, chain(own, lines_of(text)), line, width):
                if not all(map(is_blank, row.cells)):
                    _check_fit(row, header, width, dialect.separator)
                    starts.append(row.line)
                    cells += row.cells[:width]
                if (line := row.next_line) >= end:
                    break
            if starts:
                yield Block(starts, cells)


def _split(chunk: str, separator: str, width: int) -> list[str] | None:
    """A shortcut for a chunk in which each line is a whole row; None for any other.

    It splits all the lines at once. Each line end becomes a cell of its own, so the rows are even
    if those cells come at regular steps.
    """
    if "\r" in chunk:
        chunk = chunk.replace("\r\n", "\n")
    mark, count = re.escape(separator), chunk.count("\n")
    if "\r" in chunk or "\0" in chunk or re.search(rf'\n[{mark}"\s]*?\n', f"\n{chunk}"):
        return None
    if '"' in chunk:
        # Every other part is in quotes. In `outside`, each such part has shrunk to one quote.
        parts = chunk.split('"')
        outside = '"'.join(parts[::2])
        is_stray = re.search(rf'"(?:(?<=[^{mark}\n"]")|[^{mark}\n"])', outside)
        if is_stray or len(parts) % 2 == 0 or outside.count("\n") != count:
            return None
        parts[::2] = outside.replace(separator, "\0").split('"')
        chunk, separator = '"'.join(parts), "\0"
    cells = chunk.replace("\n", f"{separator}\n{separator}").split(separator)
    is_even = len(cells) == count * (width + 1) + 1 and set(cells[width :: width + 1]) == {"\n"}
    return cells if is_even and not cells.pop() else None


def _check_fit(row: Row, header: Row, width: int, separator: str) -> None:
    if len(row.cells) < width or not all(map(is_blank, row.cells[width:])):
        has_quotes = any(cell.startswith('"') for cell in row.cells)
        names = "the header" if header.next_line > header.line else "the list of columns"
        raise ContentError(
            f"this row has {counted(len(row.cells), 'cell')}, but {names} has {width}; "
            f"a cell that holds {separator!r} or a line break needs double quotes",
            fixes=[_LITERAL] if has_quotes and len(row.cells) < width else [],
        )
    if row.cells == header.cells and width > 1:
        raise ContentError("this row repeats the header; keep each table in a file of its own")


def _parse(
    source: Source, dialect: Dialect, lines: Iterable[str], start: int, width: int
) -> Iterator[Row]:
    """The rows of `lines`, the first of which is line `start`. `width` is 0 if it is unknown."""
    (separator, padded), quotes = dialect, source.options.quotes
    taken: list[str] = []
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))
    reader = csv.reader(
        _recorded(lines, taken),
        delimiter=separator,
        skipinitialspace=padded,
        quoting=csv.QUOTE_NONE if quotes == "literal" else csv.QUOTE_MINIMAL,
        strict=True,
    )
    source.line = line = start
    try:
        for cells in reader:
            if len(cells) > MAX_COLUMNS:
                raise ContentError(f"this row has more than {MAX_COLUMNS:,} cells")
            if len(taken) > 1 and not quotes and _are_rows(taken, dialect, width):
                raise ContentError(
                    f"a quote opens here and closes on line {line + len(taken) - 1}, but each of "
                    "these lines is also a whole row",
                    fixes=[_LITERAL, Fix("quotes", "enclose", "to read the lines as one row")],
                )
            if '"' in taken[0]:
                cells = list(_as_written(cells, "".join(taken), padded, quotes == "literal"))
            yield Row(line, list(map(str.strip, cells)) if padded else cells, line + len(taken))
            source.line = line = line + len(taken)
            taken.clear()
    except csv.Error as error:
        is_cut = "unexpected end" in str(error)
        fault = "a quote opens here and never closes" if is_cut else "text follows a closing quote"
        message = f'{fault}; inside quotes, a quote is written as ""'
        raise Malformed(message, fixes=[_LITERAL]) from None


def _are_rows(lines: list[str], dialect: Dialect, width: int) -> bool:
    """`"Open` in one row and `36"` in a later one look like a single cell of several lines.

    A comma before a space, as in an address, is punctuation rather than a separator.
    """
    separator = re.escape(dialect.separator) + ("" if dialect.padded else "(?! )")
    return width > 1 and all(len(re.split(separator, x)) == width for x in lines if x.strip())


def _recorded(lines: Iterable[str], taken: list[str]) -> Iterator[str]:
    """Pass lines on, and keep those of the present row in `taken`."""
    meter = RecordMeter()
    for line in lines:
        meter = meter if taken else RecordMeter()
        meter.add(line)
        taken.append(line)
        yield line


def _as_written(cells: list[str], text: str, padded: bool, is_literal: bool) -> Iterator[str]:
    """The `csv` module drops the quotes, so lay its cells along the row's text to find them.

    A cell whose own text starts with a quote gets quotes too, so that `unquoted` keeps that one.
    """
    at = 0
    for cell in cells:
        while padded and text.startswith(" ", at):
            at += 1
        is_quoted = text.startswith('"', at) and not is_literal
        bare = cell.strip() if padded and not is_quoted else cell
        written = '"' + bare.replace('"', '""') + '"' if is_quoted or bare[:1] == '"' else bare
        at += len(written if is_quoted else cell) + 1
        yield written
