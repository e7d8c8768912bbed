"""Run the table of outcomes on other kernels, in Debian guests under software emulation."""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import disks
import platformdirs

from crashmatrix.model.machine import host_arch
from crashmatrix.model.vocabulary import Arch

GUESTS = {"arm64": Arch.AARCH64, "debian": Arch.X86_64, "no-namespaces": Arch.X86_64}
MACHINES = {
    # The architected algorithm for signing pointers is far slower to emulate.
    Arch.AARCH64: ("-M virt -cpu max,pauth-impdef=on,sve=off", "console=ttyAMA0 init=/guest.sh"),
    Arch.X86_64: ("-M q35 -cpu Nehalem", "console=ttyS0"),
}
PROGRAMS = ("qemu-system-x86_64", "qemu-system-aarch64", "mmdebstrap", "mke2fs")
PASSED = "guest.sh: all passed"


def boot(name, folder):
    arch = GUESTS[name]
    if not (folder / arch / "system.img").exists():
        print(f"making the {arch} system in {folder}", flush=True)
        disks.make_system(arch, folder / arch)
    disks.add_checkout(disk := folder / arch / "system.img")
    machine, start = MACHINES[arch]
    command = [
        *(f"qemu-system-{arch}", "-accel", "tcg", *machine.split(), "-smp", "2", "-m", "4096"),
        *("-display", "none", "-serial", "stdio", "-nic", "none", "-no-reboot"),
        *("-kernel", folder / arch / "kernel", "-append"),
        f"{start} root=/dev/nvme0n1 rootwait rw quiet loglevel=1 panic=-1 guest={name}",
        *("-drive", f"file={disk},format=raw,if=none,cache=unsafe,id=system"),
        *("-device", "nvme,serial=0,drive=system"),
    ]
    passed = False
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, errors="replace") as guest:
        for line in guest.stdout:
            print(line, end="", flush=True)
            passed |= line.strip() == PASSED
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("guests", nargs="*", metavar="|".join(GUESTS), help="by default, all")
    parser.add_argument(
        "--disks",
        type=Path,
        default=platformdirs.user_cache_path("crashmatrix-hosts"),
        help="where they are kept between runs; delete it to start afresh",
    )
    options = parser.parse_args()
    if unknown := set(options.guests) - set(GUESTS):
        parser.error(f"there is no guest {min(unknown)}")
    os.environ["PATH"] += ":/usr/sbin"
    if os.geteuid() or host_arch() is not Arch.X86_64 or not all(map(shutil.which, PROGRAMS)):
        sys.exit(
            "this needs root on an x86-64 Debian or Ubuntu, and `apt-get install "
            "qemu-system-x86 qemu-system-arm mmdebstrap e2fsprogs debian-archive-keyring`"
        )
    summary = []
    for name in options.guests or GUESTS:
        started = time.monotonic()
        state = "passed" if boot(name, options.disks.resolve()) else "FAILED"
        summary.append(f"{name}: {state} in {(time.monotonic() - started) / 60:.0f} min")
    print(*summary, sep="\n")
    sys.exit(any("FAILED" in line for line in summary))


if __name__ == "__main__":
    main()
