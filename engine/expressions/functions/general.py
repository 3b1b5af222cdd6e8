"""Functions of values of any type: choosing between them, and JSON."""

import re
from collections.abc import Callable
from decimal import Decimal, DecimalException
from functools import partial
from typing import Any

import msgspec

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.functions.function import Function, typed
from partiql.engine.expressions.operators import (
    Mistyped,
    as_stored,
    bounded_text,
    check_text_length,
    check_value_count,
    equal,
    is_unknown,
    members_of,
    ordered,
    whole_number,
)
from partiql.engine.values.numbers import number_text
from partiql.engine.values.order import sort_keys
from partiql.engine.values.plain import NUMBERS, from_python, load, tag_of
from partiql.engine.values.validation import TOO_DEEP, check_value

_JSON_STEP = r'\.(?:"([^"]*)"|([^.\["*]+))|\[(-?[0-9]{1,9})\]'


def _coalesce(*values: Any) -> Any:
    return next((value for value in values if not is_unknown(value)), None)


def _extreme(choose: Callable[..., Any], *values: Any) -> Any:
    known = [value for value in values if not is_unknown(value)]
    for position, value in enumerate(values):
        if not is_unknown(value) and tag_of(value) != tag_of(known[0]):
            try:
                ordered("<", True, value, known[0])
            except Mistyped as slip:
                raise Mistyped(position, slip.needed) from None
    keys = sort_keys(known)
    return known[keys.index(choose(keys))] if known else None


def _uuid() -> str:
    import uuid

    return str(uuid.uuid4())


def _to_json(value: Any) -> str:
    length = 0

    def encodable(value: Any) -> Any:
        nonlocal length
        if type(value := as_stored(value)) is dict:
            check_text_length(length := length + sum(map(len, value)))
            return {name: encodable(member) for name, member in value.items()}
        if (members := members_of(value)) is not None:
            return list(map(encodable, members))
        if type(value) in (str, bytes):  # a computed list can hold one long string many times
            check_text_length(length := length + len(value))
        return msgspec.Raw(number_text(value)) if type(value) in NUMBERS else value

    return bounded_text(msgspec.json.encode(encodable(value)).decode())


def _parse_json(written: str) -> Any:
    try:
        return msgspec.json.Decoder(float_hook=Decimal).decode(written)
    except (msgspec.DecodeError, DecimalException) as error:
        reason = f": {error}" if isinstance(error, msgspec.DecodeError) else ""
        raise ValidationException(f"{written[:40]!r} cannot be read as JSON{reason}") from None
    except RecursionError:
        raise ValidationException(TOO_DEEP) from None


def _storable(parsed: Any) -> Any:
    """Parsed JSON, if it keeps to an item's limits on depth, names and numbers."""
    pending, count = [parsed], 0
    while pending:
        if isinstance(members := pending.pop(), list | dict):
            check_value_count(count := count + len(members))
            pending += members.values() if isinstance(members, dict) else members
    return load(check_value(from_python(parsed))[0])


def _is_json(written: str) -> bool:
    try:
        _storable(_parse_json(written))
    except ValidationException:
        return False
    return True


def _json_steps(path: Any) -> list[tuple[str | None, int | None]]:
    """Each step, as the name that it means in a map and the index that it means in a list."""
    if (index := whole_number(path)) is not None:
        return [(None, index)]
    if type(path := as_stored(path)) is not str:
        raise Mistyped(1, "text or a whole number")
    if path.startswith("/"):  # a JSON pointer, as in RFC 6901
        names = [part.replace("~1", "/").replace("~0", "~") for part in path.split("/")[1:]]
        return [(n, int(n) if re.fullmatch("0|[1-9][0-9]{0,8}", n) else None) for n in names]
    if not path.startswith("$"):
        return [(path, None)]
    if not re.fullmatch(rf"\$(?>(?:{_JSON_STEP})*)", path):
        raise ValidationException(f"{path[:40]!r} is not a JSON path such as '$.lines[0].sku'")
    steps = re.findall(_JSON_STEP, path)
    return [(None, int(i)) if i else (quoted or name, None) for quoted, name, i in steps]


def _json_extract(document: Any, path: Any) -> Any:
    """Only the part that is taken must keep to an item's limits."""
    value = _parse_json(document) if type(document) is str else document
    for name, index in _json_steps(path):
        if type(value) is list and index is not None and -len(value) <= index < len(value):
            value = value[index]
        else:
            value = value.get(name) if type(value) is dict else None
    return _storable(value) if type(document) is str else value


def _json_extract_string(document: Any, path: Any) -> str | None:
    value = as_stored(_json_extract(document, path))
    return value if value is None or type(value) is str else _to_json(value)


GENERAL_FUNCTIONS = [
    Function("coalesce(x, ...)", "The first that is neither NULL nor absent.", _coalesce,
        handles_absence=True),
    Function("ifnull(x, default)", "`coalesce` of two.", _coalesce, "nvl", handles_absence=True),
    Function("nullif(x, other)", "NULL if they are equal, and else `x`.",
        lambda value, other: None if equal(value, other) else value, skips_absent=True),
    Function("if(condition, then, otherwise)", "One of two values, as with CASE.",
        lambda condition, then, otherwise: then if condition is True else otherwise, "iif"),
    Function("greatest(x, ...)", "The greatest, without NULL and absent ones.",
        partial(_extreme, max), skips_absent=True),
    Function("least(x, ...)", "The least, likewise.", partial(_extreme, min), skips_absent=True),
    Function("type_of(x) -> text", "DynamoDB's tag for the type, such as `N`, or `MISSING`.",
        tag_of, "typeof", handles_absence=True),
    Function("uuid() -> text", "A new random UUID.", _uuid, "gen_random_uuid uuidv4",
        is_volatile=True),
    typed("to_json(x) -> text", "As JSON, with sets as arrays and binaries in base64.", _to_json),
    typed("from_json(s: text)", "The value that JSON stands for.",
        lambda s: _storable(_parse_json(s)), "json parse_json json_parse"),
    typed("json_valid(s: text) -> boolean", "Whether `from_json` can read it.", _is_json),
    typed("json_extract(json, path)",
        "The value at `'$.a[0]'`, `'/a/0'`, a name or an index, in JSON text or a map; or NULL. "
        "Also written `json -> path`.", _json_extract),
    typed("json_extract_string(json, path) -> text", "Likewise, as text: `json ->> path`.",
        _json_extract_string),
]  # fmt: skip
