"""Logs of crashes, and the ways in which a log changes on its way into a report."""

import re
from collections.abc import Callable

from support import DATA


def _behind(prefix: str) -> Callable[[str], str]:
    return lambda text: re.sub(r"(?m)^", prefix, text)


def _read_logs() -> dict[str, tuple[str, str]]:
    """Return the expected signature and the text of each log, by its name."""
    logs = {}
    for path in sorted((DATA / "traces/pasted").glob("*.txt")):
        header, _, text = path.read_text().partition("\n\n")
        logs[path.stem] = header.removeprefix("SIGNATURE: "), text
    return logs


LOGS = _read_logs()
PASTED = {
    "quoted": _behind("> "),
    "quoted twice": _behind("> > "),
    "indented": _behind("    "),
    "GitHub Actions": _behind("2026-01-02T03:04:05.6789012Z "),
    "gh run view": _behind("test (3.12, ubuntu)\tRun pytest\t2026-01-02T03:04:05.6789012Z "),
    "gh, in colour": _behind("test\tUNKNOWN STEP\t2026-01-02T03:04:05.6789012Z ^[[31;1m"),
    "GitLab": _behind("2026-01-02T03:04:05.678901Z 01E "),
    "Jenkins pipeline": _behind("[2026-01-02T03:04:05.678Z] "),
    "Jenkins console": _behind("03:04:05  "),
    "BuildKit": _behind("#12 3.456 "),
    "BuildKit's summary": _behind("103.4 "),
    "BuildKit in CI, quoted": _behind("> 2026-01-02T03:04:05.6789012Z #0 0.188 "),
    "compose": _behind("web-1  | "),
    "compose, in colour": _behind("\x1b[36mweb-1  | \x1b[0m2026-01-02T03:04:05.678901234Z "),
    "journalctl": _behind("Jan  2 03:04:05 box systemd-coredump[77]: "),
    "torchrun": _behind("[rank0]: "),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "coloured": _behind("\x1b[0m"),
    "fenced": lambda text: f"It died:\n\n```\n{text.rstrip()}\n```",
}
