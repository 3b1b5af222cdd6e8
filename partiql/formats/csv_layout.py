"""Finds the table in a CSV or TSV file: its separator, its header, and its rows of cells.

In an import, the header is the first row that names the key, and that row shows the separator too.
A query knows no key, so it goes by the shape of the first rows.

A cell stays as it is written, with its quotes, since those can mark it as text.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, zip_longest

from msgspec import Struct
from msgspec.structs import replace

from partiql.engine.values.model import TYPES
from partiql.formats.datasets import Keys
from partiql.formats.errors import ContentError, Fix, counted, listed, shown
from partiql.formats.escapes import unguard_formula
from partiql.formats.files import (
    MAX_COLUMNS,
    MAX_RECORD_CHARACTERS,
    InputFile,
    RecordMeter,
    lines_of,
)
from partiql.formats.writers import NULL_MARKS

_BLOCK_CHARACTERS = 1 << 15
_LITERAL = Fix("quotes", "literal", "if quotes in this file are ordinary text")
_SEPARATORS = ",;\t|"
_MAX_ROWS_ABOVE_HEADER = 20
_typed_heading = re.compile(rf"(.+) \(({'|'.join(TYPES)})\)", re.DOTALL).fullmatch
_separator_line = re.compile(r'"?sep=([^"\s]|\t)"?[,;\s]*', re.IGNORECASE).fullmatch
_looks_like_data = re.compile(
    r"(?P<number>[-+$]?[.,]?\d[\d.,]*+(?:e[-+]?\d+)?%?)|(?P<time>\d[-+\d.:/ tz]*+)"
    r"|(?P<boolean>true|false)|(?P<email>[^\s@]++@\S+)",
    re.IGNORECASE,
).fullmatch
"""Numbers, times, booleans and e-mail addresses are common in cells, and rare in headings."""
_is_year = re.compile(r"(?:19|20)\d\d").fullmatch
_is_null = re.compile(f"{NULL_MARKS}|", re.IGNORECASE).fullmatch


class _Malformed(ContentError):
    """Text that is not valid CSV with this separator. Another separator may read it."""


class CsvDialect(Struct):
    separator: str
    padded: bool = True
    """Whether to drop spaces around cells. We do if the header has them too, as in `id, name`."""


class CsvRow(Struct):
    line: int
    cells: list[str]
    next_line: int


class CellBlock(Struct):
    lines: Sequence[int]
    """The line on which each row starts."""
    cells: list[str]
    """The cells of all its rows, one row after another."""

    def column(self, position: int) -> list[str]:
        return self.cells[position :: len(self.cells) // len(self.lines)]


class Sheet(Struct):
    """The table that a file holds, if this row is its header."""

    dialect: CsvDialect
    header: CsvRow
    names: list[str]
    """The attribute of each column. An empty one is later filled in as `column1` and so on."""
    skipped: int = 0
    """The number of rows above the header."""
    types: tuple[str | None, ...] = ()
    """The type of each column, if the headings give them."""

    @property
    def width(self) -> int:
        """The number of columns that have a name."""
        return sum(map(bool, self.names))

    @property
    def extent(self) -> int:
        """The number of columns up to the last that has a name."""
        return max(position for position, name in enumerate(self.names, 1) if name)


def unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if cell.startswith('"') else cell


def is_blank(cell: str) -> bool:
    return cell == '""' or not cell.strip()


def _rows(source: InputFile, dialect: CsvDialect, start: int) -> Iterator[CsvRow]:
    """The rows from line `start` on that are not blank."""
    with source.text() as text:
        found = _parse(source, dialect, islice(lines_of(text), start - 1, None), start, 0)
        yield from (row for row in found if not all(map(is_blank, row.cells)))


def blocks(source: InputFile, sheet: Sheet) -> Iterator[CellBlock]:
    """The rows below the header that are not blank. Each must have a cell for every name."""
    dialect, header, width = sheet.dialect, sheet.header, len(sheet.names)
    line, headings = header.next_line, dialect.separator.join(header.cells)
    may_split = not dialect.padded and source.options.quotes != "literal"
    with source.text() as text:
        next(islice(lines_of(text), line - 1, line - 1), None)
        while chunk := text.read(_BLOCK_CHARACTERS):
            chunk += text.readline(MAX_RECORD_CHARACTERS + 1)
            is_usual = may_split and len(chunk) < 2 * _BLOCK_CHARACTERS and headings not in chunk
            if is_usual and (cells := _split(chunk, dialect.separator, width)):
                yield CellBlock(range(line, line := line + len(cells) // (width + 1)), cells)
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
                yield CellBlock(starts, cells)


def _split(chunk: str, separator: str, width: int) -> list[str] | None:
    """A shortcut for a chunk in which each line is a whole row; None for any other chunk.

    It splits all the lines at once. Each line end becomes a cell of its own, so the rows all have
    the right width if every `width + 1`th cell is a line end.
    """
    if "\r" in chunk:
        chunk = chunk.replace("\r\n", "\n")
    mark, count = re.escape(separator), chunk.count("\n")
    if "\r" in chunk or "\0" in chunk or re.search(rf'\n[{mark}"\s]*?\n', f"\n{chunk}"):
        return None
    if '"' in chunk:
        # `a,"b,c",d` gives the parts `a,`, `b,c` and `,d`, and `outside` is `a,",d`. Only the
        # separators outside quotes become NULs, at which we then split.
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


def _check_fit(row: CsvRow, header: CsvRow, width: int, separator: str) -> None:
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
    source: InputFile, dialect: CsvDialect, lines: Iterable[str], start: int, width: int
) -> Iterator[CsvRow]:
    """The rows of `lines`, the first of which is line `start`. `width` is 0 if it is unknown."""
    separator, padded, quotes = dialect.separator, dialect.padded, source.options.quotes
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
            yield CsvRow(line, list(map(str.strip, cells)) if padded else cells, line + len(taken))
            source.line = line = line + len(taken)
            taken.clear()
    except csv.Error as error:
        is_cut = "unexpected end" in str(error)
        fault = "a quote opens here and never closes" if is_cut else "text follows a closing quote"
        message = f'{fault}; inside quotes, a quote is written as ""'
        raise _Malformed(message, fixes=[_LITERAL]) from None


def _are_rows(lines: list[str], dialect: CsvDialect, width: int) -> bool:
    """Whether each line of a quoted cell would also be a whole row.

    Then the quotes may be text, as with `"Open` in one row and `36"` in a later one.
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


# Finding the header.


def find_sheet(source: InputFile, keys: Keys) -> Sheet:
    options, start = source.options, 1
    separators = "\t" if options.format == "tsv" else _SEPARATORS
    with source.text() as text:
        if declared := _separator_line(next(lines_of(text), "")):
            separators, start = declared[1], 2
    dialects = list(map(CsvDialect, options.separator or separators))
    tried = [found for each in dialects if (found := list(_possible_sheets(source, each, start)))]
    if not tried:
        # No separator gave a row. If an error was the reason, reading again raises it.
        next(_rows(source, dialects[0], start), None)
        raise ContentError("it has no header")
    if options.columns or options.header is False:
        sheet = _with_columns(source, tried)
    else:
        tried = [[_with_types(each, keys) for each in sheets] for sheets in tried]
        sheet = _with_key(source, tried, keys) if keys.primary else _by_shape(tried)
        if not (keys.primary or options.header):
            _check_is_header(source, sheet, tried)
    # If the header reads the same with its spaces kept, then spaces in cells are data.
    unpadded = CsvDialect(sheet.dialect.separator, padded=False)
    with suppress(_Malformed):
        has_no_header = sheet.header.next_line == sheet.header.line
        if has_no_header or next(_rows(source, unpadded, sheet.header.line), None) == sheet.header:
            sheet = replace(sheet, dialect=unpadded)
    source.line = sheet.header.line
    return replace(sheet, names=_spelt_as_in_table(sheet, keys))


def _possible_sheets(source: InputFile, dialect: CsvDialect, start: int) -> Iterator[Sheet]:
    """A sheet for each of the first rows, as if it were the header."""
    room = MAX_RECORD_CHARACTERS
    with suppress(_Malformed):
        first_rows = islice(_rows(source, dialect, start), _MAX_ROWS_ABOVE_HEADER + 1)
        for skipped, row in enumerate(first_rows):
            names = ["" if is_blank(c) else unguard_formula(unquoted(c)) for c in row.cells]
            yield Sheet(dialect, row, names, skipped)
            if (room := room - sum(map(len, names))) < 0:
                return


def _filled(names: list[str]) -> list[str]:
    return [name or f"column{position}" for position, name in enumerate(names, 1)]


def _with_columns(source: InputFile, tried: list[list[Sheet]]) -> Sheet:
    """For `--columns` and `--no-header`. The best separator gives the first row a cell per name."""
    names, has_header = list(source.options.columns), source.options.header
    fitting = [sheets for sheets in tried if len(sheets[0].names) == len(names)]
    dialect = _by_shape(fitting or tried).dialect
    first = next(sheets[0] for sheets in tried if sheets[0].dialect == dialect)
    if has_header is None:
        pairs = zip_longest(first.names, names, fillvalue="")
        has_header = all(heading.casefold() in ("", name.casefold()) for heading, name in pairs)
    names = names or _filled([""] * len(first.names))
    no_header = CsvRow(first.header.line, names, next_line=first.header.line)
    return replace(first, names=names, header=first.header if has_header else no_header)


def _with_types(sheet: Sheet, keys: Keys) -> Sheet:
    """Take off the types that the AWS console used to put in every heading, as in `id (S)`.

    If the key is written so, they are types, even if someone has added a column without one.
    """
    parts = [_typed_heading(name) for name in sheet.names]
    typed = {part[1].casefold() for part in parts if part}
    has_typed_key = any(name.casefold() in typed for name in keys.primary)
    are_types = has_typed_key or sum(map(bool, parts)) == sheet.width
    if not (are_types and set(keys.primary).isdisjoint(sheet.names)):
        return sheet
    names = [part[1] if part else name for part, name in zip(parts, sheet.names, strict=True)]
    return replace(sheet, names=names, types=tuple(part[2] if part else None for part in parts))


def _with_key(source: InputFile, tried: list[list[Sheet]], keys: Keys) -> Sheet:
    """The first sheet whose header names the key, with the separator that gives most columns."""
    wanted = {name.casefold() for name in keys.primary}
    every = [sheet for sheets in tried for sheet in sheets]
    found = [each for each in every if wanted <= set(map(str.casefold, _filled(each.names)))]
    if not found:
        likely = _by_shape(tried)
        source.line = likely.header.line
        raise ContentError(
            f"the header must name the key, {listed(keys.primary)}, but has "
            f"{listed(_filled(likely.names))}; if the file has no header, give --columns"
        )
    sheet = min(found, key=lambda each: (each.header.line, -each.width))
    for above in every:
        is_above = above.dialect == sheet.dialect and above.skipped < sheet.skipped
        if is_above and above.width >= max(sheet.width, 2):
            source.line = above.header.line
            raise ContentError(
                f"this row is as full as line {sheet.header.line}, which names the key; "
                "if that is the header, delete the rows above it"
            )
    return sheet


def _by_shape(tried: list[list[Sheet]]) -> Sheet:
    """With no key to look for, take the separator that gives the most regular table."""
    choices = []
    for sheets in tried:
        extents = sorted(each.extent for each in sheets[len(sheets) // 2 :])
        usual = extents[len(extents) // 2]
        sheet = next(each for each in sheets if each.extent >= usual or each.width > 2)
        # A row with numbers in it is probably data, below a header that is too short.
        if any(map(_looks_like_data, sheet.names)):
            sheet = next((each for each in sheets[: sheet.skipped] if each.width > 1), sheet)
        below, extent = sheets[sheet.skipped :], sheet.extent
        fitting = sum(each.extent <= extent <= len(each.names) for each in below)
        choices.append(((extent > 1, fitting == len(below), fitting, extent), sheet))
    return max(choices, key=lambda choice: choice[0])[1]


def _check_is_header(source: InputFile, sheet: Sheet, tried: list[list[Sheet]]) -> None:
    """Refuse a header that looks like the rows below it, since a row of data would be lost."""
    sheets = next(each for each in tried if each[0].dialect == sheet.dialect)[sheet.skipped :]
    is_like_data = False
    for heading, *below in zip(*(each.names for each in sheets), strict=False):
        cells = [cell for cell in below if not _is_null(cell)]
        kind, kinds = _kind(heading), set(map(_kind, cells))
        if kinds and kinds.isdisjoint({kind, None}) and not _is_null(heading):
            return
        if kind:  # A column of sales may be headed 2026, but not a column of years.
            is_like_data |= not _is_year(heading) or all(len(cell) == 4 for cell in cells)
        elif cells:  # IDs such as u1, u2 and u3 differ only in their digits.
            is_like_data |= len({re.sub(r"\d+", "0", cell) for cell in (heading, *cells)}) == 1
    if len(years := [*filter(_is_year, sheet.names)]) == 1 and not is_like_data:
        fix = Fix("header", False, "reads it as data")
        source.note(f"line {sheet.header.line} was taken as the header, despite {years[0]}", [fix])
    # pandas leaves the first heading empty, and numbers the columns that have no names.
    if is_like_data and sheet.names != ["", *map(str, range(len(sheet.names) - 1))]:
        source.line = sheet.header.line
        fixes = [Fix("header", False, "to read it as data"), Fix("header", True, "if it is one")]
        raise ContentError("the first row is no header, by the look of it", fixes=fixes)


def _kind(cell: str) -> str | None:
    return found.lastgroup if (found := _looks_like_data(cell)) else None


def _spelt_as_in_table(sheet: Sheet, keys: Keys) -> list[str]:
    """The headings, with each key in the table's letter case: `id` for `ID`.

    If a key was in another case, the other headings follow the table's items too.
    """
    headings, known = _filled(sheet.names[: sheet.extent]), [*keys.types, *keys.primary]
    if not set(keys.primary) <= set(headings):
        known = [*keys.attributes(), *known]
    exact, present = set(known), set(headings)
    absent = {name.casefold(): name for name in known if name not in present}
    names = [name if name in exact else absent.get(name.casefold(), name) for name in headings]
    # The console wrote an attribute of two types as two columns, such as `v (N)` and `v (S)`.
    for (name, _), count in Counter(zip_longest(names, sheet.types[: len(names)])).items():
        if count > 1:
            raise ContentError(f"the header has {count} columns named {shown(name)}")
    if missing := [name for name in keys.primary if name not in names]:
        raise ContentError(f"there is no column {listed(missing)}, but only {listed(names)}")
    return names
