# cython: linetrace=True
def probe():
    return 1
