"""PartiQL text to a tree."""

from __future__ import annotations

import re
from functools import cache
from typing import Any, NamedTuple

from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken
from msgspec.structs import force_setattr

from partiql.grammar.build_statements import StatementBuilder
from partiql.grammar.nodes import Literal, Node, Parameter, Slot, Span, children
from partiql.grammar.parsers import load_parser
from partiql.grammar.syntax_errors import (
    MAX_DEPTH,
    ParseError,
    bad_character,
    span_of,
    too_deep,
    unexpected,
)
from partiql.grammar.tokens import RESERVED

# Parentheses and runs of NOT add no depth to the tree, so the parser's stack has its own limit.
_MAX_STACK = 4200
_RESERVED_FUNCTIONS = {
    *("avg", "count", "max", "min", "sum", "size", "coalesce", "nullif", "lower", "upper"),
    *("substring", "trim", "char_length", "character_length", "octet_length"),
}


class Parsed(NamedTuple):
    """A statement. Its parameters take the first slots and its literals the rest, as written."""

    statement: Node
    parameter_count: int
    literals: list[Literal]


def parse(text: str) -> Parsed:
    try:
        statement = _parse(text)
    except ParseError as error:
        if error.args != too_deep(error.span).args:
            _check_tokens(text)  # a fault in any token comes before a fault in the syntax
        raise
    slots = sorted(_slots(statement), key=lambda s: (isinstance(s, Literal), s.span.offset))
    for number, slot in enumerate(slots):
        force_setattr(slot, "slot", number)
    literals = [slot for slot in slots if isinstance(slot, Literal)]
    return Parsed(statement, sum(isinstance(slot, Parameter) for slot in slots), literals)


def build_parser(**options: Any) -> Lark:
    return load_parser(
        "partiql",
        transformer=StatementBuilder(),
        lexer_callbacks={"NUMBER": _check_exponent, "COMMENT": _check_closed},
        g_regex_flags=re.ASCII,  # or "SELECT"i would match a long s
        **options,
    )


_parser = cache(build_parser)


def _parse(text: str) -> Node:
    parser: Any = _parser().parse_interactive(text)
    state = parser.parser_state
    seen: list[Token] = []
    try:
        for token in parser.lexer_thread.lex(state):
            if token.type == "NAME" and (word := token.lower().removeprefix("@")) in RESERVED:
                token.type = "BUILTIN" if word in _RESERVED_FUNCTIONS else "RESERVED"
            state.feed_token(token)
            seen.append(token)
            if len(state.state_stack) > _MAX_STACK:
                raise too_deep(span_of(token))
        statement: Node = parser.feed_eof(seen[-1] if seen else None)
    except UnexpectedCharacters as error:
        raise bad_character(text, _span_at(error), seen) from None
    except UnexpectedToken as error:
        raise unexpected(text, error.token, seen, error.expected) from None
    return statement


def _check_tokens(text: str) -> None:
    parser: Any = _parser().parse_interactive(text)
    seen: list[Token] = []
    try:
        seen.extend(parser.lexer_thread.lex(parser.parser_state))
    except UnexpectedCharacters as error:
        raise bad_character(text, _span_at(error), seen) from None


def _span_at(error: UnexpectedCharacters) -> Span:
    return Span(error.line, error.column, 1, error.pos_in_stream or 0)


def _slots(statement: Node) -> list[Slot]:
    """Collect the slots level by level, and refuse a tree too deep for recursive code."""
    slots: list[Slot] = []
    level = [statement]
    for _ in range(MAX_DEPTH):
        slots += [node for node in level if isinstance(node, Slot)]
        level = [child for node in level for child in children(node)]
        if not level:
            return slots
    raise too_deep(level[0].span)


def _check_exponent(token: Token) -> Token:
    mantissa, _, exponent = token.lower().partition("e")
    if exponent:
        digits = exponent.lstrip("+-").lstrip("0")[:20] or "0"
        shift = -int(digits) if exponent[0] == "-" else int(digits)
        if shift >= 2**31 or len(mantissa.partition(".")[2]) - shift >= 2**31:
            raise ParseError("", span_of(token), "This number's exponent is out of range.")
    return token


def _check_closed(token: Token) -> Token:
    if token.startswith("/*") and not token[2:].endswith("*/"):
        raise ParseError("", span_of(token), "This comment is never closed.")
    return token
