import pytest

from support.project import Project


@pytest.fixture(scope="session", autouse=True)
def _predictable_environment(tmp_path_factory):
    """CI would turn --strict on, and the other providers would reach for python.org or GitHub."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("CI", raising=False)
        patch.setenv("CRASHMATRIX_PROVIDERS", "conda-forge,apt")
        patch.setenv("CRASHMATRIX_PYTHON_MIRROR", "none")
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
