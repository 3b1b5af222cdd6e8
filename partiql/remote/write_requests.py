"""A write as the members of PutItem, UpdateItem or DeleteItem, or of a transaction's action.

Where a write depends on what was read of its item, the request "pins" those attributes: its
condition is that each still has the value that was read, or is still absent.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from partiql.engine.expressions.updates import Update, compile_operand, target_of
from partiql.engine.storage.records import encode_record
from partiql.engine.tables.capacity import write_charges
from partiql.engine.tables.writes import Change, Write, evaluate
from partiql.engine.values.model import Item, Json
from partiql.engine.values.validation import check_item, check_value
from partiql.grammar.nodes import Action, Constant, Path, attribute_names
from partiql.grammar.printer import value_to_sql
from partiql.remote.expressions import Inexpressible, Translator, checked, fits


class WriteRequest(NamedTuple):
    write: Write
    """What the request does, with the values that were computed here written in."""
    members: Json

    @property
    def operation(self) -> str:
        return f"{self.write.kind.title()}Item"


def key_of(write: Write) -> Item:
    return write.table.key_of(write.item)


def key_text(write: Write) -> str:
    return value_to_sql({"M": key_of(write)})


def predict(write: Write, old: Item | None) -> Change:
    """What the write would do to this item. Raises as the write would."""
    return evaluate(write, None if old is None else encode_record(*check_item(old)))


def units_for(change: Change, transactional: bool = False) -> float:
    return sum(charge.units for charge in write_charges(change, transactional))


def direct_request(write: Write) -> WriteRequest:
    """The write for the endpoint to test and compute. Raises Inexpressible if it cannot."""
    translator = Translator(write.table, write.args)
    test = translator.condition(write.condition) if write.condition else ""
    if write.existence == "skip":
        condition = test and f"{_presence(write, False, translator)} OR {test}"
    elif write.existence == "any":
        condition = test
    else:
        presence = _presence(write, write.existence == "required", translator)
        condition = f"{presence} AND {test}" if test else presence
    return _request(write, translator, condition, map(translator.assigned, write.actions))


def pinned_request(
    write: Write, seen: Item | None, reads: frozenset[str], is_whole: bool = False
) -> WriteRequest:
    """The write, on condition that the attributes in `reads`, or with `is_whole` all of them, are
    still as in `seen`. The caller has had `predict` test the write's own condition on `seen`."""
    if is_whole and seen:
        write = _as_update(write, seen)
        reads = reads.union(seen, targets(write))
    reads = reads.union(attribute_names(write.condition))
    if not _operands(write) <= reads:
        # What the endpoint computes from its own copy of the item needs no pin, and never races.
        with suppress(Inexpressible):
            translator = Translator(write.table, write.args)
            condition = " AND ".join(_pins(write, seen, sorted(reads), translator))
            return _request(write, translator, condition, map(translator.assigned, write.actions))
    try:
        return computed_request(write, seen, reads)
    except Inexpressible:
        return _legacy_request(write, seen, reads)


def computed_request(
    write: Write, seen: Item | None, reads: frozenset[str], is_whole: bool = False
) -> WriteRequest:
    """As `pinned_request`, but all is computed here, and only expressions are used.

    Raises Inexpressible if `reads` are too many for one. For `is_whole`, it pins as many more
    attributes as there is room for.
    """
    translator = Translator(write.table)
    if is_whole and seen:
        write = _as_update(write, seen)
    reads = reads.union(attribute_names(write.condition), _operands(write))
    if is_whole:
        reads = reads.union(targets(write))
    condition = " AND ".join(_pins(write, seen, sorted(reads), translator))
    if is_whole and seen:
        for pin in _pins(write, seen, sorted(seen.keys() - reads), translator)[1:]:
            if not fits(longer := f"{condition} AND {pin}"):
                break
            condition = longer
    write = _computed(write, seen)
    values = (
        translator.value(action.value.value) if isinstance(action.value, Constant) else ""
        for action in write.actions
    )
    return _request(write, translator, condition, values)


def _legacy_request(write: Write, seen: Item | None, reads: frozenset[str]) -> WriteRequest:
    """For more attributes than an expression can name. The older parameters have no such limit,
    but they replace whole attributes, so the targets are pinned too."""
    old, members = seen or {}, _address(write)
    names = reads.union(_operands(write), targets(write), key_of(write)).difference([""])
    members["Expected"] = {
        name: {"Value": old[name]} if name in old else {"Exists": False} for name in sorted(names)
    }
    write = _computed(write, seen)
    if write.kind == "update":
        new = predict(write, seen).new or {}
        members["AttributeUpdates"] = {
            name: {"Action": "PUT", "Value": new[name]} if name in new else {"Action": "DELETE"}
            for name in targets(write)
        }
    return WriteRequest(write, members)


def _as_update(put: Write, seen: Item) -> Write:
    """No condition can say that an item has gained no attribute. A put would wipe out such an
    attribute unseen, and the same change as an update leaves it."""
    if put.kind != "put":
        return put
    actions = [Action("REMOVE", Path(name)) for name in seen if name not in put.item]
    actions += [
        Action("SET", Path(name), Constant(value))
        for name, value in put.item.items()
        if seen.get(name) != value
    ]
    return replace(put, kind="update", item=key_of(put), update=Update(tuple(actions)))


def _computed(write: Write, seen: Item | None) -> Write:
    """The write with a constant for each value, so that `uuid()` and the like run only once."""

    def computed(action: Action) -> Action:
        if action.value is None:
            return action
        value = compile_operand(action.value)(seen or write.item, write.args)
        return replace(action, value=Constant(check_value(value)[0]))

    update = write.update and Update(tuple(map(computed, write.actions)))
    return replace(write, predicate=None, update=update)


def _operands(write: Write) -> set[str]:
    return set(attribute_names(*(action.value for action in write.actions)))


def targets(write: Write) -> set[str]:
    return {target_of(action).name for action in write.actions}


def _pins(write: Write, seen: Item | None, names: list[str], translator: Translator) -> list[str]:
    """A test of whether the item exists, and then one for each attribute."""
    pins = [_presence(write, seen is not None, translator)]
    for name in names if seen else ():
        if not name or name in write.table.primary.key_names:
            continue
        if seen and name in seen:
            pins.append(f"{translator.name(name)} = {translator.value(seen[name])}")
        else:
            pins.append(f"attribute_not_exists({translator.name(name)})")
    return pins


def _presence(write: Write, exists: bool, translator: Translator) -> str:
    function = "attribute_exists" if exists else "attribute_not_exists"
    return f"{function}({translator.name(write.table.primary.key_names[0])})"


def _request(
    write: Write, translator: Translator, condition: str, values: Iterable[str]
) -> WriteRequest:
    update = translator.update(zip(write.actions, values, strict=True))
    members = translator.members(
        ConditionExpression=checked(condition), UpdateExpression=checked(update)
    )
    return WriteRequest(write, _address(write) | members)


def _address(write: Write) -> Json:
    return {"TableName": write.table.name, "Item" if write.kind == "put" else "Key": write.item}
