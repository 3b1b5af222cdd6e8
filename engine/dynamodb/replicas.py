"""The replicas of a global table, of version 2019.11.21.

All regions share one set of tables, so a replica holds no items: it is an entry in
`settings["Replicas"]`, which maps each region of the group to its overrides. The rules are those
that the ack-api-quirks catalogue recorded; where it gives no message, the wording is ours.
"""

import re
from collections.abc import Iterator
from copy import deepcopy

from partiql.engine.dynamodb.requests import REPLICA_OVERRIDES
from partiql.engine.dynamodb.settings import TTL_ATTRIBUTE, billing_mode, is_waiting, with_settings
from partiql.engine.dynamodb.shapes import first_repeat
from partiql.engine.errors import INVALID, ValidationException, invalid
from partiql.engine.tables.arns import current_region, table_arn
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Json

REPLICAS = "Replicas"
_HOME = "HomeRegion"
"""The region that made the first replica. Its settings are the table's own."""
_OWN = "Settings"
"""In a replica's entry: the settings that each region has for itself."""
_WITNESS = "WitnessRegion"
_CONSISTENCY = "MultiRegionConsistency"
_PROTECTION = "DisassociationProtectionEnabled"
_FOR_STRONG = f"for global tables with {_CONSISTENCY} set to STRONG."
_NO_TIME_TO_LIVE = f"Time To Live is not supported {_FOR_STRONG}"
_ALL_AT_ONCE = (
    f"{INVALID}A global table with strong consistency can only be dissolved: delete its other "
    "replicas and its witness in one request"
)

_ReplicaActions = list[tuple[str, Json]]
"""Each verb, such as `Create`, with its members."""


def replica_region(table: Table) -> str | None:
    """The caller's region, if it has a replica. In any other region one sees the original table."""
    region = current_region.get()
    is_replica = region in table.settings.get(REPLICAS, ()) and region != table.settings[_HOME]
    return region if is_replica else None


def regional_settings(table: Table) -> Json:
    """The settings that each region has for itself, such as deletion protection and recovery."""
    return _settings_in(table, _own_region(table))


def with_regional_settings(table: Table, **changes: object) -> Table:
    """As `with_settings`, for the caller's region alone."""
    if (region := replica_region(table)) is None:
        return with_settings(table, **changes)
    group, merged = table.settings[REPLICAS], regional_settings(table) | changes
    own = {name: value for name, value in merged.items() if value is not None}
    return with_settings(table, Replicas=group | {region: group[region] | {_OWN: own}})


def with_disassociation_protection(table: Table, enabled: bool) -> Table:
    if REPLICAS not in table.settings or _is_strong(table):
        raise invalid(f"{_PROTECTION} needs a global table with eventual consistency")
    return with_regional_settings(table, **{_PROTECTION: enabled})


def with_group_changes(table: Table, request: Json, now: float) -> Table:
    """The table after UpdateTable has changed its regions. The caller opens the stream."""
    updates = _single_actions(request.get("ReplicaUpdates", []))
    witnesses = _single_actions(request.get("GlobalTableWitnessUpdates", []))
    if fault := next(_faults(table, request.get(_CONSISTENCY), updates, witnesses), None):
        raise ValidationException(fault)
    home = _home(table)
    group = dict(table.settings.get(REPLICAS) or {home: {}})
    for _, action in updates:
        region = action["RegionName"]
        overrides = {name: action[name] for name in REPLICA_OVERRIDES if name in action}
        group[region] = group.get(region, {"Created": now}) | overrides
    table = with_settings(table, Replicas=group, HomeRegion=home)
    if request.get(_CONSISTENCY) == "STRONG":
        witness = witnesses[0][1]["RegionName"] if witnesses else None
        table = with_settings(table, MultiRegionConsistency="STRONG", WitnessRegion=witness)
    for verb, action in updates:
        if verb in ("Delete", "Disassociate"):
            table = _without(table, action["RegionName"])
    return table


def without_replica(table: Table, region: str) -> Table:
    """The table after DeleteTable in a replica's region, which leaves the other regions alone."""
    if _is_strong(table):
        raise ValidationException(_ALL_AT_ONCE)
    return _without(table, region)


def check_can_expire(table: Table) -> None:
    if _is_strong(table):
        raise ValidationException(_NO_TIME_TO_LIVE)


def other_regions(table: Table) -> list[str]:
    own = _own_region(table)
    return [region for region in table.settings.get(REPLICAS, ()) if region != own]


def replication_description(backend: LocalBackend, table: Table) -> Json:
    """The members that DescribeTable adds for a global table."""
    if REPLICAS not in table.settings:
        return {}
    description: Json = {
        "GlobalTableVersion": "2019.11.21",
        REPLICAS: [_replica_description(backend, table, name) for name in other_regions(table)],
        "GlobalTableSettingsReplicationMode": "ENABLED_WITH_OVERRIDES",
    }
    if _is_strong(table):
        description[_CONSISTENCY] = "STRONG"
    else:
        description[_PROTECTION] = _is_protected(table)
    if witness := table.settings.get(_WITNESS):
        description["GlobalTableWitnesses"] = [{"RegionName": witness, "WitnessStatus": "ACTIVE"}]
    return description


def _replica_description(backend: LocalBackend, table: Table, region: str) -> Json:
    replica = table.settings[REPLICAS][region]
    description = {
        "RegionName": region,
        "ReplicaStatus": "CREATING" if is_waiting(backend, replica.get("Created")) else "ACTIVE",
        "ReplicaArn": table_arn(table.name, region),
        **deepcopy({name: replica[name] for name in REPLICA_OVERRIDES if name in replica}),
    }
    if table_class := description.pop("TableClassOverride", None):
        description["ReplicaTableClassSummary"] = {"TableClass": table_class}
    return description


def _settings_in(table: Table, region: str) -> Json:
    if region == _home(table):
        return table.settings
    own: Json = table.settings[REPLICAS][region].get(_OWN, {})
    return own


def _home(table: Table) -> str:
    home: str = table.settings.get(_HOME) or current_region.get()
    return home


def _own_region(table: Table) -> str:
    return replica_region(table) or _home(table)


def _is_strong(table: Table) -> bool:
    return _CONSISTENCY in table.settings


def _is_protected(table: Table) -> bool:
    return bool(regional_settings(table).get(_PROTECTION, True))


def _without(table: Table, region: str) -> Table:
    group = {name: own for name, own in table.settings.get(REPLICAS, {}).items() if name != region}
    if len(group) > 1:
        return with_settings(table, Replicas=group)
    return with_settings(
        table, **dict.fromkeys((REPLICAS, _HOME, _WITNESS, _CONSISTENCY, _PROTECTION))
    )


def _single_actions(updates: list[Json]) -> _ReplicaActions:
    if any(len(update) != 1 for update in updates):
        raise invalid("Each replica or witness update must hold exactly one action")
    return [pair for update in updates for pair in update.items()]


def _faults(
    table: Table, consistency: str | None, updates: _ReplicaActions, witnesses: _ReplicaActions
) -> Iterator[str]:
    """The reasons to refuse these updates, in the order that AWS reports them."""
    if not updates:
        yield f"{INVALID}{_CONSISTENCY} and GlobalTableWitnessUpdates need ReplicaUpdates"
    if region := first_repeat(action["RegionName"] for _, action in updates + witnesses):
        yield f"{INVALID}Only one update per region is allowed. Region: {region}"
    for verb, action in updates + [witness for witness in witnesses if witness[0] == "Create"]:
        yield from _action_faults(table, verb, action)
    for verb, action in witnesses:
        if verb == "Delete" and action["RegionName"] != table.settings.get(_WITNESS):
            yield f"{INVALID}The table has no witness in {action['RegionName']}"

    # Regions join and leave one at a time or, with strong consistency, all three together.
    verbs = [verb for verb, _ in updates + witnesses if verb != "Update"]
    is_too_late = REPLICAS in table.settings and consistency == "STRONG"
    if consistency and ("Create" not in verbs or is_too_late):
        yield f"{INVALID}{_CONSISTENCY} can only be chosen with a table's first replicas"
    if consistency == "STRONG":
        if verbs != ["Create", "Create"]:
            yield f"Unsupported replica count {_FOR_STRONG}"
        if any(index.local for index in table.indexes):
            yield f"Local secondary indexes are not supported {_FOR_STRONG}"
        if TTL_ATTRIBUTE in table.settings:
            yield _NO_TIME_TO_LIVE
    elif _is_strong(table):
        if verbs and verbs != ["Delete", "Delete"]:
            yield _ALL_AT_ONCE
    elif witnesses:
        yield f"{INVALID}A witness needs a {_CONSISTENCY} of STRONG"
    elif len(verbs) > 1:
        yield (
            "Update table operation with more than one create or delete replica actions not allowed"
        )


def _action_faults(table: Table, verb: str, action: Json) -> Iterator[str]:
    region, own = action["RegionName"], _own_region(table)
    is_member = region in table.settings.get(REPLICAS, ())
    if not re.fullmatch(r"[a-z]{2,4}(-[a-z]+)+-[0-9]+", region):
        yield f"{INVALID}Region {region} is not supported"
    if verb == "Disassociate":
        if region != own or not is_member:
            yield f"{INVALID}Only the replica in the caller's own region can be disassociated"
        if _is_protected(table):
            yield f"{INVALID}A replica cannot be disassociated while {_PROTECTION} is true"
    elif region == own:
        yield (
            "Cannot add or delete the local region through ReplicaUpdates. Use CreateTable, "
            "DeleteTable, or UpdateTable as required."
        )
    elif verb == "Create" and is_member:
        yield (  # The misspelling in this message is AWS's own.
            f"Failed to create a the new replica of table with name: ‘{table.name}’ because one "
            "or more replicas already existed as tables."
        )
    elif verb != "Create" and not is_member:
        yield (
            "Replica specified in the Replica Update or Replica Delete action of the request was "
            "not found."
        )
    if verb == "Create" and billing_mode(table.settings) == "PROVISIONED":
        # AWS takes a provisioned table only with auto scaling, which is another service.
        yield "Table write capacity should either be Pay-Per-Request or AutoScaled."
    if verb == "Delete" and _settings_in(table, region).get("DeletionProtectionEnabled"):
        yield (
            f"The replica in {region} cannot be deleted as it is currently protected against "
            "deletion. Disable deletion protection first."
        )
    if verb == "Update" and len(action) == 1:
        yield "There are no actions specified in the Replica Update Action"
    for override in action.get("GlobalSecondaryIndexes", ()):
        if not ((index := table.index(override["IndexName"])) and index.is_global):
            yield f"{INVALID}The table has no global secondary index {override['IndexName']}"
