"""Generated queries give the same rows whichever passes run, with or without kept columns."""

import random
from collections import Counter

import pytest

import partiql
from partiql.engine.planner.optimizer import PASSES

NAMES = [improve.__name__ for improve in PASSES]
ABSENT = object()

# Every query here has the columns k, a and b. An ORDER BY names all three, so that no tie can
# decide which rows a LIMIT takes. {x} and {y} are sources, and {p} tests x, {q} y, and {on} both.
SHAPES = {
    "filter": "SELECT k, a, b FROM {x} x WHERE {p}",
    "renamed": "SELECT x.k, x.b AS a, x.a AS b FROM {x} x",
    "computed": "SELECT x.k, x.a + 1 AS a, coalesce(x.b, 2) AS b FROM {x} x",
    "sort": "SELECT k, a, b FROM {x} x ORDER BY b, a, k",
    "limit": "SELECT k, a, b FROM {x} x ORDER BY k DESC, a, b LIMIT 7",
    "offset": "SELECT k, a, b FROM {x} x ORDER BY a, k, b OFFSET 5",
    "page": "SELECT k, a, b FROM {x} x WHERE {p} ORDER BY b DESC, k, a LIMIT 6 OFFSET 2",
    "distinct": "SELECT DISTINCT x.a AS k, x.a, x.b FROM {x} x",
    "distinct on": "SELECT DISTINCT ON (a) k, a, b FROM {x} x ORDER BY a, k DESC, b",
    "window": "SELECT k, a, COUNT(*) OVER (PARTITION BY x.a) AS b FROM {x} x",
    "window beside": "SELECT rank() OVER (ORDER BY x.k) AS k, a, b FROM {x} x",
    "qualify": "SELECT k, a, b FROM {x} x QUALIFY rank() OVER (PARTITION BY a ORDER BY k) <= 2",
    "group": "SELECT MIN(x.k) AS k, a, COUNT(*) AS b FROM {x} x GROUP BY a",
    "rollup": "SELECT COUNT(*) AS k, a, b FROM {x} x GROUP BY ROLLUP (a, b)",
    "total": "SELECT COUNT(*) AS k, MIN(x.a) AS a, MAX(x.b) AS b FROM {x} x WHERE {p}",
    "union all": "SELECT k, a, b FROM {x} x UNION ALL SELECT y.k, y.b, y.a + 1 FROM {y} y",
    "union": "SELECT k, a, b FROM {x} x UNION SELECT y.a, y.k, y.b FROM {y} y",
    "except": "SELECT 1 AS k, a, b FROM {x} x EXCEPT ALL SELECT 1, b, a FROM {y} y",
    "intersect": "SELECT 1 AS k, a, b FROM {x} x INTERSECT SELECT 1, b, a FROM {y} y",
    "join": "SELECT x.k, x.a, y.b FROM {x} x JOIN {y} y ON {on}",
    "three": "SELECT z.k, x.a, y.b FROM {x} x, {y} y, two z WHERE {on} AND z.k = y.a AND {p}",
    "left join": "SELECT x.k, y.a, y.b FROM {x} x LEFT JOIN {y} y ON {on} AND {p} AND {q}",
    "right join": "SELECT x.k, x.a, y.b FROM {x} x RIGHT JOIN {y} y ON {on} AND {p} AND {q}",
    "full join": "SELECT x.k, x.a, y.b FROM {x} x FULL JOIN {y} y ON {on} AND {q}",
    "left, then inner": (
        "SELECT x.k, z.a, y.b FROM {x} x LEFT JOIN {y} y ON {on} JOIN two z ON z.k = x.a"
    ),
    "or": (
        "SELECT x.k, x.a, y.b FROM {x} x, {y} y"
        " WHERE (x.a = y.a AND {p} AND {q}) OR (x.a = y.a AND x.b = 1)"
    ),
    "or of two sources": (
        "SELECT x.k, x.a, y.b FROM {x} x JOIN {y} y"
        " ON (x.b = 1 AND y.a = 2) OR (x.k = y.k AND y.b = 0) OR (x.k = y.k AND {p})"
    ),
    "exists": "SELECT k, a, b FROM {x} x WHERE EXISTS (SELECT 1 FROM {y} y WHERE {on} AND {q})",
    "not exists": "SELECT k, a, b FROM {x} x WHERE NOT EXISTS (SELECT 1 FROM {y} y WHERE {on})",
    "in": "SELECT k, a, b FROM {x} x WHERE x.k IN (SELECT y.a FROM {y} y WHERE {q})",
    "row in": "SELECT k, a, b FROM {x} x WHERE (x.a, x.k) IN (SELECT y.b, y.k FROM {y} y)",
    "count": "SELECT k, a, (SELECT COUNT(*) FROM {y} y WHERE {on}) AS b FROM {x} x",
    "first": (
        "SELECT k, a, (SELECT y.k FROM {y} y WHERE {on} ORDER BY y.k DESC LIMIT 1) AS b FROM {x} x"
    ),
    "correlated join": (
        "SELECT k, a, (SELECT COUNT(*) FROM two z LEFT JOIN {y} y ON y.a = z.a AND y.k < x.k"
        " WHERE y.b = z.b) AS b FROM {x} x"
    ),
    "correlated unnest": (
        "SELECT k, a, (SELECT COUNT(*) FROM {y} y, [y.a, y.b] n WHERE n = x.a AND {q}) AS b"
        " FROM {x} x"
    ),
    "correlated group": (
        "SELECT k, a, (SELECT SUM(y.k) FROM (SELECT COUNT(*) AS k, z.a, MAX(z.b) AS b FROM {y} z"
        " WHERE z.k < x.k OR {p} GROUP BY z.a) y WHERE {on}) AS b FROM {x} x"
    ),
    "correlated common table": (
        "WITH c AS (SELECT k, a, b FROM {x} x)"
        " SELECT k, a, (SELECT SUM(y.k) FROM c y WHERE {on} AND {q}) AS b FROM c x"
    ),
    "lateral": (
        "SELECT x.k, x.a, l.k AS b FROM {x} x LEFT JOIN LATERAL"
        " (SELECT y.k FROM {y} y WHERE {on} ORDER BY y.k LIMIT 2) l ON l.k > 2"
    ),
    "unnest": "SELECT x.k, x.a, n AS b FROM {x} x, [x.b, 1] n",
    "common table": (
        "WITH c AS (SELECT k, a, b FROM {x} x)"
        " SELECT x.k, x.a, y.b FROM c x JOIN c y ON x.k = y.a WHERE {p}"
    ),
}
TESTS = [
    *("{t}.{c} = {n}", "{t}.{c} <> {n}", "{t}.{c} > {n}", "{t}.{c} <= {n}", "NOT {t}.{c} > {n}"),
    *("{t}.{c} IS NULL", "{t}.{c} IS NOT NULL", "{t}.{c} IN ({n}, 3, 9)", "{t}.{c} % 2 = 0"),
    *("{t}.{c} BETWEEN {n} AND 8", "{t}.a < {t}.b", "({t}.a = {n} OR {t}.b = {n})"),
    "({t}.a = {n} OR ({t}.a = {n} AND {t}.b = 1))",
    "(({t}.a = {n} AND {t}.k > 6) OR ({t}.a = {n} AND {t}.b = 1) OR {t}.k = 3)",
]
JOINS = [
    *("x.a = y.a", "x.a = y.k", "x.k = y.k AND x.a = y.a", "x.a = y.a AND x.k < y.k"),
    *("x.b IS NOT DISTINCT FROM y.a", "y.k IN (x.a, x.b)", "x.k IN (y.a, y.b)", "x.k + 8 < y.k"),
    *("y.k BETWEEN x.a AND x.b", "x.k BETWEEN y.a AND y.b + 2", "(x.a = y.k OR x.k = y.b)"),
    "((x.a = y.b AND x.k > 3) OR x.k IN (y.a, y.k) OR y.a = x.b + 1)",
    "(x.a = y.a OR x.b = y.b) AND x.k <= y.k + 3 AND y.k <= x.k + 3",
    "x.a = y.a AND x.k <= y.k + 3 AND y.k <= x.k + 3",
]


class Queries(random.Random):
    def test(self, alias):
        return self.choice(TESTS).format(t=alias, c=self.choice("kab"), n=self.randrange(4))

    def source(self, depth):
        if not depth:
            return self.choice(["one", "two", "pairs"])
        return f"({self.shaped(self.choice(list(SHAPES)), depth - 1)})"

    def shaped(self, shape, depth):
        x, y = self.source(depth), self.source(depth and self.randrange(2))
        p, q, on = self.test("x"), self.test("y"), self.choice(JOINS)
        return SHAPES[shape].format(x=x, y=y, p=p, q=q, on=on)


def filled(**options):
    db, chance = partiql.connect(**options), random.Random(1)
    db.sql("CREATE TABLE one (k NUMBER PRIMARY KEY)")
    db.sql("CREATE TABLE two (k NUMBER PRIMARY KEY, GLOBAL INDEX by_a (a NUMBER, b NUMBER))")
    db.sql("CREATE INDEX by_b ON two (b NUMBER)")
    db.sql("CREATE TABLE pairs (a NUMBER, k NUMBER, PRIMARY KEY (a, k))")
    numbers = [0, 1, 2, 3]
    for table, a, b in [
        ("one", [None, ABSENT], [None, ABSENT]),
        ("two", [ABSENT], [ABSENT]),
        ("pairs", [], [None, ABSENT]),
    ]:
        rows = (
            {"k": k, "a": chance.choice(numbers + a), "b": chance.choice(numbers + b)}
            for k in range(18)
        )
        items = [{name: v for name, v in row.items() if v is not ABSENT} for row in rows]
        db.sql(f"INSERT INTO {table} VALUE ?", [items])
    return db


@pytest.fixture(scope="module")
def keeping():
    return filled()


@pytest.fixture(scope="module")
def not_keeping():
    return filled(memory_budget=0)


def rows(db, text, without=()):
    if db._workspace.passes_off != frozenset(without):
        db._workspace.passes_off = frozenset(without)
        db._workspace.plans.clear()
    return [(row.get("k"), row.get("a"), row.get("b")) for row in db.sql(text)]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_filter_over_a_subquery(keeping, not_keeping, shape):
    queries, found = Queries(shape), 0
    for number, column in enumerate("kabkab"):
        test = f"s.{column} > 1" if number < 3 else queries.test("s")
        text = f"SELECT k, a, b FROM ({queries.shaped(shape, depth=number // 4)}) s WHERE {test}"
        plain = Counter(rows(not_keeping, text, without=NAMES))
        assert Counter(rows(keeping, text)) == plain, text
        assert Counter(rows(keeping, text)) == plain, f"from kept columns: {text}"
        # Each pass must also be right on a plan that the others have not prepared.
        some = queries.sample(NAMES, queries.randrange(3))
        assert Counter(rows(not_keeping, text, without=some)) == plain, f"without {some}: {text}"
        found += len(plain)
    assert found


@pytest.mark.parametrize("kind", ["INNER", "LEFT", "RIGHT", "FULL"])
def test_each_way_to_join(keeping, kind):
    for number, condition in enumerate(JOINS):
        right = ["one", "two", "pairs"][number % 3]
        text = f"SELECT x.k, y.k AS a, y.b FROM one x {kind} JOIN {right} y ON {condition}"
        assert Counter(rows(keeping, text)) == Counter(rows(keeping, text, NAMES)), text


@pytest.mark.parametrize(
    "text",
    [
        "FROM one ORDER BY k DESC",
        "FROM one WHERE k IN (3, 1, 7) ORDER BY k DESC",
        "FROM pairs ORDER BY k",
        "FROM pairs ORDER BY a, k DESC",
        "FROM pairs ORDER BY a DESC, k DESC",
        "FROM pairs WHERE a = 1 ORDER BY k DESC",
        "FROM pairs WHERE a = 1 OR a = 2 ORDER BY k",
        "FROM pairs WHERE a IN (2, 1) ORDER BY k",
        "FROM pairs WHERE a IN (1, 2) ORDER BY a DESC, k DESC",
        "FROM two WHERE a = 1 ORDER BY b, k",
        "FROM two WHERE a IN (0, 1, 2, 3) AND b >= 0 ORDER BY a DESC, b DESC, k",
        "FROM (SELECT x.k, y.k AS a, y.b FROM one x RIGHT JOIN two y ON x.k = y.k * 2) s"
        " ORDER BY k DESC NULLS FIRST, a",
        "FROM (SELECT x.k, x.a, x.b FROM one x FULL JOIN two y ON x.k = y.k * 2) s"
        " ORDER BY k DESC NULLS FIRST",
        "FROM (SELECT k, a, b FROM one LIMIT 5) s ORDER BY k DESC",
    ],
)
@pytest.mark.parametrize("limit", ["", "LIMIT 3 OFFSET 1"])
def test_a_dropped_or_shortened_sort_keeps_the_order(keeping, text, limit):
    text = f"SELECT k, a, b {text} {limit}"
    assert rows(keeping, text) == rows(keeping, text, NAMES) != []


@pytest.mark.parametrize(
    "condition",
    ["WHERE random() < 0.5", "WHERE random() < 0.5 + x.k * 0", "JOIN pairs z ON random() < 0.5"],
)
def test_a_random_condition_is_tested_for_each_joined_row(keeping, condition):
    counts = Counter(rows(keeping, f"SELECT x.k FROM one x CROSS JOIN two y {condition}"))
    assert any(count % 18 for count in counts.values())


def test_a_random_subquery_is_run_again_for_each_outer_row(keeping):
    chosen = "(SELECT y.k, y.a FROM two y ORDER BY random() LIMIT 9)"
    text = f"SELECT (SELECT SUM(s.k) FROM {chosen} s WHERE s.k >= x.k - 99) AS k FROM one x"
    assert len(set(rows(keeping, text))) > 1


@pytest.mark.parametrize(
    "text",
    [
        "SELECT x.k, y.b FROM one x JOIN two y ON x.a = y.a OR (x.a = y.a AND y.b = 1)",
        "SELECT x.k, y.k AS a FROM one x LEFT JOIN two y ON x.a IS NOT DISTINCT FROM y.b",
        "SELECT (SELECT COUNT(y.k) FROM two z LEFT JOIN one y ON z.k = y.a + x.k) AS k FROM one x",
        "SELECT x.k, y.b FROM one x, two y WHERE x.k = y.k OR (y.b <> 0 AND x.a = 2 / y.b)",
        "SELECT (SELECT COUNT(*) FROM two y LEFT JOIN [y.a] n ON n = x.a) AS k FROM one x",
        "WITH c AS (SELECT b FROM two)"
        " SELECT (SELECT COUNT(*) FROM c y WHERE y.b <> 0 AND 2 / y.b = x.b) AS k FROM c x",
        "SELECT n AS k FROM range(5000) n ORDER BY n % 1000, n LIMIT 3 OFFSET 4",
    ],
)
def test_corners_that_generated_queries_seldom_reach(keeping, text):
    assert Counter(rows(keeping, text)) == Counter(rows(keeping, text, NAMES)) != Counter()


GROUPINGS = [
    "SELECT MIN(k) AS k, a, COUNT(*) AS b FROM {} GROUP BY a",
    "SELECT k, a, COUNT(*) OVER (PARTITION BY a) AS b FROM {}",
    "SELECT DISTINCT ON (a) k, a, b FROM {} ORDER BY a, k, b",
]
PADDED = "(SELECT x.k, y.k AS a, x.b FROM one x LEFT JOIN two y ON y.k = x.k * 2)"


@pytest.mark.parametrize("grouping", GROUPINGS)
@pytest.mark.parametrize("source", ["one", "pairs", PADDED])
def test_a_test_of_the_keys_keeps_or_drops_whole_groups(keeping, grouping, source):
    tests = ["a = 2", "a <> 2", "a > 1", "a IN (1, NULL)", "a = NULL", "a IS MISSING", "a IS NULL"]
    for test in [*tests, "a IS NOT MISSING", "a = k", "1 = 0"]:
        text = f"SELECT k, a, b FROM ({grouping.format(source)}) s WHERE {test}"
        assert Counter(rows(keeping, text)) == Counter(rows(keeping, text, NAMES)), text


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_one_group_of_a_view_reads_one_partition(grouping):
    db = filled()
    db.sql(f"CREATE VIEW groups AS {grouping.format('pairs')}")
    result = db.sql("SELECT b FROM groups WHERE a = ?", [2])
    assert list(result)
    assert result.stats.items_read == db.sql("SELECT k FROM pairs WHERE a = 2").rowcount


def test_a_term_that_can_slip_is_not_repeated(keeping):
    text = (
        "SELECT x.k FROM one x JOIN two y ON x.k = y.k"
        " WHERE (upper(x.k) = 'A' AND y.k = 1) OR (x.k = 99 AND y.k >= 0) OR (x.k = 3 AND y.k >= 0)"
    )
    rows(keeping, text)
    assert str(keeping.sql(text).plan).count("upper") == 1


def test_the_two_sides_of_the_comparison_really_differ(keeping, not_keeping):
    text = "SELECT x.k FROM one x JOIN one y ON x.a = y.b"
    for db, without in ((keeping, ()), (not_keeping, NAMES)):
        rows(db, text, without)
        assert ("HashJoin" in str(db.sql(text).plan)) == (db is keeping)
        assert bool(db._workspace.kept.size) == (db is keeping)


@pytest.mark.parametrize("kind", ["INNER", "LEFT"])
@pytest.mark.parametrize("values", ["[1, 'a']", "[true, 2.0]", "[[1], null]", "[{'a': 1}, 1.5]"])
def test_a_scan_that_a_join_thins_out_keeps_every_match(db, kind, values):
    db.sql("CREATE TABLE mixed (k NUMBER PRIMARY KEY)")
    held = [1, 2, 1.5, "a", "1", True, None, [1], [True], {"a": 1}]
    text = f"SELECT v AS a, m.k FROM {values} v {kind} JOIN mixed m ON v = m.a"
    for k, a in enumerate(held):  # With each new type, the scan must choose again what to compare.
        db.sql("INSERT INTO mixed VALUE ?", [{"k": k, "a": a}])
        assert rows(db, text) == rows(db, text, ["sieve_joins"])
    assert any(k is not None for k, _, _ in rows(db, text))
