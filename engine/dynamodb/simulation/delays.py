"""The statuses that tables, indexes and backups pass through on AWS before they are ready.

The change itself is made at once. This only reports it as unfinished, and refuses what AWS
refuses meanwhile.
"""

import time
from collections.abc import Callable
from copy import deepcopy

from msgspec import Struct

from partiql.engine.dynamodb.simulation.faults import service_error
from partiql.engine.errors import ResourceInUseException, ValidationException
from partiql.engine.values.model import Json

_STATUS_AFTER = {
    "CreateTable": "CREATING",
    "RestoreTableFromBackup": "CREATING",
    "RestoreTableToPointInTime": "CREATING",
    "UpdateTable": "UPDATING",
    "DeleteTable": "DELETING",
}
_REFUSED_DURING = {
    "CREATING": {"UpdateTable", "DeleteTable", "UpdateTimeToLive", "CreateBackup"},
    "UPDATING": {"UpdateTable", "DeleteTable"},
    "DELETING": {"CreateTable", "UpdateTable", "DeleteTable"},
}
_PARTICIPLES = {"CREATING": "created", "UPDATING": "updated", "DELETING": "deleted"}
_INDEX_LISTS = ("GlobalSecondaryIndexes", "VectorIndexes")
_INDEX_UPDATES = ("GlobalSecondaryIndexUpdates", "VectorIndexUpdates")
_MAX_NAMES = 100


class _Transition(Struct):
    status: str
    ends_at: float
    new_indexes: frozenset[str] = frozenset()
    last_description: Json | None = None
    """Of a table that is being deleted."""


class Delays:
    def __init__(self, seconds: float, clock: Callable[[], float]) -> None:
        self._seconds = seconds
        self._clock = clock
        self._transitions: dict[str, _Transition] = {}
        """By the name of a table, or the ARN of a backup."""
        self._skips: list[tuple[float, float]] = []
        """The times of day at which a sleep was skipped, and its seconds."""

    def settle(self) -> None:
        self._transitions.clear()
        self.note_skip(self._seconds)

    def note_skip(self, seconds: float) -> None:
        now = time.time()
        self._skips = [*(s for s in self._skips if s[0] > now - self._seconds), (now, seconds)]

    def is_waiting(self, since: float) -> bool:
        """Whether a waiting period still runs that began at this time of day."""
        skipped = sum(seconds for at, seconds in self._skips if at >= since)
        return time.time() + skipped < since + self._seconds

    def check_ready(self, table: str, index: str | None) -> None:
        """Refuse a request on the items of a table or an index that is being created."""
        if (transition := self._current(table)) is None:
            return
        if transition.status == "CREATING":
            raise service_error("ResourceNotFoundException")
        if index in transition.new_indexes:
            raise ValidationException(
                f"Cannot read from backfilling global secondary index: {index}"
            )

    def call(self, operation: str, request: Json, table: str, run: Callable[[], Json]) -> Json:
        """Run an operation that is not on items."""
        if transition := self._current(table):
            if operation == "DescribeTable" and transition.last_description:
                return {"Table": deepcopy(transition.last_description)}
            if operation in _REFUSED_DURING[transition.status]:
                if operation == "CreateBackup":
                    raise service_error("TableInUseException")
                raise ResourceInUseException(
                    "Attempt to change a resource which is still in use: Table is being "
                    f"{_PARTICIPLES[transition.status]}: {table}"
                )
        uses_backup = operation in ("DeleteBackup", "RestoreTableFromBackup")
        if uses_backup and self._current(str(request.get("BackupArn"))):
            raise service_error("BackupInUseException")
        response = run()
        self._start_transition(operation, request, table, response)
        self._show_statuses(response)
        return (
            self._with_deleted_tables(request, response) if operation == "ListTables" else response
        )

    def _with_deleted_tables(self, request: Json, page: Json) -> Json:
        """A table is listed until its deletion ends."""
        after, limit = (
            request.get("ExclusiveStartTableName") or "",
            request.get("Limit") or _MAX_NAMES,
        )
        current = ((name, self._current(name)) for name in list(self._transitions) if name > after)
        deleting = (name for name, change in current if change and change.status == "DELETING")
        names = sorted({*page["TableNames"], *deleting})
        if len(names) <= limit:
            return page | {"TableNames": names}
        return {"TableNames": names[:limit], "LastEvaluatedTableName": names[limit - 1]}

    def _current(self, name: str) -> _Transition | None:
        transition = self._transitions.get(name)
        return transition if transition and self._clock() < transition.ends_at else None

    def _start_transition(self, operation: str, request: Json, table: str, response: Json) -> None:
        ends_at = self._clock() + self._seconds
        if operation == "CreateBackup":
            arn = response["BackupDetails"]["BackupArn"]
            self._transitions[arn] = _Transition("CREATING", ends_at)
        elif status := _STATUS_AFTER.get(operation):
            updates = [update for member in _INDEX_UPDATES for update in request.get(member) or ()]
            added = frozenset(u["Create"]["IndexName"] for u in updates if u.get("Create"))
            last = deepcopy(response["TableDescription"]) if status == "DELETING" else None
            self._transitions[table] = _Transition(status, ends_at, added, last)

    def _show_statuses(self, response: Json) -> None:
        details = response.get("BackupDescription", response).get("BackupDetails")
        for backup in [details] if details else response.get("BackupSummaries", ()):
            if self._current(backup["BackupArn"]):
                backup["BackupStatus"] = "CREATING"
        table = response.get("Table") or response.get("TableDescription")
        if table and (transition := self._current(table["TableName"])):
            table["TableStatus"] = transition.status
            for index in (index for kind in _INDEX_LISTS for index in table.get(kind, ())):
                if index["IndexName"] in transition.new_indexes:
                    index |= {"IndexStatus": "CREATING", "Backfilling": True}
                elif transition.status == "CREATING":
                    index["IndexStatus"] = "CREATING"
