"""Every operation of DynamoDB's API, with the shape of its request.

This is the one list of the operations. `shapes.py` enforces a shape before the operation runs, so
the operation checks only what a shape cannot say, such as two members that exclude each other.
Members stand in the order in which AWS reports their faults.
"""

import re
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from partiql.engine import limits
from partiql.engine.dynamodb.shapes import (
    NAME_PATTERN,
    RequestShape,
    Shape,
    Violation,
    Violations,
    constraint_error,
    enum,
    integer,
    list_of,
    map_of,
    on_items,
    reads,
    required,
    structure,
    text,
    writes,
)
from partiql.engine.errors import ValidationException
from partiql.engine.tables.arns import table_arn_fault, table_name_of
from partiql.engine.values.distances import SCORES
from partiql.engine.values.model import Json
from partiql.engine.values.validation import text_size

REQUESTS: dict[str, dict[str, RequestShape]] = {}
"""The operations, under the name of the module in `operations/` that answers them."""

# Which faults an operation reports, where it does not simply list them all

_LEGACY_DEPTH = 63
_LEGACY_ORDER = ("ConditionalOperator", "ReturnConsumedCapacity", "TableName", "ReturnValues")
_NOT_EMPTY = "Member must have length greater than or equal to 1"
EMPTY_ACTION = Violation(
    text(),
    "",
    "TransactWriteRequest should contain Delete or Put or Update or ConditionCheck",
    ("TransactItems",),
)


def _of(member: str, faults: Violations) -> Violations:
    return [fault for fault in faults if fault.member == member]


def _name_faults(faults: Violations, request: Json) -> Violations:
    if request.get("TableName") == "":
        return [Violation(text(terse=True), "", _NOT_EMPTY, ("TableName",))]
    # AWS refuses another region's ARN before any other fault.
    table_name_of(request.get("TableName") or "")
    return _of("TableName", faults)


def _bad_name_alone(faults: Violations, request: Json) -> ValidationException:
    """A bad table name hides the other faults (recorded)."""
    return constraint_error(_name_faults(faults, request)[:1] or faults)


def _put_or_delete_refusal(faults: Violations, request: Json) -> ValidationException:
    return (_legacy_refusal if is_very_deep(request) else _bad_name_alone)(faults, request)


def _update_refusal(faults: Violations, request: Json) -> ValidationException:
    """UpdateItem lists each rule that the name breaks, last first, or else one fault (recorded)."""
    if request.get("Key") is None or is_very_deep(request):
        return _legacy_refusal(faults, request)
    if names := _name_faults(faults, request):
        return constraint_error(names[::-1])
    return _capacity_without_prefix(faults[:1], request)


def _capacity_without_prefix(faults: Violations, request: Json) -> ValidationException:
    """A bad capacity option is not announced as "1 validation error" (AWS-checked tests)."""
    if [fault.member for fault in faults] == ["ReturnConsumedCapacity"]:
        return ValidationException(faults[0].text)
    return _bad_name_alone(faults, request)


def _legacy_refusal(faults: Violations, request: Json) -> ValidationException:
    """The faults in the words and the order that AWS had for all requests before 2026.

    An update without a key still gets those, and so does a write of very deep values (recorded).
    """
    with suppress(ValidationException):
        # AWS denies another account's ARN before it reports any other fault.
        table_name_of(request.get("TableName") or "")
    if request.get("TableName") == "":
        faults = [fault for fault in faults if fault.member != "TableName"]
        faults.append(Violation(text(), "", _NOT_EMPTY, ("TableName",)))
    first = [fault for member in _LEGACY_ORDER for fault in _of(member, faults)]
    faults = first + [fault for fault in faults if fault.member not in _LEGACY_ORDER]
    return constraint_error([replace(f, shape=replace(f.shape, wording=None)) for f in faults])


def is_very_deep(request: Json) -> bool:
    """Whether a value lies inside so many maps and lists that AWS words a refusal as it used to."""
    level = [value for member in request.values() for value in _contents(member)]
    # An entry of `Expected` or `AttributeUpdates` holds its values one step further down.
    entries = [value for value in level if isinstance(value, dict)]
    level += [entry.get("Value") for entry in entries]
    level += [value for entry in entries for value in _contents(entry.get("AttributeValueList"))]
    for _ in range(_LEGACY_DEPTH):
        # Each is taken once, or a Python value that holds itself twice would double every level.
        values = {id(value): value for value in level if isinstance(value, dict)}.values()
        level = [inner for value in values for tag in "ML" for inner in _contents(value.get(tag))]
    return bool(level)


def _contents(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return list(container.values())
    return list(container) if isinstance(container, list | tuple) else []


def _first_fault_alone(faults: Violations, request: Json) -> ValidationException:
    """Query and Scan report one fault, and a bad operator without the usual prefix (recorded)."""
    if faults[0].member == "ConditionalOperator":
        return ValidationException(faults[0].text)
    return _bad_name_alone(faults[:1], request)


def _request_items_first(faults: Violations, request: Json) -> ValidationException:
    """BatchGetItem lists the faults of `RequestItems` before a bad option (recorded)."""
    return constraint_error(sorted(faults, key=lambda fault: fault.member != "RequestItems"))


def _options_alone(faults: Violations, request: Json) -> ValidationException:
    """BatchWriteItem looks at `RequestItems` only if its options are valid (recorded)."""
    return constraint_error([fault for fault in faults if fault.member != "RequestItems"] or faults)


def _bad_token_alone(faults: Violations, request: Json) -> ValidationException:
    """A bad token hides the other faults. An empty action is listed before them (recorded)."""
    actions = request.get("TransactItems") or ()
    has_empty = any(all(part is None for part in action.values()) for action in actions)
    others = [EMPTY_ACTION, *faults] if has_empty else faults
    return constraint_error(_of("ClientRequestToken", faults) or others)


def _absent_name_alone(faults: Violations, request: Json) -> ValidationException:
    """Create, Describe, Update and DeleteTable have their own words for no name (recorded)."""
    if "TableName" in request:
        return constraint_error(faults)
    return ValidationException(
        "The parameter 'TableName' is required but was not present in the request"
    )


# How a message quotes a list: as AWS's Java code prints it


def _echo_key(elements: list[Json]) -> str:
    return _echo_list(
        f"KeySchemaElement(attributeName={element.get('AttributeName', 'null')}, "
        f"keyType={element.get('KeyType', 'null')})"
        for element in elements
        if isinstance(element, dict)
    )


def _echo_statements(statements: list[Json]) -> str:
    return _echo_list(
        f"BatchStatementRequest(statement={entry.get('Statement')}, parameters=null, "
        "consistentRead=null, returnValuesOnConditionCheckFailure=null)"
        for entry in statements
        if isinstance(entry, dict)
    )


def _echo_list(elements: Any) -> str:
    return f"[{', '.join(map(str, elements))}]"


# The operations on items

FLAG = Shape("Boolean")
_TIMESTAMP = Shape("Timestamp")
IGNORED = Shape("Ignored")
"""For a member of a request that is refused whatever the member holds."""
_VALUE = Shape("AttributeValue")
"""Left to `values/validation.py`, which each operation calls at its own point among its checks."""
_ITEM = map_of(_VALUE)
_NAME = text(3, 255, pattern=NAME_PATTERN)
NAME_OR_ARN = required(replace(_NAME, arn_fault=table_arn_fault))

# The misprints in the two wordings are AWS's (recorded).
_NOT_IN_SET = "Failed to satisfy constraint: Member must satisfy enum value set: "
_RETURN_VALUES = enum(
    *("ALL_NEW", "UPDATED_OLD", "ALL_OLD", "NONE", "UPDATED_NEW"),
    wording=f"{_NOT_IN_SET}[ALL_OLD, UPDATED_OLD, ALL_NEW, UPDATE_NEW, NONE]",
)
_CONDITIONAL_OPERATOR = enum("OR", "AND", wording=f"{_NOT_IN_SET}[ALL, OR]")
_COMPARISON = enum(
    *("IN", "NULL", "BETWEEN", "LT", "NOT_CONTAINS", "EQ", "GT", "NOT_NULL", "NE", "LE"),
    *("BEGINS_WITH", "GE", "CONTAINS"),
)
_CONDITIONS = map_of(
    structure(ComparisonOperator=required(_COMPARISON), AttributeValueList=list_of(_VALUE))
)
_EXPECTED = structure(
    Value=_VALUE, Exists=FLAG, ComparisonOperator=_COMPARISON, AttributeValueList=list_of(_VALUE)
)

_CAPACITY = {"ReturnConsumedCapacity": enum("INDEXES", "TOTAL", "NONE")}
_METRICS = {"ReturnItemCollectionMetrics": enum("SIZE", "NONE")}
_ON_FAILURE = {"ReturnValuesOnConditionCheckFailure": enum("ALL_OLD", "NONE")}
_PLACEHOLDERS = {"ExpressionAttributeNames": map_of(text()), "ExpressionAttributeValues": _ITEM}
_PROJECTED = {"ProjectionExpression": text(), "ExpressionAttributeNames": map_of(text())}
_KEY = {"Key": required(_ITEM)}
_GET = {"ConsistentRead": FLAG, "AttributesToGet": list_of(text(), 1), **_PROJECTED}
_ONE_TABLE = {"TableName": NAME_OR_ARN, "ConditionalOperator": _CONDITIONAL_OPERATOR, **_CAPACITY}
_WRITE = {
    **_ONE_TABLE,
    "ReturnValues": _RETURN_VALUES,
    **_METRICS,
    **_ON_FAILURE,
    "Expected": map_of(_EXPECTED),
    "ConditionExpression": text(),
    **_PLACEHOLDERS,
}
REQUESTS["items"] = {
    "PutItem": on_items(_put_or_delete_refusal, **_WRITE, Item=required(_ITEM)),
    "GetItem": on_items(_bad_name_alone, TableName=NAME_OR_ARN, **_CAPACITY, **_KEY, **_GET),
    "UpdateItem": on_items(
        _update_refusal,
        **{"ReturnValues": _RETURN_VALUES} | _WRITE,  # AWS reports this one first (recorded).
        **_KEY,
        AttributeUpdates=map_of(structure(Value=_VALUE, Action=enum("ADD", "PUT", "DELETE"))),
        UpdateExpression=text(),
    ),
    "DeleteItem": on_items(_put_or_delete_refusal, **_WRITE, **_KEY),
}

_PAGE = {
    **_ONE_TABLE,
    "Select": enum("SPECIFIC_ATTRIBUTES", "COUNT", "ALL_ATTRIBUTES", "ALL_PROJECTED_ATTRIBUTES"),
    "IndexName": _NAME,
    "Limit": integer(1, terse=True),
    "ConsistentRead": FLAG,
    "ExclusiveStartKey": _ITEM,
    "AttributesToGet": list_of(text(), 1, terse=True),
    "FilterExpression": text(),
    **_PROJECTED,
    **_PLACEHOLDERS,
}
REQUESTS["queries"] = {
    "Query": on_items(
        _first_fault_alone,
        **_PAGE,
        KeyConditionExpression=text(),
        KeyConditions=_CONDITIONS,
        QueryFilter=_CONDITIONS,
        ScanIndexForward=FLAG,
    ),
    "Scan": on_items(
        _first_fault_alone,
        **_PAGE,
        Segment=integer(0, limits.MAX_SEGMENTS - 1, terse=True),
        TotalSegments=integer(1, limits.MAX_SEGMENTS, terse=True),
        ScanFilter=_CONDITIONS,
    ),
}
_SEARCH_VECTORS = on_items(
    _capacity_without_prefix,
    TableName=NAME_OR_ARN,
    IndexName=required(_NAME),
    SearchVector=required(list_of(_VALUE, 1, limits.MAX_DIMENSIONS)),
    TopK=required(integer(1)),
    **_CAPACITY,
    SearchConditionExpression=text(),
    ProjectionExpression=text(),
    **_PLACEHOLDERS,
)
REQUESTS["vectors"] = {"SearchVectors": _SEARCH_VECTORS}

_STATEMENT = {
    "Statement": required(text(1, limits.MAX_STATEMENT_LENGTH)),
    "Parameters": list_of(_VALUE, 1),
}
EXECUTE_STATEMENT = on_items(
    **_STATEMENT,
    Limit=integer(1),
    **_CAPACITY,
    **_ON_FAILURE,
    ConsistentRead=FLAG,
    NextToken=text(1, 32768),
)
REQUESTS["statements"] = {"ExecuteStatement": EXECUTE_STATEMENT}


def _by_table(entry: Shape, most: int) -> Shape:
    return required(map_of(entry, 1, most, terse=True, keys=NAME_OR_ARN))


_KEYS = required(list_of(_ITEM, 1, limits.MAX_BATCH_GETS, terse=True))
_PUT_OR_DELETE = structure(
    PutRequest=structure(Item=required(_ITEM)), DeleteRequest=structure(**_KEY)
)
_BATCH_WRITES = list_of(_PUT_OR_DELETE, 1, limits.MAX_BATCH_WRITES, terse=True)
_BATCH_STATEMENT = structure(**_STATEMENT, ConsistentRead=FLAG, **_ON_FAILURE)
REQUESTS["batches"] = {
    "BatchGetItem": on_items(
        _request_items_first,
        **_CAPACITY,
        RequestItems=_by_table(structure(Keys=_KEYS, **_GET), limits.MAX_BATCH_GETS),
    ),
    "BatchWriteItem": on_items(
        _options_alone,
        **_CAPACITY,
        **_METRICS,
        RequestItems=_by_table(_BATCH_WRITES, limits.MAX_BATCH_WRITES),
    ),
    "BatchExecuteStatement": on_items(
        Statements=required(
            list_of(_BATCH_STATEMENT, 1, limits.MAX_BATCH_STATEMENTS, echo=_echo_statements)
        ),
        **_CAPACITY,
    ),
}


def _actions(terse: bool, /, **members: Shape) -> Shape:
    return required(list_of(structure(**members), 1, limits.MAX_TRANSACTION_ACTIONS, terse=terse))


_IN_THIS_REGION = replace(NAME_OR_ARN, arn_fault=partial(table_arn_fault, other_regions=False))
_KEYED = {"TableName": _IN_THIS_REGION, **_KEY}
_CONDITIONAL = {"ConditionExpression": text(), **_ON_FAILURE, **_PLACEHOLDERS}
_WRITE_ACTIONS = {
    "ConditionCheck": structure(
        **_KEYED, **_CONDITIONAL | {"ConditionExpression": required(text())}
    ),
    "Put": structure(TableName=_IN_THIS_REGION, Item=required(_ITEM), **_CONDITIONAL),
    "Delete": structure(**_KEYED, **_CONDITIONAL),
    "Update": structure(**_KEYED, UpdateExpression=required(text()), **_CONDITIONAL),
}
REQUESTS["transactions"] = {
    "TransactGetItems": on_items(
        **_CAPACITY, TransactItems=_actions(True, Get=required(structure(**_KEYED, **_PROJECTED)))
    ),
    "TransactWriteItems": on_items(
        _bad_token_alone,
        **_CAPACITY,
        **_METRICS,
        ClientRequestToken=text(1, 36, terse=True),
        TransactItems=_actions(True, **_WRITE_ACTIONS),
    ),
    "ExecuteTransaction": on_items(
        TransactStatements=_actions(False, **_STATEMENT, **_ON_FAILURE),
        ClientRequestToken=text(1, 36),
        **_CAPACITY,
    ),
}

# The operations on tables

TABLE_CLASSES = ("STANDARD", "STANDARD_INFREQUENT_ACCESS")
_TABLE = {"TableName": required(_NAME)}
_INDEX = {"IndexName": required(_NAME)}
_ATTRIBUTE = {"AttributeName": required(text(1, 255))}
_DEFINITIONS = list_of(structure(**_ATTRIBUTE, AttributeType=required(enum("B", "N", "S"))))
_KEY_ELEMENT = structure(
    AttributeName=required(text(1, 255, length=text_size)), KeyType=required(enum("HASH", "RANGE"))
)
_KEY_PAIR = required(list_of(_KEY_ELEMENT, 1, 2, echo=_echo_key))
_PROJECTION = required(
    structure(
        ProjectionType=enum("ALL", "INCLUDE", "KEYS_ONLY"),
        NonKeyAttributes=list_of(text(1, 255), 1, 20, echo=_echo_list),
    )
)
_BILLING_MODE = enum("PROVISIONED", "PAY_PER_REQUEST")
THROUGHPUTS = {
    "ProvisionedThroughput": structure(
        WriteCapacityUnits=required(integer(1)), ReadCapacityUnits=required(integer(1))
    ),
    "OnDemandThroughput": structure(MaxReadRequestUnits=integer(), MaxWriteRequestUnits=integer()),
    "WarmThroughput": structure(ReadUnitsPerSecond=integer(1), WriteUnitsPerSecond=integer(1)),
}
_LOCAL_INDEX = structure(**_INDEX, KeySchema=_KEY_PAIR, Projection=_PROJECTION)
_GLOBAL_INDEX = structure(
    **_INDEX, KeySchema=replace(_KEY_PAIR, most=None), Projection=_PROJECTION, **THROUGHPUTS
)
_SEARCH_ELEMENT = structure(
    AttributeName=required(text(most=65_535)),
    SearchSchemaElementType=required(enum("HASH", "INLINE_FILTER")),
)
_VECTOR_INDEX = structure(
    **_INDEX,
    VectorAttribute=required(structure(**_ATTRIBUTE)),
    SearchSchema=list_of(_SEARCH_ELEMENT, 1),
    Projection=_PROJECTION,
    Dimensions=required(integer(1)),
    DistanceFunction=required(enum(*SCORES)),
)
_STREAM = structure(
    StreamEnabled=required(FLAG),
    StreamViewType=enum("OLD_IMAGE", "KEYS_ONLY", "NEW_AND_OLD_IMAGES", "NEW_IMAGE"),
)
_ENCRYPTION = structure(Enabled=FLAG, SSEType=enum("AES256", "KMS"), KMSMasterKeyId=text(most=2048))
_TAGS = list_of(structure(Key=required(text()), Value=required(text())))

_REGION = {"RegionName": required(text())}
_THROUGHPUT_OVERRIDES = {
    "ProvisionedThroughputOverride": structure(ReadCapacityUnits=integer(1)),
    "OnDemandThroughputOverride": structure(MaxReadRequestUnits=integer()),
}
REPLICA_OVERRIDES = {
    "KMSMasterKeyId": text(),
    **_THROUGHPUT_OVERRIDES,
    "GlobalSecondaryIndexes": list_of(structure(**_INDEX, **_THROUGHPUT_OVERRIDES), 1),
    "TableClassOverride": enum(*TABLE_CLASSES),
}
_REPLICA_UPDATE = structure(
    Create=structure(**_REGION, **REPLICA_OVERRIDES),
    Update=structure(**_REGION, **REPLICA_OVERRIDES),
    Delete=structure(**_REGION),
    Disassociate=structure(**_REGION, DisassociationMode=required(enum("WAIT_FOR_REPLICATION"))),
)
_REGION_UPDATE = structure(Create=structure(**_REGION), Delete=structure(**_REGION))
GROUP_CHANGES = {
    "ReplicaUpdates": list_of(_REPLICA_UPDATE, 1),
    "MultiRegionConsistency": enum("EVENTUAL", "STRONG"),
    "GlobalTableWitnessUpdates": list_of(_REGION_UPDATE, 1, 1),
}
"""The members of UpdateTable that change a global table's regions. They go with no others."""
_INDEX_UPDATE = structure(
    Update=structure(**_INDEX, **THROUGHPUTS), Create=_GLOBAL_INDEX, Delete=structure(**_INDEX)
)
TABLE_CHANGES = {
    "BillingMode": _BILLING_MODE,
    **THROUGHPUTS,
    "GlobalSecondaryIndexUpdates": list_of(_INDEX_UPDATE),
    "VectorIndexUpdates": list_of(structure(Create=_VECTOR_INDEX, Delete=structure(**_INDEX))),
    "StreamSpecification": _STREAM,
    "SSESpecification": _ENCRYPTION,
    "TableClass": text(),
    "DeletionProtectionEnabled": FLAG,
    **GROUP_CHANGES,
    "DisassociationProtectionEnabled": FLAG,
}


def _across_accounts(*members: str) -> dict[str, Shape]:
    why = "is not supported: it replicates across accounts, and a database is one account"
    return {member: text(unsupported=f"{member} {why}") for member in members}


_UTF16_NAME = replace(NAME_OR_ARN, length=lambda name: len(name.encode("utf-16-le")) // 2)
"""Create, Describe, Update and DeleteTable measure a name in UTF-16 units, as Java does."""
CREATE_TABLE = writes(
    _absent_name_alone,
    TableName=_UTF16_NAME,
    AttributeDefinitions=required(_DEFINITIONS),
    BillingMode=_BILLING_MODE,
    **THROUGHPUTS,
    KeySchema=_KEY_PAIR,
    GlobalSecondaryIndexes=list_of(_GLOBAL_INDEX),
    LocalSecondaryIndexes=list_of(_LOCAL_INDEX),
    StreamSpecification=_STREAM,
    SSESpecification=_ENCRYPTION,
    Tags=_TAGS,
    TableClass=text(),
    DeletionProtectionEnabled=FLAG,
    ResourcePolicy=text(),
    **_across_accounts("GlobalTableSourceArn", "GlobalTableSettingsReplicationMode"),
    VectorIndexes=list_of(_VECTOR_INDEX),
)
REQUESTS["tables"] = {
    "CreateTable": CREATE_TABLE,
    "DescribeTable": reads(_absent_name_alone, TableName=_UTF16_NAME),
    "ListTables": reads(Limit=integer(1, 100), ExclusiveStartTableName=_NAME),
    "DeleteTable": writes(_absent_name_alone, TableName=_UTF16_NAME),
    "UpdateTable": writes(
        _absent_name_alone,
        TableName=_UTF16_NAME,
        AttributeDefinitions=_DEFINITIONS,
        **TABLE_CHANGES,
        **_across_accounts("GlobalTableSettingsReplicationMode"),
    ),
}

_RESOURCE = {"ResourceArn": required(text(1, 1283))}
REQUESTS["resources"] = {
    "TagResource": writes(**_RESOURCE, Tags=required(_TAGS)),
    "UntagResource": writes(**_RESOURCE, TagKeys=required(list_of(text()))),
    "ListTagsOfResource": reads(**_RESOURCE, NextToken=text()),
    "PutResourcePolicy": writes(
        **_RESOURCE,
        Policy=required(text()),
        ExpectedRevisionId=text(1, 255),
        ConfirmRemoveSelfResourceAccess=FLAG,
    ),
    "GetResourcePolicy": reads(**_RESOURCE),
    "DeleteResourcePolicy": writes(**_RESOURCE, ExpectedRevisionId=text(1, 255)),
}
REQUESTS["time_to_live"] = {
    "UpdateTimeToLive": writes(
        **_TABLE, TimeToLiveSpecification=required(structure(Enabled=required(FLAG), **_ATTRIBUTE))
    ),
    "DescribeTimeToLive": reads(**_TABLE),
}

_OPTIONAL_ARN = text(37, 1024)
_ARN = required(_OPTIONAL_ARN)
_SHARD_ID = text(28, 65)
_STARTS = ("TRIM_HORIZON", "LATEST", "AT_SEQUENCE_NUMBER", "AFTER_SEQUENCE_NUMBER", "AT_TIMESTAMP")
REQUESTS["streams"] = {
    "ListStreams": reads(TableName=_NAME, Limit=integer(1), ExclusiveStartStreamArn=_OPTIONAL_ARN),
    "DescribeStream": reads(
        StreamArn=_ARN,
        Limit=integer(1),
        ExclusiveStartShardId=_SHARD_ID,
        ShardFilter=structure(Type=required(enum("CHILD_SHARDS")), ShardId=required(_SHARD_ID)),
    ),
    "GetShardIterator": reads(
        StreamArn=_ARN,
        ShardId=required(_SHARD_ID),
        ShardIteratorType=required(enum(*_STARTS)),
        SequenceNumber=text(21, 40),
        Timestamp=_TIMESTAMP,
    ),
    "GetRecords": reads(ShardIterator=required(text(1, 2048)), Limit=integer(1)),
}

RESTORE_OVERRIDES = {
    "BillingModeOverride": "BillingMode",
    "GlobalSecondaryIndexOverride": "GlobalSecondaryIndexes",
    "LocalSecondaryIndexOverride": "LocalSecondaryIndexes",
    "VectorIndexOverride": "VectorIndexes",
    "ProvisionedThroughputOverride": "ProvisionedThroughput",
    "OnDemandThroughputOverride": "OnDemandThroughput",
    "SSESpecificationOverride": "SSESpecification",
}
"""Each member of a restore, with the member of CreateTable that it stands for."""
_RESTORE = {
    "TargetTableName": required(_NAME),
    **{override: CREATE_TABLE.members[member] for override, member in RESTORE_OVERRIDES.items()},
}
MAX_RECOVERY_DAYS = 35
_RECOVERY = structure(
    PointInTimeRecoveryEnabled=required(FLAG), RecoveryPeriodInDays=integer(1, MAX_RECOVERY_DAYS)
)
REQUESTS["backups"] = {
    "CreateBackup": writes(**_TABLE, BackupName=required(_NAME)),
    "DescribeBackup": reads(BackupArn=_ARN),
    "DeleteBackup": writes(BackupArn=_ARN),
    "ListBackups": reads(
        TableName=_NAME,
        Limit=integer(1, 100),
        TimeRangeLowerBound=_TIMESTAMP,
        TimeRangeUpperBound=_TIMESTAMP,
        ExclusiveStartBackupArn=_OPTIONAL_ARN,
        BackupType=enum("USER", "SYSTEM", "AWS_BACKUP", "ALL"),
    ),
    "RestoreTableFromBackup": writes(BackupArn=_ARN, **_RESTORE),
    "DescribeContinuousBackups": reads(**_TABLE),
    "UpdateContinuousBackups": writes(
        **_TABLE, PointInTimeRecoverySpecification=required(_RECOVERY)
    ),
    "RestoreTableToPointInTime": writes(
        SourceTableArn=text(1, 1024),
        SourceTableName=_NAME,
        UseLatestRestorableTime=FLAG,
        RestoreDateTime=_TIMESTAMP,
        **_RESTORE,
    ),
}

_KINESIS = structure(ApproximateCreationDateTimePrecision=enum("MILLISECOND", "MICROSECOND"))
_SWITCH_KINESIS = writes(**_TABLE, StreamArn=_ARN, EnableKinesisStreamingConfiguration=_KINESIS)
_GLOBAL_TABLE = {"GlobalTableName": required(_NAME)}
_NEEDS_S3 = RequestShape("Ignored")
_hex_token = partial(text, most=1024, pattern=re.compile("([0-9a-f]{16})+"))
REQUESTS["inert"] = {
    "UpdateContributorInsights": writes(
        **_TABLE,
        IndexName=_NAME,
        ContributorInsightsAction=required(enum("ENABLE", "DISABLE")),
        ContributorInsightsMode=enum("ACCESSED_AND_THROTTLED_KEYS", "THROTTLED_KEYS"),
    ),
    "DescribeContributorInsights": reads(**_TABLE, IndexName=_NAME),
    "ListContributorInsights": reads(TableName=_NAME, NextToken=text(), MaxResults=integer(0, 100)),
    "EnableKinesisStreamingDestination": _SWITCH_KINESIS,
    "UpdateKinesisStreamingDestination": writes(
        **_TABLE, StreamArn=_ARN, UpdateKinesisStreamingConfiguration=_KINESIS
    ),
    "DisableKinesisStreamingDestination": _SWITCH_KINESIS,
    "DescribeKinesisStreamingDestination": reads(**_TABLE),
    "CreateGlobalTable": reads(
        **_GLOBAL_TABLE, ReplicationGroup=required(list_of(structure(RegionName=text())))
    ),
    "DescribeGlobalTable": reads(**_GLOBAL_TABLE),
    "UpdateGlobalTable": reads(**_GLOBAL_TABLE, ReplicaUpdates=required(list_of(_REGION_UPDATE))),
    "ListGlobalTables": reads(
        ExclusiveStartGlobalTableName=_NAME, Limit=integer(1), RegionName=text()
    ),
    "DescribeGlobalTableSettings": reads(**_GLOBAL_TABLE),
    "UpdateGlobalTableSettings": reads(
        **_GLOBAL_TABLE,
        GlobalTableBillingMode=_BILLING_MODE,
        GlobalTableProvisionedWriteCapacityUnits=integer(1),
        GlobalTableProvisionedWriteCapacityAutoScalingSettingsUpdate=IGNORED,
        GlobalTableGlobalSecondaryIndexSettingsUpdate=IGNORED,
        ReplicaSettingsUpdate=IGNORED,
    ),
    "DescribeTableReplicaAutoScaling": reads(**_TABLE),
    "UpdateTableReplicaAutoScaling": reads(
        **_TABLE,
        GlobalSecondaryIndexUpdates=IGNORED,
        ProvisionedWriteCapacityAutoScalingUpdate=IGNORED,
        ReplicaUpdates=IGNORED,
    ),
    "ExportTableToPointInTime": _NEEDS_S3,
    "DescribeExport": reads(ExportArn=_ARN),
    "ListExports": reads(TableArn=text(1, 1024), MaxResults=integer(1, 25), NextToken=text()),
    "ImportTable": _NEEDS_S3,
    "DescribeImport": reads(ImportArn=_ARN),
    "ListImports": reads(
        TableArn=text(1, 1024), PageSize=integer(1, 25), NextToken=_hex_token(112)
    ),
    "StartBulkPutItems": _NEEDS_S3,
    "DescribeBulkOperation": reads(BulkOperationArn=_ARN),
    "CancelBulkOperation": reads(BulkOperationArn=_ARN),
    "ListBulkOperations": reads(MaxResults=integer(1, 25), NextToken=_hex_token(1)),
    "DescribeLimits": reads(),
    "DescribeEndpoints": reads(),
}


OPERATIONS = {name: module for module, shapes in REQUESTS.items() for name in shapes}
ITEM_OPERATIONS = frozenset(
    name for module in REQUESTS.values() for name, shape in module.items() if shape.is_on_items
)
"""Those that read or write items. The others are about tables, backups or streams."""
READ_VERBS = ("Get", "BatchGet", "TransactGet", "Query", "Scan", "Search", "Describe", "List")
"""How the name of an operation that never writes begins."""
