"""One run of the shell: its database and settings, and how it runs a script."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from itertools import count, groupby
from pathlib import Path
from time import perf_counter

from partiql import Database, Item, Preview, Result
from partiql.formats.errors import counted
from partiql.grammar.scripts import MAX_STATEMENT, Piece, split_chunks
from partiql.shell.blocks import StatementBlock
from partiql.shell.errors import FORESEEN, Failure, ShellError
from partiql.shell.parameters import NamedValues, positional
from partiql.shell.render.output import Output
from partiql.shell.render.results import (
    READS,
    TimedResult,
    show_footer,
    show_rows,
    show_warnings,
    written,
)
from partiql.shell.render.terminal import STATUS, Color, advise, note
from partiql.shell.safeguards import HARMLESS, Safeguards, reaches_remote
from partiql.shell.scripts import (
    GroupCommit,
    Script,
    insert_start,
    insert_together,
    read_script,
    start_up_file,
)
from partiql.shell.undo import ChangeLog, OnWrite, Undo, restore

SqlArguments = tuple[str, NamedValues | list[object], bool]
"""The arguments of `db.sql` and `db.preview`."""

_SLOW_SECONDS = 0.1
_FINAL = ("DROP TABLE", "DROP INDEX", "ALTER TABLE")


class Quit(Exception):
    """Raised by `.quit`."""


class Shell:
    def __init__(
        self,
        connect: Callable[[str | None], Database],
        location: str | None,
        output: Output,
        run_command: Callable[["Shell", str], None],
        strict: bool = False,
        safeguards: Safeguards | None = None,
    ) -> None:
        self.connect = connect
        """Opens a location with the options of the command line."""
        self.db = connect(location)
        self.output = output
        self._run_command = run_command
        self.strict = strict
        self.parameters: NamedValues = {}
        self.undo: Undo | None = None
        """Only the prompt keeps one."""
        self.echo = False
        self.timer: bool | None = None
        """Until `.timer` sets it, only typed statements are timed."""
        self.safeguards = safeguards or Safeguards()
        self.last_query: str | None = None
        self.to_restore: ChangeLog | None = None
        """What the `.restore` commands of the running script have given."""
        self._start_up_file: Path | None = None
        self._tells_of_views = True
        self._has_several_databases = False
        """A transaction writes to one database, so writes cannot then share a commit."""
        self.block: StatementBlock | None = None
        self._running: list[str | None] = []
        """The names of the scripts that are running, the outermost first."""
        self.changes = 0
        """Rises whenever the data may have changed."""
        self.saved_changes = 0

    def close(self) -> None:
        try:
            self.output.close()
        finally:
            self.db.close()

    @property
    def is_typing(self) -> bool:
        """Whether what is running was typed at the prompt."""
        return self._running[-1] is None

    def is_running(self, script: str) -> bool:
        return script in self._running

    def run(self, script: Script) -> None:
        """Run up to the first failure. A block or transaction may stay open."""
        self._running.append(script.name)
        group = GroupCommit(script.name)
        try:
            for arrived in split_chunks(script.chunks):
                for start, alike in groupby(arrived, insert_start):
                    self._run_alike(script.name, list(alike), start, group)
                group.end()
            if self.to_restore:
                self._restore(self.to_restore)
        finally:
            self._running.pop()
            if self.to_restore:
                self.to_restore.close()
                self.to_restore = None
            group.end()

    def run_whole(self, script: Script) -> None:
        """Run a script that must end every block and transaction that it starts."""
        outer_block, outer_transaction = self.block, self.db.in_transaction
        try:
            self.run(script)
        except Quit:
            self._check_ended(script, outer_block, outer_transaction)
            raise
        else:
            self._check_ended(script, outer_block, outer_transaction)
        finally:
            if self.block is not outer_block:
                self.block = None
            if self.db.in_transaction and not outer_transaction:
                self.db.sql("ROLLBACK")

    def start_up(self, path: Path) -> None:
        """Run the start-up file, which leaves nothing to undo or to save."""
        self._start_up_file, self._tells_of_views = path, False
        try:
            self.run_whole(read_script(path, self.db))
        finally:
            self._tells_of_views = True
        self.saved_changes = self.changes

    @contextmanager
    def recording(self, text: str) -> Iterator[OnWrite]:
        """For one write. It gives the listener that serves `.undo`, `--undo-file` and progress."""
        undo, undo_file, counter = self.undo, self.safeguards.undo_file, count(1)
        locate = cache(self.db.locate)

        def on_write(table: str, old: Item | None, new: Item | None) -> None:
            target, name = locate(table)
            if undo:
                undo.record(table, old, new, target.is_remote)
            # A remote database reports by itself, and earlier: before it sends a write.
            if not target.is_remote:
                STATUS.report("writing", table, next(counter), None)
                if undo_file and (target.location or target is self.db):
                    undo_file.save(target.location, name, [(old, new)])

        with undo.watching(self.db, text) if undo else nullcontext():
            yield on_write

    def write_without_undo(self, command: str) -> None:
        self.safeguards.require_old_values(command)
        self.changes += 1
        if self.undo:
            with self.undo.watching(self.db, command):
                self.undo.rule_out(f"{command} keeps no old values")

    def confirm(self, question: str) -> None:
        self.safeguards.confirm(self.db, question)

    def warn(self, message: str) -> None:
        advise("warning", message)
        self._fail_if_told()

    def at_stake(self) -> str | None:
        """What closing the database now would lose."""
        is_unsaved = self.db.location is None and self.changes != self.saved_changes
        if is_unsaved and self.db.table_names():
            return "The database is only in memory (.save FILE keeps it)"
        if self.db.in_transaction:
            return "The transaction is not committed"
        return f"The .{self.block.kind} block has not been sent" if self.block else None

    def _check_ended(
        self, script: Script, block: StatementBlock | None, in_transaction: bool
    ) -> None:
        if self.block is not None and self.block is not block:
            raise ShellError(
                f"{script.name} ends inside a .{self.block.kind} block, which was not sent",
                "Only .end sends a block.",
            )
        if self.db.in_transaction and not in_transaction:
            raise ShellError(
                f"{script.name} ends inside a transaction, which was rolled back",
                "End it with COMMIT.",
            )

    def _run_alike(
        self, script: str | None, pieces: list[Piece], start: str | None, group: GroupCommit
    ) -> None:
        """Run pieces that are all INSERTs with this start, or none of which is a plain INSERT."""
        piece = pieces[0]
        try:
            if start and len(pieces) > 1 and self._is_grouped() and self._may_merge():
                group.admit(self.db, piece)
                if insert_together(self.db, start, pieces):
                    return
            for piece in pieces:
                if self._is_grouped():
                    group.admit(self.db, piece)
                self._run_piece(script, piece, group)
        except FORESEEN as error:
            raise Failure(error, script, piece) from error
        except KeyboardInterrupt as interrupt:
            if script is not None:
                line, _ = piece.buffer.position(piece.offset)
                is_lost = self.db.in_transaction and not group.is_open
                earlier = "its transaction is rolled back" if is_lost else "all before that is done"
                interrupt.add_note(f"The script stopped at {script}:{line}; {earlier}.")
            raise

    def _run_piece(self, script: str | None, piece: Piece, group: GroupCommit) -> None:
        if len(piece.text) > MAX_STATEMENT:
            raise ShellError(
                f"A statement holds at most {MAX_STATEMENT:,} characters",
                None if piece.is_complete else "Is a quote or a comment left open?",
            )
        if self.echo and script is not None:
            for line in (piece.text + ("" if piece.is_command else ";")).splitlines():
                note(line.expandtabs(4), Color.BOLD)
        if piece.is_command:
            if self.safeguards.unit_limit:
                self.safeguards.unit_limit.reset()
            self._run_command(self, piece.text)
        elif self.block is None:
            self.run_statement(piece.text, script is None or bool(self.timer), group)
        else:
            if self.safeguards.dry_run:
                self._review(piece.text, self.db.preview(*self._arguments(piece.text, True)))
            self.block.add(script, piece, self.parameters)

    def run_statement(self, text: str, with_footer: bool, group: GroupCommit | None = None) -> None:
        arguments, preview = self._arguments(text, self.strict), None
        if self.safeguards.unit_limit:
            self.safeguards.unit_limit.reset()
        with STATUS:
            if self.safeguards.needs_preview(self.db, text):
                preview = self.db.preview(*arguments)
                if not self._review(text, preview):
                    return
            started = perf_counter()
            try:
                result = self._execute(arguments)
            except KeyboardInterrupt as interrupt:
                # A quick statement may just have finished when the signal came.
                if group and group.is_open and perf_counter() - started > _SLOW_SECONDS:
                    interrupt.add_note("The statement wrote nothing.")
                raise
            if not result.kind.startswith(HARMLESS):
                self.changes += 1
            elif result.kind.startswith(READS):
                self.last_query = text
            else:
                self._after_definition(result.kind, text)
            if with_footer:
                self._show_with_footer(result, perf_counter() - started)
            else:
                self._show_in_script(result, group)
        if show_warnings(result):
            self._fail_if_told()
        elif preview and any(self.db.locate(table)[0].is_remote for table in preview.scans):
            # Advice is not checked against remote items, so after a slip it would mislead.
            for advice in preview.plan.advice():
                advise("hint", advice)

    def _after_definition(self, kind: str, text: str) -> None:
        if kind.startswith(("ATTACH", "CREATE TEMP")):
            self._has_several_databases = True
        is_view = kind == "CREATE VIEW" and not text.split()[1].upper().startswith("TEMP")
        if is_view and self.db.location and self._tells_of_views:
            place = self._start_up_file or start_up_file()
            note(f"The view lasts for this session. To keep it, add the statement to {place}.")
            self._tells_of_views = self.is_typing  # A script is told this only once.

    def _arguments(self, text: str, strict: bool) -> SqlArguments:
        if strict and self.parameters:
            return *positional(text, self.parameters), strict
        return text, self.parameters or [], strict

    def _review(self, text: str, preview: Preview) -> bool:
        """Ask what must be asked, and say whether the statement is to run."""
        guards = self.safeguards
        guards.review_scans(self.db, preview)
        if preview.kind.startswith(HARMLESS):
            return True
        if not guards.dry_run:
            guards.review_write(self.db, text, preview, has_undo=self.undo is not None)
        elif not guards.rehearse(self.db, text, preview, self.output):
            for warning in preview.warnings():
                self.warn(warning)
            return False
        return True

    def _execute(self, arguments: SqlArguments) -> Result:
        if not (self.undo or self.safeguards.undo_file):
            return self.db.sql(*arguments)
        with self.recording(arguments[0]) as on_write:
            result = self.db.sql(*arguments, on_write=on_write)
            if self.undo and result.kind == "ROLLBACK":
                self.undo.roll_back()
            elif self.undo and result.kind in _FINAL:
                self.undo.rule_out(f"{result.kind} keeps no old values")
        return result

    def _items(self, result: Result) -> Iterator[Item]:
        unit_limit = self.safeguards.unit_limit
        if unit_limit and result.kind.startswith(HARMLESS):
            return unit_limit.checking(result.items(), result.stats)
        return result.items()

    def _show_with_footer(self, result: Result, seconds: float) -> None:
        """Ctrl-C still gets a footer: a write is done by now, and must not seem cancelled."""
        timed = TimedResult(self._items(result), seconds)
        try:
            show_rows(result, iter(timed), self.output, self.db)
        except KeyboardInterrupt:
            show_footer(result, timed, self.timer is not False, reaches_remote(self.db))
            raise
        show_footer(result, timed, self.timer is not False, reaches_remote(self.db))

    def _show_in_script(self, result: Result, group: GroupCommit | None) -> None:
        has_rows = show_rows(result, self._items(result), self.output, self.db)
        if result.kind.startswith(READS):
            if not has_rows and self.output.is_for_people:
                self.output.text(["(no rows)"])
        elif group and not self.safeguards.dry_run and _is_of_many(result):
            group.announce(written(result))
            if result.stats.seconds > _SLOW_SECONDS:
                # A commit costs little beside a write of many items, and someone may be waiting for
                # its count.
                group.end()

    def _restore(self, log: ChangeLog) -> None:
        with ExitStack() as opened:

            @cache
            def database_at(location: str | None) -> Database:
                return opened.enter_context(self.connect(location)) if location else self.db

            if self.safeguards.dry_run:
                note(f"Would undo {counted(log.count, 'write')}, if their items have not changed.")
                return
            self.changes += 1
            outcome = restore(log, database_at)
        if outcome.changed_since:
            self.warn(str(outcome))
        else:
            note(f"{outcome}.")

    def _fail_if_told(self) -> None:
        if self.safeguards.fail_on_warning:
            raise ShellError("Stopped after a warning, as --fail-on-warning asks")

    def _is_grouped(self) -> bool:
        """Whether a write now goes to a local database, with no question and no footer."""
        if self._has_several_databases:
            return False
        return not (self.undo or self.timer or self.echo or self.block or self.db.is_remote)

    def _may_merge(self) -> bool:
        """Whether nothing needs to see a run of INSERTs one by one."""
        guards = self.safeguards
        return not (self.strict or guards.dry_run or guards.unit_limit or guards.undo_file)


def _is_of_many(result: Result) -> bool:
    """Whether it wrote several items, or went looking for some."""
    if result.stats.items_written > 1 or result.kind == "COPY":
        return True
    # A write by its whole key reads nothing, which spares a long script the look at its plan.
    paths = result.plan.access_paths if result.stats.read_units or result.stats.items_read else ()
    return any(path.kind in ("query", "scan") for path in paths)
