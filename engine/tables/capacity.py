"""Capacity units: what DynamoDB would charge."""

from __future__ import annotations

from partiql.engine.tables.schema import Index, Table
from partiql.engine.tables.writes import Change, index_changes
from partiql.engine.values.model import Json


def read_units(size: int, consistent: bool) -> float:
    return (-(-size // 4096) or 1) * (1.0 if consistent else 0.5)


def write_units(size: int) -> float:
    return float(-(-size // 1024) or 1)


def change_units(change: Change) -> dict[Index | None, float]:
    """What a write costs its table, under None, and each index whose entry it changes."""
    units: dict[Index | None, float] = {None: write_units(max(change.old_size, change.new_size))}
    for index, old, new in index_changes(change) if change.table.indexes else ():
        sizes = [entry.size for entry in (old, new) if entry]
        moved = not (old and new and old.key == new.key)
        units[index] = sum(map(write_units, sizes)) if moved else write_units(max(sizes))
    return units


class _Account:
    def __init__(self) -> None:
        self.table = 0.0
        self.indexes: dict[Index, float] = {}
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

    def charge(self, table: Table, units: float, index: Index | None = None) -> None:
        account = self._accounts.setdefault(table.name, _Account())
        if index is None or index.name is None:
            account.table += units
        else:
            account.indexes[index] = account.indexes.get(index, 0.0) + units

    def charge_unlisted(self, table: Table, units: float) -> None:
        """Units that count towards the total of a table that has other charges, and no part."""
        if account := self._accounts.get(table.name):
            account.unlisted += units

    def charge_write(self, change: Change, transactional: bool = False) -> None:
        for index, units in change_units(change).items():
            doubled = transactional and index is None
            self.charge(change.table, units * 2 if doubled else units, index)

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
            reports.append(report)
        return reports
