"""Who owns a transaction, how transactions nest, and how writers take turns.

Every backend uses this. A backend supplies only a `Draft`: the changes of one transaction.

There are no locks here, because Ctrl-C can leave a lock held. A writer takes its turn with one
`dict.setdefault`, which is atomic, and polls while another has it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from threading import local
from time import monotonic, sleep
from typing import Any, Generic, Protocol, Self, TypeVar, cast
from weakref import ref

from msgspec import Struct

from partiql.engine.errors import BusyError, StorageError, ValidationException

DEFAULT_TIMEOUT = 30.0
PAUSE = 0.001
HAS_GIL: bool = getattr(sys, "_is_gil_enabled", lambda: True)()
"""With it, no other thread runs during a line that has no call, such as a compare and swap."""
CLOSED = "The database is closed"
NO_TRANSACTION = "No transaction is open"
_LOST = "The transaction that this belongs to has been rolled back by another task or thread"
_ENDED_EARLY = "COMMIT or ROLLBACK ended the transaction before the end of its block"
_ABANDONED = (
    "A generator was closed inside its transaction block, so the block's writes were rolled back. "
    "They include any that its consumer made meanwhile"
)


class Draft(Protocol):
    """The uncommitted changes of a transaction."""

    def branch(self) -> Self:
        """A copy for a nested transaction. It takes this draft's place if that one commits."""

    def commit(self) -> None:
        """Make the changes permanent."""

    def discard(self) -> None:
        """Release what the transaction holds, committed or not. It may be called again."""


D = TypeVar("D", bound=Draft)
T = TypeVar("T")


class _Token:
    """Something to hold a weak reference to."""


class _ThisThread(local):
    """A thread's id would not do to name it: a later thread may be given the same one."""

    def __init__(self) -> None:
        self._token = _Token()
        self.ref: ref[object] = ref(self._token)


this_thread = _ThisThread()

# A task starts with a copy of its creator's context, and so with its tickets.
_tickets: ContextVar[tuple[_Ticket, ...]] = ContextVar("partiql_tickets", default=())
_session: ContextVar[ref[object] | None] = ContextVar("partiql_session", default=None)
_may_wait = ContextVar("partiql_may_wait", default=True)


class Session:
    """An owner of transactions that is neither a thread nor a task, such as a PEP 249 connection.

    A transaction that it leaves open is rolled back when the session is dropped.
    """

    def run(self, work: Callable[[], T]) -> T:
        """Do some work as this session, outside any transaction of the caller."""

        def as_session() -> T:
            _session.set(ref(self))
            _tickets.set(())
            return work()

        return copy_context().run(as_session)


@contextmanager
def no_waiting() -> Iterator[None]:
    """Inside this block, a write that would have to wait for its turn raises BusyError."""
    token = _may_wait.set(False)
    try:
        yield
    finally:
        _may_wait.reset(token)


def deadlock() -> BusyError:
    return BusyError(
        "Another task or connection has a transaction open on this thread, "
        "so waiting for it would never end"
    ).at(None, "Commit or roll back that transaction first, or write from another thread.")


class _Level(Struct, Generic[D], eq=False, weakref=True):
    """A transaction, or one that is nested in it. Each writing statement is a level too."""

    thread: ref[object]
    owner: ref[object] | None = None
    """The thread or session that all its calls come from, if it does not go by ticket alone."""
    holders: tuple[ref[Any], ...] = ()
    """When any of these is gone, nobody is left to commit it."""
    ticket: ref[_Ticket] | None = None
    task: ref[Any] | None = None

    parent: _Level[D] | None = None
    depth: int = 1
    slot: object = None
    """Its key among the open levels. Only one level at a time can have a slot."""
    draft: D | None = None
    """None once it has ended, or a level around it has been rolled back."""
    is_committed: bool = False
    first_draft: D | None = None
    """Of an outermost level: what must be discarded at its end."""
    deferred: dict[Callable[[list[Any]], None], list[Any]] | None = None


class _Ticket:
    """Admits a context to a level."""

    def __init__(self, level: _Level[Any]) -> None:
        self.level = ref(level)
        self.task = ref(task) if (task := _current_task()) else None
        """The task that began the level. Other holders were started inside it."""
        level.ticket = ref(self)
        _tickets.set((*(ticket for ticket in _tickets.get() if ticket.level()), self))


class Transactions(Generic[D]):
    """The open transactions of one database.

    A transaction belongs to the thread, asyncio task or session that began it, and to the tasks
    that are started while it is open. `start` gives a new transaction's draft. With `exclusive`,
    one transaction is open at a time. `claim` tries to lock other processes out for a draft; it is
    a second step so that there is always a draft to discard, wherever Ctrl-C lands.
    """

    def __init__(
        self,
        start: Callable[[], D],
        exclusive: bool = True,
        timeout: float = DEFAULT_TIMEOUT,
        name: str = "the database",
        claim: Callable[[D], bool] | None = None,
    ) -> None:
        if not timeout >= 0:
            raise ValueError(f"The timeout must be zero or more seconds: got {timeout}")
        self.timeout = timeout
        self.open: dict[object, _Level[D]] = {}
        """The open levels, outermost first. A nested level's slot is its parent."""
        self._start = start
        self._claim = claim
        self._exclusive = exclusive
        self._name = name
        self._statement: _Level[D] | None = None
        """The level of a running statement, which spares its thread the search in `_own`."""
        self.is_wanted = False
        """Whether a writer is polling for its turn."""
        self._is_closed = False

    def current(self) -> D | None:
        """The draft of the caller's transaction, if it has one."""
        level = self._statement
        if (level is None or level.thread is not this_thread.ref) and not (level := self._own()):
            return None
        if (draft := level.draft) is None:
            raise self._lost()
        return draft

    def depth(self) -> int:
        """How many levels of transaction the caller has open."""
        level = self._own()
        return level.depth if level else 0

    def atomically(self, work: Callable[[], T]) -> T:
        """Run one statement as a transaction of its own, or as a part of the caller's."""
        thread = this_thread.ref  # It is a holder because a forked child loses the other threads.
        level: _Level[D] = _Level(thread, _session.get() or thread, (thread,))
        try:
            try:
                self._begin(level)
                self._statement = level
                result = work()
                self._commit(level)
            except BaseException:
                self._end(level)
                raise
        except BaseException:
            self._end(level)  # Ctrl-C may have cut the first rollback short.
            raise
        return result

    def amend(self, work: Callable[[D], T]) -> list[T]:
        """Make changes in the caller's transaction, all or nothing, without opening a level.

        The result comes in a list. That is empty, and nothing is changed, if the caller has no
        transaction or another of its owners came between.
        """
        level, busy = self._own(), self.open
        if not (HAS_GIL and level and (before := level.draft)) or level in busy:
            return []
        result = work(after := before.branch())
        # This must stay one line, with no call: see HAS_GIL.
        now = level.draft = after if level.draft is before and level not in busy else level.draft
        return [result] if now is after else []

    def block(self, value: T) -> AbstractContextManager[T]:
        """A transaction as a `with` block, which gives `value`."""
        return cast(AbstractContextManager[T], _Block(self, value))

    def begin(self) -> None:
        """Open a transaction, or a level inside the caller's, until `commit` or `rollback`."""
        level: _Level[D] = _Level(this_thread.ref)
        ticket = _Ticket(level)
        if session := _session.get():
            level.owner = session
            self._hold(level, session())
        elif ticket.task:
            level.task = ticket.task
            self._hold(level, level.thread(), ticket)
        else:
            level.owner = level.thread
            self._hold(level, level.thread())
        try:
            self._begin(level)
        except BaseException:
            self._end(level)
            raise

    def commit(self) -> None:
        """Close the caller's innermost level. If that fails, the level is rolled back."""
        if (level := self._own()) is None:
            raise StorageError(CLOSED if self._is_closed else NO_TRANSACTION)
        try:
            self._commit(level)
        finally:
            self._end(level)
            self._fail_tasks_of(level)

    def rollback(self, depth: int = 0) -> None:
        """Undo and close the caller's levels past `depth`, if there are any."""
        while (level := self._own()) and level.depth > depth:
            self._end(level)
            self._fail_tasks_of(level)

    def after_commit(self, handler: Callable[[list[T]], None], event: T) -> None:
        """Once the caller's outermost level has committed, give `handler` its list of events."""
        level = self._own()
        assert level, "events come from writes"
        if level.deferred is None:
            level.deferred = {}
        level.deferred.setdefault(handler, []).append(event)

    def close(self) -> None:
        """Roll everything back. Other owners keep their depth, so that their commits fail."""
        self._is_closed = True
        self.rollback()
        for level in list(self.open.values()):
            self._undo(level)

    def _own(self) -> _Level[D] | None:
        """The caller's innermost level."""
        if not self.open:
            return None
        self._sweep()
        caller, tickets = _session.get() or this_thread.ref, _tickets.get()
        for level in reversed(list(self.open.values())):
            if level.owner is caller or (level.ticket and level.ticket() in tickets):
                return level
        return None

    def _hold(self, level: _Level[D], *holders: object) -> None:
        """Roll a level back as soon as one of `holders` is gone, since it may lock a file."""
        sweep = partial(_sweep_if_alive, ref(self))
        level.holders = tuple([ref(holder, sweep) for holder in holders])

    def _sweep(self) -> None:
        for level in list(self.open.values()):
            for holder in level.holders:
                if holder() is None:
                    self._end(level)

    def _begin(self, level: _Level[D]) -> None:
        if self.is_wanted and not self.depth() and _may_wait.get():
            # Back-to-back transactions would otherwise starve a writer that polls.
            self.is_wanted = False
            sleep(2 * PAUSE)
        since = None
        while not self._is_closed:
            if parent := self._own() if self.open else None:
                level.parent, level.slot, level.depth = parent, parent, parent.depth + 1
            else:
                level.parent, level.depth = None, 1
                level.slot = None if self._exclusive else id(level)
            holder = self.open.setdefault(level.slot, level)
            if holder is not level:
                since = self._wait(since, holder)
                continue
            self._statement = None
            if parent is None:
                draft = level.first_draft = self._start()
                if self._claim is None or self._claim(draft):
                    level.draft = draft
                    return
                draft.discard()
            elif outer := parent.draft:
                level.draft = outer.branch()
                return
            elif self.open.get(parent.slot) is parent:
                break
            self._release(level.slot, level)
            since = self._wait(since)
        raise self._lost()

    def _wait(self, since: float | None, holder: _Level[D] | None = None) -> float:
        """Pause before another try, or raise. Returns the time at which the wait began."""
        since = since or monotonic()
        if holder and holder.task and ((task := holder.task()) is None or task.done()):
            self._evict(holder)
            return since
        if holder and holder.thread is this_thread.ref:
            raise deadlock()
        timeout = self.timeout if _may_wait.get() else 0
        if monotonic() - since >= timeout:
            raise BusyError(f"Another writer still holds {self._name} after {timeout:g} s")
        self.is_wanted = True
        sleep(PAUSE)
        return since

    def _evict(self, level: _Level[D]) -> None:
        """Take the turn from a task that ended without committing. Tasks that it started may
        still hold tickets, so the level stays listed, and their next statement fails."""
        self._undo(level)
        self._release(level.slot, level)
        level.slot = id(level)
        self.open[level.slot] = level

    def _fail_tasks_of(self, ended: _Level[D]) -> None:
        """After a rollback, fail the next statements of the tasks that were started inside it.

        When one task of a `gather` raises, the others run on, and would commit their half of the
        work. So their ticket now admits them to a level without a draft, for as long as they live.
        """
        ticket = None if ended.is_committed else ended.ticket and ended.ticket()
        if ticket and (task := _current_task()) and ticket.task and ticket.task() is task:
            _tickets.set(tuple(each for each in _tickets.get() if each is not ticket))
            lost: _Level[D] = _Level(ended.thread, ticket=ended.ticket)
            lost.slot, ticket.level = id(lost), ref(lost)
            self._hold(lost, ticket)
            self.open[lost.slot] = lost

    def _commit(self, level: _Level[D]) -> None:
        since = None
        # Taking the slot of its children keeps other owners of the level from starting a write.
        while level.ticket and (inner := self.open.setdefault(level, level)) is not level:
            since = self._wait(since, inner)
            self._sweep()
        draft, parent, deferred = level.draft, level.parent, level.deferred
        if draft is None or (parent and parent.draft is None):
            raise self._lost()
        if parent is None:
            draft.commit()
        else:
            parent.draft = draft
            if deferred:
                parent.deferred = parent.deferred or {}
                for handler, events in deferred.items():
                    parent.deferred.setdefault(handler, []).extend(events)
        level.is_committed = True
        self._end(level)
        if deferred and parent is None:
            for handler, events in deferred.items():
                handler(events)

    def _end(self, level: _Level[D]) -> None:
        """Close a level, and drop its draft. It allocates nothing, and may be repeated."""
        self._statement = None
        self._undo(level)
        if level.ticket:
            self._release(level, level)
        self._release(level.slot, level)
        level.holders, level.first_draft, level.deferred = (), None, None

    def _undo(self, level: _Level[D]) -> None:
        """Levels inside it stay listed without a draft, so that their owners learn of the loss."""
        level.draft = None
        inner = level
        while (found := self.open.get(inner)) and found is not inner:
            inner, found.draft = found, None
        if first := level.first_draft:
            first.discard()

    def _release(self, slot: object, level: _Level[D]) -> None:
        # With no call between the test and the removal, no other thread can come between them.
        if slot in self.open and self.open[slot] is level:
            del self.open[slot]

    def _lost(self) -> StorageError:
        return StorageError(CLOSED if self._is_closed else _LOST)


class _Exit:
    """The `__exit__` of a block.

    Ctrl-C can land as `__enter__` returns or as `__exit__` starts, where no `try` of ours can
    catch it. But `with` fetches `__exit__` first, and drops it however the statement ends. So each
    fetch gives a new object, and the transaction lasts no longer than that object does.
    """

    def __get__(self, block: _Block | None, kind: type | None = None) -> Callable[..., None]:
        if block is None:
            return _Block.leave  # ExitStack looks on the class.
        leave = partial(_Block.leave, block)
        block.exit = ref(leave)
        return leave


class _Block:
    exit: ref[Any] | None = None
    _first_draft: object = None
    """Each write gives the level a new draft."""

    def __init__(self, transactions: Transactions[Any], value: object) -> None:
        self._transactions = transactions
        self._value = value

    def __enter__(self) -> object:
        transactions = self._transactions
        level: _Level[Any] = _Level(this_thread.ref)
        self._level = level
        _Ticket(level)
        # No variable may hold the exit, because a traceback would keep it alive.
        sweep = partial(_sweep_if_alive, ref(transactions))
        level.holders = (
            ref(level.thread(), sweep),
            ref((self.exit and self.exit()) or self, sweep),
        )
        try:
            transactions._begin(level)
            self._first_draft = level.draft
        except BaseException:
            transactions._end(level)
            raise
        return self._value

    def leave(self, kind: type[BaseException] | None, *_: object) -> None:
        transactions, level = self._transactions, self._level
        try:
            if kind is None:
                if transactions.open.get(level.slot) is not level:
                    raise ValidationException(_ENDED_EARLY)
                transactions._commit(level)
            elif kind is GeneratorExit and level.draft not in (None, self._first_draft):
                # Python would swallow GeneratorExit, and nobody would learn of the rollback.
                raise StorageError(_ABANDONED)
        finally:
            self._first_draft = None
            transactions._end(level)
            transactions._fail_tasks_of(level)

    __exit__ = _Exit()


def _sweep_if_alive(transactions: ref[Transactions[Any]], gone: object) -> None:
    if alive := transactions():
        alive._sweep()


def _current_task() -> object:
    if asyncio := sys.modules.get("asyncio"):  # Importing it would slow every start.
        with suppress(RuntimeError):
            return asyncio.current_task()
    return None
