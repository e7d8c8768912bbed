"""Saving what `why` has cut down as a repro folder, and trying it with newly installed packages."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.config.repro_file import ReproTable
from crashmatrix.config.repros import load_repro
from crashmatrix.config.saving import write_repro
from crashmatrix.engine.lab import Lab
from crashmatrix.investigate.command.findings import Explanation, SavedRepro
from crashmatrix.investigate.minimize import runs_to_find
from crashmatrix.model.cells import Cell, CellOptions
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.repro import DEFAULT_TIMEOUT, Expectation
from crashmatrix.model.secrets import NO_SECRETS
from crashmatrix.model.vocabulary import Build, Outcome
from crashmatrix.reports.findings.why import headline, report
from crashmatrix.reports.markup import as_text


def save_and_try(lab: Lab, folder: Path, explanation: Explanation) -> Iterator[Explanation]:
    """Yield the explanation once the repro is saved, and again once that has been run."""
    standalone, environment = explanation.standalone, explanation.environment
    assert standalone and environment
    outcome, is_flaky = explanation.result.outcome, bool(standalone.rate.passes)
    series = ".".join(environment.python.split(".")[:2])
    table = ReproTable(
        title=as_text(headline(explanation)),
        requires_python=f"=={series}.*",
        dependencies=standalone.pypi_requirements,
        conda=standalone.conda_specs,
        env=standalone.variables,
        timeout=max(standalone.timeout, 0 if outcome is Outcome.TIMEOUT else DEFAULT_TIMEOUT),
        repeat=runs_to_find(standalone.rate),
        display=standalone.needs_display,
        run=standalone.arguments,
        expect=(Expectation(outcome=(outcome,), flaky=is_flaky),),
    )
    readme = f"# {folder.absolute().name}\n\n{report(explanation)}".encode()
    write_repro(folder, table, {"README.md": readme, **standalone.files}, NO_SECRETS)
    python = environment.python + ("t" if environment.is_free_threaded else "")
    saved = SavedRepro(folder=shareable_path(folder), python=python)
    yield replace(explanation, saved=saved)
    if standalone.data_files:
        return
    repro = load_repro(Path(os.path.abspath(folder)))
    request = EnvRequest(python=python, build=Build.DEBUG if environment.is_debug else None)
    choice = lab.resolver.resolve(request)[0]
    if choice.outcome or choice.provider == "source":  # not worth minutes of compiling
        saved = replace(saved, python=python.replace(environment.python, series))
        choice = lab.resolver.resolve(replace(request, python=saved.python))[0]
    options = CellOptions(confined=explanation.is_confined)
    with lab.progress.activity("trying the saved repro with newly installed packages"):
        cell = Cell(repro=repro, case=repro.cases[0], choice=choice, options=options)
        result = lab.sampler.measure(cell)
    yield replace(explanation, saved=replace(saved, result=result))
