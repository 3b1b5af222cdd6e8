"""The `partiql` command, as a process or, to leave Python's start out, inside this one."""

import io
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.data import Row
from partiql.shell.cli import main

PROGRAM = str(Path(sys.executable).with_name("partiql"))


def run_command(*arguments: str | Path) -> str:
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()) as messages:
        status = main(list(map(str, arguments)))
    if status:
        raise RuntimeError(messages.getvalue()[-1000:])
    return output.getvalue()


def write_script(folder: Path, statements: list[str]) -> Path:
    path = folder / "script.sql"
    path.write_text("".join(f"{statement};\n" for statement in statements), "utf-8")
    return path


def parse_lines(output: str) -> list[Row]:
    return list(map(json.loads, output.splitlines()))


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with TemporaryDirectory(prefix="partiql-bench-") as folder:
        yield Path(folder)
