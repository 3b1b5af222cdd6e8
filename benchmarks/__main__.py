"""Time partiql beside the alternatives, and print Markdown tables."""

from argparse import ArgumentParser

from benchmarks import boto3_test, bulk, file_store, growth, http_server, targets, vectors, wide
from benchmarks.options import Options
from benchmarks.report import print_machine

SUITES = {
    "targets": targets.run,
    "file": file_store.run,
    "http": http_server.run,
    "boto3": boto3_test.run,
    "bulk": bulk.run,
    "wide": wide.run,
    "growth": growth.run,
    "vectors": vectors.run,
}
PARTS_OF_TARGETS = ("http", "boto3")
FEWEST_ITEMS = 100


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)")
    add("--items", type=int, nargs="+", metavar="N", help="table sizes (default: 1000 100000)")
    add("--rounds", type=int, metavar="N", help="the best counts (default: %(default)s)")
    add("--only", metavar="WORD", help="only the rows named so, such as scan, import or moto")
    add("--moto-items", type=int, metavar="N", help="moto's largest table (default: %(default)s)")
    add("--dynalite", metavar="PROGRAM", help="default: %(default)s")
    add("--baseline", metavar="FOLDER", help="a checkout of another version, for the suite bulk")
    parser.set_defaults(**vars(Options()))
    given = vars(parser.parse_args())
    names = given.pop("suites") or [name for name in SUITES if name not in PARTS_OF_TARGETS]
    options = Options(**given)
    if unknown := set(names) - set(SUITES):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    if min(options.items) < FEWEST_ITEMS or options.rounds < 1:
        parser.error(f"it takes at least {FEWEST_ITEMS} items and one round")
    print_machine()
    for name in names:
        SUITES[name](options)


if __name__ == "__main__":
    main()
