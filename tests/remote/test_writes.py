"""Writes under races and faults: never twice, never unconditioned, and accounted for."""

import signal
import threading

import pytest

import partiql
from partiql.remote import rate_limit
from tests.remote.proxy import LOSSES, after, lose_reply, process_only, refuse, throttle

pytestmark = pytest.mark.usefixtures("app")

ONE = "pk = 'a' AND sk = 1"
INCREMENT = f"UPDATE app SET n = n + 1 WHERE {ONE}"


def items(count, pk="new"):
    return [{"pk": {"S": pk}, "sk": {"N": str(sk)}} for sk in range(count)]


def test_a_throttled_write_is_repeated_with_growing_waits(remote, proxy, app, pauses):
    proxy.inject("UpdateItem", throttle, refuse("ThrottlingException"), throttle)
    assert remote.sql(INCREMENT).stats.write_units > 0
    assert app("n", ONE) == 1
    assert len(pauses) == 3 and pauses == sorted(pauses)
    proxy.inject("UpdateItem", then=throttle)
    with pytest.raises(partiql.ProvisionedThroughputExceededException):
        remote.sql(INCREMENT)


def test_a_write_whose_reply_is_lost_is_applied_once(remote, proxy, app):
    for times, fault in enumerate(LOSSES, 1):
        proxy.inject("UpdateItem", fault)
        with pytest.raises(partiql.OutcomeUnknownError, match=r"unknown: 1 \(\{'pk': 'a'"):
            remote.sql(INCREMENT)
        assert app("n", ONE) == times


def test_forwarded_writes_are_applied_once_whatever_the_sdk_is_set_to(
    connect, proxy, app, monkeypatch
):
    monkeypatch.setenv("AWS_RETRY_MODE", "standard")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "5")
    remote, statements = connect(), [{"Statement": INCREMENT}]
    calls = {
        "ExecuteStatement": lambda: remote.sql(INCREMENT, strict=True),
        "BatchExecuteStatement": lambda: remote.batch_execute_statement(Statements=statements),
    }
    for operation, call in calls.items():
        proxy.inject(operation, lose_reply)
        with pytest.raises(partiql.OutcomeUnknownError):
            call()
    proxy.inject("ExecuteTransaction", lose_reply)
    remote.execute_transaction(TransactStatements=statements)
    assert app("n", ONE) == 3


def test_a_computed_write_starts_again_if_the_item_changed(remote, proxy, backend, app):
    race = after(lambda: backend.sql(INCREMENT))
    proxy.inject("UpdateItem", race)
    remote.sql(f"UPDATE app SET n = (n + 1) * 10 WHERE {ONE}")
    assert app("n", ONE) == 20
    proxy.inject("UpdateItem", then=race)
    with pytest.raises(partiql.TransactionConflictException, match="was not written"):
        remote.sql(f"UPDATE app SET n = n * 0 WHERE {ONE}")


def test_a_condition_that_only_we_can_test_still_guards_the_write(remote, proxy, backend, app):
    proxy.inject("DeleteItem", after(lambda: backend.sql(f"UPDATE app SET name = 'x' WHERE {ONE}")))
    with pytest.raises(partiql.ConditionalCheckFailedException):
        remote.sql(f"DELETE FROM app WHERE {ONE} AND name LIKE '%1'")
    assert app("name", ONE) == "x"


def test_items_that_no_longer_match_are_skipped_and_counted(remote, proxy, backend, app):
    def interfere(request, forward):
        answer = forward(request)
        backend.sql("DELETE FROM app WHERE pk = 'a' AND sk = 0")
        backend.sql("UPDATE app SET n = 100 WHERE pk = 'a' AND sk = 1")
        backend.sql("UPDATE app SET locked = true WHERE pk = 'a' AND sk = 2")
        backend.sql("UPDATE app SET name = 'unread' WHERE pk = 'a' AND sk = 3")
        return answer

    proxy.inject("Query", interfere)
    result = remote.sql("UPDATE app SET n = n + 1 WHERE pk = 'a' AND locked IS MISSING")
    assert (result.rowcount, result.stats.items_skipped) == (28, 2)
    assert app("[COUNT(*), SUM(n)]", "pk = 'a'") == [29, 128]
    assert app("name", "pk = 'a' AND sk = 3") == "unread"


def test_what_can_be_checked_is_refused_before_the_first_write(remote, proxy, backend):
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
        assert set(proxy.operations()) <= {"Scan", "BatchGetItem"}, statement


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


def test_a_load_sends_unprocessed_items_again(remote, proxy, app):
    proxy.inject("BatchWriteItem", process_only(0), throttle, then=process_only(10))
    assert remote.load("app", items(60), replace=True) == 60
    assert app("COUNT(*)", "pk = 'new'") == 60


def test_a_load_that_is_cut_off_says_how_far_it_got(remote, proxy, app):
    proxy.inject("BatchWriteItem", process_only(10), then=lose_reply)
    with pytest.raises(partiql.OutcomeUnknownError, match="written: 10; outcome unknown: 15"):
        remote.load("app", items(25), replace=True)
    assert proxy.operations() == ["BatchWriteItem"] * 9


def test_a_load_replaces_nothing_unless_asked(remote, app):
    with pytest.raises(partiql.DuplicateItemException):
        remote.load("app", items(2, "a"))
    assert app("name", ONE) == "a1"


def test_max_wcu_spaces_the_writes(connect, pauses, monkeypatch):
    monkeypatch.setattr(rate_limit, "monotonic", lambda: 0)
    assert connect(max_wcu=10).load("app", items(40), replace=True) == 40
    assert sorted(pauses) == pytest.approx([0, 1, 2, 3])


def test_read_only_sends_no_write(connect, proxy):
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
    assert proxy.operations() == []
    assert remote.execute_transaction(TransactStatements=[select])["Responses"][0]["Item"]
