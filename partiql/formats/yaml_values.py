"""Loads YAML as CloudFormation and Serverless write it, within limits of size."""

from collections.abc import Iterator
from typing import Any

import yaml

from partiql.formats.errors import ContentError, shown
from partiql.formats.files import InputFile

_MAX_CHARACTERS = 1 << 20
"""CloudFormation's own limit."""
_MAX_VALUES = 500_000
_CHARACTERS_PER_VALUE = 100
"""Long text counts for more, since aliases can repeat it."""
_NULLS = ("", "~", "null", "Null", "NULL")
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
"""The parser in C is many times as fast, but PyYAML may be built without it."""


def load_yaml(source: InputFile) -> Any:
    with source.text() as file:
        text = file.read(_MAX_CHARACTERS + 1)
    if len(text) > _MAX_CHARACTERS:
        raise ContentError("a YAML file may be at most 1 MB long")
    try:
        documents = list(_YamlBuilder(yaml.parse(text, _LOADER)).values())
    except yaml.MarkedYAMLError as error:
        source.line = error.problem_mark.line + 1 if error.problem_mark else 0
        if error.problem == "exceeded maximum nesting depth":  # Newer libyaml gives up first.
            raise RecursionError from None
        raise ContentError(f"not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise ContentError(f"not valid YAML: {str(error).splitlines()[0]}") from None
    if len(documents) > 1:
        raise ContentError("it holds several YAML documents; put each in a file of its own")
    return documents[0] if documents else None


class _YamlBuilder:
    """Builds data in which `!Ref x` is `{Ref: x}`, and every scalar but null stays text.

    So an attribute named `on` or `007` keeps its name. The builder works from the parser's events,
    because PyYAML's composer in C overflows its stack on deep input.
    """

    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events = events
        self._count = 0
        self._anchors: dict[str | None, tuple[Any, int]] = {}
        """Each anchor's value, and how many values that holds."""

    def values(self) -> Iterator[Any]:
        """Each value up to the end of the present collection, or of the file."""
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                return
            if isinstance(event, yaml.AliasEvent):
                yield self._aliased(event)
            elif isinstance(event, yaml.NodeEvent):
                yield self._value(event)

    def _value(self, event: Any) -> Any:
        start = self._count
        self._add(1)
        if isinstance(event, yaml.ScalarEvent):
            value: Any = event.value
            self._add(len(value) // _CHARACTERS_PER_VALUE)
            value = None if value in _NULLS and not (event.style or event.tag) else value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = list(self.values())
        else:
            value = _mapping(list(self.values()))
        if (tag := event.tag or "").startswith("!") and tag != "!":
            value = {"Ref" if tag == "!Ref" else f"Fn::{tag[1:]}": value}
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - start
        return value

    def _aliased(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            problem = f"the alias {shown(event.anchor)} has no complete anchor above it"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
        value, size = self._anchors[event.anchor]
        self._add(size)
        return value

    def _add(self, count: int) -> None:
        self._count += count
        if self._count > _MAX_VALUES:
            raise ContentError(f"it has over {_MAX_VALUES:,} values once its aliases expand")


def _mapping(names_and_values: list[Any]) -> dict[str, Any]:
    """A name that is not text, as in the placeholder `{{stage}}`, becomes `?` and is never used."""
    pairs = zip(names_and_values[::2], names_and_values[1::2], strict=True)
    members = {name if isinstance(name, str) else "?": value for name, value in pairs}
    merged = members.pop("<<", [])
    for inherited in merged if isinstance(merged, list) else [merged]:
        if isinstance(inherited, dict):
            members = inherited | members
    return members
