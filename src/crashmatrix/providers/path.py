"""An interpreter that the user already has."""

import os

from packaging.version import Version

from crashmatrix.cache.store import digest
from crashmatrix.environment import Target
from crashmatrix.errors import Unavailable
from crashmatrix.providers.base import Installation
from crashmatrix.runtimes.jobs import Runtime
from crashmatrix.workspace import Workspace


class PathProvider:
    def releases(self, workspace: Workspace, target: Target) -> list[Version]:
        raise Unavailable("serves only an interpreter that is named by its path")

    def install(
        self, workspace: Workspace, release: str, target: Target, runtime: Runtime
    ) -> Installation:
        # Not resolved: a virtual environment's python is a link, and must be run as that link.
        executable = os.path.abspath(os.path.expanduser(release))
        status = os.stat(executable)
        identity = digest(executable, status.st_size, status.st_mtime_ns)
        return Installation(executable=executable, provider="path", identity=identity)


PROVIDER = PathProvider()
