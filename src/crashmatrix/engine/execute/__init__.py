"""Prepare a cell, run its program, and turn the report into a result."""
