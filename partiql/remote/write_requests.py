"""A write as the members of PutItem, UpdateItem or DeleteItem, or of a transaction's action."""

from partiql.engine.expressions.updates import compile_operand
from partiql.engine.storage.records import encode_record
from partiql.engine.tables.writes import Change, Write, evaluate
from partiql.engine.values.model import Item, Json
from partiql.engine.values.validation import check_item, check_value
from partiql.grammar.nodes import Action, attribute_names
from partiql.remote.expressions import Translator, checked


def predict(write: Write, old: Item | None) -> Change:
    """What the write would do to this item. Raises as the write would."""
    return evaluate(write, None if old is None else encode_record(*check_item(old)))


def direct_request(write: Write) -> Json:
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
    update = translator.update((action, translator.assigned(action)) for action in write.actions)
    return _request(write, translator, checked(condition), checked(update))


def pinned_request(write: Write, seen: Item | None, reads: frozenset[str] = frozenset()) -> Json:
    """The write as computed here from `seen`, on condition that what it read is still so.

    `reads` adds to the attributes that the write itself reads. The caller has had `predict`
    test the write's condition, which holds for as long as those attributes do.
    """
    if write.kind == "put":
        return direct_request(write)
    translator = Translator(write.table, write.args)
    read = reads.union(attribute_names(write.condition, *(a.value for a in write.actions)))
    tests = [_presence(write, seen is not None, translator)]
    for name in sorted(read.difference(write.item, [""])):
        if seen and name in seen:
            tests.append(f"{translator.name(name)} = {translator.value(seen[name])}")
        else:
            tests.append(f"attribute_not_exists({translator.name(name)})")

    def computed(action: Action) -> str:
        if action.value is None:
            return ""
        value = compile_operand(action.value)(seen or write.item, write.args)
        return translator.value(check_value(value)[0])

    update = translator.update((action, computed(action)) for action in write.actions)
    return _request(write, translator, " AND ".join(tests), update)


def _presence(write: Write, exists: bool, translator: Translator) -> str:
    function = "attribute_exists" if exists else "attribute_not_exists"
    return f"{function}({translator.name(write.table.primary.key_names[0])})"


def _request(write: Write, translator: Translator, condition: str, update: str) -> Json:
    return {
        "TableName": write.table.name,
        "Item" if write.kind == "put" else "Key": write.item,
        **translator.members(ConditionExpression=condition, UpdateExpression=update),
    }
