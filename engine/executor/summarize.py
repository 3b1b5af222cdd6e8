"""SUMMARIZE: a profile of any number of items, made in one pass and in bounded memory.

Every row has `attribute`, `type` and `items`. A row about one attribute has one of DynamoDB's
types. The others are about whole items, and their type is `total`, `entity`, `item` or `partition`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from decimal import Decimal
from functools import lru_cache, partial
from heapq import nlargest
from itertools import chain, islice, repeat
from operator import itemgetter
from typing import Any, TypeVar

from partiql.engine.errors import ValidationException
from partiql.engine.executor.operators import Batches, Operator, in_batches
from partiql.engine.executor.run import Run
from partiql.engine.expressions.bound import VALUE, Field
from partiql.engine.storage.records import record_sizes
from partiql.engine.tables.chunks import Chunk
from partiql.engine.tables.schema import Index, Table
from partiql.engine.values.model import KEY_TYPES, NULL, TRUE, Args, Item, Value, type_of
from partiql.engine.values.order import identity, sort_key
from partiql.engine.values.plain import MISSING, dump, load
from partiql.engine.values.validation import check_item

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

WHOLE_ITEM = "(item)"
"""The `attribute` of the rows that are about whole items."""

MAX_GROUPS = 1000
MAX_PATHS = 10_000
"""In all groups together. Further names are counted together as `*`."""
MAX_MEMBERS = 100
"""The names listed for one nested map. A map with more is probably keyed by data."""
EXACT_DISTINCT = 10_000
"""Up to this many distinct values of one path are counted exactly, memory permitting."""
LARGEST = 5

_BATCH = 96
"""Items that are decoded at once. More would set off full garbage collections, which are slow."""
_MAX_HASHES = 1_000_000
_MAX_PARTITIONS = 10_000
_LONGEST_TEXT = 80
_OTHERS = "*"
_VARIES = "…"

_needs_quotes = re.compile(r'[.\["]|\A(?:\*|\(item\)|)\Z').search
_split_key = re.compile(r"(#|[|:](?! ))").split
_is_word = re.compile(r"[^\W\d]{1,40}+(?:-[^\W\d]{1,40}+){0,3}").fullmatch
# A part of a key that has a digit is data, whatever follows that digit.
_without_data = partial(re.compile(r"[0-9][^#|:]*+").sub, "0")
# As in `user_17` and `INV-2026`, but not the first group of a UUID.
_id_prefix = re.compile(rf"(?![a-fA-F]{{8}}-)[A-Za-z]{{1,20}}[-_](?=[A-Za-z]*[0-9{_VARIES}])").match


class Summary(Operator):
    """Its input gives each item, and then its BY value, if any. It gives wire items."""

    input: Operator
    table: Table | None
    """None if the items are a file's or a subquery's."""
    is_stored: bool
    """Whether the items come in their stored form, and not as plain values."""
    by: str | None
    sample: int | None
    """How many items its input stops at, if the statement itself set no limit."""

    def fields(self) -> list[Field]:
        return []

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        table, count = self.table, 0
        attributes = _Attributes(table.primary.key_names if table else (), bool(self.by))
        parts: list[_Entities | _Largest] = [_Largest(table)]
        if table:
            parts.insert(0, _Entities(table))
        for batch in (some for rows in self.input.rows(run) for some in in_batches(rows, _BATCH)):
            items, sizes = self._items([row[0] for row in batch])
            groups = [None if row[1] is MISSING else dump(row[1]) for row in batch if self.by]
            attributes.add(items, sizes, groups)
            for part in parts:
                part.add(items, sizes)
            count += len(items)
            del items  # The next batch is decoded without this one in memory.
        if count == self.sample:
            run.notes.append(
                f"This describes a sample: the first {count:,} items. For all, add LIMIT ALL."
            )
        yield list(zip(chain(attributes.rows(), *(part.rows() for part in parts))))

    def _items(self, given: list[Any]) -> tuple[list[Item], list[int]]:
        if self.is_stored:
            items = Chunk(given, ()).items()
            if type(given[0]) is bytes:
                return items, list(record_sizes(given))
        else:
            values = (dump(None if value is MISSING else value) for value in given)
            items = [value.get("M", {VALUE: value}) for value in values]
        return items, [check_item(item)[1] for item in items]

    def explain(self, args: Args) -> list[str]:
        return [f"Summarize BY {self.by}" if self.by else "Summarize"]


def _number(number: int) -> Value:
    return {"N": str(number)}


def _texts(texts: Iterable[str]) -> Value:
    return {"L": [{"S": text} for text in texts]}


def _row(attribute: str, type: str, items: int) -> Item:
    return {"attribute": {"S": attribute}, "type": {"S": type}, "items": _number(items)}


def _places_by(keys: Iterable[K]) -> dict[K, list[int]]:
    """For each distinct key, the places at which it stands."""
    places: dict[K, list[int]] = defaultdict(list)
    for place, key in enumerate(keys):
        places[key].append(place)
    return places


def _picked(values: list[T], places: list[int]) -> list[T]:
    return values if len(places) == len(values) else [values[place] for place in places]


class _TypeSummary:
    """What is known of the values of one type at one path."""

    def __init__(self, tag: str) -> None:
        self.tag = tag
        self.items = 0
        self._count = 0
        self._example: Value | None = None
        self._range: list[Any] = []
        self._hashes: set[int] = set()
        self._step = 1
        """Only the hashes that are multiples of this are kept, so each stands for this many."""

    def add(self, contents: list[Any], owners: list[int], most_hashes: int) -> None:
        """`owners` numbers the item of each. An item counts once, however long its lists are."""
        tag = self.tag
        self.items += len(set(owners))
        self._count += len(contents)
        if tag in ("M", "L"):
            return  # Their members have rows of their own.
        if self._example is None or self._example[tag] in ("", b""):
            self._example = _shortened({tag: contents[0]})
        distinct = set(map(tuple, contents) if isinstance(contents[0], list) else contents)
        self._count_distinct(distinct, most_hashes)
        if tag in KEY_TYPES:
            values = [*(map(Decimal, distinct) if tag == "N" else distinct), *self._range]
            ends = min(values), max(values)
            self._range = [end if tag == "N" else end[: _LONGEST_TEXT + 1] for end in ends]

    def _count_distinct(self, contents: Iterable[Hashable], most_hashes: int) -> None:
        """Adaptive sampling (Wegman): when there are too many hashes, keep a half of them."""
        step = self._step
        self._hashes.update([code for code in map(hash, contents) if not code % step])
        while len(self._hashes) > most_hashes:
            step = self._step = step * 2
            self._hashes = {code for code in self._hashes if not code % step}

    def row(self, path: str, is_unique: bool) -> Item:
        row = _row(path, self.tag, self.items)
        if self._example is None:
            return row
        if is_unique or self._step == 1:
            row["distinct"] = _number(self.items if is_unique else len(self._hashes))
        else:
            estimate = len(self._hashes) * self._step
            rounded = round(estimate, 2 - len(str(estimate)))
            row |= {"distinct": _number(min(rounded, self._count)), "estimated": TRUE}
        for name, end in zip(("min", "max"), self._range, strict=False):
            row[name] = {"N": f"{end:f}"} if self.tag == "N" else _shortened({self.tag: end})
        return row | {"example": self._example}


def _shortened(value: Value) -> Value:
    ((tag, content),) = value.items()
    if tag == "S" and len(content) > _LONGEST_TEXT:
        return {"S": content[:_LONGEST_TEXT] + _VARIES}
    if isinstance(content, list):
        return {tag: [_shortened({tag[0]: member})[tag[0]] for member in content[:10]]}
    return {"B": content[:_LONGEST_TEXT]} if tag == "B" else value


class _PathSummary:
    """One place in the items, with the places below it."""

    __slots__ = ("elements", "members", "others", "types")

    def __init__(self) -> None:
        self.types: dict[str, _TypeSummary] = {}
        self.members: dict[str, _PathSummary] = {}
        self.others: _PathSummary | None = None
        """All the members that there was no room to list."""
        self.elements: _PathSummary | None = None

    def rows(self, path: str, is_unique: bool = False) -> Iterator[Item]:
        for values in sorted(self.types.values(), key=lambda values: -values.items):
            yield values.row(path, is_unique)
        yield from self.member_rows(f"{path}.")
        if self.elements:
            yield from self.elements.rows(f"{path}[*]")

    def member_rows(self, prefix: str, keys: tuple[str, ...] = ()) -> Iterator[Item]:
        names = [key for key in keys if key in self.members]
        for name in names + sorted(self.members.keys() - keys, key=lambda n: (n.casefold(), n)):
            shown = '"' + name.replace('"', '""') + '"' if _needs_quotes(name) else name
            yield from self.members[name].rows(prefix + shown, is_unique=keys == (name,))
        if self.others:
            yield from self.others.rows(prefix + _OTHERS)


class _GroupSummary:
    def __init__(self, value: Value) -> None:
        self.value = value
        self.items = self.bytes = 0
        self.root = _PathSummary()


class _Attributes:
    """The attributes and nested paths, for each value of the BY expression."""

    def __init__(self, keys: tuple[str, ...], is_grouped: bool) -> None:
        self._keys = keys
        self._is_grouped = is_grouped
        self._groups: dict[Hashable, _GroupSummary] = {}
        self._paths = 0
        self._profiles = 0

    def add(self, batch: list[Item], sizes: list[int], groups: list[Value | None]) -> None:
        if self._is_grouped:
            members = _places_by(self._group(value or NULL) for value in groups)
        else:
            members = {self._group(NULL): list(range(len(batch)))} if batch else {}
        for group, own in members.items():
            group.items += len(own)
            group.bytes += sum(_picked(sizes, own))
            self._add_members(group.root, _picked(batch, own), own, MAX_PATHS)

    def rows(self) -> Iterator[Item]:
        for group in sorted(self._groups.values(), key=lambda group: sort_key(load(group.value))):
            label = {"group": group.value} if self._is_grouped else {}
            total = _row(WHOLE_ITEM, "total", group.items) | {"bytes": _number(group.bytes)}
            for row in (total, *group.root.member_rows("", self._keys)):
                yield label | row

    def _group(self, value: Value) -> _GroupSummary:
        key = self._is_grouped and identity(value)
        if key not in self._groups:
            if len(self._groups) == MAX_GROUPS:
                raise ValidationException(
                    f"SUMMARIZE makes at most {MAX_GROUPS:,} groups"
                ).with_hint("Use an expression with fewer values after BY, or use GROUP BY.")
            self._groups[key] = _GroupSummary(value)
        return self._groups[key]

    def _add_members(
        self, parent: _PathSummary, maps: list[Item], owners: list[int], most: int
    ) -> None:
        """Works a column at a time. Maps with the same names become columns in one `zip`."""
        columns: dict[_PathSummary, tuple[list[Value], list[int]]] = defaultdict(lambda: ([], []))
        for names, places in _places_by(map(tuple, maps)).items():
            own = _picked(owners, places)
            rows = map(dict.values, _picked(maps, places))
            for name, column in zip(names, zip(*rows, strict=True), strict=True):
                values, value_owners = columns[self._member(parent, name, most)]
                values += column
                value_owners += own
        for path, (values, value_owners) in columns.items():
            self._add_values(path, values, value_owners)

    def _member(self, parent: _PathSummary, name: str, most: int) -> _PathSummary:
        if path := parent.members.get(name):
            return path
        if len(parent.members) < most and self._paths < MAX_PATHS:
            return parent.members.setdefault(name, self._new_path())
        parent.others = parent.others or self._new_path()
        return parent.others

    def _add_values(self, path: _PathSummary, values: list[Value], all_owners: list[int]) -> None:
        tags = dict.fromkeys(chain.from_iterable(values))
        for tag in tags:
            if len(tags) == 1:
                contents, owners = list(map(itemgetter(tag), values)), all_owners
            else:
                places = [place for place, value in enumerate(values) if tag in value]
                contents, owners = [values[p][tag] for p in places], _picked(all_owners, places)
            if tag not in path.types:
                path.types[tag] = _TypeSummary(tag)
                self._profiles += 1
            most_hashes = min(EXACT_DISTINCT, max(_MAX_HASHES // self._profiles, 100))
            path.types[tag].add(contents, owners, most_hashes)
            if tag == "M":
                self._add_members(path, contents, owners, MAX_MEMBERS)
            elif tag == "L" and (elements := list(chain.from_iterable(contents))):
                path.elements = path.elements or self._new_path()
                repeated = chain.from_iterable(map(repeat, owners, map(len, contents)))
                self._add_values(path.elements, elements, list(repeated))

    def _new_path(self) -> _PathSummary:
        self._paths += 1
        return _PathSummary()


class _Entity:
    def __init__(self) -> None:
        self.items = self.bytes = 0
        self.attributes: Counter[str] = Counter()


_Pattern = tuple[str, ...]
"""What the keys of one entity type have in common, such as `("USER#…", "ORDER#…")`."""

# How much of a key may be a label. When a key has too many patterns, it moves to the next level.
_PREFIXES_AND_WORDS, _PREFIXES, _NOTHING = range(3)
_MAX_PATTERNS = {_PREFIXES_AND_WORDS: 25, _PREFIXES: 60, _NOTHING: 1}


class _Entities:
    """The entity types of a single-table design, told apart by the labels in their keys."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._entities: dict[_Pattern, _Entity] = {}
        self._levels: dict[_Pattern, int] = {}
        """For the partition key under `()`, and for the sort key under its partition's pattern."""

    def add(self, batch: list[Item], sizes: list[int]) -> None:
        # Keys that differ only in their data, such as ORDER#17 and ORDER#18, are judged once.
        outlines = (
            map(_without_data, [item[name].get("S", "") for item in batch])
            for name in self._table.primary.key_names
        )
        for keys, places in _places_by(zip(*outlines, strict=True)).items():
            pattern = self._pattern(keys)
            is_new = pattern not in self._entities
            names = chain.from_iterable(_picked(batch, places))
            self._count(pattern, len(places), sum(_picked(sizes, places)), names)
            if is_new:
                self._generalise(pattern)

    def rows(self) -> Iterator[Item]:
        """Nothing for a table whose keys have no prefixes, and no words that recur."""
        entities, keys = self._entities, self._table.primary.key_names
        total = sum(entity.items for entity in entities.values())
        has_prefix = any(_VARIES in part != _VARIES for pattern in entities for part in pattern)
        if not (has_prefix or 1 < len(entities) <= total / 2):
            return
        for pattern, entity in sorted(entities.items()):
            names = [name for name, _ in entity.attributes.most_common() if name not in keys]
            indexes = [
                index.name or ""
                for index in self._table.indexes
                if all(name in entity.attributes for name in index.key_names)
            ]
            yield _row(WHOLE_ITEM, "entity", entity.items) | {
                "key": {"S": " / ".join(pattern)},
                "bytes": _number(entity.bytes),
                "attributes": _texts(names),
                "indexes": _texts(indexes),
            }

    def _count(self, pattern: _Pattern, items: int, size: int, names: Iterable[str]) -> None:
        entity = self._entities.get(pattern) or self._entities.setdefault(pattern, _Entity())
        entity.items += items
        entity.bytes += size
        entity.attributes.update(names)
        if len(entity.attributes) > 4 * MAX_MEMBERS:
            entity.attributes = Counter(dict(entity.attributes.most_common(2 * MAX_MEMBERS)))

    def _pattern(self, keys: Iterable[str]) -> _Pattern:
        pattern: _Pattern = ()
        for key in keys:
            level = self._levels.get(pattern, _PREFIXES_AND_WORDS)
            # A bare word is a label in a sort key, as `profile` is. In a partition key it is
            # usually a name, unless it is in capitals.
            if level == _PREFIXES_AND_WORDS and (pattern or key.isupper()) and _is_word(key):
                pattern += (key,)
            else:
                pattern += (_VARIES if level == _NOTHING else _labels(key),)
        return pattern

    def _generalise(self, new: _Pattern) -> None:
        """Words that turn out to be data, since there are so many, stop counting as labels."""
        for depth in range(len(new)):
            above = new[:depth]
            while True:
                level = self._levels.get(above, _PREFIXES_AND_WORDS)
                siblings = {other[depth] for other in self._entities if other[:depth] == above}
                if len(siblings) <= _MAX_PATTERNS[level]:
                    break
                self._levels[above] = level + 1
                earlier, self._entities = self._entities, {}
                for pattern, entity in earlier.items():
                    merged = self._pattern(pattern)
                    self._count(merged, entity.items, entity.bytes, entity.attributes)


@lru_cache(1024)
def _labels(key: str) -> str:
    """A key with its data left out: `USER#ann#ORDER#2026#7` gives `USER#…#ORDER#…`.

    Labels and data are taken to alternate, and all the labels to be in one letter case.
    """
    parts = _split_key(key + "#")
    if len(parts) == 3:
        return prefix[0] + _VARIES if (prefix := _id_prefix(key)) else _VARIES
    pattern, first, after_label = "", "", False
    for word, separator in zip(parts[::2], parts[1::2], strict=False):
        if not word and not pattern:
            pattern = separator
        elif not after_label and _is_word(word) and (first or word).isupper() == word.isupper():
            pattern += word + separator
            first, after_label = first or word, True
        elif not first:
            return _VARIES
        elif after_label:
            pattern += _VARIES + separator
            after_label = False
    return pattern[:-1]


class _Largest:
    """The largest items, and the largest partitions of the table and of each global index."""

    def __init__(self, table: Table | None) -> None:
        self._keys = table.primary.key_names if table else ()
        self._items: list[tuple[int, Item]] = []
        indexes = [index for index in table.indexes if index.is_global] if table else []
        if table and table.primary.sort:  # Without one, each partition is one item.
            indexes.insert(0, table.primary)
        self._partitions = list(map(_Partitions, indexes))

    def add(self, batch: list[Item], sizes: list[int]) -> None:
        if len(self._items) < LARGEST or max(sizes, default=0) > self._items[-1][0]:
            candidates = [*self._items, *zip(sizes, batch, strict=True)]
            self._items = nlargest(LARGEST, candidates, key=itemgetter(0))
        for partitions in self._partitions:
            partitions.add(batch, sizes)

    def rows(self) -> Iterator[Item]:
        for size, item in self._items:
            # The items of a file have no key. Their first scalars usually tell them apart.
            scalars = (name for name, value in item.items() if type_of(value) in KEY_TYPES)
            key = {name: item[name] for name in self._keys}
            key = key or {name: _shortened(item[name]) for name in islice(scalars, 2)}
            yield _row(WHOLE_ITEM, "item", 1) | {"key": {"M": key}, "bytes": _number(size)}
        for partitions in self._partitions:
            yield from partitions.rows()


class _Partitions:
    """The items and bytes under each partition key of one index.

    When there are too many, the small ones are forgotten. A table is read a partition at a time,
    so its figures stay exact. An index's partition may turn up again, and is then counted short.
    """

    def __init__(self, index: Index) -> None:
        self._index = index
        self._items: Counter[tuple[Any, ...]] = Counter()
        self._bytes: dict[tuple[Any, ...], int] = defaultdict(int)

    def add(self, batch: list[Item], sizes: list[int]) -> None:
        index = self._index
        for key in index.key if index.name else ():  # Only an item with every key is in an index.
            name, tag = key.name, key.type
            places = [p for p, item in enumerate(batch) if name in item and tag in item[name]]
            batch, sizes = _picked(batch, places), _picked(sizes, places)
        columns = ([item[key.name][key.type] for item in batch] for key in index.partition)
        partitions = list(zip(*columns, strict=True))
        self._items.update(partitions)
        for partition, size in zip(partitions, sizes, strict=True):
            self._bytes[partition] += size
        if len(self._bytes) > _MAX_PARTITIONS:
            kept = dict.fromkeys([*self._largest(_MAX_PARTITIONS // 10), *partitions])
            self._items = Counter({partition: self._items[partition] for partition in kept})
            self._bytes = defaultdict(
                int, {partition: self._bytes[partition] for partition in kept}
            )

    def rows(self) -> Iterator[Item]:
        index = self._index
        for partition in self._largest(LARGEST):
            key = {k.name: {k.type: v} for k, v in zip(index.partition, partition, strict=True)}
            row = _row(WHOLE_ITEM, "partition", self._items[partition])
            row |= {"key": {"M": key}, "bytes": _number(self._bytes[partition])}
            yield row | {"index": {"S": index.name}} if index.name else row

    def _largest(self, count: int) -> list[tuple[Any, ...]]:
        return sorted(self._bytes, key=self._bytes.__getitem__, reverse=True)[:count]
