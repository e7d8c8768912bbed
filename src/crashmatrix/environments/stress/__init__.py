"""What `stress` puts into a cell: the package `explorer/`, its C module and its plan."""

from pathlib import Path

from crashmatrix.model.repro import Native

PACKAGE = "crashmatrix_stress"
PROBE = Native(name="crashmatrix_probe", sources=(f"{PACKAGE}/probe.c",))


def explorer_files(plan: bytes) -> dict[str, bytes]:
    """Return the files of a cell that explores. `plan` is JSON."""
    files = {"crashmatrix_plan.py": f"PLAN = {plan!r}\n".encode()}
    for path in sorted((Path(__file__).parent / "explorer").iterdir()):
        if path.suffix in (".py", ".c"):
            files[f"{PACKAGE}/{path.name}"] = path.read_bytes()
    return files
