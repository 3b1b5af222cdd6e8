"""Divides a read between the endpoint and us: the request to send, and what is left to do."""

from contextlib import suppress

from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.tables.backend import Read
from partiql.engine.values.model import Item, Json
from partiql.grammar.nodes import Expr, all_of, attribute_names, conjuncts
from partiql.remote.client import WITH_UNITS
from partiql.remote.expressions import Inexpressible, Translator, checked, fits
from partiql.remote.key_conditions import KeyCondition, key_condition


class ReadRequest:
    def __init__(self, read: Read, consistent: bool) -> None:
        self._read = read
        self._translator = translator = Translator(read.table, read.args)
        keys = KeyCondition("", True)
        if read.range:
            keys = key_condition(read.index, read.range, translator)
        pushed, rest = self._divide_condition()
        # An item that is fetched may be newer than its index entry, so it takes every test again.
        self._rest = read.predicate.condition if read.fetch else rest
        self._test = Predicate(self._rest)
        self._must_trim = read.fetch or not keys.is_exact
        self.only_counts = read.attributes == frozenset() and not (self._rest or self._must_trim)
        self.operation = "Query" if read.range else "Scan"
        self.members: Json = {
            "TableName": read.table.name,
            "ConsistentRead": consistent and not read.index.is_global,
            **WITH_UNITS,
            **translator.members(
                KeyConditionExpression=keys.expression,
                FilterExpression=pushed,
                ProjectionExpression="" if self.only_counts else self._projection(),
            ),
        }
        if self.only_counts:
            self.members["Select"] = "COUNT"
        if read.index.name:
            self.members["IndexName"] = read.index.name
        if read.reverse:
            self.members["ScanIndexForward"] = False

    def matching(self, items: list[Item]) -> list[Item]:
        if self._must_trim:
            items = list(filter(self._is_in_range, items))
        return self._test.passing(items, self._read.args)

    def _is_in_range(self, item: Item) -> bool:
        read = self._read
        if read.index.encode(item) is None:
            return False
        return read.range is None or read.table.position(read.index, item) in read.range

    def _divide_condition(self) -> tuple[str, Expr | None]:
        pushed, rest = "", []
        for term in conjuncts(self._read.predicate.condition):
            with suppress(Inexpressible):
                if self._may_filter_on(attribute_names(term)):
                    text = self._translator.condition(term)
                    pushed = checked(f"{pushed} AND {text}" if pushed else text)
                    continue
            rest.append(term)
        return pushed, all_of(rest)

    def _may_filter_on(self, names: list[str]) -> bool:
        """A filter sees only what the index holds, and that of a Query may name no key."""
        table, index = self._read.table, self._read.index
        keys = table.entry_key_names(index) if self._read.range else ()
        return set(names).isdisjoint(keys) and not table.unprojected(index, names)

    def _projection(self) -> str:
        read = self._read
        if read.attributes is None and not read.fetch:
            return ""
        names = {*read.table.entry_key_names(read.index)}
        if not read.fetch:
            names.update(filter(None, (*(read.attributes or ()), *attribute_names(self._rest))))
        held = sorted(names.difference(read.table.unprojected(read.index, list(names))))
        projection = ", ".join(map(self._translator.name, held))
        return projection if fits(projection) else ""
