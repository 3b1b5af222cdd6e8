"""Creates a table from its definition, or makes a table that exists agree with it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from partiql.engine.dynamodb.definitions import GLOBAL, INDEX_UPDATES, VECTOR
from partiql.engine.dynamodb.descriptions import attribute_definitions, index_definitions
from partiql.engine.dynamodb.requests import CREATE_TABLE
from partiql.engine.dynamodb.settings import (
    NO_CEILING,
    ON_DEMAND,
    PROVISIONED,
    new_table,
    with_settings,
)
from partiql.engine.dynamodb.shapes import check_request
from partiql.engine.errors import AccessDeniedException, UnknownOperationException
from partiql.engine.tables.schema import Table, save_table
from partiql.engine.tables.triggers import STREAM_EVENTS
from partiql.engine.values.model import Json
from partiql.formats.datasets import DatabaseLike, TableDefinition
from partiql.formats.definitions import EXPIRY, PROTECTION, RECOVERY, SETTINGS, STREAM, settings_of
from partiql.formats.errors import ContentError, listed


class MigrationStep(NamedTuple):
    text: str
    request: Json
    """Without the table's name."""
    operation: str = "UpdateTable"
    drops_index: bool = False


def schema_of(name: str, definition: TableDefinition) -> Table:
    request = {"TableName": name, "BillingMode": "PAY_PER_REQUEST", **definition.layout}
    return new_table(check_request(CREATE_TABLE, request))


def create(db: DatabaseLike, name: str, definition: TableDefinition) -> list[MigrationStep]:
    """Returns the changes that are left to apply, for settings that CreateTable does not take."""
    capacity = definition.settings.get("Capacity", {None: {}})
    request = {"TableName": name, **definition.layout, **capacity[None], **_billing(capacity)}
    if GLOBAL in request:
        request[GLOBAL] = [each | capacity.get(each["IndexName"], {}) for each in request[GLOBAL]]
    later = []
    for change in _setting_changes({}, definition.settings):
        if change.operation in ("UpdateTable", "TagResource"):
            request |= change.request
        else:
            later.append(change)
    db.define("CreateTable", request)
    return later


def save_stream_events(db: Any, table: str, events: list[Json]) -> None:
    """Keep the events in a local table's settings, where `on_change` and `--trigger` look for
    them."""
    if not db.is_remote and (schema := db.schema(table)).settings.get(STREAM_EVENTS, []) != events:
        backend, changed = db._local("import_files"), with_settings(schema, StreamEvents=events)
        backend.atomically(lambda: save_table(backend.store, changed))


def needed_steps(db: DatabaseLike, name: str, definition: TableDefinition) -> list[MigrationStep]:
    """What would make a table agree with a definition, in the order in which to apply it."""
    present, wanted = db.schema(name), schema_of(name, definition)
    old, new = ({i.definition: i for i in table.all_indexes} for table in (present, wanted))
    dropped = [old[each] for each in old if each not in new]
    added = [new[each] for each in new if each not in old]
    if present.primary.key != wanted.primary.key or any(i.local for i in dropped + added):
        raise ContentError(
            f"the table {name} exists with other keys or local indexes, which cannot be changed; "
            "choose another name with --table"
        )
    changes = []
    for index in dropped:
        member = INDEX_UPDATES[VECTOR if index in present.vector_indexes else GLOBAL]
        request = {member: [{"Delete": {"IndexName": index.name}}]}
        changes.append(MigrationStep(f"index {index.name} dropped", request, drops_index=True))
    settings = present_settings(db, name, definition.settings)
    capacity = (settings | definition.settings)["Capacity"]
    kept = {n: c for n, c in settings["Capacity"].items() if n not in {i.name for i in dropped}}
    changes += _capacity_changes(kept, capacity)
    for kind, member in INDEX_UPDATES.items():
        for each in index_definitions(wanted).get(kind, ()):
            if any(each["IndexName"] == index.name for index in added):
                units = capacity.get(each["IndexName"], capacity[None]) if kind == GLOBAL else {}
                request = {member: [{"Create": each | units}]}
                request["AttributeDefinitions"] = attribute_definitions(wanted)
                changes.append(MigrationStep(f"index {each['IndexName']} added", request))
    return [*changes, *_setting_changes(settings, definition.settings)]


def apply(db: DatabaseLike, name: str, changes: list[MigrationStep]) -> list[str]:
    """Returns what the endpoint has no operation for, as DynamoDB Local has none for backups."""
    lacking = []
    for change in changes:
        run = db.define if change.operation == "UpdateTable" else db.call
        target = {"TableName": name}
        if change.operation in ("TagResource", "UntagResource"):
            target = {"ResourceArn": db.call("DescribeTable", target)["Table"]["TableArn"]}
        try:
            run(change.operation, target | change.request)
        except UnknownOperationException:
            lacking.append(f"{change.operation}, so {name} lacks this change: {change.text}")
        except BaseException as error:
            if db.is_remote:
                error.add_note(f"It stopped at {name}: {change.text}. Import it again to finish.")
            raise
    return lacking


def present_settings(db: DatabaseLike, name: str, wanted: Json) -> Json:
    """A table's settings, as `settings_of` gives them. One that needs a call of its own is read
    only if `wanted` names it, and a role need not be allowed to read one that is wanted off."""
    table = {"TableName": name}
    found = dict.fromkeys(SETTINGS) | db.call("DescribeTable", table)["Table"]
    found["TableClass"] = found.get("TableClassSummary", {}).get("TableClass")
    for member in wanted.keys() & {EXPIRY, RECOVERY, "Tags"}:
        excused = () if wanted[member] else (AccessDeniedException,)
        with suppress(UnknownOperationException, *excused):
            if member == EXPIRY:
                state = db.call("DescribeTimeToLive", table)["TimeToLiveDescription"]
                found[member] = state | {"Enabled": state["TimeToLiveStatus"].startswith("ENABL")}
            elif member == RECOVERY:
                reply = db.call("DescribeContinuousBackups", table)
                state = reply["ContinuousBackupsDescription"].get(
                    "PointInTimeRecoveryDescription", {}
                )
                is_on = state.get("PointInTimeRecoveryStatus") == "ENABLED"
                found[member] = state | {"PointInTimeRecoveryEnabled": is_on}
            else:
                found[member] = list(_tags(db, {"ResourceArn": found["TableArn"]}))
    return settings_of(found)


def _tags(db: DatabaseLike, request: Json) -> Iterator[Json]:
    """The table's tags, without those that start with `aws:`, which are CloudFormation's own."""
    page = db.call("ListTagsOfResource", request)
    yield from (tag for tag in page.get("Tags", ()) if not tag["Key"].startswith("aws:"))
    if token := page.get("NextToken"):
        yield from _tags(db, request | {"NextToken": token})


def _billing(capacity: dict[Any, Json]) -> Json:
    return {"BillingMode": "PROVISIONED" if PROVISIONED in capacity[None] else "PAY_PER_REQUEST"}


def _capacity_changes(old: dict[Any, Json], new: dict[Any, Json]) -> Iterator[MigrationStep]:
    request = {} if _billing(old) == _billing(new) else _billing(new)
    for owner in (owner for owner in old if old[owner] != new[owner]):
        members = new[owner]
        if ON_DEMAND in old[owner] and PROVISIONED not in members:
            lifted = dict.fromkeys(old[owner][ON_DEMAND], NO_CEILING)
            members = {ON_DEMAND: lifted | members.get(ON_DEMAND, {})}
        if owner is None:
            request |= members
        elif members:
            update = {"Update": {"IndexName": owner, **members}}
            request.setdefault(INDEX_UPDATES[GLOBAL], []).append(update)
    if request:
        figures = [f"{unit} {n}" for units in new[None].values() for unit, n in units.items()]
        text = ", ".join([_billing(new)["BillingMode"], *figures])
        yield MigrationStep(f"capacity changed ({text})", request)


def _setting_changes(present: Json, wanted: Json) -> Iterator[MigrationStep]:
    for member in SETTINGS:
        old, new = present.get(member) or None, wanted.get(member) or None
        if member not in wanted or old == new:
            continue
        # A stream's view and the attribute of a time to live change by turning it off and on.
        steps = [(value, is_on) for value, is_on in ((old, False), (new, True)) if value]
        if member == STREAM:
            for view, is_on in steps:
                stream = {"StreamEnabled": is_on} | ({"StreamViewType": view} if is_on else {})
                yield MigrationStep(f"stream of {view} {_turned(is_on)}", {member: stream})
        elif member == EXPIRY:
            for attribute, is_on in steps:
                text = f"time to live by {attribute} {_turned(is_on)}"
                request = {member: {"Enabled": is_on, "AttributeName": attribute}}
                yield MigrationStep(text, request, "UpdateTimeToLive")
        elif member == RECOVERY:
            period = {"RecoveryPeriodInDays": new} if new else {}
            text = f"point-in-time recovery for {new or old} days {_turned(new)}"
            request = {member: {"PointInTimeRecoveryEnabled": bool(new), **period}}
            yield MigrationStep(text, request, "UpdateContinuousBackups")
        elif member == PROTECTION:
            yield MigrationStep(f"deletion protection {_turned(new)}", {member: bool(new)})
        elif member == "TableClass":
            yield MigrationStep(f"class set to {new or 'STANDARD'}", {member: new or "STANDARD"})
        else:
            yield from _tag_changes(old or {}, new or {})


def _tag_changes(old: Json, new: Json) -> Iterator[MigrationStep]:
    if gone := [key for key in old if key not in new]:
        yield MigrationStep(f"tags {listed(gone)} removed", {"TagKeys": gone}, "UntagResource")
    if changed := [key for key in new if new[key] not in (None, old.get(key))]:
        tags = [{"Key": key, "Value": new[key]} for key in changed]
        yield MigrationStep(f"tags {listed(changed)} set", {"Tags": tags}, "TagResource")


def _turned(is_on: object) -> str:
    return "turned on" if is_on else "turned off"
