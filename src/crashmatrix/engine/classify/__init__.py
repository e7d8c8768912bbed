"""From how a process ended to an outcome, a message and a signature. All of this is pure."""
