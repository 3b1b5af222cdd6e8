"""UpdateTimeToLive, DescribeTimeToLive, and the sweep that deletes expired items."""

from contextlib import suppress
from functools import partial

from partiql.engine.dynamodb.descriptions import require_table, time_to_live_description
from partiql.engine.dynamodb.operations.backups import drop_expired_backups
from partiql.engine.dynamodb.operations.streams import trim_streams
from partiql.engine.dynamodb.replicas import check_can_expire
from partiql.engine.dynamodb.settings import TTL_ATTRIBUTE, is_waiting, with_settings
from partiql.engine.errors import ResourceNotFoundException, ValidationException
from partiql.engine.storage.records import decode_items
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.reads import all_pages
from partiql.engine.tables.schema import Table, save_table
from partiql.engine.tables.writes import key_write
from partiql.engine.values.model import Item, Json

_FIVE_YEARS = 5 * 365 * 86_400


def update_time_to_live(backend: LocalBackend, request: Json) -> Json:
    wanted = request["TimeToLiveSpecification"]
    attribute = wanted["AttributeName"] if wanted["Enabled"] else None
    table = require_table(backend, request["TableName"])
    if attribute:
        check_can_expire(table)
    current = table.settings.get(TTL_ATTRIBUTE)
    if current == attribute:
        state = "enabled" if attribute else "disabled"
        raise ValidationException(f"TimeToLive is already {state}")
    if current not in (None, wanted["AttributeName"]):
        raise ValidationException(
            f"TimeToLive is active on a different AttributeName: current AttributeName is {current}"
        )
    if is_waiting(backend, table.settings.get("TimeToLiveChanged")):
        # AWS documents a wait of up to an hour; about 31 minutes were recorded.
        raise ValidationException(
            "Time to live has been modified multiple times within a fixed interval"
        )
    now = backend.clock.now()
    table = with_settings(table, TimeToLiveAttribute=attribute, TimeToLiveChanged=now)
    save_table(backend.store, table)
    return {"TimeToLiveSpecification": wanted}


def describe_time_to_live(backend: LocalBackend, request: Json) -> Json:
    table = require_table(backend, request["TableName"])
    return {"TimeToLiveDescription": time_to_live_description(table)}


def expire(backend: LocalBackend) -> int:
    """Delete the expired items and return their number; also drop old stream records and backups.

    Each page that holds expired items is deleted in a transaction of its own, so a sweep that
    finds nothing never waits for a writer.
    """
    count = 0
    for name in backend.table_names():
        with suppress(ResourceNotFoundException):  # deleted meanwhile
            table = backend.describe(name)
            if (attribute := table.settings.get(TTL_ATTRIBUTE)) is None:
                continue
            needed = frozenset((attribute, *table.primary.key_names))
            for page in all_pages(backend.store, table.primary.space):
                items, now = decode_items(page.records, needed), backend.clock.now()
                if due := [item for item in items if _is_due(backend, item, attribute, now)]:
                    count += backend.atomically(partial(_delete_expired, backend, table, due, now))
    trim_streams(backend)
    drop_expired_backups(backend)
    return count


def _delete_expired(backend: LocalBackend, seen: Table, due: list[Item], now: float) -> int:
    """The table and the items were read without the lock, so both are looked at again."""
    table = backend.describe(seen.name)
    attribute = table.settings.get(TTL_ATTRIBUTE)
    if attribute is None or table.primary != seen.primary:
        return 0
    count = 0
    for item in due:
        change = backend.evaluate(key_write("delete", table, table.key_of(item)))
        if change.old and _is_due(backend, change.old, attribute, now):
            backend.apply(change, expired=True)
            count += 1
    return count


def _is_due(backend: LocalBackend, item: Item, attribute: str, now: float) -> bool:
    """AWS documents that it ignores a time more than five years ago."""
    seconds = float(item.get(attribute, {}).get("N", "inf"))
    return now - _FIVE_YEARS <= seconds < now and not is_waiting(backend, seconds)
