"""Flow control: keeps to a rate of capacity units, and slows down under throttling."""

import math
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition, Event, RLock, get_ident

from partiql.engine.errors import ValidationException
from partiql.engine.storage.locks import synchronized

WORKERS = 16
"""The most requests that one statement has under way."""

_FIRST_DELAY = 0.05
_LONGEST_DELAY = 5.0
_LONGEST_RACE_DELAY = 0.5
_FULL_PAGE_UNITS, _SMALL_PAGE_UNITS = 256, 16
_PATIENCE = 30.0
_BURST_SECONDS = 300.0
"""DynamoDB lets a table spend this many seconds of capacity at once."""


class Cancelled(Exception):
    """The statement ended while one of its requests was waiting to be sent."""


class RequestGroup:
    """The requests of one statement or scan. They stop together, and share their progress."""

    def __init__(self) -> None:
        self.stop = Event()
        self.progress = 0
        """A count that grows whenever one of the requests gets something done."""

    @contextmanager
    def stopped_by_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.stop.set()
            raise


def pause(seconds: float, stop: Event | None = None) -> None:
    if (stop or Event()).wait(seconds):
        raise Cancelled


def back_off(failures: int, stop: Event | None = None, longest: float = _LONGEST_DELAY) -> float:
    """Wait for a random time that doubles with each failure, and return that time."""
    delay = min(_FIRST_DELAY * 2 ** min(failures, 16), longest) * random.uniform(0.5, 1)
    pause(delay, stop)
    return delay


def pause_after_race(races: int) -> None:
    """A short random wait, so that two writers who collided do not collide again."""
    back_off(races, longest=_LONGEST_RACE_DELAY)


class RateLimiter:
    """Governs the reads, or the writes, of one connection.

    It spaces requests so that they use at most `rate` units a second. It also keeps a share of
    full speed, which halves at each throttled request and grows with each success. The size of
    pages and batches, and the number of requests under way, follow that share.
    """

    def __init__(self, name: str = "", rate: float | None = None) -> None:
        if rate is not None and not 0 < rate < math.inf:
            raise ValidationException(f"{name} must be a number above 0")
        self.rate = rate
        self._share = 1.0
        self._refusals = 0
        """How many requests in a row have been throttled."""
        self._paid_until = time.monotonic()
        """When the units that have been booked will have been earned, at `rate`."""
        self._recovered_at = self._paid_until
        """When a table that earns one unit a second would have earned back our requests."""
        self._underpaid = 0.0
        """What requests have cost beyond their bookings, in seconds at `rate`. It only grows."""
        self._senders: set[int] = set()
        self._lock = RLock()
        self._changed = Condition(self._lock)

    @property
    def budget(self) -> float:
        """The most units to spend in one request."""
        allowed = _FULL_PAGE_UNITS * self._share if self._share < 1 else math.inf
        return min(allowed, self.rate or math.inf)

    @property
    def patience(self) -> float:
        """For how many seconds throttling may last without any progress.

        One large page can put a small table in debt for minutes, so the time that the smallest
        table needs to earn back our recent requests is added.
        """
        return _PATIENCE + max(0.0, self._recovered_at - time.monotonic())

    def reserve(self, units: float, stop: Event) -> None:
        """Wait until a request that is expected to cost `units` keeps to the rate."""
        if self.rate is None:
            return
        wait, underpaid = self._book(units / self.rate)
        pause(wait, stop)
        # If an earlier request proved dearer than expected meanwhile, this one waits for that too.
        while (more := self._underpaid - underpaid) > 0:
            underpaid = self._underpaid
            pause(more, stop)

    @contextmanager
    def slot(self, stop: Event) -> Iterator[None]:
        """Wait until few enough requests are under way, and count as one of them."""
        try:
            self._enter(stop)
            yield
        finally:
            self._leave()

    @synchronized
    def settle(self, expected: float, units: float) -> None:
        """Account for a request, now that its reply has told its real cost."""
        now = time.monotonic()
        self._recovered_at = min(max(self._recovered_at, now) + units, now + _BURST_SECONDS)
        if self.rate is not None:
            seconds = (units - expected) / self.rate
            self._paid_until += seconds
            self._underpaid += max(0.0, seconds)

    def speed_up(self) -> None:
        self._share, self._refusals = min(1.0, self._share * 1.5), 0

    def slow_down(self) -> None:
        """Halve the share. A page below 16 units wastes requests and rounds its cost up, so pages
        shrink further only when more requests in a row are throttled than there are workers."""
        self._refusals += 1
        least = _SMALL_PAGE_UNITS if self._refusals <= WORKERS else 1
        if self._share * _FULL_PAGE_UNITS > least:
            self._share /= 2

    @synchronized
    def _book(self, seconds: float) -> tuple[float, float]:
        """How long a request must wait for its turn, and what had been underpaid by then."""
        now = time.monotonic()
        start = max(now, self._paid_until)
        self._paid_until = start + seconds
        # A request that costs three seconds' worth waits two of them before it is sent.
        return start - now + max(0.0, seconds - 1), self._underpaid

    @synchronized
    def _enter(self, stop: Event) -> None:
        """Wait while throttling has cut the number of senders, and the others fill it."""
        while self._share < 1:
            if len(self._senders - {get_ident()}) < max(1, int(WORKERS * self._share)):
                break
            self._changed.wait(_FIRST_DELAY)
            if stop.is_set():
                raise Cancelled
        self._senders.add(get_ident())

    @synchronized
    def _leave(self) -> None:
        self._senders.discard(get_ident())
        self._changed.notify()


class Backoff:
    """The waits of one request that the endpoint is too busy for."""

    def __init__(self, limiter: RateLimiter, group: RequestGroup) -> None:
        self._limiter = limiter
        self._group = group
        self._progress: int | None = None
        self._failures = 0
        self._seconds_left = 0.0

    def wait(self) -> bool:
        """Wait before the next try. False if its group has got nothing done for too long."""
        if self._progress != self._group.progress:
            self._progress, self._seconds_left = self._group.progress, self._limiter.patience
            self._failures //= 2
        if self._seconds_left <= 0:
            return False
        self._seconds_left -= back_off(self._failures, self._group.stop)
        self._failures += 1
        return True
