"""The pages of `.help`: the commands, the statements and the functions."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import groupby
from typing import NamedTuple

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from partiql import FUNCTION_HELP
from partiql.shell.errors import ShellError
from partiql.shell.registry import Command, Registry
from partiql.shell.render.terminal import Color


class StatementHelp(NamedTuple):
    summary: str
    syntax: str
    examples: str
    """A statement on each line. A test runs them."""


STATEMENTS = {
    "SUMMARIZE": StatementHelp(
        "Profile a table: its entities, attributes and hot keys",
        "SUMMARIZE table | 'file' | (query) [WHERE condition] [BY expression] [LIMIT n | ALL]",
        "SUMMARIZE orders;\nSUMMARIZE orders WHERE total > 10 BY state;",
    ),
    "SELECT": StatementHelp(
        "Read items, with joins, groups and windows",
        "[WITH name AS (query)] SELECT [DISTINCT] columns FROM table[.index] | 'file' [JOIN …]\n"
        "[WHERE …] [GROUP BY …] [HAVING …] [QUALIFY …] [ORDER BY …] [LIMIT n]",
        "SELECT * FROM orders WHERE buyer = 'ann' ORDER BY n DESC LIMIT 5;\n"
        "SELECT state, COUNT(*), SUM(total) FROM orders GROUP BY state;\n"
        "SELECT o.n, l.sku FROM orders o, o.lines l;",
    ),
    "INSERT": StatementHelp(
        "Add items",
        "INSERT INTO table VALUE item, … | (names) VALUES (values), … | query\n"
        "[ON CONFLICT DO NOTHING | DO UPDATE SET …]",
        "INSERT INTO orders VALUE {'buyer': 'bo', 'n': 1, 'tags': <<'gift'>>};",
    ),
    "UPSERT": StatementHelp(
        "Add items, or replace those with the same keys",
        "UPSERT INTO table VALUE item, … | (names) VALUES (values), … | query",
        "UPSERT INTO orders (buyer, n, total) VALUES ('bo', 1, 9.5);",
    ),
    "UPDATE": StatementHelp(
        "Set or remove attributes",
        "UPDATE table [SET path = value, …] [REMOVE path, …] [FROM source]\n"
        "[WHERE condition] [LIMIT n] [RETURNING …]",
        "UPDATE orders SET state = upper(state) REMOVE note WHERE total > 10;",
    ),
    "DELETE": StatementHelp(
        "Delete items",
        "DELETE FROM table [USING source] [WHERE condition] [LIMIT n] [RETURNING …]",
        "DELETE FROM orders WHERE buyer = 'bo' RETURNING ALL OLD *;",
    ),
    "EXPLAIN": StatementHelp(
        "Show a plan, and what DynamoDB would do",
        "EXPLAIN [ANALYZE] statement",
        "EXPLAIN ANALYZE SELECT * FROM orders WHERE state = 'open';",
    ),
    "BEGIN": StatementHelp(
        "Start a transaction, for COMMIT or ROLLBACK to end",
        "BEGIN; statement; … COMMIT | ROLLBACK",
        "BEGIN;\nDELETE FROM orders;\nROLLBACK;",
    ),
    "CREATE TABLE": StatementHelp(
        "Make a table",
        "CREATE TABLE [IF NOT EXISTS] table (name type, …, PRIMARY KEY (pk[, sk]), index, …)\n"
        "CREATE [TEMP] TABLE table [PRIMARY KEY (pk[, sk])] AS query\n"
        "CREATE TABLE table LIKE table",
        "CREATE TABLE events (day STRING, seq NUMBER, PRIMARY KEY (day, seq));\n"
        "CREATE TABLE sums AS SELECT buyer, SUM(total) AS total FROM orders GROUP BY buyer;",
    ),
    "CREATE INDEX": StatementHelp(
        "Add a global index",
        "CREATE INDEX [IF NOT EXISTS] index ON table (pk type[, sk type])\n"
        "[PROJECT ALL | KEYS | (names)]",
        "CREATE INDEX by_day ON orders (day STRING) PROJECT KEYS;",
    ),
    "CREATE VIEW": StatementHelp(
        "Name a query for this session",
        "CREATE [OR REPLACE] VIEW name AS query",
        "CREATE VIEW unpaid AS SELECT * FROM orders WHERE state = 'open';",
    ),
    "ALTER TABLE": StatementHelp(
        "Set the time to live or the stream",
        "ALTER TABLE table SET (ttl = 'attribute', stream = 'view type')",
        "ALTER TABLE orders SET (ttl = 'expires', stream = 'NEW_AND_OLD_IMAGES');",
    ),
    "TRUNCATE": StatementHelp("Delete every item", "TRUNCATE table", "TRUNCATE orders;"),
    "ATTACH": StatementHelp(
        "Use another database's tables, until DETACH",
        "ATTACH 'location' AS name [(READ_ONLY)]\nDETACH name",
        "ATTACH 'staging.db' AS staging;\nCREATE TABLE staging.orders LIKE orders;",
    ),
    "COPY": StatementHelp(
        "Write a table or a result to a file",
        "COPY table | (query) TO 'file'",
        "COPY orders TO 'orders.csv';",
    ),
    "DROP": StatementHelp(
        "Delete a table, a view or an index",
        "DROP TABLE | VIEW [IF EXISTS] name\nDROP INDEX [IF EXISTS] index ON table",
        "DROP INDEX IF EXISTS by_day ON orders;",
    ),
    "SHOW": StatementHelp(
        "List the tables, or DESCRIBE one",
        "SHOW TABLES\nSHOW CREATE TABLE table\nDESCRIBE table",
        "SHOW CREATE TABLE orders;",
    ),
}
_SEE = {
    "DETACH": "ATTACH",
    "COMMIT": "BEGIN",
    "ROLLBACK": "BEGIN",
    "DESCRIBE": "SHOW",
    "WITH": "SELECT",
}


def topics(commands: Registry) -> list[str]:
    return ["functions", *STATEMENTS, *_SEE, *commands, *FUNCTION_HELP]


def help_on(topic: str, commands: Registry) -> list[RenderableType]:
    """A word may be several things, as `replace` or `show` is, and then all are shown."""
    name, upper = topic.lower().removesuffix("()").removesuffix("("), topic.upper()
    if name in ("", "--help", "-h", "commands", "statements"):
        return _overview(commands)
    if name == "functions":
        return _functions()
    page: list[RenderableType] = []
    for words, entry in STATEMENTS.items():
        wanted = _SEE.get(upper, upper)
        if f"{words} ".startswith(f"{wanted} ") or wanted.startswith(f"{words} "):
            page += [_title(f"{words}: {entry.summary}"), _indented(entry.syntax)]
            page += [_title("For example:"), _indented(entry.examples), ""]
    if function := FUNCTION_HELP.get(name):
        page += [_title(function.signature), _indented(function.help.replace("`", "")), ""]
    if command := commands.get(name) or commands.get(f".{name}"):
        options = [(a.name, a.options["help"]) for a in command.arguments if "help" in a.options]
        page += [_title(command.usage), _indented(_described(command))]
        page += [_pairs(options), ""] if options else [""]
    if not page:
        known = {each.lower(): each for each in topics(commands)}
        near = get_close_matches(name, known, n=1, cutoff=0.7)
        hint = f"Did you mean .help {known[near[0]]}?" if near else ".help lists the topics."
        raise ShellError(f"There is no help on {topic}", hint)
    return page[:-1]


def _overview(commands: Registry) -> list[RenderableType]:
    return [
        _title("Statements end with ;"),
        _pairs((words, entry.summary) for words, entry in STATEMENTS.items()),
        _title("Commands take the rest of their line"),
        _pairs((_brief_usage(entry), _described(entry)) for entry in commands.distinct()),
        Text("For more: .help SUMMARIZE, .help .once, .help functions, .help upper", Color.DIM),
    ]


def _functions() -> list[RenderableType]:
    families = groupby(FUNCTION_HELP, lambda name: FUNCTION_HELP[name].family)
    listed = _pairs((family, ", ".join(names)) for family, names in families)
    return [listed, Text("For one of them: .help upper", Color.DIM)]


def _brief_usage(command: Command) -> str:
    words = command.usage.replace("[--count N]", "").split()
    return " ".join(word for word in words if not word.startswith(("[--", "[OPTION")))


def _described(command: Command) -> str:
    aliases = f" ({', '.join(command.aliases)})" if command.aliases else ""
    return command.summary.removesuffix(".") + aliases


def _title(text: str) -> Text:
    return Text(text, Color.BOLD)


def _indented(content: RenderableType) -> Padding:
    return Padding.indent(content, 2)


def _pairs(pairs: Iterable[tuple[str, str]]) -> Padding:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style=Color.NUMBER, no_wrap=True)
    grid.add_column(overflow="fold")
    for pair in pairs:
        grid.add_row(*pair)
    return _indented(grid)
