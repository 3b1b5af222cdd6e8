"""What it costs to have a database at all: a new one, the command's start, and memory."""

import sqlite3
import subprocess
import sys
import time
import tracemalloc
from contextlib import closing
from functools import partial

import partiql
from benchmarks.command import PROGRAM, parse_lines, scratch_folder
from benchmarks.data import Dataset, comparable, to_item, to_json, with_literals
from benchmarks.features import EQUALITY_SCAN, GROUP_BY, POINT_READ, RANGE_SCAN
from benchmarks.measure import Side, WrongAnswerError, in_turn, race
from benchmarks.report import Line, comparison, verdict

NEW_DATABASE_SECONDS = 100e-6
MEMORY_FACTOR = 3


def new_database(rounds: int, calls: int = 500) -> Line:
    """Each is asked for its tables, so that no work can be put off until after the timing."""

    def open_ours() -> list[str]:
        with partiql.connect() as db:
            return db.table_names()

    def open_theirs() -> list[str]:
        with closing(sqlite3.connect(":memory:")) as db:
            return db.execute("SELECT name FROM sqlite_master").fetchall()

    ours = Side("ours", lambda _: in_turn([open_ours] * calls))
    theirs = Side("theirs", lambda _: in_turn([open_theirs] * calls))
    seconds = race([ours, theirs], range(rounds), calls)
    line = comparison("a new, empty database", seconds["ours"], "sqlite3", seconds["theirs"])
    return [*line[:-2], verdict("under 100 µs", seconds["ours"] < NEW_DATABASE_SECONDS), ""]


def start_up(rounds: int) -> Line:
    data = Dataset(1000)
    select = with_literals(POINT_READ.statement, POINT_READ.parameters(data.row(0)))
    run = partial(subprocess.check_output, encoding="utf-8")

    def check(_: int, output: str) -> None:
        if list(map(comparable, parse_lines(output))) != [comparable(data.row(0))]:
            raise WrongAnswerError("the command printed another item")

    with scratch_folder() as folder:
        data.fill(partiql.connect(folder / "app.db")).close()
        command = [PROGRAM, folder / "app.db", "-c", select, "--format", "jsonl"]
        imports = [sys.executable, "-c", "import lark, sqlite3"]
        ours = Side("ours", lambda _: partial(run, command), check, time.perf_counter)
        theirs = Side("theirs", lambda _: partial(run, imports), lambda *_: None, time.perf_counter)
        seconds = race([ours, theirs], range(rounds * 3))
    what, rival = "`partiql FILE -c`, whole process", "`import lark, sqlite3`"
    return comparison(what, seconds["ours"], rival, seconds["theirs"], target=0.5)


def memory(data: Dataset) -> Line:
    plain = sum(len(line.encode()) for line in data.lines) / data.size
    typed = sum(len(to_json(to_item(row)).encode()) for row in data.rows()) / data.size

    def scan(db: partiql.Database) -> None:
        for feature in (EQUALITY_SCAN, RANGE_SCAN, GROUP_BY) * 2:
            list(db.sql(feature.statement, feature.parameters(data.row(0))))

    scan(Dataset(500).fill(partiql.connect()))  # Imports and parser tables are no part of an item.
    tracemalloc.start()
    with data.fill(partiql.connect()) as db:
        stored = tracemalloc.get_traced_memory()[0] / data.size
        scan(db)
        held = tracemalloc.get_traced_memory()[0] / data.size
        tracemalloc.stop()
    goal = verdict(f"at most {MEMORY_FACTOR}x the size", held <= MEMORY_FACTOR * plain)
    note = f"{held / plain:.2f}x its plain JSON, {held / typed:.2f}x its DynamoDB JSON"
    note += f"; {stored:.0f} B before any scan"
    return ["memory per item", f"{held:.0f} B", "plain JSON", f"{plain:.0f} B", "", goal, note]
