"""TagResource, UntagResource and ListTagsOfResource."""

import re
from contextlib import suppress

from msgspec import msgpack

from partiql.engine.dynamodb.operations.control import reads, writes
from partiql.engine.dynamodb.shapes import (
    first_repeat,
    list_of,
    required,
    structure,
    text,
)
from partiql.engine.errors import ResourceNotFoundException, ValidationException, invalid
from partiql.engine.limits import MAX_TAGS
from partiql.engine.storage.store import Store
from partiql.engine.tables.arns import Arn, parse_arn
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import NOT_FOUND, load_table
from partiql.engine.tables.stream_log import find_stream
from partiql.engine.values.model import Json

Tags = dict[str, str]

_TAGS = "tags"
_KEY, _VALUE = r"[\w\s+=.:/@-]{1,128}", r"[\w\s+=.:/@-]{0,256}"
RESOURCE = required(text(1, 1283))

TAG_LIST = list_of(structure(Key=required(text()), Value=required(text())))


def tag_resource(backend: LocalBackend, request: Json) -> Json:
    space, tags = _find(backend.store, request)
    if not request["Tags"]:
        raise ValidationException("Atleast one Tag needs to be provided as Input.")
    save_tags(backend.store, space, _check_count(tags | check_tags(request["Tags"])))
    return {}


def untag_resource(backend: LocalBackend, request: Json) -> Json:
    space, tags = _find(backend.store, request)
    if not request["TagKeys"]:
        raise ValidationException("Atleast one Tag Key needs to be provided as Input.")
    for key in request["TagKeys"]:
        _check_key(key)
        tags.pop(key, None)
    save_tags(backend.store, space, tags)
    return {}


def list_tags_of_resource(backend: LocalBackend, request: Json) -> Json:
    _, tags = _find(backend.store, request)
    if "NextToken" in request:
        raise invalid("Invalid NextToken: all tags come in one page")
    return {"Tags": [{"Key": key, "Value": value} for key, value in tags.items()]}


OPERATIONS = {
    "TagResource": writes(tag_resource, ResourceArn=RESOURCE, Tags=required(TAG_LIST)),
    "UntagResource": writes(
        untag_resource, ResourceArn=RESOURCE, TagKeys=required(list_of(text()))
    ),
    "ListTagsOfResource": reads(list_tags_of_resource, ResourceArn=RESOURCE, NextToken=text()),
}


def check_tags(tags: list[Json]) -> Tags:
    for tag in tags:
        _check_key(tag["Key"])
        if not re.fullmatch(_VALUE, tag["Value"]):
            raise ValidationException(f"The Tag Value provided is invalid, Value: {tag['Value']}")
    if key := first_repeat(tag["Key"] for tag in tags):
        raise ValidationException(
            f"Duplicate Tag Keys provided as input: Duplicate Tag Key found {key}"
        )
    return _check_count({tag["Key"]: tag["Value"] for tag in tags})


def save_tags(store: Store, space: str, tags: Tags) -> None:
    """Replace the tags of the table or stream that owns `space`."""
    if tags:
        store.put(_TAGS, space.encode(), msgpack.encode(tags))
    elif store.get(_TAGS, space.encode()):
        store.delete(_TAGS, space.encode())


def _find(store: Store, request: Json) -> tuple[str, Tags]:
    """The space of the request's resource, and its tags."""
    arn = parse_resource_arn(request["ResourceArn"])
    arn.check_account()
    arn.check_region()
    space = resource_space(store, arn)
    stored = store.get(_TAGS, space.encode())
    return space, msgpack.decode(stored, type=Tags) if stored else {}


def parse_resource_arn(resource: str) -> Arn:
    """The ARN of a table or a stream, which are the resources that take tags and policies."""
    if not resource.startswith("arn:"):
        raise invalid(f"ARNs must start with 'arn:': {resource}")
    arn = parse_arn(resource)
    if arn is None or arn.kind not in ("", "stream"):
        raise invalid(
            "Invalid resource arn provided, only table or stream is accepted. "
            f"Provided resource arn: {resource}"
        )
    return arn


def resource_space(store: Store, arn: Arn, named: str | None = None) -> str:
    """The space of the table or stream. It identifies the resource, since none is reused."""
    if not arn.kind:
        with suppress(ResourceNotFoundException):
            return load_table(store, arn.table).primary.space
    elif entry := find_stream(store, arn.table, arn.name):
        return entry.stream.space
    # The misspelling for a table is taken to be AWS's own (known only from emulators).
    named = named or f"{'ResourceArn' if arn.kind else 'ResourcArn'}: {arn.text}"
    raise ResourceNotFoundException(f"{NOT_FOUND}: {named} not found")


def _check_key(key: str) -> None:
    if not re.fullmatch(_KEY, key):
        raise ValidationException(f"The Tag Key provided is invalid, Key: {key}")
    if key.lower().startswith("aws:"):
        raise ValidationException(f"Tag Key cannot be prefixed with aws:, Key: {key}")


def _check_count(tags: Tags) -> Tags:
    if len(tags) > MAX_TAGS:
        raise ValidationException(
            "Number of Tags exceed the current limit for the provided ResourceArn"
        )
    return tags
