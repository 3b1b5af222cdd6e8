"""Parses the expression strings of the classic API into the shared nodes.

A `#name` stays in its path as typed. A `:name` becomes a `Placeholder`.
"""

from functools import cache
from typing import Any, Literal

from lark import Lark, Token, Transformer, UnexpectedToken, v_args

from partiql.grammar import nodes
from partiql.grammar.nodes import Action, Expr, Node, Path
from partiql.grammar.parser import load_parser
from partiql.grammar.tokens import grammar_text

StartRule = Literal["condition", "projection", "update"]


class Placeholder(Expr, frozen=True):
    name: str


class ExtraParentheses(Expr, frozen=True):
    """Parentheses. A single pair leaves no trace, so one that stays in a tree is redundant."""

    inner: Expr


class Section(Node, frozen=True):
    """A SET, REMOVE, ADD or DELETE with its actions."""

    verb: str
    actions: tuple[Action, ...]


class ExpressionSyntaxError(Exception):
    def __init__(self, token: str, near: str) -> None:
        super().__init__(f'Syntax error; token: "{token}", near: "{near}"')


def parse_classic(text: str, start: StartRule) -> tuple[Node, ...]:
    """The one tree of a condition, the paths of a projection, or the sections of an update."""
    try:
        return _parser().parse(text, start)  # type: ignore[return-value]
    except UnexpectedToken as error:
        raise _syntax_error(text, error.token) from None


def _syntax_error(text: str, offender: Token) -> ExpressionSyntaxError:
    """DynamoDB quotes the text from the token before the offender to the token after it."""
    lexer: Any = _parser().parse_interactive(text, "stray").lexer_thread
    tokens: list[Token] = list(lexer.lex(None))
    if offender.type == "$END":
        return ExpressionSyntaxError("<EOF>", tokens[-1] if tokens else "")
    place = [token.start_pos for token in tokens].index(offender.start_pos)
    near = tokens[max(place - 1, 0) : place + 2]
    return ExpressionSyntaxError(offender, text[near[0].start_pos : near[-1].end_pos])


@cache
def _parser() -> Lark:
    return load_parser(
        "classic",
        grammar_text("classic"),
        start=["condition", "projection", "update", "stray"],
        transformer=_ClassicBuilder(),
    )


def _bare(expr: Expr) -> Expr:
    return expr.inner if isinstance(expr, ExtraParentheses) else expr


def _terms(kind: type[nodes.And | nodes.Or], *sides: Expr) -> tuple[Expr, ...]:
    """SDKs wrap every step of a chain in parentheses, which must not make the tree deep."""
    bare = map(_bare, sides)
    return tuple(t for side in bare for t in (side.terms if isinstance(side, kind) else (side,)))


@v_args(inline=True)
class _ClassicBuilder(Transformer[Token, tuple[Node, ...]]):
    def condition(self, root: Expr) -> tuple[Node, ...]:
        return (_bare(root),)

    def projection(self, *parts: Node) -> tuple[Node, ...]:
        return parts

    update = projection

    def either(self, left: Expr, right: Expr) -> Expr:
        return nodes.Or(_terms(nodes.Or, left, right))

    def both(self, left: Expr, right: Expr) -> Expr:
        return nodes.And(_terms(nodes.And, left, right))

    def negated(self, operand: Expr) -> Expr:
        operand = _bare(operand)
        if isinstance(operand, nodes.Not):
            return nodes.Not(operand.operand, operand.times + 1)
        return nodes.Not(operand)

    def compare(self, left: Expr, symbol: str, right: Expr) -> Expr:
        return nodes.Compare(symbol, _bare(left), _bare(right))

    def comparator(self, symbol: Token) -> str:
        return str(symbol)

    def between(self, operand: Expr, low: Expr, high: Expr) -> Expr:
        return nodes.Between(_bare(operand), _bare(low), _bare(high))

    def one_of(self, operand: Expr, *choices: Expr) -> Expr:
        return nodes.In(_bare(operand), nodes.ListExpr(tuple(map(_bare, choices))))

    def group(self, inner: Expr) -> Expr:
        return ExtraParentheses(inner)

    def section(self, verb: Token, *changes: tuple[Expr, ...]) -> Section:
        return Section(verb.type, tuple(Action(verb.type, *change) for change in changes))

    def action(self, *target_and_value: Expr) -> tuple[Expr, ...]:
        return tuple(map(_bare, target_and_value))

    def sum(self, left: Expr, symbol: Token, right: Expr) -> Expr:
        return nodes.Arithmetic(str(symbol), _bare(left), _bare(right))

    def call(self, name: Token, *arguments: Expr) -> Expr:
        return nodes.Call(str(name), tuple(map(_bare, arguments)))

    def path(self, name: Token, *steps: Token) -> Expr:
        return Path(str(name), tuple(int(s) if s.type == "INDEX" else str(s) for s in steps))

    def value(self, name: Token) -> Expr:
        return Placeholder(str(name))
