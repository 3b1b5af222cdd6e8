"""PartiQL's words and quoting, for code that reads or writes text without parsing it."""

import re
from pathlib import Path

# The same patterns as in partiql.lark. Unclosed forms run to the end, so that one pass finds them.
STRING = r"'[^']*+(?:''[^']*+)*+(?:'|\Z)"
QUOTED_NAME = r'"[^"]*+(?:""[^"]*+)*+(?:"|\Z)'
ION = r"`[^`]*+(?:`|\Z)"
COMMENT = r"--[^\r\n]*+|/\*[\s\S]*?(?:\*/|\Z)"
NUMBER = r"(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?"
NAME = r"[A-Za-z_$][A-Za-z0-9_$]*+"

RESERVED = frozenset(
    """
    absolute action add all allocate alter and any are as asc assertion at authorization avg bag
    begin between bigint bit bit_length blob bool boolean by can_cast can_lossless_cast cascade
    cascaded case cast catalog char char_length character character_length check clob close
    coalesce collate collation column commit conflict connect connection constraint constraints
    continue convert corresponding count create cross current current_date current_time
    current_timestamp current_user cursor date date_add date_diff deallocate dec decimal declare
    default deferrable deferred delete desc describe descriptor diagnostics disconnect distinct do
    domain double drop else end escape except exception exec execute exists external extract false
    fetch first float for foreign found from full get global go goto grant group having identity
    immediate in index indicator initially inner input insensitive insert int int2 int4 int8
    integer integer2 integer4 integer8 intersect interval into is isolation join key language last
    left let level like limit list local lower match max min missing modified module names national
    natural nchar new next no not nothing null nullif nulls numeric octet_length of offset old on
    only open option or order outer output overlaps pad partial pivot position precision prepare
    preserve primary prior privileges procedure public read real references relative remove
    restrict returning revoke right rollback rows schema scroll section select session session_user
    set sexp size smallint some space sql sqlcode sqlerror sqlstate string struct substring sum
    symbol system_user table temporary then time timestamp to transaction translate translation
    trim true tuple union unique unknown unpivot update upper usage user using value values varchar
    varying view when whenever where with work write zone
    """.split()  # noqa: SIM905
)
"""The words that DynamoDB's PartiQL refuses as bare names."""


def grammar_text(name: str) -> str:
    return Path(__file__).with_name(f"{name}.lark").read_text(encoding="utf-8")


def _keywords_of(grammar: str) -> frozenset[str]:
    """The words in capitals that a grammar uses and does not define. This is their only list."""
    rules = re.sub(r"(?m)^//.*", "", grammar)
    defined = " ".join(re.findall(r"(?m)^[A-Z]+(?=[:.])|^%declare.*", rules)).split()
    return frozenset(re.findall(r"\b[A-Z]{2,}\b", rules)).difference(defined)


KEYWORDS = _keywords_of(grammar_text("partiql") + grammar_text("extended"))
EXTENDED_KEYWORDS = KEYWORDS - _keywords_of(grammar_text("partiql"))
"""The keywords that the extended dialect adds. Each is one only where no name could stand."""

_is_name = re.compile(NAME).fullmatch


def quote_name(name: str) -> str:
    """A name as a statement must spell it."""
    if _is_name(name) and name.lower() not in RESERVED:
        return name
    return '"' + name.replace('"', '""') + '"'


def quote_string(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def unquote(token: str) -> str:
    """The content of a string or quoted name."""
    return token[1:-1].replace(token[0] * 2, token[0])
