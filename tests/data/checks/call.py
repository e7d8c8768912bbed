import sys

import faulty

for _ in range(100):
    getattr(faulty, sys.argv[1])(sys.argv[2] == "faulty")
