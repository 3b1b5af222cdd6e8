"""Beside other writers, no update is lost and no matching item is passed over."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import partiql

pytestmark = pytest.mark.usefixtures("app")

ONE = "pk = 'a' AND sk = 1"
INCREMENT = f"UPDATE app SET n = n + 1 WHERE {ONE}"
INCREMENTS = [
    f"UPDATE app SET n = (SELECT MAX(n) FROM app WHERE pk = 'a') + 1 WHERE {ONE}",
    f"UPDATE app SET n = (SELECT n FROM app WHERE {ONE}) + 1 WHERE pk = 'a' AND sk IN (1, 99)",
    f"UPSERT INTO app SELECT pk, sk, n + 1 AS n FROM app WHERE {ONE}",
    "UPDATE app SET n = n + 1 WHERE pk = 'a' AND sk IN (1)",
    "UPDATE app SET n = n * 1 + 1 WHERE pk = 'a' AND sk IN (1, 99)",
    f"UPDATE app SET n = n * 1 + 1 WHERE {ONE}",
    "UPDATE app a SET n = b.n + 1 FROM app b"
    " WHERE a.pk = 'a' AND a.sk = 1 AND b.pk = a.pk AND b.sk = a.sk",
    f"INSERT INTO app SELECT pk, sk, n + 1 AS n FROM app WHERE {ONE}"
    " ON CONFLICT DO UPDATE SET n = excluded.n",
]
READS = ("GetItem", "BatchGetItem", "Query", "Scan")


def select_then_update(db):
    while True:
        with suppress(partiql.TransactionCanceledException):
            with db.transaction():
                n = next(db.sql(f"SELECT VALUE n FROM app WHERE {ONE}"))
                db.sql(f"UPDATE app SET n = ? WHERE {ONE}", [n + 1])
            return


def test_every_acknowledged_increment_counts(remote, app):
    def increment(statement):
        with suppress(partiql.TransactionConflictException):
            remote.sql(statement) if statement else select_then_update(remote)
            return 1
        return 0

    with ThreadPoolExecutor(4) as pool:
        acknowledged = sum(pool.map(increment, [*INCREMENTS, None] * 6))
    assert app("n", ONE) == acknowledged > 40


@pytest.mark.parametrize("statement", INCREMENTS)
def test_a_statement_starts_again_if_what_it_read_changes(remote, backend, traffic, app, statement):
    theirs = []
    for operation in READS:
        traffic.after(operation, lambda: theirs.append(backend.sql(INCREMENT)), times=2)
    assert remote.sql(statement).rowcount == 1
    assert app("n", ONE) == len(theirs) + 1


def test_a_write_that_always_loses_gives_up(remote, backend, traffic, app):
    traffic.after("GetItem", lambda: backend.sql(INCREMENT), times=100)
    with pytest.raises(partiql.TransactionConflictException, match="was not written"):
        remote.sql(f"UPDATE app SET name = n * 0 WHERE {ONE}")
    assert app("name", ONE) == "a1"


@pytest.mark.parametrize("verb", ["INSERT", "UPSERT"])
def test_a_key_that_was_read_as_free_is_not_overwritten(remote, backend, traffic, app, verb):
    next_key = f"{verb} INTO app SELECT 'a' AS pk, MAX(sk) + 1 AS sk FROM app WHERE pk = 'a'"
    traffic.after("Query", lambda: backend.sql(next_key))
    remote.sql(next_key)
    assert app("MAX(sk)") == 31


def test_an_item_that_a_filter_left_out_was_read_too(remote, backend, traffic, app):
    traffic.after("Query", lambda: backend.sql(INCREMENT))
    count = "SELECT COUNT(*) FROM app WHERE pk = 'a' AND n > 0"
    remote.sql(f"UPDATE app SET n = ({count}) + 10 WHERE {ONE}")
    assert app("n", ONE) == 11


def test_a_copy_of_a_whole_item_keeps_an_attribute_added_meanwhile(remote, backend, traffic, app):
    traffic.after("GetItem", lambda: backend.sql(f"UPDATE app SET note = 'new' WHERE {ONE}"))
    remote.sql("UPSERT INTO app SELECT x.*, 1 AS copied FROM app x WHERE pk = 'a' AND name = 'a1'")
    assert app("[note, copied]", ONE) == ["new", 1]


def test_a_condition_that_only_we_can_test_still_guards_the_write(remote, traffic, backend, app):
    traffic.after("GetItem", lambda: backend.sql(f"UPDATE app SET name = 'x' WHERE {ONE}"))
    with pytest.raises(partiql.ConditionalCheckFailedException):
        remote.sql(f"DELETE FROM app WHERE {ONE} AND name LIKE '%1'")
    assert app("name", ONE) == "x"


@pytest.mark.parametrize("value", ["n + 1", "n * 1 + 1"])
def test_a_changed_item_is_written_if_it_still_matches(remote, traffic, backend, app, value):
    def interfere():
        backend.sql("DELETE FROM app WHERE pk = 'a' AND sk = 0")
        backend.sql("UPDATE app SET n = 100 WHERE pk = 'a' AND sk = 1")
        backend.sql("UPDATE app SET rank = 1 WHERE pk = 'a' AND sk = 2")
        backend.sql("UPDATE app SET rank = -99, name = 'unread' WHERE pk = 'a' AND sk = 3")

    traffic.after("Query", interfere)
    result = remote.sql(f"UPDATE app SET n = {value} WHERE pk = 'a' AND rank + 0 <= 0")
    assert (result.rowcount, result.stats.items_skipped) == (28, 2)
    assert app("[COUNT(*), SUM(n)]", "pk = 'a'") == [29, 128]
    assert app("[n, name]", "pk = 'a' AND sk = 3") == [1, "unread"]


def test_a_subquery_that_is_still_true_does_not_stop_a_retry(remote, traffic, backend, app):
    traffic.after("BatchGetItem", lambda: backend.sql(INCREMENT))
    chosen = "SELECT sk FROM app WHERE pk = 'a' AND kind = 'k1'"
    text = f"UPDATE app SET n = n * 1 + 1 WHERE pk = 'a' AND sk IN ({chosen})"
    assert remote.sql(text).rowcount == 10
    assert app("SUM(n)") == 11


def test_items_that_stay_unwritten_are_named(remote, traffic, backend, app):
    for operation in READS:
        traffic.after(operation, lambda: backend.sql(INCREMENT), times=100)
    with pytest.raises(partiql.TransactionConflictException) as caught:
        remote.sql("UPDATE app SET copy = n * 2 WHERE pk = 'a'")
    assert "written: 29 of 30; not written: 1 ({'pk': 'a', 'sk': 1})" in str(caught.value)
    assert app("COUNT(copy)") == 29


def test_a_value_from_a_stale_source_is_never_written(remote, traffic, backend, app):
    traffic.after("BatchGetItem", lambda: backend.sql(f"UPDATE app SET n = 100 WHERE {ONE}"))
    with pytest.raises(partiql.TransactionConflictException) as caught:
        remote.sql("UPSERT INTO app SELECT pk, sk, n + 1 AS n FROM app WHERE pk = 'a'")
    unwritten = caught.value.response["Stopped"]["UnwrittenKeys"]
    assert unwritten == [{"pk": {"S": "a"}, "sk": {"N": "1"}}]
    assert app("SUM(n)") == 129


@pytest.mark.parametrize("where", [ONE, "pk = 'a' AND sk < 2"])
def test_more_attributes_than_a_condition_can_name_still_guard(
    remote, traffic, backend, app, where
):
    names = [f"a{number}" for number in range(200)]
    backend.sql(f"UPDATE app SET {', '.join(f'{name} = 1' for name in names)} WHERE sk < 2")
    for operation in ("GetItem", "Query"):
        traffic.after(operation, lambda: backend.sql(f"UPDATE app SET a199 = 2 WHERE {ONE}"))
    remote.sql(f"UPDATE app SET copy = [{', '.join(names)}] REMOVE name WHERE {where}")
    assert app("[copy[199], name IS MISSING]", ONE) == [2, True]
    remote.sql(f"DELETE FROM app WHERE {where} AND {' AND '.join(f'{n} > 0' for n in names)}")
    assert app("COUNT(*)", where) == 0


def test_on_conflict_updates_a_key_that_was_taken_meanwhile(remote, traffic, backend, app):
    text = (
        "INSERT INTO app (pk, sk, n) VALUES ('c', 1, 1), ('a', 1, 1), ('a', 2, 1)"
        " ON CONFLICT DO UPDATE SET n = n + excluded.n"
    )

    def interfere():
        backend.sql("INSERT INTO app (pk, sk, n) VALUES ('c', 1, 10)")
        backend.sql(f"UPDATE app SET n = 20 WHERE {ONE}")
        backend.sql("DELETE FROM app WHERE pk = 'a' AND sk = 2")

    traffic.after("BatchGetItem", interfere)
    assert remote.sql(text).rowcount == 3
    assert app("[COUNT(*), SUM(n)]") == [61, 33]


def test_an_update_from_a_join_is_retried(remote, traffic, backend, app):
    traffic.after("Query", lambda: backend.sql(INCREMENT))
    remote.sql(
        "UPDATE app a SET n = a.n + d.more FROM ? d WHERE a.pk = 'a' AND a.kind = d.kind",
        [[{"kind": "k1", "more": 10}]],
    )
    assert app("SUM(n)") == 101


def test_is_null_is_tested_at_the_endpoint(remote, traffic, backend):
    backend.sql("UPDATE app SET note = CASE WHEN sk = 0 THEN NULL ELSE 1 END WHERE sk < 10")
    assert remote.sql("SELECT sk FROM app WHERE pk = 'a' AND note IS NULL").rowcount == 21
    assert "attribute_not_exists" in traffic.sent("Query")[0]["FilterExpression"]


def test_an_attribute_that_was_not_read_causes_no_race(remote, traffic, backend, app):
    traffic.after("GetItem", lambda: backend.sql(f"UPDATE app SET name = uuid() WHERE {ONE}"), 100)
    remote.sql(f"UPDATE app SET n = n * 2 + 1 WHERE {ONE}")
    assert traffic.operations() == ["GetItem", "UpdateItem"]


def test_an_item_that_comes_to_match_only_by_default_is_refused(remote, traffic, backend, app):
    traffic.after("Query", lambda: backend.sql(f"UPDATE app REMOVE name WHERE {ONE}"))
    with pytest.raises(partiql.ValidationException, match="not written: 1"):
        remote.sql("DELETE FROM app WHERE pk = 'a' AND name <> 'a0'")
    assert app("COUNT(*)", "pk = 'a'") == 2


def test_a_delete_using_a_join_leaves_an_item_that_no_longer_joins(remote, traffic, backend, app):
    traffic.after("Query", lambda: backend.sql(f"UPDATE app SET kind = 'kept' WHERE {ONE}"))
    text = "DELETE FROM app a USING ? d WHERE a.pk = 'a' AND a.kind = d.kind"
    assert remote.sql(text, [[{"kind": "k1"}]]).rowcount == 9
    assert app("kind", ONE) == "kept"


def test_a_table_is_created_from_a_query(remote, backend):
    remote.sql("CREATE TABLE people PRIMARY KEY (name) AS SELECT name, n FROM app")
    assert backend.sql("SELECT * FROM people").rowcount == 60
