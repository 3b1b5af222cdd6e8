"""BEGIN to COMMIT is one TransactWriteItems, or is refused before anything is written."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import partiql
from tests.remote.proxy import lose_reply, refuse

pytestmark = pytest.mark.usefixtures("app")

ONE = "pk = 'a' AND sk = 1"
INCREMENT = f"UPDATE app SET n = n + 1 WHERE {ONE}"
READS = {"GetItem", "BatchGetItem", "Query", "Scan"}


def test_the_writes_go_as_one_request(remote, proxy, app):
    remote.sql("BEGIN")
    assert next(remote.sql(f"{INCREMENT} RETURNING MODIFIED NEW *")) == {"n": 1}
    assert remote.sql("DELETE FROM app WHERE pk = 'b' AND sk < 10").rowcount == 10
    assert remote.sql("DELETE FROM app WHERE pk = 'none' AND sk = 1").rowcount == 0
    assert remote.load("app", [{"pk": {"S": "c"}, "sk": {"N": "1"}}]) == 1
    assert remote.sql("SELECT * FROM app WHERE pk = 'a' AND sk > 1").rowcount == 28
    assert set(proxy.operations()) <= READS
    remote.sql("COMMIT")
    assert proxy.operations() == ["TransactWriteItems"]
    assert app("[COUNT(*), SUM(n)]") == [51, 1]


def test_what_cannot_be_one_request_is_refused(remote, proxy, app):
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
        assert set(proxy.operations()) <= READS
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


def test_a_throttled_or_lost_commit_is_repeated_with_one_token(remote, proxy, app):
    reasons = [{"Code": "ThrottlingError"}]
    throttled = refuse("TransactionCanceledException", CancellationReasons=reasons)
    proxy.inject("TransactWriteItems", throttled, lose_reply)
    with remote.transaction():
        remote.sql(INCREMENT)
    tokens = [request["ClientRequestToken"] for request in proxy.sent("TransactWriteItems")]
    assert tokens == tokens[:1] * 3
    assert app("n", ONE) == 1
