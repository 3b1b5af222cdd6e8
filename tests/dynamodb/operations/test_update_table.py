# Messages stay whole, so that they can be searched for.
# ruff: noqa: E501

import pytest

import partiql
from tests.dynamodb.builders import (
    HOUR,
    INV,
    defined,
    index,
    put,
    refusal,
    scan,
    stream,
    table,
    units,
)

ALONE = "modification must be the only operation in the request"
FIVE = {"ProvisionedThroughput": units(5, 5)}


def indexes(*updates, names=None, **more):
    definitions = names and defined(names)
    return {"GlobalSecondaryIndexUpdates": updates, "AttributeDefinitions": definitions, **more}


def create(name="new", keys="x", **more):
    return {"Create": index(name, keys, **more)}


def delete(name):
    return {"Delete": {"IndexName": name}}


def resize(name, **more):
    return {"Update": {"IndexName": name, **more}}


def make(db, **throughput):
    db.create_table(
        **table("pk / sk", "pk sk g", **throughput),
        LocalSecondaryIndexes=[index("near", "pk / g")],
        GlobalSecondaryIndexes=[index("wide", "g", **throughput)],
    )


def update(db, **request):
    db.update_table(TableName="shed", **request)
    described = db.describe_table(TableName="shed")["Table"]
    assert described["TableStatus"] == "ACTIVE"
    return described


# fmt: off
REFUSED_ON_DEMAND = [
    ({"DeletionProtectionEnabled": False, "TableClass": "STANDARD"}, f"{INV}DeletionProtection {ALONE}"),
    ({"TableClass": "STANDARD", **FIVE}, f"{INV}TableClass {ALONE}"),
    ({"SSESpecification": {"Enabled": True}, **FIVE}, f"{INV}Server-Side Encryption {ALONE}"),
    (FIVE, f"{INV}Neither ReadCapacityUnits nor WriteCapacityUnits can be specified when BillingMode is PAY_PER_REQUEST"),
    ({"BillingMode": "PROVISIONED"}, f"{INV}ProvisionedThroughput must be specified when BillingMode is PROVISIONED"),
    ({"BillingMode": "PROVISIONED", **FIVE}, f"{INV}ProvisionedThroughput must be specified for index: wide"),
    ({"OnDemandThroughput": {"MaxWriteRequestUnits": 0}}, f"{INV}Requested MaxWriteRequestUnits for OnDemandThroughput for table is outside of valid range"),
    (indexes({}), f"{INV}One of GlobalSecondaryIndexUpdate.Update, GlobalSecondaryIndexUpdate.Create, GlobalSecondaryIndexUpdate.Delete must not be null"),
    (indexes(delete("wide"), resize("wide")), f"{INV}Only one global secondary index update per index is allowed simultaneously. Index: wide"),
    (indexes(delete("wide"), create(), names="x"), "LimitExceededException: Subscriber limit exceeded: Only 1 online index can be created or deleted simultaneously per table"),
    (indexes(create("ab")), "1 validation error detected: Value 'ab' at 'globalSecondaryIndexUpdates.1.member.create.indexName' failed to satisfy constraint: Member must have length greater than or equal to 3"),
    (indexes(create()), f"{INV}AttributeDefinitions is not specified for index: new"),
    (indexes(create(keys="x / g"), names="x"), f"{INV}Some index key attributes are not defined in AttributeDefinitions. Keys: [x, g], AttributeDefinitions: [x]"),
    (indexes(create(keys="x / x"), names="x"), "The KeySchema contains multiple key attributes with the same name"),
    (indexes(create(projection={}), names="x"), f"{INV}Unknown ProjectionType: null"),
    (indexes(create("near"), names="x"), "Attempting to create an index which already exists"),
    (indexes(resize("gone", **FIVE)), "ResourceNotFoundException: Requested resource not found: Index gone for table shed"),
    (indexes(resize("wide", **FIVE)), f"{INV}ProvisionedThroughput should not be specified for index: wide when BillingMode is PAY_PER_REQUEST"),
    (indexes(delete("near")), "Cannot delete an index that is not a GlobalSecondaryIndex: near"),
    ({"StreamSpecification": {"StreamEnabled": True}}, f"{INV}If stream is being enabled then UpdateViewType is required"),
    ({"StreamSpecification": stream("KEYS_ONLY") | {"StreamEnabled": False}}, f"{INV}If stream is being disabled, then UpdateViewType must not be specified"),
    (indexes(delete("wide"), StreamSpecification=stream(None)), "Table has no stream to disable: TableName: shed"),
]
REFUSED_PROVISIONED = [
    (FIVE, "The provisioned throughput for the table will not change. The requested value equals the current value. Current ReadCapacityUnits provisioned for the table: 5. Requested ReadCapacityUnits: 5. Current WriteCapacityUnits provisioned for the table: 5. Requested WriteCapacityUnits: 5. Refer to the Amazon DynamoDB Developer Guide for current limits and how to request higher limits."),
    ({"OnDemandThroughput": {"MaxReadRequestUnits": 1}}, f"{INV}MaxReadRequestUnits for OnDemandThroughput cannot be specified when the table BillingMode is PROVISIONED"),
    (indexes(create(), names="x"), f"{INV}Both ReadCapacityUnits and WriteCapacityUnits must be specified for index: new"),
]
# fmt: on


@pytest.mark.parametrize(
    ("throughput", "request_", "message"),
    [({}, *row) for row in REFUSED_ON_DEMAND] + [(FIVE, *row) for row in REFUSED_PROVISIONED],
    ids=lambda part: str(part)[-30:],
)
def test_refused_update_changes_nothing(throughput, request_, message):
    db = partiql.connect()
    make(db, **throughput)
    put(db, "a", sk="1", g="x")
    before = db.describe_table(TableName="shed")
    assert refusal(db.update_table, TableName="shed", **request_) == message
    assert db.describe_table(TableName="shed") == before


def test_a_21st_index_is_over_the_limit(db):
    db.create_table(**table(GlobalSecondaryIndexes=[index(f"ix{n}", "pk") for n in range(20)]))
    message = refusal(db.update_table, TableName="shed", **indexes(create(), names="x"))
    assert message.startswith("LimitExceededException")


def test_switching_billing_clears_the_other_mode(db):
    make(db, OnDemandThroughput={"MaxReadRequestUnits": 3, "MaxWriteRequestUnits": 4})
    described = update(db, OnDemandThroughput={"MaxReadRequestUnits": -1})
    assert described["OnDemandThroughput"] == {"MaxWriteRequestUnits": 4}

    described = update(db, BillingMode="PROVISIONED", **FIVE, **indexes(resize("wide", **FIVE)))
    assert described["BillingModeSummary"]["BillingMode"] == "PROVISIONED"
    for owner in (described, *described["GlobalSecondaryIndexes"]):
        assert "OnDemandThroughput" not in owner
        assert owner["ProvisionedThroughput"] == units(5, 5) | {"NumberOfDecreasesToday": 0}

    update(db, BillingMode="PAY_PER_REQUEST")
    described = update(db, BillingMode="PAY_PER_REQUEST")
    for owner in (described, *described["GlobalSecondaryIndexes"]):
        assert owner["ProvisionedThroughput"] == units(0, 0) | {"NumberOfDecreasesToday": 0}


def test_decreases_are_counted_for_a_day(db, clock):
    def decreases(read):
        described = update(db, ProvisionedThroughput=units(read, 5))
        return described["ProvisionedThroughput"]["NumberOfDecreasesToday"]

    make(db, **FIVE)
    assert [decreases(read) for read in (4, 9, 3)] == [1, 1, 2]
    clock.seconds += 24 * HOUR
    assert decreases(8) == 0


def test_encryption_and_class_change(db):
    make(db)
    assert update(db, SSESpecification={"Enabled": True})["SSEDescription"]["SSEType"] == "KMS"
    assert "SSEDescription" not in update(db, SSESpecification={"Enabled": False})
    assert update(db, TableClass="STANDARD")["TableClassSummary"]["TableClass"] == "STANDARD"


@pytest.mark.parametrize(("other", "complete"), [("text", True), (7, False)])
def test_new_index_knows_whether_it_skipped_an_item(db, other, complete):
    db.create_table(**table())
    put(db, "a", x="text")
    put(db, "b", x=other)
    update(db, **indexes(create(), names="x"))
    assert db.schema("shed").index("new").complete is complete
    assert scan(db, IndexName="new") == (["a", "b"] if complete else ["a"])


def test_attribute_declared_again_keeps_its_type(db):
    make(db)
    definitions = defined("g") + defined("sk", "N")
    described = update(
        db, GlobalSecondaryIndexUpdates=[create(keys="g")], AttributeDefinitions=definitions
    )
    assert described["AttributeDefinitions"] == defined("g pk sk")


def test_the_reply_has_the_passing_statuses_of_a_change_that_is_complete(db):
    def statuses(described):
        indexes = described.get("GlobalSecondaryIndexes", ())
        return described["TableStatus"], {i["IndexName"]: i["IndexStatus"] for i in indexes}

    def change(**action):
        definitions = [{"AttributeName": "x", "AttributeType": "S"}]
        reply = db.update_table(
            TableName="hut", AttributeDefinitions=definitions, GlobalSecondaryIndexUpdates=[action]
        )
        later = db.describe_table(TableName="hut")
        return statuses(reply["TableDescription"]), statuses(later["Table"])

    db.create_table(**table(TableName="hut"))
    assert change(Create=index("new", "x")) == (
        ("UPDATING", {"new": "CREATING"}),
        ("ACTIVE", {"new": "ACTIVE"}),
    )
    assert change(Delete={"IndexName": "new"}) == (
        ("UPDATING", {"new": "DELETING"}),
        ("ACTIVE", {}),
    )
