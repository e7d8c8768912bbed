"""Experiments on the user's own command: what its crash needs, and how little of it will do."""
