"""`--trigger`, and `on_change` on a database that is being served."""

import asyncio
import json
import os
import sys
from base64 import b64decode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from types import SimpleNamespace

import boto3
import pytest

import partiql
from partiql.engine.tables import triggers as engine_triggers
from partiql.server.tenants import Tenants
from partiql.server.triggers import Triggers
from tests.server.support import (
    PUT,
    TABLE,
    Client,
    control,
    server_process,
    server_thread,
    signed,
    wait_until,
)

HANDLER = """
from concurrent.futures import ThreadPoolExecutor

import boto3
from partiql.sdk import NetworkBlockedError

audit = boto3.resource("dynamodb").Table("audit")
failures = [RuntimeError("first try")]

def on_pet(event, context):
    if failures:
        raise failures.pop()
    try:
        boto3.client("sqs").list_queues()
    except NetworkBlockedError:
        names = [record["dynamodb"]["Keys"]["pk"]["S"] for record in event["Records"]]
        with ThreadPoolExecutor() as pool:
            pool.submit(audit.put_item, Item={"id": "".join(names)})
    boto3.client("sqs", endpoint_url="ALLOWED").list_queues()
"""
TEMPLATE = """
Parameters:
  Size: {Type: Number}
Resources:
  Pets:
    Type: AWS::DynamoDB::Table
    Properties:
      TableName: pets
      KeySchema: [{AttributeName: pk, KeyType: HASH}]
      AttributeDefinitions: [{AttributeName: pk, AttributeType: S}]
      StreamSpecification: {StreamViewType: NEW_IMAGE}
  OnPet:
    Type: AWS::Serverless::Function
    Properties:
      Handler: pet_handlers.on_pet
      Events:
        Changed:
          Type: DynamoDB
          Properties:
            Stream: !GetAtt Pets.StreamArn
            BatchSize: !Ref Size
            FilterCriteria:
              Filters:
                - Pattern: '{"dynamodb": {"Keys": {"pk": {"S": [{"anything-but": "x"}]}}}}'
  Removals:
    Type: AWS::Lambda::EventSourceMapping
    Properties:
      EventSourceArn: {"Fn::GetAtt": [Pets, StreamArn]}
      FunctionName: !Ref f
      FilterCriteria: {Filters: [{Pattern: '{"eventName": ["REMOVE"]}'}]}
  f: {Type: "AWS::Lambda::Function"}
"""
PATH = "/2015-03-31/functions/f/invocations"


def items(names):
    return [{"pk": {"S": str(name)}} for name in names]


def keys(event):
    return [record["dynamodb"]["Keys"]["pk"]["S"] for record in event["Records"]]


@contextmanager
def lambda_endpoint(answer):
    """`answer` is given each event, and returns a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append((event, self.headers))
            status, headers, body = answer(event) or (200, {}, b"{}")
            self.send_response_only(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    requests = []
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


@pytest.fixture
def invoking(monkeypatch):
    """Runs a write on a copy whose trigger is a URL, and gives the requests that were made."""
    monkeypatch.setattr(engine_triggers, "RETRY_PAUSES", (0, 0, 0))

    def run(db, answer, write):
        with lambda_endpoint(answer) as (url, requests), Triggers(db, "", []) as triggers:
            triggers.add("pets", url + PATH)
            copies = Tenants(db, is_seed=True, isolate=True, prepare=triggers.attach)
            write(copies.get("worker1").db)
            copies.drain()
        return requests

    return run


def test_a_function_gets_the_templates_batches_and_reaches_only_its_own_copy(tmp_path):
    files = {"pets.yaml": TEMPLATE, "audit.sql": "CREATE TABLE audit (id STRING PRIMARY KEY)"}
    files["pets.jsonl"] = '{"pk": "unheard"}'
    env = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
        "AWS_ENDPOINT_URL": "http://127.0.0.1:0",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with lambda_endpoint(lambda _: None) as (queue, requests):
        for name, text in (files | {"pet_handlers.py": HANDLER.replace("ALLOWED", queue)}).items():
            (tmp_path / name).write_text(text)
        options = "--isolate", "--parameter", "Size=2", "--allow", queue, "--init", "pets.yaml"
        options += "audit.sql", "pets.jsonl", "--trigger", "pets=pet_handlers:on_pet"
        with (
            server_process(*options, cwd=tmp_path, env=env) as server,
            Client(server.url) as client,
        ):

            def audited(key):
                found = client.call("Scan", {"TableName": "audit"}, **signed(key)).json["Items"]
                return sorted(item["id"]["S"] for item in found)

            for key, names, batches in ("one", "cxab", ["b", "ca"]), ("two", "z", ["z"]):
                puts = [{"PutRequest": {"Item": item}} for item in items(names)]
                client.call("BatchWriteItem", {"RequestItems": {"pets": puts}}, **signed(key))
                wait_until(lambda key=key, batches=batches: audited(key) == batches)
            assert control(client, "/reset?key=two").status == 200
            wait_until(lambda: len(requests) == 3)
            assert (audited("one"), audited("two")) == (["b", "ca"], [])


def test_a_templates_event_goes_with_its_function(tmp_path, monkeypatch, invoking):
    (tmp_path / "pets.yaml").write_text(TEMPLATE)
    (tmp_path / "pet_handlers.py").write_text("events = []\non_pet = lambda e: events.append(e)")
    monkeypatch.syspath_prepend(tmp_path)
    handlers, everything = __import__("pet_handlers"), []
    with partiql.connect() as db, partiql.connect() as wrong:
        db.import_files(tmp_path / "pets.yaml", parameters={"Size": 2})
        db.on_change("pets", handlers.on_pet)
        db.on_change("pets", everything.append)
        db.load("pets", items("axbc"))
        assert list(map(keys, handlers.events + everything)) == [[*"ab"], ["c"], [*"axbc"]]
        write = "DELETE FROM pets WHERE pk = 'a'", "INSERT INTO pets VALUE {'pk': 'd'}"
        requests = invoking(db, lambda _: None, lambda copy: list(map(copy.sql, write)))
        assert [keys(event) for event, _ in requests] == [["a"]]
        wrong.import_files(tmp_path / "pets.yaml", parameters={"Size": 10_001})
        with pytest.raises(ValueError, match="event of OnPet: BatchSize must be"):
            wrong.on_change("pets", handlers.on_pet)
    del sys.modules["pet_handlers"]


@pytest.mark.parametrize(
    "failure",
    [
        (500, {}, b""),
        (200, {"X-Amz-Function-Error": "Unhandled"}, b"{}"),
        (200, {}, b'{"errorType": "KeyError", "errorMessage": "a"}'),
        (200, {}, b"Task timed out after 3.00 seconds"),
        (200, {}, b'{"errorMessage": "2027-01-02 1f Task timed out after 3.00 seconds"}'),
        (200, {}, b'{"batchItemFailures": [{"itemIdentifier": null}]}'),
        (302, {"Location": "/elsewhere"}, b""),
    ],
    ids=str,
)
def test_an_invocation_is_retried_a_few_times_and_then_skipped(pets, invoking, failure):
    def answer(event):
        return failure if "0" in keys(event) else (200, {}, b"OK")

    errors = []

    def write(db):
        db.on_callback_error = errors.append
        db.load("pets", items(range(150)))

    requests = invoking(pets, answer, write)
    assert [len(event["Records"]) for event, _ in requests] == [100] * 4 + [50]
    assert len(errors) == 1


def test_a_retry_starts_at_the_first_record_that_failed(pets, invoking, caplog):
    def answer(event):
        failed = event["Records"][:0:-1] or event["Records"]
        failures = [{"itemIdentifier": record["dynamodb"]["SequenceNumber"]} for record in failed]
        return 200, {}, json.dumps({"batchItemFailures": failures}).encode()

    requests = invoking(pets, answer, lambda db: db.load("pets", items("abc")))
    assert ["".join(keys(event)) for event, _ in requests] == ["abc", "bc", "c", "c", "c"]
    assert "failed 4 times, and skips 1 changes" in caplog.text
    context = json.loads(b64decode(requests[0][1]["X-Amz-Client-Context"]))
    assert context == {"custom": {"accessKeyId": "worker1"}}


@pytest.mark.parametrize(
    "target", ["json", "json:absent", "absent:f", "json:__doc__", "ftp://a/", "asyncio:sleep"]
)
def test_a_target_that_is_no_handler_is_refused(pets, target, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    refusals = ValueError, TypeError, ImportError, AttributeError
    with Triggers(pets, "", []) as triggers, pytest.raises(refusals):
        triggers.add("pets", target)


def test_a_function_hears_of_a_later_table_and_its_clients_reach_the_reset_copy(pets, monkeypatch):
    def copy_to_pets(event, context):
        for name in keys(event):
            boto3.resource("dynamodb").Table("pets").put_item(Item={"pk": name})

    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setitem(sys.modules, "toys", SimpleNamespace(on_toy=copy_to_pets))
    with Triggers(pets, "http://127.0.0.1:0", []) as triggers:
        triggers.add("toys", "toys:on_toy")
        shared = Tenants(pets, is_seed=True, prepare=triggers.attach)
        for name in "ab":
            db = shared.get("").db
            db.create_table(**TABLE | {"TableName": "toys"})
            db.load("toys", items(name))
            shared.reset("")
            assert db.scan(TableName="pets")["Items"] == items(name)


def test_a_callback_may_run_a_loop_and_call_its_server_before_the_write_is_answered(pets):
    async def handle(event):
        if keys(event) == ["a"]:
            with Client(server.url) as inner:
                inner.call("PutItem", {**PUT, "Item": items("b")[0]})
        heard.extend(keys(event))

    heard = []
    pets.on_change("pets", lambda event: asyncio.run(handle(event)))
    with server_thread(pets) as server, Client(server.url) as client:
        assert client.call("PutItem", PUT).status == 200
        assert heard == ["a", "b"]
