"""Markdown tables, printed a line at a time since a suite takes minutes."""

import os
import platform
import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

Line = list[str]
COMPARISON = ["what", "partiql", "alternative", "its time", "speed", "with msgspec", "target"]
NO_BASELINE = "not run: give `--baseline`"
PACKAGES = ("partiql-engine", "msgspec", "apsw", "lark", "boto3", "moto", "duckdb")


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} µs"
    return f"{seconds * 1e3:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"


def speed(ours: float, theirs: float) -> str:
    return f"{theirs / ours:,.2f}x"


def verdict(target: str, is_met: bool) -> str:
    return f"{target}: {'met' if is_met else '**missed**'}"


def comparison(
    what: str,
    ours: float,
    rival: str,
    theirs: float,
    target: float | None = None,
    with_msgspec: float | None = None,
) -> Line:
    goal = verdict(f"{target:.2g}x", theirs / ours >= target) if target else ""
    speeds = speed(ours, theirs), speed(ours, with_msgspec) if with_msgspec else ""
    return [what, duration(ours), rival, duration(theirs), *speeds, goal]


def unmeasured(what: str, rival: str, reason: str) -> Line:
    return [what, "", rival, "", "", "", reason]


def print_table(title: str, lines: Iterable[Line], heading: Line = COMPARISON) -> None:
    print(f"\n## {title}\n")
    for part in ([heading, ["---"] * len(heading)], lines):
        for line in part:
            print(f"| {' | '.join(line)} |", flush=True)


def print_machine() -> None:
    versions = [f"{platform.python_implementation()} {platform.python_version()}"]
    versions.append(f"sqlite3 {sqlite3.sqlite_version}")
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            versions.append(f"{package} {version(package)}")
    print(f"{_processor()}, {os.cpu_count()} cores, {platform.platform()}.")
    print(f"{', '.join(versions)}.")
    print("Speed is the alternative's time over ours: above 1x, partiql is faster.")
    print("With msgspec is the speed when sqlite3 has msgspec in place of the json module.")


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()
