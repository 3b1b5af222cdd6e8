"""Whatever is typed in the extended dialect, the answer is a result or a refusal."""

import random
import re

import pytest

import partiql
from partiql.engine.expressions.aggregates import AGGREGATES
from partiql.engine.expressions.functions import FUNCTIONS
from partiql.grammar.nodes import Constant, Path, Slot, rewrite
from partiql.grammar.parser import parse
from partiql.grammar.printer import to_sql
from partiql.grammar.tokens import EXTENDED_KEYWORDS, KEYWORDS, RESERVED
from tests.sql.generator import KEYS, ExtendedGenerator, ours

ITEMS = [
    {"id": 1, "b": 1, "a": [1, {"k": "a"}], "s": "2024-02-29"},
    {"id": 2, "b": 1, "a": {"k": [2]}, "s": None},
    {"id": 3, "b": 2, "a": 1.5, "s": {"a", "b"}},
    {"id": 4, "b": 0},
]
TERMS = [
    *("a", "s", "b", "x", "x.a", "x.*", "a[*]", "a.k", "*", "0", "-1", "2.5", "1e125", "''", "'a'"),
    *("'1 day'", "'9999-12-31'", "NULL", "MISSING", "true", "x'00'", "[]", "[1, 'a']", "<<1>>"),
    *(":two", "current_date", "random()", "(SELECT a FROM tb1)", "(SELECT * FROM x.a)"),
]
FORMS = [
    *("$::INT", "TRY_CAST($ AS DATE)", "$ ILIKE $", "$ IS DISTINCT FROM $", "$ IS NOT TRUE"),
    *("$ + INTERVAL ($) DAY", "$ - INTERVAL '1 month'", "$ AT TIME ZONE 'Asia/Tokyo'", "NOT $"),
    *("EXTRACT(year FROM $)", "SUBSTRING($ FROM 1 FOR $)", "TRIM(BOTH $ FROM $)", "$ IS NULL"),
    *("OVERLAY($ PLACING $ FROM 2)", "$[*].k", "$.*", "[$, $] IN [[$, $]]", "$ <> $", "{'k': $}"),
    *("sum($) FILTER (WHERE $)", "array_agg(DISTINCT $ ORDER BY $ DESC)", "lag($, $) OVER ()"),
    *("max($) OVER (PARTITION BY $ ORDER BY $ RANGE $ PRECEDING)", "ntile($) OVER ()"),
    *("percentile_cont($) WITHIN GROUP (ORDER BY $)", "#($)", "#($, $)", "#($, $, $)"),
    *("$ -> 'k'", "$ ->> 0", "$ ~ $", "$ !~* $", "$ > ALL ($)", "$ = ANY (SELECT $ FROM tb1)"),
    *("$::TIMESTAMP - $::TIMESTAMP", "$::INTERVAL * $", "$ < TIMESTAMP '2024-03-01 00:00'"),
]
STATEMENTS = [
    "SELECT $, $ AS v FROM tb0 x",
    "SELECT DISTINCT ON ($) * EXCLUDE (a) REPLACE ($ AS b) FROM tb0 x QUALIFY $ ORDER BY $",
    "SELECT $, count(*) FROM tb0 x LET $ AS v GROUP BY ALL HAVING $",
    "SELECT k, (SELECT VALUE $ FROM g) FROM tb0 x GROUP BY $ AS k GROUP AS g",
    "PIVOT $ AT $ FROM tb0 x, UNPIVOT $ AS v AT k WHERE $",
    "SELECT * FROM tb0 x FULL JOIN (VALUES ($, $)) v(id, c) USING (id) LIMIT $",
    "SELECT VALUE $ FROM tb0 x UNION ALL SELECT $ FROM tb1 x EXCEPT SELECT 1 ORDER BY 1",
    "WITH RECURSIVE x(b, a) AS (SELECT 1, 2 UNION SELECT b + 1, $ FROM x WHERE b < 3) "
    "SELECT $ FROM x",
    "SUMMARIZE tb0 WHERE $ BY $",
    "UPDATE tb0 x SET a = $ FROM tb1 y WHERE x.id = y.id AND $ RETURNING $",
    "UPDATE tb0 x SET a = $ WHERE id = 1 AND $",
    "DELETE FROM tb0 y USING tb1 x LEFT JOIN x.a v ON $ WHERE y.id = x.b AND $",
    "INSERT INTO tb0 AS x (id, a) VALUES (1, 2) ON CONFLICT DO UPDATE SET a = $ WHERE $",
    "UPSERT INTO tb0 SELECT id, $ AS a FROM tb1 x WHERE $",
    "CREATE TABLE made AS SELECT $ AS id, max($) AS a FROM tb0 x GROUP BY 1",
    "SELECT b, grouping(b), sum($) FROM tb0 x GROUP BY ROLLUP (b, $) HAVING $",
    "SELECT count($) FROM tb0 x GROUP BY GROUPING SETS ((b, $), ()), CUBE ($)",
    "SELECT id, unnest($) AS u, $ FROM tb0 x USING SAMPLE 3",
    "SELECT $ FROM kept x JOIN seen y ON $ LEFT JOIN side.tb0 z ON z.id = $",
    "CREATE TEMP TABLE made AS SELECT $ AS a, * FROM seen x WHERE $",
    "CREATE OR REPLACE VIEW seen (b, a) AS SELECT $, $ FROM tb0 x",
    "INSERT INTO side.tb0 SELECT id + 9 AS id, $ AS a FROM kept x WHERE $",
    "UPDATE kept x SET a = $ WHERE $ LIMIT $",
    "DELETE FROM tb0 x WHERE $ LIMIT $",
    "ALTER TABLE tb0 SET (ttl = $, stream = $)",
    "COPY (SELECT $ AS a FROM tb0 x) TO 'out.csv' (bom => $)",
    "SELECT $ FROM read_csv('in.csv', null => $, header => $) x",
    *("CREATE TABLE side.made LIKE tb1", "TRUNCATE TABLE side.tb0", "ATTACH ':memory:' AS more"),
]
WORDS = [*sorted(KEYWORDS | EXTENDED_KEYWORDS), *TERMS, *"()[]{},.;:*=<-'", "::", "tb0", "GROUP AS"]
CALLED = sorted({*FUNCTIONS, *AGGREGATES})


def filled(rng, pattern, depth, terms=TERMS):
    def part(found):
        if found[0] == "#":
            return rng.choice(CALLED)
        if depth == 0 or rng.random() < 0.5:
            return rng.choice(terms)
        return f"({filled(rng, rng.choice(FORMS), depth - 1, terms)})"

    return re.sub(r"[$#]", part, pattern)


def damaged_statement(rng):
    generator = ExtendedGenerator(rng.random())
    text = generator.pick(
        *[lambda: filled(rng, rng.choice(STATEMENTS), 2)] * 4,
        lambda: ours(generator.query(1)),
        lambda: ours(generator.write()),
    )
    words = re.findall(r"'[^']*'|[\w.:]+|[<>=|]+|\S", rng.choice(["", "", "", "EXPLAIN "]) + text)
    for _ in range(rng.choice([0, 0, 1, 2])):
        place = rng.randrange(len(words))
        words[place : place + rng.randint(0, 2)] = rng.choices(WORDS + words, k=rng.randint(0, 2))
    return " ".join(words)


def loaded(folder):
    (folder / "in.csv").write_text("a,b,s\n1,2,x\n,3,y\n")
    db = partiql.connect(files=True)
    for table, key in KEYS.items():
        db.sql(f"CREATE TABLE {table} ({key})")
        db.sql(f"INSERT INTO {table} VALUE ?", [ITEMS])
    return db


def contents(db):
    return {name: list(db.sql(f'SELECT * FROM "{name}"')) for name in db.table_names()}


def check_text(original, text):
    """Returns whether it gave a result."""
    with original.copy() as db, original.copy() as side:
        db.attach("side", side)
        db.sql("CREATE TEMP TABLE kept AS SELECT * FROM tb0")
        db.sql("CREATE VIEW seen AS SELECT * FROM tb1")
        try:
            result = db.sql(text, ExtendedGenerator.PARAMETERS)
            return bool([list(result), result.warnings, str(result.plan), result.plan.advice()])
        except partiql.DynamoDBError:
            assert contents(db) == contents(side) == contents(original), text
            return False


@pytest.mark.parametrize("seed", range(2))
def test_any_text_gives_a_result_or_a_refusal_that_changes_nothing(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.chdir(tmp_path)
    with loaded(tmp_path) as db:
        assert {check_text(db, damaged_statement(rng)) for _ in range(200)} == {True, False}


NUMBERS = ["0", "-1", "0.5", "13", "1e125", "1e-130", "253402300799", "(1e125 * 1e125 * 1e125)"]
TEXTS = ["''", "'é😀'", "'%'", "'%-0,+5.3f'", "'%G%V%u'", "'IDDD'", "'(a)|(b)'", "'[1e400]'"]
TIMES = ["DATE '0001-01-01'", "'9999-12-31T23:59:59.999999-23:59'", "'2026-02-30'", "now()"]
INTERVALS = ["INTERVAL '0 days'", "INTERVAL '1 month -30 days'", "'-99999999999 years'"]
LISTS = ["[]", "[0, 0]", "[1e125, 1e125]", "[1, 'a', NULL, [true]]", "<<'a'>>", "[now(), 'soon']"]
EDGES = {
    **dict.fromkeys(("int", "number"), NUMBERS),
    **dict.fromkeys(("text", "binary"), TEXTS),
    **dict.fromkeys(("list", "vector"), LISTS),
    "time": TIMES + NUMBERS,
    "interval": INTERVALS + NUMBERS,
    "unit": ["'millennium'", "'week'", "'microsecond'"],
    "zone": ["'Pacific/Kiritimati'", "'-19:59'"],
}
ANY_EDGE = [*NUMBERS, *TEXTS, *TIMES, *INTERVALS, *LISTS, "NULL", "true", "x'ff'", "{'t': now()}"]


def edge_calls(rng):
    for name, function in (FUNCTIONS | AGGREGATES).items():
        for _ in range(16 if name == function.names[0] else 0):
            count = rng.randint(function.least, min(function.most, function.least + 2))
            types = (function.types + function.types[-1:] * count)[:count]
            yield f"{name}({', '.join(rng.choice(EDGES.get(t, ANY_EDGE)) for t in types)})"
    for operator in ("+", "-", "*", "/", "%", "||", "=", "<", "IN", "> ANY", "LIKE", "->>"):
        for _ in range(60):
            yield f"{rng.choice(ANY_EDGE)} {operator} ({rng.choice(ANY_EDGE)})"


def test_extreme_arguments_give_a_result_or_a_refusal():
    outcomes = set()
    with partiql.connect() as db:
        for call in dict.fromkeys(edge_calls(random.Random(0))):
            try:
                outcomes.add(len(list(db.sql(f"SELECT {call}"))))
            except partiql.DynamoDBError:
                outcomes.add("refused")
    assert outcomes == {1, "refused"}


def without_slots(text):
    """Its tree. A special form is printed as a plain call, which numbers its literals otherwise."""

    def spelled(node):
        return Path(to_sql(node)) if isinstance(node, Slot | Constant) else None

    return rewrite(parse(text).statement, spelled)


def test_a_printed_expression_parses_to_itself():
    rng, terms = (
        random.Random(0),
        ["a", "x.date", "abs(1)", "'it''s'", "NULL", ":p", "current_date"],
    )
    for _ in range(200):
        text = "SELECT " + filled(rng, rng.choice(FORMS), 2, terms)
        printed = to_sql(parse(text).statement.columns[0].expr)
        assert without_slots(f"SELECT {printed}") == without_slots(text), text


NEW_WORDS = [word.lower() for word in sorted(EXTENDED_KEYWORDS) if word.lower() not in RESERVED]
NEW_WORDS += ["year", "days", "leading", "both", "timestamptz", "unbounded", "excluded", "anti"]
USES_OF_A_NAME = [
    "SELECT $ FROM $ WHERE $ = 1 ORDER BY $",
    "SELECT id $ FROM $ $",
    "WITH w AS (SELECT $ FROM $) SELECT $ FROM w",
    "WITH $ AS (SELECT 1 AS $) SELECT $.$ FROM $",
    "SELECT $::INT $ FROM $ t WHERE $ IN (1) GROUP BY $ HAVING $ > 0",
    "SELECT $.$ FROM $ $ JOIN $ t USING ($) UNION SELECT $ FROM $",
    "SELECT sum($) OVER (PARTITION BY $ ORDER BY $ ROWS 1 PRECEDING) $ FROM $ QUALIFY $ > 0",
    "SELECT max($) FILTER (WHERE $ IS NOT NULL) AS $ FROM $",
    "SELECT * EXCLUDE (id) FROM $ WHERE ($, id) IN ((1, 1)) AND trim($::TEXT) ILIKE '1'",
    "UPDATE $ SET $ = t.$ FROM (VALUES (1)) t($) RETURNING $",
]


@pytest.mark.parametrize("word", NEW_WORDS)
def test_no_new_keyword_takes_a_name(word):
    with partiql.connect() as db:
        db.sql(f"CREATE TABLE {word} (id NUMBER PRIMARY KEY)")
        db.sql(f"INSERT INTO {word} (id, {word}) VALUES (1, 1)")
        for text in USES_OF_A_NAME:
            assert list(db.sql(text.replace("$", word))) == [{word: 1}], text
