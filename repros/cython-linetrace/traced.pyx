# cython: linetrace=True, profile=True
def compiled():
    return 1
