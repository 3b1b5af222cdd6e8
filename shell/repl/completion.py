"""Completes the word at the cursor, in a statement or a dot command.

The parser says which keywords, and which kind of name, may come next. `Catalog` has the names.
"""

import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any, NamedTuple

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from partiql import FUNCTION_HELP, DynamoDBError
from partiql.grammar.parser import Expected, expected_after
from partiql.grammar.printer import TYPE_NOUNS
from partiql.grammar.scripts import split_script
from partiql.grammar.tokens import RESERVED, quote_name, quote_string, unquote
from partiql.shell.commands import COMMANDS
from partiql.shell.help import topics
from partiql.shell.registry import Names
from partiql.shell.render.terminal import one_line
from partiql.shell.repl.lexing import KEY_TYPE_WORDS, Token, tokenize
from partiql.shell.safeguards import reaches_remote
from partiql.shell.session import Shell

_MOST_COMPLETIONS = 200
_SAMPLED_ELEMENTS = 10
_QUOTED = re.compile(r"""'([^']*)'?|"([^"]*)"?""")
_WORD = re.compile(r"""(?:[^\s'"]|'[^']*'?|"[^"]*"?)+""")
_TABLE_RULES = {"table", "_source", "summarized", "view_name"}
_ATTRIBUTE_RULES = {"term", "target", "attribute_name", "key_part", "excluded"}
_BEFORE_TABLE = ("FROM", "JOIN", "INTO", "UPDATE", "TABLE", "SUMMARIZE", "USING")
_COMMON_KEYWORDS = """
    SELECT SUMMARIZE INSERT UPDATE DELETE EXPLAIN FROM WHERE AND OR ORDER GROUP LIMIT SET REMOVE
    VALUE JOIN LEFT ON AS DESC RETURNING MISSING NULL NOT
    """.split()  # noqa: SIM905
"""These come first in the menu. The others follow in alphabetical order."""

_PathSteps = tuple[str | None, ...]
"""A path in an item. None stands for any index of a list."""
_Notes = dict[str, str]
"""Names, each with the note that the menu shows beside it, such as `sort key` or `number`."""


class _Offer(NamedTuple):
    name: str
    """What the typed letters are matched against."""
    text: str
    """What is inserted."""
    note: str = ""
    is_keyword: bool = False


# The short names come first, since they are the common ones: `count` before `coll_count`.
_FUNCTIONS = [
    _Offer(name, f"{name}(", f"{entry.signature}  {entry.help.replace('`', '')}", True)
    for name, entry in sorted(FUNCTION_HELP.items(), key=lambda pair: (len(pair[0]), pair[0]))
]


class Catalog:
    """The names in a database. Where it refuses there are none: typing must never raise."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._tables: list[str] = []
        self._attributes: dict[str, dict[_PathSteps, _Notes]] = {}
        self._read_at: object = None

    def tables(self) -> list[str]:
        """With views and `prod.orders`. A remote database is asked once, even if it refuses."""
        db = self._shell.db
        now = self._shell.changes, db.attached, db.view_names(), db.temporary_names()
        if is_stale := now != self._read_at:
            self._attributes, self._read_at = {}, now
        if is_stale or not reaches_remote(db):
            self._tables = [*db.view_names(), *db.temporary_names()]
            others = {f"{name}.": each for name, each in db.attached.items()}
            for prefix, each in {"": db, **others}.items():
                with suppress(DynamoDBError):
                    self._tables += [prefix + name for name in each.table_names()]
        return self._tables

    def sources(self, before_dot: str | None = None) -> _Notes:
        """Tables and databases. After a dot: a database's tables, or a table's indexes."""
        attached = self._shell.db.attached
        if before_dot is None:
            own = (name for name in self.tables() if name.partition(".")[0] not in attached)
            return dict.fromkeys(own, "table") | dict.fromkeys(attached, "database")
        if before_dot in attached:
            parts = (table.partition(".") for table in self.tables())
            return {table: "table" for database, _, table in parts if database == before_dot}
        if before_dot in self.tables():
            db, name = self._shell.db.locate(before_dot)
            with suppress(DynamoDBError):
                return {index.name: "index" for index in db.schema(name).all_indexes if index.name}
        return {}

    def attributes(self, table: str, steps: _PathSteps = ()) -> _Notes:
        """The attributes in the table's profile, keys first, or the members of a map in them."""
        if table in self.tables() and table not in self._attributes:
            places = self._attributes[table] = {}
            with suppress(DynamoDBError):
                places[()] = self._keys(table)
                for item in self._shell.db.profile(table):
                    _note_members({"M": item}, (), places)
        return self._attributes.get(table, {}).get(steps, {})

    def _keys(self, table: str) -> _Notes:
        db, name = self._shell.db.locate(table)
        schema = db.schema(name)
        keys = {key.name: "partition key" for key in schema.primary.partition}
        keys |= {key.name: "sort key" for key in schema.primary.sort}
        indexed = (name for index in schema.indexes for name in index.key_names)
        return keys | {name: "index key" for name in indexed if name not in keys}


def _note_members(
    value: dict[str, Any], steps: _PathSteps, places: dict[_PathSteps, _Notes]
) -> None:
    for name, member in value.get("M", {}).items():
        (tag,) = member
        places.setdefault(steps, {}).setdefault(name, TYPE_NOUNS[tag])
        _note_members(member, (*steps, name), places)
    for element in value.get("L", ())[:_SAMPLED_ELEMENTS]:
        _note_members(element, (*steps, None), places)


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
        return iter(())  # The cursor is in a comment.
    text = before[pieces[-1].offset :]
    if pieces[-1].is_command:
        return _complete_command(text, catalog)
    return _complete_statement(text, after, catalog)


def _matching(offers: list[_Offer], typed: str) -> Iterator[Completion]:
    """Those that start as typed, then names that contain it. Keywords follow the typed case."""
    prefix = typed.lstrip("'\"")
    folded = prefix.casefold()
    starting = [o for o in offers if o.name.casefold().startswith(folded)]
    containing = [o for o in offers if not o.is_keyword and o.name.casefold().find(folded) > 0]
    for _, text, note, is_keyword in starting + (containing if len(prefix) > 1 else []):
        if is_keyword and prefix:
            text = text.lower() if prefix.islower() else text.upper()
        yield Completion(text, -len(typed), one_line(text), note)


def _files(start: str) -> Iterator[tuple[str, str]]:
    """Each path that begins so, and its last name. A folder's ends in a slash, to go on inside."""
    for match in PathCompleter(expanduser=True).get_completions(Document(start), CompleteEvent()):
        slash = "/" if match.display_text.endswith("/") else ""
        yield start + match.text + slash, one_line(match.display_text)


def _complete_command(text: str, catalog: Catalog) -> Iterator[Completion]:
    earlier = _WORD.findall(text)
    typed = earlier.pop() if text.endswith(earlier[-1]) else ""
    if not earlier:
        yield from _matching([_Offer(n, n, entry.summary) for n, entry in COMMANDS.items()], typed)
    elif (entry := COMMANDS.get(earlier[0].lower())) is None:
        return
    elif entry.completions is Names.FILES or (entry.name == ".export" and len(earlier) > 1):
        for path, shown in _files(_QUOTED.sub(lambda quoted: quoted[1] or quoted[2] or "", typed)):
            needs_quotes = any(character in path for character in " '\";")
            yield Completion(shlex.quote(path) if needs_quotes else path, -len(typed), shown)
    else:
        words = entry.completions
        if isinstance(words, Names):
            words = catalog.tables() if words is Names.TABLES else topics(COMMANDS)
        yield from _matching([_Offer(word, word) for word in words], typed)


def _complete_statement(text: str, rest: str, catalog: Catalog) -> Iterator[Completion]:
    *earlier, last = tokenize(text + "x")
    typed = last.text[:-1]
    touches_value = not typed and earlier and earlier[-1].kind in ("number", "string", "quoted")
    if last.kind == "comment" or typed.endswith(("'", '"'), 1) or touches_value:
        return
    before = _significant(earlier)
    if last.kind == "string" and _expected(before).rules & {"_source", "summarized"}:
        for path, shown in _files(typed[1:].replace("''", "'")):
            text = quote_string(path)
            yield Completion(text[:-1] if path.endswith("/") else text, -len(typed), shown)
        return
    after = _significant(takewhile(lambda token: token.text != ";", tokenize(rest)))
    offers = _offers(before, _named_tables(before + after), catalog)
    if last.kind == "string":
        offers = [offer for offer in offers if offer.text.startswith("'")]
    elif last.kind == "quoted":
        names = (o for o in offers if not o.is_keyword and not o.text.startswith("'"))
        offers = [o if o.text.startswith('"') else o._replace(text=f'"{o.text}"') for o in names]
    yield from _matching(offers, typed)


def _significant(tokens: Iterable[Token]) -> list[Token]:
    return [token for token in tokens if token.kind not in ("space", "comment")]


def _expected(tokens: list[Token]) -> Expected:
    return expected_after(" ".join(token.text for token in tokens))


def _offers(before: list[Token], tables: list[tuple[str, str]], catalog: Catalog) -> list[_Offer]:
    """What fits after these tokens of a statement that names these tables, the likeliest first."""
    words = [token.upper for token in before]
    if words[-1:] == ["."]:
        return _names(_after_dot(before[:-1], tables, catalog))
    phrases, rules = _expected(before)
    if not words:  # The grammar takes a bare expression for a statement, only to refuse it better.
        return _keywords(set(phrases).difference(expected_after("NOT").keywords))
    keywords = _keywords(phrases)
    if rules & _TABLE_RULES:
        return _names(catalog.sources()) + ([] if "term" in rules else keywords)
    if "index_name" in rules:
        return _names({i: f"index of {t}" for t in catalog.tables() for i in catalog.sources(t)})
    if "type" in rules and words[0] == "CREATE":
        return _keywords(KEY_TYPE_WORDS) + keywords
    if not rules & _ATTRIBUTE_RULES:
        return keywords  # A name here would be a new one, such as an alias.
    attributes = _attributes(tables, catalog)
    if words[0] in ("INSERT", "UPSERT") and _starts_member_of_item(words):
        return [_Offer(name, quote_string(name), note) for name, note in attributes.items()]
    return _names(attributes) + keywords + (_FUNCTIONS if "term" in rules else [])


def _keywords(phrases: Iterable[str]) -> list[_Offer]:
    def rank(phrase: str) -> tuple[int, str]:
        first = phrase.partition(" ")[0]
        return [*_COMMON_KEYWORDS, first].index(first), phrase

    return [_Offer(phrase, phrase, is_keyword=True) for phrase in sorted(phrases, key=rank)]


def _names(notes: _Notes) -> list[_Offer]:
    return [_Offer(name, quote_name(name), note) for name, note in notes.items()]


def _name_of(token: Token) -> str | None:
    if token.kind == "quoted":
        return unquote(token.text)
    return token.text if token.kind == "word" and token.text.lower() not in RESERVED else None


def _starts_member_of_item(words: list[str]) -> bool:
    """Whether the innermost open bracket is the item's own `{`, and an attribute's name is due."""
    depth = sum(word in ("{", "[", "<<") for word in words)
    depth -= sum(word in ("}", "]", ">>") for word in words)
    return depth == 1 and "{" in words and words[-1] in ("{", ",")


def _named_tables(tokens: list[Token]) -> list[tuple[str, str]]:
    """Each table with its alias. They often follow the cursor, where the parser cannot get."""
    tables = []
    for place, keyword in enumerate(tokens):
        is_index_on = keyword.upper == "ON" and tokens[0].upper == "CREATE"
        rest = [token for token in tokens[place + 1 : place + 6] if token.upper != "AS"]
        table, alias, second, second_alias, *_ = *map(_name_of, rest), None, None, None, None
        if table and (keyword.upper in _BEFORE_TABLE or is_index_on):
            if second and rest[1].text == ".":  # `prod.orders`, or `orders.by_state`
                tables.append((f"{table}.{second}", (alias := second_alias) or second))
            tables.append((table, alias or table))
    return tables


def _attributes(tables: list[tuple[str, str]], catalog: Catalog, steps: _PathSteps = ()) -> _Notes:
    """Before FROM is typed, the only table of a database is a safe guess."""
    names = [table for table, _ in tables]
    if not names and len(every := catalog.tables()) == 1:
        names = every
    return {name: note for t in names for name, note in catalog.attributes(t, steps).items()}


def _after_dot(before: list[Token], tables: list[tuple[str, str]], catalog: Catalog) -> _Notes:
    steps, rest = _last_path(before)
    if not steps:
        return {}
    # After a comma, `FROM orders o, o.` goes on with a list of the item, and not with an index.
    if _expected(rest).rules & _TABLE_RULES and rest[-1].text != ",":
        return catalog.sources(".".join(filter(None, steps)))
    for table, alias in tables:
        if steps[0] == alias and table in catalog.tables():
            return catalog.attributes(table, steps[1:])
    return _attributes(tables, catalog, steps)


def _last_path(tokens: list[Token]) -> tuple[_PathSteps, list[Token]]:
    """The path that these tokens end with, such as `a.b[0]`, and the tokens before it."""
    steps: _PathSteps = ()
    rest = list(tokens)
    while rest:
        if len(rest) >= 3 and rest[-1].text == "]" and rest[-3].text == "[":
            steps = unquote(rest[-2].text) if rest[-2].kind == "string" else None, *steps
            del rest[-3:]
        elif (name := _name_of(rest.pop())) is None:
            break
        elif rest and rest[-1].text == ".":
            steps, rest = (name, *steps), rest[:-1]
        else:
            return (name, *steps), rest
    return (), []
