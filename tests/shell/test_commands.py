import json
import re
from pathlib import Path

import pytest

import partiql
from partiql.shell.commands import COMMANDS
from partiql.shell.help import STATEMENTS

MANUAL = Path(__file__).parents[2] / "docs" / "shell.md"
TITLE = "SELECT title FROM app WHERE pk = 'recipes#2';\n"
NEW = "INSERT INTO app VALUE {'pk': 'new', 'sk': 's'};\n"
TAKEN = "INSERT INTO app VALUE {'pk': 'recipes#1', 'sk': 'info'};\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_is_in_the_manual_and_the_help(run, name):
    usage = COMMANDS[name].usage
    manual = MANUAL.read_text(encoding="utf-8").replace("\\|", "|")
    assert f"| `{usage}` |" in manual and f"`{name}" in manual
    assert usage in run("-c", f".help {name}").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (".tabels", "Did you mean .tables?"),
        (".read", "required: FILE"),
        (".read missing.sql", "missing.sql: No such file"),
        (".read 'x", "unclosed quote"),
        (".read x\0", "NUL"),
        (".read shop.db", "open database"),
        (".format xml", "invalid choice: 'xml'"),
        (".strict maybe", "on|off"),
        (".tables; DROP TABLE app", "whole line"),
        (".schema nowhere", "ResourceNotFound"),
        (".output no/such/folder", "No such file"),
        (".output --append", "file name"),
        (".end", "No block is open"),
        (".batch\n.batch", "block is open"),
        ("BEGIN;\n.open other.db", "transaction is open"),
        ("BEGIN;\n.save other.db", "transaction is open"),
        (".import", "FILE"),
        (".import - --table app", "holds this script"),
        (".once shop.db --replace", "open database"),
        ("\\z", "no command"),
    ],
)
def test_a_wrong_command_is_explained(run, shop, line, message):
    result = run(shop, stdin=line)
    assert result.status == 1 and message in result.err


def test_an_error_in_a_commands_own_statement_points_at_the_command(run):
    assert run("-c", ".schema nowhere").err.startswith("<command>:1:1: ")


def test_tables_and_schema(run, shop):
    assert run(shop, "--format", "jsonl", "-c", ".tables").rows == [
        {"name": "app", "key": "pk, sk", "indexes": "inverse (sk, pk)", "items": 3},
        {"name": "audit-log", "key": "id", "items": 0},
    ]
    schema = run(shop, "-c", ".schema").out
    assert "inverse" in schema
    assert run(stdin=schema + ".schema").out == schema


def test_settings(run, shop):
    assert run(shop, stdin=".FORMAT csv; -- it's fine\n" + TITLE).out == "title\nSoup\n"
    limit = "SELECT * FROM app LIMIT 1;"
    assert run(shop, stdin=".strict on\n" + limit).status == 1
    assert run(shop, "--strict", stdin=".strict off\n" + limit).status == 0
    assert run(shop, stdin=".echo on\n" + TITLE).err == TITLE
    assert run(shop, stdin=".timer on\n" + TITLE).err.startswith("1 row · ")
    assert run(shop, stdin=".quit\nnonsense") == (0, "", "")


@pytest.mark.parametrize(
    ("habit", "ours"),
    [
        (".mode csv", ".format csv"),
        (".mode line", ".format vertical"),
        (".mode csv\n.mode box", ""),
        ("\\x", ".format vertical"),
        ("\\x\n\\x", ""),
        ("\\dt", ".tables"),
        ("\\d;", ".tables"),
        ("\\d app", ".schema app"),
        ("\\q", ".quit"),
        (".exit", ".quit"),
    ],
)
def test_the_habits_of_sqlite3_and_psql(run, shop, habit, ours):
    assert run(shop, stdin=f"{habit}\n{TITLE}") == run(shop, stdin=f"{ours}\n{TITLE}")


def test_help_for_one_command_does_not_end_the_script(run, shop):
    result = run(shop, stdin=".save --help\n.import --help\n" + TITLE)
    assert result.status == 0 and "--replace" in result.out and "Soup" in result.out


def test_once_takes_the_next_result_only(run, shop):
    script = f".output all.csv\n.once one.csv\n{NEW}{TITLE}SELECT 1 AS n;"
    assert run(shop, "--format", "csv", stdin=script) == (0, "", "")
    assert (Path("one.csv").read_text(), Path("all.csv").read_text()) == ("title\nSoup\n", "n\n1\n")


def test_read_reports_the_inner_place_and_refuses_a_loop(run):
    Path("my loop.sql").write_text("\n.read 'my loop.sql'\n")
    result = run("-c", '.read "my loop.sql"')
    assert result.err.startswith("my loop.sql:2:1: ") and "already running" in result.err


def test_output_overwrites_only_when_told(run, shop):
    def write(option=""):
        return run(
            shop, "--format", "csv", stdin=f".output o.csv {option}\n{TITLE}.output\n{TITLE}"
        )

    assert write().out == Path("o.csv").read_text() == "title\nSoup\n"
    assert "already exists" in write().err
    write("--append")
    assert Path("o.csv").read_text() == "title\nSoup\n" * 2
    write("--replace")
    assert Path("o.csv").read_text() == "title\nSoup\n"


@pytest.mark.parametrize("option", ["", "--append", "--replace"])
@pytest.mark.parametrize("opened", ["shop.db", "other.db"])
def test_output_never_writes_to_a_database(run, shop, keys_in, opened, option):
    result = run(opened, stdin=f".output {shop} {option}\n.help")
    assert result.status == 1 and "database" in result.err
    assert len(keys_in(shop)) == 3


def test_save_and_open(run, shop, keys_in):
    assert run(shop, stdin=f".save copy.db\n.open copy.db\n{NEW}").status == 0
    assert "new" in keys_in("copy.db") and "new" not in keys_in(shop)
    assert "already exists" in run(shop, "-c", ".save copy.db").err
    assert "new" in keys_in("copy.db")
    assert run(shop, "-c", ".save copy.db --replace").status == 0
    assert "new" not in keys_in("copy.db")


def test_dump_export_and_import(run, shop):
    everything = ["-c", "SELECT * FROM app", "--format", "jsonl"]
    expected = run(shop, *everything).rows
    run(shop, stdin=".output dump.sql\n.dump\n.export app app.jsonl")
    assert run("dump.sql", *everything).rows == expected
    assert run("-c", ".import app.jsonl --table app --key pk,sk", *everything).rows == expected


def outcomes(result):
    return [json.loads(line)["outcome"] for line in result.out.splitlines()]


@pytest.mark.parametrize(
    ("kind", "expected", "applied"),
    [("batch", "ok", True), ("transaction", "cancelled", False)],
)
def test_a_block_shows_each_outcome(run, shop, keys_in, kind, expected, applied):
    result = run(shop, "--format", "jsonl", stdin=f".{kind}\n{NEW}{TAKEN}.end")
    first, second = outcomes(result)
    assert first == expected and second not in ("ok", "cancelled")
    assert result.status == 1 and result.err.startswith("<stdin>:3:1: error: 1 of 2 statements")
    assert ("new" in keys_in(shop)) is applied


@pytest.mark.parametrize("kind", ["batch", "transaction"])
def test_a_block_of_reads_shows_the_items(run, shop, kind):
    read = "SELECT title FROM app WHERE pk = 'recipes#{}' AND sk = 'info';\n".format
    rows = run(shop, "--format", "jsonl", stdin=f".{kind}\n{read(2)}{read(9)}.end").rows
    assert [row.get("item") for row in rows] == [{"title": "Soup"}, None]


@pytest.mark.parametrize(("ending", "status"), [("", 1), (".cancel", 0), (".end", 0)])
def test_only_end_sends_a_block(run, shop, keys_in, ending, status):
    assert run(shop, stdin=f".transaction\n{NEW}{ending}").status == status
    assert ("new" in keys_in(shop)) is (ending == ".end")


@pytest.mark.parametrize(
    ("mode", "out"),
    [("csv", "1,x\n"), ("tabs", "1\tx\n"), ("box", "┌───┬───┐\n│ 1 │ x │\n└───┴───┘\n")],
)
def test_headers_off(run, mode, out):
    assert run(stdin=f".headers off\n.mode {mode}\nSELECT 1 AS a, 'x' AS b") == (0, out, "")


def test_the_formula_guard_can_be_left_off(run):
    call = ["--format", "csv", "-c", "SELECT '=A1' AS a"]
    assert (run(*call).out, run(*call, "--no-formula-guard").out) == ("a\n'=A1\n", "a\n=A1\n")


@pytest.mark.parametrize(("pattern", "count"), [("A%", 2), ("*p", 1), ("app", 1), ("ap", 0)])
def test_tables_takes_a_pattern(run, shop, pattern, count):
    assert len(run(shop, "--format", "jsonl", "-c", f".tables {pattern}").rows) == count


@pytest.mark.parametrize(
    "name", ["o.csv", "o.TSV", "o.json", "o.jsonl", "o.parquet", "o.csv.gz", "o.jsonl.gz"]
)
@pytest.mark.parametrize("command", [".once", ".output"])
def test_a_files_name_decides_its_format(run, shop, command, name):
    assert run(shop, stdin=f"{command} {name}\n{TITLE}") == (0, "", "")
    assert run("--format", "jsonl", "-c", f"SELECT * FROM '{name}'").rows == [{"title": "Soup"}]


@pytest.mark.parametrize(
    ("lines", "start"),
    [
        (".once o.csv --bom", "\ufefftitle\n"),
        (".once o.md", "| title |\n"),
        (".mode csv\n.once o.txt", "title\n"),
        (".mode dynamodb-json\n.once o.json", '{"Item":'),
    ],
)
def test_what_a_name_leaves_open_is_the_users_choice(run, shop, lines, start):
    assert run(shop, stdin=f"{lines}\n{TITLE}").status == 0
    assert next(Path().glob("o.*")).read_text("utf-8").startswith(start)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (".once o.xlsx", "Cannot write"),
        (".once o.gz", "Cannot write"),
        (".once o.parquet --append", "nothing can be appended"),
        (".once o.parquet\n.schema", "only the rows of a query"),
        (f".output o.parquet\n{TITLE}{TITLE}", "holds one result"),
    ],
)
def test_no_file_gets_what_its_name_denies(run, shop, script, message):
    result = run(shop, stdin=script)
    assert result.status == 1 and message in result.err


@pytest.mark.parametrize("topic", STATEMENTS)
def test_each_statement_has_help_whose_examples_run(run, topic):
    assert topic in run("-c", ".help").out
    page = run("-c", f".help {topic.lower()}").out
    examples = page.partition("For example:\n")[2].partition("\n\n")[0]
    table = """
        CREATE TABLE orders (buyer STRING, n NUMBER, PRIMARY KEY (buyer, n));
        INSERT INTO orders VALUE
            {'buyer': 'ann', 'n': 1, 'state': 'open', 'total': 12, 'lines': [{'sku': 'tea'}]};
    """
    done = run("--fail-on-warning", stdin=table + examples)
    assert done.status == 0 and examples.strip(), done.err


def test_help_on_functions(run):
    assert {*partiql.FUNCTION_NAMES} <= {*re.findall(r"\w+", run("-c", ".help functions").out)}
    assert run("-c", ".help UPPER()").out.startswith(partiql.FUNCTION_HELP["upper"].signature)
    assert "Did you mean .help SUMMARIZE?" in run("-c", ".help sumarize").err


@pytest.mark.parametrize("file", ["out.parquet", "out.csv"])
def test_help_goes_to_the_screen_and_leaves_once_for_the_next_result(run, shop, file):
    done = run(shop, stdin=f".once {file}\n.help .once\n{TITLE}")
    assert done.out.startswith(".once ") and "Soup" not in done.out
    assert run("--format", "jsonl", "-c", f"SELECT * FROM '{file}'").rows == [{"title": "Soup"}]
