"""Runs the library of another checkout beside this one, each in a process of its own.

This module must not import partiql: a worker first has to settle which one it gets.
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.measure import Side

CHECKOUT = Path(__file__).parent.parent

Trial = Callable[[int], tuple[float, Any]]
"""Runs a numbered round in a worker, and gives the CPU seconds and the answer."""


def environment(checkout: Path, scratch: Path) -> dict[str, str]:
    # Unbuffered output would time the system calls of whoever writes a line at a time.
    settings = {"PYTHONPATH": str(checkout), "PYTHONUNBUFFERED": ""}
    if checkout != CHECKOUT:  # Two versions would keep replacing each other's parser tables.
        settings["XDG_CACHE_HOME"] = str(scratch)
    return settings


def _use(checkout: Path, scratch: Path) -> None:
    os.environ.update(environment(checkout, scratch))
    sys.path.insert(0, str(checkout))


class Worker(ProcessPoolExecutor):
    def __init__(self, checkout: Path, scratch: Path) -> None:
        super().__init__(1, get_context("spawn"), _use, (checkout, scratch))
        self._spent = 0.0

    def side(self, name: str, trial: Trial) -> Side:
        return Side(name, lambda n: partial(self._run, trial, n), clock=lambda: self._spent)

    def _run(self, trial: Trial, number: int) -> Any:
        seconds, answer = self.submit(trial, number).result()
        self._spent += seconds
        return answer
