"""The speeds that the project aims for, each beside its target."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks import boto3_test, bulk, footprint, http_server
from benchmarks.contest import Arena, contest
from benchmarks.data import CREATE_TABLE, Dataset
from benchmarks.features import (
    EQUALITY_SCAN,
    GROUP_BY,
    INSERT,
    POINT_READ,
    RANGE_SCAN,
    READS,
    Feature,
)
from benchmarks.interfaces import (
    Client,
    after_writes,
    as_classic,
    as_literals,
    as_statement,
    low_level,
)
from benchmarks.measure import WrongAnswerError
from benchmarks.moto_client import moto_client
from benchmarks.options import Options
from benchmarks.report import Line, comparison, print_table, unmeasured


def run(options: Options) -> None:
    datasets = list(map(Dataset, options.items))
    for data in datasets:
        print_table(f"Targets, {data.size:,} items", in_process(data, options))
    if options.wants("start"):
        lines = [footprint.new_database(options.rounds), footprint.start_up(options.rounds)]
        print_table("Starting", lines)
    for name, suite in (("http", http_server), ("boto3", boto3_test)):
        if options.wants(name):
            suite.run(options)
    if options.wants("moto"):
        for data in datasets:
            print_table(f"Beside moto, {data.size:,} items", _beside_moto(data, options))


def in_process(data: Dataset, options: Options) -> Iterator[Line]:
    goals = [*((read, 2) for read in READS), (GROUP_BY, 2), (replace(INSERT, calls=1000), 1)]
    if goals := [(feature, target) for feature, target in goals if options.wants(feature.name)]:
        with Arena(data) as arena:
            literals = low_level("changing literals", arena.db, as_literals)
            for feature, target in goals:
                low = [arena.classic, arena.statement]
                yield from arena.compare(feature, options.rounds, low, [arena.sql], target)
                if feature is POINT_READ:
                    # So few calls that no text comes twice, and none is found in a cache.
                    calls = max(1, min(feature.calls, data.size // options.rounds))
                    unseen = replace(feature, calls=calls)
                    yield from arena.compare(unseen, options.rounds, [literals], target=1)
                elif feature in (EQUALITY_SCAN, RANGE_SCAN, GROUP_BY):
                    yield from _first_scan(arena, feature, options.rounds)
    if options.wants("script"):
        yield bulk.insert_script(data, options.rounds, target=1)
    if options.wants("import"):
        yield bulk.import_lines(data, options.rounds, target=1)
    if options.wants("memory"):
        yield footprint.memory(data)


def _first_scan(arena: Arena, feature: Feature, rounds: int) -> Iterator[Line]:
    spread = list(arena.db.sql("SELECT pk, sk FROM app"))[::100]
    low, high = (
        after_writes(f"{interface.name}, first scan", interface, arena.db, spread)
        for interface in (arena.statement, arena.sql)
    )
    yield from arena.compare(feature, rounds, [low], [high])


def _beside_moto(data: Dataset, options: Options) -> Iterator[Line]:
    if data.size > options.moto_items:
        reason = f"not run: too slow above {options.moto_items:,} items; see `--moto-items`"
        yield unmeasured("all statements", "moto", reason)
        return
    with moto_client() as moto, Arena(data) as arena:
        moto.create_table(**CREATE_TABLE)
        Client(moto).store(data.rows())
        cases = [(feature, as_statement, "with `?`") for feature in (*READS, INSERT)]
        cases += [(feature, as_literals, "with literals") for feature in (POINT_READ, INSERT)]
        cases.append((INSERT, as_classic, "with `put_item`"))
        for feature, spell, manner in cases:
            # moto is only reached through boto3, so we pay for boto3 too.
            ours = low_level("ours", arena.db.boto3_client(), spell)
            theirs = low_level("moto", moto, spell)
            what = f"{feature.name} {manner}, through boto3"
            few = replace(feature, calls=1)
            # Our side must pass alone first, so that a failure below is moto's.
            contest(few, data, [arena.plain, ours], 1)
            try:
                seconds = contest(few, data, [ours, theirs], options.rounds)
            except WrongAnswerError:
                yield unmeasured(what, "moto", "moto's answer is wrong")
            except Exception as error:
                yield unmeasured(what, "moto", f"moto fails with {type(error).__name__}")
            else:
                yield comparison(what, seconds["ours"], "moto", seconds["moto"])
