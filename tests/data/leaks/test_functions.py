"""A test leaks if its id has `leak` in it, in any case. All others are sound."""

import asyncio
import logging
import tempfile
import warnings
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies
from leaking import leak, sound


@pytest.fixture(scope="session")
def database():
    return {}


@pytest.fixture
def table(database, tmp_path_factory, request):
    request.getfixturevalue("monkeypatch").setenv("TABLE", "1")
    database["table"] = tmp_path_factory.mktemp("table")
    yield database["table"]
    database.clear()


@pytest.fixture
def handle():
    leak()


def test_fixtures(table, tmp_path, capsys, caplog, recwarn, record_property):
    print("printed")
    logging.getLogger("test").warning("logged")
    warnings.warn("warned", stacklevel=1)
    record_property("key", "value")


def test_added_markers(request):
    request.applymarker(pytest.mark.filterwarnings("ignore"))
    request.node.parent.add_marker(pytest.mark.filterwarnings("default"), append=False)


def test_new_paths():
    with tempfile.TemporaryDirectory() as folder:
        assert Path(folder).name


def test_leak_in_fixture(handle, tmp_path):
    pass


def test_empty_subtest(subtests):
    with subtests.test():
        pass


def test_leak_in_subtest(subtests):
    with subtests.test():
        leak()


@pytest.mark.parametrize("function", [sound, leak])
def test_parametrized(function):
    function()


@pytest.mark.asyncio
@pytest.mark.parametrize("function", [sound, leak])
async def test_async(function):
    await asyncio.sleep(0)
    function()


@pytest.mark.xfail(strict=True)
@pytest.mark.parametrize("function", [sound, leak])
def test_xfailed(function):
    function()
    raise ValueError


@pytest.mark.xfail(strict=False)
@pytest.mark.parametrize("function", [sound, leak])
def test_xpassed(function):
    function()


class TestProperties:
    @settings(max_examples=5)
    @given(strategies.lists(strategies.text()))
    def test_sound(self, words):
        sorted(words)

    @settings(max_examples=5)
    @given(strategies.integers())
    def test_leak(self, number):
        leak()
