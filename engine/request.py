"""What a caller of `db.sql()` has asked for: a parsed text, and its parameters as wire values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from decimal import DecimalException
from typing import Any

from msgspec import Struct

from partiql.engine.dynamodb.partiql.dialect import check_parameters, wrong_parameter_count
from partiql.engine.errors import DynamoDBError, ValidationException
from partiql.engine.planner.plan import is_read
from partiql.engine.statement_cache import Template, literal_value, lookup, parse_afresh
from partiql.engine.values.model import Value
from partiql.engine.values.numbers import OVERFLOW
from partiql.engine.values.plain import check_plain, check_plain_item, from_python
from partiql.grammar import statements as ast
from partiql.grammar.scripts import MAX_STATEMENT
from partiql.grammar.syntax_errors import near_miss

Parameters = Sequence[Any] | Mapping[str, Any] | None
FAILURES = (DynamoDBError, RecursionError, MemoryError, DecimalException)
"""What running a statement can raise because of its text or its data."""


class SqlRequest(Struct, gc=False):
    text: str
    template: Template
    """The parsed statement. It may come from an earlier text that differed only in its literals."""
    literals: Sequence[Any]
    """The values of this text's literals. None stands for a number that is out of range."""
    parameters: list[Value]
    sizes: dict[int, int]
    """By `id`, the size of each map among the parameters, so that INSERT need not measure it."""
    strict: bool

    @property
    def statement(self) -> Any:
        """The AST, without any EXPLAIN before it."""
        statement = self.template.statement
        return statement.statement if isinstance(statement, ast.Explain) else statement

    @property
    def statement_text(self) -> str:
        """The text, without any EXPLAIN before it."""
        statement = self.template.statement
        return self.text[statement.start :] if isinstance(statement, ast.Explain) else self.text

    def reparse(self) -> None:
        """Take a template of this very text, for a message or a plan that quotes its literals."""
        self.template, self.literals = parse_afresh(self.text, extended=True)

    def checked_slots(self) -> list[Value]:
        """The parameters and then the literals. As on DynamoDB, only a read may have too many."""
        needed, given = self.template.parameter_count, len(self.parameters)
        if given < needed or (given > needed and not is_read(self.statement)):
            raise wrong_parameter_count(parse_afresh(self.text, True)[0].statement)
        literals = _lenient_literals(self.template) if None in self.literals else self.literals
        return [*self.parameters[:needed], *literals]

    def located(self, error: BaseException) -> BaseException:
        """The error to raise for one of the FAILURES, with its position in this very text."""
        if isinstance(error, RecursionError):
            return ValidationException("The statement, or a value, is nested too deeply")
        if isinstance(error, MemoryError):
            return ValidationException("The statement needs more memory than there is")
        if isinstance(error, DecimalException):  # as from a sum of over 600 digits
            return ValidationException(OVERFLOW)
        if isinstance(error, DynamoDBError):
            self.template.relocate(error, self.text)
        return error


def read_request(text: str, params: Parameters, strict: bool) -> SqlRequest:
    if not isinstance(text, str):
        raise ValidationException(f"A statement is a str, not {type(text).__name__}")
    if len(text) > MAX_STATEMENT:
        raise ValidationException(f"A statement holds at most {MAX_STATEMENT:,} characters")
    template, literals = lookup(text, True)
    if template.has_named_parameters or not isinstance(params, (list, tuple)):
        if strict:
            lookup(text)  # This raises DynamoDB's syntax error for a `:name`.
        params = _in_order(template, params)
    values: list[Value] = []
    sizes: dict[int, int] = {}
    try:
        for value in params:
            if type(value) is str and value.isascii():
                values.append({"S": value})
            elif type(value) is dict:
                values.append(_measured_map(value, 1, sizes))
            elif type(value) is list and value and set(map(type, value)) == {dict}:
                values.append({"L": [_measured_map(member, 2, sizes) for member in value]})
            else:
                values.append(check_plain(value)[0])
    except ValidationException:
        # DynamoDB's own check words the error. It also accepts a few values that no item may hold.
        values, sizes = check_parameters(list(map(from_python, params)))[0], {}
    return SqlRequest(text, template, literals, values, sizes, strict)


def _measured_map(attributes: dict[str, Any], depth: int, sizes: dict[int, int]) -> Value:
    item, size = check_plain_item(attributes, depth)
    sizes[id(item)] = size
    return {"M": item}


def _in_order(template: Template, params: Parameters) -> Sequence[Any]:
    """The values for `:name` parameters, in the order in which the text names them."""
    names = template.parameter_names
    if not (params is None or isinstance(params, list | tuple | Mapping)):
        given = type(params).__name__
        raise ValidationException(f"Parameters come in a list, tuple or dict, not as a {given}")
    if not template.has_named_parameters:
        if params and names:
            raise ValidationException("A ? takes its value from a list or tuple, not from a dict")
        return ()
    if None in names:
        raise ValidationException("A statement has ? or :name for its parameters, not both")
    if params and not isinstance(params, Mapping):
        raise ValidationException(f":{names[0]} takes its value from a dict, not from a list")
    values: Mapping[Any, Any] = params if isinstance(params, Mapping) else {}
    for name in (name for name in names if name not in values):
        close = near_miss(name or "", map(str, values))
        raise ValidationException(f"No value was given for :{name}").with_hint(
            close and f"There is one for {close}."
        )
    return [values[name] for name in names]


def _lenient_literals(template: Template) -> Iterator[Value]:
    """Raise for a number that is out of range. DynamoDB also refuses `-0.0`, which is 0 here."""
    for literal in template.literals:
        try:
            value = literal_value(literal.text, literal.sign and "+")
            yield value if value == {"N": "0"} else literal_value(literal.text, literal.sign)
        except ValidationException as error:
            raise error.at(literal.span) from None
