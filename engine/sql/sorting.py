"""ORDER BY, whole or for the first rows only."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.sql.access import Access
from partiql.engine.sql.operators import BATCH, Batches, Run, Step, in_batches
from partiql.engine.sql.with_args import compile_column
from partiql.engine.tables.backend import Cutoff
from partiql.engine.values.model import NULL, Args, Item
from partiql.engine.values.order import sort_key, sort_keys
from partiql.grammar.nodes import Compare, Constant, Not, Path, all_of
from partiql.grammar.printer import to_sql
from partiql.grammar.statements import Ordering


class Sort(Step):
    input: Step
    terms: list[Ordering]
    written: tuple[Ordering, ...]
    top: bool = False
    """Whether a Limit above takes its rows one for one, so that only the first need be kept."""

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        keep = wanted if self.top else None
        terms = [(_compile_keys(term, run.args), term.descending) for term in reversed(self.terms)]

        def ordered(rows: list[Item]) -> list[Item]:
            places = list(range(len(rows)))
            for keys_of, descending in terms:
                places.sort(key=keys_of(rows).__getitem__, reverse=descending)
            return list(map(rows.__getitem__, places[:keep]))

        cutoff = Cutoff()
        if keep and isinstance(self.input, Access):
            run = replace(run, cutoff=cutoff)
        rows: list[Item] = []
        for batch in self.input.rows(run):
            rows += batch
            if keep and len(rows) >= max(2 * keep, BATCH // 8):
                rows = ordered(rows)
                terms_ = (
                    [self.input.filter, _not_after(self.terms[0], rows[-1], run.args)]
                    if isinstance(self.input, Access)
                    else []
                )
                cutoff.predicate = Predicate(all_of([t for t in terms_ if t]))
        return in_batches(ordered(rows))

    def explain(self, args: Args) -> list[str]:
        terms = [
            to_sql(term.expr, args)
            + " DESC" * term.descending
            + {None: "", True: " NULLS FIRST", False: " NULLS LAST"}[term.nulls_first]
            for term in self.written
        ]
        return [f"{'TopN' if self.top else 'Sort'} {', '.join(terms)}"]


def _compile_keys(term: Ordering, args: Args) -> Callable[[list[Item]], list[Any]]:
    column = compile_column(term.expr, args)
    if term.nulls_first in (None, term.descending):
        return lambda rows: sort_keys(column(rows))
    return lambda rows: [(-1, 0) if v in (None, NULL) else sort_key(v) for v in column(rows)]


def _not_after(term: Ordering, last: Item, args: Args) -> Not | None:
    """What every row passes that might still come before the last one kept."""
    (value,) = compile_column(term.expr, args)([last])
    if value is None or not isinstance(term.expr, Path):
        return None
    return Not(Compare("<" if term.descending else ">", term.expr, Constant(value)))
