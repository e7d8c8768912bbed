"""From a cell to its result."""
