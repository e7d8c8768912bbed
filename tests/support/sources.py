"""A user who has configured nothing, whatever this machine's own pip and uv settings are."""

import os

from crashmatrix.config.package_sources import pip_config
from crashmatrix.model.privacy import home_pattern


def forget_configuration(monkeypatch, home):
    """Make `home` the place of all configuration files, and drop the variables about packages."""
    for name in os.environ:
        if name.startswith(("PIP_", "UV_", "SSL_")) or name.upper().endswith(("_PROXY", "_BUNDLE")):
            monkeypatch.delenv(name)
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "NETRC"):
        monkeypatch.delenv(name, raising=False)
    home_pattern()  # it is cached, and later tests expect the real home folder
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / ".config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(home / ".local/share"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(home / "system"))
    monkeypatch.setattr(pip_config, "MACHINE_FILE", home / "etc/pip.conf")
    # It hides the machine's own, which is read only if there is no other.
    (home / "system/uv").mkdir(parents=True)
    (home / "system/uv/uv.toml").touch()
