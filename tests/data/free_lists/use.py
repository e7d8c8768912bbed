"""Reads a freed object of the kind that the argument names."""

import gc
import sys

import freed


class Plain:
    def method(self):
        pass


async def numbers():
    yield 1


def compare_and_drop(holder):
    """Once it is warm, the interpreter frees the float here without its tp_dealloc."""
    if holder.pop() < 1.0:
        return


kind = sys.argv[1]
size = len(kind)
MAKERS = {
    "tuple": lambda: (size, size),
    "list": lambda: [size],
    "dict": lambda: {"size": size},
    "float": lambda: size * 1.5,
    "int": lambda: size * 1000,
    "complex": lambda: size * 1j,
    "slice": lambda: slice(size),
    "range": lambda: range(size),
    "iterator": lambda: iter([size]),
    "method": lambda: Plain().method,
    "builtin": lambda: [].append,
    "frame": lambda: sys._getframe(),
    "context": lambda: __import__("contextvars").copy_context(),
    "asend": lambda: numbers().asend(None),
}

gc.collect()  # which resets the free lists
if kind == "child":
    import subprocess

    subprocess.run([sys.executable, __file__, "tuple"], check=False)
elif kind == "operand":
    for _ in range(100):
        holder = [float(str(size))]
        address = id(holder[0])
        compare_and_drop(holder)
    freed.read_at(address)
else:
    freed.read_freed(MAKERS[kind])
