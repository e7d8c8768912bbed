"""Planning a run of several published packages."""

from pathlib import Path

import pytest

from crashmatrix.config.suites import suite_case
from crashmatrix.engine.plan import plan
from crashmatrix.model.cells import Choice
from crashmatrix.model.errors import UsageError
from crashmatrix.model.repro import Repro, Suite
from crashmatrix.model.shards import Shard
from crashmatrix.workflows.run import RunRequest

BOTH = '[[sets.default]]\npython = "3.13"\npackages = ["Kiln", "clay"]\n'


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def planned(matrix, **options):
    Path("matrix.toml").write_text(matrix)
    request = RunRequest.of(options)
    repros = []
    for name in request.selection.suite.packages:
        case = suite_case(Suite(project="", published=name), request.selection.suite)
        repros.append(Repro(name=name, path=Path(name), cases=(case,), files={}))

    def resolve(wanted):
        return [Choice(request=wanted, release=wanted.python.rstrip("t") + ".1")]

    return plan(request.selection, request.options, resolve, repros)


def pythons_of(cells, package):
    return [cell.choice.request.python for cell in cells if cell.repro.name == package]


@pytest.mark.parametrize(
    ("named", "run"),
    [
        ([], ["3.12", "3.13"]),
        (["3.14t"], ["3.13t", "3.14t"]),
        (["3.13t"], ["3.13", "3.13t"]),
        (["3.7"], ["3.7"]),
        (["3.11", "3.14"], ["3.11", "3.14"]),
    ],
)
def test_a_single_python_gets_a_baseline(named, run):
    assert pythons_of(planned(BOTH, python=named), "kiln") == run


def test_an_entry_runs_its_own_packages_and_a_shard_has_whole_packages():
    cells = planned(BOTH + '[[sets.default]]\npython = "3.14"\npackages = "kiln"')
    first, second = (Shard(index, 2).take(cells) for index in (1, 2))
    assert (pythons_of(first, "kiln"), pythons_of(second, "clay")) == (["3.13", "3.14"], ["3.13"])


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (BOTH + '[[sets.default]]\npython = "3.14"', "only some of the selected entries"),
        (BOTH + 'repros = "*"', "either `repros` or `packages`"),
        (BOTH.replace("clay", "./clay"), r"sets.default\[0\]: packages: './clay' names no package"),
    ],
)
def test_a_set_that_run_cannot_use(matrix, message):
    with pytest.raises(UsageError, match=message):
        planned(matrix)
