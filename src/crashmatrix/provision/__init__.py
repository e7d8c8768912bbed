"""Getting the interpreter and the packages that a cell needs."""
