"""Any request on tables or their settings is answered, or is refused and changes nothing."""

import json
import os
import re
from datetime import UTC, datetime
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import partiql
from partiql.engine.dynamodb.operations.registry import method_name, request_shape
from partiql.engine.dynamodb.requests import OPERATIONS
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
    vector_index,
)

pytestmark = pytest.mark.usefixtures("responses_fit_the_service_model")

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "60"))
CONTROL_PLANE = [name for name in OPERATIONS if request_shape(name).control]
NEVER_SUCCEED = [
    name
    for name in CONTROL_PLANE
    if re.search("Export|Import|Bulk|GlobalTable|AutoScaling", name) and not name.startswith("List")
]

ODD_VALUES = st.sampled_from(
    [
        *(None, True, False, b"\xff", [], {}, [None], [{}], [[]], {1: 2}, ()),
        *(0, -1, 1, 1.5, 2**63 - 1, 2**64, 10**5000, 1e300, float("nan"), float("-inf")),
        *("", "shed", "\ud800", "é😀\0", "x" * 3000, "9" * 30, "²" * 21, "2027-01-01", "arn:"),
        *(f"{ARN}shed", f"{ARN}shed/stream/\ud800", f"{ARN}shed/backup/é"),
        *("g", "spot", "wide", "eu-west-1", "us-east-1", "us-west-2", KINESIS, "NO_POLICY", 4097),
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
    """Fill the database, and return requests that would succeed, by operation and variant."""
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
    near = vector_index(schema={"g": "HASH", "f": "INLINE_FILTER"})
    loft = table(names="pk g f", TableName="loft", VectorIndexes=[near])
    db.create_table(**loft)
    db.sql("INSERT INTO loft VALUE {'pk': 'a', 'g': 'x', 'spot': [1, 2], 'other': [1]}")
    db.update_table(TableName="loft", ReplicaUpdates=[{"Create": {"RegionName": "eu-west-1"}}])
    loft_backup = db.create_backup(TableName="loft", BackupName="two")["BackupDetails"]["BackupArn"]
    db.create_table(**table(TableName="hut"))

    def on_loft(member, verb, **action):
        return {"TableName": "loft", member: [{verb: action}]}

    oregon, ireland = {"RegionName": "us-west-2"}, {"RegionName": "eu-west-1"}
    destination = shed | {"StreamArn": KINESIS}
    db.enable_kinesis_streaming_destination(**destination)
    finer = {"ApproximateCreationDateTimePrecision": "MICROSECOND"}
    return {
        "CreateTable with vectors": loft | {"TableName": "barn", "ResourcePolicy": policy()},
        "UpdateTable new vectors": on_loft(
            "VectorIndexUpdates", "Create", **vector_index("far", 1, "other", schema={"g": "HASH"})
        ),
        "UpdateTable no vectors": on_loft("VectorIndexUpdates", "Delete", IndexName="near"),
        "RestoreTableFromBackup with vectors": copy
        | {"BackupArn": loft_backup, "VectorIndexOverride": [near]},
        "UpdateTable new replica": on_loft("ReplicaUpdates", "Create", **oregon),
        "UpdateTable no replica": on_loft("ReplicaUpdates", "Delete", **ireland),
        "UpdateTable replica": on_loft("ReplicaUpdates", "Update", **ireland, KMSMasterKeyId="k"),
        "UpdateTable witness": {
            "TableName": "hut",
            "ReplicaUpdates": [{"Create": oregon}],
            "GlobalTableWitnessUpdates": [{"Create": ireland}],
            "MultiRegionConsistency": "STRONG",
        },
        "DescribeTableReplicaAutoScaling": {"TableName": "loft"},
        **{f"List{kind}": {} for kind in ("GlobalTables", "Exports", "Imports", "BulkOperations")},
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
        value = value or {}
        # A member that is given is the likelier choice, since it leads deeper into the operation.
        name = draw(st.sampled_from([*value] * 4 + [*shape.members]))
        return value | {name: damaged(draw, shape.members[name], value.get(name))}
    if shape.element and draw(st.integers(0, 4)) < 4:
        first, *rest = value or [None]
        return [damaged(draw, shape.element, first), *rest]
    if shape.choices and draw(st.booleans()):
        return draw(st.sampled_from(shape.choices))
    return draw(ODD_VALUES)


@cache
def prepared():
    db = partiql.connect()
    return db, valid_requests(db)


def test_undamaged_requests_succeed():
    db, requests = prepared()
    assert {*requests, *NEVER_SUCCEED} >= {*CONTROL_PLANE}
    for name, request in requests.items():
        assert isinstance(db.copy().call(name.split()[0], request), dict)


def contents(db):
    store = db._backend.store
    ranges = {space: store.range(space, b"", None, False, 100) for space in store.spaces()}
    return {space: found for space, found in ranges.items() if found[0]}


def check(operation, request):
    db = prepared()[0].copy()
    before = contents(db)
    try:
        db.call(operation, request)
    except partiql.DynamoDBError as error:
        error.message.encode()
        assert contents(db) == before
    else:
        for name in db.table_names():
            db.describe_table(TableName=name)
            db.describe_kinesis_streaming_destination(TableName=name)
        db.list_contributor_insights()


@settings(max_examples=EXAMPLES * 10)
@given(st.data())
def test_damaged_requests(data):
    requests = dict.fromkeys(NEVER_SUCCEED) | prepared()[1]
    names = [name for name in requests if request_shape(name.split()[0]).members]
    name = data.draw(st.sampled_from(names))
    operation = name.split()[0]
    check(operation, damaged(data.draw, request_shape(operation), requests[name], top=True))


POLICY_WORDS = st.sampled_from(
    ["", "*", "AWS", "Allow", "Sid", "Effect", "Principal", "NotPrincipal", "Action", "Condition"]
)
POLICY_PARTS = st.recursive(
    POLICY_WORDS | st.sampled_from([None, True, 0, 1e300, float("inf"), 10**400, "\ud800"]),
    lambda part: st.lists(part, max_size=2) | st.dictionaries(POLICY_WORDS, part, max_size=2),
    max_leaves=4,
)


@settings(max_examples=EXAMPLES * 2)
@given(POLICY_WORDS | st.sampled_from(["Version", "Id", "Statement"]), POLICY_PARTS)
def test_damaged_policies(field, part):
    for document in (policy(**{field: part}), json.dumps(json.loads(policy()) | {field: part})):
        check("PutResourcePolicy", {"ResourceArn": f"{ARN}shed", "Policy": document})
