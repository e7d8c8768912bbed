"""Results made up for the tests of reports and diffs, and text that tries to be more than text."""

from msgspec.structs import replace

from crashmatrix.engine.classify.signature import signature_of
from crashmatrix.engine.tally import Tally
from crashmatrix.model.environment import Environment, EnvRequest
from crashmatrix.model.repro import Case
from crashmatrix.model.results import CellResult, Frame
from crashmatrix.model.vocabulary import Arch, Build, Libc, Outcome, Verdict
from crashmatrix.reports.runs import Run
from crashmatrix.reports.upgrade import upgraded

HOSTILE = (
    "<script>window.hacked = 1</script><img src=x onerror='window.hacked = 1'></pre></details>\n"
    "```\n````\n~~~\n# heading\n@octocat #1 [link](http://127.0.0.1/) | bar \\| `tick\n"
    "[bold red]rich[/] [/nothing] :smile: \x1b[31mred\x1b[0m \x1b]0;title\x07 \x00 \ufffe \u202e\n"
    "::error::a\n  ::stop-commands::b\r::warning::c ##[error]d ]]> <!-- &amp; {{ 7 * 7 }}\n"
    "[[ATTACHMENT|notes.txt]] the end"
)


def cell(outcome="pass", python="3.12", ran=None, *, repro="bug", case="default", stack=(), **more):
    """`python` is what was asked for and `ran` the release; `stack` names native functions."""
    outcome = Outcome(outcome)
    request = more.pop("request", EnvRequest(python=python))
    ran = ran or python.removesuffix("t") + ".4" * (python.count(".") == 1)
    environment = Environment(
        python=ran,
        free_threaded=python.endswith("t"),
        build=request.build or Build.RELEASE,
        libc=Libc.GLIBC,
        arch=Arch.X86_64,
        provider="conda-forge",
        runtime="host",
        emulated=False,
    )
    passed = Verdict.EXPECTED if outcome is Outcome.PASS else Verdict.BROKEN
    fields = {
        "id": f"{repro}/{case}@{request.label}",
        "environment": None if outcome.skipped else environment,
        "counts": {} if outcome.skipped else {outcome: 1},
        "verdict": Verdict.SKIPPED if outcome.skipped else passed,
        "frames": tuple(Frame(function=name, module="extension.so") for name in stack),
        "path": "bug.py",
        "rerun": f"crashmatrix run bug.py --python {ran}{'t' * environment.free_threaded}",
    } | more
    fields["counts"] = {Outcome(name): count for name, count in fields["counts"].items()}
    fields["verdict"] = Verdict(fields["verdict"])
    result = CellResult(repro=repro, case=case, request=request, outcome=outcome, **fields)
    # As if read from a file, which derives `rerun_arguments` from the command.
    result = upgraded(result)
    return replace(result, signature=more.get("signature") or signature_of(result))


def run_of(*cells, complete=True, **header):
    return Run(**header, cells=cells, complete=complete)


def hostile_cells():
    """HOSTILE wherever a repro, a program or a tool can put text."""
    said = {"message": HOSTILE, "stdout": HOSTILE, "stderr": HOSTILE, "notes": (HOSTILE,)}
    return (
        cell("abort", repro=HOSTILE, case=HOSTILE, stack=[HOSTILE], rerun=HOSTILE, **said),
        cell("fail", request=EnvRequest(image=HOSTILE), packages={HOSTILE: HOSTILE}, **said),
        cell("error", "3.13", **said),
    )


def many_cells(repros, releases):
    return [
        cell("segfault" if patch % 7 == 0 else "pass", f"3.11.{patch}", repro=f"bug-{number}")
        for number in range(repros)
        for patch in range(releases)
    ]


def every_release(repro, failing):
    """103 releases. `failing` maps some of them to their outcomes."""
    newest = {9: 23, 10: 19, 11: 17, 12: 15, 13: 14, 14: 7, 15: 1}
    releases = [f"3.{minor}.{n}" for minor, last in newest.items() for n in range(last + 1)]
    return [
        cell(
            failing.get(release, "pass"),
            release,
            repro=repro,
            stack=["culprit"] * (release in failing),
        )
        for release in releases
    ]


def traceback(exception, line=1, source="main()"):
    """What Python writes when `repro.py` raises on that line."""
    return (
        f'Traceback (most recent call last):\n  File "./repro.py", line {line}, in <module>\n'
        f"    {source}\n{exception}\n"
    )


def raised(exception, line=1, source="main()", **more):
    return cell("fail", message=exception, stderr=traceback(exception, line, source), **more)


def tally_of(*runs, expect=()):
    tally = Tally()
    for run in runs:
        tally = tally.adding(run, Case(name="default", run=(), expect=expect))
    return tally
