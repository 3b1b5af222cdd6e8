"""HTTP itself: framing, limits, timeouts and the guard."""

import gzip
import json
import socket
import zlib

import pytest

from partiql.server.connection import Limits
from tests.server.support import GET, KEY, PUT, Client, http_request, server_thread, wait_until

IMPATIENT = Limits(timeout=0.4)
BIG_ITEM = {**KEY, "text": {"S": "x" * 400_000}}


def test_replies_carry_a_checksum_and_a_new_id_on_one_connection(client):
    replies = [client.call("PutItem", PUT), client.call("GetItem", GET), client.call("Scan", {})]
    assert [reply.status for reply in replies] == [200, 200, 400]
    for reply in replies:
        assert reply.headers["x-amz-crc32"] == str(zlib.crc32(reply.body))
        assert reply.headers["Content-Type"] == "application/x-amz-json-1.0"
        assert reply.headers["Server"] and reply.headers["Date"].endswith(" GMT")
    assert len({reply.headers["x-amzn-RequestId"] for reply in replies}) == 3


@pytest.mark.parametrize(
    ("changes", "status", "text"),
    [
        ({"method": "GET"}, 200, b"healthy: dynamodb.us-east-1.amazonaws.com "),
        ({"method": "GET", "path": "/health"}, 404, b"<UnknownOperationException/>"),
        ({"path": "/other"}, 404, b"<UnknownOperationException/>"),
        ({"path": "/reset"}, 400, b"without a file"),
        ({"A": "x" * 15_000}, 200, b"pets"),
        ({"method": "PUT"}, 404, b"<UnknownOperationException/>"),
        ({"method": "OPTIONS"}, 404, b"<UnknownOperationException/>"),
        ({"Content_Type": "text/plain"}, 404, b"<UnknownOperationException/>"),
        ({"Content_Type": "Application/JSON; charset=utf-8"}, 200, b"pets"),
        ({"X_Amz_Target": None}, 400, b"#UnknownOperationException"),
        ({"Authorization": None}, 400, b"Request is missing Authentication Token"),
        ({"Authorization": "anything"}, 200, b"pets"),
    ],
)
def test_methods_and_headers(client, changes, status, text):
    reply = client.call("ListTables", {}, **changes)
    assert reply.status == status
    assert text in reply.body


def test_head_is_a_health_check_without_a_body(client):
    head = http_request("", b"", method="HEAD")
    client.send(head + http_request("ListTables", {}, Connection="close"))
    first, second, body = client.rest().split(b"\r\n\r\n")
    assert first.startswith(b"HTTP/1.1 200") and second.startswith(b"HTTP/1.1 200")
    assert json.loads(body) == {"TableNames": ["pets"]}


BODY = json.dumps(PUT).encode()
ENCODED = {
    "gzip": ("gzip", gzip.compress(BODY), 200),
    "gzip members": ("GZIP", gzip.compress(BODY[:9]) + gzip.compress(BODY[9:]), 200),
    "deflate": ("deflate", zlib.compress(BODY), 200),
    "identity": ("identity", BODY, 200),
    "unknown": ("br", BODY, 500),
    "not compressed": ("gzip", BODY, 500),
    "the other format": ("deflate", gzip.compress(BODY), 500),
    "cut short": ("gzip", gzip.compress(BODY)[:-3], 500),
    "junk after": ("gzip", gzip.compress(BODY) + b"junk", 500),
    "endless members": ("gzip", gzip.compress(BODY) + gzip.compress(b"") * 50_000, 500),
    "too large unpacked": ("gzip", gzip.compress(BODY) + gzip.compress(b" " * 2**20) * 200, 413),
}


@pytest.mark.parametrize("name", ENCODED)
def test_compressed_bodies(client, name):
    encoding, body, status = ENCODED[name]
    assert client.call("PutItem", body, Content_Encoding=encoding).status == status
    assert ("Item" in client.call("GetItem", GET).json) == (status == 200)


@pytest.mark.parametrize(
    ("accepted", "size", "encoding"),
    [
        ("deflate, GZIP;q=0.5", 5000, "gzip"),
        ("gzip;q=0, deflate", 5000, "deflate"),
        ("br, identity", 5000, None),
        ("gzip", 4000, None),
    ],
)
def test_a_large_reply_is_compressed_if_the_client_accepts_that(client, accepted, size, encoding):
    item = KEY | {"text": {"S": "x" * size}}
    client.call("PutItem", {"TableName": "pets", "Item": item})
    reply = client.call("GetItem", GET, Accept_Encoding=accepted)
    assert reply.getheader("Content-Encoding") == encoding
    assert int(reply.getheader("x-amz-crc32")) == zlib.crc32(reply.body)
    unpack = {"gzip": gzip.decompress, "deflate": zlib.decompress, None: bytes}[encoding]
    assert json.loads(unpack(reply.body)) == {"Item": item}


def test_a_request_line_may_hold_a_whole_url(client):
    urls = (
        "http://127.0.0.1:8000/",
        "HTTP://localhost",
        "http://localhost/a",
        "http://page.example/",
    )
    assert [client.call("GetItem", GET, path=url).status for url in urls] == [200, 200, 404, 403]


def test_the_region_comes_from_the_signature(client):
    signature = "AWS4-HMAC-SHA256 Credential=a/b/20270101/ap-south-1/dynamodb/aws4_request"
    reply = client.call("DescribeTable", {"TableName": "pets"}, Authorization=signature)
    assert ":ap-south-1:" in reply.json["Table"]["TableArn"]


def test_endpoint_discovery_leads_back_here(client):
    reply = client.call("DescribeEndpoints", {}, Host="127.0.0.1:8123")
    assert reply.json["Endpoints"][0]["Address"] == "127.0.0.1:8123"


def test_pipelined_requests_are_answered_in_order(client):
    steps = [("GetItem", GET), ("PutItem", PUT), ("GetItem", GET), ("DeleteItem", GET)] * 20
    client.send(b"".join(http_request(*step) for step in steps))
    assert [client.receive().json for _ in steps] == [{}, {}, {"Item": KEY}, {}] * 20


def test_a_chunked_body_sent_a_byte_at_a_time(client):
    head = http_request("ListTables", b"", Content_Length=None, Transfer_Encoding="chunked")
    client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in head + b"1\r\n{\r\n1\r\n}\r\n0\r\n\r\n":
        client.send(bytes([byte]))
    assert client.receive().json == {"TableNames": ["pets"]}


def test_a_client_that_expects_continue_is_told_to(client):
    client.send(http_request("ListTables", b"", Content_Length=2, Expect="100-continue"))
    assert client.socket.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    assert client.send(b"{}").receive().status == 200


def test_connection_close_is_obeyed(client):
    assert client.call("ListTables", {}, Connection="close").headers["Connection"] == "close"
    assert client.rest() == b""


CHUNKED = http_request("PutItem", b"", Content_Length=None, Transfer_Encoding="chunked")
UNREADABLE = {
    "not HTTP": (b"\x16\x03\x01 hello", 400),
    "two lengths": (http_request("PutItem", PUT, Transfer_Encoding="chunked"), 400),
    "upgrade": (http_request("PutItem", PUT, Connection="Upgrade", Upgrade="h2c"), 400),
    "declared too long": (http_request("PutItem", b"", Content_Length=10**12), 413),
    "sent too long": (http_request("PutItem", b"x" * 17_000_000), 413),
    "chunks too long": (CHUNKED + (b"10000\r\n" + b"x" * 65536 + b"\r\n") * 260, 413),
    "long header": (http_request("PutItem", PUT, A="x" * 17_000), 400),
    "long request line": (http_request("PutItem", PUT, path="/?" + "x" * 17_000), 400),
    "endless header": (b"POST / HTTP/1.1\r\nA: " + b"x" * 2_000_000, 400),
    "endless headers": (b"POST / HTTP/1.1\r\n" + b"A: b\r\n" * 200_000, 400),
    "endless trailer": (CHUNKED + b"0\r\nA: " + b"x" * 2_000_000, 400),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_an_unreadable_request_ends_only_its_own_connection(serve, name):
    data, status = UNREADABLE[name]
    connect = serve()
    other, client = connect(), connect()
    client.send(http_request("ListTables", {}) + data)
    assert [client.receive().status, client.receive().status] == [200, status]
    assert client.rest() == b""
    assert other.call("Scan", {"TableName": "pets"}).json["Count"] == 0


def test_stalled_and_silent_clients_are_dropped_but_idle_ones_kept(serve, pets):
    pets.put_item(TableName="pets", Item=BIG_ITEM)
    connect = serve(limits=IMPATIENT)
    idle = connect()
    idle.send(http_request("GetItem", GET) * 30)
    assert all(idle.receive().status == 200 for _ in range(30))
    silent = connect()
    for stalled in [connect().send(http_request("PutItem", PUT)[:end]) for end in (9, -1)]:
        assert stalled.receive().status == 408
    assert silent.rest() == b""
    assert idle.call("GetItem", GET).json == {"Item": BIG_ITEM}


def test_a_client_that_takes_no_replies_is_not_answered_into_memory(pets):
    pets.put_item(TableName="pets", Item=BIG_ITEM)
    last = http_request("DeleteItem", GET)
    with server_thread(pets, limits=IMPATIENT) as server, Client(server.url) as deaf:
        deaf.call("ListTables", {})
        deaf.send(http_request("GetItem", GET) * 200 + last)
        wait_until(lambda: not server.connections)
    assert "Item" in pets.get_item(**GET)


def test_at_the_cap_the_connection_unused_longest_makes_room(serve):
    connect = serve(limits=Limits(connections=2))
    busy, idle = connect(), connect()
    assert [each.call("GetItem", GET).status for each in (idle, busy)] == [200, 200]
    assert [each.call("GetItem", GET).status for each in (connect(), busy)] == [200, 200]
    assert idle.rest() == b""


def test_a_bug_is_a_500_that_reveals_nothing_and_the_connection_lives(client, pets, caplog):
    pets.call = lambda *_: 1 / 0
    reply = client.call("ListTables", {})
    assert (reply.status, reply.error) == (500, "InternalServerError")
    assert b"division" not in reply.body and "ZeroDivisionError" in caplog.text
    del pets.call
    assert client.call("ListTables", {}).status == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "127.0.0.1:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "LOCALHOST:1"}, 200),
        ({"Host": "dynamo.test:8000"}, 200),
        ({"Host": "page.example"}, 403),
        ({"Host": "localhost.page.example"}, 403),
        ({"Host": "127.0.0.1@page.example"}, 403),
        ({"Host": ""}, 403),
        ({"Origin": "http://localhost:3000"}, 200),
        ({"Origin": "https://dynamo.test"}, 200),
        ({"Origin": "http://localhost:3001"}, 403),
        ({"Origin": "https://localhost:3000"}, 403),
        ({"Origin": "https://page.example"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_foreign_hosts_and_origins(serve, pets, headers, status):
    client = serve(allowed_origins=["http://localhost:3000/", "dynamo.test"])()
    reply = client.call("PutItem", PUT, **headers)
    assert reply.status == status
    assert ("Item" in pets.get_item(**GET)) == (status == 200)
    granted = reply.headers["Access-Control-Allow-Origin"]
    assert granted == (headers.get("Origin") if status == 200 else None)


def test_a_preflight_passes_only_for_a_named_origin(serve):
    preflight = {"Origin": "http://localhost:3000", "Access_Control_Request_Headers": "x-amz-date"}
    refused = serve()().call("", b"", method="OPTIONS", **preflight)
    assert (refused.status, refused.error) == (403, "AccessDeniedException")
    assert "--allow-origin" in refused.json["message"]
    client = serve(allowed_origins=["http://localhost:3000"])()
    passed = client.call("", b"", method="OPTIONS", **preflight)
    assert (passed.status, passed.headers["Access-Control-Allow-Headers"]) == (200, "x-amz-date")
