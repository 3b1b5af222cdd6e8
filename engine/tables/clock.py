"""The clock of one database: the system's, plus the seconds that `pass_time` has skipped."""

import time

_MOST_SECONDS = 10**10


class Clock:
    def __init__(self) -> None:
        self.skipped = self._elapsed = self._last_reading = 0.0

    def pass_time(self, seconds: float) -> None:
        if not 0 <= seconds <= _MOST_SECONDS:
            raise ValueError(f"seconds must be from 0 to {_MOST_SECONDS:,}: got {seconds!r}")
        self.skipped += float(seconds)

    def now(self) -> float:
        """Epoch seconds, for a time that is stored, or compared with a time to live."""
        return time.time() + self.skipped

    def monotonic(self) -> float:
        """Seconds for measuring a wait. They never go back, even if a test freezes the clock."""
        reading = time.monotonic()
        self._elapsed += max(reading - self._last_reading, 0)
        self._last_reading = reading
        return self._elapsed + self.skipped
