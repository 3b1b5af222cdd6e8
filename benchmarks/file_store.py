"""A database file beside sqlite3 on a file. Times are by the clock: a commit awaits the disk."""

from collections.abc import Iterator

from benchmarks.command import scratch_folder
from benchmarks.contest import Arena
from benchmarks.data import Dataset
from benchmarks.features import READS, WRITES
from benchmarks.options import Options
from benchmarks.report import Line, print_table

READ_TARGET, WRITE_TARGET = 1, 1 / 1.5


def run(options: Options) -> None:
    for size in options.items:
        print_table(f"On file, {size:,} items", _lines(Dataset(size), options))


def _lines(data: Dataset, options: Options) -> Iterator[Line]:
    with scratch_folder() as folder, Arena(data, folder) as arena:
        for features, target in ((READS, READ_TARGET), (WRITES, WRITE_TARGET)):
            for feature in features:
                if options.wants(feature.name):
                    low = [arena.classic, arena.statement]
                    yield from arena.compare(feature, options.rounds, low, [arena.sql], target)
