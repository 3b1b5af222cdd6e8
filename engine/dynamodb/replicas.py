"""The replicas of a global table, of version 2019.11.21.

All regions share one set of tables, so a replica holds no items: it is an entry in
`settings["Replicas"]`, which maps each region of the group to its overrides. The rules are those
that the ack-api-quirks catalogue recorded; where it gives no message, the wording is ours.
"""

import re
import time
from copy import deepcopy

from partiql.engine.dynamodb.definitions import TABLE_CLASSES
from partiql.engine.dynamodb.settings import (
    ON_DEMAND,
    PROVISIONED,
    billing_mode,
    is_waiting,
    with_settings,
)
from partiql.engine.dynamodb.shapes import (
    FLAG,
    NAME,
    enum,
    first_repeat,
    integer,
    list_of,
    required,
    structure,
    text,
)
from partiql.engine.errors import ValidationException, invalid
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

_REGION = {"RegionName": required(text())}
_THROUGHPUT_OVERRIDES = {
    f"{PROVISIONED}Override": structure(ReadCapacityUnits=integer(1)),
    f"{ON_DEMAND}Override": structure(MaxReadRequestUnits=integer()),
}
_OVERRIDES = {
    "KMSMasterKeyId": text(),
    **_THROUGHPUT_OVERRIDES,
    "GlobalSecondaryIndexes": list_of(
        structure(IndexName=required(NAME), **_THROUGHPUT_OVERRIDES), 1
    ),
    "TableClassOverride": enum(*TABLE_CLASSES),
}
_REPLICA_UPDATE = structure(
    Create=structure(**_REGION, **_OVERRIDES),
    Update=structure(**_REGION, **_OVERRIDES),
    Delete=structure(**_REGION),
    Disassociate=structure(**_REGION, DisassociationMode=required(enum("WAIT_FOR_REPLICATION"))),
)
GROUP_CHANGES = {
    "ReplicaUpdates": list_of(_REPLICA_UPDATE, 1),
    _CONSISTENCY: enum("EVENTUAL", "STRONG"),
    "GlobalTableWitnessUpdates": list_of(
        structure(Create=structure(**_REGION), Delete=structure(**_REGION)), 1, 1
    ),
}
"""The members of UpdateTable that change the group. They go together, and with no others."""
DISASSOCIATION_PROTECTION = {_PROTECTION: FLAG}


def replica_region(table: Table) -> str | None:
    """The caller's region, if it has a replica. Any other caller sees the original table."""
    region = current_region.get()
    is_replica = region in table.settings.get(REPLICAS, ()) and region != table.settings[_HOME]
    return region if is_replica else None


def regional_settings(table: Table) -> Json:
    """Where the caller's region keeps what AWS does not replicate: protection and recovery."""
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


def with_group_changes(table: Table, request: Json) -> Table:
    """The table after a request's `GROUP_CHANGES`. A first replica's stream is the caller's job."""
    updates = _single_actions(request.get("ReplicaUpdates", []))
    witnesses = _single_actions(request.get("GlobalTableWitnessUpdates", []))
    if not updates:
        raise invalid(f"{_CONSISTENCY} and GlobalTableWitnessUpdates need ReplicaUpdates")
    if region := first_repeat(action["RegionName"] for _, action in updates + witnesses):
        raise invalid(f"Only one update per region is allowed. Region: {region}")
    for verb, action in updates:
        _check_action(table, verb, action)
    for verb, action in witnesses:
        _check_witness(table, verb, action)
    _check_membership(table, request.get(_CONSISTENCY), [verb for verb, _ in updates], witnesses)

    home = _home(table)
    group = dict(table.settings.get(REPLICAS) or {home: {}})
    for verb, action in updates:
        region = action["RegionName"]
        if verb in ("Delete", "Disassociate"):
            continue
        overrides = {name: action[name] for name in _OVERRIDES if name in action}
        group[region] = group.get(region, {"Created": time.time()}) | overrides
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
        raise _all_at_once()
    return _without(table, region)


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
        **deepcopy({name: replica[name] for name in _OVERRIDES if name in replica}),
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


def _single_actions(updates: list[Json]) -> list[tuple[str, Json]]:
    if any(len(update) != 1 for update in updates):
        raise invalid("Each replica or witness update must hold exactly one action")
    return [pair for update in updates for pair in update.items()]


def _check_action(table: Table, verb: str, action: Json) -> None:
    region, own = action["RegionName"], _own_region(table)
    is_member = region in table.settings.get(REPLICAS, ())
    if not re.fullmatch(r"[a-z]{2,4}(-[a-z]+)+-[0-9]+", region):
        raise invalid(f"Region {region} is not supported")
    if verb == "Disassociate":
        if region != own or not is_member:
            raise invalid("Only the replica in the caller's own region can be disassociated")
        if _is_protected(table):
            raise invalid(f"A replica cannot be disassociated while {_PROTECTION} is true")
    elif region == own:
        raise ValidationException(
            "Cannot add, delete, or update the local region through ReplicaUpdates. Use "
            "CreateTable, DeleteTable, or UpdateTable as required."
        )
    elif verb == "Create" and is_member:
        raise ValidationException(
            f"Failed to create the new replica of table {table.name}, because a replica already "
            f"exists in {region}"
        )
    elif verb != "Create" and not is_member:
        raise ValidationException(
            "Replica specified in the Replica Update or Replica Delete action of the request was "
            f"not found: {region}"
        )
    if verb == "Create" and billing_mode(table.settings) == "PROVISIONED":
        # AWS takes a provisioned table only with auto scaling, which is another service.
        raise ValidationException(
            "Table write capacity should either be Pay-Per-Request or AutoScaled."
        )
    if verb == "Delete" and _settings_in(table, region).get("DeletionProtectionEnabled"):
        raise ValidationException(
            f"The replica in {region} cannot be deleted as it is currently protected against "
            "deletion. Disable deletion protection first."
        )
    if verb == "Update" and len(action) == 1:
        raise ValidationException("There are no actions specified in the Replica Update Action")
    for override in action.get("GlobalSecondaryIndexes", ()):
        if not ((index := table.index(override["IndexName"])) and index.is_global):
            raise invalid(f"The table has no global secondary index {override['IndexName']}")


def _check_witness(table: Table, verb: str, action: Json) -> None:
    if verb == "Create":
        _check_action(table, verb, action)
    elif action["RegionName"] != table.settings.get(_WITNESS):
        raise invalid(f"The table has no witness in {action['RegionName']}")


def _check_membership(
    table: Table, consistency: str | None, verbs: list[str], witnesses: list[tuple[str, Json]]
) -> None:
    """Regions join and leave one at a time or, with strong consistency, all three together."""
    verbs = [verb for verb in verbs + [verb for verb, _ in witnesses] if verb != "Update"]
    if consistency and (
        "Create" not in verbs or (REPLICAS in table.settings and consistency == "STRONG")
    ):
        raise invalid(f"{_CONSISTENCY} can only be chosen with a table's first replicas")
    if consistency == "STRONG":
        if verbs != ["Create", "Create"]:
            raise invalid(
                "A global table with strong consistency needs three regions in one request: two "
                "replicas, or a replica and a witness"
            )
    elif _is_strong(table):
        if verbs and verbs != ["Delete", "Delete"]:
            raise _all_at_once()
    elif witnesses:
        raise invalid(f"A witness needs a {_CONSISTENCY} of STRONG")
    elif len(verbs) > 1:
        raise ValidationException(
            "Update table operation with more than one create or delete replica actions not allowed"
        )


def _all_at_once() -> ValidationException:
    return invalid(
        "A global table with strong consistency can only be dissolved: delete its other replicas "
        "and its witness in one request"
    )
