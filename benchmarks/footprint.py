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
from benchmarks.data import Dataset, comparable, with_literals
from benchmarks.features import POINT_READ
from benchmarks.measure import Side, WrongAnswerError, in_turn, race
from benchmarks.options import Options
from benchmarks.report import Line, comparison, print_table, verdict

NEW_DATABASE_SECONDS = 100e-6
MEMORY_FACTOR = 3


def run(options: Options) -> None:
    lines = [new_database(options.rounds), start_up(options.rounds)]
    print_table("Footprint", [*lines, memory(Dataset(max(options.items)))])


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
    line = comparison(
        "a new, empty database: connect()", seconds["ours"], "sqlite3", seconds["theirs"]
    )
    return [*line[:-1], verdict("under 100 µs", seconds["ours"] < NEW_DATABASE_SECONDS)]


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
    Dataset(100).fill(partiql.connect())  # Imports and parser tables are no part of an item.
    tracemalloc.start()
    with data.fill(partiql.connect()):
        held = tracemalloc.get_traced_memory()[0] / data.size
        tracemalloc.stop()
    goal = verdict(f"at most {MEMORY_FACTOR}x the size", held <= MEMORY_FACTOR * plain)
    return ["memory per item", f"{held:.0f} B", "plain JSON", f"{plain:.0f} B", "", "", goal]
