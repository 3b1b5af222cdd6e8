"""`simulate(delays=…)`: the time that tables, indexes and backups take to become ready on AWS.

The engine still makes each change at once. This file reports a status such as CREATING for a
while afterwards, and refuses what AWS refuses in that status.
"""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from math import inf

from msgspec import Struct

from partiql.engine import errors
from partiql.engine.dynamodb.definitions import online_indexes, updated_indexes
from partiql.engine.dynamodb.simulation.faults import service_error
from partiql.engine.dynamodb.simulation.traces import Target, Trace
from partiql.engine.tables.local import Clock, LocalBackend
from partiql.engine.values.model import Json

_STATUS_AFTER = {
    "CreateTable": "CREATING",
    "RestoreTableFromBackup": "CREATING",
    "RestoreTableToPointInTime": "CREATING",
    "UpdateTable": "UPDATING",
    "DeleteTable": "DELETING",
}
_REFUSED_DURING = {
    "CREATING": {"CreateTable", "UpdateTable", "DeleteTable", "UpdateTimeToLive"},
    "UPDATING": {"UpdateTable", "DeleteTable"},
    "DELETING": {"CreateTable", "UpdateTable", "DeleteTable"},
}
_ACTIVITIES = {"CREATING": "created", "UPDATING": "updated", "DELETING": "deleted"}
_BACKUP_OPERATIONS = ("CreateBackup", "UpdateContinuousBackups")
_MAX_NAMES = 100
_CLASS_CHANGES, _CLASS_DAYS = 2, 30


class _Transition(Struct):
    status: str
    ends_at: float
    request: Json
    last_description: Json | None = None
    """What DescribeTable gives for a table that is being deleted."""


class Delays:
    def __init__(self, seconds: float, clock: Clock) -> None:
        self._seconds = seconds
        self._clock = clock
        self._transitions: dict[str, _Transition] = {}
        """By the name of a table, or the ARN of a backup."""
        self._new_indexes: dict[str, tuple[str, float]] = {}
        """By table: the name of the index that was added last, and when it is ready."""
        self._class_changes: dict[str, list[float]] = {}
        """By the id of a table: when its class was changed."""
        self._settled_at = -inf

    def settle(self) -> None:
        for waiting in self._transitions, self._new_indexes, self._class_changes:
            waiting.clear()
        self._settled_at = self._clock.now()

    def is_waiting(self, since: float) -> bool:
        """Whether a delay that began at these epoch seconds is still running."""
        # A start far in the future means that a test has since frozen its clock in the past.
        return since > self._settled_at and abs(self._clock.now() - since) < self._seconds

    def check_ready(self, operation: str, target: Target) -> None:
        """Refuse a request on the items of a table or an index that is being created."""
        if self._status(target.table) == "CREATING":
            raise service_error("ResourceNotFoundException")
        if target.index and target.index == self._new_index(target.table):
            problem = "Cannot read from backfilling global secondary index"
            if operation == "SearchVectors":
                problem = "The table does not have the specified index"
            raise errors.ValidationException(f"{problem}: {target.index}")

    def call(self, backend: LocalBackend, trace: Trace, run: Callable[[Json], Json]) -> Json:
        """Run an operation on a table, a backup or a stream."""
        operation, request = trace.operation, trace.request
        table = trace.targets[0].table if trace.targets else ""
        transition = self._current(table)
        if operation == "DescribeTable" and transition and transition.last_description:
            return {"Table": deepcopy(transition.last_description)}
        self._check_table(operation, request, table)
        self._check_backup(operation, str(request.get("BackupArn")))
        is_update = operation == "UpdateTable"
        class_changes = self._check_class_change(backend, table, request) if is_update else []
        response = run(request)
        class_changes.append(self._clock.monotonic())
        self._start_transition(operation, request, table, response)
        self._show_statuses(response)
        if operation == "ListTables":
            return self._with_deleted_tables(request, response)
        return response

    def _check_table(self, operation: str, request: Json, table: str) -> None:
        transition, index = self._current(table), self._new_index(table)
        deleted = updated_indexes(request, "Delete")
        if index and operation == "DeleteTable":
            raise _in_use(
                "Cannot delete table while indexes are being created, updated, or deleted."
            )
        if index and (updated_indexes(request, "Create") or set(deleted) - {index}):
            raise errors.LimitExceededException(
                "Subscriber limit exceeded: Only 1 online index can be created or deleted "
                "simultaneously per table"
            )
        if transition is None:
            return
        if index in deleted:  # A new global index may be deleted at once, but no vector index.
            if request.get("VectorIndexUpdates"):
                raise _in_use(
                    "Index creation is in resource allocation phase. Retry deletion during "
                    f"backfilling phase or when the index is active. Table: {table} Index: {index}"
                )
        elif transition.status == "CREATING" and operation in _BACKUP_OPERATIONS:
            raise errors.TableNotFoundException(f"Table not found: {table}")
        elif operation in _REFUSED_DURING[transition.status]:
            if transition.status == "UPDATING" and transition.request.get("ProvisionedThroughput"):
                raise _in_use(f"Table IOPS are currently being updated. Table: {table}")
            raise _in_use(f"Table is being {_ACTIVITIES[transition.status]}: {table}")

    def _check_backup(self, operation: str, arn: str) -> None:
        if operation in ("DeleteBackup", "RestoreTableFromBackup") and self._current(arn):
            raise service_error("BackupInUseException")
        under_way = filter(None, map(self._current, list(self._transitions)))
        if operation == "DeleteBackup" and arn in (t.request.get("BackupArn") for t in under_way):
            message = f"Backup is being used to restore table: {arn}"
            raise errors.error_class("BackupInUseException")(message)

    def _check_class_change(self, backend: LocalBackend, table: str, request: Json) -> list[float]:
        """Refuse one change of a table's class too many. If the request is such a change, return
        the times of the earlier ones, for the caller to add to once it has succeeded."""
        settings: Json = {}
        with suppress(errors.DynamoDBError):
            settings = backend.describe(table).settings
        present = settings.get("TableClass", "STANDARD")
        if not settings or request.get("TableClass") in (None, present):
            return []
        changes = self._class_changes.setdefault(settings["TableId"], [])
        earliest = self._clock.monotonic() - _CLASS_DAYS * 86_400
        if sum(changed > earliest for changed in changes) >= _CLASS_CHANGES:
            raise errors.LimitExceededException(
                "Subscriber limit exceeded: Updates to TableClass are limited to "
                f"{_CLASS_CHANGES} times in {_CLASS_DAYS} day(s)."
            )
        return changes

    def _with_deleted_tables(self, request: Json, page: Json) -> Json:
        """A table is listed until its deletion ends."""
        after = request.get("ExclusiveStartTableName") or ""
        limit = request.get("Limit") or _MAX_NAMES
        deleting = (name for name in list(self._transitions) if self._status(name) == "DELETING")
        names = sorted(name for name in {*page["TableNames"], *deleting} if name > after)
        if len(names) <= limit:
            return page | {"TableNames": names}
        return {"TableNames": names[:limit], "LastEvaluatedTableName": names[limit - 1]}

    def _current(self, name: str) -> _Transition | None:
        transition = self._transitions.get(name)
        return transition if transition and self._clock.monotonic() < transition.ends_at else None

    def _status(self, name: str) -> str | None:
        return transition.status if (transition := self._current(name)) else None

    def _new_index(self, table: str) -> str | None:
        name, ready_at = self._new_indexes.get(table, (None, -inf))
        return name if name and self._clock.monotonic() < ready_at else None

    def _start_transition(self, operation: str, request: Json, table: str, response: Json) -> None:
        ends_at = self._clock.monotonic() + self._seconds
        if operation == "CreateBackup":
            arn = response["BackupDetails"]["BackupArn"]
            self._transitions[arn] = _Transition("CREATING", ends_at, request)
        elif status := _STATUS_AFTER.get(operation):
            if updated_indexes(request, "Delete"):
                self._new_indexes.pop(table, None)
            for name in updated_indexes(request, "Create"):
                self._new_indexes[table] = name, ends_at
                ends_at -= self._seconds / 2  # The table is ACTIVE again while the index backfills.
            last = deepcopy(response["TableDescription"]) if status == "DELETING" else None
            self._transitions[table] = _Transition(status, ends_at, request, last)

    def _show_statuses(self, response: Json) -> None:
        details = response.get("BackupDescription", response).get("BackupDetails")
        for backup in [details] if details else response.get("BackupSummaries", ()):
            if self._current(backup["BackupArn"]):
                backup["BackupStatus"] = "CREATING"
        table = response.get("Table") or response.get("TableDescription")
        if not table:
            return
        status = self._status(table["TableName"])
        table["TableStatus"] = status or table["TableStatus"]
        for index in online_indexes(table):
            if index["IndexName"] == self._new_index(table["TableName"]):
                index |= {"IndexStatus": "CREATING", "Backfilling": status is None}
            elif table["TableStatus"] == "CREATING":
                index["IndexStatus"] = "CREATING"


def _in_use(why: str) -> errors.DynamoDBError:
    message = f"Attempt to change a resource which is still in use: {why}"
    return errors.ResourceInUseException(message)
