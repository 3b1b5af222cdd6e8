"""Backups, restores and point-in-time recovery.

No history is kept, so the only point in time that can be restored is the present.
"""

import time
from functools import partial
from math import inf

from msgspec import Struct, msgpack
from msgspec.structs import replace

from partiql.engine import errors
from partiql.engine.dynamodb import descriptions, settings
from partiql.engine.dynamodb.definitions import GLOBAL, LOCAL, VECTOR, defined_names
from partiql.engine.dynamodb.descriptions import Size, key_schema, moment
from partiql.engine.dynamodb.replicas import regional_settings, with_regional_settings
from partiql.engine.dynamodb.requests import MAX_RECOVERY_DAYS, RESTORE_OVERRIDES
from partiql.engine.dynamodb.responses import first_page
from partiql.engine.dynamodb.settings import ON_DEMAND, PROVISIONED, READ, WRITE, billing_mode
from partiql.engine.errors import ValidationException, invalid
from partiql.engine.storage.keys import just_after
from partiql.engine.storage.store import Store, entries
from partiql.engine.tables.arns import Arn, parse_arn, table_arn, table_name_of
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.reads import all_pages
from partiql.engine.tables.schema import CATALOG, Table, new_space, save_table
from partiql.engine.tables.writes import filled_index
from partiql.engine.values.model import Json

_IDENTIFYING = (
    *("IndexName", "KeySchema"),
    *("VectorAttribute", "Dimensions", "DistanceFunction", "SearchSchema"),
)
"""The members of an index that a restore cannot change."""

_BACKUPS = "backups"
_PERIOD = "RecoveryPeriodInDays"
_LAST_SECOND = 253_402_300_799
"""The end of the year 9999, past which Python has no dates."""


class Backup(Struct, frozen=True):
    """A table as it was. Its items are in `space`; a restore builds the indexes again."""

    id: str
    name: str
    created: float
    table: Table
    space: str
    items: int
    size: int
    expires: float | None = None
    """Set for a system backup, which AWS makes of a deleted table that had recovery on."""

    @property
    def kind(self) -> str:
        return "USER" if self.expires is None else "SYSTEM"

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and self.expires < time.time()

    @property
    def arn(self) -> str:
        return f"{table_arn(self.table.name)}/backup/{self.id}"


_decode_backup = msgpack.Decoder(Backup).decode


def create_backup(backend: LocalBackend, request: Json) -> Json:
    table = _find_table(backend, request["TableName"])
    backup = _back_up(backend.store, table, request["BackupName"])
    return {"BackupDetails": _details(backup, "CREATING")}


def back_up_deleted_table(store: Store, table: Table) -> None:
    """If the table has point-in-time recovery, keep a system backup for 35 days (recorded)."""
    if _PERIOD in table.settings:
        expires = int(time.time()) + MAX_RECOVERY_DAYS * 86_400
        _back_up(store, table, f"{table.name}$DeletedTableBackup", expires)


def drop_expired_backups(backend: LocalBackend) -> None:
    for _, stored in entries(backend.store, _BACKUPS):
        if (backup := _decode_backup(stored)).has_expired:
            backend.atomically(partial(_drop, backend.store, backup))


def _back_up(store: Store, table: Table, name: str, expires: float | None = None) -> Backup:
    # The time is in whole milliseconds, so that a caller can pass it back to ListBackups exactly.
    space, milliseconds = new_space(), time.time_ns() // 10**6
    size = _copy_items(store, table.primary.space, space)
    backup_id = f"{milliseconds:014}-{space[:8]}"
    backup = Backup(backup_id, name, milliseconds / 1000, table, space, *size, expires)
    store.put(_BACKUPS, backup.id.encode(), msgpack.encode(backup))
    return backup


def _drop(store: Store, backup: Backup) -> None:
    store.delete(_BACKUPS, backup.id.encode())
    store.drop(backup.space)


def describe_backup(backend: LocalBackend, request: Json) -> Json:
    backup = _find_backup(backend.store, request["BackupArn"])
    return {"BackupDescription": _description(backup, "AVAILABLE")}


def delete_backup(backend: LocalBackend, request: Json) -> Json:
    backup = _find_backup(backend.store, request["BackupArn"])
    _drop(backend.store, backup)
    return {"BackupDescription": _description(backup, "DELETED")}


def list_backups(backend: LocalBackend, request: Json) -> Json:
    if request.get("TimeRangeLowerBound", -inf) > request.get("TimeRangeUpperBound", inf):
        raise invalid("Time range lower bound must be less than or equal to upper bound")
    limit, start = request.get("Limit", 100), request.get("ExclusiveStartBackupArn")
    low = just_after(_parse_backup_arn(start).name.encode()) if start else b""
    backups = (_decode_backup(stored) for _, stored in entries(backend.store, _BACKUPS, low))
    found, last = first_page((each for each in backups if _is_wanted(each, request)), limit)
    summaries = [_identity(each.table) | _details(each, "AVAILABLE") for each in found]
    return {"BackupSummaries": summaries} | ({"LastEvaluatedBackupArn": last.arn} if last else {})


def restore_table_from_backup(backend: LocalBackend, request: Json) -> Json:
    backup = _find_backup(backend.store, request["BackupArn"])
    summary = {"SourceBackupArn": backup.arn, "RestoreDateTime": backup.created}
    return _restore_table(backend, backup.table, backup.space, request, summary)


def restore_table_to_point_in_time(backend: LocalBackend, request: Json) -> Json:
    if ("SourceTableArn" in request) == ("SourceTableName" in request):
        raise invalid("Exactly one of SourceTableArn and SourceTableName must be specified")
    name = request.get("SourceTableName") or table_name_of(request["SourceTableArn"])
    table = _find_table(backend, name)
    if _PERIOD not in regional_settings(table):
        raise errors.PointInTimeRecoveryUnavailableException(
            f"Point in time recovery is not enabled for table '{name}'"
        )
    earliest, now = table.settings["CreationDateTime"], backend.clock.now()
    if (wanted := request.get("RestoreDateTime")) is not None and not earliest <= wanted <= now:
        raise errors.InvalidRestoreTimeException(
            f"RestoreDateTime '{_shown(wanted)}' must be within EarliestRestorableDateTime "
            f"'{_shown(earliest)}' and LatestRestorableDateTime '{_shown(now)}' for table "
            f"'{name}'"
        )
    if "RestoreDateTime" in request or not request.get("UseLatestRestorableTime"):
        raise ValidationException(
            "This database keeps no history: specify UseLatestRestorableTime, without "
            "RestoreDateTime, or restore a backup"
        )
    summary = {"RestoreDateTime": now}
    return _restore_table(backend, table, table.primary.space, request, summary)


def _shown(seconds: float) -> str:
    return moment(min(max(seconds, 0), _LAST_SECOND)).strftime("%Y-%m-%dT%H:%M:%SZ")


def describe_continuous_backups(backend: LocalBackend, request: Json) -> Json:
    return _continuous_backups(_find_table(backend, request["TableName"]), backend.clock.now())


def update_continuous_backups(backend: LocalBackend, request: Json) -> Json:
    wanted = request["PointInTimeRecoverySpecification"]
    if _PERIOD in wanted and not wanted["PointInTimeRecoveryEnabled"]:
        raise invalid(f"{_PERIOD} cannot be specified when disabling point-in-time recovery")
    days = wanted.get(_PERIOD, MAX_RECOVERY_DAYS) if wanted["PointInTimeRecoveryEnabled"] else None
    table = _find_table(backend, request["TableName"])
    table = with_regional_settings(table, RecoveryPeriodInDays=days)
    save_table(backend.store, table)
    return _continuous_backups(table, backend.clock.now())


def _find_table(backend: LocalBackend, name: str) -> Table:
    """Backup operations have a code of their own for a missing table."""
    try:
        return backend.describe(name)
    except errors.ResourceNotFoundException:
        raise errors.TableNotFoundException(f"Table not found: {name}") from None


def _find_backup(store: Store, arn: str) -> Backup:
    stored = store.get(_BACKUPS, _parse_backup_arn(arn).name.encode())
    if stored and (backup := _decode_backup(stored)).arn == arn and not backup.has_expired:
        return backup
    raise errors.BackupNotFoundException(f"Backup not found: {arn}")


def _parse_backup_arn(written: str) -> Arn:
    if (arn := parse_arn(written)) is None or arn.kind != "backup":
        raise ValidationException("Invalid Backup ARN")
    return arn


def _is_wanted(backup: Backup, request: Json) -> bool:
    return (
        request.get("TableName") in (None, backup.table.name)
        and request.get("BackupType", "USER") in (backup.kind, "ALL")
        and not backup.has_expired
        and backup.created >= request.get("TimeRangeLowerBound", 0)
        and backup.created < request.get("TimeRangeUpperBound", inf)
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
        "BackupType": backup.kind,
        "BackupCreationDateTime": moment(backup.created),
        **({"BackupExpiryDateTime": moment(backup.expires)} if backup.expires else {}),
    }


def _description(backup: Backup, status: str) -> Json:
    table = backup.table
    features = descriptions.index_definitions(table) | descriptions.encryption_description(table)
    if table.stream:
        features["StreamDescription"] = descriptions.stream_specification(table.stream.view_type)
    if "AttributeName" in (time_to_live := descriptions.time_to_live_description(table)):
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
            **settings.requested_throughput(table.settings),
        },
        "SourceTableFeatureDetails": features,
    }


def _continuous_backups(table: Table, now: float) -> Json:
    recovery: Json = {"PointInTimeRecoveryStatus": "DISABLED"}
    if days := regional_settings(table).get(_PERIOD):
        recovery = {
            "PointInTimeRecoveryStatus": "ENABLED",
            _PERIOD: days,
            "EarliestRestorableDateTime": moment(now),
            "LatestRestorableDateTime": moment(now),
        }
    description = {"ContinuousBackupsStatus": "ENABLED", "PointInTimeRecoveryDescription": recovery}
    return {"ContinuousBackupsDescription": description}


def _copy_items(store: Store, origin: str, target: str) -> Size:
    """Copy one space to another, a page at a time."""
    size = Size(0, 0)
    for page in all_pages(store, origin):
        for key, record in zip(page.keys, page.records, strict=True):
            store.put(target, key, record)
        size = size.plus(page)
    return size


def _restore_table(
    backend: LocalBackend, origin: Table, space: str, request: Json, summary: Json
) -> Json:
    """Make the target like `origin`, with the items in `space`."""
    store = backend.store
    if store.get(CATALOG, (name := request["TargetTableName"]).encode()):
        raise errors.TableAlreadyExistsException(f"Table already exists: {name}")
    table = settings.new_table(_definition(origin, request), backend.clock.now())
    _copy_items(store, space, table.primary.space)
    table = replace(
        table,
        indexes=tuple(filled_index(store, table, index) for index in table.indexes),
        vector_indexes=tuple(filled_index(store, table, index) for index in table.vector_indexes),
    )
    table = settings.with_settings(
        table, RestoreSummary=summary | {"SourceTableArn": table_arn(origin.name)}
    )
    save_table(store, table)
    unfinished = {"TableStatus": "CREATING", "RestoreSummary": descriptions.restore_summary(table)}
    return {"TableDescription": descriptions.table_description(backend, table) | unfinished}


def _definition(origin: Table, request: Json) -> Json:
    """The CreateTable request for a table like `origin`, with the overrides."""
    overrides = {
        member: request[key] for key, member in RESTORE_OVERRIDES.items() if key in request
    }
    definition = {
        "TableName": request["TargetTableName"],
        "KeySchema": key_schema(origin.primary),
        "BillingMode": billing_mode(origin.settings),
        **settings.requested_throughput(origin.settings),
        **descriptions.index_definitions(origin),
    }
    if key := origin.settings.get("KMSMasterKeyId"):
        definition["SSESpecification"] = {"Enabled": True, "KMSMasterKeyId": key}
    if overrides.get("BillingMode") not in (None, definition["BillingMode"]):
        for owner in (definition, *definition.get(GLOBAL, ())):
            owner.pop(PROVISIONED, None)
            owner.pop(ON_DEMAND, None)
    for kind in (GLOBAL, LOCAL, VECTOR):
        _check_no_new_index(overrides.get(kind, []), definition.get(kind, []))
    definition = {name: value for name, value in (definition | overrides).items() if value != []}

    indexes = [index for kind in (GLOBAL, LOCAL, VECTOR) for index in definition.get(kind, ())]
    used = {name for owner in (definition, *indexes) for name in defined_names(owner)}
    needed = [
        each for each in descriptions.attribute_definitions(origin) if each["AttributeName"] in used
    ]
    return definition | {"AttributeDefinitions": needed}


def _check_no_new_index(wanted: list[Json], existing: list[Json]) -> None:
    known = [[index.get(member) for member in _IDENTIFYING] for index in existing]
    for index in wanted:
        if [index.get(member) for member in _IDENTIFYING] not in known:
            raise ValidationException(
                f"Index {index['IndexName']} does not match a secondary index that existed in the "
                "source table and cannot be created during the restore operation"
            )
