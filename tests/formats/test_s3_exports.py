import gzip
import json
import sys
from decimal import Decimal

import pytest

FOLDER = "AWSDynamoDB/0123-abcd"
SUMMARY = {"tableArn": "arn:aws:dynamodb:eu-west-1:000000000000:table/shop"}


def export(work, parts, summary=SUMMARY):
    entries = []
    for name, lines in parts.items():
        work.write(f"{FOLDER}/data/{name}", gzip.compress("\n".join(lines).encode()))
        entries.append({"itemCount": len(lines), "dataFileS3Key": f"prefix/{FOLDER}/data/{name}"})
    work.write(f"{FOLDER}/manifest-summary.json", summary)
    return manifest(work, entries)


def manifest(work, entries):
    return work.write(f"{FOLDER}/manifest-files.json", "\n".join(map(json.dumps, entries)))


def line(key):
    return json.dumps({"Item": {"id": {"N": str(key)}}})


@pytest.mark.parametrize("path", [".", "AWSDynamoDB", FOLDER, f"{FOLDER}/manifest-summary.json"])
def test_a_folder_is_read_by_its_manifest(work, path):
    export(work, {"a.json.gz": [], "b.json.gz": [line(1)], "c.ion.gz": ["{Item:{id:2.}}"]})
    work.write(f"{FOLDER}/data/stray.json", line(9))
    assert work.run(path, "--key", "id") == "Imported 2 items into the new table shop."
    assert work.rows("shop") == [{"id": 1}, {"id": 2}]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"dataFileS3Key": "../../secret.json"}, "outside the export's folder"),
        ({"dataFileS3Key": "data/link.json"}, "outside the export's folder"),
        ({"dataFileS3Key": "/etc/hostname"}, "is missing"),
        ({"dataFileS3Key": "data/a.json.gz", "itemCount": 2}, "1 item, but the manifest says 2"),
        ({}, "no dataFileS3Key"),
    ],
)
def test_a_manifest_must_match_the_folder(work, entry, message):
    export(work, {"a.json.gz": [line(1)]})
    (work.folder / FOLDER / "data/link.json").symlink_to(work.folder / "secret.json")
    work.write("secret.json", line(7))
    assert message in work.refused(manifest(work, [entry]), "--key", "id")


def test_an_incremental_export_is_refused(work):
    export(work, {}, SUMMARY | {"exportType": "INCREMENTAL_EXPORT"})
    assert "incremental export" in work.refused(FOLDER)
    assert "incremental export" in work.refusal("$ion_1_0 {Record:{Keys:{id:1.}}}")


def test_a_folder_without_a_manifest_is_refused(work):
    assert "no manifest-files.json" in work.refused(".")


def test_ion_has_every_type(work):
    digits = "1.2345678901234567890123456789012345678"
    (row,) = work.load(
        f'$ion_1_0 {{Item:{{\n id:6d2, exact:{digits}, long:"{"9" * 9000}", no:null,\n'
        'l:[true,{b:{{/w==}}}], ss:$dynamodb_SS::["a"], ns:$dynamodb_NS::[1.,2.5],\n'
        "bs:$dynamodb_BS::[{{AA==}}]}}"
    )
    assert row.pop("l")[0] is True
    assert row == {
        "id": 600,
        "exact": Decimal(digits),
        "long": "9" * 9000,
        "no": None,
        "ss": {"a"},
        "ns": {1, Decimal("2.5")},
        "bs": {b"\0"},
    }


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ("x:2020T", ", attribute 'x': DynamoDB has no type for an Ion timestamp"),
        ("x:$dynamodb_SS::[1.]", ", attribute 'x': $dynamodb_SS must be a list"),
        ("x:1,x:2", ", attribute 'x': it appears twice"),
        pytest.param("x:" + "9" * 5000, ": a number has far more digits", id="long number"),
        ("x:{", ": not valid Ion"),
    ],
)
def test_a_bad_ion_record_is_named(work, members, message):
    content = f"$ion_1_0 {{Item:{{id:1.}}}}\n$ion_1_0 {{Item:{{id:2.,{members}}}}}\n"
    assert f"data, line 2{message}" in work.refusal(content)


def test_ion_names_its_extra(work, monkeypatch):
    monkeypatch.delitem(sys.modules, "partiql.formats.ion_reader", raising=False)
    monkeypatch.setitem(sys.modules, "amazon.ion", None)
    assert "pip install amazon.ion" in work.refusal("$ion_1_0 {Item:{id:1.}}")
