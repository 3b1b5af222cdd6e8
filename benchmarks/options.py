"""What the command line settles for every suite."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    items: tuple[int, ...] = (1_000, 40_000)
    rounds: int = 3
    only: str = ""
    dynalite: str = "node_modules/.bin/dynalite"
    baseline: str = ""

    def wants(self, name: str) -> bool:
        return self.only.casefold() in name.casefold()
