"""What a released version stored must open, whole, in every later one. Never edit the samples."""

import json

import msgspec
import pytest

from crashmatrix.config.matrix import load_matrix, requests_of
from crashmatrix.config.repros import load_repro
from crashmatrix.engine.pins import read_pins
from crashmatrix.model.results import CellResult
from crashmatrix.reports.merge import results_file
from crashmatrix.reports.runs import SCHEMA, Run, read_run
from crashmatrix.workflows.watch.workflow import WatchRequest, watch

from support import DATA, ROOT

FORMATS = DATA / "formats"


def holds(now, then):
    """Every stored value is still there. Fields may have been added since."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.parametrize("version", range(1, SCHEMA + 1))
@pytest.mark.parametrize("name", ["run.jsonl", "run.json"])
def test_stored_results_open_whole(version, name):
    stored = json.loads((FORMATS / f"{version}/run.json").read_text())["cells"]
    run = read_run(FORMATS / str(version) / name)
    assert run.complete
    assert len({cell.outcome for cell in run.cells}) >= 6
    assert holds(json.loads(msgspec.json.encode(run.cells)), stored)


def test_a_stored_repro_and_matrix_load():
    repro = load_repro(FORMATS / "1/repro")
    trigger, control = repro.cases
    assert (repro.default, repro.conda, repro.versions) == (
        False,
        ("zlib",),
        {"cython": ("3.0.12", "latest")},
    )
    assert (trigger.timeout, trigger.repeat, trigger.env) == (5, 3, {"A": "1", "B": "2"})
    assert (trigger.expect[0].frame, trigger.expect[0].flaky, trigger.child_crashes) == (
        "f",
        True,
        False,
    )
    assert (control.control, control.native, trigger.native[0].kind) == (True, (), "library")
    entries = load_matrix(FORMATS / "1/matrix.toml").sets["default"]
    assert [request.label for entry in entries for request in requests_of(entry, FORMATS)] == [
        "3.11.2-debug-container-source---with-lto",
        "3.11.2-debug-aarch64-container-source---with-lto",
        "3.11.2-debug-musl-container-source---with-lto",
        "python:3.12",
    ]


def test_stored_pins_open_whole():
    path = FORMATS / "1/pins.json"
    assert holds(json.loads(msgspec.json.encode(read_pins(path))), json.loads(path.read_text()))


def test_a_stored_watch_state_opens_whole_and_its_crash_is_no_news(tmp_path):
    stored = json.loads((FORMATS / "1/state.json").read_text())
    state, run = tmp_path / "state.json", tmp_path / "run.jsonl"
    state.write_text(json.dumps(stored))
    cells = msgspec.convert(stored["cells"], tuple[CellResult, ...])
    run.write_bytes(results_file(Run(cells=cells, complete=True)))
    told = []
    request = WatchRequest(runs=(run,), state=state, baseline=tmp_path / "none")
    assert (watch(request, told.append, note=print), told) == (0, [])
    assert holds(json.loads(state.read_text()), stored)


def test_the_committed_baseline_opens_and_is_as_expected():
    baseline = read_run(ROOT / "results/baseline.jsonl")
    assert baseline.complete
    assert {cell.verdict for cell in baseline.cells} == {"expected", "skipped"}
    assert {cell.outcome for cell in baseline.cells if cell.outcome.skipped} == {"unsupported"}
