"""The one gate for values from outside: checks them, makes them canonical and measures them."""

import sys
from base64 import b64encode
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from msgspec import Struct

from partiql.engine.errors import INVALID, Reason, SerializationException, ValidationException
from partiql.engine.limits import MAX_DEPTH, MAX_NAME_BYTES
from partiql.engine.values.model import NULL, SET_TYPES, TYPES, Item, Value
from partiql.engine.values.numbers import check_number, is_normal, number_size

NESTING = "Nesting Levels have exceeded supported limits"
TOO_DEEP = f"{NESTING}: Attributes in the item have nested levels beyond supported limit"
ITEM_TOO_LARGE = "Item size has exceeded the maximum allowed size"
UPDATE_TOO_LARGE = "Item size to update has exceeded the maximum allowed size"
_ONE_TYPE = "must contain exactly one of the supported datatypes"
NO_TYPE = f"Supplied AttributeValue is empty, {_ONE_TYPE}"
TWO_TYPES = f"Supplied AttributeValue has more than one datatypes set, {_ONE_TYPE}"
# The double spaces are AWS's (recorded).
_EMPTY_SET = {
    "SS": "An string set  may not be empty",
    "NS": "An number set  may not be empty",
    "BS": "Binary sets should not be empty",
}
_NULL_MEMBER = {
    "SS": "An string set may not have a null string as a member",
    "NS": "Numeric sets may not contain null",
    "BS": "Binary sets may not contain null or empty values",
}


class Rules(Struct, frozen=True):
    """What differs between DynamoDB's operations when they check a value."""

    max_depth: int = MAX_DEPTH
    legacy_wording: bool = False
    """PartiQL and BatchWriteItem keep the messages that all of AWS had before 2026 (recorded)."""
    too_deep: str = TOO_DEEP
    max_bytes: int = sys.maxsize
    """An update's result is refused as soon as it passes this, since it can repeat one value."""


STORED = Rules()


def check_values(values: Iterable[Any], rules: Rules) -> tuple[list[Value], int]:
    """Return the canonical values, and their size together."""
    checked = [*values]
    return checked, _check_members(checked, enumerate(checked), rules, 0, 0)


class CheckedItems(Struct):
    """Items with their sizes, as `check_item` gives them, which need no second check."""

    pairs: Iterable[tuple[Item, int]]


def check_item(attributes: Any, rules: Rules = STORED, depth: int = 0) -> tuple[Item, int]:
    """Return the canonical item and its size. The size limit is the write path's to apply."""
    try:
        checked = {**attributes}
        names = "".join(checked)
    except TypeError:
        raise SerializationException("Attributes must be a map from names to values") from None
    if "" in checked:
        raise ValidationException("Empty attribute name")
    size = len(names) if names.isascii() else text_size(names)
    if size > MAX_NAME_BYTES:
        check_name_size(max(checked, key=text_size))
    return checked, _check_members(checked, checked.items(), rules, depth, size)


def check_changes(item: Item, size: int, changes: dict[str, Any], rules: Rules) -> tuple[Item, int]:
    """A stored item of this size, with some attributes set or, where they are None, removed.

    The others were checked and measured when they were stored.
    """
    new, written = item | changes, []
    for name, value in changes.items():
        if old := item.get(name):
            size -= number_size(old["N"]) if "N" in old else check_value(old)[1]
        if value:
            written.append((name, value))
        else:
            del new[name]
        if (not old) != (not value):
            name_size = check_item({name: NULL})[1] - 1
            size += name_size if value else -name_size
    return new, _check_members(new, written, rules, 0, size)


def check_name_size(name: str) -> None:
    if text_size(name) > MAX_NAME_BYTES:
        raise ValidationException(
            f"Attribute name is too large, must be less than {MAX_NAME_BYTES + 1} bytes"
        )


def check_value(value: Any, rules: Rules = STORED) -> tuple[Value, int]:
    """Return the canonical value and its size."""
    holder = [value]
    size = _check_members(holder, ((0, value),), rules, 0, 0)
    return holder[0], size


def text_size(text: str) -> int:
    try:
        return len(text.encode())
    except UnicodeEncodeError:
        raise ValidationException(f"{INVALID}Text holds an unpaired surrogate") from None


def sorted_set(tag: str, members: Iterable[Any]) -> Value:
    """A canonical set from distinct canonical members."""
    return {tag: sorted(members, key=Decimal) if tag == "NS" else sorted(members)}


def _check_members(
    container: Any, members: Iterable[Any], rules: Rules, depth: int, size: int
) -> int:
    """Make the members of our own copy of a map or list canonical, and add up their sizes.

    `depth` counts the containers around them. The common types are judged in this loop, since a
    call for each would cost more than they do.
    """
    if depth > rules.max_depth and container:
        raise ValidationException(rules.too_deep).because(Reason.TOO_DEEP)
    for place, value in members:
        try:
            (tag,) = value
            content = value[tag]
        except (ValueError, TypeError, IndexError):
            container[place] = value = _without_blanks(place, value)
            ((tag, content),) = value.items()
        if tag == "S" and type(content) is str:
            size += len(content) if content.isascii() else text_size(content)
        elif tag == "N" and type(content) is str:
            if not is_normal(content):
                content = check_number(content, rules.legacy_wording)
                container[place] = {"N": content}
            size += number_size(content)
        elif size > rules.max_bytes:
            break
        elif tag == "M" and isinstance(content, dict):
            attributes, inner = check_item(content, rules, depth + 1)
            container[place] = {"M": attributes}
            size += 3 + inner + len(attributes)
        elif tag == "L" and isinstance(content, (list, tuple)):
            elements = [*content]
            container[place] = {"L": elements}
            size += _check_members(elements, enumerate(content), rules, depth + 1, 0)
            size += 3 + len(elements)
        elif (tag == "BOOL" and type(content) is bool) or (tag == "NULL" and content is True):
            size += 1
        else:
            container[place], inner = _check_other(tag, content, rules)
            size += inner
    if size > rules.max_bytes:
        raise ValidationException(UPDATE_TOO_LARGE)
    return size


def _check_other(tag: Any, content: Any, rules: Rules) -> tuple[Value, int]:
    if tag == "B" and isinstance(content, bytes | bytearray | str):
        # As in boto3, text stands for its UTF-8 bytes.
        if isinstance(content, str):
            size = text_size(content)
            return {"B": content.encode()}, size
        return {"B": bytes(content)}, len(content)
    if tag in SET_TYPES and isinstance(content, (list, tuple)):
        return _check_set(tag, content, rules)
    if tag in ("S", "N") and isinstance(content, str):
        return check_value({tag: str.__str__(content)}, rules)  # a subclass, such as an enum
    if tag == "NULL" and content is False:
        raise ValidationException(
            f"{INVALID}Null attribute value types must have the value of true"
        )
    if content is None or tag not in TYPES:
        raise ValidationException(NO_TYPE).because(Reason.NOT_ONE_TYPE)
    raise SerializationException(f"{tag} cannot hold a value of type {type(content).__name__}")


def _without_blanks(place: str | int, value: Any) -> Value:
    """On the wire a null member is an absent one, so `{"S": "a", "N": null}` has one type."""
    if value is None:
        named = f": {place} is null" if isinstance(place, str) else ""
        raise ValidationException(f"The supplied Item contains a null AttributeValue{named}")
    if not isinstance(value, dict):
        raise SerializationException(
            f"A value must name its type, as in {{'S': 'text'}}: got {type(value).__name__}"
        )
    typed = {tag: value[tag] for tag in TYPES if value.get(tag) is not None}
    if len(typed) != 1:
        raise ValidationException(TWO_TYPES if typed else NO_TYPE).because(Reason.NOT_ONE_TYPE)
    return typed


def _check_set(tag: str, sent: Any, rules: Rules) -> tuple[Value, int]:
    if not sent:
        raise ValidationException(INVALID + _EMPTY_SET[tag])
    if None in sent:
        raise ValidationException(INVALID + _NULL_MEMBER[tag])
    kind = tag[0]
    values = [{kind: member} for member in sent]
    size = _check_members(values, enumerate(values), rules, 0, 0)
    members = [value[kind] for value in values]
    if len(set(members)) < len(members):
        raise ValidationException(INVALID + _duplicates_message(tag, members, rules.legacy_wording))
    return sorted_set(tag, members), size


def _duplicates_message(tag: str, members: list[Any], legacy_wording: bool) -> str:
    """AWS sorts the members before the first repeat, and lists the rest as sent (recorded)."""
    if tag == "NS":
        return "Input collection contains duplicates" + ("" if legacy_wording else ".")
    if not legacy_wording:
        seen: set[Any] = set()
        while members[len(seen)] not in seen:
            seen.add(members[len(seen)])
        members = sorted(seen) + members[len(seen) :]
    texts = members if tag == "SS" else [b64encode(member).decode() for member in members]
    listed = (", " if legacy_wording or tag == "SS" else ",").join(
        t if legacy_wording else f'"{t}"' for t in texts
    )
    return f"Input collection [{listed}]{'' if tag == 'SS' else 'of type BS'} contains duplicates."
