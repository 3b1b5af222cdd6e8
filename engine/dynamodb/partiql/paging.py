"""One page of a SELECT, and the token that leads to the next."""

from __future__ import annotations

from base64 import b64decode, b64encode
from decimal import Decimal
from hashlib import sha256
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, msgpack

from partiql.engine.dynamodb.partiql.read_plan import KeyedRead, ReadPlan
from partiql.engine.errors import ValidationException
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.limits import MAX_BRANCHES_PER_PAGE, PAGE_BYTES
from partiql.engine.tables.capacity import Capacity
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.reads import NO_LIMIT, Page, PageRead, matching_items
from partiql.engine.values.model import Args, Item, Json, Value

_SCAN_PARTITIONS = 4
"""A scan of a small table costs four empty reads (recorded on AWS; the cause is inferred)."""


class _Position(Struct, array_like=True):
    """Where the next page starts: in which branch, and after which key of it."""

    fingerprint: bytes
    branch: Annotated[int, Meta(ge=0)] = 0
    after: bytes | None = None


def check_consistency(plan: ReadPlan, consistent: bool) -> None:
    if consistent and plan.index.is_global:
        raise ValidationException(
            "Strongly consistent read is not supported on Global Secondary Indexes"
        )


class Pager:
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

    def page(self) -> Json:
        plan = self._plan
        check_consistency(plan, self._consistent)
        reads = plan.keyed_reads(self._args)
        branch, after = self._start()
        following = (
            self._scan(after) if reads is None else self._read_branches(reads, branch, after)
        )

        items = self._items
        response: Json = {"Items": list(map(plan.project, items)) if plan.project else items}
        if following:
            position = _Position(self._fingerprint(), *following)
            response["NextToken"] = b64encode(msgpack.encode(position)).decode()
        if len(items) == self._limit:
            key = plan.table.key_of(items[-1], plan.index)
            response["LastEvaluatedKey"] = {name: dict(value) for name, value in key.items()}
        if self._capacity:
            (response["ConsumedCapacity"],) = self._capacity.report(self._request)
        return response

    def _scan(self, after: bytes | None) -> tuple[int, bytes | None] | None:
        plan = self._plan
        read = PageRead(plan.table, plan.index, after=after, partitions=_SCAN_PARTITIONS)
        page = self._take_page(read, plan.filter)
        return (0, page.keys[-1]) if page.more and page.keys else None

    def _read_branches(
        self, reads: list[KeyedRead], start: int, after: bytes | None
    ) -> tuple[int, bytes | None] | None:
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
                query = PageRead(
                    plan.table, plan.index, read.range.low, read.range.high, reverse, after
                )
                page = self._take_page(query, read.filter)
                if page.more and page.keys:
                    return number, page.keys[-1]
            elif not self._take_item(read):
                break
            number, after = number + 1, None
            if self._left <= 0 or self._budget <= 0:
                break
        return (number, None) if number < len(reads) or refusals else None

    def _take_item(self, get: KeyedRead) -> bool:
        """False if the item does not fit in this page."""
        size, item = self._reader.get(
            self._store,
            self._plan.table,
            get.range.low,
            self._capacity,
            self._consistent,
            budget=self._budget,
        )
        self._budget -= size
        if item is not None:
            self._left -= 1
            self._items += get.filter.passing([item], self._args)
        return self._budget >= 0

    def _take_page(self, read: PageRead, predicate: Predicate) -> Page:
        read.limit, read.budget = self._left, self._budget
        read.consistent, read.fetch = self._consistent, self._plan.fetches
        page = self._reader.page(self._store, read, self._capacity)
        self._left -= len(page.keys)
        self._budget -= page.size
        self._items += matching_items(page, predicate, self._args, self._plan.attributes)
        return page

    def _start(self) -> tuple[int, bytes | None]:
        if (token := self._request.get("NextToken")) is None:
            return 0, None
        try:
            position = msgpack.decode(b64decode(token, validate=True), type=_Position)
        except (ValueError, msgspec.DecodeError, RecursionError):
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
