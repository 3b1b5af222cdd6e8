"""ExecuteStatement: one write, or one page of a SELECT with the token that leads to the next."""

from base64 import b64decode, b64encode
from decimal import Decimal
from hashlib import sha256
from typing import Annotated, Any

from msgspec import DecodeError, Meta, Struct, msgpack

from partiql.engine.dynamodb.partiql.dialect import ValidatedStatement, check_parameters, prepare
from partiql.engine.dynamodb.partiql.plans import (
    KeyedRead,
    ReadPlan,
    WritePlan,
    plan_read,
    plan_write,
    returned_rows,
)
from partiql.engine.dynamodb.responses import with_capacity
from partiql.engine.errors import DynamoDBError, ResourceNotFoundException, ValidationException
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.limits import MAX_BRANCHES_PER_PAGE, PAGE_BYTES
from partiql.engine.statement_cache import lookup
from partiql.engine.tables.capacity import Capacity
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.reads import NO_LIMIT, PageRead, matching_items
from partiql.engine.tables.schema import Table
from partiql.engine.tables.writes import Write
from partiql.engine.values.model import Args, Item, Json, Value

_SCAN_PARTITIONS = 4
"""A scan of a small table costs four empty reads (recorded on AWS; the cause is inferred)."""
_ResumePoint = tuple[int, bytes | None]
"""Where a page starts: in which branch, and after which key of it."""
_is_unpaged = frozenset(("Limit", "NextToken")).isdisjoint


def execute_statement(backend: LocalBackend, request: Json) -> Json:
    text, given = request["Statement"], request.get("Parameters") or ()
    try:
        template, literals = parsed = lookup(text)
    except ValidationException:
        check_parameters(given)  # A bad parameter is reported before a syntax error.
        raise
    last_plan = backend.plans.get(id(template.checked))
    if type(last_plan) is ReadPlan and last_plan.get and _is_unpaged(request):
        items = last_plan.get.items(backend, [*given, *literals] if literals else given, request)
        if items is not None:
            return {"Items": list(map(last_plan.project, items)) if last_plan.project else items}

    parameters, size = check_parameters(given)
    template, statement, args = prepare(backend, text, parameters, False, parsed)
    try:
        if statement.kind != "SELECT":
            return _write(backend, statement, last_plan, args, size, request)
        with backend.snapshot() as view:
            return _SelectPage(view, plan_read(view, statement), args, request).read()
    except DynamoDBError as error:
        template.relocate(error, text)
        raise


def _write(
    backend: LocalBackend,
    statement: ValidatedStatement,
    last_plan: Any,
    args: Args,
    size: int,
    request: Json,
) -> Json:
    def make(table: Table) -> Write:
        is_current = last_plan and last_plan.table is table
        plan: WritePlan = last_plan if is_current else plan_write(backend, statement, table)
        return plan.bind(args, size, request)

    capacity = Capacity.if_wanted(request)
    try:
        change = backend.write_item(statement.table, make, capacity, True)
    except ResourceNotFoundException:
        plan_write(backend, statement)  # This raises a bad RETURNING first, or adds a hint.
        raise
    response: Json = {"Items": returned_rows(statement.returning, statement.actions, change)}
    return with_capacity(response, request, capacity) if capacity else response


class _NextToken(Struct, array_like=True):
    fingerprint: bytes
    """A hash of the statement and its parameters, which the next request must repeat."""
    branch: Annotated[int, Meta(ge=0)] = 0
    after: bytes | None = None


class _SelectPage:
    """Gathers the items of one page, until its `Limit` or its megabyte is used up."""

    def __init__(self, backend: LocalBackend, plan: ReadPlan, args: Args, request: Json) -> None:
        self._store, self._reader = backend.store, backend.reader
        self._plan = plan
        self._args = args
        self._request = request
        self._consistent = bool(request.get("ConsistentRead"))
        self._capacity = Capacity.if_wanted(request)
        self._left = self._limit = int(min(request.get("Limit") or NO_LIMIT, NO_LIMIT))
        self._budget = PAGE_BYTES
        self._items: list[Item] = []

    def read(self) -> Json:
        plan = self._plan
        if self._consistent and plan.index.is_global:
            raise ValidationException(
                "Strongly consistent read is not supported on Global Secondary Indexes"
            )
        reads = plan.keyed_reads(self._args)
        branch, after = self._start()
        if reads is None:
            scan = PageRead(plan.table, plan.index, after=after, partitions=_SCAN_PARTITIONS)
            following = self._take_page(scan, plan.filter, 0)
        else:
            following = self._read_branches(reads, branch, after)

        items = self._items
        response: Json = {"Items": list(map(plan.project, items)) if plan.project else items}
        if following:
            position = _NextToken(self._fingerprint(), *following)
            response["NextToken"] = b64encode(msgpack.encode(position)).decode()
        if len(items) == self._limit:
            key = plan.table.key_of(items[-1], plan.index)
            response["LastEvaluatedKey"] = {name: dict(value) for name, value in key.items()}
        capacity = self._capacity
        return with_capacity(response, self._request, capacity) if capacity else response

    def _read_branches(
        self, reads: list[KeyedRead], start: int, after: bytes | None
    ) -> _ResumePoint | None:
        """Returns where the next page starts, if there is one."""
        plan = self._plan
        refusals = [read.refusal for read in reads if read.refusal]
        reads, reverse = plan.in_order([read for read in reads if not read.refusal])
        reads = self._reader.order_branches(reads)
        if start >= len(reads):
            raise refusals[-1] if refusals else ValidationException("Invalid NextToken")
        number = start
        for read in reads[start : start + MAX_BRANCHES_PER_PAGE]:
            if not read.is_get:
                keys = read.range
                query = PageRead(plan.table, plan.index, keys.low, keys.high, reverse, after)
                if following := self._take_page(query, read.filter, number):
                    return following
            elif not self._take_item(read):
                break
            number, after = number + 1, None
            if self._left <= 0 or self._budget <= 0:
                break
        return (number, None) if number < len(reads) or refusals else None

    def _take_item(self, get: KeyedRead) -> bool:
        """False if the item does not fit in this page."""
        table, key = self._plan.table, get.range.low
        size, item = self._reader.get(
            self._store, table, key, self._capacity, self._consistent, budget=self._budget
        )
        self._budget -= size
        if item is not None:
            self._left -= 1
            self._items += get.filter.passing([item], self._args)
        return self._budget >= 0

    def _take_page(self, read: PageRead, predicate: Predicate, branch: int) -> _ResumePoint | None:
        """Returns where the next page starts, if this branch has more items."""
        read.limit, read.budget = self._left, self._budget
        read.consistent, read.fetch = self._consistent, self._plan.fetches
        page = self._reader.page(self._store, read, self._capacity)
        self._left -= len(page.keys)
        self._budget -= page.size
        self._items += matching_items(page, predicate, self._args, self._plan.attributes)
        return (branch, page.keys[-1]) if page.more and page.keys else None

    def _start(self) -> _ResumePoint:
        if (token := self._request.get("NextToken")) is None:
            return 0, None
        try:
            position = msgpack.decode(b64decode(token, validate=True), type=_NextToken)
        except (ValueError, DecodeError, RecursionError):
            raise ValidationException("Invalid NextToken") from None
        # Recorded on AWS: a request with a list or a map as a parameter never matches its token.
        has_document = any("L" in value or "M" in value for value in self._parameters())
        if has_document or position.fingerprint != self._fingerprint():
            raise ValidationException("NextToken does not match request")
        return position.branch, position.after

    def _parameters(self) -> list[Value]:
        return [
            {tag: content for tag, content in parameter.items() if content is not None}
            for parameter in self._request.get("Parameters") or ()
        ]

    def _fingerprint(self) -> bytes:
        content = [self._request["Statement"], *map(_token_form, self._parameters())]
        return sha256(ascii(content).encode()).digest()[:16]


def _token_form(parameter: Value) -> Any:
    """Sets match in any order, but numbers only at the same scale (recorded on AWS)."""
    if "N" in parameter:
        return Decimal(parameter["N"])
    if "NS" in parameter:
        return sorted(map(Decimal, parameter["NS"]))
    return [
        (tag, sorted(map(ascii, content)) if tag in ("SS", "BS") else content)
        for tag, content in parameter.items()
    ]
