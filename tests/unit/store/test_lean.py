"""Sharing, bytecode and placeholders, on files made here."""

import json
import marshal
import os
import py_compile

import pytest

from crashmatrix.store.lean import debug_sections, shared_files
from crashmatrix.store.lean.placeholders import Placeholders
from crashmatrix.store.lean.shared_files import slim


def prefix_with_module(project, name, source="answer = 42\n", built_in=""):
    module = project.write(f"{name}/lib/m.py", source)
    os.utime(module, (moment := 10**9 + 10 * ord(name), moment))
    compiled = project.path / f"{name}/lib/__pycache__/m.cpython-311.pyc"
    by_time = py_compile.PycInvalidationMode.TIMESTAMP
    py_compile.compile(module, compiled, f"{built_in}lib/m.py", invalidation_mode=by_time)
    return module, compiled


def is_current(module, compiled):
    return int.from_bytes(compiled.read_bytes()[8:12], "little") == module.stat().st_mtime


def test_the_same_source_and_its_bytecode_are_kept_once(project):
    first, second = (prefix_with_module(project, name) for name in "ab")
    other = prefix_with_module(project, "c", "answer = 43\n")
    for name in "abc":
        slim(project.path, project.path / name)
    assert [a.samefile(b) for a, b in zip(first * 2, second + other, strict=True)] == [1, 1, 0, 0]
    assert is_current(*first)
    assert is_current(*other)


def test_a_file_too_large_for_memory_is_shared_too(project, monkeypatch):
    monkeypatch.setattr(shared_files, "_LARGEST", 10)
    download = project.write("download", content := os.urandom(10**6))
    for name in "ab":
        (project.path / name).mkdir()
        os.link(download, project.path / name / "large")
        shared_files.share(project.path, project.path / name)
    assert (project.path / "a/large").samefile(project.path / "b/large")
    assert (project.path / "a/large").read_bytes() == content
    assert download.stat().st_nlink == 1


def test_bytecode_loses_the_path_of_its_build(project):
    build = "/home/conda/feedstock_root/" + "_placehold" * 30 + "/"
    _, compiled = prefix_with_module(project, "a", "def f(): return 42\n", build)
    slim(project.path, project.path / "a")
    exec(marshal.loads(compiled.read_bytes()[16:]), names := {})
    assert (names["f"](), names["f"].__code__.co_filename) == (42, "lib/m.py")


def test_stale_bytecode_stays_stale(project):
    module, compiled = prefix_with_module(project, "a")
    module.write_text("answer = 43\n")
    slim(project.path, project.path / "a")
    assert not is_current(module, compiled)


def test_damage_is_not_handed_on(project):
    first, second = (project.write(f"{name}/file", "whole") for name in "ab")
    slim(project.path, first.parent)
    made = first.stat().st_mtime
    first.write_text("wrong")
    os.utime(first, (made, made))
    slim(project.path, second.parent)
    assert second.read_text() == "whole"


@pytest.mark.parametrize(
    ("mode", "before", "after"),
    [
        ("binary", b"/placeholder/a:/placeholder/b\0c\0", b"/x y/a:/x y/b" + bytes(17) + b"c\0"),
        ("text", b"#!/placeholder/bin/python\n'/placeholder'", b"#!/usr/bin/env python\n'/x y'"),
    ],
)
def test_placeholders(project, mode, before, after):
    listed = {"_path": "f", "prefix_placeholder": "/placeholder", "file_mode": mode}
    project.write("info/paths.json", json.dumps({"paths": [listed]}))
    (placeholders := Placeholders("/x y")).read(project.path)
    placeholders.fill("f", content := bytearray(before))
    assert content == after


@pytest.mark.parametrize("content", [b"", b"\x7fELF\x02\x01", b"\x7fELF\x02\x01" + b"\x03\0" * 900])
def test_what_only_looks_like_a_program_is_left_alone(content):
    assert not debug_sections.compress(copy := bytearray(content))
    assert copy == content
