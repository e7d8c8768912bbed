"""Unit tests need no network, interpreter or cache."""

import socket

import pytest


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("CRASHMATRIX_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "no cache"))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a unit test connected"))


@pytest.fixture
def report(tmp_path):
    """Return a function that writes a bug report, and returns its path."""

    def write(prose, code="import os\nos.getpid()"):
        path = tmp_path / "report.md"
        path.write_text(f"{prose}\n\n```python\n{code}\n```\n")
        return path

    return write
