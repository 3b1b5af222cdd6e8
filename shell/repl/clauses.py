"""Which names and keywords can come next in an unfinished statement."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from partiql import FUNCTION_HELP
from partiql.grammar.lookahead import expected_after
from partiql.grammar.tokens import RESERVED, quote_name, quote_string, unquote
from partiql.shell.repl.catalog import ANY_ELEMENT, Catalog, Path
from partiql.shell.repl.lexing import KEY_TYPES, Token

_BEFORE_TABLE = (
    *("FROM", "JOIN", "INTO", "UPDATE", "TABLE", "DESCRIBE", "SUMMARIZE", "USING"),
    *("TRUNCATE", "COPY", "VIEW"),
)
_COMMON = """
    SELECT SUMMARIZE INSERT UPDATE DELETE EXPLAIN FROM WHERE AND OR ORDER GROUP LIMIT SET REMOVE
    VALUE JOIN LEFT ON AS DESC RETURNING MISSING NULL NOT
    """.split()  # noqa: SIM905
"""The keywords that come first in the menu. The others follow in alphabetical order."""


class Candidate(NamedTuple):
    name: str
    """What typing is matched against."""
    text: str
    """What is inserted."""
    note: str = ""
    is_keyword: bool = False


# The short names come first, since they are the common ones: `count` before `coll_count`.
_FUNCTIONS = [
    Candidate(name, f"{name}(", f"{entry.signature}  {entry.help.replace('`', '')}", True)
    for name, entry in sorted(FUNCTION_HELP.items(), key=lambda pair: (len(pair[0]), pair[0]))
]


def candidates(before: list[Token], after: list[Token], catalog: Catalog) -> list[Candidate]:
    """What fits between these tokens of one statement, the likeliest first."""
    words = [token.upper for token in before]
    if words[-1:] == ["."]:
        return _after_dot(before, _sources(before + after), catalog)
    if (expected := expected_after(" ".join(token.text for token in before))) is None:
        return []
    keywords = _keywords(expected.keywords)
    if not words:  # The grammar takes a bare expression for a statement, only to refuse it better.
        operands = expected_after("NOT")
        return [each for each in keywords if operands and each.name not in operands.keywords]
    if _expects_table(words) and expected.name:
        tables = _names(catalog.first_names())
        return tables if expected.expression else tables + keywords
    if words == ["DROP", "INDEX"]:
        return _names({i: f"index of {t}" for t in catalog.tables() for i in catalog.indexes(t)})
    if words[0] == "CREATE" and expected.name and not expected.expression and _name_of(before[-1]):
        return _keywords(KEY_TYPES) + keywords
    attributes = _attributes(_sources(before + after), catalog)
    if words[0] in ("INSERT", "UPSERT") and _expects_member_name(words):
        return [Candidate(name, quote_string(name), note) for name, note in attributes.items()]
    if expected.expression:
        return _names(attributes) + keywords + _FUNCTIONS
    # Elsewhere a name is a new one, such as an alias, unless it starts a list or goes on with one.
    is_listed = expected.name and words[-1] in ("SET", "REMOVE", "EXCLUDE", "(", ",")
    return _names(attributes) * is_listed + keywords


def _keywords(phrases: Iterable[str]) -> list[Candidate]:
    def rank(phrase: str) -> tuple[int, str]:
        first = phrase.partition(" ")[0]
        return _COMMON.index(first) if first in _COMMON else len(_COMMON), phrase

    return [Candidate(phrase, phrase, is_keyword=True) for phrase in sorted(phrases, key=rank)]


def _names(notes: dict[str, str]) -> list[Candidate]:
    return [Candidate(name, quote_name(name), note) for name, note in notes.items()]


def _name_of(token: Token) -> str | None:
    if token.kind == "quoted":
        return unquote(token.text)
    return token.text if token.kind == "word" and token.text.lower() not in RESERVED else None


def _expects_table(words: list[str]) -> bool:
    if words[0] in ("CREATE", "DROP") and words[-1] == "ON":
        return True
    if words[-2:] == ["DISTINCT", "FROM"]:
        return False
    return words[-1] in _BEFORE_TABLE or words == ["DROP", "TABLE", "IF", "EXISTS"]


def _expects_member_name(words: list[str]) -> bool:
    """Whether the innermost open bracket is the item's own `{`, and a name is due."""
    depth = sum(word in ("{", "[", "<<") for word in words)
    depth -= sum(word in ("}", "]", ">>") for word in words)
    return depth == 1 and "{" in words and words[-1] in ("{", ",")


class _Source(NamedTuple):
    table: str
    alias: str | None


def _sources(tokens: list[Token]) -> list[_Source]:
    """The tables that a statement names, wherever the cursor is."""
    return [source for place in range(len(tokens)) for source in _source_at(tokens, place)]


def _source_at(tokens: list[Token], place: int) -> Iterator[_Source]:
    keyword, *rest = tokens[place : place + 6]
    is_index_ddl = keyword.upper == "ON" and tokens[0].upper == "CREATE"
    if (keyword.upper in _BEFORE_TABLE or is_index_ddl) and rest and (table := _name_of(rest[0])):
        second = _name_of(rest[2]) if len(rest) > 2 and rest[1].text == "." else None
        rest = rest[3:] if len(rest) > 1 and rest[1].text == "." else rest[1:]
        rest = [token for token in rest if token.upper != "AS"]
        alias = _name_of(rest[0]) if rest else None
        yield _Source(table, alias)
        if second:  # It may be `prod.orders` as well as `orders.by_state`.
            yield _Source(f"{table}.{second}", alias or second)


def _attributes(sources: list[_Source], catalog: Catalog, path: Path = ()) -> dict[str, str]:
    """Before FROM is typed, the only table of a database is a safe guess."""
    tables = [source.table for source in sources]
    if not tables and len(every := catalog.tables()) == 1:
        tables = every
    return {name: note for table in tables for name, note in catalog.members(table, path).items()}


def _after_dot(before: list[Token], sources: list[_Source], catalog: Catalog) -> list[Candidate]:
    path, rest = _path_ending(before[:-1])
    if not path or path[0] is None:
        return []
    if rest and rest[-1].upper in _BEFORE_TABLE:
        return _names(catalog.after_dot(".".join(filter(None, path))))
    for source in sources:
        if path[0] == (source.alias or source.table) and source.table in catalog.tables():
            return _names(catalog.members(source.table, path[1:]))
    return _names(_attributes(sources, catalog, path))


def _path_ending(tokens: list[Token]) -> tuple[Path, list[Token]]:
    """The path that these tokens end with, and the tokens before it."""
    steps: list[str | None] = []
    rest = list(tokens)
    while rest:
        if len(rest) >= 3 and rest[-1].text == "]" and rest[-3].text == "[":
            index = rest[-2]
            steps.append(unquote(index.text) if index.kind == "string" else ANY_ELEMENT)
            del rest[-3:]
        elif (name := _name_of(rest.pop())) is None:
            return (), []
        else:
            steps.append(name)
            if not rest or rest[-1].text != ".":
                break
            rest.pop()
    return tuple(reversed(steps)), rest
