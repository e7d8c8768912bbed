"""Provoking crashes in a project, and proving which of them are its own."""
