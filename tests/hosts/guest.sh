# Runs as root in a guest. It checks that the machine is what its name says, and then runs the
# tests as an ordinary user.
set -eu
name=$(sed 's/.*guest=\([^ ]*\).*/\1/' /proc/cmdline)
failed=0

as_tester() {
    setpriv --reuid=1000 --regid=1000 --groups="${groups:-1000}" env -i -C /home/tester/checkout \
        HOME=/home/tester PATH=/usr/bin LANG=C.UTF-8 XDG_RUNTIME_DIR=/run/user/1000 \
        CRASHMATRIX_CONDA_CHANNEL=http://127.0.0.1:8000 CRASHMATRIX_PROVIDERS=conda-forge \
        CRASHMATRIX_BASE_IMAGE=localhost/base CRASHMATRIX_REQUIRE_ENGINE=1 \
        SSL_CERT_FILE="$(echo /home/tester/.local/lib/*/*/certifi/cacert.pem)" \
        CRASHMATRIX_TEST_SLOWDOWN=10 "$@"
}

tests() {
    echo "== $name: $1"
    # A guest has no package index, which `reduce` and a report need.
    as_tester "${@:3}" python3 -m pytest -q --color=no --tb=short -p no:cacheprovider \
        -k "($2) and not test_reduce and not _report" \
        tests/system/test_{outcomes,fidelity,containers,doctor,limits,confinement}.py || failed=1
}

on_the_host() { tests "the host" "(host or untraced or separate) and not test_containers"; }

in_containers() {
    tests "$1" "(glibc and not test_containers) or test_hogs or sees_no_network or outlives"
}

in_docker() {
    systemctl start docker.service
    docker image inspect localhost/base >/dev/null 2>&1 || docker import /srv/base.tar localhost/base
    groups=$(getent group docker | cut -d: -f3) in_containers "$(docker --version)"
}

in_a_user_scope() {
    loginctl enable-linger tester
    systemctl start user@1000.service
    # Only a process that is among the user's own groups may move itself into a scope.
    mkdir -p "${group:=/sys/fs/cgroup/user.slice/user-1000.slice/user@1000.service/shell}"
    (
        echo 0 > "$group/cgroup.procs"
        tests "a user scope" "control_group or untraced_program" \
            CRASHMATRIX_REQUIRE_CGROUP=1 systemd-run --user --scope --quiet
        exit $failed
    ) || failed=1
}

in_podman() {
    as_tester systemctl --user start podman.socket
    as_tester podman image exists localhost/base || as_tester podman import -q /srv/base.tar base
    in_containers "rootless $(podman --version)"
}

mkdir -p /home/tester/checkout
cp -ru /mnt/{src,tests,containers,pyproject.toml} /home/tester/checkout
chown -R 1000:1000 /home/tester/checkout
[ "$name" != arm64 ] || ip link set lo up
echo guest > /proc/sys/kernel/hostname
echo '127.0.0.1 localhost guest' > /etc/hosts
as_tester python3 -m http.server -b 127.0.0.1 -d /srv/channel 8000 >/dev/null 2>&1 &
uname -rm

# As systemd-coredump and apport are set up. No cell may wake it.
printf '#!/bin/sh\necho "$1" >> /tmp/cores\n' > /usr/bin/catch-core
chmod +x /usr/bin/catch-core
echo '|/usr/bin/catch-core %e' > /proc/sys/kernel/core_pattern
rm -f /tmp/cores
echo 1 > /proc/sys/kernel/yama/ptrace_scope

case $name in
arm64)
    grep -qw paca /proc/cpuinfo
    on_the_host
    ;;
debian)
    test "$(stat -fc %T /sys/fs/cgroup)" = cgroup2fs
    as_tester unshare --user true
    on_the_host
    in_docker
    in_a_user_scope
    in_podman
    ;;
no-namespaces)
    echo 0 > /proc/sys/kernel/unprivileged_userns_clone
    as_tester unshare --user true 2>/dev/null && exit 1
    on_the_host
    in_docker
    ;;
esac

if [ -e /tmp/cores ]; then
    echo "cores were piped to the daemon: $(cat /tmp/cores)"
    failed=1
fi
[ $failed = 1 ] || echo "guest.sh: all passed"
