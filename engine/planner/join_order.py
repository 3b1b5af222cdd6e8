"""Plans FROM and WHERE: the order of the joins, their methods, and where each condition goes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from partiql.engine.executor.joins import HashJoin, LateralJoin, LookupJoin, Unnest
from partiql.engine.executor.nearest import VectorSearch
from partiql.engine.executor.operators import Filter, OneRow, Operator
from partiql.engine.executor.scan import FileScan, Get, KeyLookup, Leaf, Query, Scan
from partiql.engine.expressions.bound import Column, Deferred, NotNull, Outer
from partiql.engine.expressions.evaluate import is_fixed, is_volatile
from partiql.engine.planner import logical
from partiql.engine.planner.access_paths import TableRead, choose_access, plain_scan
from partiql.engine.planner.logical import Block, Source, TableSource, attributes_in, sources_in
from partiql.engine.planner.nearest import choose_search, nearest_first, not_a_search
from partiql.engine.planner.scope import Environment
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, all_of, rewrite, walk

Layout = list[int]
"""The number of the source at each position of a row."""

_NARROWNESS: dict[type[Operator], int] = {Get: 0, KeyLookup: 0, Query: 1}
_SCAN = 2


class Planner(Protocol):
    environment: Environment
    for_write: bool
    optimizes: bool
    leaves: dict[int, Leaf]
    reads: list[TableRead]

    def plan(self, query: logical.Query) -> Operator: ...

    def located(self, expr: Any, layout: Layout | None) -> Any: ...


class _Term:
    """One conjunct of WHERE or ON."""

    def __init__(self, expr: Expr, everything: frozenset[int]) -> None:
        self.expr = expr
        parts = list(walk(expr))
        # Something random is decided for each whole row, so it waits for every source.
        self.sources = everything if any(map(is_volatile, parts)) else sources_in(expr)
        self.is_correlated = any(isinstance(node, Outer) for node in parts)
        # A leaf's filter sees only attributes, and runs no subquery for each item.
        self.suits_a_leaf = not any(
            (isinstance(node, Column) and not node.steps)
            or (isinstance(node, Deferred) and not is_fixed(node))
            for node in parts
        )
        self.sides = [] if any(map(is_volatile, parts)) else list(filter(_joins, _equalities(expr)))

    def equality_on(self, source: Source) -> _Equality | None:
        found = (side for side in self.sides if sources_in(side.own) == {source.number})
        return next(found, None)


class _Equality(NamedTuple):
    """An equality between one source, and other sources or an enclosing query."""

    own: Expr
    other: Expr
    with_members: bool = False
    """Whether `other` is a list, and `own` must equal one of its members."""


def _equalities(term: Expr) -> Iterator[_Equality]:
    """The ways in which a hash table could answer a term."""
    match term:
        case nodes.Compare("=", left, NotNull(right) | right):
            yield from (_Equality(left, NotNull(right)), _Equality(right, NotNull(left)))
        case nodes.Same(left, right):
            left, right = nodes.Call("coalesce", (left,)), nodes.Call("coalesce", (right,))
            yield from (_Equality(left, right), _Equality(right, left))
        case nodes.In(NotNull(operand, False), (Column() | Outer() | nodes.ListExpr()) as choices):
            yield _Equality(operand, nodes.Call("list_distinct", (choices,)), with_members=True)


def _joins(equality: _Equality) -> bool:
    own, others = sources_in(equality.own), sources_in(equality.other)
    is_alone = len(own) == 1 and not _is_correlated(equality.own) and own.isdisjoint(others)
    return is_alone and bool(others or _is_correlated(equality.other))


class JoinPlanner:
    """`given` supplies the first source's items in place of its table.

    `also_used` holds expressions outside the block that use its sources, as a write's do.
    """

    def __init__(
        self, planner: Planner, block: Block, given: Operator | None = None, also_used: Any = ()
    ) -> None:
        self._planner = planner
        self._block = block
        self._given = given
        self._used = [*block.expressions(), *also_used]
        self._conditions = [*block.where, *(term for source in block.sources for term in source.on)]
        self._nearest = nearest_first(block)
        self._operator: Operator | None = None
        self._layout: Layout = []

    def plan(self) -> tuple[Operator, Layout]:
        self._join_all(self._block.sources, self._block.where)
        return self._operator or OneRow(), self._layout

    def _join_all(self, sources: list[Source], where: list[Expr]) -> None:
        term_of = partial(_Term, everything=frozenset(source.number for source in sources))
        # Nothing moves across a RIGHT or FULL join, so all that is before it is joined first.
        last = max((n for n, s in enumerate(sources) if s.join in ("RIGHT", "FULL")), default=-1)
        if last >= 0:
            self._join_all(sources[:last], [])
            self._attach(sources[last], list(map(term_of, sources[last].on)))
        waiting = sources[last + 1 :]
        inner = [term for source in waiting if source.join == "INNER" for term in source.on]
        pending = list(map(term_of, [*inner, *where]))
        own_terms = {s: list(map(term_of, s.on)) for s in waiting if s.join == "LEFT"}
        needs = {source: _needs(source) for source in waiting}
        while True:
            placed = set(self._layout)
            if self._operator or not waiting:
                self._filter([term for term in pending if term.sources <= placed])
                pending = [term for term in pending if not term.sources <= placed]
            if not waiting:
                return
            ready = [s for s in waiting if needs[s] <= placed and (placed or s.join == "INNER")]
            source = self._next(ready, pending, own_terms)
            waiting.remove(source)
            if source in own_terms:
                self._attach(source, own_terms[source])
                continue
            placed.add(source.number)
            self._attach(source, [term for term in pending if term.sources <= placed])
            pending = [term for term in pending if not term.sources <= placed]

    def _next(
        self, ready: list[Source], pending: list[_Term], own: dict[Source, list[_Term]]
    ) -> Source:
        """Without statistics, the narrowest read goes first, then whatever an equality reaches.

        Sources that rank alike keep their written order.
        """
        if len(ready) == 1 or not self._planner.optimizes or (self._given and not self._layout):
            return ready[0]
        placed = set(self._layout)
        by_source: dict[int, list[_Term]] = {}
        for term in pending:
            for number in term.sources - placed:
                by_source.setdefault(number, []).append(term)

        def rank(source: Source) -> tuple[int, ...]:
            terms = own.get(source) or by_source.get(source.number, [])
            now = [term for term in terms if term.sources <= placed | {source.number}]
            is_filtered = any(term.sources == {source.number} for term in now)
            if any(term.equality_on(source) for term in now):
                return 0, not _has_key_in(source, now), not is_filtered
            if placed and (_needs(source) or any(len(term.sources) > 1 for term in now)):
                return (1,)
            # A table that others can look up by key need never be scanned, so it waits. So does
            # one that is to be found in their lists, since no join works the other way round.
            is_listed = any((e := term.equality_on(source)) and e.with_members for term in terms)
            waits = is_listed or _has_key_in(source, terms)
            return 2, self._narrowness(source, now), waits, not is_filtered

        return min(ready, key=rank)

    def _narrowness(self, source: Source, terms: list[_Term]) -> int:
        if isinstance(source, logical.QuerySource) and isinstance(source.query, logical.LastRound):
            return -1
        if not (isinstance(source, TableSource) and terms):
            return _SCAN
        own = [term.expr for term in terms if term.suits_a_leaf and term.sources == {source.number}]
        return _NARROWNESS.get(type(self._access(self._read(source, own))), _SCAN)

    def _filter(self, terms: list[_Term]) -> None:
        if condition := self._all_of(terms, self._layout):
            self._operator = Filter(self._operator or OneRow(), condition)

    def _all_of(self, terms: list[_Term], layout: Layout) -> Expr | None:
        return all_of([self._planner.located(term.expr, layout) for term in terms])

    def _attach(self, source: Source, terms: list[_Term]) -> None:
        planner, left, before = self._planner, self._operator, self._layout
        self._layout = after = [*before, source.number]
        if isinstance(source, logical.ValueSource):
            value = planner.located(source.value, before)
            condition = self._all_of(terms, after)
            self._operator = Unnest(
                left or OneRow(), source.join, condition, value, source.alias, source.form
            )
        elif isinstance(source, logical.QuerySource) and source.bindings:
            bindings = [planner.located(value, before) for value in source.bindings]
            other, condition = planner.plan(source.query), self._all_of(terms, after)
            self._operator = LateralJoin(
                left or OneRow(), source.join, condition, other, bindings, source.slots
            )
        elif left is None and (direct := self._first(source, terms)):
            self._operator = direct
        else:
            self._operator = self._join(left or OneRow(), source, terms, before)

    def _first(self, source: Source, terms: list[_Term]) -> Operator | None:
        """The first source's read. None if a correlated block should read it once and keep it."""
        if self._given:
            condition = self._all_of(terms, [source.number])
            return Filter(self._given, condition) if condition else self._given
        varies = isinstance(source, logical.QuerySource) and source.query.outer
        if not self._block.outer or varies or not self._planner.optimizes:
            return self._leaf(source, terms)
        if not isinstance(source, TableSource):
            return None
        suited = [term for term in terms if term.suits_a_leaf]
        steady = self._access(self._read(source, [t.expr for t in suited if not t.is_correlated]))
        read = self._read(source, [_as_filter(term, source) for term in suited])
        keyed = self._access(read)
        has_equality = any(term.equality_on(source) for term in terms)
        search = self._search(read, keyed, len(suited))
        if search and (search.key_slots or source.vector_index or not has_equality):
            return self._leaf(source, terms)
        if keyed.key_slots and (_is_narrower(keyed, steady) or not has_equality):
            return self._leaf(source, terms)
        return None

    def _leaf(self, source: Source, terms: list[_Term], keys: Expr | None = None) -> Operator:
        """Reads one source, with conditions on it alone."""
        planner = self._planner
        operator: Operator
        if isinstance(source, logical.QuerySource):
            if planner.optimizes:
                terms = [term for term in terms if not _push_down(term, source)]
            operator, rest = planner.plan(source.query), terms
        else:
            own = [_as_filter(term, source) for term in terms if term.suits_a_leaf]
            rest = [term for term in terms if not term.suits_a_leaf]
            # A write looks at its conditions again, so it needs their attributes too.
            pushed = {
                id(term.expr) for term in terms if term.suits_a_leaf and not planner.for_write
            }
            above = [*self._used, *(expr for expr in self._conditions if id(expr) not in pushed)]
            operator = leaf = self._scan(source, own, above, keys)
            leaf.source = source.number
            planner.leaves[source.number] = leaf
        condition = self._all_of(rest, [source.number])
        return Filter(operator, condition) if condition else operator

    def _scan(self, source: Source, own: list[Expr], above: list[Any], keys: Expr | None) -> Leaf:
        planner, block = self._planner, self._block
        attributes = attributes_in(source, *above)
        leaf: Leaf
        if isinstance(source, logical.FileSource):
            assert planner.environment.files
            condition = all_of([planner.located(term, None) for term in own])
            leaf = FileScan(
                planner.environment.files, source.location, filter=condition, attributes=attributes
            )
        else:
            assert isinstance(source, TableSource)
            read = self._read(source, own, keys)
            read.attributes, read.is_plain = attributes, block.is_plain
            read.is_written = planner.for_write and not block.outputs and source is block.sources[0]
            if (
                attributes is None
                and source.index
                and (held := source.table.projected(source.index))
            ):
                # As on DynamoDB, `*` of an index is what it holds.
                named = (n for n in walk(*above) if isinstance(n, Column) and n.steps)
                read.attributes = held | (attributes_in(source, *named) or frozenset())
            is_alone = len(block.sources) == 1 and self._operator is None and not keys
            is_plain = all(
                isinstance(term.expr, Column) and term.expr.steps for term in block.order_by
            )
            if is_alone and is_plain and not (block.grouping or block.windows):
                read.order = [planner.located(term, None) for term in block.order_by]
            leaf = self._access(read)
            leaf = self._search(read, leaf, len(own)) or leaf
            if not isinstance(leaf, VectorSearch):
                if source.vector_index:
                    raise not_a_search(source, source.vector_index)
                planner.reads.append(read)
            if source.qualifier:
                leaf.qualifier = source.qualifier
                if leaf.attributes is not None:
                    leaf.attributes |= {source.alias}
        is_obvious = isinstance(source, TableSource) and source.alias == source.table.name
        leaf.alias = None if is_obvious or len(block.sources) == 1 else source.alias
        return leaf

    def _search(self, read: TableRead, plain: Scan, terms: int) -> VectorSearch | None:
        """`terms` counts those of WHERE that the read has. A search must test them all."""
        planner, order = self._planner, self._nearest
        if order is None or terms < len(self._block.where):
            return None
        if not (planner.optimizes or order.is_named):
            return None
        order = replace(order, vector=planner.located(order.vector, []))
        return choose_search(read, order, plain, planner.environment.backend.is_local)

    def _read(self, source: TableSource, terms: list[Expr], keys: Expr | None = None) -> TableRead:
        condition = all_of([self._planner.located(term, None) for term in terms])
        return TableRead(source.table, source.index, condition, join_keys=keys)

    def _access(self, read: TableRead) -> Scan:
        planner, backend = self._planner, self._planner.environment.backend
        if not planner.optimizes:
            return plain_scan(read)
        may_choose = partial(backend.may_choose, for_write=planner.for_write)
        return choose_access(read, may_choose, backend.is_local)

    def _join(self, left: Operator, source: Source, terms: list[_Term], before: Layout) -> Operator:
        planner, alone = self._planner, [source.number]
        own, rest, found = [], [], {}
        for term in terms:
            is_own = term.sources <= set(alone) and not term.is_correlated
            if (
                is_own
                and source.join in ("INNER", "LEFT")
                and not any(map(is_volatile, walk(term.expr)))
            ):
                own.append(term)
            elif planner.optimizes and (equality := term.equality_on(source)):
                found[term] = equality
            else:
                rest.append(term)
        # A list is used only alone, and only for want of a plain equality.
        used = [term for term in found if not found[term].with_members] or list(found)[:1]
        equalities = [found[term] for term in used]
        rest += [term for term in found if term not in used]
        by_members = any(equality.with_members for equality in equalities)
        fields = (
            left,
            source.join,
            self._all_of(rest, self._layout),
        )
        keys = (
            [planner.located(e.other, before) for e in equalities],
            [planner.located(e.own, alone) for e in equalities],
        )
        if (
            before
            and equalities
            and isinstance(source, TableSource)
            and source.join in ("INNER", "LEFT")
        ):
            shown = (nodes.Star(e.other, True) if by_members else e.other for e in equalities)
            slots = list(map(planner.environment.new_slot, shown))
            pairs = zip(equalities, slots, strict=True)
            by_key = all_of(
                [
                    nodes.Compare("=", planner.located(e.own, None), slot)
                    for e, slot in pairs
                    if isinstance(e.own, Column) and e.own.steps
                ]
            )
            suited = [term.expr for term in own if term.suits_a_leaf]
            plain, keyed = (self._access(self._read(source, suited, k)) for k in (None, by_key))
            if len(suited) == len(own) and keyed.key_slots and _is_narrower(keyed, plain):
                other = self._leaf(source, own, by_key)
                numbers = [slot.slot for slot in slots]
                return LookupJoin(*fields, other, *keys, by_members, slots=numbers)
        self._operator = left
        other = self._leaf(source, own)
        outer = list(source.query.outer.values()) if isinstance(source, logical.QuerySource) else []
        return HashJoin(*fields, other, *keys, by_members, len(before), outer)


def _is_correlated(expr: Expr) -> bool:
    return any(isinstance(node, Outer) for node in walk(expr))


def _is_narrower(one: Scan, other: Scan) -> bool:
    return _NARROWNESS.get(type(one), _SCAN) < _NARROWNESS.get(type(other), _SCAN)


def _needs(source: Source) -> frozenset[int]:
    """The sources that must be joined before this one."""
    on = source.on if source.join == "LEFT" else []
    return sources_in(*on, *Block([source]).expressions()) - {source.number}


def _as_filter(term: _Term, source: Source) -> Expr:
    """The term with the source's own side of an equality bare, so that a key can answer it."""
    equality = term.equality_on(source)
    return (
        nodes.Compare("=", equality.own, equality.other, span=term.expr.span)
        if equality and not equality.with_members
        else term.expr
    )


def _has_key_in(source: Source, terms: list[_Term]) -> bool:
    """Whether joins equate some of the partition key of the table or of an index."""
    if not isinstance(source, TableSource):
        return False
    sides = (equality.own for term in terms if (equality := term.equality_on(source)))
    names = {side.steps for side in sides if isinstance(side, Column)}
    indexes = [source.index] if source.index else [source.table.primary, *source.table.indexes]
    return any((attribute.name,) in names for index in indexes for attribute in index.partition)


def _push_down(term: _Term, source: logical.QuerySource) -> bool:
    """Move a condition into the subquery that it tests, where a key might answer it.

    That is safe if nobody else reads the subquery, and it gives one row for each that it keeps.
    """
    query = source.query
    block = query.query if isinstance(query, logical.Common) and query.uses == 1 else query
    if not isinstance(block, Block) or term.is_correlated or not term.suits_a_leaf:
        return False
    if block.grouping or block.windows or block.distinct_on or block.limit or block.offset:
        return False
    named = {output.name: output.expr for output in block.outputs if not output.spreads}
    stars = [output for output in block.outputs if output.spreads]
    star = stars[0] if len(stars) == 1 else None
    inner: dict[Column, Column] = {}
    for column in (node for node in walk(term.expr) if isinstance(node, Column)):
        name, rest = column.steps[0], column.steps[1:]
        value = named.get(str(name))
        if value is None and star and len(block.sources) == 1 and not star.name:
            value, rest = (None if name in star.excluded else star.expr), column.steps
        if not isinstance(value, Column):
            return False
        inner[column] = Column(value.source, value.steps + rest, column.written, span=column.span)
    if any(map(is_volatile, walk(term.expr))) or any(
        getattr(s, "index", None) for s in block.sources
    ):
        return False
    block.where.append(rewrite(term.expr, lambda n: inner[n] if isinstance(n, Column) else None))
    return True
