"""The tags and the resource policy of a table or a stream. A policy is kept, but not enforced.

Both are stored under the name of the resource's space. No space is reused, so a table that is
dropped and made again starts without them. The checks of a policy and its normal form are those
that the ack-api-quirks catalogue recorded.
"""

import re
from contextlib import suppress
from typing import Any

from msgspec import DecodeError, Struct, json, msgpack

from partiql.engine import errors
from partiql.engine.dynamodb.settings import is_waiting
from partiql.engine.dynamodb.shapes import first_repeat
from partiql.engine.errors import ResourceNotFoundException, ValidationException, invalid
from partiql.engine.limits import MAX_POLICY_BYTES, MAX_TAGS
from partiql.engine.storage.store import Store
from partiql.engine.tables.arns import Arn, parse_arn
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import NOT_FOUND, load_table
from partiql.engine.tables.stream_log import find_stream
from partiql.engine.values.model import Json
from partiql.engine.values.validation import text_size

Tags = dict[str, str]

_TAGS, _POLICIES = "tags", "policies"
_KEY, _VALUE = r"[\w\s+=.:/@-]{1,128}", r"[\w\s+=.:/@-]{0,256}"
_NO_POLICY = "Resource-based policy not found for the provided ResourceArn: "
_VERSIONS = ("2008-10-17", "2012-10-17")
_DOCUMENT_ORDER = ("Version", "Id", "Statement")
_STATEMENT_ORDER = (
    *("Sid", "Effect", "Principal", "NotPrincipal", "Action", "NotAction"),
    *("Resource", "NotResource", "Condition"),
)


def attach(backend: LocalBackend, space: str, tags: Tags, policy: str | None) -> None:
    """Give a new table the checked tags and policy of its CreateTable request."""
    _save(backend.store, _TAGS, space, tags)
    if policy:
        _save_policy(backend, space, policy)


def detach(store: Store, space: str) -> None:
    """Forget the tags and the policy of a table or a stream that is being removed."""
    for kind in (_TAGS, _POLICIES):
        _save(store, kind, space, None)


def _save(store: Store, kind: str, space: str, content: object) -> None:
    if content:
        store.put(kind, space.encode(), msgpack.encode(content))
    elif store.get(kind, space.encode()):
        store.delete(kind, space.encode())


def _parse_resource(resource: str) -> Arn:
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


def _space_of(store: Store, arn: Arn, named: str | None = None) -> str:
    """The space of the table or stream. `named` is what to call it if there is none."""
    if not arn.kind:
        with suppress(ResourceNotFoundException):
            return load_table(store, arn.table).primary.space
    elif entry := find_stream(store, arn.table, arn.name):
        return entry.stream.space
    # The misspelling for a table is taken to be AWS's own (known only from emulators).
    named = named or f"{'ResourceArn' if arn.kind else 'ResourcArn'}: {arn.text}"
    raise ResourceNotFoundException(f"{NOT_FOUND}: {named} not found")


# Tags


def tag_resource(backend: LocalBackend, request: Json) -> Json:
    space, tags = _find_tags(backend.store, request)
    if not request["Tags"]:
        raise ValidationException("Atleast one Tag needs to be provided as Input.")
    _save(backend.store, _TAGS, space, _check_count(tags | check_tags(request["Tags"])))
    return {}


def untag_resource(backend: LocalBackend, request: Json) -> Json:
    space, tags = _find_tags(backend.store, request)
    if not request["TagKeys"]:
        raise ValidationException("Atleast one Tag Key needs to be provided as Input.")
    for key in request["TagKeys"]:
        _check_key(key)
        tags.pop(key, None)
    _save(backend.store, _TAGS, space, tags)
    return {}


def list_tags_of_resource(backend: LocalBackend, request: Json) -> Json:
    _, tags = _find_tags(backend.store, request)
    if "NextToken" in request:
        raise invalid("Invalid NextToken: all tags come in one page")
    return {"Tags": [{"Key": key, "Value": value} for key, value in tags.items()]}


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


def _find_tags(store: Store, request: Json) -> tuple[str, Tags]:
    """The space of the request's resource, and its tags."""
    arn = _parse_resource(request["ResourceArn"])
    arn.check_account()
    arn.check_region()
    space = _space_of(store, arn)
    stored = store.get(_TAGS, space.encode())
    return space, msgpack.decode(stored, type=Tags) if stored else {}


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


# Policies


class _Policy(Struct, frozen=True):
    document: str
    revision: int
    """The time of the change, in epoch milliseconds."""
    previous: "_Policy | None" = None
    """What a read gives while the change is pending: on AWS reads lag by 1 to 3 seconds."""


def put_resource_policy(backend: LocalBackend, request: Json) -> Json:
    arn, document = _check_arn(request), check_policy(request["Policy"])
    space, policy = _find_policy(backend.store, arn, request)
    if policy is None or policy.document != document:
        _check_settled(backend, policy, arn)
        policy = _save_policy(backend, space, document, policy)
    return {"RevisionId": str(policy.revision)}


def get_resource_policy(backend: LocalBackend, request: Json) -> Json:
    _, policy = _find_policy(backend.store, arn := _check_arn(request), request)
    if policy and is_waiting(backend, policy.revision / 1000):
        policy = policy.previous
    if policy is None:
        raise errors.PolicyNotFoundException(_NO_POLICY + arn.text)
    return {"Policy": policy.document, "RevisionId": str(policy.revision)}


def delete_resource_policy(backend: LocalBackend, request: Json) -> Json:
    space, policy = _find_policy(backend.store, arn := _check_arn(request), request)
    _check_settled(backend, policy, arn)
    _save(backend.store, _POLICIES, space, None)
    return {"RevisionId": str(policy.revision)} if policy else {}


def _save_policy(
    backend: LocalBackend, space: str, document: str, old: _Policy | None = None
) -> _Policy:
    """Give the table or stream that owns `space` a checked policy in place of `old`."""
    revision = max(int(backend.clock.now() * 1000), old.revision + 1 if old else 0)
    policy = _Policy(document, revision, old and _Policy(old.document, old.revision))
    _save(backend.store, _POLICIES, space, policy)
    return policy


def check_policy(written: str) -> str:
    """The document as AWS gives it back: compact, in a fixed order, and with short forms."""
    if text_size(written) > MAX_POLICY_BYTES:
        raise invalid(f"Maximum policy size of {MAX_POLICY_BYTES} bytes exceeded")
    try:
        document = _in_order(json.decode(written), _DOCUMENT_ORDER, Version=_VERSIONS[0])
        if document["Version"] not in _VERSIONS:
            raise _malformed(f"Version must be {' or '.join(_VERSIONS)}")
        statements = document.get("Statement")
        if not statements:
            raise _malformed("Missing required field Statement")
        statements = statements if isinstance(statements, list) else [statements]
        document["Statement"] = statements = list(map(_statement, statements))
        if first_repeat(each["Sid"] for each in statements if each.get("Sid")):
            raise _malformed("The Statement Ids in the policy are not unique")
        return json.encode(document).decode()
    except (DecodeError, RecursionError):
        raise _malformed("This policy contains invalid Json") from None


def _statement(written: Any) -> Json:
    statement = _in_order(written, _STATEMENT_ORDER)
    if statement.get("Effect") not in ("Allow", "Deny"):
        raise _malformed("Effect must be Allow or Deny")
    if not isinstance(statement.get("Sid", ""), str):
        raise _malformed("Sid must be a string")
    for field in ("Principal", "Action", "Resource"):
        if len(given := statement.keys() & {field, f"Not{field}"}) != 1:
            raise _malformed(f"A statement needs exactly one of {field} and Not{field}")
        (name,) = given
        statement[name] = (_principal if field == "Principal" else _texts)(statement[name])
    principal = statement.get("Principal", {})
    is_public = principal == "*" or "*" in _as_list(principal.get("AWS", []))
    if is_public and statement["Effect"] == "Allow" and not statement.get("Condition"):
        raise invalid("Resource-based policy grants unbounded access to everyone")
    return statement


def _principal(written: Any) -> Any:
    if written == "*":
        return written
    if not isinstance(written, dict) or not written:
        raise _malformed('A principal must be "*" or a map, such as {"AWS": "123456789012"}')
    principal = {kind: _texts(names) for kind, names in written.items()}
    if "AWS" in principal:
        names = _as_list(principal["AWS"])
        principal["AWS"] = _texts(
            [re.sub(r"\A[0-9]{12}\Z", r"arn:aws:iam::\g<0>:root", n) for n in names]
        )
    return principal


def _texts(written: Any) -> Any:
    """A list of one text becomes that text, as AWS gives it back."""
    texts = _as_list(written)
    if not texts or not all(isinstance(each, str) for each in texts):
        raise _malformed("A principal, action or resource must be a string or a list of strings")
    return texts if len(texts) > 1 else texts[0]


def _as_list(written: Any) -> list[Any]:
    return written if isinstance(written, list) else [written]


def _in_order(written: Any, order: tuple[str, ...], **defaults: str) -> Json:
    if not isinstance(written, dict):
        raise _malformed("A policy and each of its statements must be a JSON object")
    for name in written.keys() - order:
        raise _malformed(f"Unknown field {name}")
    fields = defaults | written
    return {name: fields[name] for name in order if name in fields}


def _malformed(fault: str) -> ValidationException:
    return invalid(f"Invalid policy document: {fault}")


def _check_arn(request: Json) -> Arn:
    """Unlike for tags, another account's ARN is invalid rather than denied."""
    resource = request["ResourceArn"]
    if resource.startswith("arn:") and not parse_arn(resource):
        raise invalid(f"Invalid resource Arn: {resource}")
    if not (arn := _parse_resource(resource)).is_ours:
        raise invalid(f"The resource must be in the caller's own account and region: {resource}")
    return arn


def _find_policy(store: Store, arn: Arn, request: Json) -> tuple[str, _Policy | None]:
    """The resource's space, and its policy, which must be of the expected revision."""
    space = _space_of(store, arn, None if arn.kind else f"Table: {arn.table}")
    stored = store.get(_POLICIES, space.encode())
    policy = msgpack.decode(stored, type=_Policy) if stored else None
    revision = str(policy.revision) if policy else "NO_POLICY"
    if (expected := request.get("ExpectedRevisionId", revision)) != revision:
        actual = f"table {arn.table} has no associated policy"
        if policy:
            actual = f"the policy associated to target table {arn.table} has revision id {revision}"
        raise errors.PolicyNotFoundException(
            f"{_NO_POLICY}Requested update for policy with revision id {expected}, but {actual}."
        )
    return space, policy


def _check_settled(backend: LocalBackend, policy: _Policy | None, arn: Arn) -> None:
    """AWS refuses a second change within 15 seconds."""
    if policy and is_waiting(backend, policy.revision / 1000):
        raise errors.ResourceInUseException(
            f"Attempt to change a resource which is still in use: the policy of {arn.text} is "
            "still being updated"
        )
