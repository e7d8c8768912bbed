"""An interpreter that the user already has."""

import os

from packaging.version import Version

from crashmatrix.environments.providers.base import Installation, LazyRuntime
from crashmatrix.model.environment import Target
from crashmatrix.model.errors import Unavailable
from crashmatrix.model.privacy import expanded
from crashmatrix.store.files import digest
from crashmatrix.store.services import Services


class PathProvider:
    def releases(self, services: Services, target: Target) -> list[Version]:
        raise Unavailable("serves only an interpreter that is named by its path")

    def install(
        self, services: Services, release: str, target: Target, runtime: LazyRuntime
    ) -> Installation:
        # Not resolved: a virtual environment's python is a link, and must be run as that link.
        executable = os.path.abspath(expanded(release))
        status = os.stat(executable)
        identity = digest(executable, status.st_size, status.st_mtime_ns)
        return Installation(executable=executable, provider="path", identity=identity)
