"""CREATE, DROP, SHOW and DESCRIBE, as DynamoDB's table operations."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from partiql.engine.dynamodb.definitions import VECTOR, key_types
from partiql.engine.dynamodb.partiql.dialect import table_and_index
from partiql.engine.dynamodb.partiql.prepare import find_index, find_table
from partiql.engine.errors import ResourceInUseException, ResourceNotFoundException, refuse
from partiql.engine.expressions.operators import TYPE_NAMES
from partiql.engine.tables.backend import Backend
from partiql.engine.tables.schema import TYPE_WORDS, Index, KeyAttribute, Table, VectorIndex
from partiql.engine.values.model import Item, Json, type_of
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Path
from partiql.grammar.tokens import quote_name

KINDS = {
    ast.CreateTable: "CREATE TABLE",
    ast.CreateIndex: "CREATE INDEX",
    ast.DropTable: "DROP TABLE",
    ast.DropIndex: "DROP INDEX",
    ast.ShowTables: "SHOW TABLES",
    ast.ShowCreateTable: "SHOW CREATE TABLE",
    ast.Describe: "DESCRIBE",
}


def run_definition(
    backend: Backend, statement: ast.Definition
) -> tuple[tuple[str, ...], list[Item]]:
    """Run it, and return the columns and rows of its result."""
    columns: tuple[str, ...] = ()
    rows: Iterable[tuple[str, ...]] = ()
    match statement:
        case ast.CreateTable():
            _create_table(backend, statement)
        case ast.CreateIndex():
            _create_index(backend, statement)
        case ast.DropTable(name, if_exists):
            try:
                backend.define("DeleteTable", {"TableName": named_table(backend, name).name})
            except ResourceNotFoundException:
                if not if_exists:
                    raise
        case ast.DropIndex(name, index, if_exists):
            table = named_table(backend, name)
            if table.vector_index(index):
                _update_indexes(backend, table, "Vector", {"Delete": {"IndexName": index}})
            elif table.index(index) or not if_exists:
                find_index(table, index, statement.span)
                _update_indexes(backend, table, "GlobalSecondary", {"Delete": {"IndexName": index}})
        case ast.ShowTables():
            columns, rows = ("name",), zip(backend.table_names())
        case ast.ShowCreateTable(name):
            columns, rows = ("statement",), [(create_table_sql(named_table(backend, name)),)]
        case ast.Describe(name):
            table = named_table(backend, name)
            columns = ("name", "kind", "partition_key", "sort_key", "projection")
            columns += ("vector", "filters") if table.vector_indexes else ()
            rows = [_describe(table, index) for index in (table.primary, *table.all_indexes)]
    items: list[Item] = [
        {column: {"S": text} for column, text in zip(columns, row, strict=False) if text}
        for row in rows
    ]
    return columns, items


def named_table(backend: Backend, name: Path) -> Table:
    return find_table(backend, table_name(name), name.span)


def table_name(name: Path) -> str:
    if name.steps:
        whole = ".".join(map(str, name.parts))
        raise refuse("A table's name is needed here", name.span, f'With a dot, write "{whole}".')
    return table_and_index(name, "")[0]


def _table_request(statement: ast.CreateTable) -> Json:
    primaries = [key for key in statement.keys if key.kind == "PRIMARY"]
    if len(primaries) != 1:
        hint = "For two attributes, write PRIMARY KEY (pk, sk)."
        raise refuse("A table needs one PRIMARY KEY", statement.table.span, hint)
    keyed = [attribute for key in statement.keys for attribute in key.attributes]
    for attribute in statement.attributes:
        if attribute.name not in {other.name for other in keyed}:
            raise refuse(
                f"{attribute.name} is in no key, so its type would not be enforced",
                attribute.span,
                "Declare only key attributes. Items can have any others.",
            )
    request: Json = {
        "TableName": table_name(statement.table),
        "KeySchema": _key_schema(primaries[0]),
        "AttributeDefinitions": _definitions([*statement.attributes, *keyed], {}),
        "BillingMode": "PAY_PER_REQUEST",
    }
    for key in statement.keys:
        if key.name is not None:
            member = VECTOR if key.kind == "VECTOR" else f"{key.kind.title()}SecondaryIndexes"
            request.setdefault(member, []).append(_index(key))
    return request


def _create_table(backend: Backend, statement: ast.CreateTable) -> bool:
    """False if the table was there already, and may be."""
    try:
        backend.define("CreateTable", _table_request(statement))
    except ResourceInUseException as error:
        if not statement.if_not_exists:
            raise error.at(statement.table.span) from None
        return False
    return True


class NewTable:
    """The table of CREATE TABLE AS. A key attribute without a type takes that of the first row."""

    def __init__(self, statement: ast.CreateTable, first: Item | None) -> None:
        keyed = [attribute for key in statement.keys for attribute in key.attributes]
        typed = {a.name for a in (*statement.attributes, *keyed) if a.type}
        found = {
            a.name: replace(a, type=TYPE_WORDS.get(tag := type_of(first[a.name]), tag))
            for a in keyed
            if a.name not in typed and first and a.name in first
        }
        self._statement = replace(statement, attributes=(*statement.attributes, *found.values()))
        request = _table_request(self._statement)
        types = {
            entry["AttributeName"]: entry["AttributeType"]
            for entry in request["AttributeDefinitions"]
        }
        key = [
            KeyAttribute(name := part["AttributeName"], types[name])
            for part in request["KeySchema"]
        ]
        self.table = Table(request["TableName"], Index(None, "", tuple(key[:1]), tuple(key[1:])))

    def create(self, backend: Backend) -> Table | None:
        return (
            backend.describe(self.table.name) if _create_table(backend, self._statement) else None
        )


def with_key(statement: ast.CreateTable, natural: list[ast.Attribute]) -> ast.CreateTable:
    """The definition, with the query's own key if it names none."""
    if any(key.kind == "PRIMARY" for key in statement.keys):
        return statement
    if not natural:
        hint = f"Write CREATE TABLE {quote_name(statement.table.name)} PRIMARY KEY (id) AS ..."
        raise refuse("A table needs one PRIMARY KEY", statement.table.span, hint)
    key = ast.KeyDefinition("PRIMARY", None, tuple(natural[:1]), tuple(natural[1:]))
    return replace(statement, keys=(key, *statement.keys))


def _create_index(backend: Backend, statement: ast.CreateIndex) -> None:
    table, key = named_table(backend, statement.table), statement.index
    if statement.if_not_exists and any(index.name == key.name for index in table.all_indexes):
        return
    definitions = _definitions(list(key.attributes), key_types(table))
    update = {"Create": (index := _index(key))}
    if key.kind == "VECTOR":
        _update_indexes(backend, table, "Vector", update, AttributeDefinitions=definitions)
        return
    units = backend.call("DescribeTable", {"TableName": table.name})["Table"]
    units = units.get("ProvisionedThroughput", {})
    if units.get("ReadCapacityUnits"):
        names = ("ReadCapacityUnits", "WriteCapacityUnits")
        index["ProvisionedThroughput"] = {name: units[name] for name in names}
    _update_indexes(backend, table, "GlobalSecondary", update, AttributeDefinitions=definitions)


def _update_indexes(
    backend: Backend, table: Table, kind: str, update: Json, **more: object
) -> None:
    request = {"TableName": table.name, f"{kind}IndexUpdates": [update], **more}
    backend.define("UpdateTable", request)


def _definitions(attributes: list[ast.Attribute], known: dict[str, str]) -> list[Json]:
    types = dict(known)
    for attribute in (attribute for attribute in attributes if attribute.type):
        tag = TYPE_NAMES.get(attribute.type or "", "").replace("INT", "N")
        if tag not in TYPE_WORDS:
            raise refuse(
                f"A key is a STRING, NUMBER or BINARY, not {attribute.type}", attribute.span
            )
        if types.setdefault(attribute.name, tag) != tag:
            earlier = TYPE_WORDS[types[attribute.name]]
            raise refuse(f"{attribute.name} is already a {earlier}", attribute.span)
    for attribute in attributes:
        if attribute.name not in types:
            hint = f"Write {quote_name(attribute.name)} STRING, NUMBER or BINARY."
            raise refuse(f"{attribute.name} has no type", attribute.span, hint)
    return [{"AttributeName": name, "AttributeType": tag} for name, tag in types.items()]


def _key_schema(key: ast.KeyDefinition) -> list[Json]:
    return [
        {"AttributeName": attribute.name, "KeyType": role}
        for role, attributes in (("HASH", key.partition), ("RANGE", key.sort))
        for attribute in attributes
    ]


def _index(key: ast.KeyDefinition) -> Json:
    projection: Json = {"ProjectionType": key.projection}
    if key.included:
        projection["NonKeyAttributes"] = list(key.included)
    index = {"IndexName": key.name, "Projection": projection}
    if not isinstance(key, ast.VectorDefinition):
        return index | {"KeySchema": _key_schema(key)}
    elements = [
        {"AttributeName": attribute.name, "SearchSchemaElementType": role}
        for role, attributes in (("HASH", key.partition), ("INLINE_FILTER", key.filters))
        for attribute in attributes
    ]
    return index | {
        "VectorAttribute": {"AttributeName": key.attribute},
        "Dimensions": key.dimensions,
        "DistanceFunction": key.distance,
        **({"SearchSchema": elements} if elements else {}),
    }


def create_table_sql(table: Table) -> str:
    lines = [_typed([KeyAttribute(name, tag)]) for name, tag in key_types(table).items()]
    lines.append(f"PRIMARY KEY {_index_sql(table.primary, _names)}")
    lines += [
        f"{_kind(index).upper()} {quote_name(str(index.name))} {_index_sql(index, _names)}"
        for index in table.all_indexes
    ]
    body = ",\n".join(f"    {line}" for line in lines)
    return f"CREATE TABLE {quote_name(table.name)} (\n{body}\n)"


def create_index_sql(table: Table, index: Index) -> str:
    kind = "VECTOR INDEX" if isinstance(index, VectorIndex) else "INDEX"
    name = f"{quote_name(str(index.name))} ON {quote_name(table.name)}"
    return f"CREATE {kind} {name} {_index_sql(index, _typed)}"


def _index_sql(index: Index, listed: Callable[[Iterable[KeyAttribute]], str]) -> str:
    """What follows an index's name. `listed` writes attributes with their types or without."""
    partition = listed(index.partition)
    if isinstance(index, VectorIndex):
        parts = [f"({_vector(index)}) USING {index.distance}"]
        parts += [f"PARTITION BY ({partition})"] if partition else []
        parts += [f"FILTER ({listed(index.filters)})"] if index.filters else []
    else:
        partition = f"({partition})" if len(index.partition) > 1 else partition
        parts = [f"({partition}, {listed(index.sort)})" if index.sort else f"({partition})"]
    parts += [f"PROJECT {_projection(index)}"] if index.projection != "ALL" else []
    return " ".join(parts)


def _describe(table: Table, index: Index) -> tuple[str, ...]:
    keys = _typed(index.partition), _typed(index.sort)
    if index.name is None:
        return table.name, "table", *keys
    row = index.name, _kind(index), *keys, _projection(index)
    if isinstance(index, VectorIndex):
        return *row, f"{_vector(index)} {index.distance}", _typed(index.filters)
    return row


def _kind(index: Index) -> str:
    kind = "vector" if isinstance(index, VectorIndex) else "local" if index.local else "global"
    return f"{kind} index"


def _vector(index: VectorIndex) -> str:
    return f"{quote_name(index.attribute)} VECTOR({index.dimensions})"


def _names(attributes: Iterable[KeyAttribute]) -> str:
    return ", ".join(quote_name(attribute.name) for attribute in attributes)


def _typed(attributes: Iterable[KeyAttribute]) -> str:
    return ", ".join(f"{quote_name(a.name)} {TYPE_WORDS[a.type]}" for a in attributes)


def _projection(index: Index) -> str:
    if index.included:
        return f"({', '.join(map(quote_name, index.included))})"
    return "ALL" if index.projection == "ALL" else "KEYS"
