"""Keep this machine's paths, mirrors and secrets out of what gets pasted into bug reports."""

import os
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from crashmatrix.model.secret_names import NOT_A_PORT, is_secret, secrets_inside
from crashmatrix.model.secrets import HIDDEN, NO_SECRETS, REMOVED, Secrets
from crashmatrix.model.text import listed

_ADDRESS = re.compile(r"\b(?:https?|ftp|file|unix|tcp|http\+docker)://[^\s'\"`)>]+")
_HOST = re.compile(r"(host=|resolv(?:e|ing) )'[^']+'")
# A token may stand in place of the user's name, and a password may have a slash in it.
# A test's id that was given as a path has only one slash left after the scheme.
_CREDENTIALS = re.compile(
    rf'://(?!git@)[^/\s:?#",\[]*(?::{NOT_A_PORT}[^/\s]*)?@'
    rf"""|://[\w.%+-]*:{NOT_A_PORT}[^\s'"@,]{{1,200}}@"""
    r"|:/[\w.%+-]*:[^/\s]*@"
)
# pytest puts dots in the middle of a long value, and so may take away the "://" or the "@".
_CUT_CREDENTIALS = re.compile(
    r"(?<=://)[\w.%+-]*:(?!\d+[/.])[^\s/'\"@]*?(?=\.\.\.)|(?<=\w\.\.\.)[^\s/'\"@]{1,40}@"
)
# A login that the code fills in, as in f"://{user}:{password}@", or that is hidden already.
_TEMPLATE = re.compile(r"""[{<"'\\]|%[s(]|[:/]\$""")
_COMMENT = re.compile(r"(?m)^[ \t]*# .*")
_QUERY = re.compile(r"\?[^#\s]*")
_EXTRAS = re.compile(r"(?s)(.*)(\[[\w ,.-]*\])(@.*)?")


def home_folder() -> str | None:
    """Return the home folder, or None if neither HOME nor the password file names one."""
    home = os.path.expanduser("~")
    return None if home == "~" else home


def expanded(path: str | Path) -> Path:
    """Expand `~` as a shell does, unless a file really has the name."""
    return Path(path if os.path.lexists(path) else os.path.expanduser(path))


@cache
def home_pattern() -> re.Pattern[str]:
    home = home_folder() or "/"
    names = "|".join(map(re.escape, {home, os.path.realpath(home)} - {"/"})) or "(?!)"
    # In a test's id, a dash separates the parameters.
    end = r"(?:(?![\w-])|(?=-(?:/|[^\s/]*\])))"
    return re.compile(rf"(?:(?<![\w./])|(?<=-[IL])|(?<=file://))(?:{names}){end}")


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub("://", text)


def with_credentials_marked(code: str) -> str:
    """Write `<hidden>` for each login in source code, so that the reader sees the change.

    A stand-in such as `user:pass@` stays, since it may be the very input that crashes.
    """

    def marked(login: re.Match[str]) -> str:
        has_secret = Secrets.of_values(secrets_inside(login[0])).values
        return f"://{HIDDEN}@" if has_secret and not _TEMPLATE.search(login[0]) else login[0]

    return _CREDENTIALS.sub(marked, code)


def shareable(text: str, secrets: Secrets = NO_SECRETS) -> str:
    """Return text that is safe to share: `~` for the home folder, and no secret or password."""
    text = secrets.hide(text)
    if "/" in text:
        text = home_pattern().sub("~", without_credentials(text))
    return _CUT_CREDENTIALS.sub("", text) if "..." in text else text


def shareable_rules(secrets: Secrets) -> tuple[tuple[str, str], ...]:
    """Return what `shareable` does to uncut text, as patterns and their replacements.

    They are for a cell's pytest, which names the tests and cannot import crashmatrix.
    """
    hiding = ((pattern, HIDDEN) for pattern in secrets.patterns())
    return *hiding, (_CREDENTIALS.pattern, "://"), (home_pattern().pattern, "~")


def shareable_file(name: str, content: bytes, secrets: Secrets, *, logins: bool = False) -> bytes:
    """Return a file of a saved repro without the secrets. A binary file stays as it is.

    With `logins`, the login of any URL is a secret too. Code and data get `REMOVED` in a secret's
    place. Prose, comments and settings get `<hidden>`, which does not keep the repro from running.
    """
    try:
        text = content.decode()
    except UnicodeDecodeError:
        return content
    # What said `<hidden>` before is no sign of a change.
    parts = []
    for part in text.split(HIDDEN):
        hidden = with_credentials_marked(secrets.hide(part)) if logins else secrets.hide(part)
        is_code = name != "repro.toml" and not name.endswith(".md")
        parts.append(hidden.replace(HIDDEN, REMOVED) if is_code else hidden)
    text = _COMMENT.sub(lambda comment: comment[0].replace(REMOVED, HIDDEN), HIDDEN.join(parts))
    return text.encode()


def removed_secrets_text(files: Mapping[str, bytes]) -> str:
    """Say which of a repro's files were saved without a secret. Return "" if none was."""
    names = [name for name, content in files.items() if REMOVED.encode() in content]
    if not names:
        return ""
    return (
        f"a secret was taken out of {listed(names, 3)}; to run the repro, replace {REMOVED} "
        "with the value, a stand-in, or code that reads it from a variable"
    )


def shareable_setting(name: str, value: str, secrets: Secrets) -> str:
    """Return the argument of `--env`: `NAME=value`, or only the name if the value has a secret."""
    shown = without_credentials(value)
    # After a login, another @ may mean that only the start of the password was taken out.
    may_show_password = shown != value and "@" in shown
    if is_secret(name, value) or may_show_password or secrets.is_in(shown) or secrets_inside(shown):
        return name
    return f"{name}={shown}"


def unshared(text: str) -> str:
    """Put the home folder back in place of the `~` that `shareable` wrote."""
    return re.sub(r"~(?=/)", lambda _: home_folder() or "~", text)


def without_addresses(text: str) -> str:
    """Replace the URLs and host names in a download tool's message with placeholders."""
    return _HOST.sub(r"\1<server>", _ADDRESS.sub("<address>", text))


def shareable_path(path: Path) -> str:
    """Return a path that works from the current folder and does not name the user's home."""
    absolute, here = os.path.abspath(path), os.getcwd()
    shortened = home_pattern().sub("~", absolute, count=1)
    above_home = shortened != absolute and not home_pattern().match(here)
    if f"{absolute}/".startswith(f"{here.rstrip('/')}/") and not above_home:
        relative = absolute[len(here) :].lstrip("/") or "."
        return f"./{relative}" if relative.startswith(("-", "~")) else relative
    return shortened


def shareable_requirement(requirement: str) -> str:
    """Remove a requirement's credentials, and shorten a local path so it still reads as one."""
    if not requirement.startswith("/"):
        return _QUERY.sub("", without_credentials(requirement))
    project, extras = split_extras(requirement)
    path = shareable_path(Path(project))
    return (path if path.startswith(("/", "~", ".")) else f"./{path}") + extras


def split_extras(path: str) -> tuple[str, str]:
    """Split `.[test]` into a path and its extras, unless a file really has the name."""
    found = None if os.path.lexists(path) else _EXTRAS.fullmatch(path)
    if not found or (found[3] and os.path.lexists(found[1] + found[2])):
        return path, ""
    return found[1] + (found[3] or ""), found[2]
