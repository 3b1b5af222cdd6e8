import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.dynamodb.builders import ARN, item, put, refusal, scan, stream, table


def keys(event):
    return "".join(record["dynamodb"]["Keys"]["pk"]["S"] for record in event["Records"])


@pytest.fixture
def heard(db):
    """The keys of each event of a table that has no stream."""
    db.create_table(**table())
    heard = []
    db.on_change("shed", lambda event: heard.append(keys(event)))
    return heard


@contextlib.contextmanager
def rolled_back(db):
    with contextlib.suppress(ZeroDivisionError), db.transaction():
        yield
        raise ZeroDivisionError


@pytest.mark.parametrize("view_type", [None, "NEW_IMAGE"])
def test_event_is_shaped_as_lambda_gets_it(db, clock, view_type):
    db.create_table(**table(StreamSpecification=stream(view_type)))
    wanted = {"Enabled": True, "AttributeName": "until"}
    db.update_time_to_live(TableName="shed", TimeToLiveSpecification=wanted)
    events = []
    db.on_change("shed", events.append)
    written = item("a", until=clock.seconds - 1)
    db.put_item(TableName="shed", Item=written | {"b": {"L": [{"BS": [b"\xff"]}]}})
    db.expire()
    (insert,), (remove,) = (event["Records"] for event in json.loads(json.dumps(events)))
    assert insert["eventSourceARN"] == f"{ARN}shed/stream/2027-01-15T08:00:00.000"
    assert insert["dynamodb"]["NewImage"] == written | {"b": {"L": [{"BS": ["/w=="]}]}}
    assert insert["dynamodb"]["ApproximateCreationDateTime"] == clock.seconds
    assert insert["dynamodb"]["SequenceNumber"] < remove["dynamodb"]["SequenceNumber"]
    assert ("OldImage" in remove["dynamodb"]) == (view_type is None)
    assert remove["userIdentity"] == {"type": "Service", "principalId": "dynamodb.amazonaws.com"}


def test_one_event_follows_the_outermost_commit(db, heard):
    with db.transaction():
        put(db, "a")
        with rolled_back(db), db.transaction():
            put(db, "x")
        with db.transaction():
            put(db, "b")
        with rolled_back(db):
            put(db, "y")
        assert heard == []
    with rolled_back(db):
        put(db, "z")
    put(db, "c")
    assert heard == ["ab", "c"]


def test_writes_of_a_callback_are_heard_in_order(db, heard):
    later = []
    db.on_change("shed", lambda event: keys(event) == "a" and put(db, "b"))
    db.on_change("shed", lambda event: later.append(keys(event)))
    put(db, "a")
    assert heard == later == ["a", "b"]


def test_no_lock_is_held_during_a_callback(db, heard):
    with ThreadPoolExecutor(1) as pool:
        db.on_change("shed", lambda e: keys(e) == "a" and pool.submit(put, db, "b").result(10))
        put(db, "a")
        assert heard == ["a", "b"]


def test_failing_callback_is_logged_and_harms_nobody(db, heard, caplog):
    def vandal(event):
        event["Records"][0]["dynamodb"]["Keys"].clear()
        raise ZeroDivisionError

    later = []
    db.on_change("shed", vandal)
    db.on_change("shed", lambda event: later.append(keys(event)))
    put(db, "a")
    assert later == scan(db) == ["a"]
    assert "ZeroDivisionError" in caplog.text


def test_threads_lose_no_event(db, heard):
    def write(pk):
        with rolled_back(db):
            put(db, "x")
        put(db, pk)

    names = [f"k{n:02}" for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, names))
    assert sorted(heard) == names


def test_listening_is_per_table_and_can_stop(db, heard):
    db.create_table(**table(TableName="barn"))
    events = []
    stop = db.on_change("barn", events.append)
    db.put_item(TableName="barn", Item=item("a"))
    stop()
    stop()
    db.put_item(TableName="barn", Item=item("b"))
    assert (list(map(keys, events)), heard) == (["a"], [])
    assert refusal(db.on_change, table="typo", callback=print).startswith("ResourceNotFound")
