"""A conda channel and a PyPI index on loopback, which can be told to misbehave."""

import hashlib
import io
import json
import os
import shlex
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from crashmatrix.channels.conda import subdir
from crashmatrix.machine import host_arch

WHEEL = "tiny-1.0-py3-none-any.whl"


def python_package(executable):
    """A small `python` 3.11.2 that hands over to a real one."""
    files = {
        "bin/python3": f'#!/bin/sh\nexec {shlex.quote(executable)} "$@"\n'.encode(),
        "share/ballast": os.urandom(1 << 20),
    }
    index = {"name": "python", "version": "3.11.2", "build": "0", "build_number": 0, "depends": []}
    paths = [{"_path": name, "path_type": "hardlink"} for name in files]
    files["info/index.json"] = json.dumps(index).encode()
    files["info/paths.json"] = json.dumps({"paths": paths, "paths_version": 1}).encode()
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:bz2", compresslevel=1) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            archive.addfile(member, io.BytesIO(content))
    content = packed.getvalue()
    return content, index | {"sha256": hashlib.sha256(content).hexdigest(), "size": len(content)}


def wheel():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("tiny.py", "answer = 42\n" + "#" * 100_000)
        info = "tiny-1.0.dist-info"
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        archive.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"{info}/RECORD", "")
    return packed.getvalue()


class Mirror(ThreadingHTTPServer):
    """`fault` is None, "500", "403", "stall" or "truncate", for paths that hold `faulty`."""

    def __init__(self, executable):
        super().__init__(("127.0.0.1", 0), Handler)
        package, record = python_package(executable)
        platform, name = subdir(host_arch()), "python-3.11.2-0.tar.bz2"
        self.files = {
            f"/conda/{platform}/repodata.json": json.dumps({"packages": {name: record}}).encode(),
            "/conda/noarch/repodata.json": b'{"packages": {}}',
            f"/conda/{platform}/{name}": package,
            "/simple/tiny/": f'<a href="/{WHEEL}">{WHEEL}</a>'.encode(),
            f"/{WHEEL}": wheel(),
        }
        self.fault, self.faulty = None, ""
        self.requests = []
        self.stalled, self.released = threading.Event(), threading.Event()
        address = f"http://127.0.0.1:{self.server_port}"
        self.env = {
            "CRASHMATRIX_CONDA_CHANNEL": f"{address}/conda",
            "UV_DEFAULT_INDEX": f"{address}/simple",
            "CRASHMATRIX_PROVIDERS": "conda-forge",
        }
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.released.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients are killed on purpose."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mirror = self.server
        mirror.requests.append(f"{self.command} {self.path}")
        content = mirror.files.get(self.path)
        fault = mirror.fault if mirror.faulty in self.path else None
        if content is None or fault in ("500", "403"):
            self.send_error(int(fault) if content else 404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Content-Type", "text/html")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content[: len(content) // 2] if fault else content)
            if fault == "stall":
                mirror.stalled.set()
                mirror.released.wait(300)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass
