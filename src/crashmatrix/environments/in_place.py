"""Making a job run the user's own command: in their folder, with their variables and the hook."""

from pathlib import Path

from msgspec.structs import asdict, replace

from crashmatrix.model.in_place import InPlace
from crashmatrix.model.jobs import LOGS, Job

_HOOK_FOLDER = str(Path(__file__).with_name("startup_hook"))
_PART_CHARACTERS = 100_000


def with_hook(job: Job, in_place: InPlace, variables: dict[str, str]) -> Job:
    """Return the job with these variables in place of a cell's usual ones."""
    env = variables | {"CRASHMATRIX_HOOK_LOG": LOGS}
    env["PYTHONPATH"] = ":".join(filter(None, [_HOOK_FOLDER, env.get("PYTHONPATH")]))
    env["PYTEST_PLUGINS"] = ",".join(filter(None, ["sitecustomize", env.get("PYTEST_PLUGINS")]))
    if in_place.input_file:
        env["CRASHMATRIX_HOOK_INPUT"] = in_place.input_file
    plan = ascii(asdict(in_place.plan))
    for number, start in enumerate(range(0, len(plan), _PART_CHARACTERS)):
        env[f"CRASHMATRIX_HOOK_PLAN{number}"] = plan[start : start + _PART_CHARACTERS]
    return replace(job, env=env, cwd=in_place.folder, links=in_place.links, has_logs=True)
