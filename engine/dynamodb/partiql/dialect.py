"""From a text and its parameters to a checked statement: every refusal that needs no table.

The parser accepts more than DynamoDB runs. `_DialectChecker` walks a statement from left to right,
as DynamoDB does, so a statement with several faults gets the refusal that AWS would give.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Struct

from partiql.engine import errors, statement_cache
from partiql.engine.dynamodb.shapes import NAME_PATTERN
from partiql.engine.errors import INVALID, Reason, ValidationException, refuse
from partiql.engine.expressions import operands
from partiql.engine.expressions.analysis import constant, is_predicate
from partiql.engine.expressions.functions.dynamodb import CONDITION_FUNCTIONS, UPDATE_FUNCTIONS
from partiql.engine.expressions.operands import Check, operand_checks
from partiql.engine.expressions.paths import check_disjoint, flat_name
from partiql.engine.limits import MAX_DEPTH, MAX_OPERATORS
from partiql.engine.statement_cache import Literals, Template
from partiql.engine.tables.backend import Backend
from partiql.engine.tables.schema import Index
from partiql.engine.values.model import SET_TYPES, Args, Value, type_of
from partiql.engine.values.validation import NESTING, Rules, check_values
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Action, Expr, Node, Path, Span, walk
from partiql.grammar.syntax_errors import MALFORMED, NEEDS_FROM, TRAILING, dashed_name_hint

EXTENSION = "This needs the extended dialect; DynamoDB does not run it."
EXISTS_ELSEWHERE = "EXISTS can only be used in ExecuteTransaction write requests."
BAD_NAME = (
    "Table name should be within the length [3, 255] and only contain "
    "'a-z', 'A-Z', '0-9', '-', '_', '.'."
)
NOT_ON_INDEX = "This operation is not supported on an index"
_ONE_ITEM = "DynamoDB inserts one item at a time: INSERT INTO t VALUE {'a': 1, 'b': 2}."
_BARE_FORMS = ("Id", "Path", "Lit", "List", "Struct", "Bag", "Parameter", "Missing", "IsType")
_BAD_OPERATOR = "Unsupported operator in Condition Expression. Operator: "
_BAD_BAG_MEMBER = (
    "Unsupported data type in Bag. DynamoDB only supports either numbers or strings in bags"
)
_IS_TYPES = ("MISSING", "NULL", "BOOLEAN", "BLOB", "STRING", "NUMERIC", "STRUCT", "TUPLE", "LIST")
_OTHER_TYPES = {
    name: f"{kind}Type"
    for kind, names in {
        "Integer": "INT INTEGER",
        "Integer4": "INT4 INTEGER4",
        "Integer8": "BIGINT INT8 INTEGER8",
        "Smallint": "SMALLINT INT2 INTEGER2",
        "DoublePrecision": "DOUBLE",
        "Decimal": "DECIMAL DEC",
        "CharacterVarying": "VARCHAR",
        "Character": "CHAR CHARACTER",
        **{n.title(): n for n in "FLOAT REAL TIMESTAMP SYMBOL BAG DATE TIME CLOB SEXP ANY".split()},  # noqa: SIM905
    }.items()
    for name in names.split()
}
"""The type names that DynamoDB parses after IS but does not run, with what it calls each."""
_STORABLE = Rules(legacy_wording=True)
_COMPARABLE = Rules(MAX_DEPTH + 1, legacy_wording=True)


class ValidatedStatement(Struct):
    """A statement of a form that DynamoDB runs."""

    kind: str
    """SELECT, EXISTS, INSERT, UPDATE or DELETE."""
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
    """The rules that depend on values, which each run must pass with its own arguments."""
    size: int = 0
    """About how much memory a plan for it takes."""


def check_parameters(parameters: Sequence[Any] | None) -> tuple[list[Value], int]:
    """The canonical parameters, and their total size, which saves an INSERT measuring them again.

    A statement may compare with a value that is nested one level too deep to be stored. The size
    is then 0, which tells an INSERT to check its item in full.
    """
    if not parameters:
        return [], 0
    try:
        return check_values(parameters, _STORABLE)
    except ValidationException as error:
        if error.reason is not Reason.TOO_DEEP:
            raise
        return check_values(parameters, _COMPARABLE)[0], 0


def prepare(
    backend: Backend,
    text: str,
    parameters: list[Value],
    in_transaction: bool = False,
    parsed: tuple[Template, Literals] | None = None,
) -> tuple[Template, ValidatedStatement, Args]:
    """Parse and check a statement. `parsed` is what `lookup` gave, if the caller has called it.

    A template is checked in full once. After that, only the checks of values run. A refusal is
    always made from a fresh parse, since its message may quote a position in this very text.
    """
    template, literals = parsed or statement_cache.lookup(text)
    if not in_transaction and type(template.statement) is nodes.Call:
        raise ValidationException(EXISTS_ELSEWHERE)
    checked: ValidatedStatement | None = template.checked
    if checked is not None and len(parameters) == template.parameter_count:
        args = [*parameters, *literals] if literals else parameters
        try:
            for check in checked.checks:
                check(args)
        except ValidationException:
            pass  # The full check below finds the same fault.
        else:
            return template, checked, args
    try:
        return _check(backend, template, parameters, literals)
    except ValidationException:
        if template.text == text:
            raise
    template, literals = statement_cache.parse_afresh(text)
    return _check(backend, template, parameters, literals)


def _check(
    backend: Backend, template: Template, parameters: list[Value], literals: Literals
) -> tuple[Template, ValidatedStatement, Args]:
    count = template.parameter_count
    args: list[Any] = [*parameters[:count], *[None] * (count - len(parameters)), *literals]
    for node in walk(template.statement):
        _check_syntax(node)
    checker = _DialectChecker(backend, template.text, args)
    checked = checker.statement(template.statement)
    checked.checks, checked.size = checker.checks, template.size
    if len(parameters) > count and checked.kind != "SELECT":
        raise wrong_parameter_count(template.statement)
    # A literal such as 1e999 is None here. In ORDER BY, the plan refuses it later.
    if all(literals):
        template.checked = checked
    return template, checked, args


def wrong_parameter_count(statement: Node) -> ValidationException:
    error = ValidationException(statement_cache.WRONG_PARAMETER_COUNT)
    for node in walk(statement):
        if isinstance(node, nodes.Literal) and node.text == "'?'":
            return error.at(node.span, "'?' in quotes is a string. A parameter is a bare ?.")
    return error


def table_and_index(source: Expr, text: str, is_temporary: bool = False) -> tuple[str, str | None]:
    """The names in `table` or `table.index`. Only a temporary table's name may be short."""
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
    is_short = any(len(name) < 3 for name in names[is_temporary:])
    if is_short or not all(len(name) <= 255 and NAME_PATTERN.fullmatch(name) for name in names):
        raise refuse(BAD_NAME, source.span, dotted_name_hint(names) if source.steps else None)
    return names[0], names[1] if source.steps else None


def check_not_composite(index: Index | None) -> None:
    if index and index.is_composite:
        raise ValidationException(
            "PartiQL statements cannot be executed on tables with multi-attribute HASH keys or "
            "multi-attribute RANGE keys."
        )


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


class _DialectChecker:
    """Checks one statement, and gathers the checks that each later run must repeat.

    Among `args`, None stands for a parameter that was not sent or a number out of range.
    """

    def __init__(self, backend: Backend, text: str, args: Args) -> None:
        self._backend = backend
        self._text = text
        self._args = args
        self.checks: list[Check] = []

    def _on_every_run(self, checks: Iterable[Check]) -> None:
        for check in checks:
            check(self._args)
            self.checks.append(check)

    def statement(self, node: Node) -> ValidatedStatement:
        match node:
            case ast.Select():
                return self._select(node, "SELECT")
            case nodes.Call("exists", (ast.Select() as select,)):
                return self._select(select, "EXISTS")
            case ast.Insert():
                return self._insert(node)
            case ast.Update() | ast.Delete():
                return self._update_or_delete(node)
            case Expr() if (form := _form_of(node)) in _BARE_FORMS:
                raise refuse(f"Unsupported operation: {form}", node.span)
            case Expr():
                raise refuse(EXISTS_ELSEWHERE, node.span)
            case ast.DropTable():
                raise refuse("Unsupported operation: DropTable", node.span, EXTENSION)
            case _:
                raise refuse(f"{MALFORMED}Expected data manipulation", node.span, EXTENSION)

    def _select(self, select: ast.Select, kind: str) -> ValidatedStatement:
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
        if index:  # AWS makes this one check of the table before it looks at the rest.
            with suppress(errors.ResourceNotFoundException):
                check_not_composite(self._backend.describe(table).index(index))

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
        checked = ValidatedStatement("INSERT", table, None, insert.table.span, item=item)
        if isinstance(item, nodes.Literal) and "M" in (self._args[item.slot] or ()):
            return checked  # The statement cache has read the whole item as one literal.
        if not isinstance(item, nodes.MapExpr):
            raise refuse_at(f"Unsupported data type: {_form_of(item)}", item.span, _ONE_ITEM)
        for _, value in _map_entries(item, "root"):
            if isinstance(value, nodes.Call) or (isinstance(value, Path) and not value.steps):
                raise _unsupported_type(value, "root", form=value.name)
            if isinstance(value, nodes.Parameter):
                self._term(value)
            else:
                self._literal(value, "root", 0)
        return checked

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
        self._operand(condition)
        if not is_predicate(condition):
            message = "WHERE clause must contain an expression that resolves to a boolean"
            raise refuse(message, condition.span)
        operators = 0
        for node in walk(condition):
            self._on_every_run(operand_checks(node))
            operators += operands.operator_count(node)
            if operators > MAX_OPERATORS:
                raise refuse(operands.TOO_MANY_OPERATORS, condition.span)

    def _action(self, action: Action) -> Action:
        check_path(action.target)
        call = action.value
        if isinstance(call, nodes.Call) and call.name in ("set_add", "set_delete"):
            for argument in call.arguments:
                self._assigned(argument)
            action = as_set_action(action)
            self._on_every_run([partial(check_set_operand, action)])
        elif action.value:
            self._assigned(action.value)
        return action

    def _assigned(self, expr: Expr) -> None:
        """The value of a SET, or a part of it."""
        match expr:
            case nodes.Sign(symbol):
                raise operands.wrong_operand_count(symbol, 1).at(expr.span)
            case nodes.Arithmetic("+" | "-", left, right):
                self._assigned(left)
                self._assigned(right)
            case nodes.Call():
                _check_call(expr, self._assigned, is_update=True)
            case nodes.Arithmetic(symbol):
                message = f"Unsupported operator in Update Expression. Operator: {symbol}"
                raise refuse(message, expr.span, EXTENSION)
            case _ if is_predicate(expr):
                raise _unsupported_type(expr, "root", EXTENSION)
            case _:
                self._term(expr)
        self._on_every_run(operand_checks(expr))

    def _operand(self, expr: Expr) -> None:
        """A condition, or a part of it."""
        match expr:
            case nodes.Arithmetic(symbol) | nodes.Sign(symbol):
                raise refuse(_BAD_OPERATOR + symbol, expr.span, EXTENSION)
            case nodes.Like():
                hint = "DynamoDB has begins_with(a, 'x') and contains(a, 'x')."
                raise refuse(_BAD_OPERATOR + "like", expr.span, hint)
            case nodes.Compare() | nodes.Between():
                for child in nodes.children(expr):
                    assert isinstance(child, Expr)
                    self._operand(child)
            case nodes.And(terms) | nodes.Or(terms):
                for term in terms:
                    self._condition(term, "The arguments to AND/OR must be Expressions")
            case nodes.Not(operand):
                self._condition(operand, "The argument to NOT must be a Type or Expression")
            case nodes.In():
                self._in(expr)
            case nodes.Is():
                self._is(expr)
            case nodes.Call():
                _check_call(expr, self._operand, is_update=False)
            case _:
                self._term(expr)

    def _term(self, expr: Expr) -> None:
        """A path, parameter or literal."""
        match expr:
            case nodes.Path() | nodes.Subscript() | nodes.Star():
                check_path(expr)
            case nodes.Parameter(slot=slot):
                if self._args[slot] is None:
                    raise refuse(statement_cache.WRONG_PARAMETER_COUNT, expr.span)
            case nodes.Missing():
                raise refuse("MISSING must be compared using IS operator", expr.span)
            case ast.Select() | nodes.Case() | nodes.Cast():
                keyword = type(expr).__name__.upper()
                raise refuse_at(f"Unsupported token in expression: {keyword}", expr.span, EXTENSION)
            case _:
                self._literal(expr, "root", 0)

    def _literal(self, expr: Expr, where: str, depth: int) -> None:
        """`where` is the value's place as AWS's messages give it, such as `root.tags[0]`."""
        if depth > MAX_DEPTH:
            raise refuse(f"{NESTING} under {where}", expr.span)
        match expr:
            case nodes.Constant():
                pass
            case nodes.Literal():
                self._scalar(expr, where)
            case nodes.ListExpr(members):
                for position, member in enumerate(members):
                    self._literal(member, f"{where}[{position}]", depth + 1)
            case nodes.MapExpr():
                for name, member in _map_entries(expr, where):
                    self._literal(member, f"{where}.{name}", depth + 1)
            case nodes.BagExpr():
                self._bag(expr, where)
            case nodes.IonLiteral(text):
                raise refuse_at(
                    f"Ion Literals are not supported: {_ion_type(text)} under key {where}",
                    expr.span,
                    "Backticks do not quote here: write \"name\" or 'text'.",
                )
            case _:
                raise _unsupported_type(expr, where)

    def _scalar(self, literal: nodes.Literal, where: str) -> None:
        try:
            if self._args[literal.slot] is None:
                statement_cache.literal_value(literal.text, literal.sign)
        except ValidationException as error:
            if error.reason is Reason.NEGATIVE_ZERO:
                raise refuse_at(
                    f"{statement_cache.NEGATIVE_ZERO} under key {where}", literal.span
                ) from None
            raise refuse(f"{error.message} under {where}", literal.span) from None

    def _bag(self, bag: nodes.BagExpr, where: str) -> None:
        if not bag.members:
            raise refuse("Empty bags are not supported", bag.span)
        members = []
        for member in bag.members:
            if not isinstance(member, nodes.Literal):
                raise refuse_at(_BAD_BAG_MEMBER, member.span)
            self._scalar(member, where)
            members.append(member)
        self._on_every_run([partial(_check_set, members, where)])

    def _condition(self, expr: Expr, message: str) -> None:
        self._operand(expr)
        if not is_predicate(expr) and not isinstance(expr, nodes.Call):
            raise refuse(message, expr.span)

    def _in(self, expr: nodes.In) -> None:
        choices = expr.choices
        if isinstance(choices, ast.Select):
            self._term(choices)
        if not isinstance(choices, nodes.ListExpr | nodes.BagExpr) or not choices.members:
            raise refuse(
                "IN operator must have a left hand argument of type Variable Reference and right "
                "hand argument of type Seq with at least one member",
                choices.span,
                "DynamoDB needs each member written out: IN [?, ?].",
            )
        for operand in (expr.operand, *choices.members):
            self._operand(operand)

    def _is(self, expr: nodes.Is) -> None:
        left = expr.operand
        if isinstance(left, nodes.Parameter | nodes.Call) or is_predicate(left):
            raise refuse(
                "The left hand side argument to IS must be a Variable Reference, Literal, or Path",
                left.span,
            )
        self._operand(left)
        if kind := _OTHER_TYPES.get(nodes.base_type(expr.type)):
            raise refuse_at(
                f"Unsupported data type for IS operator: {kind}. "
                f"Supported data types are [{', '.join(_IS_TYPES)}]",
                left.span,
            )


def refuse_at(message: str, span: Span, hint: str | None = None) -> ValidationException:
    """A refusal whose message ends in its position."""
    return refuse(f"{message} at {span}", span, hint)


def _check_syntax(node: Node) -> None:
    """Refuse the extensions to the syntax, which DynamoDB's own parser would stop at."""
    match node:
        case nodes.Constant({"B": _}):
            raise refuse(MALFORMED + TRAILING, node.span, "DynamoDB takes binary only as a ?.")
        case nodes.Is(_, name) if nodes.base_type(name) not in (*_IS_TYPES, "BOOL", *_OTHER_TYPES):
            raise refuse(f"{MALFORMED}Expected type name", node.span)
        case ast.Select(columns) if columns[1:] and nodes.Star() in (c.expr for c in columns):
            raise refuse(
                f"{MALFORMED}Other expressions may not be present in the select list when '*' is "
                "used without dot notation.",
                node.span,
            )


def check_path(expr: Expr) -> nodes.Path:
    match expr:
        case nodes.Path():
            if "" in expr.parts:
                raise refuse("Path component cannot be an empty string", expr.span)
            return expr
        case nodes.Subscript(nodes.Path() as base, index):
            check_path(base)
            if isinstance(index, nodes.Literal) and index.text.isdigit():
                number = index.sign.replace("+", "") + index.text
                raise refuse_at(
                    f"List index is not within the allowable range; index: [{number}]", index.span
                )
            expr = index
        case nodes.Subscript(base):
            check_path(base)
    hint = "DynamoDB takes only a plain path here: no aggregate, function, literal or ?."
    raise refuse_at("Unexpected path component", expr.span, hint)


def _map_entries(expr: nodes.MapExpr, where: str) -> Iterator[tuple[str, Expr]]:
    """Each name and value. Names are checked as they are yielded, so faults come in order."""
    names = set()
    for name, member in zip(expr.names, expr.members, strict=True):
        if not (isinstance(name, nodes.Constant) and "S" in name.value):
            raise _unsupported_type(name, where, "The names in a map take single quotes.")
        if (text := name.value["S"]) in names:
            raise refuse_at(f"Duplicate keys in tuple. Key: {text} under {where}", name.span)
        names.add(text)
        yield text, member


def _check_call(call: nodes.Call, check_argument: Callable[[Expr], None], is_update: bool) -> None:
    name = call.name
    if name in ("count", "sum", "avg", "min", "max"):
        raise refuse_at(f"Unsupported token in expression: {name}", call.span, EXTENSION)
    for argument in call.arguments:
        check_argument(argument)
    if is_update and name in CONDITION_FUNCTIONS:
        message = f"The function is not allowed in an update expression; function: {name}"
        raise refuse(message, call.span)
    if name not in (UPDATE_FUNCTIONS if is_update else CONDITION_FUNCTIONS) or call.distinct:
        raise refuse_at(f"Unrecognized function: {name}", call.span)


def _unsupported_type(
    expr: Expr, where: str, hint: str | None = None, form: str = ""
) -> ValidationException:
    if isinstance(expr, nodes.Parameter):
        hint = "DynamoDB takes ? only for a whole value: pass the list or map as one parameter."
    elif isinstance(expr, nodes.Path):
        hint = hint or "Strings take single quotes."
    form = form or _form_of(expr)
    return refuse_at(f"Unsupported data type: {form} under key {where}", expr.span, hint)


def _form_of(expr: Node) -> str:
    """What DynamoDB's own parser calls a node."""
    match expr:
        case nodes.Path(_, steps):
            return "Path" if steps else "Id"
        case nodes.Subscript() | nodes.Star():
            return "Path"
        case nodes.Literal() | nodes.Constant() | nodes.IonLiteral():
            return "Lit"
        case nodes.MapExpr():
            return "Struct"
        case nodes.Is():
            return "IsType"
    return type(expr).__name__.removesuffix("Expr")


def _check_set(members: list[nodes.Literal], where: str, args: Args) -> None:
    tag = type_of(args[members[0].slot])
    for member in members:
        if tag not in args[member.slot]:
            raise refuse(_BAD_BAG_MEMBER, member.span)
    contents = [args[member.slot][tag] for member in members]
    if len(set(contents)) < len(contents):
        shown = contents if tag == "S" else [m.sign.replace("+", "") + m.text for m in members]
        ending = "." if tag == "S" else f"! under {where}"
        raise refuse(
            f"{INVALID}Input collection [{', '.join(shown)}] contains duplicates{ending}",
            members[0].span,
        )


def _ion_type(text: str) -> str:
    text = text.strip().lstrip("+-").lower()
    if text[:1].isdigit():
        return "INT" if text.isdigit() else "FLOAT" if "e" in text else "DECIMAL"
    return {'"': "STRING", "{": "STRUCT", "[": "LIST"}.get(text[:1], "SYMBOL")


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
