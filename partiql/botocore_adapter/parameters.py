"""Checks and copies the parameters of a call in C, with types made from botocore's own model.

botocore's validator would take longer than all the rest of a call. This check only ever says yes:
whatever it does not recognise is left to botocore, which words the error or converts the value.
"""

from collections.abc import Callable
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType, defstruct, msgpack, to_builtins

from partiql.engine.values.model import Json

_SCALARS = {"string": str, "integer": int, "long": int, "boolean": bool, "blob": bytes}

_pack, _unpack = msgpack.Encoder().encode, msgpack.Decoder().decode
_checkers: dict[str, Callable[[bytes], object]] = {}


class _AttributeValue(Struct, forbid_unknown_fields=True):
    """Written out, because it is the one shape that contains itself."""

    S: str | UnsetType = UNSET
    N: str | UnsetType = UNSET
    B: bytes | UnsetType = UNSET
    BOOL: bool | UnsetType = UNSET
    NULL: bool | UnsetType = UNSET
    L: "list[_AttributeValue] | UnsetType" = UNSET
    M: "dict[str, _AttributeValue] | UnsetType" = UNSET
    SS: list[str] | UnsetType = UNSET
    NS: list[str] | UnsetType = UNSET
    BS: list[bytes] | UnsetType = UNSET


def checked_copy(params: Json, model: Any) -> Json | None:
    """A deep copy in plain types, or None unless the parameters are plainly valid as they are."""
    if model.name not in _checkers:
        _checkers[model.name] = msgpack.Decoder(_type_of(model.input_shape)).decode
    try:
        packed = _pack(to_builtins(params, builtin_types=[bytes]))
        _checkers[model.name](packed)
        copy: Json = _unpack(packed)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return None
    # Copying turns a set into a list and a Decimal into text, where botocore refuses both.
    return copy if copy == params else None


def _type_of(shape: Any) -> Any:
    kind: Any
    if shape.name == "AttributeValue":
        return _AttributeValue
    if shape.type_name == "structure":
        fields = [
            (name, _type_of(member), *(() if name in shape.required_members else (UNSET,)))
            for name, member in shape.members.items()
        ]
        return defstruct(shape.name, fields, kw_only=True, forbid_unknown_fields=True)
    if shape.type_name == "list":
        kind = list[_type_of(shape.member)]  # type: ignore[misc]
    elif shape.type_name == "map":
        kind = dict[_type_of(shape.key), _type_of(shape.value)]  # type: ignore[misc]
    else:
        kind = _SCALARS.get(shape.type_name, msgpack.Ext)  # No parameter is of that type.
    # botocore checks lower bounds only.
    least = shape.metadata.get("min")
    if least is None:
        return kind
    return Annotated[kind, Meta(ge=least) if kind is int else Meta(min_length=least)]
