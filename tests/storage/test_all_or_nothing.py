"""Each write to the store fails in turn, and every space is left as it was."""

from contextlib import suppress
from itertools import count

import pytest

from partiql import ConditionalCheckFailedException, Database, StorageError
from partiql.engine.dynamodb.operations.registry import find_operation
from partiql.engine.executor.run import Workspace
from partiql.engine.tables.local import LocalBackend
from tests.storage.helpers import contents, elsewhere, interrupted_at
from tests.storage.version_1 import ITEMS, WRITTEN_AT, clock_at, fill, item

KEY = item("a", "0")
MOVED = item("a", "0", code={"B": b"new"}, kind={"S": "y"})
FAULTS = [StorageError("disk I/O error"), StorageError("the disk is full"), KeyboardInterrupt()]


def restore(db):
    (backup,) = db.list_backups()["BackupSummaries"]
    db.restore_table_from_backup(TargetTableName="restored", BackupArn=backup["BackupArn"])


def two_statements(db):
    with db.transaction():
        db.put_item(TableName="app", Item=MOVED)
        db.sql("DELETE FROM app WHERE sk < 0")


WRITES = {
    "put": lambda db: db.put_item(TableName="app", Item=MOVED),
    "delete": lambda db: db.delete_item(TableName="app", Key=KEY),
    "update": lambda db: db.execute_statement("UPDATE app SET kind = 'y' WHERE pk='a' AND sk=0"),
    "update of many": lambda db: db.sql("UPDATE app SET kind = 'y' WHERE pk = 'a'"),
    "transaction with a token": lambda db: db.transact_write_items(
        ClientRequestToken="another",
        TransactItems=[
            {"Put": {"TableName": "app", "Item": MOVED}},
            {"Delete": {"TableName": "app", "Key": item("a", "-0.5")}},
        ],
    ),
    "two statements": two_statements,
    "load": lambda db: db.load("app", [MOVED, item("c", "1", kind={"S": "z"})], replace=True),
    "expire": lambda db: db.expire(),
    "create index": lambda db: db.sql("CREATE INDEX by_number ON app (sk NUMBER)"),
    "drop index": lambda db: db.sql("DROP INDEX by_kind ON app"),
    "delete table": lambda db: db.delete_table(TableName="app"),
    "back up": lambda db: db.create_backup(TableName="app", BackupName="late"),
    "restore": restore,
}


@pytest.fixture
def db(store):
    database = Database(LocalBackend(store, find_operation), None, Workspace())
    with clock_at(WRITTEN_AT):
        fill(database)
    with clock_at(WRITTEN_AT + 120):
        yield database


def fail_one_write(patch, store, after, fault):
    writes = count()

    def failing(method):
        def call(*arguments):
            if next(writes) == after:
                raise fault
            method(*arguments)

        return call

    for name in ("open", "commit_level"):
        patch.setattr(store.transactions, name, failing(getattr(store.transactions, name)))

    def with_failing_writes(target):
        for name in ("put", "delete", "drop"):
            patch.setattr(target, name, failing(getattr(target, name)))
        return target

    autocommit = with_failing_writes(store).transactions.autocommit
    patch.setattr(
        store.transactions,
        "autocommit",
        lambda work: autocommit(lambda own: work(with_failing_writes(own))),
    )


@pytest.mark.parametrize("name", WRITES)
def test_a_failed_write_changes_nothing(db, store, name, monkeypatch):
    before = contents(store)
    for after, fault in ((after, fault) for after in count() for fault in FAULTS):
        with monkeypatch.context() as patch, suppress(type(fault)):
            fail_one_write(patch, store, after, fault)
            WRITES[name](db)
            break
        assert not db.in_transaction
        assert contents(store) == before
    assert after >= 4
    assert elsewhere(contents, store) != before


def test_ctrl_c_at_any_moment_of_a_put_leaves_all_or_nothing(db, store):
    sizes = set()
    for moment in count():
        db.put_item(TableName="app", Item=ITEMS[2])
        before = contents(store)
        with interrupted_at(moment) as interrupts:
            db.put_item(TableName="app", Item=MOVED)
        assert not db.in_transaction
        sizes.add(len(before.items() ^ contents(store).items()))
        if not interrupts:
            break
    assert sizes == {0, 7}  # The item and two index entries go and come; a stream record comes.


def test_ctrl_c_at_any_moment_of_a_refused_put_leaves_no_transaction_open(db):
    """Later writes would join it, and be acknowledged but never committed."""
    for moment in count():
        with interrupted_at(moment) as interrupts, suppress(ConditionalCheckFailedException):
            db.put_item(TableName="app", Item=MOVED, ConditionExpression="attribute_not_exists(pk)")
        assert not db.in_transaction
        if not interrupts:
            break
