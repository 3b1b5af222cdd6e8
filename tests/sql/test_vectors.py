"""Vector indexes in the extended dialect: their DDL, and ORDER BY a distance."""

import io
import json
from decimal import Decimal
from random import Random

import pytest

import partiql
from partiql import ValidationException
from partiql.formats.copying import TableCopy, layout
from partiql.formats.exporting import write_dump
from partiql.server.listener import serve_in_background
from tests.expressions.oracle import duck
from tests.tables.test_vector_search import ELEMENTS

CREATE = """CREATE TABLE docs (
    id NUMBER,
    lang STRING,
    year NUMBER,
    PRIMARY KEY (id),
    VECTOR INDEX near (v VECTOR(2)) USING COSINE,
    VECTOR INDEX dots (v VECTOR(2)) USING DOT_PRODUCT PROJECT KEYS,
    VECTOR INDEX by_lang (v VECTOR(2)) USING EUCLIDEAN PARTITION BY (lang) FILTER (year) PROJECT (t)
)"""


@pytest.fixture
def docs():
    with partiql.connect() as db:
        db.sql(CREATE)
        items = [{"id": n, "v": [n, 10], "lang": ["en", "fr"][n % 2]} for n in range(120)]
        db.sql("INSERT INTO docs VALUE ?", [[*items, {"id": -1, "lang": "en"}]])
        yield db


def ids(result):
    return [row["id"] for row in result]


@pytest.mark.parametrize(
    "name",
    [
        *("list_distance", "list_cosine_distance", "list_cosine_similarity"),
        *("list_dot_product", "list_inner_product", "list_negative_inner_product"),
    ],
)
def test_a_function_agrees_with_duckdb(name):
    query = f"SELECT {name}([0.25, -3, 7], [2, 0.5, 1.5]) AS d"
    (expected,) = duck().execute(query).fetchone()
    assert float(next(partiql.connect().sql(query))["d"]) == pytest.approx(expected)


def test_operators_and_odd_operands(docs):
    row = next(
        docs.sql(
            "SELECT [0, 0] <-> '[3,4]' AS a, [0, 0] <=> [1, 1] AS b, [1, 2] <#> [3, 4] < 0 AS c,"
            " l2_distance(NULL, [1]) AS d, l2_distance(['1'], [1]) AS e, vector_norm([0.5]) AS f"
        )
    )
    assert row == {"a": 5, "b": 1, "c": True, "d": None, "f": Decimal("0.5")}
    with pytest.raises(ValidationException, match="one length: got 2 and 3"):
        list(docs.sql("SELECT * FROM docs ORDER BY v <=> [1, 2, 3] LIMIT 1"))


def test_ddl(docs):
    assert next(docs.sql("SHOW CREATE TABLE docs"))["statement"] == CREATE
    assert list(docs.sql("DESCRIBE docs"))[-1] == {
        "name": "by_lang",
        "kind": "vector index",
        "partition_key": "lang STRING",
        "projection": "(t)",
        "vector": "v VECTOR(2) EUCLIDEAN",
        "filters": "year NUMBER",
    }
    for size in (3, 4):
        docs.sql("DROP INDEX IF EXISTS vector ON docs")
        for _ in range(2):
            docs.sql(
                f"CREATE VECTOR INDEX IF NOT EXISTS vector ON docs (vector VECTOR({size}))"
                " USING cosine FILTER (year, cosine BINARY)"
            )
        assert docs.schema("docs").vector_index("vector").dimensions == size
    with pytest.raises(ValidationException) as refusal:
        docs.sql("CREATE VECTOR INDEX more ON docs (w)")
    assert "(w VECTOR(768)) USING COSINE" in refusal.value.hint


@pytest.mark.parametrize(
    ("clauses", "access"),
    [
        ("ORDER BY [1, 0] <=> v, id DESC LIMIT 3 OFFSET 1", "vector search docs.near"),
        ("WHERE lang IN ('en', 'fr') ORDER BY v <-> [1, 0] LIMIT 3", "vector search docs.by_lang"),
        ("ORDER BY dot_product(v, [1, 0]) DESC LIMIT 3", "vector search docs.dots"),
        (
            "WHERE v IS NOT NULL ORDER BY cosine_similarity(v, [1, 0]) DESC LIMIT 3",
            "vector search docs.near",
        ),
        ("ORDER BY dot_product(v, [1, 0]) DESC NULLS FIRST LIMIT 3", "scan docs"),
        ("ORDER BY v <-> [1, 0] LIMIT 3", "scan docs"),
        ("ORDER BY v <=> [1, 0] DESC NULLS LAST LIMIT 3", "scan docs"),
        ("ORDER BY v <=> [1, 0]", "scan docs"),
        ("WHERE id IN (1, 2) ORDER BY v <=> [1, 0] LIMIT 1", "key lookup docs"),
    ],
)
def test_the_access_path(docs, clauses, access):
    result = docs.sql(f"SELECT VALUE id FROM docs {clauses}")
    assert list(result) and result.plan.access == access
    assert (result.stats.items_read < 20) == (access != "scan docs")


def test_explain_shows_the_search_or_says_why_there_is_none(docs):
    def explained(order):
        lines = docs.sql(f"EXPLAIN SELECT id FROM docs ORDER BY {order} LIMIT 1")
        return "\n".join(text for line in lines for text in line.values())

    assert "VectorSearch docs.near\n" in explained("v <=> [1, 0]")
    assert "items without v would come first" in explained("v <=> [1, 0] NULLS FIRST")
    assert "by_lang is not used: WHERE must give lang a value" in explained("v <-> [1, 0]")


QUERIES = [
    "SELECT * FROM {} ORDER BY v <=> :v LIMIT :k",
    "SELECT id, v <#> :v AS d FROM {} WHERE year < 3 ORDER BY d, id DESC LIMIT :k OFFSET 2",
    "SELECT id FROM {} WHERE lang = 'en' AND t <> 1 ORDER BY l2_distance(:v, v) LIMIT :k",
    "SELECT id FROM {} WHERE lang = 'en' OR lang = 'fr' AND t = 1 ORDER BY v <-> :v LIMIT :k",
    "SELECT id FROM {} WHERE v IS NOT NULL ORDER BY cosine_similarity(v, :v) DESC LIMIT :k",
    "SELECT id FROM {} ORDER BY inner_product(v, :v) DESC NULLS LAST LIMIT :k",
    """SELECT id FROM {0} WHERE t NOT IN (SELECT t FROM {0} ORDER BY v <=> :v LIMIT 1)
       ORDER BY v <=> (SELECT v FROM {0} WHERE id = 1) LIMIT :k""",
    """SELECT a.id, b.id AS near FROM {0} a, LATERAL
       (SELECT id FROM {0} b WHERE b.lang = a.lang ORDER BY b.v <-> a.v LIMIT 2) b
       WHERE a.id < 8""",
]


@pytest.mark.parametrize("seed", range(len(ELEMENTS)))
def test_a_search_gives_the_rows_of_a_sort(db, seed):
    random, element = Random(seed), ELEMENTS[seed]
    db.sql(CREATE)
    db.sql("CREATE TABLE plain (id NUMBER PRIMARY KEY)")
    for n in range(60):
        item = {"v": [element(random), element(random)], "lang": random.choice(["en", "fr"])}
        item |= {"year": random.randrange(6), "t": random.randrange(3)}
        item = {name: value for name, value in item.items() if random.random() < 0.85}
        db.sql("INSERT INTO docs VALUE ?", [item | {"id": n}])
    db.sql("INSERT INTO plain SELECT * FROM docs")
    for query in QUERIES:
        for count in (1, 4, 55):
            params = {"v": [element(random), element(random)], "k": count}
            result = db.sql(query.format("docs"), params)
            assert list(result) == list(db.sql(query.format("plain"), params))
            assert "vector search" in result.plan.access


def test_an_index_that_may_lack_an_item_is_used_only_by_name():
    db = partiql.connect()
    db.sql("CREATE TABLE docs (id NUMBER PRIMARY KEY)")
    db.sql("INSERT INTO docs VALUES {'id': 1, 'year': 'old'}, {'id': 2, 'v': [5]}")
    db.sql("CREATE VECTOR INDEX near ON docs (v VECTOR(1)) USING EUCLIDEAN FILTER (year NUMBER)")
    db.sql("UPDATE docs SET v = [0] WHERE id = 1")
    assert ids(db.sql("SELECT id FROM docs ORDER BY v <-> [0] LIMIT 1")) == [1]
    assert ids(db.sql("SELECT id FROM docs.near ORDER BY v <-> [0] LIMIT 5")) == [2]
    for source in ("docs.near", "docs.near a JOIN docs b ON a.id = b.id"):
        with pytest.raises(ValidationException, match="Scan operation not supported"):
            db.sql(f"SELECT * FROM {source}")


def test_dumps_copies_and_definition_files_keep_vector_indexes(docs, tmp_path):
    docs.sql("UPDATE docs SET w = 'none' WHERE id = 1")
    docs.sql("CREATE VECTOR INDEX late ON docs (w VECTOR(5)) USING COSINE PARTITION BY (k BINARY)")
    replayed, copied, described, templated = (partiql.connect() for _ in range(4))
    write_dump(docs, script := io.StringIO())
    for statement in script.getvalue().split(";\n")[:-1]:
        replayed.sql(statement)
    TableCopy(docs, copied, ["docs"], False, print).run()

    description = docs.describe_table(TableName="docs")
    (tmp_path / "table.json").write_text(json.dumps(description, default=str))
    described.import_files(tmp_path / "table.json")
    properties = description["Table"]
    properties["VectorIndexes"][-1]["Dimensions"] = {"Ref": "Size"}
    template = {
        "Parameters": {"Size": {"Type": "Number"}},
        "Resources": {"Docs": {"Type": "AWS::DynamoDB::Table", "Properties": properties}},
    }
    (path := tmp_path / "template.json").write_text(json.dumps(template, default=str))
    with pytest.raises(partiql.TransferError, match="--parameter Size=VALUE"):
        templated.import_files(path)
    templated.import_files(path, parameters={"Size": 5})

    for db in (replayed, copied, described, templated):
        assert layout(db.schema("docs")) == layout(docs.schema("docs"))
    for db in (replayed, copied):
        assert ids(db.sql("SELECT id FROM docs.near ORDER BY v <=> [1, 1] LIMIT 2")) == [10, 11]


def test_a_remote_index_is_searched_only_by_name_and_that_is_a_read(docs):
    query = "SELECT id FROM {} WHERE lang = 'fr' AND id <> 3 ORDER BY v <-> [2, 0] LIMIT 2"
    with serve_in_background(docs) as url:
        with partiql.connect(url, read_only=True) as remote, docs.record() as calls:
            assert ids(remote.sql(query.format("docs.by_lang"))) == [1, 5]
            operations = {call.operation for call in calls}
            assert "SearchVectors" in operations and "Scan" not in operations
            plain = remote.sql(query.format("docs"))
            assert ids(plain) == [1, 5] and plain.plan.access == "scan docs"
            with pytest.raises(ValidationException, match="only its 100 nearest"):
                list(remote.sql("SELECT id FROM docs.near ORDER BY v <=> [1, 1] LIMIT 101"))
        with partiql.connect(url) as remote:
            remote.sql("DROP INDEX near ON docs")
            remote.sql("CREATE VECTOR INDEX far ON docs (v VECTOR(2)) USING EUCLIDEAN")
            assert layout(remote.schema("docs")) == layout(docs.schema("docs"))
            remote.sql(
                "DELETE FROM docs WHERE id IN"
                " (SELECT id FROM docs.far ORDER BY v <-> [0, 0] LIMIT 1)"
            )
    assert ids(docs.sql("SELECT id FROM docs.far ORDER BY v <-> [0, 0] LIMIT 1")) == [1]
