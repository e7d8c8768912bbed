"""Compiling a repro's native code against the cell's own headers and ABI."""
