"""Waiting: to keep under a rate of capacity units, and to back off."""

import math
import random
from threading import Event, Lock
from time import monotonic

from partiql.engine.errors import ValidationException

_FIRST_DELAY = 0.05
_LONGEST_DELAY = 5.0


class Abandoned(Exception):
    """The statement ended while one of its requests was waiting to be sent."""


def pause(seconds: float, stop: Event | None = None) -> None:
    if (stop or Event()).wait(seconds):
        raise Abandoned


def back_off(failures: int, stop: Event | None = None) -> None:
    delay = min(_FIRST_DELAY * 2 ** min(failures, 16), _LONGEST_DELAY)
    pause(random.uniform(delay / 2, delay), stop)


class Pace:
    """Keeps to `rate` units a second. A request's cost is known only from its reply, so each is
    charged a guess before it goes, and the next waits until the real cost has been paid off."""

    def __init__(self, name: str, rate: float | None) -> None:
        if rate is not None and not 0 < rate < math.inf:
            raise ValidationException(f"{name} must be a number above 0")
        self.rate = rate
        self._paid_until = monotonic()
        self._lock = Lock()

    def portion(self, most: int) -> int:
        """How many items of a unit each to put in a request, so that it is a second's worth."""
        return most if self.rate is None else min(most, math.ceil(self.rate))

    def take(self, units: float, stop: Event | None) -> None:
        if self.rate is None:
            return
        with self._lock:
            now = monotonic()
            start = max(now, self._paid_until)
            self._paid_until = start + units / self.rate
        pause(start - now, stop)

    def correct(self, units: float) -> None:
        if self.rate is not None:
            with self._lock:
                self._paid_until += units / self.rate
