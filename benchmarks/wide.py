"""Every feature through every interface, then one dimension of the data varied at a time."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchmarks.command import PROGRAM, scratch_folder
from benchmarks.contest import Arena
from benchmarks.data import Dataset
from benchmarks.features import IN_LIST, INDEX_QUERY, READS, REPORTS, WRITES, Feature
from benchmarks.interfaces import as_classic, low_level, script
from benchmarks.options import Options
from benchmarks.report import Line, print_table
from benchmarks.servers import serving

FEATURES = (*READS, IN_LIST, *REPORTS, *WRITES)
LARGE_ITEM = 100_000
MOST_LARGE_ITEMS = 300


def run_features(options: Options) -> None:
    for size in options.items:
        data = Dataset(size)
        print_table(f"In memory and over HTTP, {size:,} items", _in_memory(data, options))
        print_table(f"On a file, by the clock, {size:,} items", _on_file(data, options))


def run_shapes(options: Options) -> None:
    # A tenth of the largest size keeps the whole run to minutes.
    base = Dataset(max(min(options.items), max(options.items) // 10))
    large = Dataset(min(base.size, MOST_LARGE_ITEMS), partition=10, padding=LARGE_ITEM)
    basics, indexed = (*READS, *WRITES), (INDEX_QUERY, *WRITES)
    for title, data, features in (
        ("1 index", replace(base, indexes=1), indexed),
        ("5 indexes", replace(base, indexes=5), indexed),
        ("Tiny items", replace(base, tiny=True), basics),
        ("100 KB items", large, [_at_most(3, feature) for feature in basics]),
        ("One partition", replace(base, partition=base.size), list(map(_one_query, basics))),
        ("Partitions of one item", replace(base, partition=1), basics),
    ):
        print_table(f"{title}, {data.size:,} items", _varied(data, features, options))


def _at_most(calls: int, feature: Feature) -> Feature:
    return replace(feature, calls=min(calls, feature.calls))


def _one_query(feature: Feature) -> Feature:
    return _at_most(1, feature) if feature.ordered else feature


def _wanted(features: Sequence[Feature], options: Options) -> list[Feature]:
    return [feature for feature in features if options.wants(feature.name)]


def _in_memory(data: Dataset, options: Options) -> Iterator[Line]:
    with Arena(data) as arena, serving([PROGRAM, "serve"], data) as server:
        http = low_level("HTTP round trip", server, as_classic, time.perf_counter)
        for feature in _wanted(FEATURES, options):
            low = [arena.classic, arena.statement, http]
            yield from arena.compare(feature, options.rounds, low, [arena.sql])


def _on_file(data: Dataset, options: Options) -> Iterator[Line]:
    with scratch_folder() as folder, Arena(data, folder) as arena:
        low, high = (
            [arena.classic, arena.statement],
            [arena.sql, script("script, on file", arena.db)],
        )
        for feature in _wanted(FEATURES, options):
            yield from arena.compare(feature, options.rounds, low, high)


def _varied(data: Dataset, features: Sequence[Feature], options: Options) -> Iterator[Line]:
    with Arena(data) as arena:
        for feature in _wanted(features, options):
            low = [arena.classic, arena.statement]
            yield from arena.compare(feature, options.rounds, low, [arena.sql])
