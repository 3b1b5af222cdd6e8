"""Whole tables through the `partiql` command: scripts, import, export and rendering."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import partiql
from benchmarks import features
from benchmarks.by_hand import INSERT, ByHand
from benchmarks.command import parse_lines, run_command, scratch_folder, write_script
from benchmarks.contest import Arena
from benchmarks.data import Dataset, Row, comparable, to_json, with_literals
from benchmarks.measure import Job, Side, race
from benchmarks.options import Options
from benchmarks.report import Line, comparison, print_table, unmeasured

TOTALS = "SELECT COUNT(*) AS n, SUM({price}) AS total FROM app"
OUR_TOTALS = TOTALS.format(price="price")
EVERY_ITEM = "SELECT item FROM app"
BY_KIND = "SELECT kind, SUM(price) AS total FROM 'app.jsonl' GROUP BY kind"
DUCKDB = f"""
import duckdb
db = duckdb.connect(config={{"threads": 1}})
for kind, total in db.sql({BY_KIND!r}).fetchall():
    print(f"{{kind}},{{total}}")
"""
CHECKOUT = Path(__file__).parent.parent


def run(options: Options) -> None:
    """Whole processes, by their CPU time."""
    for data in map(Dataset, options.items):
        with scratch_folder() as folder:
            (folder / "app.jsonl").write_text("\n".join(data.lines), "utf-8")
            print_table(f"Whole commands, {data.size:,} items", _commands(folder, options))


def _commands(folder: Path, options: Options) -> Iterator[Line]:
    def python(checkout: Path, *arguments: str) -> str:
        # Unbuffered output would time the system calls of whoever writes a line at a time.
        settings = {**os.environ, "PYTHONPATH": str(checkout), "PYTHONUNBUFFERED": ""}
        if checkout != CHECKOUT:  # Two versions would keep replacing each other's parser tables.
            settings["XDG_CACHE_HOME"] = str(folder)
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=folder, env=settings, check=True, capture_output=True)
        return done.stdout.decode()

    def compare(what: str, ours: Side, theirs: Side, target: float) -> Line:
        seconds = race([ours, theirs], range(options.rounds))
        return comparison(what, seconds[ours.name], theirs.name, seconds[theirs.name], target)

    def version(name: str, checkout: Path, *words: str) -> Side:
        """`{}` in the words stands for a database of this version and round."""

        def stage(number: int) -> Job:
            filled = [word.format(f"{name}-{number}.db") for word in words]
            return partial(python, checkout, "-m", "partiql", *filled)

        return Side(name, stage, _sorted_lines, _children_seconds)

    if options.wants("GROUP BY") and find_spec("duckdb"):
        ours = version("ours", CHECKOUT, "-c", BY_KIND, "--format", "csv")
        job = partial(python, CHECKOUT, "-c", f"print('kind,total'){DUCKDB}")
        theirs = Side("DuckDB, one thread", lambda _: job, _sorted_lines, _children_seconds)
        yield compare("GROUP BY on JSON lines in place", ours, theirs, 0.5)
    if not options.baseline:
        yield unmeasured("import and export", "baseline", "not run: give `--baseline`")
        return
    for what, target, words in (
        ("import of JSON lines", 3, ["import", "{}", "app.jsonl", "--key", "pk,sk"]),
        ("export of JSON lines", 2, ["export", "{}", "app", "-", "--format", "jsonl"]),
    ):
        baseline = version("baseline", Path(options.baseline).resolve(), *words)
        yield compare(what, version("ours", CHECKOUT, *words), baseline, target)


def _sorted_lines(_: int, output: str) -> list[str]:
    return sorted(output.splitlines())


def _children_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _compare(
    what: str, ours: Side, theirs: Side, data: Dataset, rounds: int, target: float | None = None
) -> Line:
    seconds = race([ours, theirs], range(rounds), data.size)
    what = f"{what}, per item"
    return comparison(what, seconds[ours.name], theirs.name, seconds[theirs.name], target)


def _totals(hand: ByHand) -> list[Row]:
    return hand.columns(hand.spell(TOTALS), ())


def insert_script(data: Dataset, rounds: int, target: float | None = None) -> Line:
    their_script = "".join(
        with_literals(INSERT, [row["pk"], row["sk"], to_json(row)]) + ";\n" for row in data.rows()
    )

    def by_hand() -> list[Row]:
        with closing(ByHand(data)) as hand:
            hand.db.executescript(their_script)
            return _totals(hand)

    inserts = [
        with_literals(features.INSERT.statement, features.INSERT.parameters(row))
        for row in data.rows()
    ]
    with scratch_folder() as folder:
        path = write_script(folder, [data.definition(), *inserts, OUR_TOTALS])
        ours = Side("script", lambda _: lambda: parse_lines(run_command(path, "--format", "jsonl")))
        theirs = Side("sqlite3 executescript", lambda _: by_hand)
        return _compare("script of INSERTs", ours, theirs, data, rounds, target)


def import_lines(data: Dataset, rounds: int, target: float | None = None) -> Line:
    with scratch_folder() as folder:
        source = folder / "app.jsonl"
        source.write_text("\n".join(data.lines), "utf-8")

        def stage_ours(number: int) -> Job:
            run_command(folder / f"ours-{number}", "-c", data.definition())
            return partial(run_command, "import", folder / f"ours-{number}", source)

        def our_totals(number: int, _: str) -> list[Row]:
            with partiql.connect(folder / f"ours-{number}") as db:
                return list(db.sql(OUR_TOTALS))

        def by_hand(hand: ByHand) -> ByHand:
            with source.open(encoding="utf-8") as lines:
                parsed = ((json.loads(line), line) for line in lines)
                hand.run_many(INSERT, ((row["pk"], row["sk"], line) for row, line in parsed))
            return hand

        def their_totals(_: int, hand: ByHand) -> list[Row]:
            with closing(hand):
                return _totals(hand)

        ours = Side("import", stage_ours, our_totals, time.perf_counter)
        theirs = Side(
            f"{ByHand.name}, on file",
            lambda number: partial(by_hand, ByHand(data, folder / f"theirs-{number}")),
            their_totals,
            time.perf_counter,
        )
        return _compare("import of JSON lines", ours, theirs, data, rounds, target)


def output(arena: Arena, rounds: int) -> Iterator[Line]:
    """Export, and the table that the prompt prints, from an arena on file."""
    hand, path = arena.plain.table, Path(str(arena.db.location))
    assert isinstance(hand, ByHand)
    export = path.with_name("export.jsonl")

    def export_by_hand() -> None:
        with export.open("w", encoding="utf-8") as file:
            file.writelines(f"{item}\n" for (item,) in hand.db.execute(EVERY_ITEM))

    def exported(*_: object) -> list[str]:
        rows = parse_lines(export.read_text("utf-8"))
        export.unlink()
        return sorted(map(comparable, rows))

    job = partial(run_command, "export", path, "app", export)
    ours = Side("export", lambda _: job, exported, time.perf_counter)
    theirs = Side(hand.name, lambda _: export_by_hand, exported, time.perf_counter)
    yield _compare("export of JSON lines", ours, theirs, arena.data, rounds)

    def render_by_hand() -> str:
        rows = hand.items(EVERY_ITEM, ())
        cells = [[str(row[name]) for name in rows[0]] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return "\n".join(" | ".join(map(str.ljust, line, widths)) for line in cells)

    def keys_shown(_: int, text: str) -> list[str]:
        return sorted(re.findall(r"(?:user|order)#\w+", text))

    render = partial(run_command, path, "-c", "SELECT * FROM app", "--format", "table")
    ours = Side("table", lambda _: render, keys_shown)
    theirs = Side("sqlite3 and str.ljust", lambda _: render_by_hand, keys_shown)
    yield _compare("rendering a table", ours, theirs, arena.data, rounds)
