"""Functions of values of any type: choosing between them, and JSON."""

import re
from collections.abc import Callable
from decimal import Decimal, DecimalException
from functools import partial
from typing import Any

import msgspec

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.functions.function import Function, Operand, typed
from partiql.engine.expressions.operators import check_text_length, check_value_count, text
from partiql.engine.values.model import NULL, TRUE, Value, members_of, type_of
from partiql.engine.values.order import sort_key
from partiql.engine.values.plain import from_python
from partiql.engine.values.validation import TOO_DEEP, check_value

_JSON_STEP = r'\.(?:"([^"]*)"|([^.\["*]+))|\[(-?[0-9]{1,9})\]'


def _coalesce(*values: Operand) -> Value:
    return next((value for value in values if value and value != NULL), NULL)


def _extreme(choose: Callable[..., Value], *values: Operand) -> Value:
    known = [value for value in values if value and value != NULL]
    return choose(known, key=sort_key, default=NULL)


def _uuid() -> Value:
    from uuid import uuid4

    return text(str(uuid4()))


def _to_json(value: Value) -> str:
    length = 0

    def encodable(value: Value) -> Any:
        nonlocal length
        ((tag, content),) = value.items()
        if tag == "M":
            check_text_length(length := length + sum(map(len, content)))
            return {name: encodable(member) for name, member in content.items()}
        if (members := members_of(value)) is not None:
            return list(map(encodable, members))
        if tag in ("S", "B"):  # a computed list can hold one long string many times
            check_text_length(length := length + len(content))
        return msgspec.Raw(content) if tag == "N" else None if tag == "NULL" else content

    return msgspec.json.encode(encodable(value)).decode()


def _from_json(written: str) -> Value:
    try:
        plain = msgspec.json.Decoder(float_hook=Decimal).decode(written)
    except (msgspec.DecodeError, DecimalException) as error:
        reason = f": {error}" if isinstance(error, msgspec.DecodeError) else ""
        raise ValidationException(f"{written[:40]!r} cannot be read as JSON{reason}") from None
    except RecursionError:
        raise ValidationException(TOO_DEEP) from None
    pending, count = [plain], 0
    while pending:
        if isinstance(members := pending.pop(), list | dict):
            check_value_count(count := count + len(members))
            pending += members.values() if isinstance(members, dict) else members
    return check_value(from_python(plain))[0]


def _is_json(written: str) -> bool:
    try:
        _from_json(written)
    except ValidationException:
        return False
    return True


def _json_extract(document: Value, path: str) -> Value:
    value = _from_json(document["S"]) if "S" in document else document
    if not path.startswith("$"):
        return value.get("M", {}).get(path) or NULL
    if not re.fullmatch(rf"\$(?:{_JSON_STEP})*+", path):
        raise ValidationException(f"{path[:40]!r} is not a JSON path such as '$.lines[0].sku'")
    for quoted, name, index in re.findall(_JSON_STEP, path):
        if index:
            members = value.get("L", ())
            value = members[int(index)] if -len(members) <= int(index) < len(members) else NULL
        else:
            value = value.get("M", {}).get(quoted or name, NULL)
    return value


def _json_extract_string(document: Value, path: str) -> Value | str:
    value = _json_extract(document, path)
    return value if "S" in value or value == NULL else _to_json(value)


GENERAL_FUNCTIONS = [
    Function("coalesce(x, ...)", "The first that is neither NULL nor absent.", _coalesce,
        handles_absence=True),
    Function("ifnull(x, default)", "`coalesce` of two.", _coalesce, "nvl", handles_absence=True),
    Function("nullif(x, other)", "NULL if they are equal, and else `x`.",
        lambda value, other: NULL if value and value == other else value),
    Function("if(condition, then, otherwise)", "One of two values, as with CASE.",
        lambda condition, then, otherwise: then if condition == TRUE else otherwise, "iif"),
    Function("greatest(x, ...)", "The greatest, without NULL and absent ones.",
        partial(_extreme, max)),
    Function("least(x, ...)", "The least, likewise.", partial(_extreme, min)),
    Function("type_of(x) -> text", "DynamoDB's tag for the type, such as `N`, or `MISSING`.",
        lambda value: text(type_of(value) if value else "MISSING"), "typeof", handles_absence=True),
    Function("uuid() -> text", "A new random UUID.", _uuid, "gen_random_uuid uuidv4",
        is_volatile=True),
    typed("to_json(x) -> text", "As JSON, with sets as arrays and binaries in base64.", _to_json),
    typed("from_json(s: text)", "The value that JSON stands for.", _from_json,
        "json parse_json json_parse"),
    typed("json_valid(s: text) -> boolean", "Whether `from_json` can read it.", _is_json),
    typed("json_extract(json, path: text)",
        "The value at a path such as `'$.a[0]'`, in JSON text or a map; or NULL.", _json_extract),
    typed("json_extract_string(json, path: text) -> text", "Likewise, as text.",
        _json_extract_string),
]  # fmt: skip
