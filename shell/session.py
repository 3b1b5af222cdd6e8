"""One run of the shell: its database and settings, and how it runs a script."""

from collections.abc import Callable
from itertools import groupby
from time import perf_counter

from partiql import Database, Preview, Result
from partiql.grammar.scripts import MAX_STATEMENT, Piece, split_chunks
from partiql.shell.blocks import Block
from partiql.shell.errors import FORESEEN, Failure, ShellError
from partiql.shell.parameters import Parameters, positional
from partiql.shell.questions import (
    Ask,
    announce_scans,
    confirm,
    is_plainly_harmless,
    question_before,
    show_changes,
)
from partiql.shell.render.output import Output
from partiql.shell.render.results import (
    READS,
    TimedResult,
    show_footer,
    show_rows,
    show_warnings,
)
from partiql.shell.render.terminal import STATUS, Color, advise, note
from partiql.shell.scripts import GroupCommit, Script, insert_start, insert_together
from partiql.shell.undo import Undo

_HARMLESS = (*READS, "BEGIN", "COMMIT")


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
    ) -> None:
        self.connect = connect
        """Opens a location with the options of the command line."""
        self.db = connect(location)
        self.output = output
        self._run_command = run_command
        self.strict = strict
        self.parameters: Parameters = {}
        self.undo: Undo | None = None
        """Only the prompt keeps one."""
        self.echo = False
        self.timer: bool | None = None
        """Until `.timer` sets it, only typed statements are timed."""
        self.ask: Ask | None = None
        """Puts a question to the user. None in scripts and under `--yes`."""
        self.needs_yes = True
        """Whether a script fails at a question about a remote database, or goes ahead."""
        self.block: Block | None = None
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
        finally:
            self._running.pop()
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

    def wrote_without_undo(self, command: str) -> None:
        self.changes += 1
        if self.undo:
            self.undo.rule_out(self.db, command)

    def confirm(self, question: str) -> None:
        if self._asks():
            confirm(question, self.ask)

    def at_stake(self) -> str | None:
        """What closing the database now would lose."""
        is_unsaved = self.db.location is None and self.changes != self.saved_changes
        if is_unsaved and self.db.table_names():
            return "The database is only in memory (.save FILE keeps it)"
        if self.db.in_transaction:
            return "The transaction is not committed"
        return f"The .{self.block.kind} block has not been sent" if self.block else None

    def _check_ended(self, script: Script, block: Block | None, in_transaction: bool) -> None:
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
            if start and len(pieces) > 1 and self._writes_quietly() and not self.strict:
                group.admit(self.db, piece)
                if insert_together(self.db, start, pieces):
                    return
            for piece in pieces:
                if self._writes_quietly():
                    group.admit(self.db, piece)
                self._run_piece(script, piece)
        except FORESEEN as error:
            raise Failure(error, script, piece) from error

    def _run_piece(self, script: str | None, piece: Piece) -> None:
        if len(piece.text) > MAX_STATEMENT:
            raise ShellError(
                f"A statement holds at most {MAX_STATEMENT:,} characters",
                None if piece.is_complete else "Is a quote or a comment left open?",
            )
        if self.echo and script is not None:
            for line in (piece.text + ("" if piece.is_command else ";")).splitlines():
                note(line.expandtabs(4), Color.BOLD)
        if piece.is_command:
            self._run_command(self, piece.text)
        elif self.block is not None:
            self.block.add(script, piece, self.parameters)
        else:
            self._run_statement(piece.text, typed=script is None)

    def _run_statement(self, text: str, typed: bool) -> None:
        parameters: Parameters | list[object] = self.parameters or []
        if self.strict and parameters:
            text, parameters = positional(text, self.parameters)
        with STATUS:
            preview = self._look_before(text, parameters)
            started = perf_counter()
            result = self._execute(text, parameters)
        if not result.kind.startswith(_HARMLESS):
            self.changes += 1
        if typed or self.timer:
            self._show_with_footer(TimedResult(result, perf_counter() - started))
        else:
            has_rows = show_rows(result, result.items(), self.output)
            if not has_rows and result.kind.startswith(READS) and self.output.is_for_people:
                self.output.text(["(no rows)"])
        show_warnings(result)
        # Advice is not checked against a remote table's items, so after a slip it would mislead.
        if preview and preview.scans and self.db.is_remote and not result.warnings:
            for advice in preview.plan.advice():
                advise("hint", advice)

    def _execute(self, text: str, parameters: Parameters | list[object]) -> Result:
        arguments = text, parameters, self.strict
        if self.undo is None:
            return self.db.sql(*arguments)
        return self.undo.watch(self.db, text, lambda log: self.db.sql(*arguments, on_write=log))

    def _show_with_footer(self, timed: TimedResult) -> None:
        """Ctrl-C still gets a footer: a write is done by now, and must not seem cancelled."""
        try:
            show_rows(timed.result, iter(timed), self.output)
        except KeyboardInterrupt:
            show_footer(timed, self.timer is not False, self.db.is_remote)
            raise
        show_footer(timed, self.timer is not False, self.db.is_remote)

    def _look_before(self, text: str, parameters: Parameters | list[object]) -> Preview | None:
        """Warn of a remote scan, and ask before a statement that could destroy much."""
        is_remote = self.db.is_remote
        if not is_remote and (not self._asks() or is_plainly_harmless(text)):
            return None
        preview = self.db.preview(text, parameters, self.strict)
        if is_remote:
            announce_scans(self.db, preview)
        if self._asks() and (question := question_before(self.db, text, preview)):
            show_changes(self.db, preview)
            is_final = self.undo is not None and not question.can_be_undone
            self.confirm("There will be no undo. " * is_final + question.text)
        return preview

    def _writes_quietly(self) -> bool:
        """Whether a write now goes to a local database, with no question and no word of it."""
        return not (self.undo or self.timer or self.echo or self.block or self.db.is_remote)

    def _asks(self) -> bool:
        return self.ask is not None or (self.needs_yes and self.db.is_remote)
