"""Shrinking a repro's script while it keeps its signature."""
