"""What holds for the request of every table operation."""

from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import partiql
from partiql.engine.dynamodb.operations.registry import OPERATIONS, method_name, request_shape
from tests.dynamodb.builders import (
    ARN,
    KINESIS,
    defined,
    index,
    models,
    policy,
    put,
    stream,
    table,
    units,
)

pytestmark = pytest.mark.usefixtures("responses_fit_the_service_model")

CONTROL_PLANE = [name for name in OPERATIONS if request_shape(name).stored]
NAMES = [name for name in CONTROL_PLANE if OPERATIONS[name] not in ("s3", "global_tables")]
"""The operations for which some request succeeds and can change something."""

ODD_VALUES = st.sampled_from(
    [
        *(None, True, False, b"\xff", [], {}, [None], [{}], [[]], {1: 2}, ()),
        *(0, -1, 1, 1.5, 2**63 - 1, 2**64, 10**5000, 1e300, float("nan"), float("-inf")),
        *("", "shed", "\ud800", "é😀\0", "x" * 3000, "9" * 30, "²" * 21, "2027-01-01", "arn:"),
        *(f"{ARN}shed", f"{ARN}shed/stream/\ud800", f"{ARN}shed/backup/é"),
        *(datetime.min, datetime.max.replace(tzinfo=UTC)),
    ]
)


def test_every_operation_of_the_service_model_has_a_method():
    assert models().keys() <= OPERATIONS.keys()
    assert all(hasattr(partiql.Database, method_name(name)) for name in OPERATIONS)


@pytest.mark.parametrize("name", CONTROL_PLANE)
def test_shape_has_the_members_of_the_service_model(name):
    def compare(ours, theirs):
        if ours.members:
            assert ours.members.keys() == theirs.members.keys()
            for member, shape in ours.members.items():
                compare(shape, theirs.members[member])
        elif ours.element:
            compare(ours.element, theirs.member)
        elif ours.choices:
            assert set(ours.choices) == set(theirs.enum)

    compare(request_shape(name), models()[name].input_shape)


def valid_requests(db):
    """Fill the database, and return for each operation a request that would succeed."""
    shed = {"TableName": "shed"}
    five = {"ProvisionedThroughput": units(5, 5)}
    tags = [{"Key": "k", "Value": "v"}]
    definition = table("pk / sk", "pk sk g", **five) | {
        "LocalSecondaryIndexes": [index("near", "pk / g")],
        "GlobalSecondaryIndexes": [index("wide", "g", **five)],
        "StreamSpecification": stream("KEYS_ONLY"),
        "SSESpecification": {"Enabled": True, "KMSMasterKeyId": "key"},
        "Tags": tags,
    }
    feed = {"StreamArn": db.create_table(**definition)["TableDescription"]["LatestStreamArn"]}
    put(db, "a", sk="1", g="x")
    recovery = shed | {"PointInTimeRecoverySpecification": {"PointInTimeRecoveryEnabled": True}}
    db.update_continuous_backups(**recovery)
    backup = {"BackupArn": db.create_backup(**shed, BackupName="one")["BackupDetails"]["BackupArn"]}
    shard = db.describe_stream(**feed)["StreamDescription"]["Shards"][0]["ShardId"]
    start = feed | {"ShardId": shard, "ShardIteratorType": "AT_TIMESTAMP", "Timestamp": 0}
    resource, copy = {"ResourceArn": f"{ARN}shed"}, {"TargetTableName": "copy"}
    index_updates = [
        {"Create": index("new", "x", **five)},
        {"Update": {"IndexName": "wide", "ProvisionedThroughput": units(1, 9)}},
    ]
    db.put_resource_policy(**resource, Policy=policy())
    db.create_table(**table(TableName="loft"))
    destination = shed | {"StreamArn": KINESIS}
    db.enable_kinesis_streaming_destination(**destination)
    finer = {"ApproximateCreationDateTimePrecision": "MICROSECOND"}
    return {
        **dict.fromkeys(["GetResourcePolicy", "DeleteResourcePolicy"], resource),
        "PutResourcePolicy": resource | {"Policy": policy(Effect="Deny")},
        **dict.fromkeys(["DescribeContributorInsights", "ListContributorInsights"], shed),
        "UpdateContributorInsights": shed | {"ContributorInsightsAction": "ENABLE"},
        "DescribeKinesisStreamingDestination": shed,
        "EnableKinesisStreamingDestination": destination | {"TableName": "loft"},
        "DisableKinesisStreamingDestination": destination,
        "UpdateKinesisStreamingDestination": destination
        | {"UpdateKinesisStreamingConfiguration": finer},
        **dict.fromkeys(["DescribeTable", "DeleteTable", "DescribeTimeToLive"], shed),
        **dict.fromkeys(["DescribeContinuousBackups", "ListStreams", "ListBackups"], shed),
        **dict.fromkeys(["ListTables", "DescribeLimits", "DescribeEndpoints"], dict.fromkeys(())),
        **dict.fromkeys(["DescribeBackup", "DeleteBackup"], backup),
        "CreateTable": definition | {"TableName": "barn"},
        "UpdateTable": shed
        | {"AttributeDefinitions": defined("x"), "GlobalSecondaryIndexUpdates": index_updates},
        "TagResource": resource | {"Tags": tags},
        "UntagResource": resource | {"TagKeys": ["k"]},
        "ListTagsOfResource": resource,
        "UpdateTimeToLive": shed
        | {"TimeToLiveSpecification": {"Enabled": True, "AttributeName": "until"}},
        "DescribeStream": feed,
        "GetShardIterator": start,
        "GetRecords": db.get_shard_iterator(**start),
        "CreateBackup": shed | {"BackupName": "two"},
        "RestoreTableFromBackup": backup | copy,
        "UpdateContinuousBackups": recovery,
        "RestoreTableToPointInTime": copy
        | {"SourceTableName": "shed", "UseLatestRestorableTime": True},
    }


def damaged(draw, shape, value, top=False):
    """The value with one member, at any depth, replaced by an odd one."""
    if shape.members and (top or draw(st.integers(0, 4)) < 4):
        name = draw(st.sampled_from(list(shape.members)))
        value = value or {}
        return value | {name: damaged(draw, shape.members[name], value.get(name))}
    if shape.element and draw(st.integers(0, 4)) < 4:
        first, *rest = value or [None]
        return [damaged(draw, shape.element, first), *rest]
    if shape.choices and draw(st.booleans()):
        return draw(st.sampled_from(shape.choices))
    return draw(ODD_VALUES)


@pytest.mark.parametrize("name", NAMES)
def test_undamaged_request_succeeds(name):
    db = partiql.connect()
    assert isinstance(db.call(name, valid_requests(db)[name]), dict)


def contents(db):
    store = db._backend.store
    ranges = {space: store.range(space, b"", None, False, 100) for space in store.spaces()}
    return {space: found for space, found in ranges.items() if found[0]}


@settings(max_examples=400)
@given(st.sampled_from([name for name in NAMES if request_shape(name).members]), st.data())
def test_damaged_request_is_answered_or_refused_without_a_trace(name, data):
    db = partiql.connect()
    request = damaged(data.draw, request_shape(name), valid_requests(db)[name], top=True)
    before = contents(db)
    try:
        db.call(name, request)
    except partiql.DynamoDBError as error:
        error.message.encode()
        assert contents(db) == before
    else:
        for table_name in db.table_names():
            db.describe_table(TableName=table_name)
