import pytest

from tests.dynamodb.builders import ARN, index, item, put, refusal, scan, stream, table, units

FIVE = {"ProvisionedThroughput": units(5, 5)}
MISSING = f"{ARN}shed/backup/01800000000000-00000000"


def back_up(db, name="shed"):
    return db.create_backup(TableName=name, BackupName="nightly")["BackupDetails"]["BackupArn"]


def restore(db, arn, **overrides):
    db.restore_table_from_backup(TargetTableName="copy", BackupArn=arn, **overrides)
    return db.describe_table(TableName="copy")["Table"]


def recover(db, enabled):
    wanted = {"PointInTimeRecoveryEnabled": enabled}
    answer = db.update_continuous_backups(TableName="shed", PointInTimeRecoverySpecification=wanted)
    return answer["ContinuousBackupsDescription"]["PointInTimeRecoveryDescription"]


@pytest.fixture
def arn(db):
    """The backup of a table with two items, two indexes, a stream, tags and a time to live."""
    db.create_table(
        **table("pk / sk", "pk sk g h", **FIVE),
        LocalSecondaryIndexes=[index("near", "pk / h")],
        GlobalSecondaryIndexes=[index("wide", "g", **FIVE)],
        StreamSpecification=stream("KEYS_ONLY"),
        Tags=[{"Key": "k", "Value": "v"}],
    )
    wanted = {"Enabled": True, "AttributeName": "until"}
    db.update_time_to_live(TableName="shed", TimeToLiveSpecification=wanted)
    put(db, "a", sk="1", g="x")
    put(db, "b", sk="1", h="y")
    return back_up(db)


def test_backup_outlives_its_table(db, arn):
    put(db, "later", sk="1")
    db.delete_table(TableName="shed")
    described = db.describe_backup(BackupArn=arn)["BackupDescription"]
    assert described["BackupDetails"]["BackupStatus"] == "AVAILABLE"
    assert described["BackupDetails"]["BackupSizeBytes"] == 16
    assert described["SourceTableDetails"]["ItemCount"] == 2
    assert described["SourceTableFeatureDetails"].keys() == {
        "LocalSecondaryIndexes",
        "GlobalSecondaryIndexes",
        "StreamDescription",
        "TimeToLiveDescription",
    }

    answer = db.restore_table_from_backup(TargetTableName="copy", BackupArn=arn)
    assert answer["TableDescription"]["RestoreSummary"] == {
        "SourceBackupArn": arn,
        "SourceTableArn": f"{ARN}shed",
        "RestoreDateTime": described["BackupDetails"]["BackupCreationDateTime"],
        "RestoreInProgress": True,
    }
    db.delete_backup(BackupArn=arn)
    found = [scan(db, "copy", IndexName=name) for name in (None, "wide", "near")]
    assert found == [["a", "b"], ["a"], ["b"]]
    assert refusal(db.describe_backup, BackupArn=arn).startswith("BackupNotFoundException")


def test_copy_has_the_billing_but_no_stream_tags_or_expiry(db, arn):
    copy = restore(db, arn)
    assert (copy["TableStatus"], copy.get("LatestStreamArn")) == ("ACTIVE", None)
    for owner in (copy, *copy["GlobalSecondaryIndexes"]):
        assert owner["ProvisionedThroughput"].items() > units(5, 5).items()
    assert db.list_tags_of_resource(ResourceArn=copy["TableArn"]) == {"Tags": []}
    assert (
        "AttributeName" not in db.describe_time_to_live(TableName="copy")["TimeToLiveDescription"]
    )


def test_overrides(db, arn):
    copy = restore(db, arn, BillingModeOverride="PAY_PER_REQUEST", LocalSecondaryIndexOverride=[])
    assert copy["BillingModeSummary"]["BillingMode"] == "PAY_PER_REQUEST"
    assert "LocalSecondaryIndexes" not in copy
    assert [each["AttributeName"] for each in copy["AttributeDefinitions"]] == ["g", "pk", "sk"]


def test_table_of_many_pages_is_copied_whole(db):
    db.create_table(**table())
    db.load("shed", (item(str(n), pad="x" * 1500) for n in range(1100)))
    assert restore(db, back_up(db))["ItemCount"] == 1100


def test_listing_filters_and_pages(db, clock):
    def listed(**request):
        return [summary["BackupArn"] for summary in db.list_backups(**request)["BackupSummaries"]]

    start, arns = clock.seconds, []
    for name in ("shed", "barn"):
        db.create_table(**table(TableName=name))
    for name in ("shed", "barn", "shed"):
        arns.append(back_up(db, name))
        clock.seconds += 1
    assert listed(BackupType="ALL") == arns
    assert listed(BackupType="SYSTEM") == []
    assert listed(TableName="shed") == arns[::2]
    assert listed(TimeRangeLowerBound=start + 1, TimeRangeUpperBound=start + 2) == arns[1:2]
    assert db.list_backups(Limit=2)["LastEvaluatedBackupArn"] == arns[1]
    assert listed(ExclusiveStartBackupArn=arns[1]) == arns[2:]


def test_refusals(db, arn):
    assert refusal(db.describe_continuous_backups, TableName="gone") == (
        "TableNotFoundException: Table not found: gone"
    )
    assert refusal(db.delete_backup, BackupArn=MISSING) == (
        f"BackupNotFoundException: Backup not found: {MISSING}"
    )
    assert refusal(db.describe_backup, BackupArn=f"{ARN}shed") == "Invalid Backup ARN"
    assert refusal(db.restore_table_from_backup, TargetTableName="shed", BackupArn=arn) == (
        "TableAlreadyExistsException: Table already exists: shed"
    )
    message = refusal(restore, db=db, arn=arn, GlobalSecondaryIndexOverride=[index("new", "h")])
    assert message.startswith("Index new does not match a secondary index that existed")


def test_only_the_present_can_be_recovered(db, arn):
    request = {"SourceTableName": "shed", "TargetTableName": "copy"}
    restore = db.restore_table_to_point_in_time
    assert refusal(restore, **request, UseLatestRestorableTime=True) == (
        "PointInTimeRecoveryUnavailableException: "
        "Point in time recovery is not enabled for table 'shed'"
    )
    assert recover(db, True)["PointInTimeRecoveryStatus"] == "ENABLED"
    created = db.describe_table(TableName="shed")["Table"]["CreationDateTime"]
    db.pass_time(60)
    assert "keeps no history" in refusal(
        restore, **request, RestoreDateTime=created.timestamp() + 1
    )
    assert refusal(restore, **request, RestoreDateTime=1).startswith("InvalidRestoreTimeException")
    put(db, "c", sk="1")
    restore(**request, UseLatestRestorableTime=True)
    assert scan(db, "copy") == ["a", "b", "c"]
    assert recover(db, False) == {"PointInTimeRecoveryStatus": "DISABLED"}
