"""What a read sends, counted at a proxy, and how it copes with the service's habits."""

import pytest

import partiql
from partiql.remote import catalog, rate_limit
from tests.remote.proxy import (
    LOSSES,
    after,
    altered,
    process_only,
    refuse,
    reply,
    short_pages,
    throttle,
)

pytestmark = pytest.mark.usefixtures("app")


def test_a_keyed_statement_never_scans(remote, proxy):
    expected = {
        "SELECT * FROM app WHERE pk = 'a' AND sk = 1": ["GetItem"],
        "SELECT * FROM app WHERE pk IN ('a', 'b') AND sk IN (1, 2)": ["BatchGetItem"],
        "SELECT * FROM app WHERE pk = 'a' AND sk > 1 AND sk < 9 AND n + 1 > 0": ["Query"],
        "SELECT name FROM app WHERE pk = 'a' AND rank > -3": ["Query", "BatchGetItem"],
        "SELECT * FROM app.by_kind WHERE kind = 'k1'": ["Query"],
        "SELECT * FROM app x JOIN app y ON y.pk = 'b' AND y.sk = x.sk WHERE x.pk = 'a'": [
            "Query",
            "BatchGetItem",
        ],
        "INSERT INTO app (pk, sk) VALUES ('c', 1)": ["PutItem"],
        "UPDATE app SET n = n + 1 WHERE pk = 'a' AND sk = 1 AND n = 0": ["UpdateItem"],
        "UPDATE app SET n = n * 2 WHERE pk = 'a' AND sk = 1": ["GetItem", "UpdateItem"],
        "DELETE FROM app WHERE pk = 'a' AND sk = 1": ["DeleteItem"],
        "DELETE FROM app WHERE pk = 'b' AND sk < 2": ["Query", "DeleteItem", "DeleteItem"],
    }
    for statement, operations in expected.items():
        assert remote.sql(statement).rowcount > 0
        assert proxy.operations() == operations, statement


def test_filter_and_projection_are_pushed_as_placeholders(remote, proxy):
    text = "SELECT rank FROM app WHERE pk = 'a' AND name <> ? AND upper(kind) = 'K1' AND sk < 5"
    assert list(remote.sql(text, ["a1"])) == [{"rank": -4}]
    (request,) = proxy.sent("Query")
    names, values = request["ExpressionAttributeNames"], request["ExpressionAttributeValues"]
    assert {names[p] for p in request["ProjectionExpression"].split(", ")} == {
        *("pk", "sk", "rank", "kind")
    }
    assert request["FilterExpression"] == "(NOT #n2 = :v2)"
    assert (names["#n2"], values[":v2"]) == ("name", {"S": "a1"})
    assert request["ConsistentRead"] is True


def test_count_and_limit_are_pushed(remote, proxy):
    assert next(remote.sql("SELECT VALUE COUNT(*) FROM app WHERE pk = 'a' AND kind = 'k0'")) == 10
    assert [request["Select"] for request in proxy.sent("Query")] == ["COUNT"]
    result = remote.sql("SELECT * FROM app LIMIT 3")
    assert (result.rowcount, result.stats.items_read, result.stats.read_units) == (3, 3, 1)
    assert [request["Limit"] for request in proxy.sent("Scan")] == [3]


def test_conditions_past_the_expression_limits_still_hold(remote):
    names = [f"a{number}" for number in range(1, 400)]
    count = "SELECT VALUE COUNT(*) FROM app WHERE "
    assert next(remote.sql(count + "name IN ?", [names])) == 29
    assert next(remote.sql(count + " OR ".join(["name = ?"] * 399), names)) == 29
    assert next(remote.sql(count + " AND ".join(["name <> ?"] * 399), names)) == 31
    assert next(remote.sql(count + "n < 1e37 * 1e37 + 1 AND name <> ?", ["x" * 500_000])) == 60
    assert next(remote.sql(count + "pk.x IS MISSING AND name[9999999999] IS MISSING")) == 60


def test_a_scan_reads_every_segment_through_empty_pages(remote, proxy):
    proxy.inject("Scan", then=short_pages(4))
    result = remote.sql("SELECT VALUE name FROM app WHERE sk = 29")
    assert sorted(result) == ["a29", "b29"]
    assert result.stats.items_read == 60
    assert {(r["Segment"], r["TotalSegments"]) for r in proxy.sent("Scan")} == {
        (segment, 4) for segment in range(4)
    }


def test_unprocessed_keys_are_asked_for_again(remote, proxy, pauses):
    proxy.inject("BatchGetItem", process_only(0), then=process_only(2))
    text = "SELECT VALUE sk FROM app WHERE pk = 'a' AND sk IN ? ORDER BY sk DESC"
    assert list(remote.sql(text, [[1, 2, 3, 4, 5, 99]])) == [5, 4, 3, 2, 1]
    assert len(pauses) == 3
    proxy.inject("BatchGetItem", then=process_only(0))
    with pytest.raises(partiql.ProvisionedThroughputExceededException):
        remote.sql(text, [[1, 2]])


def test_a_read_is_repeated_after_throttling_or_a_lost_reply(remote, proxy):
    for fault in (throttle, *LOSSES):
        proxy.inject("Query", fault, fault)
        assert remote.sql("SELECT * FROM app WHERE pk = 'a'").rowcount == 30
        assert proxy.operations() == ["Query"] * 3


def test_a_scan_that_is_cut_off_fails_and_gives_no_total(remote, proxy):
    proxy.inject("Scan", short_pages(1), short_pages(1), then=LOSSES[0])
    with pytest.raises(partiql.EndpointError):
        remote.sql("SELECT COUNT(*) FROM app")


def test_a_global_index_is_chosen_only_when_eventual_and_never_for_a_write(connect, proxy):
    read, write = "SELECT * FROM app WHERE kind = 'k1'", "DELETE FROM app WHERE kind = 'k1'"
    preview = connect().preview(read)
    assert preview.scans == ("app",)
    assert '"app"."by_kind"' in preview.plan.advice()[0]
    eventual = connect(eventual=True)
    assert eventual.sql(read).plan.access == "index query app.by_kind"
    assert eventual.sql(write).plan.access == "scan app"
    assert {request["ConsistentRead"] for request in proxy.sent("Scan")} == {True}


def test_an_index_that_is_not_active_is_ignored(connect, proxy):
    def backfilling(answer):
        answer.body["Table"]["GlobalSecondaryIndexes"][0]["IndexStatus"] = "CREATING"

    proxy.inject("DescribeTable", then=altered(backfilling))
    result = connect(eventual=True).sql("SELECT * FROM app WHERE kind = 'k1'")
    assert (result.plan.access, result.rowcount) == ("scan app", 20)


def test_an_item_that_left_the_range_before_its_fetch_is_dropped(remote, proxy, backend):
    move = "UPDATE app SET rank = -50 WHERE pk = 'a' AND sk = 1"
    proxy.inject("BatchGetItem", after(lambda: backend.sql(move)))
    rows = remote.sql("SELECT VALUE name FROM app WHERE pk = 'a' AND rank > -3")
    assert sorted(rows) == ["a0", "a2"]


def test_a_schema_is_remembered_but_not_for_long(remote, proxy, backend, monkeypatch):
    monkeypatch.setattr(catalog, "monotonic", lambda: 1)
    table = remote.schema("app")
    for sk in range(5):
        remote.sql(f"SELECT * FROM app WHERE pk = 'a' AND sk = {sk}")
    assert len(proxy.sent("DescribeTable")) == 1
    monkeypatch.setattr(catalog, "monotonic", lambda: 100)
    assert remote.schema("app") is table
    backend.sql("DROP INDEX by_kind ON app")
    with pytest.raises(partiql.ValidationException):
        remote.sql("SELECT * FROM app.by_kind")
    assert remote.schema("app").index("by_kind") is None
    backend.sql("CREATE INDEX by_name ON app (name STRING)")
    monkeypatch.setattr(catalog, "monotonic", lambda: 200)
    assert remote.schema("app").index("by_name")


def test_ddl_waits_for_the_change(remote, proxy):
    creating = altered(lambda answer: answer.body["Table"].update(TableStatus="CREATING"))
    proxy.inject("DescribeTable", refuse("ResourceNotFoundException"), creating, creating)
    remote.sql("CREATE TABLE slow (id STRING PRIMARY KEY)")
    assert len(proxy.sent("DescribeTable")) == 4
    proxy.inject("UpdateTable", lambda request, forward: reply({}))
    with pytest.raises(partiql.EndpointError, match="does not show"):
        remote.sql("CREATE INDEX ignored ON slow (a STRING)")


def test_max_rcu_pays_for_each_page_before_the_next(connect, proxy, pauses, monkeypatch):
    monkeypatch.setattr(rate_limit, "monotonic", lambda: 0)
    costly = altered(lambda answer: answer.body["ConsumedCapacity"].update(CapacityUnits=40))
    proxy.inject("Scan", then=costly)
    assert next(connect(max_rcu=20).sql("SELECT VALUE COUNT(*) FROM app")) == 60
    assert [request["Limit"] for request in proxy.sent("Scan")][:3] == [20, 10, 5]
    assert pauses[:3] == pytest.approx([0, 2, 4])


def test_progress_is_reported(connect):
    reports = []
    connect(progress=lambda *report: reports.append(report)).sql("DELETE FROM app WHERE pk = 'a'")
    assert reports[0] == ("reading", "app", 30, None)
    assert reports[-1] == ("writing", "app", 30, 30)
