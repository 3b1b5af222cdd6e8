"""Applies the actions of an update to an item."""

from collections.abc import Callable, KeysView
from decimal import Decimal
from functools import cached_property
from typing import Any

from partiql.engine.errors import Reason, ValidationException
from partiql.engine.expressions.analysis import constant, is_written_value
from partiql.engine.expressions.evaluate import compile_for_item
from partiql.engine.expressions.paths import Tree, path_tree, step_into, value_at
from partiql.engine.limits import MAX_DIGITS
from partiql.engine.values.model import SET_TYPES, Args, Item, Value, type_of
from partiql.engine.values.numbers import EXACT, OVERFLOW, check_number, number_text
from partiql.engine.values.plain import MISSING, dump
from partiql.engine.values.validation import sorted_set
from partiql.grammar.nodes import Action, Arithmetic, Call, Expr, Path
from partiql.grammar.printer import to_sql

Getter = Callable[[Item, Args], Value | None]

BAD_PATH = "The document path provided in the update expression is invalid for update"
ABSENT_OPERAND = "The provided expression refers to an attribute that does not exist in the item"
BAD_OPERAND = "An operand in the update expression has an incorrect data type"


def target_of(action: Action) -> Path:
    assert isinstance(action.target, Path), "front ends refuse any other target"
    return action.target


class CompiledUpdate:
    """The actions of an update, compiled on first use."""

    def __init__(self, actions: tuple[Action, ...]) -> None:
        self.actions = actions

    @cached_property
    def names(self) -> KeysView[str]:
        """The top-level attributes that it changes, in the order written."""
        return dict.fromkeys(target_of(action).name for action in self.actions).keys()

    @cached_property
    def _edits(self) -> dict[Any, Any]:
        return path_tree((target_of(action), _compile_action(action)) for action in self.actions)

    def changes(self, item: Item, args: Args) -> dict[str, Value | None]:
        """What each of `names` becomes; None if it is removed.

        Every operand and list index refers to the item as it was.
        """
        changes: dict[str, Value | None] = {}
        nested = []
        for name, edit in self._edits.items():
            if type(edit) is dict:
                changes[name] = None
                nested.append((name, _computed(edit, item, args)))
            else:
                changes[name] = edit(item, args)
        for name, edits in nested:  # A bad operand is reported before any bad path.
            changes[name] = _edit(item.get(name), edits)
        return changes

    def apply(self, item: Item, args: Args) -> Item:
        return {name: value for name, value in (item | self.changes(item, args)).items() if value}


def _computed(edits: Tree, item: Item, args: Args) -> Tree:
    """The same tree with each target's new value, in a tuple so that it is told from a branch."""
    return {
        step: _computed(edit, item, args) if type(edit) is dict else (edit(item, args),)
        for step, edit in edits.items()
    }


def _compile_action(action: Action) -> Getter:
    """What the target becomes; None removes it."""
    if action.value is None:
        return lambda item, args: None
    operand, target = compile_operand(action.value), target_of(action)
    if action.verb == "SET":
        return operand
    return lambda item, args: _adjusted(value_at(item, target), action.verb, operand(item, args))


def _adjusted(current: Value | None, verb: str, value: Value) -> Value | None:
    """The result of the classic ADD or DELETE."""
    tag = type_of(value)
    if current is None:
        return value if verb == "ADD" else None
    if verb == "ADD" and tag == "N":
        return _sum(current, "+", value)
    if verb == "ADD" and tag == "L" and tag in current:  # only the legacy ADD gets here
        return {"L": current["L"] + value["L"]}
    if tag not in current or tag not in SET_TYPES:
        raise ValidationException(BAD_OPERAND).because(Reason.OPERAND_TYPE)
    combine = set.union if verb == "ADD" else set.difference
    members = combine(set(current[tag]), value[tag])
    return sorted_set(tag, members) if members else None


def compile_operand(expr: Expr) -> Callable[[Item, Args], Value]:
    """Unlike in a query, an absent or mistyped operand is an error."""
    match expr:
        case Arithmetic("+" | "-" as symbol, left, right):
            one, two = compile_operand(left), compile_operand(right)
            return lambda item, args: _sum(one(item, args), symbol, two(item, args))
        case Call("if_not_exists", (path, default)):
            own, other = _compile_wire(path), compile_operand(default)
            return lambda item, args: own(item, args) or other(item, args)
        case Call("list_append", (first, second)):
            one, two = compile_operand(first), compile_operand(second)
            return lambda item, args: _appended(one(item, args), two(item, args))
    get = _compile_wire(expr)

    def required(item: Item, args: Args) -> Value:
        if (value := get(item, args)) is None:
            hint = f"{to_sql(expr, args)[:100]} has no value in an item to be updated."
            raise ValidationException(ABSENT_OPERAND).at(expr.span, hint)
        return value

    return required


def _compile_wire(expr: Expr) -> Getter:
    """A path or a written value is stored as it is, so it need not be loaded."""
    if isinstance(expr, Path):
        return lambda item, args: value_at(item, expr)
    if is_written_value(expr):
        return lambda item, args: constant(expr, args)
    compute = compile_for_item(expr)
    return lambda item, args: None if (value := compute(item, args)) is MISSING else dump(value)


def _appended(first: Value, second: Value) -> Value:
    if "L" not in first or "L" not in second:
        raise ValidationException(BAD_OPERAND).because(Reason.OPERAND_TYPE)
    return {"L": first["L"] + second["L"]}


def _sum(left: Value, symbol: str, right: Value) -> Value:
    if "N" not in left or "N" not in right:
        raise ValidationException(BAD_OPERAND).because(Reason.OPERAND_TYPE)
    one, two = left["N"], right["N"]
    if len(one) + len(two) < MAX_DIGITS and "." not in one and "." not in two:
        return {"N": str(int(one) + int(two) if symbol == "+" else int(one) - int(two))}
    result = (EXACT.add if symbol == "+" else EXACT.subtract)(Decimal(one), Decimal(two))
    # AWS calls a sum of over 38 digits an overflow (AWS-checked tests).
    return {"N": check_number(number_text(result), too_precise=OVERFLOW)}


def _edit(container: Value | None, edits: Tree) -> Value:
    tag = "M" if isinstance(next(iter(edits)), str) else "L"
    if container is None or tag not in container:
        raise ValidationException(BAD_PATH)
    members = dict(container["M"] if tag == "M" else enumerate(container["L"]))
    for step, edit in edits.items():
        value = _edit(step_into(container, step), edit) if isinstance(edit, dict) else edit[0]
        if value is None:
            members.pop(step, None)
        else:
            members[step] = value
    return {"M": members} if tag == "M" else {"L": [members[index] for index in sorted(members)]}
