"""A table's settings: billing, throughput, class, protection and encryption.

`Table.settings` holds the throughput members under the API's names, and `settings["Indexes"]`
those of each global index. A table is on demand when it has no `ProvisionedThroughput`.
"""

import time

from msgspec.structs import replace

from partiql.engine.errors import ValidationException, invalid
from partiql.engine.tables.schema import Index, Table
from partiql.engine.values.model import Json

PROVISIONED, ON_DEMAND, WARM = "ProvisionedThroughput", "OnDemandThroughput", "WarmThroughput"
UNITS = READ, WRITE = "ReadCapacityUnits", "WriteCapacityUnits"
SWITCHED = "LastUpdateToPayPerRequestDateTime"
NO_CEILING = -1
_CEILINGS = ("MaxReadRequestUnits", "MaxWriteRequestUnits")
_DAY = 86_400

_TABLE_CLASSES = ("STANDARD", "STANDARD_INFREQUENT_ACCESS")


def billing_mode(settings: Json) -> str:
    return "PROVISIONED" if PROVISIONED in settings else "PAY_PER_REQUEST"


def check_no_units(request: Json, mode: str | None) -> None:
    if mode == "PAY_PER_REQUEST" and PROVISIONED in request:
        raise invalid(
            f"Neither {READ} nor {WRITE} can be specified when BillingMode is PAY_PER_REQUEST"
        )


def check_index_units(index: Json, mode: str, is_new: bool = True) -> None:
    name = index["IndexName"]
    if mode == "PROVISIONED" and is_new and PROVISIONED not in index:
        raise invalid(f"{PROVISIONED} is not specified for index: {name}")
    if mode == "PAY_PER_REQUEST" and PROVISIONED in index:
        raise invalid(
            f"{PROVISIONED} should not be specified for index: {name} when BillingMode is {mode}"
        )


def check_ceilings(request: Json, mode: str, is_new: bool) -> None:
    """Check the `OnDemandThroughput` of a table or an index."""
    ceilings = request.get(ON_DEMAND, {})
    for member in filter(ceilings.__contains__, _CEILINGS):
        if mode == "PROVISIONED":
            when = f"table BillingMode is {mode}." if is_new else f"the table BillingMode is {mode}"
            raise invalid(f"{member} for {ON_DEMAND} cannot be specified when {when}")
        if ceilings[member] < 1 and (is_new or ceilings[member] != NO_CEILING):
            owner = f"index : {request['IndexName']}" if "IndexName" in request else "table"
            raise invalid(
                f"Requested {member} for {ON_DEMAND} for {owner} is outside of valid range"
            )


def check_units_change(settings: Json, request: Json) -> None:
    old, new = settings.get(PROVISIONED), request.get(PROVISIONED)
    if not (old and new and all(old[unit] == new[unit] for unit in UNITS)):
        return
    owner = f"index {request['IndexName']}" if "IndexName" in request else "table"
    figures = "".join(
        f"Current {unit} provisioned for the {owner}: {old[unit]}. Requested {unit}: {new[unit]}. "
        for unit in UNITS
    )
    raise ValidationException(
        f"The provisioned throughput for the {owner} will not change. The requested value equals "
        f"the current value. {figures}Refer to the Amazon DynamoDB Developer Guide for current "
        "limits and how to request higher limits."
    )


def with_throughput(settings: Json, request: Json, mode: str) -> Json:
    """The settings of a table or an index after a request, under this billing mode."""
    changed: Json = {WARM: settings.get(WARM, {}) | request.get(WARM, {})}
    if mode == "PROVISIONED":
        changed[PROVISIONED] = _provisioned(settings.get(PROVISIONED), request.get(PROVISIONED))
    else:
        merged = settings.get(ON_DEMAND, {}) | request.get(ON_DEMAND, {})
        changed[ON_DEMAND] = {name: n for name, n in merged.items() if n != NO_CEILING}
    kept = {name: value for name, value in settings.items() if name not in (PROVISIONED, ON_DEMAND)}
    return kept | {name: value for name, value in changed.items() if value}


def requested_throughput(settings: Json) -> Json:
    """The members that would give a new table or index the same throughput."""
    members = {ON_DEMAND: dict(settings[ON_DEMAND])} if ON_DEMAND in settings else {}
    if PROVISIONED in settings:
        members[PROVISIONED] = {unit: settings[PROVISIONED][unit] for unit in UNITS}
    return members


def decreases_today(units: Json) -> int:
    is_today = units.get("LastDecreaseDateTime", 0) // _DAY == time.time() // _DAY
    return units["NumberOfDecreasesToday"] if is_today else 0


def _provisioned(old: Json | None, new: Json | None) -> Json | None:
    if not (old and new):
        return old or new
    units = old | new
    if any(new[unit] > old[unit] for unit in UNITS):
        units["LastIncreaseDateTime"] = time.time()
    if any(new[unit] < old[unit] for unit in UNITS):
        units["NumberOfDecreasesToday"] = decreases_today(old) + 1
        units["LastDecreaseDateTime"] = time.time()
    return units


def with_settings(table: Table, **changes: object) -> Table:
    """A copy with these settings changed; None removes one."""
    merged = table.settings | changes
    return replace(table, settings={name: v for name, v in merged.items() if v is not None})


def check_class_and_encryption(request: Json) -> None:
    if request.get("TableClass", "STANDARD") not in _TABLE_CLASSES:
        raise ValidationException(
            "Invalid table-class parameter provided. Please try again with a valid table-class "
            f"value: [{', '.join(_TABLE_CLASSES)}]."
        )
    if request.get("SSESpecification", {}).get("SSEType") == "AES256":
        raise invalid("SSEType AES256 is not supported")


def configured(table: Table, request: Json, mode: str, index_requests: list[Json]) -> Table:
    """The table with the settings of a checked request. Its indexes must be the final ones."""
    requests = {index["IndexName"]: index for index in index_requests}
    indexes = {
        index.name: own
        for index in table.indexes
        if (
            own := with_throughput(index_settings(table, index), requests.get(index.name, {}), mode)
        )
    }
    changes: Json = {"Indexes": indexes or None}
    was_on_demand = SWITCHED in table.settings and billing_mode(table.settings) == mode
    if mode == "PAY_PER_REQUEST" and not was_on_demand:
        changes[SWITCHED] = time.time()
    if "TableClass" in request:
        changes["TableClass"] = request["TableClass"]
    if "DeletionProtectionEnabled" in request:
        changes["DeletionProtectionEnabled"] = request["DeletionProtectionEnabled"] or None
    if (encryption := request.get("SSESpecification")) is not None:
        # Without a key of the caller's, AWS uses one that it manages.
        key = encryption.get("KMSMasterKeyId") or table.settings["TableId"]
        changes["KMSMasterKeyId"] = key if encryption.get("Enabled") else None
    table = replace(table, settings=with_throughput(table.settings, request, mode))
    return with_settings(table, **changes)


def index_settings(table: Table, index: Index) -> Json:
    settings: Json = table.settings.get("Indexes", {}).get(index.name, {})
    return settings
