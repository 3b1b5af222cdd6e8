"""Runs the statements that define or describe tables, views and attached databases.

A table is changed by DynamoDB's own operations, so CREATE TABLE becomes a CreateTable request. The
end of the file goes the other way, and writes a table's definition as SQL.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from functools import partial

from msgspec.structs import replace

from partiql.engine.dynamodb.definitions import (
    GLOBAL,
    INDEX_UPDATES,
    VECTOR,
    key_types,
    table_from_description,
)
from partiql.engine.dynamodb.operations.registry import find_operation
from partiql.engine.dynamodb.partiql.dialect import table_and_index
from partiql.engine.dynamodb.partiql.plans import find_index
from partiql.engine.errors import (
    DynamoDBError,
    ResourceInUseException,
    ResourceNotFoundException,
    refuse,
)
from partiql.engine.executor.run import MAIN, TEMP, Outside, Run
from partiql.engine.executor.sources import TableSource
from partiql.engine.expressions.operators import TYPE_NAMES
from partiql.engine.planner import catalog
from partiql.engine.storage.memory import MemoryStore
from partiql.engine.storage.transactions import DEFAULT_TIMEOUT
from partiql.engine.tables.backend import Backend
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import (
    ROW_NUMBER,
    TYPE_WORDS,
    Index,
    KeyAttribute,
    Table,
    VectorIndex,
)
from partiql.engine.values.model import NULL, Item, Json, type_of
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Constant, Literal, Option, Parameter, Path, walk
from partiql.grammar.printer import entry_to_sql, key_to_sql, statement_to_sql
from partiql.grammar.tokens import quote_name, unquote

_STREAM_VIEWS = ("NEW_AND_OLD_IMAGES", "NEW_IMAGE", "OLD_IMAGE", "KEYS_ONLY")


def kind_of(statement: ast.Definition) -> str:
    """The statement's first words, such as `DROP TABLE` for an `ast.DropTable`."""
    if isinstance(statement, ast.CreateTable) and statement.is_temporary:
        return "CREATE TEMP TABLE"
    return " ".join(re.findall("[A-Z][a-z]+", type(statement).__name__)).upper()


def run_definition(run: Run, statement: ast.Definition) -> tuple[tuple[str, ...], list[Item]]:
    """Runs the statement, and gives the columns and rows of its result."""
    columns: tuple[str, ...] = ()
    rows: Iterable[tuple[str, ...]] = ()
    match statement:
        case ast.ShowTables():
            columns, rows = ("name",), zip(_all_names(run))
        case ast.ShowCreateTable(name) if not name.steps and name.name in run.workspace.views:
            columns, rows = ("statement",), [(_create_view_sql(run.workspace.views[name.name]),)]
        case ast.ShowCreateTable(name):
            table = named_table(run, name).table
            columns, rows = ("statement",), [(create_table_sql(table),)]
        case ast.Describe(name):
            table = named_table(run, name).table
            columns = ("name", "kind", "partition_key", "sort_key", "projection")
            columns += ("vector", "filters") if table.vector_indexes else ()
            rows = [_describe(table, index) for index in (table.primary, *table.all_indexes)]
        case _:
            _change(run, statement)
            run.workspace.plans.clear()  # A name in a cached plan may now stand for something else.
    items: list[Item] = [
        {column: {"S": text} for column, text in zip(columns, row, strict=False) if text}
        for row in rows
    ]
    return columns, items


def _change(run: Run, statement: ast.Definition) -> None:
    match statement:
        case ast.CreateTable():
            if statement.like:
                model = named_table(run, statement.like).table
                if model.is_keyless and not statement.is_temporary:
                    hint = "Write CREATE TEMP TABLE, or define the new table's key yourself."
                    raise refuse("That temporary table has no key", statement.like.span, hint)
                keys = tuple(index.as_written() for index in (model.primary, *model.all_indexes))
                statement = replace(statement, keys=keys)
            database, statement = placed(run, statement)
            statement = with_key(statement, []) if statement.is_temporary else statement
            _create_table(run.backend_of(database), statement)
        case ast.CreateIndex(name):
            _create_index(*_changed_table(run, name), statement)
        case ast.AlterTable(name, settings):
            _alter_table(*_changed_table(run, name), settings)
        case ast.DropTable(name, if_exists):
            with suppress(ResourceNotFoundException) if if_exists else nullcontext():
                backend, table = _changed_table(run, name)
                backend.define("DeleteTable", {"TableName": table.name})
        case ast.DropIndex(name, index, if_exists):
            backend, table = _changed_table(run, name)
            if table.vector_index(index) or table.index(index):
                kind = GLOBAL if table.index(index) else VECTOR
                _update_indexes(backend, table, kind, {"Delete": {"IndexName": index}})
            elif not if_exists:
                find_index(table, index, statement.span)  # This raises the error, with a hint.
        case ast.CreateView():
            _create_view(run, statement)
        case ast.DropView(view, if_exists):
            if run.workspace.views.pop(view, None) is None and not if_exists:
                raise refuse(f"There is no view {view}", statement.span)
        case ast.Attach(location, database, read_only):
            outside = _outside(run, statement)
            if _is_table(run, database):
                hint = "Attach the database under another name."
                raise refuse(f"{database} is the name of a table", statement.span, hint)
            outside.attach(database, location, read_only)
        case ast.Detach(database):
            _outside(run, statement).detach(database)


def _outside(run: Run, statement: ast.Attach | ast.Detach) -> Outside:
    if run.workspace.outside is None:
        verb = kind_of(statement)
        hint = f"Open the database with connect(files=True), or call db.{verb.lower()}()."
        raise refuse(f"{verb} needs access to files", statement.span, hint)
    return run.workspace.outside


def _all_names(run: Run) -> Iterator[str]:
    yield from run.backend.table_names()
    yield from sorted(run.workspace.views)
    yield from (f"{TEMP}.{name}" for name in catalog.temporary_names(run.workspace))
    for database, backend in run.workspace.attached.items():
        if database != TEMP:
            yield from (f"{database}.{name}" for name in backend.table_names())


def _is_table(run: Run, name: str) -> bool:
    return name in catalog.temporary_names(run.workspace) or catalog.lists_table(run.backend, name)


def _create_view(run: Run, view: ast.CreateView) -> None:
    for node in walk(view.query):
        if isinstance(node, Parameter):
            raise refuse("A view cannot have parameters", node.span, "Write the value itself.")
    if _is_table(run, view.name):
        raise refuse(f"{view.name} is the name of a table", view.span, "Choose another name.")
    if view.name in run.workspace.views and not view.replaces:
        if view.if_not_exists:
            return
        hint = "To change it, write CREATE OR REPLACE VIEW."
        raise refuse(f"There is already a view {view.name}", view.span, hint)
    run.workspace.views[view.name] = view


def named_table(run: Run, name: Path) -> TableSource:
    """The table, of any database, that a statement names where no index or view will do."""
    _refuse_view(run, name)
    database, rest = catalog.locate(run, name)
    assert isinstance(rest, Path)
    return catalog.table_source(run, database, table_name(rest, database == TEMP), name.span)


def _refuse_view(run: Run, name: Path) -> None:
    if not name.steps and name.name in run.workspace.views:
        hint = f"A view can only be queried. DROP VIEW {quote_name(name.name)} removes it."
        raise refuse(f"{name.name} is a view", name.span, hint)


def _changed_table(run: Run, name: Path) -> tuple[Backend, Table]:
    source = named_table(run, name)
    return run.backend_of(source.database), source.table


def placed(run: Run, statement: ast.CreateTable) -> tuple[str, ast.CreateTable]:
    """The database that a new table goes into, and its definition with the name it has there."""
    written = statement.table
    _refuse_view(run, written)
    if TEMP not in run.workspace.attached and (statement.is_temporary or written.name == TEMP):
        operations = partial(find_operation, takes_short_names=True)
        temporary = LocalBackend(MemoryStore(DEFAULT_TIMEOUT), operations)
        temporary.reader.price = 0
        run.workspace.attached.setdefault(TEMP, temporary)
    database, name = catalog.qualified(run, written)
    if database == MAIN and name.name in run.workspace.attached.keys() - {TEMP}:
        hint = "Choose another name."
        raise refuse(f"{name.name} is the name of an attached database", name.span, hint)
    if statement.is_temporary and database == MAIN:
        database = TEMP
    if statement.is_temporary and database != TEMP:
        hint = f"Leave out either TEMP or {database}."
        raise refuse("A temporary table is in no attached database", name.span, hint)
    return database, replace(statement, table=name, is_temporary=database == TEMP)


def _alter_table(backend: Backend, table: Table, settings: Iterable[Option]) -> None:
    wanted: dict[str, str | None] = {}
    for setting in settings:
        if setting.name in wanted:
            raise refuse(f"{setting.name} is set twice", setting.span)
        wanted[setting.name] = _setting_value(setting)
    if "ttl" in wanted:
        _set_time_to_live(backend, table, wanted["ttl"])
    if "stream" in wanted:
        _set_stream(backend, table, wanted["stream"])


def _setting_value(setting: Option) -> str | None:
    if setting.name not in ("ttl", "stream"):
        hint = "The settings are ttl and stream."
        raise refuse(f"A table has no setting {setting.name}", setting.span, hint)
    if isinstance(setting.value, Constant) and setting.value.value == NULL:
        return None
    written = setting.value.text if isinstance(setting.value, Literal) else ""
    text = unquote(written) if written.startswith("'") else ""
    if setting.name == "ttl":
        if not text:
            hint = "Write ttl = 'expires', or ttl = NULL to turn it off."
            raise refuse("ttl is an attribute's name in single quotes", setting.value.span, hint)
        return text
    if text.upper() not in _STREAM_VIEWS:
        hint = f"Write {', '.join(map(repr, _STREAM_VIEWS))}, or NULL to turn it off."
        raise refuse("stream is what the stream's records hold", setting.value.span, hint)
    return text.upper()


def _set_time_to_live(backend: Backend, table: Table, attribute: str | None) -> None:
    def turn(is_on: bool, name: str) -> None:
        specification = {"Enabled": is_on, "AttributeName": name}
        backend.call("UpdateTimeToLive", request | {"TimeToLiveSpecification": specification})

    request: Json = {"TableName": table.name}
    state = backend.call("DescribeTimeToLive", request)["TimeToLiveDescription"]
    old = state["AttributeName"] if state["TimeToLiveStatus"].startswith("ENABL") else None
    if old and old != attribute:
        turn(False, old)
    if attribute and attribute != old:
        try:
            turn(True, attribute)
        except DynamoDBError as error:
            hint = "The time to live is now off. AWS allows one change an hour: repeat this later."
            raise error.with_hint(hint if old else None) from None


def _set_stream(backend: Backend, table: Table, view: str | None) -> None:
    """DynamoDB changes a stream's view only by ending the stream and starting another."""
    request: Json = {"TableName": table.name}
    state = backend.call("DescribeTable", request)["Table"].get("StreamSpecification", {})
    old = state["StreamViewType"] if state.get("StreamEnabled") else None
    if old and old != view:
        backend.define("UpdateTable", request | {"StreamSpecification": {"StreamEnabled": False}})
    if view and view != old:
        specification = {"StreamEnabled": True, "StreamViewType": view}
        backend.define("UpdateTable", request | {"StreamSpecification": specification})


def table_name(name: Path, is_temporary: bool) -> str:
    if name.steps:
        whole = ".".join(map(str, name.parts))
        raise refuse("A table's name is needed here", name.span, f'With a dot, write "{whole}".')
    return table_and_index(name, "", is_temporary)[0]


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
        "TableName": table_name(statement.table, statement.is_temporary),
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
    """Gives False if the table exists already and the statement has IF NOT EXISTS."""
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
        primary = {key: request[key] for key in ("TableName", "KeySchema", "AttributeDefinitions")}
        self.table = table_from_description(primary)

    def create(self, backend: Backend) -> Table | None:
        is_new = _create_table(backend, self._statement)
        return backend.describe(self.table.name) if is_new else None


def with_key(statement: ast.CreateTable, natural: list[ast.Attribute]) -> ast.CreateTable:
    """The definition, with a key if it names none: the query's own, or a temporary row number."""
    if any(key.kind == "PRIMARY" for key in statement.keys):
        return statement
    if statement.is_temporary:
        natural = [ast.Attribute(ROW_NUMBER, "NUMBER")]
    if not natural:
        hint = f"Write CREATE TABLE {quote_name(statement.table.name)} PRIMARY KEY (id) AS ..."
        raise refuse("A table needs one PRIMARY KEY", statement.table.span, hint)
    key = ast.KeyDefinition("PRIMARY", None, tuple(natural[:1]), tuple(natural[1:]))
    return replace(statement, keys=(key, *statement.keys))


def _create_index(backend: Backend, table: Table, statement: ast.CreateIndex) -> None:
    key = statement.index
    if statement.if_not_exists and any(index.name == key.name for index in table.all_indexes):
        return
    definitions = _definitions(list(key.attributes), key_types(table))
    update = {"Create": (index := _index(key))}
    if key.kind == "VECTOR":
        _update_indexes(backend, table, VECTOR, update, AttributeDefinitions=definitions)
        return
    # A provisioned table's index needs a throughput, so it gets the table's.
    units = backend.call("DescribeTable", {"TableName": table.name})["Table"]
    units = units.get("ProvisionedThroughput", {})
    if units.get("ReadCapacityUnits"):
        names = ("ReadCapacityUnits", "WriteCapacityUnits")
        index["ProvisionedThroughput"] = {name: units[name] for name in names}
    _update_indexes(backend, table, GLOBAL, update, AttributeDefinitions=definitions)


def _update_indexes(
    backend: Backend, table: Table, kind: str, update: Json, **more: object
) -> None:
    request = {"TableName": table.name, INDEX_UPDATES[kind]: [update], **more}
    backend.define("UpdateTable", request)


def _definitions(attributes: list[ast.Attribute], known: dict[str, str]) -> list[Json]:
    """The AttributeDefinitions of a request. `known` has the types that the table already has."""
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
    if table.is_keyless and not table.all_indexes:
        return f"CREATE TEMP TABLE {quote_name(table.name)}"
    lines = [_typed([KeyAttribute(name, tag)]) for name, tag in key_types(table).items()]
    for index in (table.primary, *table.all_indexes):
        lines.append(entry_to_sql(index.as_written(typed=False)))
    body = ",\n".join(f"    {line}" for line in lines)
    return f"CREATE TABLE {quote_name(table.name)} (\n{body}\n)"


def _create_view_sql(view: ast.CreateView) -> str:
    names = f" ({', '.join(map(quote_name, view.names))})" if view.names else ""
    return f"CREATE VIEW {quote_name(view.name)}{names} AS {statement_to_sql(view.query)}"


def create_index_sql(table: Table, index: Index) -> str:
    kind = "VECTOR INDEX" if isinstance(index, VectorIndex) else "INDEX"
    name = f"{quote_name(str(index.name))} ON {quote_name(table.name)}"
    return f"CREATE {kind} {name} {key_to_sql(index.as_written())}"


def _describe(table: Table, index: Index) -> tuple[str, ...]:
    keys = _typed(index.partition), _typed(index.sort)
    if index.name is None:
        return table.name, "table", *(() if table.is_keyless else keys)
    row = index.name, f"{index.as_written().kind.lower()} index", *keys, _projection(index)
    if isinstance(index, VectorIndex):
        vector = f"{quote_name(index.attribute)} VECTOR({index.dimensions}) {index.distance}"
        return *row, vector, _typed(index.filters)
    return row


def _typed(attributes: Iterable[KeyAttribute]) -> str:
    return ", ".join(f"{quote_name(a.name)} {TYPE_WORDS[a.type]}" for a in attributes)


def _projection(index: Index) -> str:
    if index.included:
        return f"({', '.join(map(quote_name, index.included))})"
    return "ALL" if index.projection == "ALL" else "KEYS"


def written_database(run: Run, statement: object) -> str:
    """The one database that a statement writes to."""
    body = statement.body if isinstance(statement, ast.With) else statement
    if isinstance(body, ast.CreateTableAs):
        return placed(run, body.definition)[0]
    if isinstance(body, ast.CreateTable):
        return placed(run, body)[0]
    if isinstance(body, ast.Describe | ast.ShowCreateTable) or not hasattr(body, "table"):
        return MAIN
    return catalog.locate(run, body.table)[0]
