"""The access path of ORDER BY a distance with a LIMIT: a search of a vector index."""

from __future__ import annotations

from partiql.engine.errors import refuse
from partiql.engine.executor.key_ranges import branch_keys
from partiql.engine.executor.operators import Context, Operator
from partiql.engine.executor.scan import Items, Scan
from partiql.engine.expressions.evaluate import value_of
from partiql.engine.tables.schema import VectorIndex
from partiql.engine.tables.vector_search import Search
from partiql.engine.values.distances import vector_of
from partiql.engine.values.model import Args, Item
from partiql.grammar.nodes import Expr
from partiql.grammar.printer import to_sql
from partiql.grammar.tokens import quote_name

_SHOWN_CHARACTERS = 60


class VectorSearch(Scan, kw_only=True):
    """Gives a few of the table's items, among which are all that the sort above it will keep.

    So the sort alone decides the order and the ties, from the table's own exact numbers.
    `branches` choose the partitions of the vector index.
    """

    vector_index: VectorIndex
    vector: Expr
    fallback: Scan | None
    """Reads the table if the index cannot settle the answer. None if the statement names it."""
    takes_unindexed: bool
    """Whether items without the vector count. They sort last, so they matter only to fill up."""

    @property
    def summary(self) -> str:
        return f"vector search {self.table.name}.{self.vector_index.name}"

    def inputs(self) -> list[Operator]:
        return []

    def items(self, context: Context, wanted: int | None = None) -> Items:
        index, value = self.vector_index, value_of(self.vector, context)
        vector = vector_of(value) if value else None
        if wanted and vector and len(vector) == index.dimensions:
            found: dict[bytes, Item] = {}
            for partition in self._partitions(context):
                search = Search(
                    self.table, index, partition, vector, wanted, self.predicate, context
                )
                for item in context.backend.nearest(search, context.stats, self.attributes):
                    found[self.table.position(self.table.primary, item)] = item
            if len(found) >= wanted or not self.takes_unindexed:
                return iter([[found[key] for key in sorted(found)]])
        if self.fallback is None:
            needed = f"a list of {index.dimensions} numbers" if wanted else "a LIMIT"
            raise refuse(f"A search of {index.name} needs {needed}", self.vector.span)
        return self.fallback.items(context)

    def _partitions(self, args: Args) -> list[Item]:
        index = self.vector_index
        keys = (values for b in self.branches for values, _ in branch_keys(b, index, args))
        found = (dict(zip(index.key_names, values, strict=True)) for values in keys)
        return list({index.encode(key): key for key in found}.values())

    def explain(self, args: Args) -> list[str]:
        index, vector = self.vector_index, to_sql(self.vector, args)
        if len(vector) > _SHOWN_CHARACTERS:
            vector = f"{vector[:_SHOWN_CHARACTERS]}..."
        details = [f"nearest: {quote_name(index.attribute)} to {vector}, by {index.distance}"]
        title = f"VectorSearch {quote_name(self.table.name)}.{quote_name(str(index.name))}"
        lines = self._described(title, details, args)
        if self.fallback and self.takes_unindexed:
            lines.append(f"if it finds too few: {self.fallback.summary}")
        return lines
