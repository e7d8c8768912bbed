import subprocess
import sys

TWO_THREADS_LOOK_FOR_UV = """
import sys, time

class SlowDisk:
    def find_spec(name, path, target=None):
        if name.startswith("_sysconfigdata"):
            time.sleep(0.1)

sys.meta_path.insert(0, SlowDisk)
from crashmatrix.store.threads import in_threads
from uv import find_uv_bin

print(len(list(in_threads(lambda _: find_uv_bin(), range(2), jobs=2))))
"""


def test_threads_never_see_a_half_filled_sysconfig():
    ran = subprocess.run(
        [sys.executable, "-c", TWO_THREADS_LOOK_FOR_UV], capture_output=True, text=True, check=False
    )
    assert (ran.stdout, ran.stderr) == ("2\n", "")
