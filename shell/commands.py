"""The dot commands, with the names that sqlite3 and psql have for them."""

import time
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import count
from os.path import expanduser
from pathlib import Path
from typing import Literal

from partiql import AccessDeniedException, Database, Item, from_python
from partiql.formats.files import COMPRESSORS, refuse_database
from partiql.shell.arguments import positive_number
from partiql.shell.blocks import StatementBlock
from partiql.shell.errors import ShellError, Terminated
from partiql.shell.parameters import parse_assignment
from partiql.shell.registry import Argument, Names, Registry, split_words
from partiql.shell.render.output import FORMATS, Output, Redirect
from partiql.shell.render.results import quote_table
from partiql.shell.render.terminal import Color, abridged, note
from partiql.shell.scripts import STDIN, read_script
from partiql.shell.session import Quit, Shell
from partiql.shell.undo import ChangeLog, parse_change

COMMANDS = Registry()
command = COMMANDS.command

_SQLITE_MODES = {
    **dict.fromkeys(("box", "column", "columns", "qbox"), "table"),
    **dict.fromkeys(("line", "lines"), "vertical"),
    **dict.fromkeys(("jsonlines", "ndjson"), "jsonl"),
    **dict.fromkeys(("tabs", "list"), "tsv"),
}
_ON_OFF = ("on", "off")
_LONGEST_WAIT = 1e9  # time.sleep overflows on far more seconds.
_UNWRITABLE = (".xlsx", ".xls", ".ods", ".ion", ".arrow", ".feather", ".avro", ".orc", ".zip")
_VARIANTS = {"json": ("jsonl", "dynamodb-json"), "jsonl": ("dynamodb-json",)}
"""Formats that suit a file's name as well as the one that it implies, and stay if chosen."""


def _path(word: str) -> Path:
    return Path(expanduser(word))


def _format(word: str) -> str:
    return _SQLITE_MODES.get(word.lower(), word.lower())


def _switch(*states: str) -> Argument:
    return Argument("state", nargs="?", type=str.lower, choices=states, metavar="|".join(states))


_SWITCH = _switch(*_ON_OFF)
_FILE = Argument("file", type=_path, metavar="FILE")
_TABLES = Argument("tables", nargs="*", metavar="TABLE")
_APPEND = Argument("--append", action="store_true", help="add to a file that exists")
_REPLACE = Argument("--replace", action="store_true", help="overwrite a file that exists")
_BOM = Argument("--bom", action="store_true", help="start with a byte order mark, for Excel")


@command(".help", completions=Names.TOPICS, aliases=["\\?", "\\h"], rest="[TOPIC]")
def show_help(shell: Shell, line: str) -> None:
    """Explain a command, statement or function."""
    from partiql.shell.help import help_on

    page = help_on(" ".join(split_words(line)), COMMANDS)
    # Help is not a result, so it goes to the screen even after `.once` or `.output`.
    Output("table", shell.output.paged).draw(lambda width: page)


@command(
    ".tables",
    Argument("pattern", nargs="?", metavar="PATTERN"),
    completions=Names.TABLES,
    aliases=["\\dt", "\\dt+", ".indexes", "\\di"],
)
def show_tables(shell: Shell, pattern: str | None = None) -> None:
    """List the tables."""
    glob = (pattern or "*").lower().replace("%", "*")  # sqlite3 takes %, and psql *.
    db = shell.db
    others = [
        f"{name}.{table}" for name, other in db.attached.items() for table in other.table_names()
    ]
    every = [*db.table_names(), *db.temporary_names(), *db.view_names(), *others]
    names = [name for name in every if fnmatchcase(name.lower(), glob)]
    rows = (_table_row(db, name) for name in names)
    shell.output.rows(rows, ("name", "key", "indexes", "items"), open_columns=False)
    if not names:
        note(f"No table matches {pattern}." if pattern else "There are no tables.")
    elif shell.db.is_remote and shell.output.is_for_people:
        note("DynamoDB refreshes its counts about every six hours.")


def _table_row(db: Database, name: str) -> Item:
    row: dict[str, object] = {"name": name}
    if name in db.view_names():
        return {"name": {"S": name}, "key": {"S": "(view)"}}
    db, name = db.locate(name)
    with suppress(AccessDeniedException):  # A role may list tables that it may not describe.
        schema = db.schema(name)
        row["key"] = "(none)" if schema.is_keyless else ", ".join(schema.primary.key_names)
        indexes = [f"{index.name} ({', '.join(index.key_names)})" for index in schema.indexes]
        indexes += [f"{index.name} (vector {index.attribute})" for index in schema.vector_indexes]
        if indexes:
            row["indexes"] = ", ".join(indexes)
        row["items"] = db.describe_table(TableName=name)["Table"].get("ItemCount")
    return {column: from_python(value) for column, value in row.items()}


@command(".schema", _TABLES, completions=Names.TABLES)
def show_schema(shell: Shell, tables: list[str]) -> None:
    """Show keys and indexes as CREATE TABLE."""
    results = [
        shell.db.sql(f"SHOW CREATE TABLE {quote_table(shell.db, table)}")
        for table in tables or [*shell.db.table_names(), *shell.db.view_names()]
    ]
    shell.output.text(next(result)["statement"].removesuffix(";") + ";" for result in results)


@command("\\d", _TABLES, completions=Names.TABLES, aliases=["\\d+"])
def describe(shell: Shell, tables: list[str]) -> None:
    """As .schema, or with no table as .tables."""
    if tables:
        show_schema(shell, tables)
    else:
        show_tables(shell)


@command(
    ".format",
    Argument("format", nargs="?", type=_format, choices=FORMATS, metavar="FORMAT"),
    completions=FORMATS,
    aliases=[".mode"],
)
def set_format(shell: Shell, format: str | None) -> None:
    """Show or set the format of results."""
    if format is None:
        note(f"The format is {shell.output.format}. Choose from {', '.join(FORMATS)}.")
    else:
        shell.output.format = format


@command("\\x", _switch(*_ON_OFF, "auto"), completions=_ON_OFF)
def set_expanded(shell: Shell, state: str | None) -> None:
    """Switch between table and vertical."""
    is_on = shell.output.format != "vertical" if state is None else state == "on"
    shell.output.format = "vertical" if is_on else "table"
    if shell.is_typing:
        note(f"The format is {shell.output.format}.")


@command(".headers", _SWITCH, completions=_ON_OFF, aliases=[".header"])
def set_headers(shell: Shell, state: str | None) -> None:
    """Put column names above the rows."""
    shell.output.headers = _setting(".headers", shell.output.headers, state)


@command(".strict", _SWITCH, completions=_ON_OFF)
def set_strict(shell: Shell, state: str | None) -> None:
    """Accept only what DynamoDB accepts."""
    shell.strict = _setting(".strict", shell.strict, state)


@command(".timer", _SWITCH, completions=_ON_OFF, aliases=["\\timing"])
def set_timer(shell: Shell, state: str | None) -> None:
    """Time each statement."""
    is_on = _setting(".timer", shell.is_typing if shell.timer is None else shell.timer, state)
    if state is not None:
        shell.timer = is_on


@command(".echo", _SWITCH, completions=_ON_OFF)
def set_echo(shell: Shell, state: str | None) -> None:
    """Show a script's statements as they run."""
    shell.echo = _setting(".echo", shell.echo, state)


def _setting(name: str, is_on: bool, state: str | None) -> bool:
    """The new state of a setting. Without one, report the present state."""
    if state is None:
        note(f"{name} is {'on' if is_on else 'off'}.")
    return is_on if state is None else state == "on"


@command(
    ".param", completions=("set", "unset", "clear"), aliases=[".parameter"], rest="[NAME=LITERAL]"
)
def set_parameter(shell: Shell, line: str) -> None:
    """Give :NAME a value, or list the values."""
    match line.rstrip("; ").split(maxsplit=1):
        case [] | ["list"]:
            rows = ({"name": name, "value": value} for name, value in shell.parameters.items())
            shell.output.rows((from_python(row)["M"] for row in rows), ("name", "value"), False)
        case ["--help" | "-h"]:
            note("Usage: .param [NAME=LITERAL | unset NAME | clear]")
        case ["init"]:
            pass  # Scripts for sqlite3 start with `.parameter init`.
        case ["clear"]:
            shell.parameters.clear()
        case ["unset", name]:
            shell.parameters.pop(name.removeprefix(":"), None)
        case ["set", assignment]:
            shell.parameters.update([parse_assignment(assignment)])
        case _:
            shell.parameters.update([parse_assignment(line)])


@command(".undo")
def undo_write(shell: Shell) -> None:
    """Take back the last write or transaction."""
    if shell.undo is None:
        raise ShellError(".undo works only at the prompt", "A script can use BEGIN and ROLLBACK.")
    _require_no_open_work(shell)
    shell.changes += 1
    note(shell.undo.take_back(shell.db))


@command(".restore", rest="CHANGE")
def restore_item(shell: Shell, line: str) -> None:
    """Undo a write that --undo-file has saved."""
    _require_no_open_work(shell)
    if (change := parse_change(line)) is None:
        shell.warn(f"Skipped a line that is damaged or cut short: .restore {abridged(line, 40)}")
        return
    # Later writes of an item must be undone first, so the script's end does the work.
    shell.to_restore = shell.to_restore or ChangeLog()
    shell.to_restore.append(change)


@command(
    ".watch",
    Argument("seconds", nargs="?", type=positive_number, default=2, metavar="SECONDS"),
    Argument("--count", dest="times", type=positive_number, metavar="N", help="stop after N runs"),
    aliases=["\\watch"],
)
def watch_query(shell: Shell, seconds: float, times: float | None) -> None:
    """Repeat the last query until Ctrl-C."""
    if (query := shell.last_query) is None:
        raise ShellError("There is no query to repeat", "Run a SELECT first.")
    settings = shell.output.paged, shell.safeguards.ask
    shell.output.paged = False
    try:
        for run in count(1):
            note(f"{time.strftime('%X')}, every {seconds:g} s: {abridged(query)}", Color.BOLD)
            shell.run_statement(query, with_footer=shell.is_typing)
            if run >= (times or run + 1) or not shell.output.has_reader:
                return
            shell.safeguards.ask = None  # One yes to a scan is enough.
            time.sleep(min(seconds, _LONGEST_WAIT))
    except KeyboardInterrupt as interrupt:
        if isinstance(interrupt, Terminated) or not shell.is_typing:
            raise
        note("")
    finally:
        shell.output.paged, shell.safeguards.ask = settings


@command(".read", _FILE, completions=Names.FILES, aliases=["\\i"])
def run_script(shell: Shell, file: Path) -> None:
    """Run a script."""
    if shell.is_running(str(file)):
        raise ShellError(f"{file} is already running, so it would read itself for ever")
    shell.run_whole(read_script(file, shell.db))


@command(
    ".output",
    Argument("file", nargs="?", default="stdout", metavar="FILE"),
    _APPEND,
    _REPLACE,
    _BOM,
    completions=Names.FILES,
    aliases=["\\o"],
)
def set_output(shell: Shell, file: str, append: bool, replace: bool, bom: bool) -> None:
    """Send results to a file, or to stdout."""
    if file not in ("stdout", "-"):
        shell.output.redirect(_open_output(shell, _path(file), append, replace, bom))
    elif append or replace:
        raise ShellError("Expected a file name")
    else:
        shell.output.redirect(None)


@command(".once", _FILE, _APPEND, _REPLACE, _BOM, completions=Names.FILES)
def set_next_output(shell: Shell, file: Path, append: bool, replace: bool, bom: bool) -> None:
    """Send only the next result to a file."""
    shell.output.redirect_once(_open_output(shell, file, append, replace, bom))


def _open_output(shell: Shell, path: Path, append: bool, replace: bool, bom: bool) -> Redirect:
    from partiql.formats.exporting import format_by_name

    for db in (shell.db, *shell.db.attached.values()):
        refuse_database(path, db.location)
    if append and replace:
        raise ShellError("Give --append or --replace, not both")
    if path.is_file() and not (append or replace):
        raise ShellError(f"{path} already exists", "Add --append or --replace.")
    suffix = path.suffix.lower()
    format = "markdown" if suffix == ".md" else format_by_name(path.name)
    if shell.output.format in _VARIANTS.get(format or "", ()):
        format = shell.output.format
    if suffix in _UNWRITABLE or (suffix in COMPRESSORS and format is None):
        raise ShellError(
            f"Cannot write a file of the kind that {path.name} names",
            "End the name in .csv, .tsv, .json, .jsonl or .parquet. Excel opens a .csv with --bom.",
        )
    if bom and (format or shell.output.format) not in ("csv", "tsv"):
        raise ShellError("Only CSV and TSV may have a byte order mark")
    if format == "parquet" or suffix in COMPRESSORS:
        if append:
            raise ShellError(f"A {suffix} file holds one result, so nothing can be appended")
        return Redirect(str(path), format, None, bom)
    # A device or a pipe, such as /dev/null, exists but has nothing to lose.
    mode: Literal["w", "a", "x"] = "w" if replace else "a" if path.exists() else "x"
    stream = path.open(mode, encoding="utf-8-sig" if bom else "utf-8", newline="")
    return Redirect(str(path), format, stream)


@command(".import", completions=Names.FILES, rest="FILE... [TABLE] [OPTION...]")
def import_command(shell: Shell, line: str) -> None:
    """Load items or tables from files."""
    from partiql.shell.transfer import run_import

    words = split_words(line)
    if "-" in words and shell.is_running(STDIN):
        raise ShellError("Standard input holds this script, so it cannot be imported too")
    if shell.db.is_remote and _is_left_out(shell, f".import{line}"):
        return
    shell.changes += 1
    with shell.recording(f".import{line}") as on_write:
        asks = shell.safeguards.asks(shell.db)
        listener = on_write if shell.undo or shell.safeguards.undo_file else None
        summary = run_import(shell.db, words, shell.confirm, listener, asks)
    note(summary)


@command(".export", completions=Names.TABLES, rest="TABLE FILE [OPTION...]")
def export_table(shell: Shell, line: str) -> None:
    """Write a table's items to a file."""
    from partiql.shell.transfer import run_export

    if not _is_left_out(shell, f".export{line}"):
        note(run_export(shell.db, split_words(line)))


@command(".dump", _TABLES, completions=Names.TABLES)
def dump_tables(shell: Shell, tables: list[str]) -> None:
    """Write a script that rebuilds the tables."""
    from partiql.formats.exporting import write_dump

    with shell.output.writing() as out:
        write_dump(shell.db, out, tables)


@command(".save", _FILE, _REPLACE, completions=Names.FILES)
def save_database(shell: Shell, file: Path, replace: bool) -> None:
    """Copy the database to a file."""
    _require_no_open_work(shell)
    if file.exists() and not replace:
        raise ShellError(f"{file} already exists", "Choose another name, or add --replace.")
    if _is_left_out(shell, f".save {file}"):
        return
    shell.db.save(file, overwrite=replace)
    shell.saved_changes = shell.changes
    note(f"Saved a copy to {file}. Later changes go there only after .open.")


@command(
    ".open", Argument("location", type=expanduser, metavar="DATABASE"), completions=Names.FILES
)
def change_database(shell: Shell, location: str) -> None:
    """Change to another database."""
    _require_no_open_work(shell)
    if loss := shell.at_stake():
        shell.confirm(f"{loss}. Discard it?")
    previous, shell.db = shell.db, shell.connect(location)
    previous.close()
    if shell.undo:
        shell.undo.forget()
    shell.saved_changes = shell.changes = shell.changes + 1


@command(".batch")
def start_batch(shell: Shell) -> None:
    """Start a BatchExecuteStatement block."""
    _start_block(shell, "batch")


@command(".transaction")
def start_transaction(shell: Shell) -> None:
    """Start an ExecuteTransaction block."""
    _start_block(shell, "transaction")


@command(".end")
def send_block(shell: Shell) -> None:
    """Send the block and show each outcome."""
    block = _take_block(shell)
    if block.writes:
        if shell.db.is_remote and _is_left_out(shell, f"the .{block.kind} block"):
            return
        shell.write_without_undo(f"a .{block.kind} block")
    block.send(shell.db, shell.output)


@command(".cancel")
def cancel_block(shell: Shell) -> None:
    """Drop the block without sending it."""
    _take_block(shell)


@command(".quit", aliases=[".exit", "\\q"])
def leave(shell: Shell) -> None:
    """Leave the shell."""
    raise Quit


def _is_left_out(shell: Shell, action: str) -> bool:
    """A dry run only says that it would take the action."""
    if shell.safeguards.dry_run:
        note(f"Would run {abridged(action)}.")
    return shell.safeguards.dry_run


def _require_no_open_work(shell: Shell) -> None:
    if shell.block is not None:
        raise ShellError(f"A .{shell.block.kind} block is open", ".end sends it, .cancel drops it.")
    if shell.db.in_transaction:
        raise ShellError("A transaction is open", "COMMIT or ROLLBACK first.")


def _start_block(shell: Shell, kind: str) -> None:
    _require_no_open_work(shell)
    shell.block = StatementBlock(kind)


def _take_block(shell: Shell) -> StatementBlock:
    block, shell.block = shell.block, None
    if block is None:
        raise ShellError("No block is open", ".batch or .transaction starts one.")
    return block
