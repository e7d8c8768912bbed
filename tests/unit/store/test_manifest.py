"""Damage is noticed however soon it follows the making, and a tar file's rounding is none."""

import os
from contextlib import nullcontext

import pytest

from crashmatrix.store import manifest

SECOND = 1_700_000_000 * 10**9
MADE = SECOND + 100_000_000


def set_time(path, nanoseconds):
    os.utime(path, ns=(nanoseconds, nanoseconds))


@pytest.fixture
def entry(tmp_path):
    site = tmp_path / "lib/python3.11/site-packages"
    site.mkdir(parents=True)
    for number in range(100):
        (site / f"module{number}.so").write_text("code")
    for path in tmp_path.rglob("*"):
        set_time(path, MADE)
    files = manifest.survey(tmp_path)
    vital = manifest.vital_part(tmp_path, files)
    return site, lambda: (manifest.unchanged(tmp_path, vital), manifest.intact(tmp_path, files))


def test_a_file_added_in_the_same_second(entry):
    site, checks = entry
    (site / "sitecustomize.py").touch()
    set_time(site, MADE + 500_000_000)
    assert checks() == (False, False)


def test_a_file_rewritten_in_the_same_second_at_the_same_size(entry):
    site, checks = entry
    (site / "module7.so").write_text("junk")
    set_time(site / "module7.so", MADE + 500_000_000)
    assert checks() == (False, False)


def test_times_cut_to_whole_seconds(entry, tmp_path):
    for path in tmp_path.rglob("*"):
        set_time(path, SECOND)
    assert entry[1]() == (True, True)


def test_bytecode_that_is_renamed_during_the_check(entry, monkeypatch):
    site, checks = entry
    (site / "__pycache__").mkdir()
    (draft := site / "__pycache__/a.pyc.1234").touch()
    scandir = os.scandir

    def list_then_rename(folder):
        items = list(scandir(folder))
        if folder.endswith("__pycache__"):
            draft.rename(draft.with_suffix(""))
        return nullcontext(items)

    monkeypatch.setattr(os, "scandir", list_then_rename)
    assert checks()[1]
    monkeypatch.undo()
