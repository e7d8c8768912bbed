"""`crashmatrix stress` on a module with a fault for each mode, and on sound ones."""

import json
import shutil
import signal

import pytest

import crashmatrix

from support import DATA
from support.project import Project
from support.trees import snapshot

TESTS = """
    import pytest
    import crate

    @pytest.fixture
    def one():
        return crate.Crate(1)

    def test_bump(one):
        one.bump()
        assert one.first() >= 2

    def test_box():
        assert crate.box(lambda name: [name])

    @pytest.mark.parametrize("length", [8])
    def test_buffers(length):
        with pytest.raises(TypeError):
            crate.zeros(length)
        assert len(crate.zeros()) == len(crate.ones()) == length
        crate.insist()

    def test_broken():
        assert crate.limit() == 99
"""
BOUND_TESTS = """
    import with_cffi, with_cython, with_pybind11

    def test_cython():
        tally = with_cython.Tally("sheep")
        assert tally.add(1000) == {"label": "sheep", "total": 1000}
        assert list(tally) == [(1000, "1000")]
        assert with_cython.first_byte(b"abc") == 97

    def test_pybind11():
        shelf = with_pybind11.Shelf("top")
        assert shelf.add("first book") == ["first book"]
        assert shelf.name == "top"

    def test_cffi():
        assert with_cffi.lib.total([1000, 2000], 2) == 3000
"""
# Far more than is needed, so that a busy machine leaves nothing out.
OPTIONS = ("--python", "3.13", "--budget", "3000", "--timeout", "120")
SOURCE = (DATA / "stress/crate/crate.c").read_text()


def crate(folder, *, sound=False):
    shutil.copytree(DATA / "stress/crate", folder, dirs_exist_ok=True)
    project = Project(folder)
    project.write("tests/test_crate.py", TESTS)
    project.write("crate.c", ("#define SOUND\n" if sound else "") + SOURCE)
    return project


def line_of(mark):
    return SOURCE[: SOURCE.index(f"/* {mark} */")].count("\n") + 1


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    project = crate(tmp_path_factory.mktemp("faulty"))
    return project, project.json("stress", *OPTIONS, "--save", "repros", status=1)


def test_each_mode_finds_its_fault_once_with_its_line_and_a_script(faulty):
    findings = faulty[1]["findings"]
    assert sorted((found["mode"], found["outcome"]) for found in findings) == [
        ("allocation", "fail"),
        ("allocation", "segfault"),
        ("gc", "segfault"),
        ("lifecycle", "segfault"),
        ("threads", "segfault"),
        ("uninitialized", "segfault"),
    ]
    for found in findings:
        assert "import crate" in found["script"]
        assert "pytest" not in found["script"]
        assert found["is_porting_work"] == (found["mode"] == "threads")
        if found["outcome"] == "fail":
            assert found["signature"].startswith("fail: SystemError")
            assert found["allocation"]["line"] == line_of("no exception")
        elif found["mode"] in ("threads", "uninitialized"):
            assert found["location"]["function"] in ("crate_first", "crate_bump")
        else:
            assert found["location"]["line"] == line_of(found["mode"])
            assert found["location"] in found["frames"]
    (half_made,) = (found for found in findings if found["mode"] == "uninitialized")
    assert sorted(half_made["reached_by"]) == ["bump", "first"]


def test_saved_repros_crash_make_findings_known_and_pass_after_the_fix(faulty, tmp_path):
    project = Project(shutil.copytree(faulty[0].path, tmp_path / "moved"))

    def outcomes(status):
        cells = project.cells("--python", "3.13", "-k", "@3.13", status=status)
        return sorted(cell["outcome"] for cell in cells if not cell["control"])

    # The race needs a free-threaded build.
    assert outcomes(status=0) == ["fail", "pass", *["segfault"] * 4]
    said = project.crashmatrix("stress", *OPTIONS, "--mode", "gc", status=0).stdout
    assert said.startswith("Found no new fault in crate with gc.")
    assert "repros/collection-box_traverse" in said
    crate(project.path, sound=True)
    assert outcomes(status=1) == ["pass"] * 6


def test_the_sound_twin_has_no_finding_and_its_coverage_is_counted(tmp_path):
    project = crate(tmp_path, sound=True)
    before = snapshot(project.path)
    answer = crashmatrix.stress(project.path, python="3.13", budget=3000, timeout=120)
    assert (answer.findings, answer.answered) == ((), True)
    coverage = {entry.explorer: entry for entry in answer.coverage}
    assert not any(entry.hindrance or entry.left_out for entry in answer.coverage)
    assert coverage["allocation"].statuses == {"tried": 3, "failing": 1}
    assert coverage["allocation"].set_aside["deliberate"] == 1
    assert coverage["lifecycle"].statuses == {"tried": 4}
    assert coverage["uninitialized"].total == 2
    assert snapshot(project.path) == before


def test_sound_cython_pybind11_and_cffi_have_no_finding(project):
    shutil.copytree(DATA / "stress/bound", project.path, dirs_exist_ok=True)
    project.write("tests/test_bound.py", BOUND_TESTS)
    modes = [f"--mode={mode}" for mode in ("allocation", "uninitialized", "lifecycle", "gc")]
    answer = project.json("stress", *OPTIONS, *modes, status=0)
    assert answer["findings"] == []
    coverage = {entry["mode"]: entry for entry in answer["coverage"]}
    assert coverage["uninitialized"]["statuses"] == {"tried": 2}
    assert coverage["allocation"]["counts"]["points"] > 10


def test_a_mode_that_cannot_run_never_passes(tmp_path):
    project = crate(tmp_path, sound=True)
    for arguments, reason in (
        ((*OPTIONS, "--mode", "gc", "--", "-k", "nothing"), "no tests were found"),
        ((*OPTIONS, "--mode", "gc", "--", "-k", "broken"), "nothing could be tried"),
        (("--python", "3.12", "--mode", "threads"), "it needs a free-threaded Python"),
    ):
        said = project.crashmatrix("stress", *arguments, status=3).stdout
        assert said.startswith(f"Could not stress crate: {reason}")


def test_ctrl_c_gives_what_has_been_found(faulty):
    with faulty[0].start("stress", *OPTIONS, "--json") as process:
        assert any(line.startswith("so far: ") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        answer = json.loads(process.communicate()[0])
    assert (process.returncode, answer["answered"]) == (130, False)
    assert answer["findings"][0]["mode"] == "uninitialized"
    assert answer["coverage"][-1]["hindrance"] == "stopped"
