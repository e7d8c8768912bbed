"""What a Python breaks among published packages: the findings, and their wording."""
