"""`max_rcu`, `max_wcu`, and tables with little capacity."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event
from types import SimpleNamespace

import pytest

from partiql.remote import rate_limit
from tests.remote.proxy import altered


def create(backend, items=(), read_units=1000, write_units=1000):
    backend.create_table(
        TableName="big",
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "N"}],
        ProvisionedThroughput={"ReadCapacityUnits": read_units, "WriteCapacityUnits": write_units},
    )
    backend.load("big", items)


def sized(count, kilobytes):
    """Items that cost that many write units."""
    text = {"S": "x" * (kilobytes * 1024 - 100)}
    return [{"id": {"N": str(number)}, "text": text} for number in range(count)]


@pytest.fixture
def stopped_clock(monkeypatch):
    """Each pause is then the time, from the start, at which its request goes."""
    monkeypatch.setattr(rate_limit, "time", SimpleNamespace(monotonic=lambda: 0))


@pytest.fixture
def passing_time(monkeypatch, backend):
    """Pauses earn capacity. Four may run side by side, so each counts for a quarter."""
    monkeypatch.setattr(rate_limit, "pause", lambda seconds, _=None: backend.pass_time(seconds / 4))


def test_a_scan_of_6_mb_ends_at_25_read_units(remote, backend, traffic, passing_time):
    create(backend, sized(600, 10), read_units=25)
    with backend.simulate(capacity=True):
        assert remote.sql("SELECT id FROM big").rowcount == 600
    assert min(request.get("Limit", 100) for request in traffic.sent("Scan")) < 10


def test_a_load_ends_at_5_write_units(remote, backend, monkeypatch):
    monkeypatch.setattr(rate_limit, "pause", lambda seconds, _=None: backend.pass_time(seconds))
    create(backend, write_units=5)
    with backend.simulate(capacity=True):
        assert remote.load("big", sized(40, 10), replace=True) == 40
    assert backend.sql("SELECT id FROM big").rowcount == 40


def test_throttling_cuts_the_requests_under_way_until_they_succeed():
    limiter, stop = rate_limit.RateLimiter(), Event()
    stop.set()

    def enter():
        with limiter.slot(stop):
            pass

    with limiter.slot(stop), ThreadPoolExecutor(1) as other:
        for _ in range(4):
            other.submit(enter).result()
            limiter.slow_down()
        assert isinstance(other.submit(enter).exception(), rate_limit.Cancelled)
        limiter.speed_up()
        limiter.speed_up()
        other.submit(enter).result()


def test_max_rcu_pays_for_each_page_before_the_next(connect, proxy, app, pauses, stopped_clock):
    costly = altered(lambda answer: answer.body["ConsumedCapacity"].update(CapacityUnits=40))
    proxy.inject("Scan", then=costly)
    assert next(connect(max_rcu=20).sql("SELECT VALUE COUNT(*) FROM app")) == 60
    assert [request["Limit"] for request in proxy.sent("Scan")][:3] == [20, 10, 5]
    assert pauses[:3] == pytest.approx([0, 2, 4])


def test_max_rcu_sizes_the_first_page_by_the_average_item(connect, backend, traffic):
    create(backend, sized(10, 40))
    assert connect(max_rcu=20).sql("SELECT id FROM big").rowcount == 10
    assert traffic.sent("Scan")[0]["Limit"] == 2


def test_max_wcu_spaces_batches_of_a_second_each(connect, backend, pauses, stopped_clock):
    create(backend)
    assert connect(max_wcu=10).load("big", sized(20, 2), replace=True) == 20
    assert sorted(pauses) == pytest.approx([0, 1, 2, 3])


@pytest.mark.parametrize(
    "write",
    [
        lambda db: db.load("big", sized(8, 100)[4:]),
        lambda db: db.load("big", sized(4, 100), replace=True),
        lambda db: db.sql("UPDATE big SET n = 1"),
        lambda db: db.sql("DELETE FROM big WHERE id IN (0, 1, 2, 3)"),
    ],
)
def test_max_wcu_holds_from_the_first_item(connect, backend, pauses, stopped_clock, write):
    create(backend, sized(4, 100))
    write(connect(max_wcu=50))
    assert sorted(pauses) == pytest.approx([1, 3, 5, 7])
