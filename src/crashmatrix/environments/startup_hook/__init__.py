"""The start-up hook for the user's own command.

This folder goes on PYTHONPATH, so it must hold no module but `sitecustomize`.
"""
