"""The errors that AWS can answer to a valid request, and `fail_next`, which plans them.

Codes, members and most messages are those of botocore's service model.
"""

from base64 import b64decode
from collections.abc import Callable, Collection, Mapping
from threading import RLock
from typing import Any

from msgspec import Struct

from partiql.engine import errors
from partiql.engine.dynamodb.requests import ITEM_OPERATIONS, OPERATIONS
from partiql.engine.dynamodb.responses import all_or_cancel
from partiql.engine.dynamodb.simulation.traces import TRANSACTIONS, Target, Trace
from partiql.engine.errors import DynamoDBError
from partiql.engine.storage.keys import encode_key
from partiql.engine.tables.arns import table_arn
from partiql.engine.tables.schema import NOT_FOUND, Index
from partiql.engine.tables.writes import CONDITION_FAILED, DUPLICATE_KEY
from partiql.engine.values.model import Item, Json, type_of
from partiql.engine.values.plain import from_python
from partiql.engine.values.validation import check_item
from partiql.grammar.syntax_errors import near_miss

LOST_REPLY = "OutcomeUnknownError"
OVER_CAPACITY = "ProvisionedThroughputExceededException"
_CANCELED = "TransactionCanceledException"
_CHECK_FAILED = "ConditionalCheckFailedException"

_MESSAGES = {
    "AccessDeniedException": "User is not authorized to perform this operation",
    "BackupInUseException": "Backup is being created",
    _CHECK_FAILED: CONDITION_FAILED,
    "DuplicateItemException": DUPLICATE_KEY,
    "ExpiredTokenException": "The security token included in the request is expired",
    "InternalServerError": "Internal server error",
    "ItemCollectionSizeLimitExceededException": "Collection size exceeded.",
    "LimitExceededException": "Too many operations for a given subscriber.",
    OVER_CAPACITY: (
        "The level of configured provisioned throughput for the table was exceeded. Consider "
        "increasing your provisioning level with the UpdateTable API."
    ),
    "ReplicatedWriteConflictException": (
        "One or more items in this request are being modified by a request in another Region."
    ),
    "RequestLimitExceeded": "Throughput exceeds the current throughput limit for your account.",
    "ResourceInUseException": "Attempt to change a resource which is still in use",
    "ResourceNotFoundException": NOT_FOUND,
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
# For each throttling error: the member that lists its reasons, and the limit that a reason names.
_THROTTLING = {
    OVER_CAPACITY: ("ThrottlingReasons", "ProvisionedThroughputExceeded"),
    "RequestLimitExceeded": ("ThrottlingReasons", "AccountLimitExceeded"),
    "ThrottlingException": ("throttlingReasons", "MaxOnDemandThroughputExceeded"),
}
_OTHER_CODES = (
    *("ContinuousBackupsUnavailableException", "InvalidRestoreTimeException"),
    *("ExportConflictException", "ImportConflictException", "InvalidExportTimeException"),
    *("GlobalTableAlreadyExistsException", "IndexNotFoundException"),
    *("ReplicaAlreadyExistsException", "ReplicaNotFoundException"),
)

ERROR_CODES = {*_MESSAGES, *_OTHER_CODES} | {
    kind.__name__
    for kind in vars(errors).values()
    if kind in DynamoDBError.__subclasses__() and kind is not errors.StorageError
}

_counting = RLock()
"""Guards the counts of planned failures, since calls come from any thread."""


def service_error(code: str, target: Target | None = None, **members: object) -> DynamoDBError:
    """The error with this code, with the message and the members that AWS gives it."""
    message = _MESSAGES.get(code, f"A simulated {code}")
    if target and code in _THROTTLING:
        member, limit = _THROTTLING[code]
        usage = "Write" if target.is_write else "Read"
        owner, resource = "Table", table_arn(target.table)
        if target.index:
            owner, resource = "Index", f"{resource}/index/{target.index}"
            message = _INDEX_THROUGHPUT if code == OVER_CAPACITY else message
        members[member] = [{"reason": f"{owner}{usage}{limit}", "resource": resource}]
    return errors.error_class(code)(message, **members)


def cancel_for_conflict(entries: int, position: int) -> None:
    """Cancel a transaction as if another were writing the item of the entry at `position`."""
    # As a cancellation reason, AWS's message has no full stop.
    conflict = errors.TransactionConflictException("Transaction is ongoing for the item")
    all_or_cancel([conflict if each == position else None for each in range(entries)])


class PlannedFailure(Struct, eq=False):
    """The arguments of one `fail_next`, and how many calls have matched them so far."""

    operation: str
    code: str
    times: int
    table: str | None
    applied: bool
    after: int
    key: Item | None
    matched: int = 0

    def __post_init__(self) -> None:
        _check_name(self.operation, OPERATIONS, "an operation")
        _check_name(self.code, ERROR_CODES, "an error code")
        if self.code == _CANCELED and (self.operation not in TRANSACTIONS or self.applied):
            raise ValueError("Only a transaction can be canceled, and then it is not applied")
        if type(self.times) is not int or self.times < 1:
            raise ValueError(f"times must be a whole number above 0: got {self.times!r}")
        if type(self.after) is not int or self.after < 0:
            raise ValueError(f"after must be a whole number, 0 or more: got {self.after!r}")
        if self.key is not None:
            if self.operation not in ITEM_OPERATIONS - {"Scan", "SearchVectors"}:
                raise ValueError(f"{self.operation} names no key")
            self.key = _read_key(self.key)
        self.applied = self.applied or self.code == LOST_REPLY

    def __str__(self) -> str:
        given = {"table": self.table, "after": self.after, "key": self.key}
        more = "".join(f", {name}={value!r}" for name, value in given.items() if value)
        return f"fail_next({self.operation!r}, {self.code!r}{more})"

    @property
    def has_fired(self) -> bool:
        return self.matched > self.after

    @property
    def is_used_up(self) -> bool:
        return self.matched >= self.after + self.times


def _check_name(name: str, known: Collection[str], what: str) -> None:
    if name not in known:
        hint = f". Did you mean {close}?" if (close := near_miss(str(name), known)) else ""
        raise ValueError(f"{name!r} is not {what} of DynamoDB{hint}")


def _read_key(given: Any) -> Item:
    """Values may be plain, or in DynamoDB's JSON, where binary is in base64 if it came by HTTP."""
    if not (isinstance(given, Mapping) and given):
        raise ValueError(f"key must be a map of the key's attributes: got {given!r}")
    try:
        key = {name: v if isinstance(v, dict) else from_python(v) for name, v in given.items()}
        for name, value in key.items():
            if isinstance(value.get("B"), str):
                key[name] = {"B": b64decode(value["B"], validate=True)}
        return check_item(key)[0]
    except DynamoDBError as error:
        raise ValueError(f"key: {error.message}") from None


def _is_prefix(key: Item, index: Index, encoded: bytes) -> bool:
    """Whether `key` is the whole key, or the partition key, of an encoded key of this index."""
    attributes = index.key[: len(key)]
    if {a.name: a.type for a in attributes} != {name: type_of(v) for name, v in key.items()}:
        return False
    return encoded.startswith(b"".join(encode_key(key[a.name]) for a in attributes))


class FailureInjector:
    """Raises the planned failures that are due in one call.

    Most are raised before the operation runs, and those with `applied` after it. A failure with a
    key, or a failed condition, is raised when the operation reaches the item. The operation then
    reports it as AWS would: as a transaction's reason, or as a batch's unprocessed entry.
    """

    def __init__(self, planned: list[PlannedFailure], trace: Trace) -> None:
        self._trace = trace
        self._tables = [target.table for target in trace.targets]
        self._planned = [
            failure
            for failure in planned
            if failure.operation == trace.operation and failure.table in (None, *self._tables)
        ]
        self._counted: list[PlannedFailure] = []
        self._due: list[PlannedFailure] = []
        self._reached: set[tuple[str, bytes]] = set()

    def run(self, operation: Callable[[], Json]) -> Json:
        if (due := self._count(lambda f: not self._needs_item(f))) and not due.applied:
            self._raise(due)
        try:
            response = operation()
        except DynamoDBError as error:
            # A call that had no effect does not use up a failure with `applied`. One that found
            # the database busy does not count at all, since the server tries it again.
            with _counting:
                for each in self._counted:
                    if isinstance(error, errors.BusyError) or (each.applied and each in self._due):
                        each.matched -= 1
            raise
        for due in self._due:
            if due.applied:
                self._raise(due)
        return response

    def reach(
        self, table: str, index: Index, key: bytes, old: Callable[[], Item | None] | None = None
    ) -> None:
        """The call reaches an item or a partition. `old` gives the item for a failed condition."""
        if not self._planned or (index.space, key) in self._reached:
            return
        self._reached.add((index.space, key))

        def matches(failure: PlannedFailure) -> bool:
            if failure.table not in (None, table):
                return False
            return _is_prefix(failure.key, index, key) if failure.key else self._needs_item(failure)

        # A partition key may match several entries of one batch, which still counts as one call.
        again = (failure for failure in self._due if failure.key and matches(failure))
        if (due := next(again, None) or self._count(matches)) is None or due.applied:
            return
        if due.code == _CHECK_FAILED and old and (stored := old()):
            raise service_error(due.code, Item=stored)
        self._raise(due, min(len(self._reached), len(self._tables)) - 1)

    def _needs_item(self, failure: PlannedFailure) -> bool:
        return bool(failure.key) or (failure.code == _CHECK_FAILED and self._trace.is_write)

    def _count(self, matches: Callable[[PlannedFailure], bool]) -> PlannedFailure | None:
        """Return the first matching failure that is due. The call counts for that one, and for
        each that is still letting its `after` calls pass."""
        due = None
        with _counting:
            for failure in self._planned:
                if failure.is_used_up or failure in self._counted or not matches(failure):
                    continue
                if failure.matched >= failure.after:
                    # Of two failures that are planned without a key, the second is for later.
                    if due or (self._due and not failure.key):
                        continue
                    self._due.append(due := failure)
                failure.matched += 1
                self._counted.append(failure)
        return due

    def _raise(self, failure: PlannedFailure, position: int | None = None) -> None:
        """`position` is the entry to blame. By default it is the first of the failure's table."""
        targets = self._trace.targets
        if position is None:
            position = self._tables.index(failure.table) if failure.table else 0
        if failure.code == _CANCELED:
            cancel_for_conflict(len(targets) or 1, position)
        raise service_error(failure.code, targets[position] if targets else None)
