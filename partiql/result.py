"""The result of `db.sql()`, with its ways out to other libraries."""

from __future__ import annotations

from typing import Any

from partiql.engine.result import BaseResult


class Result(BaseResult):
    """The rows of a statement, as an iterator of dicts. They are read as they are asked for."""

    def to_arrow(self) -> Any:
        """The remaining rows as a `pyarrow.Table`."""
        from partiql.formats.arrow import to_arrow

        return to_arrow(self.columns, self.items())

    def to_pandas(self) -> Any:
        """The remaining rows as a `pandas.DataFrame`."""
        from partiql.formats.arrow import to_pandas

        return to_pandas(self.columns, self.items())
