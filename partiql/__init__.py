"""PartiQL for DynamoDB users: a query engine, a local DynamoDB and a SQL shell.

Each public name is imported when it is first used, so that pytest, which loads our plugin on
every run, pays nothing for it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from partiql.public import *  # noqa: F403

__version__ = "0.3.0"


def __getattr__(name: str) -> object:
    public = import_module("partiql.public")
    if name != "__all__" and name not in public.__all__:
        raise AttributeError(f"module 'partiql' has no attribute {name!r}")
    globals()[name] = getattr(public, name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*import_module("partiql.public").__all__, "__version__"]
