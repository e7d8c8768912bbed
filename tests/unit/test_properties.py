"""Seeded properties of planning, sharding, the results file and the crash parser."""

import signal
from pathlib import Path

import msgspec
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from crashmatrix.engine.classify.outcome import classify, read_signal
from crashmatrix.engine.classify.python_stack import python_stack
from crashmatrix.engine.classify.signature import signature
from crashmatrix.engine.sampler import interleaved
from crashmatrix.model.cells import CellOptions, Choice, cells_of
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.jobs import JobReport
from crashmatrix.model.repro import Case, Repro
from crashmatrix.model.results import CellResult, Frame
from crashmatrix.model.vocabulary import Build, Outcome, Verdict
from crashmatrix.reports import runs
from crashmatrix.reports.recording import RunWriter

from support import DATA

seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
names = st.text("abc-", min_size=1, max_size=3)
requests = st.builds(
    EnvRequest,
    python=st.sampled_from(["3.9", "3.11.1", "3.11.2", "3.13t"]),
    build=st.sampled_from([None, Build.DEBUG]),
    container=st.booleans(),
)


@st.composite
def plans(draw):
    """Cells, and how many there should be."""
    choices = [Choice(request=r) for r in draw(st.lists(requests, min_size=1, unique=True))]
    cells, wanted = [], 0
    for name in draw(st.lists(names, min_size=1, max_size=3, unique=True)):
        case_names = draw(st.lists(names, min_size=1, max_size=3, unique=True))
        cases = tuple(Case(name=n, run=("x",), control=draw(st.booleans())) for n in case_names)
        versions = ("1.0", "2.0", "latest")[: draw(st.integers(1, 3))]
        axes = {"a": versions, "b": versions[:2]}
        repro = Repro(name=name, path=Path(name), cases=cases, files={}, versions=axes)
        cells += [cell for choice in choices for cell in cells_of(repro, choice, CellOptions())]
        wanted += len(choices) * len(cases) * len(versions) * len(versions[:2])
    return cells, wanted


@seeded
@given(plans())
def test_a_plan_is_the_whole_product_with_an_id_for_each_cell(plan):
    cells, wanted = plan
    assert len({cell.id for cell in cells}) == len(cells) == wanted
    order = [cell.id for cell in interleaved(cells, 2)]
    assert sorted(order) == sorted(cell.id for cell in cells)
    assert all(
        order.index(c.id) < order.index(cell.id) for cell in cells[:20] for c in cell.controls
    )


frames = st.builds(Frame, function=st.none() | st.text(), line=st.none() | st.integers(1, 10**6))
results = st.builds(
    CellResult,
    id=st.text(),
    repro=names,
    case=names,
    request=requests,
    outcome=st.sampled_from(Outcome),
    verdict=st.sampled_from(Verdict),
    counts=st.dictionaries(st.sampled_from(Outcome), st.integers(1, 99)),
    frames=st.lists(frames, max_size=2).map(tuple),
    stderr=st.text() | st.sampled_from(['\n{"end":', "\u2028\r\x85\0"]),
)


@settings(seeded, max_examples=30)
@given(st.lists(results, max_size=4, unique_by=lambda cell: cell.id), st.data())
def test_results_survive_both_formats_and_a_cut(tmp_path, cells, data):
    writer = RunWriter(tmp_path, header := runs.new_header(), "run")
    for cell in cells:
        writer.add(cell)
    writer.finish()
    document = tmp_path / "run.json"
    whole = runs.Run(**msgspec.structs.asdict(header), cells=tuple(cells), complete=True)
    document.write_bytes(b"".join(runs.document_chunks(writer.path, whole)))
    assert runs.read_run(writer.path) == runs.read_run(document) == whole

    content = writer.path.read_bytes()
    kept = content[: data.draw(st.integers(content.index(b"\n"), len(content) - 2))]
    writer.path.write_bytes(kept)
    finished = sum(line + b"\n" in content for line in kept.split(b"\n")[1:] if line[-1:] == b"}")
    assert runs.read_run(writer.path) == msgspec.structs.replace(
        whole, cells=tuple(cells[:finished]), complete=False
    )


LOGS = [path.read_text() for path in sorted(DATA.glob("logs/*.log"))]
noise = st.lists(st.text() | st.sampled_from(LOGS)).map("\n".join)


@seeded
@given(noise, noise, st.integers(0, 255), st.sampled_from(signal.Signals))
def test_text_alone_never_makes_or_hides_a_crash(stdout, stderr, status, number):
    exited = classify(JobReport(exit_code=status, stdout=stdout, stderr=stderr))
    assert exited.outcome is (Outcome.FAIL if status else Outcome.PASS)
    killed = classify(JobReport(signal=number, stdout=stdout, stderr=stderr))
    assert killed.outcome.crashed
    assert (killed.outcome is Outcome.SEGFAULT) == (number in (signal.SIGSEGV, signal.SIGBUS))
    assert "\n" not in signature(killed.outcome, killed.message, signal=killed.signal)
    assert all(frame.function is not None for frame in python_stack(stderr) or ())


@seeded
@given(
    st.text(), st.from_regex(r"[a-z!(][a-z =&>()_-]*[a-z)]", fullmatch=True), st.integers(1, 9999)
)
def test_an_assertion_reads_the_same_on_both_libcs_after_any_output(before, expression, line):
    glibc = f"{before}\npython: a/b.c:{line}: f: Assertion `{expression}' failed.\n"
    musl = f"{before}\nAssertion failed: {expression} (a/b.c: f: {line})\n"
    for text in (glibc, musl):
        assert read_signal(signal.SIGABRT, text) == (Outcome.ASSERT, expression)
