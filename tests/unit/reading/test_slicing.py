import random
from textwrap import dedent

import pytest

from crashmatrix.reading.slicing import imported_modules, statements, with_only, without_imports


def test_imports_are_listed_once_and_in_order():
    source = b"import b.x, a\ndef f():\n    from c.d import e\nfrom . import g\nimport b\n"
    assert imported_modules(source) == ["b", "a", "c"]


# A line that starts with "-" goes, and one that starts with "+" comes, when `np` is left out.
CHANGES = {
    "split import": """
        -import os, np.linalg as la, sys  # all
        +import os, sys  # all
        -x = la.norm(1)
        -y = [x]
         print(os)
    """,
    "function and class": """
        -from np import Base, jit
         def f(a):
        -    import np as n
        -    n.go(a)
        +    pass
         class A:
             def g(self, Base):
                 return Base
        -class B(Base): ...
        -@jit
        -def h(): ...
        -B()
         f(1)
    """,
    "name bound again": """
        -import np
        -x = np.one
        -print(x)
         x = 2
         print([np for np in range(x)])
    """,
    "optional import": """
         try:
        -    import np
        +    pass
         except ImportError:
             np = None
        -if np:
        -    y = 1
        -print(y)
    """,
    "annotation and handler": """
        -import np
        -def f(a: np.array) -> np.array:
        +def f(a: object) -> object:
             try: crash()
        -    except np.Error: pass
        +    except (): pass
    """,
    "attribute": """
        -import np
         class A:
             def show(self):
        -        print(self.table)
                 crash()
             def __init__(self):
        -        self.table = np.table()
        +        pass
    """,
    "returned value": """
        -import np
         def load():
             crash()
        -    return np.table()
         table = load()
        -print(table.shape)
        -a, b = load()
        +load()
        -print(a)
    """,
    "global": """
         def start():
             global np
        -    import np
        -np.go()
    """,
    "star": """
        -from np import *
        -zeros(1)
         print(1)
    """,
    "one line": """
        -import np; a = "é"; np.go(); b = 2
        +a = "é"; b = 2
        -if a: np.go()
        +if a: pass
        -elif np.x: b = 3
    """,
}


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_what_depends_on_an_import_goes_with_it(name, encoding, newline):
    lines = dedent(CHANGES[name]).strip("\n").splitlines()
    before, after = (
        "".join(line[1:] + newline for line in lines if line[0] != other).encode(encoding)
        for other in "+-"
    )
    assert without_imports(before, ["np"]) == after
    assert without_imports(before, ["other"]) == before


def test_a_source_that_does_not_parse_is_unchanged():
    source = b"import np\nprint 1\n"
    assert without_imports(source, ["np"]) == with_only(source, []) == source
    assert imported_modules(source) == statements(source) == []


NESTED = b"""# coding: latin-1
a = "\xe9"; b = 2;
@staticmethod
def f():
    x = 1
    def g():
        nonlocal x
        x = (2 +
             3)  # five
    for i in (): continue
    else: a; b
    if a: b
    elif b:
        a
    else:
        try: a
        except OSError: b
        finally: a
match a:
    case 1: b
"""


def test_any_subset_of_the_statements_is_valid_python():
    ids, chance = statements(NESTED), random.Random(1)
    assert with_only(NESTED, ids) == NESTED
    assert with_only(NESTED, ids[:1]) == b'# coding: latin-1\na = "\xe9"; pass;\n'
    for _ in range(200):
        kept = [statement for statement in ids if chance.random() < 0.75]
        compile(with_only(NESTED, kept), "script", "exec")
