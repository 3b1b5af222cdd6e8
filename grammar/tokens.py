"""PartiQL's words and quoting, for code that reads or writes text without parsing it."""

import re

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

KEYWORDS = frozenset(
    """
    ALL ANALYZE AND AS ASC AT BEGIN BETWEEN BY CASE CAST COMMIT CREATE CROSS DELETE DESC DESCRIBE
    DISTINCT DROP ELSE END ESCAPE EXISTS EXPLAIN FALSE FIRST FROM FULL GLOBAL GROUP HAVING IF IN
    INDEX INNER INSERT INTO IS JOIN KEY KEYS LAST LEFT LIKE LIMIT LOCAL MISSING MODIFIED NEW NOT
    NULL NULLS OFFSET OLD ON OR ORDER OUTER PRIMARY PROJECT REMOVE RETURNING RIGHT ROLLBACK SELECT
    SET SHOW TABLE TABLES THEN TRANSACTION TRUE UPDATE UPSERT VALUE VALUES WHEN WHERE
    """.split()  # noqa: SIM905
)
"""The words that the grammar gives a meaning. A few are not reserved."""

EXTENDED_KEYWORDS = frozenset(
    """
    ALTER ATTACH CONFLICT COPY CURRENT DETACH DO EXCEPT EXCLUDE FETCH FILTER FOLLOWING FOR GROUPING
    GROUPS IGNORE ILIKE INTERSECT INTERVAL LATERAL LET MATERIALIZED NEXT NOTHING ONLY OVER PARTITION
    PIVOT PLACING PRECEDING QUALIFY RANGE RECURSIVE REPLACE ROW ROWS SAMPLE SETS SUMMARIZE TEMP TO
    TRUNCATE UNION UNPIVOT USING VECTOR VIEW WINDOW WITH WITHIN WITHOUT
    """.split()  # noqa: SIM905
)
"""The words that the extended dialect adds. Each is a keyword only where no name could stand."""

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
