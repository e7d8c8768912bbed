"""The steps of a triage. Each reads the findings so far, and yields its own as it makes them."""
