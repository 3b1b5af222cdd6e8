"""Schemas: cached, never trusted too far, and waited for."""

from types import SimpleNamespace

import pytest

import partiql
from partiql.remote import catalog, rate_limit
from tests.remote.proxy import refuse, reply

pytestmark = pytest.mark.usefixtures("app")


@pytest.fixture(autouse=True)
def stopped_clock(monkeypatch):
    monkeypatch.setattr(catalog, "time", SimpleNamespace(monotonic=lambda: 1))


@pytest.fixture
def slow_ddl(backend, app, monkeypatch):
    monkeypatch.setattr(rate_limit, "pause", lambda seconds, _=None: backend.pass_time(seconds))
    with backend.simulate(delays=20):
        yield


def test_a_schema_is_cached_but_not_for_long(remote, traffic, backend, monkeypatch):
    for sk in range(28, 33):
        remote.sql(f"SELECT * FROM app WHERE pk = 'a' AND sk = {sk}")
        remote.sql(f"DELETE FROM app WHERE pk = 'a' AND sk = {sk}")
    assert len(traffic.sent("DescribeTable")) == 1
    backend.sql("CREATE INDEX by_name ON app (name STRING)")
    assert remote.sql("SELECT * FROM app.by_name WHERE name = 'a1'").rowcount == 1
    before = len(traffic.sent("DescribeTable"))
    monkeypatch.setattr(catalog, "time", SimpleNamespace(monotonic=lambda: 100))
    remote.sql("SELECT * FROM app")
    assert len(traffic.sent("DescribeTable")) == before + 1


@pytest.mark.parametrize("old_key", ["id STRING", "other NUMBER"])
def test_a_stale_schema_gives_no_wrong_answer(remote, backend, old_key):
    backend.sql("CREATE TABLE log (id NUMBER PRIMARY KEY)")
    for statement, count in {
        "SELECT * FROM pets WHERE id = 1": 1,
        "SELECT * FROM pets WHERE id IN (1, 'x')": 1,
        "SELECT * FROM pets": 2,
        "SELECT * FROM app a JOIN pets p ON p.id = a.sk": 4,
        "UPDATE pets SET n = 1 WHERE id = 1": 1,
        "UPDATE pets SET n = 1": 2,
        "DELETE FROM pets WHERE id IN (1, 2)": 2,
        "INSERT INTO pets (id) VALUES (3)": 1,
        "UPSERT INTO log SELECT COUNT(*) AS id FROM pets WHERE id = 1": 1,
    }.items():
        backend.sql(f"CREATE TABLE pets ({old_key} PRIMARY KEY)")
        remote.schema("pets")
        backend.sql("DROP TABLE pets")
        backend.sql("CREATE TABLE pets (id NUMBER PRIMARY KEY)")
        backend.sql("INSERT INTO pets (id) VALUES (1), (2)")
        assert remote.sql(statement).rowcount == count, statement
        backend.sql("DROP TABLE pets")
    assert list(backend.sql("SELECT VALUE id FROM log")) == [1]


def test_a_dropped_table_gives_no_empty_answer(remote, backend):
    remote.schema("app")
    backend.sql("DROP TABLE app")
    with pytest.raises(partiql.ResourceNotFoundException):
        remote.sql("SELECT * FROM app WHERE pk = 1")


def test_another_accounts_table_keeps_its_arn(remote, proxy, backend, app):
    arn = "arn:aws:dynamodb:us-east-1:999999999999:table/app"
    theirs = {"TableName": "app", "TableArn": arn, "TableStatus": "ACTIVE"}
    ours = backend.describe_table(TableName="app")["Table"]
    theirs |= {member: ours[member] for member in ("KeySchema", "AttributeDefinitions")}
    proxy.inject("DescribeTable", then=lambda request, forward: reply({"Table": theirs}))
    for operation in ("BatchWriteItem", "PutItem"):
        proxy.inject(operation, then=lambda request, forward: reply({}))
    item = {"pk": {"S": "a"}, "sk": {"N": "1"}}
    assert remote.load(arn, [item], replace=True) == remote.load(arn, [item]) == 1
    assert list(proxy.sent("BatchWriteItem")[0]["RequestItems"]) == [arn]
    assert proxy.sent("PutItem")[0]["TableName"] == arn


def test_our_own_table_works_under_its_arn(remote, backend, app):
    arn = backend.describe_table(TableName="app")["Table"]["TableArn"]
    items = [{"pk": {"S": "c"}, "sk": {"N": str(sk)}} for sk in range(5)]
    with backend.simulate(unprocessed=1):
        assert remote.load(arn, items, replace=True) == 5
    assert app("COUNT(*)") == 65


def test_ddl_waits_for_the_change(remote, backend, slow_ddl):
    remote.sql("CREATE TABLE slow (id STRING PRIMARY KEY)")
    assert backend.describe_table(TableName="slow")["Table"]["TableStatus"] == "ACTIVE"
    remote.sql("CREATE INDEX by_a ON slow (a STRING)")
    (index,) = backend.describe_table(TableName="slow")["Table"]["GlobalSecondaryIndexes"]
    assert index["IndexStatus"] == "ACTIVE"


def test_ddl_is_patient_with_a_description_that_lags(remote, proxy):
    proxy.inject("DescribeTable", *[refuse("ResourceNotFoundException")] * 2)
    remote.sql("CREATE TABLE slow (id STRING PRIMARY KEY)")
    assert len(proxy.sent("DescribeTable")) == 3
    proxy.inject("UpdateTable", lambda request, forward: reply({}))
    with pytest.raises(partiql.EndpointError, match="does not show"):
        remote.sql("CREATE INDEX ignored ON slow (a STRING)")


def test_create_table_waits_out_a_deletion(remote, proxy, backend):
    described = backend.describe_table(TableName="app")["Table"]
    deleting = {member: described[member] for member in ("TableName", "KeySchema")}
    still_there = reply({"Table": deleting | {"TableStatus": "DELETING"}})
    backend.sql("DROP TABLE app")
    backend.fail_next("CreateTable", "ResourceInUseException")
    proxy.inject("DescribeTable", *[lambda request, forward: still_there] * 20)
    remote.sql("CREATE TABLE IF NOT EXISTS app (id STRING PRIMARY KEY)")
    assert backend.schema("app").primary.key_names == ("id",)
