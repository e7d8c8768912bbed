"""Interpreters, package sets, builds and version lists, kept between runs. Never outcomes."""
