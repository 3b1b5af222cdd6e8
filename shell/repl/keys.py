"""The keys that differ from prompt_toolkit's Emacs bindings."""

from itertools import pairwise

from prompt_toolkit.enums import DEFAULT_BUFFER
from prompt_toolkit.filters import completion_is_selected, has_focus
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from partiql.grammar.scripts import split_script
from partiql.shell.repl.lexing import tokenize

BARE_COMMANDS = {"help": ".help", "quit": ".quit", "exit": ".quit"}
"""What people try first, coming from other shells."""

KEYS = KeyBindings()
_editing = has_focus(DEFAULT_BUFFER)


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


@KEYS.add("tab", filter=_editing & ~completion_is_selected)
def _complete_or_indent(event: KeyPressEvent) -> None:
    buffer = event.current_buffer
    document = buffer.document
    if document.cursor_position_row and not document.current_line_before_cursor.strip():
        buffer.insert_text("  ")
    elif buffer.complete_state:
        buffer.complete_next()
    else:
        buffer.start_completion(select_first=True)


@KEYS.add("tab", filter=_editing & completion_is_selected)
def _next_or_enter_folder(event: KeyPressEvent) -> None:
    buffer = event.current_buffer
    offers = buffer.complete_state.completions if buffer.complete_state else []
    if len(offers) == 1 and offers[0].display_text.endswith("/"):
        buffer.complete_state = None
        buffer.start_completion(select_first=True)
    else:
        buffer.complete_next()


@KEYS.add("c-x", "c-e", filter=_editing)
def _edit(event: KeyPressEvent) -> None:
    """Edit the input, or else the last statement. It comes back to the prompt and does not run."""
    buffer = event.current_buffer
    if not buffer.text:
        buffer.history_backward()
    buffer.open_in_editor()
