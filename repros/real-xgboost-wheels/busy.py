"""Run a script with libbusy.so preloaded, beside whatever is preloaded already."""

import os
import sys

os.environ["LD_PRELOAD"] = os.environ.get("LD_PRELOAD", "") + " ./libbusy.so"
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
