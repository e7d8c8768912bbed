"""Checking an answer's text against the invented world that it is about."""
