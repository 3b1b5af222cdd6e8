"""The statement cache: each shape of text is parsed once, whatever its strings and numbers.

A template knows nothing of any database, so all of them share it. What depends on a table is
kept with the table that it was made for, and what depends on values is checked on every run.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from partiql.engine.errors import DynamoDBError, Reason, ValidationException
from partiql.engine.values.model import Value
from partiql.engine.values.numbers import check_number
from partiql.engine.values.validation import text_size
from partiql.grammar import nodes, tokens
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Node, walk
from partiql.grammar.syntax_errors import ParseError

NEGATIVE_ZERO = "Negative zero decimal is not supported"
WRONG_PARAMETER_COUNT = "Number of parameters in request and statement don't match."

_MAX_SHAPES = 512
_MAX_VARIANTS = 16
_MAX_CACHED_TEXT = 8192
_MAX_CACHED_PIECES = 2048

# Comments and quoted names are matched too, or a quote inside one would start a string.
# A number that touches a word or a dot is left alone: the lexer may read it differently.
_split = re.compile(
    rf"""(?=['"`/.0-9-])({tokens.STRING}|(?<![\w$.]){tokens.NUMBER}(?![\w$.])"""
    rf"|{tokens.QUOTED_NAME}|{tokens.COMMENT}|{tokens.ION})"
).split

Literals = Sequence[Value]


class Template:
    """A parsed statement, and what each dialect has worked out about it."""

    __slots__ = ("checked", "compiled", "literals", "parameter_count", "statement", "text")

    def __init__(self, text: str) -> None:
        from partiql.grammar.parser import parse

        self.text = text
        try:
            self.statement, self.parameter_count, self.literals = parse(text)
        except ParseError as error:
            raise ValidationException(str(error)).at(error.span, error.hint) from None
        self.checked: Any = None
        self.compiled: Any = None

    def relocate(self, error: DynamoDBError, text: str) -> None:
        """Move an error's position from this template's own text to another of its shape."""
        if error.span is not None and text != self.text:
            pairs = zip(walk(self.statement), walk(Template(text).statement), strict=False)
            moved = (own.span for node, own in pairs if node.span is error.span)
            error.span = next(moved, error.span)


class _Variant(NamedTuple):
    template: Template
    fixed_values: list[Any]
    free: list[tuple[int, int, str]]
    """For each literal that may change: its place among the literals, its piece and its sign."""


class _Shape(NamedTuple):
    """The texts that are alike outside their literals, quoted names and comments."""

    free_pieces: list[int]
    fixed_pieces: Callable[[list[str]], object]
    variants: dict[object, _Variant]


_shapes: dict[tuple[str, ...], _Shape] = {}


def lookup(text: str) -> tuple[Template, Literals]:
    """The template of a text, and the values of the text's own literals."""
    return _by_text(text) if len(text) <= _MAX_CACHED_TEXT else _by_shape(text)


def parse_afresh(text: str) -> tuple[Template, Literals]:
    """As `lookup`, but the template is this text's own. A literal out of range is None."""
    template = Template(text)
    values: list[Any] = []
    for literal in template.literals:
        try:
            values.append(literal_value(literal.text, literal.sign))
        except ValidationException:
            values.append(None)
    return template, values


def literal_value(token: str, sign: str) -> Value:
    if token[0] == "'" and not sign:
        if token.count("'") % 2:
            raise ValidationException("The string is never closed")
        return {"S": token[1:-1].replace("''", "'")}
    number = check_number(sign + token, True)
    if number == "0" and sign == "-" and not token.isdigit():
        raise ValidationException(NEGATIVE_ZERO).because(Reason.NEGATIVE_ZERO)
    return {"N": number}


def clear() -> None:
    _by_text.cache_clear()
    _shapes.clear()


def _by_shape(text: str) -> tuple[Template, Literals]:
    if not text.isascii():
        text_size(text)  # refuses unpaired surrogates
    pieces = _split(text)
    skeleton = tuple(pieces[::2])
    shape = _shapes.get(skeleton)
    if shape and (variant := shape.variants.get(shape.fixed_pieces(pieces))):
        values = variant.fixed_values.copy()
        try:
            for place, piece, sign in variant.free:
                values[place] = literal_value(pieces[piece], sign)
        except ValidationException:
            pass
        else:
            return variant.template, values
    template, literals = parse_afresh(text)
    if all(literals) and len(pieces) <= _MAX_CACHED_PIECES and len(text) <= 4 * _MAX_CACHED_TEXT:
        _remember(skeleton, pieces, template, literals)
    return template, literals


_by_text = lru_cache(maxsize=1024)(_by_shape)


def _remember(
    skeleton: tuple[str, ...], pieces: list[str], template: Template, values: Literals
) -> None:
    piece_at, offset = {}, 0
    for number, piece in enumerate(pieces):
        if number % 2:
            piece_at[offset, piece] = number
        offset += len(piece)
    free = [
        (literal.slot - template.parameter_count, place, literal.sign)
        for literal in _free_literals(template.statement)
        if (place := piece_at.get((literal.span.offset, literal.text)))
    ]
    free_pieces = sorted(place for _, place, _ in free)
    shape = _shapes.get(skeleton)
    if shape is None or shape.free_pieces != free_pieces or len(shape.variants) >= _MAX_VARIANTS:
        fixed = sorted(set(piece_at.values()).difference(free_pieces))
        shape = _Shape(free_pieces, itemgetter(0, *fixed), {})
        if len(_shapes) >= _MAX_SHAPES:
            _shapes.clear()
        _shapes[skeleton] = shape
    shape.variants[shape.fixed_pieces(pieces)] = _Variant(template, list(values), free)


def _free_literals(node: Node) -> Iterator[nodes.Literal]:
    """The literals that are mere values. Any other can change the tree or the plan."""
    pending = [node]
    while pending:
        match node := pending.pop():
            case nodes.Literal():
                yield node
            case ast.Select() if not all(map(_is_attribute, node.order_by)):
                pass  # DynamoDB's refusal quotes a position, which other literals would move
            case ast.Select():
                pending += filter(None, (node.where, node.limit, node.offset))
            case nodes.MapExpr():
                pending += node.members
            case nodes.Subscript() | nodes.Sign():
                pass
            case _:
                pending += nodes.children(node)


def _is_attribute(term: ast.Ordering) -> bool:
    return isinstance(term.expr, nodes.Path) and not term.expr.steps
