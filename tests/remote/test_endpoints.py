"""The extended dialect's own tests, on `partiql serve` and on moto's server."""

import logging
import re

import pytest
from moto.server import ThreadedMotoServer

import partiql
from tests.remote import agreement
from tests.server.support import server_process
from tests.sql import differential
from tests.sql.replay import SCRIPTS, replay

# These parts read their own writes inside a transaction, which an endpoint cannot.
LOCAL_ONLY = r"(?ms)^-- A transaction reads its own writes.*|^> BEGIN$.*?^> ROLLBACK$"


@pytest.fixture(scope="module")
def serve():
    with server_process() as process:
        yield process.url


@pytest.fixture(scope="module")
def moto():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture(params=["serve", "moto"])
def url(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def db(url):
    """With `eventual` the planner chooses as it does locally."""
    with partiql.connect(url, eventual=True) as db:
        yield db
        for name in db.table_names():
            db.delete_table(TableName=name)


def as_anywhere(script):
    """Without what the order of a scan decides: the example item, and which of NULL and an absent
    value stands for both under DISTINCT. Without the cautions that a free sample would settle."""
    script = re.sub(r"such as .*?(\. To|, but)", r"such as one\1", script)
    script = re.sub(r"(> SELECT DISTINCT .*\n(?:\{.*\n)*?)\{'\w+': NULL\}", r"\1{}", script)
    script = re.sub(r"(WHERE orderId = 1\n\{\}\n)\? No item read .*\n", r"\1", script)
    return re.sub(r" Check these names and types .*? other type\.", "", script)


@pytest.mark.parametrize("url", ["serve"], indirect=True)
@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.stem)
def test_golden_script(db, path):
    script = re.sub(LOCAL_ONLY, "", path.read_text("utf-8"))
    assert as_anywhere(replay(script, db)) == as_anywhere(script)


@pytest.mark.parametrize(
    ("url", "seed", "eventual"),
    [("serve", 1, False), ("serve", 2, True), ("moto", 2, True)],
    indirect=["url"],
)
def test_agrees_with_sqlite(db, url, seed, eventual):
    with partiql.connect(url, eventual=eventual) as chosen:
        differential.check_against_sqlite(chosen, seed, queries=20)


@pytest.mark.parametrize("url", ["serve"], indirect=True)
def test_values_of_every_type_mean_the_same(db):
    agreement.check_statements(db, agreement.mixed_statements(seed=1, count=150))


@pytest.mark.parametrize("url", ["moto"], indirect=True)
def test_values_of_every_type_mean_the_same_on_moto(db):
    """It compares values of different types wrongly or not at all, and has its own wording."""
    tests = [test for test in agreement.TESTS if not re.search(r"[<=>]|BETWEEN|IN \(|^@$", test)]
    changes = ["SET c = $", "SET c = @ * 2", "SET c = @ || 'x'", "REMOVE b"]
    statements = agreement.mixed_statements(1, 20, [*tests, "@ = 'a'", "@ <> 'ab'"], changes)
    agreement.check_statements(db, statements)


@pytest.mark.parametrize("kind", agreement.KEYS)
@pytest.mark.parametrize(("url", "count"), [("serve", 80), ("moto", 25)], indirect=["url"])
def test_key_ranges_hold_the_same_items(db, kind, count):
    agreement.check_key_ranges(db, kind, count)


def test_a_transaction_is_all_or_nothing(db, url):
    db.sql("CREATE TABLE pots (id NUMBER PRIMARY KEY)")
    db.sql("INSERT INTO pots (id, n) VALUES (1, 10), (2, 0), (3, 0)")
    with db.transaction():
        db.sql("UPDATE pots SET n = n - 5 WHERE id = 1 AND n >= 5")
        db.sql("DELETE FROM pots WHERE id = 3")
        db.sql("INSERT INTO pots (id, n) VALUES (4, 5)")
    with pytest.raises(partiql.TransactionCanceledException), db.transaction():
        db.sql("DELETE FROM pots WHERE id = 2")
        db.sql("INSERT INTO pots (id) VALUES (5)")
        with partiql.connect(url) as other:
            other.sql("INSERT INTO pots (id, n) VALUES (5, 1)")
    assert list(db.sql("SELECT VALUE n FROM pots ORDER BY id")) == [5, 0, 5, 1]
