"""The run of one request: it finds the plan, holds the snapshots, and words the warnings."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from partiql.engine.dynamodb.partiql.plans import DryRun, dry_run
from partiql.engine.errors import DynamoDBError, StorageError, ValidationException
from partiql.engine.executor.run import MAIN, TEMP, Run, Workspace
from partiql.engine.executor.writes import WriteOne
from partiql.engine.planner.plan import PreparedStatement, is_read
from partiql.engine.planner.scope import Binding
from partiql.engine.request import FAILURES, SqlRequest
from partiql.engine.statement_cache import keep_plan
from partiql.engine.tables.backend import Backend, Stats
from partiql.engine.tables.chunks import Chunk
from partiql.grammar import statements as ast


class Execution(Run):
    __slots__ = ("database", "plan", "request", "uses_snapshots")

    warnings: list[str] | None = None
    """None until they have been worked out."""
    written: str | None = None
    """The database that the statement writes, which it must not read from a snapshot."""

    def __init__(self, request: SqlRequest, database: Backend, workspace: Workspace) -> None:
        # This spares the call of Run.__init__, which would add a twentieth to a point read.
        self.derived, self.workspace, self.stats = {}, workspace, Stats()
        self.request = request
        self.backend = self.database = database
        """The database itself, also while `backend` is a snapshot of it."""
        self.plan: PreparedStatement | None = None
        self.uses_snapshots = False

    # Snapshots

    def start(self, written: str | None = None) -> None:
        """From now on, read each database as it is at the first look, except the `written` one."""
        self.written, self.uses_snapshots = written, True
        if written != MAIN:
            self.backend = self.database.snapshot()

    @cached_property
    def _attached_snapshots(self) -> dict[str, Backend]:
        return {}

    def backend_of(self, database: str) -> Backend:
        if not database:
            return self.backend
        if database == self.written or not self.uses_snapshots:
            return self.workspace.attached[database]
        if database not in self._attached_snapshots:
            self._attached_snapshots[database] = self.workspace.attached[database].snapshot()
        return self._attached_snapshots[database]

    def finish(self) -> None:
        """Release the snapshots. A warning that needs a sample then reads the database itself."""
        if self.uses_snapshots:
            for snapshot in vars(self).pop("_attached_snapshots", {}).values():
                snapshot.close()
            if self.backend is not self.database:
                self.backend.close()
            self.backend, self.uses_snapshots = self.database, False

    @contextmanager
    def on_snapshot(self) -> Iterator[None]:
        try:
            self.start()
            yield
        except FAILURES as error:
            raise self.request.located(error) from error.__cause__
        finally:
            self.finish()

    # The plan

    def prepare(self) -> PreparedStatement:
        """Find the plan in the cache or make it, and start afresh with the request's values."""
        request = self.request
        if self.plan:  # The statement is being run again, so nothing that it has read still holds.
            self.plan, self.warnings = None, None
            self.forget()
        self[:] = request.checked_slots()
        # Names bind differently in DynamoDB's dialect.
        key = (request.template, "strict") if request.strict else request.template
        plan: PreparedStatement | None = self.workspace.plans.get(key)
        if plan is None or not plan.is_current(self):
            plan = self._make_plan()
            if request.template.is_shared and not self._may_be_hidden(plan):
                keep_plan(self.workspace.plans, key, plan, 2 * request.template.size)
        self.adopt(plan)
        return plan

    def _may_be_hidden(self, plan: PreparedStatement) -> bool:
        """Whether the end of a transaction could bring a temporary table that hides a table of the
        plan, as ROLLBACK does after DROP TABLE. Such a plan must not be kept."""
        temporary = self.workspace.attached.get(TEMP)
        is_changing = temporary is not None and temporary.transactions.has_guest()
        return is_changing and any(source.database == MAIN for source in plan.tables)

    def adopt(self, plan: PreparedStatement) -> None:
        self.plan, self.subplans, self.refusals = plan, plan.subplans, plan.refusals
        self.sizes, self.scans = self.request.sizes, plan.leaves
        self += plan.spare_slots

    def _make_plan(self) -> PreparedStatement:
        request = self.request
        try:
            request.template.check_not_misread()
            is_write = not (is_read(request.statement) or isinstance(request.statement, ast.Copy))
            binding = Binding(self, request.template, request.strict, is_write)
            return PreparedStatement(binding, request.statement, self.workspace.passes_off)
        except ValidationException:
            if request.template.text == request.text:
                raise
        # That error may quote the literals of the earlier text that the template was made from.
        request.reparse()
        self[:] = request.checked_slots()
        return self._make_plan()

    # Refusals and warnings

    def dry_run(self) -> DryRun:
        """What DynamoDB would do with the request."""
        database, request = self.database, self.request
        return database.unmetered().with_current_schema(
            lambda: dry_run(database, request.statement_text, request.parameters)
        )

    def _is_valid_on_dynamodb(self, ask_again: bool = False) -> bool:
        """What DynamoDB would run is never refused here for a name or a slip.

        The plan remembers the answer. An earlier "no" may have been due to that run's parameters,
        so callers `ask_again` before they refuse.
        """
        plan = self.plan
        assert plan
        if plan.is_valid_on_dynamodb is None or (ask_again and not plan.is_valid_on_dynamodb):
            is_main = all(source.database == MAIN for source in plan.tables)
            is_core = self.request.template.is_core and is_main
            plan.is_valid_on_dynamodb = is_core and self.dry_run().refusal is None
        return plan.is_valid_on_dynamodb

    def read_refusal(self) -> Exception | None:
        """The error for a name that SQL would bind otherwise, going by the items read so far."""
        plan = self.plan
        if not (plan and plan.checks.may_refuse_read) or self._is_valid_on_dynamodb():
            return None
        return plan.checks.read_refusal(self, lambda: self._is_valid_on_dynamodb(ask_again=True))

    def may_be_refused(self) -> bool:
        plan = self.plan
        if not (plan and plan.checks.may_refuse_write):
            return False
        return bool(plan.checks.differences) or not self._is_valid_on_dynamodb()

    def check_write(self, count: int) -> None:
        assert self.plan
        checks = self.plan.checks

        def is_same_on_dynamodb() -> bool:
            return not checks.differences and self._is_valid_on_dynamodb(ask_again=True)

        # The warnings are worked out now, since a later sample would show the write itself.
        self.warnings = checks.check_write(self, count, is_same_on_dynamodb)

    def all_warnings(self) -> list[str]:
        """Most callers never ask, so the warnings of a read are worked out only now."""
        found = self.warnings
        if found is None:
            found = []
            with suppress(StorageError, DynamoDBError, RecursionError):
                found = self._find_warnings()
            self.warnings = None if self.uses_snapshots else found  # More rows may be read yet.
        return list(dict.fromkeys([*self.notes, *found]))

    def _find_warnings(self) -> list[str]:
        if not (plan := self.plan or (self.request.strict and self.prepare())):
            return []
        if items := self.unscanned:
            scan = plan.writer.scan.value if isinstance(plan.writer, WriteOne) else plan.leaves[0]
            scan.rows_of(self, Chunk(items, items))
        return plan.checks.write_warnings(self) if plan.writer else plan.checks.read_warnings(self)
