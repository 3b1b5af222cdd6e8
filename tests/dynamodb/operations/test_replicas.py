import pytest

from tests.dynamodb.builders import in_region, put, refusal, scan, stream, table, units

SHED = {"TableName": "shed"}
IRELAND, OREGON = "eu-west-1", "us-west-2"


@pytest.fixture(autouse=True)
def shed(db):
    db.create_table(**table())


def actions(verb, *regions, **more):
    return [{verb: {"RegionName": region, **more}} for region in regions]


def change(db, verb, *regions, **more):
    return db.update_table(**SHED, ReplicaUpdates=actions(verb, *regions), **more)[
        "TableDescription"
    ]


def describe(db):
    return db.describe_table(**SHED)["Table"]


def regions(db):
    return [replica["RegionName"] for replica in describe(db).get("Replicas", ())]


def test_each_region_sees_the_others_and_their_overrides(db):
    change(db, "Create", IRELAND)
    change(db, "Create", OREGON)
    override = actions("Update", OREGON, TableClassOverride="STANDARD_INFREQUENT_ACCESS")
    db.update_table(**SHED, ReplicaUpdates=override)
    summary = describe(db)["Replicas"][1]["ReplicaTableClassSummary"]
    assert summary == {"TableClass": "STANDARD_INFREQUENT_ACCESS"}
    with in_region(IRELAND):
        assert regions(db) == ["us-east-1", OREGON]


def test_protection_and_recovery_belong_to_one_region(db):
    change(db, "Create", IRELAND)
    db.update_continuous_backups(
        **SHED, PointInTimeRecoverySpecification={"PointInTimeRecoveryEnabled": True}
    )
    with in_region(IRELAND):
        db.update_table(**SHED, DeletionProtectionEnabled=True)
        assert "protected against deletion" in refusal(db.delete_table, **SHED)
        backups = db.describe_continuous_backups(**SHED)["ContinuousBackupsDescription"]
        assert backups["PointInTimeRecoveryDescription"]["PointInTimeRecoveryStatus"] == "DISABLED"
    assert describe(db)["DeletionProtectionEnabled"] is False
    assert "protected against deletion" in refusal(lambda: change(db, "Delete", IRELAND))


def test_deleting_a_replica_in_its_own_region_keeps_the_items(db):
    put(db, "a")
    change(db, "Create", IRELAND)
    with in_region(IRELAND):
        db.delete_table(**SHED)
    assert (regions(db), scan(db)) == ([], ["a"])


def test_a_table_is_deleted_only_after_its_replicas(db):
    put(db, "a")
    change(db, "Create", IRELAND)
    assert "acted as a source region" in refusal(db.delete_table, **SHED)
    assert "acted as a source region" in refusal(lambda: db.sql("DROP TABLE shed"))
    with in_region(OREGON):
        assert "acted as a source region" in refusal(db.delete_table, **SHED)
    assert (regions(db), scan(db)) == ([IRELAND], ["a"])
    change(db, "Delete", IRELAND)
    db.delete_table(**SHED)
    assert db.table_names() == []


def test_refusals(db):
    change(db, "Create", IRELAND)
    db.create_table(**table(TableName="barn", ProvisionedThroughput=units(1, 1)))
    oregon = {"ReplicaUpdates": actions("Create", OREGON)}
    for request, fault in [
        (oregon | {"BillingMode": "PAY_PER_REQUEST"}, "must be the only operation"),
        (oregon | {"TableName": "barn"}, "Pay-Per-Request or AutoScaled"),
        (oregon | {"MultiRegionConsistency": "STRONG"}, "with a table's first replicas"),
        (oregon | {"GlobalTableWitnessUpdates": actions("Create", "us-east-2")}, "A witness needs"),
        ({"ReplicaUpdates": actions("Create", "Ireland")}, "Region Ireland is not supported"),
        ({"ReplicaUpdates": actions("Update", IRELAND)}, "no actions specified"),
        ({"ReplicaUpdates": [{}]}, "exactly one action"),
        ({"MultiRegionConsistency": "EVENTUAL"}, "need ReplicaUpdates"),
        ({"StreamSpecification": stream(None)}, "cannot be changed while shed has replicas"),
    ]:
        assert fault in refusal(db.update_table, **SHED | request)
    assert regions(db) == [IRELAND]


def test_strong_consistency_takes_three_regions_and_ends_at_once(db):
    strong = {"MultiRegionConsistency": "STRONG"}
    assert "Unsupported replica count" in refusal(lambda: change(db, "Create", IRELAND, **strong))
    described = change(
        db, "Create", IRELAND, **strong, GlobalTableWitnessUpdates=actions("Create", OREGON)
    )
    assert described["MultiRegionConsistency"] == "STRONG"
    assert described["GlobalTableWitnesses"] == [{"RegionName": OREGON, "WitnessStatus": "ACTIVE"}]
    assert "only be dissolved" in refusal(lambda: change(db, "Delete", IRELAND))
    assert "only be dissolved" in refusal(lambda: change(db, "Create", "us-east-2"))
    described = change(db, "Delete", IRELAND, GlobalTableWitnessUpdates=actions("Delete", OREGON))
    assert described.keys().isdisjoint(
        ["Replicas", "MultiRegionConsistency", "GlobalTableWitnesses"]
    )
    assert len(change(db, "Create", IRELAND, OREGON, **strong)["Replicas"]) == 2
    assert "Replicas" not in change(db, "Delete", IRELAND, OREGON)


def test_a_replica_leaves_by_itself_once_its_protection_is_off(db):
    assert change(db, "Create", IRELAND)["DisassociationProtectionEnabled"] is True
    leave = actions("Disassociate", IRELAND, DisassociationMode="WAIT_FOR_REPLICATION")
    assert "own region" in refusal(db.update_table, **SHED, ReplicaUpdates=leave)
    with in_region(IRELAND):
        assert "cannot be disassociated" in refusal(db.update_table, **SHED, ReplicaUpdates=leave)
        db.update_table(**SHED, DisassociationProtectionEnabled=False)
        db.update_table(**SHED, ReplicaUpdates=leave)
    assert regions(db) == []


def test_auto_scaling_is_described_as_off_and_cannot_be_set(db):
    change(db, "Create", IRELAND)
    described = db.describe_table_replica_auto_scaling(**SHED)["TableAutoScalingDescription"]
    assert [replica["RegionName"] for replica in described["Replicas"]] == ["us-east-1", IRELAND]
    assert "needs Application Auto Scaling" in refusal(db.update_table_replica_auto_scaling, **SHED)
