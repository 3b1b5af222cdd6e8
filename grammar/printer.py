"""Prints values, expressions and statements as PartiQL text that parses back to them."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Action, Expr, Node
from partiql.grammar.tokens import quote_name, quote_string

_OR, _AND, _NOT, _PREDICATE, _SUM, _ADDITION, _PRODUCT, _SIGN, _TERM = range(9)

BoundValues = Sequence[dict[str, Any] | None]

TYPE_NOUNS = {
    "S": "string",
    "N": "number",
    "B": "binary",
    "BOOL": "boolean",
    "NULL": "null",
    "L": "list",
    "M": "map",
    "SS": "string set",
    "NS": "number set",
    "BS": "binary set",
}
"""What messages and the shell call each of DynamoDB's types."""


def value_to_sql(value: dict[str, Any]) -> str:
    """A value in DynamoDB's JSON form as a literal. Binary needs the extended dialect."""
    ((tag, content),) = value.items()
    match tag:
        case "S":
            return quote_string(content)
        case "N":
            return str(content)
        case "B":
            return f"x'{content.hex()}'"
        case "BOOL":
            return "true" if content else "false"
        case "NULL":
            return "NULL"
        case "L":
            return f"[{', '.join(map(value_to_sql, content))}]"
        case "M":
            pairs = (f"{quote_string(name)}: {value_to_sql(v)}" for name, v in content.items())
            return f"{{{', '.join(pairs)}}}"
    return f"<<{', '.join(value_to_sql({tag[0]: member}) for member in content)}>>"


def to_sql(expr: Node, args: BoundValues = (), within: int = _OR) -> str:
    """An expression as text. Slots show their value in `args`, or else as they were typed."""
    level, text = _print(expr, args)
    return f"({text})" if level < within else text


def action_to_sql(action: Action, args: BoundValues = ()) -> str:
    target = to_sql(action.target)
    if action.value is None:
        return f"REMOVE {target}"
    value = to_sql(action.value, args)
    if action.verb != "SET":
        value = f"set_{action.verb.lower()}({target}, {value})"
    return f"SET {target} = {value}"


def _print(expr: Node, args: BoundValues) -> tuple[int, str]:
    def listed(members: Iterable[Node], within: int = _OR, separator: str = ", ") -> str:
        return separator.join([to_sql(member, args, within) for member in members])

    while isinstance(expr, Expr) and (shown := expr.shown()) is not expr:
        if isinstance(shown, str):
            return _TERM, shown
        expr = shown
    match expr:
        case nodes.Not(operand, 1) if isinstance(test := operand.shown(), nodes.Is):
            return _PREDICATE, f"{to_sql(test.operand, args, _SUM)} IS NOT {test.type}"
        case nodes.Not(nodes.Same(left, right), 1):
            return _PREDICATE, listed((left, right), _SUM, " IS DISTINCT FROM ")
        case nodes.Not(nodes.In(operand, choices), 1):
            return _PREDICATE, listed((operand, choices), _SUM, " NOT IN ")
        case nodes.Matches(operand, pattern, ignores_case):
            return _PREDICATE, listed((operand, pattern), _SUM, f" ~{'*' * ignores_case} ")
        case nodes.Option(name, value):
            return _TERM, f"{name} => {to_sql(value, args)}"
        case nodes.Or(terms):
            return _OR, listed(terms, _AND, " OR ")
        case nodes.And(terms):
            return _AND, listed(terms, _NOT, " AND ")
        case nodes.Not(operand, times):
            return _NOT, "NOT " * times + to_sql(operand, args, _PREDICATE)
        case nodes.Compare(operator, left, right):
            return _PREDICATE, listed((left, right), _SUM, f" {operator} ")
        case nodes.Between(operand, low, high):
            bounds = listed((low, high), _SUM, " AND ")
            return _PREDICATE, f"{to_sql(operand, args, _SUM)} BETWEEN {bounds}"
        case nodes.In(operand, choices):
            return _PREDICATE, listed((operand, choices), _SUM, " IN ")
        case nodes.Is(operand, type_name):
            return _PREDICATE, f"{to_sql(operand, args, _SUM)} IS {type_name}"
        case nodes.Same(left, right):
            return _PREDICATE, listed((left, right), _SUM, " IS NOT DISTINCT FROM ")
        case nodes.IntervalLiteral(amount, unit):
            is_text = isinstance(amount, nodes.Constant) and "S" in amount.value
            text = to_sql(amount, args) if is_text else f"({to_sql(amount, args)})"
            return _TERM, f"INTERVAL {text} {unit}".strip()
        case nodes.Like(operand, pattern, escape, ignores_case):
            ending = f" ESCAPE {to_sql(escape, args, _SUM)}" if escape else ""
            keyword = " ILIKE " if ignores_case else " LIKE "
            return _PREDICATE, listed((operand, pattern), _SUM, keyword) + ending
        case nodes.Arithmetic(operator, left, right):
            level = _SUM if operator == "||" else _PRODUCT if operator in "*/%" else _ADDITION
            return level, f"{to_sql(left, args, level)} {operator} {to_sql(right, args, level + 1)}"
        case nodes.Sign(operator, operand):
            return _SIGN, operator + to_sql(operand, args, _TERM)
        case nodes.Slot(slot=slot) if 0 <= slot < len(args) and (given := args[slot]):
            return _SIGN if "N" in given else _TERM, value_to_sql(given)
        case nodes.Literal(text, sign):
            return _SIGN if sign else _TERM, sign + text
        case nodes.Constant(value):
            return _TERM, value_to_sql(value)
        case nodes.Path(name, steps):
            tail = (f".{quote_name(s)}" if isinstance(s, str) else f"[{s}]" for s in steps)
            return _TERM, quote_name(name) + "".join(tail)
        case nodes.Subscript(base, nodes.Constant({"S": name})) if not isinstance(base, nodes.Path):
            return _TERM, f"{to_sql(base, args, _TERM)}.{quote_name(name)}"
        case nodes.Subscript(base, index):
            return _TERM, f"{to_sql(base, args, _TERM)}[{to_sql(index, args)}]"
        case nodes.Star(Expr() as base, in_brackets):
            return _TERM, to_sql(base, args, _TERM) + ("[*]" if in_brackets else ".*")
        case nodes.Star():
            return _TERM, "*"
        case nodes.ListExpr(members):
            return _TERM, f"[{listed(members)}]"
        case nodes.BagExpr(members):
            return _TERM, f"<<{listed(members)}>>"
        case nodes.MapExpr(names, members):
            pairs = [listed(pair, _OR, ": ") for pair in zip(names, members, strict=True)]
            return _TERM, f"{{{', '.join(pairs)}}}"
        case nodes.Call(name, arguments, distinct):
            return _TERM, f"{name}({'DISTINCT ' * distinct}{listed(arguments)})"
        case nodes.Cast(operand, type_name, is_try):
            return _TERM, f"{'TRY_' * is_try}CAST({to_sql(operand, args)} AS {type_name})"
        case nodes.Case(subject, tests, results, otherwise):
            words = ["CASE", *([to_sql(subject, args)] if subject else [])]
            words += [f"WHEN {listed(b, _OR, ' THEN ')}" for b in zip(tests, results, strict=True)]
            words += ["ELSE", to_sql(otherwise, args)] if otherwise else []
            return _TERM, " ".join([*words, "END"])
        case nodes.IonLiteral(text):
            return _TERM, f"`{text}`"
        case nodes.Missing():
            return _TERM, "MISSING"
        case nodes.Parameter(name):
            return _TERM, f":{name}" if name else "?"
        case ast.Ordering(term, descending, nulls_first):
            nulls = {None: "", True: " NULLS FIRST", False: " NULLS LAST"}[nulls_first]
            return _TERM, to_sql(term, args) + " DESC" * descending + nulls
        case ast.CallWithClauses(call, order_by, within_group, ignore_nulls, condition, over):
            text, order = to_sql(call, args), f"ORDER BY {listed(order_by)}"
            inside = f" {order}" if order_by and not within_group else ""
            inside += " IGNORE NULLS" * ignore_nulls
            text = f"{text[:-1]}{inside})" + f" WITHIN GROUP ({order})" * within_group
            text += f" FILTER (WHERE {to_sql(condition, args)})" if condition else ""
            return _TERM, text + (f" OVER ({to_sql(over, args)})" if over else "")
        case ast.Window(base, partition, order_by, frame):
            words = [quote_name(base)] if base else []
            words += [f"PARTITION BY {listed(partition)}"] if partition else []
            words += [f"ORDER BY {listed(order_by)}"] if order_by else []
            return _TERM, " ".join([*words, *([to_sql(frame, args)] if frame else [])])
        case ast.Frame(unit, start, end):
            return _TERM, f"{unit} BETWEEN {listed((start, end), _OR, ' AND ')}"
        case ast.FrameBound(kind, offset):
            return _TERM, f"{to_sql(offset, args, _SUM)} {kind}" if offset else kind
    return _TERM, f"({statement_to_sql(expr, args)})"


def statement_to_sql(node: Node, args: BoundValues = ()) -> str:
    """A query or a write, on one line unless a string in it has several."""

    def clause(keyword: str, *parts: Node | None) -> str:
        return f"{keyword} {_entries(filter(None, parts), args)}" if any(parts) else ""

    def chosen(write: ast.Update | ast.Delete) -> list[str]:
        return [clause("WHERE", write.where), clause("LIMIT", write.limit)]

    def ending(query: ast.Select | ast.SetOperation) -> list[str]:
        counts = clause("LIMIT", query.limit), clause("OFFSET", query.offset)
        return [clause("ORDER BY", *query.order_by), *counts]

    def body(query: ast.Select) -> list[str]:
        named = zip_longest(query.group_by, query.group_names)
        sample = clause("USING SAMPLE", query.sample) + " PERCENT" * query.sample_is_percent
        return [
            _sources("FROM", query.sources, args),
            clause("LET", *query.lets),
            clause("WHERE", query.where),
            clause("GROUP BY", *(ast.Column(*pair) for pair in named)),
            "GROUP BY ALL" * query.group_by_all,
            f"GROUP AS {quote_name(query.group_as)}" if query.group_as else "",
            clause("HAVING", query.having),
            clause("WINDOW", *query.windows),
            clause("QUALIFY", query.qualify),
            sample,
            *ending(query),
        ]

    match node:
        case ast.Select():
            on = f"ON ({_entries(node.distinct_on, args)})" if node.distinct_on else ""
            start = ["SELECT", "DISTINCT" * (node.distinct or bool(on)), on, "VALUE" * node.value]
            words = [*start, _entries(node.columns, args), *body(node)]
        case ast.Pivot(pairs):
            name, value = (to_sql(e, args, _SUM) for e in nodes.children(pairs.columns[0].expr))
            words = ["PIVOT", value, "AT", name, *body(pairs)]
        case ast.Values(rows):
            words = ["VALUES", ", ".join(_row(row, args) for row in rows)]
        case ast.SetOperation(operator, keeps_duplicates, operands):
            between = f" {operator}{' ALL' * keeps_duplicates} "
            words = [between.join(to_sql(operand, args) for operand in operands), *ending(node)]
        case ast.With(tables, recursive, inner):
            opening = "WITH RECURSIVE" if recursive else "WITH"
            words = [clause(opening, *tables), statement_to_sql(inner, args)]
        case ast.Insert(table, rows, keyword, names):
            target = ast.Column(table, node.alias)
            given = ", ".join(
                _row(row, args) if names and keyword else to_sql(row, args) for row in rows
            )
            words = [clause("UPSERT INTO" if node.upsert else "INSERT INTO", target), _names(names)]
            words += [keyword or "", given, clause("ON CONFLICT", node.on_conflict)]
        case ast.Update(table, alias, actions):
            words = [clause("UPDATE", ast.Column(table, alias)), _actions(actions, args)]
            words += [_sources("FROM", node.sources, args), *chosen(node)]
        case ast.Delete(table, alias):
            words = [clause("DELETE FROM", ast.Column(table, alias))]
            words += [_sources("USING", node.sources, args), *chosen(node)]
        case ast.CreateTableAs(definition, query):
            words = ["CREATE", "TEMP" * definition.is_temporary, "TABLE"]
            words += ["IF NOT EXISTS" * definition.if_not_exists, to_sql(definition.table)]
            parts = _entries([*definition.attributes, *definition.keys], args)
            words += [f"({parts})" if parts else "", "AS", statement_to_sql(query, args)]
        case _:
            return "..."
    return " ".join(filter(None, [*words, clause("RETURNING", getattr(node, "returning", None))]))


def _names(names: Iterable[str]) -> str:
    return f"({', '.join(map(quote_name, names))})" if names else ""


def _row(row: Expr, args: BoundValues) -> str:
    text = to_sql(row, args)
    return f"({text[1:-1]})" if isinstance(row, nodes.ListExpr) else text


def _actions(actions: Iterable[Action], args: BoundValues) -> str:
    return " ".join(action_to_sql(action, args) for action in actions)


def _sources(keyword: str, sources: Sequence[ast.From], args: BoundValues) -> str:
    text = ""
    for entry in sources:
        is_cross = entry.join != "CROSS" and not (entry.on or entry.using)
        join = f" {entry.join}{' CROSS' * is_cross} JOIN "
        text += f"{keyword} " if not text else ", " if entry.after_comma else join
        source = entry_to_sql(ast.Column(entry.source, entry.alias), args)
        text += "UNPIVOT " * entry.unpivot + source + _names(entry.names)
        text += f" AT {quote_name(entry.position)}" if entry.position else ""
        text += f" ON {to_sql(entry.on, args)}" if entry.on else ""
        text += f" USING {_names(entry.using)}" if entry.using else ""
    return text


def _entries(entries: Iterable[Node], args: BoundValues = ()) -> str:
    return ", ".join(entry_to_sql(entry, args) for entry in entries)


def entry_to_sql(node: Node, args: BoundValues = ()) -> str:
    """One entry of a clause, such as a column with its alias."""
    match node:
        case ast.Column(expr, alias, excluded, replaced):
            words = [to_sql(expr, args), f"AS {quote_name(alias)}" if alias is not None else ""]
            words += [f"EXCLUDE {_names(excluded)}"] if excluded else []
            words += [f"REPLACE ({_entries(replaced, args)})"] if replaced else []
        case ast.Ordering(nodes.Star(None), descending):
            words = ["ALL", "DESC" * descending]
        case ast.Window(name=str(name)):
            words = [quote_name(name), f"AS ({to_sql(node, args)})"]
        case ast.CommonTable(name, names, query):
            words = [quote_name(name) + _names(names), "AS", to_sql(query, args)]
        case ast.OnConflict(names, actions, where):
            action = f"DO UPDATE {_actions(actions, args)}" if actions else "DO NOTHING"
            words = [_names(names), action]
            words += ["WHERE", to_sql(where, args)] if where else []
        case ast.Returning(scope, age, columns):
            words = [_entries(columns, args) or (f"{scope} {age} *" if age else "*")]
        case ast.Attribute(name, type_name):
            words = [quote_name(name), type_name or ""]
        case ast.KeyDefinition(kind, name):
            title = f"{kind} INDEX {quote_name(name)}" if name else "PRIMARY KEY"
            words = [title, key_to_sql(node)]
        case _:
            words = [to_sql(node, args)]
    return " ".join(filter(None, words))


def key_to_sql(key: ast.KeyDefinition) -> str:
    """What follows PRIMARY KEY or an index's name, such as `(state STRING) PROJECT KEYS`."""
    if isinstance(key, ast.VectorDefinition):
        words = [f"({quote_name(key.attribute)} VECTOR({key.dimensions})) USING {key.distance}"]
        words += [f"PARTITION BY ({_entries(key.partition)})"] if key.partition else []
        words += [f"FILTER ({_entries(key.filters)})"] if key.filters else []
    else:
        partition = _entries(key.partition)
        if len(key.partition) > 1:
            partition = f"({partition})"
        words = [f"({partition}, {_entries(key.sort)})" if key.sort else f"({partition})"]
    if key.projection != "ALL":
        words += [f"PROJECT {_names(key.included) or 'KEYS'}"]
    return " ".join(words)
