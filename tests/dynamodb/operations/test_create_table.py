# Messages stay whole, so that they can be searched for.
# ruff: noqa: E501

import copy
import time
import uuid

import pytest
from msgspec.structs import replace

import partiql
from partiql.engine.dynamodb import descriptions
from partiql.engine.dynamodb.definitions import table_from_description
from partiql.engine.tables.arns import current_region
from tests.dynamodb.builders import (
    ARN,
    INV,
    defined,
    index,
    item,
    key,
    put,
    refusal,
    stream,
    table,
    units,
)

ONE = "1 validation error detected: Value "
MUST = "failed to satisfy constraint: Member must"
PATTERN = "satisfy regular expression pattern: [a-zA-Z0-9_.-]+"
CEILING = "MaxReadRequestUnits for OnDemandThroughput"


def with_global(*indexes, names="pk g", **more):
    return table("pk", names, GlobalSecondaryIndexes=list(indexes), **more)


def with_local(*indexes, names="pk sk g", **more):
    return table("pk / sk", names, LocalSecondaryIndexes=list(indexes), **more)


def include(count):
    return {"ProjectionType": "INCLUDE", "NonKeyAttributes": [f"a{n}" for n in range(count)]}


def rich_table():
    return with_local(
        index("near", "pk / g", {"ProjectionType": "KEYS_ONLY"}),
        GlobalSecondaryIndexes=[
            index("wide", "g sk / pk", include(2), OnDemandThroughput={"MaxReadRequestUnits": 7})
        ],
        OnDemandThroughput={"MaxWriteRequestUnits": 9},
        WarmThroughput={"ReadUnitsPerSecond": 15000},
        SSESpecification={"Enabled": True, "KMSMasterKeyId": "alias/mine"},
        StreamSpecification=stream("KEYS_ONLY"),
    )


# fmt: off
REFUSED = [
    (table(TableName=None), "The parameter 'TableName' is required but was not present in the request"),
    (table(TableName="a!"), f"2 validation errors detected: Value 'a!' at 'tableName' {MUST} have length greater than or equal to 3; Value 'a!' at 'tableName' {MUST} {PATTERN}"),
    (table(TableName="a😀"), f"{ONE}'a😀' at 'tableName' {MUST} {PATTERN}"),
    (table(KeySchema=None), f"{ONE}null at 'keySchema' {MUST} not be null"),
    (table(KeySchema=[]), f"{ONE}'[]' at 'keySchema' {MUST} have length greater than or equal to 1"),
    (table("é" * 128), f"{ONE}'{'é' * 128}' at 'keySchema.1.member.attributeName' {MUST} have length less than or equal to 255"),
    (table(BillingMode="FREE"), f"{ONE}'FREE' at 'billingMode' {MUST} satisfy enum value set: [PROVISIONED, PAY_PER_REQUEST]"),
    (table(ProvisionedThroughput=units(0, 1)), f"{ONE}'0' at 'provisionedThroughput.readCapacityUnits' {MUST} have value greater than or equal to 1"),
    (table("a / b c"), f"{ONE}'[KeySchemaElement(attributeName=a, keyType=HASH), KeySchemaElement(attributeName=b, keyType=RANGE), KeySchemaElement(attributeName=c, keyType=RANGE)]' at 'keySchema' {MUST} have length less than or equal to 2"),
    (table("a", "b c"), f"{INV}Some index key attributes are not defined in AttributeDefinitions. Keys: [a], AttributeDefinitions: [b, c]"),
    (with_global(index("idx", "x")), f"{INV}Some index key attributes are not defined in AttributeDefinitions. Keys: [x], AttributeDefinitions: [pk, g]"),
    (table("a", "a a"), "Attribute Name is duplicated: a"),
    (table("a / a", "a b"), "Both the Hash Key and the Range Key element in the KeySchema have the same name"),
    (table("a b"), "Invalid KeySchema: The second KeySchemaElement is not a RANGE key type"),
    (with_global(index("idx", "g"), names="pk g x"), f"{INV}Some AttributeDefinitions are not used. AttributeDefinitions: [pk, g, x], keys used: [pk, g]"),
    (with_global(names="pk"), f"{INV}List of GlobalSecondaryIndexes is empty"),
    (with_local(names="pk sk"), f"{INV}List of LocalSecondaryIndexes is empty"),
    (with_local(index("idx", "g")), f"{INV}Index KeySchema does not have a range key for index: idx"),
    (with_local(index("idx", "g / sk")), f"{INV}Index KeySchema does not have the same leading hash key as table KeySchema for index: idx. index hash key: g, table hash key: pk"),
    (with_global(index("idx", "", KeySchema=key("g / pk")[::-1])), f"{INV}All HASH key attributes must precede RANGE key attributes in the KeySchema"),
    (with_global(index("idx", "/ g")), "Invalid KeySchema: The first KeySchemaElement is not a HASH key type"),
    (with_global(index("idx", "pk / a b c d e"), names="pk a b c d e"), f"{INV}The KeySchema exceeds the maximum allowed number of RANGE key attributes"),
    (with_global(index("idx", "g / g")), "The KeySchema contains multiple key attributes with the same name"),
    (with_global(index("idx", "g", {})), f"{INV}Unknown ProjectionType: null"),
    (with_global(index("idx", "g", include(1) | {"ProjectionType": "ALL"})), f"{INV}ProjectionType is ALL, but NonKeyAttributes is specified"),
    (with_local(index("idx", "pk / g"), GlobalSecondaryIndexes=[index("idx", "g")]), f"{INV}Duplicate index name: idx"),
    (with_local(*[index(f"ix{n}", "pk / g") for n in range(6)]), f"{INV}Number of LocalSecondaryIndexes exceeds per-table limit of 5"),
    (with_global(*[index(f"ix{n}", "g") for n in range(21)]), f"{INV}GlobalSecondaryIndex count exceeds the per-table limit of 20"),
    (with_global(*[index(f"ix{n}", "g", include(17)) for n in range(6)]), f"{INV}Number of projected attributes in all indexes exceeds limit of 100, number of projected attributes:102"),
    (with_global(index("idx", "g"), ProvisionedThroughput=units(1, 1)), f"{INV}ProvisionedThroughput is not specified for index: idx"),
    (with_global(index("idx", "g", ProvisionedThroughput=units(1, 1))), f"{INV}ProvisionedThroughput should not be specified for index: idx when BillingMode is PAY_PER_REQUEST"),
    (table(StreamSpecification={"StreamEnabled": True}), f"{INV}Table is being created with a stream enabled, UpdateViewType is required"),
    (table(StreamSpecification=stream("KEYS_ONLY") | {"StreamEnabled": False}), f"{INV}Table is being created with a stream disabled, UpdateViewType should not be specified"),
    (table(ProvisionedThroughput=units(1, 1), OnDemandThroughput={"MaxReadRequestUnits": 5}), f"{INV}{CEILING} cannot be specified when table BillingMode is PROVISIONED."),
    (table(OnDemandThroughput={"MaxReadRequestUnits": -1}), f"{INV}Requested {CEILING} for table is outside of valid range"),
    (table(TableClass="COLD"), "Invalid table-class parameter provided. Please try again with a valid table-class value: [STANDARD, STANDARD_INFREQUENT_ACCESS]."),
    (table(SSESpecification={"Enabled": True, "SSEType": "AES256"}), f"{INV}SSEType AES256 is not supported"),
    (table(Tags=[{"Key": "aws:k", "Value": ""}]), "Tag Key cannot be prefixed with aws:, Key: aws:k"),
    (table(GlobalTableSourceArn=f"{ARN}barn"), "UnknownOperationException: GlobalTableSourceArn is not supported: it replicates across accounts, and a database is one account"),
]
# fmt: on


@pytest.mark.parametrize(("request_", "message"), REFUSED, ids=lambda part: str(part)[-40:])
def test_refused_table_is_not_created(request_, message):
    db = partiql.connect()
    assert refusal(db.create_table, **request_) == message
    assert db.list_tables() == {"TableNames": []}


def test_description(db, clock):
    created = db.create_table(**rich_table())["TableDescription"]
    assert db.describe_table(TableName=f"{ARN}shed")["Table"] == created
    assert uuid.UUID(created["TableId"]).version == 4
    assert created["CreationDateTime"].timestamp() == clock.seconds
    assert created["AttributeDefinitions"] == defined("g pk sk")
    assert created["LatestStreamArn"] == f"{ARN}shed/stream/2027-01-15T08:00:00.000"
    assert created["SSEDescription"]["KMSMasterKeyArn"].endswith(":123456789012:alias/mine")
    assert created["WarmThroughput"]["ReadUnitsPerSecond"] == 15000
    for kind in ("LocalSecondaryIndexes", "GlobalSecondaryIndexes"):
        assert created[kind][0].items() >= rich_table()[kind][0].items()


def test_nothing_is_shared_with_the_caller(db):
    def wreck(content):
        if isinstance(content, dict | list):
            for member in content.values() if isinstance(content, dict) else content:
                wreck(member)
            content.clear()

    request = rich_table()
    created = db.create_table(**request)["TableDescription"]
    assert request == rich_table()
    expected = copy.deepcopy(created)
    for content in (request, created, db.describe_table(TableName="shed")):
        wreck(content)
    assert db.describe_table(TableName="shed")["Table"] == expected


def test_a_name_is_free_again_after_deletion(db):
    first = db.create_table(**table())["TableDescription"]
    assert (
        refusal(db.create_table, **table()) == "ResourceInUseException: Table already exists: shed"
    )
    assert db.delete_table(TableName="shed")["TableDescription"]["TableId"] == first["TableId"]
    assert db.create_table(**table())["TableDescription"]["TableId"] != first["TableId"]


def test_last_page_of_names_has_no_marker(db):
    for name in ("bbb", "aaa", "aaaa"):
        db.create_table(**table(TableName=name))
    page = db.list_tables(Limit=2, ExclusiveStartTableName="aaa")
    assert page == {"TableNames": ["aaaa", "bbb"]}


def test_arns_follow_the_region_of_the_request(db):
    db.create_table(**table())
    token = current_region.set("eu-west-1")
    try:
        assert ":eu-west-1:" in db.describe_table(TableName="shed")["Table"]["TableArn"]
        assert refusal(db.describe_table, TableName=f"{ARN}shed") == (
            f"1 validation error detected: Invalid AWS region in '{ARN}shed'"
        )
    finally:
        current_region.reset(token)


def test_description_gives_the_schema_back(db):
    described = db.create_table(**rich_table())["TableDescription"]
    described["GlobalSecondaryIndexes"][0]["IndexStatus"] = "CREATING"
    rebuilt, (near, wide) = table_from_description(described), db.schema("shed").indexes
    assert rebuilt.primary.key == db.schema("shed").primary.key
    assert [replace(each, space="") for each in rebuilt.indexes] == [
        replace(near, space=""),
        replace(wide, space="", complete=False),
    ]


def test_small_tables_are_counted_exactly(db):
    db.create_table(**with_global(index("idx", "g", {"ProjectionType": "KEYS_ONLY"})))
    put(db, "a", g="x", note="hello")
    put(db, "b")
    described = db.describe_table(TableName="shed")["Table"]
    (entries,) = described["GlobalSecondaryIndexes"]
    assert (described["ItemCount"], described["TableSizeBytes"]) == (2, 17)
    assert (entries["ItemCount"], entries["IndexSizeBytes"]) == (1, 5)


def test_large_tables_are_counted_now_and_then(db, monkeypatch):
    def count():
        return db.describe_table(TableName="shed")["Table"]["ItemCount"]

    monkeypatch.setattr(descriptions, "EXACT_ITEMS", 2)
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    db.create_table(**table())
    db.load("shed", map(item, "abc"))
    assert count() == 3
    put(db, "d")
    assert count() == 3
    monkeypatch.setattr(time, "monotonic", lambda: 60.0)
    assert count() == 4
    for pk in "abc":
        db.delete_item(TableName="shed", Key=item(pk))
    assert count() == 1


def test_account_calls(db):
    assert min(db.describe_limits().values()) > 0
    assert db.describe_endpoints()["Endpoints"][0]["Address"] == "localhost"
