"""How writers wait for each other.

They poll. Nothing is held while they wait, so Ctrl-C ends a wait at once and leaves no lock.
"""

from time import monotonic, sleep

_PAUSE = 0.001


class Turns:
    """The waits on one store. While `wanted` is set, a writer calls `give_way` before it tries."""

    def __init__(self, timeout: float) -> None:
        if not timeout >= 0:
            raise ValueError(f"The timeout must be zero or more seconds: got {timeout}")
        self.timeout = timeout
        self.wanted = False

    def wait(self, since: float) -> bool:
        """Pause before another try. False if a wait that began at `since` has run out."""
        if monotonic() - since >= self.timeout:
            return False
        self.wanted = True
        sleep(_PAUSE)
        return True

    def give_way(self) -> None:
        """Let a waiter in, whom back-to-back transactions would otherwise starve."""
        self.wanted = False
        sleep(2 * _PAUSE)
