"""SearchVectors agrees with a plain computation, whatever was written or undone before it."""

import math
import os
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from random import Random

import pytest

import partiql
from partiql.engine.tables import vectors
from partiql.pytest_plugin.layers import replay_changes
from tests.dynamodb.operations.test_vectors import create, found, index, put, search

SEEDS = range(int(os.environ.get("PARTIQL_TEST_ROUNDS", "4")))
DISTANCES = ("COSINE", "EUCLIDEAN", "DOT_PRODUCT")
LARGEST = 3.4028234663852886e38
ELEMENTS = [
    lambda random: random.randint(-1, 1),  # ties and zero vectors
    lambda random: random.gauss(0, 1),
    lambda random: 51.5 + random.random() / 10_000,  # too close together for 32 bits
    lambda random: random.choice([-3, 0, 1]) * random.choice([1e-60, 1e-44, 1e-22, 1, 1e20, 1e38]),
]


def float32(number):
    return struct.unpack("f", struct.pack("f", max(-LARGEST, min(number, LARGEST))))[0]


def score(distance, stored, asked):
    a, b = list(map(float32, stored)), list(map(float32, asked))
    product = sum(x * y for x, y in zip(a, b, strict=True))
    if distance == "COSINE":
        lengths = math.hypot(*a) * math.hypot(*b)
        return 1 if not lengths else 0 if a == b else float32(max(1 - product / lengths, 0))
    return float32(math.dist(a, b) if distance == "EUCLIDEAN" else product)


def check(db, model, random, vector):
    distance, asked, count = random.choice(DISTANCES), vector(), random.choice([1, 3, 100])
    town, price = random.choice("xy"), random.choice([None, 1, 5])
    condition, values = "town = :t", {":t": town}
    if price:
        condition, values = f"{condition} AND NOT price > :p", values | {":p": price}
    scored = [
        (pk, score(distance, item["spot"], asked))
        for pk, item in sorted(model.items())
        if "spot" in item and item.get("town") == town and item.get("price", 0) <= (price or 9)
    ]
    scored.sort(key=lambda pair: -pair[1] if distance == "DOT_PRODUCT" else pair[1])
    results = search(db, asked, condition, values, IndexName=distance, TopK=count)["SearchResults"]
    assert [(each["Item"]["pk"]["S"], each["Score"]) for each in results] == scored[:count]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_writes_rollbacks_snapshots_and_copies(db, seed, monkeypatch):
    if seed % 3 == 2:  # The log is too short for the matrix to follow every time.
        monkeypatch.setattr(vectors, "LOG_LENGTH", 3)
    random, element = Random(seed), ELEMENTS[seed % len(ELEMENTS)]
    schema = {"town": "HASH", "price": "INLINE_FILTER"}
    create(db, *(index(d, 3, distance=d, schema=schema) for d in DISTANCES), town="S", price="N")

    def vector():
        return [element(random) for _ in range(3)]

    def write():
        pk = f"k{random.randrange(40):02}"
        item = {"spot": vector(), "town": random.choice("xxxy"), "price": random.randrange(9)}
        item = {name: value for name, value in item.items() if random.random() < 0.9}
        if (kind := random.random()) < 0.15:
            db.delete_item(TableName="shops", Key={"pk": {"S": pk}})
            return {key: kept for key, kept in model.items() if key != pk}
        if kind < 0.4 and pk in model and item:
            name = random.choice(list(item))
            db.sql(f"UPDATE shops SET {name} = ? WHERE pk = ?", [item[name], pk])
            return model | {pk: model[pk] | {name: item[name]}}
        put(db, pk, **item)
        return model | {pk: item}

    model, blocks, views = {}, [], []
    with ExitStack() as stack:
        for _ in range(200):
            step = random.choices(
                ["write", "begin", "commit", "rollback", "view", "restore"], [20, 3, 2, 2, 1, 1]
            )[0]
            if step == "write":
                model = write()
            elif step == "begin":
                blocks.append((block := ExitStack(), model))
                stack.push(block).enter_context(db.transaction())
            elif step == "commit" and blocks:
                blocks.pop()[0].close()
            elif step == "rollback" and blocks:
                block, model = blocks.pop()
                block.__exit__(KeyError, KeyError(), None)
            elif step == "view":
                views.append((stack.enter_context(random.choice([db.snapshot, db.copy])()), model))
            elif step == "restore" and views and db.location is None:
                view, model = random.choice(views)
                db.restore(view)
            if random.random() < 0.6:
                check(*random.choice([(db, model)] * 4 + views[-2:]), random, vector)


@pytest.mark.parametrize("adds_index", [False, True])
def test_a_fixture_is_undone_under_later_writes(adds_index):
    create(db := partiql.connect(), index())
    before = db.copy()
    put(db, "fixture", spot=[0, 0])
    if adds_index:
        db.sql("CREATE INDEX by_n ON shops (n NUMBER)")
    after = db.copy()
    put(db, "later", spot=[1, 0])
    assert found(db) == ["fixture", "later"]
    replay_changes(after, before, db)
    assert found(db) == ["later"]


def test_threads_search_while_others_write():
    create(db := partiql.connect(), index())

    def work(n):
        put(db, str(n), spot=[n, 0])
        return found(db, (n, 0), TopK=1)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(200))) == [[str(n)] for n in range(200)]
