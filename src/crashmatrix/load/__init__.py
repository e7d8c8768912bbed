"""Reading repros and `matrix.toml`, and refusing wrong ones before anything runs."""
