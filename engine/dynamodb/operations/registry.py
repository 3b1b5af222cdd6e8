"""Runs an operation by its name: checks the request, and calls the function that answers it.

GetItem is answered by `get_item`, in the module that `REQUESTS` lists it under. A module is
imported when one of its operations is first called, which keeps start-up short.
"""

import re
from collections.abc import Callable
from functools import cache
from importlib import import_module

from msgspec.structs import replace

from partiql.engine.dynamodb.requests import OPERATIONS, REQUESTS
from partiql.engine.dynamodb.shapes import RequestShape, check_request
from partiql.engine.errors import UnknownOperationException
from partiql.engine.tables.local import LocalBackend
from partiql.engine.values.model import Json

Operation = Callable[[LocalBackend, Json], Json]


def method_name(operation: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", operation).lower()


def request_shape(name: str) -> RequestShape:
    if name not in OPERATIONS:
        raise UnknownOperationException(f"{name} is not supported")
    return REQUESTS[OPERATIONS[name]][name]


@cache
def find_operation(name: str, takes_short_names: bool = False) -> Operation:
    """DynamoDB wants three characters in a table's name. A temporary table may be called `t`."""
    shape = request_shape(name)
    if takes_short_names and (table := shape.members.get("TableName")):
        shape = replace(shape, members=shape.members | {"TableName": replace(table, least=1)})
    module = import_module(f"partiql.engine.dynamodb.operations.{OPERATIONS[name]}")
    answer: Operation = getattr(module, method_name(name))
    violations = shape.violations

    def on_items(backend: LocalBackend, request: Json) -> Json:
        """These operations take their own snapshot or transaction, since many need neither."""
        if faults := violations(request):
            raise shape.refusal(faults, request)
        return answer(backend, request)

    def on_tables(backend: LocalBackend, request: Json) -> Json:
        request = check_request(shape, request)
        if shape.control == "writes":
            return backend.atomically(lambda: answer(backend, request))
        with backend.snapshot() as view:
            return answer(view, request)

    return on_tables if shape.control else on_items
