"""No request body gives a server error, and a refused one changes nothing."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

import partiql
from partiql.engine.dynamodb.operations.registry import OPERATIONS, request_shape
from partiql.engine.values.model import TYPES
from partiql.server.log import describe_exchange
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
    assert describe_exchange(db, reply, 0).isprintable()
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


@settings(max_examples=40)
@given(st.randoms(use_true_random=True))
def test_damaged_requests(random):
    suite, _ = random.choice(STEPS)
    with partiql.connect() as db:
        for table in suite.get("tables", []):
            db.create_table(**table)
        for step in random.choices([step for s, step in STEPS if s is suite], k=40):
            check(db, step.get("op", "ExecuteStatement"), damaged(step["request"], random))


@settings(max_examples=30)
@given(st.randoms(use_true_random=True))
def test_invented_requests(random):
    for operation in OPERATIONS:
        with partiql.connect() as db:
            db.create_table(**TABLE)
            db.put_item(**PUT)
            check(db, operation, invented(request_shape(operation), random))


@given(st.sampled_from(list(TARGETS)), st.binary() | st.text('{}[]":,01e\\uB').map(str.encode))
def test_arbitrary_bytes(target, body):
    with partiql.connect() as db:
        assert exchange(db, target, body, "us-east-1").status in (200, 400)
