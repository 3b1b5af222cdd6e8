"""What statements reach outside their own database: other databases, and files."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

from partiql.engine.errors import ValidationException
from partiql.engine.executor.run import TEMP, Workspace
from partiql.engine.tables.backend import Backend
from partiql.engine.tables.chunks import Chunk
from partiql.engine.values.model import Item
from partiql.grammar.tokens import quote_name


class Attachable(Protocol):
    """What this module needs of a `Database`."""

    @property
    def _backend(self) -> Backend: ...

    def close(self) -> None: ...


D = TypeVar("D", bound=Attachable)
Opener = Callable[[str, bool], D]
"""Takes a location, and whether the database is to be read-only."""


class Attachments(Generic[D]):
    """The databases that are attached to one, by name. It closes those that it opened itself."""

    def __init__(self, workspace: Workspace, opener: Opener[D]) -> None:
        self.opener = opener
        self.databases: dict[str, D] = {}
        self._opened: set[str] = set()
        # The workspace refers to this object. Referring back would keep files open after their
        # `Database` is dropped, until the garbage collector runs.
        self._backends, self._plans = workspace.attached, workspace.plans

    def add(self, name: str, database: D) -> None:
        self._check_free(name)
        self.databases[name], self._backends[name] = database, database._backend
        self._plans.clear()

    def open(self, name: str, location: str, read_only: bool) -> None:
        self._check_free(name)
        self.add(name, self.opener(location, read_only))
        self._opened.add(name)

    def remove(self, name: str) -> None:
        if name not in self.databases:
            hint = f"The attached ones are {', '.join(self.databases)}." if self.databases else None
            raise ValidationException(f"No database is attached as {name}").with_hint(hint)
        if self._backends[name].transactions.has_guest():
            message = f"{name} is a part of an open transaction"
            raise ValidationException(message).with_hint("COMMIT or ROLLBACK first.")
        self._remove(name)

    def _remove(self, name: str) -> None:
        database = self.databases.pop(name)
        del self._backends[name]
        self._plans.clear()
        if name in self._opened:
            self._opened.remove(name)
            database.close()

    def close(self) -> None:
        for name in list(self.databases):
            self._remove(name)

    def _check_free(self, name: str) -> None:
        if not name or name == TEMP:
            hint = f"Choose another name. {TEMP} stands for the temporary tables."
            raise ValidationException(f"No database can be attached as {name!r}").with_hint(hint)
        if name in self.databases:
            hint = f"Choose another name, or run DETACH {quote_name(name)} first."
            raise ValidationException(f"A database is already attached as {name}").with_hint(hint)


class Files:
    """The engine's `Outside`, for `connect(files=True)`. The formats load at their first use."""

    def __init__(self, attachments: Attachments[Any], location: str | None) -> None:
        self.attach, self.detach = attachments.open, attachments.remove
        self._location = location

    def read(
        self,
        location: str,
        attributes: frozenset[str] | None,
        warn: Callable[[str], None],
        options: Mapping[str, Any],
    ) -> Iterator[Chunk]:
        from partiql.formats.scanning import read_chunks

        return read_chunks(location, attributes, warn, options)

    def version(self, location: str) -> Hashable | None:
        from partiql.formats.scanning import file_version

        return file_version(location)

    def size(self, location: str) -> int:
        from partiql.formats.scanning import file_size

        return file_size(location)

    def write(
        self,
        items: Iterable[Item],
        location: str,
        columns: Sequence[str] | None,
        key_names: Sequence[str],
        warn: Callable[[str], None],
        options: Mapping[str, Any],
    ) -> int:
        from partiql.formats.exporting import copy_options, write_items

        return write_items(
            items,
            location,
            columns=columns,
            key_names=key_names,
            database=self._location,
            warn=warn,
            **copy_options(options),
        )
