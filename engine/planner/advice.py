"""The rewrite or the index that would let DynamoDB read by key, where it would scan."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain, islice

from msgspec.structs import replace

from partiql.engine.dynamodb.partiql.branches import is_keyed
from partiql.engine.executor.key_ranges import cover
from partiql.engine.executor.operators import Context
from partiql.engine.executor.scan import Scan
from partiql.engine.expressions.evaluate import constant
from partiql.engine.planner.access_paths import Candidate, TableRead, best_candidate
from partiql.engine.tables.schema import TYPE_WORDS, Index, KeyAttribute
from partiql.engine.values.model import Args, members_of, type_of
from partiql.grammar.nodes import attribute_names
from partiql.grammar.tokens import quote_name

_MAX_ATTRIBUTES = 8
_SAMPLE_ITEMS = 5000
_UNCHECKED = " Check these names and types with SUMMARIZE first: an index refuses any other type."


def advice(read: TableRead, args: Context, classic: bool = False) -> list[str]:
    """With `classic`, for a caller of the Scan operation, who has no FROM to change."""
    if read.notes:
        return read.notes
    table, condition = read.table, read.condition
    current = read.named or table.primary
    if condition is None or read.join_keys or (not classic and is_keyed(condition, current, args)):
        return []

    def steps(candidate: Candidate) -> str:
        return ", and ".join(_steps(candidate, current, args, classic))

    read = replace(read, named=None)
    best = best_candidate(read, lambda index: True)
    if best.keyed:
        return [f"To avoid a scan, {steps(best)}."]
    unsafe = [c for index in table.indexes if (c := Candidate(read, index)).keyed]
    lines = [_why_not(candidate) for candidate in unsafe]
    are_complete = all(candidate.index.complete for candidate in unsafe)
    if are_complete and (new := next(_new_indexes(read, args), None)):
        lines.insert(0, _create(new, steps(new), args))
    return lines


def _steps(candidate: Candidate, current: Index, args: Args, classic: bool) -> Iterator[str]:
    index, table = candidate.index, candidate.read.table
    if classic:
        yield f"Query the index {index.name}" if index.name else "Query the table"
    elif index != current:
        yield "write FROM " + ".".join(f'"{name}"' for name in (table.name, index.name) if name)
    if index != current and not candidate.covers:
        yield "keep to the attributes that it projects"
    if not is_keyed(candidate.read.condition, index, args):
        partition, *sort = map(quote_name, index.key_names)
        tested = attribute_names(candidate.read.condition)
        yield f"test {partition} once, with = or a written IN list" + "".join(
            f", and {name} once (BETWEEN has two ends)"
            for name in sort[:1]
            if index.key_names[1] in tested
        )


def _why_not(candidate: Candidate) -> str:
    """An index that fits the condition, but that no planner may choose."""
    index = candidate.index
    if not index.complete:
        return (
            f"{index.name} is not chosen: it was created over key values that it cannot hold, or "
            "is not ready. Mend such items, then create it again."
        )
    unasked = candidate.own_names.difference(attribute_names(candidate.read.condition))
    lacking = " or ".join(sorted(unasked or candidate.own_names))
    return f"{index.name} is not chosen: it leaves out items without {lacking}."


def _create(candidate: Candidate, steps: str, args: Context) -> str:
    index, table = candidate.index, candidate.read.table
    columns = ", ".join(f"{quote_name(a.name)} {TYPE_WORDS[a.type]}" for a in index.key)
    caution = "" if args.backend.is_local else _UNCHECKED
    statement = f"CREATE INDEX {index.name} ON {quote_name(table.name)} ({columns})"
    return f"To avoid a scan: {statement}; then {steps}.{caution}"


def _new_indexes(read: TableRead, args: Context) -> Iterator[Candidate]:
    """Indexes that would give the same rows by key, those with a sort key first."""
    attributes = _fit_for_keys(list(_typed_attributes(read, args))[:_MAX_ATTRIBUTES], read, args)
    for partition in attributes:
        for sort in (*((other,) for other in attributes if other != partition), ()):
            words = "_".join(attribute.name for attribute in (partition, *sort))
            name = "by_" + re.sub(r"[^A-Za-z0-9_]", "_", words)[:200]
            while read.table.index(name):
                name += "_all"
            candidate = Candidate(read, Index(name, "", (partition,), sort))
            if candidate.keyed and candidate.hides_nothing:
                yield candidate


def _fit_for_keys(
    attributes: list[KeyAttribute], read: TableRead, context: Context
) -> list[KeyAttribute]:
    """Those that a sample of a local table has, and only with values that a key can hold.

    An index on any other would find nothing, or would make writes fail. A remote table is not
    sampled, since advice must cost nothing.
    """
    if not (attributes and context.backend.is_local):
        return attributes
    scan = Scan(read.table, read.table.primary, attributes=frozenset(a.name for a in attributes))
    sample = list(islice(chain.from_iterable(scan.items(context)), _SAMPLE_ITEMS))

    def fits(attribute: KeyAttribute) -> bool:
        values = [item[attribute.name] for item in sample if attribute.name in item]
        return bool(values) and all(value.get(attribute.type) for value in values)

    return list(filter(fits, attributes)) if sample else attributes


def _typed_attributes(read: TableRead, args: Args) -> Iterator[KeyAttribute]:
    """The attributes that the condition's first branch sets against a value that a key can be."""
    branch = cover(read.condition, tuple(attribute_names(read.condition)))[0]
    types: dict[str, str] = {}
    for found in branch:
        operator, expr = found.tests[0]
        value = constant(expr, args)
        if operator == "in":
            value = next(iter(members_of(value) or ()), None)
        if value and (tag := type_of(value)) in TYPE_WORDS and value[tag]:
            types[found.name] = tag
    return (KeyAttribute(name, tag) for name, tag in types.items())
