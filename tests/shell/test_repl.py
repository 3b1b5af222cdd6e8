"""The real command on a pseudo-terminal. Starting it is slow, so a test tells a longer story."""

import shutil
import signal
import stat
import time

import pytest

import partiql
from tests.shell.pseudo_terminal import Terminal

CTRL_C, CTRL_D, CTRL_R, EDIT, UP, RIGHT = "\x03", "\x04", "\x12", "\x18\x05", "\x1b[A", "\x1b[C"


@pytest.fixture
def start(tmp_path):
    started = []

    def launch(*arguments, **options):
        started.append(Terminal(tmp_path, *arguments, **options))
        started[-1].wait_for_prompt()
        return started[-1]

    yield launch
    for terminal in started:
        terminal.close()


@pytest.fixture
def numbers(tmp_path):
    with partiql.connect(tmp_path / "numbers.db") as db:
        db.sql("CREATE TABLE numbers (n NUMBER PRIMARY KEY)")
        db.load("numbers", ({"n": {"N": str(n)}} for n in range(20_000)))
    return "numbers.db"


def test_results_footers_errors_and_completion(start, shop):
    terminal = start(shop)
    assert "only in memory" not in terminal.text
    assert "shop.db │ extended dialect" in terminal.lines[-1]

    terminal.run("SELECT pk, title FROM app\rWHERE sk = 'info' LIMIT 5;")
    assert "...> WHERE" in terminal.text
    assert "│ recipes#1 │ 肉じゃが │" in terminal.text
    assert "2 rows · " in terminal.text and " · extended\n" in terminal.text
    keyword = terminal.screen.buffer[1][len("partiql> ")]
    assert (keyword.data, keyword.fg) == ("S", "blue")

    terminal.run("SELECT * FROM app WHERE title = 'O'Hara';", ".strict on")
    assert "^" in terminal.text and "hint: " in terminal.text
    assert "DynamoDB dialect" in terminal.lines[-1]

    terminal.send("SELECT * FROM app WHERE address.")
    terminal.wait_for("city")
    terminal.send("\t\r = 'Kyoto';\r")
    terminal.wait_for("── row 1 ─")  # Too wide for a grid.
    terminal.wait_for_prompt()
    terminal.send(CTRL_D)
    assert terminal.exit_status() == 0


def test_messages_break_between_words(start, shop):
    terminal = start(shop, columns=44)
    terminal.run(
        ".format spreadsheet",
        ".format",
        "EXPLAIN SELECT * FROM app WHERE title = 'one two three four five';",
    )
    assert "error: argument FORMAT: invalid choice:\n'spreadsheet'" in terminal.text
    assert "The format is table. Choose from table,\nvertical," in terminal.text
    assert "Scan app\n  filter: title = 'one two three four five'\n" in terminal.text


def test_a_temporary_copy_shows_its_sources_keys_whole(start, shop):
    terminal, key = start(shop, columns=60), "ORDER#2026-03-01T10:00:00Z#"
    terminal.run(
        f"INSERT INTO app SELECT 'x' AS pk, '{key}' || n AS sk, '{'long ' * 9}' AS note"
        " FROM range(2) n;",
        "CREATE TEMP TABLE kept AS SELECT * FROM app WHERE pk = 'x';",
        "SELECT * FROM kept;",
    )
    assert f"│ {key}0 " in terminal.text and "…" in terminal.text


def test_large_writes_ask_first(start, shop, keys_in):
    terminal = start(shop)
    terminal.enter("DELETE FROM app WHERE sk = 'info';")
    terminal.answer("Delete 2 items in app?", "\r")
    terminal.enter("DROP TABLE app;")
    terminal.answer("Drop table app and its 3 items?", CTRL_C)
    terminal.run("DROP TABLE IF EXISTS missing;")
    assert len(keys_in(shop)) == 3

    terminal.run("DELETE FROM app WHERE pk = 'users#1' AND sk = 'profile';", "BEGIN;")
    assert "transaction open" in terminal.lines[-1]
    terminal.enter("UPDATE app SET seen = true;")
    terminal.answer("Update 2 items in app?", "y\r")
    terminal.wait_for("2 items updated")
    terminal.enter(".quit")
    terminal.answer("not committed", "y\r")
    assert terminal.exit_status() == 0
    assert keys_in(shop) == ["recipes#1", "recipes#2"]


def test_yes_no_color_and_stored_controls(start, shop, tmp_path):
    with partiql.connect(tmp_path / shop) as db:
        name = "evil\x1b]0;owned\x07\u202e"
        db.sql("INSERT INTO app VALUE ?", [{"pk": "x", "sk": "x", name: name}])
    terminal = start(shop, "--yes", NO_COLOR="1")
    terminal.run("SELECT * FROM app WHERE pk = 'x';", ".dump app")
    terminal.send("SELECT * FROM app WHERE evi")
    terminal.wait_for('"evil')
    terminal.send("\t\r = ;\r")
    terminal.wait_for("ValidationException")
    terminal.run("DELETE FROM app;")
    assert "4 items deleted" in terminal.text
    assert "\u202e" not in terminal.received and terminal.screen.title == ""
    cells = [cell for line in terminal.screen.buffer.values() for cell in line.values()]
    assert {cell.fg for cell in cells} == {"default"}


def test_unsaved_data_is_not_lost_unasked(start, keys_in):
    terminal = start()
    assert "only in memory" in terminal.text
    terminal.run("CREATE TABLE app (pk STRING PRIMARY KEY);", ".batch")
    terminal.run("INSERT INTO app VALUE {'pk': 'a'};")
    assert "1 statement held" in terminal.lines[-1]
    terminal.run(".end")
    terminal.send(CTRL_D)
    terminal.answer("Leave anyway?", CTRL_D)
    terminal.enter(".open other.db")
    terminal.answer("Discard it?", "n\r")
    terminal.run(".save kept.db")
    terminal.enter("exit")
    assert terminal.exit_status() == 0
    assert keys_in("kept.db") == ["a"]


def test_history_is_private_and_searchable_and_editable(start, tmp_path):
    history = tmp_path / "state" / "partiql" / "history"
    history.parent.mkdir(parents=True)
    history.write_text("\n# earlier\n+SHOW TABLES;\n\n# earlier\n+.timer\n")
    history.chmod(0o644)
    editor = tmp_path / "editor"
    editor.write_text("#!/bin/sh\nprintf ' -- edited' >> \"$1\"\n")
    editor.chmod(0o755)
    terminal = start(XDG_STATE_HOME=str(tmp_path / "state"), EDITOR=str(editor))
    assert stat.S_IMODE(history.stat().st_mode) == 0o600

    terminal.send("SH")
    terminal.wait_for("partiql> SHOW TABLES;")  # The rest is a suggestion.
    terminal.send(RIGHT + "\r")
    terminal.wait_for("0 rows")
    terminal.wait_for_prompt()
    terminal.send(CTRL_R + "tim\r")
    terminal.wait_for("partiql> .timer")
    terminal.send(EDIT)
    terminal.wait_for(".timer -- edited")
    terminal.send("\r")
    terminal.wait_for(".timer is on")
    assert "+.timer -- edited" in history.read_text()


def is_being_written(db):
    try:
        db.sql("DELETE FROM numbers WHERE n = -1")
    except partiql.BusyError:
        return True
    return False


def test_ctrl_c_undoes_a_write_and_keeps_the_session(start, numbers, tmp_path):
    (tmp_path / "slow.sql").write_text(f"UPDATE numbers SET big = {list(range(2000))};")
    terminal = start(numbers, "--yes")
    terminal.enter(".read slow.sql")
    with partiql.connect(tmp_path / numbers, timeout=0) as other:
        terminal.wait_until(lambda: is_being_written(other))
    time.sleep(0.3)  # Time for the first items. All of them would take a minute.
    terminal.send(CTRL_C)
    terminal.wait_for("\nInterrupted")  # Not behind the echoed ^C.
    terminal.run("SELECT COUNT(big) AS changed FROM numbers;")
    assert "│       0 │" in terminal.text


@pytest.mark.skipif(not shutil.which("less"), reason="needs less")
def test_a_long_result_pages_and_stops_being_read(start, numbers):
    terminal = start(numbers, PAGER="less")
    terminal.enter("SELECT * FROM numbers;")
    terminal.wait_until(lambda: terminal.cursor_line == ":")
    assert "┌" in terminal.text
    terminal.send("q")
    terminal.wait_for("stopped after")
    terminal.run("SELECT COUNT(*) AS n FROM numbers;")
    assert "│ 20000 │" in terminal.text


def test_a_table_is_taken_in_and_a_repair_is_previewed_and_undone(start, shop, tmp_path):
    (tmp_path / "old data").mkdir()
    (tmp_path / "old data" / "look.sql").write_text("SELECT * FROM app;")
    terminal = start(shop, "--param", "sk='info'", columns=100, lines=80)
    terminal.send(".read old\t")
    terminal.wait_for("'old data/'")
    terminal.send("\t")
    terminal.wait_for("'old data/look.sql'")
    terminal.send("\r")
    terminal.wait_for("│ recipes#1 │ info │ 肉じゃが │      40 │")
    terminal.run("SUMMARIZE app;")
    for shown in ("3 items, ", "address.geo.lat", "recipes#… / info", "largest partitions", "█"):
        assert shown in terminal.text

    terminal.run(".param more=5")
    terminal.enter("UPDATE app SET minutes = :more WHERE sk = :sk;")
    terminal.answer("  minutes: 40 → 5\nrecipes#2 / info\n  minutes: NULL → 5\n", "y\r")
    assert "minutes: 1 of 2 become a number, 1 change\nCapacity: " in terminal.text
    terminal.run(".undo", "SELECT SUM(minutes) + 1 FROM app;")
    assert "Restored 2 items" in terminal.text
    assert "│ sum(minutes) + 1 │" in terminal.text.lower() and " 41 │" in terminal.text
    terminal.enter("UPSERT INTO app SELECT pk, sk FROM app;")
    terminal.answer("Upsert 3 items in app?", "n\r")
    terminal.enter("\\q")
    assert terminal.exit_status() == 0


def test_the_start_up_file_runs_and_watch_and_sigterm_stop_as_they_should(start, shop, tmp_path):
    usual = tmp_path / ".config" / "partiql" / "init.sql"
    usual.parent.mkdir(parents=True)
    usual.write_text(".param a=41\nSELECT * FROM gone;")
    terminal = start(shop)
    assert "SELECT * FROM gone" in terminal.text
    terminal.run("SELECT :a + 1 AS n;")
    terminal.enter(".watch 0.01")
    terminal.wait_until(lambda: terminal.text.count("│ 42 │") > 2)
    terminal.send(CTRL_C)
    terminal.wait_for_prompt()
    terminal.kill(signal.SIGTERM)
    assert terminal.exit_status() == 143
