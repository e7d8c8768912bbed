"""The interpreter that an OCI image holds."""

from packaging.version import Version

from crashmatrix.environments.providers.base import Installation, LazyRuntime
from crashmatrix.model.environment import Target
from crashmatrix.model.errors import Unavailable
from crashmatrix.model.versions import Release, is_path
from crashmatrix.model.vocabulary import Build
from crashmatrix.store.services import Services


class ImageProvider:
    def releases(self, services: Services, target: Target) -> list[Version]:
        raise Unavailable("serves only an image that is named with --image")

    def install(
        self, services: Services, release: str, target: Target, runtime: LazyRuntime
    ) -> Installation:
        """Find the interpreter. `release` is empty, a path in the image, or a version."""

        image, programs = runtime().image()
        executable: str | None
        if is_path(release):
            executable = release
        else:
            named = Release.parse(release)
            flags = "t" if target.free_threaded else ""
            if target.build is Build.DEBUG:
                flags += "d"
            names = [f"python{named.series}{flags}"] if named else []
            names += [name for name in programs.pythons if flags and name.endswith(flags)]
            known = (programs.pythons.get(name) for name in names)
            executable = next(filter(None, known), programs.python)
        if executable is None:
            raise Unavailable(
                f"the image {image.name} has no python3 on its PATH; "
                "name its interpreter with --python /path/inside/it"
            )
        return Installation(
            executable=executable,
            provider="image",
            identity=f"{image.identity} {executable}",
            distribution=image.id[:19],
        )
