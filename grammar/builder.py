"""Builds nodes as the parser reduces its rules, for both PartiQL grammars.

A rule without a callback in `Builder` becomes a Lark `Tree` that carries the rule's name, such as
`where`. `_node` puts its children in the field of that name, so most clauses need no code here.
Special forms become plain calls: `TRIM(LEADING 'x' FROM s)` is `ltrim(s, 'x')`.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple, get_origin, get_type_hints

from lark import Token, Tree
from msgspec.structs import replace

from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import NOWHERE, Expr, Node, Path, Span
from partiql.grammar.syntax_errors import (
    BAD_MEMBER,
    MAX_TREE_DEPTH,
    NEEDS_FROM,
    TRAILING,
    ParseError,
    span_of,
    too_deep,
)
from partiql.grammar.tokens import KEYWORDS, unquote

ClauseTree = Tree[Any]

_CONSTANTS: dict[str, dict[str, Any]] = {
    "TRUE": {"BOOL": True},
    "FALSE": {"BOOL": False},
    "NULL": {"NULL": True},
}
_VALUE_TOKENS = ("NAME", "QUOTED_NAME", "STRING")
_MAX_INDEX = 2**31 - 1
_MAX_DIGITS = 19
"""A longer run of digits is not given to `int`, which refuses thousands of them."""
_LONG_TYPES = {
    "DOUBLE PRECISION": "DOUBLE",
    "CHARACTER VARYING": "VARCHAR",
    "TIMESTAMP WITH TIME ZONE": "TIMESTAMPTZ",
    "TIMESTAMP WITHOUT TIME ZONE": "TIMESTAMP",
}
_UNSIZED_TYPES = ("NULL", "MISSING", "BOOL", "BOOLEAN", "STRING", "BLOB", "LIST", "STRUCT", "TUPLE")
_TRIMS = {"leading": "ltrim", "trailing": "rtrim", "both": "trim"}
_PGVECTOR_OPERATORS = {
    "<->": "l2_distance",
    "<=>": "cosine_distance",
    "<#>": "negative_inner_product",
}


class _Parenthesized(NamedTuple):
    """An expression in parentheses. To IN and VALUES, `(1)` is a list of one; to others it is 1."""

    expr: Expr
    span: Span


def _bare(child: Any) -> Any:
    return child.expr if type(child) is _Parenthesized else child


def _as_list(child: Any) -> Any:
    if type(child) is _Parenthesized and not isinstance(child.expr, ast.Query):
        return nodes.ListExpr((child.expr,), span=child.span)
    return _bare(child)


def _text_of(token: Token) -> str:
    """What a token stands for: a name or a string without its quotes, or a keyword in capitals."""
    if token.type in ("QUOTED_NAME", "STRING"):
        return unquote(token)
    return token.type if token.type in KEYWORDS else token.removeprefix("@")


def _string(text: str, span: Span) -> Expr:
    return nodes.Constant({"S": text}, span=span)


def _is_keyword(child: object, keyword: str) -> bool:
    return isinstance(child, Token) and child.type == keyword


def _misplaced(token: Token, hint: str) -> ParseError:
    return ParseError(TRAILING, span_of(token), hint)


@cache
def _field_types(kind: type[Node]) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {name: get_origin(hints[name]) or hints[name] for name in kind.__struct_fields__}


def _node(kind: Any, /, *children: Any, **fields: Any) -> Any:
    """A node with these `fields`, and with the others filled from the children of a rule.

    A clause fills the field of its name: a tuple with all its children, a bool with whether it has
    any, and any other field with its one child. A dict holds finished fields. The other children
    fill the remaining single-valued fields in order, but for keywords. The first gives the span.
    """
    types, unnamed = _field_types(kind), []
    fields = {name: t() for name, t in types.items() if t in (tuple, bool)} | fields
    for child in children:
        if isinstance(child, dict):
            fields |= child
        elif not isinstance(child, Tree):
            unnamed.append(child)
        elif types[name := str(child.data)] is tuple:
            fields[name] = (*fields[name], *map(_value, child.children))
        elif child.children:
            fields[name] = types[name] is bool or _value(child.children[0])
    if "span" not in fields:
        fields["span"] = span_of(unnamed[0]) if isinstance(unnamed[0], Token) else unnamed[0].span
    values = (_value(c) for c in unnamed if not isinstance(c, Token) or c.type in _VALUE_TOKENS)
    free = (name for name in types if name not in fields)
    return kind(**fields, **dict(zip(free, values, strict=False)))


def _value(child: Any) -> Any:
    return _text_of(child) if isinstance(child, Token) else _bare(child)


# Expressions


def _negated(negation: object, expr: Expr) -> Expr:
    return nodes.Not(expr, span=expr.span) if negation else expr


def _not(token: Token, operand: Expr) -> Expr:
    if isinstance(operand, nodes.Not):
        return nodes.Not(operand.operand, operand.times + 1, span=span_of(token))
    return nodes.Not(operand, span=span_of(token))


def _connective(kind: type[nodes.And | nodes.Or], *terms: Expr) -> Expr:
    flat = [part for term in terms for part in (term.terms if isinstance(term, kind) else (term,))]
    return kind(tuple(flat), span=terms[0].span)


def _compare(left: Expr, operator: Token, right: Expr) -> Expr:
    return nodes.Compare(operator.replace("!=", "<>"), left, right, span=left.span)


def _test(kind: type[Expr], operand: Expr, negation: object, *fields: Any) -> Expr:
    """A test that may have a NOT after its operand, as in `a NOT BETWEEN 1 AND 2`."""
    return _negated(negation, _node(kind, operand, *fields))


def _in(operand: Any, negation: Token | None, choices: Any) -> Expr:
    return _test(nodes.In, operand, negation, _as_list(choices))


def _like(operand: Expr, negation: Token | None, keyword: Token, *pattern_and_escape: Expr) -> Expr:
    ignores_case = {"ignores_case": keyword.type == "ILIKE"}
    return _test(nodes.Like, operand, negation, *pattern_and_escape, ignores_case)


def _matches(operand: Expr, operator: Token, pattern: Expr) -> Expr:
    test = nodes.Matches(operand, pattern, "*" in operator, span=operand.span)
    return _negated("!" in operator, test)


def _type(*tokens: Token) -> str:
    name = " ".join(token.upper() for token in tokens if token.type != "NUMBER")
    if tokens[-1].type == "NUMBER" and name in _UNSIZED_TYPES:
        raise _misplaced(tokens[-1], f"{name} takes no size.")
    sizes = ",".join(token for token in tokens if token.type == "NUMBER")
    return _LONG_TYPES.get(name, name) + (f"({sizes})" if sizes else "")


def _sign(token: Token, operand: Expr) -> Expr:
    if isinstance(operand, nodes.Literal) and operand.string is None:
        return replace(operand, sign="-" if (token == "-") != (operand.sign == "-") else "+")
    return nodes.Sign(str(token), operand, span=span_of(token))


def _step(base: Expr, step: nodes.Step, written: Expr) -> Expr:
    if not isinstance(base, Path):
        return nodes.Subscript(base, written, span=base.span)
    if len(base.steps) > MAX_TREE_DEPTH:
        raise too_deep(base.span)
    return Path(base.name, (*base.steps, step), span=base.span)


def _member(base: Expr, token: Token) -> Expr:
    if token.startswith("@"):
        raise ParseError(BAD_MEMBER, span_of(token))
    return _step(base, name := _text_of(token), _string(name, span_of(token)))


def _subscript(base: Expr, index: Expr) -> Expr:
    match index:
        case Path(name, ()):
            return _step(base, name, _string(name, index.span))
        case nodes.Literal(string=str(name)):
            return _step(base, name, index)
        case nodes.Literal(text, sign) if text.isdigit() and len(text) <= _MAX_DIGITS:
            if int(text) <= (0 if sign == "-" else _MAX_INDEX):
                return _step(base, int(text), index)
    return nodes.Subscript(base, index, span=base.span)


def _json_member(document: Expr, arrow: Token, path: Expr) -> Expr:
    name = "json_extract_string" if arrow == "->>" else "json_extract"
    return nodes.Call(name, (document, path), span=document.span)


def _constant(token: Token) -> Expr:
    value = _CONSTANTS.get(token.type) or {"B": bytes.fromhex(token[2:-1])}
    return nodes.Constant(value, span=span_of(token))


def _named_parameter(colon: Token, name: Token) -> Expr:
    return nodes.Parameter(_text_of(name), span=replace(span_of(colon), length=len(name) + 1))


def _map(token: Token, *parts: Expr) -> Expr:
    names = [
        _string(name.string, name.span)
        if isinstance(name, nodes.Literal) and name.string is not None
        else name
        for name in parts[::2]
    ]
    return nodes.MapExpr(tuple(names), parts[1::2], span=span_of(token))


def _case(token: Token, subject: Expr, branches: ClauseTree, otherwise: Expr) -> Expr:
    parts = tuple(map(_bare, branches.children))
    return nodes.Case(subject, parts[::2], parts[1::2], otherwise, span=span_of(token))


def _interval(token: Token, amount: Expr, unit: Token | None) -> Expr:
    if isinstance(amount, nodes.Literal):
        # A constant is the same on every run of the tree, so the binder may check it.
        text = amount.sign + amount.text if amount.string is None else amount.string
        amount = _string(text, amount.span)
    return nodes.IntervalLiteral(amount, unit.lower() if unit else "", span=span_of(token))


def _time_literal(kind: Token, *rest: Token) -> Expr:
    text, name = rest[-1], "TIMESTAMPTZ" if rest[0].type == "WITH" else kind.upper()
    return nodes.Cast(_string(unquote(text), span_of(text)), name, span=span_of(kind))


def _function(name: str, token: Token, *arguments: Expr) -> Expr:
    return nodes.Call(name, arguments, span=span_of(token))


def _call(name: Token, quantifier: Token | None, *parts: Expr | ClauseTree) -> Any:
    arguments = tuple(part for part in parts if isinstance(part, Expr))
    clauses = [part for part in parts if isinstance(part, Tree) and part.children]
    is_distinct = _is_keyword(quantifier, "DISTINCT")
    if quantifier and is_distinct and not arguments:
        raise ParseError("Unexpected term", span_of(quantifier))
    if sum(clause.data == "order_by" for clause in clauses) > 1:
        raise _misplaced(name, "ORDER BY goes inside the call or in WITHIN GROUP, not in both.")
    call: Expr = nodes.Call(_text_of(name).lower(), arguments, is_distinct, span=span_of(name))
    match call:
        case nodes.Call("position", (nodes.In(part, nodes.ListExpr((whole,)) | whole),)):
            call = _function("strpos", name, whole, part)
    return _node(ast.CallWithClauses, call, *clauses) if clauses else call


def _call_from(
    name: Token, side: Token | None, first: Expr | None, keyword: Token, second: Expr, *length: Expr
) -> Expr:
    """The standard's forms of SUBSTRING, TRIM and EXTRACT, as in `EXTRACT(year FROM t)`."""
    match name.lower(), first:
        case "substring" | "substr", Expr() if not side:
            if isinstance(second, nodes.Literal) and second.string is not None:
                hint = "Use regexp_extract(text, pattern, 1)."
                raise ParseError("SUBSTRING with a pattern is not supported", second.span, hint)
            return _function("substring", name, first, second, *length)
        case "trim", _ if not length:
            function = _TRIMS[side.lower() if side else "both"]
            return _function(function, name, second, *filter(None, [first]))
        case "extract", Path(part, ()) | nodes.Literal(part) if not (side or length):
            return _function("date_part", name, _string(part.strip("'"), span_of(name)), second)
    raise _misplaced(keyword, f"{name} takes its arguments between commas.")


def _call_placing(name: Token, whole: Expr, keyword: Token, *arguments: Expr) -> Expr:
    if name.lower() != "overlay":
        raise _misplaced(keyword, "PLACING belongs to OVERLAY.")
    return _function("overlay", name, whole, *arguments)


def _call_as(name: Token, operand: Expr, type_name: str) -> Expr:
    if name.lower() not in ("try_cast", "safe_cast"):
        raise _misplaced(name, "Only CAST and TRY_CAST take AS and a type.")
    return nodes.Cast(operand, type_name, True, span=span_of(name))


# Queries


def _select(*parts: Any) -> Any:
    select = _node(ast.Select, *parts)
    if not select.sources and select.columns[0].expr == nodes.Star():
        raise ParseError(NEEDS_FROM, select.columns[0].span)
    return select


def _pivot(token: Token, value: Expr, name: Expr, *clauses: Any) -> Node:
    pair = ast.Column(nodes.ListExpr((name, value), span=value.span), span=value.span)
    pairs = _node(ast.Select, token, *clauses, columns=(pair,), value=True)
    return ast.Pivot(pairs, span=pairs.span)


def _changed_star(star: Expr, keyword: Token, *changes: Any) -> Any:
    if not isinstance(star, nodes.Star):
        raise _misplaced(keyword, f"{keyword.type} follows * or alias.*.")
    return _node(ast.Column, star, *changes)


def _group_by(*keys: ast.Column) -> dict[str, Any]:
    return {"group_by": tuple(k.expr for k in keys), "group_names": tuple(k.alias for k in keys)}


def _ordering(expr: Expr, direction: Token | None, nulls: Token | None = None) -> Node:
    nulls_first = None if nulls is None else nulls.type == "FIRST"
    return ast.Ordering(expr, _is_keyword(direction, "DESC"), nulls_first, span=expr.span)


def _limits(*row_counts: ClauseTree) -> dict[str, Expr]:
    """LIMIT or FETCH, and OFFSET, in either order."""
    fields: dict[str, Any] = {}
    for keyword, count in (clause.children for clause in row_counts):
        assert isinstance(keyword, Token)
        if (name := "offset" if keyword.type == "OFFSET" else "limit") in fields:
            raise _misplaced(keyword, "A query has one LIMIT and one OFFSET.")
        if not isinstance(_bare(count), Expr):
            # As in PostgreSQL, LIMIT ALL is LIMIT NULL, and FETCH FIRST ROW ONLY is LIMIT 1.
            count = nodes.Constant({"NULL": True} if count else {"N": "1"}, span=span_of(keyword))
        fields[name] = _bare(count)
    return fields


def _compound(first: Any, *steps: Sequence[Any]) -> Any:
    """INTERSECT binds tighter than UNION and EXCEPT. A last ORDER BY or LIMIT covers the whole."""
    terms, ending = [(None, None, first)], _ending(first)
    for operator, quantifier, operand, *clauses in steps:
        if any(ending.values()):
            hint = "Put a query with its own ORDER BY or LIMIT in parentheses."
            raise _misplaced(operator, hint)
        # The parser gave the last SELECT the clauses that follow it.
        ending = _ending(_node(ast.Select, operator, *clauses, columns=()) if clauses else operand)
        if isinstance(operand, ast.Select):
            operand = replace(operand, order_by=(), limit=None, offset=None)
        step = operator, quantifier, operand
        if operator.type == "INTERSECT":
            terms[-1] = *terms[-1][:2], _combine(terms[-1][2], step)
        else:
            terms.append(step)
    return replace(reduce(_combine, terms[1:], terms[0][2]), **ending)


def _ending(query: Any) -> dict[str, Any]:
    names = ("order_by", "limit", "offset") if isinstance(query, ast.Select) else ()
    return {name: getattr(query, name) for name in names}


def _combine(left: Any, step: Sequence[Any]) -> Node:
    """A run such as `a UNION b UNION c` is one node, so that a long run makes no deep tree."""
    operator, quantifier, right = step
    kind = operator.type, _is_keyword(quantifier, "ALL")
    is_run = isinstance(left, ast.SetOperation) and (left.operator, left.keeps_duplicates) == kind
    earlier = left.operands if is_run else (_bare(left),)
    return ast.SetOperation(*kind, (*earlier, _bare(right)), span=span_of(operator))


def _frame(unit: Token, start: ast.FrameBound, end: ast.FrameBound | None = None) -> Node:
    return ast.Frame(unit.type, start, end or ast.FrameBound("CURRENT ROW"), span=span_of(unit))


def _frame_bound(offset: Expr | Token, side: Token) -> Node:
    if isinstance(offset, Token):
        return ast.FrameBound("CURRENT ROW", span=span_of(offset))
    if isinstance(offset, Path) and offset.name.upper() == "UNBOUNDED":
        return ast.FrameBound(f"UNBOUNDED {side.type}", span=offset.span)
    return ast.FrameBound(side.type, offset, span=offset.span)


# Writes and definitions


def _insert(*parts: Any) -> Any:
    verb = [part for part in parts if isinstance(part, Token)][-1]
    insert = _node(ast.Insert, *parts, upsert=verb.type in ("UPSERT", "REPLACE"))
    if insert.upsert and insert.on_conflict:
        hint = "ON CONFLICT goes with INSERT; an UPSERT has none."
        raise ParseError(TRAILING, insert.on_conflict.span, hint)
    if verb.type == "IGNORE" and not insert.on_conflict:
        insert = replace(insert, on_conflict=ast.OnConflict(span=span_of(verb)))
    return replace(insert, rows=tuple(map(_as_list if insert.names else _bare, insert.rows)))


def _table(*names: Token) -> Path:
    return Path(_text_of(names[0]), tuple(map(_text_of, names[1:])), span=span_of(names[0]))


def _create_table(*parts: Any) -> Any:
    attributes = tuple(part for part in parts if isinstance(part, ast.Attribute))
    keys = tuple(part for part in parts if isinstance(part, ast.KeyDefinition))
    rest = [part for part in parts if isinstance(part, Token | Tree | Path)]
    table = _node(ast.CreateTable, *rest, attributes=attributes, keys=keys)
    is_filled = isinstance(parts[-1], ast.Query)
    return ast.CreateTableAs(table, parts[-1], span=table.span) if is_filled else table


def _attribute_definition(name: Token, type_name: str, primary: Token | None) -> Any:
    attribute = _node(ast.Attribute, name, type_name)
    return _key(Tree("partition", [attribute])) if primary else attribute


def _key(partition: ClauseTree, *sort: ClauseTree) -> Any:
    first = _value(partition.children[0])
    return _node(ast.KeyDefinition, partition, *sort, kind="PRIMARY", name=None, span=first.span)


def _vector_key(
    name: Token, size: Token | None, distance: Token | None, *clauses: ClauseTree
) -> Any:
    hint = f"Write it as ({name} VECTOR(768)) USING COSINE, EUCLIDEAN or DOT_PRODUCT."
    if not (size and size.isdigit() and len(size) <= _MAX_DIGITS):
        raise _misplaced(size or name, hint)
    if not (distance and distance.upper() in ("COSINE", "EUCLIDEAN", "DOT_PRODUCT")):
        raise _misplaced(distance or name, hint)
    search = {"attribute": _text_of(name), "dimensions": int(size), "distance": distance.upper()}
    return _node(ast.VectorDefinition, search, *clauses, kind="VECTOR", name=None, span=NOWHERE)


def _index(kind: str, name: Token, key: ast.KeyDefinition, projection: Any) -> ast.KeyDefinition:
    index = replace(key, kind=kind, name=_text_of(name), span=span_of(name))
    if not projection or projection.children[0].type == "ALL":
        return index
    if projection.children[0].type == "KEYS":
        return replace(index, projection="KEYS_ONLY")
    return replace(index, projection="INCLUDE", included=tuple(map(_text_of, projection.children)))


def _create_index(token: Token, if_not_exists: object, name: Token, table: Path, *key: Any) -> Node:
    index = _index("VECTOR" if key[0].kind == "VECTOR" else "GLOBAL", name, *key)
    return ast.CreateIndex(table, index, bool(if_not_exists), span=span_of(token))


def _drop_index(if_exists: object, name: Token, table: Path) -> Node:
    return ast.DropIndex(table, _text_of(name), bool(if_exists), span=span_of(name))


def _attach(location: Token, name: Token, option: Token | None) -> Node:
    if option and option.upper() != "READ_ONLY":
        raise _misplaced(option, "The only option of ATTACH is READ_ONLY.")
    return ast.Attach(unquote(location), _text_of(name), bool(option), span=span_of(name))


def _rule(build: Callable[..., Any], *first: Any) -> Any:
    """The callback that Lark looks up: `build(*first, *children)`, without their parentheses."""
    return staticmethod(lambda children: build(*first, *map(_bare, children)))


def _rule_with_parentheses(build: Callable[..., Any]) -> Any:
    return staticmethod(lambda children: build(*children))


class Builder:
    """The callbacks, by the name of their rule or alias in the grammar."""

    start = _rule(lambda statement: statement)
    keyword_as_name = _rule(lambda token: token.update("NAME"))

    parenthesized = _rule(lambda token, expr: _Parenthesized(expr, span_of(token)))
    or_ = _rule(_connective, nodes.Or)
    and_ = _rule(_connective, nodes.And)
    not_ = _rule(_not)
    compare = _rule(_compare)
    between = _rule(_test, nodes.Between)
    in_ = _rule_with_parentheses(_in)
    like = _rule(_like)
    matches = _rule(_matches)
    is_ = _rule(_test, nodes.Is)
    is_truth = _rule(lambda a, negation, truth: _test(nodes.Same, a, negation, _constant(truth)))
    is_distinct = _rule(lambda a, negation, b: _test(nodes.Same, a, not negation, b))
    type = _rule(_type)
    arithmetic = _rule(lambda a, token, b: nodes.Arithmetic(str(token), a, b, span=a.span))
    distance = _rule(lambda a, sign, b: nodes.Call(_PGVECTOR_OPERATORS[sign], (a, b), span=a.span))
    at_time_zone = _rule(lambda time, at, *rest: _function("timezone", at, rest[-1], time))
    sign = _rule(_sign)
    attribute = _rule(lambda token: Path(_text_of(token), span=span_of(token)))
    member = _rule(_member)
    subscript = _rule(_subscript)
    json_member = _rule(_json_member)
    star = _rule(_node, nodes.Star)
    wildcard = _rule(lambda base, token: nodes.Star(base, span=span_of(token)))
    list_wildcard = _rule(lambda base, token: nodes.Star(base, True, span=span_of(token)))
    literal = _rule(lambda token: nodes.Literal(str(token), span=span_of(token)))
    constant = _rule(_constant)
    missing = _rule(_node, nodes.Missing)
    ion = _rule(lambda token: nodes.IonLiteral(token[1:-1], span=span_of(token)))
    parameter = _rule(lambda token: nodes.Parameter(span=span_of(token)))
    named_parameter = _rule(_named_parameter)
    list_ = _rule(lambda token, *members: nodes.ListExpr(members, span=span_of(token)))
    bag = _rule(lambda token, *members: nodes.BagExpr(members, span=span_of(token)))
    map_ = _rule(_map)
    cast = postfix_cast = _rule(_node, nodes.Cast)
    case = _rule(_case)
    interval = _rule(_interval)
    time_literal = _rule(_time_literal)
    niladic = _rule(lambda token: _function(token.lower(), token))
    call = _rule(_call)
    call_from = _rule(_call_from)
    call_placing = _rule(_call_placing)
    call_as = _rule(_call_as)
    option = _rule(lambda n, value: nodes.Option(_text_of(n).lower(), value, span=span_of(n)))

    select = _rule(_select)
    pivot = _rule(_pivot)
    column = _rule(_node, ast.Column)
    changed_star = _rule(_changed_star)
    source = _rule(_node, ast.From)
    inner_join = _rule(lambda: {"join": "INNER"})
    group_by = _rule(_group_by)
    grouping_sets = _rule(_function, "grouping sets")
    ordering = _rule(_ordering)
    order_by_all = _rule(lambda all_, way: _ordering(nodes.Star(span=span_of(all_)), way))
    limits = _rule(_limits)
    window = _rule(_node, ast.Window)
    named_window = _rule(lambda name, window: replace(window, name=_text_of(name)))
    frame_extent = _rule(_frame)
    frame_bound = _rule(_frame_bound)
    values = _rule_with_parentheses(
        lambda token, *rows: ast.Values(tuple(map(_as_list, rows)), span=span_of(token))
    )
    compound = _rule_with_parentheses(_compound)
    set_operand = tuple
    with_ = _rule(_node, ast.With)
    common_table = _rule(_node, ast.CommonTable)
    summarize = _rule(_node, ast.Summarize)

    insert = _rule(_insert)
    inserted = _rule_with_parentheses(lambda word, *rows: {"keyword": word.type, "rows": rows})
    inserted_source = _rule(lambda source: {"keyword": None, "rows": (source,)})
    conflict_action = _rule(_node, ast.OnConflict)
    update = _rule(_node, ast.Update)
    assignment = _rule(partial(_node, verb="SET"), nodes.Action)
    removal = _rule(partial(_node, verb="REMOVE"), nodes.Action)
    delete = _rule(_node, ast.Delete)
    returned = _rule(_node, ast.Returning)
    truncate = _rule(_node, ast.Truncate)
    table = _rule(_table)

    explain = _rule(_node, ast.Explain)
    control = _rule(lambda token: ast.Control(token.type, span=span_of(token)))
    copy = _rule(_node, ast.Copy)
    create_table = _rule(_create_table)
    like_table = _rule(lambda table: Tree("like", [table]))
    attribute_definition = _rule(_attribute_definition)
    index_definition = _rule(lambda kind, *parts: _index(kind.type, *parts))
    key = _rule(_key)
    key_part = _rule(_node, ast.Attribute)
    vector_key = _rule(_vector_key)
    create_index = _rule(_create_index)
    create_view = _rule(_node, ast.CreateView)
    alter_table = _rule(_node, ast.AlterTable)
    drop_table = _rule(_node, ast.DropTable)
    drop_index = _rule(_drop_index)
    drop_view = _rule(_node, ast.DropView)
    show_tables = _rule(_node, ast.ShowTables)
    show_create_table = _rule(_node, ast.ShowCreateTable)
    describe = _rule(_node, ast.Describe)
    attach = _rule(_attach)
    detach = _rule(_node, ast.Detach)
