"""Getting the interpreter, the packages and the native code that a cell needs."""
