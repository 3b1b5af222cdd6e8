"""The backup operations.

No history is kept, so the only point in time that can be restored is the present.
"""

import time
from itertools import islice

from msgspec import Struct, msgpack

from partiql.engine.dynamodb.operations.definitions import invalid
from partiql.engine.dynamodb.operations.descriptions import (
    encryption_description,
    index_definitions,
    key_schema,
    moment,
    stream_specification,
)
from partiql.engine.dynamodb.operations.restores import RESTORE_TARGET, copy_items, restore_table
from partiql.engine.dynamodb.operations.settings import with_settings
from partiql.engine.dynamodb.operations.table_requests import read_request
from partiql.engine.dynamodb.operations.throughput import (
    PROVISIONED,
    READ,
    WRITE,
    billing_mode,
    requested_throughput,
)
from partiql.engine.dynamodb.operations.time_to_live import time_to_live_description
from partiql.engine.dynamodb.shapes import (
    FLAG,
    NAME,
    TIMESTAMP,
    enum,
    integer,
    required,
    structure,
    text,
)
from partiql.engine.errors import (
    BackupNotFoundException,
    PointInTimeRecoveryUnavailableException,
    ResourceNotFoundException,
    TableNotFoundException,
    ValidationException,
)
from partiql.engine.storage.keys import just_after
from partiql.engine.storage.store import Store, entries
from partiql.engine.tables.arns import Arn, parse_arn, table_arn, table_name_of
from partiql.engine.tables.catalog import new_space, save_table
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Json

_BACKUPS = "backups"
_PERIOD = "RecoveryPeriodInDays"
_LONGEST_PERIOD = 35

_BACKUP_ARN = text(37, 1024)
CREATE_BACKUP = structure(TableName=required(NAME), BackupName=required(NAME))
DESCRIBE_BACKUP = DELETE_BACKUP = structure(BackupArn=required(_BACKUP_ARN))
LIST_BACKUPS = structure(
    TableName=NAME,
    Limit=integer(1, 100),
    TimeRangeLowerBound=TIMESTAMP,
    TimeRangeUpperBound=TIMESTAMP,
    ExclusiveStartBackupArn=_BACKUP_ARN,
    BackupType=enum("USER", "SYSTEM", "AWS_BACKUP", "ALL"),
)
RESTORE_TABLE_FROM_BACKUP = structure(BackupArn=required(_BACKUP_ARN), **RESTORE_TARGET)
RESTORE_TABLE_TO_POINT_IN_TIME = structure(
    SourceTableArn=text(1, 1024),
    SourceTableName=NAME,
    UseLatestRestorableTime=FLAG,
    RestoreDateTime=TIMESTAMP,
    **RESTORE_TARGET,
)
DESCRIBE_CONTINUOUS_BACKUPS = structure(TableName=required(NAME))
UPDATE_CONTINUOUS_BACKUPS = structure(
    TableName=required(NAME),
    PointInTimeRecoverySpecification=required(
        structure(
            PointInTimeRecoveryEnabled=required(FLAG),
            RecoveryPeriodInDays=integer(1, _LONGEST_PERIOD),
        )
    ),
)


class Backup(Struct, frozen=True):
    """A table as it was. Its items are in `space`; a restore builds the indexes again."""

    id: str
    name: str
    created: float
    table: Table
    space: str
    items: int
    size: int

    @property
    def arn(self) -> str:
        return f"{table_arn(self.table.name)}/backup/{self.id}"


_decode_backup = msgpack.Decoder(Backup).decode


def create_backup(backend: LocalBackend, request: Json) -> Json:
    request = read_request(CREATE_BACKUP, request)

    def create() -> Backup:
        table, space = _find_table(backend, request["TableName"]), new_space()
        # Whole milliseconds, so that a time from a response is an exact bound for ListBackups.
        milliseconds = time.time_ns() // 10**6
        size = copy_items(backend.store, table.primary.space, space)
        backup_id = f"{milliseconds:014}-{space[:8]}"
        backup = Backup(backup_id, request["BackupName"], milliseconds / 1000, table, space, *size)
        backend.store.put(_BACKUPS, backup.id.encode(), msgpack.encode(backup))
        return backup

    return {"BackupDetails": _details(backend.atomically(create), "CREATING")}


def describe_backup(backend: LocalBackend, request: Json) -> Json:
    arn = read_request(DESCRIBE_BACKUP, request)["BackupArn"]
    with backend.snapshot:
        return {"BackupDescription": _description(_find_backup(backend.store, arn), "AVAILABLE")}


def delete_backup(backend: LocalBackend, request: Json) -> Json:
    arn = read_request(DELETE_BACKUP, request)["BackupArn"]

    def delete() -> Json:
        backup = _find_backup(backend.store, arn)
        backend.store.delete(_BACKUPS, backup.id.encode())
        backend.store.drop(backup.space)
        return {"BackupDescription": _description(backup, "DELETED")}

    return backend.atomically(delete)


def list_backups(backend: LocalBackend, request: Json) -> Json:
    request = read_request(LIST_BACKUPS, request)
    limit, start = request.get("Limit", 100), request.get("ExclusiveStartBackupArn")
    low = just_after(_parse_backup_arn(start).name.encode()) if start else b""
    with backend.snapshot:
        backups = (_decode_backup(stored) for _, stored in entries(backend.store, _BACKUPS, low))
        found = list(islice((each for each in backups if _is_wanted(each, request)), limit + 1))
    summaries = [_identity(each.table) | _details(each, "AVAILABLE") for each in found[:limit]]
    response: Json = {"BackupSummaries": summaries}
    if len(found) > limit:
        response["LastEvaluatedBackupArn"] = found[limit - 1].arn
    return response


def restore_table_from_backup(backend: LocalBackend, request: Json) -> Json:
    request = read_request(RESTORE_TABLE_FROM_BACKUP, request)

    def restore() -> Json:
        backup = _find_backup(backend.store, request["BackupArn"])
        summary = {"SourceBackupArn": backup.arn, "RestoreDateTime": moment(backup.created)}
        return restore_table(backend, backup.table, backup.space, request, summary)

    return backend.atomically(restore)


def restore_table_to_point_in_time(backend: LocalBackend, request: Json) -> Json:
    request = read_request(RESTORE_TABLE_TO_POINT_IN_TIME, request)
    if ("SourceTableArn" in request) == ("SourceTableName" in request):
        raise invalid("Exactly one of SourceTableArn and SourceTableName must be specified")
    name = request.get("SourceTableName") or table_name_of(request["SourceTableArn"])

    def restore() -> Json:
        table = _find_table(backend, name)
        if _PERIOD not in table.settings:
            raise PointInTimeRecoveryUnavailableException(
                f"Point in time recovery is not enabled for table '{name}'"
            )
        if "RestoreDateTime" in request or not request.get("UseLatestRestorableTime"):
            raise ValidationException(
                "This database keeps no history: specify UseLatestRestorableTime, without "
                "RestoreDateTime, or restore a backup"
            )
        summary = {"RestoreDateTime": moment(time.time())}
        return restore_table(backend, table, table.primary.space, request, summary)

    return backend.atomically(restore)


def describe_continuous_backups(backend: LocalBackend, request: Json) -> Json:
    name = read_request(DESCRIBE_CONTINUOUS_BACKUPS, request)["TableName"]
    with backend.snapshot:
        return _continuous_backups(_find_table(backend, name))


def update_continuous_backups(backend: LocalBackend, request: Json) -> Json:
    request = read_request(UPDATE_CONTINUOUS_BACKUPS, request)
    wanted = request["PointInTimeRecoverySpecification"]
    days = wanted.get(_PERIOD, _LONGEST_PERIOD) if wanted["PointInTimeRecoveryEnabled"] else None

    def update() -> Json:
        table = _find_table(backend, request["TableName"])
        table = with_settings(table, RecoveryPeriodInDays=days)
        save_table(backend.store, table)
        return _continuous_backups(table)

    return backend.atomically(update)


def _find_table(backend: LocalBackend, name: str) -> Table:
    """Backup operations have a code of their own for a missing table."""
    try:
        return backend.describe(name)
    except ResourceNotFoundException:
        raise TableNotFoundException(f"Table not found: {name}") from None


def _find_backup(store: Store, arn: str) -> Backup:
    stored = store.get(_BACKUPS, _parse_backup_arn(arn).name.encode())
    if stored and (backup := _decode_backup(stored)).arn == arn:
        return backup
    raise BackupNotFoundException(f"Backup not found: {arn}")


def _parse_backup_arn(written: str) -> Arn:
    if (arn := parse_arn(written)) is None or arn.kind != "backup":
        raise ValidationException("Invalid Backup ARN")
    return arn


def _is_wanted(backup: Backup, request: Json) -> bool:
    return (
        request.get("TableName") in (None, backup.table.name)
        and request.get("BackupType") in (None, "USER", "ALL")
        and backup.created >= request.get("TimeRangeLowerBound", 0)
        and backup.created < request.get("TimeRangeUpperBound", float("inf"))
    )


def _identity(table: Table) -> Json:
    return {
        "TableName": table.name,
        "TableId": table.settings["TableId"],
        "TableArn": table_arn(table.name),
    }


def _details(backup: Backup, status: str) -> Json:
    return {
        "BackupArn": backup.arn,
        "BackupName": backup.name,
        "BackupSizeBytes": backup.size,
        "BackupStatus": status,
        "BackupType": "USER",
        "BackupCreationDateTime": moment(backup.created),
    }


def _description(backup: Backup, status: str) -> Json:
    table = backup.table
    features = index_definitions(table) | encryption_description(table)
    if table.stream:
        features["StreamDescription"] = stream_specification(table.stream.view_type)
    if "AttributeName" in (time_to_live := time_to_live_description(table)):
        features["TimeToLiveDescription"] = time_to_live
    return {
        "BackupDetails": _details(backup, status),
        "SourceTableDetails": {
            **_identity(table),
            "TableSizeBytes": backup.size,
            "ItemCount": backup.items,
            "KeySchema": key_schema(table.primary),
            "TableCreationDateTime": moment(table.settings["CreationDateTime"]),
            "BillingMode": billing_mode(table.settings),
            PROVISIONED: {READ: 0, WRITE: 0},
            **requested_throughput(table.settings),
        },
        "SourceTableFeatureDetails": features,
    }


def _continuous_backups(table: Table) -> Json:
    recovery: Json = {"PointInTimeRecoveryStatus": "DISABLED"}
    if days := table.settings.get(_PERIOD):
        now = moment(time.time())
        recovery = {
            "PointInTimeRecoveryStatus": "ENABLED",
            _PERIOD: days,
            "EarliestRestorableDateTime": now,
            "LatestRestorableDateTime": now,
        }
    description = {"ContinuousBackupsStatus": "ENABLED", "PointInTimeRecoveryDescription": recovery}
    return {"ContinuousBackupsDescription": description}
