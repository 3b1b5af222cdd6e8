"""One text with its parameters, as `db.sql()` is given it: its plan, its run and its warnings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import DecimalException
from functools import cached_property
from typing import Any

from partiql.engine.dynamodb.partiql.dry_run import DryRun, dry_run
from partiql.engine.dynamodb.partiql.prepare import check_parameters, wrong_parameter_count
from partiql.engine.errors import DynamoDBError, StorageError, ValidationException
from partiql.engine.executor.run import MAIN, Run, Workspace
from partiql.engine.limits import MAX_DIGITS
from partiql.engine.planner.plan import PreparedStatement, is_read
from partiql.engine.planner.scope import Binding
from partiql.engine.statement_cache import Template, keep_plan, literal_value, lookup, parse_afresh
from partiql.engine.tables.backend import Backend
from partiql.engine.tables.chunks import Chunk
from partiql.engine.values.model import Value
from partiql.engine.values.numbers import OVERFLOW
from partiql.engine.values.plain import check_plain, check_plain_item, from_python
from partiql.grammar import statements as ast
from partiql.grammar.scripts import MAX_STATEMENT
from partiql.grammar.syntax_errors import near_miss

Parameters = Sequence[Any] | Mapping[str, Any] | None
_SHORT = 10**MAX_DIGITS


class Statement(Run):
    """It is also its own run."""

    plan: PreparedStatement | None = None
    is_done = False
    warnings: list[str] | None = None
    written: str | None = None
    """The database that it writes. It reads any other attached one from a snapshot."""

    def __init__(
        self, backend: Backend, workspace: Workspace, text: str, params: Parameters, strict: bool
    ) -> None:
        if not isinstance(text, str):
            raise ValidationException(f"A statement is a str, not {type(text).__name__}")
        if len(text) > MAX_STATEMENT:
            raise ValidationException(f"A statement holds at most {MAX_STATEMENT:,} characters")
        template, literals = lookup(text, extended=True)
        self.text, self.template, self.strict = text, template, strict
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
                elif type(value) is int and 0 <= value < _SHORT:
                    values.append({"N": str(value)})
                elif type(value) is dict:
                    values.append(self._item(value, 1))
                elif type(value) is list and value and set(map(type, value)) == {dict}:
                    values.append({"L": [self._item(member, 2) for member in value]})
                else:
                    values.append(check_plain(value)[0])
        except ValidationException:  # DynamoDB's own check has the wording, and one exception
            self.sizes = {}
            values[:] = check_parameters(list(map(from_python, params)))[0]
        Run.__init__(self, values, backend, workspace)
        self[template.parameter_count :] = literals

    def _item(self, attributes: dict[str, Any], depth: int) -> Value:
        """A map may be an item to insert, which then need not be checked again."""
        item, size = check_plain_item(attributes, depth)
        vars(self).setdefault("sizes", {})[id(item)] = size
        return {"M": item}

    @cached_property
    def snapshots(self) -> dict[str, Backend]:
        """Those of attached databases."""
        return {}

    def backend_of(self, database: str) -> Backend:
        if not database:
            return self.backend
        if database == self.written or self.is_done:
            return self.workspace.attached[database]
        if database not in self.snapshots:
            self.snapshots[database] = self.workspace.attached[database].snapshot()
        return self.snapshots[database]

    def finish(self) -> None:
        """Release the snapshots. From now on, a warning samples the database itself."""
        for snapshot in vars(self).pop("snapshots", {}).values():
            snapshot.close()
        if self.backend is not self.database:
            self.backend.close()
        self.backend, self.is_done = self.database, True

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
        plan: PreparedStatement | None = self.workspace.plans.get(key)
        if self.plan:  # It is being run again, so nothing that it has read still holds.
            del self[len(self) - len(self.plan.spare_slots) :]
            self.plan, self.warnings = None, None
            self.forget()
        elif plan is None or len(self.parameters) != template.parameter_count:
            self.check_arguments()
        if plan is None or not plan.is_current(self):
            plan = self._make_plan()
            if self.template.is_shared:
                keep_plan(self.workspace.plans, key, plan, 2 * template.size)
        self.adopt(plan)
        return plan

    def adopt(self, plan: PreparedStatement) -> None:
        self.plan, self.subplans, self.refusals = plan, plan.subplans, plan.refusals
        self += plan.spare_slots

    def _make_plan(self) -> PreparedStatement:
        try:
            self.template.check_not_misread()
            is_write = not (is_read(self.node) or isinstance(self.node, ast.Copy))
            binding = Binding(self, self.template, self.strict, is_write)
            return PreparedStatement(binding, self.node, self.workspace.passes_off)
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
        if isinstance(error, DecimalException):  # as from a sum of over 600 digits
            return ValidationException(OVERFLOW)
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

    def dynamodb_accepts(self) -> bool:
        assert self.plan
        if not self.plan.was_accepted:
            is_main = all(source.database == MAIN for source in self.plan.tables)
            is_core = self.template.is_core and is_main
            self.plan.was_accepted = is_core and self.dry_run().refusal is None
        return self.plan.was_accepted

    def read_refusal(self) -> Exception | None:
        """For a name that SQL would bind otherwise, going by the items read so far."""
        plan = self.plan
        if not (plan and plan.checks.may_refuse_read) or plan.was_accepted:
            return None
        if plan.was_accepted is None and self.dynamodb_accepts():
            return None
        doubt = plan.checks.read_refusal(self)
        if doubt is None or self.dynamodb_accepts():
            return None
        return ValidationException(doubt.message).at(doubt.span)

    def may_be_refused(self) -> bool:
        plan = self.plan
        if not (plan and plan.checks.may_refuse_write):
            return False
        if plan.checks.uses.differences:
            return True
        return not (self.dynamodb_accepts() if plan.was_accepted is None else plan.was_accepted)

    def check_write(self, count: int) -> None:
        assert self.plan
        checks = self.plan.checks

        def is_dynamodbs() -> bool:
            return not checks.uses.differences and self.dynamodb_accepts()

        if refusal := checks.write_refusal(self, count, is_dynamodbs):
            raise refusal
        # They are worked out now, since a later sample would show the write itself.
        self.warnings = checks.warnings(self, is_write=True)

    def all_warnings(self) -> list[str]:
        """Those of a read are worked out only now."""
        found = self.warnings
        if found is None:
            found = []
            with suppress(StorageError, DynamoDBError, RecursionError):
                found = self._find_warnings()
            self.warnings = found if self.is_done else None
        return list(dict.fromkeys([*self.notes, *found]))

    def _find_warnings(self) -> list[str]:
        unread = self.unread
        plan = self.plan or (self.prepare() if self.strict else None)
        if not plan:
            return []
        if unread:
            scan, items = unread
            scan = scan or getattr(plan.writer, "scan", None) or plan.leaves[0]
            getattr(scan, "value", scan).rows_of(self, Chunk(items, items))
        return plan.checks.warnings(self, is_write=bool(plan.writer))


def _lenient_literals(template: Template) -> Iterator[Value]:
    """Raise for the literal that is out of range. Negative zero is just zero here."""
    for literal in template.literals:
        try:
            value = literal_value(literal.text, literal.sign and "+")
            yield value if value == {"N": "0"} else literal_value(literal.text, literal.sign)
        except ValidationException as error:
            raise error.at(literal.span) from None
