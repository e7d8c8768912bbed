"""Docker and Podman: images, and containers whose first process is the supervisor."""
