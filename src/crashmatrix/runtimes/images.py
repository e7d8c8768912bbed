"""Getting images: the user's own, and those made from the recipes in `containers/`."""

import io
import os
import shutil
import tarfile
from collections.abc import Iterable
from typing import Any

import msgspec
from docker.errors import APIError, InvalidRepository, NotFound

from crashmatrix.cache.store import digest
from crashmatrix.channels import debian
from crashmatrix.errors import HarnessError, Outage, Unavailable
from crashmatrix.machine import host_arch
from crashmatrix.privacy import without_addresses
from crashmatrix.runtimes.engine import connect, engine_errors
from crashmatrix.runtimes.host import PACKAGE
from crashmatrix.runtimes.jobs import SYSTEM_PATH
from crashmatrix.vocabulary import Arch, Libc
from crashmatrix.workspace import Workspace

_RECIPE_LABEL = "crashmatrix.recipe"
# What every Debian base image holds, and recipes take for granted.
_BASE_PACKAGES = (
    *("base-passwd", "bash", "coreutils", "dash", "diffutils", "findutils", "grep", "gzip"),
    *("libc-bin", "libstdc++6", "mawk", "sed", "tar"),
)


class Image(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    name: str
    env: dict[str, str]
    from_recipe: bool = False


def named_image(workspace: Workspace, name: str, arch: Arch | None) -> Image:
    def find() -> Image:
        local = _local(workspace, name)
        if local is None or workspace.settings.refresh:
            _pull(workspace, name, arch)
        elif arch and _labelled_arch(workspace, name) != arch.debian:
            # The name may stand for several architectures, or the label may just be wrong.
            from crashmatrix.runtimes.container import programs_in

            if programs_in(workspace, local)["machine"] != arch and _was_pulled(workspace, name):
                _pull(workspace, name, arch)
        return _existing(workspace, name)

    with workspace.store.exclusively(f"image-{digest(name)}"):
        return workspace.once(("image", name, arch), find)


def recipe_image(workspace: Workspace, libc: Libc, arch: Arch) -> Image:
    if arch is not host_arch() and libc is Libc.MUSL:
        raise Unavailable(
            "there is no recipe for musl under emulation; "
            "use an image: --image python:3-alpine --arch arm64"
        )
    recipe = str(libc) if arch is host_arch() else "arm64"
    return workspace.once(("recipe", recipe), lambda: _made(workspace, recipe, arch))


def _recipe_files(recipe: str) -> dict[str, bytes]:
    # In the package once installed; at the top of a checkout.
    places = (PACKAGE / "containers", PACKAGE.parent.parent / "containers")
    folder = next(place for place in places if place.is_dir()) / recipe
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}


def _made(workspace: Workspace, recipe: str, arch: Arch) -> Image:
    files = _recipe_files(recipe)
    # The same release as the machine's, so that the `apt` provider's builds run in it.
    system, release = debian.distribution() or ("debian", "stable")
    chosen = os.environ.get("CRASHMATRIX_BASE_IMAGE")
    names = [chosen] if chosen else [f"{system}:{release}-slim", f"{system}:{release}"]
    local = next(filter(None, (_local_base(workspace, name, arch) for name in names)), None)
    tag = f"crashmatrix-{recipe}:{digest(files, arch, local.id if local else names)}"
    with workspace.store.exclusively(f"image-{digest(tag)}"):
        if _local(workspace, tag) is None:
            with workspace.progress.activity(f"building the {recipe} image"):
                if local:
                    base = local.id
                elif debian.distribution() and not chosen:
                    base = _bootstrap(workspace, recipe, arch, files.get("packages.txt", b""))
                else:
                    _pull(workspace, names[-1], arch)
                    base = _existing(workspace, names[-1]).id
                _build(workspace, tag, base, files)
    return msgspec.structs.replace(_existing(workspace, tag), from_recipe=True)


def _local_base(workspace: Workspace, name: str, arch: Arch) -> Image | None:
    from crashmatrix.runtimes.container import programs_in

    image = _local(workspace, name)
    return image if image and programs_in(workspace, image)["machine"] == arch else None


def _bootstrap(workspace: Workspace, recipe: str, arch: Arch, package_list: bytes) -> str:
    """Unpack the machine's own packages into an image: no registry, root or emulator needed."""
    lines = package_list.decode().splitlines()
    packages = [*_BASE_PACKAGES, *(name for line in lines for name in line.split("#")[0].split())]
    # Podman ignores the tag of an import, so the architecture goes into the name.
    repository = f"crashmatrix-{recipe}-base-{arch.debian}"
    with workspace.store.scratch() as folder:
        root = folder / "root"
        debian.unpack(workspace, arch, packages, root, with_dependencies=True)
        # The little of the packages' set-up scripts that programs miss.
        for name in ("passwd", "group"):
            shutil.copy(root / f"usr/share/base-passwd/{name}.master", root / "etc" / name)
        (root / "usr/bin/awk").symlink_to("mawk")
        for name in ("bin", "lib", "lib64", "sbin"):
            if not os.path.lexists(root / name) and (root / "usr" / name).exists():
                (root / name).symlink_to(f"usr/{name}")
        (root / "tmp").mkdir(exist_ok=True)
        (root / "tmp").chmod(0o1777)
        archive = folder / "root.tar"
        packed = workspace.host.run_tool(
            "tar", "--owner=0", "--group=0", "--mode=a+rX", "-cf", archive, "-C", root, "."
        )
        if not packed.ok:
            raise HarnessError(f"cannot pack the {recipe} image", packed.output)
        with engine_errors("importing an image"):
            connect(workspace).api.import_image(
                str(archive), repository, "latest", changes=[f"ENV PATH={SYSTEM_PATH}"]
            )
    return _existing(workspace, f"{repository}:latest").id


def _build(workspace: Workspace, tag: str, base: str, files: dict[str, bytes]) -> None:
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755 if content[:2] == b"#!" else 0o644
            archive.addfile(member, io.BytesIO(content))
    context.seek(0)
    with engine_errors(f"building {tag}"):
        events = connect(workspace).api.build(
            fileobj=context,
            custom_context=True,
            dockerfile="Containerfile",
            tag=tag,
            buildargs={"BASE": base},
            labels={_RECIPE_LABEL: tag},
            network_mode="host",
            rm=True,
            forcerm=True,
            decode=True,
        )
        problem, log = _follow(events)
    if problem:
        raise HarnessError(f"cannot build {tag}: {problem}", log)


def _pull(workspace: Workspace, name: str, arch: Arch | None) -> None:
    if workspace.settings.offline:
        raise Outage(f"the engine does not hold the image {name}, and --offline forbids pulling")
    api = connect(workspace).api
    platform = f"linux/{arch.debian}" if arch else None
    with engine_errors(f"pulling {name}"), workspace.progress.activity(f"pulling {name}"):
        try:
            problem, _ = _follow(api.pull(name, stream=True, decode=True, platform=platform))
        except APIError as error:
            problem = str(error.explanation)
        except InvalidRepository as error:
            problem = str(error)
    if problem:
        raise Outage(f"cannot pull {name}: {without_addresses(problem)}")


def _follow(events: Iterable[dict[str, Any]]) -> tuple[str, str]:
    """The engine answers 200 and puts any failure in the stream."""
    listed = list(events)
    problem = " ".join(event["error"] for event in listed if event.get("error"))
    return problem, without_addresses("".join(event.get("stream", "") for event in listed))


def _inspect(workspace: Workspace, name: str) -> dict[str, Any] | None:
    with engine_errors(f"looking for the image {name}"):
        try:
            return dict(connect(workspace).api.inspect_image(name))
        except NotFound:
            return None


def _labelled_arch(workspace: Workspace, name: str) -> str | None:
    return (_inspect(workspace, name) or {}).get("Architecture")


def _was_pulled(workspace: Workspace, name: str) -> bool:
    return bool((_inspect(workspace, name) or {}).get("RepoDigests"))


def _local(workspace: Workspace, name: str) -> Image | None:
    details = _inspect(workspace, name)
    if details is None:
        return None
    pairs = (item.partition("=") for item in (details.get("Config") or {}).get("Env") or ())
    own = {key: value for key, _, value in pairs if key not in ("HOME", "TMPDIR")}
    return Image(id=details["Id"], name=name, env={"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", **own})


def _existing(workspace: Workspace, name: str) -> Image:
    if image := _local(workspace, name):
        return image
    raise HarnessError(f"the engine lost the image {name}")
