"""The metadata that installers leave behind, written by hand."""

import json

from crashmatrix.model.user_environment import (
    LoadedLibrary,
    Platform,
    PrivateEnvironment,
    UserEnvironment,
)


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def install_wheel(site, name, version, files, requires=(), installer="pip", **metadata_files):
    record = f"{name.replace('-', '_')}-{version}.dist-info"
    lines = [f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {requirement}" for requirement in requires]
    files = files | {f"{record}/METADATA": "\n".join(lines), f"{record}/INSTALLER": installer}
    if "direct_url" in metadata_files:
        files[f"{record}/direct_url.json"] = json.dumps(metadata_files["direct_url"])
    write_files(site, files | {f"{record}/RECORD": "".join(f"{path},,\n" for path in files)})


def install_conda(prefix, name, version, files=(), depends=(), channel="conda-forge"):
    write_files(prefix, {path: name for path in files if not (prefix / path).exists()})
    record = {"name": name, "version": version, "build": "h0_1", "channel": channel}
    record |= {"files": list(files), "depends": list(depends)}
    write_files(prefix, {f"conda-meta/{name}-{version}-h0_1.json": json.dumps(record)})


def public_environment(**fields):
    platform = Platform(distribution="Debian 12", libc="glibc 2.36", architecture="x86_64")
    defaults = {"python": "3.12.4", "kind": "venv", "cpu": "Xeon", "cpu_count": 2}
    return UserEnvironment(platform=platform, **(defaults | fields))


def environment_with(libraries, packages=(), **fields):
    """Return an environment that has loaded `libraries`, which maps paths to their packages."""
    loaded = tuple(LoadedLibrary(path=path, package=owner) for path, owner in libraries.items())
    public = public_environment(packages=packages)
    return PrivateEnvironment(public=public, **({"loaded": loaded} | fields))
