"""Unit tests need no network, interpreter or cache."""

import socket

import pytest


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("CRASHMATRIX_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "no cache"))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a unit test connected"))
