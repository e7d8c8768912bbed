"""Runs on the user's interpreter, 3.7 or newer, with -S: what is it, and where does it import from?

It imports nothing that the user's folder could replace, and runs no code of a `.pth` file or of
`sitecustomize`, since that could have side effects or be the very thing that crashes.
"""

import sys

if sys.path[:1] == [""]:
    del sys.path[0]

import os
import site

site_folders: "list[str]" = []


def add_site_folder(folder: str, known_paths: object = None, **options: object) -> object:
    """Do what `site.addsitedir` does, except for running code."""
    site_folders.append(os.path.abspath(folder))
    sys.path.append(folder)
    for name in sorted(os.listdir(folder)):
        if name.endswith(".pth") and not name.startswith("."):
            try:
                with open(os.path.join(folder, name), encoding="utf-8-sig", errors="replace") as f:
                    lines = f.read().splitlines()
            except OSError:
                continue
            for line in lines:
                if line.strip() and not line.startswith(("#", "import ", "import\t")):
                    sys.path.append(os.path.join(folder, line.rstrip()))
    return known_paths


def libc() -> str:
    try:
        return os.confstr("CS_GNU_LIBC_VERSION") or "musl"
    except (ValueError, OSError):
        return "musl"


if __name__ == "__main__":
    if sys.argv[1] == "site":
        vars(site).update(addsitedir=add_site_folder, execsitecustomize=str, execusercustomize=str)
        site.main()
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
