"""What `pip install` would take from its configuration files and its PIP_* variables."""

import configparser
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from crashmatrix.config.files import read_text
from crashmatrix.config.package_sources import values
from crashmatrix.model.errors import UsageError
from crashmatrix.model.package_sources import Index, SourceSettings
from crashmatrix.model.privacy import shareable_path

MACHINE_FILE = Path("/etc/pip.conf")
# The later one overrides the earlier, whichever file each is in.
_SECTIONS = ("global", "install")
_ALIASES = {"pypi-url": "index-url"}


class _Setting(NamedTuple):
    value: str
    origin: str


def pip_settings() -> SourceSettings:
    """Read pip's configuration. Raises `UsageError` for a setting that cannot be followed."""
    found = []
    for path in _files():
        found += _read(path)
    found += _variables()
    settings: dict[str, _Setting] = {}
    formats: tuple[tuple[str, str], ...] = ()
    for section in (*_SECTIONS, "variables"):
        last = {key: given for where, key, given in found if where == section}
        for key, given in last.items():
            if key in ("no-binary", "only-binary"):
                formats += values.format_rules(key, given.value)
            elif given.value:
                settings[key] = given

    indexes = _places(settings.get("extra-index-url"))
    if given_index := settings.get("index-url"):
        default = values.index_at(given_index.value, Path(), given_index.origin, default=True)
        indexes = (*indexes, default)
    find_links, notes = [], []
    for place in _places(settings.get("find-links")):
        if place.is_local and not os.path.exists(values.path_of(place.url)):
            notes.append(f"{place.origin} names a folder that is not there; pip passes over it too")
        else:
            find_links.append(place)
    proxy, hosts = settings.get("proxy"), settings.get("trusted-host")
    constraint = settings.get("constraint")
    return SourceSettings(
        indexes=indexes,
        no_index=_switch(settings.get("no-index")),
        find_links=tuple(find_links),
        formats=formats,
        require_hashes=_switch(settings.get("require-hashes")),
        constraint_files=values.constraint_files(*constraint) if constraint else (),
        trusted_hosts=tuple(hosts.value.split()) if hosts else (),
        certificates=_certificates(settings.get("cert")),
        client_certificate=_existing(settings.get("client-cert")),
        proxies=(("http_proxy", proxy.value), ("https_proxy", proxy.value)) if proxy else (),
        use_keyring=_uses_keyring(settings.get("keyring-provider")),
        notes=tuple(notes),
    )


def _files() -> list[Path]:
    """Return the files that pip reads. A later one overrides an earlier one."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    files = [folder / "pip/pip.conf" for folder in values.system_folders()]
    files.append(MACHINE_FILE)
    if not (named and os.path.exists(named)):
        files.append(Path(os.path.expanduser("~/.pip/pip.conf")))
        files.append(values.user_folder() / "pip/pip.conf")
    # crashmatrix may have an environment of its own, beside the one whose pip the user runs.
    for prefix in (sys.prefix, os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")):
        if prefix:
            files.append(Path(prefix, "pip.conf"))
    if named:
        files.append(Path(named))
    return [path for path in files if os.path.isfile(path)]


def _read(path: Path) -> list[tuple[str, str, _Setting]]:
    """Return the section, the key and the value of each setting in a file."""
    name = shareable_path(path)
    parser = configparser.RawConfigParser()
    try:
        parser.read_string("\n".join(read_text(path).splitlines()))
    except configparser.Error as error:
        # The error's own text quotes the line, which may hold a password.
        number = getattr(error, "lineno", None) or getattr(error, "errors", [[1]])[0][0]
        raise UsageError(
            f"{name}, line {number}: pip cannot read this; under a heading such as [global], "
            "write each setting once, as `name = value`"
        ) from None
    found = []
    for section in parser.sections():
        for key, value in parser.items(section):
            found.append((section, _key(key), _Setting(value.strip(), f"{_key(key)} in {name}")))
    return found


def _variables() -> list[tuple[str, str, _Setting]]:
    found = []
    for name, value in os.environ.items():
        if name.startswith("PIP_"):
            key = _key(name.removeprefix("PIP_"))
            found.append(("variables", key, _Setting(value.strip(), name)))
    return found


def _key(spelled: str) -> str:
    key = spelled.lower().replace("_", "-").removeprefix("--")
    return _ALIASES.get(key, key)


def _places(setting: _Setting | None) -> tuple[Index, ...]:
    """Read a setting that lists URLs or paths."""
    if not setting:
        return ()
    return tuple(values.index_at(text, Path(), setting.origin) for text in setting.value.split())


def _switch(setting: _Setting | None) -> bool | None:
    return values.switch(setting.value, setting.origin) if setting else None


def _existing(setting: _Setting | None) -> str | None:
    """Return the absolute path that a setting names. Raise `UsageError` if it is unreadable."""
    if not setting:
        return None
    path = os.path.abspath(os.path.expanduser(setting.value))
    if not os.access(path, os.R_OK):
        raise UsageError(
            f"{setting.origin} names {shareable_path(Path(path))}, which is unreadable"
        )
    return path


def _certificates(setting: _Setting | None) -> tuple[str, ...]:
    """Return pip's CA bundles, including those named by the variables of `requests`."""
    paths = (
        _existing(setting),
        os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE"),
    )
    return tuple(os.path.abspath(path) for path in paths if path and os.path.exists(path))


def _uses_keyring(setting: _Setting | None) -> bool | None:
    if not setting or setting.value not in ("subprocess", "import"):
        return None
    if not shutil.which("keyring"):
        raise UsageError(f"{setting.origin} needs the program `keyring`; put it on PATH")
    return True
