import asyncio
import contextlib
import functools
import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from unittest.mock import Mock

import pytest

import partiql
from partiql.engine.tables.event_patterns import compile_pattern
from partiql.engine.tables.triggers import Feed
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


def test_an_expiry_is_heard_before_the_insert_that_overtakes_its_thread(db, clock, monkeypatch):
    db.create_table(**table())
    wanted = {"Enabled": True, "AttributeName": "until"}
    db.update_time_to_live(TableName="shed", TimeToLiveSpecification=wanted)
    put(db, "a", until=clock.seconds - 1)
    heard, committed, overtaken = [], Event(), Event()
    db.on_change("shed", lambda event: heard.extend(r["eventName"] for r in event["Records"]))
    start_delivery = Feed._start_delivery

    def dawdle(feed):
        monkeypatch.setattr(Feed, "_start_delivery", start_delivery)
        committed.set()
        overtaken.wait(30)
        start_delivery(feed)

    monkeypatch.setattr(Feed, "_start_delivery", dawdle)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(db.expire)
        assert committed.wait(30)
        put(db, "a")
        overtaken.set()
    assert heard == ["REMOVE", "INSERT"]


@pytest.fixture
def shed():
    with partiql.connect() as db:
        db.create_table(**table())
        yield db


@pytest.mark.parametrize(
    ("count", "padding", "sizes"), [(10_001, 0, [10_000, 1]), (20, 350_000, [17, 3])]
)
def test_an_event_keeps_to_lambdas_limits(shed, count, padding, sizes):
    heard = []
    shed.on_change("shed", lambda event: heard.append(len(event["Records"])))
    shed.load("shed", (item(str(n), text="x" * padding) for n in range(count)))
    assert heard == sizes


@pytest.mark.parametrize(
    ("reply", "fails"),
    [
        ({"batchItemFailures": [{"itemIdentifier": "unknown"}]}, True),
        ({"batchItemFailures": [{"id": "misspelt"}]}, True),
        ({"batchItemFailures": []}, False),
        ({"batchItemFailures": None}, False),
        ("done", False),
    ],
)
def test_a_reply_that_lists_failures_is_an_error(shed, reply, fails):
    errors = []
    shed.on_callback_error = errors.append
    shed.on_change("shed", lambda event: reply)
    put(shed, "a")
    assert ["batchItemFailures" in str(error) for error in errors] == [True] * fails


def bare(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def wrapping(function):
    return functools.wraps(function)(bare(function))


class Traced:
    def __init__(self, function):
        self.function = function

    def __call__(self, *args):
        return self.function(*args)


def test_a_decorated_handler_gets_the_context_that_it_takes(shed):
    def handler(event, context):
        heard.append(context.identity.cognito_identity_id)

    def of_event(event):
        heard.append(None)

    heard, mock = [], Mock()
    supplying = functools.wraps(of_event)(lambda event, context: of_event(event))
    callbacks = [Traced(handler), supplying, functools.partial(handler)]
    for function in handler, of_event:
        callbacks += bare(function), wrapping(function), bare(wrapping(bare(function)))
    shed.on_callback_error = heard.append
    for callback in *callbacks, mock:
        shed.on_change("shed", callback)
    put(shed, "a")
    assert heard == [None] * len(callbacks) and len(mock.call_args.args) == 1


def test_a_handler_may_run_a_loop_though_the_writer_is_async(shed):
    async def handle(event):
        heard.append(keys(event))

    async def write():
        put(shed, "a")
        return list(heard)

    heard = []
    shed.on_change("shed", lambda event: asyncio.run(handle(event)))
    assert asyncio.run(write()) == ["a"]


RECORD = {"eventName": "MODIFY", "size": 5, "image": {"id": "Order#1", "n": "7", "on": True}}
RECORD["image"] |= {"tags": ["a", "b"], "nothing": None}


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ({"eventName": ["INSERT", "MODIFY"]}, True),
        ({"eventName": ["MODIFY"], "size": [6]}, False),
        ({"$or": [{"eventName": ["INSERT"]}, {"size": [5]}]}, True),
        ({"size": [{"numeric": [">", 0, "<=", 5]}]}, True),
        ({"size": [{"numeric": [">", 0, "<", 5]}]}, False),
        ({"absent": {"id": [{"exists": False}]}}, True),
        ({"image": [{"exists": True}]}, False),
        *(
            ({"image": {name: [rule]}}, matches)
            for name, rule, matches in [
                ("id", {"prefix": "Order#"}, True),
                ("id", {"prefix": "order#"}, False),
                ("id", {"prefix": {"equals-ignore-case": "order#"}}, True),
                ("id", {"suffix": "#1"}, True),
                ("id", {"equals-ignore-case": "ORDER#1"}, True),
                ("id", {"wildcard": "O*#."}, False),
                ("id", {"anything-but": {"prefix": "User#"}}, True),
                ("id", {"anything-but": ["Order#1"]}, False),
                ("absent", {"anything-but": "a"}, False),
                ("n", {"numeric": [">", 0]}, False),
                ("on", True, True),
                ("on", 1, False),
                ("tags", "b", True),
                ("nothing", None, True),
                ("absent", None, False),
            ]
        ),
    ],
    ids=str,
)
def test_a_pattern(pattern, matches):
    assert compile_pattern(json.dumps(pattern))(RECORD) == matches


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"a": "b"}', '{"a": [{"cidr": 1}]}', '{"a": [{"numeric": [">"]}]}']
)
def test_a_pattern_that_is_not_one_is_refused(text):
    with pytest.raises(ValueError, match="Pattern"):
        compile_pattern(text)
