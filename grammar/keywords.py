"""Decides which words of the extended dialect are keywords where they stand.

A word may have several readings, such as OVER as a keyword or as a name. It gets the first one
with which the parser could take both it and the next token.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from lark import Token
from lark.parsers.lalr_analysis import Shift

from partiql.grammar.tokens import EXTENDED_KEYWORDS, RESERVED

_UNITS = "year quarter month week day hour minute second millisecond microsecond decade century"
_GROUPS = {
    **{unit + ending: "TIME_UNIT" for unit in _UNITS.split() for ending in ("", "s")},
    **dict.fromkeys(("leading", "trailing", "both"), "TRIM_SIDE"),
    **dict.fromkeys(("date", "timestamp", "timestamptz"), "TIME_TYPE"),
    **dict.fromkeys(("current_date", "current_timestamp"), "NILADIC"),
    "at": "AT_ZONE",
    "group": "GROUP_AS",
    "percent": "PER_CENT",
    "temporary": "TEMP",
}
# Both readings can go on here, as in `FROM t QUALIFY (...)`, and the name is the unlikely one.
_KEYWORD_FIRST = ("COPY", "QUALIFY", "SUMMARIZE", "TRUNCATE", "WITHIN", "TIME_UNIT", "TRIM_SIDE")
_ALIAS_TYPES = ("RESERVED", "BUILTIN", "FIRST", "LAST", "KEY", "VALUE")
_ALSO_FUNCTIONS = frozenset(
    """
    all any bit_length current_date current_timestamp date date_add date_diff extract first if keys
    last left list position right some translate values
    """.split()  # noqa: SIM905
)


def with_keywords(tokens: Sequence[Token], state: Any) -> Iterator[Token]:
    """The tokens with their types settled. The parser must take each before it gets the next."""
    aliases: set[str] = set()
    for number, token in enumerate(tokens):
        before = tokens[number - 1].type if number else ""
        readings = _readings(tokens, number, aliases)
        is_alias = token.type in _ALIAS_TYPES and (
            before == "AS" or _ends_column(tokens, number, state)
        )
        needs_name = before == "DOT" or (before == "COLON" and _is_in_parameter(state))
        if (needs_name and _is_word(token)) or (is_alias and before != "AS"):
            token.type = "NAME"
        elif readings != [token.type]:
            following = _readings(tokens, number + 1, aliases)
            token.type = _choose(state, readings, following) or token.type
        if is_alias:
            aliases.add(token.lower())
        yield token


def _is_word(token: Token) -> bool:
    return token.isidentifier() or token.type == "NAME"


def _is_in_parameter(state: Any) -> bool:
    """Whether the colon just taken begins a parameter. After a map's colon, any value may come."""
    return _after(state.parse_conf.states, state.state_stack, "PARAMETER") is None


def _ends_column(tokens: Sequence[Token], number: int, state: Any) -> bool:
    """Whether a word can only be an alias without its AS, as in `COUNT(*) count FROM t`."""
    return (
        any(token.type in ("COMMA", "FROM") for token in tokens[number + 1 : number + 2])
        and tokens[number].lower() not in ("precision", "varying")  # these end a type's name
        and _after(state.parse_conf.states, state.state_stack, "AS") is not None
    )


def _readings(tokens: Sequence[Token], number: int, aliases: set[str]) -> list[str]:
    """The types that a token might have, the likeliest first."""
    if number >= len(tokens):
        return ["$END"]
    token = tokens[number]
    if not token.isidentifier():
        return [token.type]
    word, readings = token.lower(), [token.type]
    following = "".join(tokens[number + 1 : number + 2]).lower()
    if following == "=>":  # Any word can name an option, even NULL.
        return ["OPTION"]
    if word == "using" and following == "sample":
        return ["USING_SAMPLE", "USING"]
    if word == "except" and tokens[number - 1].type == "STAR":  # BigQuery's spelling
        word = "exclude"
    if keyword := _GROUPS.get(word, word.upper() if word.upper() in EXTENDED_KEYWORDS else None):
        is_first = keyword in _KEYWORD_FIRST or token.type == "RESERVED"
        if keyword == "LATERAL":  # before a bare name, it is a table with an alias
            is_first = any(after in ("(", ".") for after in tokens[number + 1 : number + 3])
        readings.insert(0 if is_first else 1, keyword)
    is_call = word in _ALSO_FUNCTIONS and tokens[number + 1 : number + 2] == ["("]
    # After `COUNT(*) AS count`, the reserved word may be used as that name.
    if is_call or (word in aliases and word in RESERVED):
        readings.append("NAME")
    return readings


def _choose(state: Any, readings: list[str], following: list[str]) -> str | None:
    table = state.parse_conf.states
    possible = {
        reading: stack
        for reading in readings
        if (stack := _after(table, state.state_stack, reading))
    }
    for reading, stack in possible.items():
        if any(_after(table, stack, kind) for kind in following):
            return reading
    return next(iter(possible), None)


def _after(table: Any, states: list[int], kind: str) -> list[int] | None:
    """The parser's stack once it has taken a token of this type; None if it cannot take one."""
    stack = states.copy()
    while entry := table[stack[-1]].get(kind):
        action, argument = entry
        if action is Shift:
            return [*stack, argument]
        if argument.origin.name == "start":
            return stack
        del stack[len(stack) - len(argument.expansion) :]
        stack.append(table[stack[-1]][argument.origin.name][1])
    return None
