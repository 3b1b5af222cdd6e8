"""What writes send, and how a statement that stops accounts for them."""

import signal
import threading

import pytest

import partiql
from tests.remote.proxy import lose_reply, refuse, throttle

pytestmark = pytest.mark.usefixtures("app")

ONE = "pk = 'a' AND sk = 1"
INCREMENT = f"UPDATE app SET n = n + 1 WHERE {ONE}"


def items(count, pk="new"):
    return [{"pk": {"S": pk}, "sk": {"N": str(sk)}} for sk in range(count)]


def test_what_can_be_checked_is_refused_before_the_first_write(remote, traffic, backend):
    backend.sql("UPDATE app SET m = {} WHERE pk = 'a'")
    for statement in (
        "UPDATE app SET m.k = 1",
        "UPDATE app SET n = 1 / (sk - 29)",
        "UPDATE app SET kind = CASE WHEN sk = 29 THEN 1 ELSE 'k' END",
        "INSERT INTO app (pk, sk) VALUES ('c', 1), ('c', 'two')",
        "INSERT INTO app (pk, sk) VALUES ('c', 1), ('c', 1)",
        "INSERT INTO app (pk, sk) VALUES ('c', 1), ('a', 1)",
    ):
        with pytest.raises((partiql.ValidationException, partiql.DuplicateItemException)):
            remote.sql(statement)
        assert set(traffic.operations()) <= {"Scan", "BatchGetItem"}, statement


@pytest.mark.parametrize("fault", [refuse("AccessDeniedException"), lose_reply])
def test_a_stopped_statement_says_how_far_it_got(remote, proxy, backend, app, fault):
    proxy.inject("UpdateItem", *[None] * 5, fault, then=throttle)
    with pytest.raises(partiql.DynamoDBError, match="Items written: 5 of 60") as caught:
        remote.sql("UPDATE app SET n = n + 1")
    stopped = caught.value.response["Stopped"]
    assert len(stopped["UnknownKeys"]) == (fault is lose_reply)
    assert app("SUM(n)") == 5 + len(stopped["UnknownKeys"])
    untouched = backend.sql("SELECT pk, sk FROM app WHERE n = 0").items()
    assert sorted(stopped["UnwrittenKeys"], key=str) == sorted(untouched, key=str)


def test_ctrl_c_waits_for_the_writes_under_way_and_counts_them(connect, app):
    def interrupt(activity, *_):
        if activity == "writing":
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt) as caught:
        connect(progress=interrupt).sql("UPDATE app SET n = n + 1")
    (account,) = caught.value.__notes__
    assert account.startswith(f"Items written: {app('SUM(n)')} of 60")
    assert "unknown" not in account


def test_ctrl_c_during_one_write_leaves_its_outcome_unknown(remote, proxy):
    interrupted = threading.Event()

    def interrupt(request, forward):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        interrupted.wait(30)

    proxy.inject("UpdateItem", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        remote.sql(INCREMENT)
    interrupted.set()
    assert "outcome unknown: 1 ({'pk': 'a', 'sk': 1})" in caught.value.__notes__[-1]


def test_the_last_item_with_a_key_wins(remote, app):
    remote.sql("UPSERT INTO app (pk, sk, n) VALUES ('a', 1, 7), ('c', 1, 0), ('a', 1, 8)")
    assert app("n", ONE) == 8
    versions = [{**items(2, "a")[1], "n": {"N": str(n)}} for n in range(4)]
    assert remote.load("app", versions, replace=True) == 4
    assert app("n", ONE) == 3


def test_a_load_replaces_nothing_unless_asked(remote, app):
    with pytest.raises(partiql.DuplicateItemException):
        remote.load("app", items(2, "a"))
    assert app("name", ONE) == "a1"


def test_read_only_sends_no_write(connect, traffic):
    remote, delete = connect(read_only=True), f"DELETE FROM app WHERE {ONE}"
    select = {"Statement": f"-- a comment\nselect * FROM app WHERE {ONE}"}
    for attempt in (
        lambda: remote.sql(delete),
        lambda: remote.sql(delete, strict=True),
        lambda: remote.sql("DELETE FROM app"),
        lambda: remote.sql("DROP TABLE app"),
        lambda: remote.load("app", items(1)),
        lambda: remote.put_item(TableName="app", Item=items(1)[0]),
        lambda: remote.execute_statement(f"/* SELECT */ {delete}"),
        lambda: remote.batch_execute_statement(Statements=[select, {"Statement": delete}]),
    ):
        with pytest.raises(partiql.ReadOnlyError):
            attempt()
    assert traffic.operations() == []
    assert remote.execute_transaction(TransactStatements=[select])["Responses"][0]["Item"]


def test_a_batch_is_cut_by_its_size_on_the_wire(remote, proxy, app):
    large = [item | {"text": {"S": "я" * 120_000}} for item in items(30)]
    assert remote.load("app", large, replace=True) == 30
    sizes = [int(entry.headers["Content-Length"]) for entry in proxy.log]
    assert 15_000_000 < max(sizes) < 16_000_000


def test_a_value_that_differs_each_time_is_returned_as_it_was_stored(remote, app):
    for where in (ONE, "pk = 'a' AND sk BETWEEN 1 AND 1"):
        row = next(remote.sql(f"UPDATE app SET name = uuid() WHERE {where} RETURNING ALL NEW *"))
        assert row["name"] == app("name", ONE)


def test_a_new_table_is_filled_without_a_look_for_taken_keys(remote, backend, traffic):
    remote.sql("CREATE TABLE copy AS SELECT * FROM app WHERE pk = 'a'")
    assert set(traffic.operations()) == {"Query", "CreateTable", "PutItem"}
    assert backend.sql("SELECT * FROM copy").rowcount == 30


def test_filling_a_new_table_overwrites_nothing(remote, backend, traffic):
    theirs = "INSERT INTO copy (pk, sk, n) VALUES ('a', 3, 99)"
    traffic.after("CreateTable", lambda: backend.sql(theirs))
    with pytest.raises(partiql.DuplicateItemException, match="written: 29 of 30"):
        remote.sql("CREATE TABLE copy AS SELECT * FROM app WHERE pk = 'a'")
    assert list(backend.sql("SELECT VALUE n FROM copy WHERE sk = 3")) == [99]
