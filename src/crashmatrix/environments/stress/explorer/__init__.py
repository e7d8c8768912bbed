"""Runs in the tested Python, on 3.9 or newer, and looks for crashes in forked children.

Each mode is a module with `explore(session)`. What it finds is only a candidate: a few programs
that the harness then runs as ordinary cells. PYTEST_DONT_REWRITE
"""
