"""DynamoDB's first pass over a condition or an assigned value: which forms it runs at all."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from partiql.engine.errors import INVALID, Reason, ValidationException, refuse
from partiql.engine.expressions.analysis import is_predicate
from partiql.engine.expressions.functions.dynamodb import CONDITION_FUNCTIONS
from partiql.engine.expressions.operands import Check
from partiql.engine.limits import MAX_DEPTH
from partiql.engine.statement_cache import NEGATIVE_ZERO, WRONG_PARAMETER_COUNT, literal_value
from partiql.engine.values.model import Args, type_of
from partiql.engine.values.validation import NESTING
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Node, Span
from partiql.grammar.statements import Select
from partiql.grammar.syntax_errors import MALFORMED, TRAILING

EXTENSION = "This needs the extended dialect; DynamoDB does not run it."
AGGREGATES = ("count", "sum", "avg", "min", "max")
_BAD_BAG_MEMBER = (
    "Unsupported data type in Bag. DynamoDB only supports either numbers or strings in bags"
)

IS_TYPES = ("MISSING", "NULL", "BOOLEAN", "BLOB", "STRING", "NUMERIC", "STRUCT", "TUPLE", "LIST")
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


def refuse_at(message: str, span: Span, hint: str | None = None) -> ValidationException:
    """A refusal whose message ends in its position."""
    return refuse(f"{message} at {span}", span, hint)


def check_syntax(node: Node) -> None:
    """Refuse the extensions to the syntax, which DynamoDB's own parser would stop at."""
    match node:
        case nodes.Constant({"B": _}):
            raise refuse(MALFORMED + TRAILING, node.span, "DynamoDB takes binary only as a ?.")
        case nodes.Is(_, name) if nodes.base_type(name) not in (
            *IS_TYPES,
            "BOOL",
            *_OTHER_TYPES,
        ):
            raise refuse(f"{MALFORMED}Expected type name", node.span)
        case Select(columns) if len(columns) > 1 and any(c.expr == nodes.Star() for c in columns):
            raise refuse(
                f"{MALFORMED}Other expressions may not be present in the select list when '*' is "
                "used without dot notation.",
                node.span,
            )


class FirstPass:
    """Walks left to right. An argument that is None is a missing parameter or a bad literal."""

    def __init__(self, args: Args) -> None:
        self.args = args
        self.checks: list[Check] = []

    def on_every_run(self, check: Check) -> None:
        check(self.args)
        self.checks.append(check)

    def where(self, condition: Expr) -> None:
        self.operand(condition)
        if not is_predicate(condition):
            raise refuse(
                "WHERE clause must contain an expression that resolves to a boolean", condition.span
            )

    def operand(self, expr: Expr) -> None:
        match expr:
            case nodes.Arithmetic(symbol) | nodes.Sign(symbol):
                raise _unsupported_operator(symbol, expr.span)
            case nodes.Like():
                raise _unsupported_operator("like", expr.span)
            case nodes.Compare() | nodes.Between():
                for child in nodes.children(expr):
                    assert isinstance(child, Expr)
                    self.operand(child)
            case nodes.And(terms) | nodes.Or(terms):
                for term in terms:
                    self._condition(term, "The arguments to AND/OR must be Expressions")
            case nodes.Not(operand):
                self._condition(operand, "The argument to NOT must be a Type or Expression")
            case nodes.In():
                self._in(expr)
            case nodes.Is():
                self._is(expr)
            case nodes.Call(name, arguments):
                check_not_aggregate(expr)
                for argument in arguments:
                    self.operand(argument)
                if name not in CONDITION_FUNCTIONS or expr.distinct:
                    raise unknown_function(expr)
            case _:
                self.term(expr)

    def term(self, expr: Expr) -> None:
        """A path, parameter or literal."""
        match expr:
            case nodes.Path() | nodes.Subscript() | nodes.Star():
                check_path(expr)
            case nodes.Parameter(slot=slot):
                if self.args[slot] is None:
                    raise refuse(WRONG_PARAMETER_COUNT, expr.span)
            case nodes.Missing():
                raise refuse("MISSING must be compared using IS operator", expr.span)
            case Select() | nodes.Case() | nodes.Cast():
                keyword = type(expr).__name__.upper()
                raise refuse_at(f"Unsupported token in expression: {keyword}", expr.span, EXTENSION)
            case _:
                self.literal(expr, "root", 0)

    def literal(self, expr: Expr, where: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise refuse(f"{NESTING} under {where}", expr.span)
        match expr:
            case nodes.Constant():
                pass
            case nodes.Literal():
                self._scalar(expr, where)
            case nodes.ListExpr(members):
                for position, member in enumerate(members):
                    self.literal(member, f"{where}[{position}]", depth + 1)
            case nodes.MapExpr():
                for name, member in map_entries(expr, where):
                    self.literal(member, f"{where}.{name}", depth + 1)
            case nodes.BagExpr():
                self._bag(expr, where)
            case nodes.IonLiteral(text):
                raise refuse_at(
                    f"Ion Literals are not supported: {_ion_type(text)} under key {where}",
                    expr.span,
                    "Backticks do not quote here: write \"name\" or 'text'.",
                )
            case _:
                raise unsupported_type(expr, where)

    def _scalar(self, literal: nodes.Literal, where: str) -> None:
        try:
            if self.args[literal.slot] is None:
                literal_value(literal.text, literal.sign)
        except ValidationException as error:
            if error.reason is Reason.NEGATIVE_ZERO:
                raise refuse_at(f"{NEGATIVE_ZERO} under key {where}", literal.span) from None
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
        self.on_every_run(partial(_check_set, members, where))

    def _condition(self, expr: Expr, message: str) -> None:
        self.operand(expr)
        if not is_predicate(expr) and not isinstance(expr, nodes.Call):
            raise refuse(message, expr.span)

    def _in(self, expr: nodes.In) -> None:
        choices = expr.choices
        if isinstance(choices, Select):
            self.term(choices)
        if not isinstance(choices, nodes.ListExpr | nodes.BagExpr) or not choices.members:
            raise refuse(
                "IN operator must have a left hand argument of type Variable Reference and right "
                "hand argument of type Seq with at least one member",
                choices.span,
                "DynamoDB needs each member written out: IN [?, ?].",
            )
        for operand in (expr.operand, *choices.members):
            self.operand(operand)

    def _is(self, expr: nodes.Is) -> None:
        left = expr.operand
        if isinstance(left, nodes.Parameter | nodes.Call) or is_predicate(left):
            raise refuse(
                "The left hand side argument to IS must be a Variable Reference, Literal, or Path",
                left.span,
            )
        self.operand(left)
        if kind := _OTHER_TYPES.get(nodes.base_type(expr.type)):
            raise refuse_at(
                f"Unsupported data type for IS operator: {kind}. "
                f"Supported data types are [{', '.join(IS_TYPES)}]",
                left.span,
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


def map_entries(expr: nodes.MapExpr, where: str) -> Iterator[tuple[str, Expr]]:
    """Judges each name only on reaching it, so that faults come in written order."""
    names = set()
    for name, member in zip(expr.names, expr.members, strict=True):
        if not (isinstance(name, nodes.Constant) and "S" in name.value):
            raise unsupported_type(name, where, "The names in a map take single quotes.")
        if (text := name.value["S"]) in names:
            raise refuse_at(f"Duplicate keys in tuple. Key: {text} under {where}", name.span)
        names.add(text)
        yield text, member


def check_not_aggregate(call: nodes.Call) -> None:
    if call.name in AGGREGATES:
        raise refuse_at(f"Unsupported token in expression: {call.name}", call.span, EXTENSION)


def unknown_function(call: nodes.Call) -> ValidationException:
    return refuse_at(f"Unrecognized function: {call.name}", call.span)


def unsupported_type(
    expr: Expr, where: str, hint: str | None = None, form: str = ""
) -> ValidationException:
    if isinstance(expr, nodes.Parameter):
        hint = "DynamoDB takes ? only for a whole value: pass the list or map as one parameter."
    elif isinstance(expr, nodes.Path):
        hint = hint or "Strings take single quotes."
    form = form or form_of(expr)
    return refuse_at(f"Unsupported data type: {form} under key {where}", expr.span, hint)


def form_of(expr: Node) -> str:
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


def _unsupported_operator(symbol: str, span: Span) -> ValidationException:
    hint = "DynamoDB has begins_with(a, 'x') and contains(a, 'x')." if symbol == "like" else None
    return refuse(
        f"Unsupported operator in Condition Expression. Operator: {symbol}", span, hint or EXTENSION
    )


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
