"""A definition that is imported again changes its table, and keeps the items."""

import json
from itertools import permutations

import pytest

import partiql
from partiql.server.listener import serve_in_background
from partiql.shell.cli import main
from partiql.shell.transfer import run_import
from tests.formats.test_definitions import KEY


def index(name, attribute, **more):
    key = [{"AttributeName": attribute, "KeyType": "HASH"}]
    return {"IndexName": name, "KeySchema": key, "Projection": {"ProjectionType": "ALL"}, **more}


def with_indexes(kind, *indexes):
    defined = [*KEY["AttributeDefinitions"], {"AttributeName": "a", "AttributeType": kind}]
    return {"AttributeDefinitions": defined, "GlobalSecondaryIndexes": list(indexes)}


def units(read):
    return {"ProvisionedThroughput": {"ReadCapacityUnits": read, "WriteCapacityUnits": "2"}}


VERSIONS = {
    "bare": {},
    "on demand": with_indexes(
        "S", index("by_a", "a", OnDemandThroughput={"MaxReadRequestUnits": 4})
    )
    | {
        "BillingMode": "PAY_PER_REQUEST",
        "OnDemandThroughput": {"MaxReadRequestUnits": 5, "MaxWriteRequestUnits": 6},
        "StreamSpecification": {"StreamViewType": "NEW_IMAGE"},
        "TimeToLiveSpecification": {"AttributeName": "until", "Enabled": True},
        "DeletionProtectionEnabled": True,
        "PointInTimeRecoverySpecification": {"PointInTimeRecoveryEnabled": "true"},
        "Tags": [{"Key": "team", "Value": "shop"}, {"Key": "old", "Value": 1}],
    },
    "provisioned": with_indexes("S", index("by_a", "a", **units(3)), index("new", "a", **units(4)))
    | units(1)
    | {
        "StreamSpecification": {"StreamViewType": "KEYS_ONLY"},
        "TimeToLiveSpecification": {"AttributeName": "expires", "Enabled": True},
        "TableClass": "STANDARD_INFREQUENT_ACCESS",
        "Tags": [{"Key": "team", "Value": "data"}],
    },
    "retyped": with_indexes("N", index("by_a", "a"))
    | {"OnDemandThroughput": {"MaxReadRequestUnits": 7}},
}


def template(work, version, **more):
    properties = {"TableName": "shop", **KEY, **VERSIONS[version], **more}
    resources = {"Shop": {"Type": "AWS::DynamoDB::Table", "Properties": properties}}
    return work.write("t.json", {"Resources": resources})


def state(db):
    def throughput(owner):
        return owner["ProvisionedThroughput"]["ReadCapacityUnits"], owner.get("OnDemandThroughput")

    table = db.describe_table(TableName="shop")["Table"]
    backups = db.describe_continuous_backups(TableName="shop")["ContinuousBackupsDescription"]
    return {
        "attributes": table["AttributeDefinitions"],
        "capacity": throughput(table),
        "indexes": {i["IndexName"]: throughput(i) for i in table.get("GlobalSecondaryIndexes", ())},
        "stream": table.get("StreamSpecification", {}).get("StreamViewType"),
        "ttl": db.describe_time_to_live(TableName="shop")["TimeToLiveDescription"].get(
            "AttributeName"
        ),
        "protected": table["DeletionProtectionEnabled"],
        "recovery": backups["PointInTimeRecoveryDescription"]["PointInTimeRecoveryStatus"],
        "class": table.get("TableClassSummary", {}).get("TableClass", "STANDARD"),
        "tags": {
            t["Key"]: t["Value"]
            for t in db.list_tags_of_resource(ResourceArn=table["TableArn"])["Tags"]
        },
    }


def test_a_new_table_has_every_setting(work):
    assert work.run(template(work, "on demand")) == "Created the table shop."
    assert state(work.db) | {"attributes": ...} == {
        "attributes": ...,
        "capacity": (0, {"MaxReadRequestUnits": 5, "MaxWriteRequestUnits": 6}),
        "indexes": {"by_a": (0, {"MaxReadRequestUnits": 4})},
        "stream": "NEW_IMAGE",
        "ttl": "until",
        "protected": True,
        "recovery": "ENABLED",
        "class": "STANDARD",
        "tags": {"team": "shop", "old": "1"},
    }


@pytest.mark.parametrize(("old", "new"), list(permutations(VERSIONS, 2)))
def test_a_changed_table_is_like_a_new_one(work, old, new):
    work.run(template(work, old), work.write("seed.csv", "id\nx\n"))
    fresh = partiql.connect()
    fresh.import_files(template(work, new))
    assert run_import(work.db, ["t.json"], print).startswith("Changed the table shop: ")
    assert (state(work.db), work.rows("shop")) == (state(fresh), [{"id": "x"}])
    assert work.run("t.json") == "The table shop already exists."


def test_locally_only_dropping_an_index_needs_a_yes(work):
    work.run(template(work, "bare"))
    work.db.sql("INSERT INTO shop VALUE {'id': 'x', 'a': 1}")
    assert "index by_a added" in work.run(template(work, "retyped"))
    assert list(work.db.sql("SELECT VALUE id FROM shop.by_a WHERE a = 1")) == ["x"]
    with pytest.raises(partiql.TransferError, match=r"index by_a dropped.*yes=True"):
        work.db.import_files(template(work, "bare"))
    assert work.db.copy().import_files("t.json", yes=True).warnings[0].startswith("Changed")
    run_import(work.db, ["t.json"], (asked := []).append)
    assert asked == [
        "Change the table shop: index by_a dropped; capacity changed (PAY_PER_REQUEST)?"
    ]


def test_a_failed_import_takes_its_changes_back(work):
    work.run(template(work, "bare"))
    before = state(work.db)
    work.refused(template(work, "on demand"), work.write("seed.csv", "id\nx\nx\n"))
    assert state(work.db) == before


def test_what_a_file_does_not_know_stays_as_it_is(work):
    work.run(template(work, "on demand"))
    before, unknown = state(work.db), {"Ref": "Free"}
    tags = [{"Key": "team", "Value": unknown}, {"Key": "old", "Value": "1"}]
    more = {"DeletionProtectionEnabled": unknown, "OnDemandThroughput": unknown, "Tags": tags}
    assert "Changed" not in work.run(template(work, "on demand", **more))
    description = work.db.describe_table(TableName="shop")
    assert "Changed" not in work.run(work.write("d.json", json.dumps(description, default=str)))
    assert state(work.db) == before


def test_a_remote_table_that_was_denied_its_time_to_live_gets_it_later(work, capsys):
    work.db.fail_next("UpdateTimeToLive", "AccessDeniedException")
    with serve_in_background(work.db) as url:
        command = ["import", url, template(work, "provisioned")]
        assert (main(command), main(command), state(work.db)["ttl"]) == (1, 1, None)
        assert "time to live by expires turned on? Nothing was changed" in capsys.readouterr().err
        assert (main([*command, "--yes"]), state(work.db)["ttl"]) == (0, "expires")
        assert main(["import", url, template(work, "on demand"), "--yes"]) == 0
    assert state(work.db)["indexes"] == {"by_a": (0, {"MaxReadRequestUnits": 4})}
