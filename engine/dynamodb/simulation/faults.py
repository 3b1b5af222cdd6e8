"""The errors that AWS answers to sound requests, and the capacity whose lack causes some.

Codes, members and most messages are those of botocore's service model.
"""

from collections.abc import Callable, Sequence
from threading import RLock
from typing import Literal

from partiql.engine import errors
from partiql.engine.dynamodb.atomic import all_or_cancel
from partiql.engine.dynamodb.settings import index_settings
from partiql.engine.dynamodb.simulation.targets import Target
from partiql.engine.errors import DynamoDBError
from partiql.engine.tables.arns import table_arn
from partiql.engine.tables.capacity import Charge
from partiql.engine.tables.schema import Index, Table
from partiql.engine.values.model import Json

Usage = Literal["Read", "Write"]

LOST_REPLY = errors.OutcomeUnknownError.__name__
BURST_SECONDS = 300
"""AWS keeps unused provisioned capacity for this long."""

_MESSAGES = {
    "AccessDeniedException": "User is not authorized to perform this operation",
    "BackupInUseException": "Backup is being created",
    "ConditionalCheckFailedException": "The conditional request failed",
    "DuplicateItemException": "Duplicate primary key exists in table",
    "ExpiredTokenException": "The security token included in the request is expired",
    "InternalServerError": "Internal server error",
    "ItemCollectionSizeLimitExceededException": "Collection size exceeded.",
    "LimitExceededException": "Too many operations for a given subscriber.",
    "ProvisionedThroughputExceededException": (
        "The level of configured provisioned throughput for the table was exceeded. Consider "
        "increasing your provisioning level with the UpdateTable API."
    ),
    "ReplicatedWriteConflictException": (
        "One or more items in this request are being modified by a request in another Region."
    ),
    "RequestLimitExceeded": "Throughput exceeds the current throughput limit for your account.",
    "ResourceInUseException": "Attempt to change a resource which is still in use",
    "ResourceNotFoundException": "Requested resource not found",
    "ServiceUnavailable": "Service unavailable",
    "TableInUseException": "Table is being created or deleted",
    "ThrottlingException": "Rate of requests exceeds the allowed throughput.",
    "TransactionConflictException": "Transaction is ongoing for the item.",
    "TransactionInProgressException": (
        "The transaction with the given request token is already in progress."
    ),
    "UnrecognizedClientException": "The security token included in the request is invalid.",
    LOST_REPLY: "The request was applied, but its reply was lost",
}
_INDEX_THROUGHPUT = (
    "The level of configured provisioned throughput for one or more global secondary indexes of "
    "the table was exceeded. Consider increasing your provisioning level for the "
    "under-provisioned global secondary indexes with the UpdateTable API."
)
# The member that says why, and the limit that it names. The model spells one in lower case.
_THROTTLING = {
    "ProvisionedThroughputExceededException": (
        "ThrottlingReasons",
        "ProvisionedThroughputExceeded",
    ),
    "RequestLimitExceeded": ("ThrottlingReasons", "AccountLimitExceeded"),
    "ThrottlingException": ("throttlingReasons", "MaxOnDemandThroughputExceeded"),
}
_OTHER_CODES = (
    *("ContinuousBackupsUnavailableException", "InvalidRestoreTimeException"),
    *("ExportConflictException", "ImportConflictException", "InvalidExportTimeException"),
    *("GlobalTableAlreadyExistsException", "IndexNotFoundException"),
    *("ReplicaAlreadyExistsException", "ReplicaNotFoundException"),
)

ERROR_CLASSES: dict[str, type[DynamoDBError]] = {
    # The engine has no class for the codes that only AWS has a cause to raise.
    **{code: type(code, (DynamoDBError,), {}) for code in (*_MESSAGES, *_OTHER_CODES)},
    "ServiceUnavailable": type("ServiceUnavailable", (DynamoDBError,), {"status": 503}),
    **{
        code: kind
        for code, kind in vars(errors).items()
        if isinstance(kind, type) and DynamoDBError in kind.__bases__
        if code not in ("StorageError", "TransferError")
    },
    LOST_REPLY: errors.OutcomeUnknownError,
}


def service_error(code: str, target: Target | None = None, **members: object) -> DynamoDBError:
    """The error with this code, with the members that AWS gives it."""
    message = _MESSAGES.get(code, f"A simulated {code}")
    if target and code in _THROTTLING:
        member, limit = _THROTTLING[code]
        usage = "Write" if target.is_write else "Read"
        owner, resource = "Table", table_arn(target.table)
        if target.index:
            owner, resource = "Index", f"{resource}/index/{target.index}"
            message = _INDEX_THROUGHPUT if limit.startswith("Provisioned") else message
        members[member] = [{"reason": f"{owner}{usage}{limit}", "resource": resource}]
    return ERROR_CLASSES[code](message, **members)


def cancel_for_conflict(entries: int, position: int) -> None:
    """Cancel a transaction because another is at work on the item of one of its entries."""
    outcomes: list[DynamoDBError | None] = [None] * entries
    # As a reason, AWS's message has no full stop.
    conflict = "TransactionConflictException"
    outcomes[position] = ERROR_CLASSES[conflict](_MESSAGES[conflict].removesuffix("."))
    all_or_cancel(outcomes)


class Throughput:
    """A token bucket for the reads, and one for the writes, of each table and global index.

    A bucket starts with one second of capacity. As on AWS, a request is let in while something
    is left and pays afterwards, so a large one leaves a debt that later requests wait for.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._buckets: dict[tuple[str, Usage], tuple[float, float]] = {}
        """The balance, and when it was last brought up to date."""
        self._lock = RLock()

    def admit(self, table: Table, indexes: Sequence[Index], usage: Usage) -> None:
        smallest_charge = 1.0 if usage == "Write" else 0.5
        for index in indexes:
            if self._spend(table, index, usage, 0) < smallest_charge:
                is_on_demand = not _throughput(table, index, "ProvisionedThroughput")
                raise service_error(
                    "ThrottlingException"
                    if is_on_demand
                    else "ProvisionedThroughputExceededException",
                    Target(table.name, index.name if index.is_global else None, usage == "Write"),
                )

    def charge(self, charge: Charge) -> None:
        usage: Usage = "Write" if charge.access == "write" else "Read"
        self._spend(charge.table, charge.index, usage, charge.units)

    def _spend(self, table: Table, index: Index, usage: Usage, units: float) -> float:
        """Returns the balance."""
        index = index if index.is_global else table.primary
        provisioned = _throughput(table, index, "ProvisionedThroughput").get(
            f"{usage}CapacityUnits"
        )
        maximum = _throughput(table, index, "OnDemandThroughput").get(f"Max{usage}RequestUnits", 0)
        if (rate := provisioned or maximum) <= 0:
            return float("inf")
        most = rate * BURST_SECONDS if provisioned else rate
        with self._lock:
            now = self._clock()
            balance, then = self._buckets.get((index.space, usage), (rate, now))
            left: float = min(balance + rate * (now - then), most) - units
            self._buckets[index.space, usage] = left, now
        return left


def _throughput(table: Table, index: Index, kind: str) -> Json:
    settings = index_settings(table, index) if index.is_global else table.settings
    found: Json = settings.get(kind, {})
    return found
