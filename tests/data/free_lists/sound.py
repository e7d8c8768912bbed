"""Makes and drops what Python keeps on free lists, in the ways that are hardest on deallocation."""

import asyncio
import collections
import contextvars
import gc
import os
import subprocess
import sys
import threading
import weakref

# Deep enough to overflow the stack, if deallocation were to recurse.
DEPTH = int(os.environ.get("DEPTH", "100000"))


class Row(list):
    def method(self):
        pass


class Ratio(float):
    pass


def nest(wrap, depth=DEPTH):
    nested = None
    for _ in range(depth):
        nested = wrap(nested)


async def numbers():
    for number in range(10):
        yield number * 1.5


async def total():
    return sum([number async for number in numbers()])


def churn():
    nest(lambda inner: (inner, Ratio(1.5), slice(1, [])), 300)


nest(lambda inner: (inner,))
nest(lambda inner: [inner])
nest(lambda inner: {"inner": inner})
nest(lambda inner: Row([inner]), DEPTH * 3 // 10)
nest(lambda inner: collections.OrderedDict(inner=inner), DEPTH * 3 // 10)
nest(slice, DEPTH // 10)
assert asyncio.run(total()) == 67.5

# What these objects own is released, and weak references to them are cleared.
for wrap in (slice, lambda row: row.method, lambda row: row.append, lambda row: (row,)):
    row = Row()
    reference, holder = weakref.ref(row), wrap(row)
    del row, holder
    assert reference() is None
for make in (contextvars.copy_context, lambda: Row().method, lambda: [].append):
    assert weakref.ref(make())() is None

threads = [threading.Thread(target=churn) for _ in range(4)]
for thread in threads:
    thread.start()
gc.collect()
for thread in threads:
    thread.join()

# A child that is not Python gets the preloaded library too, and binds every symbol at once.
child = subprocess.run("LD_BIND_NOW=1 env true", shell=True, capture_output=True, check=True)
assert not child.stderr, child.stderr
subprocess.run([sys.executable, "-c", "[(1.5, {})]"], check=True)
