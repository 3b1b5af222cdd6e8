"""Tables and indexes as requests define them: members, rules, and the schema that they make."""

from collections.abc import Collection

from msgspec.structs import asdict, replace

from partiql.engine.dynamodb.shapes import (
    FLAG,
    NAME,
    enum,
    first_repeat,
    integer,
    list_of,
    required,
    structure,
    text,
)
from partiql.engine.errors import ValidationException, invalid
from partiql.engine.limits import (
    MAX_DIMENSIONS,
    MAX_GLOBAL_INDEXES,
    MAX_INLINE_FILTERS,
    MAX_KEYS_OF_A_KIND,
    MAX_LOCAL_INDEXES,
    MAX_PROJECTED_ATTRIBUTES,
    MAX_VECTOR_INDEXES,
)
from partiql.engine.tables.arns import table_arn_fault
from partiql.engine.tables.schema import Index, KeyAttribute, Table, VectorIndex, new_space
from partiql.engine.values.distances import SCORES
from partiql.engine.values.model import Json
from partiql.engine.values.validation import text_size

GLOBAL, LOCAL = "GlobalSecondaryIndexes", "LocalSecondaryIndexes"
VECTOR = "VectorIndexes"
_FIRST_NOT_HASH = "Invalid KeySchema: The first KeySchemaElement is not a HASH key type"


def _utf16_length(name: str) -> int:
    """Create, Describe, Update and DeleteTable measure a name in UTF-16 units."""
    return len(name.encode("utf-16-le")) // 2


def _echo_key(elements: list[Json]) -> str:
    shown = (
        f"KeySchemaElement(attributeName={element.get('AttributeName', 'null')}, "
        f"keyType={element.get('KeyType', 'null')})"
        for element in elements
        if isinstance(element, dict)
    )
    return f"[{', '.join(shown)}]"


TABLE_NAME = required(replace(NAME, length=_utf16_length, arn_fault=table_arn_fault))
ATTRIBUTE_NAME = text(1, 255)
DEFINITIONS = list_of(
    structure(AttributeName=required(ATTRIBUTE_NAME), AttributeType=required(enum("B", "N", "S")))
)
_KEY_ELEMENT = structure(
    AttributeName=required(replace(ATTRIBUTE_NAME, length=text_size)),
    KeyType=required(enum("HASH", "RANGE")),
)
KEY_PAIR = required(list_of(_KEY_ELEMENT, 1, 2, echo=_echo_key))
_PROJECTION = structure(
    ProjectionType=enum("ALL", "INCLUDE", "KEYS_ONLY"),
    NonKeyAttributes=list_of(
        ATTRIBUTE_NAME, 1, 20, echo=lambda names: f"[{', '.join(map(str, names))}]"
    ),
)
TABLE_CLASSES = ("STANDARD", "STANDARD_INFREQUENT_ACCESS")
BILLING_MODE = enum("PROVISIONED", "PAY_PER_REQUEST")
THROUGHPUTS = {
    "ProvisionedThroughput": structure(
        WriteCapacityUnits=required(integer(1)), ReadCapacityUnits=required(integer(1))
    ),
    "OnDemandThroughput": structure(MaxReadRequestUnits=integer(), MaxWriteRequestUnits=integer()),
    "WarmThroughput": structure(ReadUnitsPerSecond=integer(1), WriteUnitsPerSecond=integer(1)),
}
LOCAL_INDEX = structure(
    IndexName=required(NAME), KeySchema=KEY_PAIR, Projection=required(_PROJECTION)
)
GLOBAL_INDEX = structure(
    IndexName=required(NAME),
    KeySchema=required(list_of(_KEY_ELEMENT, 1, echo=_echo_key)),
    Projection=required(_PROJECTION),
    **THROUGHPUTS,
)
_SEARCH_ELEMENT = structure(
    AttributeName=required(text(most=65_535)),
    SearchSchemaElementType=required(enum("HASH", "INLINE_FILTER")),
)
VECTOR_INDEX = structure(
    IndexName=required(NAME),
    VectorAttribute=required(structure(AttributeName=required(ATTRIBUTE_NAME))),
    SearchSchema=list_of(_SEARCH_ELEMENT, 1),
    Projection=required(_PROJECTION),
    Dimensions=required(integer(1)),
    DistanceFunction=required(enum(*SCORES)),
)
STREAM = structure(
    StreamEnabled=required(FLAG),
    StreamViewType=enum("OLD_IMAGE", "KEYS_ONLY", "NEW_AND_OLD_IMAGES", "NEW_IMAGE"),
)
ENCRYPTION = structure(Enabled=FLAG, SSEType=enum("AES256", "KMS"), KMSMasterKeyId=text(most=2048))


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
    if len(local) > MAX_LOCAL_INDEXES:
        raise invalid(f"Number of {LOCAL} exceeds per-table limit of {MAX_LOCAL_INDEXES}")
    if len(global_) > MAX_GLOBAL_INDEXES:
        raise invalid(
            f"GlobalSecondaryIndex count exceeds the per-table limit of {MAX_GLOBAL_INDEXES}"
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
        if kinds.count(kind) > MAX_KEYS_OF_A_KIND:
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
    """Check one definition. The message for a repeated attribute is ours."""
    if index["Dimensions"] > MAX_DIMENSIONS:
        raise invalid(f"Number of dimensions must be between 1 and {MAX_DIMENSIONS} inclusive.")
    if not all(name in defined for name in defined_names(index)):
        raise invalid("One element in SearchSchema is not defined in attribute definitions")
    if name := first_repeat(defined_names(index)):
        raise invalid(f"Duplicate attribute in SearchSchema: {name}")
    kinds = [element["SearchSchemaElementType"] for element in index.get("SearchSchema", ())]
    for kind, most in (("HASH", 1), ("INLINE_FILTER", MAX_INLINE_FILTERS)):
        if kinds.count(kind) > most:
            raise invalid(
                f"Value '{kinds.count(kind)}' at 'SearchSchema' failed to satisfy constraint: "
                f"Member must have {kind} count less than or equal to {most}"
            )


def check_vector_indexes(table: Table, mode: str) -> None:
    """Check the vector indexes together, and against the rest of the table."""
    if table.vector_indexes and mode != "PAY_PER_REQUEST":
        raise invalid("Vector indexes are only supported for PAY_PER_REQUEST tables")
    if len(table.vector_indexes) > MAX_VECTOR_INDEXES:
        raise invalid(f"VectorIndex count exceeds the per-table limit of {MAX_VECTOR_INDEXES}")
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
    """AWS documents that a vector and each inline filter count as a projected attribute."""
    count = sum(len(index.included) for index in table.all_indexes)
    count += sum(1 + len(index.filters) for index in table.vector_indexes)
    if count > MAX_PROJECTED_ATTRIBUTES:
        raise invalid(
            f"Number of projected attributes in all indexes exceeds limit of "
            f"{MAX_PROJECTED_ATTRIBUTES}, number of projected attributes:{count}"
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
