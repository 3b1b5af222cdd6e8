"""Shows how a write would change an item, as old and new values."""

from collections.abc import Iterator
from itertools import islice, takewhile

from rich.cells import cell_len

from partiql import Item, Value
from partiql.formats.errors import counted
from partiql.grammar.printer import value_to_sql
from partiql.grammar.tokens import quote_name
from partiql.shell.render.cells import cut
from partiql.shell.render.terminal import Color, Screen, key_text, one_line

_SHOWN_ATTRIBUTES = 4
_PIPED_WIDTH = 120
_CONTEXT = 8

_Difference = tuple[str, Value | None, Value | None]


def change_lines(key: Item, old: Item | None, new: Item | None, screen: Screen) -> Iterator[str]:
    width = max(screen.width or _PIPED_WIDTH, 30)
    outcome = (
        "  deleted" if new is None else "  new" if old is None else "  unchanged" * (old == new)
    )
    title = cut(one_line(key_text(key)), width - len(outcome))
    yield screen.paint(title, Color.KEY) + outcome
    if old is None or new is None:
        if rest := {name: v for name, v in (old or new or {}).items() if name not in key}:
            text = cut("  " + _spelt({"M": rest}), width)
            yield screen.paint(text, Color.NEW if new else Color.OLD)
        return
    differences = _differences("", old, new)
    for difference in islice(differences, _SHOWN_ATTRIBUTES):
        yield _line(*difference, width, screen)
    if more := sum(1 for _ in differences):
        yield screen.paint(f"  and {counted(more, 'more attribute')}", Color.DIM)


def _differences(prefix: str, old: Item, new: Item) -> Iterator[_Difference]:
    """By the deepest path through maps, so that one changed member is not lost in a large map."""
    for name in new | old:
        path, before, after = prefix + quote_name(name), old.get(name), new.get(name)
        if before and after and "M" in before and "M" in after:
            yield from _differences(f"{path}.", before["M"], after["M"])
        elif before != after:
            yield path, before, after


def _line(path: str, old: Value | None, new: Value | None, width: int, screen: Screen) -> str:
    label = f"  {cut(one_line(path), width // 3)}: "
    before, after = _spelt(old), _spelt(new)
    room = width - cell_len(label) - len(" → ")
    # Where two long values start alike, show the place at which they part.
    pairs = zip(before, after, strict=False)
    same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs)) - _CONTEXT
    if cell_len(before + after) > room and same > 1:
        before, after = "…" + before[same:], "…" + after[same:]
    before = cut(before, max(room // 2, room - cell_len(after)))
    after = cut(after, room - cell_len(before))
    return f"{label}{screen.paint(before, Color.OLD)} → {screen.paint(after, Color.NEW)}"


def _spelt(value: Value | None) -> str:
    return one_line(value_to_sql(value)) if value else "MISSING"
