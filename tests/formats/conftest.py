import json

import pytest

import partiql
from partiql.formats.errors import TransferError
from partiql.shell.transfer import run_import


class Workspace:
    """A database in memory, and a current folder to write files to."""

    def __init__(self, folder):
        self.folder = folder
        self.db = partiql.connect()

    def write(self, name, content):
        if isinstance(content, dict | list):
            content = json.dumps(content, indent=1)
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def run(self, *words):
        return run_import(self.db, list(words), pytest.fail)

    def load(self, content, *options, name="data", key="id"):
        """Import the content into the table `data`, and return its rows."""
        self.summary = self.run(self.write(name, content), "--key", key, *options)
        return self.rows()

    def refusal(self, content, *options, name="data", key="id"):
        """The message with which the content is refused, once nothing is seen to have changed."""
        return self.refused(self.write(name, content), *(["--key", key] if key else []), *options)

    def refused(self, *words):
        before = self.state()
        with pytest.raises(TransferError) as refusal:
            self.run(*words)
        assert self.state() == before
        return str(refusal.value)

    def items(self, table="data"):
        return self.db.scan(TableName=table)["Items"]

    def rows(self, table="data"):
        return [partiql.item_to_python(item) for item in self.items(table)]

    def state(self):
        return {table: self.items(table) for table in self.db.table_names()}

    def key(self, table="data", index=None):
        schema = self.db.schema(table)
        ordering = schema.index(index) if index else schema.primary
        return ",".join(f"{attribute.name}:{attribute.type}" for attribute in ordering.key)

    def create(self, key="id:S", table="data"):
        self.run(self.write("nothing", ""), "--table", table, "--key", key)

    def reset(self):
        self.db = partiql.connect()


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Workspace(tmp_path)
