"""Which table a name stands for: one of this database, of an attached one, or a temporary one."""

from __future__ import annotations

from contextlib import suppress

from partiql.engine.dynamodb.partiql.dialect import table_and_index
from partiql.engine.dynamodb.partiql.plans import find_index, find_table
from partiql.engine.errors import AccessDeniedException, refuse
from partiql.engine.executor.run import MAIN, TEMP, Run, Workspace
from partiql.engine.executor.sources import TableSource, given_name, stored_name
from partiql.engine.tables.backend import Backend
from partiql.grammar.nodes import Expr, Path
from partiql.grammar.tokens import quote_name


def temporary_names(workspace: Workspace) -> list[str]:
    names = workspace.attached[TEMP].table_names() if TEMP in workspace.attached else []
    return [given_name(TEMP, name) for name in names]


def locate(run: Run, name: Expr) -> tuple[str, Expr]:
    """The database that a name is in, and the rest of the name. A temporary table comes first."""
    if not (run.workspace.attached and isinstance(name, Path)):
        return MAIN, name
    database, rest = qualified(run, name)
    if database == MAIN and name.name in temporary_names(run.workspace):
        return TEMP, Path(stored_name(TEMP, name.name), name.steps, span=name.span)
    return database, rest


def qualified(run: Run, name: Path) -> tuple[str, Path]:
    """The database that a name starts with, if any, and the rest of the name."""
    if not (name.name in run.workspace.attached and name.steps and isinstance(name.steps[0], str)):
        return MAIN, name
    if name.name in temporary_names(run.workspace) or has_table(run.backend, name.name):
        if name.name == TEMP:  # Nobody chose that name, so the table keeps it.
            return MAIN, name
        hint = f"Run DETACH {quote_name(name.name)}, and attach it under another name."
        raise refuse(f"{name.name} is both a table and an attached database", name.span, hint)
    return name.name, Path(stored_name(name.name, name.steps[0]), name.steps[1:], span=name.span)


def has_table(backend: Backend, name: str) -> bool:
    """False too for a role that may not list the tables."""
    with suppress(AccessDeniedException):
        return name in backend.table_names()
    return False


def find_source(run: Run, written: Expr, text: str) -> TableSource:
    """The table, and perhaps the index, that a name such as `prod.orders.by_state` stands for."""
    database, rest = locate(run, written)
    name, index = table_and_index(rest, text)
    source = TableSource(database, find_table(run.backend_of(database), name, written.span, index))
    if index:
        source.vector_index = source.table.vector_index(index)
        source.index = (
            None if source.vector_index else find_index(source.table, index, written.span)
        )
    return source
