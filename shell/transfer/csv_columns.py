"""Gives each CSV column one type, from all its cells."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import InvalidOperation
from typing import Any

import partiql
from partiql.shell.transfer.csv_writer import is_quoted_as_text
from partiql.shell.transfer.errors import ContentError
from partiql.shell.transfer.escapes import unguard_formula
from partiql.shell.transfer.items import Value
from partiql.shell.transfer.json_text import DECODER
from partiql.shell.transfer.records import binary, typed_value

Reading = Callable[[str], Value | None]
"""One way to read cells. It gives None for a cell that cannot be read that way."""

_MAX_DIGITS = 38
_MAX_WHOLE_DIGITS = 126
_GAPS = " \u00a0\u202f\u2019"
_is_plain = re.compile(
    r"-?(?:(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?"
).fullmatch
# 12E3 and 1e5 are as likely to be codes; 1.2E3 and 1e-05 are what programs print.
_is_code = re.compile(r"[0-9]+[eE][0-9]+").fullmatch
_has_syntax = re.compile(r'[,"\r\n]').search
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
    return None if len(text) > _MAX_DIGITS and _is_long_id(text.lstrip("-")) else {"N": text}


def _is_long_id(digits: str) -> bool:
    too_long = len(digits.rstrip("0")) > _MAX_DIGITS or len(digits) > _MAX_WHOLE_DIGITS
    return too_long and digits.isdigit()


def _with_marks(decimal: str, thousands: str) -> Reading:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{thousands}{_GAPS}][0-9]{{3}})++"
    fits = re.compile(
        rf"[-\u2212]?(?:{grouped}|[0-9]++)(?:[{decimal}][0-9]++)?(?:[eE].+)?"
    ).fullmatch
    to_plain = str.maketrans(decimal, ".", thousands + _GAPS)
    return lambda cell: as_number(cell.translate(to_plain)) if fits(cell.strip(" ")) else None


NUMBERS_BY_MARK = {".": _with_marks(".", ","), ",": _with_marks(",", ".")}
"""For each decimal mark, the reading of numbers that may also have their thousands marked."""


def _as_document(convert: Callable[[Any], Value | None]) -> Reading:
    def read(cell: str) -> Value | None:
        text = cell.strip(" \t\r\n")
        try:
            document, end = DECODER.raw_decode(text)
            return convert(document) if end == len(text) and text[0] in "[{" else None
        except _REFUSALS:
            return None

    return read


def _console_value(document: Any) -> Value:
    """The console leaves out the cell's own type: `[{"S":"a"}]`, `{"k":{"N":"1"}}`."""
    return typed_value({"L" if isinstance(document, list) else "M": document})


def _tagged_value(document: Any) -> Value | None:
    value = typed_value(document)
    return value if value.keys() <= {"L", "M", "SS", "NS", "BS"} else None


_REFUSALS = (ValueError, InvalidOperation, RecursionError, ContentError, partiql.DynamoDBError)
_DOCUMENTS = [_as_document(each) for each in (_console_value, _tagged_value, partiql.from_python)]


@dataclass(frozen=True)
class Example:
    line: int
    cell: str


@dataclass
class Column:
    """What the cells seen so far allow."""

    name: str
    cells: int = 0
    numbers: int = 0
    """How many cells are plain numbers."""
    codes: int = 0
    odd_numbers: int = 0
    """How many are written as in accounts, `(12)` or `12-`, or in full-width digits."""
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
    others: list[Reading] = field(default_factory=lambda: [as_boolean, *_DOCUMENTS])
    """The readings, other than as text or numbers, that fit every cell."""

    def see(self, cell: str, is_quoted: bool, line: int, separator: str) -> None:
        self.cells += 1
        if not is_quoted:
            self.has_bare_cell = True
        elif not (self.has_quoted_word or separator in cell or _has_syntax(cell)):
            self.has_needless_quotes = True
            self.has_quoted_word = not is_quoted_as_text(cell)
        if self.others:
            self.others = [reading for reading in self.others if reading(cell)]

        if is_plain := as_number(cell) is not None:
            self.numbers += 1
            if cell.isdigit():
                return
            self.codes += _is_code(cell.strip()) is not None
        else:
            self.first_other = self.first_other or Example(line, cell)
            self.odd_numbers += _is_odd_number(cell) is not None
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
