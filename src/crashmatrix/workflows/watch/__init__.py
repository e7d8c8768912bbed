"""A scheduled run: what is news since the last one, and telling it."""
