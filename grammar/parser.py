"""Runs Lark's LALR parser: text to a tree, and what may come next in an unfinished statement.

The keywords of the extended dialect are not reserved, so a word such as OVER may be a keyword or
a name. It gets the first of its possible types with which the parser could take both it and the
next token. That look into the parser's tables also serves completion and "did you mean".
"""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken
from lark.parsers.lalr_analysis import Shift
from msgspec.structs import force_setattr, replace
from platformdirs import user_cache_path

from partiql.grammar import syntax_errors as errors
from partiql.grammar.builder import Builder
from partiql.grammar.nodes import Literal, Node, Parameter, Slot, Span, children
from partiql.grammar.statements import Explain
from partiql.grammar.syntax_errors import ParseError, span_of
from partiql.grammar.tokens import EXTENDED_KEYWORDS, KEYWORDS, RESERVED, grammar_text

# Parentheses and runs of NOT add no depth to the tree, so the parser's stack has its own limit.
_MAX_STACK = 4200
_BUILTINS = {
    *("avg", "count", "max", "min", "sum", "size", "coalesce", "nullif", "lower", "upper"),
    *("substring", "trim", "char_length", "character_length", "octet_length"),
}
"""The reserved words that are functions in both dialects."""
_ALSO_FUNCTIONS = {
    *("all", "any", "bit_length", "current_date", "current_timestamp", "date", "date_add"),
    *("date_diff", "extract", "first", "if", "keys", "last", "left", "list", "position", "right"),
    *("some", "translate", "values"),
}
"""The reserved words and keywords that the extended dialect takes for a function before `(`."""
_UNITS = "year quarter month week day hour minute second millisecond microsecond decade century"
_KEYWORD_TYPES = {
    **{word.lower(): word for word in EXTENDED_KEYWORDS},
    **{unit + ending: "TIME_UNIT" for unit in _UNITS.split() for ending in ("", "s")},
    **dict.fromkeys(("leading", "trailing", "both"), "TRIM_SIDE"),
    **dict.fromkeys(("date", "timestamp", "timestamptz"), "TIME_TYPE"),
    **dict.fromkeys(("current_date", "current_timestamp"), "NILADIC"),
    "at": "AT_ZONE",
    "group": "_GROUP_AS",
    "percent": "PER_CENT",
    "temporary": "TEMP",
}
"""The type that a word has where it is a keyword of the extended dialect."""
_KEYWORD_FIRST = ("COPY", "QUALIFY", "SUMMARIZE", "TRUNCATE", "WITHIN", "TIME_UNIT", "TRIM_SIDE")
"""These win where a name would parse too, as in `FROM t QUALIFY (...)`."""
_ALIAS_TYPES = ("RESERVED", "BUILTIN", "FIRST", "LAST", "KEY", "VALUE")

_Stack = list[int]
"""The states that the parser has passed, the current one last."""


class Parsed(NamedTuple):
    """A statement. Its parameters take the first slots and its literals the rest, as written."""

    statement: Node
    parameters: list[str | None]
    """The name of each parameter, or None for a `?`. A name that is repeated has one slot."""
    literals: list[Literal]
    is_core: bool
    """Whether the core grammar, which is all that DynamoDB's dialect has, was enough."""
    accidental_alias: ParseError | None
    """Set if a word parses as an alias but was not meant as one, as in `SELECT 1st`."""
    token_count: int


def parse(text: str, extended: bool = True) -> Parsed:
    """The core grammar is tried first, so what it reads is the same tree in both dialects."""
    try:
        (statement, tokens), is_core = _parse(text, False, explains=not extended), True
    except ParseError as error:
        if error.is_too_deep or not extended:
            raise
        (statement, tokens), is_core = _parse(text, True, explains=True), False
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
    return Parsed(statement, names, literals, is_core, errors.accidental_alias(tokens), len(tokens))


def _parse(text: str, extended: bool, explains: bool) -> tuple[Node, list[Token]]:
    """Without `explains`, an error is only a sign to try the other grammar, and gets no hint."""
    parser: Any = _parser(extended).parse_interactive(text)
    state, tokens = parser.parser_state, _tokens(parser, text)
    ahead = list(tokens) if extended else []
    seen: list[Token] = []
    try:
        for token in _with_keywords(ahead, state) if extended else tokens:
            state.feed_token(token)
            seen.append(token)
            if len(state.state_stack) > _MAX_STACK:
                raise errors.too_deep(span_of(token))
        statement = parser.feed_eof(seen[-1] if seen else None)
    except UnexpectedToken as error:
        if not explains:
            raise ParseError(errors.TRAILING, span_of(error.token)) from None
        list(tokens)  # DynamoDB reports a bad character first, wherever it stands.
        raise errors.unsupported_syntax(ahead, len(seen)) or errors.unexpected(
            text, error.token, seen, error.expected, _keywords_after
        ) from None
    if not extended and seen[0].lower() == "summarize":  # `SUMMARIZE (SELECT ...)` is no call.
        raise ParseError(errors.TRAILING, span_of(seen[0]))
    return statement, seen


def _slots(statement: Node) -> list[Slot]:
    """Collect the slots level by level, and refuse a tree too deep for recursive code."""
    slots: list[Slot] = []
    level = [statement]
    for _ in range(errors.MAX_TREE_DEPTH):
        slots += [node for node in level if isinstance(node, Slot)]
        level = [child for node in level for child in children(node)]
        if not level:
            return slots
    raise errors.too_deep(level[0].span)


# Loading


def load_parser(name: str, grammar: str, **options: Any) -> Lark:
    """A parser whose tables are kept between runs, in a file with this name."""
    return Lark(
        grammar,
        parser="lalr",
        lexer="basic",  # The contextual lexer would split words, reading `ORder` as `OR der`.
        g_regex_flags=re.IGNORECASE | re.ASCII,  # Without ASCII, a long s would match an S.
        cache=_cache_file(name),
        **options,
    )


def _cache_file(name: str) -> str | bool:
    """Lark unpickles its cache, so use only a folder that nobody else can write to."""
    try:
        folder = user_cache_path("partiql")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return False
    if sys.platform != "win32" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        return False
    return str(folder / f"{name}-{sys.implementation.cache_tag}.tables")


@cache
def _parser(extended: bool, **options: Any) -> Lark:
    names = ("partiql", "extended") if extended else ("partiql",)
    keywords = sorted(KEYWORDS if extended else KEYWORDS - EXTENDED_KEYWORDS)
    grammar = "\n".join([*map(grammar_text, names), *(f'{word}: "{word}"' for word in keywords)])
    checks = {"NUMBER": errors.check_exponent, "COMMENT": errors.check_closed}
    return load_parser(names[-1], grammar, transformer=Builder(), lexer_callbacks=checks, **options)


# Keywords and names


def _tokens(parser: Any, text: str) -> Iterator[Token]:
    """The tokens as DynamoDB sees them: the extended dialect's keywords are still plain words."""
    seen: list[Token] = []
    try:
        for token in parser.lexer_thread.lex(parser.parser_state):
            if token.type == "NAME" or token.type in EXTENDED_KEYWORDS:
                word = token.lower().removeprefix("@")
                reserved = "BUILTIN" if word in _BUILTINS else "RESERVED"
                token.type = reserved if word in RESERVED else "NAME"
            seen.append(token)
            yield token
    except UnexpectedCharacters as error:
        span = Span(error.line, error.column, 1, error.pos_in_stream or 0)
        raise errors.bad_character(text, span, seen) from None


def _with_keywords(tokens: Sequence[Token], state: Any) -> Iterator[Token]:
    """The tokens with their final types. The parser must take each before it gets the next."""
    aliases: set[str] = set()
    for number, token in enumerate(tokens):
        before = tokens[number - 1].type if number else ""
        types = _possible_types(tokens, number, aliases)
        is_alias = token.type in _ALIAS_TYPES and (
            before == "AS" or _ends_column(tokens, number, state)
        )
        # Only a name can follow the colon of `:name`. After a map's colon, `?` could come too.
        needs_name = before == "DOT" or (before == "COLON" and not _after(state, "PARAMETER"))
        if (needs_name and token.isidentifier()) or (is_alias and before != "AS"):
            token.type = "NAME"
        elif types != [token.type]:
            following = _possible_types(tokens, number + 1, aliases)
            token.type = _choose(state, types, following) or token.type
        if is_alias:
            aliases.add(token.lower())
        yield token


def _ends_column(tokens: Sequence[Token], number: int, state: Any) -> bool:
    """Whether a word can only be an alias without its AS, as in `COUNT(*) count FROM t`."""
    return (
        any(token.type in ("COMMA", "FROM") for token in tokens[number + 1 : number + 2])
        and tokens[number].lower() not in ("precision", "varying")  # These end a type's name.
        and _after(state, "AS") is not None
    )


def _possible_types(tokens: Sequence[Token], number: int, aliases: set[str]) -> list[str]:
    """The types that a token might have, the likeliest first."""
    if number >= len(tokens):
        return ["$END"]
    token = tokens[number]
    if not token.isidentifier():
        return [token.type]
    word, types = token.lower(), [token.type]
    following = "".join(tokens[number + 1 : number + 2]).lower()
    if following == "=>":  # Any word can name an option, even NULL.
        return ["OPTION"]
    if word == "using" and following == "sample":
        return ["_USING_SAMPLE", "USING"]
    if word == "except" and tokens[number - 1].type == "STAR":  # BigQuery's word for EXCLUDE
        word = "exclude"
    if keyword := _KEYWORD_TYPES.get(word):
        is_first = keyword in _KEYWORD_FIRST or token.type == "RESERVED"
        if keyword == "LATERAL":  # `FROM lateral x` is a table with an alias.
            is_first = any(after in ("(", ".") for after in tokens[number + 1 : number + 3])
        types.insert(0 if is_first else 1, keyword)
    # After `COUNT(*) AS count`, the reserved word may be used as that name.
    if (word in _ALSO_FUNCTIONS and following == "(") or (word in aliases and word in RESERVED):
        types.append("NAME")
    return types


def _choose(state: Any, types: list[str], following: list[str]) -> str | None:
    """The first type that the next token can follow, or else the first that fits by itself."""
    possible = {kind: stack for kind in types if (stack := _after(state, kind))}
    for kind, stack in possible.items():
        if any(_after(state, next_kind, stack) for next_kind in following):
            return kind
    return next(iter(possible), None)


def _after(state: Any, kind: str, start: _Stack | None = None) -> _Stack | None:
    """The stack once the parser has taken a token of this type; None if it cannot take one.

    It follows the tables from `start` or from the parser's own stack, and builds no nodes.
    """
    table, stack = state.parse_conf.states, list(start or state.state_stack)
    while entry := table[stack[-1]].get(kind):
        action, argument = entry
        if action is Shift:
            return [*stack, argument]
        if argument.origin.name == "start":
            return stack
        del stack[len(stack) - len(argument.expansion) :]
        stack.append(table[stack[-1]][argument.origin.name][1])
    return None


# What may come next


class Expected(NamedTuple):
    keywords: list[str]
    """Each with the words that must follow it, as in `ORDER BY`."""
    rules: set[str]
    """The rules of the grammar that a name would start here, such as `table`, `type` or `term`."""


def expected_after(text: str) -> Expected:
    """Nothing is expected if no statement can start with this text."""
    with suppress(ParseError):
        # The added name makes a last word such as SUMMARIZE a keyword, and not a whole expression.
        padded = f"{text}\nx"
        parser: Any = _parser(True).parse_interactive(padded)
        state, tokens = parser.parser_state, list(_tokens(parser, padded))
        for _, token in zip(tokens[:-1], _with_keywords(tokens, state), strict=False):
            if (stack := _after(state, token.type)) is None:
                return Expected([], set())
            state.state_stack = stack
        choices = _choices(state, state.state_stack)
        keywords = [_phrase(state, *choice) for choice in choices.items() if choice[0] in KEYWORDS]
        actions = state.parse_conf.states[choices["NAME"][-2]] if "NAME" in choices else ()
        return Expected(keywords, {str(symbol) for symbol in actions if symbol.islower()})
    return Expected([], set())


def _keywords_after(text: str) -> list[str]:
    return [phrase.partition(" ")[0] for phrase in expected_after(text).keywords]


def _choices(state: Any, stack: _Stack) -> dict[str, _Stack]:
    """Each type of token that the parser can take, with its stack once it has."""
    table = state.parse_conf.states
    taken = {kind: _after(state, kind, stack) for kind in table[stack[-1]] if kind.isupper()}
    return {
        kind: after for kind, after in taken.items() if after and not _is_name(table[after[-1]])
    }


def _is_name(actions: dict[str, Any]) -> bool:
    """Whether a keyword such as SHOW was taken only because a table may be called that."""
    return all(do is not Shift and rule.alias == "keyword_as_name" for do, rule in actions.values())


def _phrase(state: Any, keyword: str, stack: _Stack) -> str:
    choices = list(_choices(state, stack).items())
    if len(choices) == 1 and choices[0][0] in KEYWORDS:
        return f"{keyword} {_phrase(state, *choices[0])}"
    return keyword
