import re
import shlex
from pathlib import Path

MANUAL = (Path(__file__).parents[2] / "docs" / "shell.md").read_text("utf-8")


def test_the_repair_goes_as_the_manual_says(run):
    repair = MANUAL.partition("## A repair")[2].partition("\n## ")[0]
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", repair, re.M | re.S):
        if text.startswith("-- "):
            Path(text.split()[1]).write_text(text, "utf-8")
        elif language == "sql":
            assert run("shop.db", stdin=text).status == 0
        for session in text.split("$ partiql ")[1:]:
            command, *shown = session.splitlines()
            done = run(*shlex.split(command))
            assert done.status == command.startswith("diff"), done.err
            lines = (done.out + done.err).splitlines()
            assert [line for line in shown if line not in [*lines, "…"]] == [], done.out
    assert run("diff", "before.db", "shop.db").status == 0
