"""Runs on the user's interpreter, 3.7 or newer, with -S: what is it, and where does it import from?

It imports nothing that the user's folder could replace, and runs no code of a `.pth` file or of
`sitecustomize`, since that could have side effects or be the very thing that crashes.
"""

import sys

if sys.path[:1] == [""]:
    del sys.path[0]

import os
import site


def lines_of(path: str) -> "list[str]":
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="surrogateescape").lstrip("\ufeff").splitlines()
    except OSError:
        return []


def find_site_folders() -> "list[str]":
    """Return the folders that `site` would add, in its order. Set `sys.prefix` in a venv."""
    folders, sees_system = [], True
    beside = os.path.dirname(os.path.abspath(sys.executable))
    for folder in (beside, os.path.dirname(beside)):
        if os.path.isfile(os.path.join(folder, "pyvenv.cfg")):
            for line in lines_of(os.path.join(folder, "pyvenv.cfg")):
                name, _, value = line.lower().partition("=")
                if name.strip() == "include-system-site-packages":
                    sees_system = value.strip() == "true"
            sys.prefix = sys.exec_prefix = os.path.dirname(beside)
            folders += site.getsitepackages([sys.prefix])
            break
    if sees_system:
        if not sys.flags.no_user_site:
            folders.append(site.getusersitepackages())
        folders += site.getsitepackages([sys.base_prefix, sys.base_exec_prefix])
    return [os.path.abspath(folder) for folder in folders if os.path.isdir(folder)]


def add_to_path(folder: str) -> None:
    """Do what `site.addsitedir` does, except for running code."""
    sys.path.append(folder)
    for name in sorted(os.listdir(folder) if os.access(folder, os.R_OK) else ()):
        if name.endswith(".pth") and not name.startswith("."):
            for line in lines_of(os.path.join(folder, name)):
                if line.strip() and not line.startswith(("#", "import ", "import\t")):
                    sys.path.append(os.path.join(folder, line.rstrip()))


def libc() -> str:
    try:
        return os.confstr("CS_GNU_LIBC_VERSION") or "musl"
    except (ValueError, OSError):
        return "musl"


if __name__ == "__main__":
    site_folders = find_site_folders() if sys.argv[1] == "site" else []
    for site_folder in site_folders:
        add_to_path(site_folder)
    facts = {
        "version": sys.version.split()[0].rstrip("+"),
        "is_debug": hasattr(sys, "gettotalrefcount"),
        "is_free_threaded": "t" in getattr(sys, "abiflags", ""),
        "libc": libc(),
        "machine": os.uname().machine,
        "prefix": os.path.abspath(sys.prefix),
        "base_prefix": os.path.abspath(sys.base_prefix),
        "path": [os.path.abspath(folder) for folder in sys.path],
        "site_folders": site_folders,
        "standard_library": os.path.dirname(os.path.abspath(os.__file__)),
    }
    print("\n" + ascii(facts))
