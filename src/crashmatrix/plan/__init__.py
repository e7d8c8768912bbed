"""From repros and requests to the cells of a run."""
