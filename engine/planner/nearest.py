"""Decides whether a vector index can serve a query's ORDER BY and LIMIT."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from partiql.engine.errors import ValidationException, refuse
from partiql.engine.executor.key_ranges import cover
from partiql.engine.executor.nearest import VectorSearch
from partiql.engine.executor.scan import KeyLookup, Query, Scan
from partiql.engine.executor.sort import nulls_first
from partiql.engine.expressions.bound import Column
from partiql.engine.expressions.evaluate import is_fixed
from partiql.engine.expressions.functions import FUNCTIONS
from partiql.engine.expressions.functions.vectors import NEAREST_FIRST
from partiql.engine.planner.access_paths import Candidate, TableRead
from partiql.engine.planner.logical import Block, TableSource
from partiql.engine.tables.schema import VectorIndex
from partiql.engine.tables.vector_search import NEEDS_NUMPY, can_search
from partiql.grammar.nodes import Call, Expr
from partiql.grammar.tokens import quote_name


class NearestFirst(Struct):
    """An ORDER BY that starts with the distance from an attribute to one vector."""

    indexes: list[VectorIndex]
    """Those of the table that have this order."""
    vector: Expr
    nulls_first: bool
    is_named: bool


def nearest_first(block: Block) -> NearestFirst | None:
    """The order of a block whose LIMIT keeps the items of one table that are nearest."""
    source = block.sources[0] if len(block.sources) == 1 else None
    if not (isinstance(source, TableSource) and block.order_by and block.is_top):
        return None
    term = block.order_by[0]
    if source.index or block.grouping or block.windows or block.having or block.qualify:
        return None
    if not (isinstance(call := term.expr, Call) and FUNCTIONS.get(call.name) in NEAREST_FIRST):
        return None
    distance, descending = NEAREST_FIRST[FUNCTIONS[call.name]]
    for stored, vector in (call.arguments, call.arguments[::-1]):
        if isinstance(stored, Column) and is_fixed(vector) and descending == term.descending:
            indexes = [
                index
                for index in source.table.vector_indexes
                if (index.attribute,) == stored.steps and index.distance == distance
                if source.vector_index in (None, index)
            ]
            is_named = source.vector_index is not None
            return NearestFirst(indexes, vector, nulls_first(term), is_named) if indexes else None
    return None


def choose_search(
    read: TableRead, order: NearestFirst, plain: Scan, is_local: bool
) -> VectorSearch | None:
    """A search in place of the `plain` read, if it gives the same rows and is likely to be quicker.

    An index that the statement names is its source, so the items outside it do not count.
    """
    is_named = order.is_named
    for index in sorted(order.indexes, key=lambda index: not index.partition):
        # A key that narrows the read beats a search of the whole table.
        is_narrow = isinstance(plain, KeyLookup) or (isinstance(plain, Query) and not index.key)
        if is_narrow and not is_named:
            continue
        candidate = Candidate(read, index)
        has_vector = all(cover(read.condition, (index.attribute,)))
        takes_unindexed = not (is_named or has_vector)
        obstacles = list(_obstacles(index, order.nulls_first and takes_unindexed, is_local))
        if not candidate.keyed:
            read.notes.append(f"{index.name} is not used: {_needs_partition(index)}.")
        elif obstacles and not is_named:
            read.notes.append(f"{index.name} is not used: {obstacles[0]}.")
        else:
            read.notes.clear()
            return VectorSearch(
                read.table,
                read.table.primary,
                candidate.branches,
                filter=read.condition,
                attributes=read.attributes,
                vector_index=index,
                vector=order.vector,
                fallback=None if is_named else plain,
                takes_unindexed=takes_unindexed,
            )
    return None


def _obstacles(index: VectorIndex, unindexed_first: bool, is_local: bool) -> Iterator[str]:
    if not is_local:
        yield "DynamoDB's search is approximate. To accept that, name the index in FROM"
    if not index.complete:
        yield "it was created over values that it cannot hold. Mend them, then create it again"
    if unindexed_first:
        yield f"items without {quote_name(index.attribute)} would come first. Add NULLS LAST"
    if is_local and not can_search():
        yield f"it {NEEDS_NUMPY}"


def _needs_partition(index: VectorIndex) -> str:
    return f"WHERE must give {quote_name(index.key_names[0])} a value"


def not_a_search(source: TableSource, index: VectorIndex) -> ValidationException:
    """The refusal of a vector index that is named where it cannot be searched."""
    function, descending = next(
        (function.names[0], descending)
        for function, (distance, descending) in NEAREST_FIRST.items()
        if distance == index.distance
    )
    order = f"{function}({quote_name(index.attribute)}, ?){' DESC' * descending}"
    hint = f"Read it alone, with ORDER BY {order} and a LIMIT."
    hint += f" {_needs_partition(index)}." if index.partition else ""
    return refuse("Scan operation not supported on this index type", source.span, hint)
