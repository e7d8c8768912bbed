"""Which releases of a package are worth a try."""

from packaging.specifiers import SpecifierSet
from packaging.tags import parse_tag
from packaging.version import Version

from crashmatrix.environments.package_releases import unfit_releases
from crashmatrix.model.environment import Environment
from crashmatrix.store.channels.package_index import Distribution


def test_releases_that_cannot_fit_are_not_tried():
    files = [
        Distribution(Version(version), parse_tag(tag) if tag else frozenset(), requires)
        for version, tag, requires in (
            ("1", "cp38-cp38-manylinux2014_x86_64", None),
            ("2", "cp312-cp312-win_amd64", None),
            ("3", "cp38-abi3-manylinux_2_17_x86_64", ">=3.6.*"),
            ("4", "", ">=3.9"),
            ("5", "py3-none-any", ">=3.13"),
        )
    ]
    where = {"build": "release", "libc": "glibc", "arch": "x86_64", "emulated": False}
    environment = Environment(
        python="3.12.3", free_threaded=False, provider="", runtime="", **where
    )
    for wanted, unfit in (("", ["1", "2", "5"]), (">=1", ["5"])):
        assert list(map(str, unfit_releases(files, SpecifierSet(wanted), environment))) == unfit
