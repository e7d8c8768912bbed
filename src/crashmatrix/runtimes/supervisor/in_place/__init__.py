"""The supervisor of a command that runs where the user stands. `runtimes/in_place.py` starts it.

It is the command's parent and tracer, and shares the user's terminal, process group and folder.
It runs one command and exits, which lets go of whatever that command has left running.
"""
