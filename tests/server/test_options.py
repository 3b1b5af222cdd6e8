"""`partiql serve` with --init, POST /reset and --simulate."""

import json
import os
import sys
from subprocess import Popen

import pytest

import partiql
from partiql.shell.cli import main
from tests.server.support import GET, KEY, TABLE, Client, control, server_process

SCAN = {"TableName": "pets"}


@pytest.fixture
def files(tmp_path):
    contents = {
        "table.json": json.dumps(TABLE),
        "pets.jsonl": '{"pk": "a"}\n',
        "more.SQL": "SELECT * FROM pets; BEGIN; UPDATE pets SET n = 1 WHERE pk = 'a'; COMMIT;",
    }
    for name, text in contents.items():
        (tmp_path / name).write_text(text)
    return [tmp_path / name for name in contents]


def test_reset_returns_to_the_initial_state_and_the_first_throw_of_the_dice(files):
    seeded = [{**KEY, "n": {"N": "1"}}]
    options = "--init", *files, "--simulate", "errors=0.5,shuffle"
    with server_process(*options) as server, Client(server.url) as client:

        def fates():
            return [client.call("Scan", SCAN).json.get("Items") for _ in range(40)]

        first = fates()
        assert seeded in first and None in first
        assert client.call("DeleteTable", SCAN).status == 200
        assert control(client, "/reset", Origin="https://page.example").status == 403
        assert control(client, "/reset", Host="page.example").status == 403
        assert client.call("", b"", method="GET", path="/reset").status == 404
        assert client.call("ListTables", {}).json == {"TableNames": []}
        for _ in range(2):
            assert control(client, "/reset").status == 200
            assert fates() == first


def test_a_file_is_initialized_once_and_never_reset(files, tmp_path):
    for expected in [{**KEY, "n": {"N": "1"}}], []:
        with server_process(tmp_path / "db", "--init", *files) as s, Client(s.url) as client:
            assert client.call("Scan", SCAN).json["Items"] == expected
            client.call("DeleteItem", GET)
            assert control(client, "/reset").status == 400
            assert "use --isolate" in control(client, "/pass-time", {"seconds": 1}).json["message"]
    with server_process(tmp_path / "db", "--isolate") as s, Client(s.url) as client:
        client.call("DeleteTable", SCAN)
        assert control(client, "/pass-time?key=a", {"seconds": 1}).status == 200
    with partiql.connect(tmp_path / "db") as db:
        assert db.table_names() == ["pets"]


def test_a_failed_init_names_the_line_and_leaves_nothing(files, tmp_path, capsys):
    files[2].write_text("SELECT 1;\nSELEC 2;")
    assert main(["serve", str(tmp_path / "db"), "--port", "0", "--init", *map(str, files)]) == 1
    assert "more.SQL:2" in capsys.readouterr().err
    with partiql.connect(tmp_path / "db") as db:
        assert db.table_names() == []


def test_a_parameter_that_no_template_has_is_refused(files, capsys):
    assert main(["serve", "--port", "0", "--parameter", "Stag=a", "--init", *map(str, files)]) == 1
    assert "Stag" in capsys.readouterr().err


def test_an_init_that_is_killed_is_done_again_at_the_next_start(files, tmp_path):
    os.mkfifo(tmp_path / "slow.sql")
    command = [sys.executable, "-m", "partiql", "serve", tmp_path / "db", "--port", "0", "--init"]
    # Opening the pipe waits for the server to get that far, past the files that make the table.
    with (
        Popen([*command, *files[:2], tmp_path / "slow.sql"]) as s,
        open(tmp_path / "slow.sql", "w"),
    ):
        s.kill()
    with server_process(tmp_path / "db", "--init", *files) as s, Client(s.url) as client:
        assert client.call("Scan", SCAN).json["Items"] == [{**KEY, "n": {"N": "1"}}]
