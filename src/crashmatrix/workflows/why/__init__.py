"""`why`: from a command that dies to what its crash needs, and a report to file."""
