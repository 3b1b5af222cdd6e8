"""Parses one expression and refuses what its text alone shows to be wrong."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path as File

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.functions import (
    CONDITION_FUNCTIONS,
    PREDICATES,
    UPDATE_FUNCTIONS,
)
from partiql.engine.expressions.operands import MAX_OPERATORS
from partiql.engine.values.validation import MAX_DEPTH, text_size
from partiql.grammar import nodes
from partiql.grammar.classic import ExpressionSyntaxError, Group, Section, Start, parse
from partiql.grammar.nodes import Call, Node, children, walk

MAX_EXPRESSION_BYTES = 4096
MAX_PATH_LEVELS = MAX_DEPTH + 1
MAX_EXPRESSION_DEPTH = 150
"""Ours, not DynamoDB's: the evaluator recurses. Chains of one connective are one level."""


def parse_expression(text: str, start: Start) -> tuple[Node, ...]:
    """The tree of a condition, the paths of a projection, or the actions of an update."""
    if not text:
        raise ValidationException("The expression can not be empty;")
    if (size := text_size(text)) > MAX_EXPRESSION_BYTES:
        detail = "" if start == "update" else f" expression size: {size}"
        raise ValidationException(f"Expression size has exceeded the maximum allowed size;{detail}")
    try:
        roots = parse(text, start)
    except ExpressionSyntaxError as error:
        raise ValidationException(str(error)) from None
    if fault := next(_faults(roots, start), None):
        raise ValidationException(fault)
    return tuple(p for r in roots for p in (r.actions if isinstance(r, Section) else (r,)))


def _faults(roots: tuple[Node, ...], start: Start) -> Iterator[str]:
    every = list(walk(*roots))
    calls = [node for node in every if isinstance(node, Call)]
    if any(isinstance(node, Group) for node in every):
        yield "The expression has redundant parentheses;"
    for call in calls:
        if call.name not in CONDITION_FUNCTIONS and call.name not in UPDATE_FUNCTIONS:
            yield f"Invalid function name; function: {call.name}"
    yield from _misplaced_calls(calls, every, start)
    for path in (node for node in every if isinstance(node, nodes.Path)):
        for step in path.parts:
            if isinstance(step, str) and step.upper() in _reserved_words():
                yield f"Attribute name is a reserved keyword; reserved keyword: {step}"
        if (levels := len(path.parts)) > MAX_PATH_LEVELS:
            yield f"The document path has too many nesting levels; nesting levels: {levels}"
    verbs = [root.verb for root in roots if isinstance(root, Section)]
    for place, verb in enumerate(verbs):
        if verb in verbs[:place]:
            yield f'The "{verb}" section can only be used once in an update expression;'
    operators = sum(isinstance(node, Call | nodes.Arithmetic) for node in every)
    if start == "update" and operators > MAX_OPERATORS:
        yield f"The expression contains too many operators; operator count: {MAX_OPERATORS + 1}"
    if len(every) > MAX_EXPRESSION_DEPTH and _depth(roots) > MAX_EXPRESSION_DEPTH:
        yield f"The expression is nested more than {MAX_EXPRESSION_DEPTH} levels deep;"


def _misplaced_calls(calls: list[Call], every: list[Node], start: Start) -> Iterator[str]:
    if start == "update":
        for call in calls:
            if call.name not in UPDATE_FUNCTIONS:
                yield f"The function is not allowed in an update expression; function: {call.name}"
        return
    connectives = [node for node in every if isinstance(node, nodes.And | nodes.Or | nodes.Not)]
    tests = {id(every[0])} | {id(term) for node in connectives for term in children(node)}
    for call in calls:
        if call.name not in (PREDICATES if id(call) in tests else ("size",)):
            yield (
                "The function is not allowed to be used this way in an expression; "
                f"function: {call.name}"
            )


def _depth(level: tuple[Node, ...]) -> int:
    depth = 0
    while level:
        level, depth = tuple(child for node in level for child in children(node)), depth + 1
    return depth


@cache
def _reserved_words() -> frozenset[str]:
    words = File(__file__).with_name("reserved-words.txt").read_text(encoding="ascii")
    return frozenset(words.upper().split())
