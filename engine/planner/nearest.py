"""Decides whether a vector index can serve a query's ORDER BY and LIMIT."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from partiql.engine.errors import ValidationException
from partiql.engine.executor.key_ranges import cover
from partiql.engine.executor.operators import Audit, Extend, Limit, Operator, operators_in
from partiql.engine.executor.scan import KeyLookup, KeyQuery, Scan, VectorSearch
from partiql.engine.executor.sort import Sort
from partiql.engine.expressions.analysis import is_fixed
from partiql.engine.expressions.bound import ColumnRef, Opaque, fields_in
from partiql.engine.expressions.functions import FUNCTIONS
from partiql.engine.expressions.functions.vectors import NEAREST_FIRST
from partiql.engine.planner.access_paths import Candidate
from partiql.engine.planner.scope import Binding
from partiql.engine.tables.schema import VectorIndex
from partiql.engine.tables.vectors import NEEDS_NUMPY, can_search
from partiql.grammar.nodes import Call, Expr
from partiql.grammar.statements import Ordering
from partiql.grammar.tokens import quote_name


def choose_searches(plan: Operator, binding: Binding) -> Operator:
    plan = plan.with_inputs(partial(choose_searches, binding=binding))
    if not (isinstance(plan, Limit) and plan.limit and isinstance(sort := plan.input, Sort)):
        return plan

    def searched(own: Operator) -> Operator:
        if isinstance(own, Extend | Audit):
            return own.with_inputs(searched)
        is_table = isinstance(own, Scan) and own.index and not own.read.source.index
        return (is_table and _search(own, sort.terms[0], plan, binding)) or own  # type: ignore[arg-type]

    return replace(plan, input=sort.with_inputs(searched))


def _nearest_first(scan: Scan, term: Ordering) -> Iterator[tuple[VectorIndex, Expr]]:
    """The indexes that have this order, each with the vector that the distance is taken to."""
    call = term.expr
    while isinstance(call, ColumnRef) and len(call.field.definitions) == 1:
        call = call.field.definitions[0]
    if not (isinstance(call, Call) and FUNCTIONS.get(call.name) in NEAREST_FIRST):
        return
    for stored, vector in (call.arguments, call.arguments[::-1]):
        if isinstance(stored, ColumnRef) and stored.field.read is scan.read and is_fixed(vector):
            for index in sorted(scan.table.vector_indexes, key=lambda index: not index.partition):
                is_alike = NEAREST_FIRST[FUNCTIONS[call.name]] == (index.distance, term.descending)
                is_allowed = scan.read.source.vector_index in (None, index)
                if is_alike and is_allowed and (index.attribute,) == stored.field.path:
                    yield index, vector


def _search(plain: Scan, term: Ordering, limit: Limit, binding: Binding) -> VectorSearch | None:
    """A search in place of the `plain` read, if it gives the same rows and is likely to be quicker.

    With `FROM docs.by_vector`, only the indexed items count, so a search is always right.
    """
    read = plain.read
    is_named = read.source.vector_index is not None
    for index, vector in _nearest_first(plain, term):
        # A key that narrows the read beats a search of the whole table.
        is_narrow = isinstance(plain, KeyLookup) or (isinstance(plain, KeyQuery) and not index.key)
        if (is_narrow and not is_named) or not all(f.path for f in fields_in(*plain.terms)):
            continue
        candidate = Candidate(plain, index)
        takes_unindexed = not (is_named or all(cover(candidate.condition, (index.attribute,))))
        is_exact = plain.backend(binding.run).is_exact
        obstacles = list(_obstacles(index, bool(term.nulls_first) and takes_unindexed, is_exact))
        if not candidate.keyed:
            read.notes.append(f"{index.name} is not used: {_needs_partition(index)}.")
        elif obstacles and not is_named:
            read.notes.append(f"{index.name} is not used: {obstacles[0]}.")
        else:
            read.notes.clear()
            return VectorSearch(
                read,
                candidate.terms,
                plain.output,
                plain.table.primary,
                branches=candidate.branches,
                vector_index=index,
                vector=vector,
                counts=(Opaque(limit.limit), Opaque(limit.offset)),
                fallback=Opaque(None if is_named else plain),
                takes_unindexed=takes_unindexed,
            )
    return None


def check_searches(plan: Operator) -> None:
    for scan in operators_in(plan):
        is_plain = isinstance(scan, Scan) and not isinstance(scan, VectorSearch)
        if is_plain and (index := scan.read.source.vector_index):  # type: ignore[attr-defined]
            raise _not_a_search(index)


def _obstacles(index: VectorIndex, unindexed_first: bool, is_exact: bool) -> Iterator[str]:
    if not is_exact:
        yield "DynamoDB's search is approximate. To accept that, name the index in FROM"
    if not index.complete:
        yield "it was created over values that it cannot hold. Mend them, then create it again"
    if unindexed_first:
        yield f"items without {quote_name(index.attribute)} would come first. Leave out NULLS FIRST"
    if is_exact and not can_search():
        yield f"it {NEEDS_NUMPY}"


def _needs_partition(index: VectorIndex) -> str:
    return f"WHERE must give {quote_name(index.key_names[0])} a value"


def _not_a_search(index: VectorIndex) -> ValidationException:
    """The refusal of a vector index that is named where it cannot be searched."""
    function, descending = next(
        (function.names[0], descending)
        for function, (distance, descending) in NEAREST_FIRST.items()
        if distance == index.distance
    )
    order = f"{function}({quote_name(index.attribute)}, ?){' DESC' * descending}"
    hint = f"Read it alone, with ORDER BY {order} and a LIMIT."
    hint += f" {_needs_partition(index)}." if index.partition else ""
    return ValidationException("Scan operation not supported on this index type").with_hint(hint)
