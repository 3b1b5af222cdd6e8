"""Reads CSV and TSV in two passes: the first gives each column one type, from all its cells."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import InvalidOperation
from functools import cached_property, partial
from itertools import filterfalse
from typing import Any

from partiql.engine.errors import DynamoDBError
from partiql.engine.limits import MAX_DIGITS, MAX_EXPONENT
from partiql.engine.values.model import NULL, SET_TYPES, Value
from partiql.engine.values.numbers import is_normal
from partiql.engine.values.plain import from_python
from partiql.engine.values.validation import check_item, check_value
from partiql.formats.csv_header import find_sheet
from partiql.formats.csv_rows import Block, blocks, is_blank, unquoted
from partiql.formats.datasets import ABSENT, Batch, Dataset, Keys, check_batch, from_columns
from partiql.formats.errors import ContentError, Fix, counted, listed, shown
from partiql.formats.escapes import unguard_formula
from partiql.formats.files import Source
from partiql.formats.json_cursor import DECODER
from partiql.formats.records import binary, typed_value
from partiql.formats.writers import NULL_MARKS, TOTAL, is_quoted_as_text, needs_quotes

CellParser = Callable[[str], Value | None]
"""One way to read cells. It gives None for a cell that cannot be read that way."""
_Cut = tuple[Sequence[int], list[list[str]]]
"""The lines of a block's rows, and its cells in each column that is wanted."""

_MAX_STRAYS = 100
"""A column with this many more texts than numbers was not meant to hold numbers."""
_MAX_KEPT_BYTES = 48 << 20
"""Cells that take no more memory are kept from the first pass, which spares the second."""
_BYTES_PER_CELL = 60
_GAPS = " \u00a0\u202f\u2019"
_is_plain = re.compile(
    r"-?(?:(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?"
).fullmatch
_is_short_integer = re.compile(r"-?[1-9][0-9]{0,18}+|0").fullmatch
_is_short_number = re.compile(r"-?(?:[1-9][0-9]{0,18}+|0)(?:\.[0-9]++)?").fullmatch
# 12E3 and 1e5 are as likely to be codes; 1.2E3 and 1e-05 are what programs print.
_is_code = re.compile(r" *[0-9]+[eE][0-9]+ *").fullmatch
_is_null = re.compile(f" *(?:{NULL_MARKS}) *", re.IGNORECASE).fullmatch
_is_total = re.compile(rf"\s*{TOTAL}\s*", re.IGNORECASE).fullmatch
_is_amount = re.compile(
    r"-?(?:[$€£¥₹]\s?-?[\d.,]++|[\d.,]++(?:\s?[$€£¥%]|\s[a-zA-Z]{1,3}))"
).fullmatch
_is_local_date = re.compile(
    r"(?:\d\d?([-/.])\d\d?\1|\d\d?[- ][A-Za-z]{3,9}[- ]|[A-Za-z]{3,9} \d\d?, )[12]\d{3}\b"
).match
_is_odd_number = re.compile(
    r"\([0-9][0-9.,]*+\)|[0-9][0-9.,]*+-|[-－]?[０-９][０-９.．]*+"
).fullmatch
"""As in accounts, `(12)` or `12-`, or in full-width digits."""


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
    elif tag == "NULL":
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


class Column:
    """What the cells seen so far allow."""

    def __init__(self, name: str, position: int, separator: str, nulls: Iterable[str]) -> None:
        self.name = name
        self.position = position
        self._syntax = {separator, *',"\r\n'}
        self.given_nulls = set(nulls)
        self.null: str | None = None
        """One of the usual marks for NULL, if a cell has it."""
        self.numbers = self.amounts = self.others = 0
        """How many different cells are plain numbers, amounts such as `$12`, and neither."""
        self.has_code = self.has_bare_cell = self.has_needless_quotes = False
        self.are_others_odd = True
        self.examples: dict[str, tuple[int, str]] = {}
        """The line and the text of the first cell with a `.`, with a `,` and of an `other`."""
        self.marks = list(NUMBERS_BY_MARK)
        """The decimal marks with which every cell is a number."""
        self.parsers: list[CellParser] = [as_boolean, *_DOCUMENTS]
        """The parsers, other than as text or numbers, that fit every cell."""

    def see(self, cells: list[str], lines: Sequence[int]) -> None:
        is_text = not (self.marks or self.parsers or self.are_others_odd)
        if is_text and self.others > self.numbers + _MAX_STRAYS:
            return
        news = list(dict.fromkeys(cells))
        if self.numbers and self.has_bare_cell:
            # Further numbers like those that were seen would change nothing but the count.
            is_known = _is_short_number if self.marks == ["."] else _is_short_integer
            count, news = len(news), list(filterfalse(is_known, news))
            self.numbers += count - len(news)
        for cell in filterfalse(is_blank, news):
            for kind in self._see_cell(unquoted(cell), cell.startswith('"')):
                if kind not in self.examples:
                    self.examples[kind] = lines[cells.index(cell)], unquoted(cell)

    def _see_cell(self, text: str, is_quoted: bool) -> list[str]:
        """Returns what the cell is an example of."""
        self.has_needless_quotes |= is_quoted and self._syntax.isdisjoint(text)
        if text.strip() in self.given_nulls:
            return []
        if _is_null(text):
            self.null = text
            return []
        self.has_bare_cell |= not is_quoted
        self.parsers = [parser for parser in self.parsers if parser(text)]
        is_plain = as_number(text) is not None
        self.marks = [m for m in self.marks if (is_plain and m == ".") or NUMBERS_BY_MARK[m](text)]
        marks = [mark for mark in NUMBERS_BY_MARK if mark in text]
        if is_plain:
            self.numbers += 1
            self.has_code |= _is_code(text) is not None
            return marks
        self.amounts += (is_amount := _is_amount(text) is not None)
        self.others += not is_amount
        self.are_others_odd &= _is_odd_number(text) is not None
        return ["other", *marks]

    def proven_mark(self, separator: str) -> str | None:
        """The decimal mark, if the cells make sense with no other, and only as numbers."""
        if len(self.marks) != 1:
            return None
        # Between commas, "1,5" is as likely to be a list as a number.
        if "," in self.examples:
            is_proof = separator != "," or self.marks == ["."] or "." in self.examples
        else:
            is_proof = separator != "," and self.marks[0] in self.examples
        return self.marks[0] if is_proof else None


def _cut(block: Block, columns: list[Column]) -> _Cut:
    return block.lines, [block.column(column.position) for column in columns]


def read(source: Source) -> list[Dataset]:
    return [Dataset(source, lambda keys: _Reader(source, keys).batches())]


class _Reader:
    """Chooses how to read each column, given the whole file, and then reads it."""

    def __init__(self, source: Source, keys: Keys) -> None:
        self._source = source
        self._options = source.options
        self._keys = keys
        self._sheet = find_sheet(source, keys)
        self._separator = self._sheet.dialect.separator

    def batches(self) -> Iterator[Batch]:
        source, options, names = self._source, self._options, self._sheet.names
        if self._sheet.skipped:
            source.note(f"skipped {counted(self._sheet.skipped, 'row')} above the header")
        if unknown := [name for name in options.text if name not in names]:
            raise ContentError(f"--text names {listed(unknown)}, but it has {listed(names)}")
        columns, kept = self._survey(options.attributes)
        parsers = list(map(self._parser, columns))
        names = [column.name for column in columns]
        for lines, cells in kept or (_cut(block, columns) for block in self._blocks()):
            values = map(partial(self._values, lines), cells, columns, parsers)
            items = from_columns(names, values, len(lines))
            yield (
                Batch(items, (), ())
                if options.query
                else check_batch(source, items, lines, check_item)
            )

    def _blocks(self) -> Iterator[Block]:
        sheet = self._sheet
        return blocks(self._source, sheet.dialect, sheet.header, len(sheet.names))

    def _values(
        self, lines: Sequence[int], cells: list[str], column: Column, parser: CellParser
    ) -> list[Any]:
        """The canonical values of one column. Equal cells are parsed once."""
        has_marks = column.null and parser is not as_text and column.name not in self._keys.primary
        null = ABSENT if column.name in self._keys.types else NULL  # An index refuses a NULL key.
        nulls = column.given_nulls
        values: dict[str, Any] = dict.fromkeys(cells, ABSENT)
        for cell in values:
            if parser is as_number and not nulls and is_normal(cell):
                values[cell] = {"N": cell}
            elif parser is as_text and not nulls and cell[:1].isalnum():
                values[cell] = {"S": cell}
            elif (text := unquoted(cell)).strip() in nulls or (has_marks and _is_null(text)):
                values[cell] = null
            elif not is_blank(cell):
                try:
                    if (value := parser(text)) is None:
                        raise ContentError("the file changed while it was being read")
                    values[cell] = value if parser is as_text else check_value(value)[0]
                except (ContentError, DynamoDBError) as error:
                    self._source.line = lines[cells.index(cell)]
                    raise ContentError(str(error), column.name) from None
        return list(map(values.__getitem__, cells))

    def _survey(self, wanted: frozenset[str] | None) -> tuple[list[Column], list[_Cut]]:
        """Look at every cell of the wanted columns. If they are few, return the cells too."""
        never_null = (*self._keys.primary, *self._options.text)
        columns = [
            Column(name, at, self._separator, () if name in never_null else self._options.null)
            for at, name in enumerate(self._sheet.names)
            if wanted is None or name in wanted
        ]
        block, kept, room = None, [], _MAX_KEPT_BYTES
        for block in self._blocks():
            kept.append(_cut(block, columns))
            for column, cells in zip(columns, kept[-1][1], strict=True):
                column.see(cells, block.lines)
                room -= len("".join(cells)) + _BYTES_PER_CELL * len(cells) if room > 0 else 0
            if room <= 0:
                kept.clear()
        if block:
            self._refuse_totals(block)
        return columns, kept

    def _refuse_totals(self, block: Block) -> None:
        last_row = ((at, block.column(at)[-1]) for at in range(len(self._sheet.names)))
        (position, label), *figures = [each for each in last_row if not is_blank(each[1])]
        is_marked = label.startswith('"') and not self._is_heading_quoted(position)
        parsers = NUMBERS_BY_MARK.values()
        are_numbers = all(any(parse(unquoted(cell)) for parse in parsers) for _, cell in figures)
        if figures and are_numbers and _is_total(unquoted(label)) and not is_marked:
            self._source.line = block.lines[-1]
            raise ContentError(
                "the last row looks like totals; delete it or, if it is an item, "
                "put its label in quotes"
            )

    def _parser(self, column: Column) -> CellParser:
        name, sheet = column.name, self._sheet
        if (key_type := self._keys.types.get(name)) == "N":
            # The table has decided, so 007 is 7 here, and what is no number is refused.
            numbers = self._numbers(column) or as_number
            return lambda cell: numbers(cell) or {"N": cell.strip()}
        if key_type or name in self._options.text:
            return as_binary if key_type == "B" else as_text
        if tag := sheet.types and sheet.types[column.position]:
            column.null = None if tag in ("S", "B") else column.null
            return partial(_as_declared, tag)
        is_key = name in self._keys.primary
        if (is_key and column.null) or self._is_marked_as_text(column):
            return as_text
        if not (column.numbers or "other" in column.examples):
            if column.null:
                self._source.note(f"{shown(name)} is text, as it holds only {shown(column.null)}")
            return as_text
        if column.parsers and not is_key:
            self._check_is_json(column)
            return column.parsers[0]
        return self._numbers(column) or self._text(column)

    def _check_is_json(self, column: Column) -> None:
        """An export marks text like `[1,2]` with quotes that its heading does not need."""
        is_open = needs_quotes(column.name) and self._is_heading_quoted(column.position)
        if is_open and not (column.has_bare_cell or self._quotes_by_habit):
            self._source.line = self._sheet.header.line
            message = "the cells may be JSON or text; for JSON, write a heading without quotes"
            raise ContentError(message, column.name, [Fix("text", column.name, "for text")])

    def _text(self, column: Column) -> CellParser:
        """Tells the user why a column that may have been meant otherwise is text."""
        if example := column.examples.get("other"):
            name, (line, cell) = shown(column.name), example
            if column.numbers and column.are_others_odd:
                raise self._ambiguous(column)
            if _is_local_date(cell):
                self._source.note(
                    f"{name} has dates such as {shown(cell)}, which stay text and do not sort by "
                    "time; to_date(text, template) reads them"
                )
            elif column.numbers + column.amounts >= column.others:
                is_mark = not any(map(str.isdigit, cell))
                fixes = [Fix("null", cell.strip(), "reads that as NULL")] * is_mark
                self._source.note(f"{name} is text because line {line} has {shown(cell)}", fixes)
        return as_text

    def _is_heading_quoted(self, position: int) -> bool:
        return "".join(self._sheet.header.cells[position : position + 1]).startswith('"')

    @cached_property
    def _first_cells(self) -> set[str]:
        """Enough of the cells that have a value to know how the file's writer uses quotes."""
        cells = next(self._blocks(), Block([], [])).cells
        return {cell for cell in cells if not (is_blank(cell) or _is_null(cell))}

    @cached_property
    def _quotes_by_habit(self) -> bool:
        """Whether the program that wrote the file quotes text that needs no quotes."""
        names = self._sheet.names
        if all(map(self._is_heading_quoted, range(len(names)))) and not needs_quotes(names[0]):
            return True
        return any(c[0] == '"' and not is_quoted_as_text(unquoted(c)) for c in self._first_cells)

    def _is_marked_as_text(self, column: Column) -> bool:
        """Quotes that CSV does not need mark text, unless the file has them round everything."""
        if column.has_bare_cell and not column.has_needless_quotes:
            return False
        is_heading_marked = self._is_heading_quoted(column.position)
        if is_heading_marked and not (needs_quotes(column.name) or self._quotes_by_habit):
            return True
        if column.has_bare_cell or not column.has_needless_quotes:
            return False
        return not self._quotes_by_habit or any(cell[0] != '"' for cell in self._first_cells)

    @cached_property
    def _mark(self) -> str | None:
        """The file's decimal mark, if it is known. Any column may prove it, used or not."""
        proven = {column.proven_mark(self._separator) for column in self._survey(None)[0]} - {None}
        return proven.pop() if len(proven) == 1 else None

    def _numbers(self, column: Column) -> CellParser | None:
        """How to read the column as numbers; None if it does not hold numbers."""
        has_point, has_comma = "." in column.examples, "," in column.examples
        is_plain = "other" not in column.examples
        mark: str | None = self._options.decimal
        if is_plain and not (has_point and "," in column.marks):
            return None if column.has_code and not has_point else as_number
        if not (column.marks and (has_comma or column.numbers)):
            return None  # Phone numbers and IP addresses come in groups of three digits too.
        if not has_comma and not (has_point and len(column.marks) > 1):
            return NUMBERS_BY_MARK[column.marks[0]]
        if mark not in column.marks:
            # 1.234 may be a thousand and more, but not between commas.
            is_usual = is_plain and self._separator == ","
            mark = "." if is_usual else column.proven_mark(self._separator) or self._mark
        if is_plain and (mark == "." or (mark is None and self._separator != ";")):
            return as_number
        if mark is None or mark not in column.marks:
            raise self._ambiguous(column)
        return NUMBERS_BY_MARK[mark]

    def _ambiguous(self, column: Column) -> ContentError:
        self._source.line, cell = column.examples.get("other") or column.examples["."]
        fixes = [
            Fix("decimal", mark, f"to read it as {number['N']}")
            for mark in column.marks
            if (number := NUMBERS_BY_MARK[mark](cell))
        ]
        fixes.append(Fix("text", column.name, "to keep it as text"))
        return ContentError(f"{shown(cell)} is ambiguous as a number", column.name, fixes)
