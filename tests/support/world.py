"""An invented world of releases, packages, crashes and outages, behind the real workflows."""

import random
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.tags import parse_tag
from packaging.version import Version

from crashmatrix.config.matrix import requests_of
from crashmatrix.config.request import Request
from crashmatrix.config.tables import convert
from crashmatrix.engine.classify.signature import signature_of
from crashmatrix.engine.execute.one_run import described, stopped
from crashmatrix.engine.execute.prepare import Prepared
from crashmatrix.engine.lab import Lab
from crashmatrix.engine.ledger import Execution
from crashmatrix.engine.sampler import Sampler
from crashmatrix.environments.contents import Contents
from crashmatrix.environments.package_releases import PackageReleases
from crashmatrix.environments.resolve import Resolver
from crashmatrix.model.cells import Cell, cells_of, target_of
from crashmatrix.model.environment import Environment
from crashmatrix.model.errors import Unsupported, stop_for
from crashmatrix.model.progress import Progress
from crashmatrix.model.repro import Case, Expectation, Repro
from crashmatrix.model.requirements import name_of, pinned_version
from crashmatrix.model.results import Cause, Frame, Stack
from crashmatrix.model.vocabulary import Fault, Outcome
from crashmatrix.store.channels.package_index import Distribution
from crashmatrix.workflows.bisect.workflow import BisectRequest, answer_for, over_releases
from crashmatrix.workflows.isolation import Isolation
from crashmatrix.workflows.triage.request import TriageRequest
from crashmatrix.workflows.triage.subject import Subject
from crashmatrix.workflows.triage.workflow import triage_in

from support.results import traceback

# The script crashes on its third line, and has five.
SCRIPT = b"import os\nset_up()\nunder_test()\ncheck()\nprint()\n"
# The library of each package. Where the package is not installed, the library is CPython's.
LIBRARIES = {"sample": "extension.so", "helper": "other.so"}
_PLATFORMS = "manylinux2014_x86_64.manylinux2014_aarch64.musllinux_1_1_x86_64"


def _crash(outcome, function, library="extension.so", line=3):
    return {
        "outcome": Outcome(outcome),
        "frames": (Frame(function=function, module=library),),
        "python_stack": (Frame(function="<module>", file="repro.py", line=line),),
    }


def _finding(kind, function):
    cause = Cause(kind=Fault(kind))
    message = f"{cause.kind.in_words}: read in {function}"
    return _crash("sanitizer", function) | {"cause": cause, "message": message, "python_stack": ()}


def _exception(text, line, source="..."):
    return {"outcome": Outcome.FAIL, "message": text, "stderr": traceback(text, line, source)}


def _wrong_output(line):
    message = "wrong output: expected '42'"
    return {"outcome": Outcome.FAIL, "wrong_output": True, "message": message, "stdout": line}


# The ways in which a run can end.
ENDINGS = {
    "pass": {"outcome": Outcome.PASS},
    "pass with the GIL on": {
        "outcome": Outcome.PASS,
        "gil_enabled": True,
        "caveats": ("a module turned the GIL back on",),
    },
    "segfault": _crash("segfault", "culprit"),
    # Corrupt memory: the same line of the script crashes in another function.
    "segfault nearby": _crash("segfault", "victim"),
    "segfault elsewhere": _crash("segfault", "stranger", "other.so", line=4),
    "abort": _crash("abort", "bystander"),
    "hang": _crash("timeout", "deadlock") | {"message": "still running after 60 s", "seconds": 60},
    "spin": _crash("timeout", "loop") | {"threads": (Stack(running=True),), "seconds": 60},
    "stranded": {"outcome": Outcome.TIMEOUT, "ignored_exception": "ImportError: no _ctypes"},
    "bad ID": _crash("abort", "_PyMem_DebugRawFree")
    | {"message": "bad ID: Allocated using API '\\x00', verified using API 'm'"},
    "wrong count": _crash("abort", "check") | {"message": "thread 0x7f01 holds 2 locks"},
    "use after free": _finding("use-after-free", "culprit"),
    "overflow at import": _finding("overflow", "loader"),
    "timeout": {"outcome": Outcome.TIMEOUT, "message": "still running after 600 s"},
    "refused": _exception("ValueError: refused", 3),
    "unrelated": _exception("OSError: unrelated", 2),
    "no library": _exception("OSError: libx.so.1: cannot open shared object file: No such file", 3),
    "leaked": _exception("AssertionError: leaked", 4),
    "no attribute": _exception("AttributeError: module 'sys' has no x", 4, 'assert x, "leaked"'),
    "no module": _exception("ImportError: no _ctypes", 1),
    "no name": _exception("NameError: name 'sample' is not defined", 1),
    "helper's error": _exception("helper.InternalError: index out of bounds", 3),
    "system error": _exception("SystemError: error return without exception set", 3),
    "reworded": _exception("ValueError: not accepted", 3),
    "build error": {
        "outcome": Outcome.BUILD_ERROR,
        "message": "fast.c:3:5: error: implicit declaration of function 'old_call'",
    },
    "no header": {
        "outcome": Outcome.BUILD_ERROR,
        "message": "fast.c:1:10: fatal error: zlib.h: No such file or directory",
    },
    "prints 41": _wrong_output("41"),
    "prints 7": _wrong_output("7"),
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
    # The installed versions of the packages "sample" and "helper".
    package: str | None = None
    helper: str | None = None
    check: str = "none"
    # Runs that differ only in these count as those of one place.
    padding: int = field(default=0, compare=False, repr=False)
    variables: dict = field(default_factory=dict, compare=False, repr=False)


@dataclass(frozen=True)
class Runs:
    cell: Cell
    place: Place
    # Their endings, in order.
    history: list

    @property
    def endings(self):
        return Counter(self.history)


class World:
    """`behaviour(place)` is an ending's name, the chance of each, or a list that runs go round."""

    def __init__(
        self,
        releases,
        behaviour,
        *,
        packages=(),
        helpers=(),
        wheels=None,
        sdists=(),
        requires=None,
        providers=None,
        seed=0,
    ):
        """`packages` and `helpers` are the releases of "sample" and "helper", oldest first.

        `wheels` maps a release such as "sample 1.0" to the only series that it has wheels for, and
        `requires` maps one to its requirement. `providers` maps each name to a function from a
        target to its releases. The releases in `sdists` can be built for any series.
        """
        self.sdists = sdists
        self.wheels, self.requires = wheels or {}, requires or {}
        # A clock that a test can put in place of the real one. Each run takes a second.
        self.seconds = 0
        self.releases_, self.behaviour = releases.split(), behaviour
        self.index = {"sample": list(packages), "helper": list(helpers)}
        self.providers = providers or {"conda-forge": lambda target: self.releases_}
        self.random = random.Random(seed)
        # How often each place has had each ending.
        self.seen = {}
        # The same for each cell, by its id and request, with the cell and its place.
        self.cells = {}
        self._results = {}

    def releases(self, provider, target, exact=None):
        found = map(Version, self.providers[provider](target))
        return [version for version in found if version.minor >= 13 or not target.free_threaded]

    def check_runtime(self, request):
        """Every runtime is at hand."""

    def package_releases(self, cell, wanted):
        versions = {Version(version): version for version in self.index[wanted.name]}
        return PackageReleases(source="the index", spelled=wanted.name, versions=versions)

    def distributions(self, name):
        files = []
        for version in self.index.get(name, ()):
            series = self.wheels.get(f"{name} {version}", "").replace(".", "").split()
            for abi in [f"cp{digits}-cp{digits}" for digits in series] or ["cp39-abi3"]:
                files.append(Distribution(Version(version), _wheel_tags(abi), None))
            if f"{name} {version}" in self.sdists:
                files.append(Distribution(Version(version), frozenset(), None, filename="s.tar.gz"))
        return files

    def source_tree(self, origin):
        raise Unsupported("no release has a source distribution")

    def contents(self, cell):
        installed = self._installed(cell)
        pins = {}
        for name, version in installed.items():
            if pinned_version(requirement := self.requires.get(f"{name} {version}", name)):
                pins[name] = [name_of(requirement)]
        return Contents(
            versions=installed,
            modules={name: name for name in installed},
            libraries={LIBRARIES[name]: name for name in installed if name in LIBRARIES},
            pins=pins,
        )

    def execute(self, cell, detail):
        if cell.choice.outcome:
            return stopped(cell, stop_for(cell.choice.outcome, cell.choice.problem))
        if (key := (cell.choice, cell.options, cell.ceilings, cell.versions)) not in self._results:
            try:
                self._results[key] = self._place_of(cell), {}, cell.id
            except Unsupported as stop:
                return stopped(cell, stop)
        self.seconds += 1
        place, results, cell_id = self._results[key]
        seen, endings = self.seen.setdefault(place, Counter()), self.behaviour(place)
        if isinstance(endings, dict):
            (name,) = self.random.choices(list(endings), endings.values())
        else:
            name = endings if isinstance(endings, str) else endings[seen.total() % len(endings)]
        seen[name] += 1
        runs = Runs(cell, place, [])
        self.cells.setdefault((cell_id, cell.choice.request), runs).history.append(name)
        if name not in results:
            results[name] = self._result(cell, place, name)
        return _as_detailed(results[name], detail)

    def lab(self):
        return Lab(
            resolver=Resolver(self, tuple(self.providers)),
            sampler=Sampler(lambda *run: [Execution(result=self.execute(*run))], Progress()),
            package_releases=self.package_releases,
            distributions=self.distributions,
            contents=self.contents,
            source_tree=self.source_tree,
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
        return triage_in(
            self.lab(), request, Subject(repro=repro_with(expect)), isolation=Isolation.NONE
        )

    def triage_report(self, path, **options):
        request = TriageRequest.of({"path": path, **options})
        return triage_in(self.lab(), request, request.subject(), isolation=Isolation.CONFINED)

    def _installed(self, cell):
        """Resolve the cell's packages to the newest that fit together, or raise `Unsupported`."""
        asked = [line for line in cell.packages()[0] if self.index.get(name_of(line))]
        series = cell.choice.release.rpartition(".")[0]
        newest_first = []
        for name, releases in self.index.items():
            own_lines = [line for line in asked if name_of(line) == name]
            allowed = [
                version for version in releases if all(_allows(line, version) for line in own_lines)
            ]
            newest_first.append(allowed[::-1] if releases else [None])
        for versions in product(*newest_first):
            chosen = dict(zip(self.index, versions, strict=True))
            needed = [self.requires.get(f"{name} {chosen[name]}") for name in map(name_of, asked)]
            lines = [*asked, *filter(None, needed)]
            installed = {name: chosen[name] for name in map(name_of, lines)}
            lines += [line for line in cell.ceilings if name_of(line) in installed]
            fit = all(_allows(line, installed[name_of(line)]) for line in lines)
            built = self.sdists if cell.options.builds_sdists else ()
            releases = set(map(" ".join, installed.items())).difference(built)
            wheels = (self.wheels.get(release, series) for release in releases)
            if fit and all(series in served.split() for served in wheels):
                return installed
        raise Unsupported(f"no solution was found for {', '.join(asked)}")

    def _place_of(self, cell):
        installed = self._installed(cell)
        target, env = target_of(cell.choice.request), cell.env
        return Place(
            python=cell.choice.release,
            free_threaded=target.free_threaded,
            build=target.build,
            libc=target.libc,
            arch=target.arch,
            allocator=env.get("PYTHONMALLOC", "default"),
            gil_kept_off=env.get("PYTHON_GIL") == "0",
            check=cell.check,
            package=installed.get("sample"),
            helper=installed.get("helper"),
            padding=cell.options.padding,
            variables=env,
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
        return replace(result, signature=signature_of(result), packages=self._installed(cell))


@cache
def _allows(requirement, version):
    return version in Requirement(requirement).specifier


@cache
def _wheel_tags(abi):
    return parse_tag(f"{abi}-{_PLATFORMS}")


def _as_detailed(result, detail):
    """Drop the stacks that a real run would not have collected. A check reports its own."""
    if result.cause or not result.frames or result.outcome in detail.explain:
        return result
    result = replace(result, python_stack=(), frames=result.frames if detail.unwind else ())
    return replace(result, signature=signature_of(result))


def summary(answer):
    """Return the part of a triage's comment that is not folded."""
    return answer.markdown.partition("<details>")[0]


def repro_with(expect):
    """`expect` is as in `repro.toml`."""
    expectations = tuple(convert(entry, Expectation) for entry in expect)
    case = Case(name="default", run=("repro.py",), expect=expectations)
    return Repro(name="repro", path=Path("repro.py"), cases=(case,), files={"repro.py": SCRIPT})
