"""No request body gives a server error, and a refused one changes nothing."""

import gzip
import json
import zlib
from contextlib import nullcontext
from random import Random

import pytest

import partiql
from partiql.engine.dynamodb.operations.registry import request_shape
from partiql.engine.dynamodb.requests import OPERATIONS
from partiql.engine.values.model import TYPES
from partiql.server.routes import OriginGuard, Request, Router
from partiql.server.tenants import Tenants
from partiql.wire import TARGETS, exchange
from tests.server.support import KEY, PUT, TABLE
from tests.test_conformance import SUITES

TARGET_OF = {operation: target for target, operation in TARGETS.items()}
ARN = "arn:aws:dynamodb:us-east-1:123456789012:table/pets"
ODD_VALUES = [
    *(None, True, 0, -1, 1.5, 10**40, 1e308, "", "pets", "pk", "AA==", "\0é😀", "1e999999", ARN),
    *([], [None], [[]], [{}], {}, {"": {}}, KEY, [KEY], json.loads("[" * 300 + "]" * 300)),
    *({tag: content} for tag in TYPES for content in (None, "1", [], [1], {"a": 1})),
]
STEPS = [
    (suite, step)
    for suite in SUITES.values()
    for case in suite["cases"]
    for step in case["steps"]
    if len(json.dumps(step["request"])) < 3000
]


def check(db, operation, request):
    def contents():
        return [db.scan(TableName=name)["Items"] for name in db.table_names()]

    before = contents()
    reply = exchange(db, TARGET_OF[operation], json.dumps(request).encode(), "us-east-1")
    assert reply.status in (200, 400)
    assert reply.status == 200 or contents() == before


def damaged(node, random):
    """A copy with one part, at any depth, replaced."""
    if not isinstance(node, dict | list) or not node or random.random() < 0.15:
        return random.choice(ODD_VALUES)
    place = random.choice(list(node) if isinstance(node, dict) else range(len(node)))
    copy = node.copy()
    copy[place] = damaged(node[place], random)
    return copy


def invented(shape, random):
    """Mostly of the right shape, so that it gets past the first check."""
    if random.random() < 0.05:
        return random.choice(ODD_VALUES)
    match shape.kind:
        case "Structure":
            members = shape.members.items()
            wanted = [(k, v) for k, v in members if v.required or random.random() < 0.4]
            return {name: invented(member, random) for name, member in wanted}
        case "List":
            return [invented(shape.element, random) for _ in range(random.randint(1, 2))]
        case "Map":
            return {random.choice(["pets", "pk", ":v"]): invented(shape.element, random)}
        case "String":
            return random.choice(shape.choices or ["pets", "pets", "pk", ARN, f"{ARN}/stream/a"])
        case "Boolean":
            return random.random() < 0.5
        case "AttributeValue":
            return KEY["pk"]
    return random.choice([0, 1, 2.5, 10**30, -1e308, "soon"])


def watching(db, seed):
    """Half the runs go through the interceptor, which looks at requests before they are checked."""
    return db.record() if seed % 2 else nullcontext()


@pytest.mark.parametrize("seed", range(30))
def test_damaged_requests(seed):
    random = Random(seed)
    suite, _ = random.choice(STEPS)
    with partiql.connect() as db, watching(db, seed):
        for table in suite.get("tables", []):
            db.create_table(**table)
        for step in random.choices([step for s, step in STEPS if s is suite], k=40):
            check(db, step.get("op", "ExecuteStatement"), damaged(step["request"], random))


@pytest.mark.parametrize("seed", range(20))
def test_invented_requests(seed):
    random = Random(seed)
    for operation in OPERATIONS:
        with partiql.connect() as db, watching(db, seed):
            db.create_table(**TABLE)
            db.put_item(**PUT)
            check(db, operation, invented(request_shape(operation), random))


def test_arbitrary_bytes():
    random = Random(0)
    with partiql.connect() as db:
        for _ in range(500):
            alphabet = random.choice([range(256), b'{}[]":,01e\\uB'])
            body = bytes(random.choices(alphabet, k=random.randrange(20)))
            assert exchange(db, random.choice([*TARGETS]), body, "us-east-1").status in (200, 400)


@pytest.mark.parametrize(("encoding", "module"), [(b"gzip", gzip), (b"deflate", zlib)])
def test_a_damaged_compressed_body_writes_the_item_that_was_sent_or_nothing(
    pets, caplog, encoding, module
):
    random, statuses = Random(0), set()
    router = Router(Tenants(pets), OriginGuard([], check_host=False))
    headers = {
        b"content-type": b"application/json",
        b"content-encoding": encoding,
        b"authorization": b"any",
        b"x-amz-target": TARGET_OF["PutItem"].encode(),
    }
    for _ in range(1000):
        body = bytearray(module.compress(json.dumps(PUT).encode()))
        start = random.randrange(len(body))
        body[start : start + random.randrange(3)] = random.randbytes(random.randrange(3))
        status = router.route(Request(b"POST", b"/", headers, bytes(body), True)).status
        assert pets.scan(TableName="pets")["Items"] == ([KEY] if status == 200 else [])
        pets.delete_item(TableName="pets", Key=KEY)
        statuses.add(status)
    assert statuses == {200, 500} and not caplog.records
