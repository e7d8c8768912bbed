"""Which of the differences between two environments brings a bug."""
