from pathlib import Path

import pytest

from tests.conformance import run

_LOADED = {path.stem: run.load(path) for path in sorted(Path(run.__file__).parent.glob("cases/*"))}
_ONLY_HTTP = pytest.mark.skip("tests/server runs it over HTTP")

CASES = [
    pytest.param(
        suite, case, id=f"{stem}: {case['name']}", marks=[_ONLY_HTTP] * run.needs_wire(case)
    )
    for stem, suite in _LOADED.items()
    for case in suite["cases"]
]
SUITES = {
    stem: suite | {"cases": [case for case in suite["cases"] if not run.needs_wire(case)]}
    for stem, suite in _LOADED.items()
}


@pytest.mark.parametrize("on_file", [False, True], ids=["memory", "file"])
@pytest.mark.parametrize(("suite", "case"), CASES)
def test_case(suite, case, on_file):
    with run.library(on_file) as call:
        run.run_case(call, suite, case)
