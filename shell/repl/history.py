"""The history file. It holds data as well as statements, so only its owner may read it."""

import os
from contextlib import suppress

from platformdirs import user_state_path
from prompt_toolkit.history import FileHistory, History, InMemoryHistory

from partiql.shell.output import note
from partiql.shell.terminal import mask_credentials


def open_history() -> History:
    path = user_state_path("partiql") / "history"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A link to /dev/null turns the history off, and that device's mode is not ours to set.
        if path.is_char_device():
            return InMemoryHistory()
        path.touch(mode=0o600)
        path.chmod(0o600)
    except OSError as error:
        note(f"History will not be kept: {path}: {error.strerror}")
        return InMemoryHistory()
    return _PrivateHistory(path)


class _PrivateHistory(FileHistory):
    def store_string(self, string: str) -> None:
        """Neither a deleted file nor a full disk may expose the history or end the session."""
        with suppress(OSError, UnicodeEncodeError):
            os.close(os.open(self.filename, os.O_CREAT | os.O_WRONLY, 0o600))
            super().store_string(mask_credentials(string))
