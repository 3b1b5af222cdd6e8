"""Reads CSV and TSV in two passes: the first gives each column one type, from all its cells."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import InvalidOperation
from functools import cached_property, partial
from typing import Any

from partiql.engine.errors import DynamoDBError
from partiql.engine.limits import MAX_DIGITS, MAX_EXPONENT
from partiql.engine.values.model import NULL, SET_TYPES, Item, Value
from partiql.engine.values.plain import from_python
from partiql.engine.values.validation import check_item
from partiql.formats.csv_rows import Row, Sheet, find_sheet
from partiql.formats.datasets import Dataset, Keys, Options, batched
from partiql.formats.errors import ContentError, NeedsOption, counted, listed, shown
from partiql.formats.escapes import unguard_formula
from partiql.formats.files import Source
from partiql.formats.json_cursor import DECODER
from partiql.formats.records import binary, typed_value
from partiql.formats.writers import TOTAL, is_quoted_as_text, needs_quotes

CellParser = Callable[[str], Value | None]
"""One way to read cells. It gives None for a cell that cannot be read that way."""

_GAPS = " \u00a0\u202f\u2019"
_is_plain = re.compile(
    r"-?(?:(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?"
).fullmatch
# 12E3 and 1e5 are as likely to be codes; 1.2E3 and 1e-05 are what programs print.
_is_code = re.compile(r"[0-9]+[eE][0-9]+").fullmatch
_is_null = re.compile(" *null *", re.IGNORECASE).fullmatch
_has_syntax = re.compile(r'[,"\r\n]').search
_is_amount = re.compile(
    r"-?(?:[$€£¥₹]\s?-?[\d.,]++|[\d.,]++(?:\s?[$€£¥%]|\s[a-zA-Z]{1,3}))"
).fullmatch
_is_local_date = re.compile(
    r"(?:\d\d?([-/.])\d\d?\1|\d\d?[- ][A-Za-z]{3,9}[- ]|[A-Za-z]{3,9} \d\d?, )[12]\d{3}\b"
).match
_is_odd_number = re.compile(
    r"\([0-9][0-9.,]*+\)|[0-9][0-9.,]*+-|[-－]?[０-９][０-９.．]*+"
).fullmatch


def as_text(cell: str) -> Value:
    return {"S": unguard_formula(cell)}


def as_binary(cell: str) -> Value:
    return {"B": binary(unguard_formula(cell).strip())}


def as_boolean(cell: str) -> Value | None:
    word = cell.strip(" ").lower()
    return {"BOOL": word == "true"} if word in ("true", "false") else None


def as_number(cell: str) -> Value | None:
    """Only a number that loses nothing as one: not 007, +4930123 or an ID of 40 digits."""
    text = cell.strip(" ").replace("\N{MINUS SIGN}", "-")
    if not _is_plain(text):
        return None
    return None if len(text) > MAX_DIGITS and _is_long_id(text.lstrip("-")) else {"N": text}


def _is_long_id(digits: str) -> bool:
    too_long = len(digits.rstrip("0")) > MAX_DIGITS or len(digits) > MAX_EXPONENT + 1
    return too_long and digits.isdigit()


def _with_marks(decimal: str, thousands: str) -> CellParser:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{thousands}{_GAPS}][0-9]{{3}})++"
    fits = re.compile(
        rf"[-\u2212]?(?:{grouped}|[0-9]++)(?:[{decimal}][0-9]++)?(?:[eE].+)?"
    ).fullmatch
    to_plain = str.maketrans(decimal, ".", thousands + _GAPS)
    return lambda cell: as_number(cell.translate(to_plain)) if fits(cell.strip(" ")) else None


NUMBERS_BY_MARK = {".": _with_marks(".", ","), ",": _with_marks(",", ".")}
"""For each decimal mark, the parser of numbers that may also have their thousands marked."""


def _as_document(convert: Callable[[Any], Value | None]) -> CellParser:
    def parser(cell: str) -> Value | None:
        text = cell.strip(" \t\r\n")
        try:
            document, end = DECODER.raw_decode(text)
            return convert(document) if end == len(text) and text[0] in "[{" else None
        except _REFUSALS:
            return None

    return parser


def _console_value(document: Any) -> Value:
    """The console leaves out the cell's own type: `[{"S":"a"}]`, `{"k":{"N":"1"}}`."""
    return typed_value({"L" if isinstance(document, list) else "M": document})


def _tagged_value(document: Any) -> Value | None:
    value = typed_value(document)
    return value if value.keys() <= {"L", "M", "SS", "NS", "BS"} else None


_REFUSALS = (ValueError, InvalidOperation, RecursionError, ContentError, DynamoDBError)
_DOCUMENTS = [_as_document(each) for each in (_console_value, _tagged_value, from_python)]


def _as_declared(tag: str, cell: str) -> Value:
    """A cell under one of the console's older headings. It wrote a set as `{ "a", "b" }`."""
    value: Value | None = None
    if tag == "S":
        value = {"S": cell}
    elif tag == "NULL" or (tag != "B" and _is_null(cell)):
        value = NULL
    elif tag == "N":
        value = {"N": cell.strip()}
    elif tag == "B":
        value = as_binary(cell)
    elif tag == "BOOL":
        value = as_boolean(cell)
    elif tag in SET_TYPES:
        members = _as_document(lambda document: typed_value({tag: document}))
        value = members(f"[{cell.strip()[1:-1]}]")
    else:
        value = next((v for each in _DOCUMENTS if (v := each(cell)) and tag in v), None)
    if value is None:
        raise ContentError(f"{shown(cell)} is no value of the type {tag}, which the heading gives")
    return value


@dataclass(frozen=True)
class Example:
    line: int
    cell: str


@dataclass
class Column:
    """What the cells seen so far allow."""

    name: str
    type: str | None
    """The type that the heading gives."""
    has_quoted_heading: bool
    nulls: int = 0
    """How many cells say `null`, which is how the AWS console writes NULL."""
    cells: int = 0
    """How many others are not empty."""
    numbers: int = 0
    """How many cells are plain numbers."""
    codes: int = 0
    odd_numbers: int = 0
    """How many are written as in accounts, `(12)` or `12-`, or in full-width digits."""
    amounts: int = 0
    """How many have a currency sign or a unit, as in `$12` or `12 kg`."""
    has_bare_cell: bool = False
    has_needless_quotes: bool = False
    has_quoted_word: bool = False
    """Whether quotes stand round text that could be nothing else without them."""
    first_other: Example | None = None
    """The first cell that is no plain number."""
    marked: dict[str, Example] = field(default_factory=dict)
    """The first number with a point, and the first with a comma."""
    marks: list[str] = field(default_factory=lambda: list(NUMBERS_BY_MARK))
    """The decimal marks with which every cell is a number."""
    others: list[CellParser] = field(default_factory=lambda: [as_boolean, *_DOCUMENTS])
    """The parsers, other than as text or numbers, that fit every cell."""

    def see(self, cell: str, is_quoted: bool, line: int, separator: str) -> None:
        if not is_quoted:
            self.has_bare_cell = True
        elif not (self.has_quoted_word or separator in cell or _has_syntax(cell)):
            self.has_needless_quotes = True
            self.has_quoted_word = not is_quoted_as_text(cell)
        start = cell[0]
        if start in "nN " and _is_null(cell):
            self.nulls += 1
            return
        self.cells += 1
        if self.others:
            self.others = [parser for parser in self.others if parser(cell)]

        if self.first_other and not self.marks and (start.isalpha() or start in "[{"):
            return  # More text says nothing new.
        if is_plain := as_number(cell) is not None:
            self.numbers += 1
            if cell.isdigit():
                return
            self.codes += _is_code(cell.strip()) is not None
        else:
            self.first_other = self.first_other or Example(line, cell)
            self.odd_numbers += _is_odd_number(cell) is not None
            self.amounts += _is_amount(cell) is not None
        if self.marks:
            self.marks = [
                mark
                for mark in self.marks
                if (is_plain and mark == ".") or NUMBERS_BY_MARK[mark](cell)
            ]
            for mark in NUMBERS_BY_MARK:
                if mark in cell and mark not in self.marked:
                    self.marked[mark] = Example(line, cell)

    @property
    def is_plain_numbers(self) -> bool:
        return self.first_other is None and not (self.codes and "." not in self.marked)

    @property
    def proven_mark(self) -> str | None:
        """The decimal mark, if the cells have it and make sense with no other."""
        return self.marks[0] if len(self.marks) == 1 and self.marks[0] in self.marked else None


_is_total = re.compile(TOTAL, re.IGNORECASE).fullmatch


def read(source: Source, options: Options) -> list[Dataset]:
    dataset = Dataset(source)
    dataset.batches = lambda keys: batched(
        source, _items(source, options, keys, dataset.notes), check_item
    )
    return [dataset]


def _items(source: Source, options: Options, keys: Keys, notes: list[str]) -> Iterator[Item]:
    sheet = find_sheet(source, keys, options)
    if sheet.skipped:
        notes.append(f"skipped {counted(sheet.skipped, 'row')} above the header")
    if unknown := [name for name in options.text_columns if name not in sheet.names]:
        raise ContentError(
            f"--text names {listed(unknown)}, but the header has {listed(sheet.names)}"
        )
    wanted = options.attributes
    used = [
        at for at, name in enumerate(sheet.names) if name and (wanted is None or name in wanted)
    ]
    columns = _survey(sheet, used)
    inference = _TypeInference(sheet, columns, options, keys, notes)
    parsers = [(at, column.name, inference.parser(column)) for at, column in columns.items()]
    for row in sheet.rows():
        item = {}
        for position, name, parser in parsers:
            if cell := row.cells[position]:
                try:
                    value = parser(cell)
                except ContentError as error:
                    raise ContentError(str(error), name) from None
                if value is None:
                    raise ContentError("the file changed while it was being read")
                if name in item:
                    raise ContentError("it has a value in two columns", name)
                item[name] = value
        yield item


def _survey(sheet: Sheet, positions: list[int]) -> dict[int, Column]:
    """Look at every cell of the columns at these positions."""
    columns = {
        at: Column(
            sheet.names[at], sheet.types[at] if sheet.types else None, at in sheet.header.quoted
        )
        for at in positions
    }
    row, separator = None, sheet.dialect.separator
    for row in sheet.rows():
        for position, column in columns.items():
            if cell := row.cells[position]:
                column.see(cell, position in row.quoted, row.line, separator)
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
    return all(any(number(cell) for number in NUMBERS_BY_MARK.values()) for _, cell in figures)


class _TypeInference:
    """Chooses how to read each column, given the whole file."""

    def __init__(
        self,
        sheet: Sheet,
        surveyed: dict[int, Column],
        options: Options,
        keys: Keys,
        notes: list[str],
    ) -> None:
        self._sheet = sheet
        self._surveyed = surveyed
        self._options = options
        self._keys = keys
        self._notes = notes

    @cached_property
    def _all_columns(self) -> list[Column]:
        """A query surveys the columns that it does not use only if they must settle a doubt."""
        rest = [
            at for at, name in enumerate(self._sheet.names) if name and at not in self._surveyed
        ]
        return list((self._surveyed | (_survey(self._sheet, rest) if rest else {})).values())

    @cached_property
    def _quotes_by_habit(self) -> bool:
        """Whether the program that wrote the file quotes text that needs no quotes."""
        header = self._sheet.header
        if len(header.quoted) >= len(self._sheet.names) and not needs_quotes(header.cells[0]):
            return True
        return any(column.has_quoted_word for column in self._all_columns)

    @cached_property
    def _mark(self) -> str | None:
        """The file's decimal mark, if it is known."""
        # Between commas, "1,5" is as likely to be a list as a number.
        if self._options.decimal or self._sheet.dialect.separator == ",":
            return self._options.decimal
        proven = {column.proven_mark for column in self._all_columns} - {None}
        return proven.pop() if len(proven) == 1 else None

    def parser(self, column: Column) -> CellParser:
        key_type = self._keys.types.get(column.name)
        if key_type == "N":
            return _as_key_number(self._numbers(column))
        if key_type == "B":
            return as_binary
        if key_type == "S" or column.name in self._options.text_columns:
            return as_text
        if column.type:
            return partial(_as_declared, column.type)
        is_key = column.name in self._keys.primary
        if not (column.cells or column.nulls) or (is_key and column.nulls):
            return as_text
        if self._is_marked_as_text(column):
            return as_text
        if column.nulls and not column.cells:
            self._notes.append(f"{shown(column.name)} is text, since it holds only the word null")
            return as_text
        parser = column.others[0] if column.others and not is_key else self._scalars(column)
        if parser in _DOCUMENTS:
            self._check_is_json(column)
        if column.nulls and parser is not as_text:
            return lambda cell: NULL if _is_null(cell) else parser(cell)
        return parser

    def _scalars(self, column: Column) -> CellParser:
        if numbers := self._numbers(column):
            return numbers
        if column.numbers and column.numbers + column.odd_numbers == column.cells > column.numbers:
            raise self._ambiguous(column)
        other = column.first_other
        if other and _is_local_date(other.cell):
            self._notes.append(
                f"{shown(column.name)} has dates such as {shown(other.cell)}, which stay text and "
                "do not sort by time; to_date(text, template) reads them"
            )
        elif other and 2 * (column.numbers + column.amounts) >= column.cells:
            self._notes.append(
                f"{shown(column.name)} is text because line {other.line} has {shown(other.cell)}"
            )
        return as_text

    def _is_marked_as_text(self, column: Column) -> bool:
        """Quotes that CSV does not need mark text, unless the file has them round everything."""
        if column.has_bare_cell and not column.has_needless_quotes:
            return False
        is_heading_marked = column.has_quoted_heading and not needs_quotes(column.name)
        if is_heading_marked and not self._quotes_by_habit:
            return True
        if column.has_bare_cell or not column.has_needless_quotes:
            return False
        return not self._quotes_by_habit or any(each.has_bare_cell for each in self._all_columns)

    def _check_is_json(self, column: Column) -> None:
        """An export marks text like `[1,2]` with quotes that its heading does not need."""
        is_open = needs_quotes(column.name) and not column.has_bare_cell
        if is_open and column.has_quoted_heading and not self._quotes_by_habit:
            self._sheet.source.line = self._sheet.header.line
            raise NeedsOption(
                "the cells may be JSON or text, and a heading that needs its quotes cannot tell; "
                f"give --text {shown(column.name)} for text, or for JSON a heading without quotes",
                column.name,
            )

    def _numbers(self, column: Column) -> CellParser | None:
        """How to read the column as numbers; None if it does not hold numbers."""
        has_comma = "," in column.marked
        if column.is_plain_numbers:
            # Where a semicolon separates cells, 1.234 is often a thousand and more.
            may_be_thousands = "." in column.marked and "," in column.marks
            if may_be_thousands and self._mark == ",":
                return NUMBERS_BY_MARK[","]
            if may_be_thousands and self._mark is None and self._sheet.dialect.separator == ";":
                raise self._ambiguous(column)
            return as_number
        if column.first_other is None or not column.marks:
            return None
        if not (has_comma or column.numbers):
            return None  # Phone numbers and IP addresses come in groups of three digits too.
        if self._mark in column.marks:
            return NUMBERS_BY_MARK[self._mark]
        mark = column.proven_mark
        if mark and (self._sheet.dialect.separator != "," or (mark == "." and column.numbers)):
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
        return NeedsOption(f"{shown(example.cell)} is ambiguous; {', '.join(fixes)}", column.name)


def _as_key_number(numbers: CellParser | None) -> CellParser:
    """The table has decided, so 007 is 7 here, and the database refuses what is no number."""

    def parser(cell: str) -> Value:
        return (numbers and numbers(cell)) or {"N": cell.strip()}

    return parser
