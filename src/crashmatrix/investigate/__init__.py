"""Drawing conclusions from runs: what a difference means, and where it lies."""
