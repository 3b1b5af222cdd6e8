"""`.batch` and `.transaction`: statements held back, then sent in one DynamoDB call."""

from typing import Any

from partiql import Database, Item, TransactionCanceledException, from_python
from partiql.formats.errors import counted
from partiql.grammar.scripts import Piece
from partiql.shell.errors import Failure, ShellError
from partiql.shell.parameters import NamedValues, positional
from partiql.shell.render.output import Output
from partiql.shell.render.terminal import abridged

BlockReply = dict[str, Any]

_STATEMENT_LENGTH = 40
_BLAMELESS = ("ok", "cancelled")


class StatementBlock:
    def __init__(self, kind: str) -> None:
        self.kind = kind
        """`batch` or `transaction`."""
        self.statements: list[tuple[str | None, Piece]] = []
        """Each with the name of its script."""
        self._requests: list[BlockReply] = []

    def add(self, script: str | None, piece: Piece, parameters: NamedValues) -> None:
        text, values = positional(piece.text, parameters)
        self.statements.append((script, piece))
        bound = {"Parameters": list(map(from_python, values))} if values else {}
        self._requests.append({"Statement": text, **bound})

    @property
    def writes(self) -> bool:
        return any(piece.text[:6].upper() != "SELECT" for _, piece in self.statements)

    def send(self, db: Database, output: Output) -> None:
        """Show each statement's outcome, then fail at the first one that failed."""
        send = _send_batch if self.kind == "batch" else _send_transaction
        outcomes = list(zip(self.statements, send(db, self._requests), strict=True))
        rows = (_row(piece, response) for (_, piece), response in outcomes)
        output.rows(rows, ("statement", "outcome"), open_columns=True)

        failed = [place for place, response in outcomes if _outcome(response) not in _BLAMELESS]
        if failed:
            summary = f"{len(failed)} of {counted(len(outcomes), 'statement')} failed"
            effect = "the others ran" if self.kind == "batch" else "nothing was changed"
            if len(failed) < len(outcomes):
                summary += f"; {effect}"
            raise Failure(ShellError(summary), *failed[0])


def _send_batch(db: Database, requests: list[BlockReply]) -> list[BlockReply]:
    return list(db.batch_execute_statement(Statements=requests)["Responses"])


def _send_transaction(db: Database, requests: list[BlockReply]) -> list[BlockReply]:
    """The responses in the shape of a batch's."""
    try:
        responses = db.execute_transaction(TransactStatements=requests).get("Responses")
    except TransactionCanceledException as error:
        return [
            {"Error": {"Code": "cancelled"} if reason["Code"] == "None" else reason}
            for reason in error.response["CancellationReasons"]
        ]
    return responses or [{} for _ in requests]


def _outcome(response: BlockReply) -> str:
    return str(response["Error"]["Code"]) if "Error" in response else "ok"


def _row(piece: Piece, response: BlockReply) -> Item:
    error = response.get("Error", {})
    row: Item = {
        "statement": {"S": abridged(piece.text, _STATEMENT_LENGTH)},
        "outcome": {"S": _outcome(response)},
    }
    if "Message" in error:
        row["message"] = {"S": error["Message"]}
    if "Item" in response:
        row["item"] = {"M": response["Item"]}
    return row
