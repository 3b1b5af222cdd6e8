"""The prompt, with its keys and history. It runs what is typed, and outlives any error."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path

from platformdirs import user_state_path
from prompt_toolkit import PromptSession
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.buffer import CompletionState
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.enums import DEFAULT_BUFFER
from prompt_toolkit.filters import completion_is_selected, has_focus
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout.screen import Char
from prompt_toolkit.styles import Style

from partiql import AccessDeniedException, __version__
from partiql.formats.errors import counted
from partiql.grammar.scripts import split_script
from partiql.shell.errors import FORESEEN, Failure, Terminated, note_interrupt, show_error
from partiql.shell.questions import is_yes
from partiql.shell.render.terminal import Color, mask_credentials, note, one_line
from partiql.shell.repl.completion import Catalog, ShellCompleter
from partiql.shell.repl.lexing import Highlighter, tokenize
from partiql.shell.scripts import Script, start_up_file
from partiql.shell.session import Quit, Shell
from partiql.shell.undo import Undo

_STYLE = Style.from_dict(
    {
        "prompt": "bold",
        "continuation": "ansibrightblack",
        "keyword": "ansiblue bold",
        "function": "ansimagenta",
        "string": "ansigreen",
        "quoted": "ansiyellow",
        "number": "ansicyan",
        "comment": "ansibrightblack italic",
        "bottom-toolbar pending": "ansiyellow bold",
    }
)
BARE_COMMANDS = {"help": ".help", "quit": ".quit", "exit": ".quit"}
"""What people try first, coming from other shells."""

KEYS = KeyBindings()
"""Those that differ from prompt_toolkit's Emacs bindings."""
_editing = has_focus(DEFAULT_BUFFER)
_MENU_LINES = 6
_LONGEST_LOCATION = 30

# prompt_toolkit spells out terminal controls, but would let those for text direction through.
Char.display_mappings.update(
    {text: one_line(text) for text in map(chr, range(0x600, 0x2070)) if one_line(text) != text}
)


class Repl:
    def __init__(self, shell: Shell, asks: bool) -> None:
        self._shell = shell
        shell.safeguards.ask = _ask if asks else None
        self._session: PromptSession[str] = PromptSession(
            self._prompt,
            multiline=True,
            prompt_continuation=_continuation,
            key_bindings=KEYS,
            lexer=Highlighter(),
            style=_STYLE,
            completer=ShellCompleter(Catalog(shell)),
            reserve_space_for_menu=_MENU_LINES,
            history=open_history(),
            auto_suggest=AutoSuggestFromHistory(),
            search_ignore_case=True,
            enable_suspend=True,
            tempfile_suffix=".sql",
            bottom_toolbar=self._status,
        )

    def run(self, given: Path | None) -> None:
        with suppress(AccessDeniedException):  # A role may read tables that it may not list.
            self._greet()
        usual = start_up_file()
        if given or usual.is_file():
            _outliving_errors(partial(self._shell.start_up, given or usual))
        self._shell.undo = Undo()
        # The parser is loaded now, or the first statement's time would include that.
        self._shell.db.preview("SHOW TABLES")
        while True:
            try:
                script = Script([as_script(self._session.prompt())])
                _outliving_errors(partial(self._shell.run, script))
            except (EOFError, Quit):
                if self._may_leave():
                    return
            except Terminated:
                raise
            except (KeyboardInterrupt, MemoryError):
                pass  # If memory runs out even for a message, an unsaved database is worth keeping.

    def _greet(self) -> None:
        note(f"partiql {__version__}. End a statement with ; and type .help for commands.")
        if self._shell.db.location is None:
            note("The database is only in memory. .save FILE keeps a copy.", Color.WARNING)
        elif not self._shell.db.table_names():
            note(f"{self._shell.db.location} has no tables yet.")

    def _may_leave(self) -> bool:
        loss, ask = self._shell.at_stake(), self._shell.safeguards.ask
        if loss is None or ask is None or self._session.input.closed:
            return True
        return ask(f"{loss}. Leave anyway?")

    def _prompt(self) -> StyleAndTextTuples:
        shell = self._shell
        if shell.block is not None:
            name = shell.block.kind
        elif shell.db.is_remote:
            name = one_line(shell.db.location or "")
        else:
            name = "partiql"
        return [("class:prompt", f"{name}{'*' if shell.db.in_transaction else ''}> ")]

    def _status(self) -> StyleAndTextTuples:
        shell = self._shell
        location = shell.db.location or "in memory"
        if len(location) > _LONGEST_LOCATION and not shell.db.is_remote:
            location = os.path.basename(location)
        dialect = "DynamoDB dialect" if shell.strict else "extended dialect"
        status: StyleAndTextTuples = [("", f" {one_line(location)} │ {dialect} │")]
        if pending := self._pending():
            return [*status, ("class:pending", f" {pending} ")]
        typed = self._session.default_buffer.text
        if "\n" in typed and not is_ready(typed):
            return [*status, ("", " ; or Alt-Enter runs, Ctrl-C clears")]
        return [*status, ("", f" {shell.output.format} │ .help")]

    def _pending(self) -> str | None:
        shell = self._shell
        if shell.block is not None:
            return f"{counted(len(shell.block.statements), 'statement')} held until .end"
        if shell.db.in_transaction:
            return "transaction open"
        if shell.safeguards.dry_run:
            return "dry run: nothing is written"
        return f"output to {one_line(shell.output.file_name)}" if shell.output.file_name else None


def _outliving_errors(work: Callable[[], None]) -> None:
    try:
        work()
    except (Failure, *FORESEEN) as error:
        show_error(error)
    except (Quit, Terminated):
        raise
    except KeyboardInterrupt as interrupt:
        note_interrupt(interrupt)
    except Exception as error:
        # A bug of ours must not take an unsaved database down with it.
        note(f"Internal error: {error!r}", Color.ERROR)


def _continuation(width: int, line_number: int, wrap_count: int) -> StyleAndTextTuples:
    return [("class:continuation", "" if wrap_count else "...> ".rjust(width))]


def _ask(question: str) -> bool:
    """Only a typed yes is a yes, so a second Ctrl-D loses nothing."""
    try:
        answer: str = PromptSession[str]().prompt([("bold", f"{one_line(question)} [y/N] ")])
    except Terminated:
        raise
    except (EOFError, KeyboardInterrupt):
        return False
    return is_yes(answer)


def open_history() -> History:
    """The history holds data as well as statements, so only its owner may read it."""
    path = user_state_path("partiql") / "history"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A link to /dev/null turns the history off, and that device's mode is not ours to set.
        if path.is_char_device():
            return InMemoryHistory()
        path.touch(mode=0o600)
        path.chmod(0o600)
    except OSError as error:
        note(f"History will not be kept: {path}: {error.strerror}")
        return InMemoryHistory()
    return _PrivateHistory(path)


class _PrivateHistory(FileHistory):
    def store_string(self, string: str) -> None:
        """Neither a deleted file nor a full disk may expose the history or end the session."""
        with suppress(OSError, UnicodeEncodeError):
            os.close(os.open(self.filename, os.O_CREAT | os.O_WRONLY, 0o600))
            super().store_string(mask_credentials(string))


def as_script(typed: str) -> str:
    return BARE_COMMANDS.get(typed.strip("; \n").lower(), typed)


def is_ready(typed: str) -> bool:
    """Whether Enter runs the text. After `'O'Hara';` an error helps, and waiting would not."""
    if all(piece.is_complete for piece in split_script(as_script(typed))):
        return True
    kinds = pairwise(token.kind for token in tokenize(typed))
    return typed.rstrip().endswith(";") and ("string", "word") in kinds


@KEYS.add("enter", filter=_editing & ~completion_is_selected)
def _run_or_continue(event: KeyPressEvent) -> None:
    buffer = event.current_buffer
    if is_ready(buffer.text):
        buffer.validate_and_handle()
    else:
        buffer.newline(copy_margin=False)


@KEYS.add("enter", filter=_editing & completion_is_selected)
def _accept_completion(event: KeyPressEvent) -> None:
    event.current_buffer.complete_state = None


@KEYS.add("tab", filter=_editing)
def _complete_or_indent(event: KeyPressEvent) -> None:
    """The only completion is taken at once, so that the next Tab can go on inside a folder."""
    buffer = event.current_buffer
    document = buffer.document
    if document.cursor_position_row and not document.current_line_before_cursor.strip():
        buffer.insert_text("  ")
    elif completion_is_selected():
        buffer.complete_next()
    else:
        asked = CompleteEvent(completion_requested=True)
        offers = list(buffer.completer.get_completions(document, asked))
        if len(offers) == 1:
            buffer.apply_completion(offers[0])
        elif offers:
            buffer.complete_state = CompletionState(document, offers)
            buffer.complete_next()


@KEYS.add("c-x", "c-e", filter=_editing)
def _edit(event: KeyPressEvent) -> None:
    """Edit the input, or else the last statement. It comes back to the prompt and does not run."""
    buffer = event.current_buffer
    if not buffer.text:
        buffer.history_backward()
    buffer.open_in_editor()
