"""One page of a SELECT, and the token that leads to the next."""

from __future__ import annotations

from base64 import b64decode, b64encode
from decimal import Decimal
from hashlib import sha256
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, msgpack

from partiql.engine.dynamodb.partiql.read_plan import Leg, ReadPlan
from partiql.engine.errors import ValidationException
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.storage.records import record_sizes
from partiql.engine.storage.store import Store
from partiql.engine.tables.capacity import Capacity, read_units
from partiql.engine.tables.pages import (
    NO_LIMIT,
    PAGE_BYTES,
    Page,
    fetch_records,
    matching_items,
    read_page,
    resume,
)
from partiql.engine.values.model import Args, Item, Json, Value
from partiql.grammar.nodes import Expr

MAX_LEGS_PER_PAGE = 10
_STORAGE_PARTITIONS = 4


class _Position(Struct, array_like=True):
    """Where the next page starts: in which leg, and after which key of it."""

    fingerprint: bytes
    leg: Annotated[int, Meta(ge=0)] = 0
    after: bytes | None = None


def check_consistency(plan: ReadPlan, consistent: bool) -> None:
    if consistent and plan.index.is_global:
        raise ValidationException(
            "Strongly consistent read is not supported on Global Secondary Indexes"
        )


class Pager:
    def __init__(self, store: Store, plan: ReadPlan, args: Args, request: Json) -> None:
        self._store = store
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
        legs = plan.legs(self._args)
        leg, after = self._start()
        following = self._scan(after) if legs is None else self._read_legs(legs, leg, after)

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
        page = self._read(b"", None, False, after)
        self._take(page, self._plan.statement.where, _STORAGE_PARTITIONS)
        return (0, page.keys[-1]) if page.more and page.keys else None

    def _read_legs(
        self, legs: list[Leg], start: int, after: bytes | None
    ) -> tuple[int, bytes | None] | None:
        faults = [leg.fault for leg in legs if leg.fault]
        legs, backwards = self._plan.in_order([leg for leg in legs if not leg.fault])
        if start >= len(legs):
            raise ValidationException(faults[-1] if faults else "Invalid NextToken")
        number = start
        for leg in legs[start : start + MAX_LEGS_PER_PAGE]:
            page = self._read(leg.range.low, leg.range.high, backwards, after)
            if leg.is_get and page.size > self._budget:
                break
            self._take(page, leg.filter, 1)
            if page.more and page.keys and not leg.is_get:
                return number, page.keys[-1]
            number, after = number + 1, None
            if self._left <= 0 or self._budget <= 0:
                break
        return (number, None) if number < len(legs) or faults else None

    def _read(self, low: bytes, high: bytes | None, backwards: bool, after: bytes | None) -> Page:
        if after is not None:
            low, high = resume(low, high, backwards, after)
        space = self._plan.index.space
        return read_page(
            self._store, space, low, high, backwards, self._left, self._budget, high is None
        )

    def _take(self, page: Page, condition: Expr | None, least_units: int) -> None:
        plan = self._plan
        self._left -= len(page.keys)
        self._budget -= page.size
        if plan.fetches:
            page = fetch_records(self._store, plan.table, page)
        self._items += matching_items(page, Predicate(condition), self._args, plan.attributes)
        if self._capacity:
            least = least_units * read_units(0, self._consistent)
            units = max(least, read_units(page.size, self._consistent))
            self._capacity.charge(plan.table, units, plan.index)
            for size in record_sizes(page.records) if plan.fetches else ():
                self._capacity.charge(plan.table, read_units(size, self._consistent))

    def _start(self) -> tuple[int, bytes | None]:
        if (token := self._request.get("NextToken")) is None:
            return 0, None
        try:
            position = msgpack.decode(b64decode(token, validate=True), type=_Position)
        except (ValueError, msgspec.DecodeError, RecursionError):
            raise ValidationException("Invalid NextToken") from None
        # On AWS, a request with a list or a map among its parameters never matches its token.
        has_document = any("L" in value or "M" in value for value in self._parameters())
        if has_document or position.fingerprint != self._fingerprint():
            raise ValidationException("NextToken does not match request")
        return position.leg, position.after

    def _parameters(self) -> list[Value]:
        return [
            {tag: content for tag, content in parameter.items() if content is not None}
            for parameter in self._request.get("Parameters") or ()
        ]

    def _fingerprint(self) -> bytes:
        content = [self._request["Statement"], *map(_token_form, self._parameters())]
        return sha256(ascii(content).encode()).digest()[:16]


def _token_form(parameter: Value) -> Any:
    """Sets match in any order, but numbers only at the same scale."""
    if "N" in parameter:
        return Decimal(parameter["N"])
    if "NS" in parameter:
        return sorted(map(Decimal, parameter["NS"]))
    return [
        (tag, sorted(map(ascii, content)) if tag in ("SS", "BS") else content)
        for tag, content in parameter.items()
    ]
