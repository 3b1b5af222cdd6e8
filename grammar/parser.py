"""PartiQL text to a tree."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken
from msgspec.structs import force_setattr, replace

from partiql.grammar.build_extended import ExtendedBuilder
from partiql.grammar.build_statements import StatementBuilder
from partiql.grammar.keywords import with_keywords
from partiql.grammar.nodes import Literal, Node, Parameter, Slot, Span, children
from partiql.grammar.parsers import load_parser
from partiql.grammar.statements import Explain
from partiql.grammar.syntax_errors import (
    MAX_DEPTH,
    ParseError,
    bad_character,
    lacking_syntax,
    misreading,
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
    parameters: list[str | None]
    """The name of each parameter, or None for a `?`. A name that is repeated has one slot."""
    literals: list[Literal]
    is_core: bool
    """Whether the core grammar, which is all that DynamoDB's dialect has, was enough."""
    misreading: ParseError | None
    """Set if the text parses, but surely not as its writer meant."""
    token_count: int


def parse(text: str, extended: bool = True) -> Parsed:
    """The core grammar is tried first, so what it reads is the same tree in both dialects."""
    is_core = True
    try:
        statement, tokens = _parse(text, extended=False)
        if tokens[0].lower() == "summarize":  # It took `SUMMARIZE (SELECT ...)` for a call.
            raise ParseError("Unexpected token after expression", span_of(tokens[0]))
    except ParseError as error:
        if error.is_too_deep:
            raise
        if not extended:
            list(_tokens(_parser(False).parse_interactive(text), text))  # a bad token comes first
            raise
        is_core = False
    if not is_core:
        statement, tokens = _parse(text, extended=True)
    slots = sorted(_slots(statement), key=lambda slot: slot.span.offset)
    literals = [slot for slot in slots if isinstance(slot, Literal)]
    numbers: dict[str | int, int] = {}
    for parameter in (slot for slot in slots if isinstance(slot, Parameter)):
        identity = parameter.name or parameter.span.offset
        force_setattr(parameter, "slot", numbers.setdefault(identity, len(numbers)))
    for number, literal in enumerate(literals, len(numbers)):
        force_setattr(literal, "slot", number)
    names = [name if isinstance(name, str) else None for name in numbers]
    if isinstance(statement, Explain):
        statement = replace(statement, start=tokens[1 + statement.analyze].start_pos)
    return Parsed(statement, names, literals, is_core, misreading(tokens), len(tokens))


def build_parser(extended: bool = False, **options: Any) -> Lark:
    return load_parser(
        *(("partiql", "extended") if extended else ("partiql",)),
        transformer=ExtendedBuilder() if extended else StatementBuilder(),
        lexer_callbacks={"NUMBER": _check_exponent, "COMMENT": _check_closed},
        g_regex_flags=re.ASCII,  # or "SELECT"i would match a long s
        **options,
    )


_parser = cache(build_parser)


def _parse(text: str, extended: bool) -> tuple[Node, list[Token]]:
    parser: Any = _parser(extended).parse_interactive(text)
    state = parser.parser_state
    ahead = list(_tokens(parser, text)) if extended else []
    seen: list[Token] = []
    try:
        for token in with_keywords(ahead, state) if extended else _tokens(parser, text):
            state.feed_token(token)
            seen.append(token)
            if len(state.state_stack) > _MAX_STACK:
                raise too_deep(span_of(token))
        return parser.feed_eof(seen[-1] if seen else None), seen
    except UnexpectedToken as error:
        lacking = lacking_syntax(ahead, len(seen))
        raise lacking or unexpected(text, error.token, seen, error.expected) from None


def _tokens(parser: Any, text: str) -> Iterator[Token]:
    seen: list[Token] = []
    try:
        for token in parser.lexer_thread.lex(parser.parser_state):
            if token.type == "NAME" and (word := token.lower().removeprefix("@")) in RESERVED:
                token.type = "BUILTIN" if word in _RESERVED_FUNCTIONS else "RESERVED"
            seen.append(token)
            yield token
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
