"""The DynamoDB dialect as a check over the tree: every refusal that needs no table."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal

from msgspec import Struct

from partiql.engine.dynamodb.partiql.first_pass import (
    EXTENSION,
    FirstPass,
    check_not_aggregate,
    check_path,
    check_syntax,
    form_of,
    map_entries,
    refuse_at,
    unknown_function,
    unsupported_type,
)
from partiql.engine.dynamodb.shapes import NAME_PATTERN
from partiql.engine.errors import refuse
from partiql.engine.expressions.analysis import constant, is_predicate
from partiql.engine.expressions.functions.dynamodb import CONDITION_FUNCTIONS, UPDATE_FUNCTIONS
from partiql.engine.expressions.operands import (
    TOO_MANY_OPERATORS,
    Check,
    operand_checks,
    operator_count,
    wrong_operand_count,
)
from partiql.engine.expressions.paths import check_disjoint, flat_name
from partiql.engine.limits import MAX_OPERATORS
from partiql.engine.statement_cache import Template
from partiql.engine.values.model import SET_TYPES, Args, type_of
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Action, Expr, Node, Path, Span, walk
from partiql.grammar.syntax_errors import MALFORMED, NEEDS_FROM, TRAILING, dashed_name_hint

EXISTS_ELSEWHERE = "EXISTS can only be used in ExecuteTransaction write requests."
BAD_NAME = (
    "Table name should be within the length [3, 255] and only contain "
    "'a-z', 'A-Z', '0-9', '-', '_', '.'."
)
NOT_ON_INDEX = "This operation is not supported on an index"
_ONE_ITEM = "DynamoDB inserts one item at a time: INSERT INTO t VALUE {'a': 1, 'b': 2}."
_BARE_FORMS = ("Id", "Path", "Lit", "List", "Struct", "Bag", "Parameter", "Missing", "IsType")

Kind = Literal["SELECT", "EXISTS", "INSERT", "UPDATE", "DELETE"]


class ValidatedStatement(Struct):
    """A statement of a form that DynamoDB runs."""

    kind: Kind
    table: str
    index: str | None
    table_span: Span
    where: Expr | None = None
    columns: tuple[Path, ...] = ()
    """The select list; empty for `*`."""
    order_by: tuple[ast.Ordering, ...] = ()
    item: Expr | None = None
    actions: tuple[Action, ...] = ()
    returning: ast.Returning | None = None
    checks: list[Check] = []
    size: int = 0
    """About how much memory a plan for it takes."""


def check_statement(
    template: Template, args: Args, check_index: Callable[[str, str], None]
) -> ValidatedStatement:
    """Refuse what DynamoDB refuses, in its order. `check_index` may refuse a named index."""
    for node in walk(template.statement):
        check_syntax(node)
    checked = _Checker(template.text, args, check_index).statement(template.statement)
    checked.size = template.size
    return checked


def table_and_index(source: Expr, text: str) -> tuple[str, str | None]:
    """The names in `table` or `table.index`."""
    if not isinstance(source, Path) or not all(isinstance(part, str) for part in source.parts):
        hint = dashed_name_hint(text, source.span.offset)
        if isinstance(source, nodes.Literal):
            hint = "A table's name takes double quotes, or none."
        raise refuse("Unexpected from source", source.span, hint)
    check_path(source)
    if len(source.parts) > 2:
        message = "A path may contain at most 2 components in the FROM clause"
        raise refuse(message, source.span, dotted_name_hint(source.parts))
    names = [str(part) for part in source.parts]
    if not all(3 <= len(name) <= 255 and NAME_PATTERN.fullmatch(name) for name in names):
        raise refuse(BAD_NAME, source.span, dotted_name_hint(names) if source.steps else None)
    return names[0], names[1] if source.steps else None


def dotted_name_hint(parts: Iterable[object]) -> str:
    return f'A name with a dot needs double quotes: "{".".join(map(str, parts))}".'


def as_set_action(action: Action) -> Action:
    """`SET a = set_add(a, s)` is the classic `ADD a s`, and `set_delete` its `DELETE`."""
    call = action.value
    if not (isinstance(call, nodes.Call) and call.name in ("set_add", "set_delete")):
        return action
    name = call.name.upper()
    if len(call.arguments) != 2:
        raise refuse_at(f"{name} must have exactly two arguments", call.span)
    if call.arguments[0] != action.target:
        raise refuse_at(f"The first argument to {name} must equal the assignment value", call.span)
    return Action(
        name.removeprefix("SET_"), action.target, call.arguments[1], span=call.arguments[0].span
    )


def check_set_operand(action: Action, args: Args) -> None:
    value = constant(action.value, args) if action.value else None
    if value is None or type_of(value) not in SET_TYPES:
        raise refuse_at(
            f"The second argument to SET_{action.verb} must be a value with type SET", action.span
        )


class _Checker(FirstPass):
    def __init__(self, text: str, args: Args, check_index: Callable[[str, str], None]) -> None:
        super().__init__(args)
        self._text = text
        self._check_index = check_index

    def statement(self, node: Node) -> ValidatedStatement:
        match node:
            case ast.Select():
                checked = self._select(node, "SELECT")
            case nodes.Call("exists", (ast.Select() as select,)):
                checked = self._select(select, "EXISTS")
            case ast.Insert():
                checked = self._insert(node)
            case ast.Update() | ast.Delete():
                checked = self._update_or_delete(node)
            case Expr() if (form := form_of(node)) in _BARE_FORMS:
                raise refuse(f"Unsupported operation: {form}", node.span)
            case Expr():
                raise refuse(EXISTS_ELSEWHERE, node.span)
            case ast.DropTable():
                raise refuse("Unsupported operation: DropTable", node.span, EXTENSION)
            case _:
                raise refuse(f"{MALFORMED}Expected data manipulation", node.span, EXTENSION)
        checked.checks = self.checks
        return checked

    def _select(self, select: ast.Select, kind: Kind) -> ValidatedStatement:
        if not select.sources:
            raise refuse(MALFORMED + NEEDS_FROM, select.columns[-1].span)
        source, *others = select.sources
        if others:
            raise refuse(
                "Only select from a single table or index is supported.", others[0].span, EXTENSION
            )
        _check_no_alias(source.alias or source.position, source.span)
        table, index = table_and_index(source.source, self._text)
        for column in select.columns:
            _check_no_alias(column.alias, column.span)
        _check_clauses(select)
        if index:
            self._check_index(table, index)

        columns: tuple[Path, ...] = ()
        if select.columns[0].expr != nodes.Star():
            columns = tuple(check_path(column.expr) for column in select.columns)
            _check_columns(columns)
        self._where(select.where)
        return ValidatedStatement(
            kind, table, index, source.span, select.where, columns, select.order_by
        )

    def _insert(self, insert: ast.Insert) -> ValidatedStatement:
        if insert.upsert or (insert.returning and not insert.returning.age):
            raise refuse(MALFORMED + TRAILING, (insert.returning or insert).span, EXTENSION)
        if insert.returning:
            raise refuse("RETURNING is not supported in INSERT", insert.returning.span, EXTENSION)
        if insert.table.steps:
            raise refuse_at(
                "FROM clause may only contain a single table name in data manipulation statements",
                insert.table.span,
            )
        item = insert.rows[0]
        if insert.keyword != "VALUE" or insert.names or len(insert.rows) > 1:
            raise refuse(
                "Unsupported operation: Inserting multiple items in a single statement is not "
                'supported, use "INSERT INTO tableName VALUE item" instead',
                item.span,
                _ONE_ITEM,
            )
        if not insert.table.name:
            raise refuse(BAD_NAME, insert.table.span)
        table, _ = table_and_index(insert.table, self._text)
        if isinstance(item, nodes.Literal) and "M" in (self.args[item.slot] or ()):
            return ValidatedStatement("INSERT", table, None, insert.table.span, item=item)
        if not isinstance(item, nodes.MapExpr):
            raise refuse_at(f"Unsupported data type: {form_of(item)}", item.span, _ONE_ITEM)
        for _, value in map_entries(item, "root"):
            if isinstance(value, nodes.Call) or (isinstance(value, Path) and not value.steps):
                raise unsupported_type(value, "root", form=value.name)
            if isinstance(value, nodes.Parameter):
                self.term(value)
            else:
                self.literal(value, "root", 0)
        return ValidatedStatement("INSERT", table, None, insert.table.span, item=item)

    def _update_or_delete(self, node: ast.Update | ast.Delete) -> ValidatedStatement:
        if node.returning and not node.returning.age:
            raise refuse(
                MALFORMED + TRAILING, node.returning.span, "DynamoDB spells it RETURNING ALL OLD *."
            )
        _check_no_alias(node.alias, node.table.span)
        table, index = table_and_index(node.table, self._text)
        if index:
            raise refuse(NOT_ON_INDEX, node.table.span)
        self._where(node.where)
        checked = ValidatedStatement("DELETE", table, None, node.table.span, node.where)
        checked.returning = node.returning
        if isinstance(node, ast.Update):
            checked.kind, checked.actions = "UPDATE", tuple(map(self._action, node.actions))
            check_disjoint(check_path(action.target) for action in checked.actions)
        return checked

    def _where(self, condition: Expr | None) -> None:
        if condition is None:
            return
        self.where(condition)
        operators = 0
        for node in walk(condition):
            for check in operand_checks(node):
                self.on_every_run(check)
            operators += operator_count(node)
            if operators > MAX_OPERATORS:
                raise refuse(TOO_MANY_OPERATORS, condition.span)

    def _action(self, action: Action) -> Action:
        check_path(action.target)
        call = action.value
        if isinstance(call, nodes.Call) and call.name in ("set_add", "set_delete"):
            for argument in call.arguments:
                self._assigned(argument)
            action = as_set_action(action)
            self.on_every_run(partial(check_set_operand, action))
        elif action.value:
            self._assigned(action.value)
        return action

    def _assigned(self, expr: Expr) -> None:
        match expr:
            case nodes.Sign(symbol):
                raise wrong_operand_count(symbol, 1).at(expr.span)
            case nodes.Arithmetic("+" | "-", left, right):
                self._assigned(left)
                self._assigned(right)
            case nodes.Call(name, arguments):
                check_not_aggregate(expr)
                for argument in arguments:
                    self._assigned(argument)
                if name in CONDITION_FUNCTIONS:
                    raise refuse(
                        f"The function is not allowed in an update expression; function: {name}",
                        expr.span,
                    )
                if name not in UPDATE_FUNCTIONS or expr.distinct:
                    raise unknown_function(expr)
            case nodes.Arithmetic(symbol):
                message = f"Unsupported operator in Update Expression. Operator: {symbol}"
                raise refuse(message, expr.span, EXTENSION)
            case _ if is_predicate(expr):
                raise unsupported_type(expr, "root", EXTENSION)
            case _:
                self.term(expr)
        for check in operand_checks(expr):
            self.on_every_run(check)


def _check_no_alias(alias: str | None, span: Span) -> None:
    if alias is not None:
        raise refuse("Aliasing is not supported", span, EXTENSION)


def _check_clauses(select: ast.Select) -> None:
    if select.limit:
        raise refuse_at(
            "Unsupported clause: LIMIT",
            select.limit.span,
            "DynamoDB takes Limit as a member of the request, and counts items read, not matches.",
        )
    for name, clause in (
        ("GROUP BY", next(iter(select.group_by), None)),
        ("HAVING", select.having),
        ("OFFSET", select.offset),
        ("NULLS", next((term for term in select.order_by if term.nulls_first is not None), None)),
    ):
        if clause:
            raise refuse(f"Unsupported clause: {name}", clause.span, EXTENSION)
    if select.distinct or select.value:
        keyword = "DISTINCT" if select.distinct else "VALUE"
        raise refuse(f"Unsupported token in expression: {keyword}", select.span, EXTENSION)


def _check_columns(columns: tuple[Path, ...]) -> None:
    names = set()
    for column in columns:
        if (name := flat_name(column)) in names:
            raise refuse(f"Duplicate identifiers in select clause: {name}", column.span)
        names.add(name)
    check_disjoint(columns, later_first=True)
