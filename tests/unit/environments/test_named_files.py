"""Which files outside a project its build rules name."""

import pytest

from crashmatrix.environments.projects.named_files import named_by_cargo, named_in_rules


@pytest.mark.parametrize(
    ("name", "rules", "is_named"),
    [
        ("Makefile", "v.h: @/v.in\r\n\tcp $< $@\r\n", True),
        ("Makefile", "TOP ?= @\nIN := $(TOP)/v.in\n", True),
        ("sub/rules.mk", "v.h: ${HOME}/v.in", True),
        ("CMakeLists.txt", 'set(TOP "$ENV{HOME}")\nconfigure_file(${TOP}/v.in v.h)', True),
        ("generate.sh", "cat <~/v.in; echo", True),
        ("setup.py", "subprocess.run(['m4', '@/v.in'])", True),
        ("Makefile", "v.h: $(UNKNOWN)@/v.in .@/v.in @/missing @", False),
        ("README.md", "@/v.in", False),
    ],
)
def test_a_file_that_rules_name(tmp_path, name, rules, is_named):
    (outside := tmp_path / "v.in").touch()
    path = tmp_path / "copy" / name
    path.parent.mkdir(parents=True)
    path.write_text(rules.replace("@", str(tmp_path)))
    named = named_in_rules(tmp_path / "copy", [name], {"HOME": str(tmp_path)})
    assert named == ({str(outside)} if is_named else set())


def test_the_sources_that_cargo_lists(tmp_path):
    (tmp_path / "release").mkdir()
    (tmp_path / "release/libv.d").write_text("/t/libv.so: /my\\ crate/lib.rs /v/lib.rs\n")
    assert named_by_cargo(tmp_path) == {"/my crate/lib.rs", "/v/lib.rs"}
