"""From text and parameters to a checked statement and its arguments, by way of the cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from partiql.engine import errors, statement_cache
from partiql.engine.dynamodb.partiql import dialect
from partiql.engine.dynamodb.partiql.dialect import ValidatedStatement
from partiql.engine.errors import Reason, ResourceNotFoundException, ValidationException
from partiql.engine.limits import MAX_DEPTH
from partiql.engine.statement_cache import Literals, Template
from partiql.engine.tables.backend import Backend
from partiql.engine.tables.schema import Index, Table
from partiql.engine.tables.vectors import check_not_vector_index
from partiql.engine.values.model import Args, Value
from partiql.engine.values.validation import Rules, check_values
from partiql.grammar.nodes import Call, Literal, Node, Span, walk
from partiql.grammar.syntax_errors import near_miss

T = TypeVar("T")

_STORABLE = Rules(legacy_wording=True)
_COMPARABLE = Rules(MAX_DEPTH + 1, legacy_wording=True)


def check_parameters(parameters: Sequence[Any] | None) -> tuple[list[Value], int]:
    """The canonical parameters, and their size together if an item could hold them all.

    A statement may compare with a value one level deeper than an item can hold. The size is then 0.
    """
    if not parameters:
        return [], 0
    try:
        return check_values(parameters, _STORABLE)
    except ValidationException as error:
        if error.reason is not Reason.TOO_DEEP:
            raise
        return check_values(parameters, _COMPARABLE)[0], 0


def prepare(
    backend: Backend,
    text: str,
    parameters: list[Value],
    in_transaction: bool = False,
    parsed: tuple[Template, Literals] | None = None,
) -> tuple[Template, ValidatedStatement, Args]:
    """Parse and check a statement. `parsed` is what `lookup` gave, if the caller has called it.

    A template is checked in full once. After that, only the checks of values run. A refusal is
    always made from a fresh parse, since its message may quote a position in this very text.
    """
    template, literals = parsed or statement_cache.lookup(text)
    if not in_transaction and type(template.statement) is Call:
        raise ValidationException(dialect.EXISTS_ELSEWHERE)
    checked: ValidatedStatement | None = template.checked
    if checked is not None and len(parameters) == template.parameter_count:
        args = [*parameters, *literals] if literals else parameters
        try:
            for check in checked.checks:
                check(args)
        except ValidationException:
            pass  # The full check below finds the same fault.
        else:
            return template, checked, args
    try:
        return _check(backend, template, parameters, literals)
    except ValidationException:
        if template.text == text:
            raise
    template, literals = statement_cache.parse_afresh(text)
    return _check(backend, template, parameters, literals)


def _check(
    backend: Backend, template: Template, parameters: list[Value], literals: Literals
) -> tuple[Template, ValidatedStatement, Args]:
    count = template.parameter_count
    args: list[Any] = [*parameters[:count], *[None] * (count - len(parameters)), *literals]
    checked = dialect.check_statement(template, args, partial(_check_named_index, backend))
    if len(parameters) > count and checked.kind != "SELECT":
        raise wrong_parameter_count(template.statement)
    if all(literals):  # A number out of range is None. In ORDER BY, only the plan refuses it.
        template.checked = checked
    return template, checked, args


def wrong_parameter_count(statement: Node) -> ValidationException:
    error = ValidationException(statement_cache.WRONG_PARAMETER_COUNT)
    for node in walk(statement):
        if isinstance(node, Literal) and node.text == "'?'":
            return error.at(node.span, "'?' in quotes is a string. A parameter is a bare ?.")
    return error


def current_plan(
    backend: Backend,
    statement: ValidatedStatement,
    make: Callable[[ValidatedStatement, Table], T],
    table: Table | None = None,
) -> T:
    """The statement's plan, made again if its table has changed. The caller may have the table."""
    if table is None:
        table = find_table(backend, statement.table, statement.table_span)
    # A cached plan keeps its statement alive, so Python cannot give that id to another one.
    plan = backend.plans.get(id(statement))
    if plan is None or plan.table is not table:
        plan = make(statement, table)
        statement_cache.keep_plan(backend.plans, id(statement), plan, statement.size)
    return plan


def find_table(backend: Backend, name: str, span: Span, index: str | None = None) -> Table:
    try:
        return backend.describe(name)
    except ResourceNotFoundException as error:
        if index:
            error.at(span, f"There is no table {name}. {dialect.dotted_name_hint((name, index))}")
        raise error.at(span, _table_hint(backend, name)) from None


def find_index(table: Table, name: str | None, span: Span) -> Index:
    if name is None:
        return table.primary
    if index := table.index(name):
        return index
    check_not_vector_index(table, name, "Scan")
    names = [index.name or "" for index in table.all_indexes]
    hint = f"{table.name} has {'the indexes ' + ', '.join(names) if names else 'no index'}."
    if close := near_miss(name, names):
        hint = f"Did you mean {close}?"
    raise ValidationException("The table does not have the specified index").at(span, hint)


def check_not_composite(index: Index | None) -> None:
    if index and index.is_composite:
        raise ValidationException(
            "PartiQL statements cannot be executed on tables with multi-attribute HASH keys or "
            "multi-attribute RANGE keys."
        )


def _check_named_index(backend: Backend, table: str, index: str) -> None:
    with suppress(ResourceNotFoundException):
        check_not_composite(backend.describe(table).index(index))


def _table_hint(backend: Backend, name: str) -> str:
    names = []
    with suppress(errors.AccessDeniedException):  # Many roles may use tables but not list them.
        names = backend.table_names()
    table, dot, index = name.partition(".")
    if dot and table in names:
        return f'For an index, quote each name by itself: "{table}"."{index}".'
    if close := near_miss(name, names):
        return f"There is no table {name}. Did you mean {close}?"
    if 0 < len(names) <= 5:
        return f"There is no table {name}, only {', '.join(names)}."
    return f"There is no table {name}."
