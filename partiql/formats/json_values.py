"""Decodes JSON values exactly: from a file of any size, and from DynamoDB JSON."""

import json
import re
from base64 import b64decode
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal, InvalidOperation
from itertools import islice
from types import EllipsisType
from typing import Any, TextIO

from partiql.engine.values.model import TYPES, Value
from partiql.formats.errors import ContentError, shown
from partiql.formats.files import MAX_RECORD_CHARACTERS, InputFile, RecordMeter

JsonStep = str | int | EllipsisType
"""A member's name, an element's position, or `...` for every member or element."""

TAGS = {tag: tag for tag in TYPES}
"""How a file spells each of DynamoDB's types."""
PIPELINE_TAGS = {
    **{tag[0].lower() + tag[1:]: tag for tag in TYPES},
    **{tag.lower(): tag for tag in TYPES},
    **dict.fromkeys(("nULLValue", "nullValue"), "NULL"),
}
"""AWS Data Pipeline and EMR write the Java SDK's field names: `s`, `sS`, `bOOL`, `nULLValue`."""
_CONTENT_TYPES: dict[str, type] = {
    **dict.fromkeys(("S", "N", "B"), str),
    **dict.fromkeys(("L", "SS", "NS", "BS"), list),
    **dict.fromkeys(("BOOL", "NULL"), bool),
    "M": dict,
}
_BYTES = frozenset(range(256))
_CHUNK = 1 << 16
_MEMBERS_SEEN = 20
_LONGEST_TOKEN_TAIL = 16
"""A syntax error or a number this near the end of the buffer may be a token that was cut in two."""
_next_token = re.compile(r"[^ \t\r\n]").search


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any] | bytes:
    members = dict(pairs)
    if len(members) < len(pairs):
        for name, value in pairs:
            if value is not members[name] and repr(value) != repr(members[name]):
                raise ContentError("it appears twice in one object, with different values", name)
    # Node writes binary as {"type": "Buffer", "data": [104, 105]}.
    if members.get("type") == "Buffer" and members.keys() == {"type", "data"}:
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


def typed_value(value: Any, tags: Mapping[str, str] = TAGS) -> Value:
    """A value of DynamoDB JSON, with its base64 decoded. It has yet to pass `check_item`."""
    try:
        ((spelling, content),) = value.items()
    except (AttributeError, ValueError):
        raise ContentError(
            'in DynamoDB JSON, which this file is, a value names one type, as in {"S": "text"}'
        ) from None
    if (tag := tags.get(spelling)) is None:
        raise ContentError(f"{shown(spelling)} is none of the types {', '.join(TYPES)}")
    if _CONTENT_TYPES[tag] is not (content_type := type(content)):
        if tag == "N" and content_type in (int, Decimal):
            return {"N": str(content)}
        if tag == "B" and content_type is bytes:
            return {"B": content}
        raise ContentError(f"this is no valid value of the type {tag}")
    match tag:
        case "S" | "N":
            pass
        case "M":
            content = {name: typed_value(member, tags) for name, member in content.items()}
        case "L":
            content = [typed_value(element, tags) for element in content]
        case "B":
            content = binary(content)
        case "BS" | "NS":
            content = [typed_value({tag[0]: member})[tag[0]] for member in content]
    return {tag: content}


def looks_typed(value: Any, tags: Mapping[str, str]) -> bool:
    """Whether a value has the outer form of DynamoDB JSON, as `{"S": "a"}` has."""
    if not isinstance(value, dict) or len(value) != 1:
        return False
    ((spelling, content),) = value.items()
    # People write {"N": 1} by hand, but {"n": 1} is far more likely to be a map.
    is_loose = (spelling, type(content)) in (("N", Decimal), ("B", bytes))
    return spelling in tags and (is_loose or type(content) is _CONTENT_TYPES[tags[spelling]])


def binary(text: str) -> bytes:
    try:
        return b64decode(text, validate=True)
    except ValueError:
        raise ContentError(f"binary must be base64, and {shown(text)} is not") from None


@contextmanager
def open_json(source: InputFile, line: int = 1) -> Iterator["JsonCursor"]:
    with source.text(line) as text:
        yield JsonCursor(text, source, line)


class JsonCursor:
    """Reads a file a value at a time, and keeps `source.line` on the value that it last read.

    It can step into an array or object that is too large to hold, and decode its parts one by one.
    """

    def __init__(self, text: TextIO, source: InputFile, line: int) -> None:
        self._text = text
        self._source = source
        self._buffer = ""
        self._at = 0
        self._line = line
        self._line_at = 0
        """The position in the buffer that `_line` is the line of."""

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

    def values_at(self, path: Sequence[JsonStep]) -> Iterator[Any]:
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

        That is enough to tell what a file of any size holds. The cursor cannot go on afterwards.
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
            self._line += self._buffer.count("\n", self._line_at, self._at)
            self._buffer = self._buffer[self._at :] + more
            self._at = self._line_at = 0
        return bool(more)

    def _mark(self, position: int) -> None:
        self._line += self._buffer.count("\n", self._line_at, position)
        self._source.line, self._line_at = self._line, position

    def _invalid(self, reason: str, position: int) -> ContentError:
        if reason.startswith("Illegal trailing comma"):  # Python 3.13 points at the comma.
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
