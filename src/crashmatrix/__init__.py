"""Run a native crash reproducer across CPython releases, builds, libcs and architectures.

Only what `__all__` names is public; docs/api.md describes it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Bisection",
    "Boundary",
    "CellResult",
    "Error",
    "Identification",
    "Outcome",
    "Progress",
    "Run",
    "Stress",
    "Triage",
    "UsageError",
    "Verdict",
    "Why",
    "__version__",
    "bisect",
    "identify",
    "read",
    "run",
    "stress",
    "test",
    "triage",
    "why",
]

if TYPE_CHECKING:
    from crashmatrix.investigate.bisect.findings import Boundary
    from crashmatrix.model.about import VERSION as __version__
    from crashmatrix.model.errors import Error, UsageError
    from crashmatrix.model.progress import Progress
    from crashmatrix.model.results import CellResult
    from crashmatrix.model.vocabulary import Outcome, Verdict
    from crashmatrix.reports.runs import Run
    from crashmatrix.workflows.api import bisect, identify, read, run, stress, test, triage, why
    from crashmatrix.workflows.bisect.answer import Bisection
    from crashmatrix.workflows.identify.answer import Identification
    from crashmatrix.workflows.stress.answer import Stress
    from crashmatrix.workflows.triage.answer import Triage
    from crashmatrix.workflows.why.answer import Why
else:
    # Every pytest on the machine imports this package, for the plugin. So the rest waits.
    _MODULES = {
        "model.errors": ("Error", "UsageError"),
        "model.progress": ("Progress",),
        "model.results": ("CellResult",),
        "model.vocabulary": ("Outcome", "Verdict"),
        "reports.runs": ("Run",),
        "workflows.api": ("bisect", "identify", "read", "run", "stress", "test", "triage", "why"),
        "workflows.bisect.answer": ("Bisection",),
        "investigate.bisect.findings": ("Boundary",),
        "workflows.identify.answer": ("Identification",),
        "workflows.stress.answer": ("Stress",),
        "workflows.triage.answer": ("Triage",),
        "workflows.why.answer": ("Why",),
    }

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("crashmatrix.model.about").VERSION
        for module, names in _MODULES.items():
            if name in names:
                try:
                    return getattr(import_module(f"crashmatrix.{module}"), name)
                except ImportError:
                    import_module("crashmatrix.model.machine").require_linux()
                    raise
        raise AttributeError(f"module 'crashmatrix' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
