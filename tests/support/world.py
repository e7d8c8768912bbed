"""An invented world of releases, packages, crashes and outages, behind the real workflows."""

import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.config.matrix import requests_of
from crashmatrix.config.request import Request
from crashmatrix.config.tables import convert
from crashmatrix.engine.classify.signature import signature_of
from crashmatrix.engine.execute.one_run import described, stopped
from crashmatrix.engine.execute.prepare import Prepared
from crashmatrix.engine.lab import Lab
from crashmatrix.engine.sampler import Sampler
from crashmatrix.interpreters.contents import Contents
from crashmatrix.interpreters.package_releases import PackageReleases
from crashmatrix.interpreters.resolve import Resolver
from crashmatrix.model.cells import cells_of, target_of
from crashmatrix.model.environment import Environment
from crashmatrix.model.errors import stop_for
from crashmatrix.model.progress import Progress
from crashmatrix.model.repro import Case, Expectation, Repro
from crashmatrix.model.results import Cause, Frame
from crashmatrix.model.vocabulary import Fault, Outcome
from crashmatrix.workflows.bisect.workflow import BisectRequest, answer_for, over_releases
from crashmatrix.workflows.triage.request import TriageRequest
from crashmatrix.workflows.triage.subject import Subject
from crashmatrix.workflows.triage.workflow import triage_in

from support.results import traceback

# The script crashes on its third line, and has five.
SCRIPT = b"import os\nset_up()\nunder_test()\ncheck()\nprint()\n"
_CRASH_SITE = (Frame(function="<module>", file="repro.py", line=3),)


def _crash(outcome, function):
    frames = (Frame(function=function, module="extension.so"),)
    return {"outcome": Outcome(outcome), "frames": frames, "python_stack": _CRASH_SITE}


def _finding(kind, function):
    cause = Cause(kind=Fault(kind))
    message = f"{cause.kind.in_words}: read in {function}"
    return _crash("sanitizer", function) | {"cause": cause, "message": message, "python_stack": ()}


def _exception(text, line, source="..."):
    return {"outcome": Outcome.FAIL, "message": text, "stderr": traceback(text, line, source)}


# The ways in which a run can end.
ENDINGS = {
    "pass": {"outcome": Outcome.PASS},
    "pass with the GIL on": {
        "outcome": Outcome.PASS,
        "gil_enabled": True,
        "caveats": ("a module turned the GIL back on",),
    },
    "segfault": _crash("segfault", "culprit"),
    "abort": _crash("abort", "bystander"),
    "bad ID": _crash("abort", "_PyMem_DebugRawFree")
    | {"message": "bad ID: Allocated using API '\\x00', verified using API 'm'"},
    "wrong count": _crash("abort", "check") | {"message": "thread 0x7f01 holds 2 locks"},
    "use after free": _finding("use-after-free", "culprit"),
    "overflow at import": _finding("overflow", "loader"),
    "timeout": {"outcome": Outcome.TIMEOUT, "message": "still running after 600 s"},
    "refused": _exception("ValueError: refused", 3),
    "unrelated": _exception("OSError: unrelated", 2),
    "leaked": _exception("AssertionError: leaked", 4),
    "no attribute": _exception("AttributeError: module 'sys' has no x", 4, 'assert x, "leaked"'),
    "no module": _exception("ImportError: no _ctypes", 1),
    "error": {"outcome": Outcome.ERROR, "message": "the mirror is down"},
}


@dataclass(frozen=True)
class Place:
    """What a run's ending may depend on."""

    python: str
    free_threaded: bool = False
    build: str = "release"
    libc: str = "glibc"
    arch: str = "x86_64"
    allocator: str = "default"
    gil_kept_off: bool = False
    package: str | None = None
    check: str = "none"


class World:
    """`behaviour(place)` is an ending's name, the chance of each, or a list that runs go round."""

    def __init__(self, releases, behaviour, *, packages=(), providers=None, seed=0):
        """`providers` maps each name to a function from a target to its releases."""
        self.releases_, self.behaviour, self.packages = releases.split(), behaviour, packages
        self.providers = providers or {"conda-forge": lambda target: self.releases_}
        self.random = random.Random(seed)
        # How often each place has had each ending.
        self.seen = {}
        self._results = {}

    def releases(self, provider, target, exact=None):
        found = map(Version, self.providers[provider](target))
        return [each for each in found if each.minor >= 13 or not target.free_threaded]

    def check_runtime(self, request):
        """Every runtime is at hand."""

    def package_releases(self, cell, wanted):
        versions = {Version(each): each for each in self.packages}
        return PackageReleases(source="the index", spelled=wanted.name, versions=versions)

    def distributions(self, name):
        return []

    def contents(self, cell):
        return Contents()

    def execute(self, cell, detail):
        if cell.choice.outcome:
            return stopped(cell, stop_for(cell.choice.outcome, cell.choice.problem))
        if (key := (cell.choice, cell.options)) not in self._results:
            self._results[key] = self._place_of(cell), {}
        place, results = self._results[key]
        seen, endings = self.seen.setdefault(place, Counter()), self.behaviour(place)
        if isinstance(endings, dict):
            (name,) = self.random.choices(list(endings), endings.values())
        else:
            name = endings if isinstance(endings, str) else endings[seen.total() % len(endings)]
        seen[name] += 1
        if name not in results:
            results[name] = self._result(cell, place, name)
        return results[name]

    def lab(self):
        return Lab(
            resolver=Resolver(self, tuple(self.providers)),
            sampler=Sampler(self.execute, Progress()),
            package_releases=self.package_releases,
            distributions=self.distributions,
            contents=self.contents,
            glibc=lambda choice: 36,
            progress=Progress(),
        )

    def run(self, expect=(), **options):
        """The cells of a run, as `run` would record them."""
        request, lab = Request.of(options), self.lab()
        return [
            lab.sampler.measure(cell)
            for environment in requests_of(request.selection.entry, Path())
            for choice in lab.resolver.resolve(environment)
            for cell in cells_of(repro_with(expect), choice, request.options)
        ]

    def bisect(self, expect=(), **options):
        request, lab = BisectRequest.of({"path": "repro.py", **options}), self.lab()
        repro = repro_with(expect)
        return answer_for(lab, repro, over_releases(lab, request, repro)).answer

    def triage(self, expect=(), **options):
        request = TriageRequest.of({"path": "repro.py", **options})
        return triage_in(self.lab(), request, Subject(repro=repro_with(expect)), confined=False)

    def triage_report(self, path):
        request = TriageRequest.of({"path": path})
        return triage_in(self.lab(), request, request.subject(), confined=False)

    def _place_of(self, cell):
        target, env = target_of(cell.choice.request), dict(cell.options.env)
        return Place(
            python=cell.choice.release,
            free_threaded=target.free_threaded,
            build=target.build,
            libc=target.libc,
            arch=target.arch,
            allocator=env.get("PYTHONMALLOC", "default"),
            gil_kept_off=env.get("PYTHON_GIL") == "0",
            check=cell.check,
            package=next((each.partition("==")[2] for each in cell.options.requirements), None),
        )

    def _result(self, cell, place, name):
        environment = Environment(
            python=place.python,
            free_threaded=place.free_threaded,
            build=place.build,
            libc=place.libc,
            arch=place.arch,
            provider=cell.choice.provider,
            runtime="host",
            emulated=False,
        )
        result = replace(described(cell, Prepared(environment=environment)), **ENDINGS[name])
        return replace(result, signature=signature_of(result))


def repro_with(expect):
    """`expect` is as in `repro.toml`."""
    expectations = tuple(convert(each, Expectation) for each in expect)
    case = Case(name="default", run=("repro.py",), expect=expectations)
    return Repro(name="repro", path=Path("repro.py"), cases=(case,), files={"repro.py": SCRIPT})
