"""Builds expression nodes as the parser reduces, so that no Lark tree is ever made."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from lark import Token
from msgspec.structs import replace

from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Span
from partiql.grammar.statements import Query
from partiql.grammar.syntax_errors import (
    BAD_MEMBER,
    MAX_DEPTH,
    TRAILING,
    ParseError,
    span_of,
    too_deep,
)
from partiql.grammar.tokens import unquote

_CONSTANTS: dict[str, dict[str, Any]] = {
    "TRUE": {"BOOL": True},
    "FALSE": {"BOOL": False},
    "NULL": {"NULL": True},
}
_MAX_INDEX = 2**31 - 1
_LONG_TYPES = {
    "DOUBLE PRECISION": "DOUBLE",
    "CHARACTER VARYING": "VARCHAR",
    "TIMESTAMP WITH TIME ZONE": "TIMESTAMPTZ",
    "TIMESTAMP WITHOUT TIME ZONE": "TIMESTAMP",
}
_UNSIZED_TYPES = ("NULL", "MISSING", "BOOL", "BOOLEAN", "STRING", "BLOB", "LIST", "STRUCT", "TUPLE")


class Group(NamedTuple):
    """An expression in parentheses. Only IN and VALUES care, since to them it is a list of one."""

    expr: Expr
    span: Span


def ungroup(child: Any) -> Any:
    return child.expr if type(child) is Group else child


def as_list(child: Expr | Group) -> Expr:
    if isinstance(child, Group) and not isinstance(child.expr, Query):
        return nodes.ListExpr((child.expr,), span=child.span)
    expr: Expr = ungroup(child)
    return expr


def rule(build: Callable[..., Any]) -> Any:
    """Make a function of a rule's children into the callback that Lark looks up."""
    return staticmethod(lambda children: build(*map(ungroup, children)))


def rule_with_groups(build: Callable[..., Any]) -> Any:
    return staticmethod(lambda children: build(*children))


def name_of(token: Token) -> str:
    return unquote(token) if token.type == "QUOTED_NAME" else str(token).removeprefix("@")


def negated(negation: Token | None, expr: Expr) -> Expr:
    return nodes.Not(expr, span=expr.span) if negation else expr


def _not(token: Token, operand: Expr) -> Expr:
    if isinstance(operand, nodes.Not):
        return nodes.Not(operand.operand, operand.times + 1, span=span_of(token))
    return nodes.Not(operand, span=span_of(token))


def _connective(kind: type[nodes.And | nodes.Or], terms: tuple[Expr, ...]) -> Expr:
    flat = [part for term in terms for part in (term.terms if isinstance(term, kind) else (term,))]
    return kind(tuple(flat), span=terms[0].span)


def _compare(left: Expr, operator: Token, right: Expr) -> Expr:
    return nodes.Compare(str(operator).replace("!=", "<>"), left, right, span=left.span)


def _between(operand: Expr, negation: Token | None, _: Token, low: Expr, high: Expr) -> Expr:
    return negated(negation, nodes.Between(operand, low, high, span=operand.span))


def _in(operand: Expr | Group, negation: Token | None, _: Token, choices: Expr | Group) -> Expr:
    return negated(negation, nodes.In(ungroup(operand), as_list(choices), span=operand.span))


def _like(operand: Expr, negation: Token | None, word: Token, pattern: Expr, escape: Expr) -> Expr:
    like = nodes.Like(operand, pattern, escape, word.type == "ILIKE", span=operand.span)
    return negated(negation, like)


def _is(operand: Expr, negation: Token | None, type_name: str) -> Expr:
    return negated(negation, nodes.Is(operand, type_name, span=operand.span))


def _type(*tokens: Token) -> str:
    name = " ".join(token.upper() for token in tokens if token.type != "NUMBER")
    if tokens[-1].type == "NUMBER" and name in _UNSIZED_TYPES:
        raise ParseError(TRAILING, span_of(tokens[-1]), f"{name} takes no size.")
    sizes = ",".join(token for token in tokens if token.type == "NUMBER")
    return _LONG_TYPES.get(name, name) + (f"({sizes})" if sizes else "")


def _sign(token: Token, operand: Expr) -> Expr:
    if isinstance(operand, nodes.Literal) and operand.text[0] != "'":
        return replace(operand, sign="-" if (token == "-") != (operand.sign == "-") else "+")
    return nodes.Sign(str(token), operand, span=span_of(token))


def _step(base: Expr, step: nodes.Step, written: Expr) -> Expr:
    if not isinstance(base, nodes.Path):
        return nodes.Subscript(base, written, span=base.span)
    if len(base.steps) > MAX_DEPTH:
        raise too_deep(base.span)
    return nodes.Path(base.name, (*base.steps, step), span=base.span)


def _member(base: Expr, token: Token) -> Expr:
    if token.startswith("@"):
        raise ParseError(BAD_MEMBER, span_of(token))
    name = name_of(token)
    return _step(base, name, nodes.Constant({"S": name}, span=span_of(token)))


def _subscript(base: Expr, index: Expr) -> Expr:
    match index:
        case nodes.Path(name, ()):
            return _step(base, name, nodes.Constant({"S": name}, span=index.span))
        case nodes.Literal(text) if text[0] == "'":
            return _step(base, unquote(text), index)
        case nodes.Literal(text, sign) if text.isdigit() and len(text) < 20:
            if int(text) <= (0 if sign == "-" else _MAX_INDEX):
                return _step(base, int(text), index)
    return nodes.Subscript(base, index, span=base.span)


def build_constant(token: Token) -> Expr:
    value = _CONSTANTS.get(token.type) or {"B": bytes.fromhex(token[2:-1])}
    return nodes.Constant(value, span=span_of(token))


def _map(token: Token, *parts: Expr) -> Expr:
    names = [
        nodes.Constant({"S": unquote(name.text)}, span=name.span)
        if isinstance(name, nodes.Literal) and name.text[0] == "'"
        else name
        for name in parts[::2]
    ]
    return nodes.MapExpr(tuple(names), parts[1::2], span=span_of(token))


def build_call(name: Token, distinct: Token | None, *arguments: Expr) -> Expr:
    if distinct and not arguments:
        raise ParseError("Unexpected term", span_of(distinct))
    return nodes.Call(name_of(name).lower(), arguments, bool(distinct), span=span_of(name))


def _case(token: Token, subject: Expr, branches: tuple[Expr, ...], otherwise: Expr) -> Expr:
    return nodes.Case(subject, branches[::2], branches[1::2], otherwise, span=span_of(token))


class ExpressionBuilder:
    """One callback for each rule or alias of the grammar."""

    one = rule(lambda first=None, *_: first)
    many = rule(lambda *children: children)
    group = rule(lambda token, expr: Group(expr, span_of(token)))
    or_ = rule(lambda *terms: _connective(nodes.Or, terms))
    and_ = rule(lambda *terms: _connective(nodes.And, terms))
    not_ = rule(_not)
    compare = rule(_compare)
    between = rule(_between)
    in_ = rule_with_groups(_in)
    like = rule(_like)
    is_ = rule(_is)
    type = rule(_type)
    arithmetic = rule(lambda a, token, b: nodes.Arithmetic(str(token), a, b, span=a.span))
    sign = rule(_sign)
    attribute = rule(lambda token: nodes.Path(name_of(token), span=span_of(token)))
    member = rule(_member)
    subscript = rule(_subscript)
    star = rule(lambda token: nodes.Star(span=span_of(token)))
    wildcard = rule(lambda base, token: nodes.Star(base, span=span_of(token)))
    list_wildcard = rule(lambda base, token: nodes.Star(base, True, span=span_of(token)))
    literal = rule(lambda token: nodes.Literal(str(token), span=span_of(token)))
    constant = rule(build_constant)
    missing = rule(lambda token: nodes.Missing(span=span_of(token)))
    ion = rule(lambda token: nodes.IonLiteral(token[1:-1], span=span_of(token)))
    parameter = rule(lambda token: nodes.Parameter(span=span_of(token)))
    list_ = rule(lambda token, *members: nodes.ListExpr(members, span=span_of(token)))
    bag = rule(lambda token, *members: nodes.BagExpr(members, span=span_of(token)))
    map_ = rule(_map)
    call = rule(build_call)
    cast = rule(lambda token, operand, to: nodes.Cast(operand, to, span=span_of(token)))
    case = rule(_case)
