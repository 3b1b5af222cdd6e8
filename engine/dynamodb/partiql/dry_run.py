"""What DynamoDB would do with a statement, found without reading or writing any item."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from partiql.engine.dynamodb.partiql.dialect import EXTENSION, ValidatedStatement
from partiql.engine.dynamodb.partiql.prepare import prepare
from partiql.engine.dynamodb.partiql.read_plan import plan_read
from partiql.engine.dynamodb.partiql.write_plan import plan_write
from partiql.engine.dynamodb.requests import EXECUTE_STATEMENT
from partiql.engine.dynamodb.shapes import check_request
from partiql.engine.errors import REFUSALS, DynamoDBError, ValidationException
from partiql.engine.limits import MAX_STATEMENT_LENGTH
from partiql.engine.statement_cache import lookup
from partiql.engine.tables.backend import Backend
from partiql.engine.tables.writes import Write
from partiql.engine.values.model import Args, Value


class DryRun(NamedTuple):
    """Either `action` is what DynamoDB does, such as `query app.inverse`, or it has a refusal."""

    action: str = ""
    refusal: DynamoDBError | None = None
    statement: ValidatedStatement | None = None
    write: Write | None = None

    def __str__(self) -> str:
        return f"refuses: {self.refusal.message}" if self.refusal else self.action


def dry_run(backend: Backend, text: str, parameters: list[Value]) -> DryRun:
    template = None
    try:
        check_request(EXECUTE_STATEMENT, {"Statement": text})
        template, statement, args = prepare(backend, text, parameters)
        return _planned(backend, statement, args)
    except REFUSALS as error:
        if template:
            template.relocate(error, text)
        elif len(text) > MAX_STATEMENT_LENGTH:
            message = f"A statement holds at most {MAX_STATEMENT_LENGTH} characters"
            return DryRun(refusal=ValidationException(message))
        elif _needs_extended_syntax(text):
            error.hint = EXTENSION
        return DryRun(refusal=error)


def _needs_extended_syntax(text: str) -> bool:
    with suppress(ValidationException):
        return not lookup(text, extended=True)[0].is_core
    return False


def _planned(backend: Backend, statement: ValidatedStatement, args: Args) -> DryRun:
    name = ".".join(filter(None, (statement.table, statement.index)))
    if statement.kind != "SELECT":
        write = plan_write(backend, statement).bind(args, 0, {})
        return DryRun(f"{statement.kind.lower()} one item of {name}", None, statement, write)
    reads = plan_read(backend, statement).keyed_reads(args)
    if reads is None:
        return DryRun(f"scan {name}", None, statement)
    if refusals := [read.refusal for read in reads if read.refusal]:
        raise refusals[-1]
    access = "get" if all(read.is_get for read in reads) else "query"
    count = f" ({len(reads)} reads)" if len(reads) > 1 else ""
    return DryRun(f"{access} {name}{count}", None, statement)
