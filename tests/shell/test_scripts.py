import select
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import pytest

import partiql
from partiql.shell import scripts
from partiql.shell.render.output import FORMATS
from tests.shell.pseudo_terminal import COMMAND, PATIENCE, environment

CREATE = "CREATE TABLE app (pk STRING PRIMARY KEY);\n"


def insert(key):
    return f"INSERT INTO app VALUE {{'pk': '{key}', 'sk': 's'}};\n"


def test_scripts_run_in_order_and_then_the_c_options(run):
    Path("a.sql").write_text(CREATE)
    Path("B.SQL").write_bytes(b"\xef\xbb\xbf-- a; b\r\n" + insert("x;y").rstrip(";\n").encode())
    result = run("a.sql", "--format", "jsonl", "B.SQL", "-c", "SELECT pk FROM app")
    assert (result.rows, result.err) == ([{"pk": "x;y"}], "")


def test_line_ends_inside_a_string_are_kept(run):
    script = CREATE + insert("a\r\nb") + "SELECT pk FROM app"
    assert run("--format", "jsonl", stdin=script).rows == [{"pk": "a\r\nb"}]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_first_error_stops_a_script_and_is_located(run, keys_in, line_end):
    script = (
        CREATE + insert("a") + "SELECT '肉'\n\tFROM app; SELECT '肉' FROM appp;\n" + insert("b")
    )
    Path("bad.sql").write_bytes(script.replace("\n", line_end).encode())
    result = run("x.db", "bad.sql")
    first, line, carets, hint = result.err.splitlines()
    assert result.status == 1
    assert first.startswith("bad.sql:4:28: ResourceNotFoundException: ")
    assert line == " 4 |  FROM app; SELECT '肉' FROM appp;"
    assert carets == "   | " + " " * 28 + "^^^^"
    assert hint.startswith("hint: ") and "app" in hint
    assert keys_in("x.db") == ["a"]


def test_a_long_line_is_cut_around_the_caret(run):
    result = run("-c", f"SELECT '{'x' * 5000}' FROM nowhere WHERE a = '{'y' * 5000}'")
    _, line, carets, *_ = result.err.splitlines()
    assert len(line) <= 120
    assert line[carets.index("^") :].startswith("nowhere")


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["-c", "SELECT * FORM app"], "FROM"),
        (["-c", "SELECT * FROM app.inverce"], "inverse"),
        (["-c", "SELECT * FROM audit-log"], '"audit-log"'),
        (["-c", "SELECT * FROM app WHERE value = 1"], '"value"'),
        (["-c", "SELECT * FROM app WHERE title = 'O'Hara'"], "''"),
        (["-c", 'SELECT * FROM app WHERE title = "Soup"'], "'Soup'"),
        (["-c", 'SELECT "title[1]" FROM app'], "write title[1]"),
        (["-c", "SELECT * FROM app LIMIT 1", "--strict"], "Limit"),
    ],
)
def test_hints_are_shown(run, shop, arguments, hint):
    lines = run(shop, *arguments).err.splitlines()
    assert any(line.startswith(("hint: ", "warning: ")) and hint in line for line in lines)


def test_errors_carry_no_controls(run):
    result = run(stdin='SELECT * FROM "a\x1b[2J\u202e\x9b";')
    assert result.status == 1
    assert result.err.replace("\n", "").isprintable()


def test_an_unclosed_comment_is_an_error(run):
    result = run(stdin=CREATE + "/* oops\n" + insert("a"))
    assert result.status == 1 and result.err.startswith("<stdin>:2:1: ")


def test_text_that_is_not_utf_8_runs_no_statement(run):
    result = run("--format", "jsonl", stdin=b"SHOW TABLES;\nSELECT 'caf\xe9';")
    assert (result.status, result.out) == (1, "")
    assert "line 2: not UTF-8" in result.err


@pytest.mark.parametrize("ending", ["", ".quit", "nonsense;"])
def test_a_script_that_ends_in_a_transaction_rolls_back_and_fails(run, keys_in, ending):
    assert run("x.db", stdin=CREATE + "BEGIN;" + insert("a") + ending).status == 1
    assert keys_in("x.db") == []


@pytest.mark.parametrize(
    "arguments",
    [
        ["new.db", "missing.sql"],
        ["new.db", "SELECT 1"],
        ["new.db", "--format", "xml"],
        ["new.db", "--nonsense"],
        ["--read-only"],
    ],
)
def test_a_wrong_call_creates_nothing(run, arguments):
    assert run(*arguments)[:2] == (2, "")
    assert not Path("new.db").exists()


def test_read_only_refuses_writes_also_after_open(run, shop, keys_in):
    assert run(shop, "--read-only", stdin=f".open {shop}\nDELETE FROM app").status == 1
    assert len(keys_in(shop)) == 3


def test_version_and_help(run):
    assert run("--version") == (0, f"partiql {partiql.__version__}\n", "")
    assert "examples:" in run("--help").out


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_puts_keys_first_and_writes_only_results(run, shop, format):
    result = run(shop, "--format", format, "-c", "SELECT * FROM app WHERE pk = 'recipes#1'")
    assert (result.status, result.err) == (0, "")
    assert result.out.index("recipes#1") < result.out.index("info") < result.out.index("肉じゃが")
    assert "\x1b" not in result.out


@pytest.mark.parametrize(
    ("format", "out"), [("table", "(no rows)\n"), ("json", "[]\n"), ("csv", "pk\n"), ("jsonl", "")]
)
def test_an_empty_read_has_output_and_a_write_has_none(run, format, out):
    script = CREATE + insert("a") + "SELECT pk FROM app WHERE pk = 'b'"
    assert run("--format", format, stdin=script) == (0, out, "")


def test_explain_is_plain_text(run, shop):
    statement = "EXPLAIN SELECT * FROM app WHERE sk = 'info'"
    plan = [row["plan"] for row in run(shop, "-c", statement, "--format", "jsonl").rows]
    assert run(shop, "-c", statement).out.splitlines() == plan


def test_a_closed_pipe_is_quiet_and_the_script_still_finishes(shop, keys_in, tmp_path):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([COMMAND, shop], env=environment(tmp_path), **pipes) as process:
        process.stdout.close()
        script = "SELECT * FROM app;\n.dump\n" + insert("last")
        _, errors = process.communicate(script.encode(), timeout=PATIENCE)
    assert (process.returncode, errors) == (0, b"")
    assert "last" in keys_in(shop)


def test_json_lines_load_no_terminal_library(shop, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    call = [COMMAND, shop, "-c", "SELECT * FROM app", "--format", "jsonl"]
    imports = subprocess.run(call, capture_output=True, text=True, check=True).stderr
    packages = {line.split("|")[-1].strip().split(".")[0] for line in imports.splitlines()}
    assert "lark" in packages
    assert not packages & {"rich", "prompt_toolkit", "boto3"}


def test_piped_input_runs_as_it_arrives(tmp_path):
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    call = [COMMAND, "--format", "csv"]
    with subprocess.Popen(call, env=environment(tmp_path), **pipes) as process:
        process.stdin.write(b"SELECT 'a\r\nb' AS text; SELECT")
        process.stdin.flush()
        assert select.select([process.stdout], [], [], PATIENCE)[0]
        assert process.stdout.read1() == b'text\n"a\r\nb"\n'
        assert process.communicate(b" 2 AS n", timeout=PATIENCE)[0] == b"n\n2\n"


def test_a_long_script_is_not_held_and_its_errors_are_still_located(run, monkeypatch):
    monkeypatch.setattr(scripts, "_CHUNK_BYTES", 10_001)
    Path("long.sql").write_bytes(f"-- {'肉' * 999}\r\n".encode() * 2000 + b"SELECT 1; DROP x")
    run("-c", "SELECT 1; DROP x")  # So that imports are not counted.
    tracemalloc.start()
    result = run("long.sql")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.err.startswith("long.sql:2001:16: ") and peak < 1_000_000


def test_an_open_quote_does_not_swallow_a_long_script(run):
    result = run(stdin="SELECT 1;\nSELECT '" + "x;\n" * 3_000_000)
    assert result.err.startswith("<stdin>:2:1: error: A statement holds at most 4,000,000")


@pytest.mark.parametrize(
    "broken", ["partiql.Database.sql", "partiql.Database.sql = cli.show_error"]
)
def test_running_out_of_memory_shows_no_traceback(broken):
    program = (
        "import partiql, partiql.__main__, partiql.shell.cli as cli\n"
        "def fail(*_, **__): raise MemoryError\n"
        f"{broken} = fail; partiql.__main__.run()"
    )
    call = [sys.executable, "-c", program, "-c", "SELECT 1"]
    done = subprocess.run(call, capture_output=True, text=True)
    assert done.returncode == 1
    assert "error: Out of memory\n" in done.stderr and "Traceback" not in done.stderr


def test_writes_are_on_the_disk_before_the_script_waits_for_more(shop, keys_in, tmp_path):
    with subprocess.Popen(
        [COMMAND, shop], env=environment(tmp_path), stdin=subprocess.PIPE
    ) as child:
        child.stdin.write((insert("one") + insert("two")).encode())
        child.stdin.flush()
        deadline = time.monotonic() + PATIENCE
        while "two" not in keys_in(shop):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        child.kill()
    assert {"one", "two"} <= set(keys_in(shop))


@pytest.mark.parametrize("then", [insert("a"), "BEGIN;" + insert("c"), "ROLLBACK;", "DELETE x;"])
def test_writes_before_a_failure_stay_done(run, keys_in, then):
    assert run("x.db", stdin=CREATE + insert("a") + insert("b") + then).status == 1
    assert keys_in("x.db") == ["a", "b"]


@pytest.mark.parametrize("format", FORMATS)
def test_warnings_reach_stderr_in_every_format(run, shop, format):
    result = run(shop, "--format", format, "-c", "SELECT COUNT(*) FROM app WHERE titel = 'Soup'")
    assert result.status == 0 and result.err.startswith("warning: ") and "titel" in result.err


def test_a_different_answer_from_dynamodb_is_told(run, shop):
    assert "DynamoDB" in run(shop, "-c", "SELECT pk FROM app WHERE title IS NULL").err


def test_only_formats_for_people_head_a_column_with_its_expression(run):
    assert "| 1 + 1 |" in run("--format", "markdown", "-c", "SELECT 1 + 1").out
    assert run("--format", "csv", "-c", "SELECT 1 + 1").out == "_1\n2\n"


def test_a_piped_summary_has_no_bars_and_is_not_cut(run, shop):
    out = run(shop, "-c", "SUMMARIZE app BY sk").out
    assert "'info': 2 items, " in out and "│ users#… / profile │" in out and "█" not in out


@pytest.mark.parametrize(
    ("third", "error"),
    [
        ("{'pk': 'a'}", "DuplicateItem"),
        ("{'pk': 1}", "Validation"),
        ("{'pk': 'c', 'l': [{}; INSERT INTO app VALUE {}]}", "Validation"),
    ],
)
def test_a_run_of_inserts_stops_at_the_one_that_fails(run, keys_in, third, error):
    script = f"{CREATE}{insert('a')}{insert('b')}INSERT INTO app VALUE {third};{insert('d')}"
    result = run("x.db", stdin=script)
    assert result.err.startswith("<stdin>:4:") and error in result.err
    assert keys_in("x.db") == ["a", "b"]


def test_each_insert_sees_those_before_it(run):
    counting = "INSERT INTO app VALUE {{'pk': '{}', 'n': (SELECT COUNT(*) FROM app)}};".format
    script = CREATE + insert("a") + counting("b") + counting("c") + "SELECT MAX(n) AS n FROM app"
    assert run("--format", "jsonl", stdin=script).rows == [{"n": 2}]
