"""The method: sides take turns on the same inputs, must agree, and their best rounds count."""

import gc
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import call
from typing import Any

Job = Callable[[], Any]
Clock = Callable[[], float]

CHECKED = 10
"""Answers kept from the end of each round. Keeping all would mostly time the garbage collector."""


class WrongAnswerError(Exception):
    pass


@dataclass(frozen=True)
class Side:
    """One way to do some work. Only the job that `stage` makes of a round's inputs is timed."""

    name: str
    stage: Callable[[Any], Job]
    answer: Callable[[Any, Any], object] = lambda inputs, output: output
    clock: Clock = time.process_time


def in_turn(jobs: Iterable[Job]) -> Job:
    """One job that runs them all, and returns the last answers."""
    return partial(deque, map(call, list(jobs)), CHECKED)


def timed(job: Job, clock: Clock) -> tuple[float, Any]:
    """The collector runs, but only over the job's own objects and not over the benchmark's."""
    gc.collect(1)
    gc.freeze()
    try:
        start = clock()
        output = job()
        return clock() - start, output
    finally:
        gc.unfreeze()


def race(sides: Sequence[Side], rounds: Iterable[Any], calls: int = 1) -> dict[str, float]:
    """Each side's seconds per call in its best round. `rounds` gives each round's inputs."""
    best: dict[str, float] = {}
    for inputs in rounds:
        answers = []
        for side in sides:
            seconds, output = timed(side.stage(inputs), side.clock)
            best[side.name] = min(seconds / calls, best.get(side.name, seconds))
            answers.append(side.answer(inputs, output))
            if answers[-1] != answers[0]:
                raise WrongAnswerError(f"{side.name} and {sides[0].name} disagree")
    return best
