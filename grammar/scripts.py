"""Splits a script into statements and dot commands, without parsing them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from partiql.grammar.tokens import COMMENT, ION, QUOTED_NAME, STRING

# A comment that reaches the end of the text is unclosed. It is no gap but a statement, for the
# parser to refuse: otherwise a stray `/*` would silently swallow the rest of the script.
_GAP = rf"(?:[\s;\ufeff]++|(?>{COMMENT})(?!\Z))*+"
_COMMAND = r"\.[A-Za-z][^\r\n]*+"
_STATEMENT = rf"(?:[^;'\"`/-]++|{STRING}|{QUOTED_NAME}|{ION}|{COMMENT}|[/-])*+"
_pieces = re.compile(rf"{_GAP}(?:({_COMMAND})|({_STATEMENT})(;)?)").finditer


class Piece(NamedTuple):
    """A statement from its first token and without its `;`, or the line of a dot command."""

    text: str
    offset: int
    is_command: bool
    is_complete: bool
    """False for a last statement that no `;` ends."""


def split_script(script: str) -> Iterator[Piece]:
    """The pieces in order. A dot command starts only where a statement could."""
    # After the added line end, only an unclosed comment can reach the end of the text.
    for match in _pieces(script + "\n"):
        command, statement, semicolon = match.groups()
        if command:
            yield Piece(command.rstrip(), match.start(1), True, True)
        elif statement:
            yield Piece(statement.rstrip(), match.start(2), False, semicolon is not None)
