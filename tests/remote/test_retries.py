"""What is sent again after a failure, and what never is."""

import pytest

import partiql
from tests.remote.proxy import LOSSES, refuse, reply
from tests.remote.test_writes import INCREMENT, ONE, items

pytestmark = pytest.mark.usefixtures("app")

LOST = ["OutcomeUnknownError", "InternalServerError"]


@pytest.mark.parametrize(
    "code",
    [
        "ProvisionedThroughputExceededException",
        "ThrottlingException",
        "RequestLimitExceeded",
        "TransactionConflictException",
        "ReplicatedWriteConflictException",
        "LimitExceededException",
    ],
)
def test_a_busy_endpoint_is_asked_again_with_growing_waits(remote, backend, app, pauses, code):
    backend.fail_next("UpdateItem", code, times=3)
    assert remote.sql(INCREMENT).stats.write_units > 0
    assert len(pauses) == 3 and pauses == sorted(pauses)
    backend.fail_next("UpdateItem", code, times=1000)
    with pytest.raises(partiql.DynamoDBError) as caught:
        remote.sql(INCREMENT)
    assert caught.value.code == code and 30 < sum(pauses) < 45
    assert app("n", ONE) == 1


def test_http_429_is_throttling(remote, proxy, app):
    proxy.inject("UpdateItem", lambda request, forward: reply({}, 429), refuse("Slow", status=429))
    remote.sql(INCREMENT)
    assert app("n", ONE) == 1


def test_a_read_is_repeated_after_a_lost_or_damaged_reply(remote, proxy, traffic):
    for fault in LOSSES:
        proxy.inject("Query", fault, fault)
        assert remote.sql("SELECT * FROM app WHERE pk = 'a'").rowcount == 30
        assert traffic.operations() == ["Query"] * 3


def test_an_update_whose_reply_is_lost_or_damaged_is_applied_once(remote, proxy, app):
    for times, fault in enumerate(LOSSES, 1):
        proxy.inject("UpdateItem", fault)
        with pytest.raises(partiql.OutcomeUnknownError, match=r"unknown: 1 \(\{'pk': 'a'"):
            remote.sql(INCREMENT)
        assert app("n", ONE) == times


def test_forwarded_updates_are_applied_once_whatever_the_sdk_is_set_to(
    connect, backend, app, monkeypatch
):
    monkeypatch.setenv("AWS_RETRY_MODE", "standard")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "5")
    remote, statements = connect(), [{"Statement": INCREMENT}]
    calls = {
        "ExecuteStatement": lambda: remote.sql(INCREMENT, strict=True),
        "BatchExecuteStatement": lambda: remote.batch_execute_statement(Statements=statements),
    }
    for operation, call in calls.items():
        backend.fail_next(operation, "OutcomeUnknownError")
        with pytest.raises(partiql.OutcomeUnknownError):
            call()
    assert app("n", ONE) == 2


@pytest.mark.parametrize("code", LOST)
def test_a_transaction_is_repeated_with_its_token(remote, backend, app, code):
    backend.fail_next("TransactWriteItems", code, times=2, applied=True)
    backend.fail_next("TransactWriteItems", "TransactionInProgressException")
    with remote.transaction():
        remote.sql(INCREMENT)
    backend.fail_next("ExecuteTransaction", code, applied=True)
    remote.execute_transaction(TransactStatements=[{"Statement": INCREMENT}])
    assert app("n", ONE) == 2


def test_a_refusal_after_a_lost_reply_does_not_pass_for_a_failure(remote, backend, app):
    backend.fail_next("TransactWriteItems", "OutcomeUnknownError")
    backend.fail_next("TransactWriteItems", "AccessDeniedException")
    with pytest.raises(partiql.OutcomeUnknownError), remote.transaction():
        remote.sql(INCREMENT)
    assert app("n", ONE) == 1


@pytest.mark.parametrize("code", LOST)
def test_plain_puts_are_repeated(remote, backend, app, code):
    for operation, put in [
        ("PutItem", lambda: remote.sql("UPSERT INTO app (pk, sk) VALUES ('c', 1)")),
        ("PutItem", lambda: remote.sql("UPSERT INTO app (pk, sk) VALUES ('d', 1), ('d', 2)")),
        ("PutItem", lambda: remote.put_item(TableName="app", Item=items(1, "e")[0])),
        ("PutItem", lambda: remote.load("app", items(3, "f"))),
        ("BatchWriteItem", lambda: remote.load("app", items(3, "g"), replace=True)),
    ]:
        backend.fail_next(operation, code, applied=True)
        put()
    assert app("COUNT(*)") == 70


@pytest.mark.parametrize(("code", "applied"), [(LOST[0], True), (LOST[1], True), (LOST[1], False)])
def test_an_insert_of_many_items_outlasts_a_lost_reply(remote, backend, app, code, applied):
    backend.fail_next("PutItem", code, times=3, applied=applied)
    rows = remote.sql("INSERT INTO app SELECT 'c' AS pk, n AS sk FROM range(20) n RETURNING sk")
    assert (rows.rowcount, sorted(row["sk"] for row in rows)) == (20, list(range(20)))
    assert app("COUNT(*)", "pk = 'c'") == 20


def test_a_put_whose_answer_would_differ_is_not(remote, backend, traffic):
    for put in (
        lambda: remote.sql("INSERT INTO app (pk, sk) VALUES ('c', 1)"),
        lambda: remote.sql("UPSERT INTO app (pk, sk) VALUES ('a', 1) RETURNING ALL OLD *"),
        lambda: remote.put_item(TableName="app", Item=items(1)[0], ReturnValues="ALL_OLD"),
    ):
        backend.fail_next("PutItem", "OutcomeUnknownError")
        with pytest.raises(partiql.OutcomeUnknownError):
            put()
        assert traffic.operations() == ["PutItem"]


def test_a_load_that_is_cut_off_says_how_far_it_got(remote, backend, traffic, app):
    traffic.after("BatchWriteItem", lambda: backend.fail_next("BatchWriteItem", LOST[0], 100))
    with backend.simulate(unprocessed=1, seed=1), pytest.raises(partiql.EndpointError) as caught:
        remote.load("app", items(25), replace=True)
    stopped = caught.value.response["Stopped"]
    assert 0 < stopped["Written"] == 25 - len(stopped["UnknownKeys"]) < 25


@pytest.mark.parametrize("seed", [1, 2])
def test_a_copy_outlasts_all_that_aws_may_do(run, served, backend, seed):
    backend.sql("INSERT INTO app VALUE ?", [[{"pk": f"p{n}", "sk": n} for n in range(200)]])
    everything = "SELECT * FROM app ORDER BY pk, sk"
    before = list(backend.sql(everything))
    troubles = {"throttle": 0.2, "unprocessed": 0.3, "errors": 0.05, "lost_replies": 0.05}
    with backend.simulate(**troubles, short_pages=True, shuffle=True, seed=seed):
        assert run("copy", served, "shop.db", "app").status == 0
        backend.sql("DELETE FROM app")
        assert run("copy", "shop.db", served, "app", "--replace").status == 0
    assert list(backend.sql(everything)) == before
