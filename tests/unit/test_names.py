"""A class's name has one meaning, so a search for it finds one definition."""

import re
from collections import defaultdict

from support import ROOT


def test_no_public_class_name_is_defined_twice():
    modules_by_name = defaultdict(list)
    for path in (ROOT / "src").rglob("*.py"):
        for name in re.findall(r"^class ([A-Z]\w*)[(:]", path.read_text(), re.MULTILINE):
            modules_by_name[name].append(str(path.relative_to(ROOT)))

    assert "CellResult" in modules_by_name
    assert {name: paths for name, paths in modules_by_name.items() if len(paths) > 1} == {}
