"""The server at work: many clients, other writers, expiry, the log and the command line."""

import io
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from threading import Event

import pytest

import partiql
from partiql.server.connection import Limits
from partiql.shell.cli import main
from tests.conformance import run
from tests.server.support import (
    GET,
    KEY,
    PUT,
    TABLE,
    Client,
    http_request,
    server_process,
)
from tests.test_conformance import CASES

ADD_ONE = {**GET, "UpdateExpression": "ADD n :n", "ExpressionAttributeValues": {":n": {"N": "1"}}}


@pytest.fixture
def path(tmp_path):
    with partiql.connect(tmp_path / "pets.db") as db:
        db.create_table(**TABLE)
    return tmp_path / "pets.db"


def test_every_conformance_case_passes_over_http():
    with server_process() as server:
        command = [sys.executable, run.__file__, "--endpoint", server.url]
        output = subprocess.run(command, capture_output=True, text=True).stdout
    assert output == f"{len(CASES)} passed, 0 failed\n"


def test_64_clients_making_conditional_increments_lose_nothing(serve, pets):
    pets.put_item(TableName="pets", Item={**KEY, "n": {"N": "0"}})
    connect = serve()
    clients = [connect() for _ in range(64)]

    def increment_twice(client):
        seen, written = {"N": "0"}, []
        while len(written) < 2:
            new = {"N": str(int(seen["N"]) + 1)}
            update = {
                **GET,
                "UpdateExpression": "SET n = :new",
                "ConditionExpression": "n = :seen",
                "ExpressionAttributeValues": {":seen": seen, ":new": new},
                "ReturnValuesOnConditionCheckFailure": "ALL_OLD",
            }
            reply = client.call("UpdateItem", update)
            if reply.status == 200:
                written.append(int(new["N"]))
            seen = new if reply.status == 200 else reply.json["Item"]["n"]
        return written

    with ThreadPoolExecutor(64) as pool:
        written = [n for numbers in pool.map(increment_twice, clients) for n in numbers]
    assert sorted(written) == list(range(1, 129))
    assert pets.get_item(**GET)["Item"]["n"] == {"N": "128"}


def test_a_write_waits_for_another_process_while_others_are_served(path):
    with (
        server_process(path) as server,
        partiql.connect(path) as db,
        Client(server.url) as writer,
        Client(server.url) as reader,
    ):
        with db.transaction():
            db.update_item(**ADD_ONE)
            writer.send(http_request("UpdateItem", ADD_ONE) + http_request("GetItem", GET))
            with Client(server.url) as quitter:
                quitter.send(http_request("UpdateItem", ADD_ONE))
            assert [reader.call("GetItem", GET).json for _ in range(20)] == [{}] * 20
        assert writer.receive().status == 200
        assert writer.receive().json["Item"]["n"] == {"N": "2"}


def test_a_write_that_waits_too_long_is_refused_without_inviting_a_retry(serve, path):
    with partiql.connect(path, timeout=0) as served, partiql.connect(path) as other:
        client = serve(served, limits=Limits(busy_time=0.05))()
        with other.transaction():
            other.put_item(**PUT)
            reply = client.call("DeleteItem", GET)
        assert (reply.status, reply.error) == (400, "BusyError")
        assert client.call("GetItem", GET).json == {"Item": KEY}


def hold_up(db, monkeypatch, operation, inside=nullcontext):
    """Makes an operation last until the second event is set. The first says that it has begun."""
    begun, may_end, call = Event(), Event(), db.call

    def slow_call(name, request):
        if name != operation:
            return call(name, request)
        with inside():
            begun.set()
            may_end.wait(30)
            return call(name, request)

    monkeypatch.setattr(db, "call", slow_call)
    return begun, may_end


@pytest.mark.parametrize("on_file", [False, True])
def test_during_a_backfill_reads_are_answered_and_a_retried_write_counts_once(
    serve, pets, path, monkeypatch, on_file
):
    index = {
        "IndexName": "by_nick",
        "KeySchema": [{"AttributeName": "nick", "KeyType": "HASH"}],
        "Projection": {"ProjectionType": "ALL"},
    }
    backfill = {
        "TableName": "pets",
        "AttributeDefinitions": [{"AttributeName": "nick", "AttributeType": "S"}],
        "GlobalSecondaryIndexUpdates": [{"Create": index}],
    }
    with partiql.connect(path) if on_file else pets as db:
        begun, may_end = hold_up(db, monkeypatch, "UpdateTable", db.transaction)
        connect = serve(db, limits=Limits(busy_time=0.01))
        admin, reader = connect().send(http_request("UpdateTable", backfill)), connect()
        assert begun.wait(30)
        for _ in range(2):
            with connect() as impatient:
                impatient.send(http_request("UpdateItem", ADD_ONE))
                assert reader.call("GetItem", GET).json == {}
        writer = connect().send(http_request("UpdateItem", ADD_ONE))
        time.sleep(0.05)  # Past the busy time, which must not apply to the server's own work.
        assert reader.call("", b"", method="GET").status == 200
        may_end.set()
        assert (admin.receive().status, writer.receive().status) == (200, 200)
        assert db.get_item(**GET)["Item"]["n"] == {"N": "1"}


def test_a_write_is_dropped_if_its_client_left_before_the_server_read_it(serve, pets, monkeypatch):
    begun, may_end = hold_up(pets, monkeypatch, "Scan")
    connect = serve()
    scanner, old_client = connect(), connect()
    old_client.call("GetItem", GET)
    scanner.send(http_request("Scan", {"TableName": "pets"}))
    assert begun.wait(30)
    time.sleep(0.02)
    for quitter in old_client, connect():
        with quitter:
            quitter.send(http_request("UpdateItem", ADD_ONE))
    may_end.set()
    assert scanner.receive().status == connect().call("UpdateItem", ADD_ONE).status == 200
    assert scanner.call("GetItem", GET).json["Item"]["n"] == {"N": "1"}


def test_a_lost_reply_ends_the_connection_after_the_write(client, pets):
    pets.fail_next("PutItem", "OutcomeUnknownError")
    assert client.send(http_request("PutItem", PUT)).rest() == b""
    assert pets.get_item(**GET)["Item"] == KEY


def test_expired_items_are_swept(serve, pets):
    specification = {"Enabled": True, "AttributeName": "until"}
    pets.update_time_to_live(TableName="pets", TimeToLiveSpecification=specification)
    for name, offset in ("old", -60), ("new", 3600):
        item = {"pk": {"S": name}, "until": {"N": str(int(time.time()) + offset)}}
        pets.put_item(TableName="pets", Item=item)
    client = serve(ttl_interval=0.01)()
    for _ in range(3000):
        if len(items := client.call("Scan", {"TableName": "pets"}).json["Items"]) < 2:
            break
        time.sleep(0.01)
    assert [item["pk"]["S"] for item in items] == ["new"]


def test_the_log_shows_access_paths_and_no_values_or_control_characters(serve):
    log = io.StringIO()
    client = serve(log=log)()
    secret = [{"S": "secret"}]
    by_key = {"Statement": "SELECT * FROM pets WHERE pk = ?", "Parameters": secret}
    by_name = {"Statement": "SELECT * FROM pets WHERE nick = 'secret'"}
    exists = "EXISTS(SELECT * FROM pets WHERE pk = 'a' AND nick IS MISSING)"
    condition = {"pk": {"ComparisonOperator": "EQ", "AttributeValueList": secret}}
    client.call("GetItem", GET)
    client.call("Query", {"TableName": "pets", "KeyConditions": condition})
    client.call("ExecuteStatement", by_key)
    client.call("ExecuteStatement", by_name)
    client.call("BatchExecuteStatement", {"Statements": [by_key, {"Statement": "secret"}]})
    client.call("TransactWriteItems", {"TransactItems": [{"Put": PUT}]})
    client.call("ExecuteTransaction", {"TransactStatements": [{"Statement": exists}]})
    client.call("Scan", {"TableName": "\x1b[2J\nsecret"})
    client.call("Get\tAll\x9b", {})
    client.call("ListTables", {})  # A line is written after its reply.
    lines = [line.split(maxsplit=3) for line in log.getvalue().splitlines()[:9]]
    assert [(status, rest) for status, _, _, rest in lines] == [
        ("200", "GetItem  get pets"),
        ("200", "Query  query pets"),
        ("200", "ExecuteStatement  get pets"),
        ("200", "ExecuteStatement  scan pets"),
        ("200", "BatchExecuteStatement  get pets"),
        ("200", "TransactWriteItems  put pets"),
        ("200", "ExecuteTransaction  pets"),
        ("400", "Scan  ValidationException"),
        ("400", r"DynamoDB_20120810.Get\tAll\x9b  UnknownOperationException"),
    ]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=lambda s: s.name)
def test_a_signal_stops_it_cleanly_whatever_its_clients_are_doing(path, stop, capfd):
    with server_process(path) as server, Client(server.url) as idle, Client(server.url) as stalled:
        stalled.send(b"POST / HTTP/1.1\r\n")
        assert idle.call("PutItem", PUT).status == 200
        server.send_signal(stop)
        assert server.wait(30) == 0
    assert capfd.readouterr().err == ""
    assert not path.with_name("pets.db-wal").exists()
    with partiql.connect(path) as db:
        assert db.get_item(**GET)["Item"] == KEY


def test_read_only(path):
    with server_process(path, "--read-only") as server, Client(server.url) as client:
        assert client.call("PutItem", PUT).error == "ReadOnlyError"
        assert client.call("GetItem", GET).json == {}


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--host", "0.0.0.0"], "--allow-anonymous"),
        (["--port", "65536"], "not a port"),
        (["--ttl-interval", "nan"], "not a number"),
        (["--allow-origin", "*"], "not an origin"),
        (["--init", "absent.json"], "no such file"),
        (["--simulate", "throttle=2"], "throttle"),
        (["--simulate", "trottle=0.2"], "cannot be simulated"),
        (["--trigger", "pets"], "TABLE="),
        (["http://127.0.0.1:1"], "remote database"),
    ],
)
def test_wrong_calls(arguments, advice, capsys):
    assert main(["serve", "--port", "0", *arguments]) == 2
    assert advice in capsys.readouterr().err


def test_a_port_in_use_creates_no_file_and_a_foreign_file_is_left_alone(tmp_path, capsys):
    path = tmp_path / "notes.txt"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", str(path), "--port", str(taken.getsockname()[1])]) == 1
    assert "Cannot listen" in capsys.readouterr().err and not path.exists()
    path.write_text("notes")
    assert main(["serve", str(path), "--port", "0"]) == 1
    assert "notes.txt" in capsys.readouterr().err and path.read_text() == "notes"


def test_a_program_that_never_stops_its_background_server_still_exits():
    code = (
        "import partiql; from partiql.server.listener import serve_in_background;"
        "block = serve_in_background(partiql.connect()); block.__enter__()"
    )
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (0, b"")
