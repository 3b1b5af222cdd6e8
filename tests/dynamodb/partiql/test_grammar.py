from base64 import b64encode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import partiql
from partiql.grammar import parser
from partiql.grammar.printer import to_sql
from partiql.grammar.tokens import EXTENDED_KEYWORDS, KEYWORDS
from tests.dynamodb.partiql.strategies import database


@pytest.mark.parametrize("extended", [False, True])
def test_the_grammar_has_no_conflict(monkeypatch, extended):
    monkeypatch.setattr(parser, "_cache_file", lambda name: False)
    strict = parser._parser(extended, strict=True)
    assert strict.parse("SHOW TABLES") == parser.parse("show tables").statement


def test_the_keywords_are_read_from_the_grammars():
    assert {"SELECT", "WHERE", "QUALIFY", "ATTACH"} & EXTENDED_KEYWORDS == {"QUALIFY", "ATTACH"}
    assert {"SELECT", "WHERE", "NAME", "STAR", "OPTION", "AST"} & KEYWORDS == {"SELECT", "WHERE"}


def test_parser_tables_are_never_read_from_a_folder_that_others_can_write(tmp_path, monkeypatch):
    monkeypatch.setattr(parser, "user_cache_path", lambda name: tmp_path)
    assert parser._cache_file("partiql").startswith(str(tmp_path))
    tmp_path.chmod(0o777)
    assert parser._cache_file("partiql") is False


FORMS = [
    "{} + {}",
    "{} - {}",
    "{} * {}",
    "{} || {}",
    "-{}",
    "NOT {}",
    "{} AND {}",
    "{} OR {}",
    "{} = {}",
]
FORMS += [
    "{} BETWEEN {} AND {}",
    "{} NOT IN [{}]",
    "{} IS NOT NULL",
    "{} LIKE {}",
    "lower({})",
    "{}[{}]",
]
FORMS += [
    "{{'k': {}}}",
    "<<{}>>",
    "CASE WHEN {} THEN {} END",
    "CAST({} AS INT)",
    "coalesce({}, {})",
]
FORMS += ["{} / {}", "{} IN {}", "round({}, {})", "substring({}, {})", "power({}, {})", "max({})"]
TERMS = [
    "x",
    "pk",
    "sk",
    "h",
    'm."a b"[0]',
    "0",
    "-1.5",
    "1e125",
    "'it''s'",
    "'%a'",
    "true",
    "NULL",
    "x'00'",
    "?",
]
expressions = st.recursive(
    st.sampled_from(TERMS),
    lambda inner: st.builds(
        lambda form, parts: form.format(*(f"({part})" for part in parts)),
        st.sampled_from(FORMS),
        st.tuples(inner, inner, inner),
    ),
    max_leaves=12,
)


@given(expressions)
def test_a_printed_expression_parses_to_itself(text):
    tree = parser.parse(text).statement
    assert parser.parse(to_sql(tree)).statement == tree


ROWS = [{"pk": "a", "sk": 1, "x": [1, "a"], "h": 2}, {"pk": "b", "sk": 0, "g": "a", "x": "a"}]
STATEMENTS = [
    "SELECT {} FROM app WHERE {} ORDER BY {} LIMIT 3",
    "SELECT * FROM app.by_g WHERE g = {} AND h > {}",
    "SELECT {}, COUNT(*) FROM app a, a.x m GROUP BY 1 HAVING {}",
    "EXPLAIN ANALYZE SELECT * FROM app x LEFT JOIN app m ON m.pk = {} WHERE {}",
    "SELECT VALUE {} FROM {} x WHERE x IN (SELECT {} FROM app)",
    "UPDATE app SET x = {} WHERE {}",
    "UPDATE app SET h = {} WHERE pk = 'a' AND sk = {}",
    "INSERT INTO app VALUE {{'pk': 'c', 'sk': {}, 'x': {}}}",
    "DELETE FROM app WHERE pk = 'a' AND sk = 1 AND {}",
]
WORDS = [
    *sorted(KEYWORDS),
    *TERMS,
    *"()[]{},.;:*=<>-'\"`#é",
    "<<",
    ">>",
    "/*",
    "--",
    "app",
    "count",
    "\ud800",
]


@st.composite
def damaged_statements(draw):
    text = draw(st.sampled_from(STATEMENTS)).format(*draw(st.tuples(*[expressions] * 3)))
    words = text.split(" ")
    for _ in range(draw(st.sampled_from([0, 0, 1, 2]))):
        place = draw(st.integers(0, len(words)))
        words[place : place + draw(st.integers(0, 2))] = draw(
            st.lists(st.sampled_from(WORDS), max_size=2)
        )
    return " ".join(words)


@settings(max_examples=250)
@given(damaged_statements(), st.sampled_from(["a", 1, [1], {"k": None}]))
def test_any_text_gives_a_result_or_a_refusal_that_changes_nothing(text, value):
    values = [value] * text.count("?")
    wire = [partiql.from_python(value)] * len(values) or None
    for run in (
        lambda db: [list(result := db.sql(text, values)), str(result.plan), result.plan.advice()],
        lambda db: [list(result := db.sql(text, values, strict=True)), result.warnings],
        lambda db: db.execute_statement(text, wire),
    ):
        db = database(ROWS)
        try:
            run(db)
        except partiql.DynamoDBError:
            assert list(db.sql("SELECT * FROM app")) == ROWS


@given(st.text() | st.binary().map(lambda data: b64encode(data).decode()))
def test_any_page_token_is_refused(token):
    with pytest.raises(partiql.ValidationException):
        database(ROWS).execute_statement("SELECT * FROM app", NextToken=token)


@pytest.mark.parametrize(
    "text",
    [
        "(" * 50_000 + "1 = 1" + ")" * 50_000,
        "NOT " * 50_000 + "x = 1",
        "x = " + "[" * 50_000,
        "x = " + "1 + " * 5_000 + "1",
        "x" + ".a" * 50_000 + " = 1",
        "x = '" + "a" * 5_000_000 + "'",
        "x = 1e999999999999",
        "x = " + "9" * 100_000,
        "power(9, 1e100) = 1",
        f"pk IN {[str(n) for n in range(600)]} AND sk IN {list(range(600))}",
        "x IN (" + "SELECT [l, l, l] AS l FROM (" * 30 + "SELECT 1 AS l" + ") t" * 30 + ")",
        "x IN " + "(SELECT x FROM app WHERE x IN " * 150 + "[1]" + ")" * 150,
        "replace(" * 9 + "'aaaaaaaaaa'" + ", 'a', 'aaaaaaaaaa')" * 9 + " = x",
    ],
    ids=lambda text: text[:12],
)
def test_input_past_a_limit_gets_a_short_refusal(text):
    with pytest.raises(partiql.ValidationException) as refusal:
        database(ROWS).sql(f"SELECT * FROM app WHERE {text}")
    assert len(refusal.value.message) < 200


def test_input_within_the_limits_runs():
    db = database(ROWS)
    for condition in (
        "NOT " * 298 + "sk = 1",
        "(" * 1000 + "sk = 1" + ")" * 1000,
        "".join(f"sk {'= 5 OR' if n % 2 else '> 0 AND'} (" for n in range(148))
        + "h = 2"
        + ")" * 148,
    ):
        assert len(db.execute_statement(f"SELECT pk FROM app WHERE {condition}")["Items"]) == 1
        assert db.sql(f"SELECT pk FROM app WHERE {condition}").rowcount == 1
    nested_case = "CASE " * 40 + "1" + " WHEN 2 THEN 2 WHEN 1 THEN 1 END" * 40
    assert list(db.sql(f"SELECT VALUE {nested_case}")) == [1]
    assert list(db.sql("SELECT VALUE ? LIKE ?", ["a" * 20_000, "%a" * 2_000 + "%b"])) == [False]


@pytest.mark.parametrize(
    ("text", "column", "hint"),
    [
        ("selec * FROM app", 1, "Did you mean SELECT for selec?"),
        ("SELECT * FROM app WHER x = 1", 19, "Did you mean WHERE for WHER?"),
        ("SELECT\xa0* FROM app", 7, "U+00A0 (no-break space)"),
    ],
)
def test_the_caret_is_under_what_the_hint_names(text, column, hint):
    with pytest.raises(partiql.ValidationException) as caught:
        partiql.connect().sql(text)
    assert caught.value.span.column == column
    assert hint in caught.value.hint
