"""Where packages come from: what one configuration file says, and what all of them come to."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from crashmatrix.model.privacy import without_credentials

Strategy = Literal["first-index", "unsafe-first-match", "unsafe-best-match"]
# In a list of package names, as pip and uv spell it.
ALL_PACKAGES = ":all:"


class Index(msgspec.Struct, frozen=True, kw_only=True):
    # It may hold a password. A folder is a `file:` URL.
    url: str
    # The setting that names it. Messages use this, since the URL may be private.
    origin: str
    name: str | None = None
    # It takes the place of PyPI.
    default: bool = False
    # It serves only the packages that `[tool.uv.sources]` assigns to it.
    explicit: bool = False
    # One page or folder lists all its files, as for `--find-links`.
    flat: bool = False
    ignore_error_codes: tuple[int, ...] = ()
    # The other keys of its `[[index]]` table, as JSON. Only uv reads them.
    other_keys: str = "{}"

    @property
    def is_local(self) -> bool:
        return self.url.startswith("file:")


class Assignment(msgspec.Struct, frozen=True, kw_only=True):
    """An entry of `[tool.uv.sources]`. With neither `index` nor `url`, it cannot be followed."""

    package: str
    origin: str
    # The name of an index.
    index: str | None = None
    # A git repository or an archive, as it is written after `name @`.
    url: str | None = None
    # Why it cannot be followed, and what to do about that.
    problem: str = ""
    # It applies where all of these environment markers hold.
    markers: tuple[str, ...] = ()

    def applies(self, environment: Mapping[str, str]) -> bool:
        """Tell whether the marker holds. `environment` overrides this process's variables."""
        from packaging.markers import Marker

        return all(Marker(marker).evaluate(dict(environment)) for marker in self.markers)


class ConstraintFile(msgspec.Struct, frozen=True):
    # A path or a URL, as the setting has it.
    place: str
    origin: str


class Constraint(msgspec.Struct, frozen=True, kw_only=True):
    """A line of a file that pip's setting `constraint`, or UV_CONSTRAINT, names."""

    requirement: str
    origin: str
    hashes: tuple[str, ...] = ()


class SourceSettings(msgspec.Struct, frozen=True, kw_only=True):
    """What one place says: a configuration file, a tool's variables or a requirements file."""

    indexes: tuple[Index, ...] = ()
    no_index: bool | None = None
    find_links: tuple[Index, ...] = ()
    strategy: Strategy | None = None
    assignments: tuple[Assignment, ...] = ()
    no_sources: bool | None = None
    no_sources_for: tuple[str, ...] = ()
    # Pairs such as ("no-binary", "numpy"). A later one overrides an earlier one.
    formats: tuple[tuple[str, str], ...] = ()
    require_hashes: bool | None = None
    constraint_files: tuple[ConstraintFile, ...] = ()
    trusted_hosts: tuple[str, ...] = ()
    # Files of authorities to trust, beside those of SSL_CERT_FILE.
    certificates: tuple[str, ...] = ()
    client_certificate: str | None = None
    # Values for `http_proxy`, `https_proxy` and `no_proxy`.
    proxies: tuple[tuple[str, str], ...] = ()
    use_keyring: bool | None = None
    notes: tuple[str, ...] = ()


class PackageSources(msgspec.Struct, frozen=True, kw_only=True):
    """The outcome of all settings. Installing and listing releases both go by this alone."""

    # In the order in which they are searched.
    indexes: tuple[Index, ...] = ()
    # Whether PyPI is searched after them.
    uses_pypi: bool = True
    find_links: tuple[Index, ...] = ()
    # Indexes on this machine whose files are always candidates, as those of `find_links` are.
    local_indexes: tuple[Index, ...] = ()
    strategy: Strategy = "first-index"
    assignments: tuple[Assignment, ...] = ()
    no_binary: tuple[str, ...] = ()
    only_binary: tuple[str, ...] = ()
    require_hashes: bool = False
    # For a cell's own packages only, so they are not part of `identity`.
    constraints: tuple[Constraint, ...] = ()
    trusted_hosts: tuple[str, ...] = ()
    certificates: tuple[str, ...] = ()
    client_certificate: str | None = None
    proxies: dict[str, str] = {}
    use_keyring: bool = False
    # The rest of the user's uv.toml, which uv is given as it is.
    uv_settings: dict[str, Any] = {}

    @property
    def identity(self) -> str:
        """A cache key of the settings that decide which files are chosen, without credentials."""
        places = []
        for group in (self.indexes, self.find_links, self.local_indexes):
            places.append([msgspec.structs.replace(index, origin="") for index in group])
        assigned = [msgspec.structs.replace(entry, origin="") for entry in self.assignments]
        rules = (self.uses_pypi, self.strategy, self.no_binary, self.only_binary)
        parts = (places, assigned, rules, self.require_hashes, self.uv_settings)
        encoded = msgspec.json.encode(parts, enc_hook=str, order="deterministic")
        # With a space after each value, no URL is seen to reach into the next one.
        text = msgspec.json.format(encoded, indent=0)
        return without_credentials(text.decode())

    def assignments_for(self, environment: Mapping[str, str]) -> dict[str, Assignment]:
        """Return the entry that applies to each package, given an interpreter's markers."""
        chosen: dict[str, Assignment] = {}
        for assignment in self.assignments:
            if assignment.applies(environment):
                chosen.setdefault(assignment.package, assignment)
        return chosen

    def index_named(self, name: str) -> Index:
        return next(index for index in self.indexes if index.name == name)

    def forbids_wheel(self, package: str) -> bool:
        if package in self.only_binary:
            return False
        return package in self.no_binary or ALL_PACKAGES in self.no_binary
