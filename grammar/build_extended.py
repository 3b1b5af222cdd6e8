"""Builds the nodes of the extended dialect's own syntax. Special forms become plain calls."""

from __future__ import annotations

from typing import Any

from lark import Token
from msgspec.structs import replace

from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.build_expressions import (
    as_list,
    build_call,
    build_constant,
    name_of,
    negated,
    rule,
    rule_with_groups,
    ungroup,
)
from partiql.grammar.build_statements import (
    StatementBuilder,
    build_create_table,
    build_index,
    build_insert,
    build_join,
    build_select,
    is_keyword,
    names_of,
    optional_name,
)
from partiql.grammar.nodes import Expr, Node, Path
from partiql.grammar.syntax_errors import TRAILING, ParseError, span_of
from partiql.grammar.tokens import unquote

_TRIMS = {"leading": "ltrim", "trailing": "rtrim", "both": "trim"}
_MOST_DIGITS = 18
# These are pgvector's.
_DISTANCE_OPERATORS = {
    "<->": "l2_distance",
    "<=>": "cosine_distance",
    "<#>": "negative_inner_product",
}


def _misplaced(span: nodes.Span, hint: str) -> ParseError:
    return ParseError(TRAILING, span, hint)


def _text(content: str, span: nodes.Span) -> Expr:
    return nodes.Constant({"S": content}, span=span)


def _select(
    token: Token, quantifier: tuple[Any, ...], value: Token | None, columns: Any, clauses: Any
) -> ast.Select:
    sources, lets, where, keys, group_as, having, windows, qualify, sample, *rest = clauses
    order_by, limits = rest
    by_all = bool(keys) and isinstance(keys[0], Token)
    keys = () if by_all else keys
    select = build_select(
        token,
        next(iter(quantifier), None) if len(quantifier) < 2 else None,
        value,
        columns,
        *(sources, where, tuple(key.expr for key in keys), having, order_by, *limits),
    )
    return replace(
        select,
        distinct_on=quantifier[1:],
        lets=lets,
        group_names=tuple(key.alias for key in keys),
        group_by_all=by_all,
        group_as=name_of(group_as[0]) if group_as else None,
        windows=windows,
        qualify=qualify[0] if qualify else None,
        sample=sample[0] if sample else None,
        sample_is_percent=bool(sample and sample[1] and sample[1].type in ("PERCENT", "PER_CENT")),
    )


def _pivot(token: Token, value: Expr, name: Expr, clauses: Any) -> Node:
    pair = ast.Column(nodes.ListExpr((name, value), span=value.span), span=value.span)
    return ast.Pivot(_select(token, (), token, (pair,), clauses), span=span_of(token))


def _changed_star(star: Expr, *changes: tuple[Any, ...]) -> ast.Column:
    if not isinstance(star, nodes.Star):
        raise _misplaced(span_of(changes[0][0]), f"{changes[0][0].upper()} follows * or alias.*.")
    excluded: list[str] = []
    replaced: list[ast.Column] = []
    for keyword, *parts in changes:
        if keyword.type == "REPLACE":
            replaced += parts
        else:
            excluded += names_of(parts[0] if isinstance(parts[0], tuple) else tuple(parts))
    return ast.Column(star, None, tuple(excluded), tuple(replaced), span=star.span)


def _source(*parts: Any) -> ast.From:
    source, (alias, names), position = parts[-3], parts[-2] or (None, None), parts[-1]
    return ast.From(
        source,
        optional_name(alias),
        optional_name(position),
        names=names_of(names),
        span=source.span,
    )


def _unpivot(_: Token, source: Expr, alias: Token | None, position: Token | None) -> ast.From:
    return replace(_source(source, (alias, None), position), unpivot=True)


def _limits(*clauses: tuple[Any, ...]) -> tuple[Expr | None, Expr | None]:
    found: dict[bool, Expr] = {}
    for keyword, count, *_ in clauses:
        if (is_offset := keyword.type == "OFFSET") in found:
            raise _misplaced(span_of(keyword), "A query has one LIMIT and one OFFSET.")
        # LIMIT ALL is LIMIT NULL, as in PostgreSQL.
        unlimited = nodes.Constant({"NULL": True}, span=span_of(keyword))
        found[is_offset] = unlimited if isinstance(count, Token) else count
    return found.get(False), found.get(True)


def _fetch(token: Token, _: Token, count: Expr | None, *rest: Token) -> tuple[Token, Expr]:
    return token, count or nodes.Constant({"N": "1"}, span=span_of(token))


def _compound(first: Any, *later: tuple[Any, ...]) -> ast.Query:
    """INTERSECT binds tighter than the others, and a last ORDER BY or LIMIT covers all."""
    operands = [first, *(entry[1] for entry in later)]
    tail: dict[str, Any] = {}
    for number, operand in enumerate(operands):
        if tail:
            hint = "Put a query with its own ORDER BY or LIMIT in parentheses."
            raise _misplaced(span_of(later[number - 1][0][0]), hint)
        if isinstance(operand, ast.Select):
            order_by, limit, offset = operand.order_by, operand.limit, operand.offset
            operands[number] = replace(operand, order_by=(), limit=None, offset=None)
        else:
            order_by, (limit, offset) = (
                later[number - 1][2:]
                if number and len(later[number - 1]) > 2
                else ((), (None, None))
            )
        if order_by or limit or offset:
            tail = {"order_by": order_by, "limit": limit, "offset": offset}

    made: set[int] = set()

    def combine(left: Any, operator: tuple[Token, Token | None], right: Any) -> ast.SetOperation:
        kind = operator[0].type, is_keyword(operator[1], "ALL")
        is_run = id(left) in made and (left.operator, left.keeps_duplicates) == kind
        members = (*left.operands, right) if is_run else (left, right)
        combined = ast.SetOperation(*kind, members, span=span_of(operator[0]))
        made.discard(id(left))
        made.add(id(combined))
        return combined

    terms, between = [ungroup(operands[0])], []
    for (operator, *_), operand in zip(later, map(ungroup, operands[1:]), strict=True):
        if operator[0].type == "INTERSECT":
            terms[-1] = combine(terms[-1], operator, operand)
        else:
            terms.append(operand)
            between.append(operator)
    whole = terms[0]
    for operator, term in zip(between, terms[1:], strict=True):
        whole = combine(whole, operator, term)
    return replace(whole, **tail)  # type: ignore[no-any-return]


def _with(clause: tuple[Any, ...], body: Node) -> Node:
    token, recursive, *tables = clause
    return ast.With(tuple(tables), bool(recursive), body, span=span_of(token))


def _cte(name: Token, names: Any, *rest: Any) -> Node:
    return ast.CommonTable(name_of(name), names_of(names), rest[-1], span=span_of(name))


def _window(token: Token, base: Token | None, partition: Any, order_by: Any, frame: Any) -> Node:
    return ast.Window(optional_name(base), partition, order_by, frame, span=span_of(token))


def _frame(unit: Token | None = None, *bounds: Any) -> Node | None:
    if unit is None:
        return None
    start, end = bounds[1:] if len(bounds) > 1 else (bounds[0], ast.FrameBound("CURRENT ROW"))
    return ast.Frame(unit.type, start, end, span=span_of(unit))


def _frame_bound(offset: Expr | Token, side: Token) -> Node:
    if isinstance(offset, Token):
        return ast.FrameBound("CURRENT ROW", span=span_of(offset))
    if isinstance(offset, Path) and offset.name.upper() == "UNBOUNDED":
        return ast.FrameBound(f"UNBOUNDED {side.type}", span=offset.span)
    return ast.FrameBound(side.type, offset, span=offset.span)


def _insert(verb: tuple[Token, ...], table: Path, alias: Token | None, *clauses: Any) -> Node:
    names, keyword, rows, on_conflict, returning = clauses
    insert = build_insert(verb[0], table, names, keyword, rows, returning)
    if is_keyword(verb[-1], "IGNORE"):
        on_conflict = on_conflict or ast.OnConflict(span=span_of(verb[-1]))
    upsert = insert.upsert or is_keyword(verb[-1], "REPLACE")
    if upsert and on_conflict:
        raise _misplaced(on_conflict.span, "ON CONFLICT goes with INSERT; an UPSERT has none.")
    return replace(insert, upsert=upsert, on_conflict=on_conflict, alias=optional_name(alias))


def _on_conflict(token: Token | None = None, names: Any = None, *rest: Any) -> Node | None:
    return token and ast.OnConflict(names_of(names), *rest[2:], span=span_of(token))  # type: ignore[return-value]


def _update(token: Token, table: Path, alias: Token | None, *clauses: Any) -> Node:
    actions, sources, where, limit, returning = clauses
    name = optional_name(alias)
    return ast.Update(table, name, actions, where, returning, sources, *limit, span=span_of(token))


def _delete(token: Token, table: Path, alias: Token | None, *clauses: Any) -> Node:
    sources, where, limit, returning = clauses
    name = optional_name(alias)
    return ast.Delete(table, name, where, returning, sources, *limit, span=span_of(token))


def _create_table_as(token: Token, quiet: Any, table: Path, shape: Any, query: ast.Query) -> Node:
    definition = build_create_table(token, quiet, table, *shape)
    return ast.CreateTableAs(definition, query, span=span_of(token))


def _create_temp_table(token: Token, _: Token, quiet: Any, table: Path, *rest: Any) -> Node:
    shape, query = rest
    definition = replace(build_create_table(token, quiet, table, *shape), is_temporary=True)
    return ast.CreateTableAs(definition, query, span=span_of(token)) if query else definition


def _create_table_like(token: Token, temp: Any, quiet: Any, table: Path, *rest: Any) -> Node:
    return replace(build_create_table(token, quiet, table), is_temporary=bool(temp), like=rest[-1])


def _create_view(token: Token, replaces: Token | None, *rest: Any) -> Node:
    quiet, name, names, query = rest[-4:]
    fields = name_of(name), names_of(names), query, bool(quiet), bool(replaces)
    return ast.CreateView(*fields, span=span_of(name))


def _attach(token: Token, location: Token, name: Token, option: Token | None) -> Node:
    if option and option.upper() != "READ_ONLY":
        raise _misplaced(span_of(option), "The only option of ATTACH is READ_ONLY.")
    return ast.Attach(unquote(location), name_of(name), bool(option), span=span_of(name))


def _option(name: Token, _: Token, value: Expr) -> Expr:
    return nodes.Option(name_of(name).lower(), value, span=span_of(name))


def _matches(operand: Expr, operator: Token, pattern: Expr) -> Expr:
    test = nodes.Matches(operand, pattern, "*" in operator, span=operand.span)
    return negated(operator if "!" in operator else None, test)


def _json_member(document: Expr, arrow: Token, path: Expr) -> Expr:
    name = "json_extract_string" if arrow == "->>" else "json_extract"
    return nodes.Call(name, (document, path), span=document.span)


def _vector_key(
    name: Token, size: Token | None, _: Any, distance: Token | None, partition: Any, filters: Any
) -> ast.VectorDefinition:
    hint = f"Write it as ({name} VECTOR(768)) USING COSINE, EUCLIDEAN or DOT_PRODUCT."
    if not (size and size.isdigit() and len(size) < _MOST_DIGITS):
        raise _misplaced(span_of(size or name), hint)
    if not (distance and distance.upper() in ("COSINE", "EUCLIDEAN", "DOT_PRODUCT")):
        raise _misplaced(span_of(distance or name), hint)
    return ast.VectorDefinition(
        "VECTOR",
        None,
        next(iter(partition), ()),
        attribute=name_of(name),
        dimensions=int(size),
        distance=distance.upper(),
        filters=next(iter(filters), ()),
    )


def _create_vector_index(
    token: Token, _: Token, quiet: Token | None, name: Token, table: Path, *key: Any
) -> Node:
    index = build_index("VECTOR", name, *key)
    return ast.CreateIndex(table, index, bool(quiet), span=span_of(token))


def _distance(left: Expr, operator: Token, right: Expr) -> Expr:
    return nodes.Call(_DISTANCE_OPERATORS[operator], (left, right), span=left.span)


def _call(name: Token, quantifier: Token | None, *arguments: Expr) -> Expr:
    call = build_call(name, quantifier if is_keyword(quantifier, "DISTINCT") else None, *arguments)
    match call:
        case nodes.Call("position", (nodes.In(part, nodes.ListExpr((whole,)) | whole),)):
            return nodes.Call("strpos", (whole, part), span=call.span)
    return call


def _ordered_call(name: Token, quantifier: Any, arguments: Any, order_by: Any, nulls: Any) -> Expr:
    call = _call(name, quantifier, *arguments)
    if not (order_by or nulls):
        return call
    return ast.CallWithClauses(call, order_by, ignore_nulls=bool(nulls), span=call.span)


def _call_with_clauses(call: Any, within: Any, condition: Any, over: Any) -> Expr:
    if not (within or condition or over):
        return call  # type: ignore[no-any-return]
    whole = (
        call if isinstance(call, ast.CallWithClauses) else ast.CallWithClauses(call, span=call.span)
    )
    window = over[0] if over else None
    if isinstance(window, Token):
        window = ast.Window(name_of(window), span=span_of(window))
    return replace(
        whole,
        order_by=within[0] if within else whole.order_by,
        within_group=bool(within),
        filter=condition[0] if condition else None,
        over=window,
    )


def _call_from(name: Token, side: Token | None, first: Expr | None, *rest: Any) -> Expr:
    """The standard's forms of SUBSTRING, TRIM and EXTRACT."""
    keyword, second, length = rest
    span = span_of(name)
    match name.lower(), first:
        case "substring" | "substr", Expr() if not side:
            if isinstance(second, nodes.Literal) and second.text[0] == "'":
                hint = "Use regexp_extract(text, pattern, 1)."
                raise ParseError("SUBSTRING with a pattern is not supported", second.span, hint)
            return nodes.Call("substring", (first, second, *length), span=span)
        case "trim", _ if not length:
            function = _TRIMS[side.lower() if side else "both"]
            return nodes.Call(function, (second, first) if first else (second,), span=span)
        case "extract", Path(part, ()) | nodes.Literal(part) if not (side or length):
            return nodes.Call("date_part", (_text(part.strip("'"), span), second), span=span)
    raise _misplaced(span_of(keyword), f"{name} takes its arguments between commas.")


def _call_placing(name: Token, whole: Expr, keyword: Token, part: Expr, *rest: Any) -> Expr:
    if name.lower() != "overlay":
        raise _misplaced(span_of(keyword), "PLACING belongs to OVERLAY.")
    return nodes.Call("overlay", (whole, part, rest[1], *rest[2]), span=span_of(name))


def _call_as(name: Token, operand: Expr, type_name: str) -> Expr:
    if name.lower() not in ("try_cast", "safe_cast"):
        raise _misplaced(span_of(name), "Only CAST and TRY_CAST take AS and a type.")
    return nodes.Cast(operand, type_name, True, span=span_of(name))


def _interval(token: Token, amount: Expr, unit: Token | None) -> Expr:
    if isinstance(amount, nodes.Literal):
        # As a part of the tree, and no slot, so that the binder may look at it.
        content = unquote(amount.text) if amount.text[0] == "'" else amount.sign + amount.text
        amount = _text(content, amount.span)
    return nodes.Interval(amount, unit.lower() if unit else "", span=span_of(token))


def _time_literal(kind: Token, *rest: Token) -> Expr:
    text, name = rest[-1], "TIMESTAMPTZ" if is_keyword(rest[0], "WITH") else kind.upper()
    return nodes.Cast(_text(unquote(text), span_of(text)), name, span=span_of(kind))


def _is_distinct(left: Expr, negation: Token | None, keyword: Token, right: Expr) -> Expr:
    return negated(None if negation else keyword, nodes.Same(left, right, span=left.span))


def _is_truth(left: Expr, negation: Token | None, truth: Token) -> Expr:
    return negated(negation, nodes.Same(left, build_constant(truth), span=left.span))


def _named_parameter(colon: Token, name: Token) -> Expr:
    span = replace(span_of(colon), length=len(name) + 1)
    return nodes.Parameter(name_of(name), span=span)


class ExtendedBuilder(StatementBuilder):
    after_keyword = rule(lambda *children: children[1:])
    one_inside = rule(lambda _, inner: inner)

    summarize = rule(
        lambda t, source, where, by, limits: ast.Summarize(
            source, where, by, limits[0], span=span_of(t)
        )
    )
    shape = rule(lambda *parts: tuple(part for part in parts if isinstance(part, Node)))
    create_table_as = rule(_create_table_as)
    create_temp_table = rule(_create_temp_table)
    create_table_like = rule(_create_table_like)
    create_view = rule(_create_view)
    drop_view = rule(lambda t, _, quiet, n: ast.DropView(name_of(n), bool(quiet), span=span_of(n)))
    alter_table = rule(lambda t, table, *settings: ast.AlterTable(table, settings, span=span_of(t)))
    attach = rule(_attach)
    detach = rule(lambda _, name: ast.Detach(name_of(name), span=span_of(name)))
    truncate = rule(lambda token, table: ast.Truncate(table, span=span_of(token)))
    copy = rule(lambda t, what, _, to, more: ast.Copy(what, unquote(to), more, span=span_of(t)))
    option = rule(_option)
    create_vector_index = rule(_create_vector_index)
    vector_index_definition = rule(lambda _, *parts: build_index("VECTOR", *parts))
    vector_key = rule(_vector_key)
    distance = rule(_distance)

    with_ = rule(_with)
    with_clause = set_operator = rule(lambda *parts: parts)
    cte = rule(_cte)
    values = rule(lambda token, rows: ast.Values(tuple(map(as_list, rows)), span=span_of(token)))
    compound = rule_with_groups(_compound)
    set_operand = rule_with_groups(lambda *parts: parts)

    select = rule(_select)
    pivot = rule(_pivot)
    column = rule(lambda expr, alias=None: ast.Column(expr, optional_name(alias), span=expr.span))
    changed_star = rule(_changed_star)
    source = rule(_source)
    unpivot = rule(_unpivot)
    join_using = rule(
        lambda kind, s, _, names: replace(build_join(kind, s, None), using=names_of(names))
    )
    kind_of_cross_join = rule(lambda kind, _, __, source: build_join(kind, source, None))
    named_window = rule(lambda name, window: replace(window, name=name_of(name)))
    order_by_all = rule(
        lambda t, way: ast.Ordering(nodes.Star(span=span_of(t)), is_keyword(way, "DESC"))
    )
    grouping_sets = rule(lambda t, _, *sets: nodes.Call("grouping sets", sets, span=span_of(t)))
    sample = rule(lambda *parts: parts[2:])
    limits = rule(_limits)
    fetch = rule(_fetch)
    window = rule(_window)
    frame = rule(_frame)
    frame_bound = rule(_frame_bound)

    insert = rule(_insert)
    insert_from = rule(
        lambda v, t, alias, names, source, *rest: _insert(
            v, t, alias, names, None, (source,), *rest
        )
    )
    on_conflict = rule(_on_conflict)
    update = rule(_update)
    delete = rule(_delete)
    returning_columns = rule(
        lambda t, *columns: ast.Returning("ALL", None, columns, span=span_of(t))
    )

    matches = rule(_matches)
    json_member = rule(_json_member)
    is_truth = rule(_is_truth)
    is_distinct = rule(_is_distinct)
    at_time_zone = rule(
        lambda x, at, _, __, zone: nodes.Call("timezone", (zone, x), span=span_of(at))
    )
    postfix_cast = rule(lambda operand, to: nodes.Cast(operand, to, span=operand.span))
    niladic = rule(lambda token: nodes.Call(token.lower(), (), span=span_of(token)))
    time_literal = rule(_time_literal)
    interval = rule(_interval)
    named_parameter = rule(_named_parameter)
    call = rule(_call)
    ordered_call = rule(_ordered_call)
    call_with_clauses = rule(_call_with_clauses)
    call_from = rule(_call_from)
    call_placing = rule(_call_placing)
    call_as = rule(_call_as)
