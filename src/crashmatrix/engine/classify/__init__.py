"""Derive an outcome, a message and a signature from how a process ended. Nothing here does I/O."""
