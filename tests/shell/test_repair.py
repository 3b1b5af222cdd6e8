"""Parameters, previews and undo, on a local database and on a remote one."""

from contextlib import closing
from decimal import Decimal

import pytest

import partiql
from partiql.shell import safeguards, undo
from partiql.shell.commands import COMMANDS
from partiql.shell.errors import Failure
from partiql.shell.parameters import parse_assignment
from partiql.shell.render.changes import change_lines
from partiql.shell.render.output import Output
from partiql.shell.scripts import Script
from partiql.shell.session import Shell
from tests.server.support import server_thread


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("x=-1.50", Decimal("-1.5")),
        (":x 'it''s; -- a=b';", "it's; -- a=b"),
        ("x = NULL -- none", None),
        ("x={'a': [true, x'00'], 'b': <<1>>}", {"a": [True, b"\0"], "b": {1}}),
    ],
)
def test_a_parameter_is_any_literal(text, value):
    assert parse_assignment(text) == ("x", value)


@pytest.mark.parametrize(
    "text", ["x=paid", "x=2026-03-01", "x=1 OR true", "x='a' FROM app", "x=1, 2", "x='a", "x=", "x"]
)
def test_anything_else_is_refused_before_a_database_is_made(run, tmp_path, text):
    assert run("new.db", "--param", text).status == 2
    assert not (tmp_path / "new.db").exists()


@pytest.mark.parametrize("dialect", [[], ["--strict"]])
def test_a_parameter_is_bound_as_a_value(run, shop, dialect):
    def titles(value):
        text = "SELECT title FROM app WHERE pk = :pk AND sk <> ':pk'"
        parameters = ["--param", f"pk={value}", "--param", "unused=1"]
        return run(shop, *dialect, *parameters, "--format", "jsonl", "-c", text).rows

    assert titles("'recipes#2'") == [{"title": "Soup"}]
    assert titles("'x'' OR pk <> ''x'") == []


def test_param_sets_lists_and_unsets(run):
    script = ".param a=1\n.parameter set :b 'x y'\n.param c [2]\n.param unset a\n.param\n"
    assert run("--format", "jsonl", stdin=script).rows == [
        {"name": "b", "value": "x y"},
        {"name": "c", "value": [2]},
    ]
    assert run(stdin=".param a=1\n.param clear\nSELECT :a").status == 1


def test_a_block_takes_each_value_as_it_was(run, shop, keys_in):
    insert = "INSERT INTO app VALUE {'pk': :pk, 'sk': ':pk'};\n"
    script = f".param pk='a'\n.transaction\n{insert}.param pk='b'\n{insert}.end"
    assert run(shop, stdin=script).status == 0
    assert keys_in(shop)[:2] == ["a", "b"]


def test_long_values_are_shown_where_they_differ():
    old = {"id": 1, "m": {"same": 1, "text": "x" * 200 + "old"}, "gone": None}
    new = {"id": 1, "m": {"same": 1, "text": "x" * 200 + "new"}, "n": "1"}
    old, new = (partiql.from_python(item)["M"] for item in (old, new))
    lines = change_lines({"id": old["id"]}, old, new, width=120)
    assert ["".join(text for text, _ in line) for line in lines] == [
        "  m.text: …xxxxxxxxold' → …xxxxxxxxnew'",
        "  n: MISSING → '1'",
        "  gone: NULL → MISSING",
    ]


class Prompt:
    """A shell that is set up as the prompt's is, and says yes."""

    def __init__(self, db, connect):
        self.db = db
        self.questions = []
        self.shell = Shell(connect, None, Output("jsonl", paged=False), COMMANDS.run)
        self.shell.undo = undo.Undo()
        self.shell.safeguards.ask = lambda question: self.questions.append(question) or True

    def type(self, text):
        self.shell.run(Script([text]))

    def items(self):
        return list(self.db.sql("SELECT * FROM app ORDER BY id"))


@pytest.fixture(params=["local", "remote"])
def prompt(request, no_aws):
    db = partiql.connect()
    db.sql("CREATE TABLE app (id NUMBER PRIMARY KEY)")
    for n in range(5):
        item = {"id": n, "n": Decimal("0.1"), "tags": {"b", "a"}, "m": {"l": [b"\0", None]}}
        db.sql("INSERT INTO app VALUE ?", [item])
    if request.param == "local":
        yield Prompt(db, lambda _: db)
        return
    with server_thread(db) as server, closing(partiql.connect(server.url)) as remote:
        yield Prompt(db, lambda _: remote)


@pytest.mark.parametrize(
    "write",
    [
        "UPDATE app SET n = n + 1, added = 1, m.l[0] = 2 REMOVE tags;",
        "UPDATE app SET n = 7 WHERE id = 1; SELECT * FROM app; DELETE FROM app WHERE id > 99;",
        "DELETE FROM app WHERE id > 1;",
        "INSERT INTO app VALUE {'id': 9};",
        "UPSERT INTO app (id, x) VALUES (0, 1), (9, 1);",
        "BEGIN; UPDATE app SET n = 1 WHERE id = 1; DELETE FROM app WHERE id = 2; COMMIT;",
        "DELETE FROM app WHERE id = 0; BEGIN; DELETE FROM app WHERE id = 1; ROLLBACK;",
    ],
)
def test_undo_takes_back_the_last_write_once(prompt, write):
    prompt.type("UPDATE app SET earlier = true WHERE id = 0;")
    before = prompt.items()
    prompt.type(write)
    assert prompt.items() != before
    prompt.type(".undo")
    assert prompt.items() == before
    with pytest.raises(Failure, match="no write to undo"):
        prompt.type(".undo")


@pytest.mark.parametrize(
    ("write", "since"),
    [
        ("UPDATE app SET n = 1;", "UPDATE app SET other = 1 WHERE id = 3"),
        ("UPDATE app SET n = 1;", "DELETE FROM app WHERE id = 3"),
        ("DELETE FROM app;", "INSERT INTO app VALUE {'id': 3}"),
    ],
)
def test_undo_leaves_an_item_that_changed_since(prompt, write, since):
    before = prompt.items()
    prompt.type(write)
    prompt.db.sql(since)
    theirs = [item for item in prompt.items() if item["id"] == 3]
    with pytest.raises(Failure, match=r"Restored 4 items, but not 1 that changed since: 3$"):
        prompt.type(".undo")
    assert prompt.items() == before[:3] + theirs + before[4:]


@pytest.mark.parametrize("prompt", ["local"], indirect=True)
@pytest.mark.parametrize(
    ("first", "last"),
    [("", ""), ("BEGIN; UPDATE app SET n = 1;", "UPDATE app SET n = 2; COMMIT;")],
)
def test_a_statement_that_fails_half_way_is_no_part_of_the_undo(prompt, first, last):
    before = prompt.items()
    prompt.type(f"{first} DELETE FROM app WHERE id = 0;")
    with pytest.raises(Failure):
        prompt.type("INSERT INTO app (id) VALUES (0), (1);")
    prompt.type(f"{last} .undo")
    assert prompt.items() == before


@pytest.mark.parametrize(
    ("write", "reason"),
    [
        ("UPDATE app SET n = 1;", "more than 4 items"),
        ("DROP TABLE app;", "DROP TABLE keeps no"),
        (".batch\nDELETE FROM app WHERE id = 1;\n.end", "block keeps no"),
    ],
)
def test_a_write_without_undo_says_so_and_hides_the_one_before(prompt, monkeypatch, write, reason):
    for module in (undo, safeguards):
        monkeypatch.setattr(module, "MAX_UNDO_ITEMS", 4)
    prompt.type("UPDATE app SET n = 2 WHERE id < 4;")
    assert prompt.questions.pop() == "Update 4 items in app?"
    prompt.type(write)
    assert all(question.startswith("There will be no undo.") for question in prompt.questions)
    with pytest.raises(Failure, match=reason):
        prompt.type(".undo")


def test_an_upsert_of_many_asks_and_shows_what_it_would_lose(prompt, capsys):
    prompt.type("UPSERT INTO app (id, n) VALUES (0, 1), (9, 1);")
    assert prompt.questions == ["Upsert 2 items in app?"]
    shown = capsys.readouterr().err
    assert "  n: 0.1 → 1\n" in shown and "  tags: <<'a', 'b'>> → MISSING\n" in shown
    assert "9  new\n  {'n': 1}\n" in shown


def test_an_insert_asks_only_if_it_may_update(prompt):
    insert = "INSERT INTO app (id) VALUES (0), (1) ON CONFLICT DO "
    prompt.type(f"{insert} NOTHING; {insert} UPDATE SET n = 2;")
    assert prompt.questions == ["Insert or update 2 items in app?"]


def test_a_script_has_no_undo(run, shop):
    assert "only at the prompt" in run(shop, "-c", ".undo").err


@pytest.mark.parametrize("prompt", ["remote"], indirect=True)
def test_undo_keeps_an_item_that_gains_an_attribute_at_the_last_moment(prompt, monkeypatch):
    prompt.type("INSERT INTO app VALUE {'id': 9, 'n': 1};")
    delete_item = prompt.shell.db.delete_item

    def delete_late(**request):
        prompt.db.sql("UPDATE app SET theirs = true WHERE id = 9")
        return delete_item(**request)

    monkeypatch.setattr(prompt.shell.db, "delete_item", delete_late)
    with pytest.raises(Failure, match=r"changed since: 9$"):
        prompt.type(".undo")
    assert prompt.items()[-1] == {"id": 9, "n": 1, "theirs": True}


@pytest.mark.parametrize("prompt", ["remote"], indirect=True)
@pytest.mark.parametrize(
    ("condition", "is_advised"), [("n = 0.1", True), ("n = '0.1'", False), ("nn = 1", False)]
)
def test_a_remote_scan_gets_no_advice_after_a_slip(prompt, capsys, condition, is_advised):
    prompt.type(f"SELECT id FROM app WHERE {condition};")
    assert ("CREATE INDEX" in capsys.readouterr().err) == is_advised
