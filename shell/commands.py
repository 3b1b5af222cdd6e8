"""The dot commands."""

from collections.abc import Sequence
from os.path import expanduser
from pathlib import Path
from typing import Literal

from partiql.grammar.tokens import quote_name
from partiql.shell.blocks import Block
from partiql.shell.errors import ShellError
from partiql.shell.files import open_output, read_script
from partiql.shell.registry import Names, Registry
from partiql.shell.render.output import FORMATS
from partiql.shell.render.results import show_rows
from partiql.shell.render.terminal import note
from partiql.shell.session import Quit, Shell

COMMANDS = Registry()
command = COMMANDS.command

_SWITCH = ("on", "off")
_OUTPUT_MODES: dict[str | None, Literal["x", "a", "w"]] = {
    None: "x",
    "--append": "a",
    "--replace": "w",
}


@command(".help")
def show_help(shell: Shell) -> None:
    """List these commands."""
    width = max(len(entry.usage) for entry in COMMANDS.values())
    shell.output.text(f"{entry.usage:{width}}  {entry.summary}" for entry in COMMANDS.values())


@command(".tables")
def show_tables(shell: Shell) -> None:
    """List the tables."""
    result = shell.db.sql("SHOW TABLES")
    if not show_rows(result, result.items(), shell.output):
        note("There are no tables.")


@command(".schema [TABLE...]", Names.TABLES)
def show_schema(shell: Shell, *tables: str) -> None:
    """Show keys and indexes as CREATE TABLE."""
    results = [
        shell.db.sql(f"SHOW CREATE TABLE {quote_name(table)}")
        for table in tables or shell.db.table_names()
    ]
    shell.output.text(next(result)["statement"].removesuffix(";") + ";" for result in results)


@command(".format [FORMAT]", FORMATS)
def set_format(shell: Shell, format: str | None = None) -> None:
    """Show or set the format of results."""
    if format is None:
        note(f"The format is {shell.output.format}. Choose from {', '.join(FORMATS)}.")
    else:
        shell.output.format = _choose(format, FORMATS)


@command(".strict [on|off]", _SWITCH)
def set_strict(shell: Shell, state: str | None = None) -> None:
    """Accept only what DynamoDB accepts."""
    shell.strict = _switch(".strict", shell.strict, state)


@command(".timer [on|off]", _SWITCH)
def set_timer(shell: Shell, state: str | None = None) -> None:
    """Time each statement."""
    is_typed = shell.scripts[-1].name is None
    is_on = _switch(".timer", is_typed if shell.timer is None else shell.timer, state)
    if state is not None:
        shell.timer = is_on


@command(".echo [on|off]", _SWITCH)
def set_echo(shell: Shell, state: str | None = None) -> None:
    """Show a script's statements as they run."""
    shell.echo = _switch(".echo", shell.echo, state)


@command(".read FILE", Names.FILES)
def run_script(shell: Shell, file: str) -> None:
    """Run a script."""
    script = read_script(_path(file), shell.db)
    if script in shell.scripts:
        raise ShellError(f"{file} is already running, so it would read itself for ever")
    shell.run_whole(script)


@command(".output [FILE [--append|--replace]]", Names.FILES)
def set_output(shell: Shell, file: str = "stdout", option: str | None = None) -> None:
    """Send results to a file, or to stdout."""
    if option is not None:
        option = _choose(option, ("--append", "--replace"))
    if file in ("stdout", "-"):
        shell.output.redirect(None)
    else:
        shell.output.redirect(open_output(_path(file), _OUTPUT_MODES[option], shell.db))


@command(".import FILE... [OPTION...]", Names.FILES)
def import_files(shell: Shell, *words: str) -> None:
    """Load items or tables from files."""
    from partiql.shell.transfer import run_import

    note(run_import(shell.db, list(words), shell.confirm))
    shell.changes += 1


@command(".export TABLE FILE [OPTION...]", Names.TABLES)
def export_table(shell: Shell, *words: str) -> None:
    """Write a table's items to a file."""
    from partiql.shell.transfer import run_export

    note(run_export(shell.db, list(words)))


@command(".dump [TABLE...]", Names.TABLES)
def dump_tables(shell: Shell, *tables: str) -> None:
    """Write a script that rebuilds the tables."""
    from partiql.formats.exporting import dump

    with shell.output.writing() as out:
        dump(shell.db, out, tables)


@command(".save FILE [--replace]", Names.FILES)
def save_database(shell: Shell, file: str, option: str | None = None) -> None:
    """Copy the database to a file."""
    replace = option is not None and _choose(option, ("--replace",)) == "--replace"
    _require_no_open_work(shell)
    path = _path(file)
    if path.exists() and not replace:
        raise ShellError(f"{path} already exists", "Choose another name, or add --replace.")
    shell.db.save(path, overwrite=replace)
    shell.saved_changes = shell.changes
    note(f"Saved a copy to {path}. Later changes go there only after .open.")


@command(".open DATABASE", Names.FILES)
def open_database(shell: Shell, location: str) -> None:
    """Change to another database."""
    _require_no_open_work(shell)
    if loss := shell.at_stake():
        shell.confirm(f"{loss}. Discard it?")
    previous, shell.db = shell.db, shell.connect(expanduser(location))
    previous.close()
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
    if not all(piece.text[:6].upper() == "SELECT" for _, piece in block.statements):
        shell.changes += 1
    block.send(shell.db, shell.output)


@command(".cancel")
def cancel_block(shell: Shell) -> None:
    """Drop the block without sending it."""
    _take_block(shell)


@command(".quit")
def leave(shell: Shell) -> None:
    """Leave the shell."""
    raise Quit


def _choose(word: str, choices: Sequence[str]) -> str:
    if word.lower() not in choices:
        raise ShellError(f"Expected {' or '.join(choices)}, not {word}")
    return word.lower()


def _switch(name: str, is_on: bool, state: str | None) -> bool:
    """The new state of a setting. Without one, report the present state."""
    if state is None:
        note(f"{name} is {'on' if is_on else 'off'}.")
        return is_on
    return _choose(state, _SWITCH) == "on"


def _path(word: str) -> Path:
    if word.startswith("--"):
        raise ShellError(f"Expected a file name, not {word}")
    return Path(expanduser(word))


def _require_no_open_work(shell: Shell) -> None:
    if shell.block is not None:
        raise ShellError(f"A .{shell.block.kind} block is open", ".end sends it, .cancel drops it.")
    if shell.db.in_transaction:
        raise ShellError("A transaction is open", "COMMIT or ROLLBACK first.")


def _start_block(shell: Shell, kind: str) -> None:
    _require_no_open_work(shell)
    shell.block = Block(kind)


def _take_block(shell: Shell) -> Block:
    block, shell.block = shell.block, None
    if block is None:
        raise ShellError("No block is open", ".batch or .transaction starts one.")
    return block
