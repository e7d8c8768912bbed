"""A pytest run that has repros: planning it, and collecting its cells on each machine."""

import re
from collections.abc import Generator
from pathlib import Path
from typing import Any

import msgspec
import pytest
from msgspec.structs import replace

from crashmatrix.config.matrix import MATRIX_FILE
from crashmatrix.config.repros import is_repro, repros_in
from crashmatrix.config.settings import Settings
from crashmatrix.engine.pins import pin
from crashmatrix.engine.plan import notes_of, plan_here
from crashmatrix.engine.sampler import open_sampler
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import Error
from crashmatrix.model.privacy import without_credentials
from crashmatrix.model.progress import Progress
from crashmatrix.pytest_plugin import handover
from crashmatrix.pytest_plugin.discovery import FOUND, REPRO_FILE, ReproFinder, is_repro_folder
from crashmatrix.pytest_plugin.nodes import SAMPLER, STRICT, CellTest, ReproFile, ReproFolder
from crashmatrix.pytest_plugin.recorder import RESULT, ResultRecorder
from crashmatrix.reports.runs import new_header
from crashmatrix.runtimes.local import open_services
from crashmatrix.store.services import Services
from crashmatrix.workflows.run import RunRequest


class _Notes(Progress):
    def __init__(self) -> None:
        self.texts: list[str] = []

    def note(self, text: str) -> None:
        self.texts.append(text)


def start(config: pytest.Config, paths: list[Path]) -> None:
    """Plan the run in the process that the user started, which may be xdist's controller."""
    try:
        _start(config, paths)
    except Error as error:
        message = re.sub(r"^--([\w-]+):", r"'--crashmatrix-\1':", without_credentials(str(error)))
        raise pytest.UsageError(f"crashmatrix: {message}") from None


def _start(config: pytest.Config, paths: list[Path]) -> None:
    request, notes = _request(config, paths), _Notes()
    services = _open(config, request.settings(), notes)
    if config.pluginmanager.has_plugin("dsession"):
        cells, pins = pin(services, request.selection, request.options)
        packed = handover.pack(
            cells,
            options=request.options,
            pins=pins,
            folder_names=[folder.name for folder in _folders_of_repros(paths)],
            strict=request.strict,
            offline=request.offline,
        )
        config.pluginmanager.register(_Controller(packed))
    else:
        cells = plan_here(services, request)
        _CellsPlugin(config, services, ReproFinder(config), cells, strict=request.strict)
    header = replace(new_header(), notes=notes_of(cell.choice for cell in cells))
    folder = request.results or config.rootpath / "results"
    recorder = ResultRecorder(folder, header, notes.texts, nothing_planned=not cells)
    config.pluginmanager.register(recorder)


def _request(config: pytest.Config, paths: list[Path]) -> RunRequest:
    given: dict[str, Any] = {"path": paths}
    if not Path(MATRIX_FILE).exists() and (config.rootpath / MATRIX_FILE).exists():
        given["matrix"] = config.rootpath / MATRIX_FILE
    for name, value in config.getoption("crashmatrix") or ():
        repeats = name not in ("matrix", "provider", "results") and isinstance(value, str)
        given[name] = [*given.get(name, ()), value] if repeats else value
    return RunRequest.of(given)


def start_worker(config: pytest.Config, packed: bytes) -> None:
    """Set up an xdist worker to run the cells that the controller planned."""
    given = handover.unpack(packed)
    remote = config.workerinput["crashmatrix_remote"]  # type: ignore[attr-defined]
    planned = given.pins.planned if remote else 0.0
    settings = Settings.from_environment(offline=given.offline, lists_not_before=planned)
    services = _open(config, settings, Progress())
    _CellsPlugin(
        config,
        services,
        ReproFinder(config, given.folder_names),
        given.pins.limiting(given.cells()),
        strict=given.strict,
    )


def _open(config: pytest.Config, settings: Settings, progress: Progress) -> Services:
    services = open_services(settings, progress)
    config.add_cleanup(services.close)
    return services


def _folders_of_repros(paths: list[Path]) -> set[Path]:
    return {path if path.is_dir() else path.parent for path in paths if not is_repro_folder(path)}


class _Controller:
    def __init__(self, packed: bytes) -> None:
        self._packed = packed

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["crashmatrix"] = self._packed
        node.workerinput["crashmatrix_remote"] = not node.gateway.spec.popen


class _CellsPlugin:
    """Puts the cells into pytest's tree, and their results into its reports."""

    def __init__(
        self,
        config: pytest.Config,
        services: Services,
        search: ReproFinder,
        cells: list[Cell],
        *,
        strict: bool,
    ) -> None:
        self._search = search
        self._paths = paths = search.find(config.args)
        self._cells = _by_local_path(cells, paths)
        config.stash[FOUND] = [*paths, *self._cells]
        config.stash[SAMPLER] = open_sampler(services)
        config.stash[STRICT] = strict
        config.pluginmanager.register(self)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collect_directory(self, path: Path, parent: pytest.Collector) -> ReproFolder | None:
        cells = {
            repro: cells for repro, cells in self._cells.items() if path in (repro, repro.parent)
        }
        is_ours = path in self._paths or (
            cells and (is_repro(path) or self._search.is_folder_of_repros(path))
        )
        if is_ours and not self._search.holds_ordinary_tests(path):
            return ReproFolder.from_parent(parent, path=path, cells=cells)
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
        """Collect the repros in a folder that has ordinary tests too, which pytest walks."""
        found, search = (yield), self._search
        is_script = file_path.suffix == ".py" and search.is_folder_of_repros(file_path.parent)
        if is_script and not search.is_ordinary_test(file_path):
            found = []
        repro_path = file_path.parent if file_path.name == REPRO_FILE else file_path
        if cells := self._cells.get(repro_path):
            found = [*found, ReproFile.from_parent(parent, path=file_path, cells=cells)]
        return found

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CellTest) and call.when == "call" and item.result:
            setattr(report, RESULT, msgspec.json.encode(item.result).decode())
            item.result = None
            if isinstance(report.longrepr, tuple):  # a skip: name the repro, not this plugin
                report.longrepr = (str(item.path), 1, report.longrepr[2])
        return report


def _by_local_path(cells: list[Cell], paths: list[Path]) -> dict[Path, list[Cell]]:
    """Group the cells by their repro's path on this machine. A run's repro names are unique."""
    here = {}
    for path in paths:
        repro_paths = [path] if is_repro(path) else repros_in(path)
        for repro_path in repro_paths:
            name = repro_path.name if repro_path.is_dir() else repro_path.stem
            here[name] = repro_path
    found: dict[Path, list[Cell]] = {}
    for cell in cells:
        if (name := cell.repro.name) not in here:
            raise pytest.UsageError(f"crashmatrix: this worker was not sent the repro {name}")
        found.setdefault(here[name], []).append(cell)
    return found
