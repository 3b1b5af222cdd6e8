"""The direction of imports, and what the wheel holds."""

import ast
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = ("grammar", "engine", "partiql", "shell")


def files_of(folder):
    """Those of one top-level folder. `os.walk` does not follow the symlinks in `partiql/`."""
    found = [Path(place, name) for place, _, names in os.walk(ROOT / folder) for name in names]
    return [path for path in found if "__pycache__" not in path.parts]


def imports_of(folder):
    for path in (path for path in files_of(folder) if path.suffix == ".py"):
        if path.name == "__main__.py":
            continue  # the entry point stands above all four
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


def folder_of(module):
    part = module.partition(".")[2].partition(".")[0]
    return part if part in FOLDERS else "partiql"


@pytest.mark.parametrize(
    ("folder", "may_use"),
    [
        ("grammar", {"grammar"}),
        ("engine", {"grammar", "engine"}),
        ("partiql", {"grammar", "engine", "partiql"}),
        ("shell", {"grammar", "partiql", "shell"}),
    ],
)
def test_imports_run_one_way(folder, may_use):
    ours = [module for module in imports_of(folder) if module.partition(".")[0] == "partiql"]
    assert set(map(folder_of, ours)) == may_use


def test_the_engine_knows_no_terminal_and_no_socket():
    used = {module.partition(".")[0] for module in imports_of("engine")}
    assert not used & {"rich", "prompt_toolkit", "socket", "asyncio", "boto3", "botocore"}


def test_the_wheel_holds_every_file_and_runs_the_example(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    wanted = set()
    for folder in FOLDERS:
        for path in (path.relative_to(ROOT) for path in files_of(folder)):
            (source / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / path, source / path)
            wanted.add(("" if folder == "partiql" else "partiql/") + path.as_posix())
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)

    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("partiql/")} == wanted
        wheel.extractall(site)
    run = "import partiql.shell.cli as cli; print(cli.__file__); exit(cli.main())"
    command = [sys.executable, "-c", run, ROOT / "examples/recipes.sql"]
    output = subprocess.run(command, cwd=site, check=True, capture_output=True).stdout.decode()
    assert output.startswith(str(site)) and "肉じゃが" in output
