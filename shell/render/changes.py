"""Shows how items change, as old and new values: for a preview, `diff` and `tail`."""

from collections.abc import Iterator
from os.path import commonprefix
from typing import NamedTuple

from partiql import Item, Value
from partiql.formats.errors import counted
from partiql.grammar.printer import value_to_sql
from partiql.grammar.tokens import quote_name
from partiql.shell.render.output import Output
from partiql.shell.render.terminal import Color, Line, key_label, one_line, shorten

_CONTEXT = 8

Difference = tuple[str, Value | None, Value | None]
"""A path with its old and its new value."""


class ChangeRow(NamedTuple):
    """One change that `diff` or `tail` reports."""

    label: dict[str, str]
    """Its first column: the table or the time."""
    key: Item
    """Empty for a table's definition."""
    old: Item | None
    new: Item | None
    change: str
    """`added`, `changed`, `removed` or `expired`."""


def show_changes(rows: Iterator[ChangeRow], output: Output, label: str) -> None:
    if output.format == "table":
        output.lines(line for row in rows for line in _row_lines(row, output.width))
    else:
        output.rows(map(_as_item, rows), (label, "change", "key", "old", "new"), False)


def _row_lines(row: ChangeRow, width: int | None) -> Iterator[Line]:
    color = {"added": Color.NEW, "changed": Color.WARNING}.get(row.change, Color.OLD)
    label, subject = " ".join(row.label.values()), key_label(row.key) or "definition"
    yield [(f"{label} ", Color.DIM), (f"{row.change} ", color), (one_line(subject), Color.KEY)]
    yield from change_lines(row.key, row.old, row.new, width, most=None)


def _as_item(row: ChangeRow) -> Item:
    texts = {name: {"S": text} for name, text in (row.label | {"change": row.change}).items()}
    maps = {"key": row.key or None, "old": row.old, "new": row.new}
    return texts | {name: {"M": item} for name, item in maps.items() if item is not None}


def change_of(old: Item | None, new: Item | None) -> str:
    return "added" if old is None else "removed" if new is None else "changed"


def differences(old: Item, new: Item, prefix: str = "") -> Iterator[Difference]:
    """By the deepest path through maps, so that one changed member is not lost in a large map."""
    for name in new | old:
        before, after = old.get(name), new.get(name)
        if before == after:
            continue
        if before and after and "M" in before and "M" in after:
            yield from differences(before["M"], after["M"], f"{prefix}{quote_name(name)}.")
        else:
            yield prefix + quote_name(name), before, after


def change_lines(
    key: Item, old: Item | None, new: Item | None, width: int | None, most: int | None = 4
) -> Iterator[Line]:
    """What stands under an item's key: a line for each of up to `most` changed attributes."""
    if old is None or new is None:
        if rest := {name: v for name, v in (old or new or {}).items() if name not in key}:
            text = f"  {_spelt({'M': rest})}"
            yield [(shorten(text, width or len(text)), Color.NEW if new else Color.OLD)]
        return
    found = list(differences(old, new))
    shown = found[:most]
    for path, before, after in shown:
        label, texts = f"  {one_line(path)}: ", (_spelt(before), _spelt(after))
        was, becomes = _brief(*texts, max(width - len(label) - 3, 40)) if width else texts
        yield [(label, Color.PLAIN), (was, Color.OLD), (" → ", Color.PLAIN), (becomes, Color.NEW)]
    if more := len(found) - len(shown):
        yield [(f"  and {counted(more, 'more attribute')}", Color.DIM)]


def _brief(before: str, after: str, room: int) -> tuple[str, str]:
    """Where two long values start alike, show the place at which they part."""
    same = len(commonprefix([before, after])) - _CONTEXT  # noqa: RUF071
    if len(before + after) > room and same > 1:
        before, after = "…" + before[same:], "…" + after[same:]
    before = shorten(before, max(room // 2, room - len(after)))
    return before, shorten(after, room - len(before))


def _spelt(value: Value | None) -> str:
    return one_line(value_to_sql(value)) if value else "MISSING"
