"""Finding a crash, the releases that have it and what it depends on, within a time budget."""
