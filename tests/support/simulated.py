"""A sampler whose runs end as a function says, for searches that need no world of releases."""

from pathlib import Path

from msgspec.structs import replace

from crashmatrix.engine.classify.signature import signature_of
from crashmatrix.engine.execute.one_run import described
from crashmatrix.engine.execute.prepare import Prepared
from crashmatrix.engine.ledger import Execution
from crashmatrix.engine.sampler import Sampler
from crashmatrix.model.cells import Cell, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.progress import Progress
from crashmatrix.model.repro import Case, Repro

from support.world import ENDINGS

CELL = Cell(
    repro=Repro(name="app", path=Path("/app"), cases=(), files={}),
    case=Case(name="default", run=("repro.py",)),
    choice=Choice(request=EnvRequest(python="3.12.0"), provider="conda-forge", release="3.12.0"),
)


def result_of(cell, ending):
    """`ending` is a name in `ENDINGS`, or the fields of a result."""
    fields = ENDINGS[ending] if isinstance(ending, str) else ending
    result = replace(described(cell, Prepared()), **fields)
    return replace(result, signature=signature_of(result))


def sampler_with(ending_of):
    """Return a sampler in which each run of a cell ends as `ending_of(cell)` says."""
    return Sampler(lambda cell, _: [Execution(result=result_of(cell, ending_of(cell)))], Progress())
