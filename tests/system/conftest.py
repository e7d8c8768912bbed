"""System tests run the installed command on real interpreters, and share the user's cache."""

import os

import pytest

from crashmatrix.config.settings import Settings
from crashmatrix.model.errors import Unavailable
from crashmatrix.runtimes.container.daemon import connect
from crashmatrix.runtimes.local import open_services


@pytest.fixture(scope="session")
def engine():
    """The docker SDK's client. With CRASHMATRIX_REQUIRE_ENGINE set, having none is a failure."""
    with open_services(Settings.from_environment()) as services:
        try:
            api = connect(services).api
        except Unavailable as missing:
            if os.environ.get("CRASHMATRIX_REQUIRE_ENGINE"):
                pytest.fail(str(missing))
            pytest.skip("no container engine; `crashmatrix doctor` says how to get one")
        yield api


@pytest.fixture
def services():
    with open_services(Settings.from_environment()) as opened:
        yield opened


@pytest.fixture(params=["host", "confined", "container"])
def where(request):
    """The options for each of the places in which a cell can run."""
    if request.param == "container":
        request.getfixturevalue("engine")
    return () if request.param == "host" else (f"--{request.param}",)
