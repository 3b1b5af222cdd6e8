"""Every refusal, as a class per DynamoDB error code."""

from enum import Enum, auto
from functools import cache
from typing import Any, Self

from partiql.grammar.nodes import Span

INVALID = "One or more parameter values were invalid: "
ONE_ERROR = "1 validation error detected: "


class Reason(Enum):
    """Why a request was refused, where code must tell apart errors of one class."""

    NOT_ONE_TYPE = auto()
    """A value names no type, or several."""
    TOO_DEEP = auto()
    ITEM_TOO_LARGE = auto()
    NEGATIVE_ZERO = auto()
    EMPTY_KEY = auto()
    """A key of a table or an index is an empty string or binary."""
    KEY_TYPE = auto()
    """A key attribute is absent or has the wrong type."""
    OPERAND_TYPE = auto()
    """An update met a stored value that its operator cannot take."""
    TABLE_NAME = auto()
    """A table's name is too short, is too long or has a forbidden character."""


class DynamoDBError(Exception):
    """A refused request.

    `span` is the place in the statement that is at fault and `hint` a likely fix, where known.
    The message is for people; code tests the class and the `reason`.
    """

    status = 400
    span: Span | None = None
    hint: str | None = None
    reason: Reason | None = None

    def __init__(self, message: str = "", **members: Any) -> None:
        super().__init__(message)
        self.message = message
        self.members = members

    @property
    def code(self) -> str:
        return type(self).__name__

    @property
    def response(self) -> dict[str, Any]:
        """The error in the shape of botocore's `ClientError.response`."""
        return {
            "Error": {"Code": self.code, "Message": self.message},
            "ResponseMetadata": {"HTTPStatusCode": self.status},
            **self.members,
        }

    def at(self, span: Span | None, hint: str | None = None) -> Self:
        """Attach a position and a hint, unless the error has its own."""
        self.span = self.span or span
        self.hint = self.hint or hint
        return self

    def with_hint(self, hint: str | None) -> Self:
        return self.at(None, hint)

    def because(self, reason: Reason | None) -> Self:
        self.reason = reason
        return self

    def detached(self) -> Self:
        """For keeping as a value. A traceback leads back to the frame that keeps the error, and
        that cycle would hold a whole request until the collector came round."""
        self.__traceback__ = self.__context__ = self.__cause__ = None
        return self


class ValidationException(DynamoDBError): ...


class SerializationException(DynamoDBError): ...


class UnknownOperationException(DynamoDBError): ...


class AccessDeniedException(DynamoDBError): ...


class ResourceNotFoundException(DynamoDBError): ...


class ResourceInUseException(DynamoDBError): ...


class LimitExceededException(DynamoDBError): ...


class ConditionalCheckFailedException(DynamoDBError): ...


class DuplicateItemException(DynamoDBError): ...


class TransactionCanceledException(DynamoDBError): ...


class TransactionConflictException(DynamoDBError): ...


class TransactionInProgressException(DynamoDBError): ...


class IdempotentParameterMismatchException(DynamoDBError): ...


class ItemCollectionSizeLimitExceededException(DynamoDBError): ...


class ProvisionedThroughputExceededException(DynamoDBError): ...


class RequestLimitExceeded(DynamoDBError): ...


class ThrottlingException(DynamoDBError): ...


class ExpiredIteratorException(DynamoDBError): ...


class TrimmedDataAccessException(DynamoDBError): ...


class TableNotFoundException(DynamoDBError): ...


class TableAlreadyExistsException(DynamoDBError): ...


class BackupNotFoundException(DynamoDBError): ...


class PointInTimeRecoveryUnavailableException(DynamoDBError): ...


class InvalidRestoreTimeException(DynamoDBError): ...


class PolicyNotFoundException(DynamoDBError): ...


class GlobalTableNotFoundException(DynamoDBError): ...


class ExportNotFoundException(DynamoDBError): ...


class ImportNotFoundException(DynamoDBError): ...


class InternalServerError(DynamoDBError):
    status = 500


class StorageError(DynamoDBError):
    """The database cannot be opened, read or written. DynamoDB has no such code."""


class ReadOnlyError(StorageError):
    """A write to a database that was opened read-only."""


class BusyError(StorageError):
    """Another writer kept the database for longer than the timeout."""


class EndpointError(StorageError):
    """A remote endpoint cannot be reached or signed in to."""


class OutcomeUnknownError(EndpointError):
    """A write was sent but not answered, so it may or may not have been applied."""


def invalid(fault: str) -> ValidationException:
    return ValidationException(INVALID + fault)


REFUSALS = (
    ValidationException,
    ResourceNotFoundException,
    ConditionalCheckFailedException,
    DuplicateItemException,
)
"""The errors that concern one entry of a batch or transaction, and not the whole request."""

THROTTLED = (ProvisionedThroughputExceededException, ThrottlingException)
"""The errors for which a batch leaves an entry unprocessed. Only a simulation raises them here."""


def refuse(message: str, span: Span, hint: str | None = None) -> ValidationException:
    """The refusal of a statement, for something at a place in it."""
    return ValidationException(message).at(span, hint)


@cache
def error_class(code: str) -> type[DynamoDBError]:
    """The class of an error code. A code that the engine never raises, such as that of an expired
    token, gets a new class, so that `error.code` is right."""
    known = globals().get(code)
    if isinstance(known, type) and issubclass(known, DynamoDBError):
        return known
    return type(code, (DynamoDBError,), {"status": 503 if code == "ServiceUnavailable" else 400})
