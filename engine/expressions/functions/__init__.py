"""Every function of values, by name. Each is declared once, in the module of its family."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from partiql.engine.expressions.aggregates import AGGREGATES
from partiql.engine.expressions.functions.collections import COLLECTION_FUNCTIONS
from partiql.engine.expressions.functions.dates import DATE_FUNCTIONS
from partiql.engine.expressions.functions.dynamodb import (
    CONDITION_FUNCTIONS,
    PREDICATES,
    UPDATE_FUNCTIONS,
)
from partiql.engine.expressions.functions.function import Function
from partiql.engine.expressions.functions.general import GENERAL_FUNCTIONS
from partiql.engine.expressions.functions.numbers import NUMBER_FUNCTIONS
from partiql.engine.expressions.functions.patterns import PATTERN_FUNCTIONS
from partiql.engine.expressions.functions.text import TEXT_FUNCTIONS
from partiql.engine.expressions.functions.vectors import VECTOR_FUNCTIONS
from partiql.engine.expressions.signatures import Declaration, by_name
from partiql.engine.expressions.windows import WINDOW_FUNCTIONS
from partiql.grammar.syntax_errors import near_miss

__all__ = [
    "CONDITION_FUNCTIONS",
    "FAMILIES",
    "FUNCTIONS",
    "FUNCTION_HELP",
    "FUNCTION_NAMES",
    "PREDICATES",
    "UPDATE_FUNCTIONS",
    "Function",
    "did_you_mean",
]


_SCALAR_FAMILIES = {
    "DynamoDB's own": CONDITION_FUNCTIONS | UPDATE_FUNCTIONS,
    "Any type": by_name(GENERAL_FUNCTIONS),
    "Strings": by_name(TEXT_FUNCTIONS),
    "Regular expressions": by_name(PATTERN_FUNCTIONS),
    "Numbers": by_name(NUMBER_FUNCTIONS),
    "Dates and times": by_name(DATE_FUNCTIONS),
    "Lists, sets and maps": by_name(COLLECTION_FUNCTIONS),
    "Vectors": by_name(VECTOR_FUNCTIONS),
}
FUNCTIONS = {name: f for family in _SCALAR_FAMILIES.values() for name, f in family.items()}

FAMILIES: dict[str, Mapping[str, Declaration]] = {
    **_SCALAR_FAMILIES,
    "Aggregates": AGGREGATES,
    "Window functions": WINDOW_FUNCTIONS,
}


class FunctionHelp(NamedTuple):
    signature: str
    help: str
    family: str


FUNCTION_HELP = {
    name: FunctionHelp(declared.signature, declared.help, title)
    for title, family in FAMILIES.items()
    for name, declared in family.items()
}
"""For every function, aggregate and window function that a statement can call."""
FUNCTION_NAMES = tuple(sorted(FUNCTION_HELP))

# Names from other dialects. They are not aliases, since their arguments or results differ.
_FOREIGN_NAMES = {
    name: ours
    for ours, names in {
        "strftime": "date_format format_date format_timestamp format_datetime",
        "strptime": "str_to_date parse_date parse_timestamp parse_datetime date_parse",
        "to_timestamp": "datetime timestamp timestamp_seconds from_iso8601_timestamp from_epoch",
        "epoch": "to_unixtime unixepoch unix_seconds to_unix_timestamp from_iso",
        "epoch_ms": "timestamp_millis unix_millis to_millis from_millis make_timestamp_ms epoch_ns",
        "current_timestamp": "getdate getutcdate sysdate current_time localtimestamp utc_timestamp",
        "current_date": "curdate",
        "date_diff": "age timestampdiff timestamp_diff months_between julianday timediff",
        "date_add": "timestampadd timestamp_add adddate add_months",
        "date_trunc": "timestamp_trunc datetime_trunc",
        "timezone": "convert_tz convert_timezone at_timezone from_utc_timestamp",
        "coalesce": "isnull",
        "strpos": "charindex locate index_of indexof position",
        "substring": "mid",
        "split_part": "substring_index",
        "printf": "format sprintf",
        "regexp_matches": "regexp_contains rlike regexp",
        "regexp_extract": "regexp_substr regexp_match",
        "array_agg": "collect_list collect_set json_agg jsonb_agg json_group_array",
        "quantile_cont": "percentile approx_percentile percentile_approx",
        "stddev": "std stdev",
        "variance": "var",
        "avg": "average",
        "bool_or": "any some logical_or",
        "bool_and": "logical_and",
        "cardinality": "array_size json_array_length jsonb_array_length",
        "keys": "object_keys json_object_keys jsonb_object_keys attribute_names",
        "to_json": "to_json_string to_jsonb row_to_json json_format",
        "json_extract_string": "json_value json_extract_scalar get_json_object",
        "list_concat": "array_prepend list_prepend",
        "from_base64": "unbase64",
        "random": "rand",
        "uuid": "newid generate_uuid uuid_generate_v4",
        "trunc": "truncate",
        "row_number": "rownum",
        "try_cast": "safe_cast",
        "cast": "convert to_number to_string str tostring",
    }.items()
    for name in names.split()
}


def did_you_mean(name: str) -> str | None:
    """The function that an unknown name stands for: in another dialect, or but for one slip.

    A name that is further off is more often a function that we lack, or the opposite of one.
    """
    name = name.lower()
    if name in _FOREIGN_NAMES:
        return _FOREIGN_NAMES[name]
    near = [known for known in FUNCTION_NAMES if known != name and _is_slip(name, known)]
    return near_miss(name, near)


def _is_slip(typed: str, known: str) -> bool:
    """Whether they start alike and each has at most one letter that the other lacks."""
    own, other = Counter(typed.replace("_", "")), Counter(known.replace("_", ""))
    if len(typed) < 6 and not own.keys() <= other.keys():
        return False  # `cosh` is not `cos`
    if own != other and "_" in typed and typed.split("_")[0] != known.split("_")[0]:
        return own < other and (other - own).total() == 1  # `list_value` is not `last_value`
    return typed[:1] == known[0] and (own - other).total() <= 1 and (other - own).total() <= 1
