"""Tells what a JSON file holds, and finds the records in it."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

from partiql.engine.values.model import Item, Json, Value
from partiql.engine.values.plain import from_python
from partiql.engine.values.validation import check_item
from partiql.formats.datasets import Batch, Dataset, Keys, batched
from partiql.formats.definitions import description_in, key_definition, table_from, tables_in
from partiql.formats.errors import ContentError, shown
from partiql.formats.files import RecordTooLong, Source
from partiql.formats.json_blocks import read_array, read_lines
from partiql.formats.json_cursor import Cursor, Step, open_json
from partiql.formats.records import (
    RESPONSE_MEMBERS,
    choose_check,
    converted,
    refuse_other_than_items,
    typed_value,
    unwrapped,
)

Finder = Callable[[Cursor], Iterator[Any]]
"""Consumes one of a file's top-level values, and gives the records in it."""

_PAGE_MEMBERS = {"Items", "Count", "ScannedCount", "LastEvaluatedKey", "NextToken"}
_PAGE_MEMBERS |= RESPONSE_MEMBERS


def read(source: Source) -> list[Dataset]:
    def dataset(find: Finder | None, table: str | None = None) -> Dataset:
        return Dataset(source, partial(_batches, source, find), table)

    def defined(description: Json, find: Finder) -> Dataset:
        return replace(table_from(source, description), batches=dataset(find).batches)

    if source.options.format == "jsonl":
        return [dataset(None)]
    first, is_alone = _first_value(source)
    match first:
        case [record, *_]:
            refuse_other_than_items(record)
        case dict() if _is_page(first):
            return [dataset(_page)]
        case {"RequestItems": dict(requests)} if _is_batch(requests):
            names = _table_names(source, "RequestItems")
            return [dataset(_at(["RequestItems", name, ...]), name) for name in names]
        case dict() if _is_batch(first):
            return [dataset(_at([name, ...]), name) for name in _table_names(source)]
        case dict() if is_alone and is_model(first):
            return tables_in_model(source, first)
        case {"Items": list()} if description := description_in(first):
            return [defined(description, _at(["Items", ...]))]
        case dict() if is_alone and (tables := tables_in(source, first)):
            return tables
        case dict() if (description := description_in(first)) and (find := _rest(source)):
            return [defined(description, find)]
        case _:
            refuse_other_than_items(first)
    return [dataset(None)]


def _batches(source: Source, find: Finder | None, keys: Keys) -> Iterator[Batch]:
    """Without `find`, the file is a run of records or of arrays of them."""
    with closing(_records(source, find or Cursor.elements)) as records:
        first: Json = next((record for record in records if unwrapped(record)), {})
    check = choose_check(unwrapped(first), keys, source.options.format == "dynamodb-json")
    line: int | None = 1
    given: int | None = 0
    if find is None:
        arguments = source, unwrapped(first) is not first, check
        with open_json(source) as cursor:
            is_array = cursor.peek() == "["
        if is_array:
            given = yield from read_array(*arguments)
        else:
            line = yield from read_lines(*arguments)
    if line is not None and given is not None:
        rest = islice(_records(source, find or Cursor.elements, line), given, None)
        yield from batched(source, map(unwrapped, rest), check)


def _rest(source: Source) -> Finder | None:
    """Finds the items after a definition. If another follows, they are items themselves."""
    with open_json(source) as cursor:
        cursor.skip()
        try:
            second = cursor.value() if cursor.peek() == "{" else {}
        except RecordTooLong:
            second = {"Items": []}  # Only a page can be so long.
    if description_in(second):
        return None
    find = _page if isinstance(second, dict) and _is_page(second) else Cursor.elements

    def after_definition(cursor: Cursor) -> Iterator[Any]:
        cursor.skip()
        while cursor.peek():
            yield from find(cursor)

    return after_definition


def _first_value(source: Source) -> tuple[Any, bool]:
    """Enough of the first value to know the file by, and whether that is all of the file."""
    try:
        with open_json(source) as cursor:
            if cursor.peek() != "{":
                return list(islice(cursor.elements(), 1 if cursor.peek() else 0)), False
            return cursor.value(), not cursor.peek()
    except RecordTooLong:
        with open_json(source) as cursor:
            if cursor.peek() != "{":
                raise
            return cursor.beginning(), False


def _records(source: Source, find: Finder, line: int = 1) -> Generator[Any, None, None]:
    with open_json(source, line) as cursor:
        while cursor.peek():
            yield from find(cursor)


def _at(path: list[Step]) -> Finder:
    return lambda cursor: cursor.values_at(path)


def _is_page(value: Json) -> bool:
    return isinstance(value.get("Items"), list) and value.keys() <= _PAGE_MEMBERS


def _page(cursor: Cursor) -> Iterator[Any]:
    for name in cursor.entries():
        if name == "Items":
            yield from cursor.values_at([...])
        elif name in _PAGE_MEMBERS:
            cursor.value()
        else:
            raise ContentError(f"the file began as scan output, which has no {shown(str(name))}")


def _is_batch(requests: Json) -> bool:
    if not all(isinstance(listed, list) for listed in requests.values()):
        return False
    return any(
        isinstance(request, dict) and request.keys() & {"PutRequest", "DeleteRequest"}
        for listed in requests.values()
        for request in listed[:1]
    )


def _table_names(source: Source, wrapper: str | None = None) -> list[str]:
    """The tables of all the batch-write-item requests in the file."""

    def tables(cursor: Cursor) -> Iterator[str]:
        for name in cursor.entries():
            cursor.skip()
            yield str(name)

    def wrapped_tables(cursor: Cursor) -> Iterator[str]:
        for name in cursor.entries():
            if name == wrapper:
                yield from tables(cursor)
            elif not isinstance(cursor.value(), str):
                raise ContentError(f"a request's tables belong in {wrapper}")

    return list(dict.fromkeys(_records(source, wrapped_tables if wrapper else tables)))


# A NoSQL Workbench model holds tables, with the items of each and of its facets.


class _Attribute(Struct):
    AttributeName: str
    AttributeType: str


class _KeyAttributes(Struct):
    PartitionKey: _Attribute
    SortKey: _Attribute | None = None

    def definition(self) -> Json:
        parts = filter(None, (self.PartitionKey, self.SortKey))
        return key_definition((part.AttributeName, part.AttributeType) for part in parts)


class _Index(Struct):
    IndexName: str
    KeyAttributes: _KeyAttributes
    Projection: Json = msgspec.field(default_factory=lambda: {"ProjectionType": "ALL"})


class _Table(Struct):
    TableName: str
    KeyAttributes: _KeyAttributes
    GlobalSecondaryIndexes: list[_Index] = []
    BillingMode: str | None = None
    ProvisionedCapacitySettings: Json = {}


def is_model(document: Json) -> bool:
    return "ModelName" in document and isinstance(document.get("DataModel"), list)


def tables_in_model(source: Source, model: Json) -> list[Dataset]:
    source.line = 0
    try:
        tables = msgspec.convert(model["DataModel"], list[_Table])
    except msgspec.ValidationError as error:
        raise ContentError(f"cannot read a table's definition: {error}") from None
    return [
        replace(table_from(source, _description(table)), batches=partial(_model_batches, source, n))
        for n, table in enumerate(tables)
    ]


def _description(table: _Table) -> Json:
    """The table as create-table takes it. A model gives its indexes the table's capacity."""
    capacity = {
        "ProvisionedThroughput": table.ProvisionedCapacitySettings.get("ProvisionedThroughput")
    }
    own = table.KeyAttributes.definition() | capacity
    indexes: list[Json] = [
        index.KeyAttributes.definition()
        | {"IndexName": index.IndexName, "Projection": index.Projection, **capacity}
        for index in table.GlobalSecondaryIndexes
    ]
    attributes = {
        tuple(attribute.values()): attribute
        for part in (own, *indexes)
        for attribute in part["AttributeDefinitions"]
    }
    return own | {
        "TableName": table.TableName,
        "BillingMode": table.BillingMode,
        "AttributeDefinitions": list(attributes.values()),
        "GlobalSecondaryIndexes": indexes,
    }


def _model_batches(source: Source, position: int, keys: Keys) -> Iterator[Batch]:
    return batched(source, _model_items(source, position), check_item)


def _model_items(source: Source, position: int) -> Iterator[Item]:
    """An item that several facets show is given once."""
    seen = set()
    for record in _model_records(source, position):
        item = converted(unwrapped(record), _model_value)
        if (spelling := repr(sorted(item.items()))) not in seen:
            seen.add(spelling)
            yield item


def _model_value(value: Any) -> Value:
    """Workbench saves a map or a list as it was typed in: with types, without, or with its own."""
    try:
        return typed_value(value)
    except ContentError:
        match value:
            case {"M": {"M": dict()} as inner} | {"L": {"L": list()} as inner} if len(inner) == 1:
                return _model_value(inner)
            case {"M": dict(members)} if len(value) == 1:
                return {"M": {name: _model_member(member) for name, member in members.items()}}
            case {"L": list(elements)} if len(value) == 1:
                return {"L": list(map(_model_member, elements))}
        raise


def _model_member(value: Any) -> Value:
    try:
        return _model_value(value)
    except ContentError:
        return from_python(value)


def _model_records(source: Source, position: int) -> Iterator[Any]:
    holders: list[list[Step]] = [[], ["TableFacets", ...]]
    for holder in holders:
        with open_json(source) as cursor:
            yield from cursor.values_at(["DataModel", position, *holder, "TableData", ...])
