"""Syntax errors in DynamoDB's words, with a hint where the cause can be guessed."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from partiql.grammar.nodes import Span
from partiql.grammar.tokens import KEYWORDS, RESERVED

if TYPE_CHECKING:
    from lark import Token

MALFORMED = "Statement wasn't well formed, can't be processed: "
NEEDS_FROM = "Expected FROM after SELECT list"
TRAILING = "Unexpected token after expression"
BAD_MEMBER = "Invalid path dot component"
MAX_TREE_DEPTH = 200

_INFIX = {"AND", "OR", "IN", "BETWEEN", "LIKE", "EQUALS", "UNEQUAL", "ORDERING"}
_INFIX |= {"PLUS", "MINUS", "STAR", "SLASH", "PERCENT", "CONCAT"}
_CLOSERS = {"(": "PAREN", "[": "BRACKET", "<<": "DOUBLE_ANGLE_BRACKET", "{": "CURLY"}
_DATE_WORDS = {
    "date": "Expected date string followed by the keyword DATE, found SYMBOL",
    "time": "Expected time string followed by the keyword TIME OR TIME WITH TIME ZONE, "
    "found SYMBOL",
}
_DASHED_NAME = re.compile(r"\b(?![0-9]++-[0-9])\w++(?:-\w++)+")
_NOT_EXISTS = "Use WHERE [NOT] EXISTS (SELECT ...)."
_NO_CONSTRAINTS = "A table has only a primary key and indexes."
_REGEXP = "Use LIKE, ILIKE or regexp_matches(text, pattern)."
_NESTED = "Use a path such as m.name or l[*].name, or (SELECT VALUE ... FROM t.l x)."
_UNSUPPORTED = (
    ("NATURAL", "NATURAL JOIN", "Name the attributes: JOIN t USING (id)."),
    ("ANTI JOIN", "ANTI JOIN", _NOT_EXISTS),
    ("SEMI JOIN", "SEMI JOIN", _NOT_EXISTS),
    ("ASOF (LEFT )?JOIN", "ASOF JOIN", "Use a subquery with ORDER BY ... DESC LIMIT 1."),
    ("POSITIONAL JOIN", "POSITIONAL JOIN", "Join on row_number() OVER ()."),
    ("(CROSS|OUTER) APPLY", "APPLY", "Use JOIN LATERAL (SELECT ...) ON true."),
    (
        r"(FROM|JOIN) \( \S+ (AS )?(\S+ )?(JOIN|LEFT|INNER|CROSS|RIGHT|FULL)",
        "A join in parentheses",
        "Put SELECT * FROM before it.",
    ),
    ("WITH (ROLLUP|CUBE)", "WITH after GROUP BY", "Write GROUP BY ROLLUP (a, b), or CUBE (a, b)."),
    ("GROUP PARTIAL", "GROUP PARTIAL BY", "Use GROUP BY."),
    ("SIMILAR TO", "SIMILAR TO", _REGEXP),
    (r"(REGEXP|RLIKE|GLOB) '", "This operator", _REGEXP),
    ("COLLATE", "COLLATE", "Text sorts by its UTF-8 bytes. To ignore case, use lower(x)."),
    ("OVERLAPS", "OVERLAPS", "Compare the ends of the two periods."),
    ("BETWEEN SYMMETRIC", "BETWEEN SYMMETRIC", "Use least(a, b) AND greatest(a, b)."),
    (r"TABLESAMPLE( \( \S+)?", "TABLESAMPLE", "Write USING SAMPLE 1% before any ORDER BY."),
    ("ISNULL|NOTNULL", "This test", "Use IS [NOT] NULL."),
    ("SELECT TOP", "SELECT TOP", "End the query with LIMIT n."),
    (r"^SELECT .* INTO", "SELECT INTO", "Use CREATE TABLE t AS SELECT ..."),
    (r"LIMIT \S+ ,", "LIMIT m, n", "Write LIMIT n OFFSET m."),
    ("WITH TIES", "WITH TIES", "Use QUALIFY rank() OVER (ORDER BY ...) <= n."),
    ("WITH ORDINALITY", "WITH ORDINALITY", "Number the members with AT: FROM t, t.list x AT i."),
    ("UNION (ALL )?BY", "UNION BY NAME", "Between two SELECT *, UNION already goes by name."),
    ("CORRESPONDING", "CORRESPONDING", "Between two SELECT *, UNION already goes by name."),
    ("OUTER (UNION|INTERSECT|EXCEPT)", "An OUTER set operation", "Leave out OUTER."),
    ("EXCLUDE (CURRENT|GROUP|TIES|NO)", "EXCLUDE in a window frame", None),
    (
        r"(UN)?PIVOT (\S+ ON|\( \S+ (\(|FOR))",
        "PIVOT of columns",
        "Use one FILTER (WHERE ...) for each column, or PIVOT value AT name FROM ...",
    ),
    (r"ARRAY \[( \S+){0,2}", "ARRAY[...]", "A list is written [1, 2]."),
    (r"\[ (\S+ )?:", "A slice", "Use list_slice(list, first, last) or substring."),
    (r"FOR \S+ IN", "A comprehension", _NESTED),
    ("/ /", "The operator //", "Use floor(a / b)."),
    (r"\* \*", "The operator **", "Use power(a, b)."),
    (": =", "The operator :=", "An option is written null => 'NA', and a map {'a': 1}."),
    ("E '", "An E'...' string", "Strings have no backslash escapes. Use chr(10) for a new line."),
    (r"\* RENAME \(", "RENAME", "Write * EXCLUDE (old), old AS new."),
    (r"\) IGNORE NULLS", "IGNORE NULLS after a call", "Put it inside: lag(x IGNORE NULLS)."),
    (", FROM", "A comma before FROM", "Leave it out."),
    (r"LIMIT \S+ (% \S+|PERCENT)", "LIMIT of a percentage", "Write USING SAMPLE 10%."),
    (r"(FROM|JOIN) PUBLIC \.", "A schema", "Write the table's name alone."),
    (r"^TABLE", "TABLE as a query", "Write SELECT * FROM before the name."),
    (
        r"^(\( SELECT|VALUES) .*\) (ORDER|LIMIT)",
        "A clause after parentheses",
        "Write SELECT * FROM (...) before it.",
    ),
    (r"^DESCRIBE (SELECT|WITH)", "DESCRIBE of a query", "Use SUMMARIZE (SELECT ...)."),
    (r"^EXPLAIN \(", "An option of EXPLAIN", "There is EXPLAIN and EXPLAIN ANALYZE."),
    (r"AS \( (INSERT|UPDATE|DELETE)", "A write inside WITH", "Run it first, with RETURNING."),
    (r"SET \(", "SET of several attributes at once", "Write SET a = 1, b = 2."),
    (r"FOR (UPDATE|SHARE)", "FOR UPDATE", "Read and write inside BEGIN and COMMIT."),
    (r"ON DUPLICATE", "ON DUPLICATE KEY", "Use ON CONFLICT DO UPDATE SET ..."),
    (
        r"^FROM \S+( SELECT| LIMIT| ;| <END>)",
        "A query that starts with FROM",
        "Put SELECT * before it.",
    ),
    (
        r"^(UPDATE|DELETE) .* (ORDER|OFFSET)",
        "ORDER BY or OFFSET in a write",
        "Choose the items in a subquery: WHERE id IN (SELECT ...).",
    ),
    (r"^MERGE", "MERGE", "Use INSERT ... ON CONFLICT, or UPDATE ... FROM."),
    (r"^START", "START TRANSACTION", "A transaction starts with BEGIN."),
    (
        r"^(SAVEPOINT|RELEASE|ROLLBACK TO)",
        "A named savepoint",
        "In Python, db.transaction() blocks nest.",
    ),
    (
        r"^ALTER .* (ADD|DROP|RENAME|ALTER|MODIFY)",
        "This kind of ALTER",
        "Items have no fixed columns. For an index, use CREATE INDEX or DROP INDEX. "
        "ALTER TABLE t SET (...) sets ttl and stream.",
    ),
    (r"^COPY \S+ FROM", "COPY FROM", "Use the import command, or INSERT ... SELECT FROM 'file'."),
    (r"^(GRANT|REVOKE|VACUUM|PRAGMA|USE|CALL|PREPARE|EXEC|EXECUTE)", "This statement", None),
    (r"^CREATE OR REPLACE TABLE", "CREATE OR REPLACE TABLE", "Run DROP TABLE IF EXISTS first."),
    (r"^(CREATE|DROP) MATERIALIZED", "A materialized view", "Use CREATE TEMP TABLE ... AS."),
    (
        r"^(CREATE|DROP) (SCHEMA|DATABASE|SEQUENCE|TRIGGER|FUNCTION|MACRO|TYPE)",
        "This kind of object",
        None,
    ),
    (r"^CREATE (.* )?UNIQUE", "UNIQUE", "Only the primary key is unique."),
    (
        r"^CREATE .* (NOT NULL|DEFAULT|CHECK|REFERENCES|FOREIGN|CONSTRAINT)",
        "A constraint or default",
        _NO_CONSTRAINTS,
    ),
    ("CURRENT_USER|SESSION_USER", "The current user", None),
    (
        r"CURRENT_TIME|TIME ('|\(|WITH|WITHOUT)",
        "A time without a date",
        "Use a TIMESTAMP, and strftime(t, '%H:%M:%S') for its time of day.",
    ),
    (
        r"(YEAR|DAY|HOUR|MINUTE) (\( \S+ \) )?TO|INTERVAL ' \w+ \(",
        "An interval with a range of fields or a precision",
        "Write INTERVAL '1 day 2 hours'.",
    ),
    (
        r"(FROM|AS|,) PIVOT",
        "PIVOT without parentheses",
        "As a value or a source, write (PIVOT value AT name FROM ...).",
    ),
)
"""Other databases' syntax: a pattern over the words around an error, its name, and what to do."""
_NOT_ALIASES = ("ANTI", "SEMI", "ASOF", "POSITIONAL")
_OPERATOR_HINTS = {
    "~": _REGEXP,
    "@": "For containment, use list_has_all(list, members).",
    "^": "For a power, use power(a, b).",
    "&": "The logical operators are AND, OR and NOT.",
}
_FORMS = {
    "ALTER": "ALTER TABLE orders SET (ttl = 'expires', stream = 'NEW_IMAGE')",
    "ATTACH": "ATTACH 'staging.db' AS staging",
    "COPY": "COPY orders TO 'orders.txt' (format => 'csv')",
}
"""Statements that each database spells in its own way, with an example of ours."""
_CLAUSE_WORDS = {"FROM", "WHERE", "AND", "OR", "SET", "AS", "ON", "SELECT", "BY", "IN", "IS"}

_Keywords = Callable[[str], Iterable[str]]


class ParseError(Exception):
    is_too_deep = False

    def __init__(self, detail: str, span: Span, hint: str | None = None) -> None:
        super().__init__(MALFORMED + detail)
        self.span = span
        self.hint = hint


def span_of(token: Token) -> Span:
    return Span(token.line or 1, token.column or 1, len(token), token.start_pos or 0)


def too_deep(span: Span) -> ParseError:
    error = ParseError("The statement is nested too deeply", span)
    error.is_too_deep = True
    return error


def check_exponent(token: Token) -> Token:
    mantissa, _, exponent = token.lower().partition("e")
    if exponent:
        digits = exponent.lstrip("+-").lstrip("0")[:20] or "0"
        shift = -int(digits) if exponent[0] == "-" else int(digits)
        if shift >= 2**31 or len(mantissa.partition(".")[2]) - shift >= 2**31:
            raise ParseError("", span_of(token), "This number's exponent is out of range.")
    return token


def check_closed(token: Token) -> Token:
    if token.startswith("/*") and not token[2:].endswith("*/"):
        raise ParseError("", span_of(token), "This comment is never closed.")
    return token


def unsupported_syntax(tokens: Sequence[Token], place: int) -> ParseError | None:
    """The refusal by name, if the token at `place` is in or next to syntax that we lack."""
    words = [token[:1] if token.type == "STRING" else token[:40].upper() for token in tokens]
    words.append("<END>")
    # The patterns that start at the first word may skip to the error, so they are given both.
    near = words[max(place - 4, 2) : place]
    before = " ".join([*words[: min(place, 2)], *near, ""])
    text = before + " ".join(words[place : place + 3])
    for pattern, name, hint in _UNSUPPORTED if tokens else ():
        for found in re.finditer(rf"(?<!\S)(?:{pattern})(?!\S)", text):
            if found.start() <= len(before) <= found.end() + 1:
                at = tokens[min(place, len(tokens) - 1)]
                return ParseError(f"{name} is not supported", span_of(at), hint)
    return None


def accidental_alias(tokens: Sequence[Token]) -> ParseError | None:
    """The error for a word that parses as an alias, but was not meant as one."""
    for number, token in enumerate(tokens):
        if token.type != "NAME" or not number:
            continue
        previous, word = tokens[number - 1], token.upper()
        if previous.type == "NUMBER" and previous.end_pos == token.start_pos:
            hint = f'As a name, write "{previous}{token}". An alias needs a space before it.'
            return ParseError(f"{previous}{token} is not a number", span_of(previous), hint)
        if previous.type not in ("NAME", "QUOTED_NAME", "RPAR", "RSQB", "STRING"):
            continue
        if word in ("ISNULL", "NOTNULL"):
            return ParseError(f"{word} is not supported", span_of(token), "Use IS [NOT] NULL.")
        is_alias = word in _NOT_ALIASES and any(
            a == token and b == "." for a, b in pairwise(tokens)
        )
        if word in _NOT_ALIASES and not is_alias and (error := unsupported_syntax(tokens, number)):
            return error
    return None


def near_miss(word: str, candidates: Iterable[str]) -> str | None:
    """The candidate that `word` most likely misspells."""
    from difflib import get_close_matches

    by_lower = {candidate.lower(): candidate for candidate in candidates}
    matches = get_close_matches(word.lower()[:255], by_lower, 1, cutoff=0.75)
    return by_lower[matches[0]] if matches else None


def bad_character(text: str, span: Span, seen: Sequence[Token]) -> ParseError:
    """DynamoDB says nothing about a fault in a token, so the hint has to."""
    character = text[span.offset]
    if character == "'":
        hint = _split_string_hint(seen) or "This string is never closed."
    elif character in '"`':
        hint = "This quoted name is never closed."
    elif character in "‘’“”":
        hint = "Use straight quotes: 'text' for a string and \"name\" for a name."
    elif character.isdigit() and character.isascii():
        hint = "This is not a number. A name that starts with a digit needs double quotes."
    elif character.isalnum():
        hint = "A name with letters outside ASCII needs double quotes."
    elif character == "\\":
        hint = "Strings have no backslash escapes. Double a quote instead: 'O''Hara'."
    elif not character.isprintable():
        name = unicodedata.name(character, "a control character").lower()
        hint = f"Delete the invisible U+{ord(character):04X} ({name}) here, or type a plain space."
    else:
        advice = _OPERATOR_HINTS.get(character, "")
        hint = f"{character!a} cannot stand outside quotes. {advice}".strip()
    return ParseError("", span, hint)


def unexpected(
    text: str, token: Token, seen: Sequence[Token], expected: set[str], keywords_after: _Keywords
) -> ParseError:
    """The error for `token`, which follows the tokens `seen` where a type in `expected` was due."""
    previous = seen[-1] if seen else token.update("", "")
    if previous.type in ("BUILTIN", "EXISTS") and "LPAR" in expected:
        hint = dashed_name_hint(text, previous.start_pos or 0)
        return ParseError("Unexpected keyword", span_of(previous), hint or _reserved_hint(previous))
    span = span_of(token)
    if token.type == "$END":
        span = Span(previous.end_line or 1, previous.end_column or 1, 1, previous.end_pos or 0)
    detail, hint = _detail(token, previous, seen, expected), _slip_hint(text, token, seen)
    # A misspelt keyword is read as a name, so the parser may stop only at the token after it.
    for word in () if hint else (*seen[:1], *seen[-1:], token):
        is_name = word.type == "NAME" and len(word) > 2 and word.upper() not in KEYWORDS
        if is_name and (keyword := near_miss(word, keywords_after(text[: word.start_pos]))):
            return ParseError(detail, span_of(word), f"Did you mean {keyword} for {word}?")
    return ParseError(detail, span, hint or _reserved_word_hint(token, previous, expected))


def _detail(token: Token, previous: Token, seen: Sequence[Token], expected: set[str]) -> str:
    verb = seen[0].type if seen else ""
    if previous.type == "SEMICOLON":
        return "Unexpected token after semicolon. (Only one query is allowed.)"
    if previous.type == "DOT":
        return BAD_MEMBER
    if previous.type == "AS" and "QUOTED_NAME" in expected:
        return "Expected identifier for AS-alias"
    if "RESERVED" in expected and "MISSING" in expected:
        return "Expected type name"
    if "STRING" in expected:
        return _missing_term(token, previous, seen)
    if _lacks_and(seen):
        return "Expected AND keyword"
    if verb == "INSERT" and previous.type in ("LPAR", "COMMA") and token.lower() in RESERVED:
        return "Unexpected keyword"
    if "NAME" in expected and previous.type in ("UPDATE", "FROM", "SET", "REMOVE", "COMMA", "INTO"):
        return "Expected identifier for simple path"
    if verb == "INSERT" and token.type in ("$END", "SEMICOLON") and "VALUE" in expected:
        return "Unexpected term"
    if closer := _open_bracket(seen):
        return f"Expected RIGHT_{closer}"
    if verb in ("FROM", "UPDATE") and not any(t.type in ("SET", "REMOVE") for t in seen):
        return "Expected data manipulation"
    if verb == "SELECT" and not any(t.type == "FROM" for t in seen):
        return NEEDS_FROM
    is_cut_short = token.type == "$END" and previous.type != "NOT"
    return "Unexpected end of statement" if is_cut_short else TRAILING


def _missing_term(token: Token, previous: Token, seen: Sequence[Token]) -> str:
    if token.type == "$END" and previous.type in _INFIX:
        if previous.type == "AND" and _lacks_and(seen[:-1]):
            return "Expected expression after AND"
        return "Missing right-hand side expression of infix operator"
    if token.type == "FROM":
        if previous.type != "SELECT":
            return "Expected data manipulation"
        return (
            "Expected identifier or an expression but found unexpected keyword 'from' in a "
            "select list."
        )
    if token.type in _INFIX or token.type == "IS":
        return "Unexpected operator"
    if token.lower() in RESERVED and token.type not in ("AS", "ASC", "DESC"):
        return _DATE_WORDS.get(token.lower(), "Unexpected keyword")
    return "Unexpected term"


def _lacks_and(seen: Sequence[Token]) -> bool:
    words = (token.type for token in reversed(seen) if token.type in ("BETWEEN", "AND"))
    return next(words, None) == "BETWEEN"


def _open_bracket(seen: Sequence[Token]) -> str | None:
    opened: list[str] = []
    for token in seen:
        if token in _CLOSERS:
            opened.append(_CLOSERS[token])
        elif token in (")", "]", ">>", "}"):
            del opened[-1:]
    return opened[-1] if opened else None


def _slip_hint(text: str, token: Token, seen: Sequence[Token]) -> str | None:
    if hint := _split_string_hint([*seen, token]):
        return hint
    previous = seen[-1] if seen else None
    if previous and previous.type == "SEMICOLON":
        return "Run one statement at a time."
    if token.type != "$END" and (hint := dashed_name_hint(text, token.start_pos or 0)):
        return hint
    if previous and previous.type == token.type == "EQUALS":
        return "Equality is a single =."
    if seen and seen[0].upper() in _FORMS and not any(word.type == "SELECT" for word in seen):
        return f"Write it as in {_FORMS[seen[0].upper()]}."
    return None


def _reserved_word_hint(token: Token, previous: Token, expected: set[str]) -> str | None:
    is_a_name = "NAME" in expected and token.type not in _CLAUSE_WORDS
    if token.lower() in RESERVED and (is_a_name or previous == "."):
        return _reserved_hint(token)
    if previous.lower() in RESERVED and previous.type not in _CLAUSE_WORDS:
        return _reserved_hint(previous) if token.type in (*_INFIX, "FROM", "COMMA") else None
    return None


def dashed_name_hint(text: str, offset: int) -> str | None:
    """The hint for a name such as `my-table`, if one stands around this offset."""
    start = max(0, offset - 255)
    for name in _DASHED_NAME.finditer(text, start, offset + 255):
        if name.start() <= offset < name.end():
            return f'A name with a dash needs double quotes: "{name[0]}".'
    return None


def _reserved_hint(token: Token) -> str:
    return f'{token} is a reserved word. As a name, write "{token}".'


def _split_string_hint(tokens: Sequence[Token]) -> str | None:
    for first, second in pairwise(tokens):
        if first.type == "STRING" and first.end_pos == second.start_pos and second[:1].isalpha():
            return f"Double a quote inside a string: '{first[1:-1][-30:]}''{second[:30]}'."
    return None
