"""Server CPU per request, beside dynalite."""

import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.command import PROGRAM
from benchmarks.contest import contest
from benchmarks.data import Dataset
from benchmarks.features import INSERT, POINT_READ, QUERY
from benchmarks.interfaces import as_classic, low_level
from benchmarks.options import Options
from benchmarks.report import Line, comparison, print_table, unmeasured
from benchmarks.servers import serving

OPERATIONS = {"GetItem": POINT_READ, "PutItem": replace(INSERT, calls=1000), "Query": QUERY}
TARGET = 2.5
WARM_UP_ROUNDS = 4
"""Node's compiler needs them."""


def run(options: Options) -> None:
    data = Dataset(min(options.items))
    print_table(f"Server CPU per request, {data.size:,} items", _lines(data, options))


def _lines(data: Dataset, options: Options) -> Iterator[Line]:
    if sys.platform != "linux" or not shutil.which(options.dynalite):
        reason = "not run: needs Linux and `npm install --no-save --no-package-lock dynalite`"
        yield unmeasured(", ".join(OPERATIONS), "dynalite", reason)
        return
    with (
        serving([PROGRAM, "serve"], data) as ours,
        serving([options.dynalite, "--createTableMs", "0"], data) as theirs,
    ):
        sides = [
            low_level(name, server, as_classic, server.cpu_seconds)
            for name, server in (("partiql", ours), ("dynalite", theirs))
        ]
        for operation, feature in OPERATIONS.items():
            seconds = contest(feature, data, sides, WARM_UP_ROUNDS + options.rounds)
            yield comparison(operation, seconds["partiql"], "dynalite", seconds["dynalite"], TARGET)
