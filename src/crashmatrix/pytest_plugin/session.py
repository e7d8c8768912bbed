"""A pytest run that has repros: planning it, and collecting its cells on each machine."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import click
import msgspec
import pytest
from msgspec.structs import replace

from crashmatrix.cli import options, run
from crashmatrix.config.matrix import MATRIX_FILE
from crashmatrix.config.repros import is_repro, repros_in
from crashmatrix.config.settings import Settings
from crashmatrix.engine.execute.runner import Runner
from crashmatrix.engine.pins import pin
from crashmatrix.engine.plan import plan
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import Error
from crashmatrix.model.progress import Progress
from crashmatrix.pytest_plugin import handover
from crashmatrix.pytest_plugin.discovery import FOUND, ReproFinder, is_repro_folder
from crashmatrix.pytest_plugin.nodes import RUNNER, STRICT, CellTest, ReproFolder
from crashmatrix.pytest_plugin.recorder import RESULT, Recorder
from crashmatrix.runtimes.local import open_services
from crashmatrix.store.services import Services


class _Notes(Progress):
    def __init__(self) -> None:
        self.texts: list[str] = []

    def note(self, text: str) -> None:
        self.texts.append(text)


def start(config: pytest.Config, paths: list[Path]) -> None:
    """In the process that the user started, be it alone or xdist's controller."""
    try:
        _start(config, paths)
    except click.ClickException as error:
        message = error.format_message().replace("'--", "'--crashmatrix-")
        raise pytest.UsageError(message) from None
    except Error as error:
        raise pytest.UsageError(f"crashmatrix: {error}") from None


def _start(config: pytest.Config, paths: list[Path]) -> None:
    arguments = [f"--results={config.rootpath / 'results'}"]
    if not Path(MATRIX_FILE).exists() and (config.rootpath / MATRIX_FILE).exists():
        arguments.append(f"--matrix={config.rootpath / MATRIX_FILE}")
    arguments += config.getoption("crashmatrix") or ()
    flags = run.command.make_context("pytest", arguments).params
    selection = replace(options.selection_from(flags), paths=tuple(paths))
    cell_options = options.options_from(flags)
    notes = _Notes()
    services = _open(config, notes, offline=flags["offline"], refresh=flags["refresh"])

    if config.pluginmanager.has_plugin("dsession"):
        cells, pins = pin(services, selection, cell_options)
        packed = handover.pack(
            cells,
            options=cell_options,
            pins=pins,
            folder_names=[folder.name for folder in _folders_of_repros(paths)],
            strict=flags["strict"],
            offline=flags["offline"],
        )
        config.pluginmanager.register(_Controller(packed))
    else:
        cells = plan(services, selection, cell_options)
        _Cells(config, services, ReproFinder(config), cells, strict=flags["strict"])
    config.pluginmanager.register(
        Recorder(flags["results"], notes.texts, nothing_planned=not cells)
    )


def start_worker(config: pytest.Config, packed: bytes) -> None:
    given = handover.unpack(packed)
    remote = config.workerinput["crashmatrix_remote"]  # type: ignore[attr-defined]
    planned = given.pins.planned if remote else 0.0
    services = _open(config, Progress(), offline=given.offline, lists_not_before=planned)
    _Cells(
        config,
        services,
        ReproFinder(config, given.folder_names),
        given.pins.limiting(given.cells()),
        strict=given.strict,
    )


def _open(config: pytest.Config, progress: Progress, **network: Any) -> Services:
    services = open_services(Settings.from_environment(**network), progress)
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


class _Cells:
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
        config.stash[RUNNER] = Runner(services)
        config.stash[STRICT] = strict
        config.pluginmanager.register(self)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collect_directory(self, path: Path, parent: pytest.Collector) -> ReproFolder | None:
        cells = {at: each for at, each in self._cells.items() if path in (at, at.parent)}
        if path in self._paths or (
            cells and (is_repro(path) or self._search.is_folder_of_repros(path))
        ):
            return ReproFolder.from_parent(parent, path=path, cells=cells)
        return None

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
    """Where this machine has each repro. No two repros of a run share a name."""
    here = {
        each.name if each.is_dir() else each.stem: each
        for path in paths
        for each in ([path] if is_repro(path) else repros_in(path))
    }
    found: dict[Path, list[Cell]] = {}
    for cell in cells:
        if (name := cell.repro.name) not in here:
            raise pytest.UsageError(f"crashmatrix: this worker was not sent the repro {name}")
        found.setdefault(here[name], []).append(cell)
    return found
