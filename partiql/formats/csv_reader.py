"""Reads CSV and TSV in two passes. The first looks at every cell to give each column one type."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import cached_property, partial
from itertools import filterfalse
from typing import Any

from partiql.engine.errors import DynamoDBError
from partiql.engine.limits import MAX_DIGITS, MAX_EXPONENT
from partiql.engine.values.model import SET_TYPES, Value
from partiql.engine.values.numbers import check_number
from partiql.engine.values.plain import MISSING, load, tag_of
from partiql.engine.values.validation import check_value
from partiql.formats.csv_layout import CellBlock, blocks, find_sheet, is_blank, unquoted
from partiql.formats.datasets import Content, Dataset, Keys, from_columns
from partiql.formats.errors import ContentError, Fix, counted, listed, shown
from partiql.formats.escapes import unguard_formula
from partiql.formats.files import InputFile
from partiql.formats.json_values import DECODER, binary, typed_value
from partiql.formats.writers import NULL_MARKS, TOTAL, is_quoted_as_text, needs_quotes

CellParser = Callable[[str], Any]
"""Gives a cell's plain value, or raises one of `_MISFITS` if it is not of the parser's type."""
_NumberedLines = tuple[Sequence[int], list[list[str]]]
"""The lines of a block's rows, and its cells in each column that is wanted."""

_MISFITS = (ValueError, InvalidOperation, RecursionError, ContentError)
_MAX_STRAYS = 100
"""Once a column has this many more texts than numbers, it is text, and we stop looking at it."""
_MAX_KEPT_BYTES = 48 << 20
"""If the cells take no more memory than this, the first pass keeps them for the second."""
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
"""Whether a cell is a number in a form that we refuse: `(12)` or `12-`, as in accounts, or in
full-width digits."""


def read(source: InputFile) -> list[Dataset]:
    return [Dataset(source, lambda keys: _SheetReader(source, keys).content())]


def _number_text(cell: str) -> str | None:
    """The cell's number, if it loses nothing as one. 007, +4930123 and IDs of 40 digits would."""
    text = cell.strip(" ").replace("\N{MINUS SIGN}", "-")
    digits = text.lstrip("-")
    is_long = len(digits.rstrip("0")) > MAX_DIGITS or len(digits) > MAX_EXPONENT + 1
    return text if _is_plain(text) and not (is_long and digits.isdigit()) else None


def _marked_number(decimal: str, thousands: str) -> Callable[[str], str | None]:
    grouped = rf"[1-9][0-9]{{0,2}}(?>(?:[{thousands}{_GAPS}][0-9]{{3}})+)"
    number = re.compile(rf"[-\u2212]?(?:{grouped}|[0-9]++)(?:[{decimal}][0-9]++)?(?:[eE].+)?")
    plain = str.maketrans(decimal, ".", thousands + _GAPS)
    return lambda c: _number_text(c.translate(plain)) if number.fullmatch(c.strip(" ")) else None


_NUMBER_TEXTS = {".": _marked_number(".", ","), ",": _marked_number(",", ".")}
"""For each decimal mark, `_number_text` for numbers such as `1,234.5` or `1.234,5`."""


def _as_number(cell: str, text_of: Callable[[str], str | None] = _number_text) -> Any:
    """Any other cell is left to DynamoDB's rule, which reads 007 as 7 and refuses a word."""
    return load({"N": check_number(text_of(cell) or cell.strip())})


def _as_text(cell: str) -> str:
    return unguard_formula(cell)


def _as_binary(cell: str) -> bytes:
    return binary(unguard_formula(cell).strip())


def _as_boolean(cell: str) -> bool:
    return bool(("false", "true").index(cell.strip(" ").lower()))


def _as_json(cell: str) -> Any:
    text = cell.strip(" \t\r\n")
    document, end = DECODER.raw_decode(text)
    if end < len(text) or text[0] not in "[{":
        raise ValueError("it is not one array or object")
    return document


def _as_console_json(cell: str) -> Any:
    """The AWS console leaves out the cell's own type: `[{"S":"a"}]`, `{"k":{"N":"1"}}`."""
    document = _as_json(cell)
    return _loaded({"L" if isinstance(document, list) else "M": document})


def _as_typed_json(cell: str) -> Any:
    """A list, map or set with its type, as in `{"SS":["a"]}`."""
    if not typed_value(document := _as_json(cell)).keys() <= {"L", "M", *SET_TYPES}:
        raise ValueError("it is a map with one member")
    return _loaded(document)


def _loaded(value: Value) -> Any:
    return load(check_value(typed_value(value))[0])


_JSON_PARSERS: list[CellParser] = [_as_console_json, _as_typed_json, _as_json]
_DECLARED: dict[str, CellParser] = {"S": str, "N": _as_number, "B": _as_binary, "BOOL": _as_boolean}


def _as_declared(tag: str, cell: str) -> Any:
    """A cell under one of the console's older headings, such as `price (N)`."""
    if tag == "NULL":
        return None
    for parser in _JSON_PARSERS if tag in ("L", "M") else [_DECLARED.get(tag)]:
        with suppress(*_MISFITS):
            # The console wrote a set as { "a", "b" }.
            value = parser(cell) if parser else _loaded({tag: _as_json(f"[{cell.strip()[1:-1]}]")})
            if tag_of(value) == tag:
                return value
    raise ContentError(f"{shown(cell)} is no value of the type {tag}, which the heading gives")


def _fits(cell: str, parser: CellParser) -> bool:
    try:
        parser(cell)
    except _MISFITS:
        return False
    # The cell is of this type but breaks one of DynamoDB's rules, which the second pass reports.
    except DynamoDBError:
        pass
    return True


class _ColumnSurvey:
    """What the first pass has learnt about a column, and so which types it may still have."""

    def __init__(self, name: str, position: int, separator: str, nulls: Iterable[str]) -> None:
        self.name = name
        self.position = position
        self._syntax = {separator, *',"\r\n'}
        self.given_nulls = set(nulls)
        self.null: str | None = None
        """One of the usual marks for NULL, such as `NA`, if a cell has it."""
        self.numbers = self.amounts = self.others = 0
        """How many different cells are plain numbers, amounts such as `$12`, and neither."""
        self.has_code = self.has_unquoted_cell = self.has_needless_quotes = False
        self.are_others_odd = True
        """Whether each cell that is not a plain number is one such as `(12)`."""
        self.examples: dict[str, tuple[int, str]] = {}
        """The line and text of the first cell with a `.`, with a `,`, and `other` than a number."""
        self.marks = list(_NUMBER_TEXTS)
        """The decimal marks with which every cell is a number."""
        self.parsers: list[CellParser] = [_as_boolean, *_JSON_PARSERS]
        """The parsers of booleans and JSON that fit every cell."""

    def see(self, cells: list[str], lines: Sequence[int]) -> None:
        is_text = not (self.marks or self.parsers or self.are_others_odd)
        if is_text and self.others > self.numbers + _MAX_STRAYS:
            return
        distinct = list(dict.fromkeys(cells))
        if self.numbers and self.has_unquoted_cell:
            # Further numbers like those that were seen would change nothing but the count.
            is_known = _is_short_number if self.marks == ["."] else _is_short_integer
            count, distinct = len(distinct), list(filterfalse(is_known, distinct))
            self.numbers += count - len(distinct)
        for cell in filterfalse(is_blank, distinct):
            for kind in self._see_cell(unquoted(cell), cell.startswith('"')):
                if kind not in self.examples:
                    self.examples[kind] = lines[cells.index(cell)], unquoted(cell)

    def _see_cell(self, text: str, is_quoted: bool) -> list[str]:
        """Returns the keys of `examples` that the cell would do for."""
        self.has_needless_quotes |= is_quoted and self._syntax.isdisjoint(text)
        if text.strip() in self.given_nulls:
            return []
        if _is_null(text):
            self.null = text
            return []
        self.has_unquoted_cell |= not is_quoted
        self.parsers = [parser for parser in self.parsers if _fits(text, parser)]
        is_plain = _number_text(text) is not None
        self.marks = [m for m in self.marks if (is_plain and m == ".") or _NUMBER_TEXTS[m](text)]
        marks = [mark for mark in _NUMBER_TEXTS if mark in text]
        if is_plain:
            self.numbers += 1
            self.has_code |= _is_code(text) is not None
            return marks
        self.amounts += (is_amount := _is_amount(text) is not None)
        self.others += not is_amount
        self.are_others_odd &= _is_odd_number(text) is not None
        return ["other", *marks]

    def proven_mark(self, separator: str) -> str | None:
        """The decimal mark, if this column proves it, as `1.234,5` proves the comma."""
        if len(self.marks) != 1:
            return None
        # Between commas, "1,5" is as likely to be a list as a number.
        if "," in self.examples:
            is_proof = separator != "," or self.marks == ["."] or "." in self.examples
        else:
            is_proof = separator != "," and self.marks[0] in self.examples
        return self.marks[0] if is_proof else None


class _SheetReader:
    """Chooses how to read each column, given the whole file, and then reads it."""

    def __init__(self, source: InputFile, keys: Keys) -> None:
        self._source = source
        self._options = source.options
        self._keys = keys
        self._sheet = find_sheet(source, keys)
        self._separator = self._sheet.dialect.separator

    def content(self) -> Content:
        source, options, names = self._source, self._options, self._sheet.names
        if self._sheet.skipped:
            source.note(f"skipped {counted(self._sheet.skipped, 'row')} above the header")
        if unknown := [name for name in options.text if name not in names]:
            raise ContentError(f"--text names {listed(unknown)}, but it has {listed(names)}")
        columns, kept = self._survey(options.attributes)
        parsers = list(map(self._parser, columns))
        names = [column.name for column in columns]
        for lines, cells in kept or self._cells(columns):
            values = list(map(partial(self._values, lines), cells, columns, parsers))
            yield from from_columns(source, names, values, lines)

    def _cells(self, columns: list[_ColumnSurvey]) -> Iterable[_NumberedLines]:
        block = None
        for block in blocks(self._source, self._sheet):
            yield block.lines, [block.column(column.position) for column in columns]
        if block:
            self._refuse_totals(block)

    def _values(
        self, lines: Sequence[int], cells: list[str], column: _ColumnSurvey, parser: CellParser
    ) -> list[Any]:
        """The plain values of one column of a block. Equal cells are parsed once."""
        has_marks = column.null and parser is not _as_text and column.name not in self._keys.primary
        null = MISSING if column.name in self._keys.types else None  # An index refuses a NULL key.
        nulls = column.given_nulls
        if parser is _as_number and not (nulls or column.null):
            # The first pass has seen only numbers here. Python reads them unless they have quotes.
            number = Decimal if "." in column.examples else int
            with suppress(*_MISFITS):
                return [number(cell) if cell else MISSING for cell in cells]
        values: dict[str, Any] = dict.fromkeys(cells, MISSING)
        for cell in values:
            if parser is _as_text and not nulls and cell[:1].isalnum():
                values[cell] = cell
            elif (text := unquoted(cell)).strip() in nulls or (has_marks and _is_null(text)):
                values[cell] = null
            elif not is_blank(cell):
                try:
                    values[cell] = parser(text)
                except (*_MISFITS, DynamoDBError) as error:
                    self._source.line = lines[cells.index(cell)]
                    is_ours = isinstance(error, ContentError | DynamoDBError)
                    message = str(error) if is_ours else "the file changed while it was being read"
                    raise ContentError(message, column.name) from None
        return list(map(values.__getitem__, cells))

    def _survey(
        self, wanted: frozenset[str] | None
    ) -> tuple[list[_ColumnSurvey], list[_NumberedLines]]:
        """Look at every cell of the wanted columns. If they fit in memory, return the cells too."""
        never_null = (*self._keys.primary, *self._options.text)
        columns = [
            _ColumnSurvey(
                name, at, self._separator, () if name in never_null else self._options.null
            )
            for at, name in enumerate(self._sheet.names)
            if wanted is None or name in wanted
        ]
        kept, room = [], _MAX_KEPT_BYTES
        for lines, cells_by_column in self._cells(columns):
            kept.append((lines, cells_by_column))
            for column, cells in zip(columns, cells_by_column, strict=True):
                column.see(cells, lines)
                room -= len("".join(cells)) + _BYTES_PER_CELL * len(cells) if room > 0 else 0
            if room <= 0:
                kept.clear()
        return columns, kept

    def _refuse_totals(self, block: CellBlock) -> None:
        last_row = ((at, block.column(at)[-1]) for at in range(len(self._sheet.names)))
        (position, label), *figures = [each for each in last_row if not is_blank(each[1])]
        is_marked = label.startswith('"') and not self._is_heading_quoted(position)
        parsers = _NUMBER_TEXTS.values()
        are_numbers = all(any(parse(unquoted(cell)) for parse in parsers) for _, cell in figures)
        if figures and are_numbers and _is_total(unquoted(label)) and not is_marked:
            self._source.line = block.lines[-1]
            raise ContentError(
                "the last row looks like totals; delete it or, if it is an item, "
                "put its label in quotes"
            )

    def _parser(self, column: _ColumnSurvey) -> CellParser:
        name, sheet = column.name, self._sheet
        if (key_type := self._keys.types.get(name)) == "N":
            # The table has decided, so 007 is 7 here, and a word is refused.
            return self._numbers(column) or partial(_as_declared, "N")
        if key_type or name in self._options.text:
            return _as_binary if key_type == "B" else _as_text
        if tag := sheet.types and sheet.types[column.position]:
            column.null = None if tag in ("S", "B") else column.null
            return partial(_as_declared, tag)
        is_key = name in self._keys.primary
        if (is_key and column.null) or self._is_marked_as_text(column):
            return _as_text
        if not (column.numbers or "other" in column.examples):
            if column.null:
                self._source.note(f"{shown(name)} is text, as it holds only {shown(column.null)}")
            return _as_text
        if column.parsers and not is_key:
            self._check_is_json(column)
            return column.parsers[0]
        return self._numbers(column) or self._text(column)

    def _check_is_json(self, column: _ColumnSurvey) -> None:
        """Refuse a column of cells like `[1,2]` that an export may have meant as text.

        An export says so by quoting the heading, which tells nothing if that needs quotes anyway.
        """
        is_unclear = needs_quotes(column.name) and self._is_heading_quoted(column.position)
        if is_unclear and not (column.has_unquoted_cell or self._always_quotes):
            self._source.line = self._sheet.header.line
            message = "the cells may be JSON or text; for JSON, write a heading without quotes"
            raise ContentError(message, column.name, [Fix("text", column.name, "for text")])

    def _text(self, column: _ColumnSurvey) -> CellParser:
        """Read the column as text, and tell the user why if it looks like numbers or dates."""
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
                fixes = [Fix("null", cell.strip(), "reads that as NULL")] if is_mark else []
                self._source.note(f"{name} is text because line {line} has {shown(cell)}", fixes)
        return _as_text

    def _is_heading_quoted(self, position: int) -> bool:
        return "".join(self._sheet.header.cells[position : position + 1]).startswith('"')

    @cached_property
    def _first_cells(self) -> set[str]:
        """The first block's cells that have a value. They show how the file uses quotes."""
        cells = next(blocks(self._source, self._sheet), CellBlock([], [])).cells
        return {cell for cell in cells if not (is_blank(cell) or _is_null(cell))}

    @cached_property
    def _always_quotes(self) -> bool:
        """Whether the program that wrote the file quotes text that needs no quotes."""
        names = self._sheet.names
        if all(map(self._is_heading_quoted, range(len(names)))) and not needs_quotes(names[0]):
            return True
        return any(c[0] == '"' and not is_quoted_as_text(unquoted(c)) for c in self._first_cells)

    def _is_marked_as_text(self, column: _ColumnSurvey) -> bool:
        """Quotes that CSV does not need mark text, unless the file has them round everything."""
        if column.has_unquoted_cell and not column.has_needless_quotes:
            return False
        is_heading_marked = self._is_heading_quoted(column.position)
        if is_heading_marked and not (needs_quotes(column.name) or self._always_quotes):
            return True
        if column.has_unquoted_cell or not column.has_needless_quotes:
            return False
        return not self._always_quotes or any(cell[0] != '"' for cell in self._first_cells)

    @cached_property
    def _mark(self) -> str | None:
        """The file's decimal mark, if a column proves it, even one that a query does not use."""
        proven = {column.proven_mark(self._separator) for column in self._survey(None)[0]} - {None}
        return proven.pop() if len(proven) == 1 else None

    def _numbers(self, column: _ColumnSurvey) -> CellParser | None:
        """How to read the column as numbers; None if it does not hold numbers."""
        has_point, has_comma = "." in column.examples, "," in column.examples
        is_plain = "other" not in column.examples
        mark: str | None = self._options.decimal
        if is_plain and not (has_point and "," in column.marks):
            return None if column.has_code and not has_point else _as_number
        if not (column.marks and (has_comma or column.numbers)):
            return None  # Phone numbers and IP addresses come in groups of three digits too.
        if not has_comma and not (has_point and len(column.marks) > 1):
            return partial(_as_number, text_of=_NUMBER_TEXTS[column.marks[0]])
        if mark not in column.marks:
            # 1.234 may mean 1234, but not in a file whose separator is the comma.
            is_usual = is_plain and self._separator == ","
            mark = "." if is_usual else column.proven_mark(self._separator) or self._mark
        if is_plain and (mark == "." or (mark is None and self._separator != ";")):
            return _as_number
        if mark is None or mark not in column.marks:
            raise self._ambiguous(column)
        return partial(_as_number, text_of=_NUMBER_TEXTS[mark])

    def _ambiguous(self, column: _ColumnSurvey) -> ContentError:
        self._source.line, cell = column.examples.get("other") or column.examples["."]
        fixes = [
            Fix("decimal", mark, f"to read it as {number}")
            for mark in column.marks
            if (number := _NUMBER_TEXTS[mark](cell))
        ]
        fixes.append(Fix("text", column.name, "to keep it as text"))
        return ContentError(f"{shown(cell)} is ambiguous as a number", column.name, fixes)
