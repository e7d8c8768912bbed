"""A shell or a debugger in one cell's environment."""
