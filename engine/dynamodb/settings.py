"""A table's settings: billing, throughput, class, protection and encryption.

`Table.settings` holds the throughput members under the API's names, and `settings["Indexes"]`
those of each global index. A table is on demand when it has no `ProvisionedThroughput`.
"""

import os
from uuid import UUID

from msgspec.structs import replace

from partiql.engine.dynamodb import definitions
from partiql.engine.dynamodb.requests import TABLE_CLASSES
from partiql.engine.errors import LimitExceededException, ValidationException, invalid
from partiql.engine.limits import MAX_CAPACITY_UNITS
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Index, Table
from partiql.engine.values.model import Json

PROVISIONED, ON_DEMAND, WARM = "ProvisionedThroughput", "OnDemandThroughput", "WarmThroughput"
UNITS = READ, WRITE = "ReadCapacityUnits", "WriteCapacityUnits"
SWITCHED = "LastUpdateToPayPerRequestDateTime"
CLASS_CHANGED = "TableClassLastUpdateDateTime"
TTL_ATTRIBUTE = "TimeToLiveAttribute"
NO_CEILING = -1
_CEILINGS = ("MaxReadRequestUnits", "MaxWriteRequestUnits")
_WARM_ON_DEMAND = {"ReadUnitsPerSecond": 12_000, "WriteUnitsPerSecond": 4_000}
_DAY = 86_400
_FREE_DECREASES = 4


def is_waiting(backend: LocalBackend, since: float | None) -> bool:
    """Whether a change made at `since` is still pending. Only a simulation makes changes wait."""
    return bool(backend.is_waiting and since is not None and backend.is_waiting(since))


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
    """Check the `OnDemandThroughput` of a table or an index. In an update, -1 removes a ceiling."""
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
    """Refuse an update that asks for the units that the table or index already has."""
    old, new = settings.get(PROVISIONED), request.get(PROVISIONED)
    if not (old and new and all(old[unit] == new[unit] for unit in UNITS)):
        return
    owner = _owner(request)
    figures = "".join(
        f"Current {unit} provisioned for the {owner}: {old[unit]}. Requested {unit}: {new[unit]}. "
        for unit in UNITS
    )
    raise ValidationException(
        f"The provisioned throughput for the {owner} will not change. The requested value equals "
        f"the current value. {figures}Refer to the Amazon DynamoDB Developer Guide for current "
        "limits and how to request higher limits."
    )


def _owner(request: Json) -> str:
    return f"index {request['IndexName']}" if "IndexName" in request else "table"


def _with_throughput(settings: Json, request: Json, mode: str, is_new: bool, now: float) -> Json:
    """The settings of a table or an index after a request, under this billing mode."""
    for unit, wanted in request.get(PROVISIONED, {}).items():
        if wanted > MAX_CAPACITY_UNITS:
            raise ValidationException(f"Given value {wanted} for {unit} is out of bounds")
    if mode == "PROVISIONED":
        changed = {
            PROVISIONED: _provisioned(settings.get(PROVISIONED), request.get(PROVISIONED), now)
        }
    else:
        merged = settings.get(ON_DEMAND, {}) | request.get(ON_DEMAND, {})
        changed = {ON_DEMAND: {name: n for name, n in merged.items() if n != NO_CEILING}}
    kept = {name: value for name, value in settings.items() if name not in (PROVISIONED, ON_DEMAND)}
    result = kept | {name: value for name, value in changed.items() if value}

    # Warm throughput never falls, so it remembers the highest units so far (recorded on AWS).
    warm = warm_throughput(result if is_new else settings)
    for name, wanted in request.get(WARM, {}).items():
        if wanted < warm[name]:
            floor = f"its initial {warm[name]}" if is_new else f"current {WARM}"
            raise invalid(
                f"Requested {name} for {WARM} for {_owner(request)} is lower than {floor}, "
                f"decreasing {WARM} is not supported"
            )
    return result | {WARM: warm | request.get(WARM, {})}


def warm_throughput(settings: Json) -> dict[str, int]:
    """For a table or a global index: at least its provisioned units, or the on-demand default."""
    start = _WARM_ON_DEMAND
    if units := settings.get(PROVISIONED):
        start = dict(zip(_WARM_ON_DEMAND, (units[unit] for unit in UNITS), strict=True))
    return {name: max(least, settings.get(WARM, {}).get(name, 0)) for name, least in start.items()}


def check_decrease(backend: LocalBackend, settings: Json, request: Json) -> None:
    """AWS allows four decreases in a UTC day, and after them one an hour (recorded)."""
    old, new = settings.get(PROVISIONED, {}), request.get(PROVISIONED)
    is_decrease = old and new and any(new[unit] < old[unit] for unit in UNITS)
    is_rationed = decreases_today(old, backend.clock.now()) >= _FREE_DECREASES
    if is_decrease and is_rationed and is_waiting(backend, old["LastDecreaseDateTime"]):
        raise LimitExceededException(
            "Subscriber limit exceeded: Provisioned throughput decreases are limited within a "
            f"given UTC day. After the first {_FREE_DECREASES} decreases, each subsequent decrease "
            "in the same UTC day can be performed at most once every 3600 seconds."
        )


def requested_throughput(settings: Json) -> Json:
    """The members that would give a new table or index the same throughput."""
    members = {ON_DEMAND: dict(settings[ON_DEMAND])} if ON_DEMAND in settings else {}
    if PROVISIONED in settings:
        members[PROVISIONED] = {unit: settings[PROVISIONED][unit] for unit in UNITS}
    return members


def decreases_today(units: Json, now: float) -> int:
    is_today = units.get("LastDecreaseDateTime", 0) // _DAY == now // _DAY
    return int(units.get("NumberOfDecreasesToday", 0)) if is_today else 0


def _provisioned(old: Json | None, new: Json | None, now: float) -> Json | None:
    if not (old and new):
        return old or new
    units = old | new
    if any(new[unit] > old[unit] for unit in UNITS):
        units["LastIncreaseDateTime"] = now
    if any(new[unit] < old[unit] for unit in UNITS):
        units["NumberOfDecreasesToday"] = decreases_today(old, now) + 1
        units["LastDecreaseDateTime"] = now
    return units


def with_settings(table: Table, **changes: object) -> Table:
    """A copy with these settings changed; None removes one."""
    merged = table.settings | changes
    return replace(table, settings={name: v for name, v in merged.items() if v is not None})


def check_class_and_encryption(request: Json) -> None:
    if request.get("TableClass", "STANDARD") not in TABLE_CLASSES:
        raise ValidationException(
            "Invalid table-class parameter provided. Please try again with a valid table-class "
            f"value: [{', '.join(TABLE_CLASSES)}]."
        )
    if request.get("SSESpecification", {}).get("SSEType") == "AES256":
        raise invalid("SSEType AES256 is not supported")


def configured(
    table: Table,
    request: Json,
    mode: str,
    index_requests: list[Json],
    before: Table | None,
    now: float,
) -> Table:
    """The table with the billing, class and encryption of a checked request.

    `table` already has the indexes that the request adds, and lacks those that it drops. `before`
    is the table before the request, or None if the request creates it.
    """
    requests = {index["IndexName"]: index for index in index_requests}
    indexes = {
        index.name: _with_throughput(
            index_settings(table, index),
            requests.get(index.name, {}),
            mode,
            is_new=before is None or index not in before.indexes,
            now=now,
        )
        for index in table.indexes
        if index.is_global
    }
    changes: Json = {"Indexes": indexes or None}
    if mode == "PAY_PER_REQUEST" and (before is None or billing_mode(before.settings) != mode):
        changes[SWITCHED] = now
    if "TableClass" in request:
        changes |= {"TableClass": request["TableClass"], CLASS_CHANGED: before and now}
    if (encryption := request.get("SSESpecification")) is not None:
        # Without a key of the caller's, AWS uses one that it manages.
        key = encryption.get("KMSMasterKeyId") or table.settings["TableId"]
        changes["KMSMasterKeyId"] = key if encryption.get("Enabled") else None
    settings = _with_throughput(table.settings, request, mode, is_new=before is None, now=now)
    return with_settings(replace(table, settings=settings), **changes)


def index_settings(table: Table, index: Index) -> Json:
    """The settings of a secondary index or, for the primary one, of the table."""
    if index.name is None:
        return table.settings
    settings: Json = table.settings.get("Indexes", {}).get(index.name, {})
    return settings


def with_index_settings(table: Table, index: Index, **changes: object) -> Table:
    if index.name is None:
        return with_settings(table, **changes)
    own = {index.name: index_settings(table, index) | changes}
    return with_settings(table, Indexes=table.settings.get("Indexes", {}) | own)


def new_table(request: Json, now: float = 0) -> Table:
    """Check a CreateTable request as a whole and make its table, without a stream or tags."""
    mode = request.get("BillingMode", "PROVISIONED")
    indexes = request.get(definitions.GLOBAL, [])
    check_no_units(request, mode)
    if mode == "PROVISIONED" and PROVISIONED not in request:
        raise invalid(f"{READ} and {WRITE} must both be specified when BillingMode is {mode}")
    definitions.check_schema(request)
    table = definitions.table_from_description(request)
    definitions.check_vector_indexes(table, mode)
    definitions.check_included(table)
    for index in indexes:
        check_index_units(index, mode)
    _check_stream(request.get("StreamSpecification", {}))
    for owner in (request, *indexes):
        check_ceilings(owner, mode, is_new=True)
    check_class_and_encryption(request)
    table = with_settings(
        table,
        TableId=str(UUID(bytes=os.urandom(16), version=4)),  # Users' tests often patch `uuid4`.
        CreationDateTime=now,
        DeletionProtectionEnabled=request.get("DeletionProtectionEnabled") or None,
    )
    return configured(table, request, mode, indexes, None, now)


def _check_stream(stream: Json) -> None:
    enabled = stream.get("StreamEnabled", False)
    if enabled != ("StreamViewType" in stream):
        raise invalid(
            "Table is being created with a stream enabled, UpdateViewType is required"
            if enabled
            else "Table is being created with a stream disabled, UpdateViewType should not be "
            "specified"
        )
