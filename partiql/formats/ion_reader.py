"""Reads the Ion text of an export to S3."""

import re
from collections.abc import Iterator
from typing import Any

from partiql.engine.values.model import Value
from partiql.engine.values.plain import from_python
from partiql.engine.values.validation import check_item
from partiql.formats.datasets import Dataset, SizedItem, check_record
from partiql.formats.errors import INCREMENTAL, ContentError, TransferError, shown
from partiql.formats.files import ION_RECORD_START, InputFile, RecordMeter, lines_of

try:
    from amazon.ion import simpleion
    from amazon.ion.core import IonType
    from amazon.ion.exceptions import IonException
    from amazon.ion.simple_types import is_null
except ImportError:
    raise TransferError('Ion files need the extra "ion": run pip install amazon.ion') from None

_STRING_OR_BLOB = re.compile(r'"(?:[^"\\]++|\\.)*+"?|\{\{[^}]*+')
_has_endless_number = re.compile(r"\b[0-9]\w{300}").search
_SETS = {f"$dynamodb_{tag}S": tag for tag in "SNB"}


def read(source: InputFile) -> list[Dataset]:
    first: Any = next(_records(source), None)
    if _is_struct(first) and _is_struct(change := first.get("Record")) and "Keys" in change:
        raise ContentError(INCREMENTAL)
    return [Dataset(source, lambda keys: map(_item, _records(source)))]


def _records(source: InputFile) -> Iterator[Any]:
    for text in _record_texts(source):
        # The library takes minutes to refuse a very long integer.
        if _has_endless_number(text) and _has_endless_number(_STRING_OR_BLOB.sub("", text)):
            raise ContentError("a number has far more digits than DynamoDB allows")
        try:
            yield from simpleion.loads(
                text, single_value=False, text_buffer_size_limit=4 * len(text) + 4096
            )
        except (IonException, ValueError, StopIteration) as error:
            raise ContentError(f"not valid Ion: {str(error).strip()}") from None


def _record_texts(source: InputFile) -> Iterator[str]:
    """The file, cut where a line starts a record, since the library tells no line numbers."""
    lines: list[str] = []
    meter, source.line = RecordMeter(), 1
    with source.text() as text:
        for number, line in enumerate(lines_of(text), 1):
            if lines and ION_RECORD_START.match(line):
                yield "".join(lines)
                lines, meter, source.line = [], RecordMeter(), number
            lines.append(line)
            meter.add(line)
    yield "".join(lines)


def _item(record: Any) -> SizedItem:
    if not _is_struct(record):
        raise ContentError("an item must be a struct, such as {Item:{id:1.}}")
    members = _members(record)
    is_wrapper = members.keys() == {"Item"} and _is_struct(members["Item"])
    return check_record(_members(members["Item"]) if is_wrapper else members, _check)


def _check(members: dict[str, Any]) -> SizedItem:
    return check_item({name: _value(member) for name, member in members.items()})


def _is_struct(ion: Any) -> bool:
    return not is_null(ion) and ion.ion_type is IonType.STRUCT


def _members(struct: Any) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, value in struct.items():
        if not isinstance(name, str):
            raise ContentError("an attribute has no name")
        if name in members:
            raise ContentError("it appears twice in one struct", name)
        members[name] = value
    return members


def _value(ion: Any) -> Value:
    if is_null(ion):
        return {"NULL": True}
    if ion.ion_annotations:
        return _set(str(ion.ion_annotations[0].text), ion)
    match ion.ion_type:
        case IonType.STRUCT:
            return {"M": {name: _value(member) for name, member in _members(ion).items()}}
        case IonType.LIST:
            return {"L": list(map(_value, ion))}
        case IonType.BOOL:
            return {"BOOL": bool(ion)}
        case IonType.STRING:
            return {"S": str(ion)}
        case IonType.DECIMAL | IonType.INT | IonType.FLOAT | IonType.BLOB:
            return from_python(ion)
    raise ContentError(f"DynamoDB has no type for an Ion {ion.ion_type.name.lower()}")


def _set(annotation: str, ion: Any) -> Value:
    if (tag := _SETS.get(annotation)) is None:
        raise ContentError(f"DynamoDB has no type for the annotation {shown(annotation)}")
    members = list(map(_value, ion)) if ion.ion_type is IonType.LIST else [{}]
    if not all(tag in member for member in members):
        raise ContentError(f"{annotation} must be a list of values of the type {tag}")
    return {f"{tag}S": [member[tag] for member in members]}
