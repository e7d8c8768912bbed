"""Building the user's own project for an interpreter."""
