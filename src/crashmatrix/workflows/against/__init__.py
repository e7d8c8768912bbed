"""`--against`: the same cells at a commit, and what the working tree does to each."""
