"""The statement cache: each shape of text is parsed once, whatever its strings and numbers.

A template knows nothing of any database, so all of them share it. Each database keeps its own
plans for it, and what depends on values is checked on every run.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from msgspec.structs import replace

from partiql.engine.errors import DynamoDBError, Reason, ValidationException
from partiql.engine.limits import MAX_DEPTH
from partiql.engine.values.model import FALSE, NULL, TRUE, Value
from partiql.engine.values.numbers import check_number
from partiql.engine.values.plain import set_of
from partiql.engine.values.validation import check_value, text_size
from partiql.grammar import nodes, tokens
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Node, walk
from partiql.grammar.syntax_errors import ParseError

NEGATIVE_ZERO = "Negative zero decimal is not supported"
WRONG_PARAMETER_COUNT = "Number of parameters in request and statement don't match."

MAX_CACHE_BYTES = 12 * 1024 * 1024
"""For each of: the templates, the texts and one database's plans. A full cache is emptied."""
_MAX_ENTRY_BYTES = MAX_CACHE_BYTES // 4
_TOKEN_BYTES = 500
"""About what a token costs in a tree, and again in a plan."""

# Comments and quoted names are matched too, or a quote inside one would start a string.
# A number that touches a word or a dot is left alone: the lexer may read it differently.
_split = re.compile(
    rf"""(?=['"`/.0-9-])({tokens.STRING}|(?<![\w$.]){tokens.NUMBER}(?![\w$.])"""
    rf"|{tokens.QUOTED_NAME}|{tokens.COMMENT}|{tokens.ION})"
).split

Literals = Sequence[Value]


class Template:
    """A parsed statement, and what DynamoDB's dialect has made of it."""

    def __init__(self, text: str, extended: bool = True) -> None:
        from partiql.grammar.parser import parse

        try:
            parsed = parse(text, extended)
        except ParseError as error:
            raise _refusal(error) from None
        self.text = text
        self.statement, self.literals = parsed.statement, parsed.literals
        self.is_core = parsed.is_core
        """Whether DynamoDB's own grammar could read it."""
        self.parameter_names = parsed.parameters
        self.parameter_count = len(parsed.parameters)
        self.has_named_parameters = any(parsed.parameters)
        self.misreading = parsed.accidental_alias
        """The error for a word that parses as an alias but is none, as in `SELECT 1st`."""
        self.size = 4 * len(text) + _TOKEN_BYTES * (parsed.token_count + 10)
        self.fixed_literals: dict[int, Value] = {}
        """By slot, the literals that every text of this template has in common."""
        self.is_shared = False
        """Whether it is in the cache, so that a plan for it may be used again."""
        self.checked: Any = None
        """Its `ValidatedStatement`, once DynamoDB's dialect has accepted it."""

    def check_not_misread(self) -> None:
        if self.misreading:
            raise _refusal(self.misreading)

    def relocate(self, error: DynamoDBError, text: str) -> None:
        """Move an error's position from this template's own text to another of its shape."""
        if error.span is not None and text != self.text:
            pairs = zip(walk(self.statement), walk(Template(text).statement), strict=False)
            moved = (own.span for node, own in pairs if node.span is error.span)
            error.span = next(moved, error.span)


def _refusal(error: ParseError) -> ValidationException:
    return ValidationException(str(error)).at(error.span, error.hint)


class _Variant(NamedTuple):
    template: Template
    fixed_values: list[Any]
    free: list[tuple[int, int, str]]
    """For each literal that may change: its place among the literals, its piece and its sign."""


class _TextShape(NamedTuple):
    """The texts that are alike outside their literals, quoted names and comments."""

    free_pieces: list[int]
    fixed_pieces: Callable[[list[str]], object]
    variants: dict[object, _Variant]


class _Cache(dict[Any, Any]):
    size = 0

    def make_room(self, size: int) -> None:
        if self.size + size > MAX_CACHE_BYTES:
            self.empty()
        self.size += size

    def empty(self) -> None:
        self.clear()
        self.size = 0


_texts, _shapes = _Cache(), _Cache()


def lookup(text: str, extended: bool = False) -> tuple[Template, Literals]:
    """The template of a text, and the values of the text's own literals."""
    found: tuple[Template, Literals] = _texts.get(text) or _by_shape(text, extended)
    if not (extended or found[0].is_core):
        Template(text, extended=False)  # raises DynamoDB's own syntax error
    return found


def parse_afresh(text: str, extended: bool = False) -> tuple[Template, Literals]:
    """As `lookup`, but the template is this text's own. A literal out of range is None."""
    template = Template(text, extended)
    free = {literal.slot for literal in _free_literals(template.statement)}
    values: list[Any] = []
    for literal in template.literals:
        try:
            values.append(literal_value(literal.text, literal.sign))
        except ValidationException:
            values.append(None)
        if literal.slot not in free and values[-1]:
            template.fixed_literals[literal.slot] = values[-1]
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


def keep_plan(plans: dict[object, Any], key: object, plan: object, size: int) -> None:
    """Put a plan among a database's own. The entry under None counts their size."""
    if size <= _MAX_ENTRY_BYTES:
        if plans.get(None, 0) + size > MAX_CACHE_BYTES:
            plans.clear()
        plans[None], plans[key] = plans.get(None, 0) + size, plan


def clear() -> None:
    _texts.empty()
    _shapes.empty()


def _by_shape(text: str, extended: bool) -> tuple[Template, Literals]:
    if not text.isascii():
        text_size(text)  # refuses unpaired surrogates
    item = (start := _insert_start(text)) and _read_item(text, start.end(), extended)
    if start and item and (extended or "M" in item):  # DynamoDB takes no list of items
        return _insert_template(start[0]), [item]
    pieces = _split(text)
    skeleton = tuple(pieces[::2])
    found = _known_variant(_shapes.get(skeleton), pieces)
    if found is None:
        found = template, literals = parse_afresh(text, extended)
        if not all(literals) or template.size > _MAX_ENTRY_BYTES:
            return found
        _remember(skeleton, pieces, template, literals)
    if (size := 8 * len(text) + _TOKEN_BYTES * (len(found[1]) + 1)) <= _MAX_ENTRY_BYTES:
        _texts.make_room(size)
        _texts[text] = found
    return found


def _known_variant(shape: _TextShape | None, pieces: list[str]) -> tuple[Template, Literals] | None:
    if not (shape and (variant := shape.variants.get(shape.fixed_pieces(pieces)))):
        return None
    values = variant.fixed_values.copy()
    try:
        for place, piece, sign in variant.free:
            values[place] = literal_value(pieces[piece], sign)
    except ValidationException:
        return None
    return variant.template, values


def _make_room_for(template: Template) -> None:
    if _shapes.size + template.size > MAX_CACHE_BYTES:
        clear()  # the texts go too, since they would keep the templates alive
    _shapes.size += template.size
    template.is_shared = True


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
        for literal in template.literals
        if literal.slot not in template.fixed_literals
        and (place := piece_at.get((literal.span.offset, literal.text)))
    ]
    free_pieces = sorted(place for _, place, _ in free)
    _make_room_for(template)
    shape = _shapes.get(skeleton)
    if shape is None or shape.free_pieces != free_pieces:
        fixed = sorted(set(piece_at.values()).difference(free_pieces))
        shape = _shapes[skeleton] = _TextShape(free_pieces, itemgetter(0, *fixed), {})
    shape.variants[shape.fixed_pieces(pieces)] = _Variant(template, list(values), free)


def _free_literals(node: Node) -> Iterator[nodes.Literal]:
    """The literals that may differ between the texts of one template, such as the 7 in `id = 7`.
    Others, such as the 1 in `ORDER BY 1`, can change the tree or the plan."""
    pending = [node]
    while pending:
        match node := pending.pop():
            case nodes.Literal():
                yield node
            case ast.Select(limit=None, group_by=()) if not all(map(_is_attribute, node.order_by)):
                pass  # DynamoDB's refusal quotes a position, which other literals would move
            case ast.Select():
                pending += filter(None, (*node.sources, node.where, node.limit, node.offset))
            case ast.SetOperation():
                pending += filter(None, (*node.operands, node.limit, node.offset))
            case ast.From(source, on=on):
                pending += filter(None, (source if isinstance(source, ast.Query) else None, on))
            case ast.Summarize(where=where):
                pending += filter(None, (where,))
            case nodes.MapExpr():
                pending += node.members
            case (
                nodes.Subscript()
                | nodes.Sign()
                | nodes.Option()
                | ast.Returning()
                | ast.Definition()
            ):
                pass
            case _:
                pending += nodes.children(node)


def _is_attribute(term: ast.Ordering) -> bool:
    return isinstance(term.expr, nodes.Path) and not term.expr.steps


# The items of a dump vary in their attributes, so they share no shape. An INSERT's whole item is
# therefore read as one literal. Whatever is unusual or wrong in it is left to the parser.

_SPACE = r"[ \t\r\n\f]*+"
_GAP = r"[ \t\r\n\f]{1,80}+"
_insert_start = re.compile(
    rf"{_SPACE}(?:INSERT|UPSERT){_GAP}INTO{_GAP}(?:{tokens.NAME}|{tokens.QUOTED_NAME}){_GAP}"
    rf"VALUE(?:{_SPACE}(?=[{{\[])|S{_SPACE}(?=\{{))",
    re.IGNORECASE | re.ASCII,
).match
_TEXT = r"'[^']*+(?:''[^']*+)*+'"
_item_tokens = re.compile(
    rf"(?:({_TEXT}){_SPACE}:{_SPACE})?(?:([{{\[]|<<){_SPACE}"
    rf"|(?:({_TEXT})|(-?+{tokens.NUMBER})"
    rf"|[xX]'((?:[0-9a-fA-F][0-9a-fA-F])++)'|([A-Za-z]++)|([}}\]]|>>))"
    rf"{_SPACE}(?:,{_SPACE}(?![}}\]>]|\Z)|(?=[}}\]>])|;?{_SPACE}\Z))|[\s\S]+"
).findall
_CLOSERS = {"{": "}", "[": "]", "<<": ">>"}
_WORDS = {"true": TRUE, "false": FALSE, "null": NULL}


def _insert_template(start: str) -> Template:
    template: Template | None = _shapes.get(start)
    if template is None:
        template = Template(start + "{}")
        insert = template.statement
        assert isinstance(insert, ast.Insert)
        template.literals = [nodes.Literal("{...}", slot=0, span=insert.rows[0].span)]
        template.statement = replace(insert, rows=tuple(template.literals))
        _make_room_for(template)
        _shapes[start] = template
    return template


def _read_item(text: str, start: int, extended: bool) -> Value | None:
    """The map or list that the text holds from `start` to its end; None if it is anything else."""
    around: list[tuple[Any, str, str]] = []
    members: Any = []
    closer = ""
    value: Value | None
    try:
        for name, opener, string, number, binary, word, closing in _item_tokens(text, start):
            if string:
                value = {"S": string[1:-1].replace("''", "'")}
            elif number:
                value = literal_value(number.lstrip("-"), "-" if number[0] == "-" else "")
            elif binary and extended:
                value = {"B": bytes.fromhex(binary)}
            elif opener and len(around) < MAX_DEPTH:
                around.append((members, closer, name))
                members, closer = {} if opener == "{" else [], _CLOSERS[opener]
                continue
            elif closing and closing == closer and not name:
                value = {"M" if closer == "}" else "L": members}
                if closer == ">>":
                    value = check_value(set_of(members))[0]
                members, closer, name = around.pop()
            elif not (value := _WORDS.get(word.lower())):
                return None
            if closer != "}":
                if name:
                    return None
                members.append(value)
            elif not name or (name := name[1:-1].replace("''", "'")) in members:
                return None
            else:
                members[name] = value
    except ValidationException:
        return None
    return members[0] if not around and len(members) == 1 else None
