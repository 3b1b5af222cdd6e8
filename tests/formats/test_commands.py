import gzip
import io
import itertools
import os
import re
import stat
import sys

import pytest

import partiql
from partiql.formats.errors import TransferError
from partiql.formats.exporting import write_items
from partiql.server.listener import serve_in_background
from partiql.shell.arguments import HelpShown
from partiql.shell.cli import main
from partiql.shell.errors import UsageError
from partiql.shell.transfer import run_export, run_import


def test_several_files_are_all_or_nothing(work):
    work.load("id\n1\n")
    work.write("new.csv", "id\n1\n")
    work.write("data.csv", "id\n2\n1\n")
    assert "data.csv, line 3: duplicate key" in work.refused("new.csv", "data.csv", "--key", "id")


def test_with_replace_the_last_item_wins(work):
    work.load("id,a\n1,x\n")
    assert work.load("id,b\n1,y\n1,z\n", "--replace") == [{"id": 1, "b": "z"}]


def test_a_failed_import_leaves_an_open_transaction_as_it_was(work):
    with work.db.transaction():
        work.load("id\n1\n")
        work.refusal("id\n2\n2\n")
        assert work.db.in_transaction
    assert work.rows() == [{"id": 1}]


def test_the_table_and_the_key_must_be_known(work):
    assert "no table 'orders'" in work.refusal("id\n1\n", name="orders.csv.gz", key=None)
    assert "choose a name with --table" in work.refusal("id\n1\n", name="my orders.csv")
    assert "No such file" in work.refused("absent.csv")
    work.create("id:S")
    assert "which is id:S" in work.refusal("id\n1\n", key="id:N")


@pytest.mark.parametrize(
    "words", [[], ["f", "--key", "a,b,c"], ["f", "--key", "a,"], ["f", "--encoding", "rot13"]]
)
def test_a_wrong_call_raises(work, words):
    with pytest.raises(UsageError):
        work.run(*words)


def test_help_does_not_exit(work, capsys):
    with pytest.raises(HelpShown):
        work.run("--help")
    assert "--replace" in capsys.readouterr().out


def test_a_message_holds_no_terminal_control(work):
    message = work.refusal('{"id": "\\u001b[2J"}' * 2)
    assert "duplicate key" in message
    assert message.isprintable()


def test_a_terminal_gets_a_progress_bar(work, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    terminal.fileno = lambda: 2
    monkeypatch.setattr(os, "get_terminal_size", lambda *_: os.terminal_size((100, 24)))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("partiql.shell.render.terminal.monotonic", itertools.count().__next__)
    work.load("id\n1\n", "--table", "data", name="[b]rows.csv")
    assert "[b]rows.csv" in terminal.getvalue()
    assert "5 of 5 B" in terminal.getvalue()


def test_the_command_line_imports_and_exports(work, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"id,n\na,-1\n")))
    assert main(["import", "shop.db", "--key", "id", "-", "--table", "orders"]) == 0
    assert main(["export", "shop.db", "orders", "-", "--format", "jsonl"]) == 0
    assert main(["export", "shop.db", "orders", "out.CSV.gz"]) == 0
    out, err = capsys.readouterr()
    assert out == '{"id":"a","n":-1}\n'
    assert err.startswith("Imported 1 item into the new table orders.\n")
    assert gzip.decompress((work.folder / "out.CSV.gz").read_bytes()) == b"id,n\na,-1\n"


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["import", "new.db", "bad.csv", "--key", "id"], 1),
        (["import", "new.db", "absent.csv"], 1),
        (["import", "bad.csv", "bad.csv"], 1),
        (["import", "new.db"], 2),
        (["export", "new.db", "orders", "out.csv"], 1),
        (["export", "new.db", "orders", "out.csv", "--format", "xml"], 2),
    ],
)
def test_a_failure_leaves_no_file_behind(work, capsys, words, status):
    work.write("bad.csv", "id\n1\n1\n")
    assert main(words) == status
    assert os.listdir() == ["bad.csv"]
    out, err = capsys.readouterr()
    assert (out, bool(err)) == ("", True)


def test_a_failed_import_keeps_a_database_that_was_there(work):
    partiql.connect("empty.db").close()
    assert main(["import", "empty.db", "absent.csv"]) == 1
    assert os.path.exists("empty.db")


@pytest.mark.parametrize("target", ["shop.db", "shop.db-wal", "link", "other.db", "other.db-wal"])
def test_an_export_never_overwrites_a_database(work, target):
    work.load("id\n1\n")
    work.db.save("shop.db")
    work.db.save("other.db")
    os.symlink("shop.db", "link")
    with partiql.connect("shop.db") as db, pytest.raises(TransferError, match="database"):
        run_export(db, ["data", target, "--format", "csv"])
    for name in ("shop.db", "other.db"):
        with partiql.connect(name) as db:
            assert db.scan(TableName="data")["Count"] == 1


def test_an_export_replaces_its_target_only_when_complete(work, monkeypatch):
    def interrupted(db, table):
        yield from work.items()
        raise KeyboardInterrupt

    work.load("id\n1\n")
    target = work.folder / work.write("out.jsonl", "old")
    target.chmod(0o600)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(partiql.Database, "items", interrupted)
        run_export(work.db, ["data", "out.jsonl"])
    assert (target.read_text(), sorted(os.listdir())) == ("old", ["data", "out.jsonl"])
    run_export(work.db, ["data", "out.jsonl"])
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ('{"id":1}\n', 0o600)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["date", "out.csv"], "the tables are 'data'"),
        (["data", "absent/out.csv"], "cannot write absent/out.csv"),
    ],
)
def test_an_export_says_what_is_wrong(work, words, message):
    work.create()
    with pytest.raises(TransferError, match=message):
        run_export(work.db, words)


def test_an_export_needs_a_format(work):
    work.create()
    with pytest.raises(UsageError, match="give --format"):
        run_export(work.db, ["data", "out.txt"])


def test_the_prompt_takes_a_table_after_the_file_as_sqlite3_does(work):
    work.run(work.write("rows.csv", "id\n1\n"), "orders", "--key", "id")
    work.run(work.write("more.csv", "id\n2\n"), "orders")
    assert work.rows("orders") == [{"id": 1}, {"id": 2}]
    assert "No such file" in work.refused("rows.csv", "more.cvs", "--key", "id")


def test_the_library_imports_without_a_word(work, capsys):
    path = work.folder / work.write("orders.csv", "id,at\n1,2\n")
    assert work.db.import_files(path, key="id:S,at") == {"orders": 1}
    assert work.db.import_files(path, table="other", key=["at"]) == {"other": 1}
    assert (work.key("orders"), work.key("other")) == ("id:S,at:N", "at:N")
    with pytest.raises(partiql.TransferError, match="line 2: duplicate key"):
        work.db.import_files(path)
    assert work.db.import_files(path, replace=True) == {"orders": 1}
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["backup.json", "backup.jsonl.gz"])
@pytest.mark.parametrize("value", [{"SS": ["a"]}, {"L": [{"M": {"b": {"B": b"a"}}}]}])
def test_a_files_name_is_no_licence_to_lose_types(work, name, value):
    work.create()
    work.db.load("data", [{"id": {"S": "a"}, "v": value}])
    with pytest.raises(TransferError, match=r"'v'; give --format dynamodb-json .* --format json"):
        run_export(work.db, ["data", name])
    assert os.listdir() == ["nothing"]
    assert run_export(work.db, ["data", name, "--format", "json"]).startswith("Exported 1 item")


def test_the_formula_guard_can_be_left_off(work):
    work.load("id,v\n1,=1+1\n")
    run_export(work.db, ["data", "on.tsv"])
    run_export(work.db, ["data", "off.csv", "--no-formula-guard"])
    assert (work.folder / "on.tsv").read_text() == "id\tv\n1\t'=1+1\n"
    assert (work.folder / "off.csv").read_text() == "id,v\n1,=1+1\n"


@pytest.mark.parametrize("command", ["dump", "export", "copy"])
def test_all_tables_are_read_as_they_were_at_the_start(work, monkeypatch, capsys, command):
    def beside_a_writer(db, table):
        with partiql.connect("shop.db") as other:
            for name in ("one", "two"):
                other.sql(f"UPDATE {name} SET v = 'later' WHERE id = 1")
        return read(db, table)

    work.write("rows.csv", "id,v\n1,first\n")
    for name in ("one", "two"):
        main(["import", "shop.db", "rows.csv", "--key", "id", "--table", name])
    read = partiql.Database.items
    monkeypatch.setattr(partiql.Database, "items", beside_a_writer)
    if command == "copy":
        main(["copy", "shop.db", "copy.db", "one", "two"])
    words = {
        "dump": ["shop.db", "-c", ".dump"],
        "export": ["export", "shop.db", "one", "-", "--format", "csv"],
        "copy": ["copy.db", "-c", ".dump"],
    }
    assert main(words[command]) == 0
    out = capsys.readouterr().out
    assert "first" in out and "later" not in out


def test_the_library_gets_the_notes_of_an_import(work):
    result = work.db.import_files(work.write("prices.csv", "id,n\n1,2\n2,?\n"), key="id")
    assert result == {"prices": 2}
    assert result.warnings == [
        "In prices.csv, 'n' is text because line 3 has '?' (--null '?' reads that as NULL)."
    ]


def test_items_that_are_streamed_out_are_the_callers_own(work):
    work.load('{"id": 1, "m": {"a": true, "l": [null, 1]}}')
    (item,) = work.db.items("data")
    assert [item] == work.items()
    item["m"]["M"]["l"]["L"].clear()
    assert work.rows() == [{"id": 1, "m": {"a": True, "l": [None, 1]}}]


PEOPLE = [{"id": 1, "name": "Ann", "age": 30}, {"id": 2, "name": "Bo", "age": 40}]
MERGED = [PEOPLE[0] | {"age": 31}, PEOPLE[1], {"id": 3, "age": 5}]
EDITED = "id,age\n1,31\n2,\n3,5\n"


def test_merge_is_advised_first_and_keeps_the_other_attributes(work):
    work.load(PEOPLE)
    advised = re.search(r"--\w+", work.refusal(EDITED))[0]
    assert work.load(EDITED, advised) == MERGED
    assert work.summary == "Imported 3 items into data. Updated 2 items with the same key."
    assert "line 2, attribute 'id': the key is missing" in work.refusal("id,a\n,1\n", "--merge")


def test_the_prompt_asks_before_replacing_and_hears_of_each_write(work):
    def decline(question):
        assert (question, work.db.in_transaction) == ("Overwrite 2 items in data?", False)
        raise KeyboardInterrupt

    work.load(PEOPLE)
    words, writes = [work.write("data.csv", EDITED), "--replace"], []
    with pytest.raises(KeyboardInterrupt):
        run_import(work.db, words, decline, pytest.fail, asks=True)
    assert work.rows() == PEOPLE
    before = work.items()
    summary = run_import(work.db, words, print, lambda *write: writes.append(write), asks=True)
    assert summary == "Imported 3 items into data. Replaced 2 items with the same key."
    assert writes == [("data", *pair) for pair in zip([*before, None], work.items(), strict=True)]


def test_a_remote_merge_asks_and_updates(work, capsys):
    work.load(PEOPLE)
    with serve_in_background(work.db) as url:
        command = ["import", url, work.write("data.csv", EDITED), "--merge"]
        assert (main(command), work.rows()) == (1, PEOPLE)
        assert (main([*command, "--yes"]), work.rows()) == (0, MERGED)
    assert "Update 2 items in data?" in capsys.readouterr().err


def test_a_csv_for_excel_has_a_byte_order_mark(work):
    work.load("id\né\n")
    run_export(work.db, ["data", "out.csv", "--bom"])
    assert (work.folder / "out.csv").read_bytes() == "id\né\n".encode("utf-8-sig")
    with pytest.raises(TransferError, match="only CSV"):
        run_export(work.db, ["data", "out.json", "--bom"])


def test_items_are_written_in_the_format_of_the_name(work):
    items = [{"b": {"N": "1"}, "a": {"S": "x"}}]
    assert write_items(items, "out.tsv", columns=["a", "none", "b"]) == 1
    assert (work.folder / "out.tsv").read_text() == "a\tnone\tb\nx\t\t1\n"
    with pytest.raises(TransferError, match=r"does not end in \.json"):
        write_items(items, "out.txt")


def test_a_copy_of_some_items_under_another_name_keeps_the_indexes(work, capsys):
    work.load(PEOPLE)
    work.db.sql("CREATE INDEX by_name ON data (name STRING)")
    work.db.save("shop.db")
    copy = ["copy", "shop.db", "shop.db", "data", "--as"]
    assert main([*copy, "older", "--where", "age > 35 -- years"]) == 0
    assert capsys.readouterr().err == "Copied 1 item of data as older.\n"
    assert main([*copy, "wrong", "--where", "age >"]) == 1
    assert "The condition was: age >" in capsys.readouterr().err
    assert main(["copy", "shop.db", "none.db", "data", "--where", "aeg > 35"]) == 0
    assert re.match("warning: .*aeg", capsys.readouterr().err)
    assert main([*copy, "both", "old"]) == 2
    with partiql.connect("shop.db") as db:
        assert list(db.sql("SELECT * FROM older.by_name WHERE name = 'Bo'")) == PEOPLE[1:]
        assert db.table_names() == ["data", "older"]
