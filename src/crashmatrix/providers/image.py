"""The interpreter that an OCI image holds."""

from packaging.version import Version

from crashmatrix.environment import Target
from crashmatrix.errors import Unavailable
from crashmatrix.providers.base import Installation
from crashmatrix.runtimes.jobs import Runtime
from crashmatrix.specs import is_path
from crashmatrix.vocabulary import Build
from crashmatrix.workspace import Workspace


class ImageProvider:
    def releases(self, workspace: Workspace, target: Target) -> list[Version]:
        raise Unavailable("serves only an image that is named with --image")

    def install(
        self, workspace: Workspace, release: str, target: Target, runtime: Runtime
    ) -> Installation:
        """`release` is empty, a path inside the image, or a version to look for on its PATH."""
        from crashmatrix.runtimes.container import container_of, programs_in

        image = container_of(runtime).image
        programs = programs_in(workspace, image)
        if is_path(release):
            executable = release
        else:
            series = ".".join(release.removesuffix("t").split(".")[:2])
            flags = "t" * target.free_threaded + "d" * (target.build is Build.DEBUG)
            names = [f"python{series}{flags}"] if series else []
            names += [name for name in programs["pythons"] if flags and name.endswith(flags)]
            known = (programs["pythons"].get(name) for name in names)
            executable = next(filter(None, known), programs["python"])
        if executable is None:
            raise Unavailable(
                f"the image {image.name} has no python3 on its PATH; "
                "name its interpreter with --python /path/inside/it"
            )
        return Installation(
            executable=executable,
            provider="image",
            identity=f"{image.id} {executable}",
            distribution=image.id[:19],
        )


PROVIDER = ImageProvider()
