"""The keys and indexes that a request defines: the rules for them, and the schema they make."""

from collections.abc import Collection

from msgspec.structs import asdict

from partiql.engine import limits
from partiql.engine.dynamodb.shapes import first_repeat
from partiql.engine.errors import ValidationException, invalid
from partiql.engine.tables.schema import Index, KeyAttribute, Table, VectorIndex, new_space
from partiql.engine.values.model import Json

GLOBAL, LOCAL = "GlobalSecondaryIndexes", "LocalSecondaryIndexes"
VECTOR = "VectorIndexes"

INDEX_UPDATES = {GLOBAL: "GlobalSecondaryIndexUpdates", VECTOR: "VectorIndexUpdates"}
"""The kinds of index that UpdateTable can add and remove, each with its member of the request."""

_FIRST_NOT_HASH = "Invalid KeySchema: The first KeySchemaElement is not a HASH key type"


def check_schema(definition: Json) -> None:
    """Check the keys and indexes of a CreateTable request."""
    local, global_ = definition.get(LOCAL, []), definition.get(GLOBAL, [])
    indexes = local + global_
    defined = _names(definition["AttributeDefinitions"])
    if len(defined) < len(definition["KeySchema"]):
        raise ValidationException("Invalid KeySchema: Some index key attribute have no definition")
    check_defined([definition, *indexes], definition["AttributeDefinitions"])
    for keyed in (definition, *local):
        _check_key_pair(keyed["KeySchema"])
    for index in global_:
        _check_no_repeat(index["KeySchema"])
    for index in definition.get(VECTOR, []):
        check_vector_index(index, defined)
    indexes += definition.get(VECTOR, [])
    _check_all_used(defined, definition, indexes)
    for kind in (GLOBAL, LOCAL):
        if definition.get(kind) == []:
            raise invalid(f"List of {kind} is empty")
    for index in local:
        _check_local_key(index, _names(definition["KeySchema"]))
    for index in global_:
        check_global_key(index["KeySchema"])
    for index in indexes:
        check_projection(index["Projection"])
    if name := first_repeat(index["IndexName"] for index in indexes):
        raise invalid(f"Duplicate index name: {name}")
    if len(local) > limits.MAX_LOCAL_INDEXES:
        raise invalid(f"Number of {LOCAL} exceeds per-table limit of {limits.MAX_LOCAL_INDEXES}")
    if len(global_) > limits.MAX_GLOBAL_INDEXES:
        raise invalid(
            f"GlobalSecondaryIndex count exceeds the per-table limit of {limits.MAX_GLOBAL_INDEXES}"
        )


def check_defined(keyed: list[Json], definitions: list[Json]) -> None:
    """Every key attribute of these tables and indexes needs one definition."""
    defined = _names(definitions)
    known = set(defined)
    for keys in (_names(each["KeySchema"]) for each in keyed):
        if not known.issuperset(keys):
            raise invalid(
                "Some index key attributes are not defined in AttributeDefinitions. "
                f"Keys: [{', '.join(keys)}], AttributeDefinitions: [{', '.join(defined)}]"
            )
    if name := first_repeat(defined):
        raise ValidationException(f"Attribute Name is duplicated: {name}")


def check_global_key(key: list[Json]) -> None:
    kinds = [element["KeyType"] for element in key]
    if kinds != sorted(kinds):
        raise invalid("All HASH key attributes must precede RANGE key attributes in the KeySchema")
    if kinds[0] != "HASH":
        raise ValidationException(_FIRST_NOT_HASH)
    for kind in ("HASH", "RANGE"):
        if kinds.count(kind) > limits.MAX_KEYS_OF_A_KIND:
            raise invalid(
                f"The KeySchema exceeds the maximum allowed number of {kind} key attributes"
            )
    _check_no_repeat(key)


def _check_no_repeat(key: list[Json]) -> None:
    if first_repeat(_names(key)):
        raise ValidationException(
            "The KeySchema contains multiple key attributes with the same name"
        )


def check_projection(projection: Json) -> None:
    kind = projection.get("ProjectionType")
    if kind is None:
        raise invalid("Unknown ProjectionType: null")
    if (kind == "INCLUDE") != ("NonKeyAttributes" in projection):
        state = "not specified" if kind == "INCLUDE" else "specified"
        raise invalid(f"ProjectionType is {kind}, but NonKeyAttributes is {state}")
    if name := first_repeat(projection.get("NonKeyAttributes", ())):
        raise invalid(f"Duplicate element in NonKeyAttributes: {name}")


def check_vector_index(index: Json, defined: Collection[str]) -> None:
    """Check one vector index. What AWS says of a repeated attribute is unknown."""
    if index["Dimensions"] > limits.MAX_DIMENSIONS:
        raise invalid(
            f"Number of dimensions must be between 1 and {limits.MAX_DIMENSIONS} inclusive."
        )
    if not all(name in defined for name in defined_names(index)):
        raise invalid("One element in SearchSchema is not defined in attribute definitions")
    if name := first_repeat(defined_names(index)):
        raise invalid(f"Duplicate attribute in SearchSchema: {name}")
    kinds = [element["SearchSchemaElementType"] for element in index.get("SearchSchema", ())]
    for kind, most in (("HASH", 1), ("INLINE_FILTER", limits.MAX_INLINE_FILTERS)):
        if kinds.count(kind) > most:
            raise invalid(
                f"Value '{kinds.count(kind)}' at 'SearchSchema' failed to satisfy constraint: "
                f"Member must have {kind} count less than or equal to {most}"
            )


def check_vector_indexes(table: Table, mode: str) -> None:
    """Check the vector indexes together, and against the rest of the table."""
    if table.vector_indexes and mode != "PAY_PER_REQUEST":
        raise invalid("Vector indexes are only supported for PAY_PER_REQUEST tables")
    if len(table.vector_indexes) > limits.MAX_VECTOR_INDEXES:
        raise invalid(
            f"VectorIndex count exceeds the per-table limit of {limits.MAX_VECTOR_INDEXES}"
        )
    dimensions: dict[str, int] = {}
    for index in table.vector_indexes:
        conflict = f"Conflicting attribute definition for '{index.attribute}'. "
        if index.attribute in key_types(table):
            raise invalid(f"{conflict}A vector attribute cannot be in AttributeDefinitions.")
        if dimensions.setdefault(index.attribute, index.dimensions) != index.dimensions:
            raise invalid(
                f"{conflict}All VectorIndexes on the same vector attribute must use the same "
                "dimensions."
            )


def check_included(table: Table) -> None:
    """Limit the projected attributes. AWS documents that vectors and inline filters count too."""
    count = sum(len(index.included) for index in table.all_indexes)
    count += sum(1 + len(index.filters) for index in table.vector_indexes)
    if count > limits.MAX_PROJECTED_ATTRIBUTES:
        raise invalid(
            "Number of projected attributes in all indexes exceeds limit of "
            f"{limits.MAX_PROJECTED_ATTRIBUTES}, number of projected attributes:{count}"
        )


def table_from_description(description: Json) -> Table:
    """The keys and indexes of a CreateTable request or a table's description, in new spaces."""
    types = declared_types(description["AttributeDefinitions"])
    indexes = tuple(
        make_index(index, types, local=kind == LOCAL)
        for kind in (LOCAL, GLOBAL)
        for index in description.get(kind, ())
    )
    vector_indexes = tuple(make_vector_index(index, types) for index in description.get(VECTOR, ()))
    primary = make_index(description, types)
    return Table(description["TableName"], primary, indexes, vector_indexes=vector_indexes)


def make_index(description: Json, types: dict[str, str], local: bool = False) -> Index:
    def attributes(kind: str) -> tuple[KeyAttribute, ...]:
        elements = [element for element in description["KeySchema"] if element["KeyType"] == kind]
        return tuple(KeyAttribute(name, types[name]) for name in _names(elements))

    projection = description.get("Projection", {})
    return Index(
        name=description.get("IndexName"),
        space=new_space(),
        partition=attributes("HASH"),
        sort=attributes("RANGE"),
        local=local,
        projection=projection.get("ProjectionType", "ALL"),
        included=tuple(projection.get("NonKeyAttributes", ())),
        complete=description.get("IndexStatus", "ACTIVE") == "ACTIVE",
    )


def make_vector_index(description: Json, types: dict[str, str]) -> VectorIndex:
    elements = description.get("SearchSchema", ())
    key = [e | {"KeyType": "HASH"} for e in elements if e["SearchSchemaElementType"] == "HASH"]
    return VectorIndex(
        **asdict(make_index(description | {"KeySchema": key}, types)),
        attribute=description["VectorAttribute"]["AttributeName"],
        dimensions=description["Dimensions"],
        distance=description["DistanceFunction"],
        search_schema=tuple(KeyAttribute(name, types[name]) for name in _names(elements)),
    )


def updated_indexes(request: Json, verb: str) -> list[str]:
    """The names of the indexes that an UpdateTable is to `Create` or to `Delete`."""
    try:
        updates = [each for member in INDEX_UPDATES.values() for each in request.get(member) or ()]
        return [str(update[verb]["IndexName"]) for update in updates if update.get(verb)]
    except (AttributeError, LookupError, TypeError):
        return []  # The operation itself refuses the request, with DynamoDB's message.


def online_indexes(description: Json) -> list[Json]:
    """A table's indexes of the kinds that UpdateTable can add and remove."""
    return [index for kind in INDEX_UPDATES for index in description.get(kind, ())]


def defined_names(definition: Json) -> list[str]:
    """The attributes of a table or an index that must be in `AttributeDefinitions`."""
    return _names(definition.get("KeySchema") or definition.get("SearchSchema", []))


def declared_types(definitions: list[Json]) -> dict[str, str]:
    return {each["AttributeName"]: each["AttributeType"] for each in definitions}


def key_types(table: Table) -> dict[str, str]:
    keys = [key for index in (table.primary, *table.indexes) for key in index.key]
    keys += [key for index in table.vector_indexes for key in index.search_schema]
    return {key.name: key.type for key in keys}


def _names(elements: list[Json]) -> list[str]:
    return [element["AttributeName"] for element in elements]


def _check_key_pair(key: list[Json]) -> None:
    if first_repeat(_names(key)):
        raise ValidationException(
            "Both the Hash Key and the Range Key element in the KeySchema have the same name"
        )
    if key[0]["KeyType"] != "HASH":
        raise ValidationException(_FIRST_NOT_HASH)
    if len(key) > 1 and key[1]["KeyType"] != "RANGE":
        raise ValidationException(
            "Invalid KeySchema: The second KeySchemaElement is not a RANGE key type"
        )


def _check_all_used(defined: list[str], table: Json, indexes: list[Json]) -> None:
    used = dict.fromkeys(name for keyed in (table, *indexes) for name in defined_names(keyed))
    if len(used) == len(defined):
        return
    if not indexes:
        raise invalid(
            "Number of attributes in KeySchema does not exactly match number of attributes "
            "defined in AttributeDefinitions"
        )
    raise invalid(
        f"Some AttributeDefinitions are not used. AttributeDefinitions: [{', '.join(defined)}], "
        f"keys used: [{', '.join(used)}]"
    )


def _check_local_key(index: Json, table_key: list[str]) -> None:
    name, key = index["IndexName"], _names(index["KeySchema"])
    if len(table_key) < 2:
        raise invalid(
            "Table KeySchema does not have a range key, which is required when specifying a "
            "LocalSecondaryIndex"
        )
    if len(key) < 2:
        raise invalid(f"Index KeySchema does not have a range key for index: {name}")
    if key[0] != table_key[0]:
        raise invalid(
            "Index KeySchema does not have the same leading hash key as table KeySchema for "
            f"index: {name}. index hash key: {key[0]}, table hash key: {table_key[0]}"
        )
