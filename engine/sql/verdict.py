"""What DynamoDB would do with a statement, and how to spare it a scan."""

from __future__ import annotations

import re
from typing import NamedTuple

from partiql.engine.api.shapes import check_request, structure
from partiql.engine.errors import REFUSALS, DynamoDBError, ValidationException
from partiql.engine.expressions.evaluate import constant
from partiql.engine.sql.choose import Need, best_candidate
from partiql.engine.statements.branches import is_keyed
from partiql.engine.statements.dialect import Checked
from partiql.engine.statements.key_tests import key_condition
from partiql.engine.statements.prepare import STATEMENT, prepare
from partiql.engine.statements.read_plan import plan_read
from partiql.engine.statements.write_plan import check_returning, plan_write
from partiql.engine.tables.schema import TYPE_WORDS
from partiql.engine.tables.source import Source
from partiql.engine.values.model import Args, Value, type_of
from partiql.grammar import nodes
from partiql.grammar.nodes import attribute_names, conjuncts
from partiql.grammar.tokens import quote_name

_REQUEST = structure(Statement=STATEMENT)


class Verdict(NamedTuple):
    """Either `action` is what DynamoDB does, such as `query app.inverse`, or it has a refusal."""

    action: str = ""
    refusal: DynamoDBError | None = None
    statement: Checked | None = None

    def __str__(self) -> str:
        return f"refuses: {self.refusal.message}" if self.refusal else self.action


def judge(source: Source, text: str, parameters: list[Value]) -> Verdict:
    template = None
    try:
        check_request(_REQUEST, {"Statement": text})
        template, statement, args = prepare(source, text, parameters)
        return Verdict(_action(source, statement, args), statement=statement)
    except REFUSALS as error:
        if template:
            template.relocate(error, text)
        elif len(text) > 8192:
            return Verdict(refusal=ValidationException("A statement holds at most 8192 characters"))
        return Verdict(refusal=error)


def _action(source: Source, statement: Checked, args: Args) -> str:
    name = ".".join(filter(None, (statement.table, statement.index)))
    if statement.kind != "SELECT":
        check_returning(statement.kind, statement.returning)
        plan = plan_write(source, statement)
        plan.write(plan.subject(args), args)
        return f"{statement.kind.lower()} one item of {name}"
    legs = plan_read(source, statement).legs(args)
    if legs is None:
        return f"scan {name}"
    if faults := [leg.fault for leg in legs if leg.fault]:
        raise ValidationException(faults[-1])
    reads = "get" if all(leg.is_get for leg in legs) else "query"
    return f"{reads} {name}" + (f" ({len(legs)} reads)" if len(legs) > 1 else "")


def advice(need: Need, args: Args) -> str | None:
    """The rewrite or the index that would let DynamoDB read by key, where it would scan."""
    table, condition = need.table, need.condition
    if (
        condition is None
        or need.join_keys
        or is_keyed(condition, need.named or table.primary, args)
    ):
        return None
    best = best_candidate(need, lambda index: True)
    index = best.index
    if not best.keyed:
        return " ".join(filter(None, (_new_index(need, args), _sparse_index(need, args)))) or None
    steps = []
    if index.name and not need.named:
        steps.append(f'write FROM "{table.name}"."{index.name}"')
        if not best.covers:
            steps.append("keep to the attributes that it projects")
    if not is_keyed(condition, index, args):
        partition, *sort = map(quote_name, index.key_names)
        steps.append(f"give {partition} by = or a written IN list")
        steps += [f"{name} at most one condition (BETWEEN has two ends)" for name in sort[:1]]
    return f"To avoid a scan, {', and '.join(steps)}."


def _sparse_index(need: Need, args: Args) -> str | None:
    """An index that fits the condition, but that no planner may choose, as it could hide items."""
    for index in need.table.indexes:
        if is_keyed(need.condition, index, args):
            unasked = set(index.key_names).difference(attribute_names(need.condition))
            lacks = (
                f"without {', '.join(sorted(unasked))}" if unasked else "whose key did not fit it"
            )
            return (
                f'FROM "{need.table.name}"."{index.name}" is a query already, but leaves out '
                f"items {lacks}."
            )
    return None


def _new_index(need: Need, args: Args) -> str | None:
    equalities: dict[str, str] = {}
    ranges: dict[str, str] = {}
    for term in conjuncts(need.condition):
        if isinstance(term, nodes.In) and isinstance(term.choices, nodes.ListExpr):
            term = nodes.Compare("=", term.operand, (*term.choices.members, term)[0])
        found = key_condition(term)
        value = constant(found.tests[0][1], args) if found else None
        if found and value and len(value) == 1 and type_of(value) in TYPE_WORDS:
            (equalities if found.is_equality else ranges)[found.name] = TYPE_WORDS[type_of(value)]
    if not equalities:
        return None
    key = list({**equalities, **ranges}.items())[:2]
    name = "by_" + re.sub(r"[^A-Za-z0-9_]", "_", "_".join(name for name, _ in key))[:200]
    while need.table.index(name):
        name += "_all"
    columns = ", ".join(f"{quote_name(attribute)} {word}" for attribute, word in key)
    table = need.table.name
    return (
        f"To avoid a scan: CREATE INDEX {name} ON {quote_name(table)} ({columns}); "
        f'then write FROM "{table}"."{name}".'
    )
