"""Splits a script into statements and shell commands as it arrives, without parsing them."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from msgspec import Struct

from partiql.grammar.tokens import COMMENT, ION, QUOTED_NAME, STRING

MAX_STATEMENT = 4_000_000
"""The most characters in a statement of the extended dialect."""

_CONTEXT = 1000
"""How much text is kept before an unfinished statement, so that an error can show its line."""

# A comment that reaches the end of the text is unclosed. It is no gap but a statement, for the
# parser to refuse: otherwise a stray `/*` would silently swallow the rest of the script. A group
# that can fail half way is repeated by `(?>(...)*)`, since before Python 3.11.5 `(...)*+` keeps
# what the failed round has consumed (CPython issue 100061).
_GAP = rf"(?>(?:[\s;\ufeff]++|(?>{COMMENT})(?!\Z))*)"
_COMMAND = r"(?:\.[A-Za-z]|\\[A-Za-z?])[^\r\n]*+"
_STATEMENT = rf"(?:[^;'\"`/-]++|{STRING}|{QUOTED_NAME}|{ION}|{COMMENT}|[/-])*+"
_pieces = re.compile(rf"{_GAP}(?:({_COMMAND})|({_STATEMENT})(;)?)").finditer


class ScriptBuffer(NamedTuple):
    """The part of a script that is in memory, and the line and column at which it starts."""

    text: str
    line: int = 1
    column: int = 1

    def position(self, offset: int) -> tuple[int, int]:
        """The line and column in the whole script of an offset in this text."""
        before = self.text[:offset]
        ends = before.count("\n") + before.count("\r") - before.count("\r\n")
        last_end = max(before.rfind("\n"), before.rfind("\r"))
        return self.line + ends, offset - last_end if ends else self.column + offset


class Piece(Struct, gc=False):
    """A statement from its first token and without its `;`, or the line of a command."""

    text: str
    buffer: ScriptBuffer
    offset: int
    """Where it starts in the buffer."""
    is_command: bool
    is_complete: bool
    """False for a last statement that no `;` ends."""


def split_script(script: str) -> Iterator[Piece]:
    """The pieces in order. A command starts only where a statement could."""
    return chain.from_iterable(split_chunks([script]))


def split_chunks(chunks: Iterable[str]) -> Iterator[list[Piece]]:
    """For each chunk of a script that is cut anywhere, the pieces that end in it.

    A piece that grows past MAX_STATEMENT is given as it is, unfinished, and is the last.
    """
    buffer, start = ScriptBuffer(""), 0
    for chunk in chunks:
        buffer, start = _slide(buffer, start)
        buffer = buffer._replace(text=buffer.text + chunk)
        pieces, start = _finished_pieces(buffer, start)
        yield pieces
        if len(buffer.text) - start > MAX_STATEMENT:
            yield [Piece(buffer.text[start:], buffer, start, False, False)]
            return
    # After the added line end, only an unclosed comment can reach the end of the text.
    buffer = buffer._replace(text=buffer.text + "\n")
    pieces, start = _finished_pieces(buffer, start)
    if rest := buffer.text[start:].rstrip():
        pieces.append(Piece(rest, buffer, start, False, False))
    yield pieces


def _finished_pieces(buffer: ScriptBuffer, start: int) -> tuple[list[Piece], int]:
    """The finished pieces from an offset on, and where the unfinished rest starts."""
    pieces = []
    for match in _pieces(buffer.text, start):
        command, statement, semicolon = match.groups()
        start = match.start(1 if command else 2)
        if semicolon:
            pieces.append(Piece(statement.rstrip(), buffer, start, False, True))
        elif command and match.end() < len(buffer.text):
            pieces.append(Piece(command.rstrip(), buffer, start, True, True))
        else:
            break
    return pieces, start


def _slide(buffer: ScriptBuffer, start: int) -> tuple[ScriptBuffer, int]:
    """Drop the text that lies well before `start`, and say where that offset is then."""
    cut = max(start - _CONTEXT, 0)
    if buffer.text[cut - 1 : cut + 1] == "\r\n":
        cut += 1
    return ScriptBuffer(buffer.text[cut:], *buffer.position(cut)), start - cut
