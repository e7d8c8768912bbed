"""Holding a hundred Pythons in little room, without changing what any of them does."""
