"""Unpacking tarballs."""

import lzma
import zlib
from pathlib import Path

from crashmatrix.model.errors import HarnessError
from crashmatrix.store.services import Services


class BrokenArchive(HarnessError):
    """The file is not a tarball, or is only part of one."""


def unpack(services: Services, archive: Path, destination: Path) -> None:
    """Unpack so that `destination` is the archive's single top folder, or else its root."""
    import tarfile

    with services.store.scratch() as scratch:
        plain, root = scratch / "plain.tar", scratch / "root"
        # Python needs no xz or bzip2 program; tar keeps members from landing outside the folder.
        try:
            with tarfile.open(archive) as opened, plain.open("wb") as copy:
                assert opened.fileobj is not None
                opened.fileobj.seek(0)
                while chunk := opened.fileobj.read(1 << 20):
                    copy.write(chunk)
        except (tarfile.TarError, EOFError, lzma.LZMAError, zlib.error, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                raise HarnessError(f"cannot unpack {archive.name}: {error.strerror}") from error
            raise BrokenArchive(f"{archive.name} is not a whole tar archive") from error
        root.mkdir()
        report = services.run_tool("tar", "--no-same-owner", "-xf", plain, cwd=root)
        if not report.ok:
            reason = report.stderr.partition("\n")[0]
            raise BrokenArchive(f"cannot unpack {archive.name}: {reason}", report.output)
        top = list(root.iterdir())
        single = len(top) == 1 and top[0].is_dir() and not top[0].is_symlink()
        (top[0] if single else root).rename(destination)
