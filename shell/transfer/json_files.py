"""Tells what a JSON file holds, and finds the records in it."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from partiql.shell.transfer.datasets import Dataset, Json, Options
from partiql.shell.transfer.definitions import tables_in
from partiql.shell.transfer.errors import ContentError, shown
from partiql.shell.transfer.json_text import Cursor, Step, open_json
from partiql.shell.transfer.records import RESPONSE_MEMBERS, items_from, refuse_other_than_items
from partiql.shell.transfer.sources import RecordTooLong, Source
from partiql.shell.transfer.workbench import is_model, tables_in_model

Finder = Callable[[Cursor], Iterator[Any]]
"""Consumes one of a file's top-level values, and gives the records in it."""

_PAGE_MEMBERS = {"Items", "Count", "ScannedCount", "LastEvaluatedKey", "NextToken"}
_PAGE_MEMBERS |= RESPONSE_MEMBERS


def read_json(source: Source, options: Options) -> list[Dataset]:
    def dataset(find: Finder, table: str | None = None) -> Dataset:
        typed = options.format == "dynamodb-json"
        return Dataset(source, lambda keys: items_from(_records(source, find), keys, typed), table)

    if options.format == "jsonl":
        return [dataset(Cursor.elements)]
    first, is_alone = _first_value(source)
    match first:
        case [record, *_]:
            refuse_other_than_items(record)
        case {"Items": list()} if first.keys() <= _PAGE_MEMBERS:
            return [dataset(_page)]
        case {"RequestItems": dict(requests)} if _is_batch(requests):
            names = _table_names(source, "RequestItems")
            return [dataset(_at(["RequestItems", name, ...]), name) for name in names]
        case dict() if _is_batch(first):
            return [dataset(_at([name, ...]), name) for name in _table_names(source)]
        case dict() if is_alone and is_model(first):
            return tables_in_model(source, first)
        case dict() if is_alone and (tables := tables_in(source, first)):
            return tables
        case _:
            refuse_other_than_items(first)
    return [dataset(Cursor.elements)]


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


def _records(source: Source, find: Finder) -> Iterator[Any]:
    with open_json(source) as cursor:
        while cursor.peek():
            yield from find(cursor)


def _at(path: list[Step]) -> Finder:
    return lambda cursor: cursor.values_at(path)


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
