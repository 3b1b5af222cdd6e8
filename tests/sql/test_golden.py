import pytest

from tests.sql.replay import SCRIPTS, replay


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.stem)
def test_script(path, db):
    script = path.read_text("utf-8")
    assert replay(script, db) == script
