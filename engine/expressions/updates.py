"""Applies the actions of an update to an item."""

from decimal import Decimal

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.evaluate import compile_value
from partiql.engine.expressions.functions import UPDATE_FUNCTIONS
from partiql.engine.expressions.operators import number
from partiql.engine.expressions.paths import Tree, compile_path, path_tree, step_into
from partiql.engine.values.model import SET_TYPES, Args, Item, Value, type_of
from partiql.engine.values.numbers import EXACT, check_number
from partiql.engine.values.validation import make_set
from partiql.grammar.nodes import Action, Arithmetic, Call, Expr, Path
from partiql.grammar.printer import to_sql

BAD_PATH = "The document path provided in the update expression is invalid for update"
ABSENT_OPERAND = "The provided expression refers to an attribute that does not exist in the item"
BAD_OPERAND = "An operand in the update expression has an incorrect data type"


def target_of(action: Action) -> Path:
    assert isinstance(action.target, Path), "front ends refuse any other target"
    return action.target


def apply_actions(item: Item, actions: tuple[Action, ...], args: Args) -> Item:
    """The updated item. Every operand and list index refers to the item as it was."""
    edits = path_tree((target_of(action), (_new_value(action, item, args),)) for action in actions)
    updated: Item = _edit({"M": item}, edits)["M"] if edits else dict(item)
    return updated


def _new_value(action: Action, item: Item, args: Args) -> Value | None:
    """What the target becomes; None removes it."""
    if action.value is None:
        return None
    value = operand_value(action.value, item, args)
    if action.verb == "SET":
        return value
    current = compile_path(target_of(action))(item)
    tag = type_of(value)
    if current is None:
        return value if action.verb == "ADD" else None
    if action.verb == "ADD" and tag == "N":
        return _sum(current, "+", value)
    if action.verb == "ADD" and tag == "L" and tag in current:  # only the legacy ADD gets here
        return {"L": current["L"] + value["L"]}
    if tag not in current or tag not in SET_TYPES:
        raise ValidationException(BAD_OPERAND)
    combine = set.union if action.verb == "ADD" else set.difference
    members = combine(set(current[tag]), value[tag])
    return make_set(tag, members) if members else None


def operand_value(expr: Expr, item: Item, args: Args) -> Value:
    """Unlike in a query, an absent or mistyped operand is an error."""
    match expr:
        case Arithmetic("+" | "-" as symbol, left, right):
            return _sum(operand_value(left, item, args), symbol, operand_value(right, item, args))
        case Call("if_not_exists", (path, default)):
            return compile_value(path, args)(item) or operand_value(default, item, args)
        case Call("list_append", (first, second)):
            lists = operand_value(first, item, args), operand_value(second, item, args)
            joined: Value | None = UPDATE_FUNCTIONS["list_append"].apply(*lists)
            if joined is None:
                raise ValidationException(BAD_OPERAND)
            return joined
    if (value := compile_value(expr, args)(item)) is None:
        hint = f"{to_sql(expr, args)[:100]} has no value in an item to be updated."
        raise ValidationException(ABSENT_OPERAND).at(expr.span, hint)
    return value


def _sum(left: Value, symbol: str, right: Value) -> Value:
    if "N" not in left or "N" not in right:
        raise ValidationException(BAD_OPERAND)
    compute = EXACT.add if symbol == "+" else EXACT.subtract
    return {"N": check_number(number(compute, Decimal(left["N"]), Decimal(right["N"]))["N"])}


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
