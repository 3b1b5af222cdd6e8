"""What a read sends, and how it copes with the service's habits."""

import pytest

import partiql
from tests.remote.proxy import altered

pytestmark = pytest.mark.usefixtures("app")


def test_a_keyed_statement_never_scans(remote, traffic):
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
        assert traffic.operations() == operations, statement


def test_filter_and_projection_are_pushed_as_placeholders(remote, traffic):
    text = "SELECT rank FROM app WHERE pk = 'a' AND name <> ? AND upper(kind) = 'K1' AND sk < 5"
    assert list(remote.sql(text, ["a1"])) == [{"rank": -4}]
    (request,) = traffic.sent("Query")
    names, values = request["ExpressionAttributeNames"], request["ExpressionAttributeValues"]
    assert {names[p] for p in request["ProjectionExpression"].split(", ")} == {
        *("pk", "sk", "rank", "kind", "name")
    }
    assert request["FilterExpression"] == "(NOT #n2 = :v2)"
    assert (names["#n2"], values[":v2"]) == ("name", {"S": "a1"})
    assert request["ConsistentRead"] is True


def test_count_and_limit_are_pushed(remote, traffic):
    assert next(remote.sql("SELECT VALUE COUNT(*) FROM app WHERE pk = 'a' AND sk < 10")) == 10
    count = "SELECT VALUE COUNT(*) FROM app WHERE pk = 'a' AND "
    assert next(remote.sql(count + "kind IN ('k0', 'k1') AND n = 0")) == 20
    assert [request["Select"] for request in traffic.sent("Query")] == ["COUNT"] * 2
    assert next(remote.sql(count + "kind = 'k0' AND upper(name) = 'A3'")) == 1
    assert next(remote.sql(count + "kind IN ('k0', 'k1') AND kind = 'k1'")) == 10
    result = remote.sql("SELECT * FROM app LIMIT 3")
    assert (result.rowcount, result.stats.items_read, result.stats.read_units) == (3, 3, 1)
    assert [request["Limit"] for request in traffic.sent("Scan")] == [3]


def test_conditions_past_the_expression_limits_still_hold(remote):
    names = [f"a{number}" for number in range(1, 400)]
    count = "SELECT VALUE COUNT(*) FROM app WHERE "
    assert next(remote.sql(count + "name IN ?", [names])) == 29
    assert next(remote.sql(count + " OR ".join(["name = ?"] * 399), names)) == 29
    assert next(remote.sql(count + " AND ".join(["name <> ?"] * 399), names)) == 31
    assert next(remote.sql(count + "n < 1e37 * 1e37 + 1 AND name <> ?", ["x" * 500_000])) == 60
    assert next(remote.sql(count + "pk.x IS MISSING AND name[9999999999] IS MISSING")) == 60


def test_a_scan_reads_every_segment_through_empty_pages(remote, backend, traffic):
    with backend.simulate(short_pages=True, shuffle=True, seed=1):
        result = remote.sql("SELECT VALUE name FROM app WHERE sk = 29")
        assert sorted(result) == ["a29", "b29"]
    assert result.stats.items_read == 60
    segments = [(r["Segment"], r["TotalSegments"]) for r in traffic.sent("Scan")]
    assert len(segments) > 4 and set(segments) == {(segment, 4) for segment in range(4)}


def test_unprocessed_keys_are_asked_for_again(remote, backend, traffic):
    text = "SELECT VALUE sk FROM app WHERE pk = 'a' AND sk IN ? ORDER BY sk DESC"
    with backend.simulate(unprocessed=1, shuffle=True):
        assert list(remote.sql(text, [[1, 2, 3, 4, 5, 99]])) == [5, 4, 3, 2, 1]
    assert len(traffic.sent("BatchGetItem")) > 1


def test_a_scan_that_is_cut_off_fails_and_gives_no_total(remote, backend, traffic):
    traffic.after("Scan", lambda: backend.fail_next("Scan", "OutcomeUnknownError", times=1000))
    with backend.simulate(short_pages=True, seed=1), pytest.raises(partiql.EndpointError):
        remote.sql("SELECT COUNT(*) FROM app")


def test_a_global_index_is_chosen_only_when_eventual_and_never_for_a_write(connect, traffic):
    read, write = "SELECT * FROM app WHERE kind = 'k1'", "DELETE FROM app WHERE kind = 'k1'"
    preview = connect().preview(read)
    assert preview.scans == ("app",)
    assert '"app"."by_kind"' in preview.plan.advice()[0]
    eventual = connect(eventual=True)
    assert eventual.sql(read).plan.access == "index query app.by_kind"
    assert eventual.sql(write).plan.access == "scan app"
    assert {request["ConsistentRead"] for request in traffic.sent("Scan")} == {True}


def test_an_index_that_is_not_active_is_ignored(connect, proxy):
    def backfilling(answer):
        answer.body["Table"]["GlobalSecondaryIndexes"][0]["IndexStatus"] = "CREATING"

    proxy.inject("DescribeTable", then=altered(backfilling))
    result = connect(eventual=True).sql("SELECT * FROM app WHERE kind = 'k1'")
    assert (result.plan.access, result.rowcount) == ("scan app", 20)


def test_an_item_that_left_the_range_before_its_fetch_is_dropped(remote, traffic, backend):
    traffic.after("Query", lambda: backend.sql("UPDATE app SET rank = -50 WHERE name = 'a1'"))
    rows = remote.sql("SELECT VALUE name FROM app WHERE pk = 'a' AND rank > -3")
    assert sorted(rows) == ["a0", "a2"]


def test_an_item_that_moves_ahead_in_an_index_is_met_once(connect, traffic, backend):
    traffic.after("Query", lambda: backend.sql("UPDATE app SET rank = 50 WHERE name = 'a29'"))
    rows = connect(max_rcu=5).sql("SELECT VALUE sk FROM app.by_rank WHERE pk = 'a'")
    assert sorted(rows) == list(range(30))


def test_a_comparison_is_sent_as_it_stands(remote, traffic):
    assert remote.sql("SELECT * FROM app WHERE pk = 'a' AND n = 0").rowcount == 30
    assert traffic.sent("Query")[0]["FilterExpression"] == "#n1 = :v1"


def test_progress_is_reported(connect):
    reports = []
    connect(progress=lambda *report: reports.append(report)).sql("DELETE FROM app WHERE pk = 'a'")
    assert reports[0] == ("reading", "app", 30, None)
    assert reports[-1] == ("writing", "app", 30, 30)


def test_a_subquery_in_a_filter_is_pushed_as_its_values(remote, traffic, backend):
    backend.sql("UPDATE app SET name = NULL WHERE sk = 0")
    names = "SELECT name FROM app WHERE pk = 'a' AND sk < 3"
    text = f"SELECT VALUE sk FROM app WHERE pk = 'a' AND name IN ({names})"
    assert list(remote.sql(text)) == [1, 2]
    assert traffic.sent("Query")[-1]["FilterExpression"] == "#n1 IN (:v1, :v2)"
    assert remote.sql(text.replace(" IN ", " NOT IN ")).rowcount == 27  # NULL is unknown.


def test_a_warning_takes_one_small_sample_for_which_no_statement_pays(remote, traffic):
    result = remote.sql("SELECT nmae, knid FROM app WHERE pk = 'a' AND sk < 3")
    assert "Did you mean name?" in result.warnings[0] and result.stats.items_read == 3
    assert [request["Limit"] for request in traffic.sent("Scan")] == [100]


def test_a_keyed_write_is_refused_only_for_a_name_that_a_sample_lacks_too(remote, backend):
    backend.sql("UPDATE app SET gone = true WHERE pk = 'b' AND sk = 1")
    text = "UPDATE app SET n = n * 2 WHERE pk = 'a' AND sk = 1 AND {} IS NULL"
    assert remote.sql(text.format("gone")).rowcount == 1
    with pytest.raises(partiql.ValidationException, match="Did you mean gone"):
        remote.sql(text.format("gnoe"))


@pytest.mark.parametrize(
    ("outer_rows", "item_bytes", "operation", "requests", "units"),
    [
        (3, 0, "Query", 3, 3),
        (40, 0, "Scan", 4, 4),
        (40, 500, "Query", 40, 40),
        (110, 500, "Scan", 4, 77),
        (110, 3000, "Query", 110, 110),
    ],
)
def test_a_join_reads_by_partition_only_while_that_takes_less_capacity(
    remote, backend, traffic, outer_rows, item_bytes, operation, requests, units
):
    backend.sql("CREATE TABLE lines (id NUMBER, line NUMBER, PRIMARY KEY (id, line))")
    lines = [{"id": n, "line": 1, "text": "x" * item_bytes} for n in range(600)]
    backend.sql("INSERT INTO lines VALUE ?", [lines])
    wanted = [{"id": n} for n in range(outer_rows)]
    result = remote.sql("SELECT l.line FROM ? w JOIN lines l ON l.id = w.id", [wanted])
    assert len(list(result)) == outer_rows

    assert traffic.operations() == [operation] * requests
    assert result.stats.read_units == units
