"""One text with its parameters, as `db.sql()` is given it: its plan, its run and its warnings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from partiql.engine.dynamodb.partiql.dry_run import DryRun, dry_run
from partiql.engine.dynamodb.partiql.prepare import check_parameters, wrong_parameter_count
from partiql.engine.errors import DynamoDBError, StorageError, ValidationException
from partiql.engine.executor.operators import Context, FileReader
from partiql.engine.executor.spill import DEFAULT_BUDGET
from partiql.engine.planner.plan import PreparedStatement, is_read
from partiql.engine.planner.scope import Environment
from partiql.engine.statement_cache import Template, keep_plan, literal_value, lookup, parse_afresh
from partiql.engine.storage.records import copy_item
from partiql.engine.tables.backend import Backend
from partiql.engine.values.model import Value
from partiql.engine.values.plain import check_plain, check_plain_item, from_python
from partiql.grammar import statements as ast
from partiql.grammar.scripts import MAX_STATEMENT
from partiql.grammar.syntax_errors import near_miss

Parameters = Sequence[Any] | Mapping[str, Any] | None
_KEPT_ITEMS = 4


class Settings(NamedTuple):
    files: FileReader | None = None
    """How `FROM 'file'` is read; None if it may not be."""
    memory_budget: int = DEFAULT_BUDGET


class Statement(Context):
    """It is also the execution context of its own run."""

    plan: PreparedStatement | None = None
    is_done = False

    def __init__(
        self, backend: Backend, settings: Settings, text: str, params: Parameters, strict: bool
    ) -> None:
        if not isinstance(text, str):
            raise ValidationException(f"A statement is a str, not {type(text).__name__}")
        if len(text) > MAX_STATEMENT:
            raise ValidationException(f"A statement holds at most {MAX_STATEMENT:,} characters")
        template, literals = lookup(text, extended=True)
        self.text, self.template, self.strict, self.settings = text, template, strict, settings
        self.database = backend
        """`backend` is where it reads, which may be a snapshot of this."""
        if template.has_named_parameters or not isinstance(params, (list, tuple)):
            params = self._in_order(params)
        values: list[Value] = []
        self.parameters = values
        try:
            for value in params:
                if type(value) is str and value.isascii():
                    values.append({"S": value})
                elif type(value) is dict:
                    self.checked_item = item, _ = check_plain_item(value, depth=1)
                    values.append({"M": item})
                else:
                    values.append(check_plain(value)[0])
        except ValidationException:  # DynamoDB's own check has the wording, and one exception
            values[:] = check_parameters(list(map(from_python, params)))[0]
        Context.__init__(self, values, backend, settings.memory_budget)
        self[template.parameter_count :] = literals

    def _in_order(self, params: Parameters) -> Sequence[Any]:
        names = self.template.parameter_names
        if self.strict:
            lookup(self.text)  # DynamoDB has no `:name`
        if not (params is None or isinstance(params, list | tuple | Mapping)):
            given = type(params).__name__
            raise ValidationException(f"Parameters come in a list, tuple or dict, not as a {given}")
        if not self.template.has_named_parameters:
            if params and names:
                raise ValidationException(
                    "A ? takes its value from a list or tuple, not from a dict"
                )
            return ()
        if None in names:
            raise ValidationException("A statement has ? or :name for its parameters, not both")
        if params and not isinstance(params, Mapping):
            raise ValidationException(f":{names[0]} takes its value from a dict, not from a list")
        values: Mapping[Any, Any] = params if isinstance(params, Mapping) else {}
        for name in (name for name in names if name not in values):
            close = near_miss(name or "", map(str, values))
            raise ValidationException(f"No value was given for :{name}").at(
                None, close and f"There is one for {close}."
            )
        return [values[name] for name in names]

    @property
    def node(self) -> Any:
        """The statement, without any EXPLAIN before it."""
        statement = self.template.statement
        return statement.statement if isinstance(statement, ast.Explain) else statement

    def check_arguments(self) -> None:
        """As on DynamoDB, only a read may have parameters to spare."""
        template, count = self.template, len(self.parameters)
        if count < template.parameter_count or (
            count > template.parameter_count and not is_read(self.node)
        ):
            raise wrong_parameter_count(parse_afresh(self.text, True)[0].statement)
        if None in self:
            self[template.parameter_count :] = _lenient_literals(template)

    def prepare(self) -> PreparedStatement:
        """Find or make the plan, and give the run its slots."""
        template = self.template
        key = (template, "strict") if self.strict else template  # Names bind differently there.
        plan: PreparedStatement | None = self.backend.plans.get(key)
        if self.plan:  # It is being run again, so nothing that it has read still holds.
            del self[len(self) - len(self.plan.spare_slots) :]
            self.derived, self.first_batches = {}, {}
        elif plan is None or len(self.parameters) != template.parameter_count:
            self.check_arguments()
        if plan is None or not plan.is_current(self.backend):
            plan = self._make_plan()
            if plan.is_reusable and self.template.is_shared:
                keep_plan(self.backend.plans, key, plan, 2 * template.size)
        self.plan = plan
        self += plan.spare_slots
        return plan

    def _make_plan(self) -> PreparedStatement:
        try:
            self.template.check_not_misread()
            environment = Environment(self.backend, self.template, self.settings.files, self.strict)
            return PreparedStatement(environment, self.node)
        except ValidationException:
            if self.template.text == self.text:
                raise
        # The refusal may quote the text that the template was made from. This one words its own.
        self.template, literals = parse_afresh(self.text, extended=True)
        self[self.template.parameter_count :] = literals
        return self._make_plan()

    def located(self, error: BaseException) -> BaseException:
        """The error to raise for one that the run has met. It points into this very text."""
        if isinstance(error, RecursionError):
            return ValidationException("The statement, or a value, is nested too deeply")
        if isinstance(error, MemoryError):
            return ValidationException("The statement needs more memory than there is")
        if isinstance(error, DynamoDBError):
            self.template.relocate(error, self.text)
        return error

    @property
    def own_text(self) -> str:
        """Its text, without any EXPLAIN before it."""
        statement = self.template.statement
        return self.text[statement.start :] if isinstance(statement, ast.Explain) else self.text

    def dry_run(self) -> DryRun:
        """What DynamoDB would do with it."""
        database = self.database
        return database.unmetered().with_current_schema(
            lambda: dry_run(database, self.own_text, self.parameters)
        )

    def aside(self, backend: Backend | None = None) -> Context:
        return super().aside(backend or (self.database.snapshot() if self.is_done else None))

    def copy_first_batches(self) -> None:
        """Keep a few items apart for the warnings, before a caller gets to change them."""
        doubts = self.plan and self.plan.slips.may_refuse_write
        kept = self.first_batches.items() if doubts else ()
        self.first_batches = {n: list(map(copy_item, items[:_KEPT_ITEMS])) for n, items in kept}

    def dynamodb_accepts(self) -> bool:
        assert self.plan
        if not self.plan.was_accepted:
            self.plan.was_accepted = self.template.is_core and self.dry_run().refusal is None
        return self.plan.was_accepted

    def dynamodb_accepted(self) -> bool:
        assert self.plan
        return self.dynamodb_accepts() if self.plan.was_accepted is None else self.plan.was_accepted

    def all_warnings(self) -> list[str]:
        """A read looks for slips only now. That may read some of its items again."""
        if self.warnings is not None:
            return [*self.notes, *self.warnings]
        if self.plan and not self.plan.slips.may_refuse_write:
            return [*self.notes]
        found = []
        if self.is_done:
            self.backend = self.database  # Its own snapshot is closed.
        with suppress(StorageError, ValidationException, RecursionError):
            plan = self.plan or (self.prepare() if self.strict else None)
            found = [slip.message for slip in plan.slips.slips(self)] if plan else []
        if self.is_done:
            self.warnings = found
        return [*self.notes, *found]


def _lenient_literals(template: Template) -> Iterator[Value]:
    """Raise for the literal that is out of range. Negative zero is just zero here."""
    for literal in template.literals:
        try:
            value = literal_value(literal.text, literal.sign and "+")
            yield value if value == {"N": "0"} else literal_value(literal.text, literal.sign)
        except ValidationException as error:
            raise error.at(literal.span) from None
