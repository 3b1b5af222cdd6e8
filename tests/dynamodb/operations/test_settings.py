"""Policies, Contributor Insights, Kinesis destinations, warm throughput and waiting periods."""

import json

import pytest

from tests.dynamodb.builders import (
    ARN,
    HOUR,
    INV,
    KINESIS,
    index,
    policy,
    put,
    refusal,
    scan,
    stream,
    table,
    units,
)

SHED, RESOURCE = {"TableName": "shed"}, {"ResourceArn": f"{ARN}shed"}
PRECISION = "ApproximateCreationDateTimePrecision"


def describe(db):
    return db.describe_table(**SHED)["Table"]


def test_policy_is_normalised_and_an_equivalent_one_keeps_its_revision(db, clock):
    db.create_table(**table(ResourcePolicy=policy()))
    stored = db.get_resource_policy(**RESOURCE)
    assert stored == {
        "Policy": '{"Version":"2008-10-17","Statement":[{"Effect":"Allow","Principal":'
        '{"AWS":"arn:aws:iam::123456789012:root"},"Action":"dynamodb:*","Resource":"*"}]}',
        "RevisionId": f"{clock.seconds}000",
    }
    again = db.put_resource_policy(**RESOURCE, Policy=policy(Action=["dynamodb:*"]))
    assert again["RevisionId"] == stored["RevisionId"]
    other = db.put_resource_policy(**RESOURCE, Policy=policy(Effect="Deny", Principal="*"))
    assert other["RevisionId"] == f"{clock.seconds}001"


def test_policy_goes_with_its_table_and_a_stream_has_its_own(db):
    created = db.create_table(
        **table(StreamSpecification=stream("KEYS_ONLY"), ResourcePolicy=policy())
    )
    feed = {"ResourceArn": created["TableDescription"]["LatestStreamArn"]}
    assert refusal(db.get_resource_policy, **feed).startswith("PolicyNotFoundException")
    db.put_resource_policy(**feed, Policy=policy(Sid="Feed"))
    db.delete_table(**SHED)
    db.create_table(**table())
    assert refusal(db.get_resource_policy, **RESOURCE).startswith("PolicyNotFoundException")
    assert json.loads(db.get_resource_policy(**feed)["Policy"])["Statement"][0]["Sid"] == "Feed"


@pytest.mark.parametrize(
    ("document", "fault"),
    [
        ("", "invalid Json"),
        ("[" * 20_000, "invalid Json"),
        ("[]", "must be a JSON object"),
        ("{}", "Missing required field Statement"),
        (policy() + " " * 20_480, "20480 bytes"),
        (policy(Effect="allow"), "Effect must be"),
        (policy(Sid=[]), "Sid must be"),
        (policy(Action=[1]), "list of strings"),
        (policy(NotAction="x"), "exactly one of Action and NotAction"),
        (policy(Actions="x"), "Unknown field Actions"),
        (policy(Principal="me"), "A principal must be"),
        (policy(Principal={"AWS": ["123456789012", "*"]}), "unbounded access"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_policy_makes_no_table(db, document, fault):
    assert fault in refusal(db.create_table, **table(ResourcePolicy=document))
    assert db.table_names() == []


def test_policy_of_another_account_or_region_is_invalid(db):
    for arn in (ARN.replace("1234", "4321"), ARN.replace("east", "west")):
        assert refusal(db.get_resource_policy, ResourceArn=f"{arn}shed").startswith(INV)


def test_insights_rules_follow_the_mode_and_an_index_takes_its_state_away(db, clock):
    db.create_table(**table("pk / sk", "pk sk g", GlobalSecondaryIndexes=[index("wide", "g")]))
    enable = SHED | {"ContributorInsightsAction": "ENABLE"}
    db.update_contributor_insights(**enable, ContributorInsightsMode="THROTTLED_KEYS")
    db.update_contributor_insights(**enable, IndexName="wide")
    db.update_table(**SHED, TableClass="STANDARD")

    def rules(**more):
        found = db.describe_contributor_insights(**SHED, **more)["ContributorInsightsRuleList"]
        return [rule.removeprefix("DynamoDBContributorInsights-") for rule in found]

    assert rules() == [f"{kind}-shed-{clock.seconds}000" for kind in ("PKT", "SKT")]
    assert rules(IndexName="wide") == [f"{k}-shed-wide-{clock.seconds}000" for k in ("PKC", "PKT")]
    first = db.list_contributor_insights(MaxResults=1)
    second = db.list_contributor_insights(MaxResults=1, NextToken=first["NextToken"])
    assert "IndexName" not in first["ContributorInsightsSummaries"][0]
    assert second["ContributorInsightsSummaries"][0]["IndexName"] == "wide"
    assert "NextToken" not in second
    assert db.update_contributor_insights(**enable)["ContributorInsightsStatus"] == "ENABLING"
    db.update_table(**SHED, GlobalSecondaryIndexUpdates=[{"Delete": {"IndexName": "wide"}}])
    assert len(db.list_contributor_insights()["ContributorInsightsSummaries"]) == 1


def test_kinesis_precision_changes_only_to_another(db):
    db.create_table(**table())
    feed = SHED | {"StreamArn": KINESIS}
    finer = {PRECISION: "MICROSECOND"}
    db.enable_kinesis_streaming_destination(**feed)
    update = db.update_kinesis_streaming_destination
    assert (
        update(**feed, UpdateKinesisStreamingConfiguration=finer)["DestinationStatus"] == "UPDATING"
    )
    assert refusal(update, **feed, UpdateKinesisStreamingConfiguration=finer).startswith(INV)
    disable = db.disable_kinesis_streaming_destination
    assert refusal(disable, **feed, EnableKinesisStreamingConfiguration=finer).startswith(INV)
    disable(**feed)
    db.enable_kinesis_streaming_destination(**SHED, StreamArn=f"{KINESIS}2")
    assert db.describe_kinesis_streaming_destination(**SHED)["KinesisDataStreamDestinations"] == [
        {"StreamArn": KINESIS, "DestinationStatus": "DISABLED", **finer},
        {"StreamArn": f"{KINESIS}2", "DestinationStatus": "ACTIVE"},
    ]


def test_warm_throughput_follows_the_highest_units_so_far(db):
    def warm_after(**change):
        described = db.update_table(**SHED, **change)["TableDescription"]["WarmThroughput"]
        return described["ReadUnitsPerSecond"], described["WriteUnitsPerSecond"]

    low = {"ProvisionedThroughput": units(5, 5), "WarmThroughput": {"ReadUnitsPerSecond": 4}}
    assert "lower than" in refusal(db.create_table, **table(**low))
    db.create_table(**table(ProvisionedThroughput=units(5, 5)))
    assert warm_after(ProvisionedThroughput=units(20_000, 2)) == (20_000, 5)
    assert warm_after(ProvisionedThroughput=units(1, 1)) == (20_000, 5)
    assert warm_after(BillingMode="PAY_PER_REQUEST") == (20_000, 4000)
    assert warm_after(BillingMode="PROVISIONED", ProvisionedThroughput=units(1, 1)) == (
        20_000,
        4000,
    )


def test_warm_throughput_of_an_index_never_falls(db):
    db.create_table(**table("pk", "pk g", GlobalSecondaryIndexes=[index("wide", "g")]))
    lower = {"Update": {"IndexName": "wide", "WarmThroughput": {"WriteUnitsPerSecond": 3999}}}
    message = refusal(db.update_table, **SHED, GlobalSecondaryIndexUpdates=[lower])
    assert "WarmThroughput for index wide is lower than current WarmThroughput" in message


def test_times_of_billing_and_class(db):
    db.create_table(**table(TableClass="STANDARD"))
    created = describe(db)
    assert (
        created["BillingModeSummary"]["LastUpdateToPayPerRequestDateTime"]
        == created["CreationDateTime"]
    )
    assert created["TableClassSummary"] == {"TableClass": "STANDARD"}
    db.update_table(**SHED, TableClass="STANDARD_INFREQUENT_ACCESS")
    assert describe(db)["TableClassSummary"]["LastUpdateDateTime"] >= created["CreationDateTime"]


def test_deleted_table_with_recovery_leaves_a_system_backup(db, clock):
    db.create_table(**table())
    put(db, "a")
    off = {"PointInTimeRecoveryEnabled": False, "RecoveryPeriodInDays": 7}
    update = db.update_continuous_backups
    assert refusal(update, **SHED, PointInTimeRecoverySpecification=off).startswith(INV)
    update(**SHED, PointInTimeRecoverySpecification={"PointInTimeRecoveryEnabled": True})
    db.delete_table(**SHED)
    assert db.list_backups()["BackupSummaries"] == []
    (backup,) = db.list_backups(BackupType="SYSTEM")["BackupSummaries"]
    assert backup["BackupName"] == "shed$DeletedTableBackup"
    db.restore_table_from_backup(BackupArn=backup["BackupArn"], TargetTableName="shed")
    assert scan(db) == ["a"]
    assert "RestoreSummary" not in describe(db)

    db.delete_table(**SHED)
    clock.seconds += 35 * 24 * HOUR + 1
    assert db.list_backups(BackupType="ALL")["BackupSummaries"] == []
    db.expire()
    store = db._backend.store
    assert not any(store.range(space, b"", None, False, 1)[0] for space in store.spaces())


@pytest.mark.parametrize("delays", [0, 60])
def test_waiting_periods_apply_only_with_delays(db, clock, delays):
    db.create_table(**table(ProvisionedThroughput=units(9, 9), ResourcePolicy=policy()))
    expiry = {"Enabled": True, "AttributeName": "until"}
    db.update_time_to_live(**SHED, TimeToLiveSpecification=expiry)
    db.enable_kinesis_streaming_destination(**SHED, StreamArn=KINESIS)
    for read in (8, 7, 6, 5):
        db.update_table(**SHED, ProvisionedThroughput=units(read, 9))
    changes = {
        "Time to live has been modified": lambda: db.update_time_to_live(
            **SHED, TimeToLiveSpecification=expiry | {"Enabled": False}
        ),
        "PolicyNotFoundException": lambda: db.get_resource_policy(**RESOURCE),
        "ResourceInUseException": lambda: db.delete_resource_policy(**RESOURCE),
        "Table is not in a valid state": lambda: db.disable_kinesis_streaming_destination(
            **SHED, StreamArn=KINESIS
        ),
        "LimitExceededException": lambda: db.update_table(
            **SHED, ProvisionedThroughput=units(4, 9)
        ),
    }
    with db.simulate(delays=delays):
        for start, change in changes.items() if delays else ():
            assert refusal(change).startswith(start)
        clock.seconds += delays
        for change in changes.values():
            assert change()


def test_what_needs_s3_says_so_and_lists_are_empty(db):
    for start in (db.export_table_to_point_in_time, db.import_table, db.start_bulk_put_items):
        assert "is not supported: it needs S3" in refusal(start, S3Bucket="bucket")
    assert db.list_exports() == {"ExportSummaries": []}
    assert db.list_imports(PageSize=25) == {"ImportSummaryList": []}
    assert db.list_bulk_operations() == {"BulkOperationsSummaryList": []}
    export = f"{ARN}shed/export/01800000000000-0123abcd"
    assert refusal(db.describe_export, ExportArn=export).startswith("ExportNotFoundException")
    assert refusal(db.describe_import, ImportArn=export) == "Invalid Import ARN"
    assert refusal(db.cancel_bulk_operation, BulkOperationArn=export).startswith("ResourceNotFound")
