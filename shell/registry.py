"""Dot commands are declared once. Help, completion and the check of arguments read that."""

import shlex
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from enum import Enum, auto
from inspect import signature
from itertools import takewhile
from typing import NamedTuple

from partiql.shell.errors import ShellError

Action = Callable[..., None]


class Names(Enum):
    """Arguments that are not known in advance."""

    TABLES = auto()
    FILES = auto()


class Command(NamedTuple):
    usage: str
    action: Action
    arguments: Names | Sequence[str]

    @property
    def summary(self) -> str:
        return self.action.__doc__ or ""


class Registry(dict[str, Command]):
    def command(
        self, usage: str, arguments: Names | Sequence[str] = ()
    ) -> Callable[[Action], Action]:
        """Declare an action that takes the shell and the words. Its docstring is its help."""

        def declare(action: Action) -> Action:
            self[usage.split()[0]] = Command(usage, action, arguments)
            return action

        return declare

    def run(self, shell: object, line: str) -> None:
        name, *words = _split_words(line)
        command = self.get(name.lower())
        if command is None:
            near = get_close_matches(name.lower(), self, n=1)
            hint = f"Did you mean {near[0]}?" if near else ".help lists the commands."
            raise ShellError(f"There is no command {name}", hint)
        try:
            signature(command.action).bind(shell, *words)
        except TypeError:
            raise ShellError(f"Usage: {command.usage}") from None
        command.action(shell, *words)


def _split_words(line: str) -> list[str]:
    """Split as a Unix shell does, but keep backslashes, and drop a last `;` or `-- comment`."""
    if "\0" in line:
        raise ShellError("The command holds a NUL character")
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";")
    lexer.whitespace_split = True
    lexer.commenters = lexer.escape = ""
    try:
        words = list(takewhile("--".__ne__, lexer))
    except ValueError:
        raise ShellError("The command has an unclosed quote") from None
    if words[-1] == ";":
        words.pop()
    if ";" in words:
        raise ShellError(
            "A command takes up its whole line", "Put what follows ; on the next line."
        )
    return words
