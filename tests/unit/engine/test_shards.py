"""One run on many machines."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from crashmatrix.config.selection import Selection
from crashmatrix.engine.pins import Pins
from crashmatrix.engine.plan import plan
from crashmatrix.model.cells import CellOptions, Choice, cells_of
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import UsageError
from crashmatrix.model.machine import host_arch
from crashmatrix.model.repro import Case, Repro
from crashmatrix.model.shards import Shard
from crashmatrix.model.vocabulary import Arch
from crashmatrix.pytest_plugin import handover

CASES = (Case(name="bug", run=()), Case(name="control", run=(), control=True))


def cells_for(pairs):
    repros = {n: Repro(name=f"r{n}", path=Path("r"), cases=CASES, files={}) for n, _ in pairs}
    return [
        cell
        for number, patch in pairs
        for cell in cells_of(
            repros[number], Choice(request=EnvRequest(python=f"3.11.{patch}")), CellOptions()
        )
    ]


@settings(deadline=None, max_examples=50, database=None)
@given(st.sets(st.tuples(st.integers(0, 4), st.integers(0, 5))), st.integers(1, 8))
def test_shards_are_complete_disjoint_and_stable(pairs, count):
    cells = cells_for(pairs)
    shards = [Shard(index + 1, count) for index in range(count)]
    parts = [shard.take(cells) for shard in shards]
    assert sorted(cell.id for part in parts for cell in part) == sorted(cell.id for cell in cells)
    for shard, part in zip(shards, parts, strict=True):
        ids = {cell.id for cell in part}
        assert {cell.id for cell in shard.take(cells[::-1])} == ids
        assert all(control.id in ids for cell in part for control in cell.controls)
    if len(environments := {cell.choice for cell in cells}) >= count:
        assert sum(len({cell.choice for cell in part}) for part in parts) == len(environments)
        assert all(parts)


@pytest.mark.parametrize("text", ["0/2", "3/2", "1", "1/0", "a/b", "-1/2"])
def test_a_wrong_shard_is_refused(text):
    with pytest.raises(UsageError, match="is not I/N"):
        Shard.parse(text)


@pytest.fixture
def selection(project):
    matrix = project.write(
        "matrix.toml",
        """
        sets.default = [
            { python = "3.12" },
            { python = "3.12", arch = "aarch64" },
            { python = "3.13", arch = "x86_64" },
            { python = "3.14", exclude = [{ arch = "aarch64" }] },
        ]
        """,
    )
    return Selection(paths=(project.write("a.py", ""),), matrix=matrix)


def test_architectures_share_no_cell(selection):
    def labels(arch):
        cells = plan(
            replace(selection, for_arch=arch),
            CellOptions(),
            lambda r: [Choice(request=r)],
        )
        return [cell.choice.request.label for cell in cells]

    assert labels(Arch.X86_64) == ["3.12", "3.13", "3.14"]
    assert labels(Arch.AARCH64) == ["3.12-aarch64"]


def test_a_worker_of_another_architecture_keeps_the_controllers():
    pins = Pins(planned=0, choices={}, ceilings=(), cells=())
    rest = {"options": CellOptions(), "folder_names": [], "strict": False, "offline": False}
    given = handover.unpack(handover.pack(cells_for([(0, 1)]), pins=pins, **rest))
    assert given.cells()[0].choice.request.arch is None
    (other,) = set(Arch) - {host_arch()}
    assert replace(given, arch=other).cells()[0].choice.request.arch is other
