"""A write as the members of PutItem, UpdateItem or DeleteItem, or of a transaction's action.

Where a write depends on what was read of its item, the request "pins" those attributes: its
condition is that each still has the value that was read, or is still absent.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from partiql.engine.expressions.updates import CompiledUpdate, compile_operand, target_of
from partiql.engine.tables.capacity import write_charges
from partiql.engine.tables.writes import Change, Write, predict
from partiql.engine.values.model import Item, Json
from partiql.engine.values.validation import check_value
from partiql.grammar.nodes import Action, Constant, Path, attribute_names
from partiql.grammar.printer import value_to_sql
from partiql.remote.expressions import ExpressionWriter, Inexpressible, checked, fits
from partiql.remote.read_set import Observation, names_read
from partiql.remote.reads import canonical


class WriteRequest(NamedTuple):
    write: Write
    """What the request does, with the values that were computed here written in."""
    members: Json

    @property
    def operation(self) -> str:
        return f"{self.write.kind.title()}Item"

    def change(self, reply: Json) -> Change:
        """What it did. The reply holds the old item, and the new one follows from that."""
        write = self.write
        old = canonical(reply["Attributes"]) if reply.get("Attributes") else None
        new = write.item if write.kind == "put" else None
        if write.update:
            new = write.update.apply(old or write.item, write.args)
        return Change(write.table, write.key, old, 0, new, 0)


def key_of(write: Write) -> Item:
    return write.table.key_of(write.item)


def key_literal(write: Write) -> str:
    return value_to_sql({"M": key_of(write)})


def operands(write: Write) -> set[str]:
    """The attributes that its actions read: `b` in `SET a = b + 1`."""
    return set(attribute_names(*(action.value for action in write.actions)))


def targets(write: Write) -> set[str]:
    """The attributes that its actions change: `a` in `SET a.x = b + 1`."""
    return {target_of(action).name for action in write.actions}


def units_for(change: Change, transactional: bool = False) -> float:
    return sum(charge.units for charge in write_charges(change, transactional))


def direct_request(write: Write) -> WriteRequest:
    """The write for the endpoint to test and compute. Raises Inexpressible if it cannot."""
    writer = ExpressionWriter(write.table, write.args)
    test = writer.text(writer.sendable(write.condition)) if write.condition else ""
    if write.existence == "skip":
        test = test and f"{_presence(write, False, writer)} OR {test}"
    elif write.existence != "any":
        presence = _presence(write, write.existence == "required", writer)
        test = f"{presence} AND {test}" if test else presence
    return _request(write, writer, test)


def pinned_request(
    write: Write, seen: Item | None, observations: Sequence[Observation], reads: frozenset[str]
) -> WriteRequest:
    """The write, on condition that the observed attributes and those in `reads` are still as in
    `seen`. The caller has had `predict` test the write's own condition on `seen`."""
    names, is_whole = names_read(observations)
    names = names.union(reads, attribute_names(write.condition))
    if is_whole and seen:
        write = _as_update(write, seen)
        names = names.union(seen, targets(write))
    if not operands(write) <= names:
        # If the endpoint computes `n + 1` from its own item, `n` needs no pin and never races.
        with suppress(Inexpressible):
            writer = ExpressionWriter(write.table, write.args)
            return _request(write, writer, _pins(write, seen, names, writer))
    try:
        return computed_request(write, seen, names)
    except Inexpressible:
        return _legacy_request(write, seen, names)


def computed_request(
    write: Write, seen: Item | None, names: frozenset[str], is_whole: bool = False
) -> WriteRequest:
    """The write with every value computed here, and with `names` and its operands pinned.

    Raises Inexpressible if those are too many for one expression. For an item that was read
    whole, it pins as many of the other attributes as there is room for.
    """
    writer = ExpressionWriter(write.table)
    if is_whole and seen:
        write = _as_update(write, seen)
        names = names.union(targets(write))
    names = names.union(attribute_names(write.condition), operands(write))
    condition = _pins(write, seen, names, writer)
    for name in _pinnable(write, seen.keys() - names) if is_whole and seen else ():
        if not fits(longer := f"{condition} AND {_pin(name, seen or {}, writer)}"):
            break
        condition = longer
    return _request(_computed(write, seen), writer, condition)


def _legacy_request(write: Write, seen: Item | None, names: frozenset[str]) -> WriteRequest:
    """For more attributes than an expression can name. The older parameters have no such limit,
    but they replace whole attributes, so the targets are pinned too."""
    old, members = seen or {}, _address(write)
    names = names.union(operands(write), targets(write), key_of(write)).difference([""])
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
    """A put as an update of its differences from `seen`.

    No condition can say that an item has gained no attribute. If another writer adds one, a put
    would wipe it out unseen, and the update leaves it.
    """
    if put.kind != "put":
        return put
    actions = [Action("REMOVE", Path(name)) for name in seen if name not in put.item]
    actions += [
        Action("SET", Path(name), Constant(value))
        for name, value in put.item.items()
        if seen.get(name) != value
    ]
    return replace(put, kind="update", item=key_of(put), update=CompiledUpdate(tuple(actions)))


def _computed(write: Write, seen: Item | None) -> Write:
    """The write with a constant for each value, so that `uuid()` and the like run only once."""

    def computed(action: Action) -> Action:
        if action.value is None:
            return action
        value = compile_operand(action.value)(seen or write.item, write.args)
        return replace(action, value=Constant(check_value(value)[0]))

    update = write.update and CompiledUpdate(tuple(map(computed, write.actions)))
    return replace(write, predicate=None, update=update)


def _pins(write: Write, seen: Item | None, names: Iterable[str], writer: ExpressionWriter) -> str:
    """A test of whether the item exists, and then one for each attribute."""
    presence = _presence(write, seen is not None, writer)
    pins = [_pin(name, seen, writer) for name in _pinnable(write, names)] if seen else []
    return " AND ".join([presence, *pins])


def _pinnable(write: Write, names: Iterable[str]) -> list[str]:
    """A key cannot change, and an expression cannot have the empty name."""
    return sorted(set(names).difference(write.table.primary.key_names, [""]))


def _pin(name: str, seen: Item, writer: ExpressionWriter) -> str:
    if name in seen:
        return f"{writer.name(name)} = {writer.value(seen[name])}"
    return f"attribute_not_exists({writer.name(name)})"


def _presence(write: Write, exists: bool, writer: ExpressionWriter) -> str:
    function = "attribute_exists" if exists else "attribute_not_exists"
    return f"{function}({writer.name(write.table.primary.key_names[0])})"


def _request(write: Write, writer: ExpressionWriter, condition: str) -> WriteRequest:
    members = writer.members(
        ConditionExpression=checked(condition),
        UpdateExpression=checked(writer.update(write.actions)),
    )
    return WriteRequest(write, _address(write) | members)


def _address(write: Write) -> Json:
    return {"TableName": write.table.name, "Item" if write.kind == "put" else "Key": write.item}
