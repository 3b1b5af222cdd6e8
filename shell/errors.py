"""Failures, with the place in a script where they happened."""

import re
import sys

from partiql import DynamoDBError, TransferError
from partiql.grammar.scripts import Piece
from partiql.shell.render.terminal import (
    LONGEST_MESSAGE,
    Color,
    Line,
    advise,
    mask_credentials,
    note,
    one_line,
    shorten,
    tell,
    terminal_size,
)

_EXCERPT_WIDTH = 120


class ShellError(Exception):
    """Something that the shell itself refuses."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.hint = hint


class UsageError(ShellError):
    """A command that was called wrongly."""


class Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP. It stops a statement as Ctrl-C does, and then ends the prompt too."""

    def __init__(self, signal: int) -> None:
        self.signal = signal


FORESEEN = (DynamoDBError, ShellError, OSError, MemoryError)
"""The errors that get a message and no traceback."""


class Failure(Exception):
    """A foreseen error in one piece of a script."""

    def __init__(self, error: Exception, script: str | None, piece: Piece) -> None:
        super().__init__(error)
        self.error = error
        self.script = script
        """The script's name; None for what was typed at the prompt."""
        self.piece = piece


def show_error(error: Exception) -> None:
    """Write the place, the message, the line with a caret, and a hint."""
    place, excerpt = _locate(error) if isinstance(error, Failure) else ("", [])
    notes = notes_of(error)
    if isinstance(error, Failure):
        error = error.error
        notes = notes_of(error) + notes
    is_ours = isinstance(error, ShellError | TransferError) or not isinstance(error, DynamoDBError)
    label = "error" if is_ours else type(error).__name__
    message = one_line(shorten(_message(error), LONGEST_MESSAGE))
    tell([(place, Color.PLAIN), (f"{label}: ", Color.ERROR), (message, Color.PLAIN)])
    for line in excerpt:
        tell(line)
    for text in notes:
        note(text, Color.PLAIN)
    if isinstance(error, DynamoDBError | ShellError) and error.hint:
        advise("hint", error.hint)


def notes_of(error: BaseException) -> list[str]:
    """What was added on the error's way up, such as how far a remote write had got."""
    return [one_line(shorten(text, LONGEST_MESSAGE)) for text in getattr(error, "__notes__", ())]


def _message(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def _locate(failure: Failure) -> tuple[str, list[Line]]:
    """The `file:line:column: ` of a failure, and the lines that show the spot."""
    name, piece, text = failure.script, failure.piece, failure.piece.buffer.text
    span = failure.error.span if isinstance(failure.error, DynamoDBError) else None
    # The span of a command's error is in a statement that the user never saw.
    if span is not None and not piece.is_command:
        offset, length = piece.offset + min(span.offset, len(piece.text)), span.length
    elif name is None and text.strip("; \n") == piece.text:
        return "", []  # The faulty text is all that was typed, and is still on the screen.
    else:
        offset, length = piece.offset, len(piece.text.split(maxsplit=1)[0])

    text = mask_credentials(text)
    number, column = piece.buffer.position(offset)
    before = text[max(offset - column + 1, 0) : offset]
    after = re.split(r"[\r\n]", text[offset:], maxsplit=1)[0]
    gutter = f" {number} | "
    width, _ = terminal_size(sys.stderr) or (_EXCERPT_WIDTH, 0)
    line, carets = _underline(before, after, length, width - len(gutter))
    return "" if name is None else f"{one_line(name)}:{number}:{column}: ", [
        [(gutter, Color.DIM), (line, Color.PLAIN)],
        [("| ".rjust(len(gutter)), Color.DIM), (carets, Color.ERROR)],
    ]


def _underline(before: str, after: str, length: int, width: int) -> tuple[str, str]:
    """As much of a line as fits around the fault, and carets under the start of `after`."""
    from rich.cells import cell_len, set_cell_size

    width = max(width, 20)
    before, fault, after = (
        one_line(part.replace("\t", " "))
        for part in (before[-width - 1 :], after[: min(length, width)], after[: width + 1])
    )
    if cell_len(before + after) >= width and cell_len(before) > width // 2:
        room = max(width // 2, width - cell_len(after) - 1)
        before = "…" + set_cell_size(before[::-1], room - 1)[::-1]
    line, indent = before + after, cell_len(before)
    if cell_len(line) > width:
        line = set_cell_size(line, width - 1) + "…"
    return line, " " * indent + "^" * max(1, min(cell_len(fault), width - indent))


def note_interrupt(interrupt: KeyboardInterrupt) -> None:
    if sys.stderr.isatty():
        sys.stderr.write("\r")  # Over the ^C that the terminal has echoed.
    cause = "Terminated." if isinstance(interrupt, Terminated) else "Interrupted."
    note(" ".join([cause, *notes_of(interrupt)]), Color.WARNING)
