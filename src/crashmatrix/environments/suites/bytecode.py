"""The harness's side of `bytecode_script.py`. Cells cannot write to the cache themselves."""

import binascii
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from crashmatrix.environments.interpreter import Interpreter
from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.store.files import digest, write_atomically
from crashmatrix.store.services import Services

VARIABLE, NEW, KEEPABLE = "CRASHMATRIX_BYTECODE", ".bytecode", "../.keepable"
_RECORD = re.compile(rb"^([0-9a-f]{16}) ([\w+/=]+)\n", re.M)


def folder_for(services: Services, project: Path, interpreter: Interpreter) -> Path:
    """Return the bytecode cache of one project on one interpreter. Nothing else runs that code."""
    return services.store.downloads("bytecode") / digest(project, interpreter.identity)


def keepable_sources(tracked: Iterable[str]) -> bytes:
    """List the files whose bytecode may be cached. One that git does not track may hold secrets."""
    return json.dumps([name for name in tracked if name.endswith(".py")]).encode()


def keep_new(job: Job, report: JobReport) -> None:
    if VARIABLE not in job.env:  # there is no project
        return
    folder = Path(job.env[VARIABLE])
    with suppress(OSError, binascii.Error):
        for key, code in _RECORD.findall(b"".join(report.collected.values())):
            folder.mkdir(exist_ok=True)
            write_atomically(folder / key.decode(), binascii.a2b_base64(code))
