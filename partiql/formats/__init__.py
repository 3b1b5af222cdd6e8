"""File readers and writers, and import, export and copy. Nothing here prints or asks."""

from collections.abc import Callable, Iterator

from partiql.engine.values.model import Item


def read_items(
    location: str, attributes: frozenset[str] | None, warn: Callable[[str], object] | None = None
) -> Iterator[list[Item]]:
    """Batches of canonical items from a file, a glob or an export's folder.

    Attributes other than `attributes` may be left out. `warn` is told of the readers' choices.
    Every fault is a TransferError.
    """
    from partiql.formats.scanning import scan  # Most programs never read a file.

    return scan(location, attributes, warn)
