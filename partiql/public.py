"""The names that `import partiql` gives."""

from partiql.database import Database, connect
from partiql.engine.errors import (
    AccessDeniedException,
    BackupNotFoundException,
    BusyError,
    ConditionalCheckFailedException,
    DuplicateItemException,
    DynamoDBError,
    EndpointError,
    ExpiredIteratorException,
    ExportNotFoundException,
    GlobalTableNotFoundException,
    IdempotentParameterMismatchException,
    ImportNotFoundException,
    InternalServerError,
    InvalidRestoreTimeException,
    ItemCollectionSizeLimitExceededException,
    LimitExceededException,
    OutcomeUnknownError,
    PointInTimeRecoveryUnavailableException,
    PolicyNotFoundException,
    ProvisionedThroughputExceededException,
    ReadOnlyError,
    RequestLimitExceeded,
    ResourceInUseException,
    ResourceNotFoundException,
    SerializationException,
    StorageError,
    TableAlreadyExistsException,
    TableNotFoundException,
    ThrottlingException,
    TransactionCanceledException,
    TransactionConflictException,
    TransactionInProgressException,
    TrimmedDataAccessException,
    UnknownOperationException,
    ValidationException,
)
from partiql.engine.explain import Preview
from partiql.engine.expressions.functions import FUNCTION_HELP, FUNCTION_NAMES
from partiql.engine.tables.backend import Stats
from partiql.engine.tables.schema import Index, KeyAttribute, Table, VectorIndex
from partiql.engine.values.model import Item, Value
from partiql.engine.values.plain import from_python, item_to_python, to_python
from partiql.formats.errors import TransferError
from partiql.result import Result

__all__ = [
    "FUNCTION_HELP",
    "FUNCTION_NAMES",
    "AccessDeniedException",
    "BackupNotFoundException",
    "BusyError",
    "ConditionalCheckFailedException",
    "Database",
    "DuplicateItemException",
    "DynamoDBError",
    "EndpointError",
    "ExpiredIteratorException",
    "ExportNotFoundException",
    "GlobalTableNotFoundException",
    "IdempotentParameterMismatchException",
    "ImportNotFoundException",
    "Index",
    "InternalServerError",
    "InvalidRestoreTimeException",
    "Item",
    "ItemCollectionSizeLimitExceededException",
    "KeyAttribute",
    "LimitExceededException",
    "OutcomeUnknownError",
    "PointInTimeRecoveryUnavailableException",
    "PolicyNotFoundException",
    "Preview",
    "ProvisionedThroughputExceededException",
    "ReadOnlyError",
    "RequestLimitExceeded",
    "ResourceInUseException",
    "ResourceNotFoundException",
    "Result",
    "SerializationException",
    "Stats",
    "StorageError",
    "Table",
    "TableAlreadyExistsException",
    "TableNotFoundException",
    "ThrottlingException",
    "TransactionCanceledException",
    "TransactionConflictException",
    "TransactionInProgressException",
    "TransferError",
    "TrimmedDataAccessException",
    "UnknownOperationException",
    "ValidationException",
    "Value",
    "VectorIndex",
    "batch_execute_statement",
    "connect",
    "default_database",
    "execute_statement",
    "execute_transaction",
    "from_python",
    "item_to_python",
    "to_python",
]

_default = connect()


def default_database() -> Database:
    """The in-memory database that the module's own three functions use."""
    return _default


execute_statement = _default.execute_statement
batch_execute_statement = _default.batch_execute_statement
execute_transaction = _default.execute_transaction
