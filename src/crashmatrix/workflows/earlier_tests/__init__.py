"""Finding the earlier tests that make a test fail, for `test` and `reduce`."""
