"""The process that starts, times and reaps programs, on the host and inside containers.

It reads one job a line from standard input and answers with one report a line; the fields are
those of `crashmatrix.model.jobs`. When its input ends, however the harness went away, it kills
what is running and cleans up. This package imports only the standard library and itself.
"""
