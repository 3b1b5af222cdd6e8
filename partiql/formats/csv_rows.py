"""Finds the table in a CSV or TSV file: its separator, its header and its rows.

The header is the first row that names the key, which settles the separator too.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from partiql.formats.errors import ContentError, counted, listed, shown
from partiql.formats.escapes import unguard_formula
from partiql.formats.files import MAX_RECORD_CHARACTERS, RecordMeter, Source
from partiql.formats.model import Keys

SEPARATORS = ",;\t|"

_MAX_ROWS_ABOVE_HEADER = 20
_MAX_COLUMNS = 20_000
_separator_line = re.compile(r'"?sep=([^"\s]|\t)"?[,;\s]*', re.IGNORECASE).fullmatch


class Row(NamedTuple):
    line: int
    cells: list[str]
    quoted: frozenset[int]
    """The positions of the cells that are in quotes."""


@dataclass(frozen=True)
class Sheet:
    source: Source
    separator: str
    header: Row
    names: list[str]
    """The attribute of each column; empty for a column without a heading."""
    padded: bool = True
    """Whether spaces around cells are layout, as they are if the header has them too."""
    skipped: int = 0
    """The rows above the header."""

    def rows(self) -> Iterator[Row]:
        named = max(position for position, name in enumerate(self.names, 1) if name)
        unnamed = [position for position, name in enumerate(self.names[:named]) if not name]
        for row in _rows(self.source, self.separator, self.padded, self.header.line):
            cells = row.cells
            if row.line == self.header.line:
                continue
            if len(cells) < named or any(cells[len(self.names) :]):
                raise ContentError(
                    f"this row has {counted(len(cells), 'cell')}, but the header has {named}; "
                    f"a cell that holds {self.separator!r} or a line break needs double quotes"
                )
            for position in (*unnamed, *range(named, len(cells))):
                if cells[position]:
                    raise ContentError(
                        f"column {position + 1} holds {shown(cells[position])} but has no name "
                        "in the header"
                    )
            if named > 1 and cells == self.header.cells and row.quoted == self.header.quoted:
                raise ContentError("this row repeats the header; import each file by itself")
            yield row


def find_sheet(source: Source, keys: Keys, separators: str) -> Sheet:
    start = 1
    if declared := _separator_line(next(source.lines(), "")):
        separators, start = declared[1], 2
    tried = [sheet for each in separators for sheet in _possible_sheets(source, each, start)]
    if not tried:
        # No separator gave a row: reading again raises the fault, if there is one.
        next(_rows(source, separators[0], True, start), None)
        raise ContentError("it has no header")
    sheet = _with_header(tried, keys)
    unpadded = None
    with suppress(_Malformed):
        unpadded = next(_rows(source, sheet.separator, False, sheet.header.line), None)
    source.line = sheet.header.line
    return replace(sheet, names=_names(sheet.names, keys), padded=unpadded != sheet.header)


def _with_header(tried: list[Sheet], keys: Keys) -> Sheet:
    """The first whose header names the key, with the separator that gives most columns."""
    wanted = {name.casefold() for name in keys.primary}
    found = [sheet for sheet in tried if wanted <= set(map(str.casefold, sheet.names))]
    if not found:
        widest = max(tried, key=_width)
        widest.source.line = widest.header.line
        raise ContentError(
            f"the header must name the key, {listed(keys.primary)}, but has {listed(widest.names)}"
        )
    sheet = min(found, key=lambda each: (each.header.line, -_width(each)))
    for above in tried:
        is_above = above.separator == sheet.separator and above.skipped < sheet.skipped
        if is_above and _width(above) >= max(_width(sheet), 2):
            sheet.source.line = above.header.line
            raise ContentError(
                f"this row is as full as line {sheet.header.line}, which names the key; "
                "if that is the header, delete the rows above it"
            )
    return sheet


def _width(sheet: Sheet) -> int:
    return sum(map(bool, sheet.names))


def _possible_sheets(source: Source, separator: str, start: int) -> Iterator[Sheet]:
    """A sheet for each of the first rows, as if it were the header."""
    room = MAX_RECORD_CHARACTERS
    with suppress(_Malformed):
        rows = islice(_rows(source, separator, True, start), _MAX_ROWS_ABOVE_HEADER + 1)
        for skipped, row in enumerate(rows):
            names = list(map(unguard_formula, row.cells))
            yield Sheet(source, separator, row, names, skipped=skipped)
            if (room := room - sum(map(len, names))) < 0:
                return


def _names(headings: list[str], keys: Keys) -> list[str]:
    """The headings, with keys in the table's letter case. If a key needs that, so may the rest."""
    known = [*keys.types, *keys.primary]
    if not set(keys.primary) <= set(headings):
        known = [*keys.attributes(), *known]
    exact, present = set(known), set(headings)
    absent = {name.casefold(): name for name in known if name not in present}
    names = [name if name in exact else absent.get(name.casefold(), name) for name in headings]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise ContentError(f"the header has {count} columns named {shown(name)}")
    if missing := [name for name in keys.primary if name not in names]:
        raise ContentError(f"the header has no column {listed(missing)}")
    return names


class _Malformed(ContentError):
    """Text that is no CSV with this separator."""


def _rows(source: Source, separator: str, padded: bool, start: int) -> Iterator[Row]:
    """The rows from line `start` on that are not blank. A blank cell outside quotes is empty."""
    taken: list[str] = []
    lines = _recorded(islice(source.lines(), start - 1, None), taken)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=True)
    source.line = line = start
    try:
        for cells in reader:
            if len(cells) > _MAX_COLUMNS:
                raise ContentError(f"this row has more than {_MAX_COLUMNS:,} cells")
            if any(cells):
                quoted = _quoted_positions("".join(taken), cells, padded)
                if any(cells := _tidied(cells, quoted, padded)):
                    yield Row(line, cells, quoted)
            source.line = line = start + reader.line_num
            taken.clear()
    except csv.Error as error:
        cut = "unexpected end" in str(error)
        fault = "a quote opens here and never closes" if cut else "text follows a closing quote"
        raise _Malformed(f'{fault}; inside quotes, a quote is written as ""') from None


def _recorded(lines: Iterable[str], taken: list[str]) -> Iterator[str]:
    """Pass lines on, and keep those of the present row in `taken`."""
    meter = RecordMeter()
    for line in lines:
        if not taken:
            meter.reset()
        meter.add(line)
        taken.append(line)
        yield line


def _quoted_positions(text: str, cells: Sequence[str], padded: bool) -> frozenset[int]:
    """The `csv` module does not tell, so lay its cells along the row's text."""
    if '"' not in text:
        return frozenset()
    text += "\n"  # An empty last cell of the file starts past its end.
    quoted, at = [], 0
    for position, cell in enumerate(cells):
        while padded and text[at] == " ":
            at += 1
        if text[at] == '"':
            quoted.append(position)
            at += cell.count('"') + 2
        at += len(cell) + 1
    return frozenset(quoted)


def _tidied(cells: list[str], quoted: frozenset[int], padded: bool) -> list[str]:
    return [
        cell.strip() if (padded or cell.isspace()) and position not in quoted else cell
        for position, cell in enumerate(cells)
    ]
