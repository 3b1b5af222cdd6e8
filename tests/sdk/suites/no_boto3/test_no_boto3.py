import sys

sys.modules["boto3"] = None


def test_needs_none(partiql_db):
    assert partiql_db.table_names() == []


def test_needs_it(partiql_boto3):
    pass
