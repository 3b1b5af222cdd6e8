"""Loads datasets into one table, creating it if need be, and explains a refused item."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, count

import partiql
from partiql.grammar.printer import value_to_sql
from partiql.shell.render.terminal import counted
from partiql.shell.transfer.datasets import Dataset, Json, Keys, Options
from partiql.shell.transfer.definitions import Attribute, key_definition
from partiql.shell.transfer.errors import ContentError, listed, shown
from partiql.shell.transfer.items import Item

_ON_DEMAND = {"BillingMode": "PAY_PER_REQUEST"}
_KEY_TYPES = ("S", "N", "B")
_MAX_KEY_SHOWN = 200
_SAMPLE = 100


class Loader:
    def __init__(
        self,
        db: partiql.Database,
        table: str,
        options: Options,
        original: partiql.Database | None = None,
    ) -> None:
        """`original` has the table's present items, if `db` has only an empty likeness of it."""
        self._db = db
        self._original = original or db
        self._table = table
        self._options = options
        self._exists = table in db.table_names()
        self._is_new = not self._exists
        self._last: Item | None = None

    def load(self, datasets: list[Dataset]) -> int:
        for dataset in datasets:
            if dataset.definition:
                with dataset.source.blamed():
                    self._define(dataset.definition, dataset.time_to_live)
        total = 0
        for dataset in datasets:
            with dataset.source.blamed():
                loaded = self._put(dataset)
                if dataset.promised_items not in (None, loaded):
                    dataset.source.line = 0
                    raise ContentError(
                        f"it has {counted(loaded, 'item')}, but the manifest says "
                        f"{dataset.promised_items:,}"
                    )
            total += loaded
        if not self._exists:
            with datasets[0].source.blamed():
                raise ContentError(
                    "it holds no item to take the key's types from; give them, as in --key id:S"
                )
        return total

    def _define(self, definition: Json, time_to_live: str | None = None) -> None:
        if self._exists:
            # Built the same way, so that only real differences show.
            with partiql.connect() as scratch:
                scratch.create_table(TableName=self._table, **definition)
                wanted = scratch.schema(self._table)
            if layout(wanted) != layout(self._db.schema(self._table)):
                raise ContentError(
                    f"the table {self._table} exists with other keys or indexes; drop it, or "
                    "choose another name with --table"
                )
            return
        try:
            self._db.create_table(TableName=self._table, **definition)
        except partiql.ValidationException as error:
            fix = "; choose a name with --table" if "tablename" in error.message.lower() else ""
            raise ContentError(
                f"cannot create the table {shown(self._table)}: {error.message}{fix}"
            ) from None
        self._exists = True
        self._db.schema(self._table)  # This waits until a remote table is ready.
        if time_to_live:
            self._db.update_time_to_live(
                TableName=self._table,
                TimeToLiveSpecification={"Enabled": True, "AttributeName": time_to_live},
            )

    def _put(self, dataset: Dataset) -> int:
        if dataset.items is None:
            return 0
        keys = self._keys()
        items = iter(dataset.items(keys))
        if not self._exists:
            first = next(items, None)
            if first is None and len(keys.types) < len(keys.primary):
                return 0
            key = [_key_attribute(name, keys, first or {}) for name in keys.primary]
            line, dataset.source.line = dataset.source.line, 0
            self._define(key_definition(key) | _ON_DEMAND)
            dataset.source.line = line
            items = chain([] if first is None else [first], items)
        self._last = None
        try:
            return self._db.load(self._table, self._watched(items), self._options.replace)
        except partiql.DuplicateItemException:
            raise self._duplicate(self._last or {}, keys) from None
        except (partiql.ValidationException, partiql.SerializationException) as error:
            if self._last is None:
                raise
            raise _explained(error, self._last, self._keys()) from None

    def _watched(self, items: Iterable[Item]) -> Iterator[Item]:
        for self._last in items:
            yield self._last

    def _keys(self) -> Keys:
        asked = self._options.key
        if not self._exists:
            if not asked:
                raise ContentError(
                    f"there is no table {shown(self._table)}; create it with --key PK[,SK], "
                    "or name another with --table"
                )
            return Keys(tuple(asked), {name: kind for name, kind in asked.items() if kind})
        table = self._db.schema(self._table)
        types = {key.name: key.type for index in _orderings(table) for key in index.key}
        keys = Keys(table.primary.key_names, types, self._sampled_names)
        if asked and not _agrees(asked, keys):
            actual = ",".join(f"{name}:{types[name]}" for name in keys.primary)
            raise ContentError(f"--key does not match the key of {self._table}, which is {actual}")
        return keys

    def _sampled_names(self) -> Iterator[str]:
        return chain.from_iterable(
            self._original.scan(TableName=self._table, Limit=_SAMPLE)["Items"]
        )

    def _duplicate(self, item: Item, keys: Keys) -> ContentError:
        key = ", ".join(f"{name} = {value_to_sql(item[name])}" for name in keys.primary)
        where = (
            "earlier in the import" if self._is_new else "in the table, or earlier in the import"
        )
        return ContentError(
            f"duplicate key: {key[:_MAX_KEY_SHOWN]} is already {where}; "
            "with --replace, the last item with a key wins"
        )


def _orderings(table: partiql.Table) -> tuple[partiql.Index, ...]:
    return (table.primary, *table.indexes)


def layout(table: partiql.Table) -> set[object]:
    return {
        (
            each.name,
            each.partition,
            each.sort,
            each.local,
            each.projection,
            frozenset(each.included),
        )
        for each in _orderings(table)
    }


def _agrees(asked: Mapping[str, str | None], keys: Keys) -> bool:
    return tuple(asked) == keys.primary and all(
        kind in (None, keys.types[name]) for name, kind in asked.items()
    )


def _key_attribute(name: str, keys: Keys, item: Item) -> Attribute:
    if name in keys.types:
        return Attribute(name, keys.types[name])
    if name not in item:
        raise _missing_key(name, item)
    (kind,) = item[name]
    if kind not in _KEY_TYPES:
        raise ContentError(f"a key must be a string, a number or binary, not {kind}", name)
    return Attribute(name, kind)


def _missing_key(name: str, item: Item) -> ContentError:
    return ContentError(f"the key is missing; this item has {listed(item) or 'nothing'}", name)


def _explained(error: partiql.DynamoDBError, item: Item, keys: Keys) -> ContentError:
    """DynamoDB's messages seldom name the attribute, so find the one that is refused alone."""
    for name in keys.primary:
        if name not in item:
            return _missing_key(name, item)
    key = next(name for name in map(str, count()) if name not in item)
    with partiql.connect() as scratch:
        scratch.create_table(
            TableName="probe", **key_definition([Attribute(key, "S")]), **_ON_DEMAND
        )
        for name, value in item.items():
            try:
                scratch.load("probe", [{name: value, key: {"S": "x"}}], replace=True)
            except partiql.DynamoDBError as refusal:
                return ContentError(refusal.message, name)
    mistyped = (
        name for name, kind in keys.types.items() if name in item and not item[name].get(kind)
    )
    return ContentError(error.message, next(mistyped, None))
