"""The functions that a SAM or CloudFormation template attaches to a table's stream."""

import re
from collections.abc import Iterator
from typing import Any, Protocol

from msgspec import json

from partiql.engine.dynamodb.settings import with_settings
from partiql.engine.tables.schema import save_table
from partiql.engine.tables.triggers import STREAM_EVENTS
from partiql.engine.values.model import Json

_FUNCTION_MEMBERS = ("FunctionName", "Handler", "CodeUri")


class LoadedTemplate(Protocol):
    """What this module needs of `StackTemplate`, whose own module imports this one."""

    resources: Json

    def properties(self, resource: Json) -> Any: ...

    def exists(self, resource: Json) -> bool | None: ...


def stream_events(template: LoadedTemplate, resource: str, table: str | None) -> list[Json]:
    """Those of the table with this logical ID and name, for its setting `STREAM_EVENTS`.

    Nothing is refused here, since an import needs none of it. A trigger checks what it uses.
    """
    stream = rf"\W{re.escape(resource)}\W+StreamArn|:table/{re.escape(table or resource)}/stream/"
    events = []
    for name, source in _event_sources(template):
        if not re.search(stream, str([source.get("Stream") or source.get("EventSourceArn")])):
            continue
        function = template.resources.get(name)
        properties = template.properties(function) if isinstance(function, dict) else {}
        filters = _member(source.get("FilterCriteria"), "Filters") or []
        events.append(
            {
                "Function": name,
                **{member: _text(properties, member) for member in _FUNCTION_MEMBERS},
                "Patterns": list(map(_pattern, filters if type(filters) is list else [filters])),
                **({"BatchSize": str(source["BatchSize"])} if "BatchSize" in source else {}),
            }
        )
    return events


def save_stream_events(db: Any, table: str, events: list[Json]) -> None:
    """Keep the events in a local table's settings, where `on_change` and `--trigger` look for
    them."""
    if not db.is_remote and (schema := db.schema(table)).settings.get(STREAM_EVENTS, []) != events:
        backend, changed = db._local("import_files"), with_settings(schema, StreamEvents=events)
        backend.atomically(lambda: save_table(backend.store, changed))


def _event_sources(template: LoadedTemplate) -> Iterator[tuple[str, Json]]:
    """The logical ID of each function that has an event source, and that source's properties."""
    for name, resource in template.resources.items():
        kind = _member(resource, "Type")
        if kind == "AWS::Serverless::Function" and template.exists(resource) is not False:
            events = _member(template.properties(resource), "Events")
            for event in events.values() if isinstance(events, dict) else ():
                if isinstance(source := _member(event, "Properties"), dict):
                    yield name, source
        elif kind == "AWS::Lambda::EventSourceMapping" and template.exists(resource) is not False:
            source = template.properties(resource)
            words = re.findall(r"\w+", str(_member(source, "FunctionName")))
            if isinstance(source, dict):
                yield next(filter(template.resources.__contains__, words), name), source


def _member(data: Any, name: str) -> Any:
    return data.get(name) if isinstance(data, dict) else None


def _text(properties: Any, member: str) -> str:
    return value if isinstance(value := _member(properties, member), str) else ""


def _pattern(entry: Any) -> str:
    """Whatever is not text is kept as JSON too, so that the trigger can show it in its refusal."""
    pattern = _member(entry, "Pattern")
    return pattern if isinstance(pattern, str) else json.encode([entry]).decode()
