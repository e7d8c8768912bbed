"""The user's own run of a command. A step in CI that passes pays for every import here."""

from crashmatrix.config.tables import located
from crashmatrix.model.jobs import InPlaceReport
from crashmatrix.runtimes.in_place import run_in_place
from crashmatrix.runtimes.local import open_services
from crashmatrix.workflows.why.request import WhyRequest


def run_command(request: WhyRequest, *, stdout_to_stderr: bool = False) -> InPlaceReport:
    """Run the command, unless `--good` is wrong: its side effects would be for nothing."""
    with open_services(request.settings()) as services:
        if request.good:
            from crashmatrix.investigate.upgrades.envs import read_env

            with located("--good"):
                read_env(services, request.good)
        return run_in_place(
            services, request.command, timeout=request.timeout, stdout_to_stderr=stdout_to_stderr
        )


def needs_no_explanation(request: WhyRequest, run: InPlaceReport) -> bool:
    """Tell whether a Python program has passed, with nothing hidden and nothing more asked for."""
    report = run.report
    has_passed = report.ok and not report.crash and report.traced and not report.caveats
    return has_passed and run.process is not None and request.repeat == 1 and not request.save
