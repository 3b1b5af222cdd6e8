import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import partiql
from partiql.shell.commands import COMMANDS
from partiql.shell.render.output import Output
from partiql.shell.repl.completion import Catalog, complete
from partiql.shell.repl.lexing import highlight
from partiql.shell.repl.loop import is_ready
from partiql.shell.scripts import Script
from partiql.shell.session import Shell
from tests.shell.conftest import SHOP


@pytest.fixture(scope="module")
def shell():
    shell = Shell(partiql.connect, None, Output("table", paged=False), COMMANDS.run)
    shell.run(Script([SHOP], "shop"))
    return shell


@pytest.fixture(scope="module")
def catalog(shell):
    return Catalog(shell)


def offers(text, catalog):
    before, _, after = text.partition("|")
    return [completion.text for completion in complete(before, after, catalog)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sel", ["select"]),
        ("SHOW TABLES; DEL", ["DELETE FROM"]),
        ("SELECT * FR", ["FROM"]),
        ("SELECT * FROM ", ["app", '"audit-log"']),
        ("SELECT * FROM log", ['"audit-log"']),
        ('SELECT * FROM "ap', ['"app"']),
        ('SELECT * FROM "app".', ["inverse"]),
        ("SELECT * FROM app w", ["where", "window"]),
        ("SELECT tit| FROM app", ["title"]),
        ("SELECT tit|; SELECT * FROM app", []),
        ("SELECT * FROM app WHERE nam", ['"first name"']),
        ("SELECT * FROM app WHERE valu", ['"value"']),
        ("SELECT * FROM app WHERE begins", ["begins_with("]),
        ("SELECT * FROM app WHERE address.", ["city", "geo"]),
        ("SELECT * FROM app WHERE address['geo'].l", ["lat"]),
        ("SELECT * FROM app WHERE lines[0].", ["sku"]),
        ("SELECT a.address.c| FROM app AS a", ["city"]),
        ("SELECT * FROM app WHERE pk = 'x' a", ["and"]),
        (
            "SELECT * FROM app WHERE title IS NOT ",
            ["MISSING", "NULL", "DISTINCT FROM", "FALSE", "TRUE"],
        ),
        ("SELECT * FROM app WHERE pk ILIKE titl", ["title"]),
        ("SUMM", ["SUMMARIZE"]),
        ("SUMMARIZE ap", ["app"]),
        ("SUMMARIZE app BY minut", ["minutes", "minute("]),
        ("SELECT rank() OVER (P", ["PARTITION BY"]),
        ("SELECT * FROM app UN", ["UNION"]),
        ("INSERT INTO app VALUE {} ON CONFLICT DO N", ["NOTHING"]),
        ("\\d au", ["audit-log"]),
        ("SELECT * FROM app ORDER BY minu", ["minutes", "minute("]),
        ("SELECT * FROM app ORDER BY pk D", ["DESC"]),
        ("UPDATE app ", ["SET", "REMOVE", "AS"]),
        ("CA", []),
        ("SELECT * FROM app ORD", ["ORDER BY"]),
        ("SELECT * FROM app WHERE SHO", []),
        ("SELECT * FROM (SELECT pk FROM app LIMIT 1) x W", ["WHERE", "WINDOW"]),
        ("SELECT * FROM app WHERE pk IS DISTINCT FROM titl", ["title"]),
        ("CREATE TABLE t (id NUM", ["NUMBER"]),
        ("CREATE TABLE I", ["IF"]),
        (".help summ", ["SUMMARIZE"]),
        ("UPDATE app SET ti", ["title"]),
        ("DELETE FROM app WHERE pk = 'x' R", ["RETURNING"]),
        ("INSERT INTO app VALUE {'pk': 'x', 'ti", ["'title'"]),
        ("INSERT INTO app VALUE {'pk': 'ti", []),
        ("DROP INDEX ", ["inverse"]),
        ("DROP INDEX inverse ON ap", ["app"]),
        ("SELECT * FROM app WHERE pk = 'tit", []),
        ("SELECT * FROM app -- w", []),
        ("-- sel", []),
        ("SELECT * FROM missing WHERE tit", []),
        (".sch", [".schema"]),
        (".schema au", ["audit-log"]),
        (".format js", ["json", "jsonl", "dynamodb-json"]),
    ],
)
def test_completion_follows_the_clause(catalog, text, expected):
    assert offers(text, catalog) == expected


def test_keys_are_offered_first(catalog):
    assert offers("SELECT * FROM app WHERE ", catalog)[:2] == ["pk", "sk"]


def test_a_write_renews_the_sample(shell, catalog):
    assert offers('SELECT * FROM "audit-log" WHERE fresh', catalog) == []
    shell.run(Script(["""INSERT INTO "audit-log" VALUE {'id': 1, 'fresh\x1b': 1}"""], "more"))
    (offer,) = complete('SELECT * FROM "audit-log" WHERE fresh', "", catalog)
    assert (offer.text, offer.display_text) == ('"fresh\x1b"', r'"fresh\u001b"')


def test_the_sample_reaches_every_entity(shell, catalog):
    shell.run(Script(["CREATE TABLE one (pk STRING, sk STRING, PRIMARY KEY (pk, sk))"], "more"))
    items = [{"pk": f"A#{n}", "sk": "s"} for n in range(300)]
    items += [{"pk": "B#1", "sk": f"C#{n}"} for n in range(300)]
    items += [{"pk": "B#1", "sk": "D#1", "late_sort": 1}, {"pk": "E#1", "sk": "s", "late_key": 1}]
    shell.db.sql("INSERT INTO one VALUE ?", [items])
    assert offers("SELECT * FROM one WHERE late_", catalog) == ["late_sort", "late_key"]
    shell.run(Script(["DROP TABLE one"], "more"))


def test_the_sample_reaches_an_entity_in_the_middle_of_each_partition(shell, catalog):
    shell.run(Script(["CREATE TABLE one (pk STRING, sk STRING, PRIMARY KEY (pk, sk))"], "more"))
    items = [
        {"pk": f"{n * 7919**5 % 2**40:010x}", "sk": f"{kind}#{m}", f"of_{kind}": 1}
        for n in range(500)
        for kind, count in (("line", 5), ("order", 4), ("profile", 1), ("shipment", 5))
        for m in range(count)
    ]
    shell.db.sql("INSERT INTO one VALUE ?", [items])
    assert len(offers("SELECT * FROM one WHERE of_", catalog)) == 4
    shell.run(Script(["DROP TABLE one"], "more"))


def test_file_names_are_quoted_where_needed(catalog, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my script.sql").touch()
    assert offers(".read my", catalog) == ["'my script.sql'"]
    (tmp_path / "old data").mkdir()
    (tmp_path / "old data" / "a b.csv").touch()
    assert offers(".import ol", catalog) == ["'old data/'"]
    for typed in ("'old data/'", "'old data/'a", '"old data/a ', "x.csv 'old data/a"):
        assert offers(f".import {typed}", catalog) == ["'old data/a b.csv'"]
    assert offers("SELECT * FROM 'ol", catalog) == ["'old data/"]
    assert offers("SELECT * FROM 'old data/", catalog) == ["'old data/a b.csv'"]


def test_a_function_comes_with_its_help(catalog):
    (offer,) = complete("SELECT leven", "", catalog)
    assert offer.display_meta_text.endswith(partiql.FUNCTION_HELP["levenshtein"].help)


@pytest.mark.parametrize(
    ("typed", "ready"),
    [("a;", True), ("exit", True), ("a 'O'Hara';", True), ("a", False), ("a 'one;", False)],
)
def test_what_enter_runs(typed, ready):
    assert is_ready(typed) is ready


WORDS = [
    "SELECT ",
    "FROM ",
    "WHERE ",
    "ON ",
    "DROP ",
    "CREATE ",
    "AS ",
    "app",
    ".schema",
    "--",
    "/*",
]
TEXT = st.lists(st.sampled_from([*WORDS, *".[]'\";*{,0肉\n "]), max_size=12).map("".join)


@settings(max_examples=60, deadline=None)
@given(TEXT, TEXT)
def test_any_text_can_be_completed_and_highlighted(catalog, before, after):
    assert all(-offer.start_position <= len(before) for offer in complete(before, after, catalog))
    assert "".join(part for _, part in highlight(before + after)) == before + after
