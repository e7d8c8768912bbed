import subprocess
import sys

import pytest

from crashmatrix.reading.inlining import as_one_script

MODULES = {
    "shop/__init__.py": b"print('shop')\n",
    "shop/prices.py": (
        b"from __future__ import annotations\n"
        b"from .tax import RATE as rate\n"
        b"def gross(net: Unknown):\n    return net * rate\n"
        b"if __name__ == '__main__':\n    print('never')\n"
    ),
    "shop/tax.py": b"RATE = 2\nprint(__file__)\n",
}


@pytest.mark.parametrize(
    "main",
    [
        b"import shop.prices\nprint(shop.prices.gross(21))",
        b"import os, shop.prices as p\nprint(p.gross(21))",
        b"from shop import prices, tax\nprint(prices.gross(42 // tax.RATE))",
        b"from shop.prices import gross as g\nif __name__ == '__main__':\n    print(g(21))",
    ],
)
def test_the_script_does_what_the_modules_did(main, tmp_path):
    script = as_one_script(main, MODULES)
    output = subprocess.check_output([sys.executable, "-S", "-c", script], cwd=tmp_path, text=True)
    assert output.split() == ["shop", "shop/tax.py", "42"]
