"""Which names and keywords can come next in an unfinished statement."""

from collections.abc import Iterator
from typing import NamedTuple

from partiql import FUNCTION_HELP
from partiql.grammar.tokens import (
    EXTENDED_KEYWORDS,
    KEYWORDS,
    RESERVED,
    quote_name,
    quote_string,
    unquote,
)
from partiql.shell.repl.catalog import ANY_ELEMENT, Catalog, Path
from partiql.shell.repl.lexing import KEY_TYPES, Token

_QUERIES = "SELECT, INSERT INTO, UPDATE, DELETE FROM, UPSERT INTO, WITH"
_OPERATORS = "AND, OR, BETWEEN, IN, IS, LIKE, ILIKE, NOT"
_QUERY_ENDS = "ORDER BY, LIMIT, GROUP BY, QUALIFY, UNION, INTERSECT, EXCEPT"
_JOINS = "JOIN, LEFT JOIN, INNER JOIN, RIGHT JOIN, FULL JOIN, CROSS JOIN"
_OPERANDS = "NOT, NULL, TRUE, FALSE, CASE, CAST, TRY_CAST, EXISTS, INTERVAL"

_AFTER_WORDS = {
    "": f"{_QUERIES}, SUMMARIZE, EXPLAIN, CREATE, DROP, DESCRIBE, SHOW, BEGIN, COMMIT, ROLLBACK",
    "WITH": "RECURSIVE",
    "EXPLAIN": f"{_QUERIES}, ANALYZE",
    "EXPLAIN ANALYZE": _QUERIES,
    "CREATE": "TABLE, INDEX, VECTOR INDEX",
    "CREATE TABLE": "IF NOT EXISTS",
    "CREATE INDEX": "IF NOT EXISTS",
    "CREATE VECTOR": "INDEX",
    "CREATE VECTOR INDEX": "IF NOT EXISTS",
    "DROP": "TABLE, INDEX",
    "SHOW": "TABLES, CREATE TABLE",
    "SHOW CREATE": "TABLE",
    "INSERT": "INTO",
    "UPSERT": "INTO",
    "DELETE": "FROM",
}
"""By the whole statement so far."""

_AFTER_KEYWORD = {
    "ORDER": "BY",
    "GROUP": "BY",
    "PARTITION": "BY",
    **dict.fromkeys(("LEFT", "RIGHT", "FULL", "INNER", "CROSS"), "JOIN"),
    **dict.fromkeys(("UNION", "INTERSECT", "EXCEPT"), "SELECT, ALL SELECT"),
    "OVER (": "PARTITION BY, ORDER BY",
    "FILTER (": "WHERE",
    "ON CONFLICT": "DO NOTHING, DO UPDATE SET",
    "DO": "NOTHING, UPDATE SET",
    "IS": "MISSING, NULL, NOT MISSING, NOT NULL, TRUE, FALSE, DISTINCT FROM",
    "IS NOT": "MISSING, NULL, TRUE, FALSE, DISTINCT FROM",
    "RETURNING": "ALL OLD *, ALL NEW *, MODIFIED OLD *, MODIFIED NEW *",
    "ALL": "OLD *, NEW *",
    "MODIFIED": "OLD *, NEW *",
    "PRIMARY": "KEY",
    "GLOBAL": "INDEX",
    "LOCAL": "INDEX",
    "PROJECT": "ALL, KEYS",
    "NULLS": "FIRST, LAST",
    "AS": "",
    "LIMIT": "",
    "OFFSET": "",
}
"""By the last word or two."""

_AFTER_OPERAND = {
    "SELECT": "FROM, AS",
    "SUMMARIZE": "WHERE, BY, LIMIT",
    "FROM": f"WHERE, {_QUERY_ENDS}, {_JOINS}",
    "JOIN": "ON, USING",
    "ON": f"{_OPERATORS}, WHERE, {_QUERY_ENDS}, {_JOINS}",
    "WHERE": f"{_OPERATORS}, {_QUERY_ENDS}",
    "GROUP": "HAVING, QUALIFY, ORDER BY, LIMIT",
    "QUALIFY": f"{_OPERATORS}, OVER, ORDER BY, LIMIT",
    "HAVING": f"{_OPERATORS}, ORDER BY, LIMIT",
    "ORDER": "ASC, DESC, LIMIT, NULLS",
    "LIMIT": "OFFSET",
    "CASE": f"THEN, WHEN, ELSE, END, {_OPERATORS}",
    "INTO": "VALUE, VALUES, SELECT",
    "UPDATE": "SET, REMOVE",
    "SET": "WHERE, SET, REMOVE, FROM, RETURNING",
    "REMOVE": "WHERE, SET, REMOVE, RETURNING",
    "VALUE": "ON CONFLICT",
    "VALUES": "ON CONFLICT",
    "CREATE": f"{', '.join(KEY_TYPES)}, PRIMARY KEY, PROJECT, ON",
    "DROP": "ON",
}
"""By the clause, once a name or value is complete."""

_AFTER_SELECTED = {"*": "FROM, EXCLUDE", ")": "FROM, AS, OVER, FILTER"}
_AFTER_OPERAND_OF_WRITE = {"FROM": "WHERE, USING, RETURNING", "WHERE": f"{_OPERATORS}, RETURNING"}
_BEFORE_TABLE = ("FROM", "JOIN", "INTO", "UPDATE", "TABLE", "DESCRIBE", "SUMMARIZE", "USING")
_OPERAND_ENDS = (")", "]", "}", ">>", "?", "NULL", "MISSING", "TRUE", "FALSE", "END", "ASC", "DESC")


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
    if (keywords := _AFTER_WORDS.get(" ".join(words))) is not None:
        return _keywords(keywords)
    if words[-1] == ".":
        return _after_dot(before, _sources(before + after), catalog)
    for ending in (" ".join(words[-2:]), words[-1]):
        if ending in _AFTER_KEYWORD:
            return _keywords(_AFTER_KEYWORD[ending])
    if _expects_table(words):
        return _names(dict.fromkeys(catalog.tables(), "table"))
    if words == ["DROP", "INDEX"]:
        return _names({i: f"index of {t}" for t in catalog.tables() for i in catalog.indexes(t)})

    clause = _clause(words)
    if _ends_operand(before):
        if words[0] == "SUMMARIZE" and clause == "WHERE":
            return _keywords(f"{_OPERATORS}, BY, LIMIT")
        if clause == "SELECT" and words[-1] in _AFTER_SELECTED:
            return _keywords(_AFTER_SELECTED[words[-1]])
        is_write = words[0] in ("UPDATE", "DELETE") and clause in _AFTER_OPERAND_OF_WRITE
        return _keywords((_AFTER_OPERAND_OF_WRITE if is_write else _AFTER_OPERAND).get(clause, ""))
    if words[:2] == ["CREATE", "TABLE"]:
        return _keywords("PRIMARY KEY, GLOBAL INDEX, LOCAL INDEX, VECTOR INDEX")
    attributes = _attributes(_sources(before + after), catalog)
    if clause in ("VALUE", "VALUES") and words[0] != "SELECT":
        if _expects_member_name(words):
            return [Candidate(name, quote_string(name), note) for name, note in attributes.items()]
        return _keywords("NULL, TRUE, FALSE")
    if clause in ("INTO", "CREATE", "REMOVE") or words[-1] == "SET":
        return _names(attributes)
    starts = {"SELECT": "DISTINCT, VALUE, ", "(": "SELECT, "}.get(words[-1], "")
    return _names(attributes) + _keywords(starts + _OPERANDS) + _FUNCTIONS


def _keywords(listed: str) -> list[Candidate]:
    return [Candidate(words, words, is_keyword=True) for words in listed.split(", ") if words]


def _names(notes: dict[str, str]) -> list[Candidate]:
    return [Candidate(name, quote_name(name), note) for name, note in notes.items()]


def _name_of(token: Token) -> str | None:
    if token.kind == "quoted":
        return unquote(token.text)
    return token.text if token.kind == "word" and token.text.lower() not in RESERVED else None


def _expects_table(words: list[str]) -> bool:
    if words[0] in ("CREATE", "DROP") and words[-1] == "ON":
        return True
    return words[-1] in _BEFORE_TABLE or words == ["DROP", "TABLE", "IF", "EXISTS"]


def _expects_member_name(words: list[str]) -> bool:
    """Whether the innermost open bracket is the item's own `{`, and a name is due."""
    depth = sum(word in ("{", "[", "<<") for word in words)
    depth -= sum(word in ("}", "]", ">>") for word in words)
    return depth == 1 and "{" in words and words[-1] in ("{", ",")


def _clause(words: list[str]) -> str:
    if words.count("CASE") > words.count("END"):
        return "CASE"
    if words[0] in ("CREATE", "DROP"):
        return words[0]
    clauses = [word for word in words if word in _AFTER_OPERAND and word != "CASE"]
    if clauses[-2:] == ["SELECT", "VALUE"]:
        return "SELECT"
    return clauses[-1] if clauses else ""


def _ends_operand(tokens: list[Token]) -> bool:
    last = tokens[-1]
    if last.text == "*":
        return len(tokens) > 1 and tokens[-2].upper in ("SELECT", "DISTINCT", ".", "OLD", "NEW")
    if last.upper in _OPERAND_ENDS:
        return True
    if last.upper in EXTENDED_KEYWORDS and len(tokens) > 1 and _ends_operand(tokens[-3:-1]):
        return False  # After an operand it is a keyword, as in `title ILIKE`. Elsewhere, a name.
    return last.kind != "symbol" and not (last.upper in KEYWORDS and _name_of(last) is None)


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
        rest = rest[3:] if len(rest) > 1 and rest[1].text == "." else rest[1:]
        rest = [token for token in rest if token.upper != "AS"]
        yield _Source(table, _name_of(rest[0]) if rest else None)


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
        return _names(dict.fromkeys(catalog.indexes(path[0]), "index"))
    for source in sources:
        if path[0] == (source.alias or source.table):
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
