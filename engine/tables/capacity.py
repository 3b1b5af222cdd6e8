"""Capacity units: what DynamoDB would charge, and the meters that add them up."""

from __future__ import annotations

from typing import Literal, Protocol

from msgspec import Struct

from partiql.engine.limits import LEAST_VECTOR_BYTES, READ_UNIT_BYTES
from partiql.engine.tables.schema import Index, Table, VectorIndex
from partiql.engine.tables.vectors import billed_size
from partiql.engine.tables.writes import Change, index_changes
from partiql.engine.values.model import Json

Access = Literal["get", "query", "scan", "search", "fetch", "write"]
"""A fetch reads the table's items behind the entries of an index."""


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


class _Account:
    def __init__(self) -> None:
        self.table = 0.0
        self.indexes: dict[Index, float] = {}
        self.vector_bytes: dict[str, float] = {}
        self.unlisted = 0.0

    @property
    def total(self) -> float:
        return self.table + sum(self.indexes.values()) + self.unlisted


class Capacity:
    """The units of one request, by table and index, in order of first use."""

    def __init__(self) -> None:
        self._accounts: dict[str, _Account] = {}

    @classmethod
    def if_wanted(cls, request: Json) -> Capacity | None:
        return cls() if request.get("ReturnConsumedCapacity") in ("TOTAL", "INDEXES") else None

    @property
    def total(self) -> float:
        return sum(account.total for account in self._accounts.values())

    def charge(self, charge: Charge) -> None:
        account = self._accounts.setdefault(charge.table.name, _Account())
        if (index := charge.index).name is None:
            account.table += charge.units
        elif size := charge.vector_bytes:
            account.vector_bytes[index.name] = account.vector_bytes.get(index.name, 0.0) + size
        else:
            account.indexes[index] = account.indexes.get(index, 0.0) + charge.units

    def charge_unlisted(self, table: Table, units: float) -> None:
        """Units that count towards the total of a table that has other charges, and no part."""
        if account := self._accounts.get(table.name):
            account.unlisted += units

    def report(self, request: Json, also_as: str | None = None) -> list[Json]:
        """`ConsumedCapacity`, an entry a table. Transactions repeat each figure `also_as`."""

        def figure(units: float) -> Json:
            return {"CapacityUnits": units, **({also_as: units} if also_as else {})}

        reports = []
        for name, account in self._accounts.items():
            report = {"TableName": name, **figure(account.total)}
            if request["ReturnConsumedCapacity"] == "INDEXES":
                report["Table"] = figure(account.table)
                for index, units in account.indexes.items():
                    kind = "LocalSecondaryIndexes" if index.local else "GlobalSecondaryIndexes"
                    report.setdefault(kind, {})[index.name] = figure(units)
                for vector_index, size in account.vector_bytes.items():
                    written = {"VectorWriteRequestBytes": size}
                    report.setdefault("VectorIndexes", {})[vector_index] = written
            reports.append(report)
        return reports
