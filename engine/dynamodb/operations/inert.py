"""The operations on features that do nothing here.

Contributor Insights and Kinesis destinations are checked, stored and described, so that
infrastructure tools work. What needs S3, and the global tables of 2017, which AWS has closed, have
fixed replies. The states and refusals are those of AWS-checked tests and of the ack-api-quirks
catalogue.
"""

from contextlib import suppress
from functools import partial

from partiql.engine import errors
from partiql.engine.dynamodb import settings
from partiql.engine.dynamodb.descriptions import moment, require_table
from partiql.engine.dynamodb.operations.registry import Operation
from partiql.engine.dynamodb.replicas import REPLICAS
from partiql.engine.dynamodb.responses import first_page
from partiql.engine.dynamodb.settings import index_settings, is_waiting, with_settings
from partiql.engine.errors import ResourceNotFoundException, ValidationException, invalid
from partiql.engine.tables.arns import current_address, parse_arn
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import NOT_FOUND, Index, Table, save_table
from partiql.engine.values.model import Json

# Fixed replies

_NO_GLOBAL_TABLE = "Global table with name: '{GlobalTableName}' does not exist."
_CLOSED = (
    f"{errors.INVALID}DynamoDB global tables version 2017.11.29 is not supported. We recommend "
    "using DynamoDB global tables version 2019.11.21, instead of version 2017.11.29 (Legacy)."
)


def _refuse(error: type[errors.DynamoDBError], message: str) -> Operation:
    """An operation that always fails. `{GlobalTableName}` in the message stands for that member."""

    def answer(backend: LocalBackend, request: Json) -> Json:
        raise error(message.format_map(request))

    return answer


def _needs_s3(operation: str, instead: str) -> Operation:
    message = f"{operation} is not supported: it needs S3. {instead}."
    return _refuse(errors.UnknownOperationException, message)


def _empty_list(member: str) -> Operation:
    def answer(backend: LocalBackend, request: Json) -> Json:
        if "NextToken" in request:
            raise invalid("Invalid NextToken: the list is empty")
        return {member: []}

    return answer


def _never_found(kind: str, error: type[errors.DynamoDBError]) -> Operation:
    def answer(backend: LocalBackend, request: Json) -> Json:
        if (arn := parse_arn(request[f"{kind}Arn"])) is None or arn.kind != kind.lower():
            raise ValidationException(f"Invalid {kind} ARN")
        raise error(f"{kind} not found: {arn.text}")

    return answer


export_table_to_point_in_time = _needs_s3(
    "ExportTableToPointInTime", "`partiql export` writes a table to a file"
)
describe_export = _never_found("Export", errors.ExportNotFoundException)
list_exports = _empty_list("ExportSummaries")
import_table = _needs_s3("ImportTable", "`partiql import` makes a table from files")
describe_import = _never_found("Import", errors.ImportNotFoundException)
list_imports = _empty_list("ImportSummaryList")
start_bulk_put_items = _needs_s3("StartBulkPutItems", "`partiql import` loads files into a table")
describe_bulk_operation = cancel_bulk_operation = _refuse(
    ResourceNotFoundException, f"{NOT_FOUND}: Bulk operation: {{BulkOperationArn}} not found"
)
list_bulk_operations = _empty_list("BulkOperationsSummaryList")
create_global_table = _refuse(ValidationException, _CLOSED)
describe_global_table = _refuse(
    errors.GlobalTableNotFoundException, f"Global table not found: {_NO_GLOBAL_TABLE}"
)
describe_global_table_settings = _refuse(errors.GlobalTableNotFoundException, _NO_GLOBAL_TABLE)
update_global_table_settings = describe_global_table_settings
list_global_tables = _empty_list("GlobalTables")


def update_global_table(backend: LocalBackend, request: Json) -> Json:
    if any("Create" in update for update in request["ReplicaUpdates"]):
        raise ValidationException(_CLOSED)
    return describe_global_table(backend, request)


def describe_table_replica_auto_scaling(backend: LocalBackend, request: Json) -> Json:
    name, regions = request["TableName"], ()
    with suppress(ResourceNotFoundException):
        regions = backend.describe(name).settings.get(REPLICAS, ())
    if not regions:
        raise ResourceNotFoundException(_NO_GLOBAL_TABLE.format(GlobalTableName=name))
    replicas = [
        {
            "RegionName": region,
            "ReplicaStatus": "ACTIVE",
            "ReplicaProvisionedReadCapacityAutoScalingSettings": {"AutoScalingDisabled": True},
            "ReplicaProvisionedWriteCapacityAutoScalingSettings": {"AutoScalingDisabled": True},
        }
        for region in regions
    ]
    description = {"TableName": name, "TableStatus": "ACTIVE", "Replicas": replicas}
    return {"TableAutoScalingDescription": description}


def update_table_replica_auto_scaling(backend: LocalBackend, request: Json) -> Json:
    describe_table_replica_auto_scaling(backend, request)
    raise errors.UnknownOperationException(
        "UpdateTableReplicaAutoScaling is not supported: it needs Application Auto Scaling"
    )


def describe_limits(backend: LocalBackend, request: Json) -> Json:
    """The quotas of a new AWS account. None is enforced here."""
    return {
        "AccountMaxReadCapacityUnits": 80_000,
        "AccountMaxWriteCapacityUnits": 80_000,
        "TableMaxReadCapacityUnits": 40_000,
        "TableMaxWriteCapacityUnits": 40_000,
    }


def describe_endpoints(backend: LocalBackend, request: Json) -> Json:
    """Never an address of AWS: a client that discovers endpoints would send its writes there."""
    return {"Endpoints": [{"Address": current_address.get(), "CachePeriodInMinutes": 1440}]}


# Kinesis destinations

_DESTINATIONS = "KinesisDestinations"
"""In a table's settings: each stream's ARN, with its last change and its configuration."""
_PRECISION = "ApproximateCreationDateTimePrecision"
_ENABLE, _UPDATE = "EnableKinesisStreamingConfiguration", "UpdateKinesisStreamingConfiguration"
_SETTLED = {"ENABLING": "ACTIVE", "UPDATING": "ACTIVE", "DISABLING": "DISABLED"}


def describe_kinesis_streaming_destination(backend: LocalBackend, request: Json) -> Json:
    table, destinations = require_table(backend, request["TableName"]), []
    for arn, stored in table.settings.get(_DESTINATIONS, {}).items():
        precision = {_PRECISION: stored[_PRECISION]} if stored[_PRECISION] else {}
        status = _destination_status(backend, stored)
        destinations.append({"StreamArn": arn, "DestinationStatus": status, **precision})
    return {"TableName": table.name, "KinesisDataStreamDestinations": destinations}


def _destination_status(backend: LocalBackend, stored: Json) -> str:
    status: str = stored["Status"]
    return status if is_waiting(backend, stored["Changed"]) else _SETTLED[status]


def _change_destination(verb: str, member: str, backend: LocalBackend, request: Json) -> Json:
    """Enable, update or disable a destination. `member` names the request's configuration."""
    configuration = request.get(member, {})
    if verb == "DISABLE" and configuration:
        raise invalid(f"{member} cannot be given when a destination is disabled")
    table, arn = require_table(backend, request["TableName"]), request["StreamArn"]
    stored = table.settings.get(_DESTINATIONS, {})
    statuses = {stream: _destination_status(backend, each) for stream, each in stored.items()}
    if fault := _destination_fault(verb, statuses, arn, table.name):
        raise ValidationException(  # AWS says "enable" whatever the operation.
            f"Table is not in a valid state to enable Kinesis Streaming Destination: {fault}"
        )
    precision = (stored[arn] if verb == "DISABLE" else configuration).get(_PRECISION)
    if verb == "UPDATE" and precision in (None, stored[arn][_PRECISION] or "MILLISECOND"):
        raise invalid(f"{member} must give another {_PRECISION} than the current one")
    status = verb.removesuffix("E") + "ING"
    changed = {arn: {"Status": status, "Changed": backend.clock.now(), _PRECISION: precision}}
    save_table(backend.store, with_settings(table, KinesisDestinations=stored | changed))
    reply = {"TableName": table.name, "StreamArn": arn, "DestinationStatus": status}
    return reply if verb == "DISABLE" else reply | {member: configuration}


def _destination_fault(verb: str, statuses: dict[str, str], arn: str, table: str) -> str | None:
    if verb == "ENABLE" and set(statuses.values()) - {"DISABLED"}:
        return (
            "EnableKinesisStreamingDestination must be DISABLED or ENABLE_FAILED to perform "
            "ENABLE operation."
        )
    if verb == "UPDATE" and arn not in statuses:
        return (
            f"No streaming destination with streamArn: {arn} found for table with "
            f"tableName: {table}"
        )
    if verb != "ENABLE" and statuses.get(arn) != "ACTIVE":
        return f"KinesisStreamingDestination must be ACTIVE to perform {verb} operation."
    return None


enable_kinesis_streaming_destination = partial(_change_destination, "ENABLE", _ENABLE)
update_kinesis_streaming_destination = partial(_change_destination, "UPDATE", _UPDATE)
disable_kinesis_streaming_destination = partial(_change_destination, "DISABLE", _ENABLE)


# Contributor Insights

_INSIGHTS = "ContributorInsights"
"""In the settings of a table or an index: whether it is enabled, its mode, and the last change."""
_STATUS, _MODE = "ContributorInsightsStatus", "ContributorInsightsMode"
_ALL_KEYS = "ACCESSED_AND_THROTTLED_KEYS"


def update_contributor_insights(backend: LocalBackend, request: Json) -> Json:
    table, index, old = _find_insights(backend, request)
    summary = _insights_summary(backend, table, index)
    enabled = request["ContributorInsightsAction"] == "ENABLE"
    if not enabled and summary[_STATUS] == "ENABLING":
        raise ValidationException(
            "Table or Index is not in a valid state to update Key Access Insights: "
            "ContributorInsights Status must be ENABLED or FAILED to perform DISABLE operation."
        )
    mode = request.get(_MODE, _ALL_KEYS) if enabled else old.get("Mode")
    if (enabled, mode) == (old.get("Enabled", False), old.get("Mode")):
        return summary
    state = {"Enabled": enabled, "Mode": mode, "Changed": backend.clock.now()}
    save_table(backend.store, settings.with_index_settings(table, index, ContributorInsights=state))
    return summary | {_STATUS: "ENABLING" if enabled else "DISABLING", _MODE: mode}


def describe_contributor_insights(backend: LocalBackend, request: Json) -> Json:
    table, index, state = _find_insights(backend, request)
    description = _insights_summary(backend, table, index)
    if state:
        description["LastUpdateDateTime"] = moment(state["Changed"])
    if state.get("Enabled"):
        # The partition and sort keys each have a rule for accesses (C) and for throttling (T).
        subject = "-".join(filter(None, (table.name, index.name)))
        description["ContributorInsightsRuleList"] = [
            f"DynamoDBContributorInsights-{key}{kind}-{subject}-{int(state['Changed'] * 1000)}"
            for key in (("PK", "SK") if index.sort else ("PK",))
            for kind in ("CT" if state["Mode"] == _ALL_KEYS else "T")
        ]
    return description


def list_contributor_insights(backend: LocalBackend, request: Json) -> Json:
    limit, start = request.get("MaxResults") or 100, request.get("NextToken", "")
    names = [request["TableName"]] if "TableName" in request else backend.table_names()
    # A space sorts before every character of a name, so a table comes before its indexes.
    enabled = {
        f"{table.name} {index.name or ''}": _insights_summary(backend, table, index)
        for table in map(partial(require_table, backend), names)
        for index in (table.primary, *table.indexes)
        if index_settings(table, index).get(_INSIGHTS, {}).get("Enabled")
    }
    found, last = first_page((place for place in sorted(enabled) if place > start), limit)
    response: Json = {"ContributorInsightsSummaries": [enabled[place] for place in found]}
    return response | {"NextToken": last} if last else response


def _find_insights(backend: LocalBackend, request: Json) -> tuple[Table, Index, Json]:
    table, name = require_table(backend, request["TableName"]), request.get("IndexName")
    if (index := table.index(name) if name else table.primary) is None or index.local:
        message = f"{NOT_FOUND}: Index: {name} not found for table: {table.name}"
        raise ResourceNotFoundException(message)
    return table, index, index_settings(table, index).get(_INSIGHTS, {})


def _insights_summary(backend: LocalBackend, table: Table, index: Index) -> Json:
    state = index_settings(table, index).get(_INSIGHTS, {})
    verb = "ENABL" if state.get("Enabled") else "DISABL"
    status = verb + ("ING" if is_waiting(backend, state.get("Changed")) else "ED")
    summary = {"TableName": table.name, "IndexName": index.name, _STATUS: status}
    return {name: value for name, value in (summary | {_MODE: state.get("Mode")}).items() if value}
