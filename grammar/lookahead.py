"""What may come next in an unfinished statement, as the parser's own tables tell it."""

from contextlib import suppress
from typing import Any, NamedTuple

from lark.parsers.lalr_analysis import Shift

from partiql.grammar.keywords import _after, with_keywords
from partiql.grammar.parser import _parser, _tokens
from partiql.grammar.syntax_errors import ParseError
from partiql.grammar.tokens import EXTENDED_KEYWORDS, KEYWORDS


class Expected(NamedTuple):
    keywords: list[str]
    """Each with the words that must follow it, as in `ORDER BY`."""
    name: bool
    expression: bool


def expected_after(text: str) -> Expected | None:
    """None if no statement can start with this text."""
    with suppress(ParseError):
        # The added name makes a last word such as SUMMARIZE a keyword, and not a whole expression.
        padded = f"{text}\nx"
        parser: Any = _parser(True).parse_interactive(padded)
        state, tokens = parser.parser_state, list(_tokens(parser, padded))
        table = state.parse_conf.states
        for _, token in zip(tokens[:-1], with_keywords(tokens, state), strict=False):
            if (stack := _after(table, state.state_stack, token.type)) is None:
                return None
            state.state_stack = stack
        choices = _choices(table, state.state_stack)
        keywords = [_phrase(table, *choice) for choice in choices.items() if _is_keyword(choice[0])]
        return Expected(keywords, "NAME" in choices, "MINUS" in choices and "STRING" in choices)
    return None


def _choices(table: Any, stack: list[int]) -> dict[str, list[int]]:
    """Each type of token that the parser can take, with its stack once it has."""
    taken = {kind: _after(table, stack, kind) for kind in table[stack[-1]] if kind.isupper()}
    return {
        kind: after
        for kind, after in taken.items()
        if after and not (_is_keyword(kind) and _is_only_a_name(table[after[-1]]))
    }


def _is_keyword(kind: str) -> bool:
    return kind in KEYWORDS or kind in EXTENDED_KEYWORDS


def _is_only_a_name(actions: dict[str, Any]) -> bool:
    """Whether a word such as SHOW was taken only because a table may be called that."""
    return all(
        action is not Shift and rule.origin.name in ("name", "word")
        for action, rule in actions.values()
    )


def _phrase(table: Any, keyword: str, stack: list[int]) -> str:
    choices = list(_choices(table, stack).items())
    if len(choices) == 1 and _is_keyword(choices[0][0]):
        return f"{keyword} {_phrase(table, *choices[0])}"
    return keyword
