"""Puts names and argument slots in the place of placeholders, and checks the operands."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.evaluate import constant
from partiql.engine.expressions.operands import (
    CLASSIC_TYPE_LIST,
    Check,
    check_is_path,
    operand_checks,
)
from partiql.engine.expressions.paths import check_disjoint
from partiql.engine.expressions.updates import target_of
from partiql.engine.values.model import SET_TYPES, Args, type_of
from partiql.grammar.classic import Placeholder
from partiql.grammar.nodes import Action, Call, Node, Parameter, Path, children, rewrite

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


class Binder:
    """Binds the expressions of one request, and notes which placeholders they use."""

    def __init__(self, names: dict[str, str], value_keys: Iterable[str], args: Args) -> None:
        self._names = names
        self._slots = {key: slot for slot, key in enumerate(value_keys)}
        self._args = args
        self._used: set[str] = set()
        self._undefined: dict[int, str] = {}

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
        """A node with an undefined placeholder stays, to be refused when its turn comes."""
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
        return Path(self._names.get(node.name, node.name), steps)


def _in_reading_order(nodes: Iterable[Node]) -> Iterator[Node]:
    """Every node, each after its operands."""
    for node in nodes:
        yield from _in_reading_order(children(node))
        yield node


def _checks(node: Node) -> Iterator[Check]:
    yield from operand_checks(node, CLASSIC_TYPE_LIST)
    match node:
        case Action("ADD" | "DELETE"):
            yield partial(_check_adjustment, node)
        case Call("size" | "attribute_type" as name, (first, *_)):
            check_is_path(name, first)


def _check_adjustment(action: Action, args: Args) -> None:
    value = action.value and constant(action.value, args)
    if value and (tag := type_of(value)) not in _ALLOWED_OPERANDS[action.verb]:
        raise ValidationException(
            "Incorrect operand type for operator or function; "
            f"operator: {action.verb}, operand type: {_LONG_TYPE_NAMES[tag]}"
        )
