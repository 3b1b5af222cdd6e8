"""Time partiql beside the alternatives, and print Markdown tables."""

from argparse import ArgumentParser

from benchmarks import footprint, growth, targets, vectors, wide
from benchmarks.options import Options
from benchmarks.report import print_machine

SUITES = {
    "targets": targets.run,
    "features": wide.run_features,
    "shapes": wide.run_shapes,
    "growth": growth.run,
    "footprint": footprint.run,
    "vectors": vectors.run,
}
FEWEST_ITEMS = 100


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)")
    add("--items", type=int, nargs="+", metavar="N", help="table sizes (default: 1000 40000)")
    add("--rounds", type=int, metavar="N", help="the best counts (default: %(default)s)")
    add("--only", metavar="WORD", help="only the rows named so, such as scan or import")
    add("--dynalite", metavar="PROGRAM", help="default: %(default)s")
    add("--baseline", metavar="FOLDER", help="a checkout of the version to compare with")
    parser.set_defaults(**vars(Options()))
    given = vars(parser.parse_args())
    names = given.pop("suites") or list(SUITES)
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
