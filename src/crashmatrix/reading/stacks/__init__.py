"""The stacks in pasted text, whichever tool printed them and whichever log they went through."""

from crashmatrix.reading.stacks.native import native_stack
from crashmatrix.reading.stacks.prefixes import without_prefixes
from crashmatrix.reading.stacks.python import python_stack

__all__ = ["native_stack", "python_stack", "without_prefixes"]
