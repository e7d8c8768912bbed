from pathlib import Path

from crashmatrix.environments.install_order import overwriting_packages
from crashmatrix.environments.installed import InstalledPackage


def package(name, requires=(), **files):
    return InstalledPackage(
        name=name,
        version="1",
        record=Path(),
        files=files,
        scripts=[],
        requires=dict.fromkeys(requires),
    )


def installed_again(*packages):
    return [winner.name for winner in overwriting_packages(packages)]


def test_nothing_is_installed_again_unless_two_files_differ():
    assert installed_again(package("a", same="1", own="2"), package("b", same="1", other="")) == []


def test_winners_are_installed_again_after_their_dependencies():
    top, middle = package("z", ["m"], x="3"), package("m", ["a", "absent"], x="3", y="2")
    assert installed_again(top, middle, package("a", x="1", y="1")) == ["m", "z"]


def test_a_cycle_has_one_winner():
    assert installed_again(package("a", ["b"], x="1"), package("b", ["a"], x="2")) == ["a"]
