"""Reading `matrix.toml`, repros and settings, refusing wrong ones, and writing new ones."""
