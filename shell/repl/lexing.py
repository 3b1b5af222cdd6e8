"""Tokens of text that is still being typed, and their colours."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.formatted_text.utils import split_lines
from prompt_toolkit.lexers import Lexer

from partiql import FUNCTION_NAMES
from partiql.grammar.scripts import split_script
from partiql.grammar.tokens import COMMENT, ION, KEYWORDS, NAME, NUMBER, QUOTED_NAME, STRING

KEY_TYPE_WORDS = ("STRING", "NUMBER", "BINARY")

_PATTERNS = {
    "space": r"\s+",
    "comment": COMMENT,
    "string": f"{STRING}|{ION}",
    "quoted": QUOTED_NAME,
    "number": NUMBER,
    # Letters beyond ASCII need quotes, but completion can supply those.
    "word": rf"(?:{NAME}|\w)[\w$]*",
    "symbol": r"<<|>>|.",
}
_matches = re.compile("|".join(f"(?P<{kind}>{rule})" for kind, rule in _PATTERNS.items())).finditer
_KEYWORDS = KEYWORDS | set(KEY_TYPE_WORDS)
_FUNCTIONS = frozenset(name.upper() for name in FUNCTION_NAMES)


class Token(NamedTuple):
    kind: str
    """A key of `_PATTERNS`."""
    text: str
    end: int

    @property
    def upper(self) -> str:
        return self.text.upper()


def tokenize(text: str) -> Iterator[Token]:
    """Every character is in exactly one token."""
    return (Token(match.lastgroup or "", match[0], match.end()) for match in _matches(text))


class Highlighter(Lexer):
    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        lines = list(split_lines(list(highlight(document.text))))
        return lambda number: lines[number] if number < len(lines) else []


def highlight(text: str) -> Iterator[tuple[str, str]]:
    """The text in parts, each with its style."""
    done = 0
    for piece in split_script(text):
        if piece.is_command:
            yield from _highlight_statements(text[done : piece.offset])
            name = piece.text.split()[0]
            yield "class:keyword", name
            yield "", piece.text[len(name) :]
            done = piece.offset + len(piece.text)
    yield from _highlight_statements(text[done:])


def _highlight_statements(text: str) -> Iterator[tuple[str, str]]:
    for token in tokenize(text):
        kind = token.kind
        if kind == "word" and token.upper in _KEYWORDS:
            kind = "keyword"
        elif kind == "word" and token.upper in _FUNCTIONS and text.startswith("(", token.end):
            kind = "function"
        yield f"class:{kind}", token.text
