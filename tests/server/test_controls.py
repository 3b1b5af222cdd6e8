"""`--isolate`, and the paths that control a server."""

import json
import time

import pytest

from partiql.server import tenants
from partiql.server.tenants import Tenants
from tests.server.support import GET, KEY, PUT, control, http_request, signed

SCAN = {"TableName": "pets"}


def calls(client, query=""):
    return json.loads(control(client, f"/calls{query}").body)


@pytest.fixture
def isolated(serve, pets):
    return serve(tenants=Tenants(pets, is_seed=True, isolate=True), ttl_interval=3600)()


def test_each_access_key_has_its_own_items_failures_and_calls(isolated, pets):
    def count(key):
        reply = isolated.call("Scan", SCAN, **signed(key))
        return reply.error or reply.json["Count"]

    for key in "one", "t+w/o":
        isolated.call("PutItem", PUT, **signed(key))
    control(isolated, "/fail-next?key=one", {"operation": "Scan", "error": "ThrottlingException"})
    assert list(map(count, ("t+w/o", "new", "one", "one"))) == [1, 0, "ThrottlingException", 1]
    assert [call["operation"] for call in calls(isolated, "?key=t%2Bw%2Fo")] == ["PutItem", "Scan"]
    assert control(isolated, "/reset?key=one").json == {}
    assert calls(isolated, "?key=one") == []
    assert "?key=ACCESS_KEY" in control(isolated, "/reset").json["message"]
    assert (count("one"), count("t+w/o"), pets.scan(**SCAN)["Count"]) == (0, 1, 0)


def test_past_the_limit_a_key_is_refused_until_another_is_reset(isolated, monkeypatch):
    monkeypatch.setattr(tenants, "MAX_KEYS", 2)
    assert calls(isolated, "?key=unused") == []
    replies = [isolated.call("PutItem", PUT, **signed(key)) for key in "abca"]
    assert [reply.status for reply in replies] == [200, 200, 400, 200]
    assert "POST /reset?key=" in replies[2].json["message"]
    control(isolated, "/reset?key=b")
    assert isolated.call("PutItem", PUT, **signed("c")).status == 200


def test_a_simulation_and_time_are_controlled_until_the_reset(isolated):
    expiry = {"TimeToLiveSpecification": {"Enabled": True, "AttributeName": "until"}}
    put = {**PUT, "Item": KEY | {"until": {"N": str(int(time.time()) + 5000)}}}
    for _ in range(2):
        isolated.call("UpdateTimeToLive", SCAN | expiry)
        assert control(isolated, "/simulate?key=a", {"lag": 1000, "seed": 7}).json == {"seed": 7}
        isolated.call("PutItem", put)
        assert isolated.call("GetItem", GET).json == {}
        assert control(isolated, "/pass-time?key=a", {"seconds": 1000}).json == {"expired": 0}
        assert "Item" in isolated.call("GetItem", GET).json
        control(isolated, "/simulate?key=a", {})
        assert control(isolated, "/pass-time?key=a", {"seconds": 5000}).json == {"expired": 1}
        assert isolated.call("GetItem", GET).json == {}
        control(isolated, "/reset?key=a")


def test_a_reset_names_the_failures_that_never_fired(isolated):
    failure = {"operation": "GetItem", "error": "ThrottlingException", "after": 1, "key": KEY}
    control(isolated, "/fail-next?key=a", failure)
    assert isolated.call("GetItem", GET).status == 200
    (unfired,) = control(isolated, "/reset?key=a").json["unfired"]
    assert unfired.startswith("fail_next('GetItem', 'ThrottlingException', after=1")
    assert isolated.call("GetItem", GET).status == 200


def test_a_binary_key_comes_in_base64(client, pets):
    pets.sql("CREATE TABLE blobs (id BINARY PRIMARY KEY)")
    key = {"id": {"B": "/w=="}}
    control(
        client, "/fail-next", {"operation": "GetItem", "error": "ServiceUnavailable", "key": key}
    )
    assert client.call("GetItem", {"TableName": "blobs", "Key": key}).status == 503
    assert calls(client)[0]["request"]["Key"] == key


def test_a_write_that_waits_for_the_lock_counts_as_one_call(client, pets):
    control(
        client, "/fail-next", {"operation": "PutItem", "error": "ServiceUnavailable", "after": 1}
    )
    with pets.transaction():
        client.send(http_request("PutItem", PUT))
        time.sleep(0.05)
    assert (client.receive().status, client.call("PutItem", PUT).status) == (200, 503)


def test_calls_have_what_record_gives_and_too_many_are_refused(client, monkeypatch):
    monkeypatch.setattr(tenants, "MAX_CALLS", 2)
    values = {"ExpressionAttributeValues": {":a": {"S": "a"}}}
    request = {**PUT, "Item": KEY | {"kind": {"S": "cat"}}}
    client.call("PutItem", request)
    client.call("Scan", {**SCAN, "FilterExpression": "kind = :a", **values})
    put, scan = calls(client)
    assert (put["access"], put["write_units"], put["request"]) == ("put", 1, request)
    assert (scan["access"], scan["items_read"], scan["items_returned"]) == ("scan", 1, 0)
    assert "CREATE INDEX by_kind" in scan["advice"]
    client.call("GetItem", GET)
    assert "too many calls" in calls(client)["message"]
    client.call("DeleteItem", GET)
    assert [call["operation"] for call in calls(client)] == ["DeleteItem"]


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("/fail-next", {"operation": "scan", "error": "ThrottlingException"}, "Did you mean Scan"),
        ("/fail-next", {"operation": "Scan"}, "error"),
        ("/fail-next", {"operation": "Scan", "error": "ThrottlingException", "time": 2}, "time"),
        ("/simulate", {"lagg": 1}, "There are: throttle"),
        ("/simulate", {"self": 1}, "self"),
        ("/simulate", b"[", "object"),
        ("/pass-time", {"seconds": -1}, "seconds must be"),
        ("/pass-time", b"", "seconds"),
        ("/reset", b"", "without a file"),
    ],
)
def test_a_wrong_request_is_refused_in_plain_words(client, path, body, words):
    reply = control(client, path, body)
    assert reply.error == "ValidationException" and words in reply.json["message"]


def test_web_pages_reach_no_control(client):
    for path in "/reset", "/fail-next", "/simulate", "/pass-time", "/calls":
        assert control(client, path, Origin="https://page.example").status == 403
        assert control(client, path, Host="page.example").status == 403
