"""Run CPython's own tests directly, as cells and in a container, and compare each test's result."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import crashmatrix
from crashmatrix.config.settings import Settings
from crashmatrix.environments.interpreter import interpreter_for
from crashmatrix.environments.resolve import resolver_for
from crashmatrix.model.environment import EnvRequest
from crashmatrix.runtimes.local import open_services

MODULES = """
test_concurrent_futures test_multiprocessing_fork test_signal test_subprocess
test_os test_posix test_threading test_thread test_threadsignals test_mmap test_faulthandler
test_eintr test_epoll test_poll test_select test_selectors test_fork1 test_wait3 test_wait4
test_resource test_fcntl test_pty test_pwd test_grp test_getpass test_tempfile test_shutil
""".split()  # noqa: SIM905
DRIVER = Path(__file__).with_name("driver.py")
JOBS, SECONDS = 4, 1200
# By place: a pattern for the tests that differ, and why. docs/platforms.md has the same reasons.
KNOWN = {
    "cell": {r"chown|one after|\.test_(user|group)": "a user namespace has no other user or group"},
    "container": {
        r"chown|groups": "it has one group, and root has no privileges",
        r"xattr|read_only_dir|TestRmTree|non_matching_mode": "root has no privileges",
        r"zipfile": "the image has no zip or unzip",
    },
}


def directly(python, modules):
    def run(module):
        with tempfile.TemporaryDirectory() as home:
            env = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "HOME": home, "TMPDIR": home}
            options = {"stdin": subprocess.DEVNULL, "start_new_session": True, "text": True}
            # As a terminal would start it: a background job ignores SIGINT.
            command = ["env", "--default-signal", python, "-B", DRIVER, module]
            done = subprocess.run(command, cwd=home, env=env, capture_output=True, **options)
        return done.stdout, done.stderr

    with ThreadPoolExecutor(JOBS) as pool:
        return dict(zip(modules, pool.map(run, modules), strict=True))


def as_cells(python, modules, container):
    # Several of these tests crash a child on purpose.
    config = f"child-crashes = false\ntimeout = {SECONDS}\n"
    config += "".join(f'[cases.{module}]\nrun = ["driver.py", "{module}"]\n' for module in modules)
    with tempfile.TemporaryDirectory() as folder:
        (repro := Path(folder, "cpython")).mkdir()
        (repro / "repro.toml").write_text(config)
        shutil.copy(DRIVER, repro)
        cells = crashmatrix.run(repro, python=python, container=container, jobs=JOBS).cells
    return {cell.case: (cell.stdout, cell.stderr + cell.message) for cell in cells}


def results_in(module, said):
    """How many tests ran, and the result of each that did not pass."""
    try:
        told = json.loads(said[0])
    except ValueError:
        return 0, {module: f"no report: {said[1][-300:]}"}
    return told["count"], {
        f"{group}.{name}": kind
        for kind, groups in told["others"].items()
        for group, names in groups.items()
        for name in names
    }


def differences(direct, found):
    for module, said in found.items():
        (count, theirs), (own_count, own) = (results_in(module, e) for e in (direct[module], said))
        if count != own_count or not count:
            yield module, f"{own_count} tests ran, and {count} directly: {own.get(module, '')}"
            continue
        for test in sorted(theirs.keys() | own.keys()):
            if (was := theirs.get(test, "pass")) != (now := own.get(test, "pass")):
                why = re.search(rf"^{re.escape(test.rpartition('.')[2])} (.*)", said[1], re.M)
                yield test, f"{now}, and {was} directly{f': {why[1]}' if why else ''}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=MODULES)
    parser.add_argument("--python", default="3.13.5", help="a release to build, or a path")
    options = parser.parse_args()
    with open_services(Settings.from_environment()) as services:
        request = EnvRequest(
            python=options.python, provider=None if "/" in options.python else "source"
        )
        (choice,) = resolver_for(services).resolve(request)
        python = interpreter_for(services, choice).installation.executable
        direct = directly(python, options.modules)
        results = [results_in(*item) for item in direct.items()]
        kinds = [kind for _, others in results for kind in others.values()]
        print(
            f"directly: {sum(count for count, _ in results):,} tests in {len(results)} modules; "
            f"{kinds.count('skipped')} skipped, {len(kinds) - kinds.count('skipped')} failed",
            flush=True,
        )
        unexplained = 0
        for place, known in KNOWN.items():
            found = list(differences(direct, as_cells(python, options.modules, place != "cell")))
            print(f"{place}: {len(found)} differ", flush=True)
            for test, how in found:
                reason = next(
                    (why for pattern, why in known.items() if re.search(pattern, test)), None
                )
                unexplained += reason is None
                print(f"  {test}: {reason or f'UNEXPLAINED: {how}'}", flush=True)
    sys.exit(unexplained > 0)


if __name__ == "__main__":
    main()
