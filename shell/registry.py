"""Dot commands are declared once. Help, completion and the parsing of arguments read that."""

import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from enum import Enum, auto
from itertools import takewhile
from typing import Any, NamedTuple

from partiql.shell.arguments import HelpShown, Parser
from partiql.shell.errors import ShellError

CommandFunction = Callable[..., None]


class Names(Enum):
    """Words to complete that are not known in advance."""

    TABLES = auto()
    FILES = auto()
    TOPICS = auto()


class Argument:
    """The arguments of one call to `Parser.add_argument`."""

    def __init__(self, name: str, **options: Any) -> None:
        self.name = name
        self.options = options


class Command(NamedTuple):
    name: str
    action: CommandFunction
    arguments: Sequence[Argument]
    completions: Names | Sequence[str]
    aliases: Sequence[str]
    rest: str | None
    """For an action that takes the rest of the line as it was typed, how that is written."""

    @property
    def summary(self) -> str:
        return self.action.__doc__ or ""

    @property
    def usage(self) -> str:
        if self.rest:
            return f"{self.name} {self.rest}"
        words = self.parser().format_usage().split()
        return " ".join(word for word in words[1:] if word != "[-h]")

    def parser(self) -> Parser:
        parser = Parser(self.name, self.summary)
        for argument in self.arguments:
            parser.add_argument(argument.name, **argument.options)
        return parser


class Registry(dict[str, Command]):
    """The commands by their names and aliases."""

    def command(
        self,
        name: str,
        *arguments: Argument,
        completions: Names | Sequence[str] = (),
        aliases: Sequence[str] = (),
        rest: str | None = None,
    ) -> Callable[[CommandFunction], CommandFunction]:
        """Declare an action that takes the shell and the arguments. Its docstring is its help."""

        def declare(action: CommandFunction) -> CommandFunction:
            command = Command(name, action, arguments, completions, aliases, rest)
            self.update(dict.fromkeys([name, *aliases], command))
            return action

        return declare

    def distinct(self) -> list[Command]:
        return [command for name, command in self.items() if name == command.name]

    def run(self, shell: object, line: str) -> None:
        name = line.split()[0].partition(";")[0]
        rest = line.removeprefix(name)
        command = self.get(name.lower())
        if command is None:
            near = get_close_matches(name.lower(), self, n=1, cutoff=0.7)
            hint = f"Did you mean {near[0]}?" if near else ".help lists the commands."
            raise ShellError(f"There is no command {name}", hint)
        with suppress(HelpShown):
            if command.rest:
                command.action(shell, rest)
            else:
                command.action(shell, **vars(command.parser().parse(split_words(rest))))


def split_words(line: str) -> list[str]:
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
    if words[-1:] == [";"]:
        words.pop()
    if ";" in words:
        raise ShellError(
            "A command takes up its whole line", "Put what follows ; on the next line."
        )
    return words
