"""One run of a plan, and what a `Database` keeps for the extended dialect between runs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol

from partiql.engine.errors import ValidationException
from partiql.engine.executor.findings import Findings
from partiql.engine.executor.kept import KeptColumns
from partiql.engine.executor.spill import DEFAULT_BUDGET, Budget
from partiql.engine.expressions.bound import Default, Slip, SlotValues
from partiql.engine.tables.backend import Backend, Stats, WriteListener
from partiql.engine.tables.chunks import Chunk
from partiql.engine.values.model import Item

MAIN = ""
"""The name of the database that a statement was given to, among the attached ones."""
TEMP = "temp"


class Outside(Protocol):
    """How statements reach files and other databases. The engine itself opens neither."""

    def read(
        self,
        location: str,
        attributes: frozenset[str] | None,
        warn: Callable[[str], None],
        options: Mapping[str, Any],
    ) -> Iterator[Chunk]: ...

    def version(self, location: str) -> Hashable | None:
        """Another value whenever the files at this location may have changed; None if unknown."""

    def size(self, location: str) -> int:
        """The size in bytes of the files at this location."""

    def write(
        self,
        items: Iterable[Item],
        location: str,
        columns: Sequence[str] | None,
        key_names: Sequence[str],
        warn: Callable[[str], None],
        options: Mapping[str, Any],
    ) -> int: ...

    def attach(self, name: str, location: str, read_only: bool) -> None: ...

    def detach(self, name: str) -> None: ...


class Workspace:
    """What one `Database` keeps between statements: caches, views and attached databases."""

    def __init__(self, memory_budget: int = DEFAULT_BUDGET) -> None:
        self.outside: Outside | None = None
        """None unless statements may name files."""
        self.memory_budget = memory_budget
        self.plans: dict[object, Any] = {}
        self.profiles: dict[Hashable, Any] = {}
        self.attached: dict[str, Backend] = {}
        """By name. The temporary tables are a database in memory, under TEMP."""
        self.passes_off: frozenset[str] = frozenset()
        """Passes of the optimizer to leave out, so that a test can compare the plain way."""
        self.views: dict[str, Any] = {}

    @cached_property
    def kept(self) -> KeptColumns:
        return KeptColumns(self.memory_budget)


class Run(SlotValues):
    """One run of a plan. Operators get it for the arguments, the backend, the budget and
    the counts."""

    __slots__ = ("__dict__", "backend", "stats", "workspace")

    on_write: WriteListener | None = None
    subplans: Mapping[int, Any] = {}
    """By number, the plans of the subqueries and of the common tables."""
    scans: Sequence[Any] = ()
    """The scans of the plan and of its subplans."""
    refusals: Mapping[int, str] = {}
    """The places where a slip is an error, such as inside SUM, by the `id` of the node's span. Each
    has the words that the error starts with."""
    unscanned: list[Item] | None = None
    """Items that a get or a keyed write met without a scan. Warnings are based on them, if
    asked for."""
    sizes: Mapping[int, int] = {}
    """The request's `sizes`."""

    def __init__(self, slots: Iterable[Any], backend: Backend, workspace: Workspace) -> None:
        self[:] = slots
        self.derived = {}
        self.backend = backend
        self.workspace = workspace
        self.stats = Stats()

    @cached_property
    def budget(self) -> Budget:
        return Budget(self.workspace.memory_budget, self.workspace.kept.shrink)

    @cached_property
    def notes(self) -> list[str]:
        """Warnings from reading or writing files."""
        return []

    def backend_of(self, database: str) -> Backend:
        return self.workspace.attached[database] if database else self.backend

    @cached_property
    def findings(self) -> Findings:
        return Findings()

    def may_be_refused(self) -> bool:
        """Whether a keyed write must read its item first, since a misspelt name could refuse it."""
        return False

    def check_write(self, count: int) -> None:
        """Raise if a slip or a match by default forbids this write of `count` items."""

    def report(self, finding: Slip | Default, count: int = 1) -> None:
        slips = self.findings.add(finding, self, count)
        if slips and (opening := self.refusals.get(id(finding.node.span))) is not None:
            hint = "Convert it with CAST, or leave such items out with IS NUMBER or the like."
            raise ValidationException(opening + slips.message(self, False)).at(
                finding.node.span, hint
            )

    def quietly(self) -> Run:
        """A twin whose slips are not reported, for a condition that will be tested again later."""
        twin = Run(self, self.backend, self.workspace)
        twin.backend_of = self.backend_of  # type: ignore[method-assign]
        twin.derived, twin.subplans, twin.stats = self.derived, self.subplans, self.stats
        return twin

    def forget(self) -> None:
        """Start again, as if nothing had been read."""
        self.derived, self.unscanned = {}, None
        vars(self).pop("findings", None)
