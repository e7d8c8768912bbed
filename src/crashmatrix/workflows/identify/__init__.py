"""`crashmatrix identify`: a crash that comes with no repro, and where it has been seen before."""
