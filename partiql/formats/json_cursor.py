"""Reads JSON of any size a value at a time, with exact numbers and line numbers."""

import json
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal, InvalidOperation
from itertools import islice
from types import EllipsisType
from typing import Any, TextIO

from partiql.formats.errors import ContentError, shown
from partiql.formats.files import MAX_RECORD_CHARACTERS, RecordMeter, Source

Step = str | int | EllipsisType
"""A member's name, an element's position, or `...` for each of them."""

BUFFER_TYPE = "Buffer"
"""Node writes binary as `{"type": "Buffer", "data": [104, 105]}`."""

_BYTES = frozenset(range(256))
_CHUNK = 1 << 16
_MEMBERS_SEEN = 20
_LONGEST_TOKEN_TAIL = 16
"""A fault or a number this near the end of the buffer may be a token that was cut in two."""
_next_token = re.compile(r"[^ \t\r\n]").search


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any] | bytes:
    members = dict(pairs)
    if len(members) < len(pairs):
        for name, value in pairs:
            if value is not members[name] and repr(value) != repr(members[name]):
                raise ContentError("it appears twice in one object, with different values", name)
    if members.get("type") == BUFFER_TYPE and members.keys() == {"type", "data"}:
        data = members["data"]
        if isinstance(data, list) and all(type(n) is Decimal and n in _BYTES for n in data):
            return bytes(map(int, data))
    return members


def _constant(word: str) -> Decimal | None:
    """Python writes NaN where a number is missing. Infinity is refused later, as a number."""
    return None if word == "NaN" else Decimal(word)


DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_int=Decimal, parse_float=Decimal, parse_constant=_constant
)


@contextmanager
def open_json(source: Source, line: int = 1) -> Iterator["Cursor"]:
    with source.text(line) as text:
        yield Cursor(text, source, line)


class Cursor:
    """Steps through the outer arrays and objects; `json` decodes what is inside them."""

    def __init__(self, text: TextIO, source: Source, line: int) -> None:
        self._text = text
        self._source = source
        self._buffer = ""
        self._at = 0
        self._line = line
        self._line_at = 0

    def peek(self) -> str:
        """The next character that is not white space; empty at the end of the file."""
        if (char := self._buffer[self._at : self._at + 1]) > " ":
            return char
        while not (token := _next_token(self._buffer, self._at)):
            self._at = len(self._buffer)
            if not self._read_more():
                return ""
        self._at = token.start()
        return token[0]

    def value(self) -> Any:
        self.peek()
        self._mark(self._at)
        while True:
            try:
                value, end = DECODER.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                maybe_cut = self._near_end(error.pos) or error.msg.startswith("Unterminated")
                if not (maybe_cut and self._read_more()):
                    raise self._invalid(error.msg.removesuffix(" at"), error.pos) from None
            except InvalidOperation:
                raise ContentError("a number's exponent is out of range") from None
            else:
                if not (type(value) is Decimal and self._near_end(end) and self._read_more()):
                    self._at = end
                    return value

    def entries(self) -> Iterator[str | int]:
        """Each name of an object or position of an array. The caller consumes its value."""
        closer = "}" if self._take("{[") == "{" else "]"
        if self.peek() == closer:
            self._at += 1
            return
        names: set[str] = set()
        position = 0
        while True:
            yield self._name(names) if closer == "}" else position
            position += 1
            if self._take("," + closer) == closer:
                return

    def values_at(self, path: Sequence[Step]) -> Iterator[Any]:
        """Consume the next value, and give what it holds at `path`."""
        if not path:
            yield self.value()
        elif self.peek() == "n":
            self.value()
        else:
            for entry in self.entries():
                if path[0] is ... or path[0] == entry:
                    yield from self.values_at(path[1:])
                else:
                    self.skip()

    def elements(self) -> Iterator[Any]:
        """The elements of the next value if it is an array; otherwise the value itself."""
        return self.values_at([...] if self.peek() == "[" else [])

    def skip(self) -> None:
        deque(self.elements(), maxlen=0)

    def beginning(self, depth: int = 2) -> dict[str, Any]:
        """The members of the object that comes next, up to the first element of an array.

        That is enough to tell what a file of any size holds. The cursor is of no use afterwards.
        """
        members: dict[str, Any] = {}
        for name in islice(map(str, self.entries()), _MEMBERS_SEEN):
            if self.peek() == "[":
                return members | {name: list(islice(self.values_at([...]), 1))}
            if self.peek() == "{" and depth > 1:
                return members | {name: self.beginning(depth - 1)}
            members[name] = self.value()
        return members

    def _name(self, earlier: set[str]) -> str:
        if self.peek() != '"':
            raise self._invalid("Expecting a name in double quotes", self._at)
        name: str = self.value()
        if name in earlier:
            raise ContentError("it appears twice in one object", name)
        earlier.add(name)
        self._take(":")
        return name

    def _take(self, expected: str) -> str:
        found = self.peek()
        if not found or found not in expected:
            raise self._invalid(f"Expecting {' or '.join(map(repr, expected))}", self._at)
        self._at += 1
        return found

    def _near_end(self, position: int) -> bool:
        return position > len(self._buffer) - _LONGEST_TOKEN_TAIL

    def _read_more(self) -> bool:
        held = len(self._buffer) - self._at
        RecordMeter().add(self._buffer[self._at :])
        more = self._text.read(min(max(held, _CHUNK), MAX_RECORD_CHARACTERS + 1 - held))
        if more:
            self._count_lines(self._at)
            self._buffer = self._buffer[self._at :] + more
            self._at = self._line_at = 0
        return bool(more)

    def _count_lines(self, position: int) -> None:
        self._line += self._buffer.count("\n", self._line_at, position)
        self._line_at = position

    def _mark(self, position: int) -> None:
        self._count_lines(position)
        self._source.line = self._line

    def _invalid(self, reason: str, position: int) -> ContentError:
        if reason.startswith("Illegal trailing comma"):  # From Python 3.13, which points at it.
            closer = _next_token(self._buffer, position + 1)
            position = closer.start() if closer else position
        self._mark(position)
        rest = self._buffer[position : position + 30].partition("\n")[0].rstrip()
        if rest[:1] in ("]", "}") and self._buffer[:position].rstrip().endswith(","):
            reason = "JSON allows no comma"
        elif rest.startswith(("//", "/*", "#")):
            reason = "JSON allows no comment"
        where = f"before {shown(rest)}" if rest else "at the end of the line or file"
        return ContentError(f"not valid JSON: {reason} {where}")
