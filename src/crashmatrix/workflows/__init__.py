"""One workflow for each command: a typed request in, a record out. None prints."""
