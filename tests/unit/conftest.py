"""Unit tests need no network, interpreter or cache."""

import gc
import os
import socket
from contextvars import copy_context

import pytest

from crashmatrix.store import threads

# The tests make millions of short-lived records, and collecting after every 700 takes seconds.
gc.set_threshold(100_000)

_KEPT_VARIABLES = ("PATH", "HOME", "TMPDIR", "CRASHMATRIX_", "XDG_STATE_HOME", "PYTEST_")


@pytest.fixture(scope="module", autouse=True)
def _few_variables():
    """Each cell searches the environment for secrets, and no test should see the developer's."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if not name.startswith(_KEPT_VARIABLES):
                patch.delenv(name)
        yield


@pytest.fixture(scope="module", autouse=True)
def _no_threads_in_simulations(request):
    """A simulated run takes less time than starting a thread, which would also race its clock."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name in ("investigate", "workflows"):
            patch.setattr(threads, "_start", lambda work: copy_context().run(work))
        yield


@pytest.fixture(scope="module", autouse=True)
def _offline(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CRASHMATRIX_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "no cache"))
        patch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a unit test connected"))
        yield


@pytest.fixture
def report(tmp_path):
    """Return a function that writes a bug report, and returns its path."""

    def write(prose, code="import os\nos.getpid()"):
        path = tmp_path / "report.md"
        path.write_text(f"{prose}\n\n```python\n{code}\n```\n")
        return path

    return write
