"""Run cells as pytest tests. Every pytest loads this, so imports wait until there are repros."""

import argparse
import os
import sys
from collections.abc import Callable, Generator
from pathlib import Path

import pytest

from crashmatrix.pytest_plugin import discovery

# `--crashmatrix-NAME` is `crashmatrix run --NAME`, and goes into the same request.
VALUE_OPTIONS = (
    *("matrix", "set", "case", "python", "build", "libc", "arch", "image", "provider"),
    *("check", "configure", "with", "env", "python-arg", "repeat", "timeout", "results"),
    *("with-requirements", "build-with"),
)
SWITCHES = ("container", "no-backtrace", "strict", "no-strict", "refresh", "offline")


def _keyword_reader(name: str) -> Callable[[str], tuple[str, object]]:
    """Return an argparse type that turns an option's text into a `RunRequest` keyword and value."""

    def value(text: str) -> tuple[str, object]:
        keyword = "with_" if name == "with" else name.replace("-", "_")
        return keyword, {"repeat": int, "timeout": float}.get(name, str)(text)

    return value


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("crashmatrix")
    for name in VALUE_OPTIONS:
        group.addoption(
            f"--crashmatrix-{name}",
            action="append",
            dest="crashmatrix",
            type=_keyword_reader(name),
            metavar="VALUE",
            help=f"as `crashmatrix run --{name}`",
        )
    for name in SWITCHES:
        group.addoption(
            f"--crashmatrix-{name}",
            action="append_const",
            dest="crashmatrix",
            const=("strict", False) if name == "no-strict" else (name.replace("-", "_"), True),
            help=f"as `crashmatrix run --{name}`",
        )
    parser.addini(
        discovery.FOLDERS_SETTING,
        "folders in which each loose .py file is a repro",
        type="args",
        default=[discovery.USUAL_FOLDER],
    )


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    """Keep pytest from loading a conftest.py inside a repro, which is part of the crash."""
    options: argparse.Namespace = early_config.known_args_namespace
    typed = options.file_or_dir
    at_root = early_config.invocation_params.dir == early_config.rootpath
    arguments = typed or (early_config.getini("testpaths") if at_root else []) or ["."]
    search = discovery.ReproFinder(early_config)
    outside = [search.outside_repros(argument) for argument in arguments]
    if outside != arguments:
        options.file_or_dir = outside
    try:
        return (yield)
    finally:
        options.file_or_dir = typed


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "crashmatrix: a cell of a repro")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if hasattr(config, "workerinput"):
        if "crashmatrix" in config.workerinput:
            from crashmatrix.pytest_plugin.session import start_worker

            start_worker(config, config.workerinput["crashmatrix"])
    elif paths := discovery.ReproFinder(config).find(config.args):
        if sys.platform != "linux":
            print("crashmatrix: the repros are NOT run, since that needs Linux", file=sys.stderr)
            return
        from crashmatrix.pytest_plugin.session import start

        start(config, paths)


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """Keep pytest from importing the files of a repro that lies too deep to be run."""
    is_repro = os.path.isfile(os.path.join(collection_path, discovery.REPRO_FILE))
    if is_repro and collection_path not in config.stash.get(discovery.FOUND, ()):
        return discovery.ReproFinder(config).is_only_a_repro(collection_path) or None
    return None
