"""What a server's clients work on: one database, or under `--isolate` a copy for each key."""

import secrets
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from threading import Lock
from typing import Any

from msgspec import DecodeError, Struct, json
from msgspec.structs import asdict, replace

from partiql.database import Database
from partiql.engine.dynamodb.simulation.traces import Trace
from partiql.engine.errors import ValidationException
from partiql.engine.values.model import Json
from partiql.recording import RecordedCall, count_items, describe_operation

MAX_KEYS = 1000
MAX_CALLS = 1000
MAX_RECORDED_BYTES = 16 * 1024 * 1024
DRAIN_SECONDS = 3


class Tenant:
    """A database with the simulation and the record of calls that its clients control.

    Recording ends at its limits, so a server that no test watches soon runs at full speed.
    """

    def __init__(self, db: Database) -> None:
        self.db = db
        self.feed = db._local("serve").feed
        self.bytes_received = 0
        self._simulating, self._recording = ExitStack(), ExitStack()
        self._record()

    def simulate(self, settings: Mapping[str, Any]) -> int | None:
        """Replace the simulation, and return its seed. Without settings it only ends."""
        block = self.db.simulate(**settings)
        self._simulating.close()
        return self._simulating.enter_context(block).seed if settings else None

    def calls(self) -> list[RecordedCall]:
        if (traces := self._traces) is not None:
            return [describe_operation(trace, self.db.preview) for trace in list(traces)]
        self._record()
        raise ValidationException(
            f"There were too many calls to list: over {MAX_CALLS:,}, or {MAX_RECORDED_BYTES:,} "
            "bytes. Those from now on are recorded"
        )

    def close(self) -> None:
        self._simulating.close()
        self._recording.close()

    def _record(self) -> None:
        self._traces: list[Trace] | None = []
        self.bytes_received = 0
        self._recording.enter_context(self.db._interceptor.observing(self._note))

    def _note(self, trace: Trace) -> None:
        """Records one call. It keeps no items and works out no advice, since few clients ever ask
        for the calls."""
        traces, has_room = self._traces, self.bytes_received < MAX_RECORDED_BYTES
        if traces is not None and len(traces) < MAX_CALLS and has_room:
            traces.append(replace(trace, response={"Count": count_items(trace.response)}))
        else:
            self._traces = None
            self._recording.close()


class Tenants:
    def __init__(
        self,
        db: Database,
        *,
        is_seed: bool = False,
        isolate: bool = False,
        simulation: Mapping[str, Any] | None = None,
        prepare: Callable[[Database, str], object] | None = None,
    ) -> None:
        """With `is_seed`, clients get copies of `db`, which can be reset. `prepare` is given each
        database before its first use, with its access key."""
        self._db = db
        self._is_seed = is_seed
        self.is_isolated = isolate
        # One seed for all, so that each copy and each reset meets the same fate.
        self.simulation = {"seed": secrets.randbelow(10**9), **simulation} if simulation else {}
        self._prepare = prepare
        self.in_use: dict[str, Tenant] = {}
        """By access key, or under the empty text if all keys share one."""
        self._lock = Lock()
        if not isolate:
            self.get("")  # Items expire, and triggers hear of it, before any client comes.

    def get(self, key: str) -> Tenant:
        if tenant := self.in_use.get(key):
            return tenant
        with self._lock:
            if key not in self.in_use:
                self.in_use[key] = self._make(key)
            return self.in_use[key]

    def reset(self, key: str) -> list[str]:
        """Drop a copy, so that the next use makes a new one. Returns its unfired failures."""
        if not self._is_seed:
            raise ValidationException("Only `partiql serve` without a file can be reset")
        if (tenant := self.in_use.get(key)) is None:
            return []
        # A trigger's URL that is called after the reset could write to the new copy.
        tenant.feed.drain(DRAIN_SECONDS)
        tenant.feed.listeners.clear()
        self.in_use.pop(key, None)
        if not self.is_isolated:
            self.get("")
        return tenant.db._interceptor.take_unfired()

    def drain(self) -> None:
        for tenant in list(self.in_use.values()):
            tenant.feed.drain(DRAIN_SECONDS)

    def close(self) -> None:
        while self.in_use:
            self.in_use.popitem()[1].close()

    def _make(self, key: str) -> Tenant:
        if len(self.in_use) >= MAX_KEYS:
            raise ValidationException(
                f"{MAX_KEYS:,} access keys have a copy, which is the limit. "
                "POST /reset?key=ACCESS_KEY frees one"
            )
        tenant = Tenant(self._db.copy() if self._is_seed else self._db)
        tenant.simulate(self.simulation)
        if self._prepare:
            self._prepare(tenant.db, key)
        return tenant


# The paths by which any language reaches `fail_next`, `simulate`, `pass_time` and `record`.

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
