"""Advice for a statement that DynamoDB would answer by a scan: a rewrite, or else a new index."""

from __future__ import annotations

import re
from collections.abc import Iterator

from partiql.engine.dynamodb.key_rules import is_keyed
from partiql.engine.executor.key_ranges import cover
from partiql.engine.executor.run import Run
from partiql.engine.executor.scan import Scan
from partiql.engine.expressions.analysis import constant
from partiql.engine.planner.access_paths import Candidate, best_of
from partiql.engine.tables.schema import TYPE_WORDS, Index, KeyAttribute
from partiql.engine.values.model import Args, Item, type_of, wire_members
from partiql.grammar.nodes import Expr, attribute_names
from partiql.grammar.tokens import quote_name

_MAX_ATTRIBUTES = 8
_UNCHECKED = " Check these names and types with SUMMARIZE first: an index refuses any other type."


def advice(scan: Scan, run: Run, classic: bool = False) -> list[str]:
    """Indexes that exist are offered before a new one. With `classic`, the advice is for a caller
    of the Scan operation, who has no FROM to change."""
    if scan.read.notes:
        return scan.read.notes
    current = scan.read.source.index or scan.table.primary
    first, *others = (Candidate(scan, index) for index in (scan.table.primary, *scan.table.indexes))
    if first.condition is None or (not classic and is_keyed(first.condition, current, run)):
        return []

    def steps(candidate: Candidate) -> str:
        return ", and ".join(_steps(candidate, current, run, classic))

    if (best := best_of(first, others)).keyed:
        return [f"To avoid a scan, {steps(best)}."]
    unsafe = [candidate for candidate in others if candidate.keyed]
    lines = [_why_not(candidate, steps(candidate)) for candidate in unsafe]
    is_sampled = scan.read.source.samples_freely(run)
    if not unsafe and (new := next(_new_indexes(scan, first.condition, run, is_sampled), None)):
        lines.append(_create(new, steps(new)) + _UNCHECKED * (not is_sampled))
    return lines


def _steps(candidate: Candidate, current: Index, args: Args, classic: bool) -> Iterator[str]:
    """What the user must change for DynamoDB to read by the candidate's key."""
    index = candidate.index
    if classic:
        yield f"Query the index {index.name}" if index.name else "Query the table"
    elif index != current:
        yield "write FROM " + candidate.scan.table_source.to_sql(index.name, '"{}"'.format)
    if index != current and not candidate.covers:
        yield "keep to the attributes that it projects"
    if not is_keyed(candidate.condition, index, args):
        partition, *sort = map(quote_name, index.key_names)
        tested = attribute_names(candidate.condition)
        yield f"test {partition} once, with = or a written IN list" + "".join(
            f", and {name} once (BETWEEN has two ends)"
            for name in sort[:1]
            if index.key_names[1] in tested
        )


def _why_not(candidate: Candidate, steps: str) -> str:
    """The advice for an index that fits the condition, but might leave out matching items."""
    index = candidate.index
    if not index.complete:
        return (
            f"{index.name} is not chosen: it was created over key values that it cannot hold, or "
            "is not ready. Mend such items, then create it again."
        )
    unasked = candidate.own_names.difference(attribute_names(candidate.condition))
    lacking = " or ".join(sorted(unasked or candidate.own_names))
    return (
        f"To avoid a scan, {steps}. {index.name} is not chosen unless it is named, since it "
        f"leaves out items without {lacking}."
    )


def _create(candidate: Candidate, steps: str) -> str:
    index, table = candidate.index, candidate.scan.table_source.to_sql()
    columns = ", ".join(f"{quote_name(a.name)} {TYPE_WORDS[a.type]}" for a in index.key)
    statement = f"CREATE INDEX {index.name} ON {table} ({columns})"
    return f"To avoid a scan: {statement}; then {steps}."


def _new_indexes(scan: Scan, condition: Expr, run: Run, is_sampled: bool) -> Iterator[Candidate]:
    """Indexes that would give the same rows by key, those with a sort key first."""
    attributes = list(_typed_attributes(condition, run))[:_MAX_ATTRIBUTES]
    if attributes and is_sampled and (sample := scan.read.source.profile(run).items):
        attributes = [attribute for attribute in attributes if _is_fit_for_key(attribute, sample)]
    for partition in attributes:
        for sort in (*((other,) for other in attributes if other != partition), ()):
            words = "_".join(attribute.name for attribute in (partition, *sort))
            name = "by_" + re.sub(r"[^A-Za-z0-9_]", "_", words)[:200]
            while scan.table.index(name):
                name += "_all"
            candidate = Candidate(scan, Index(name, "", (partition,), sort))
            if candidate.keyed and candidate.hides_nothing:
                yield candidate


def _is_fit_for_key(attribute: KeyAttribute, sample: list[Item]) -> bool:
    """An index on an absent attribute finds nothing, and one of another type fails writes."""
    values = [item[attribute.name] for item in sample if attribute.name in item]
    return bool(values) and all(value.get(attribute.type) for value in values)


def _typed_attributes(condition: Expr, args: Args) -> Iterator[KeyAttribute]:
    """The attributes that the condition's first branch compares with a possible key value."""
    branch = cover(condition, tuple(attribute_names(condition)))[0]
    types: dict[str, str] = {}
    for found in branch:
        operator, expr = found.tests[0]
        value = constant(expr, args)
        if operator == "in":
            value = next(iter(wire_members(value) or ()), None)
        if value and (tag := type_of(value)) in TYPE_WORDS and value[tag]:
            types[found.name] = tag
    return (KeyAttribute(name, tag) for name, tag in types.items())
