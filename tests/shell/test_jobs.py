"""The options for work on real data, on a file and on a remote database."""

import json
import shlex
import signal
import stat
import subprocess
import time
from pathlib import Path

import pytest

import partiql
from partiql.shell import session
from tests.shell.pseudo_terminal import COMMAND, PATIENCE, environment

REPAIR = "UPDATE orders SET total = paid, fixed = true REMOVE tags WHERE id > 1;"
on_file = pytest.mark.parametrize("orders", ["file"], indirect=True)
on_remote = pytest.mark.parametrize("orders", ["remote"], indirect=True)


def test_a_dry_run_writes_nothing_and_tells_what_it_would(run, orders):
    before = orders.items()
    script = f"{REPAIR}\nDELETE FROM orders WHERE id = 0;\nDROP TABLE orders;\n.save copy.db"
    done = run(orders.location, "--dry-run", "--undo-file", "back.sql", stdin=script)
    assert done.status == 0 and orders.items() == before
    assert not Path("back.sql").exists() and not Path("copy.db").exists()
    lines = done.out.splitlines()
    assert lines[0] == "Would update 8 items in orders."
    assert "  fixed: MISSING → true" in lines and "and 5 more items" in lines
    assert {"total: 3 of 8 become NULL", "tags: 8 of 8 are removed"} <= set(lines)
    assert any(line.startswith("Capacity: ") and line.endswith(" RCU, 8 WCU") for line in lines)
    assert "Would delete 1 item in orders." in lines
    # A local copy takes the writes, so later statements see them. A remote database cannot.
    is_remote = "://" in orders.location
    assert lines[-1] == f"Would run DROP TABLE orders, with its {9 + is_remote} items."
    assert ("without the script's earlier writes" in done.err) is is_remote


def test_a_dry_run_gives_programs_a_row_for_each_write(run, orders):
    (row,) = run(orders.location, "--dry-run", "--format", "jsonl", "-c", REPAIR).rows
    assert (row["statement"], row["items"], row["write_units"]) == ("UPDATE", 8, 8)
    assert row["attributes"]["total"] == {"become NULL": 3}
    assert [change["new"]["fixed"] for change in row["changes"]] == [True] * 3


def test_a_dry_run_sends_no_block_and_no_import(run, orders):
    before = orders.items()
    Path("orders.jsonl").write_text('{"id": 77}')
    script = ".batch\nDELETE FROM orders WHERE id = 1;\n.end\n.import orders.jsonl"
    done = run(orders.location, "--dry-run", stdin=script + "\n.export orders out.csv")
    assert done.status == 0 and "Would delete 1 item" in done.out
    assert orders.items() == before and not Path("out.csv").exists()


def test_a_dry_run_fails_where_its_write_would(run, orders):
    done = run(orders.location, "--dry-run", "-c", "UPDATE orders SET a = 1 WHERE id = 77")
    assert done.status == 1 and "would fail" in done.err


def test_a_dry_run_makes_no_database(run):
    script = "CREATE TABLE app (id NUMBER PRIMARY KEY); INSERT INTO app (id) VALUES (1), (2)"
    assert "Would insert 2 items in app." in run("new.db", "--dry-run", "-c", script).out
    assert list(Path().iterdir()) == []


def follow_hint(run, messages, *options):
    program, *arguments = shlex.split(messages.splitlines()[-1])
    assert program == "partiql"
    return run(*arguments, *options)


@pytest.mark.parametrize(
    "script",
    [
        f"{REPAIR} UPDATE orders SET total = 1, seen = now(); DELETE FROM orders WHERE id < 5;",
        "UPSERT INTO orders (id) VALUES (1), (77); INSERT INTO orders VALUE {'id': 78};"
        "INSERT INTO orders VALUE {'id': 79}; UPDATE orders SET total = 5 WHERE id = 79;",
        "BEGIN; DELETE FROM orders WHERE id = 1; UPDATE orders SET a = 1 WHERE id = 2; COMMIT;",
        "DELETE FROM orders WHERE id = 1;\n.strict on\nUPDATE orders SET a = 1 WHERE id = 2;",
        ".import orders.jsonl --replace",
    ],
)
def test_an_undo_file_restores_every_write_and_can_be_run_again(run, orders, script):
    before = orders.items()
    Path("orders.jsonl").write_text('{"id": 1}\n{"id": 77}')
    job = run(orders.location, "-y", "--undo-file", "my back.sql", stdin=script)
    assert job.status == 0 and orders.items() != before
    assert stat.S_IMODE(Path("my back.sql").stat().st_mode) == 0o600
    for _ in range(2):
        assert follow_hint(run, job.err, "--fail-on-warning").status == 0
        assert orders.items() == before


def test_an_undo_file_leaves_what_changed_since_and_survives_a_torn_line(run, orders):
    before = orders.items()
    job = run(orders.location, "-y", "--undo-file", "back.sql", "-c", REPAIR)
    orders.db.sql("UPDATE orders SET theirs = 1 WHERE id = 3")
    theirs = orders.items()[3]
    with Path("back.sql").open("a") as file:
        file.write('.restore {"table":"orders","new":{"id":{"N":"1"},"n":{"L":5}}}\n')
        file.write('.restore {"table":"orders","old":{"id":{"N":"1"}')
    after = orders.items()
    assert follow_hint(run, job.err, "--dry-run").status == 0 and orders.items() == after
    back = follow_hint(run, job.err)
    assert back.status == 0 and back.err.count("cut short") == 2
    assert "Restored 7 items, but not 1 that changed since: 3" in back.err
    assert orders.items() == [*before[:3], theirs, *before[4:]]


@on_file
def test_an_undo_file_follows_the_shell_to_another_database(run, shop, orders, keys_in):
    before = orders.items()
    script = f"DELETE FROM app;\n.open {orders.location}\nDELETE FROM orders;"
    job = run(shop, "--undo-file", "back.sql", stdin=script)
    assert follow_hint(run, job.err).err == "Restored 13 items.\n"
    assert orders.items() == before and len(keys_in(shop)) == 3


@on_file
def test_an_undo_file_is_never_overwritten_and_allows_no_write_that_it_cannot_hold(run, orders):
    def job(script, name="back.sql"):
        return run(orders.location, "--undo-file", name, stdin=script)

    for script in ("DROP TABLE orders", ".batch\nDELETE FROM orders WHERE id = 1;\n.end"):
        assert "keeps no old values" in job(script).err
    assert job("DELETE FROM orders WHERE id = 1").status == 0
    saved = Path("back.sql").read_text()
    assert "already exists" in job("DELETE FROM orders").err
    assert job("DELETE FROM orders", "back.txt").status == 2
    assert Path("back.sql").read_text() == saved and len(orders.items()) == 9


@on_remote
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_job_that_is_killed_can_be_taken_back(run, orders, tmp_path, stop):
    before = orders.items()
    Path("fix.sql").write_text("SELECT 1;\nUPDATE orders SET seen = now();")
    call = [COMMAND, orders.location, "fix.sql", "-y", "--max-wcu", "2", "--undo-file", "back.sql"]
    variables = environment(tmp_path, AWS_EC2_METADATA_DISABLED="true")
    with subprocess.Popen(call, env=variables, stderr=subprocess.PIPE, text=True) as job:
        deadline = time.monotonic() + PATIENCE
        while orders.items() == before:
            assert time.monotonic() < deadline and job.poll() is None
            time.sleep(0.02)
        job.send_signal(stop)
        messages = job.stderr.read()
    changed = sum("seen" in item for item in orders.items())
    assert 0 < changed < 10
    if stop == signal.SIGTERM:
        assert job.returncode == 143
        assert f"Terminated. Items written: {changed} of 10" in messages and "fix.sql:2" in messages
    assert run(orders.location, "back.sql").status == 0 and orders.items() == before


@pytest.mark.parametrize(
    ("moment", "messages"),
    [
        ("DELETE FROM app", "2 items deleted\nTerminated. The statement wrote nothing."),
        ("COMMIT", "2 items deleted\nTerminated. The script stopped at <stdin>:1;"),
    ],
)
def test_sigterm_keeps_what_came_before(run, shop, keys_in, monkeypatch, moment, messages):
    sql = partiql.Database.sql

    def terminated(db, text, *arguments, **options):
        if text == moment:
            signal.raise_signal(signal.SIGTERM)
        return sql(db, text, *arguments, **options)

    monkeypatch.setattr(partiql.Database, "sql", terminated)
    monkeypatch.setattr(session, "_SLOW_SECONDS", 0)
    done = run(shop, stdin="DELETE FROM app WHERE sk = 'info';\nDELETE FROM app;")
    assert (done.status, keys_in(shop)) == (143, ["users#1"]) and done.err.startswith(messages)


def test_max_units_stops_a_statement_and_is_not_for_the_whole_script(run, orders):
    orders.db.sql("UPSERT INTO orders VALUE ?", [[{"id": n, "x": "x" * 900} for n in range(100)]])
    one = "UPDATE orders SET seen = 1 WHERE id = 1;"
    assert run(orders.location, "--max-units", "2", "-c", one * 5).status == 0
    for statement in ("SELECT COUNT(*) FROM orders", "DELETE FROM orders"):
        stopped = run(orders.location, "-y", "--max-units", "5", "-c", statement)
        assert (stopped.status, stopped.out) == (1, "") and "--max-units is 5" in stopped.err
    assert len(orders.items()) == 100
    stopped = run(orders.location, "-y", "--max-units", "40", "-c", "DELETE FROM orders")
    deleted = 100 - len(orders.items())
    if "://" in orders.location:
        assert 0 < deleted < 40 and f"Items written: {deleted} of 100" in stopped.err
    else:
        assert deleted == 0 and "would use" in stopped.err


@pytest.mark.parametrize(
    ("statement", "count"),
    [
        ("UPDATE orders SET a = 1 WHERE total > 7", "2 items updated"),
        ("DELETE FROM orders WHERE total = 1", "1 item deleted"),
        ("DELETE FROM orders WHERE total = 77", "0 items deleted"),
        ("INSERT INTO orders SELECT id + 10 AS id FROM orders", "10 items inserted"),
        ("DELETE FROM orders WHERE id = 1", ""),
        ("INSERT INTO orders VALUE {'id': 77}", ""),
    ],
)
@on_file
def test_a_scripts_write_of_many_items_gives_its_count(run, orders, statement, count):
    assert run(orders.location, "-c", statement) == (0, "", count and f"{count}\n")


@on_file
def test_fail_on_warning_stops_the_script(run, orders):
    script = "SELECT id FROM orders WHERE totl = 1; DELETE FROM orders WHERE id = 1"
    done = run(orders.location, "--fail-on-warning", "-c", script)
    assert done.status == 1 and "totl" in done.err and len(orders.items()) == 10
    assert run(orders.location, "--fail-on-warning", "-c", script.replace("totl", "id")).status == 0


@pytest.mark.parametrize("script", ["SELECT * FROM orders", ".tables", ".open other.db"])
def test_a_database_that_is_only_read_is_not_made(run, script):
    done = run("shpo.db", "-c", script)
    assert list(Path().iterdir()) == []
    assert ("There is no database shpo.db" in done.err) is bool(done.status)


def test_a_new_database_that_another_connection_has_open_is_kept(run, monkeypatch):
    others = []
    monkeypatch.setattr("time.sleep", lambda _: others.append(partiql.connect("new.db")))
    assert run("new.db", "-c", "SELECT 1;\n.watch 1 --count 2").status == 0
    with others[0] as other:
        other.sql("CREATE TABLE app (id NUMBER PRIMARY KEY)")
    assert run("new.db", "--format", "jsonl", "-c", ".tables").rows[0]["name"] == "app"


@on_file
def test_watch_repeats_the_last_query_and_no_write(run, orders, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: orders.db.sql("UPDATE orders SET total = 0"))
    script = "SELECT SUM(total) AS n FROM orders; UPDATE orders SET total = total + 1;\n"
    done = run(orders.location, "--format", "jsonl", stdin=script + ".watch 5 --count 2")
    assert [row["n"] for row in done.rows] == [45, 55, 0]
    assert "no query to repeat" in run("-c", ".watch").err


def test_init_runs_first_and_its_failure_stops_a_script(run):
    Path("mine.sql").write_text(".format jsonl\n.param a=1")
    assert json.loads(run("--init", "mine.sql", "-c", "SELECT :a AS a").out) == {"a": 1}
    Path("mine.sql").write_text("nonsense;")
    assert run("--init", "mine.sql", "-c", "SELECT 1")[:2] == (1, "")
    assert run("--init", "missing.sql").status == 2
