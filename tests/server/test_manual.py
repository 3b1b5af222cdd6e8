"""The Python examples of docs/server.md run as they are printed."""

import subprocess
import sys

import pytest

from tests.server.support import server_thread
from tests.test_docs import blocks

ADDRESS = "http://127.0.0.1:8000"
OUTPUTS = ["['pets']", "'id': 'rex'", "5\n"]


@pytest.mark.parametrize(
    ("code", "output"), list(zip(blocks("server.md", "python"), OUTPUTS, strict=True)), ids=OUTPUTS
)
def test_python_example(partiql_db, tmp_path, code, output):
    partiql_db.sql("CREATE TABLE pets (id STRING PRIMARY KEY)")
    with server_thread(partiql_db) as server:
        (tmp_path / "example.py").write_text(code.replace(ADDRESS, server.url))
        command = [sys.executable, "example.py"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert output in done.stdout
    assert len(list(partiql_db.sql("SELECT id FROM pets"))) == (ADDRESS in code)
