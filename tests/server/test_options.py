"""`partiql serve` with --init, POST /reset, --simulate and --trigger."""

import json
import os
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from subprocess import Popen
from threading import Thread

import pytest

import partiql
from partiql.server import triggers
from partiql.server.triggers import Trigger, find_handler
from partiql.shell.cli import main
from tests.server.support import GET, KEY, PUT, TABLE, Client, server_process, wait_until

SCAN = {"TableName": "pets"}
HANDLER = """
import boto3

failures = [RuntimeError("first try")]

def on_pet(event, context):
    if failures:
        raise failures.pop()
    for record in event["Records"]:
        name = record["dynamodb"]["Keys"]["pk"]
        boto3.client("dynamodb").update_item(
            TableName="audit",
            Key={"pk": {"S": "all"}},
            UpdateExpression="SET seen = list_append(seen, :name)",
            ExpressionAttributeValues={":name": {"L": [name]}},
        )
"""


def reset(client, **headers):
    return client.call("", b"", path="/reset", Authorization=None, X_Amz_Target=None, **headers)


@pytest.fixture
def files(tmp_path):
    contents = {
        "table.json": json.dumps(TABLE),
        "pets.jsonl": '{"pk": "a"}\n',
        "more.SQL": "SELECT * FROM pets; BEGIN; UPDATE pets SET n = 1 WHERE pk = 'a'; COMMIT;",
    }
    for name, text in contents.items():
        (tmp_path / name).write_text(text)
    return [tmp_path / name for name in contents]


def test_reset_returns_to_the_initial_state_and_the_first_throw_of_the_dice(files):
    seeded = [{**KEY, "n": {"N": "1"}}]
    options = "--init", *files, "--simulate", "errors=0.5,shuffle"
    with server_process(*options) as server, Client(server.url) as client:

        def fates():
            return [client.call("Scan", SCAN).json.get("Items") for _ in range(40)]

        first = fates()
        assert seeded in first and None in first
        assert client.call("DeleteTable", SCAN).status == 200
        assert reset(client, Origin="https://page.example").status == 403
        assert reset(client, Host="page.example").status == 403
        assert client.call("", b"", method="GET", path="/reset").status == 404
        assert client.call("ListTables", {}).json == {"TableNames": []}
        for _ in range(2):
            assert reset(client).status == 200
            assert fates() == first


def test_a_file_is_initialized_once_and_never_reset(files, tmp_path):
    for expected in [{**KEY, "n": {"N": "1"}}], []:
        with server_process(tmp_path / "db", "--init", *files) as s, Client(s.url) as client:
            assert client.call("Scan", SCAN).json["Items"] == expected
            client.call("DeleteItem", GET)
            assert reset(client).status == 400


def test_a_failed_init_names_the_line_and_leaves_nothing(files, tmp_path, capsys):
    files[2].write_text("SELECT 1;\nSELEC 2;")
    assert main(["serve", str(tmp_path / "db"), "--port", "0", "--init", *map(str, files)]) == 1
    assert "more.SQL:2" in capsys.readouterr().err
    with partiql.connect(tmp_path / "db") as db:
        assert db.table_names() == []


def test_a_function_hears_of_a_later_table_in_order_and_may_call_the_server(tmp_path):
    (tmp_path / "handlers.py").write_text(HANDLER)
    env = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
        "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    names = [{"S": name} for name in "cab"]
    with server_process("db", "--trigger", "pets=handlers:on_pet", cwd=tmp_path, env=env) as server:
        with Client(server.url) as client:
            for table in "pets", "audit":
                client.call("CreateTable", {**TABLE, "TableName": table})
            log = {"pk": {"S": "all"}, "seen": {"L": []}}
            client.call("PutItem", {"TableName": "audit", "Item": log})
            for name in names:
                client.call("PutItem", {**PUT, "Item": {"pk": name}})
            wait_until(lambda: client.call("Scan", {"TableName": "audit"}).json["Items"] != [log])
        server.terminate()
        assert server.wait(30) == 0
    with partiql.connect(tmp_path / "db") as db:
        assert db.scan(TableName="audit")["Items"][0]["seen"]["L"] == names


@contextmanager
def lambda_endpoint(answers):
    events = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/2015-03-31/functions/f/invocations"
            events.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            status, headers, body = answers.pop(0) if answers else (200, {}, b"null")
            self.send_response_only(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/2015-03-31/functions/f/invocations", events
        server.shutdown()


def test_an_invocation_is_retried_a_few_times_and_then_skipped(monkeypatch, caplog):
    monkeypatch.setattr(triggers, "RETRY_PAUSES", (0, 0, 0))
    failures = [
        (500, {}, b""),
        (200, {"X-Amz-Function-Error": "Unhandled"}, b"{}"),
        (200, {}, b'{"errorType": "KeyError", "errorMessage": "a"}'),
        (302, {"Location": "/elsewhere"}, b""),
    ]
    with lambda_endpoint(failures) as (url, events):
        trigger = Trigger("pets", find_handler(url))
        for numbers in [0], range(1, 151):
            trigger.notify({"Records": [{"n": n} for n in numbers]})
            trigger.drain(30)
    batches = [[record["n"] for record in event["Records"]] for event in events]
    assert batches == [[0]] * 4 + [[*range(1, 101)], [*range(101, 151)]]
    assert "failed 4 times, and skips 1 changes" in caplog.text


@pytest.mark.parametrize("target", ["json", "json:absent", "absent:f", "json:__doc__", "ftp://a/"])
def test_a_target_that_is_no_handler_is_refused(target):
    with pytest.raises((ValueError, TypeError, ImportError, AttributeError)):
        find_handler(target)


def test_an_init_that_is_killed_is_done_again_at_the_next_start(files, tmp_path):
    os.mkfifo(tmp_path / "slow.sql")
    command = [sys.executable, "-m", "partiql", "serve", tmp_path / "db", "--port", "0", "--init"]
    # Opening the pipe waits for the server to get that far, past the files that make the table.
    with (
        Popen([*command, *files[:2], tmp_path / "slow.sql"]) as s,
        open(tmp_path / "slow.sql", "w"),
    ):
        s.kill()
    with server_process(tmp_path / "db", "--init", *files) as s, Client(s.url) as client:
        assert client.call("Scan", SCAN).json["Items"] == [{**KEY, "n": {"N": "1"}}]


def test_an_async_handler_is_refused_since_it_would_never_run():
    with pytest.raises(TypeError, match="async"):
        find_handler("asyncio:sleep")
