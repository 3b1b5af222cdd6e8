"""Why an import or export was refused."""


class TransferError(Exception):
    """A file that cannot be read or written. The message is fit to show."""


class UsageError(TransferError):
    """A command that was called wrongly."""
