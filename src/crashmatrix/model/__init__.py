"""Frozen records and the words that every layer shares. It imports nothing above it."""
