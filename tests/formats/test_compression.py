import io
import os
import tarfile
import zipfile
from importlib import import_module

import pytest

from partiql.formats.files import COMPRESSORS
from partiql.shell.transfer import run_export
from tests.formats.test_scanning import rows


def zipped(files):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return out.getvalue()


def packed(suffix, content):
    if suffix == ".zip":
        return zipped({"in/": b"", "in/a": content, "__MACOSX/in/._a": b"\0"})
    return import_module(COMPRESSORS[suffix]).compress(content)


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_packed_file_is_read_within_the_same_limits(work, suffix):
    whole = packed(suffix, "id,name\n1,Añn\n".encode())
    work.run(work.write(f"people.csv{suffix}", whole), "--key", "id")
    assert work.rows("people") == rows(f"people.csv{suffix}") == [{"id": 1, "name": "Añn"}]
    assert "damaged or cut short" in work.refusal(whole[:-9])
    assert "unpack it first" in work.refusal(packed(suffix, bytes(5_000_000)))


@pytest.mark.parametrize("suffix", sorted(COMPRESSORS.keys() - {".zip"}))
def test_an_export_is_packed_as_its_name_says(work, suffix):
    work.load("id\n1\n")
    run_export(work.db, ["data", f"out.csv{suffix}"])
    content = (work.folder / f"out.csv{suffix}").read_bytes()
    assert import_module(COMPRESSORS[suffix]).decompress(content) == b"id\n1\n"


def test_what_is_not_read_is_named(work):
    assert "holds 'a', 'b'; unzip it" in work.refusal(zipped({"a": "id\n1", "b": "id\n2"}))
    assert "Avro files" in work.refusal(b"Obj\x01\xff")
    work.write("a.csv", "id\n1\n")
    with tarfile.open("all.tgz", "w:gz") as archive:
        archive.add("a.csv")
    os.remove("a.csv")
    assert "tar files" in work.refused("all.tgz")
