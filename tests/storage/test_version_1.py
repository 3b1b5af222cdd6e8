"""A file of format version 1 stays usable, in every part."""

import shutil

import pytest

import partiql
from tests.storage.version_1 import ITEMS, PATH, TAGS, TRANSACTION, WRITTEN_AT, clock_at


@pytest.fixture
def db(path):
    with clock_at(WRITTEN_AT + 120), partiql.connect(shutil.copy(PATH, path)) as opened:
        yield opened


def query(db, index, name, value):
    return db.query(
        TableName="app",
        IndexName=index,
        KeyConditionExpression=f"{name} = :value",
        ExpressionAttributeValues={":value": {"S": value}},
    )["Items"]


def test_items_are_found_by_scan_and_by_key(db):
    assert db.scan(TableName="app")["Items"] == ITEMS
    for item in ITEMS:
        key = {"pk": item["pk"], "sk": item["sk"]}
        assert db.get_item(TableName="app", Key=key)["Item"] == item


def test_indexes_are_read_and_kept_up(db):
    keys = [{name: item[name] for name in ("pk", "sk", "code")} for item in ITEMS[2::-1]]
    assert query(db, "by_code", "pk", "a") == keys
    assert query(db, "by_kind", "kind", "x") == [ITEMS[0], ITEMS[2]]
    db.delete_item(TableName="app", Key={"pk": ITEMS[0]["pk"], "sk": ITEMS[0]["sk"]})
    assert query(db, "by_code", "pk", "a") == keys[:2]
    assert query(db, "by_kind", "kind", "x") == [ITEMS[2]]


def test_the_stream_has_its_records(db):
    arn = db.describe_table(TableName="app")["Table"]["LatestStreamArn"]
    (shard,) = db.describe_stream(StreamArn=arn)["StreamDescription"]["Shards"]
    start = db.get_shard_iterator(
        StreamArn=arn, ShardId=shard["ShardId"], ShardIteratorType="TRIM_HORIZON"
    )
    records = db.get_records(ShardIterator=start["ShardIterator"])["Records"]
    assert [record["dynamodb"]["NewImage"] for record in records] == ITEMS


def test_the_backup_restores(db):
    (backup,) = db.list_backups()["BackupSummaries"]
    db.restore_table_from_backup(TargetTableName="restored", BackupArn=backup["BackupArn"])
    assert db.scan(TableName="restored")["Items"] == ITEMS[:-1]


def test_tags_and_time_to_live_hold(db):
    arn = db.describe_table(TableName="app")["Table"]["TableArn"]
    assert db.list_tags_of_resource(ResourceArn=arn)["Tags"] == TAGS
    assert db.expire() == 1


def test_the_token_is_still_bound(db):
    db.transact_write_items(**TRANSACTION)
    with pytest.raises(partiql.TransactionCanceledException):
        db.transact_write_items(**TRANSACTION | {"ClientRequestToken": "token-2"})
