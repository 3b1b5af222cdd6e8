"""The speeds that the project aims for, each beside its target."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import partiql
from benchmarks import boto3_test, bulk
from benchmarks.baseline import CHECKOUT, Trial, Worker, environment
from benchmarks.command import scratch_folder
from benchmarks.contest import Arena, contest
from benchmarks.data import ATTRIBUTES, Dataset, comparable
from benchmarks.features import (
    INSERT,
    ORDER_BY,
    ORDER_ITEMS,
    POINT_READ,
    QUERY,
    REWRITE,
    UPDATE,
    Feature,
)
from benchmarks.interfaces import as_classic, as_statement, extended, low_level
from benchmarks.measure import race, timed
from benchmarks.options import Options
from benchmarks.report import NO_BASELINE, Line, comparison, print_table, unmeasured
from benchmarks.servers import serving

PUT = replace(INSERT, name="put_item of a new item", calls=1000)
FILE_FACTOR = 5
"""The file that is queried in place has this many lines for each item of the table."""
WARM_UP_ROUNDS = 4
"""Node's compiler needs them."""


def run(options: Options) -> None:
    data = Dataset(max(options.items))
    print_table(f"Targets, {data.size:,} items", _lines(data, options))


def _lines(data: Dataset, options: Options) -> Iterator[Line]:
    few = Dataset(min(options.items))
    if options.wants("a boto3 test"):
        yield from boto3_test.beside_moto(options.rounds, 2)
    with Arena(data) as arena:
        for feature, target, interface in [
            (POINT_READ, 1.3, arena.statement),
            (QUERY, None, arena.statement),
            (PUT, None, arena.classic),
            (replace(UPDATE, calls=1000), None, arena.statement),
            (replace(REWRITE, calls=1000), 1, arena.statement),
            (QUERY, 1, arena.sql),
        ]:
            low, high = ([], [interface]) if interface is arena.sql else ([interface], [])
            if options.wants(feature.name):
                yield from arena.compare(feature, options.rounds * 3, low, high, target)
    assert data.lines  # Made once, here, and not by each worker in each round.
    for what, trial, calls, target in [
        ("a boto3 test", boto3_test.trial, 1, 1),
        _feature_trial(QUERY, "db.boto3_client()", few, 1),
        _feature_trial(QUERY, "execute_statement", data, 1),
        _feature_trial(POINT_READ, "db.sql()", data, 1.5),
        _feature_trial(UPDATE, "db.sql()", data, 2),
        _feature_trial(ORDER_BY, "db.sql()", data, None),
        _feature_trial(ORDER_ITEMS, "db.sql()", data, None),
        ("INSERT of a long list, an item: db.sql()", partial(_insert_trial, data), data.size, 3),
        ("SUMMARIZE: db.sql()", partial(_summarize_trial, data), 1, 3),
    ]:
        if options.wants(what):
            yield _beside_baseline(what, trial, calls, options, target)
    yield from bulk.beside_baseline(data, options)
    yield from bulk.beside_duckdb(Dataset(data.size * FILE_FACTOR), options)
    if options.wants("server CPU"):
        yield from _servers(few, options)


def _beside_baseline(
    what: str, trial: Trial, calls: int, options: Options, target: float | None
) -> Line:
    if not options.baseline:
        return unmeasured(what, "baseline", NO_BASELINE)
    with (
        scratch_folder() as folder,
        Worker(CHECKOUT, folder) as ours,
        Worker(Path(options.baseline).resolve(), folder) as theirs,
    ):
        sides = [ours.side("ours", trial), theirs.side("baseline", trial)]
        seconds = race(sides, range(options.rounds), calls)
    return comparison(what, seconds["ours"], "baseline", seconds["baseline"], target)


def _feature_trial(
    feature: Feature, interface: str, data: Dataset, target: float | None
) -> tuple[str, Trial, int, float | None]:
    """A feature holds lambdas, which cannot be sent to a worker, so the trial gets its name."""
    trial = partial(_run_feature, feature.name, interface, data)
    return f"{feature.name}: {interface}", trial, feature.calls, target


def _run_feature(name: str, through: str, data: Dataset, number: int) -> tuple[float, Any]:
    """Each round has a new database, so that no side remembers what it has scanned."""
    feature = next(f for f in (POINT_READ, QUERY, UPDATE, ORDER_BY, ORDER_ITEMS) if f.name == name)
    rows = [data.row(n, 1) for n in Random(number).choices(range(data.size), k=feature.calls)]
    with data.fill(partiql.connect()) as db:
        if through == "db.sql()":
            interface = extended("", db)
        elif through == "execute_statement":
            interface = low_level("", db, as_statement)
        else:
            interface = low_level("", db.boto3_client(), as_classic)
        seconds, output = timed(interface.stage(feature, list(zip(rows))), time.process_time)
        found = [*interface.results(feature, output), interface.table.look_up(rows[-1])]
    return seconds, [list(map(comparable, some)) for some in found]


def _insert_trial(data: Dataset, number: int) -> tuple[float, Any]:
    with partiql.connect() as db:
        db.sql(data.definition())
        job = partial(db.sql, "INSERT INTO app VALUE ?", [list(data.rows())])
        return timed(job, time.process_time)[0], list(db.sql(bulk.TOTALS))


def _summarize_trial(data: Dataset, number: int) -> tuple[float, Any]:
    with data.fill(partiql.connect()) as db:
        seconds, rows = timed(lambda: list(db.sql("SUMMARIZE app")), time.process_time)
    return seconds, {row["path"]: row["items"] for row in rows if row.get("path") in ATTRIBUTES}


def _servers(data: Dataset, options: Options) -> Iterator[Line]:
    if sys.platform != "linux":
        yield unmeasured("server CPU for a request: `partiql serve`", "", "not run: needs Linux")
        return
    with ExitStack() as stack:
        folder, serve = (
            stack.enter_context(scratch_folder()),
            [sys.executable, "-m", "partiql", "serve"],
        )
        starts = {"ours": serving(serve, data, environment(CHECKOUT, folder), folder)}
        if options.baseline:
            checkout = Path(options.baseline).resolve()
            starts["baseline"] = serving(serve, data, environment(checkout, folder), folder)
        if dynalite := shutil.which(options.dynalite):
            starts["dynalite"] = serving([dynalite, "--createTableMs", "0"], data)
        else:
            reason = "not run: needs `npm install --no-save --no-package-lock dynalite`"
            yield unmeasured("server CPU for a request: `partiql serve`", "dynalite", reason)
        servers = {name: stack.enter_context(start) for name, start in starts.items()}
        sides = [low_level(name, s, as_classic, s.cpu_seconds) for name, s in servers.items()]
        for operation, feature in (("GetItem", POINT_READ), ("PutItem", PUT), ("Query", QUERY)):
            seconds = contest(feature, data, sides, WARM_UP_ROUNDS + options.rounds)
            what, ours = f"server CPU for a {operation}: `partiql serve`", seconds.pop("ours")
            for rival, theirs in seconds.items():
                yield comparison(what, ours, rival, theirs, 1 if rival == "baseline" else 2)
