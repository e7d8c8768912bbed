"""`stress`: build the project, give each mode its turns, and keep what was found."""
