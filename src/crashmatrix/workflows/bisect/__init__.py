"""Finding the versions between which an outcome changes."""
