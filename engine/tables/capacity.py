"""Capacity units: what DynamoDB would charge, and the meters that add them up."""

from __future__ import annotations

from collections import defaultdict
from typing import Literal, Protocol

from msgspec import Struct

from partiql.engine.limits import LEAST_VECTOR_BYTES, READ_UNIT_BYTES
from partiql.engine.tables.schema import Index, Table, VectorIndex
from partiql.engine.tables.vectors import billed_size
from partiql.engine.tables.writes import Change, index_changes
from partiql.engine.values.model import Json

Access = Literal["get", "query", "scan", "search", "fetch", "write"]
"""A fetch reads the table's items behind the entries of an index."""
_VECTORS = "VectorIndexes"


class Charge(Struct):
    """One read of an item or a page, or one write's work on its table or on an index."""

    table: Table
    index: Index
    access: Access
    items: int
    """The items read, before any filter, or those written."""
    units: float
    vector_bytes: int = 0
    """What a write to a vector index is charged by, in place of units."""


class Meter(Protocol):
    def charge(self, charge: Charge) -> None: ...


def read_units(size: int, consistent: bool) -> float:
    return (-(-size // READ_UNIT_BYTES) or 1) * (1.0 if consistent else 0.5)


def write_units(size: int) -> float:
    return float(-(-size // 1024) or 1)


def write_charges(change: Change, transactional: bool = False) -> list[Charge]:
    """What a write costs its table, and each index whose entry it changes.

    A transaction doubles the table's part only (recorded on AWS).
    """
    table = change.table
    size = max(change.old_size, change.new_size)
    if table.vector_indexes:
        size = max(billed_size(table, item or {}) for item in (change.old, change.new))
    units = write_units(size) * (2 if transactional else 1)
    charges = [Charge(table, table.primary, "write", int(change.new is not change.old), units)]
    for index, old, new in index_changes(change) if table.all_indexes else ():
        sizes = [entry.size for entry in (old, new) if entry]
        if type(index) is VectorIndex:
            charges.append(Charge(table, index, "write", 0, 0, max(sizes[-1], LEAST_VECTOR_BYTES)))
            continue
        moved = not (old and new and old.key == new.key)
        units = sum(map(write_units, sizes)) if moved else write_units(max(sizes))
        charges.append(Charge(table, index, "write", 0, units))
    return charges


class _Account(Struct):
    """The charges of one table."""

    total: float = 0.0
    table: float = 0.0
    indexes: dict[tuple[str, str], float] = {}
    """By a kind such as `GlobalSecondaryIndexes` and a name: units, or a vector index's bytes."""


class Capacity:
    """The units of one request, by table and index, in order of first use."""

    def __init__(self) -> None:
        self._accounts: dict[str, _Account] = defaultdict(_Account)

    @classmethod
    def if_wanted(cls, request: Json) -> Capacity | None:
        return cls() if request.get("ReturnConsumedCapacity") in ("TOTAL", "INDEXES") else None

    @property
    def total(self) -> float:
        return sum(account.total for account in self._accounts.values())

    def charge(self, charge: Charge) -> None:
        account, index = self._accounts[charge.table.name], charge.index
        account.total += charge.units
        if index.name is None:
            account.table += charge.units
        else:
            kind = "LocalSecondaryIndexes" if index.local else "GlobalSecondaryIndexes"
            part = _VECTORS if charge.vector_bytes else kind, index.name
            amount = charge.vector_bytes or charge.units
            account.indexes[part] = account.indexes.get(part, 0.0) + amount

    def charge_unlisted(self, table: Table, units: float) -> None:
        """Add to the total of a table that has other charges, but to none of its parts."""
        if account := self._accounts.get(table.name):
            account.total += units

    def report(self, request: Json, also_as: str | None = None) -> list[Json]:
        """`ConsumedCapacity`, with an entry for each table. A transaction repeats each figure
        under the name `also_as`, such as `WriteCapacityUnits`."""

        def figure(units: float) -> Json:
            return {"CapacityUnits": units, **({also_as: units} if also_as else {})}

        reports = []
        for name, account in self._accounts.items():
            report = {"TableName": name, **figure(account.total)}
            if request["ReturnConsumedCapacity"] == "INDEXES":
                report["Table"] = figure(account.table)
                for (kind, index), amount in account.indexes.items():
                    written = {"VectorWriteRequestBytes": amount}
                    figures = written if kind == _VECTORS else figure(amount)
                    report.setdefault(kind, {})[index] = figures
            reports.append(report)
        return reports
