"""A transaction as a `with` block or a decorator."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial, wraps
from inspect import CO_ASYNC_GENERATOR, CO_GENERATOR, iscoroutinefunction
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast
from weakref import ref

from partiql.engine.errors import StorageError, ValidationException
from partiql.engine.storage.transactions import (
    Ticket,
    Transactions,
    current_task,
    this_thread,
    tickets,
)

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_YIELDS = CO_GENERATOR | CO_ASYNC_GENERATOR
_ENDED_EARLY = "COMMIT or ROLLBACK ended the transaction before the end of its block"
_ABANDONED = (
    "A generator was closed inside a transaction block in which it had written, so the block was "
    "rolled back. That includes any writes that its consumer made meanwhile"
)


class _Exit:
    """The `__exit__` of a block.

    Ctrl-C can land as `__enter__` returns or as `__exit__` starts, where no `try` of ours can
    catch it. But `with` fetches `__exit__` first, and drops it however the statement ends. So each
    fetch gives a new object, and the transaction lasts no longer than that object does.
    """

    def __get__(
        self, block: TransactionBlock[Any] | None, kind: type | None = None
    ) -> Callable[..., None]:
        if block is None:
            return TransactionBlock._leave  # ExitStack looks on the class.
        leave = partial(TransactionBlock._leave, block)
        block._exit = ref(leave)
        return leave


class TransactionBlock(Generic[T]):
    """`handle` makes the value of the `with` from a ticket. `outer` is a level to nest in."""

    _exit: ref[Any] | None = None

    def __init__(
        self,
        database: Transactions[Any],
        handle: Callable[[Ticket], T],
        outer: Ticket | None = None,
    ) -> None:
        self._database, self._handle, self._outer = database, handle, outer

    def __call__(self, function: F) -> F:
        if getattr(function, "__code__", None) and function.__code__.co_flags & _YIELDS:
            raise TypeError("Write `with db.transaction():` inside a generator, not above it")
        block = partial(TransactionBlock, self._database, self._handle, self._outer)

        def call(*arguments: Any, **named: Any) -> Any:
            with block():
                return function(*arguments, **named)

        async def call_async(*arguments: Any, **named: Any) -> Any:
            with block():
                return await function(*arguments, **named)

        return cast(F, wraps(function)(call_async if iscoroutinefunction(function) else call))

    def __enter__(self) -> T:
        level = self._level = self._database.new_level()
        # No variable may hold the exit, because a traceback would keep it alive.
        level.holders = (ref((self._exit and self._exit()) or self, level.end),)
        if frames := _generators_above(sys._getframe(1)):
            level.on_write = _Readers(frames)
        try:
            level.admit_caller()
            if self._outer:
                self._outer.run(self._database.open, level)
            else:
                self._database.open(level)
            self._first_draft = level.draft
            return self._handle(Ticket(level, None, None, True))
        except BaseException:
            level.end()
            raise

    def _leave(self, kind: type | None, _: object, traceback: TracebackType | None) -> None:
        level = self._level
        try:
            # Each write gives the level a new draft.
            if kind is GeneratorExit and level.draft not in (None, self._first_draft):
                if not (isinstance(level.on_write, _Readers) and level.on_write.include(traceback)):
                    # Python swallows GeneratorExit, so nobody would learn of the rollback.
                    raise StorageError(_ABANDONED)
            elif kind:
                return
            if level.is_ended:
                raise ValidationException(_ENDED_EARLY)
            self._database.commit_level(level)
        finally:
            self._first_draft = None
            level.leave()

    if TYPE_CHECKING:

        def __exit__(self, *_: object) -> None: ...

    else:
        __exit__ = _Exit()


def _generators_above(frame: FrameType) -> list[FrameType]:
    frames = []
    while caller := frame.f_back:
        # The generator of a `@contextmanager` yields to the block's own body, not to a loop.
        if frame.f_code.co_flags & _YIELDS and not caller.f_code.co_name.endswith("enter__"):
            frames.append(frame)
        frame = caller
    return frames


class _Readers:
    """The generators that led to a block, and have not written in it. Call it at each write.

    A `break` in its consumer's loop closes a generator. If only the consumer wrote, no work is
    half done, and the block can commit.
    """

    def __init__(self, frames: list[FrameType]) -> None:
        self._frames, self._consumer = frames, (this_thread.ref, current_task())

    def __call__(self) -> None:
        # A write through a handle, or from another task, may well be the generator's work.
        has_handle = any(ticket.is_binding for ticket in tickets.get())
        if has_handle or (this_thread.ref, current_task()) != self._consumer:
            self._frames = []
        # A suspended generator has no caller. One that has a caller is writing, and is dropped.
        self._frames = [frame for frame in self._frames if not frame.f_back]

    def include(self, traceback: TracebackType | None) -> bool:
        """Whether this GeneratorExit was thrown into one of these generators."""
        while traceback and traceback.tb_next:
            traceback = traceback.tb_next
        return traceback is not None and traceback.tb_frame in self._frames
