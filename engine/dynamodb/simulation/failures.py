"""`fail_next`: the errors that a test has asked for, and the calls and items that they strike."""

from base64 import b64decode
from collections.abc import Callable, Mapping
from threading import RLock
from typing import Any

from msgspec import Struct

from partiql.engine.dynamodb.operations.registry import OPERATIONS
from partiql.engine.dynamodb.simulation.faults import (
    ERROR_CLASSES,
    LOST_REPLY,
    cancel_for_conflict,
    service_error,
)
from partiql.engine.dynamodb.simulation.targets import ITEM_OPERATIONS, TRANSACTIONS, Target
from partiql.engine.errors import DynamoDBError
from partiql.engine.storage.keys import encode_key
from partiql.engine.tables.schema import Index
from partiql.engine.values.model import Item, type_of
from partiql.engine.values.plain import from_python
from partiql.engine.values.validation import check_item
from partiql.grammar.syntax_errors import near_miss

_CANCELED = "TransactionCanceledException"
_CONDITION_FAILED = "ConditionalCheckFailedException"
_lock = RLock()


class Failure(Struct, eq=False):
    """The arguments of one `fail_next`, and how many calls have matched them."""

    operation: str
    code: str
    times: int
    table: str | None
    applied: bool
    after: int
    key: Item | None
    seen: int = 0

    def __post_init__(self) -> None:
        for name, known, what in (
            (self.operation, OPERATIONS, "an operation"),
            (self.code, ERROR_CLASSES, "an error code"),
        ):
            if name not in known:
                close = near_miss(str(name), known)
                hint = f". Did you mean {close}?" if close else ""
                raise ValueError(f"{name!r} is not {what} of DynamoDB{hint}")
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
        return self.seen > self.after

    @property
    def is_spent(self) -> bool:
        return self.seen >= self.after + self.times

    def names(self, index: Index, position: bytes) -> bool:
        """Whether the key, or the partition key, is that of this position in a table or index."""
        key = self.key or {}
        attributes = index.key[: len(key)]
        if {a.name: a.type for a in attributes} != {name: type_of(v) for name, v in key.items()}:
            return False
        return position.startswith(b"".join(encode_key(key[a.name]) for a in attributes))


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


class FailingCall:
    """One call, and the failures that may strike it.

    A failure with a key, or of a condition, is raised where the call reaches an item. The operation
    then reports it as AWS would: as a transaction's reason, or as a batch's unprocessed entry.
    """

    def __init__(self, failures: list[Failure], operation: str, targets: list[Target]) -> None:
        self._tables = [target.table for target in targets]
        self._failures = [
            failure
            for failure in list(failures)
            if failure.operation == operation and failure.table in (None, *self._tables)
        ]
        self._targets = targets
        self._counted: list[Failure] = []
        self._struck: list[Failure] = []
        self._items: set[tuple[str, bytes]] = set()

    def start(self) -> None:
        if (failure := self._take(lambda f: not self._waits_for_item(f))) and not failure.applied:
            self._raise(failure, self._position_of(failure))

    def visit(
        self,
        table: str,
        index: Index,
        position: bytes,
        old: Callable[[], Item | None] | None = None,
    ) -> None:
        """The call reaches an item or a partition. `old` gives what a failed condition returns."""
        if not self._failures or (item := (index.space, position)) in self._items:
            return
        self._items.add(item)

        def concerns(failure: Failure) -> bool:
            if failure.table not in (None, table):
                return False
            return failure.names(index, position) if failure.key else self._waits_for_item(failure)

        # A partition key may name several entries of one batch, and that is still one call.
        again = (failure for failure in self._struck if failure.key and concerns(failure))
        if (failure := next(again, None) or self._take(concerns)) is None or failure.applied:
            return
        if failure.code == _CONDITION_FAILED and old and (stored := old()):
            raise service_error(failure.code, Item=stored)
        self._raise(failure, min(len(self._items), len(self._targets)) - 1)

    def finish(self) -> None:
        for failure in self._struck:
            if failure.applied:
                self._raise(failure, self._position_of(failure))

    def refused(self, is_retried: bool) -> None:
        """The call had no effect. It does not count at all if the server is to try it again."""
        with _lock:
            for failure in self._counted:
                if is_retried or (failure.applied and failure in self._struck):
                    failure.seen -= 1

    def _waits_for_item(self, failure: Failure) -> bool:
        is_write = any(target.is_write for target in self._targets)
        return bool(failure.key) or (failure.code == _CONDITION_FAILED and is_write)

    def _take(self, concerns: Callable[[Failure], bool]) -> Failure | None:
        """Count the call for each failure that lets it pass, and for the first that is due."""
        due = None
        with _lock:
            for failure in self._failures:
                if failure.is_spent or failure in self._counted or not concerns(failure):
                    continue
                if failure.seen >= failure.after:
                    # Of two failures that are queued without a key, the second is for a later call.
                    if due or (self._struck and not failure.key):
                        continue
                    self._struck.append(due := failure)
                failure.seen += 1
                self._counted.append(failure)
        return due

    def _position_of(self, failure: Failure) -> int:
        return self._tables.index(failure.table) if failure.table else 0

    def _raise(self, failure: Failure, position: int) -> None:
        if failure.code == _CANCELED:
            cancel_for_conflict(len(self._targets) or 1, position)
        raise service_error(failure.code, self._targets[position] if self._targets else None)
