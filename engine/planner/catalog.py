"""Finds the table that a name means, in this database, an attached one or the temporary one."""

from __future__ import annotations

from contextlib import suppress

from partiql.engine.dynamodb.partiql.dialect import table_and_index
from partiql.engine.dynamodb.partiql.plans import find_index, find_table
from partiql.engine.errors import AccessDeniedException, ResourceNotFoundException, refuse
from partiql.engine.executor.run import MAIN, TEMP, Run, Workspace
from partiql.engine.executor.sources import TableSource
from partiql.engine.tables.backend import Backend
from partiql.engine.tables.schema import NOT_FOUND
from partiql.grammar.nodes import Expr, Path, Span
from partiql.grammar.tokens import quote_name


def temporary_names(workspace: Workspace) -> list[str]:
    return workspace.attached[TEMP].table_names() if TEMP in workspace.attached else []


def locate(run: Run, name: Expr) -> tuple[str, Expr]:
    """The database that a name is in, and the rest of the name. A temporary table wins."""
    if not (run.workspace.attached and isinstance(name, Path)):
        return MAIN, name
    database, rest = qualified(run, name)
    if database == MAIN and name.name in temporary_names(run.workspace):
        return TEMP, name
    return database, rest


def qualified(run: Run, name: Path) -> tuple[str, Path]:
    """Splits `prod.orders` into the attached database and the rest. Other names are in MAIN."""
    if not (name.name in run.workspace.attached and name.steps and isinstance(name.steps[0], str)):
        return MAIN, name
    if name.name in temporary_names(run.workspace) or lists_table(run.backend, name.name):
        # The user never attached `temp`, so a table of theirs with that name wins.
        if name.name == TEMP:
            return MAIN, name
        hint = f"Run DETACH {quote_name(name.name)}, and attach it under another name."
        raise refuse(f"{name.name} is both a table and an attached database", name.span, hint)
    return name.name, Path(name.steps[0], name.steps[1:], span=name.span)


def lists_table(backend: Backend, name: str) -> bool:
    """Also false if the AWS role may not list the tables."""
    with suppress(AccessDeniedException):
        return name in backend.table_names()
    return False


def table_source(
    run: Run, database: str, name: str, span: Span, index: str | None = None
) -> TableSource:
    """The table that has this name, and the index if one is named."""
    if database == TEMP and name not in (names := temporary_names(run.workspace)):
        others = f", only {', '.join(names)}" if names else ""
        hint = f"There is no temporary table {name}{others}."
        raise ResourceNotFoundException(NOT_FOUND).at(span, hint)
    source = TableSource(database, find_table(run.backend_of(database), name, span, index))
    if index and (vector_index := source.table.vector_index(index)):
        source.vector_index = vector_index
    elif index:
        source.index = find_index(source.table, index, span)
    return source


def find_source(run: Run, written: Expr, text: str) -> TableSource:
    """The table, and perhaps the index, that a name such as `prod.orders.by_state` stands for."""
    database, rest = locate(run, written)
    name, index = table_and_index(rest, text, database == TEMP)
    return table_source(run, database, name, written.span, index)
