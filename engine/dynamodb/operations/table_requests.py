"""The members that table operations share, and the reading of their requests."""

from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from partiql.engine.dynamodb.shapes import (
    FLAG,
    NAME,
    Shape,
    constraint_error,
    enum,
    integer,
    list_of,
    required,
    structure,
    text,
    violations,
)
from partiql.engine.errors import (
    ResourceNotFoundException,
    SerializationException,
    UnknownOperationException,
    ValidationException,
)
from partiql.engine.tables.arns import table_name_of
from partiql.engine.tables.catalog import NOT_FOUND
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Json
from partiql.engine.values.validation import text_size


class _Utf16(str):
    """Create, Describe, Update and DeleteTable measure a name in UTF-16 units."""

    def __len__(self) -> int:
        return len(self.encode("utf-16-le")) // 2


class _Utf8(str):
    """The name of a key attribute is measured in bytes."""

    def __len__(self) -> int:
        return text_size(self)


def _echo_key(elements: list[Json]) -> str:
    shown = (
        f"KeySchemaElement(attributeName={element.get('AttributeName', 'null')}, "
        f"keyType={element.get('KeyType', 'null')})"
        for element in elements
        if isinstance(element, dict)
    )
    return f"[{', '.join(shown)}]"


TABLE_NAME = required(replace(NAME, subject=_Utf16))
ATTRIBUTE_NAME = text(1, 255)
DEFINITIONS = list_of(
    structure(AttributeName=required(ATTRIBUTE_NAME), AttributeType=required(enum("B", "N", "S")))
)
_KEY_ELEMENT = structure(
    AttributeName=required(replace(ATTRIBUTE_NAME, subject=_Utf8)),
    KeyType=required(enum("HASH", "RANGE")),
)
KEY_PAIR = required(list_of(_KEY_ELEMENT, 1, 2, echo=_echo_key))
_PROJECTION = structure(
    ProjectionType=enum("ALL", "INCLUDE", "KEYS_ONLY"),
    NonKeyAttributes=list_of(
        ATTRIBUTE_NAME, 1, 20, echo=lambda names: f"[{', '.join(map(str, names))}]"
    ),
)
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
STREAM = structure(
    StreamEnabled=required(FLAG),
    StreamViewType=enum("OLD_IMAGE", "KEYS_ONLY", "NEW_AND_OLD_IMAGES", "NEW_IMAGE"),
)
ENCRYPTION = structure(Enabled=FLAG, SSEType=enum("AES256", "KMS"), KMSMasterKeyId=text(most=2048))

# A request that uses a member of one of these three shapes is refused, so their content is moot.
UNSUPPORTED_LIST = list_of(structure())
UNSUPPORTED_TEXT = text()
UNSUPPORTED_FLAG = replace(FLAG)
_UNSUPPORTED = (UNSUPPORTED_LIST, UNSUPPORTED_TEXT, UNSUPPORTED_FLAG)


def read_request(shape: Shape, request: Json) -> Json:
    """A checked copy of the request that is fit to store.

    It has no null members, its timestamps are epoch seconds, and its `TableName` is not an ARN.
    """
    for name, member in shape.members.items():
        if request.get(name) and any(member is refused for refused in _UNSUPPORTED):
            raise UnknownOperationException(f"{name} is not supported")
    copy: Json = _plain(shape, request)
    if isinstance(copy.get("TableName"), str):
        copy["TableName"] = table_name_of(copy["TableName"])
    if faults := violations(shape, copy):
        raise constraint_error(faults)
    return copy


def read_table_request(shape: Shape, request: Json) -> Json:
    """Likewise for Create, Describe, Update and DeleteTable, which miss a name in other words."""
    if request.get("TableName") is None:
        raise ValidationException(
            "The parameter 'TableName' is required but was not present in the request"
        )
    return read_request(shape, request)


def find_table(backend: LocalBackend, name: str) -> Table:
    try:
        return backend.describe(name)
    except ResourceNotFoundException:
        raise ResourceNotFoundException(f"{NOT_FOUND}: Table: {name} not found") from None


def _plain(shape: Shape | None, value: Any) -> Any:
    """What has the wrong type or no shape is left as it is, for `violations` to refuse."""
    match shape and shape.kind, value:
        case "Structure", dict() if shape:
            return {
                name: _plain(shape.members.get(name), content)
                for name, content in value.items()
                if content is not None
            }
        case "List", list() | tuple() if shape:
            return [_plain(shape.element, element) for element in value]
        case "String", str():
            text_size(value)  # refuses an unpaired surrogate
            return str.__str__(value)
        case "Timestamp", datetime():
            return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
        case "Timestamp", str():
            try:
                return _plain(shape, datetime.fromisoformat(value))
            except ValueError:
                raise SerializationException("STRING_VALUE cannot be converted to Date") from None
        case kind, int() | float() if not isinstance(value, bool):
            if not -(2**63) <= value < 2**63:
                raise SerializationException(f"NUMBER_VALUE cannot be converted to {kind}")
            return int(value) if kind == "Integer" else value
    return value
