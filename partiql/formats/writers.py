"""Writes items as JSON, JSON lines, DynamoDB JSON lines, CSV or TSV.

The shell prints results with these too, so this module imports little.
"""

import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import IO, Any, Generic, NamedTuple, TextIO, TypeVar

import msgspec
from msgspec import Raw

from partiql.engine.values.model import NULL, Item, Value
from partiql.formats.errors import ContentError, shown
from partiql.formats.escapes import escape_controls, escape_json, guard_formula

T = TypeVar("T")
_CsvBatch = tuple[int, dict[str, list[str]]]
"""A number of CSV rows, and their cells by column."""

TOTAL = r"(?:grand )?totals?:?"
"""The label of a row of totals. An import refuses such a last row, unless the label is quoted."""

NULL_MARKS = "null|na|n/a|#n/a|nan"
"""What stands for NULL among numbers or booleans, in any letter case."""

_SPOOL_BYTES = 8 << 20
_BATCH_ROWS = 128
_SEPARATORS = {"csv": ",", "tsv": "\t"}
_KEPT_IN_CSV = frozenset({"S", "N", "BOOL", "NULL"})
# Any separator that a spreadsheet might split on.
_has_syntax = re.compile(r'[",;|\t\r\n]').search
_WORDS = f"true|false|{NULL_MARKS}|{TOTAL}"
_FIGURES = r"[-\u2212－(]?[\d.,．\s\u2019]++(?:e[-+]?\d++)?[-)]?"
_may_be_misread = re.compile(rf"\s*+(?:[\[{{]|(?:{_FIGURES}|{_WORDS})\s*+\Z)", re.IGNORECASE).match
_is_ordinary = re.compile(
    rf'(?!(?:{_WORDS})\Z)[^\W\d][^",;|\t\r\n]*+(?<!\s)', re.IGNORECASE
).fullmatch
"""Most text starts with a letter, and needs neither a guard nor quotes."""
_encode_lines = msgspec.json.Encoder().encode_lines


class Style(NamedTuple):
    header: bool = True
    """CSV and TSV: whether the first row names the columns."""
    formula_guard: bool = True
    """CSV and TSV: whether text that a spreadsheet would run gets an apostrophe before it."""
    keep_types: bool = False
    """Plain JSON: raise TypeLost rather than write a set as a list, or binary as text."""
    on_type_lost: Callable[["TypeLost"], object] | None = None
    """CSV and TSV: hears of the first set or binary value."""
    bom: bool = False
    """CSV and TSV: whether a byte order mark comes first, by which Excel knows UTF-8."""


FORMAT_FLAG = "--format {}"


class TypeLost(ContentError):
    """A value that plain JSON and CSV have no type for."""

    def advice(self, spelling: str = FORMAT_FLAG) -> str:
        return (
            f"{self} in the attribute {shown(self.attribute or '')}; "
            f"give {spelling.format('dynamodb-json')} to keep every type"
        )


_USUAL = Style()


def write(
    format: str,
    items: Iterable[Item],
    out: TextIO,
    columns: Sequence[str],
    open_columns: bool,
    style: Style = _USUAL,
) -> int:
    """Returns the number of items. `columns` come first; if open, the items bring more."""
    if format in _SEPARATORS:
        return _write_csv(
            items, out, _CsvRenderer(columns, style), open_columns, _SEPARATORS[format]
        )
    count = 0
    for batch in batches(items):
        if format == "dynamodb-json":
            records = [{"Item": _places(item, columns) | item} for item in batch]
        else:
            records = _plain_items(batch, columns, style.keep_types)
        lines = escape_json(_encode_lines(records))
        if format == "json":
            lines = (",\n  " if count else "[\n  ") + lines[:-1].replace("\n", ",\n  ")
        out.write(lines)
        count += len(batch)
    if format == "json":
        out.write("\n]\n" if count else "[]\n")
    return count


WRITERS = {name: partial(write, name) for name in ("json", "jsonl", "dynamodb-json", *_SEPARATORS)}


def batches(items: Iterable[Item], size: int = _BATCH_ROWS) -> Iterator[list[Item]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def json_text(value: Value) -> str:
    """A value as plain JSON. Numbers keep their digits, sets are lists and binary is base64."""
    return escape_controls(msgspec.json.encode(_plain({}, ((0, value),), False)[0]).decode())


def _places(item: Item, first: Sequence[str]) -> dict[str, Any]:
    """A dict that holds the places of the attributes that come first."""
    places: dict[str, Any] = {}
    for name in first:
        if name in item:
            places[name] = None
    return places


def _plain_items(items: list[Item], first: Sequence[str], keep_types: bool) -> list[Any]:
    try:
        return [_plain(_places(item, first), item.items(), keep_types) for item in items]
    except TypeLost:
        for name, value in chain.from_iterable(map(dict.items, items)):
            try:
                _plain({}, [(name, value)], keep_types)
            except TypeLost as lost:
                raise TypeLost(str(lost), name) from None
        raise


def _plain(container: Any, members: Iterable[tuple[Any, Value]], keep_types: bool) -> Any:
    """Fill a dict or a list with what the JSON encoder should write for each member."""
    for place, value in members:
        if "S" in value:
            container[place] = value["S"]
        elif "N" in value:
            container[place] = Raw(value["N"])
        elif "BOOL" in value:
            container[place] = value["BOOL"]
        elif "M" in value:
            container[place] = _plain({}, value["M"].items(), keep_types)
        elif "L" in value:
            container[place] = _plain(value["L"].copy(), enumerate(value["L"]), keep_types)
        elif "NULL" in value:
            container[place] = None
        else:
            ((tag, content),) = value.items()
            if keep_types:
                raise TypeLost("binary into text" if tag == "B" else "a set into a list")
            container[place] = list(map(Raw, content)) if tag == "NS" else content
    return container


def _write_csv(
    items: Iterable[Item], out: TextIO, renderer: "_CsvRenderer", open_columns: bool, separator: str
) -> int:
    """Quotes mean nothing to other readers, so they can tell an import which cells are text.

    Text that looks like another type is quoted. So is the heading of a column with no other text,
    since a cell such as `[1,2]` has to be quoted whatever its type.
    """
    from tempfile import SpooledTemporaryFile

    blocks, count = map(renderer.render, batches(items)), 0
    with SpooledTemporaryFile(_SPOOL_BYTES) as file:
        # The header has to wait for the last item or, if the columns are known, until each has
        # shown a value.
        spool = BatchFile[_CsvBatch](file)
        for block in blocks:
            spool.add(block)
            if not (open_columns or renderer.empty):
                break
        out.write("\ufeff" * renderer.style.bom)
        if renderer.names and renderer.style.header:
            out.write(_csv_lines([renderer.headings()], separator, out))
        for size, cells in chain(spool, blocks):
            blank = [""] * size
            rows = zip(*[cells.get(name, blank) for name in renderer.names] or [blank], strict=True)
            out.write(_csv_lines(rows, separator, out))
            count += size
    return count


def needs_quotes(text: str) -> bool:
    """Whether a reader might split or trim the text."""
    return _has_syntax(text) is not None or text != text.strip()


def is_quoted_as_text(text: str) -> bool:
    return needs_quotes(text) or _may_be_misread(text) is not None


class _CsvRenderer:
    """Renders cells, and learns from them what the header must say."""

    def __init__(self, columns: Sequence[str], style: Style) -> None:
        self.style = style
        self.names = dict.fromkeys(columns)
        self.empty = set(columns)
        self._guard = guard_formula if style.formula_guard else str
        self._on_type_lost = style.on_type_lost
        self._doubtful: set[str] = set()
        """The columns with text that an import might take for something else."""
        self._evident: set[str] = set()
        """The columns with text that can be nothing else."""

    def render(self, batch: list[Item]) -> _CsvBatch:
        cells = {}
        for name in dict.fromkeys(chain.from_iterable(batch)):
            values = [item.get(name, NULL) for item in batch]
            cells[name] = [_cell(value, self._guard) for value in values]
            if name not in self._evident and (texts := [v["S"] for v in values if v.get("S")]):
                is_doubtful = all(map(_may_be_misread, texts))
                (self._doubtful if is_doubtful else self._evident).add(name)
            if self._on_type_lost and not _KEPT_IN_CSV.issuperset(chain.from_iterable(values)):
                try:
                    _plain({}, enumerate(values), keep_types=True)
                except TypeLost as lost:
                    self._on_type_lost(TypeLost(str(lost), name))
                    self._on_type_lost = None
            self.names.setdefault(name)
            if any(cells[name]):
                self.empty.discard(name)
        return len(batch), cells

    def headings(self) -> list[str]:
        marked = self._doubtful - self._evident
        if all(name in marked or needs_quotes(name) for name in self.names):
            # If every heading had quotes, an import would not take them for a mark of text.
            marked.discard(next(iter(self.names)))
        return [(_quoted if name in marked else _field)(self._guard(name)) for name in self.names]


class BatchFile(Generic[T]):
    """Keeps batches in a file, for a format whose header depends on them all."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._lengths: list[int] = []

    def add(self, batch: T) -> None:
        self._lengths.append(self._file.write(msgspec.msgpack.encode(batch)))

    def __iter__(self) -> Iterator[T]:
        self._file.seek(0)
        return (msgspec.msgpack.decode(self._file.read(length)) for length in self._lengths)


def _csv_lines(rows: Iterable[Sequence[str]], separator: str, out: TextIO) -> str:
    # A row of one empty cell is spelt out, or readers would skip it as a blank line.
    text = "".join([(separator.join(row) or '""') + "\n" for row in rows])
    return escape_controls(text) if out.isatty() else text


def _cell(value: Value, guard: Callable[[str], str]) -> str:
    if "S" in value:
        text: str = value["S"]
    elif "N" in value:
        return str(value["N"])
    elif "NULL" in value:
        return ""
    elif "BOOL" in value:
        return "true" if value["BOOL"] else "false"
    elif "B" in value:
        text = b64encode(value["B"]).decode()
    else:
        return _field(json_text(value))
    if _is_ordinary(text):
        return text
    text = guard(text)
    return _quoted(text) if is_quoted_as_text(text) else text


def _field(text: str) -> str:
    return _quoted(text) if needs_quotes(text) else text


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'
