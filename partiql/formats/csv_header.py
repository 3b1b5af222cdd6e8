"""Finds the table in a CSV or TSV file: its separator, its header and the names of its columns.

The header is the first row that names the key, which settles the separator too. A query of the
file has no key, and goes by the shape of the first rows.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, zip_longest

from partiql.engine.values.model import TYPES
from partiql.formats.csv_rows import Dialect, Malformed, Row, is_blank, rows, unquoted
from partiql.formats.datasets import Keys
from partiql.formats.errors import ContentError, Fix, listed, shown
from partiql.formats.escapes import unguard_formula
from partiql.formats.files import MAX_RECORD_CHARACTERS, Source, lines_of
from partiql.formats.writers import NULL_MARKS

_SEPARATORS = ",;\t|"
_MAX_ROWS_ABOVE_HEADER = 20
_typed_heading = re.compile(rf"(.+) \(({'|'.join(TYPES)})\)", re.DOTALL).fullmatch
_separator_line = re.compile(r'"?sep=([^"\s]|\t)"?[,;\s]*', re.IGNORECASE).fullmatch
_value = re.compile(
    r"(?P<number>[-+$]?[.,]?\d[\d.,]*+(?:e[-+]?\d+)?%?)|(?P<time>\d[-+\d.:/ tz]*+)"
    r"|(?P<boolean>true|false)|(?P<email>[^\s@]++@\S+)",
    re.IGNORECASE,
).fullmatch
"""What a cell often holds, and a heading seldom."""
_is_year = re.compile(r"(?:19|20)\d\d").fullmatch
_is_null = re.compile(f"{NULL_MARKS}|", re.IGNORECASE).fullmatch


@dataclass(frozen=True)
class Sheet:
    dialect: Dialect
    header: Row
    names: list[str]
    """The attribute of each column. It is empty at first for a column without a heading."""
    skipped: int = 0
    """The number of rows above the header."""
    types: tuple[str | None, ...] = ()
    """The type of each column, if the headings give them."""

    @property
    def width(self) -> int:
        return sum(map(bool, self.names))

    @property
    def extent(self) -> int:
        """The number of columns up to the last that has a name."""
        return max(position for position, name in enumerate(self.names, 1) if name)


def find_sheet(source: Source, keys: Keys) -> Sheet:
    options, start = source.options, 1
    separators = "\t" if options.format == "tsv" else _SEPARATORS
    with source.text() as text:
        if declared := _separator_line(next(lines_of(text), "")):
            separators, start = declared[1], 2
    dialects = list(map(Dialect, options.separator or separators))
    tried = [found for each in dialects if (found := list(_possible_sheets(source, each, start)))]
    if not tried:
        # No separator gave a row: reading again raises the fault, if there is one.
        next(rows(source, dialects[0], start), None)
        raise ContentError("it has no header")
    if options.columns or options.header is False:
        sheet = _with_columns(source, tried)
    else:
        tried = [[_with_types(each, keys) for each in sheets] for sheets in tried]
        sheet = _with_key(source, tried, keys) if keys.primary else _by_shape(tried)
        if not (keys.primary or options.header):
            _check_is_header(source, sheet, tried)
    unpadded = sheet.dialect._replace(padded=False)
    with suppress(Malformed):
        has_no_header = sheet.header.next_line == sheet.header.line
        if has_no_header or next(rows(source, unpadded, sheet.header.line), None) == sheet.header:
            sheet = replace(sheet, dialect=unpadded)
    source.line = sheet.header.line
    return replace(sheet, names=_spelt_as_in_table(sheet, keys))


def _possible_sheets(source: Source, dialect: Dialect, start: int) -> Iterator[Sheet]:
    """A sheet for each of the first rows, as if it were the header."""
    room = MAX_RECORD_CHARACTERS
    with suppress(Malformed):
        first_rows = islice(rows(source, dialect, start), _MAX_ROWS_ABOVE_HEADER + 1)
        for skipped, row in enumerate(first_rows):
            names = ["" if is_blank(c) else unguard_formula(unquoted(c)) for c in row.cells]
            yield Sheet(dialect, row, names, skipped)
            if (room := room - sum(map(len, names))) < 0:
                return


def _filled(names: list[str]) -> list[str]:
    return [name or f"column{position}" for position, name in enumerate(names, 1)]


def _with_columns(source: Source, tried: list[list[Sheet]]) -> Sheet:
    """The separator is the one that gives the first row a cell for each name, if any does."""
    names, has_header = list(source.options.columns), source.options.header
    fitting = [sheets for sheets in tried if len(sheets[0].names) == len(names)]
    dialect = _by_shape(fitting or tried).dialect
    first = next(sheets[0] for sheets in tried if sheets[0].dialect == dialect)
    if has_header is None:
        pairs = zip_longest(first.names, names, fillvalue="")
        has_header = all(heading.casefold() in ("", name.casefold()) for heading, name in pairs)
    names = names or _filled([""] * len(first.names))
    no_header = Row(first.header.line, names, next_line=first.header.line)
    return replace(first, names=names, header=first.header if has_header else no_header)


def _with_types(sheet: Sheet, keys: Keys) -> Sheet:
    """Take off the types that the AWS console used to put in every heading, as in `id (S)`.

    A key that is written so shows that they are types, even if someone has added a plain column.
    """
    parts = [_typed_heading(name) for name in sheet.names]
    typed = {part[1].casefold() for part in parts if part}
    has_typed_key = any(name.casefold() in typed for name in keys.primary)
    are_types = has_typed_key or sum(map(bool, parts)) == sheet.width
    if not (are_types and set(keys.primary).isdisjoint(sheet.names)):
        return sheet
    names = [part[1] if part else name for part, name in zip(parts, sheet.names, strict=True)]
    return replace(sheet, names=names, types=tuple(part[2] if part else None for part in parts))


def _with_key(source: Source, tried: list[list[Sheet]], keys: Keys) -> Sheet:
    """The first whose header names the key, with the separator that gives most columns."""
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
        # A row with figures is more likely data, under a header that is too short.
        if any(map(_value, sheet.names)):
            sheet = next((each for each in sheets[: sheet.skipped] if each.width > 1), sheet)
        below, extent = sheets[sheet.skipped :], sheet.extent
        fitting = sum(each.extent <= extent <= len(each.names) for each in below)
        choices.append(((extent > 1, fitting == len(below), fitting, extent), sheet))
    return max(choices, key=lambda choice: choice[0])[1]


def _check_is_header(source: Source, sheet: Sheet, tried: list[list[Sheet]]) -> None:
    """Refuse a header that looks like the rows below it, since a row of data would be lost."""
    sheets = next(each for each in tried if each[0].dialect == sheet.dialect)[sheet.skipped :]
    is_like_data = False
    for heading, *below in zip(*(each.names for each in sheets), strict=False):
        cells = [cell for cell in below if not _is_null(cell)]
        kind, kinds = _kind(heading), set(map(_kind, cells))
        if kinds and kinds.isdisjoint({kind, None}) and not _is_null(heading):
            return
        if kind:  # Yearly figures have a year as their heading.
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
    return found.lastgroup if (found := _value(cell)) else None


def _spelt_as_in_table(sheet: Sheet, keys: Keys) -> list[str]:
    """The headings, with keys in the table's letter case. If a key needs that, so may the rest."""
    headings, known = _filled(sheet.names[: sheet.extent]), [*keys.types, *keys.primary]
    if not set(keys.primary) <= set(headings):
        known = [*keys.attributes(), *known]
    exact, present = set(known), set(headings)
    absent = {name.casefold(): name for name in known if name not in present}
    names = [name if name in exact else absent.get(name.casefold(), name) for name in headings]
    # The console gave an attribute of two types a column for each.
    for (name, _), count in Counter(zip_longest(names, sheet.types[: len(names)])).items():
        if count > 1:
            raise ContentError(f"the header has {count} columns named {shown(name)}")
    if missing := [name for name in keys.primary if name not in names]:
        raise ContentError(f"there is no column {listed(missing)}, but only {listed(names)}")
    return names
