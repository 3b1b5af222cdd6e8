"""Races one feature through several interfaces, and sets each beside its yardstick."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from random import Random
from typing import Any

import partiql
from benchmarks.by_hand import ByHand, TypedByHand
from benchmarks.data import Dataset, comparable
from benchmarks.features import Feature, Rows
from benchmarks.interfaces import (
    Interface,
    as_classic,
    as_statement,
    extended,
    low_level,
    yardstick,
)
from benchmarks.measure import CHECKED, Side, race
from benchmarks.report import Line, comparison


@dataclass(frozen=True)
class Round:
    calls: list[Rows]
    originals: Rows
    """What the table holds under the calls' keys."""


def _draw(feature: Feature, data: Dataset, calls: int, order: list[int], number: int) -> Round:
    """No item is picked again, in any round, until all have been."""
    count = calls * feature.width
    picked = list(islice(cycle(order), number * count, (number + 1) * count))
    originals = [json.loads(data.lines[n]) for n in picked]
    rows = originals if feature.effect == "reads" else [data.row(n, number + 1) for n in picked]
    if feature.effect == "adds":
        rows = [row | {"sk": row["sk"] + "+"} for row in rows]
    width = feature.width
    return Round([rows[at : at + width] for at in range(0, len(rows), width)], originals)


def _answer(interface: Interface, feature: Feature, inputs: Round, output: Any) -> object:
    """A write answers with what it left in the table. It is then undone for the next side."""
    if feature.effect == "reads":
        arrange = list if feature.ordered else sorted
        return [arrange(map(comparable, rows)) for rows in interface.results(feature, output)]
    written = [row for rows in inputs.calls for row in rows]
    left = [[*map(comparable, interface.table.look_up(row))] for row in written[-CHECKED:]]
    if feature.effect == "adds":
        interface.table.remove(written)
    else:
        interface.table.store(inputs.originals)
    return left


def contest(
    feature: Feature, data: Dataset, interfaces: Sequence[Interface], rounds: int
) -> dict[str, float]:
    """Seconds per call, by interface."""
    calls = min(feature.calls, data.size // feature.width)

    def side(interface: Interface) -> Side:
        def stage(inputs: Round) -> Any:
            return interface.stage(feature, inputs.calls)

        return Side(interface.name, stage, partial(_answer, interface, feature), interface.clock)

    needed = min(data.size, rounds * calls * feature.width)
    order = Random(feature.name).sample(range(data.size), needed)
    inputs = (_draw(feature, data, calls, order, number) for number in range(rounds))
    return race(list(map(side, interfaces)), inputs, calls)


class Arena(ExitStack):
    """The same items in partiql and in both yardsticks: in memory, or in files in `folder`."""

    def __init__(self, data: Dataset, folder: Path | None = None) -> None:
        super().__init__()
        self.data = data
        clock, place = (time.perf_counter, ", on file") if folder else (time.process_time, "")
        self.db = data.fill(self.enter_context(partiql.connect(folder and folder / "ours.db")))
        self.classic = low_level(f"classic call{place}", self.db, as_classic, clock)
        self.statement = low_level(f"execute_statement{place}", self.db, as_statement, clock)
        self.sql = extended(f"db.sql(){place}", self.db, clock)
        hands = (kind(data, folder and folder / kind.__name__) for kind in (ByHand, TypedByHand))
        plain, typed = (self.enter_context(closing(hand)).store(data.rows()) for hand in hands)
        self.plain, self.typed = (
            (yardstick(hand, clock), yardstick(hand.with_msgspec(), clock))
            for hand in (plain, typed)
        )

    def compare(
        self,
        feature: Feature,
        rounds: int,
        low: Sequence[Interface] = (),
        high: Sequence[Interface] = (),
        target: float | None = None,
    ) -> Iterator[Line]:
        """`low` interfaces speak DynamoDB's JSON, and `high` ones plain values."""
        low = [interface for interface in low if interface.applies(feature)]
        pairs = [(ours, self.typed) for ours in low] + [(ours, self.plain) for ours in high]
        sides = [*(self.typed if low else ()), *(self.plain if high else ()), *low, *high]
        seconds = contest(feature, self.data, sides, rounds)
        for ours, (rival, with_msgspec) in pairs:
            yield comparison(
                f"{feature.name}: {ours.name}",
                seconds[ours.name],
                rival.name,
                seconds[rival.name],
                target,
                seconds[with_msgspec.name],
            )
