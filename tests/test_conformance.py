from pathlib import Path

import pytest

from tests.conformance import run

SUITES = {path.stem: run.load(path) for path in sorted(Path(run.__file__).parent.glob("cases/*"))}
CASES = [
    pytest.param(suite, case, id=f"{stem}: {case['name']}")
    for stem, suite in SUITES.items()
    for case in suite["cases"]
]


@pytest.mark.parametrize("on_file", [False, True], ids=["memory", "file"])
@pytest.mark.parametrize(("suite", "case"), CASES)
def test_case(suite, case, on_file):
    with run.library(on_file) as call:
        run.run_case(call, suite, case)
