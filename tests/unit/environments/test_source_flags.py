"""What `configure` is told."""

import pytest
from msgspec.structs import replace

from crashmatrix.environments.providers.source.flags import configure_arguments
from crashmatrix.model.environment import Target
from crashmatrix.model.vocabulary import Arch, Build, Libc


@pytest.mark.parametrize(
    ("kind", "wanted"),
    [
        ({}, {"CFLAGS=-O1"}),
        ({"build": Build.DEBUG}, {"--with-pydebug", "CFLAGS=-O0"}),
        ({"build": Build.ASSERT}, {"--with-assertions", "CFLAGS=-O1"}),
        ({"build": Build.ASAN}, {"--with-address-sanitizer", "--without-pymalloc", "CFLAGS=-O1"}),
        ({"free_threaded": True}, {"--disable-gil", "CFLAGS=-O1"}),
        ({"libc": Libc.MUSL}, {"--build=x86_64-linux-musl", "CFLAGS=-O1"}),
        ({"configure": ("CFLAGS=-O3 -DX=1", "--with-lto")}, {"CFLAGS=-O1 -O3 -DX=1", "--with-lto"}),
        ({"configure": ("--enable-optimizations",)}, {"--enable-optimizations"}),
    ],
)
def test_flags(kind, wanted):
    plain = Target(libc=Libc.GLIBC, arch=Arch.X86_64)
    common = set(configure_arguments(plain)) - {"CFLAGS=-O1"}
    assert set(configure_arguments(replace(plain, **kind))) - common == wanted
