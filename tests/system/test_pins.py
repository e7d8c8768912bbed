"""One run on many machines."""

import json

import pytest

from crashmatrix.config.selection import Selection
from crashmatrix.engine.pins import pin
from crashmatrix.environments.resolve import Resolver
from crashmatrix.model.cells import CellOptions, Choice
from crashmatrix.model.vocabulary import Outcome


@pytest.mark.parametrize(
    ("outcome", "cells"), [(Outcome.UNAVAILABLE, 1), (Outcome.ERROR, 2), (None, 2)]
)
def test_pins_leave_out_a_prerelease_only_if_there_is_none(
    services, project, monkeypatch, outcome, cells
):
    def resolve(self, request):
        return [
            Choice(request=request, outcome=outcome if request.python == "prerelease" else None)
        ]

    monkeypatch.setattr(Resolver, "resolve", resolve)
    matrix = project.write("matrix.toml", 'sets.default = [{ python = ["3.12", "prerelease"] }]')
    selection = Selection(paths=(project.write("a.py", ""),), matrix=matrix)
    _, pins = pin(services, selection, CellOptions())
    assert len(pins.cells) == cells


def test_a_shard_runs_what_was_newest_when_the_run_was_planned(project):
    project.write("repros/a/repro.py", "import six")
    project.write("repros/a/repro.toml", 'versions.six = ["latest"]')
    project.crashmatrix("list", "--python", "3.11", "--write-pins", "plan/pins.json", status=0)
    path = project.path / "plan/pins.json"
    pins = json.loads(path.read_text())
    ((choice,),), (ceiling,) = pins["choices"].values(), pins["ceilings"]
    assert choice["release"].startswith("3.11.")
    assert ceiling["constraints"][0].startswith("six<=1.")

    # As if newer ones had come out since.
    choice["release"], ceiling["constraints"] = "3.11.1", ["six<=1.15.0"]
    path.write_text(json.dumps(pins), encoding="utf-8-sig")
    cell = project.cell("--python", "3.11", "--pins", path, "--shard", "1/2", status=0)
    assert (cell["environment"]["python"], cell["packages"]) == ("3.11.1", {"six": "1.15.0"})
    assert cell["id"].startswith("a/default@3.11")

    choice["release"] = "3.11.999"
    path.write_text(json.dumps(pins))
    assert project.cell("--python", "3.11", "--pins", path, status=3)["outcome"] == "unavailable"
    for other in (["--python", "3.12"], ["--python", "3.11", "--env", "A=1"]):
        assert "same repros" in project.crashmatrix("run", *other, "--pins", path, status=2).stderr
    project.crashmatrix("run", "--pins", "repros/a/repro.py", status=2)


def test_the_planning_machine_needs_no_container_engine(project):
    project.write("a.py", "")
    arguments = ("list", "a.py", "--python", "3.11.1", "--container", "--write-pins", "pins.json")
    (cell,) = project.json(*arguments, env={"DOCKER_HOST": f"unix://{project.path}/none"})["cells"]
    assert (cell["release"], cell["problem"]) == ("3.11.1", None)
