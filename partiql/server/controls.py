"""The paths by which any language reaches `fail_next`, `simulate`, `pass_time` and `record`."""

from typing import Any

from msgspec import DecodeError, Struct, json
from msgspec.structs import asdict

from partiql.engine.errors import ValidationException
from partiql.engine.values.model import Json
from partiql.server.tenants import Tenants

CONTROLS = {
    *((b"POST", path) for path in (b"/reset", b"/fail-next", b"/simulate", b"/pass-time")),
    (b"GET", b"/calls"),
}


class _FailNext(Struct, forbid_unknown_fields=True):
    operation: str
    error: str
    times: int = 1
    table: str | None = None
    applied: bool = False
    after: int = 0
    key: Json | None = None


class _PassTime(Struct, forbid_unknown_fields=True):
    seconds: float


def control(tenants: Tenants, key: str, path: bytes, body: bytes, expires: bool) -> Any:
    """Returns the reply's JSON. With `expires`, passing time also deletes what has expired."""
    if path == b"/reset":
        unfired = tenants.reset(key)
        return {"unfired": unfired} if unfired else {}
    if path == b"/calls":
        # A web page can send a GET without an Origin, so /calls must not make a copy of the seed
        # for a new key.
        tenant = tenants.in_use.get(key)
        return [call.as_dict() for call in tenant.calls()] if tenant else []
    tenant, body = tenants.get(key), body or b"{}"
    try:
        if path == b"/simulate":
            return {"seed": tenant.simulate(json.decode(body, type=Json))}
        if path == b"/fail-next":
            tenant.db.fail_next(**asdict(json.decode(body, type=_FailNext)))
            return {}
        if tenant.db.location:
            raise ValueError("Passing time would delete live items from the file; use --isolate")
        tenant.db.pass_time(json.decode(body, type=_PassTime).seconds)
    except (DecodeError, RecursionError, TypeError, ValueError) as error:
        raise ValidationException(str(error)) from None
    return {"expired": tenant.db.expire() if expires else 0}
