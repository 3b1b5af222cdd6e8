"""Reads CSV and TSV in two passes: the first settles each column's type."""

import re
from collections.abc import Iterator

from partiql.shell.render.terminal import counted
from partiql.shell.transfer.csv_columns import (
    NUMBERS_BY_MARK,
    Column,
    Reading,
    as_binary,
    as_number,
    as_text,
)
from partiql.shell.transfer.csv_rows import SEPARATORS, Row, Sheet, find_sheet
from partiql.shell.transfer.csv_writer import TOTAL, needs_quotes
from partiql.shell.transfer.datasets import Dataset, Keys, Options
from partiql.shell.transfer.errors import ContentError, listed, shown
from partiql.shell.transfer.items import Item, Value
from partiql.shell.transfer.sources import Source

_is_total = re.compile(TOTAL, re.IGNORECASE).fullmatch


def read_csv(source: Source, options: Options) -> list[Dataset]:
    dataset = Dataset(source)
    dataset.items = lambda keys: _items(source, options, keys, dataset.notes)
    return [dataset]


def _items(source: Source, options: Options, keys: Keys, notes: list[str]) -> Iterator[Item]:
    sheet = find_sheet(source, keys, "\t" if options.format == "tsv" else SEPARATORS)
    if sheet.skipped:
        notes.append(f"skipped {counted(sheet.skipped, 'row')} above the header")
    if unknown := [name for name in options.text_columns if name not in sheet.names]:
        raise ContentError(
            f"--text names {listed(unknown)}, but the header has {listed(sheet.names)}"
        )
    columns = _survey(sheet)
    typist = _Typist(sheet, columns, options, keys, notes)
    readings = [(column.name, typist.reading(column)) for column in columns]
    for row in sheet.rows():
        item = {}
        for (name, read), cell in zip(readings, row.cells, strict=False):
            if cell:
                try:
                    value = read(cell)
                except ContentError as error:
                    raise ContentError(str(error), name) from None
                if value is None:
                    raise ContentError("the file changed while it was being read")
                item[name] = value
        yield item


def _survey(sheet: Sheet) -> list[Column]:
    columns = [Column(name) for name in sheet.names]
    row = None
    for row in sheet.rows():
        line, cells, quoted = row
        for position, cell in enumerate(cells):
            if cell:
                columns[position].see(cell, position in quoted, line, sheet.separator)
    if row and _is_totals_row(row, sheet.header):
        sheet.source.line = row.line
        raise ContentError(
            "the last row looks like totals; delete it or, if it is an item, "
            "put its label in quotes"
        )
    return columns


def _is_totals_row(row: Row, header: Row) -> bool:
    (position, label), *figures = [each for each in enumerate(row.cells) if each[1]]
    is_marked_as_text = position in row.quoted and position not in header.quoted
    if is_marked_as_text or not _is_total(label.strip()) or not figures:
        return False
    return all(any(read(cell) for read in NUMBERS_BY_MARK.values()) for _, cell in figures)


class _Typist:
    """Chooses how to read each column, given the whole file."""

    def __init__(
        self, sheet: Sheet, columns: list[Column], options: Options, keys: Keys, notes: list[str]
    ) -> None:
        self._sheet = sheet
        self._options = options
        self._keys = keys
        self._notes = notes
        # Quotes mark text, unless the program that wrote the file puts them around everything.
        is_lavish = any(column.has_quoted_word for column in columns) or (
            all(at in sheet.header.quoted for at in range(len(columns)))
            and not needs_quotes(sheet.header.cells[0])
        )
        self._quotes_mark_text = any(column.has_bare_cell for column in columns) or not is_lavish
        self._quoted_headings = {sheet.names[at] for at in sheet.header.quoted if not is_lavish}
        proven = {column.proven_mark for column in columns} - {None}
        # Between commas, "1,5" is as likely to be a list as a number.
        is_telling = len(proven) == 1 and sheet.separator != ","
        self._mark = options.decimal or (proven.pop() if is_telling else None)

    def reading(self, column: Column) -> Reading:
        key_type = self._keys.types.get(column.name)
        if key_type == "N":
            return _as_key_number(self._numbers(column))
        if key_type == "B":
            return as_binary
        if key_type == "S" or column.name in self._options.text_columns:
            return as_text
        if self._is_marked_as_text(column):
            return as_text
        if column.others and column.name not in self._keys.primary:
            if column.name in self._quoted_headings and column.cells and not column.has_bare_cell:
                raise self._maybe_json(column)
            return column.others[0]
        if numbers := self._numbers(column):
            return numbers
        if column.numbers and column.numbers + column.odd_numbers == column.cells > column.numbers:
            raise self._ambiguous(column)
        if (other := column.first_other) and 2 * column.numbers >= column.cells:
            self._notes.append(
                f"{shown(column.name)} is text because line {other.line} has {shown(other.cell)}"
            )
        return as_text

    def _is_marked_as_text(self, column: Column) -> bool:
        by_heading = column.name in self._quoted_headings
        if column.has_needless_quotes:
            return by_heading or (self._quotes_mark_text and not column.has_bare_cell)
        return by_heading and not (column.has_bare_cell or needs_quotes(column.name))

    def _maybe_json(self, column: Column) -> ContentError:
        self._sheet.source.line = self._sheet.header.line
        return ContentError(
            "the cells may be JSON or text, and a heading that needs its quotes cannot tell; "
            f"give --text {shown(column.name)} for text, or for JSON a heading without quotes",
            column.name,
        )

    def _numbers(self, column: Column) -> Reading | None:
        """How to read the column as numbers; None if it does not hold numbers."""
        has_comma = "," in column.marked
        if column.is_plain_numbers:
            # Where a semicolon separates cells, 1.234 is often a thousand and more.
            may_be_thousands = "." in column.marked and "," in column.marks
            if may_be_thousands and self._mark == ",":
                return NUMBERS_BY_MARK[","]
            if may_be_thousands and self._mark is None and self._sheet.separator == ";":
                raise self._ambiguous(column)
            return as_number
        if column.first_other is None or not column.marks:
            return None
        if not (has_comma or column.numbers):
            return None  # Phone numbers and IP addresses come in groups of three digits too.
        if self._mark in column.marks:
            return NUMBERS_BY_MARK[self._mark]
        mark = column.proven_mark
        if mark and (self._sheet.separator != "," or (mark == "." and column.numbers)):
            return NUMBERS_BY_MARK[mark]
        raise self._ambiguous(column)

    def _ambiguous(self, column: Column) -> ContentError:
        example = column.first_other or column.marked["."]
        self._sheet.source.line = example.line
        fixes = [
            f"give --decimal {mark!r} to read it as {number['N']}"
            for mark in column.marks
            if (number := NUMBERS_BY_MARK[mark](example.cell))
        ] or ["write it as a plain number"]
        fixes.append(f"or give --text {shown(column.name)} to keep it as text")
        return ContentError(f"{shown(example.cell)} is ambiguous; {', '.join(fixes)}", column.name)


def _as_key_number(numbers: Reading | None) -> Reading:
    """The table has decided, so 007 is 7 here, and the database refuses what is no number."""

    def read(cell: str) -> Value:
        return (numbers and numbers(cell)) or {"N": cell.strip()}

    return read
