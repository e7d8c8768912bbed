"""A stranger's archive stays in its folder, and within its limits."""

import io
import tarfile

import pytest

from crashmatrix.model.errors import CellStopped
from crashmatrix.store import strangers_files


def unpacked(folder, files, links):
    with tarfile.open(folder / "a.tar.gz", "w:gz") as archive:
        for name, target in links.items():
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)
        for name in files:
            member = tarfile.TarInfo(name)
            member.size, member.mtime = 4, 1000
            archive.addfile(member, io.BytesIO(b"text"))
    (folder / "entry").mkdir()
    strangers_files.unpack(folder / "a.tar.gz", folder / "entry/a")
    return folder / "entry/a"


def test_links_that_lead_out_and_gits_folder_are_left_out(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    links = {"a/out": str(outside), "a/up": "..", "a/in": "setup.py", "a/through": str(outside)}
    tree = unpacked(tmp_path, ["a/setup.py", "a/.git/config", "a/through/file"], links)
    assert sorted(path.name for path in tree.iterdir()) == ["in", "setup.py", "through"]
    assert (tree / "in").stat().st_mtime == 1000
    assert not any(outside.iterdir())


@pytest.mark.parametrize(
    ("files", "reason"), [(["a/../../b"], "outside"), (["a/1", "a/2", "a/3"], "limit")]
)
def test_an_archive_that_breaks_the_rules_is_refused(tmp_path, monkeypatch, files, reason):
    monkeypatch.setattr(strangers_files, "MAX_TREE_BYTES", 10)
    with pytest.raises(CellStopped, match=reason):
        unpacked(tmp_path, files, {})
