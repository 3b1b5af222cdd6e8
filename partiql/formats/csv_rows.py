"""Finds the table in a CSV or TSV file: its separator, its header and its rows.

The header is the first row that names the key, which settles the separator too. A query of the
file has no key, and goes by the shape of the first rows.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby, islice, zip_longest

from msgspec import Struct

from partiql.engine.values.model import TYPES
from partiql.formats.datasets import Keys, Options
from partiql.formats.errors import ContentError, NeedsOption, counted, listed, shown
from partiql.formats.escapes import unguard_formula
from partiql.formats.files import MAX_COLUMNS, MAX_RECORD_CHARACTERS, RecordMeter, Source

SEPARATORS = ",;\t|"

_SELDOM_QUOTED = "\t|"
"""Programs that write these separators often know no quoting."""
_LITERAL = "if quotes in this file are ordinary text, give --quotes literal"
_MAX_ROWS_ABOVE_HEADER = 20
_SHORT_LINE = 4096
"""A row of one such line is far below any limit, and measuring it would only take time."""
_NONE_QUOTED = frozenset[int]()
_typed_heading = re.compile(rf"(.+) \(({'|'.join(TYPES)})\)", re.DOTALL).fullmatch
_is_figure = re.compile(r"-?[0-9][0-9.,]*").fullmatch
_separator_line = re.compile(r'"?sep=([^"\s]|\t)"?[,;\s]*', re.IGNORECASE).fullmatch


class Row(Struct, gc=False):
    line: int
    cells: list[str]
    quoted: frozenset[int]
    """The positions of the cells that are in quotes."""


@dataclass(frozen=True)
class Dialect:
    separator: str
    quotes: str | None = None
    """As `Options.quotes`."""
    padded: bool = True
    """Whether spaces around cells are layout, as they are if the header has them too."""


@dataclass(frozen=True)
class Sheet:
    source: Source
    dialect: Dialect
    header: Row
    names: list[str]
    """The attribute of each column; empty for a column without a heading."""
    skipped: int = 0
    """The rows above the header."""
    has_header: bool = True
    """False if `--columns` gave the names, and `header` only tells where the rows start."""
    types: tuple[str | None, ...] = ()
    """The type of each column, if the headings give them."""

    @property
    def width(self) -> int:
        return sum(map(bool, self.names))

    def rows(self) -> Iterator[Row]:
        named = max(position for position, name in enumerate(self.names, 1) if name)
        unnamed = [position for position, name in enumerate(self.names[:named]) if not name]
        header = self.header
        for row in _rows(self.source, self.dialect, header.line, named):
            if row.line == header.line and self.has_header:
                continue
            if len(row.cells) != named or unnamed:
                self._check_fit(row, named, unnamed)
            if row.cells == header.cells and row.quoted == header.quoted and named > 1:
                raise ContentError("this row repeats the header; import each file by itself")
            yield row

    def _check_fit(self, row: Row, named: int, unnamed: list[int]) -> None:
        cells = row.cells
        if len(cells) < named or any(cells[len(self.names) :]):
            raise self._misfit(row, named)
        for position in (*unnamed, *range(named, len(cells))):
            if cells[position]:
                raise ContentError(
                    f"column {position + 1} holds {shown(cells[position])} but has no name "
                    "in the header"
                )

    def _misfit(self, row: Row, named: int) -> ContentError:
        separator, names = self.dialect.separator, "the header" if self.has_header else "--columns"
        fix = f"a cell that holds {separator!r} or a line break needs double quotes"
        if len(row.cells) < named and row.quoted and separator in _SELDOM_QUOTED:
            fix = _LITERAL
        return ContentError(
            f"this row has {counted(len(row.cells), 'cell')}, but {names} has {named}; {fix}"
        )


def find_sheet(source: Source, keys: Keys, options: Options) -> Sheet:
    separators, start = "\t" if options.format == "tsv" else SEPARATORS, 1
    if declared := _separator_line(next(source.lines(), "")):
        separators, start = declared[1], 2
    dialects = [Dialect(separator, options.quotes) for separator in separators]
    tried = [sheet for dialect in dialects for sheet in _possible_sheets(source, dialect, start)]
    if not tried:
        # No separator gave a row: reading again raises the fault, if there is one.
        next(_rows(source, dialects[0], start), None)
        raise ContentError("it has no header")
    if options.columns:
        sheet = _with_columns(tried, list(options.columns))
    else:
        tried = [_with_types(each, keys) for each in tried]
        sheet = _with_key(tried, keys) if keys.primary else _by_shape(tried)
    unpadded = replace(sheet.dialect, padded=False)
    with suppress(_Malformed):
        first = next(_rows(source, unpadded, sheet.header.line), None)
        if first == sheet.header or not sheet.has_header:
            sheet = replace(sheet, dialect=unpadded)
    source.line = sheet.header.line
    return replace(sheet, names=_names(sheet, keys))


def _with_columns(tried: list[Sheet], columns: list[str]) -> Sheet:
    """The separator is the one that gives the first row a cell for each name."""
    firsts = [sheet for sheet in tried if not sheet.skipped]
    sheet = max(firsts, key=lambda each: (len(each.names) == len(columns), len(each.names)))
    if list(map(str.casefold, sheet.names)) == list(map(str.casefold, columns)):
        return replace(sheet, names=columns)
    header = Row(sheet.header.line, columns, _NONE_QUOTED)
    return replace(sheet, header=header, names=columns, has_header=False)


def _with_types(sheet: Sheet, keys: Keys) -> Sheet:
    """Take off the types that the AWS console used to put in every heading, as in `id (S)`.

    A key that is written so shows that they are types, even if someone has added a plain column.
    """
    parts = [_typed_heading(name) for name in sheet.names]
    typed = {part[1].casefold() for part in parts if part}
    has_typed_key = any(name.casefold() in typed for name in keys.primary)
    if not (has_typed_key or sum(map(bool, parts)) == sheet.width):
        return sheet
    if not set(keys.primary).isdisjoint(sheet.names):
        return sheet
    names = [part[1] if part else name for part, name in zip(parts, sheet.names, strict=True)]
    return replace(sheet, names=names, types=tuple(part[2] if part else None for part in parts))


def _with_key(tried: list[Sheet], keys: Keys) -> Sheet:
    """The first whose header names the key, with the separator that gives most columns."""
    wanted = {name.casefold() for name in keys.primary}
    found = [sheet for sheet in tried if wanted <= set(map(str.casefold, sheet.names))]
    if not found:
        widest = max(tried, key=lambda each: each.width)
        widest.source.line = widest.header.line
        raise ContentError(
            f"the header must name the key, {listed(keys.primary)}, but has "
            f"{listed(widest.names)}; if the file has no header, give --columns"
        )
    sheet = min(found, key=lambda each: (each.header.line, -each.width))
    for above in tried:
        is_above = above.dialect == sheet.dialect and above.skipped < sheet.skipped
        if is_above and above.width >= max(sheet.width, 2):
            sheet.source.line = above.header.line
            raise ContentError(
                f"this row is as full as line {sheet.header.line}, which names the key; "
                "if that is the header, delete the rows above it"
            )
    return sheet


def _by_shape(tried: list[Sheet]) -> Sheet:
    """With no key to look for, take the separator that gives the most regular table."""
    choices = []
    for _, group in groupby(tried, lambda each: each.dialect):
        rows = list(group)
        extents = sorted(_extent(each.names) for each in rows[len(rows) // 2 :])
        usual = extents[len(extents) // 2]
        sheet = next(each for each in rows if _extent(each.names) >= usual or each.width > 2)
        # A row with figures is more likely data, under a header that is too short.
        if any(map(_is_figure, sheet.names)):
            sheet = next((each for each in rows[: sheet.skipped] if each.width > 1), sheet)
        below, extent = rows[sheet.skipped :], _extent(sheet.names)
        fitting = sum(_extent(each.names) <= extent <= len(each.names) for each in below)
        choices.append(((extent > 1, fitting == len(below), fitting, extent), sheet))
    sheet = max(choices, key=lambda choice: choice[0])[1]
    if all(map(_is_figure, filter(None, sheet.names))):
        sheet.source.line = sheet.header.line
        raise ContentError("the first row is no header; add one, or import it with --columns")
    return sheet


def _extent(cells: list[str]) -> int:
    """The number of cells up to the last that is not empty."""
    return max((position for position, cell in enumerate(cells, 1) if cell), default=0)


def _possible_sheets(source: Source, dialect: Dialect, start: int) -> Iterator[Sheet]:
    """A sheet for each of the first rows, as if it were the header."""
    room = MAX_RECORD_CHARACTERS
    with suppress(_Malformed):
        rows = islice(_rows(source, dialect, start), _MAX_ROWS_ABOVE_HEADER + 1)
        for skipped, row in enumerate(rows):
            names = list(map(unguard_formula, row.cells))
            yield Sheet(source, dialect, row, names, skipped)
            if (room := room - sum(map(len, names))) < 0:
                return


def _names(sheet: Sheet, keys: Keys) -> list[str]:
    """The headings, with keys in the table's letter case. If a key needs that, so may the rest."""
    headings, known = sheet.names, [*keys.types, *keys.primary]
    if not set(keys.primary) <= set(headings):
        known = [*keys.attributes(), *known]
    exact, present = set(known), set(headings)
    absent = {name.casefold(): name for name in known if name not in present}
    names = [name if name in exact else absent.get(name.casefold(), name) for name in headings]
    # The console gave an attribute of two types a column for each.
    for (name, _), count in Counter(zip_longest(names, sheet.types)).items():
        if name and count > 1:
            raise ContentError(f"the header has {count} columns named {shown(name)}")
    if missing := [name for name in keys.primary if name not in names]:
        where = "the header" if sheet.has_header else "--columns"
        raise ContentError(f"{where} has no column {listed(missing)}")
    return names


class _Malformed(NeedsOption):
    """Text that is no CSV in this dialect."""


def _rows(source: Source, dialect: Dialect, start: int, width: int = 0) -> Iterator[Row]:
    """The rows from line `start` on that are not blank. A blank cell outside quotes is empty."""
    separator, padded, is_literal = dialect.separator, dialect.padded, dialect.quotes == "literal"
    taken: list[str] = []
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))
    reader = csv.reader(
        _recorded(islice(source.lines(), start - 1, None), taken),
        delimiter=separator,
        skipinitialspace=padded,
        quoting=csv.QUOTE_NONE if is_literal else csv.QUOTE_MINIMAL,
        strict=True,
    )
    source.line = line = start
    try:
        for cells in reader:
            if len(cells) > MAX_COLUMNS:
                raise ContentError(f"this row has more than {MAX_COLUMNS:,} cells")
            if (
                len(taken) > 1
                and width
                and not dialect.quotes
                and _are_rows(taken, separator, width)
            ):
                raise NeedsOption(
                    f"a quote opens here and closes on line {line + len(taken) - 1}, but each of "
                    "these lines is also a whole row; give --quotes literal to keep the quotes as "
                    "text, or --quotes enclose to read the lines as one row"
                )
            quoted = _NONE_QUOTED
            if '"' in taken[0] and not is_literal:
                quoted = _quoted_positions("".join(taken), cells, padded)
            if padded or any(map(str.isspace, cells)):
                cells = _tidied(cells, quoted, padded)
            if any(cells):
                yield Row(line, cells, quoted)
            source.line = line = start + reader.line_num
            taken.clear()
    except csv.Error as error:
        cut = "unexpected end" in str(error)
        fault = "a quote opens here and never closes" if cut else "text follows a closing quote"
        raise _Malformed(f'{fault}; inside quotes, a quote is written as ""; {_LITERAL}') from None


def _are_rows(lines: list[str], separator: str, width: int) -> bool:
    """`"Open` in one row and `36"` in a later one look like a single cell of several lines."""
    rows = [text.split(separator) for text in lines if text.strip()]
    if separator in _SELDOM_QUOTED:
        return all(len(cells) >= width for cells in rows)
    # Text of several lines often has commas, so here each line must also start with a like ID.
    starts = {re.sub("[0-9]+", "0", cells[0]) for cells in rows}
    return all(len(cells) == width for cells in rows) and len(starts) == 1 and "0" in starts.pop()


def _recorded(lines: Iterable[str], taken: list[str]) -> Iterator[str]:
    """Pass lines on, and keep those of the present row in `taken`."""
    meter, is_metering = RecordMeter(), False
    for line in lines:
        if is_metering and not taken:
            meter, is_metering = RecordMeter(), False
        if taken or len(line) > _SHORT_LINE:
            meter.add(line)
            is_metering = True
        taken.append(line)
        yield line


def _quoted_positions(text: str, cells: Sequence[str], padded: bool) -> frozenset[int]:
    """The `csv` module does not tell, so lay its cells along the row's text."""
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
