"""Golden scripts: each `> statement` is followed by what it gives.

To rewrite them after a change, run `python -m tests.sql.replay`, then read the diff.
"""

from pathlib import Path

import partiql
from partiql.grammar.printer import value_to_sql

SCRIPTS = sorted(Path(__file__).with_name("golden").glob("*.sql"))


def outcome(db, statement, hints=True):
    """The lines for one statement. Rows are sorted unless the statement orders them."""
    try:
        result = db.sql(statement)
        rows = list(result.items())
    except partiql.DynamoDBError as error:
        if not hints:
            return [f"! {error.code}: {error.message}"]
        place = f" (column {error.span.column})" if error.span else ""
        return [
            f"! {error.code}: {error.message}{place}",
            *([f"! {error.hint}"] * bool(error.hint)),
        ]
    if result.kind in ("EXPLAIN", "SHOW CREATE TABLE"):
        texts = [value["S"] for row in rows for value in row.values()]
        return [line for text in texts for line in text.splitlines()]
    lines = [value_to_sql({"M": dict(sorted(row.items()))}) for row in rows]
    if "ORDER BY" not in statement:
        lines.sort()
    if result.kind in ("INSERT", "UPSERT", "UPDATE", "DELETE"):
        lines.append(f"{result.rowcount} written")
    elif result.kind == "SELECT" and not rows:
        lines.append("no rows")
    lines += [f"? {warning}" for warning in result.warnings] * hints
    return lines


def replay(script, db):
    lines = []
    for line in script.splitlines():
        if not line or line.startswith(("--", "> ")):
            lines.append(line)
        if line.startswith("> "):
            lines += outcome(db, line[2:])
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    for path in SCRIPTS:
        path.write_text(replay(path.read_text("utf-8"), partiql.connect()), "utf-8")
