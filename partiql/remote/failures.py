"""What botocore raises, as our errors; and what each failure says about the request's fate."""

from enum import Enum, auto
from functools import cache

from botocore import exceptions as sdk

from partiql.engine import errors
from partiql.engine.errors import DynamoDBError, EndpointError, OutcomeUnknownError
from partiql.remote.endpoint import Endpoint

_BUSY = {
    "ProvisionedThroughputExceededException",
    "ThrottlingException",
    "RequestLimitExceeded",
    "TransactionConflictException",
}
_BUSY_REASONS = {"ProvisionedThroughputExceeded", "ThrottlingError", "TransactionConflict"}
_NEVER_CONNECTED = (sdk.EndpointConnectionError, sdk.ConnectTimeoutError)
_BROKEN = (sdk.ConnectionError, sdk.HTTPClientError, sdk.ChecksumError, sdk.IncompleteReadError)


class ForeignReply(Exception):
    """A success that is not in DynamoDB's protocol, as a web server or a captive portal gives."""


FAILURES = (sdk.BotoCoreError, sdk.ClientError, ForeignReply)


class Fate(Enum):
    REFUSED = auto()
    THROTTLED = auto()
    UNSENT = auto()
    LOST = auto()
    """It may have been applied."""


def fate_of(failure: Exception) -> Fate:
    if isinstance(failure, _NEVER_CONNECTED):
        return Fate.UNSENT
    if isinstance(failure, (*_BROKEN, ForeignReply)):
        return Fate.LOST
    if not isinstance(failure, sdk.ClientError):
        return Fate.REFUSED
    response = failure.response
    reasons = {reason.get("Code") for reason in response.get("CancellationReasons", ())} - {"None"}
    if response["Error"].get("Code") in _BUSY or (reasons and reasons <= _BUSY_REASONS):
        return Fate.THROTTLED
    return Fate.LOST if response["ResponseMetadata"]["HTTPStatusCode"] >= 500 else Fate.REFUSED


def our_error(failure: Exception, operation: str, endpoint: Endpoint) -> DynamoDBError:
    if isinstance(failure, sdk.ParamValidationError):
        return errors.ValidationException(str(failure))
    if not isinstance(failure, sdk.ClientError):
        return EndpointError(endpoint.without_credentials(str(failure)))
    members = dict(failure.response)
    details, status = members.pop("Error"), members.pop("ResponseMetadata")["HTTPStatusCode"]
    code, message = details.get("Code") or "", details.get("Message")
    message = message or f"{endpoint.location} refused {operation}"
    if not code.isidentifier():
        return EndpointError(f"{endpoint.location} answered HTTP {status}, and not as DynamoDB")
    members.pop("message", None)
    members.pop("Message", None)
    if not hasattr(errors, code) or code == "AccessDeniedException":
        message = endpoint.without_credentials(message)
    error = _error_class(code)(message, **members)
    error.status = status
    return error


def unknown_outcome(operation: str, cause: DynamoDBError) -> OutcomeUnknownError:
    return OutcomeUnknownError(
        f"The outcome of {operation} is unknown, and it was not sent again: {cause.message}"
    ).at(None, "Read the data to see whether it was applied.")


@cache
def _error_class(code: str) -> type[DynamoDBError]:
    known = getattr(errors, code, None)
    if isinstance(known, type) and issubclass(known, DynamoDBError):
        return known
    return type(code, (DynamoDBError,), {})
