"""What a write would do, worked out without doing it: for a question, and for `--dry-run`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress

from partiql import Database, Item, Preview, ResourceNotFoundException, Value, from_python
from partiql.formats.errors import counted
from partiql.grammar.printer import TYPE_NOUNS
from partiql.shell.render.changes import change_lines, differences
from partiql.shell.render.results import units_used
from partiql.shell.render.terminal import STATUS, Color, Line, key_label, one_line, shorten

_SHOWN_CHANGES = 3
_SHOWN_PATHS = 12
_COUNTED_PATHS = 1000
"""A map that is keyed by data may have a new path in every item."""
_ORDINARY = ("change", "are added")


class Rehearsal:
    """What one write would change. Creating it reads every such item."""

    def __init__(self, db: Database, preview: Preview) -> None:
        self.count = 0
        self._preview = preview
        self._first: list[tuple[Item | None, Item | None]] = []
        self._items: Counter[str] = Counter()
        self._paths: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._keys: tuple[str, ...] = ()
        with suppress(ResourceNotFoundException):  # CREATE TABLE AS has no table yet.
            holder, name = db.locate(preview.table or "")
            self._keys = holder.schema(name).primary.key_names
        for old, new in preview.changes():
            self._add(old, new)
            STATUS.report("checking", preview.table or "", self.count, None)
        self.stats = preview.stats

    def lines(self, width: int) -> Iterator[Line]:
        """The first changes, then what becomes of each attribute, and the capacity."""
        for old, new in self._first:
            key = self._key(old, new)
            title, fate = shorten(one_line(key_label(key)), 2 * width), _fate(old, new)
            remark = "" if fate == "changed" else f"  {fate}" if title else fate
            yield [(title, Color.KEY), (remark, Color.PLAIN)]
            yield from change_lines(key, old, new, width)
        if more := self.count - len(self._first):
            yield [(f"and {counted(more, 'more item')}", Color.DIM)]
        if self.count > 1:
            yield from self._summary()
        if units := units_used(self.stats):
            yield [(f"Capacity: {', '.join(units)}", Color.DIM)]

    def row(self) -> Item:
        """The same facts, for the formats that programs read."""
        counts = {
            "statement": self._preview.kind,
            "table": self._preview.table,
            "items": self.count,
            "read_units": self.stats.read_units,
            "write_units": self.stats.write_units,
            "attributes": {path: dict(outcomes) for path, outcomes in self._paths.items()},
        }
        changes = [
            {"M": {side: {"M": item} for side, item in (("old", old), ("new", new)) if item}}
            for old, new in self._first
        ]
        return {**from_python(counts)["M"], "changes": {"L": changes}}

    def _add(self, old: Item | None, new: Item | None) -> None:
        self.count += 1
        self._items[_fate(old, new)] += 1
        if len(self._first) < _SHOWN_CHANGES:
            self._first.append((old, new))
        for path, before, after in differences(old or self._key(old, new), new) if new else ():
            if path in self._paths or len(self._paths) < _COUNTED_PATHS:
                self._paths[path][_outcome(before, after)] += 1

    def _key(self, old: Item | None, new: Item | None) -> Item:
        return {name: (old or new or {})[name] for name in self._keys}

    def _summary(self) -> Iterator[Line]:
        """Losses come first, so that a long list cannot hide them."""
        paths = sorted(self._paths, key=lambda path: self._paths[path].keys() <= {*_ORDINARY})
        for path in paths[:_SHOWN_PATHS]:
            line = [(f"{one_line(path)}: ", Color.BOLD)]
            outcomes = sorted(self._paths[path].items(), key=lambda pair: pair[0] in _ORDINARY)
            for place, (outcome, count) in enumerate(outcomes):
                text = f", {count:,}" if place else f"{count:,} of {self.count:,}"
                color = Color.PLAIN if outcome in _ORDINARY else Color.WARNING
                line.append((f"{text} {outcome}", color))
            yield line
        if more := len(paths[_SHOWN_PATHS:]):
            yield [(f"and {counted(more, 'more attribute')}", Color.DIM)]
        if len(self._items) > 1 or "unchanged" in self._items:
            fates = ", ".join(f"{count:,} {fate}" for fate, count in self._items.items())
            yield [(f"Items: {fates}", Color.PLAIN)]


def _fate(old: Item | None, new: Item | None) -> str:
    if old == new:
        return "unchanged"
    return "deleted" if new is None else "new" if old is None else "changed"


def _outcome(old: Value | None, new: Value | None) -> str:
    if new is None:
        return "are removed"
    (tag,) = new
    if tag == "NULL":
        return "become NULL"
    if old is None:
        return "are added"
    return "change" if tag in old else f"become a {TYPE_NOUNS[tag]}"
