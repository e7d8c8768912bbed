"""Starts a mode that needs no tests."""

from .session import ExplorerSession

ExplorerSession().explore_and_exit()
