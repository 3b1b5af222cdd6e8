"""BEGIN to COMMIT is one TransactWriteItems, or is refused before anything is written."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

import partiql
from partiql import dbapi

pytestmark = pytest.mark.usefixtures("app")

ONE = "pk = 'a' AND sk = 1"
INCREMENT = f"UPDATE app SET n = n + 1 WHERE {ONE}"
READS = {"GetItem", "BatchGetItem", "Query", "Scan"}


def test_the_writes_go_as_one_request(remote, traffic, app):
    remote.sql("BEGIN")
    assert next(remote.sql(f"{INCREMENT} RETURNING MODIFIED NEW *")) == {"n": 1}
    assert remote.sql("DELETE FROM app WHERE pk = 'b' AND sk < 10").rowcount == 10
    assert remote.sql("DELETE FROM app WHERE pk = 'none' AND sk = 1").rowcount == 0
    assert remote.load("app", [{"pk": {"S": "c"}, "sk": {"N": "1"}}]) == 1
    assert remote.sql("SELECT * FROM app WHERE pk = 'a' AND sk > 1").rowcount == 28
    assert set(traffic.operations()) <= READS
    remote.sql("COMMIT")
    assert traffic.operations() == ["TransactWriteItems"]
    assert app("[COUNT(*), SUM(n)]") == [51, 1]


def test_what_cannot_be_one_request_is_refused(remote, traffic, app):
    refused = {
        INCREMENT: "an item twice",
        f"SELECT * FROM app WHERE {ONE}": "read its own write",
        "SELECT * FROM app WHERE pk = 'a'": "read its own write",
        "SELECT * FROM app.by_kind WHERE kind = 'k0'": "read its own write",
        "DELETE FROM app WHERE n = 1": "read its own write",
        "DROP TABLE app": "include DeleteTable",
        "CREATE INDEX by_n ON app (n NUMBER)": "include UpdateTable",
    }
    many = [{"pk": "c", "sk": sk} for sk in range(100)]
    large = [item | {"text": "x" * 400_000} for item in many[:11]]
    with remote.transaction():
        remote.sql(INCREMENT)
        for statement, reason in refused.items():
            with pytest.raises(partiql.ValidationException, match=reason):
                remote.sql(statement)
        for items, reason in ((many, "more than 100 items"), (large, "more than 4 MB")):
            with pytest.raises(partiql.ValidationException, match=reason):
                remote.sql("INSERT INTO app VALUE ?", [items])
        with pytest.raises(partiql.ValidationException, match="include ExecuteStatement"):
            remote.execute_statement(INCREMENT)
        with pytest.raises(partiql.ValidationException, match="read its own write"):
            remote.scan(TableName="app")
        assert set(traffic.operations()) <= READS
    assert app("[COUNT(*), SUM(n)]") == [60, 1]


def test_a_change_by_someone_else_cancels_it(remote, backend, app):
    remote.sql("BEGIN")
    remote.sql("DELETE FROM app WHERE pk = 'b'")
    remote.sql(INCREMENT)
    backend.sql(INCREMENT)
    with pytest.raises(partiql.TransactionCanceledException) as caught:
        remote.sql("COMMIT")
    assert "{'pk': 'a', 'sk': 1} in app has changed" in caught.value.hint
    assert not remote.in_transaction
    assert app("[COUNT(*), SUM(n)]") == [60, 1]


def test_blocks_nest_and_belong_to_their_thread(remote, app):
    with remote.transaction(), ThreadPoolExecutor(1) as other:
        remote.sql(INCREMENT)
        with suppress(KeyError), remote.transaction():
            remote.sql("DELETE FROM app WHERE pk = 'b'")
            raise KeyError
        read = other.submit(remote.sql, f"SELECT VALUE n FROM app WHERE {ONE}")
        assert list(read.result()) == [0]
    assert app("[COUNT(*), SUM(n)]") == [60, 1]


def test_a_transaction_belongs_to_its_task(remote, app):
    async def fail_slowly():
        with suppress(KeyError), remote.transaction():
            remote.sql(INCREMENT)
            await asyncio.sleep(0)
            raise KeyError

    async def insert():
        assert not remote.in_transaction
        remote.sql("INSERT INTO app (pk, sk) VALUES ('c', 1)")

    async def both():
        await asyncio.gather(fail_slowly(), insert())

    asyncio.run(both())
    assert app("[COUNT(*), SUM(n)]") == [61, 0]


def test_a_transaction_belongs_to_its_connection(remote, app):
    first, second = dbapi.connect(remote), dbapi.connect(remote)
    first.cursor().execute(INCREMENT)
    second.cursor().execute("DELETE FROM app WHERE pk = 'b'")
    second.commit()
    assert app("[COUNT(*), SUM(n)]") == [30, 0]
    first.rollback()
    assert app("[COUNT(*), SUM(n)]") == [30, 0]


KEY = {"pk": {"S": "a"}, "sk": {"N": "1"}}
READS_OF_N = [
    lambda db: list(db.sql(f"SELECT n FROM app WHERE {ONE}")),
    lambda db: list(db.sql(f"SELECT * FROM app WHERE {ONE}")),
    lambda db: list(db.sql("SELECT SUM(n) FROM app")),
    lambda db: list(db.sql("SELECT COUNT(*) FROM app WHERE n = 0")),
    lambda db: list(db.sql("SELECT COUNT(*) FROM app WHERE n > 0")),
    lambda db: list(db.sql("SELECT sk FROM app WHERE pk = 'a' AND n % 2 = 1")),
    lambda db: list(db.sql("SELECT n FROM app WHERE pk = 'a' AND rank = -1")),
    lambda db: list(db.sql("SELECT sk FROM app.by_kind WHERE kind = 'k1' AND n > 0")),
    lambda db: list(db.sql(f"SELECT n FROM app WHERE {ONE}", strict=True)),
    lambda db: db.get_item(TableName="app", Key=KEY, ProjectionExpression="n"),
    lambda db: db.batch_get_item(RequestItems={"app": {"Keys": [KEY]}}),
    lambda db: db.transact_get_items(TransactItems=[{"Get": {"TableName": "app", "Key": KEY}}]),
]


@pytest.mark.parametrize("when", ["before the write", "before the commit", "never"])
def test_what_was_read_of_an_item_is_a_condition_of_its_write(remote, backend, app, when):
    for read in READS_OF_N:
        backend.sql("UPDATE app SET n = 0")
        remote.sql("BEGIN")
        read(remote)
        if when == "before the write":
            backend.sql(INCREMENT)
        remote.sql(f"UPDATE app SET n = 10 WHERE {ONE}")
        if when == "before the commit":
            backend.sql(INCREMENT)
        with suppress(partiql.TransactionCanceledException):
            remote.sql("COMMIT")
        assert app("n", ONE) == (10 if when == "never" else 1), READS_OF_N.index(read)


def test_a_read_that_lags_cancels_it(remote, backend, app):
    with backend.simulate(lag=60), pytest.raises(partiql.TransactionCanceledException):
        backend.sql(INCREMENT)
        with remote.transaction():
            assert remote.get_item(TableName="app", Key=KEY)["Item"]["n"] == {"N": "0"}
            remote.sql(f"UPDATE app SET n = 10 WHERE {ONE}")
    assert app("n", ONE) == 1


def test_what_a_write_returns_has_been_read(remote, backend, app):
    with pytest.raises(partiql.TransactionCanceledException), remote.transaction():
        item = next(remote.sql(f"DELETE FROM app WHERE {ONE} RETURNING ALL OLD *"))
        remote.sql("INSERT INTO app VALUE ?", [item | {"pk": "moved"}])
        backend.sql(INCREMENT)
    assert app("[COUNT(*), SUM(n)]") == [60, 1]


def test_what_was_not_read_or_not_written_may_change(remote, backend, app):
    with remote.transaction():
        list(remote.sql("SELECT n FROM app WHERE pk = 'a'"))
        backend.sql(f"UPDATE app SET name = 'x' WHERE {ONE}")
        remote.sql(f"UPDATE app SET n = 10 WHERE {ONE}")
        backend.sql("UPDATE app SET n = 1 WHERE pk = 'a' AND sk = 2")
    assert app("[n, name]", ONE) == [10, "x"]


@pytest.mark.parametrize(
    "read",
    [
        "SELECT * FROM app WHERE pk = 'a' AND sk = 30",
        "SELECT sk FROM app WHERE pk = 'a' ORDER BY sk DESC LIMIT 1",
        "SELECT COUNT(*) FROM app",
    ],
)
def test_an_absence_that_was_read_is_a_condition_too(remote, backend, app, read):
    with pytest.raises(partiql.TransactionCanceledException), remote.transaction():
        list(remote.sql(read))
        backend.sql("INSERT INTO app (pk, sk, n) VALUES ('a', 30, 1)")
        remote.sql("UPSERT INTO app (pk, sk, n) VALUES ('a', 30, 2)")
    assert app("n", "sk = 30") == 1


def test_a_query_says_nothing_of_the_items_past_its_limit(remote, app):
    with remote.transaction():
        list(remote.sql("SELECT n FROM app WHERE pk = 'a' ORDER BY sk DESC LIMIT 1"))
        remote.sql(INCREMENT)
    assert app("n", ONE) == 1


def test_an_attribute_added_after_the_whole_item_was_read_cancels_it(remote, backend, app):
    with pytest.raises(partiql.TransactionCanceledException), remote.transaction():
        item = next(remote.sql(f"SELECT * FROM app WHERE {ONE}"))
        remote.sql("INSERT INTO app VALUE ?", [item | {"pk": "moved"}])
        remote.sql(f"DELETE FROM app WHERE {ONE}")
        backend.sql(f"UPDATE app SET note = 'new' WHERE {ONE}")
    assert app("note", ONE) == "new"


@pytest.mark.parametrize("change", [{"n": 5, "new": 1}, {}])
def test_an_attribute_added_at_the_last_moment_outlasts_a_put(
    remote, backend, traffic, app, change
):
    with remote.transaction():
        item = next(remote.sql(f"SELECT * FROM app WHERE {ONE}")) | change
        if change:
            del item["name"]
        assert list(remote.sql("UPSERT INTO app VALUE ? RETURNING ALL NEW *", [item])) == [item]
        # That is after the commit has read the item for the last time.
        traffic.after("GetItem", lambda: backend.sql(f"UPDATE app SET note = 1 WHERE {ONE}"))
    assert list(backend.sql(f"SELECT * FROM app WHERE {ONE}")) == [item | {"note": 1}]


def test_any_thread_joins_through_the_handle(remote, app):
    with remote.transaction() as tx, ThreadPoolExecutor(1) as other:
        other.submit(tx.sql, INCREMENT).result()
        assert app("n", ONE) == 0
    assert app("n", ONE) == 1


def test_a_wide_item_keeps_to_the_limits_of_a_condition(remote, backend, app):
    names = [f"a{number}" for number in range(400)]
    backend.sql("UPSERT INTO app VALUE ?", [{"pk": "a", "sk": 1, **dict.fromkeys(names, 1)}])
    with remote.transaction():
        list(remote.sql(f"SELECT * FROM app WHERE {ONE}"))
        remote.sql(f"UPDATE app SET n = 1 WHERE {ONE}")
    assert app("n", ONE) == 1
    with pytest.raises(partiql.ValidationException, match="so many"), remote.transaction():
        list(remote.sql(f"SELECT {', '.join(names)} FROM app WHERE {ONE}"))
        remote.sql(INCREMENT)


@pytest.mark.parametrize("first", ["BEGIN", "SELECT * FROM app WHERE pk = 'b'", "SHOW TABLES"])
def test_a_connection_that_reads_and_then_writes_loses_no_update(remote, backend, app, first):
    connection = dbapi.connect(remote)
    cursor = connection.execute(first)
    (n,) = cursor.execute(f"SELECT n FROM app WHERE {ONE}").fetchone()
    backend.sql(INCREMENT)
    cursor.execute(f"UPDATE app SET n = ? WHERE {ONE}", [n + 10])
    with pytest.raises(dbapi.Error):
        connection.commit()
    assert app("n", ONE) == 1


def test_a_connection_that_has_only_read_is_free_to_do_anything(remote, app):
    connection, select = dbapi.connect(remote), f"SELECT n FROM app WHERE {ONE}"
    connection.execute(select)
    connection.execute("CREATE TABLE copy AS SELECT * FROM app WHERE sk = 1")
    with remote.transaction():
        connection.execute(INCREMENT)
    connection.execute("BEGIN")
    connection.execute(INCREMENT)
    connection.execute("COMMIT")
    assert connection.execute(select).fetchall() == [(2,)]
    connection.autocommit = True
    connection.execute(INCREMENT)
    connection.close()
    assert app("n", ONE) == 3


def test_a_read_only_connection_still_counts_at_the_endpoint(url, traffic):
    with closing(dbapi.connect(url, read_only=True)) as connection:
        assert connection.execute("SELECT COUNT(*) FROM app").fetchall() == [(60,)]
    assert {request["Select"] for request in traffic.sent("Scan")} == {"COUNT"}
