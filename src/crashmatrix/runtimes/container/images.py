"""Getting images: the user's own, and those made from the recipes in `containers/`."""

import io
import os
import shutil
import tarfile
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec
from docker import auth
from docker.credentials.errors import StoreError
from docker.errors import APIError, DockerException, InvalidRepository, NotFound
from docker.utils import parse_repository_tag

from crashmatrix.model.errors import HarnessError, Outage, Unavailable
from crashmatrix.model.jobs import SYSTEM_PATH
from crashmatrix.model.machine import host_arch
from crashmatrix.model.privacy import without_addresses
from crashmatrix.model.vocabulary import Arch, Libc
from crashmatrix.runtimes.container.containers import contents_of
from crashmatrix.runtimes.container.daemon import connect, engine_errors
from crashmatrix.runtimes.local import RUNTIMES
from crashmatrix.runtimes.protocol import Image
from crashmatrix.store.channels import debian
from crashmatrix.store.files import digest
from crashmatrix.store.services import Services

_RECIPE_LABEL = "crashmatrix.recipe"
# What every Debian base image holds, and recipes take for granted.
_BASE_PACKAGES = (
    *("base-passwd", "bash", "coreutils", "dash", "diffutils", "findutils", "grep", "gzip"),
    *("libc-bin", "libcrypt1", "libstdc++6", "mawk", "sed", "tar"),
)


def named_image(services: Services, name: str, arch: Arch | None) -> Image:
    def find() -> Image:
        local, refresh = _local(services, name), services.settings.refresh
        wanted = arch or host_arch()
        if local and arch and _is_pulled_for_another(services, local, arch):
            return _pulled_beside(services, name, wanted)
        if local and not refresh:
            return local
        if wanted is not host_arch():
            return _pulled_beside(services, name, wanted)
        _pull(services, name, arch)
        return _existing(services, name)

    with services.store.exclusively(f"image-{digest(name)}"):
        return services.once(("image", name, arch), find)


def _pulled_beside(services: Services, name: str, arch: Arch) -> Image:
    """Pull an image for another architecture under a private tag, leaving the user's tag as is."""
    own = f"crashmatrix-pulled-{arch.debian}", digest(name)
    if services.settings.refresh or _local(services, ":".join(own)) is None:
        api, before = connect(services).api, _local(services, name)
        try:
            _pull(services, name, arch)
            with engine_errors(f"tagging {name}"):
                api.tag(name, *own)
                if not before:
                    api.remove_image(name)
        finally:
            if before and "@" not in name:
                with engine_errors(f"tagging {name}"):
                    api.tag(before.id, *parse_repository_tag(name))
    image = _existing(services, ":".join(own))
    return msgspec.structs.replace(image, name=name, platform=f"linux/{arch.debian}")


def recipe_image(services: Services, libc: Libc, arch: Arch) -> Image:
    if arch is not host_arch() and libc is Libc.MUSL:
        raise Unavailable(
            "there is no recipe for musl under emulation; "
            "use an image: --image python:3-alpine --arch arm64"
        )
    recipe = str(libc) if arch is host_arch() else "arm64"
    return services.once(("recipe", recipe), lambda: _made(services, recipe, arch))


def _recipe_files(recipe: str) -> dict[str, bytes]:
    # In the package once installed; at the top of a checkout.
    places = (RUNTIMES.parent / "containers", RUNTIMES.parents[2] / "containers")
    folder = next(place for place in places if place.is_dir()) / recipe
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}


def _made(services: Services, recipe: str, arch: Arch) -> Image:
    """Return a recipe's image, building it first if the engine lacks it."""
    files = _recipe_files(recipe)
    # The same release as the machine's, so that the `apt` provider's builds run in it.
    system, release = debian.distribution() or ("debian", "stable")
    chosen = os.environ.get("CRASHMATRIX_BASE_IMAGE")
    names = [chosen] if chosen else [f"{system}:{release}-slim", f"{system}:{release}"]
    local = next(filter(None, (_local_base(services, name, arch) for name in names)), None)
    tag = f"crashmatrix-{recipe}:{digest(files, arch, local.id if local else names)}"
    with services.store.exclusively(f"image-{digest(tag)}"):
        if _local(services, tag) is None:
            with services.progress.activity(f"building the {recipe} image"):
                base = local
                if not (base or chosen):
                    with suppress(Unavailable):  # no apt, or none for this architecture
                        base = _bootstrap(services, recipe, arch, files.get("packages.txt", b""))
                _build(services, tag, base or named_image(services, names[-1], arch), files)
    return msgspec.structs.replace(_existing(services, tag), from_recipe=True)


def _local_base(services: Services, name: str, arch: Arch) -> Image | None:
    image = _local(services, name)
    return image if image and contents_of(services, image).machine == arch else None


def _bootstrap(services: Services, recipe: str, arch: Arch, package_list: bytes) -> Image:
    """Unpack the machine's own packages into an image: no registry, root or emulator needed."""
    packages = list(_BASE_PACKAGES)
    for line in package_list.decode().splitlines():
        packages += line.split("#")[0].split()
    # Podman ignores the tag of an import, so the architecture goes into the name.
    repository = f"crashmatrix-{recipe}-base-{arch.debian}"
    with services.store.scratch() as folder:
        root = folder / "root"
        debian.unpack(services, arch, packages, root, with_dependencies=True)
        # The little of the packages' set-up scripts that programs miss.
        for name in ("passwd", "group"):
            shutil.copy(root / f"usr/share/base-passwd/{name}.master", root / "etc" / name)
        (root / "usr/bin/awk").symlink_to("mawk")
        (root / "tmp").mkdir(exist_ok=True)
        (root / "tmp").chmod(0o1777)
        archive = folder / "root.tar"
        packed = services.run_tool(
            *("tar", "--owner=0", "--group=0", "--mode=a+rX", "-cf", archive, "-C", root),
            *(f"--exclude=./usr/share/{name}" for name in ("doc", "info", "locale", "man")),
            ".",
        )
        if not packed.ok:
            raise HarnessError(f"cannot pack the {recipe} image", packed.output)
        with engine_errors("importing an image"):
            connect(services).api.import_image(
                str(archive), repository, "latest", changes=[f"ENV PATH={SYSTEM_PATH}"]
            )
    return _existing(services, f"{repository}:latest")


def _build(services: Services, tag: str, base: Image, files: dict[str, bytes]) -> None:
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755 if content[:2] == b"#!" else 0o644
            archive.addfile(member, io.BytesIO(content))
    context.seek(0)
    with engine_errors(f"building {tag}"):
        events = connect(services).api.build(
            fileobj=context,
            custom_context=True,
            dockerfile="Containerfile",
            tag=tag,
            buildargs={"BASE": base.id},
            platform=base.platform,
            labels={_RECIPE_LABEL: tag},
            network_mode="host",
            rm=True,
            forcerm=True,
            decode=True,
        )
        problem, log = _follow(events)
    if problem:
        raise HarnessError(f"cannot build {tag}: {problem}", log)


def _pull(services: Services, name: str, arch: Arch | None) -> None:
    if services.settings.offline:
        raise Outage(f"the engine does not hold the image {name}, and --offline forbids pulling")
    api = connect(services).api
    platform = f"linux/{arch.debian}" if arch else None
    with engine_errors(f"pulling {name}"), services.progress.activity(f"pulling {name}"):
        try:
            login = _login_for(services, name)
            events = api.pull(name, stream=True, decode=True, platform=platform, auth_config=login)
            problem, _ = _follow(events)
        except APIError as error:
            problem = str(error.explanation)
        except InvalidRepository as error:
            problem = str(error)
    if problem:
        raise Outage(f"cannot pull {name}: {without_addresses(problem)}")


def _login_for(services: Services, name: str) -> dict[str, Any]:
    """Return the registry login, or none if the helper is missing, as after Docker Desktop."""
    registry, _ = auth.resolve_repository_name(parse_repository_tag(name)[0])
    try:
        with warnings.catch_warnings(action="ignore"):
            return dict(auth.load_config().resolve_authconfig(registry) or {})
    except (StoreError, DockerException):
        services.progress.note("Docker's credential helper fails; pulling without a login")
        return {}


def _follow(events: Iterable[dict[str, Any]]) -> tuple[str, str]:
    """Return the errors and the log in an event stream. The engine answers 200 even on failure."""
    listed = list(events)
    problem = " ".join(event["error"] for event in listed if event.get("error"))
    return problem, without_addresses("".join(event.get("stream", "") for event in listed))


def _inspect(services: Services, name: str) -> dict[str, Any] | None:
    with engine_errors(f"looking for the image {name}"):
        try:
            return dict(connect(services).api.inspect_image(name))
        except NotFound:
            return None


def _is_pulled_for_another(services: Services, image: Image, arch: Arch) -> bool:
    """Tell whether a pulled image is for another architecture, and not just mislabelled."""
    details = _inspect(services, image.name) or {}
    if details.get("Architecture") == arch.debian or not details.get("RepoDigests"):
        return False
    return contents_of(services, image).machine != arch


def _local(services: Services, name: str) -> Image | None:
    details = _inspect(services, name)
    if details is None:
        return None
    pairs = (item.partition("=") for item in (details.get("Config") or {}).get("Env") or ())
    own = {key: value for key, _, value in pairs if key not in ("HOME", "TMPDIR")}
    return Image(
        id=details["Id"],
        name=name,
        platform=f"linux/{details['Architecture']}",
        env={"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", **own},
    )


def _existing(services: Services, name: str) -> Image:
    if image := _local(services, name):
        return image
    raise HarnessError(f"the engine lost the image {name}")
