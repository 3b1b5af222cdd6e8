"""What every control-plane operation does around its own work: check, then read or write."""

from collections.abc import Callable
from typing import NamedTuple

from partiql.engine.dynamodb.shapes import Shape, check_request, control_request
from partiql.engine.tables.local import LocalBackend
from partiql.engine.values.model import Json

Answer = Callable[[LocalBackend, Json], Json]


class Control(NamedTuple):
    """An operation. `answer` gets a checked request, and runs in a transaction or on a snapshot."""

    shape: Shape
    answer: Answer
    writes: bool = False

    def __call__(self, backend: LocalBackend, request: Json) -> Json:
        request = check_request(self.shape, request)
        if self.writes:
            return backend.atomically(lambda: self.answer(backend, request))
        with backend.snapshot() as view:
            return self.answer(view, request)


def reads(answer: Answer, /, **members: Shape) -> Control:
    return Control(control_request(**members), answer)


def writes(answer: Answer, /, **members: Shape) -> Control:
    return Control(control_request(**members), answer, writes=True)
