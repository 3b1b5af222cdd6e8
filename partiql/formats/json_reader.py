"""Reads JSON files: tells what one holds, finds its records, and decodes them in blocks."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from decimal import Decimal
from functools import partial
from itertools import islice, repeat
from operator import attrgetter, is_
from typing import Any, TypedDict

from msgspec import Raw, defstruct
from msgspec.json import Decoder, encode
from msgspec.structs import replace

from partiql.engine.errors import DynamoDBError
from partiql.engine.values.model import Json, Value
from partiql.engine.values.numbers import is_normal
from partiql.engine.values.plain import MISSING, MissingType, check_plain_item, from_python, load
from partiql.engine.values.validation import STORED, check_item, check_values
from partiql.formats.datasets import (
    ColumnBatch,
    Content,
    Dataset,
    ItemCheck,
    Keys,
    SizedItem,
    check_record,
    check_records,
    is_storable,
)
from partiql.formats.definitions import description_in, model_description, table_from
from partiql.formats.errors import CHANGES, INCREMENTAL, ContentError, shown
from partiql.formats.files import InputFile, RecordTooLong
from partiql.formats.json_values import (
    PIPELINE_TAGS,
    TAGS,
    JsonCursor,
    JsonStep,
    binary,
    looks_typed,
    open_json,
    typed_value,
)

Finder = Callable[[JsonCursor], Iterator[Any]]
"""Consumes one of a file's top-level values, and gives the records in it."""

_WRAPPERS = frozenset({"Item", "PutRequest", "DeleteRequest"})
"""The members that can stand around a record's attributes."""
_RESPONSE_MEMBERS = {"ConsumedCapacity", "ResponseMetadata", "$metadata"}
"""What the AWS CLI and the SDKs put beside the data of a response."""
_PAGE_MEMBERS = {"Items", "Count", "ScannedCount", "LastEvaluatedKey", "NextToken"}
_PAGE_MEMBERS |= _RESPONSE_MEMBERS
_TEMPLATE_MEMBERS = {"AWSTemplateFormatVersion", "Resources", "resources"}


def read(source: InputFile) -> list[Dataset]:
    def dataset(find: Finder | None = None, table: str | None = None) -> Dataset:
        return Dataset(source, partial(_content, source, find), table)

    def defined(description: Json, find: Finder) -> Dataset:
        return replace(table_from(source, description), content=dataset(find).content)

    if source.options.format == "jsonl":
        return [dataset()]
    first, is_whole_file = _first_value(source)
    match first:
        case [record, *_]:
            _refuse_other_than_items(record)
        case dict() if _is_page(first):
            return [dataset(_page)]
        case {"RequestItems": dict(requests)} if _is_batch_write(requests):
            names = _table_names(source, _tables_of_request)
            return [dataset(_at("RequestItems", name, ...), name) for name in names]
        case dict() if _is_batch_write(first):
            return [dataset(_at(name, ...), name) for name in _table_names(source, _member_names)]
        case {"ModelName": _, "DataModel": list(tables)} if is_whole_file:
            return [_model_table(source, n, table) for n, table in enumerate(tables)]
        case {"Items": list()} if description := description_in(first):
            return [defined(description, _at("Items", ...))]
        case dict() if is_whole_file and (description := description_in(first)):
            return [table_from(source, description)]
        case dict() if is_whole_file and (datasets := _template_tables(source, first)):
            return datasets
        case dict() if (description := description_in(first)) and (find := _later_items(source)):
            return [defined(description, find)]
        case _:
            _refuse_other_than_items(first)
    return [dataset()]


def _first_value(source: InputFile) -> tuple[Any, bool]:
    """Enough of the first value to tell the kind of file, and whether it is the whole file."""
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


def _refuse_other_than_items(record: Any) -> None:
    """Refuse the kinds of file whose records could be mistaken for items."""
    match record:
        case {"Keys": dict(), "Metadata": dict()} if _has_only_maps(record):
            raise ContentError(INCREMENTAL)
        case {"Records": [{"dynamodb": {"Keys": _}}, *_]} | {"eventID": _, "dynamodb": {"Keys": _}}:
            raise ContentError(f"this is a stream's output, which {CHANGES}")
        case {"DeleteRequest": dict(), **rest} if not rest:
            raise ContentError(f"this is a DeleteRequest, so the file {CHANGES}")
        case {"Statement": str(), **rest} if rest.keys() <= {"Parameters"}:
            raise ContentError("this file holds PartiQL statements rather than items")
        case {"TransactItems": list(), **rest} if not rest:
            raise ContentError(f"this is a transaction, which {CHANGES}")


def _has_only_maps(record: Json) -> bool:
    return all(isinstance(value, dict) for value in record.values())


def _template_tables(source: InputFile, document: Json) -> list[Dataset]:
    if _TEMPLATE_MEMBERS.isdisjoint(document):
        return []
    from partiql.formats.templates import tables_in_template

    return tables_in_template(source, document)


# Finding the records.


def _records(source: InputFile, find: Finder, line: int = 1) -> Generator[Any, None, None]:
    with open_json(source, line) as cursor:
        while cursor.peek():
            yield from find(cursor)


def _at(*path: JsonStep) -> Finder:
    return lambda cursor: cursor.values_at(path)


def _is_page(value: Json) -> bool:
    return isinstance(value.get("Items"), list) and value.keys() <= _PAGE_MEMBERS


def _page(cursor: JsonCursor) -> Iterator[Any]:
    for name in cursor.entries():
        if name == "Items":
            yield from cursor.values_at([...])
        elif name in _PAGE_MEMBERS:
            cursor.value()
        else:
            raise ContentError(f"the file began as scan output, which has no {shown(str(name))}")


def _later_items(source: InputFile) -> Finder | None:
    """Finds the items that follow a table's definition.

    None if a second definition follows, since the file is then a list of definitions to be queried.
    """
    with open_json(source) as cursor:
        cursor.skip()
        try:
            second = cursor.value() if cursor.peek() == "{" else {}
        except RecordTooLong:
            second = {"Items": []}  # Only a page of scan output can be so long.
    find = _page if isinstance(second, dict) and _is_page(second) else JsonCursor.elements

    def after_definition(cursor: JsonCursor) -> Iterator[Any]:
        cursor.skip()
        while cursor.peek():
            yield from find(cursor)

    return None if description_in(second) else after_definition


def _is_batch_write(requests: Json) -> bool:
    return all(isinstance(listed, list) for listed in requests.values()) and any(
        isinstance(request, dict) and request.keys() & {"PutRequest", "DeleteRequest"}
        for listed in requests.values()
        for request in listed[:1]
    )


def _table_names(source: InputFile, find: Finder) -> list[str]:
    return list(dict.fromkeys(_records(source, find)))


def _member_names(cursor: JsonCursor) -> Iterator[str]:
    for name in cursor.entries():
        cursor.skip()
        yield str(name)


def _tables_of_request(cursor: JsonCursor) -> Iterator[str]:
    for name in cursor.entries():
        if name == "RequestItems":
            yield from _member_names(cursor)
        elif not isinstance(cursor.value(), str):
            raise ContentError("a request's tables belong in RequestItems")


# Making items of the records.


def _content(source: InputFile, find: Finder | None, keys: Keys) -> Content:
    """Without `find`, the file is a series of records, or of arrays of records."""
    with closing(_records(source, find or JsonCursor.elements)) as records:
        first: Json = next(filter(_unwrapped, records), {})
    tags = _type_tags(_unwrapped(first), keys, source.options.format == "dynamodb-json")
    binary_keys = [name for name, kind in keys.types.items() if kind == "B"]
    check: ItemCheck = partial(_check_plain, binary_keys) if binary_keys else check_plain_item
    check = partial(_check_typed, tags) if tags else check
    rest: tuple[int, int] | None = 1, 0
    if find is None and source.is_utf8:
        with open_json(source) as cursor:
            is_array = cursor.peek() == "["
        reader = _BlockReader(source, _unwrapped(first) is not first, tags, check)
        rest = yield from reader.array() if is_array else reader.lines()
    if rest:
        line, skipped = rest
        remaining = islice(_records(source, find or JsonCursor.elements, line), skipped, None)
        yield from (check_record(_unwrapped(record), check) for record in remaining)


def _unwrapped(record: Any) -> Any:
    """A record's attributes, without any `Item` or `PutRequest` around them."""
    if not isinstance(record, dict):
        raise ContentError('an item must be an object, such as {"id": 1}')
    if len(record) == 1 and isinstance(request := record.get("PutRequest"), dict):
        record = request
    item = record.get("Item")
    if isinstance(item, dict) and (len(record) == 1 or len(record.keys() - _RESPONSE_MEMBERS) == 1):
        # {"Item": {"S": "a"}} is a whole item, whose key happens to be named Item.
        is_key = len(item) == 1 and any(type(item.get(tag)) is str for tag in "SNB")
        return record if is_key else item
    if len(record) == 1 and "DeleteRequest" in record:
        _refuse_other_than_items(record)
    return record


def _type_tags(first: Json, keys: Keys, is_typed: bool) -> Mapping[str, str] | None:
    """How the file spells DynamoDB's types, or None if it is plain JSON. The first item decides.

    In an import that is certain: a key is never a map, and a typed item has only maps.
    A query knows no key, so each of the maps must also name a type.
    """
    for tags in (TAGS, PIPELINE_TAGS):
        if all(looks_typed(value, tags) for value in first.values()):
            return tags
    return TAGS if is_typed or (keys.primary and _has_only_maps(first)) else None


def _check_typed(tags: Mapping[str, str], attributes: Json) -> SizedItem:
    return check_item({name: typed_value(value, tags) for name, value in attributes.items()})


def _check_plain(binary_keys: list[str], attributes: Json) -> SizedItem:
    """Plain JSON can only spell a binary key as base64 text."""
    texts = (name for name in binary_keys if type(attributes.get(name)) is str)
    return check_plain_item(attributes | {name: binary(attributes[name]) for name in texts})


# The shortcut for JSON lines and arrays.

_BLOCK_BYTES = 1 << 15
_QUERY_BLOCK_BYTES = 120_000
"""A query keeps little of each line, and its operators work best on many rows at once."""
_LONGEST_LINE = 1 << 19
_FAILURES = (ValueError, ArithmeticError, RecursionError, ContentError, DynamoDBError)
_NODE_BUFFER = b'"Buffer"'
_decode_lines = Decoder(dict, float_hook=Decimal).decode_lines
_split_array = Decoder(list[Raw]).decode


class _TypedValue(TypedDict, total=False):
    """Given this type, msgspec does the work of `typed_value`, base64 included."""

    S: str
    N: str
    B: bytes
    BOOL: bool
    NULL: bool
    L: list["_TypedValue"]
    M: dict[str, "_TypedValue"]
    SS: list[str]
    NS: list[str]
    BS: list[bytes]


class _BlockReader:
    """Decodes many records in one call of msgspec, which is several times as fast as the cursor.

    But msgspec tells no line numbers, overlooks repeated names, and knows neither NaN nor Node's
    buffers. So at the first block that it refuses or might misread, the cursor takes over.
    `lines` and `array` then return the line for it to start at, and how many records to skip.
    """

    def __init__(
        self, source: InputFile, is_wrapped: bool, tags: Mapping[str, str] | None, check: ItemCheck
    ) -> None:
        self._source = source
        self._is_wrapped = is_wrapped
        self._tags = tags
        self._check = check
        typed: Any = dict[str, dict[str, _TypedValue]] if is_wrapped else dict[str, _TypedValue]
        self._decode_typed = Decoder(typed).decode_lines if tags is TAGS else None
        self._fields = {f"a{n}": name for n, name in enumerate(source.options.attributes or ())}
        self._decode_wanted = None
        # msgspec raises ValueError for a field whose name JSON has to escape.
        with suppress(ValueError):
            if source.options.attributes is not None:
                self._decode_wanted = Decoder(self._wanted_type(), float_hook=Decimal).decode_lines

    def _wanted_type(self) -> Any:
        """A Struct of the attributes that a query wants. msgspec skips the others."""
        fields: list[Any] = [(field, Any, MISSING) for field in self._fields]
        # A wrapper where none is expected fails to decode, since its value is not null.
        fields += [(name, None, None) for name in _WRAPPERS]
        record = defstruct("record", fields, rename=self._fields, gc=False)
        wrapper = defstruct("wrapper", [("Item", record)], forbid_unknown_fields=True, gc=False)
        return wrapper if self._is_wrapped else record

    def lines(self) -> Generator[SizedItem | ColumnBatch, None, tuple[int, int] | None]:
        line, size = 1, _QUERY_BLOCK_BYTES if self._decode_wanted else _BLOCK_BYTES
        with self._source.content() as content:
            while block := content.read(size):
                block += (rest := content.readline(_LONGEST_LINE))
                lines = range(line, line + block.count(b"\n") + (not block.endswith(b"\n")))
                if len(rest) == _LONGEST_LINE:
                    return line, 0
                if columns := self._columns(block):
                    yield columns
                elif items := self._items(block, lines):
                    yield from items
                else:
                    return line, 0
                line = lines.stop
        return None

    def array(self) -> Generator[ColumnBatch, None, tuple[int, int] | None]:
        """Decodes a JSON array in blocks. It serves only a query that names its attributes, since
        whole items need their line numbers."""
        count = 0
        with self._source.content() as content:
            block = content.read(_QUERY_BLOCK_BYTES)
            while block:
                if more := content.read(_QUERY_BLOCK_BYTES):
                    # Close the array before its last element, which starts the next array.
                    cut = _last_element(block)
                    before, comma, gap = block[:cut].rpartition(b",")
                    if not comma or gap.strip():
                        return 1, count
                    block, more = before + b"]", b"[" + block[cut:] + more
                if not (batch := self._columns(block, is_array=True)):
                    return 1, count
                yield batch
                count, block = count + batch.count, more
        return None

    def _columns(self, block: bytes, is_array: bool = False) -> ColumnBatch | None:
        if not self._decode_wanted:
            return None
        try:
            block = b"\n".join(_split_array(block)) if is_array else block
            records = self._decode_wanted(block)
            records = list(map(attrgetter("Item"), records)) if self._is_wrapped else records
            columns, needs_care = {}, False
            for field, name in self._fields.items():
                values = list(map(attrgetter(field), records))
                kinds = set(map(type, values))
                absent = sum(map(is_, values, repeat(MISSING))) if MissingType in kinds else 0
                # A name that is written more often than it was found may be twice in one record.
                needs_care = needs_care or block.count(encode(name)) > len(values) - absent
                needs_care = needs_care or bool(kinds & {dict, list} and _NODE_BUFFER in block)
                if self._tags:
                    values = _plain_values(values, self._tags)
                elif not is_storable(values):
                    return None
                columns[name] = values
        except _FAILURES:
            return None
        is_sure = not needs_care or _all_records(_decode_lines, block)
        return ColumnBatch(len(records), columns) if is_sure else None

    def _items(self, block: bytes, lines: Sequence[int]) -> Iterator[SizedItem] | None:
        check: ItemCheck = check_item
        records = self._decode_typed and _all_records(self._decode_typed, block)
        if not records:
            records, check = _all_records(_decode_lines, block), self._check
        if len(records) != len(lines):
            texts = block.split(b"\n")
            lines = [line for line, text in zip(lines, texts, strict=False) if text.strip()]
        if len(records) != len(lines):
            return None
        return check_records(self._source, records, lines, check)


def _all_records(decode: Callable[[bytes], list[Json]], block: bytes) -> list[Json]:
    """The unwrapped records of a block of lines; none if the cursor might read them otherwise."""
    with suppress(*_FAILURES):
        records = decode(block)
        # Each member has a colon. If msgspec has dropped one, such as a repeated name, it is gone.
        if _NODE_BUFFER not in block and encode(records).count(b":") == block.count(b":"):
            is_wrapped = not _WRAPPERS.isdisjoint(set().union(*records))
            return list(map(_unwrapped, records)) if is_wrapped else records
    return []


def _plain_values(values: list[Any], tags: Mapping[str, str]) -> list[Any]:
    """A column of DynamoDB JSON as plain values. Most columns have one type, and need no walk."""
    with suppress(TypeError, ValueError):
        (tag,) = set().union(*values)
        contents = [value[tag] for value in values if value]
        kinds = set(map(type, contents)) if len(contents) == len(values) else None
        if (tag, kinds) in (("S", {str}), ("BOOL", {bool})) and tags is TAGS:
            return contents
        if (tag, kinds) == ("N", {str}) and tags is TAGS and all(map(is_normal, contents)):
            return [Decimal(text) if "." in text else int(text) for text in contents]
    typed = [typed_value(value, tags) for value in values if value is not MISSING]
    plain = map(load, check_values(typed, STORED)[0])
    return [MISSING if value is MISSING else next(plain) for value in values]


def _last_element(block: bytes) -> int:
    """Where the last object starts, in an array that is cut short.

    Braces in strings can mislead this, but then the text before that place fails to decode.
    """
    depth, end = block.count(b"{") - block.count(b"}"), len(block)
    while (start := block.rfind(b"{", 0, end)) > 0:
        depth, end = depth + block.count(b"}", start, end) - 1, start
        if depth == 0:
            return start
    return 0


# A NoSQL Workbench model holds tables, with the items of each table and of its facets.


def _model_table(source: InputFile, position: int, table: Any) -> Dataset:
    def items(keys: Keys) -> Content:
        """An item that several facets show is given once."""
        seen = set()
        for facets in ((), ("TableFacets", ...)):
            for record in _records(source, _at("DataModel", position, *facets, "TableData", ...)):
                item, size = check_record(_unwrapped(record), _check_model_item)
                if (text := repr(sorted(item.items()))) not in seen:
                    seen.add(text)
                    yield item, size

    source.line = 0
    return replace(table_from(source, model_description(table)), content=items)


def _check_model_item(attributes: Json) -> SizedItem:
    return check_item({name: _model_value(value) for name, value in attributes.items()})


def _model_value(value: Any, may_be_plain: bool = False) -> Value:
    """Workbench saves a map or list as it was typed in.

    So its members may be plain, or its type may be given twice, as in `{"M": {"M": {...}}}`.
    """
    try:
        return typed_value(value)
    except ContentError:
        match value:
            case {"M": {"M": dict()} as inner} | {"L": {"L": list()} as inner} if len(inner) == 1:
                return _model_value(inner)
            case {"M": dict(members)} if len(value) == 1:
                return {"M": {name: _model_value(v, True) for name, v in members.items()}}
            case {"L": list(elements)} if len(value) == 1:
                return {"L": [_model_value(element, True) for element in elements]}
        if may_be_plain:
            return from_python(value)
        raise
