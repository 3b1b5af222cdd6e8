"""One expression string to its tree: parse it, bind its placeholders, and check its operands."""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache, partial
from pathlib import Path as File
from typing import Any

from partiql.engine.errors import ValidationException
from partiql.engine.expressions import operands
from partiql.engine.expressions.analysis import constant
from partiql.engine.expressions.functions import dynamodb as functions
from partiql.engine.expressions.operands import Check
from partiql.engine.expressions.paths import check_disjoint
from partiql.engine.expressions.updates import target_of
from partiql.engine.limits import MAX_DEPTH, MAX_EXPRESSION_BYTES, MAX_LIST_INDEX, MAX_OPERATORS
from partiql.engine.values.model import SET_TYPES, Args, type_of
from partiql.engine.values.validation import text_size
from partiql.grammar import nodes
from partiql.grammar.classic import (
    ExpressionSyntaxError,
    ExtraParentheses,
    Placeholder,
    Section,
    StartRule,
    parse_classic,
)
from partiql.grammar.nodes import Action, Call, Node, Parameter, Path, children, rewrite, walk

MAX_PATH_LEVELS = MAX_DEPTH + 1
MAX_EXPRESSION_DEPTH = 205
"""Our own limit, since the evaluator recurses. No condition of 300 operators is this deep."""

_MISUSED = "The function is not allowed to be used this way in an expression; function: "
_ALLOWED_OPERANDS = {"ADD": ("N", *SET_TYPES), "DELETE": SET_TYPES}
_LONG_TYPE_NAMES = {
    "S": "STRING",
    "N": "NUMBER",
    "B": "BINARY",
    "BOOL": "BOOLEAN",
    "NULL": "NULL",
    "L": "LIST",
    "M": "MAP",
}


# `parameters.py` caches a text with its names, but a client may send one text with many names.
@lru_cache(maxsize=128)
def parse_expression(text: str, start: StartRule) -> tuple[Node, ...]:
    """The tree of a condition, the paths of a projection, or the actions of an update."""
    if not text:
        raise ValidationException("The expression can not be empty;")
    if text_size(text) > MAX_EXPRESSION_BYTES:
        raise ValidationException("Expression size has exceeded the maximum allowed size;")
    try:
        roots = parse_classic(text, start)
    except ExpressionSyntaxError as error:
        raise ValidationException(str(error)) from None
    if fault := next(_faults(roots, start), None):
        raise ValidationException(fault)
    return tuple(p for r in roots for p in (r.actions if isinstance(r, Section) else (r,)))


def _faults(roots: tuple[Node, ...], start: StartRule) -> Iterator[str]:
    """What is wrong with an expression as written, in the order that AWS reports it."""
    every = list(walk(*roots))
    calls = [node for node in every if isinstance(node, Call)]
    paths = [node for node in every if isinstance(node, Path)]
    if sum(map(operands.operator_count, every)) > MAX_OPERATORS:
        yield operands.TOO_MANY_OPERATORS
    for step in (step for path in paths for step in path.steps):
        if isinstance(step, int) and step > MAX_LIST_INDEX:
            yield f"List index is not within the allowable range; index: [{step}]"
    if any(isinstance(node, ExtraParentheses) for node in every):
        yield "The expression has redundant parentheses;"
    for call in calls:
        if call.name not in (*functions.CONDITION_FUNCTIONS, *functions.UPDATE_FUNCTIONS):
            yield f"Invalid function name; function: {call.name}"
    yield from _misplaced_calls(calls, every, start)
    for path in paths:
        for step in path.parts:
            if isinstance(step, str) and step.upper() in _reserved_words():
                yield f"Attribute name is a reserved keyword; reserved keyword: {step}"
        if (levels := len(path.parts)) > MAX_PATH_LEVELS:
            yield f"The document path has too many nesting levels; nesting levels: {levels}"
    verbs = [root.verb for root in roots if isinstance(root, Section)]
    for place, verb in enumerate(verbs):
        if verb in verbs[:place]:
            yield f'The "{verb}" section can only be used once in an update expression;'
    if len(every) > MAX_EXPRESSION_DEPTH and _depth(roots) > MAX_EXPRESSION_DEPTH:
        yield f"The expression is nested more than {MAX_EXPRESSION_DEPTH} levels deep;"


def _misplaced_calls(calls: list[Call], every: list[Node], start: StartRule) -> Iterator[str]:
    if start == "update":
        for call in calls:
            if call.name not in functions.UPDATE_FUNCTIONS:
                yield f"The function is not allowed in an update expression; function: {call.name}"
        # AWS-checked tests show that AWS takes no `list_append` as an argument of a function.
        for argument in (argument for call in calls for argument in call.arguments):
            if isinstance(argument, Call) and argument.name == "list_append":
                yield _MISUSED + argument.name
        return
    connectives = [node for node in every if isinstance(node, nodes.And | nodes.Or | nodes.Not)]
    tests = {id(every[0])} | {id(term) for node in connectives for term in children(node)}
    for call in calls:
        if call.name not in (functions.PREDICATES if id(call) in tests else ("size",)):
            yield _MISUSED + call.name


def _depth(level: tuple[Node, ...]) -> int:
    depth = 0
    while level:
        level, depth = tuple(child for node in level for child in children(node)), depth + 1
    return depth


@cache
def _reserved_words() -> frozenset[str]:
    words = File(__file__).with_name("reserved-words.txt").read_text(encoding="ascii")
    return frozenset(words.upper().split())


class PlaceholderBinder:
    """Binds the expressions of one request, and notes which placeholders they use."""

    def __init__(self, names: dict[str, str], value_keys: Iterable[str], args: Args) -> None:
        self._names = names
        self._slots = {key: slot for slot, key in enumerate(value_keys)}
        self._args = args
        self._used: set[str] = set()
        self._undefined: dict[int, str] = {}
        self.containers: set[str] = set()

    def bind(self, written: tuple[Node, ...]) -> tuple[tuple[Any, ...], list[Check]]:
        """The bound trees, and the checks that the values of a later request must pass too."""
        roots = tuple(rewrite(root, self._substitute) for root in written)
        if not self._undefined:
            paths = [target_of(root) if isinstance(root, Action) else root for root in roots]
            check_disjoint(path for path in paths if isinstance(path, Path))
        checks = []
        for node in _in_reading_order(roots):
            if fault := self._undefined.get(id(node)):
                raise ValidationException(fault)
            for check in _checks(node):
                check(self._args)
                checks.append(check)
        return roots, checks

    def check_all_used(self) -> None:
        for member, keys in (("Names", self._names), ("Values", self._slots)):
            if unused := [key for key in keys if key not in self._used]:
                raise ValidationException(
                    f"Value provided in ExpressionAttribute{member} unused in expressions: "
                    f"keys: {{{', '.join(unused)}}}"
                )

    def _substitute(self, node: Node) -> Node | None:
        """An undefined placeholder is only noted, since a fault further left is reported first."""
        if isinstance(node, Placeholder):
            self._used.add(node.name)
            if node.name in self._slots:
                return Parameter(slot=self._slots[node.name])
            self._undefined[id(node)] = (
                "An expression attribute value used in expression is not defined; "
                f"attribute value: {node.name}"
            )
            return node
        if not isinstance(node, Path):
            return None
        keys = [part for part in node.parts if isinstance(part, str) and part[0] == "#"]
        self._used.update(keys)
        if missing := [key for key in keys if key not in self._names]:
            self._undefined[id(node)] = (
                "An expression attribute name used in the document path is not defined; "
                f"attribute name: {missing[0]}"
            )
            return node
        steps = tuple(self._names.get(s, s) if isinstance(s, str) else s for s in node.steps)
        path = Path(self._names.get(node.name, node.name), steps)
        if steps:
            self.containers.add(path.name)
        return path


def _in_reading_order(nodes: Iterable[Node]) -> Iterator[Node]:
    """Every node, each after its operands."""
    for node in nodes:
        yield from _in_reading_order(children(node))
        yield node


def _checks(node: Node) -> Iterator[Check]:
    yield from operands.operand_checks(node, operands.CLASSIC_TYPE_LIST)
    match node:
        case Action("ADD" | "DELETE"):
            yield partial(_check_add_or_delete, node)
        case Call("attribute_type", (_, Path())):
            # AWS refuses this (AWS-checked tests), but its message is unknown.
            raise ValidationException(
                "The second operand must be an expression attribute value; "
                "operator or function: attribute_type"
            )


def _check_add_or_delete(action: Action, args: Args) -> None:
    value = action.value and constant(action.value, args)
    if value and (tag := type_of(value)) not in _ALLOWED_OPERANDS[action.verb]:
        raise ValidationException(
            "Incorrect operand type for operator or function; "
            f"operator: {action.verb}, operand type: {_LONG_TYPE_NAMES[tag]}, "
            "typeSet: ALLOWED_FOR_ADD_OPERAND"  # for DELETE too (AWS-checked tests)
        )
