"""The distribution, the CPU and the variables under which the user's command ran."""

import getpass
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from crashmatrix.model.privacy import shareable
from crashmatrix.model.secret_names import is_secret
from crashmatrix.model.secrets import HIDDEN, Secrets

_RELEVANT_VARIABLE = re.compile(
    r"(LD|G?OMP|KMP|MKL|OPENBLAS|GOTO|BLIS|TBB|NUMEXPR|NUMBA|NPY|RAYON|MALLOC|MIMALLOC|QT|OPENCV"
    r"|ATEN|ONEDNN|DNNL|XLA)_\w+|PYTHON\w+|(A|T|UB|L)SAN_OPTIONS|\w+_(NUM|MAX)_THREADS"
    r"|GLIBC_TUNABLES|(CUDA|HIP|ROCR)_VISIBLE_DEVICES|CUDA_(LAUNCH_BLOCKING|MODULE_LOADING)"
    r"|MPLBACKEND|ARROW_DEFAULT_MEMORY_POOL|PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"
)


def distribution_name() -> str:
    with suppress(OSError):
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    return "Linux"


def read_cpu() -> tuple[str, frozenset[str]]:
    """Return the CPU's model and its extensions, by the kernel's names."""
    fields = {}
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines():
            name, _, value = line.partition(":")
            fields[name.strip()] = " ".join(value.split())
    model = fields.get("model name", "")
    if not model and "CPU part" in fields:  # arm64 has only numbers
        model = f"implementer {fields.get('CPU implementer')}, part {fields['CPU part']}"
    return model, frozenset(fields.get("flags", fields.get("Features", "")).split())


def shareable_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that affect loading, threads or Python, fit to be pasted."""
    secrets, shown = Secrets.of_variables(env), {}
    for name, value in sorted(env.items()):
        if not _RELEVANT_VARIABLE.fullmatch(name):
            continue
        # JSON cannot hold the bytes of a value that is not UTF-8.
        text = shareable(value, secrets).encode(errors="replace").decode()
        shown[name] = HIDDEN if is_secret(name, value) else without_user(text, env)
    return shown


def without_user(text: str, env: Mapping[str, str]) -> str:
    """Take the command's home folder and the user's name out of paths such as /scratch/NAME/lib."""
    if home := env.get("HOME", "").rstrip("/"):
        text = re.sub(rf"(?<![\w./~]){re.escape(home)}(?![\w.-])", "~", text)
    names = {env.get(variable, "") for variable in ("USER", "LOGNAME", "SUDO_USER")}
    with suppress(KeyError, OSError):
        names.add(getpass.getuser())
    for name in sorted(names - {"", "root"}, key=len, reverse=True):
        if "/" in text or text == name:
            text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "<user>", text)
    return text
