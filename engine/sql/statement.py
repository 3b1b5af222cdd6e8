"""One text with its parameters, as `db.sql()` and `db.preview()` are given it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from types import NoneType
from typing import Any, TypeVar

from partiql.engine.dynamodb.partiql.prepare import check_parameters, wrong_parameter_count
from partiql.engine.errors import DynamoDBError, ValidationException
from partiql.engine.sql.operators import Run
from partiql.engine.sql.verdict import Verdict, judge
from partiql.engine.statement_cache import Template, literal_value, lookup
from partiql.engine.tables.backend import Backend, Stats
from partiql.engine.values.model import Value
from partiql.engine.values.plain import from_python
from partiql.grammar.statements import Explain, Select

T = TypeVar("T")
MAX_STATEMENT = 4_000_000


class Statement:
    def __init__(self, source: Backend, text: str, params: Sequence[Any], strict: bool) -> None:
        if not isinstance(text, str):
            raise ValidationException(f"A statement is a str, not {type(text).__name__}")
        if len(text) > MAX_STATEMENT:
            raise ValidationException(f"A statement holds at most {MAX_STATEMENT:,} characters")
        if not isinstance(params, (list, tuple, NoneType)):
            given = type(params).__name__
            raise ValidationException(f"Parameters come in a list or tuple, not as a {given}")
        self.source, self.text, self.strict = source, text, strict
        self.parameters = check_parameters(text, list(map(from_python, params))) if params else []
        self.template, self.literals = lookup(text)
        self.stats = Stats()

    def attempt(self, work: Callable[[Statement], T]) -> T:
        """Do some of the statement's work, so that any error points into its own text."""
        try:
            return work(self)
        except DynamoDBError as error:
            self.template.relocate(error, self.text)
            raise
        except RecursionError:
            raise ValidationException("The statement is nested too deeply") from None
        except MemoryError:
            raise ValidationException("The statement needs more memory than there is") from None

    def new_run(self) -> Run:
        template, count = self.template, self.template.parameter_count
        if len(self.parameters) != count:
            node = template.statement
            is_read = isinstance(node.statement if isinstance(node, Explain) else node, Select)
            if len(self.parameters) < count or not is_read:
                raise wrong_parameter_count(node)
        literals = self.literals if all(self.literals) else _lenient_literals(template)
        return Run(self.source, [*self.parameters[:count], *literals], self.stats)

    def accepted(self) -> Verdict:
        """What DynamoDB does with it. Raises what DynamoDB would."""
        verdict = judge(self.source, self.text, self.parameters)
        if verdict.refusal:
            raise verdict.refusal
        return verdict


def _lenient_literals(template: Template) -> Iterator[Value]:
    """Raise for the literal that is out of range. Negative zero is just zero here."""
    for literal in template.literals:
        try:
            value = literal_value(literal.text, literal.sign and "+")
            yield value if value == {"N": "0"} else literal_value(literal.text, literal.sign)
        except ValidationException as error:
            raise error.at(literal.span) from None
