"""Starts a mode that needs no tests."""

from .session import Session

Session().explore_and_exit()
