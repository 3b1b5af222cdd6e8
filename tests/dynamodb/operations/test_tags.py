# Messages stay whole, so that they can be searched for.
# ruff: noqa: E501

import pytest

import partiql
from tests.dynamodb.builders import ARN, INV, refusal, stream, table

SHED = f"{ARN}shed"


def tags(*pairs):
    return [{"Key": key, "Value": value} for key, value in pairs]


def listed(db, arn=SHED):
    return db.list_tags_of_resource(ResourceArn=arn)["Tags"]


def test_tags_are_added_overwritten_and_removed(db):
    db.create_table(**table(Tags=tags(("a", "1"), ("b", "2"))))
    db.tag_resource(ResourceArn=SHED, Tags=tags(("a", ""), ("größe", "x y")))
    db.untag_resource(ResourceArn=SHED, TagKeys=["b", "absent"])
    assert listed(db) == tags(("a", ""), ("größe", "x y"))
    db.delete_table(TableName="shed")
    db.create_table(**table())
    assert listed(db) == []


def test_a_stream_has_its_own_tags(db):
    created = db.create_table(**table(StreamSpecification=stream("KEYS_ONLY")))
    arn = created["TableDescription"]["LatestStreamArn"]
    db.tag_resource(ResourceArn=arn, Tags=tags(("a", "1")))
    assert (listed(db, arn), listed(db)) == (tags(("a", "1")), [])


FOREIGN = "arn:aws:dynamodb:eu-west-2:000000000000:table/gone"
# fmt: off
REFUSED = [
    ({"ResourceArn": "shed"}, f"{INV}ARNs must start with 'arn:': shed"),
    ({"ResourceArn": f"{SHED}/index/idx"}, f"{INV}Invalid resource arn provided, only table or stream is accepted. Provided resource arn: {SHED}/index/idx"),
    ({"ResourceArn": FOREIGN}, f"AccessDeniedException: Access is denied: {FOREIGN} is in another account"),
    ({"ResourceArn": f"{ARN}gone"}, f"ResourceNotFoundException: Requested resource not found: ResourcArn: {ARN}gone not found"),
    ({"Tags": []}, "Atleast one Tag needs to be provided as Input."),
    ({"TagKeys": []}, "Atleast one Tag Key needs to be provided as Input."),
    ({"TagKeys": ["old", "k!"]}, "The Tag Key provided is invalid, Key: k!"),
    ({"Tags": tags(("k" * 129, ""))}, f"The Tag Key provided is invalid, Key: {'k' * 129}"),
    ({"Tags": tags(("k", "v" * 257))}, f"The Tag Value provided is invalid, Value: {'v' * 257}"),
    ({"Tags": tags(("k", "1"), ("k", "2"))}, "Duplicate Tag Keys provided as input: Duplicate Tag Key found k"),
    ({"Tags": tags(*((f"k{n}", "") for n in range(50)))}, "Number of Tags exceed the current limit for the provided ResourceArn"),
]
# fmt: on


@pytest.mark.parametrize(("members", "message"), REFUSED, ids=lambda part: str(part)[:30])
def test_refusal_leaves_the_tags(members, message):
    db = partiql.connect()
    db.create_table(**table(Tags=tags(("old", ""))))
    request = {"ResourceArn": SHED} | members
    if "TagKeys" in members:
        assert refusal(db.untag_resource, **request) == message
    else:
        assert refusal(db.tag_resource, **{"Tags": tags(("k", "v"))} | request) == message
    assert listed(db) == tags(("old", ""))
