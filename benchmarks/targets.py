"""The speeds that the project aims for, each beside its target."""

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import partiql
from benchmarks import boto3_test, bulk
from benchmarks.baseline import CHECKOUT, Worker
from benchmarks.command import PROGRAM, scratch_folder
from benchmarks.contest import Arena, contest
from benchmarks.data import Dataset, comparable
from benchmarks.features import (
    EQUALITY_SCAN,
    GROUP_BY,
    INSERT,
    ORDER_BY,
    ORDER_ITEMS,
    POINT_READ,
    QUERY,
    RANGE_SCAN,
    REWRITE,
    UPDATE,
    Feature,
)
from benchmarks.interfaces import Interface, as_classic, extended, low_level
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
        yield from boto3_test.beside_moto(options.rounds, 15)
    yield from _beside_baseline(QUERY, "db.boto3_client()", _through_boto3, few, options, 8)
    with Arena(data) as arena:

        def beside_sqlite(feature: Feature, target: float, *ours: Interface) -> Iterator[Line]:
            low = [interface for interface in ours if interface is not arena.sql]
            high = [interface for interface in ours if interface is arena.sql]
            if options.wants(feature.name):
                yield from arena.compare(feature, options.rounds * 3, low, high, target)

        yield from beside_sqlite(POINT_READ, 2, arena.statement)
        yield from beside_sqlite(QUERY, 2, arena.statement)
        yield from beside_sqlite(PUT, 1, arena.classic)
        for update in (UPDATE, REWRITE):
            yield from beside_sqlite(replace(update, calls=1000), 1, arena.statement)
        yield from _beside_baseline(POINT_READ, "db.sql()", _through_sql, data, options, 2)
        yield from beside_sqlite(QUERY, 1, arena.sql)
        # `db.sql()` keeps the columns that it decoded, so its best round is a later question.
        yield from beside_sqlite(EQUALITY_SCAN, 2, arena.statement, arena.sql)
        yield from beside_sqlite(RANGE_SCAN, 2, arena.statement, arena.sql)
        yield from beside_sqlite(GROUP_BY, 2, arena.sql)
    for order in (ORDER_BY, ORDER_ITEMS):
        yield from _beside_baseline(order, "db.sql()", _through_sql, data, options, 2)
    yield from bulk.beside_baseline(data, options)
    yield from bulk.beside_duckdb(Dataset(data.size * FILE_FACTOR), options, 0.5)
    if options.wants("server CPU"):
        yield from _beside_dynalite(few, options, 2.5)


def _through_boto3(db: partiql.Database) -> Interface:
    return low_level("", db.boto3_client(), as_classic)


def _through_sql(db: partiql.Database) -> Interface:
    return extended("", db)


def _beside_baseline(
    feature: Feature,
    interface: str,
    reach: Callable[[partiql.Database], Interface],
    data: Dataset,
    options: Options,
    target: float,
) -> Iterator[Line]:
    what = f"{feature.name}: {interface}"
    if not options.wants(what):
        return
    if not options.baseline:
        yield unmeasured(what, "baseline", NO_BASELINE)
        return
    assert data.lines  # Made once, here, and not by each worker in each round.
    trial = partial(_trial, feature.name, reach, data)
    with (
        scratch_folder() as folder,
        Worker(CHECKOUT, folder) as ours,
        Worker(Path(options.baseline).resolve(), folder) as theirs,
    ):
        sides = [ours.side("ours", trial), theirs.side("baseline", trial)]
        seconds = race(sides, range(options.rounds), feature.calls)
    yield comparison(what, seconds["ours"], "baseline", seconds["baseline"], target)


def _trial(
    name: str, reach: Callable[[partiql.Database], Interface], data: Dataset, number: int
) -> tuple[float, Any]:
    """Each round has a new database, since the baseline may remember what it scanned."""
    feature = next(each for each in (POINT_READ, QUERY, ORDER_BY, ORDER_ITEMS) if each.name == name)
    picked = Random(number).choices(range(data.size), k=feature.calls)
    with data.fill(partiql.connect()) as db:
        interface = reach(db)
        job = interface.stage(feature, [[data.row(n)] for n in picked])
        seconds, output = timed(job, time.process_time)
    return seconds, [list(map(comparable, rows)) for rows in interface.results(feature, output)]


def _beside_dynalite(data: Dataset, options: Options, target: float) -> Iterator[Line]:
    if sys.platform != "linux" or not shutil.which(options.dynalite):
        reason = "not run: needs Linux and `npm install --no-save --no-package-lock dynalite`"
        yield unmeasured("server CPU for a request: `partiql serve`", "dynalite", reason)
        return
    with (
        serving([PROGRAM, "serve"], data) as ours,
        serving([options.dynalite, "--createTableMs", "0"], data) as theirs,
    ):
        sides = [
            low_level(name, server, as_classic, server.cpu_seconds)
            for name, server in (("ours", ours), ("dynalite", theirs))
        ]
        for operation, feature in (("GetItem", POINT_READ), ("PutItem", PUT), ("Query", QUERY)):
            seconds = contest(feature, data, sides, WARM_UP_ROUNDS + options.rounds)
            what = f"server CPU for a {operation}: `partiql serve`"
            yield comparison(what, seconds["ours"], "dynalite", seconds["dynalite"], target)
