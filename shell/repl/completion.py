"""Completes the word at the cursor, in a statement or a dot command."""

import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from partiql.grammar.scripts import split_script
from partiql.grammar.tokens import quote_string
from partiql.shell.commands import COMMANDS
from partiql.shell.help import topics
from partiql.shell.registry import Names
from partiql.shell.render.terminal import one_line
from partiql.shell.repl.catalog import Catalog
from partiql.shell.repl.clauses import Candidate, candidates
from partiql.shell.repl.lexing import Token, tokenize

_MOST_COMPLETIONS = 200
_QUOTED = re.compile(r"""'([^']*)'?|"([^"]*)"?""")
_WORD = re.compile(r"""(?:[^\s'"]|'[^']*'?|"[^"]*"?)+""")


class ShellCompleter(Completer):
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterable[Completion]:
        before = document.text_before_cursor
        # The menu opens by itself only inside a word. Tab opens it anywhere.
        if not event.completion_requested and not (before[-1:].isalnum() or before[-1:] in '_."'):
            return ()
        found = complete(before, document.text_after_cursor, self._catalog)
        return islice(found, _MOST_COMPLETIONS)


def complete(before: str, after: str, catalog: Catalog) -> Iterator[Completion]:
    """The completions at a cursor with this text before and after it."""
    # With a letter in the cursor's place, the last piece is the one that the cursor is in.
    pieces = list(split_script(before + "x"))
    if not pieces or pieces[-1].offset + len(pieces[-1].text) <= len(before):
        return iter(())  # In a comment.
    text = before[pieces[-1].offset :]
    if pieces[-1].is_command:
        return _complete_command(text, catalog)
    return _complete_statement(text, after, catalog)


def _complete_statement(text: str, after: str, catalog: Catalog) -> Iterator[Completion]:
    *earlier, last = tokenize(text + "x")
    typed = last.text[:-1]
    if last.kind == "comment" or typed.endswith(("'", '"'), 1):
        return
    later = takewhile(lambda token: token.text != ";", tokenize(after))
    previous = _significant(earlier)
    found = candidates(previous, _significant(later), catalog)
    if not typed and earlier and earlier[-1].kind in ("number", "string", "quoted"):
        return
    if last.kind == "string" and previous and previous[-1].upper in ("FROM", "JOIN", "SUMMARIZE"):
        for path, shown in _paths(typed[1:].replace("''", "'")):
            text = quote_string(path)
            yield Completion(text[:-1] if path.endswith("/") else text, -len(typed), shown)
        return
    if last.kind == "string":
        found = [candidate for candidate in found if candidate.text.startswith("'")]
    elif last.kind == "quoted":
        found = [_quoted(c) for c in found if not c.is_keyword and not c.text.startswith("'")]
    yield from _matching(found, typed, typed.lstrip("'\""))


def _complete_command(text: str, catalog: Catalog) -> Iterator[Completion]:
    *earlier, typed = _command_words(text)
    if not earlier:
        found = [Candidate(name, name, entry.summary) for name, entry in COMMANDS.items()]
        yield from _matching(found, typed, typed)
        return
    if (entry := COMMANDS.get(earlier[0].lower())) is None:
        return
    if entry.completions is Names.FILES or (entry.name == ".export" and len(earlier) > 1):
        yield from _complete_file(typed)
    else:
        words = entry.completions
        if isinstance(words, Names):
            words = catalog.tables() if words is Names.TABLES else topics(COMMANDS)
        yield from _matching([Candidate(word, word) for word in words], typed, typed)


def _command_words(text: str) -> list[str]:
    """The words as typed, with their quotes. The last is empty after a space."""
    words = _WORD.findall(text)
    return words if words[-1] == text[-len(words[-1]) :] else [*words, ""]


def _complete_file(typed: str) -> Iterator[Completion]:
    start = _QUOTED.sub(lambda quoted: quoted[1] or quoted[2] or "", typed)
    for path, shown in _paths(start):
        needs_quotes = any(character in path for character in " '\";")
        yield Completion(shlex.quote(path) if needs_quotes else path, -len(typed), shown)


def _paths(start: str) -> Iterator[tuple[str, str]]:
    """Each path that begins so, and its last name. A folder's ends in a slash, to go on inside."""
    for match in PathCompleter(expanduser=True).get_completions(Document(start), CompleteEvent()):
        slash = "/" if match.display_text.endswith("/") else ""
        yield start + match.text + slash, one_line(match.display_text)


def _significant(tokens: Iterable[Token]) -> list[Token]:
    return [token for token in tokens if token.kind not in ("space", "comment")]


def _quoted(candidate: Candidate) -> Candidate:
    text = candidate.text
    return candidate._replace(text=text if text.startswith('"') else f'"{text}"')


def _matching(found: list[Candidate], typed: str, prefix: str) -> Iterator[Completion]:
    """Those that start with the prefix, then names that contain it. Keywords follow its case."""
    folded = prefix.casefold()
    starting = [c for c in found if c.name.casefold().startswith(folded)]
    containing = [c for c in found if not c.is_keyword and c.name.casefold().find(folded) > 0]
    for _, text, note, is_keyword in starting + (containing if len(prefix) > 1 else []):
        if is_keyword and prefix:
            text = text.lower() if prefix.islower() else text.upper()
        yield Completion(text, -len(typed), one_line(text), note)
