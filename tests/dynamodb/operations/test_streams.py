import contextlib
from datetime import UTC, datetime

import pytest

from tests.dynamodb.builders import HOUR, INV, item, key, put, refusal, stream, table


def make(db, view_type="NEW_AND_OLD_IMAGES", **more):
    created = db.create_table(**table(StreamSpecification=stream(view_type), **more))
    return created["TableDescription"]["LatestStreamArn"]


def describe(db, arn, **more):
    return db.describe_stream(StreamArn=arn, **more)["StreamDescription"]


def iterator(db, arn, kind="TRIM_HORIZON", **more):
    request = {"ShardId": describe(db, arn)["Shards"][0]["ShardId"], **more}
    return db.get_shard_iterator(StreamArn=arn, ShardIteratorType=kind, **request)["ShardIterator"]


def records(db, arn, kind="TRIM_HORIZON", **more):
    return db.get_records(ShardIterator=iterator(db, arn, kind, **more))["Records"]


def keys(found):
    return "".join(record["dynamodb"]["Keys"]["pk"]["S"] for record in found)


def numbers(found):
    return [record["dynamodb"]["SequenceNumber"] for record in found]


def stored_entries(db):
    store = db._backend.store
    return sum(len(store.range(space, b"", None, False, 1000)[0]) for space in store.spaces())


@pytest.mark.parametrize(
    ("view_type", "images", "size"),
    [
        ("KEYS_ONLY", {}, 3),
        ("NEW_IMAGE", {"NewImage": item("a", v="22")}, 9),
        ("OLD_IMAGE", {"OldImage": item("a", v="1")}, 8),
        ("NEW_AND_OLD_IMAGES", {"NewImage": item("a", v="22"), "OldImage": item("a", v="1")}, 14),
    ],
)
def test_records_hold_what_the_view_asks_for(db, clock, view_type, images, size):
    arn = make(db, view_type)
    put(db, "a", v="1")
    put(db, "a", v="22")
    db.delete_item(TableName="shed", Key=item("a"))
    insert, modify, remove = found = records(db, arn)
    assert [record["eventName"] for record in found] == ["INSERT", "MODIFY", "REMOVE"]
    assert len({record["eventID"] for record in found}) == 3
    assert numbers(found) == sorted(set(numbers(found)))
    assert "OldImage" not in insert["dynamodb"]
    assert "NewImage" not in remove["dynamodb"]
    assert modify["dynamodb"] == images | {
        "ApproximateCreationDateTime": datetime.fromtimestamp(clock.seconds, UTC),
        "Keys": item("a"),
        "SequenceNumber": numbers(found)[1],
        "SizeBytes": size,
        "StreamViewType": view_type,
    }


def test_only_committed_changes_are_recorded(db):
    arn = make(db)
    put(db, "a")
    put(db, "a")
    db.delete_item(TableName="shed", Key=item("absent"))
    with contextlib.suppress(ZeroDivisionError), db.transaction():
        put(db, "b")
        raise ZeroDivisionError
    db.execute_statement("INSERT INTO shed VALUE {'pk': 'c'}")
    assert keys(records(db, arn)) == "ac"


def test_expiry_is_marked_as_the_work_of_the_service(db, clock):
    arn = make(db)
    wanted = {"Enabled": True, "AttributeName": "until"}
    db.update_time_to_live(TableName="shed", TimeToLiveSpecification=wanted)
    put(db, "a", until=clock.seconds - 1)
    db.expire()
    assert [record.get("userIdentity") for record in records(db, arn)] == [
        None,
        {"Type": "Service", "PrincipalId": "dynamodb.amazonaws.com"},
    ]


def test_starting_points(db, clock):
    arn = make(db)
    for pk in "abc":
        clock.seconds += 1
        put(db, pk)
    latest = iterator(db, arn, "LATEST")
    second = records(db, arn)[1]["dynamodb"]
    first = describe(db, arn)["Shards"][0]["SequenceNumberRange"]["StartingSequenceNumber"]
    clock.seconds -= 100  # order must not depend on the clock
    put(db, "d")
    assert keys(db.get_records(ShardIterator=latest)["Records"]) == "d"
    for kind, start, expected in [
        ("AT_SEQUENCE_NUMBER", {"SequenceNumber": first}, "abcd"),
        ("AT_SEQUENCE_NUMBER", {"SequenceNumber": second["SequenceNumber"]}, "bcd"),
        ("AFTER_SEQUENCE_NUMBER", {"SequenceNumber": second["SequenceNumber"]}, "cd"),
        ("AT_TIMESTAMP", {"Timestamp": second["ApproximateCreationDateTime"]}, "bcd"),
        ("AT_TIMESTAMP", {"Timestamp": -1}, "abcd"),
        ("AT_TIMESTAMP", {"Timestamp": 1e18}, ""),
    ]:
        assert keys(records(db, arn, kind, **start)) == expected


@pytest.mark.parametrize(("padding", "limit"), [(1, 2), (400_000, None)])
def test_pages_end_with_a_closed_shard(db, padding, limit):
    arn = make(db)
    for pk in "abcde":
        put(db, pk, pad="x" * padding)
    db.delete_table(TableName="shed")
    position, pages = iterator(db, arn), []
    while position:
        page = db.get_records(ShardIterator=position, Limit=limit)
        position = page.get("NextShardIterator")
        pages.append(keys(page["Records"]))
    assert pages == ["ab", "cd", "e"]


def test_each_enabling_makes_a_new_stream(db, clock):
    make(db, TableName="shed2")
    first = make(db)
    put(db, "a")
    closed = db.update_table(TableName="shed", StreamSpecification=stream(None))["TableDescription"]
    assert (closed["LatestStreamArn"], closed.get("StreamSpecification")) == (first, None)
    put(db, "b")
    db.update_table(TableName="shed", StreamSpecification=stream("KEYS_ONLY"))
    put(db, "c")

    page = db.list_streams(TableName="shed", Limit=1)
    assert page["LastEvaluatedStreamArn"] == page["Streams"][0]["StreamArn"] == first
    (listed,) = db.list_streams(TableName="shed", ExclusiveStartStreamArn=first)["Streams"]
    assert len(db.list_streams()["Streams"]) == 3
    for arn, status, written in [(first, "DISABLED", "a"), (listed["StreamArn"], "ENABLED", "c")]:
        described = describe(db, arn)
        (shard,) = described["Shards"]
        assert (described["StreamStatus"], described["KeySchema"]) == (status, key("pk"))
        assert ("EndingSequenceNumber" in shard["SequenceNumberRange"]) == (status == "DISABLED")
        assert describe(db, arn, ExclusiveStartShardId=shard["ShardId"])["Shards"] == []
        assert keys(records(db, arn)) == written


def test_refusals(db, clock):
    arn = make(db)
    position = iterator(db, arn)
    assert refusal(iterator, db=db, arn=arn, ShardId="s" * 30) == (
        "ResourceNotFoundException: Requested resource not found: Shard does not exist"
    )
    at = {"db": db, "arn": arn, "kind": "AT_SEQUENCE_NUMBER"}
    clock.seconds += 15 * 60 + 1
    for start, operation, request in [
        ("ResourceNotFoundException", db.describe_stream, {"StreamArn": f"{arn}0"}),
        ("Invalid StreamArn", db.describe_stream, {"StreamArn": "x" * 40}),
        (f"{INV}SequenceNumber cannot be null", iterator, at),
        ("Invalid SequenceNumber", iterator, at | {"SequenceNumber": "9" * 21}),
        ("Invalid ShardIterator", db.get_records, {"ShardIterator": "junk"}),
        (f"{INV}Limit cannot be greater than", db.list_streams, {"Limit": 101}),
        ("2 validation errors", db.describe_stream, {"StreamArn": arn, "ShardFilter": {}}),
        (
            f"{INV}Limit cannot be greater than",
            db.get_records,
            {"ShardIterator": position, "Limit": 1001},
        ),
        ("ExpiredIteratorException", db.get_records, {"ShardIterator": position}),
    ]:
        assert refusal(operation, **request).startswith(start)


@pytest.mark.parametrize("swept", [False, True])
def test_records_last_a_day(db, clock, swept):
    arn = make(db)
    for pk in "abc":
        put(db, pk)
        clock.seconds += HOUR
    a, b, _ = numbers(records(db, arn))
    clock.seconds += 22 * HOUR + 1
    if swept:
        db.expire()
    assert keys(records(db, arn)) == "c"
    assert keys(records(db, arn, "AFTER_SEQUENCE_NUMBER", SequenceNumber=b)) == "c"
    for kind, number in [("AT_SEQUENCE_NUMBER", b), ("AFTER_SEQUENCE_NUMBER", a)]:
        message = refusal(iterator, db=db, arn=arn, kind=kind, SequenceNumber=number)
        assert message.startswith("TrimmedDataAccessException")


def test_writes_alone_keep_the_stream_small(db, clock):
    make(db)
    for hour in range(60):
        put(db, "a", hour=hour)
        clock.seconds += 6 * HOUR
    assert stored_entries(db) < 10


def test_closed_stream_leaves_nothing_after_a_day(db, clock):
    arn = make(db, Tags=[{"Key": "k", "Value": "v"}])
    db.tag_resource(ResourceArn=arn, Tags=[{"Key": "k", "Value": "v"}])
    put(db, "a")
    db.delete_table(TableName="shed")
    clock.seconds += 25 * HOUR
    assert db.list_streams() == {"Streams": []}
    assert stored_entries(db) > 0
    db.expire()
    assert stored_entries(db) == 0


def test_an_iterator_that_was_cut_short_is_invalid_and_not_expired(db):
    whole = iterator(db, make(db, "KEYS_ONLY"), "LATEST")
    for cut in (1, 5, 10):
        assert refusal(db.get_records, ShardIterator=whole[:-cut]) == "Invalid ShardIterator"


def test_an_unknown_stream_gives_no_iterator(db):
    request = {"StreamArn": make(db, "KEYS_ONLY") + "0", "ShardId": "s" * 30}
    message = refusal(db.get_shard_iterator, **request, ShardIteratorType="LATEST")
    assert message.endswith("Requested resource not found: Stream does not exist")
