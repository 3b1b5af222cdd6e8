"""The direction of imports, and what the wheel holds."""

import ast
import os
import shutil
import subprocess
import sys
import zipfile
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import partiql

ROOT = Path(__file__).parent.parent
FOLDERS = ("grammar", "engine", "partiql", "shell")
ENGINE = (
    *("errors", "limits", "values", "storage", "expressions", "tables", "statement_cache"),
    *("dynamodb", "executor", "planner", "request", "execution", "strict", "explain"),
    *("result", "session"),
)


def files_of(folder):
    """Those of one top-level folder. `os.walk` does not follow the symlinks in `partiql/`."""
    found = [Path(place, name) for place, _, names in os.walk(ROOT / folder) for name in names]
    return [path for path in found if "__pycache__" not in path.parts]


def module_of(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    parts = parts[:-1] if parts[-1] == "__init__" else parts
    return ".".join(parts if parts[0] == "partiql" else ("partiql", *parts))


def imported_by(path):
    """Every import counts, also inside a function and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in SOURCES else node.module for name in names)


SOURCES = {module_of(p): p for folder in FOLDERS for p in files_of(folder) if p.suffix == ".py"}
del SOURCES["partiql.__main__"]  # the entry point stands above all four folders
IMPORTS = {module: set(imported_by(path)) for module, path in SOURCES.items()}
OWN_IMPORTS = {module: used & SOURCES.keys() for module, used in IMPORTS.items()}


def imports_within(package):
    modules = (name for name in IMPORTS if f"{name}.".startswith(f"{package}."))
    return [(module, used) for module in modules for used in IMPORTS[module]]


def folder_of(module):
    return SOURCES[module].relative_to(ROOT).parts[0]


def test_the_four_folders_import_one_way():
    upwards = [
        (module, used)
        for module, imports in OWN_IMPORTS.items()
        for used in imports
        if FOLDERS.index(folder_of(used)) > FOLDERS.index(folder_of(module))
    ]
    assert upwards == []


def test_each_part_of_the_engine_imports_only_those_before_it():
    def place(module):
        return ENGINE.index(module.split(".")[2])

    pairs = [pair for pair in imports_within("partiql.engine") if "partiql.engine." in pair[1]]
    assert {module.split(".")[2] for module in SOURCES if "partiql.engine." in module} == {*ENGINE}
    assert [(module, used) for module, used in pairs if place(used) > place(module)] == []


@pytest.mark.parametrize("depth", [2, 3, 4, 5])
def test_no_files_or_folders_import_each_other(depth):
    """At each depth, a folder counts as one node beside the files and folders around it."""
    graph = defaultdict(set)
    for module, imports in OWN_IMPORTS.items():
        for used in imports:
            user, target = (tuple(name.split(".")[:depth]) for name in (module, used))
            if user != target and user[:-1] == target[:-1]:
                graph[user].add(target)
    assert graph
    TopologicalSorter(graph).prepare()


def test_no_chain_of_imports_leads_back_to_its_file():
    TopologicalSorter(OWN_IMPORTS).prepare()


def test_the_shell_uses_only_public_names():
    allowed = ("partiql.shell.", "partiql.grammar.", "partiql.formats.", "partiql.server.")
    ours = [(module, used) for module, used in imports_within("partiql.shell") if used in SOURCES]
    assert [p for p in ours if p[1] != "partiql" and not f"{p[1]}.".startswith(allowed)] == []
    for module in {module for module, _ in ours}:
        for node in ast.walk(ast.parse(SOURCES[module].read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module == "partiql":
                names = {alias.name for alias in node.names} - {"formats", "server"}
                assert names <= {*partiql.__all__, "__version__"}, module


def test_the_engine_knows_no_terminal_and_no_socket():
    used = {name.partition(".")[0] for _, name in imports_within("partiql.engine")}
    assert not used & {"rich", "prompt_toolkit", "socket", "boto3", "botocore"}


def names_in(path):
    """Each type that a file defines, even a private one, and each public function or constant."""
    for node in ast.parse(path.read_text("utf-8")).body:
        target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", node)
        name = getattr(target, "id", getattr(target, "name", ""))
        is_type = name.lstrip("_")[:1].isupper() and not name.isupper()
        if is_type or (len(name) > 1 and name[0] != "_"):
            yield name.lstrip("_")


SHARED_NAMES = {
    *("main", "read", "connect", "table", "vertical", "LAYOUTS"),
    *("execute_statement", "batch_execute_statement", "execute_transaction"),
}
"""Several modules give these as one interface: each file format has a `read`, for example."""


def test_a_name_means_one_thing():
    homes = defaultdict(set)
    for module, path in SOURCES.items():
        for name in set(names_in(path)) - SHARED_NAMES:
            homes[name].add(module)
    assert homes["Database"] == {"partiql.database"}
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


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
