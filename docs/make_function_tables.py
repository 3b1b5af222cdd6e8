"""Rewrite the tables in functions.md from the functions' declarations."""

import re
from pathlib import Path

from partiql.engine.expressions.functions import FAMILIES

PAGE = Path(__file__).with_name("functions.md")


def table(title):
    lines = ["| Function | Gives | Also named |", "| --- | --- | --- |"]
    for declared in dict.fromkeys(FAMILIES[title].values()):
        signatures = re.split(r" or (?=\w+\()", declared.signature)
        forms = "<br>".join(f"`{signature}`" for signature in signatures)
        aliases = ", ".join(f"`{name}`" for name in declared.names[1:])
        lines.append(f"| {forms} | {declared.help} | {aliases} |")
    return "\n".join(lines)


def with_tables(page):
    """Each family's table stands right under its heading."""
    headings = "|".join(map(re.escape, FAMILIES))
    return re.sub(
        rf"^## ({headings})\n\n(?:\|.*\n)*",
        lambda m: f"## {m[1]}\n\n{table(m[1])}\n",
        page,
        flags=re.M,
    )


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text("utf-8")), "utf-8")
