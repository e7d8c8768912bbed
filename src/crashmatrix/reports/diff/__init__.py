"""What changed between two runs, why it may have, and how to find out."""
