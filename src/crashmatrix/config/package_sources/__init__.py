"""Reading where the user's packages come from. `decide.py` has the rules that combine it all."""
