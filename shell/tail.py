"""`partiql tail`: follows a table's stream, and shows each change with old and new values."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from time import monotonic, sleep
from typing import Any

from partiql import (
    Database,
    ExpiredIteratorException,
    ResourceNotFoundException,
    TrimmedDataAccessException,
)
from partiql.formats.exporting import table_schema
from partiql.grammar.tokens import quote_name
from partiql.shell.arguments import LOCATIONS, Parser, open_database, positive_number
from partiql.shell.errors import ShellError
from partiql.shell.render.changes import ChangeRow, show_changes
from partiql.shell.render.output import FORMATS, Output
from partiql.shell.render.terminal import advise, note

POLL_SECONDS = 0.5
_LISTING_SECONDS = 5.0
_CHANGES = {"INSERT": "added", "MODIFY": "changed", "REMOVE": "removed"}
_ENDLESS_FORMATS = [format for format in FORMATS if format not in ("json", "markdown")]

_EXAMPLES = """\
examples:
  partiql tail dynamodb://eu-west-1 orders
  partiql tail shop.db orders --from-start --format jsonl"""

_StreamReply = dict[str, Any]


def main(words: Sequence[str]) -> None:
    given = _parse(words)
    output, left = Output(given.format, paged=False), given.limit and int(given.limit)
    with open_database(given.database, given, read_only=True) as db:
        reader = StreamReader(db, _stream_of(db, given.table), given.from_start)
        note(f"Following {given.table}. Ctrl-C stops.")
        for records in reader.pages():
            show_changes(map(_row, records[:left]), output, "time")
            output.headers = False
            left = left and max(left - len(records), 0)
            if left == 0 or not output.has_reader:
                return
    note(f"The stream of {given.table} has ended.")


def _parse(words: Sequence[str]) -> Namespace:
    parser = Parser("partiql tail", "Show each change of a table as it happens.", _EXAMPLES)
    add = parser.add_argument
    add("database", metavar="DATABASE", help=LOCATIONS)
    add("table", metavar="TABLE")
    add("--from-start", action="store_true", help="begin with the oldest change, up to a day ago")
    add("--limit", type=positive_number, metavar="N", help="stop after N changes")
    parser.add_format_option(_ENDLESS_FORMATS)
    parser.add_remote_options()
    return parser.parse(words)


def _stream_of(db: Database, table: str) -> str:
    description = db.describe_table(TableName=table_schema(db, table).name)["Table"]
    stream = description.get("StreamSpecification", {})
    if not stream.get("StreamEnabled"):
        statement = f"ALTER TABLE {quote_name(table)} SET (stream = 'NEW_AND_OLD_IMAGES');"
        raise ShellError(f"{table} has no stream", f"To start one:\n{statement}")
    if (view := stream["StreamViewType"]) != "NEW_AND_OLD_IMAGES":
        advise("note", f"The stream is {view}, so it lacks the old values or the new ones.")
    return str(description["LatestStreamArn"])


def _row(record: _StreamReply) -> ChangeRow:
    body = record["dynamodb"]
    moment = body["ApproximateCreationDateTime"]
    moment = moment if isinstance(moment, datetime) else datetime.fromtimestamp(moment, UTC)
    label = {"time": f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"}
    change = "expired" if "userIdentity" in record else _CHANGES[record["eventName"]]
    return ChangeRow(label, body["Keys"], body.get("OldImage"), body.get("NewImage"), change)


@dataclass
class _Shard:
    parent: str | None
    iterator: str | None
    """None once it has been read to its end."""
    last_read: str | None = None
    """A sequence number."""


class StreamReader:
    """Reads every shard of a stream.

    DynamoDB closes a shard every few hours, or splits it, and goes on in its children. A child
    waits until its parent has been read to the end, which keeps each item's changes in order.
    """

    def __init__(self, db: Database, arn: str, from_start: bool) -> None:
        self._db = db
        self._arn = arn
        self._shards: dict[str, _Shard] = {}
        self._is_enabled = True
        self._list_shards("TRIM_HORIZON" if from_start else "LATEST")

    def pages(self) -> Iterator[list[_StreamReply]]:
        """The records as they arrive, until the stream is disabled."""
        listed = monotonic()
        while (ready := self._ready()) or self._is_enabled:
            pages = (self._read(name, self._shards[name]) for name in ready)
            is_idle = True
            for records in filter(None, pages):
                is_idle = False
                yield records
            has_finished_one = ready != self._ready()
            if has_finished_one or not ready or monotonic() > listed + _LISTING_SECONDS:
                self._list_shards("TRIM_HORIZON")
                listed = monotonic()
            if is_idle and not has_finished_one:
                sleep(POLL_SECONDS)

    def _ready(self) -> list[str]:
        unread = {name: shard for name, shard in self._shards.items() if shard.iterator}
        return [name for name, shard in unread.items() if shard.parent not in unread]

    def _list_shards(self, start: str) -> None:
        """Add the shards that are new, to be read from `start`."""
        request = {"StreamArn": self._arn}
        while True:
            stream = self._db.describe_stream(**request)["StreamDescription"]
            self._is_enabled = stream["StreamStatus"] != "DISABLED"
            for shard in stream["Shards"]:
                if (name := shard["ShardId"]) not in self._shards:
                    is_closed = "EndingSequenceNumber" in shard["SequenceNumberRange"]
                    is_past = is_closed and start == "LATEST"
                    iterator = None if is_past else self._iterator(name, start)
                    self._shards[name] = _Shard(shard.get("ParentShardId"), iterator)
            if not stream.get("LastEvaluatedShardId"):
                return
            request["ExclusiveStartShardId"] = stream["LastEvaluatedShardId"]

    def _iterator(self, shard: str, start: str, **position: str) -> str | None:
        try:
            reply = self._db.get_shard_iterator(
                StreamArn=self._arn, ShardId=shard, ShardIteratorType=start, **position
            )
        except ResourceNotFoundException:  # The shard is over a day old, and has just gone.
            return None
        return str(reply["ShardIterator"])

    def _read(self, name: str, shard: _Shard) -> list[_StreamReply]:
        try:
            reply = self._db.get_records(ShardIterator=shard.iterator)
        except (ExpiredIteratorException, TrimmedDataAccessException) as error:
            # An iterator lasts 15 minutes, and a reader such as `less` may hold us up for longer.
            if isinstance(error, ExpiredIteratorException) and shard.last_read:
                after = {"SequenceNumber": shard.last_read}
                shard.iterator = self._iterator(name, "AFTER_SEQUENCE_NUMBER", **after)
            else:
                advise("warning", "Lost the place in the stream; going on from its oldest change.")
                shard.iterator = self._iterator(name, "TRIM_HORIZON")
            return []
        records: list[_StreamReply] = reply["Records"]
        shard.iterator = reply.get("NextShardIterator")
        if records:
            shard.last_read = records[-1]["dynamodb"]["SequenceNumber"]
        return records
