"""The guests' disks. A guest has no network, so its disk holds all that it would download."""

import asyncio
import json
import shutil
import subprocess
import tarfile
from collections import defaultdict
from pathlib import Path

import rattler
from rattler.package_streaming import download_to_path
from uv import find_uv_bin

from crashmatrix.config.settings import Settings
from crashmatrix.model.machine import host_arch
from crashmatrix.runtimes.container.tools import specs_of_tools
from crashmatrix.runtimes.local import open_services
from crashmatrix.store.channels import debian
from crashmatrix.store.channels.conda_downloads import subdir

CHECKOUT = Path(__file__).parents[2]
SUITE, PYTHON = "trixie", "3.13"
PACKAGES = "python3 gcc libc6-dev libdw1 bash dash coreutils grep sed mount util-linux tzdata"
ENGINES = """
systemd systemd-sysv dbus dbus-user-session libpam-systemd udev kmod procps apparmor
docker.io docker-cli podman uidmap passt
"""
SERVICE = """\
[Unit]
After=multi-user.target
[Service]
ExecStart=/guest.sh
StandardOutput=tty
TTYPath=/dev/console
[Install]
WantedBy=multi-user.target
"""
# The real script is in an archive of the checkout, which is made anew for each boot.
FIRST_SCRIPT = """\
#!/bin/sh
export PATH=/usr/sbin:/usr/bin
if [ $$ = 1 ]; then
    mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev
    mkdir -p /dev/shm; mount -t tmpfs tmpfs /dev/shm; ln -s /proc/self/fd /dev/fd
fi
rm -rf /mnt/* && python3 -m tarfile -e /checkout.tar /mnt && bash /mnt/tests/hosts/guest.sh
sync; echo u > /proc/sysrq-trigger; sleep 2; echo o > /proc/sysrq-trigger; sleep 60
"""


def run(*argv, **options):
    subprocess.run([str(word) for word in argv], check=True, **options)


def make_system(arch, folder):
    """Leaves `system.img` and `kernel` in the folder."""
    root = folder / "root"
    shutil.rmtree(root, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    packages = f"{PACKAGES} linux-image-cloud-{arch.debian}"
    if arch is host_arch():
        # No initrd is needed, and making one takes long.
        quiet = "--setup-hook=mkdir -p $1/etc/kernel; echo do_initrd=no > $1/etc/kernel-img.conf"
        bootstrap(arch, root, f"{packages} {ENGINES}", "--variant=apt", quiet)
        bootstrap(arch, root / "srv/base.tar", "gcc libc6-dev bash dash coreutils libstdc++6")
        start_with_systemd(root)
    else:
        # Its set-up scripts cannot run here, so it has no systemd and no engine.
        bootstrap(arch, root, f"{packages} iproute2")
        (root / "etc/passwd").write_text("root:x:0:0::/:\ntester:x:1000:1000::/home/tester:\n")
        (root / "etc/group").write_text("root:x:0:\ntester:x:1000:\n")
    for name in ("mnt", "proc", "sys", "dev", "tmp", "var/tmp", "home/tester"):
        (root / name).mkdir(parents=True, exist_ok=True)
    (root / "guest.sh").write_text(FIRST_SCRIPT)
    (root / "guest.sh").chmod(0o755)
    install_requirements(arch, root / f"home/tester/.local/lib/python{PYTHON}/site-packages")
    asyncio.run(copy_channel(arch, root / "srv/channel"))
    run("chown", "-R", "1000:1000", root / "home/tester")
    run("chmod", "1777", root / "tmp", root / "var/tmp")
    shutil.copy(next(root.glob("boot/vmlinuz-*")), folder / "kernel")
    make_disk(root, folder / "system.img", "12G")
    shutil.rmtree(root)


def add_checkout(disk):
    """Put the working tree on the system's disk. Of two disks, the kernel may name either first."""
    archive = disk.with_name("checkout.tar")
    with tarfile.open(archive, "w") as tar:
        for name in ("src", "tests", "containers", "pyproject.toml"):
            tar.add(CHECKOUT / name, name, filter=lambda m: None if "__pycache__" in m.name else m)
    subprocess.run(["e2fsck", "-p", disk], stdout=subprocess.DEVNULL)
    commands = "rm checkout.tar\nwrite checkout.tar checkout.tar\n"
    run("debugfs", "-w", "-f-", disk, input=commands.encode(), cwd=disk.parent, capture_output=True)


def make_disk(tree, path, size):
    unfinished = path.with_suffix(".part")
    unfinished.unlink(missing_ok=True)
    run("mke2fs", "-q", "-t", "ext4", "-d", tree, unfinished, size)
    unfinished.replace(path)


def bootstrap(arch, target, packages, variant="--variant=extract", *options):
    with open_services(Settings.from_environment()) as services:
        is_debian = (debian.distribution() or [""])[0] == "debian"
        mirror = [f"deb {debian.main_mirror(services)} {SUITE} main"] if is_debian else []
    included = f"--include={','.join(packages.split())}"
    unwanted = (f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale"))
    merged = "--hook-dir=/usr/share/mmdebstrap/hooks/merged-usr"
    command = ("mmdebstrap", "--quiet", variant, f"--arch={arch.debian}", included, merged)
    run(*command, *unwanted, *options, SUITE, target, *mirror)


def start_with_systemd(root):
    (root / "etc/systemd/system/guest.service").write_text(SERVICE)
    (root / "etc/apt/sources.list").write_text("")
    run("chroot", root, "useradd", "--create-home", "--uid=1000", "tester")
    run("chroot", root, "systemctl", "enable", "guest.service")
    # Docker loads its own AppArmor profile; compiling all the others takes minutes.
    run("chroot", root, "systemctl", "mask", "apparmor.service", "serial-getty@ttyS0.service")


def install_requirements(arch, site):
    run(
        *(find_uv_bin(), "pip", "install", "--quiet", "--link-mode=copy", f"--target={site}"),
        *(f"--python-version={PYTHON}", f"--python-platform={arch}-manylinux_2_34"),
        *("--requirements", CHECKOUT / "pyproject.toml", "pytest"),
    )
    (site / "checkout.pth").write_text("/home/tester/checkout/src\n")


async def copy_channel(arch, folder):
    """A conda channel with one Python, and with what containers are given."""
    platforms = [subdir(arch), "noarch"]
    machine = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in {"__unix": "0", "__linux": "6.1", "__glibc": "2.41"}.items()
    ]
    channels = [Settings.from_environment().conda_channel]
    specs = specs_of_tools(arch) if arch is host_arch() else ["python 3.12.*"]
    records = await rattler.solve(channels, specs, platforms=platforms, virtual_packages=machine)
    indexes = {platform: defaultdict(dict) for platform in platforms}
    for record in records:
        (folder / record.subdir).mkdir(parents=True, exist_ok=True)
        path = folder / record.subdir / record.file_name
        await download_to_path(rattler.Client.default_client(), record.url, path)
        kind = "packages.conda" if path.suffix == ".conda" else "packages"
        indexes[record.subdir][kind][path.name] = json.loads(record.to_json())
    for platform, index in indexes.items():
        (folder / platform).mkdir(exist_ok=True)
        content = {"info": {"subdir": platform}, "packages": {}, **index}
        (folder / platform / "repodata.json").write_text(json.dumps(content))
