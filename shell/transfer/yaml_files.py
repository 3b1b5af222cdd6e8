"""Reads table definitions from YAML."""

from typing import Any

import yaml

from partiql.shell.transfer.datasets import Dataset, Options
from partiql.shell.transfer.definitions import tables_in
from partiql.shell.transfer.errors import ContentError
from partiql.shell.transfer.sources import Source

_MAX_CHARACTERS = 1 << 20
"""CloudFormation's own limit."""
_MAX_VALUES = 500_000


def read_yaml(source: Source, options: Options) -> list[Dataset]:
    with source.text() as file:
        text = file.read(_MAX_CHARACTERS + 1)
    if len(text) > _MAX_CHARACTERS:
        raise ContentError("a YAML file may be at most 1 MB long")
    try:
        # The loader in C overflows its stack on deep input.
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        source.line = error.problem_mark.line + 1 if error.problem_mark else 0
        raise ContentError(f"not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise ContentError(f"not valid YAML: {str(error).splitlines()[0]}") from None
    if not (tables := tables_in(source, root and _Builder().build(root))):
        raise ContentError("this YAML defines no DynamoDB table")
    return tables


class _Builder:
    """Builds data in which scalars stay text (`on` is a fine name) and `!Ref x` is `{Ref: x}`."""

    def __init__(self) -> None:
        self._values = 0

    def build(self, node: yaml.Node) -> Any:
        self._values += 1
        if self._values > _MAX_VALUES:
            raise ContentError(f"it has over {_MAX_VALUES:,} values once its aliases expand")
        if isinstance(node, yaml.MappingNode):
            value = self._mapping(node)
        elif isinstance(node, yaml.SequenceNode):
            value = list(map(self.build, node.value))
        else:
            value = node.value
        if node.tag.startswith("!"):
            return {"Ref" if node.tag == "!Ref" else f"Fn::{node.tag[1:]}": value}
        return value

    def _mapping(self, node: yaml.MappingNode) -> Any:
        members = {str(self.build(name)): self.build(value) for name, value in node.value}
        merged = members.pop("<<", [])
        for inherited in merged if isinstance(merged, list) else [merged]:
            if isinstance(inherited, dict):
                members = inherited | members
        return members
