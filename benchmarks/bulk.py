"""Whole processes of the `partiql` command, by their CPU time, start included."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from benchmarks.baseline import CHECKOUT, environment
from benchmarks.command import parse_lines, scratch_folder, write_script
from benchmarks.data import Dataset, comparable, literal
from benchmarks.measure import Job, Side, race
from benchmarks.options import Options
from benchmarks.report import NO_BASELINE, Line, comparison, unmeasured

TOTALS = "SELECT COUNT(*) AS n, SUM(price) AS total FROM app"
BY_KIND = "SELECT kind, SUM(price) AS total FROM 'app.jsonl' GROUP BY kind"
DUCKDB = f"""
import duckdb, json
db = duckdb.connect(config={{"threads": 1}})
for kind, total in db.sql({BY_KIND!r}).fetchall():
    print(json.dumps({{"kind": kind, "total": total}}))
"""
JSON_LINES = ("--format", "jsonl")
IMPORT = ("import", "{}", "app.jsonl", "--key", "pk,sk")
EXPORT = ("export", "{}", "app", "-", *JSON_LINES)


def _python(checkout: Path, folder: Path, *arguments: str) -> str:
    settings = os.environ | environment(checkout, folder)
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, env=settings, check=True, capture_output=True)
    return done.stdout.decode()


def _children_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _rows(_: int, output: str) -> list[str]:
    return sorted(map(comparable, parse_lines(output)))


def _write_lines(folder: Path, data: Dataset) -> None:
    (folder / "app.jsonl").write_text("\n".join(data.lines), "utf-8")


def beside_baseline(data: Dataset, options: Options) -> Iterator[Line]:
    """Export, a script and import. `{}` in a command stands for the side's database file."""

    def side(name: str, checkout: Path, timed: tuple[str, ...]) -> Side:
        database = folder / f"{name}.db"

        def run(*words: str) -> str:
            return _python(checkout, folder, "-m", "partiql", *(w.format(database) for w in words))

        def stage(_: int) -> Job:
            if timed is IMPORT:
                database.unlink(missing_ok=True)
            elif timed is EXPORT and not database.exists():
                run(*IMPORT)
            return partial(run, *timed)

        def answer(number: int, output: str) -> list[str]:
            return _rows(
                number, run("{}", "-c", TOTALS, *JSON_LINES) if timed is IMPORT else output
            )

        return Side(name, stage, answer, _children_seconds)

    with scratch_folder() as folder:
        _write_lines(folder, data)
        inserts = (f"INSERT INTO app VALUE {literal(row)}" for row in data.rows())
        script = write_script(folder, [data.definition(), *inserts, TOTALS])
        for what, target, words in (
            ("export of JSON lines: `partiql export`", None, EXPORT),
            ("a script of INSERTs, in memory: `partiql SCRIPT`", 1.5, (str(script), *JSON_LINES)),
            ("import of JSON lines to a file: `partiql import`", 1.5, IMPORT),
        ):
            if not options.wants(what):
                continue
            if not options.baseline:
                yield unmeasured(what, "baseline", NO_BASELINE)
                continue
            theirs = side("baseline", Path(options.baseline).resolve(), words)
            seconds = race([side("ours", CHECKOUT, words), theirs], range(options.rounds))
            yield comparison(what, seconds["ours"], "baseline", seconds["baseline"], target)


def beside_duckdb(data: Dataset, options: Options) -> Iterator[Line]:
    what = f"GROUP BY on a file of {data.size:,} JSON lines in place: `partiql -c`"
    rival = "DuckDB, one thread"
    if not options.wants(what):
        return
    if not find_spec("duckdb"):
        yield unmeasured(what, rival, "not run: needs `pip install duckdb`")
        return

    def side(name: str, *arguments: str) -> Side:
        job = partial(_python, CHECKOUT, folder, *arguments)
        return Side(name, lambda _: job, _rows, _children_seconds)

    with scratch_folder() as folder:
        _write_lines(folder, data)
        ours = side("ours", "-m", "partiql", "-c", BY_KIND, *JSON_LINES)
        seconds = race([ours, side(rival, "-c", DUCKDB)], range(options.rounds))
    yield comparison(what, seconds["ours"], rival, seconds[rival])
