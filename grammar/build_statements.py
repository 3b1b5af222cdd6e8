"""Builds statement nodes as the parser reduces."""

from __future__ import annotations

from typing import Any

from lark import Token
from msgspec.structs import replace

from partiql.grammar import statements as ast
from partiql.grammar.build_expressions import (
    ExpressionBuilder,
    as_list,
    name_of,
    rule,
    rule_with_groups,
    ungroup,
)
from partiql.grammar.nodes import Action, Expr, Node, Path, Star
from partiql.grammar.syntax_errors import NEEDS_FROM, ParseError, span_of


def optional_name(token: Token | None) -> str | None:
    return None if token is None else name_of(token)


def names_of(tokens: tuple[Token, ...] | None) -> tuple[str, ...]:
    return tuple(map(name_of, tokens or ()))


def is_keyword(token: Token | None, keyword: str) -> bool:
    return token is not None and token.type == keyword


def build_select(
    token: Token, quantifier: Token | None, value: Token | None, columns: Any, *clauses: Any
) -> ast.Select:
    sources, where, group_by, having, order_by, limit, offset = clauses
    if not sources and columns[0].expr == Star():
        raise ParseError(NEEDS_FROM, columns[0].span)
    return ast.Select(
        columns,
        sources,
        where,
        group_by,
        having,
        order_by,
        limit,
        offset,
        is_keyword(quantifier, "DISTINCT"),
        bool(value),
        span=span_of(token),
    )


def _source(source: Expr, alias: Token | None, position: Token | None) -> ast.From:
    return ast.From(source, optional_name(alias), optional_name(position), span=source.span)


def build_join(kind: Token, source: ast.From, on: Expr | None) -> ast.From:
    return replace(source, join="INNER" if kind.type == "JOIN" else kind.type, on=on)


def _ordering(expr: Expr, direction: Token | None, nulls: Token | None) -> ast.Ordering:
    nulls_first = None if nulls is None else is_keyword(nulls, "FIRST")
    return ast.Ordering(expr, is_keyword(direction, "DESC"), nulls_first, span=expr.span)


def build_insert(
    verb: Token, table: Path, names: Any, keyword: Token | None, rows: Any, returning: Any
) -> ast.Insert:
    return ast.Insert(
        table,
        tuple(map(as_list if names else ungroup, rows)),
        keyword.type if keyword else None,
        names_of(names),
        is_keyword(verb, "UPSERT"),
        returning,
        span=span_of(verb),
    )


def _update(token: Token, table: Path, alias: Token | None, *clauses: Any) -> ast.Update:
    return ast.Update(table, optional_name(alias), *clauses, span=span_of(token))


def _returning(token: Token | None = None, *words: Token) -> ast.Returning | None:
    if token is None:
        return None
    scope, age = (words[0].type, words[1].type) if len(words) > 1 else ("ALL", None)
    return ast.Returning(scope, age, span=span_of(token))


def _key(partition: Any, *sort: ast.Attribute) -> ast.KeyDefinition:
    attributes = partition if isinstance(partition, tuple) else (partition,)
    return ast.KeyDefinition("PRIMARY", None, attributes, sort, span=attributes[0].span)


def build_index(
    kind: str, name: Token, key: ast.KeyDefinition, projection: Any
) -> ast.KeyDefinition:
    index = replace(key, kind=kind, name=name_of(name), span=span_of(name))
    if isinstance(projection, tuple):
        return replace(index, projection="INCLUDE", included=names_of(projection))
    return replace(index, projection="KEYS_ONLY") if is_keyword(projection, "KEYS") else index


def _attribute(name: Token, type_name: str | None, primary: Token | None = None) -> Node:
    attribute = ast.Attribute(name_of(name), type_name, span=span_of(name))
    return _key(attribute) if primary else attribute


def build_create_table(
    token: Token, quiet: Token | None, table: Path, *parts: Node
) -> ast.CreateTable:
    attributes = tuple(part for part in parts if isinstance(part, ast.Attribute))
    keys = tuple(part for part in parts if isinstance(part, ast.KeyDefinition))
    return ast.CreateTable(table, attributes, keys, bool(quiet), span=span_of(token))


def _create_index(token: Token, quiet: Token | None, name: Token, table: Path, *key: Any) -> Node:
    return ast.CreateIndex(
        table, build_index("GLOBAL", name, *key), bool(quiet), span=span_of(token)
    )


class StatementBuilder(ExpressionBuilder):
    start = rule(lambda statement: statement)
    explain = rule(lambda t, analyze, inner: ast.Explain(inner, bool(analyze), span=span_of(t)))
    control = rule(lambda token: ast.Control(token.type, span=span_of(token)))

    select = rule(build_select)
    column = rule(lambda expr, alias: ast.Column(expr, optional_name(alias), span=expr.span))
    source = rule(_source)
    cross_join = rule(lambda *parts: replace(parts[-1], after_comma=parts[0] == ","))
    join = rule(build_join)
    ordering = rule(_ordering)

    insert = rule(build_insert)
    insert_from = rule(lambda v, t, names, source, r: build_insert(v, t, names, None, (source,), r))
    rows = rule_with_groups(lambda *rows: rows)
    update = rule(_update)
    from_update = rule(lambda f, t, alias, where, acts, r: _update(f, t, alias, acts, where, r))
    delete = rule(
        lambda d, t, alias, *rest: ast.Delete(t, optional_name(alias), *rest, span=span_of(d))
    )
    table = rule(lambda first, *rest: Path(name_of(first), names_of(rest), span=span_of(first)))
    actions = rule(lambda *clauses: tuple(action for clause in clauses for action in clause))
    assignment = rule(lambda target, _, value: Action("SET", target, value, span=target.span))
    removal = rule(lambda target: Action("REMOVE", target, span=target.span))
    returning = rule(_returning)

    create_table = rule(build_create_table)
    create_index = rule(_create_index)
    drop_table = rule(lambda t, quiet, table: ast.DropTable(table, bool(quiet), span=span_of(t)))
    drop_index = rule(lambda _, q, n, t: ast.DropIndex(t, name_of(n), bool(q), span=span_of(n)))
    show_tables = rule(lambda token, _: ast.ShowTables(span=span_of(token)))
    show_create = rule(lambda token, _, table: ast.ShowCreateTable(table, span=span_of(token)))
    describe = rule(lambda token, table: ast.Describe(table, span=span_of(token)))
    attribute_definition = key_part = rule(_attribute)
    primary_key = rule(lambda *parts: parts[-1])
    index_definition = rule(lambda kind, *parts: build_index(kind.type, *parts))
    key = rule(_key)
    projection = rule(lambda _, what: what)
