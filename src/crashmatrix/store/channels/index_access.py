"""The credentials, certificates and proxy with which to ask a package index, as uv would."""

import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from uv import find_uv_bin

from crashmatrix.model.package_sources import Index, PackageSources
from crashmatrix.model.privacy import without_credentials
from crashmatrix.store.services import Services

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.S)


def request_options(services: Services, sources: PackageSources, index: Index) -> dict[str, Any]:
    """Return keyword arguments for `requests.get`. That library reads netrc by itself."""
    from requests.utils import should_bypass_proxies

    options: dict[str, Any] = {"cert": sources.client_certificate, "verify": False}
    if not _is_trusted(sources, index.url):
        options["verify"] = str(certificate_bundle(services, sources))
    username, password = _given_credentials(index)
    if password is not None or (username and not sources.use_keyring):
        options["auth"] = (username.encode(), (password or "").encode())
    bypassed = should_bypass_proxies(index.url, sources.proxies.get("no_proxy"))
    options["proxies"] = {}
    for scheme in ("http", "https"):
        if bypassed or f"{scheme}_proxy" in sources.proxies:
            options["proxies"][scheme] = "" if bypassed else sources.proxies[f"{scheme}_proxy"]
    return options


def forbidden_means_absent(sources: PackageSources, index: Index) -> bool:
    """Tell whether a 403 from this index means only that it lacks the package.

    Some open indexes answer so. Searching pip's way, uv goes on to the others too.
    """
    from requests.utils import get_netrc_auth

    if sources.strategy == "first-index" or index.default:
        return False
    return not any(_given_credentials(index)) and get_netrc_auth(index.url) is None


def stored_credentials(services: Services, sources: PackageSources, index: Index) -> dict[str, Any]:
    """Return further arguments for `requests.get`, from `uv auth login` or else the keyring."""
    key = ("credentials", index, sources.use_keyring)
    return services.once(key, lambda: _look_up(services, sources, index))


def _look_up(services: Services, sources: PackageSources, index: Index) -> dict[str, Any]:
    address = without_credentials(index.url)
    script = 'exec "$0" auth helper --protocol=bazel get < request.json'
    request = {"request.json": json.dumps({"uri": address}).encode()}
    report = services.run_tool("/bin/sh", "-c", script, find_uv_bin(), files=request)
    with suppress(ValueError, LookupError, TypeError):
        header = json.loads(report.stdout)["headers"]["Authorization"][0]
        return {"auth": None, "headers": {"Authorization": header}}
    username, _ = _given_credentials(index)
    if sources.use_keyring and username and (keyring := shutil.which("keyring")):
        for service in (address, urlsplit(address).netloc):
            if (report := services.run_tool(keyring, "get", service, username)).ok:
                return {"auth": (username.encode(), report.stdout.rstrip("\n").encode())}
    return {}


def _given_credentials(index: Index) -> tuple[str, str | None]:
    """Return the user's name and password, from UV_INDEX_NAME_* or else from the URL."""
    if index.name:
        prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', index.name.upper())}"
        username, password = (
            os.environ.get(f"{prefix}_USERNAME"),
            os.environ.get(f"{prefix}_PASSWORD"),
        )
        if username or password:
            return username or "", password
    parts = urlsplit(index.url)
    return unquote(parts.username or ""), parts.password and unquote(parts.password)


def _is_trusted(sources: PackageSources, url: str) -> bool:
    """Tell whether the user has turned off the check of this server's certificate."""
    parts = urlsplit(url)
    names = ("*", parts.hostname, f"{parts.hostname}:{parts.port or 443}")
    return any(host.split("://")[-1].rstrip("/").lower() in names for host in sources.trusted_hosts)


def certificate_bundle(services: Services, sources: PackageSources) -> Path:
    """Return one file with the authorities that pip trusts and those that uv trusts."""
    import ssl

    import certifi

    places = [os.environ.get("SSL_CERT_FILE", ""), *os.environ.get("SSL_CERT_DIR", "").split(":")]
    if not any(map(os.path.exists, places)):
        places = [certifi.where(), ssl.get_default_verify_paths().cafile or ""]
    certificates: set[bytes] = set()
    for place in map(Path, filter(None, (*places, *sources.certificates))):
        for path in place.glob("*") if os.path.isdir(place) else [place]:
            with suppress(OSError):
                certificates.update(_CERTIFICATE.findall(path.read_bytes()))
    content = b"\n".join(sorted(certificates)) + b"\n"
    return services.store.folder_with({"authorities.pem": content}) / "authorities.pem"
