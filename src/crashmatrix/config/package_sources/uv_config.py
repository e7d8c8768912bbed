"""What uv would take from its UV_* variables, from uv.toml and from a project's `[tool.uv]`."""

import json
import os
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec.structs import replace

from crashmatrix.config import tables
from crashmatrix.config.files import read_text
from crashmatrix.config.package_sources import values
from crashmatrix.config.package_sources.assignments import assignments_in
from crashmatrix.model.errors import UsageError
from crashmatrix.model.package_sources import ALL_PACKAGES, Index, SourceSettings, Strategy
from crashmatrix.model.privacy import shareable_path

T = TypeVar("T")


class _IndexTable(msgspec.Struct, rename="kebab"):
    url: str
    name: str | None = None
    default: bool = False
    explicit: bool = False
    format: Literal["simple", "flat"] = "simple"
    ignore_error_codes: tuple[int, ...] = ()


class _SourceTable(msgspec.Struct, rename="kebab"):
    """The keys about sources, which may be at the top of uv.toml or under `[pip]`."""

    index: list[dict[str, Any]] = []
    index_url: str | None = None
    extra_index_url: list[str] = []
    no_index: bool | None = None
    find_links: list[str] = []
    index_strategy: Strategy | None = None
    keyring_provider: Literal["disabled", "subprocess"] | None = None
    allow_insecure_host: list[str] = []
    no_sources: bool | None = None
    no_sources_package: list[str] = []
    # A list under `[pip]`, and a switch elsewhere.
    no_binary: bool | list[str] = False
    no_binary_package: list[str] = []
    only_binary: list[str] = []
    no_build: bool = False
    no_build_package: list[str] = []
    require_hashes: bool | None = None
    http_proxy: str | None = None
    https_proxy: str | None = None
    no_proxy: list[str] = []


_NO_PROXY_INDEX = "is not supported; name the proxy as the index itself"
_SOURCE_KEYS = _SourceTable.__struct_encode_fields__
# These would change what `uv pip compile` prints, or what `uv pip install` writes and where.
_NOT_PASSED_ON = (
    *("emit-", "output-file", "generate-hashes", "universal", "no-emit-package", "no-strip-"),
    *("target", "prefix", "system-python", "compile-bytecode"),
)


def variable_settings() -> SourceSettings:
    """Read the UV_* environment variables."""
    if os.environ.get("UV_PROXY_INDEX"):
        raise UsageError(f"UV_PROXY_INDEX {_NO_PROXY_INDEX}")
    indexes = []
    for variable in ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        is_default = variable in ("UV_DEFAULT_INDEX", "UV_INDEX_URL")
        text = os.environ.get(variable, "").strip()
        words = [text] if is_default and text else text.split()
        for word in words:
            indexes.append(replace(_variable_index(word, variable), default=is_default))
    links = os.environ.get("UV_FIND_LINKS", "").split(",")
    formats = values.format_rules("only-binary", _packages_in("UV_NO_BUILD"))
    formats += values.format_rules("no-binary", _packages_in("UV_NO_BINARY"))
    choices = {
        "index-strategy": os.environ.get("UV_INDEX_STRATEGY") or None,
        "keyring-provider": os.environ.get("UV_KEYRING_PROVIDER") or None,
    }
    with tables.located("UV_INDEX_STRATEGY or UV_KEYRING_PROVIDER"):
        table = _convert(choices, _SourceTable)
    certificate = os.environ.get("SSL_CLIENT_CERT")
    constraints = os.environ.get("UV_CONSTRAINT", "")
    return replace(
        _settings(table, Path(), ""),
        indexes=tuple(indexes),
        no_index=_variable_switch("UV_NO_INDEX"),
        find_links=tuple(values.index_at(link, Path(), "UV_FIND_LINKS") for link in links if link),
        no_sources=_variable_switch("UV_NO_SOURCES"),
        no_sources_for=tuple(os.environ.get("UV_NO_SOURCES_PACKAGE", "").split()),
        formats=formats,
        require_hashes=_variable_switch("UV_REQUIRE_HASHES"),
        constraint_files=values.constraint_files(constraints, "UV_CONSTRAINT"),
        trusted_hosts=tuple(os.environ.get("UV_INSECURE_HOST", "").split()),
        client_certificate=os.path.abspath(certificate) if certificate else None,
    )


def _variable_index(word: str, variable: str) -> Index:
    """Read `URL` or `NAME=URL`."""
    name, equals, address = word.partition("=")
    if equals and not set(name) & set(":/"):
        return replace(values.index_at(address, Path(), variable), name=name)
    # uv would skip a folder that is not there, and ask the next index.
    if not set(word) & set(":/") and not os.path.isdir(word):
        raise UsageError(f"{variable} gives an index by its name alone; write NAME=URL")
    return values.index_at(word, Path(), variable)


def _variable_switch(variable: str) -> bool | None:
    text = os.environ.get(variable, "").strip()
    return values.switch(text, variable) if text else None


def _packages_in(variable: str) -> str:
    """Read a switch for all packages, and the list of names that goes with it."""
    return ALL_PACKAGES if _variable_switch(variable) else os.environ.get(f"{variable}_PACKAGE", "")


def user_settings() -> tuple[list[SourceSettings], dict[str, Any]]:
    """Read the user's and the machine's uv.toml. Return their sources, and their other keys."""
    settings: list[SourceSettings] = []
    others: dict[str, Any] = {}
    for path in _user_files():
        content = _read(path)
        settings += _in_file(content, path.parent, shareable_path(path))
        _merge(others, _other_keys(content))
    return settings, others


def _user_files() -> list[Path]:
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [Path(os.path.abspath(os.path.expanduser(named)))]
    if _variable_switch("UV_NO_CONFIG"):
        return []
    files = [values.user_folder() / "uv/uv.toml"]
    if not _variable_switch("UV_NO_SYSTEM_CONFIG"):
        candidates = [folder / "uv/uv.toml" for folder in (*values.system_folders(), Path("/etc"))]
        files += [path for path in candidates if os.path.isfile(path)][:1]
    return [path for path in files if os.path.isfile(path)]


def _other_keys(content: dict[str, Any]) -> dict[str, Any]:
    """Return the keys of a uv.toml that are not about sources, and are safe to pass on to uv."""
    others = {}
    for key, value in content.items():
        if key == "pip":
            others[key] = _other_keys(_with_dashes(value))
        elif key not in _SOURCE_KEYS and not key.startswith(_NOT_PASSED_ON):
            others[key] = value
    return others


def _merge(first: dict[str, Any], second: dict[str, Any]) -> None:
    """Add `second` to `first` as uv does: lists are joined, and else `first` wins."""
    for key, value in second.items():
        earlier = first.setdefault(key, value)
        if earlier is value:
            continue
        if isinstance(earlier, dict) and isinstance(value, dict):
            _merge(earlier, value)
        elif isinstance(earlier, list) and isinstance(value, list):
            earlier += value


def project_settings(folder: Path, home: Path | None = None) -> list[SourceSettings]:
    """Read the nearest uv.toml or `[tool.uv]` from `folder` upwards, and its workspace's.

    If `folder` is a commit's checkout, `home` is the user's own folder of that project. Relative
    paths and the search upwards start there.
    """
    folder = Path(os.path.abspath(folder))
    home = Path(os.path.abspath(home or folder))
    settings: list[SourceSettings] = []
    for place, base in ((folder, home), *((parent, parent) for parent in home.parents)):
        pyproject = _pyproject(place / "pyproject.toml")
        table = _with_dashes(pyproject.get("tool", {}).get("uv", {}))
        if settings and "workspace" not in table:
            continue
        name = shareable_path(base / "pyproject.toml")
        has_own_file = os.path.isfile(place / "uv.toml")
        if has_own_file and _reads_project_files():
            settings += _in_file(_read(place / "uv.toml"), base, shareable_path(base / "uv.toml"))
        if has_own_file or not _reads_project_files():
            # The other keys are configuration, which has been replaced. These describe the project.
            table = {key: table[key] for key in ("index", "sources", "workspace") if key in table}
        if table:
            settings += _in_file(table, base, name)
            settings.append(SourceSettings(assignments=assignments_in(pyproject, name)))
        if "workspace" in table:
            break
    return settings


def script_settings(block: dict[str, Any], script: Path) -> list[SourceSettings]:
    """Read `[tool.uv]` in a script's PEP 723 block."""
    if "uv" not in block.get("tool", {}):
        return []
    name = shareable_path(script)
    with tables.located(f"{name}: tool.uv"):
        table = _with_dashes(_convert(block["tool"]["uv"], dict[str, Any]))
    as_project = {"project": {"dependencies": block.get("dependencies", [])}, "tool": {"uv": table}}
    assigned = SourceSettings(assignments=assignments_in(as_project, name))
    return [*_in_file(table, script.resolve().parent, name), assigned]


def current_project() -> Path:
    """Return the folder from which uv would look for a project."""
    folder = Path()
    for variable in ("UV_WORKING_DIR", "UV_PROJECT"):
        if value := os.environ.get(variable):
            folder /= os.path.expanduser(value)
            if not os.path.exists(folder):
                raise UsageError(f"{variable} names {shareable_path(folder)}, which is not there")
    return folder


def _reads_project_files() -> bool:
    return not (os.environ.get("UV_CONFIG_FILE") or _variable_switch("UV_NO_CONFIG"))


def _pyproject(path: Path) -> dict[str, Any]:
    """Return a pyproject.toml's content if it has `[tool.uv]`, and else nothing."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return {}
    try:
        content = _read(path)
    except UsageError:
        if "tool.uv" in read_text(path):
            raise
        return {}
    tool = content.get("tool")
    return content if isinstance(tool, dict) and isinstance(tool.get("uv"), dict) else {}


def _read(path: Path) -> dict[str, Any]:
    with tables.located(shareable_path(path)):
        try:
            return _with_dashes(tables.read_toml(path))
        except UsageError as error:
            # The message quotes the line, and a line with a URL may hold a password.
            message = str(error)
            if "://" in message or "@" in message:
                message = message.partition("): ")[0] + "); check that line's quotes and spaces"
            raise UsageError(message) from None


def _with_dashes(table: dict[str, Any]) -> dict[str, Any]:
    """Spell keys with dashes. uv would ignore `index_url` and silently use PyPI."""
    return {key.replace("_", "-"): value for key, value in table.items()}


def _in_file(content: dict[str, Any], base: Path, name: str) -> list[SourceSettings]:
    """Return the settings under `[pip]`, which come first, and those at the top."""
    settings = []
    with tables.located(name):
        for table in (_convert(content.get("pip", {}), dict[str, Any]), content):
            settings.append(_settings(_convert(_with_dashes(table), _SourceTable), base, name))
    return settings


def _convert(value: object, shape: type[T]) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise UsageError(str(error).replace("`$.", "`")) from None


def _settings(table: _SourceTable, base: Path, name: str) -> SourceSettings:
    indexes = [_index(_with_dashes(entry), base, name) for entry in table.index]
    for address in table.extra_index_url:
        indexes.append(values.index_at(address, base, f"extra-index-url in {name}"))
    if table.index_url:
        indexes.append(values.index_at(table.index_url, base, f"index-url in {name}", default=True))
    links = (values.index_at(link, base, f"find-links in {name}") for link in table.find_links)

    only_binary = [ALL_PACKAGES] if table.no_build else []
    no_binary = [ALL_PACKAGES] if table.no_binary is True else table.no_binary or []
    formats = [("only-binary", package) for package in (*only_binary, *table.only_binary)]
    formats += [("only-binary", package) for package in table.no_build_package]
    formats += [("no-binary", package) for package in (*no_binary, *table.no_binary_package)]
    # For uv, a package's own rule beats one for all, in whichever order they are written.
    formats.sort(key=lambda rule: rule[1] != ALL_PACKAGES)

    proxies = {
        "http_proxy": table.http_proxy,
        "https_proxy": table.https_proxy,
        "no_proxy": ",".join(table.no_proxy),
    }
    return SourceSettings(
        indexes=tuple(indexes),
        no_index=table.no_index,
        find_links=tuple(links),
        strategy=table.index_strategy,
        no_sources=table.no_sources,
        no_sources_for=tuple(table.no_sources_package),
        formats=tuple(formats),
        require_hashes=table.require_hashes,
        trusted_hosts=tuple(table.allow_insecure_host),
        proxies=tuple((variable, value) for variable, value in proxies.items() if value),
        use_keyring=table.keyring_provider == "subprocess" if table.keyring_provider else None,
    )


def _index(entry: dict[str, Any], base: Path, file_name: str) -> Index:
    with tables.located("index"):
        table = _convert(entry, _IndexTable)
    origin = f"the index {table.name} in {file_name}" if table.name else f"an index in {file_name}"
    if "proxy-for" in entry:
        raise UsageError(f"proxy-for {_NO_PROXY_INDEX}")
    known = _IndexTable.__struct_encode_fields__
    others = {key: value for key, value in entry.items() if key not in known}
    return replace(
        values.index_at(table.url, base, origin),
        name=table.name,
        default=table.default,
        explicit=table.explicit,
        flat=table.format == "flat",
        ignore_error_codes=table.ignore_error_codes,
        other_keys=json.dumps(others, default=str),
    )
