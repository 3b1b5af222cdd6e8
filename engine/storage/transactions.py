"""Who is in a transaction, how transactions nest, and how writers take turns.

Every backend uses this, and supplies only a `Draft`: the changes of one transaction. A *level* is
a transaction, a block that is nested in it, or one writing statement. A caller is in a level if
it is the level's `owner`, or if its context has a `Ticket` for the level.

To write to an attached database, a level opens a *guest* level there, which ends when its *host*
does. Two databases cannot commit as one, so a transaction may write to only one of them.

There are no locks here, because Ctrl-C can leave a lock held. A writer takes its turn with one
`dict.setdefault`, which is atomic, and polls while another writer has the turn.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, Token, copy_context
from functools import partial
from threading import current_thread, local, main_thread
from typing import Any, Generic, Protocol, Self, TypeVar, cast
from weakref import ref

from msgspec import Struct

from partiql.engine.errors import BusyError, StorageError, ValidationException

DEFAULT_TIMEOUT = 30.0
PAUSE = 0.001
_LONG_WAIT = 0.02
CLOSED = "The database is closed"
NO_TRANSACTION = "No transaction is open"


class Draft(Protocol):
    """The uncommitted changes of a transaction."""

    def claim(self) -> bool:
        """Try to lock other processes out. A new draft holds no lock until this is called, so
        wherever Ctrl-C lands, a lock that was taken has a draft whose `discard` releases it."""
        return True

    def branch(self) -> Self:
        """A copy for a nested level. It takes this draft's place if that level commits."""

    def commit(self) -> None:
        """Make the changes permanent."""

    def discard(self) -> None:
        """Release what the transaction holds, committed or not. It may be called again."""
        return


class TurnTakenError(Exception):
    """Another process is writing, so `autocommit` must wait as a transaction does."""


D = TypeVar("D", bound=Draft)
T = TypeVar("T")
CommitListener = Callable[[list[Any]], Callable[[], None] | None]
"""Is given its events when the outermost level has committed, before the next writer's turn. It may
return a follow-up, such as a call of the user's handlers, which runs once the turn is given up."""


class Session:
    """An owner of transactions: a thread or a PEP 249 connection.

    A transaction that it leaves open is rolled back when the session is dropped.
    """

    def run(self, work: Callable[[], T]) -> T:
        """Do some work as this session, outside any transaction of the caller."""
        (context := copy_context()).run(_session.set, ref(self))
        return context.run(work)


class _Thread(ref[Session]):
    """Refers to a thread's session until the thread ends. A thread's id would not do, since a later
    thread may get the same one."""

    process: int


class _ThisThread(local):
    def __init__(self) -> None:
        self._session = Session()
        self.ref = _Thread(self._session)
        self.ref.process = os.getpid()


this_thread = _ThisThread()
_session: ContextVar[ref[Session] | None] = ContextVar("partiql_session", default=None)
tickets: ContextVar[tuple[Ticket, ...]] = ContextVar("partiql_tickets", default=())
_origin: ContextVar[None] = ContextVar("partiql_origin")
_may_wait = ContextVar("partiql_may_wait", default=True)


@contextmanager
def no_waiting() -> Iterator[None]:
    """Inside this block, a write that would have to wait for its turn raises BusyError."""
    token = _may_wait.set(False)
    try:
        yield
    finally:
        _may_wait.reset(token)


class Ticket(Struct, eq=False):
    """Puts a `contextvars` context in a level. A task starts with its creator's tickets."""

    level: Level[Any]
    session: ref[Session] | None = None
    """The PEP 249 connection that the ticket is for, if any."""
    origin: Token[None] | None = None
    """A token of the context that began the level."""
    is_binding: bool = False
    """Whether its holders' statements fail once the level has ended. When one task of a `gather`
    raises and the block rolls back, the others run on, and must not commit their half."""

    def run(self, work: Callable[..., T], /, *arguments: Any, **named: Any) -> T:
        (context := copy_context()).run(tickets.set, (*tickets.get(), self))
        return context.run(work, *arguments, **named)

    def was_issued_here(self) -> bool:
        """Whether the caller has the context that began the level, and not a copy of it."""
        if self.origin:
            with suppress(ValueError, RuntimeError):
                _origin.reset(self.origin)  # Python refuses a token of any other context.
                self.origin = _origin.set(None)
                return True
        return False


class Turns:
    """Whose turn it is to write. All the databases that a process has open on one file share it."""

    is_wanted = False
    """Whether a writer has waited for long. The next transaction then pauses first, since
    back-to-back transactions would starve one that polls."""

    def __init__(self) -> None:
        self.slots: dict[object, Level[Any]] = {}
        """The open levels, each under its `slot`. To have the turn is to be in a slot."""


class Level(Struct, Generic[D], eq=False, gc=False):
    database: ref[Transactions[D]]
    slots: dict[object, Level[Any]]
    thread: _Thread
    """The thread that opened the level."""
    slot: object = None
    """A nested level's parent, so that a level has one child at a time. For an outermost level it
    is None, or a key of its own if transactions need not take turns."""
    owner: ref[Session] | None = None
    ticket: Ticket | None = None
    task: ref[Any] | None = None
    """The task that ran BEGIN, until that task ends."""
    holders: tuple[ref[Any], ...] = ()
    """Weak references to those who could commit the level. It ends when one of them is dropped."""
    on_write: Callable[[], None] | None = None

    parent: Level[D] | None = None
    depth: int = 1
    draft: D | None = None
    """None once the level has ended, or a level around it has been rolled back."""
    first_draft: D | None = None
    """The draft that an outermost level began with, which must be discarded at its end."""
    events: dict[CommitListener, list[Any]] | None = None
    guests: tuple[Level[Any], ...] = ()
    host: Level[Any] | None = None
    """The level whose guest this is. Whoever is in the host is in this level too."""
    written: ref[Transactions[Any]] | None = None
    """The database that this level, or one around it, has written to."""
    is_committed: bool = False
    is_ended: bool = False

    def admit_caller(self) -> None:
        self.ticket = Ticket(self, _session.get(), _origin.set(None))
        kept = [each for each in tickets.get() if each.is_binding or not each.level.is_ended]
        tickets.set((*kept, self.ticket))

    def follow_task(self, *_: object) -> None:
        """Once the task that ran BEGIN is done, roll back, or leave the level to its thread."""
        task = self.task and self.task()
        if task and task.done():
            # Asking for `exception()` would keep asyncio from logging an error that nobody took.
            if task.cancelled() or task._exception:
                if ticket := self.ticket:
                    ticket.is_binding = True
                self.end()
            else:
                self.owner, self.task = self.thread, None

    def add_events(self, listener: CommitListener, events: list[Any]) -> None:
        self.events = self.events or {}
        self.events.setdefault(listener, []).extend(events)

    def note_write(self) -> None:
        level: Level[D] | None = self
        while level:
            if on_write := level.on_write:
                on_write()
            level = level.parent

    def write_to(self, database: ref[Transactions[Any]]) -> None:
        """Note the database that the transaction writes to, or refuse a second one."""
        if self.written and self.written is not database:
            raise _one_database()
        if self.host:
            self.host.write_to(database)
        self.written = database

    def is_hosted_by_caller(self) -> bool:
        """Whether this is a guest, and the caller is in its host or in a level nested in that."""
        database = self.host and self.host.database()
        level = database._own() if database else None
        while level and level is not self.host:
            level = level.parent
        return level is not None

    def leave(self) -> None:
        """End the level for a caller that was in it, and take that caller's ticket."""
        if ticket := self.ticket:
            # The ticket binds before the level ends, or a worker could commit on its own meanwhile.
            ticket.is_binding = not self.is_committed and ticket.was_issued_here()
        self.end()
        tickets.set(tuple([each for each in tickets.get() if each.level is not self]))

    def end(self, *_: object) -> None:
        """Drop what is not committed. This may be repeated."""
        self.is_ended = True
        self.release()
        if task := self.task and self.task():
            task.remove_done_callback(self.follow_task)
        self.ticket = self.task = self.on_write = self.first_draft = self.events = None
        self.holders = self.guests = ()

    def release(self) -> None:
        """Give up the draft and the turn. The owners of inner levels learn of it at their next
        statement."""
        slots, inner = self.slots, self
        self.draft = None
        while (found := slots.get(inner)) and found is not inner:
            inner, found.draft = found, None
        if first := self.first_draft:
            first.discard()
        for guest in self.guests:
            guest.end()
        for slot in (self, self.slot):
            # With no call between the test and the removal, no other thread can come between them.
            if slot in slots and slots[slot] is self:
                del slots[slot]

    def is_stuck_behind_caller(self) -> bool:
        """Whether the level needs the caller's thread, so that a wait for it would never end."""
        if self.host:
            return self.host.is_stuck_behind_caller()
        if self.thread is not this_thread.ref:
            return False
        # A pool's thread can enter a block, and go on to other jobs while the block's handle is in
        # use elsewhere. FastAPI runs a dependency so.
        is_in_pool = current_thread() is not main_thread() and not current_task()
        return bool(self.owner or self.ticket in tickets.get() or not is_in_pool)


class Transactions(Generic[D]):
    """The open transactions of one database.

    `start` gives a new transaction's draft. With `exclusive`, one transaction is open at a time.
    `write_directly` does and commits the work of `autocommit`, if there is a quicker way than a
    draft, or raises TurnTakenError.
    """

    def __init__(
        self,
        start: Callable[[], D],
        exclusive: bool = True,
        timeout: float = DEFAULT_TIMEOUT,
        name: str = "the database",
        write_directly: Callable[[Callable[[Any], Any]], Any] | None = None,
    ) -> None:
        if not timeout >= 0:
            raise ValueError(f"The timeout must be zero or more seconds: got {timeout}")
        self.timeout = timeout
        self.turns = Turns()
        self._start = start
        self._write_directly = write_directly or partial(_write_in_draft, start)
        self._exclusive = exclusive
        self._name = name
        self._ref = ref(self)
        self._statement: Level[D] | None = None
        """The level of the latest statement, which spares its thread the search in `_own`."""
        self._is_closed = False

    def current(self) -> D | None:
        """The draft of the caller's transaction, if it has one."""
        level = self._statement
        if level and (draft := level.draft) and level.thread is this_thread.ref:
            return draft
        if not (self.turns.slots or tickets.get()) or not (level := self._own()):
            return None
        if (draft := level.draft) is None:
            raise self._lost(level)
        return draft

    def depth(self) -> int:
        """How many levels the caller has open."""
        level = self._own()
        return level.depth if level else 0

    def has_guest(self) -> bool:
        """Whether a transaction of another database, on any thread, has the turn to write here."""
        level = self.turns.slots.get(None)
        return bool(level and level.host)

    def atomically(self, work: Callable[[], T], attached: Transactions[Any] | None = None) -> T:
        """Run one statement as a transaction of its own, or as a part of the caller's.

        If the statement writes to an `attached` database, its writes there become a part of it.
        """
        level = self.new_level()
        level.owner = _session.get() or level.thread
        try:
            try:
                self.open(level)
                level.write_to((attached or self)._ref)
                if attached and attached is not self:
                    attached._open_guest(level)
                self._statement = level
                result = work()
                if level.parent:
                    level.parent.note_write()
                self.commit_level(level)
            except BaseException:
                level.end()
                raise
        except BaseException:
            level.end()  # Ctrl-C may have cut the first rollback short.
            raise
        return result

    def autocommit(self, work: Callable[[D], T]) -> T:
        """As `atomically`, but quicker, for a few puts and deletes on the store that `work` gets.

        `work` must not reach the database in any other way. Nothing can then nest in it or take a
        snapshot of it, so it only takes the turn. If that is not free, it falls back on
        `atomically`, which waits.
        """
        slots = self.turns.slots
        parent = self._own() if slots or tickets.get() else None
        turn = Level(self._ref, slots, this_thread.ref, parent)
        try:
            if slots.setdefault(parent, turn) is not turn:
                pass
            elif parent is None:
                if not (self.turns.is_wanted or self._is_closed):
                    return self._write_directly(work)
            elif outer := parent.draft:
                result = work(draft := outer.branch())
                if parent.draft is not outer:
                    raise self._lost(parent)
                if parent.written is not self._ref:
                    parent.write_to(self._ref)
                parent.draft = draft
                parent.note_write()
                return result
        except TurnTakenError:
            pass
        finally:
            # With no call here, Ctrl-C cannot keep the turn from being given up.
            if parent in slots and slots[parent] is turn:
                del slots[parent]
        return self.atomically(lambda: work(cast(D, self.current())))

    def begin(self) -> None:
        """Open a transaction, or a level inside the caller's, until `commit` or `rollback`."""
        level, session = self.new_level(), _session.get()
        owner = session or level.thread
        level.holders = ref(self, level.end), ref(owner(), level.end)
        try:
            if not session and (task := current_task()):
                level.task = ref(task, level.end)
                task.add_done_callback(level.follow_task)
            else:
                level.owner = owner
            level.admit_caller()
            self.open(level)
        except BaseException:
            level.end()
            raise

    def commit(self) -> None:
        """Close the caller's innermost level. If that fails, the level is rolled back."""
        if (level := self._own()) is None:
            raise StorageError(CLOSED if self._is_closed else NO_TRANSACTION)
        try:
            self.commit_level(level)
        finally:
            level.leave()

    def rollback(self, depth: int = 0) -> None:
        """Undo and close the caller's levels past `depth`, if there are any."""
        while (level := self._own()) and level.depth > depth:
            level.leave()

    def after_commit(self, listener: CommitListener, event: object) -> None:
        level = self._own()
        assert level, "events come from writes"
        level.add_events(listener, [event])

    def close(self) -> None:
        """Roll everything back. Other callers stay in their levels, so that their commits fail."""
        self._is_closed = True
        self.rollback()
        for level in list(self.turns.slots.values()):
            if level.database is self._ref:
                level.release()

    def new_level(self) -> Level[D]:
        return Level(self._ref, self.turns.slots, this_thread.ref)

    def open(self, level: Level[D]) -> None:
        """Wait for a new level's turn, and give it a draft. If this raises, end the level."""
        slots, since = self.turns.slots, None
        while not self._is_closed:
            parent = level.parent = self._own(level) if slots or tickets.get() else None
            level.depth = parent.depth + 1 if parent else 1
            level.slot = parent or (None if self._exclusive else id(level))
            if not (parent or since) and self.turns.is_wanted:
                self.turns.is_wanted = False
                time.sleep(3 * PAUSE)
            if (holder := slots.setdefault(level.slot, level)) is not level:
                since = self._wait(since, holder)
                continue
            self._statement = None
            if parent is None:
                draft = level.first_draft = self._start()
                if draft.claim():
                    level.draft = draft
                    return
                level.release()
                since = self._wait(since, None)
            elif outer := parent.draft:
                level.draft, level.written = outer.branch(), parent.written
                return
            else:
                level.release()
                if not parent.is_committed or self._own(level) is parent:
                    raise self._lost(parent)
        raise StorageError(CLOSED)

    def _open_guest(self, host: Level[Any]) -> None:
        """Open a guest level in this database for a level of another, and for each level around
        that one."""
        if host.host:
            raise _one_database()
        if host.parent:
            self._open_guest(host.parent)
        guest = next((each for each in host.guests if each.database is self._ref), None)
        if guest is None:
            guest, others = self.new_level(), host.guests
            try:
                guest.host, host.guests = host, (*others, guest)
                self.open(guest)
            except BaseException:
                guest.end()
                host.guests = others
                raise
        if guest.draft is None or host.draft is None:
            guest.end()
            raise self._lost(guest)

    def commit_level(self, level: Level[D]) -> None:
        follow_ups = self._commit(level)
        level.end()
        for follow_up in follow_ups:
            follow_up()

    def _commit(self, level: Level[D]) -> list[Callable[[], None]]:
        """Returns the follow-ups of the listeners."""
        since, is_shared = None, level.ticket or level.host
        # Taking the slot of its children keeps the level's other users from starting a write.
        while is_shared and (inner := level.slots.setdefault(level, level)) is not level:
            since = self._wait(since, inner)
        draft, parent, events, follow_ups = level.draft, level.parent, level.events, []
        if draft is None or (parent and parent.draft is None):
            raise self._lost(level)
        if parent and level.written:
            parent.write_to(level.written)
        for guest in level.guests:
            if guest.database is level.written:
                follow_ups = (guest.database() or self)._commit(guest)
        if parent:
            parent.draft = draft
        else:
            draft.commit()
        level.is_committed = True
        for listener, its_events in events.items() if events else ():
            if parent:
                parent.add_events(listener, its_events)
            elif follow_up := listener(its_events):
                follow_ups.append(follow_up)
        return follow_ups

    def _own(self, unopened: Level[D] | None = None) -> Level[D] | None:
        """The caller's innermost level, other than one that it is still trying to open."""
        slots, held, session = self.turns.slots, tickets.get(), _session.get()
        caller, own = session or this_thread.ref, None
        for level in list(slots.values()):
            if level.task:
                # Another task that awaits the finished one may run before our callback does.
                level.follow_task()
            if level.database is not self._ref:
                continue
            if level.owner is caller or (level.host and level.is_hosted_by_caller()):
                own = level
        for ticket in held:
            level = ticket.level
            if level.database is not self._ref or ticket.session is not session:
                continue
            if level.is_ended and ticket.is_binding and ticket.was_issued_here():
                level.leave()
            elif (not level.is_ended or ticket.is_binding) and level is not unopened:
                own = level
        while own and (inner := slots.get(own)) and inner is not own:
            if not (inner.owner is caller or inner.ticket in held or inner.is_hosted_by_caller()):
                break
            own = inner
        return own

    def _wait(self, since: float | None, holder: Level[Any] | None) -> float:
        """Pause before another try, or raise. Returns the time at which the wait began."""
        since = since or time.monotonic()
        if holder and not holder.thread() and holder.thread.process != os.getpid():
            holder.end()  # A forked child has only the thread that forked.
            return since
        if holder and holder.is_stuck_behind_caller():
            raise BusyError(
                "Another task or connection has a transaction open on this thread, "
                "so waiting for it would never end"
            ).with_hint("Commit or roll back that transaction first, or write from another thread.")
        waited, timeout = time.monotonic() - since, self.timeout if _may_wait.get() else 0
        if waited >= min(_LONG_WAIT, timeout):
            self.turns.is_wanted = True
        if waited >= timeout:
            raise BusyError(f"Another writer still holds {self._name} after {timeout:g} s")
        time.sleep(PAUSE)
        return since

    def _lost(self, level: Level[D]) -> StorageError:
        end = "committed" if level.is_committed else "rolled back"
        lost = f"The transaction that this belongs to has been {end}"
        return StorageError(CLOSED if self._is_closed else lost)


def _one_database() -> ValidationException:
    return ValidationException("A transaction writes to one database").with_hint(
        "This one has written to another database. COMMIT or ROLLBACK it first."
    )


def _write_in_draft(start: Callable[[], D], work: Callable[[D], T]) -> T:
    result = work(draft := start())
    draft.commit()
    return result


def current_task() -> Any:
    if asyncio := sys.modules.get("asyncio"):  # Importing asyncio would slow every start.
        with suppress(RuntimeError):
            return asyncio.current_task()
    return None
