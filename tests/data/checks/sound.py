"""A sound program that imports most of the standard library, and numpy, and uses some of it."""

import importlib
import os
import pkgutil
import sys
import warnings

import numpy

# These act when they are imported, or are large programs of their own.
LEFT_OUT = ("_", "antigravity", "this", "idlelib", "turtle", "test", "lib2to3", "xx", "sitecustom")

warnings.simplefilter("ignore")
library = os.path.dirname(os.__file__)
names = [each.name for each in pkgutil.iter_modules([library, f"{library}/lib-dynload"])]
imported = 0
for name in (*names, *sys.builtin_module_names):
    if not name.startswith(LEFT_OUT):
        try:
            importlib.import_module(name)
            imported += 1
        except ImportError:
            pass
assert imported > 150, imported


def use():
    import asyncio
    import concurrent.futures
    import ctypes
    import dataclasses
    import decimal
    import enum
    import hashlib
    import json
    import pickle
    import re
    import sqlite3
    import ssl
    import subprocess
    import typing
    import zlib

    @dataclasses.dataclass
    class Point:
        x: typing.Sequence[int]

    class Colour(enum.Enum):
        RED = 1

    class Pair(ctypes.Structure):
        _fields_ = [("a", ctypes.c_int), ("b", ctypes.c_char_p)]

    assert ctypes.pointer(Pair(1, b"x"))[0].a == Colour.RED.value
    assert pickle.loads(pickle.dumps(json.loads(json.dumps(dataclasses.asdict(Point([1]))))))
    assert zlib.decompress(zlib.compress(hashlib.sha256(b"x").digest()))
    assert re.fullmatch(r"0\.3+", str(decimal.Decimal(1) / 3))
    database = sqlite3.connect(":memory:")
    assert database.execute("select 1").fetchone() == (1,)
    database.close()
    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    asyncio.run(asyncio.sleep(0))
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(abs, range(9))) == 36
    subprocess.run(["true"], check=True)
    matrix = numpy.arange(100.0).reshape(10, 10) + 100 * numpy.eye(10)
    assert numpy.allclose(matrix @ numpy.linalg.inv(matrix), numpy.eye(10))
    assert numpy.sort(numpy.random.default_rng(0).random(100))[0] >= 0


use()
