"""Where a program runs: on the host or in a container, natively or under emulation."""
